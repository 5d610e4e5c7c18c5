"""What workers do. A task depends only on its arguments and the shards, so it can be run again.

A task that feeds several others gives a dict, with an entry for each of them.
"""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from detmap.checks import find_warnings
from detmap.checks.detections import UNDER_CAP
from detmap.cluster.plan import FIRST_KEY, BlockSettings, Portion, ShardSummary, ranking_keys
from detmap.data import Dataset, Table
from detmap.data.columns import Groups, group_by, offsets
from detmap.data.coordinates import CoordinateUnits, in_stated_units, scaled
from detmap.engine import Scoring
from detmap.engine.curves import Curves, Scope, SortedMatches
from detmap.engine.matching import BitLayout, Matches
from detmap.engine.ranking import SPECS_AT_ONCE, CurveSpec, Ranking
from detmap.engine.summary import CONFIDENCES, at_confidences, needs_confidences
from detmap.formats import records, shards
from detmap.native import Flags, FloatGrid, Indices, IntGrid, Ints, chunk_ranges
from detmap.options import Options
from detmap.pipeline import (
    as_submitted,
    merge_classes,
    post_process,
    prepare,
    require_scores,
    score,
    select,
    spread_regions,
)
from detmap.protocols import Protocol
from detmap.run import option
from detmap.utils import InputError, InputWarning

TOTALS = -1  # the entry that goes to the client


class BlockTotals(NamedTuple):
    objects: IntGrid  # (size ranges, classes)
    detections: Ints
    warnings: list[InputWarning]


class ClassCuts(NamedTuple):
    """What a cap per class leaves of each class."""

    counts: Ints
    last_keys: np.ndarray  # of `ranking_keys`, with the detections' numbers for ties


class Band(NamedTuple):
    """A portion as the engine condenses it: the matched rows, and counts of the others between.

    The bands of one class, one after another, are that class's whole ranking in the same form.
    """

    starts: Ints
    columns: tuple[np.ndarray, ...]  # scores, ranks in the image, hits, ignores and those counts
    scopes: list[Scope]


def read_shard(options: Options, sampled_share: float, path: str) -> dict[int, Any]:
    """Read a shard. The client gets its summary, and its rows wait as entry 0."""
    shard = (
        shards.read_shard(path, options)
        if options.dt_fields is None
        else records.read(path, "dt", options)
    )
    if options.dt_units is not None:
        shard = in_stated_units(shard, options.dt_units, option("dt_units"))
    require_scores(shard)
    return {TOTALS: ShardSummary.of(shard, sampled_share), 0: (shard.table, len(shard.images.ids))}


def split_shard(
    settings: BlockSettings,
    shard: int,
    numbering: tuple[Indices, Indices],
    block_starts: Ints,
    read: tuple[Table, int],
) -> dict[int, tuple[Table, int]]:
    """Deal a shard's rows to the blocks, each with the number of the shard's first detection."""
    (table, image_count), (image_of, label_of) = read, numbering
    first, stop = settings.shard_starts[shard : shard + 2].tolist()
    if (len(table), image_count) != (stop - first, len(image_of)):  # it was read a second time
        raise InputError(
            f"{settings.paths[shard]} changed during the run. Wait until it is written."
        )
    block_of = (block_starts.searchsorted(image_of, "right") - 1).astype(np.int32)
    kept = np.flatnonzero((label_of[table.label] >= 0) & (image_of[table.image] >= 0)).astype(
        np.int32
    )
    rows, starts = group_by(block_of[table.image], len(block_starts) - 1, kept)
    table = table.renumbered(image_of, label_of)
    return {
        block: (table.take(rows[starts[block] : starts[block + 1]]), first)
        for block in range(len(starts) - 1)
    }


def _post_processed(
    settings: BlockSettings, block: Dataset, first_image: int, parts: Sequence[tuple[Table, int]]
) -> tuple[Dataset, Ints, Ints]:
    """Join a block's rows to its ground truth, and apply the least score and NMS.

    Each row's number and key for ties come too. Look them up by the detections' positions.
    """
    options = settings.options
    table = Table.concatenate([block.detections, *(rows for rows, _ in parts)])
    by_part = [rows.positions().astype(np.int64) + first for rows, first in parts]
    numbers = np.concatenate([np.empty(0, np.int64), *by_part])
    ties = settings.ties(table.image, table.label, numbers)
    table = replace(table, image=table.image - first_image)
    units = CoordinateUnits.parse(options.dt_units or "pixels")
    if settings.normalized or units.depends_on_proportions:
        sizes = block.images.sizes
        assert sizes is not None
        table = scaled(table, sizes) if settings.normalized else units.restored(table, sizes)
    origin = block.detection_origin._replace(place=functools.partial(settings.locate, numbers))
    prepared = prepare(replace(block, detections=table, detection_origin=origin), options)
    return post_process(prepared, options), numbers, ties


def best_of_block(
    settings: BlockSettings, block: Dataset, first_image: int, groups: int, *parts: Any
) -> dict[int, tuple[Indices, np.ndarray]]:
    """Deal the classes and keys of a block's rows into groups of classes, for `find_cuts`.

    A row that misses the cap per class within its block misses it overall, and is left out.
    """
    dataset, numbers, _ = _post_processed(settings, block, first_image, parts)
    best = as_submitted(dataset, settings.options.protocol)
    labels = best.detections.label
    keys = ranking_keys(best.scores, numbers[best.detections.positions()])
    rows, starts = group_by(labels % np.int32(groups), groups)
    return dict(enumerate((labels[own], keys[own]) for own in np.split(rows, starts[1:-1])))


def find_cuts(cap: int, classes: int, *by_block: Any) -> ClassCuts:
    """Find where the cap per class cuts each class of one group. Other classes get zeros."""
    labels, keys = (np.concatenate(column) for column in zip(*by_block, strict=True))
    rows, starts = group_by(labels, classes)
    kept, last_keys = np.minimum(np.diff(starts), cap), np.zeros(classes, complex)
    for label in np.flatnonzero(kept).tolist():
        own, last = keys[rows[starts[label] : starts[label + 1]]], kept[label] - 1
        last_keys[label] = np.partition(own, last)[last]
    return ClassCuts(kept, last_keys)


def match_block(
    settings: BlockSettings,
    block: Dataset,
    first_image: int,
    kept_images: Flags,
    cuts: ClassCuts | None,
    *parts: Any,
) -> dict[int, Any]:
    """Score and check a block as one process would, and deal its outcomes to the portions.

    The checks come before the cuts, since they compare the scoring with trials on all the rows.
    """
    options, protocol = settings.options, settings.options.protocol

    def score_chosen(dataset: Dataset) -> Scoring:
        dataset = select(dataset, protocol, kept_images, settings.kept_classes)
        return score(merge_classes(dataset) if options.class_agnostic else dataset, protocol)

    processed, numbers, ties = _post_processed(settings, block, first_image, parts)
    unfiltered = spread_regions(processed)
    scoring = score_chosen(unfiltered)
    is_left_out = len(kept_images) > 0 and not kept_images.any()
    found = [] if is_left_out else find_warnings(unfiltered, scoring, options)
    warnings = [each for each in found if each.code != UNDER_CAP]  # the client has the full counts
    if cuts is not None:
        table = unfiltered.detections
        keys = ranking_keys(unfiltered.scores, numbers[table.positions()])
        kept = np.flatnonzero(keys <= cuts.last_keys[table.label])
        if len(kept) < len(table):
            scoring = score_chosen(replace(unfiltered, detections=table.take(kept)))
    outcomes = _by_portion(scoring.matches, ties[scoring.dataset.detections.positions()], settings)
    totals = BlockTotals(scoring.ranking.objects, scoring.ranking.detections, warnings)
    return {TOTALS: totals, **dict(enumerate(outcomes))}


def _by_portion(matches: Matches, ties: Ints, settings: BlockSettings) -> list[list[np.ndarray]]:
    """Give each portion's columns of outcomes, with the rows in the order of their images."""
    portions = settings.portions
    first_classes = np.array([each.first_class for each in portions])
    portion_of = first_classes.searchsorted(matches.label, "right").astype(np.int32) - 1
    for label in {each.first_class for each in portions if each.first_key != FIRST_KEY}:
        cuts = np.array([each.first_key for each in portions if each.first_class == label])
        rows = np.flatnonzero(matches.label == label)
        keys = ranking_keys(matches.scores[rows], ties[rows])
        portion_of[rows] -= len(cuts) - cuts.searchsorted(keys, "right")
    order, starts = group_by(portion_of, len(portions), matches.by_image.rows)
    columns = [matches.label, matches.scores, matches.rank_in_image, matches.hit, matches.ignored]
    columns += [ties] if matches.ties_by_row else []
    return [[each.take(own, axis=-1) for each in columns] for own in np.split(order, starts[1:-1])]


def rank_portion(
    protocol: Protocol,
    portion: Portion,
    specs: Sequence[CurveSpec],
    objects: IntGrid,
    *by_block: Any,
) -> tuple[list[Band], list[np.ndarray]]:
    """Rank a portion's rows from every block, and condense them for each batch of `specs`.

    Where the protocol has P and R, each class's `_confidence_steps` come too.
    """
    label, scores, rank_in_image, hit, ignored, *ties = (
        np.concatenate(column, axis=-1) for column in zip(*by_block, strict=True)
    )
    # Ranking uses images only to order ties, so all rows are given as one image, in that order.
    order = ties[0].argsort() if ties else np.arange(len(label))
    matches = Matches(
        bit_layout=BitLayout.of(protocol),
        image=np.zeros_like(label),
        label=label - np.int32(portion.first_class),
        scores=scores,
        rank_in_image=rank_in_image,
        hit=np.ascontiguousarray(hit),
        ignored=np.ascontiguousarray(ignored),
        counted=np.empty((0, 0), bool),
        by_image=Groups(order.astype(np.int32), offsets([len(label)])),
    )
    ranking, bands = Ranking(protocol, matches, scores, objects), []
    for first, stop in chunk_ranges(len(specs), SPECS_AT_ONCE):
        ranked, scopes = ranking.order_for(specs[first:stop])
        own_scores = np.append(scores, 0).take(ranked.rows, mode="clip")  # a blank row has none
        counts = np.array([scope.false_before for scope in scopes])
        scopes = [scope._replace(false_before=counts[0, :0].copy()) for scope in scopes]
        bands.append(Band(ranked.starts, (own_scores, *ranked[2:], counts), scopes))
    return bands, _confidence_steps(ranking) if needs_confidences(protocol) else []


def _confidence_steps(ranking: Ranking) -> list[np.ndarray]:
    """Keep each class's last row, and those that lie next to one of `CONFIDENCES`.

    A row is the true positives and the detections since the row before, and its score.
    """
    protocol, steps = ranking.protocol, []
    starts, rows, is_tp = ranking.tp_fp(protocol.operating_threshold, cap=protocol.main_cap)
    for own in map(slice, starts[:-1], starts[1:]):
        scores = ranking.scores[rows[own]]
        after = np.append((-scores).searchsorted(-CONFIDENCES, "right"), [0, len(scores)])
        kept = np.union1d(after - 1, after)
        kept = kept[(kept >= 0) & (kept < len(scores))]
        gains = np.diff([is_tp[own].cumsum()[kept], kept + 1], prepend=0)
        steps.append(np.vstack([gains, scores[kept]]))
    return steps


def compute_curves(
    protocol: Protocol, specs: Sequence[CurveSpec], objects: IntGrid, *portions: Any
) -> tuple[list[Curves], FloatGrid]:
    """Compute the curves, and `confidence_curves`, of one portion or of one class's bands."""
    by_batch, steps = (zip(*each, strict=True) for each in zip(*portions, strict=True))
    curves: list[Curves] = []
    for bands in by_batch:
        columns = zip(*(band.columns for band in bands), strict=True)
        scores, ranks, hit, ignored, counts = (
            np.ascontiguousarray(np.concatenate(each, axis=-1)) for each in columns
        )
        starts = np.sum([band.starts for band in bands], axis=0)
        ranked = SortedMatches(starts, np.arange(len(scores), dtype=np.int32), ranks, hit, ignored)
        scopes = [each._replace(false_before=counts[at]) for at, each in enumerate(bands[0].scopes)]
        own = specs[len(curves) : len(curves) + len(scopes)]
        curves += Ranking(protocol, ranked, scores, objects).curves_from(ranked, own, scopes)
    by_confidence = [np.empty((2, len(CONFIDENCES), 0))]
    for count, of_class in zip(objects[0], steps, strict=False):
        tp, detections, scores = np.hstack(of_class)
        if count:
            found = at_confidences(tp.cumsum(), detections.cumsum(), scores, count)
            by_confidence.append(found[..., None])
    return curves, np.concatenate(by_confidence, axis=-1)
