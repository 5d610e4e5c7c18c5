"""The entries of `evalImgs`, and how one is made from a caller's own records and overlaps."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from detmap.cocoapi.results import Record
from detmap.engine.matching import (
    ALL_BITS,
    HIGHEST_THRESHOLD,
    AssignmentRules,
    BitLayout,
    ObjectStates,
    Outcomes,
    assign,
)
from detmap.geometry import Pairs
from detmap.native import Flags, FloatGrid, Floats, IntGrid, Ints
from detmap.protocols import ANY_SIZE, COCO

Entry = dict[str, Any]


def matches_as_ids(
    matched_object: np.ndarray, dt_ids: Any, gt_ids: Any
) -> tuple[FloatGrid, FloatGrid]:
    """Make `dtMatches` and `gtMatches` from the (thresholds, detections) object rows, or -1."""
    dt_matches = np.zeros(matched_object.shape)
    gt_matches = np.zeros((len(matched_object), len(gt_ids)))
    threshold, detection = np.nonzero(matched_object >= 0)
    objects = matched_object[threshold, detection]
    dt_matches[threshold, detection] = np.asarray(gt_ids)[objects]
    gt_matches[threshold, objects] = np.asarray(dt_ids)[detection]  # a crowd keeps its last match
    return dt_matches, gt_matches


def best_first(detections: list[Record], cap: int) -> list[Record]:
    return sorted(detections, key=lambda record: -record["score"])[:cap]


def entry_for_cell(
    cell: tuple[Any, ...],
    objects: list[Record],
    detections: list[Record],
    ious: Any,
    thresholds: Any,
) -> Entry:
    """Match one image and class. `ious` is (detections, best first; objects)."""
    image_id, class_id, limits, cap = cell
    low, high = limits
    for record in objects:
        record["_ignore"] = int(bool(record["ignore"]) or not low <= record["area"] <= high)
    order = sorted(range(len(objects)), key=lambda column: objects[column]["_ignore"])
    objects, detections = [objects[column] for column in order], best_first(detections, cap)
    gt_ids, dt_ids = ([record["id"] for record in side] for side in (objects, detections))
    gt_ignore = np.array([record["_ignore"] for record in objects], int)
    outside = np.array([not low <= record["area"] <= high for record in detections], bool)

    if objects and detections and len(ious):
        overlaps = np.asarray(ious, float)[: len(detections), order]
        crowd = np.array([bool(record.get("iscrowd")) for record in objects])
        matched_object = _match_objects(overlaps, gt_ignore > 0, crowd, _rules(tuple(thresholds)))
        dt_matches, gt_matches = matches_as_ids(matched_object, dt_ids, gt_ids)
        matches_ignored = (matched_object >= 0) & (gt_ignore[matched_object] > 0)
        dt_ignore = matches_ignored | (dt_matches == 0) & outside
    else:
        dt_matches = np.zeros((len(thresholds), len(detections)))
        gt_matches = np.zeros((len(thresholds), len(objects)))
        dt_ignore = outside[None].repeat(len(thresholds), axis=0)
    return {
        "image_id": image_id,
        "category_id": class_id,
        "aRng": limits,
        "maxDet": cap,
        "dtIds": dt_ids,
        "gtIds": gt_ids,
        "dtMatches": dt_matches,
        "gtMatches": gt_matches,
        "dtScores": [record["score"] for record in detections],
        "gtIgnore": gt_ignore if objects else np.empty(0),  # pycocotools' empty one is float
        "dtIgnore": dt_ignore,
    }


@functools.lru_cache(maxsize=4)
def _rules(thresholds: tuple[float, ...]) -> AssignmentRules:
    bit_layout = BitLayout.of(COCO.derive("coco", iou_thresholds=thresholds, size_ranges=ANY_SIZE))
    capped = np.minimum(np.array(thresholds, float), HIGHEST_THRESHOLD)
    return AssignmentRules(
        capped, bit_layout, bit_layout.first_of_each_size, best_free=True, last_on_ties=True
    )


def _match_objects(
    overlaps: FloatGrid, ignored: Flags, crowd: Flags, rules: AssignmentRules
) -> np.ndarray:
    """Give the object that each detection takes at each threshold, or -1."""
    (detections, objects), bit_layout = overlaps.shape, rules.bit_layout
    matched_object = np.full((1, bit_layout.threshold_count, detections), -1, np.int32)
    rows, columns = np.nonzero(overlaps >= rules.thresholds.min())
    if len(rows):
        pairs = Pairs(rows.astype(np.int32), columns.astype(np.int32), overlaps[rows, columns])
        fallback = ignored * np.int64(ALL_BITS)
        taken = np.zeros((bit_layout.word_count, objects), np.int64)
        hit, dt_ignored = np.zeros((2, bit_layout.word_count, detections), np.int64)
        states, scores = ObjectStates(~fallback, fallback, taken, crowd), np.ones(detections)
        assign(pairs, scores, states, rules, Outcomes(hit, dt_ignored, matched_object))
    return matched_object[0]


# ---- Lazy entries --------------------------------------------------------------------------------
#
# Entries of `evalImgs` that are filled in when they are first used.
#
# Training scripts only rearrange the entries and send them between ranks. Until one is read or
# edited it points into its evaluation's columns, which are cheap to pickle and to accumulate.


class _OfSize(NamedTuple):
    """One size range's columns, in the types that entries have."""

    dt_ids: list[Any]
    gt_ids: list[Any]
    dt_matches: np.ndarray
    gt_matches: np.ndarray
    scores: list[float]
    gt_ignore: np.ndarray
    dt_ignore: np.ndarray


@dataclass(eq=False)
class EntryColumns:
    """One evaluation's outcome. A cell is a class in an image that has an object or a detection."""

    image_ids: list[Any]  # of each cell
    class_ids: list[Any]
    size_limits: list[Any]
    cap: int
    dt_starts: Ints  # of each cell's detections, best first, in the next five columns
    dt_ids: np.ndarray
    scores: Floats
    hit: IntGrid
    ignored: IntGrid
    matched_object: np.ndarray
    bit_layout: BitLayout
    gt_starts: Ints  # of each cell's objects, once they are sorted by `gt_cells`
    gt_cells: Ints
    gt_ids: np.ndarray
    counted: Flags
    _by_size: dict[int, _OfSize] = field(default_factory=dict)

    def entry(self, size: int, cell: int) -> Entry:
        columns = self._by_size.get(size) or self._by_size.setdefault(size, self._of_size(size))
        dt = slice(self.dt_starts[cell], self.dt_starts[cell + 1])
        gt = slice(self.gt_starts[cell], self.gt_starts[cell + 1])
        gt_ids = columns.gt_ids[gt]
        return {
            "image_id": self.image_ids[cell],
            "category_id": self.class_ids[cell],
            "aRng": self.size_limits[size],
            "maxDet": self.cap,
            "dtIds": columns.dt_ids[dt],
            "gtIds": gt_ids,
            "dtMatches": columns.dt_matches[:, dt],
            "gtMatches": columns.gt_matches[:, gt],
            "dtScores": columns.scores[dt],
            "gtIgnore": columns.gt_ignore[gt] if gt_ids else np.empty(0),  # float, as pycocotools'
            "dtIgnore": columns.dt_ignore[:, dt],
        }

    def counted_objects(self) -> IntGrid:
        """Count the objects that recall needs, by size range and cell."""
        cells = len(self.image_ids)
        return np.array([np.bincount(self.gt_cells[row], minlength=cells) for row in self.counted])

    def _of_size(self, size: int) -> _OfSize:
        uncounted = ~self.counted[size]
        order = np.lexsort((uncounted, self.gt_cells))
        dt_matches, gt_matches = matches_as_ids(self.matched_object[size], self.dt_ids, self.gt_ids)
        return _OfSize(
            dt_ids=self.dt_ids.tolist(),
            gt_ids=self.gt_ids[order].tolist(),
            dt_matches=dt_matches,
            gt_matches=gt_matches[:, order],
            scores=self.scores.tolist(),
            gt_ignore=uncounted[order].astype(int),
            dt_ignore=unpack_bits(self.ignored, self.bit_layout, size),
        )


def unpack_bits(words: IntGrid, bit_layout: BitLayout, size: int) -> Flags:
    """Give a row of flags for each threshold."""
    thresholds = range(bit_layout.threshold_count)
    return np.array([bit_layout.read(words, threshold, size) for threshold in thresholds])


class LazyEntry(dict[str, Any]):
    """A dict that stays empty, with `columns` set, until one of its methods is called."""

    __slots__ = ("cell", "columns", "size")  # not one tuple, which the collector would also track
    columns: EntryColumns | None
    size: int
    cell: int

    def _fill(self) -> None:
        if columns := getattr(self, "columns", None):
            dict.update(self, columns.entry(self.size, self.cell))
            self.columns = None

    def __missing__(self, key: str) -> Any:
        if not getattr(self, "columns", None):
            raise KeyError(key)
        self._fill()
        return self[key]

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        if columns := getattr(self, "columns", None):
            return lazy_entry, (columns, self.size, self.cell)
        return dict, (dict(self),)


def lazy_entry(columns: EntryColumns, size: int, cell: int) -> LazyEntry:
    entry = LazyEntry()
    entry.columns, entry.size, entry.cell = columns, size, cell
    return entry


def _filling_first(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call(*arguments: Any, **keywords: Any) -> Any:
        for each in arguments:
            if isinstance(each, LazyEntry):
                each._fill()
        return method(*arguments, **keywords)

    return call


for _name in (
    *("clear", "copy", "get", "items", "keys", "pop", "popitem", "setdefault", "update", "values"),
    *("__contains__", "__delitem__", "__eq__", "__ior__", "__iter__", "__len__", "__ne__"),
    *("__or__", "__repr__", "__reversed__", "__ror__", "__setitem__"),
):
    setattr(LazyEntry, _name, _filling_first(getattr(dict, _name)))
