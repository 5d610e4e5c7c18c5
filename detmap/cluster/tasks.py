"""What workers do. A task depends only on its arguments and the shards, so it can be run again."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from detmap.checks import find_warnings
from detmap.cluster.inventory import DetectionKeys, Shard, ShardOffsets
from detmap.cluster.plan import FIRST_KEY, Portion, ranking_keys, tie_keys
from detmap.data import Dataset, Table
from detmap.data.columns import Groups, Ragged, group_by, offsets
from detmap.engine import Scoring
from detmap.engine.curves import Curves
from detmap.engine.matching import BitLayout, Matches
from detmap.engine.ranking import CurveSpec, Ranking, rank
from detmap.engine.summary import confidence_curves, needs_confidences
from detmap.formats.shards import read_shard
from detmap.joining.coordinates import scaled
from detmap.native import Flags, FloatGrid, Floats, Indices, IntGrid, Ints
from detmap.options import Options
from detmap.pipeline import merge_classes, post_process, prepare, score, select
from detmap.protocols import Protocol
from detmap.utils import InputError, InputWarning


class MatchSettings(NamedTuple):
    """The inputs that all blocks share."""

    options: Options
    shard_offsets: ShardOffsets
    normalized: bool
    kept_classes: Flags
    class_agnostic: bool
    portions: list[Portion]


class ShardPart(NamedTuple):
    """One shard's rows of one block."""

    table: Table
    first_row: int  # the shard's, counted through all the shards


class BlockTotals(NamedTuple):
    """A block's counts and warnings."""

    objects: IntGrid  # (size ranges, classes)
    detections: Ints
    warnings: list[InputWarning]


class PortionMatches(NamedTuple):
    """One block's rows of one portion, in ranking order."""

    per_class: Ints
    scores: Floats
    rank_in_image: Indices
    hit: IntGrid
    ignored: IntGrid
    ties: Ints  # empty if ties go by image, since the blocks are in that order already


class ClassCurves(NamedTuple):
    """The curves of some classes."""

    curves: Sequence[Curves]  # one per `CurveSpec`
    by_confidence: FloatGrid | None


def bytes_of(table: Table) -> int:
    columns = [*table.columns().values(), *table.shapes.values()]
    return sum((each.values if isinstance(each, Ragged) else each).nbytes for each in columns)


def split_shard(options: Options, shard: Shard, block_starts: Ints) -> dict[int, ShardPart]:
    """A shard's rows by block, in the dataset's numbering."""
    dt = read_shard(shard.path, options)
    if (len(dt.table), len(dt.images.ids)) != (shard.row_count, len(shard.image_of)):
        raise InputError(f"{shard.path} changed during the run. Wait until it is written.")
    table = dt.table.renumbered(shard.image_of, shard.label_of)
    block_of = (block_starts.searchsorted(shard.image_of, "right") - 1).astype(np.int32)
    rows, starts = group_by(block_of[dt.table.image], len(block_starts) - 1)
    blocks = np.flatnonzero(np.diff(starts)).tolist()
    return {
        block: ShardPart(table.take(rows[starts[block] : starts[block + 1]]), shard.first_row)
        for block in blocks
    }


def match_block(
    settings: MatchSettings, block: Dataset, first_image: int, kept_images: Flags, *parts: ShardPart
) -> dict[int | None, BlockTotals | PortionMatches]:
    """Score a block as one process would. Gives matches by portion, and under None the totals."""
    protocol, shard_offsets = settings.options.protocol, settings.shard_offsets
    table = Table.concatenate([block.detections, *(part.table for part in parts)])
    assert table.scores is not None
    by_part = [part.table.positions().astype(np.int64) + part.first_row for part in parts]
    numbers = np.concatenate([np.empty(0, np.int64), *by_part])
    keys = DetectionKeys(table.image, table.label, numbers, table.scores)
    ties = tie_keys(keys, protocol, settings.class_agnostic, shard_offsets.starts[-1])
    table = replace(table, image=table.image - first_image)
    if settings.normalized:
        assert block.images.sizes is not None
        table = scaled(table, block.images.sizes)
    origin = block.detection_origin._replace(place=functools.partial(shard_offsets.locate, numbers))
    unfiltered = prepare(
        replace(block, detections=table, detection_origin=origin), settings.options
    )
    unfiltered = post_process(unfiltered, settings.options)
    dataset = select(unfiltered, protocol, kept_images, settings.kept_classes)
    scoring = score(merge_classes(dataset) if settings.class_agnostic else dataset, protocol)
    is_left_out = len(kept_images) > 0 and not kept_images.any()
    warnings = [] if is_left_out else find_warnings(unfiltered, scoring, settings.options)
    return {
        None: BlockTotals(scoring.ranking.objects, scoring.ranking.detections, warnings),
        **dict(enumerate(_by_portion(scoring, ties, settings.portions))),
    }


def _by_portion(scoring: Scoring, ties: Ints, portions: list[Portion]) -> list[PortionMatches]:
    starts, rows, rank_in_image, hit, ignored = scoring.ranking.ranked
    scores, ties = scoring.matches.scores[rows], ties[scoring.dataset.detections.positions()[rows]]
    columns = (
        scores,
        rank_in_image,
        hit,
        ignored,
        ties if scoring.matches.ties_by_row else ties[:0],
    )

    @functools.cache
    def keys(label: int) -> np.ndarray:
        own = slice(starts[label], starts[label + 1])
        return ranking_keys(scores[own], ties[own])

    cuts = [
        starts[label] + (0 if key == FIRST_KEY else keys(label).searchsorted(key))
        for label, _, key in portions
    ]
    return [
        PortionMatches(
            np.diff(starts[portion.first_class : portion.stop_class + 1].clip(first, stop)),
            # Copies, since a view would keep the whole block alive.
            *(column[..., first:stop].copy() for column in columns),
        )
        for portion, (first, stop) in zip(
            portions, itertools.pairwise([*cuts, len(rows)]), strict=True
        )
    ]


def add_objects(*totals: BlockTotals) -> IntGrid:
    return np.sum([each.objects for each in totals], axis=0)


def rank_portion(
    protocol: Protocol, portion: Portion, objects: IntGrid, *by_block: PortionMatches
) -> Ranking:
    """Rank the rows of every block as one. Their classes are numbered from the portion's first."""
    labels = np.arange(portion.stop_class - portion.first_class, dtype=np.int32)
    label = np.concatenate([labels.repeat(each.per_class) for each in by_block])
    _, scores, rank_in_image, hit, ignored, ties = (
        np.concatenate(column, axis=-1) for column in zip(*by_block, strict=True)
    )
    # Ranking uses images only to order ties, so all rows are given as one image, in that order.
    order = ties.argsort() if len(ties) else np.arange(len(label))
    in_order = Groups(order.astype(np.int32), offsets([len(label)]))
    image, counted = np.zeros_like(label), np.empty((0, 0), bool)
    hit, ignored = np.ascontiguousarray(hit), np.ascontiguousarray(ignored)
    bit_layout = BitLayout.of(protocol)
    matches = Matches(
        bit_layout, image, label, scores, rank_in_image, hit, ignored, counted, in_order
    )
    return rank(matches, objects[:, portion.first_class : portion.stop_class].copy(), protocol)


def curves_of_classes(specs: Sequence[CurveSpec], ranking: Ranking) -> ClassCurves:
    by_confidence = confidence_curves(ranking) if needs_confidences(ranking.protocol) else None
    return ClassCurves(ranking.curves(specs), by_confidence)
