"""The arrays of `eval`, from an evaluation's matches or from `evalImgs` alone."""

import itertools
import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from detmap.cocoapi.entries import Entry, EntryColumns, unpack_bits
from detmap.cocoapi.outcome import MatchedSides
from detmap.cocoapi.params import Params, entry_layout, protocol_of
from detmap.data.columns import Groups, offsets
from detmap.engine.curves import Curves
from detmap.engine.matching import BitLayout, Matches
from detmap.engine.ranking import CurveSpec, count_objects, rank
from detmap.native import Flags, Floats, IntGrid, Ints, empty, parallel_map
from detmap.protocols import ANY_SIZE
from detmap.utils import InputError

UNDEFINED = -1.0
Arrays = dict[str, np.ndarray]


def from_matches(sides: MatchedSides, params: Params, evaluated: Params) -> Arrays:
    classes, sizes, _, _ = entry_layout(params)
    caps, matches = _shared_caps(params, evaluated), sides.matches
    objects = count_objects(sides.dataset.objects.label, matches.counted, len(classes))
    size_caps = list(itertools.product(range(len(sizes)), range(len(caps))))
    specs = [CurveSpec(size, caps[cap], with_scores=True) for size, cap in size_caps]
    all_curves = rank(matches, objects, protocol_of(params)).curves(specs)
    targets = [
        (np.flatnonzero(curves.defined), size, cap)
        for curves, (size, cap) in zip(all_curves, size_caps, strict=True)
    ]
    return _fill_arrays(all_curves, targets, params)


def from_entries(entries: Sequence[Entry | None], params: Params, evaluated: Params) -> Arrays:
    """Rank each (class, size range) separately, since an edited entry may differ between sizes."""
    labels, sizes, images = (
        _positions(wanted, done)
        for wanted, done in zip(entry_layout(params)[:3], entry_layout(evaluated), strict=False)
    )
    size_count, image_count = len(evaluated.areaRng), len(evaluated.imgIds)
    group_starts = [(label * size_count + size) * image_count for label in labels for size in sizes]
    if group_starts and images and group_starts[-1] + images[-1] >= len(entries):
        raise InputError(
            f"evalImgs has {len(entries):,} entries, too few for one per class, size range and "
            "image of params. After merging, set params.imgIds and copy params to _paramsEval."
        )
    groups = [_present(entries[first : first + image_count], images) for first in group_starts]
    protocol = replace(protocol_of(params), size_ranges=ANY_SIZE)
    bit_layout, starts = BitLayout.of(protocol), offsets([*map(len, groups)])
    outcomes = _read_columns(groups, bit_layout) or _read_dicts(groups, bit_layout)
    objects = np.diff(offsets(outcomes.objects)[starts])[None]
    ranking = rank(_as_matches(outcomes, starts, bit_layout), objects, protocol)
    all_curves = ranking.curves(
        [CurveSpec(0, cap, with_scores=True) for cap in _shared_caps(params, evaluated)]
    )
    label, size = np.divmod(np.flatnonzero(objects[0]), max(len(sizes), 1))
    return _fill_arrays(all_curves, [(label, size, cap) for cap in range(len(all_curves))], params)


def _present(entries: Sequence[Entry | None], images: list[int]) -> list[Entry]:
    chosen = entries if len(images) == len(entries) else [entries[image] for image in images]
    return [entry for entry in chosen if entry is not None]


def _shared_caps(params: Params, evaluated: Params) -> list[int]:
    return [cap for cap in params.maxDets if cap in evaluated.maxDets]


def _positions(wanted: list, evaluated: list) -> list[int]:
    """Give the indices in `wanted` of the evaluated ids.

    pycocotools indexes `evalImgs` with these.
    """
    known = set(evaluated)
    return [position for position, each in enumerate(wanted) if each in known]


class _EntryContents(NamedTuple):
    """What the entries of all groups hold, end to end."""

    objects: Ints  # that recall counts, in each entry
    lengths: Ints  # each entry's number of detections
    scores: Floats
    hit: IntGrid
    ignored: IntGrid


def _read_dicts(groups: list[list[Entry]], bit_layout: BitLayout) -> _EntryContents:
    entries = list(itertools.chain.from_iterable(groups))
    lengths = np.array([len(entry["dtScores"]) for entry in entries], np.int64)
    starts = offsets(lengths)[offsets([*map(len, groups)])]
    hit, ignored = np.zeros((2, bit_layout.word_count, starts[-1]), np.int64)
    for group, (first, stop) in zip(groups, itertools.pairwise(starts), strict=True):
        if first < stop:
            is_matched, is_ignored = (
                np.concatenate([entry[key] for entry in group], axis=1) != 0
                for key in ("dtMatches", "dtIgnore")
            )
            hit[:, first:stop] = _pack_bits(is_matched & ~is_ignored, bit_layout)
            ignored[:, first:stop] = _pack_bits(is_ignored, bit_layout)
    scores = np.array([score for entry in entries for score in entry["dtScores"]], float)
    flags = [entry["gtIgnore"] for entry in entries]
    is_counted = np.concatenate([[], *filter(len, flags)]) == 0
    objects = np.diff(offsets(is_counted)[offsets([*map(len, flags)])])
    return _EntryContents(objects, lengths, scores, hit, ignored)


def _read_columns(groups: list[list[Entry]], bit_layout: BitLayout) -> _EntryContents | None:
    """Read as `_read_dicts` does, without filling the entries.

    None if any has been used, and so may differ.
    """
    entries: list[Any] = list(itertools.chain.from_iterable(groups))
    owners: list[Any] = [getattr(entry, "columns", None) for entry in entries]
    batches: list[EntryColumns] = list(dict.fromkeys(owners))
    if None in batches or len({batch.bit_layout for batch in batches}) != 1:
        return None
    first_cells = dict(
        zip(batches, offsets([len(b.image_ids) for b in batches]).tolist(), strict=False)
    )
    size = np.fromiter(map(operator.attrgetter("size"), entries), np.int64, len(entries))
    cell = np.fromiter(map(operator.attrgetter("cell"), entries), np.int64, len(entries))
    cell += np.fromiter(map(first_cells.__getitem__, owners), np.int64, len(entries))
    cell_lengths = np.concatenate([np.diff(batch.dt_starts) for batch in batches])
    lengths = cell_lengths[cell]
    shifts = offsets(cell_lengths)[cell] - offsets(lengths)[:-1]
    rows, size_of_row = np.arange(lengths.sum()) + shifts.repeat(lengths), size.repeat(lengths)

    def of_own_size(name: str) -> IntGrid:
        words = np.concatenate([getattr(batch, name) for batch in batches], axis=1)
        layout = batches[0].bit_layout
        flags = (unpack_bits(words, layout, each) for each in range(layout.size_count))
        by_size = np.stack([_pack_bits(each, bit_layout) for each in flags], axis=1)
        return np.ascontiguousarray(by_size[:, size_of_row, rows])

    objects = np.concatenate([batch.counted_objects() for batch in batches], axis=1)[size, cell]
    scores = np.concatenate([batch.scores for batch in batches])[rows]
    return _EntryContents(objects, lengths, scores, of_own_size("hit"), of_own_size("ignored"))


def _as_matches(outcomes: _EntryContents, group_starts: Ints, bit_layout: BitLayout) -> Matches:
    """Make `Matches` in which each group is a class of its own. `group_starts` counts entries."""
    entry_starts = offsets(outcomes.lengths)
    rows = np.arange(entry_starts[-1], dtype=np.int32)
    group_lengths = np.diff(entry_starts[group_starts])
    return Matches(
        bit_layout=bit_layout,
        image=np.zeros_like(rows),
        label=np.arange(len(group_lengths), dtype=np.int32).repeat(group_lengths),
        scores=outcomes.scores,
        rank_in_image=(rows - entry_starts[:-1].repeat(outcomes.lengths)).astype(np.int32),
        hit=outcomes.hit,
        ignored=outcomes.ignored,
        counted=np.empty((1, 0), bool),
        by_image=Groups(rows, offsets([len(rows)])),
    )


def _pack_bits(flags: Flags, bit_layout: BitLayout) -> IntGrid:
    if len(flags) != bit_layout.threshold_count:
        raise InputError(
            f"evalImgs has {len(flags)} IoU thresholds but params has "
            f"{bit_layout.threshold_count}. Call evaluate again after changing iouThrs."
        )
    return bit_layout.pack(flags)


def _fill_arrays(all_curves: list[Curves], targets: list[tuple], params: Params) -> Arrays:
    """Write each set of curves at its target: the indices of its classes, size range and cap."""
    classes, sizes, _, thresholds = entry_layout(params)
    last_axes = (len(classes), len(sizes), len(params.maxDets))
    # Protocols sort their recall levels.
    level_order = np.argsort(params.recThrs, kind="stable").argsort()

    in_order = bool((np.diff(level_order) > 0).all())
    # NumPy writes to a slice several times as fast as to a list of indices.
    targets = [
        (slice(None), size, cap)
        if np.ndim(size) == 0 and len(labels) == len(classes)
        else (labels, size, cap)
        for labels, size, cap in targets
    ]

    def gather(name: str) -> np.ndarray:
        levels = () if name == "recall" else (len(level_order),)
        array = empty((thresholds, *levels, *last_axes))
        for threshold in range(thresholds):  # one threshold's slice fits in the cache
            array[threshold] = UNDEFINED
            for curves, target in zip(all_curves, targets, strict=True):
                values = getattr(curves, name)[threshold]
                array[threshold][(..., *target)] = (
                    values if in_order or not levels else values[level_order]
                )
        return array

    names = ("precision", "recall", "scores")
    return dict(zip(names, parallel_map(gather, names), strict=True))
