"""nuScenes' results: `meta`, and `results` with a list of boxes for each sample's token."""

import functools
from collections.abc import Iterator

import numpy as np

from detmap.data.columns import offsets
from detmap.data.options import Options
from detmap.data.tables import Annotations, Classes, Id, Images, Origin, Table
from detmap.geometry import CUBOID
from detmap.io.readers.nuscenes.records import ATTRIBUTES, BOX_FIELDS, CLASSES, NONE, Records
from detmap.native import Ints
from detmap.parsing.files import opened
from detmap.parsing.scanner.document import Document
from detmap.parsing.scanner.records import NUMBER, TEXT, list_of
from detmap.parsing.scanner.source import Source
from detmap.parsing.scanner.stream import Field
from detmap.utils.exceptions import InputError

FIELDS = BOX_FIELDS | {
    "sample_token": TEXT,
    "velocity": list_of(2),
    "detection_name": TEXT,
    "detection_score": NUMBER,
    "attribute_name": TEXT,
}
MAX_BOXES = 500  # in a sample, under the benchmark's rules
BATCH_BYTES = 1 << 25

Batch = dict[str, memoryview]  # for each sample, the text between its list's brackets


def read_results(path: str, options: Options) -> Annotations:
    numbers: dict[Id, int] = {}
    with opened(path) as file:
        document = Document(Source(file, path))
        parts = [_columns(batch, numbers, path) for batch in _batches(document, numbers)]
    columns = {key: np.concatenate([part.pop(key) for part in parts]) for key in list(parts[0])}
    image, label, scores = (columns.pop(key) for key in ("image", "label", "scores"))
    tokens, counts = list(numbers), np.bincount(image, minlength=len(numbers))
    if options.protocol.by_distance and counts.max(initial=0) > MAX_BOXES:
        raise InputError(
            f"{path}: sample {tokens[counts.argmax()]!r} has {counts.max():,} boxes, and nuScenes "
            f"allows {MAX_BOXES}. Keep the best {MAX_BOXES} of each sample."
        )
    boxes = np.broadcast_to(np.nan, (len(image), 4))  # the geometry fills these in
    table = Table(image, label, boxes, "xyxy", scores, shapes=columns)
    place = functools.partial(_place, path, tokens, offsets(counts))
    origin = Origin(path, "nuscenes", place, class_numbers="name", names_corners=True)
    return Annotations(origin, Images(tokens), Classes([*CLASSES], [*CLASSES]), table)


def _batches(document: Document, numbers: dict[Id, int]) -> Iterator[Batch]:
    """Many samples at a time, which makes an array that is worth the scanner's threads."""
    source, has_results = document.source, False
    batch: Batch = {}
    for key in document.keys():  # noqa: SIM118
        if key != "results" or document.peek() != b"{":
            document.skip()
            continue
        has_results, batch_start = True, document.position
        for token in document.keys():  # noqa: SIM118
            if token in numbers or document.peek() != b"[":
                cause = "is listed twice" if token in numbers else "must have a list of boxes"
                raise InputError(f"{source.name}: sample {token!r:.60} {cause}")
            numbers[token] = len(numbers)
            text = source.read(document.skip() + 1, document.position - 1)
            if text and not text.isspace():
                batch[token] = memoryview(text)
            if document.position - batch_start > BATCH_BYTES:
                yield batch
                batch, batch_start = {}, document.position
    document.expect(b"")
    if not has_results:
        raise InputError(f'{source.name} has no "results", with a list of boxes for each sample')
    yield batch


def _columns(batch: Batch, numbers: dict[Id, int], path: str) -> dict[str, np.ndarray]:
    records = _scan(batch, path)
    codes, tokens = records.distinct("sample_token")
    if tokens != list(batch) or (np.diff(codes) < 0).any():
        token = next(each for each in batch if _stated_tokens(batch, each, path) != [each])
        raise InputError(f'{path}: a box of sample {token!r:.60} has another "sample_token"')
    return {
        "image": np.array([numbers[token] for token in tokens], np.int32)[codes],
        "label": records.choices("detection_name", CLASSES),
        "scores": records.numbers("detection_score"),
        CUBOID: records.cuboids(),
        "velocity": records.numbers("velocity", may_be_nan=True),
        "attribute": (records.choices("attribute_name", ("", *ATTRIBUTES)) + NONE).astype(np.int8),
    }


def _stated_tokens(batch: Batch, token: str, path: str) -> list[str]:
    return _scan({token: batch[token]}, path).distinct("sample_token")[1]


def _scan(batch: Batch, path: str) -> Records:
    def fields_of(texts: list[memoryview], name: str) -> dict[str, Field]:
        listing = np.frombuffer(b"".join([b"[", b",".join(texts), b"]"]), np.uint8)
        return Document(Source.holding(listing, name)).array_fields(FIELDS)

    def locate(row: int) -> str:
        """Only an error needs the samples' lengths, so they are counted here."""
        for token, text in batch.items():
            count = len(fields_of([text], path)["size"].states)
            if row < count:
                return f"{path}, sample {token!r:.60}, box {row + 1}"
            row -= count
        return f"{path}, results"

    try:
        return Records(fields_of([*batch.values()], path), locate)
    except InputError:
        for token, text in batch.items():  # so that a place in the text is one in its sample
            fields_of([text], f"{path}, the list of sample {token!r:.60}")
        raise


def _place(path: str, tokens: list[Id], starts: Ints, row: int) -> str:
    sample = int(starts.searchsorted(row, "right")) - 1
    return f"{path}, sample {tokens[sample]!r}, box {row - starts[sample] + 1}"
