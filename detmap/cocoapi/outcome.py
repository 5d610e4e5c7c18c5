"""What `evaluate` found, from which `ious` and `evalImgs` are built if they are read."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from detmap.cocoapi.entries import Entry, EntryColumns, LazyEntry
from detmap.cocoapi.params import Params, class_ids, protocol_of
from detmap.cocoapi.sides import PairedSides, pair_sides
from detmap.data import CROWD, Dataset, Table
from detmap.data.columns import offsets
from detmap.engine.matching import Matches, match
from detmap.geometry import PairFinder
from detmap.native import FloatGrid, Floats, Ints
from detmap.native.intrinsics import as_word
from detmap.protocols import Protocol

# Up to this many detections, as in a batch, recording each one's object costs less than a second
# matching if `evalImgs` is read.
FEW_DETECTIONS = 1 << 14


class MatchedSides:
    """The matches of one evaluation. A cell is one class in one image, numbered class first."""

    def __init__(self, gt: Any, dt: Any, params: Params) -> None:
        self.params, self._protocol = params, protocol_of(params)
        self._paired: PairedSides = pair_sides(gt, dt, params)
        self.dataset = self._paired.dataset
        has_few = len(self.dataset.detections) <= FEW_DETECTIONS
        self.matches = self._match(with_matched_objects=has_few)

    def _match(self, with_matched_objects: bool) -> Matches:
        has_id_zero = self._paired.object_ids == 0
        if not has_id_zero.any():
            return match(self.dataset, self._protocol, with_matched_objects=with_matched_objects)
        matches = match(self.dataset, self._protocol, with_matched_objects=True)
        _undo_matches(matches, has_id_zero, self.dataset, self._protocol)
        return matches

    def _cells(self, table: Table) -> Ints:
        return table.label.astype(np.int64) * len(self.params.imgIds) + table.image

    def _detection_order(self) -> tuple[Ints, Ints]:
        """Give the rows under the cap, by cell and then best first, and the cell of each."""
        rank_in_image, cells = self.matches.rank_in_image, self._cells(self.dataset.detections)
        rows = np.flatnonzero(rank_in_image >= 0)
        rows = rows[np.lexsort((rank_in_image[rows], cells[rows]))]
        return rows, cells[rows]

    def ious(self) -> dict[tuple[Any, Any], FloatGrid | list[float]]:
        images, classes = self.params.imgIds, class_ids(self.params)
        ious: dict[Any, Any] = {key: [] for key in itertools.product(images, classes)}
        rows, cells = self._detection_order()
        overlaps, starts = all_overlaps(self.dataset, self._protocol, rows)
        with_objects = np.intersect1d(cells, self._cells(self.dataset.objects))
        for cell, span in zip(with_objects.tolist(), _spans(cells, with_objects), strict=True):
            label, image = divmod(cell, len(images))
            values = overlaps[starts[span.start] : starts[span.stop]]
            ious[images[image], classes[label]] = values.reshape(span.stop - span.start, -1)
        return ious

    def entries(self) -> list[Entry | None]:
        params, matches = self.params, self.matches
        if matches.matched_object is None:
            matches = self._match(with_matched_objects=True)
        assert matches.matched_object is not None
        images, classes, sizes = params.imgIds, class_ids(params), params.areaRng
        rows, detection_cells = self._detection_order()
        object_cells = self._cells(self.dataset.objects)
        nonempty = np.union1d(detection_cells, object_cells)
        labels, positions = np.divmod(nonempty, max(len(images), 1))
        gt_cells = nonempty.searchsorted(object_cells)
        columns = EntryColumns(
            image_ids=[images[position] for position in positions.tolist()],
            class_ids=[classes[label] for label in labels.tolist()],
            size_limits=sizes,
            cap=params.maxDets[-1],
            dt_starts=np.append(detection_cells.searchsorted(nonempty), len(rows)),
            dt_ids=self._paired.detection_ids[rows],
            scores=matches.scores[rows],
            hit=matches.hit[:, rows],
            ignored=matches.ignored[:, rows],
            matched_object=matches.matched_object.take(rows, axis=2),
            bit_layout=matches.bit_layout,
            gt_starts=offsets(np.bincount(gt_cells, minlength=len(nonempty))),
            gt_cells=gt_cells,
            gt_ids=self._paired.object_ids,
            counted=matches.counted,
        )
        entries: list[Entry | None] = [None] * (len(classes) * len(sizes) * len(images))
        for size in range(len(sizes)):
            places = (labels * len(sizes) + size) * len(images) + positions
            for cell, place in enumerate(places.tolist()):
                entries[place] = entry = LazyEntry()
                entry.columns, entry.size, entry.cell = columns, size, cell
        return entries


def all_overlaps(dataset: Dataset, protocol: Protocol, rows: Ints) -> tuple[Floats, Ints]:
    """Each detection's overlap with every object of its cell, and where each detection starts."""
    finder = PairFinder(dataset, protocol, by_detection_area=dataset.objects.flagged(CROWD))
    queue = finder.queue(rows)
    batches = [pairs.overlap for pairs in finder.pairs(queue, 0.0)]
    return np.concatenate([np.empty(0), *batches]), offsets(queue.stop - queue.first)


def _spans(sorted_cells: Ints, wanted: Ints) -> Iterator[slice]:
    firsts, stops = sorted_cells.searchsorted(wanted), sorted_cells.searchsorted(wanted, "right")
    return map(slice, firsts.tolist(), stops.tolist())


def _undo_matches(
    matches: Matches, objects: np.ndarray, dataset: Dataset, protocol: Protocol
) -> None:
    """Treat matches with the flagged objects as unmatched, as pycocotools does for id 0."""
    assert matches.matched_object is not None
    bit_layout, area = matches.bit_layout, dataset.detections.areas()
    in_their_images = np.flatnonzero(np.isin(matches.image, dataset.objects.image[objects]))
    for size, threshold in np.ndindex(bit_layout.size_count, bit_layout.threshold_count):
        matched_object = matches.matched_object[size, threshold, in_their_images]
        rows = in_their_images[(matched_object >= 0) & objects[matched_object]]
        word, offset = divmod(threshold, bit_layout.per_word)
        bit = as_word(1 << (size * bit_layout.per_word + offset))
        _, low, high = protocol.size_ranges[size]
        matches.hit[word, rows] &= ~bit
        matches.ignored[word, rows[(area[rows] < low) | (area[rows] > high)]] |= bit
