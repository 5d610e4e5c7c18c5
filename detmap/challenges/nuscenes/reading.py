"""nuScenes: the data set's own tables as the ground truth, and its JSON of results.

Boxes stay in the map's frame, whose z points up. A sample is an image.
"""

import functools
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from detmap.challenges.common import locate_in_image, other_rules_warning
from detmap.data import Annotations, Classes, Id, Images, Origin, Table
from detmap.data.columns import Ragged, concatenate, number_distinct, offsets
from detmap.formats import SWAPPED
from detmap.geometry import geometry
from detmap.geometry.base import CUBOID
from detmap.native import Bytes, Flags, FloatGrid, Floats, Indices, IntGrid, kernel
from detmap.native.intrinsics import load_byte
from detmap.options import Options, Side
from detmap.parsing import as_path, is_file, is_folder, opened, read_json
from detmap.parsing.scanner import Document, Field, Source, decode
from detmap.parsing.scanner.records import NUMBER, RAW, TEXT, list_of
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
from detmap.run import option
from detmap.utils import InputError


def read(source: Any, side: Side, options: Options) -> Annotations:
    path = as_path(source, "a source in nuScenes' format")
    if is_folder(path) != (side == "gt"):
        raise InputError(
            f"{path}: nuScenes' ground truth is a folder of tables, such as v1.0-trainval, and its "
            f"results are one JSON file. {SWAPPED}"
        )
    if not geometry(options.protocol.iou_type).is_ground_plan:
        raise InputError(
            f"{path} looks like nuScenes, whose boxes are 3D. Give "
            f"{option('protocol', 'nuscenes')} for the benchmark's figures, or "
            f"{option('iou_type', '3d')} or bev to score by overlap."
        )
    return read_tables(path, options) if side == "gt" else read_results(path, options)


# ---- Records -------------------------------------------------------------------------------------
#
# What the tables and the results share: columns of scanned records, and their 3D boxes.

BOX_FIELDS = {"translation": list_of(3), "size": list_of(3), "rotation": list_of(4)}
CLASSES = (
    *("car", "truck", "bus", "trailer", "construction_vehicle", "pedestrian", "motorcycle"),
    *("bicycle", "traffic_cone", "barrier"),
)
ATTRIBUTES = (
    *("pedestrian.moving", "pedestrian.sitting_lying_down", "pedestrian.standing"),
    *("cycle.with_rider", "cycle.without_rider"),
    *("vehicle.moving", "vehicle.parked", "vehicle.stopped"),
)
NONE = -1


class Records:
    """An array of records, each of which must have every key."""

    def __init__(self, fields: Mapping[str, Field], locate: Callable[[int], str]) -> None:
        self._fields, self.locate = fields, locate
        for key, field in fields.items():
            if not field.states.all():
                raise InputError(f'{locate(int(field.states.argmin()))}: there is no "{key}"')

    def __len__(self) -> int:
        return len(next(iter(self._fields.values())).states)

    def text(self, key: str) -> Ragged:
        """Give a TEXT field, still as JSON."""
        return self._fields[key].raw

    def distinct(self, key: str) -> tuple[Indices, list[Any]]:
        """Give a code for each value that the scanner left as text, and the value of each code."""
        text = self.text(key)
        codes, first_rows = number_distinct(text)
        listing = b",".join(text[row].tobytes() for row in first_rows.tolist())
        return codes, decode(b"[" + listing + b"]", self.locate(0).rpartition(",")[0])

    def names(self, key: str) -> list[str]:
        codes, values = self.distinct(key)
        return [str(values[code]) for code in codes.tolist()]

    def choices(self, key: str, allowed: Sequence[Any]) -> Indices:
        """Give the position of each record's value among those allowed."""
        codes, values = self.distinct(key)
        for code, value in enumerate(values):
            if value not in allowed:
                listing = ", ".join(map(json.dumps, allowed))
                raise self._wrong(int((codes == code).argmax()), key, f"one of {listing}", value)
        return np.array([allowed.index(value) for value in values], np.int32)[codes]

    def numbers(self, key: str, may_be_nan: bool = False) -> np.ndarray:
        states, values, raw = self._fields[key]
        expected = f"a list of {values.shape[1]} numbers" if values.ndim == 2 else "a number"
        if len(raw):  # the scanner leaves NaN, and numbers in quotes, as text
            rows, (codes, stated) = np.flatnonzero(states == RAW), self.distinct(key)
            numbers = np.empty((len(stated), *values.shape[1:]))
            for code, value in enumerate(stated):
                try:
                    numbers[code] = np.array(value, float).reshape(values.shape[1:])
                except (TypeError, ValueError, OverflowError):
                    raise self._wrong(
                        rows[(codes == code).argmax()], key, expected, value
                    ) from None
            values[rows] = numbers[codes]
        is_wrong = np.isinf(values) if may_be_nan else ~np.isfinite(values)
        if is_wrong.any():
            row = int(is_wrong.reshape(len(values), -1).any(axis=1).argmax())
            raise self._wrong(row, key, f"{expected}, and finite", values[row].tolist())
        return values

    def follow(self, key: str, table: "Records", name: str, may_be_empty: bool = False) -> Indices:
        """Give the row of `table` that each record's token names, or NONE for an empty token."""
        tokens = self.text(key)
        rows = table.rows_of(tokens)
        is_unknown = (rows == NONE) & ~(may_be_empty & (tokens.lengths == len(b'""')))
        if is_unknown.any():
            row = int(is_unknown.argmax())
            token = tokens[row][:80].tobytes().decode(errors="replace")
            raise InputError(
                f'{self.locate(row)}: "{key}" is {token}, which is not in {name}.json. '
                "Are all the tables from one release?"
            )
        return rows

    def rows_of(self, tokens: Ragged) -> Indices:
        """Give the row of each token, or NONE."""
        own = self.text("token")
        codes, first_rows = number_distinct(concatenate([own, tokens]))
        rows = first_rows[codes[len(own) :]]
        return np.where(rows < len(own), rows, np.int32(NONE))

    def cuboids(self) -> FloatGrid:
        """Make cuboids.

        nuScenes' size is width, length and height, and its quaternion has w first.
        """
        w, x, y, z = self.numbers("rotation").T
        # The geometry refuses what is not finite.
        with np.errstate(over="ignore", invalid="ignore"):
            yaw = np.arctan2(2 * (x * y + w * z), w * w + x * x - y * y - z * z)
        return np.column_stack(
            [self.numbers("translation"), self.numbers("size")[:, [1, 0, 2]], yaw]
        )

    def _wrong(self, row: int, key: str, expected: str, value: Any) -> InputError:
        return InputError(
            f'{self.locate(int(row))}: "{key}" must be {expected}, but is {json.dumps(value):.60}'
        )


# ---- Tables --------------------------------------------------------------------------------------
#
# nuScenes' ground truth, from ten of the data set's tables.

RACK = "bicycle_rack"  # not scored, but cycles in one are removed
CLASS_OF_CATEGORY = {
    **{f"vehicle.{name}": name for name in ("car", "truck", "trailer", "motorcycle", "bicycle")},
    "vehicle.bus.bendy": "bus",
    "vehicle.bus.rigid": "bus",
    "vehicle.construction": "construction_vehicle",
    **{
        f"human.pedestrian.{kind}": "pedestrian"
        for kind in ("adult", "child", "construction_worker", "police_officer")
    },
    "movable_object.trafficcone": "traffic_cone",
    "movable_object.barrier": "barrier",
    "static_object.bicycle_rack": RACK,
}
ANNOTATION_FIELDS = {
    **BOX_FIELDS,
    **dict.fromkeys(("token", "sample_token", "instance_token", "attribute_tokens"), TEXT),
    **dict.fromkeys(("prev", "next"), TEXT),
    **dict.fromkeys(("num_lidar_pts", "num_radar_pts"), NUMBER),
}
NAMED = {"token": TEXT, "name": TEXT}
KNOWN_SPLITS = {"mini_val": ["scene-0103", "scene-0916"]}
LONGEST_GAP = 1.5  # seconds to a neighbouring annotation, beyond which a velocity is unknown
MICROSECOND = 1e-6


def read_tables(folder: str, options: Options) -> Annotations:
    samples = _table(folder, "sample", {"token": TEXT, "scene_token": TEXT, "timestamp": NUMBER})
    scenes = _table(folder, "scene", NAMED)
    scene_of = np.array(scenes.names("name"), object)[
        samples.follow("scene_token", scenes, "scene")
    ]
    ego = _ego_positions(folder, samples)
    records = _table(folder, "sample_annotation", ANNOTATION_FIELDS)
    sample = records.follow("sample_token", samples, "sample")
    names = [*CLASSES, RACK] if options.protocol.by_distance else [*CLASSES]
    label = _labels(folder, records, names)
    is_chosen = _in_split(folder, scene_of, options.split)
    is_kept = (label != NONE) & is_chosen[sample]

    cuboids = records.cuboids()
    points = records.numbers("num_lidar_pts") + records.numbers("num_radar_pts")
    shapes = {
        CUBOID: cuboids,
        "velocity": _velocities(records, cuboids, samples.numbers("timestamp")[sample]),
        "attribute": _attributes(folder, records, is_kept & (label < len(CLASSES))),
        "rotation": records.numbers("rotation"),
        "points": points,
    }
    table = Table(sample, label, np.full((len(sample), 4), np.nan), "xyxy", shapes=shapes)
    tokens: list[Id] = [*samples.names("token")]
    of_samples = functools.partial(_sample_attributes, tokens, scene_of, ego)
    distances = np.hypot(*(cuboids[:, :2] - ego[sample]).T).round(2)
    origin = Origin(
        folder,
        "nuscenes",
        records.locate,
        functools.partial(_object_attributes, distances, points),
        class_numbers="name",
        names_corners=True,
        image_entry="list",
        mixes_splits=True,
    )
    unseen = np.count_nonzero(is_kept & (points == 0))
    return Annotations(
        origin,
        Images(tokens, listed=is_chosen, attributes=of_samples),
        Classes([*names], names),
        table.take(np.flatnonzero(is_kept)),
        notes=other_rules_warning(
            "nuScenes", folder, options.protocol, unseen, "objects without points"
        ),
    )


def _table(folder: str, name: str, kinds: Mapping[str, int]) -> Records:
    path = os.path.join(folder, f"{name}.json")
    if not is_file(path):
        raise InputError(
            f"{folder} has no {name}.json. Name the folder of nuScenes' tables, such as "
            "v1.0-trainval, with all of them in it."
        )
    with opened(path) as file:
        document = Document(Source(file, path))
        fields = document.array_fields(kinds)
        document.expect(b"")
    return Records(fields, functools.partial(_place, path))


def _place(path: str, row: int) -> str:
    return f"{path}, record {row + 1}"


def _ego_positions(folder: str, samples: Records) -> FloatGrid:
    """Find where the vehicle was at each sample's key frame of the top lidar."""
    sensors = _table(folder, "sensor", {"token": TEXT, "channel": TEXT})
    mounts = _table(folder, "calibrated_sensor", {"token": TEXT, "sensor_token": TEXT})
    is_lidar = np.array([name == "LIDAR_TOP" for name in sensors.names("channel")], bool)
    is_lidar = is_lidar[mounts.follow("sensor_token", sensors, "sensor")]
    keys = ("sample_token", "ego_pose_token", "calibrated_sensor_token", "is_key_frame")
    frames = _table(folder, "sample_data", dict.fromkeys(keys, TEXT))
    rows = np.flatnonzero(
        is_lidar[frames.follow("calibrated_sensor_token", mounts, "calibrated_sensor")]
        & (frames.choices("is_key_frame", (False, True)) == 1)
    )
    sample = samples.rows_of(frames.text("sample_token").take(rows))
    pose_tokens = frames.text("ego_pose_token").take(rows)
    del frames  # in the full release, this table and the next have millions of records
    poses = _table(folder, "ego_pose", {"token": TEXT, "translation": list_of(3)})
    pose = poses.rows_of(pose_tokens)
    is_linked = (sample != NONE) & (pose != NONE)
    positions = np.full((len(samples), 2), np.nan)
    positions[sample[is_linked]] = poses.numbers("translation")[pose[is_linked], :2]
    if (is_unknown := np.isnan(positions[:, 0])).any():
        raise InputError(
            f"{samples.locate(int(is_unknown.argmax()))}: the sample has no key frame of LIDAR_TOP "
            "with an ego pose. Are all the tables from one release?"
        )
    return positions


def _labels(folder: str, records: Records, names: list[str]) -> Indices:
    """Give each annotation's position among the names, or NONE."""
    categories = _table(folder, "category", NAMED)
    instances = _table(folder, "instance", {"token": TEXT, "category_token": TEXT})
    classes = map(CLASS_OF_CATEGORY.get, categories.names("name"))
    label = np.array([names.index(each) if each in names else NONE for each in classes], np.int32)
    label = label[instances.follow("category_token", categories, "category")]
    return label[records.follow("instance_token", instances, "instance")]


def _in_split(folder: str, scene_of: np.ndarray, split: str | None) -> Flags:
    if split is None:
        return np.ones(len(scene_of), bool)
    path = os.path.join(folder, "splits.json")
    custom = read_json(path) if is_file(path) else {}
    splits = (custom if isinstance(custom, dict) else {}) | KNOWN_SPLITS
    if not isinstance(scenes := splits.get(split), list):
        raise InputError(
            f"the tables of {folder} do not say which scenes are in {split!r}. Leave out "
            f"{option('split')}, and the samples that the results name are scored; or list the "
            f"scenes in {path}."
        )
    wanted = set(map(str, scenes))
    return np.array([scene in wanted for scene in scene_of], bool)


def _velocities(records: Records, cuboids: FloatGrid, timestamps: Floats) -> FloatGrid:
    """Give the move between an annotation's neighbours, with itself in place of a missing one."""
    own = np.arange(len(records))
    before, after = (
        records.follow(key, records, "sample_annotation", may_be_empty=True)
        for key in ("prev", "next")
    )
    neighbours = (before != NONE).astype(np.int64) + (after != NONE)
    before, after = (np.where(rows == NONE, own, rows) for rows in (before, after))
    seconds = MICROSECOND * timestamps  # scaled before subtracting, as the devkit rounds
    elapsed = seconds[after] - seconds[before]
    elapsed[(elapsed == 0) | (elapsed > LONGEST_GAP * neighbours)] = np.nan
    return (cuboids[after, :2] - cuboids[before, :2]) / elapsed[:, None]


def _attributes(folder: str, records: Records, is_scored: Flags) -> np.ndarray:
    """Give each annotation's position in `ATTRIBUTES`; past them for another name, or NONE."""
    table = _table(folder, "attribute", NAMED)
    known = [
        ATTRIBUTES.index(name) if name in ATTRIBUTES else len(ATTRIBUTES)
        for name in table.names("name")
    ]
    codes, lists = records.distinct("attribute_tokens")
    is_single = np.array([isinstance(each, list) and len(each) == 1 for each in lists], bool)
    tokens = [
        json.dumps(each[0] if single else "").encode()
        for each, single in zip(lists, is_single, strict=True)
    ]
    rows = table.rows_of(Ragged.from_rows(tokens, np.uint8))
    is_empty = np.array([each == [] for each in lists], bool)
    if (is_wrong := ((rows == NONE) & ~is_empty)[codes] & is_scored).any():
        raise InputError(
            f'{records.locate(int(is_wrong.argmax()))}: "attribute_tokens" must be empty, or hold '
            "one token of attribute.json"
        )
    return np.array([*known, NONE], np.int8)[rows][codes]


def _sample_attributes(tokens: list[Id], scenes: np.ndarray, ego: FloatGrid) -> dict[Id, Any]:
    return {
        token: {"scene": scene, "ego_x": x, "ego_y": y}
        for token, scene, (x, y) in zip(tokens, scenes, ego.tolist(), strict=True)
    }


def _object_attributes(distances: Floats, points: Floats) -> dict[str, list[Any]]:
    return {"distance": distances.tolist(), "points": points.tolist()}


# ---- Results -------------------------------------------------------------------------------------
#
# nuScenes' results: `meta`, and `results` with a list of boxes for each sample's token.
#
# The scanner reads one long array best. So in each window of the file, the text between the
# samples' lists is blanked, which leaves their boxes as one array.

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


class SampleBoxes(NamedTuple):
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
    place = functools.partial(locate_in_image, path, tokens, offsets(counts), image="sample")
    origin = Origin(path, "nuscenes", place, class_numbers="name", names_corners=True)
    return Annotations(origin, Images(tokens), Classes([*CLASSES], [*CLASSES]), table)


def _batches(document: Document, numbers: dict[Id, int]) -> Iterator[SampleBoxes]:
    """Read the results in batches, each valid until the next.

    `numbers` gains each sample as it is met.
    """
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
    """Skip a sample whose list is longer than a window, or say what is wrong with it."""
    if document.peek() != b'"':
        document.expect(b'"')
    token = document.value()
    document.expect(b":")
    is_list = document.peek() == b"["
    document.skip()
    if not is_list:
        raise InputError(f"{document.source.name}: sample {token!r:.60} must have a list of boxes")
    return document.position


def _joined(window: Bytes, spans: IntGrid, numbers: dict[Id, int], path: str) -> SampleBoxes:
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
        return SampleBoxes(np.frombuffer(b"[]", np.uint8), lists)
    window[end] = CLOSE_ARRAY
    return SampleBoxes(window[: end + 1], lists)


def _columns(batch: SampleBoxes, numbers: dict[Id, int], path: str) -> dict[str, np.ndarray]:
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
