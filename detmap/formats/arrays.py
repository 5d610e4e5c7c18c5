"""A list with one dict of arrays per image, under torchmetrics' keys.

Reading has two steps, so that `Evaluator` can keep batches between them: `stack` copies the dicts
into columns, and `annotate` numbers their classes.
"""

import functools
import itertools
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from detmap.data import (
    CORNER_ORDERS,
    FLAG_KEYS,
    Annotations,
    Classes,
    Id,
    ImageClassPairs,
    Images,
    Origin,
    Table,
    in_box_format,
)
from detmap.data.columns import Column, concatenate, number_distinct, offsets
from detmap.data.ids import canonical_ids, number_ids
from detmap.formats.names import read_names
from detmap.geometry import geometry
from detmap.native import Indices, Ints, parallel_map
from detmap.native.threads import ROWS_PER_TASK
from detmap.options import SIDE_NAMES, Options, Side
from detmap.run import current_run
from detmap.utils import InputError, NoScoresError, as_array

# ---- Attributes ----------------------------------------------------------------------------------
#
# Objects' attributes among the arrays of an image: any other key with a value per object.
#
# They are kept as columns beside the boxes, so that they follow their rows through batches. A
# column holds numbers, with NaN where an image lacks the key, or text, with "".

ATTRIBUTE = "attributes."  # starts the name of such a column


def attribute_columns(
    records: Sequence[Mapping[str, Any]], counts: list[int], keys: Collection[str]
) -> dict[str, Column]:
    columns: dict[str, Column] = {}
    for key in sorted(keys, key=str):
        parts = []
        for record, count in zip(records, counts, strict=True):
            parts.append(_values(record[key], count) if key in record else np.full(count, np.nan))
            if parts[-1] is None:
                break
        else:
            columns[f"{ATTRIBUTE}{key}"] = np.concatenate(_of_one_type(parts))
    return columns


def _values(given: Any, count: int) -> Any:
    """Take one number or one text for each object, or give None for anything else."""
    if isinstance(given, list | tuple):
        if len(given) != count or any(isinstance(each, list | tuple | Mapping) for each in given):
            return None
    elif tuple(getattr(given, "shape", ())) != (count,):
        return None
    if not hasattr(given, "detach"):
        values = given.tolist() if hasattr(given, "tolist") else given
        if any(isinstance(each, str) for each in values):
            return np.array(["" if each is None else str(each) for each in values], str)
        given = [np.nan if each is None else each for each in values]
    try:
        return as_array(given, "").astype(float).reshape(count)
    except (InputError, ValueError, AttributeError):
        return None


def _of_one_type(parts: list[np.ndarray]) -> list[np.ndarray]:
    """Make every part text, if any is."""
    if all(part.dtype.kind == "f" for part in parts):
        return parts
    return [
        np.array(["" if each is None else str(each) for each in _as_list(part)], str)
        if part.dtype.kind == "f"
        else part
        for part in parts
    ]


def with_same_attributes(batches: list[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    """Give each batch's columns, with blanks for the attributes that only others have."""
    keys = sorted(key for key in set().union(*batches) if key.startswith(ATTRIBUTE))
    if not keys:
        return batches
    filled = [dict(batch) for batch in batches]
    for key in keys:
        parts = [batch.get(key, np.full(len(batch["labels"]), np.nan)) for batch in batches]
        for batch, part in zip(filled, _of_one_type(parts), strict=True):
            batch[key] = part
    return [*filled]


def attributes_of(columns: Mapping[str, Any]) -> Callable[[], dict[str, list[Any]]]:
    """Make the `Origin.attributes` of these columns."""
    own = {key: column for key, column in columns.items() if key.startswith(ATTRIBUTE)}
    return functools.partial(_as_lists, own)


def _as_lists(columns: Mapping[str, np.ndarray]) -> dict[str, list[Any]]:
    return {key.removeprefix(ATTRIBUTE): _as_list(column) for key, column in columns.items()}


def _as_list(column: np.ndarray) -> list[Any]:
    if column.dtype.kind != "f":
        return [each or None for each in column.tolist()]
    values = column.tolist()
    return [None if each != each else int(each) if each.is_integer() else each for each in values]


# ---- Classes with a number and a name ------------------------------------------------------------
#
# Classes of rows that have both a number and a name, as supervision's and Ultralytics' do.
#
# The name says what the class is. The number is kept only if it means the same in every image:
# supervision's `from_vlm`, for one, numbers the names that occur in each image from 0.

# A record's key, and a column. Like any attribute's, it is "" in batches that lack it.
LABEL_NAMES = f"{ATTRIBUTE}labels"


class Labels(NamedTuple):
    """A label for each row, and the class id and name that a label stands for, where known."""

    values: np.ndarray
    classes: Mapping[Id, tuple[Id, str]]


def names_column(
    records: Sequence[Mapping[str, Any]], counts: list[int], places: list[str]
) -> np.ndarray:
    """Copy each row's class name, or "" if it has none."""
    parts = []
    for record, count, place in zip(records, counts, places, strict=True):
        parts.append(np.asarray(record.get(LABEL_NAMES, [""] * count), str))
        if parts[-1].shape != (count,):
            raise InputError(f"{place}: expected {count} class names, got {parts[-1].shape}")
    return np.concatenate(parts)


def resolve(
    labels: np.ndarray, names: np.ndarray, counts: Ints, side: Side, source: str, given: Any
) -> Labels:
    """Choose between the rows' numbers and their names. `given` is the option `names`."""
    is_named = names != ""
    if labels.dtype.kind == "U":
        return Labels(np.where(is_named, names, labels), {})
    stated = _one_name_each(labels[is_named], names[is_named])
    if given is not None and is_named.all():
        listed = read_names(given)
        number_of = {name: number for number, name in listed.items()}
        agrees = stated is not None and stated.items() <= listed.items()
        if not agrees and number_of.keys() >= set(names.tolist()):
            return Labels(np.array([number_of[name] for name in names.tolist()]), {})
    if stated is not None:
        return Labels(labels, {number: (number, name) for number, name in stated.items()})
    if not is_named.all():
        raise InputError(
            f"{source}: a class number has different names in different rows, and other rows "
            "have no name. Give every row a class_name, or number the classes alike throughout."
        )
    merged = _merged_on_purpose(labels, names, counts) if side == "dt" else None
    return merged or Labels(names, {})


def _one_name_each(numbers: np.ndarray, names: np.ndarray) -> dict[Id, str] | None:
    """Map each number to its name. None if a number has several."""
    codes, first_rows = number_distinct(numbers)
    if (names[first_rows][codes] != names).any():
        return None
    return dict(zip(numbers[first_rows].tolist(), names[first_rows].tolist(), strict=True))


def _merged_on_purpose(numbers: np.ndarray, names: np.ndarray, counts: Ints) -> Labels | None:
    """Keep both numbers and names, if the caller gave several classes one number.

    The sign is that each name keeps its number, and that two share one within an image. The
    classes then meet the ground truth's by name, or by number if it has none of those names.
    """
    distinct, first_rows, codes = np.unique(names, return_index=True, return_inverse=True)
    if (numbers[first_rows][codes] != numbers).any():
        return None
    images = np.arange(len(counts)).repeat(counts)
    by_number, by_name = (np.unique([images, each], axis=1) for each in (numbers, codes))
    if by_number.shape == by_name.shape:
        return None
    classes = zip(numbers[first_rows].tolist(), distinct.tolist(), strict=True)
    return Labels(codes.astype(np.int64), dict(enumerate(classes)))


def with_classes_of(gt: Annotations, dt: Annotations) -> Annotations:
    """Add the detections' other classes to the ground truth, if both sides number classes alike.

    These then keep their numbers, which a join by name would replace.
    """
    if not gt.classes.names or not dt.classes.names:
        return gt
    sides = (zip(each.ids, each.names or (), strict=True) for each in (gt.classes, dt.classes))
    pairs = dict.fromkeys(pair for side in sides for pair in side)
    ids, names = ([*column] for column in zip(*pairs, strict=True))
    is_one_numbering = len(pairs) == len(set(ids)) == len(set(names))
    return gt._replace(classes=Classes(ids, names)) if is_one_numbering else gt


# ---- Result objects ------------------------------------------------------------------------------
#
# supervision's `Detections` and Ultralytics' `Results`, as dicts of arrays.
#
# Both are known by their attributes, so neither library is imported.

CORNERS = "xyxyxyxy"  # both libraries' name for a rotated box
CLASS_NAME = "class_name"  # in `Detections.data`
SHAPE_KEYS = {"boxes", "masks", "keypoints", "polygons"}
PATH_KEYS = ("file_name", "filename", "image_path", "img_path", "image", "file", "path")
RESULTS_FIELDS = ("boxes", "obb", "masks", "keypoints", "names", "path", "orig_shape")
RAW_SEGMENTATION = "coco_raw_segmentation"
ARRAY_PATH = re.compile(r"image\d+\.jpg")  # Ultralytics' path for an image that came from no file


def is_result_object(value: Any) -> bool:
    return _is_detections(value) or _is_results(value)


def holds_result_objects(source: Any) -> bool:
    """Tell whether this is one such object or a list of them, or a dict of them by image.

    A dict by image may also hold dicts of arrays.
    """
    first: Any = next(iter(listed(source)), None)
    if isinstance(source, Mapping) and isinstance(first, Mapping):
        return "labels" in first and not SHAPE_KEYS.isdisjoint(first)
    return is_result_object(first)


def _is_detections(value: Any) -> bool:
    return hasattr(value, "xyxy") and hasattr(value, "class_id") and hasattr(value, "confidence")


def _is_results(value: Any) -> bool:
    return hasattr(value, "boxes") and hasattr(value, "orig_shape")


def listed(source: Any) -> list[Any]:
    """Give a value for each image. In `{name: model(name)}`, each is in a list of its own."""
    if not isinstance(source, Mapping):
        return list(source) if isinstance(source, list | tuple) else [source]
    values = (items_of(each) for each in source.values())
    return [
        each[0] if isinstance(each, list | tuple) and len(each) == 1 else each for each in values
    ]


def items_of(value: Any) -> Any:
    """Take a generator's items, once in a run, since some commands read a source twice."""
    if not isinstance(value, Iterator):
        return value
    taken = current_run().iterators
    if id(value) not in taken:
        taken[id(value)] = value, [*map(_without_picture, value)]
    return taken[id(value)][1]


def _without_picture(value: Any) -> Any:
    """Keep only what is scored of Ultralytics' `Results`, so that a video's frames are freed."""
    if not _is_results(value):
        return value
    return SimpleNamespace(**{name: getattr(value, name, None) for name in RESULTS_FIELDS})


def records_of_objects(source: Any, side: Side, name: str, options: Options) -> list[Any]:
    """Give a dict per image, with boxes in the side's format.

    The keys of a dict become image ids.
    """
    records = []
    for index, value in enumerate(listed(source)):
        if is_result_object(value):
            convert = _from_detections if _is_detections(value) else _from_results
            value = convert(value, f"{name}, image {index}", options.protocol.iou_type)
            if "boxes" in value and value["boxes"].shape[1:] == (4,):
                value["boxes"] = _from_corners(value["boxes"], options.boxes(side))
        records.append(value)
    if isinstance(source, Mapping):
        keys = (os.fspath(key) if isinstance(key, os.PathLike) else key for key in source)
        return [{**record, "image_id": key} for key, record in zip(keys, records, strict=True)]
    return records


def file_names(source: Any) -> list[str] | None:
    """Give each image's path, or None where the paths do not say which image is which.

    A dict's keys say that instead. A video's frames share one path, and arrays get made-up ones.
    """
    if isinstance(source, Mapping):
        return None
    paths = [str(_path_of(value) or "") for value in listed(source)]
    are_files = all(path and not ARRAY_PATH.fullmatch(path) for path in paths)
    return paths if are_files and len(set(paths)) == len(paths) else None


def _path_of(value: Any) -> Any:
    if not isinstance(value, Mapping):
        return getattr(value, "path", None)
    stated = (value.get(key) for key in PATH_KEYS)
    return next((each for each in stated if isinstance(each, str | os.PathLike)), None)


def _from_detections(detections: Any, place: str, iou_type: str) -> dict[str, Any]:
    if not len(detections.xyxy):
        return {"labels": []}
    data = detections.data
    labels = data.get(CLASS_NAME) if detections.class_id is None else detections.class_id
    if labels is None:
        raise InputError(f"{place}: the Detections have no class_id. For one class, give zeros.")
    # The rest of `data` holds `iscrowd`, `area` and attributes.
    record = {key: data[key] for key in data if key not in (CORNERS, CLASS_NAME, RAW_SEGMENTATION)}
    boxes = data[CORNERS] if iou_type == "obb" and CORNERS in data else detections.xyxy
    record |= {"labels": labels, "boxes": as_array(boxes, f"{place}, xyxy")}
    if detections.class_id is not None and data.get(CLASS_NAME) is not None:
        record[LABEL_NAMES] = data[CLASS_NAME]
    if detections.confidence is not None:
        record["scores"] = detections.confidence
    if getattr(detections, "tracker_id", None) is not None:
        record["track_id"] = detections.tracker_id
    if geometry(iou_type).is_raster and detections.mask is not None:
        record["masks"] = detections.mask
    return record


def _from_results(results: Any, place: str, iou_type: str) -> dict[str, Any]:
    rotated = getattr(results, "obb", None)
    rows = results.boxes if rotated is None else rotated
    if rows is None:
        raise InputError(f"{place}: the Results have no boxes. Is the model a classifier?")
    if not len(rows.cls):
        return {"labels": []}
    boxes = getattr(rows, CORNERS) if iou_type == "obb" and rotated is not None else rows.xyxy
    record = {"labels": rows.cls, "scores": rows.conf, "boxes": as_array(boxes, f"{place}, boxes")}
    if getattr(rows, "id", None) is not None:
        record["track_id"] = rows.id
    if names := getattr(results, "names", None):
        names = names if isinstance(names, Mapping) else dict(enumerate(names))
        record[LABEL_NAMES] = [str(names.get(label, "")) for label in rows.cls.tolist()]
    if geometry(iou_type).is_raster and results.masks is not None:
        record["masks"] = masks = results.masks.data
        if (size := tuple(masks.shape[-2:])) != tuple(results.orig_shape):
            raise InputError(
                f"{place}: the masks have the network's size {size}, not the image's "
                f"{tuple(results.orig_shape)}. Predict with retina_masks=True."
            )
    if geometry(iou_type).is_pose and results.keypoints is not None:
        record["keypoints"] = results.keypoints.data
    return record


def _from_corners(boxes: np.ndarray, layout: str | None) -> np.ndarray:
    if layout in (None, "xyxy"):
        return boxes
    if layout in CORNER_ORDERS:
        return boxes[:, CORNER_ORDERS[layout]]
    start, stop = np.split(boxes.astype(float), 2, axis=1)
    return np.hstack([start if layout == "xywh" else (start + stop) / 2, stop - start])


# ---- Dicts of arrays -----------------------------------------------------------------------------

Records: TypeAlias = Sequence[Any]  # a dict per image, or another library's result object

CLASS_LISTS = {"neg_category_ids": "verified", "not_exhaustive_category_ids": "non_exhaustive"}
KNOWN_KEYS = {
    *("labels", "boxes", "scores", "area", "image_id", "masks", "keypoints", "polygons"),
    *("size", "orig_size", LABEL_NAMES, *FLAG_KEYS, *CLASS_LISTS),
}
VIDEO = "video"
VIDEO_KEYS = (VIDEO, "video_id", "video_name", "sequence")
SHAPE = "shapes."  # starts the names of a geometry's own columns
LARGEST_LABEL = 2.0**53
ORDER_OF_SIDES = (
    "Are the arguments swapped? `evaluate` takes the ground truth first, "
    "and `update` the predictions."
)


class BatchColumns(NamedTuple):
    """The rows of several images, end to end. Labels are still the caller's."""

    counts: Ints  # per image
    columns: Mapping[str, Column]

    def take(self, images: np.ndarray) -> "BatchColumns":
        counts = self.counts[images]
        shifts = offsets(self.counts)[images] - offsets(counts)[:-1]
        rows = np.arange(counts.sum()) + shifts.repeat(counts)
        return BatchColumns(
            counts, {key: each.take(rows, axis=0) for key, each in self.columns.items()}
        )

    @staticmethod
    def concatenate(parts: Sequence["BatchColumns"]) -> "BatchColumns":
        counts = np.concatenate([part.counts for part in parts])
        columns = with_same_attributes([part.columns for part in parts])
        return BatchColumns(counts, _join_columns(columns, counts.sum() >= ROWS_PER_TASK))


def read(source: Any, side: Side, options: Options, name: str = "") -> Annotations:
    name = name or SIDE_NAMES[side]
    records = as_records(source, side, name, options)
    ids = stated_ids(records, name)
    if ids is not None and len(set(canonical_ids(ids))) < len(ids):
        repeated = ids[int(np.argmax(number_ids(ids)[0] != np.arange(len(ids))))]
        raise InputError(
            f"{name}: two dicts have the image_id {repeated!r}. Give one dict per image, or use "
            "detmap.Evaluator, which counts a repeated image once."
        )
    parts = stack(records, side, name, options)
    annotations = annotate(parts, ids or list(range(len(records))), side, name, options)
    if side == "gt" and any("scores" in record for record in records):
        annotations = annotations._replace(skips_scores=len(annotations.table) > 0)
    if records is source and ids is not None:
        return annotations
    images = annotations.images._replace(names=file_names(source))
    return annotations._replace(images=images)


def as_records(source: Any, side: Side, name: str, options: Options) -> Records:
    """Give the source itself, if it has a dict per image.

    Other libraries' objects are converted.
    """
    is_list = isinstance(source, list | tuple)
    if is_list and all(map(_is_mapping, set(map(type, source)))):
        return source
    got = type(source).__name__
    if is_list or holds_result_objects(source):
        values = (each for each in listed(source) if not isinstance(each, Mapping))
        if not (others := [each for each in values if not is_result_object(each)]):
            return records_of_objects(source, side, name, options)
        got = f"a list that holds a {type(others[0]).__name__}"
    raise InputError(f"{name}: expected a list with one dict of arrays per image, got {got}")


@functools.lru_cache(maxsize=8)  # asking an abstract class is slow
def _is_mapping(kind: type) -> bool:
    return issubclass(kind, Mapping)


def stated_ids(records: Records, name: str) -> list[Id] | None:
    """Give each dict's "image_id", or None if no dict has one."""
    given = [record["image_id"] for record in records if "image_id" in record]
    if not given:
        return None
    if len(given) < len(records):
        raise InputError(f'{name}: only some of the dicts have an "image_id"; give all or none')
    return as_ids(given, f"{name}, image_id")


def require_pairs(targets: Records, predictions: Records) -> None:
    if len(targets) != len(predictions):
        raise InputError(
            f"there are predictions for {len(predictions)} images and targets for {len(targets)}. "
            "Give both a dict for every image, with empty arrays where there is nothing."
        )


def paired_ids(targets: Records, predictions: Records) -> list[Id] | None:
    """Give the ids of two lists that pair up by position. Either list may state them."""
    ids, others = stated_ids(targets, "the targets"), stated_ids(predictions, "the predictions")
    if ids and others and canonical_ids(ids) != canonical_ids(others):
        raise InputError(
            f'the predictions and the targets differ in "image_id": {others!r:.60} and {ids!r:.60}'
        )
    return ids or others


def as_ids(given: Any, what: str) -> list[Id]:
    """Take whole numbers and names, from a sequence, an array or a tensor."""
    values = given.tolist() if hasattr(given, "tolist") else given
    if not isinstance(values, list | tuple | range):
        raise InputError(f"{what}: expected a list of whole numbers or names, got {given!r:.60}")
    return [each if type(each) in (int, str) else _as_id(each, what) for each in values]


def _as_id(given: Any, what: str) -> Id:
    value = given.tolist() if hasattr(given, "tolist") else given
    if isinstance(value, list) and len(value) == 1:  # torchvision's data sets give tensor([id])
        value = value[0]
    if isinstance(value, str):
        return str(value)
    if type(value) is int or (isinstance(value, float) and value.is_integer()):
        return int(value)
    raise InputError(f"{what}: expected a whole number or a name, got {given!r:.60}")


def stack(records: Records, side: Side, name: str, options: Options) -> dict[str, BatchColumns]:
    """Copy one side's rows, under the key `side`, and the class lists that its protocol reads."""
    places = _places(name, len(records))
    labelled = _labels(records, places, "labels")
    reader = _BatchReader(records, places, labelled.counts.tolist(), set().union(*records))
    columns = dict(labelled.columns)
    if LABEL_NAMES in reader.keys:
        columns[LABEL_NAMES] = names_column(records, reader.counts, places)
    if from_arrays := geometry(options.protocol.iou_type).from_arrays:
        columns |= reader.shapes(from_arrays)
        columns["boxes"] = reader.upright_boxes()
    else:
        columns["boxes"] = reader.numbers("boxes", (4,))
    if side == "dt":
        columns["scores"] = reader.numbers(
            "scores", default=np.nan if options.is_tracking else None
        )
    else:
        columns["flags"], columns["area"] = reader.flags(), reader.numbers("area", default=np.nan)
    if (side == "gt" or options.is_tracking) and (other_keys := reader.keys - KNOWN_KEYS):
        columns |= attribute_columns(records, reader.counts, other_keys)

    parts: dict[str, BatchColumns] = {side: BatchColumns(labelled.counts, columns)}
    if side == "gt":
        has_videos = not reader.keys.isdisjoint(VIDEO_KEYS)
        parts[VIDEO] = _videos(records, reader.keys) if has_videos else _no_videos(len(records))
    protocol = options.protocol
    if side == "gt" and (protocol.verified_only or protocol.forgive_non_exhaustive):
        parts |= {key: _labels(records, places, key) for key in CLASS_LISTS}
    return parts


def _videos(records: Records, keys: Collection[str]) -> BatchColumns:
    """Give a row for each image that states its video, as one name or number."""
    counts, videos = np.zeros(len(records), np.int64), []
    key = next(each for each in VIDEO_KEYS if each in keys)
    for position, record in enumerate(records):
        stated = record.get(key)
        stated = stated.tolist() if hasattr(stated, "tolist") else stated
        # It may be repeated for each object.
        values = [*dict.fromkeys(map(str, stated))] if isinstance(stated, list) else [stated]
        if len(values) == 1 and isinstance(values[0], str | int | float):
            counts[position] = 1
            videos.append(str(values[0]))
    return BatchColumns(counts, {"labels": np.array(videos, str)})


@functools.lru_cache(maxsize=1)
def _no_videos(images: int) -> BatchColumns:
    return BatchColumns(np.zeros(images, np.int64), {"labels": np.array([], str)})


def _video_records(ids: list[Id], videos: BatchColumns) -> dict[Id, Any]:
    named = itertools.compress(ids, videos.counts)
    names = np.asarray(videos.columns["labels"]).tolist()
    return {image: {VIDEO: video} for image, video in zip(named, names, strict=True)}


@functools.lru_cache(maxsize=2)  # a loop asks for the same ones with every batch
def _places(name: str, count: int) -> list[str]:
    return [f"{name}, image {index}" for index in range(count)]


class _BatchReader(NamedTuple):
    records: Records
    places: list[str]
    counts: list[int]
    keys: set[str]  # those that any record has

    def images(self) -> Iterator[tuple[Mapping[str, Any], str, int]]:
        return zip(self.records, self.places, self.counts, strict=True)

    def numbers(
        self, key: str, width: tuple[int, ...] = (), default: float | None = None
    ) -> np.ndarray:
        if default is not None and key not in self.keys:
            return np.full((sum(self.counts), *width), default, float)
        return np.ascontiguousarray(self._rows(key, width, default), float)

    def flags(self) -> np.ndarray:
        flags = np.zeros(sum(self.counts), np.uint8)
        for key in self.keys.intersection(FLAG_KEYS):
            if len(rows := self._rows(key, (), 0).nonzero()[0]):
                flags[rows] |= FLAG_KEYS[key]
        return flags

    def _rows(self, key: str, width: tuple[int, ...], default: float | None) -> np.ndarray:
        """Make a copy of every image's rows, as numbers of any type."""
        joined, lengths = _plain_rows(self.records, key)
        if lengths == self.counts and joined.shape[1:] == width:
            return joined
        parts = [np.empty((0, *width))]
        parts += [_numbers(*image, key, width, default) for image in self.images()]
        return np.concatenate(parts, dtype=float)

    def upright_boxes(self) -> np.ndarray:
        """Collect the boxes beside other shapes, with NaN where absent or not upright."""
        parts = [np.empty((0, 4))]
        for record, place, count in self.images():
            boxes = as_array(record.get("boxes", ()), f"{place}, boxes")
            is_upright = boxes.ndim == 2 and boxes.shape[1] == 4
            shape = (count, 4)
            parts.append(
                _fit(boxes, shape, place, "boxes") if is_upright else np.full(shape, np.nan)
            )
        return np.ascontiguousarray(np.concatenate(parts, dtype=float))

    def shapes(self, from_arrays: Any) -> dict[str, Column]:
        parts = [from_arrays(record, place) for record, place, _ in self.images()]
        joined = _join_columns(parts or [from_arrays({"labels": []}, "")])
        return {SHAPE + key: column for key, column in joined.items()}


def _plain_rows(records: Records, key: str) -> tuple[np.ndarray, list[int] | None]:
    """Join the usual arrays or tensors of numbers at once, without a call per image.

    Gives a copy of their rows, and each one's length. The lengths are None in any other case.
    """
    given: list[Any] = [record.get(key) for record in records]
    if not given or type(given[0]) is not np.ndarray:
        if not all(hasattr(kind, "detach") for kind in set(map(type, given))):
            return np.empty(0), None
        given = [as_array(each, key) for each in given]
    try:
        lengths = [*map(len, given)]
        # An empty array has any shape, and is float unless its maker said otherwise.
        joined = np.concatenate(given if all(lengths) else [*filter(len, given)])
    except (TypeError, ValueError, RuntimeError):
        return np.empty(0), None
    return joined, lengths if joined.dtype.kind in "biuf" else None


def _numbers(
    record: Mapping[str, Any],
    place: str,
    count: int,
    key: str,
    width: tuple[int, ...],
    default: float | None,
) -> np.ndarray:
    if key in record:
        return _fit(as_array(record[key], f"{place}, {key}"), (count, *width), place, key)
    if default is None and count:
        raise _missing(record, place, key)
    return np.full((count, *width), default, float)


def _join_columns(
    parts: Sequence[Mapping[str, Column]], on_threads: bool = False
) -> dict[str, Column]:
    columns = [[part[key] for part in parts] for key in parts[0]]
    joined = parallel_map(concatenate, columns, None) if on_threads else map(concatenate, columns)
    return dict(zip(parts[0], joined, strict=True))


def _missing(record: Mapping[str, Any], place: str, key: str) -> InputError:
    message = f'{place}: there is no "{key}"; the keys are {list(record)}'
    return NoScoresError(f"{message}. {ORDER_OF_SIDES}") if key == "scores" else InputError(message)


def _fit(values: np.ndarray, shape: tuple[int, ...], place: str, key: str) -> np.ndarray:
    """Reshape an array that is empty, or has spare or missing axes of length 1. Refuse others."""
    if values.shape == shape:
        return values
    is_empty = values.size == shape[0] == 0
    if is_empty or values.squeeze().shape == tuple(length for length in shape if length != 1):
        return values.reshape(shape)
    raise InputError(
        f"{place}: expected {key} of shape {shape} to go with the labels, got {values.shape}"
    )


def _labels(records: Records, places: list[str], key: str) -> BatchColumns:
    labels, lengths = _plain_rows(records, key)
    if lengths is None or labels.ndim != 1 or labels.dtype != np.int64:
        parts = [_row_of_labels(*each, key) for each in zip(records, places, strict=True)]
        labels = np.concatenate([part for part in parts if part.size] or [np.empty(0, np.int64)])
        lengths = [part.size for part in parts]
    return BatchColumns(np.array(lengths, np.int64), {"labels": labels})


def _row_of_labels(record: Mapping[str, Any], place: str, key: str) -> np.ndarray:
    if key not in record and key not in CLASS_LISTS:
        raise _missing(record, place, key)
    given, what = record.get(key, ()), f"{place}, {key}"
    is_list = isinstance(given, list | tuple)
    if is_list or (isinstance(given, np.ndarray) and given.dtype.kind in "OU"):
        given = as_ids(given, what)
        if str in set(map(type, given)):
            return np.array(given, str)
    labels = as_array(given, what)
    if labels.ndim != 1:
        if not labels.ndim or labels.size != len(labels):
            raise InputError(f"{what}: expected one per row, got the shape {labels.shape}")
        labels = labels.reshape(-1)
    if labels.dtype.kind == "f":
        exact = labels.astype(float)
        if len(wrong := exact[(exact != exact.round()) | (abs(exact) > LARGEST_LABEL)]):
            raise InputError(f"{what}: expected whole numbers or names, got {wrong[0]}")
    return labels.astype(np.int64, copy=False)


def annotate(
    parts: Mapping[str, BatchColumns], ids: list[Id], side: Side, name: str, options: Options
) -> Annotations:
    """Make one side from what `stack` gave, for images with these distinct ids."""
    keys = [side, *(key for key in CLASS_LISTS if side == "gt" and key in parts)]
    counts, given = parts[side].counts, options.names if side == "gt" else None
    columns: Any = dict(parts[side].columns)
    stated = Labels(columns["labels"], {})
    if (names := columns.pop(LABEL_NAMES, None)) is not None:
        stated = resolve(stated.values, names, counts, side, name, given)
    lists = (parts[key].columns["labels"] for key in keys[1:])
    labels, class_ids = _number_labels([stated.values, *lists])
    classes = _classes(class_ids, given, stated.classes)
    positions = np.arange(len(ids), dtype=np.int32)
    own, *listed = (
        ImageClassPairs(positions.repeat(parts[key].counts), label)
        for key, label in zip(keys, labels, strict=True)
    )
    area = columns.get("area")
    table = Table(
        *own,
        *in_box_format(columns["boxes"], options.boxes(side) or "xyxy"),
        scores=columns.get("scores"),
        area=np.where(area > 0, area, np.nan) if area is not None and (area > 0).any() else None,
        flags=columns.get("flags"),
        shapes={key.removeprefix(SHAPE): columns[key] for key in columns if key.startswith(SHAPE)},
    )

    origin = Origin(
        name,
        "arrays",
        functools.partial(_place, name, ids, counts),
        attributes_of(columns),
        class_numbers="name" if stated.values.dtype.kind == "U" else "number",
        has_ids=True,
        is_per_image=True,
    )
    videos = functools.partial(_video_records, ids, parts[VIDEO]) if side == "gt" else dict
    return Annotations(
        origin,
        Images(ids, listed=np.ones(len(ids), bool), attributes=videos),
        classes,
        table,
        **dict(zip(CLASS_LISTS.values(), listed, strict=False)),  # type: ignore[arg-type]
    )


def _place(name: str, ids: list[Id], counts: Ints, position: int) -> str:
    starts = offsets(counts)
    image = int(starts.searchsorted(position, "right")) - 1
    return f"{name}, image {ids[image]!r}, row {position - starts[image]}"


def _number_labels(columns: list[Any]) -> tuple[list[Indices], list[Id]]:
    """Number several columns of labels together."""
    joined = columns[0] if len(columns) == 1 else np.concatenate(columns)
    if joined.dtype.kind == "U":
        codes, ids = number_ids(joined.tolist())
    else:
        codes, first_rows = number_distinct(joined)
        ids = joined[first_rows].tolist()
    return np.split(codes, offsets([*map(len, columns)])[1:-1]), ids


def _classes(ids: list[Id], given: Any, stated: Mapping[Id, tuple[Id, str]]) -> Classes:
    """Name the classes by the option `names`, or else as the rows state.

    The option is applied here, since the join would not renumber the class lists with it.
    """
    if given is None:
        if not ids or not stated.keys() >= set(ids):
            return Classes(ids)
        return Classes([stated[each][0] for each in ids], [stated[each][1] for each in ids])
    names = read_names(given)
    are_unlisted = all(isinstance(each, str) and each not in names for each in canonical_ids(ids))
    if ids and (are_unlisted or set(ids) <= set(names.values())):
        return Classes(ids, [*map(str, ids)])  # the labels are names already
    ids = number_ids([*ids, *names])[1]
    return Classes(ids, [names.get(each, str(each)) for each in canonical_ids(ids)])
