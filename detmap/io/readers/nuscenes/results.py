"""nuScenes' results: `meta`, and `results` with a list of boxes for each sample's token.

The scanner reads one long array best. So in each window of the file, the text between the samples'
lists is blanked, which leaves their boxes as one array.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from detmap.data import Annotations, Classes, Id, Images, Origin, Table
from detmap.data.columns import offsets
from detmap.data.options import Options
from detmap.geometry import CUBOID
from detmap.io.readers.nuscenes.records import ATTRIBUTES, BOX_FIELDS, CLASSES, NONE, Records
from detmap.native import Bytes, IntGrid, Ints, kernel
from detmap.native.intrinsics import load_byte
from detmap.parsing import opened
from detmap.parsing.scanner import Document, Field, Source, decode
from detmap.parsing.scanner.records import NUMBER, TEXT, list_of
from detmap.parsing.scanner.values import (
    CLOSE_ARRAY,
    COMMA,
    OPEN_ARRAY,
    PADDING,
    SPACE,
    skip_key,
    skip_space,
    skip_value,
)
from detmap.utils import InputError

FIELDS = BOX_FIELDS | {
    "sample_token": TEXT,
    "velocity": list_of(2),
    "detection_name": TEXT,
    "detection_score": NUMBER,
    "attribute_name": TEXT,
}
SHORTEST_BOX = sum(len(f'"{key}":0,') for key in FIELDS)  # in bytes
MAX_BOXES = 500  # in a sample, under the benchmark's rules
WINDOW_BYTES = 1 << 24
SAMPLES_PER_WINDOW = 1 << 12
KEY_START, LIST_START, FIRST_ITEM, LIST_STOP, SPAN_COLUMNS = range(5)


class Batch(NamedTuple):
    array: Bytes  # the boxes of several samples
    lists: dict[str, Bytes]  # each sample's part of it, if that is not empty


def read_results(path: str, options: Options) -> Annotations:
    numbers: dict[Id, int] = {}
    columns: dict[str, np.ndarray] = {}
    count = 0
    with opened(path) as file:
        source = Source(file, path)
        capacity = source.size // SHORTEST_BOX  # memory is not taken until it is written
        for batch in _batches(Document(source), numbers):
            parts = _columns(batch, numbers, path)
            for key, part in parts.items():
                if key not in columns:
                    columns[key] = np.empty((capacity, *part.shape[1:]), part.dtype)
                columns[key][count : count + len(part)] = part
            count += len(parts["image"])
    if not numbers:
        raise InputError(f'{path} names no sample. Its "results" give each a list of boxes.')
    columns = {key: column[:count] for key, column in columns.items()}
    image, label, scores = (columns.pop(key) for key in ("image", "label", "scores"))
    tokens, counts = list(numbers), np.bincount(image, minlength=len(numbers))
    if options.protocol.by_distance and counts.max() > MAX_BOXES:
        raise InputError(
            f"{path}: sample {tokens[counts.argmax()]!r} has {counts.max():,} boxes, and nuScenes "
            f"allows {MAX_BOXES}. Keep the best {MAX_BOXES} of each sample."
        )
    boxes = np.broadcast_to(np.nan, (count, 4))  # the geometry fills these in
    table = Table(image, label, boxes, "xyxy", scores, shapes=columns)
    place = functools.partial(_place, path, tokens, offsets(counts))
    origin = Origin(path, "nuscenes", place, class_numbers="name", names_corners=True)
    return Annotations(origin, Images(tokens), Classes([*CLASSES], [*CLASSES]), table)


def _batches(document: Document, numbers: dict[Id, int]) -> Iterator[Batch]:
    """Each is valid until the next is asked for. `numbers` gains each sample as it is met."""
    source, spans = document.source, np.empty((SAMPLES_PER_WINDOW, SPAN_COLUMNS), np.int64)
    buffer = np.empty(WINDOW_BYTES + PADDING, np.uint8)
    for key in document.keys():  # noqa: SIM118
        if key != "results" or document.peek() != b"{":
            document.skip()
            continue
        document.expect(b"{")
        separator = document.expect(b"}") if document.peek() == b"}" else b","
        while separator == b",":
            start = document.position
            window = source.window(start, start + WINDOW_BYTES, buffer)
            if not (count := _find_lists(window, spans)):
                window = source.window(start, _end_of_sample(document))
                count = _find_lists(window, spans)
            yield _joined(window, spans[:count], numbers, source.name)
            document.position = start + int(spans[count - 1, LIST_STOP])
            separator = document.expect(b",", b"}")
    document.expect(b"")


@kernel
def _find_lists(window: Bytes, spans: IntGrid) -> int:
    """Note each `"token": [...]` up to the first that is cut off or is something else."""
    position = 0
    for sample in range(len(spans)):
        key = skip_space(window, position)
        start = skip_key(window, key)
        if start < 0 or load_byte(window, start) != OPEN_ARRAY:
            return sample
        stop = skip_value(window, start)
        if stop < 0:
            return sample
        spans[sample, KEY_START], spans[sample, LIST_START] = key, start
        spans[sample, FIRST_ITEM], spans[sample, LIST_STOP] = skip_space(window, start + 1), stop
        position = skip_space(window, stop) + 1
        if load_byte(window, position - 1) != COMMA:
            return sample + 1
    return len(spans)


def _end_of_sample(document: Document) -> int:
    """For a list that is longer than a window. Otherwise this finds what is wrong."""
    if document.peek() != b'"':
        document.expect(b'"')
    token = document.value()
    document.expect(b":")
    is_list = document.peek() == b"["
    document.skip()
    if not is_list:
        raise InputError(f"{document.source.name}: sample {token!r:.60} must have a list of boxes")
    return document.position


def _joined(window: Bytes, spans: IntGrid, numbers: dict[Id, int], path: str) -> Batch:
    lists: dict[str, Bytes] = {}
    end = 0  # of the boxes so far
    for key, start, first, stop in spans.tolist():
        token = decode(window[key:start].tobytes().rstrip()[:-1], path)
        if token in numbers:
            raise InputError(f"{path}: sample {token!r:.60} is listed twice")
        numbers[token] = len(numbers)
        if first < stop - 1:
            window[end:first], window[end] = SPACE, COMMA if lists else OPEN_ARRAY
            lists[token], end = window[first : stop - 1], stop - 1
    if not lists:
        return Batch(np.frombuffer(b"[]", np.uint8), lists)
    window[end] = CLOSE_ARRAY
    return Batch(window[: end + 1], lists)


def _columns(batch: Batch, numbers: dict[Id, int], path: str) -> dict[str, np.ndarray]:
    def alone(token: str) -> dict[str, Field]:
        """Only an error needs one sample's boxes."""
        array = np.frombuffer(b"[%b]" % batch.lists[token].tobytes(), np.uint8)
        return _scan(array, f"{path}, the list of sample {token!r:.60}")

    def locate(row: int) -> str:
        for token in batch.lists:
            if row < (count := len(alone(token)["size"].states)):
                return f"{path}, sample {token!r:.60}, box {row + 1}"
            row -= count
        return f"{path}, results"

    try:
        fields = _scan(batch.array, path)
    except InputError:
        for token in batch.lists:  # so that the message names the sample
            alone(token)
        raise
    records = Records(fields, locate)
    codes, tokens = records.distinct("sample_token")
    if tokens != list(batch.lists) or (np.diff(codes) < 0).any():
        stated = {
            each: Records(alone(each), locate).distinct("sample_token")[1] for each in batch.lists
        }
        token = next(each for each in stated if stated[each] != [each])
        raise InputError(f'{path}: a box of sample {token!r:.60} has another "sample_token"')
    return {
        "image": np.array([numbers[token] for token in tokens], np.int32)[codes],
        "label": records.choices("detection_name", CLASSES),
        "scores": records.numbers("detection_score"),
        CUBOID: records.cuboids(),
        "velocity": records.numbers("velocity", may_be_nan=True),
        "attribute": (records.choices("attribute_name", ("", *ATTRIBUTES)) + NONE).astype(np.int8),
    }


def _scan(array: Bytes, name: str) -> dict[str, Field]:
    return Document(Source.holding(array, name)).array_fields(FIELDS)


def _place(path: str, tokens: list[Id], starts: Ints, row: int) -> str:
    sample = int(starts.searchsorted(row, "right")) - 1
    return f"{path}, sample {tokens[sample]!r}, box {row - starts[sample] + 1}"
