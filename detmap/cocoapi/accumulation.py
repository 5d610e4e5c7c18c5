"""The arrays of `eval`, from an evaluation's matches or from `evalImgs` alone."""

import itertools
import operator
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from detmap.cocoapi.entries import Entry
from detmap.cocoapi.outcome import MatchedSides
from detmap.cocoapi.params import Params, entry_layout, protocol_of
from detmap.data.columns import Groups, offsets
from detmap.engine.average_precision import Curves
from detmap.engine.matching import Matches
from detmap.engine.matching.bit_layout import BitLayout
from detmap.engine.ranking import CurveSpec, count_objects, rank
from detmap.native import Flags, IntGrid, parallel_map
from detmap.protocols import ANY_SIZE
from detmap.utils.exceptions import InputError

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
    objects = np.array([[_count_objects(group) for group in groups]], np.int64)
    ranking = rank(_as_matches(groups, BitLayout.of(protocol)), objects, protocol)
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
    """The indices in `wanted` of the evaluated ids. pycocotools indexes `evalImgs` with these."""
    known = set(evaluated)
    return [position for position, each in enumerate(wanted) if each in known]


def _count_objects(group: list[Entry]) -> int:
    flags = [entry["gtIgnore"] for entry in group]
    ignored = np.concatenate([[], *filter(len, flags)])
    return int(np.count_nonzero(ignored == 0))


def _as_matches(groups: list[list[Entry]], bit_layout: BitLayout) -> Matches:
    lengths = [[len(entry["dtScores"]) for entry in group] for group in groups]
    starts = offsets([sum(each) for each in lengths])
    hit, ignored = np.zeros((2, bit_layout.word_count, starts[-1]), np.int64)
    scores = np.empty(starts[-1])
    for group, (first, stop) in zip(groups, itertools.pairwise(starts), strict=True):
        if first < stop:
            is_matched, is_ignored = (
                np.concatenate([*map(operator.itemgetter(key), group)], axis=1) != 0
                for key in ("dtMatches", "dtIgnore")
            )
            hit[:, first:stop] = _pack_bits(is_matched & ~is_ignored, bit_layout)
            ignored[:, first:stop] = _pack_bits(is_ignored, bit_layout)
            scores[first:stop] = [score for entry in group for score in entry["dtScores"]]

    entry_starts = offsets(list(itertools.chain.from_iterable(lengths)))
    rows = np.arange(starts[-1], dtype=np.int32)
    rank_in_image = (rows - entry_starts[:-1].repeat(np.diff(entry_starts))).astype(np.int32)
    label = np.arange(len(groups), dtype=np.int32).repeat(np.diff(starts))
    in_order = Groups(rows, offsets([len(rows)]))
    no_objects = np.empty((1, 0), bool)
    image = np.zeros_like(rows)
    return Matches(
        bit_layout, image, label, scores, rank_in_image, hit, ignored, no_objects, in_order
    )


def _pack_bits(flags: Flags, bit_layout: BitLayout) -> IntGrid:
    if len(flags) != bit_layout.threshold_count:
        raise InputError(
            f"evalImgs has {len(flags)} IoU thresholds but params has "
            f"{bit_layout.threshold_count}. Call evaluate again after changing iouThrs."
        )
    words = np.zeros((bit_layout.word_count, flags.shape[1]), np.int64)
    for threshold, row in enumerate(flags):
        word, offset = divmod(threshold, bit_layout.per_word)
        words[word] |= row.astype(np.int64) << offset
    return words


def _fill_arrays(all_curves: list[Curves], targets: list[tuple], params: Params) -> Arrays:
    """Write each set of curves at its target: the indices of its classes, size range and cap."""
    classes, sizes, _, thresholds = entry_layout(params)
    last_axes = (len(classes), len(sizes), len(params.maxDets))
    # Protocols sort their recall levels.
    level_order = np.argsort(params.recThrs, kind="stable").argsort()

    def gather(name: str) -> np.ndarray:
        levels = () if name == "recall" else (len(level_order),)
        array = np.full((thresholds, *levels, *last_axes), UNDEFINED)
        for threshold in range(thresholds):  # one threshold's slice fits in the cache
            for curves, target in zip(all_curves, targets, strict=True):
                values = getattr(curves, name)[threshold]
                array[threshold][(..., *target)] = values[level_order] if levels else values
        return array

    names = ("precision", "recall", "scores")
    return dict(zip(names, parallel_map(gather, names), strict=True))
