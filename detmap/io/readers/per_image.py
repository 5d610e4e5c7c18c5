"""A list with one dict of arrays per image, under torchmetrics' keys.

Reading has two steps, so that `Evaluator` can keep batches between them: `stack` copies the dicts
into columns, and `annotate` numbers their classes.
"""

import functools
import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from detmap.data import (
    CROWD,
    DIFFICULT,
    GROUP_OF,
    IGNORE,
    Annotations,
    Classes,
    Id,
    ImageClassPairs,
    Images,
    Origin,
    Table,
)
from detmap.data.columns import Column, concatenate, number_distinct, offsets
from detmap.data.options import Options, Side
from detmap.geometry import geometry
from detmap.io.ids import canonical_ids, number_ids
from detmap.io.names import read_names
from detmap.io.readers import label_names, result_objects
from detmap.io.readers.array_attributes import (
    attribute_columns,
    attributes_of,
    with_same_attributes,
)
from detmap.io.readers.label_names import LABEL_NAMES, Labels
from detmap.native import Indices, Ints, parallel_map
from detmap.native.threads import ROWS_PER_TASK
from detmap.utils import InputError, as_array

Records: TypeAlias = Sequence[Any]  # a dict per image, or one of `result_objects`

SIDE_NAMES = {"gt": "the ground truth", "dt": "the detections"}
FLAG_KEYS = {"iscrowd": CROWD, "difficult": DIFFICULT, "ignore": IGNORE, "group_of": GROUP_OF}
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


def read(source: Any, side: Side, options: Options) -> Annotations:
    name = SIDE_NAMES[side]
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
    if records is source:
        return annotations
    images = annotations.images._replace(names=result_objects.file_names(source))
    return annotations._replace(images=images)


def as_records(source: Any, side: Side, name: str, options: Options) -> Records:
    """The source itself, if it has a dict per image. Other libraries' objects are converted."""
    is_list = isinstance(source, list | tuple)
    if is_list and all(map(_is_mapping, set(map(type, source)))):
        return source
    got = type(source).__name__
    if is_list or result_objects.holds_result_objects(source):
        values = (each for each in result_objects.listed(source) if not isinstance(each, Mapping))
        if not (others := [each for each in values if not result_objects.is_result_object(each)]):
            return result_objects.as_records(source, side, name, options)
        got = f"a list that holds a {type(others[0]).__name__}"
    raise InputError(f"{name}: expected a list with one dict of arrays per image, got {got}")


@functools.lru_cache(maxsize=8)  # asking an abstract class is slow
def _is_mapping(kind: type) -> bool:
    return issubclass(kind, Mapping)


def stated_ids(records: Records, name: str) -> list[Id] | None:
    """Each dict's "image_id", or None if no dict has one."""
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
    """The ids of two lists that pair up by position. Either list may state them."""
    ids, others = stated_ids(targets, "the targets"), stated_ids(predictions, "the predictions")
    if ids and others and canonical_ids(ids) != canonical_ids(others):
        raise InputError(
            f'the predictions and the targets differ in "image_id": {others!r:.60} and {ids!r:.60}'
        )
    return ids or others


def as_ids(given: Any, what: str) -> list[Id]:
    """Whole numbers and names, from a sequence, an array or a tensor."""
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
        columns[LABEL_NAMES] = label_names.names_column(records, reader.counts, places)
    if from_arrays := geometry(options.protocol.iou_type).from_arrays:
        columns |= reader.shapes(from_arrays)
        columns["boxes"] = reader.upright_boxes()
    else:
        columns["boxes"] = reader.numbers("boxes", (4,))
    if side == "dt":
        columns["scores"] = reader.numbers("scores")
    else:
        columns["flags"], columns["area"] = reader.flags(), reader.numbers("area", default=np.nan)
        if other_keys := reader.keys - KNOWN_KEYS:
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
    """A row for each image that states its video, as one name or number."""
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
        """A copy of every image's rows, as numbers of any type."""
        joined, lengths = _plain_rows(self.records, key)
        if lengths == self.counts and joined.shape[1:] == width:
            return joined
        parts = [np.empty((0, *width))]
        parts += [_numbers(*image, key, width, default) for image in self.images()]
        return np.concatenate(parts, dtype=float)

    def upright_boxes(self) -> np.ndarray:
        """Beside another geometry, boxes are optional, and those of other shapes are its own."""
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
    """The usual case, without a call per image: arrays or tensors of numbers throughout.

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
    return InputError(f"{message}. {ORDER_OF_SIDES}" if key == "scores" else message)


def _fit(values: np.ndarray, shape: tuple[int, ...], place: str, key: str) -> np.ndarray:
    """Empty arrays of any shape, and spare or missing axes of length 1, have one meaning."""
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
    """One side of what `stack` gave, for images with these distinct ids."""
    keys = [side, *(key for key in CLASS_LISTS if side == "gt" and key in parts)]
    counts, given = parts[side].counts, options.names if side == "gt" else None
    columns: Any = dict(parts[side].columns)
    stated = Labels(columns["labels"], {})
    if (names := columns.pop(LABEL_NAMES, None)) is not None:
        stated = label_names.resolve(stated.values, names, counts, side, name, given)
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
        columns["boxes"],
        options.boxes(side) or "xyxy",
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
