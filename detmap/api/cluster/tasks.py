"""What workers do. A task depends only on its arguments and the shards, so it can be run again."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from detmap.api.cluster.inventory import Places, Rows, Shard
from detmap.api.cluster.plan import TOP, Portion, ranking_keys, tie_keys
from detmap.checks import find_warnings
from detmap.data.columns import Groups, Ragged, group_by, offsets
from detmap.data.options import Options
from detmap.data.tables import Dataset, Table
from detmap.engine.average_precision import Curves
from detmap.engine.matching import Matches
from detmap.engine.matching.bit_layout import BitLayout
from detmap.engine.ranking import CurveSpec, Ranking, rank
from detmap.engine.scoring import Scoring, score
from detmap.engine.selection import merge_classes, select
from detmap.engine.summary import confidence_curves, needs_confidences
from detmap.io.joining.pixels import scaled
from detmap.io.loading import prepare
from detmap.io.readers.shards import read_shard
from detmap.native import Flags, FloatGrid, Floats, Indices, IntGrid, Ints
from detmap.protocols import Protocol
from detmap.utils.exceptions import InputError, InputWarning


class Rules(NamedTuple):
    """What every block is told."""

    options: Options
    places: Places
    normalized: bool
    kept_classes: Flags
    class_agnostic: bool
    portions: list[Portion]


class Totals(NamedTuple):
    """What a block adds to the whole, apart from its outcomes."""

    objects: IntGrid  # (size ranges, classes)
    detections: Ints
    warnings: list[InputWarning]


class Outcomes(NamedTuple):
    """One block's rows of one portion, in ranking order."""

    per_class: Ints
    scores: Floats
    rank_in_image: Indices
    hit: IntGrid
    ignored: IntGrid
    ties: Ints  # empty where ties follow the images, and so the blocks


class Traced(NamedTuple):
    """The curves of some classes."""

    curves: Sequence[Curves]  # one per view
    by_confidence: FloatGrid | None


def bytes_of(table: Table) -> int:
    columns = [*table.columns().values(), *table.shapes.values()]
    return sum((each.values if isinstance(each, Ragged) else each).nbytes for each in columns)


def deal_shard(options: Options, shard: Shard, block_starts: Ints) -> dict[int, Table]:
    """A shard's rows by block, in the dataset's numbering. `ids` has each row's place."""
    found = read_shard(shard.path, options)
    if (len(found.table), len(found.images.ids)) != (shard.row_count, len(shard.image_of)):
        raise InputError(f"{shard.path} changed during the run. Wait until it is written.")
    table = found.table.renumbered(shard.image_of, shard.label_of)
    table = replace(table, ids=shard.first_row + np.arange(len(table)))
    block_of = (block_starts.searchsorted(shard.image_of, "right") - 1).astype(np.int32)
    rows, starts = group_by(block_of[found.table.image], len(block_starts) - 1)
    blocks = np.flatnonzero(np.diff(starts)).tolist()
    return {block: table.take(rows[starts[block] : starts[block + 1]]) for block in blocks}


def match_block(
    rules: Rules, block: Dataset, first_image: int, kept_images: Flags, *hands: Table
) -> dict[int | None, Totals | Outcomes]:
    """Score a block as one process would. Gives outcomes by portion, and under None the totals."""
    table = Table.concatenate([replace(block.detections, ids=np.empty(0, np.int64)), *hands])
    assert table.ids is not None and table.scores is not None
    protocol, place = rules.options.protocol, functools.partial(rules.places.locate, table.ids)
    rows = Rows(table.image, table.label, table.ids, table.scores)
    ties = tie_keys(rows, protocol, rules.class_agnostic, rules.places.starts[-1])
    table = replace(table, image=table.image - first_image, ids=ties)  # `ids` follows each row
    if rules.normalized:
        assert block.images.sizes is not None
        table = scaled(table, block.images.sizes)
    origin = block.detection_origin._replace(place=place)
    whole = prepare(replace(block, detections=table, detection_origin=origin), rules.options)
    dataset = select(whole, protocol, kept_images, rules.kept_classes)
    scoring = score(merge_classes(dataset) if rules.class_agnostic else dataset, protocol)
    is_left_out = len(kept_images) > 0 and not kept_images.any()
    warnings = [] if is_left_out else find_warnings(whole, scoring, rules.options)
    return {
        None: Totals(scoring.ranking.objects, scoring.ranking.detections, warnings),
        **dict(enumerate(_by_portion(scoring, rules.portions))),
    }


def _by_portion(scoring: Scoring, portions: list[Portion]) -> list[Outcomes]:
    starts, rows, rank_in_image, hit, ignored = scoring.ranking.ranked
    scores, ties = scoring.matches.scores[rows], np.asarray(scoring.dataset.detections.ids)[rows]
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
        starts[label] + (0 if key == TOP else keys(label).searchsorted(key))
        for label, _, key in portions
    ]
    return [
        Outcomes(
            np.diff(starts[portion.first_class : portion.stop_class + 1].clip(first, stop)),
            # Copies, since a view would keep the whole block alive.
            *(column[..., first:stop].copy() for column in columns),
        )
        for portion, (first, stop) in zip(
            portions, itertools.pairwise([*cuts, len(rows)]), strict=True
        )
    ]


def add_objects(*totals: Totals) -> IntGrid:
    return np.sum([each.objects for each in totals], axis=0)


def rank_portion(
    protocol: Protocol, portion: Portion, objects: IntGrid, *by_block: Outcomes
) -> Ranking:
    """Rank the rows of every block as one. Their classes are numbered from the portion's first."""
    labels = np.arange(portion.stop_class - portion.first_class, dtype=np.int32)
    label = np.concatenate([labels.repeat(each.per_class) for each in by_block])
    _, scores, rank_in_image, hit, ignored, ties = (
        np.concatenate(column, axis=-1) for column in zip(*by_block, strict=True)
    )
    # Ranking asks of images only their order, so all the rows may pass for one image's.
    order = ties.argsort() if len(ties) else np.arange(len(label))
    in_order = Groups(order.astype(np.int32), offsets([len(label)]))
    image, counted = np.zeros_like(label), np.empty((0, 0), bool)
    hit, ignored = np.ascontiguousarray(hit), np.ascontiguousarray(ignored)
    bit_layout = BitLayout.of(protocol)
    matches = Matches(
        bit_layout, image, label, scores, rank_in_image, hit, ignored, counted, in_order
    )
    return rank(matches, objects[:, portion.first_class : portion.stop_class].copy(), protocol)


def trace_classes(views: Sequence[CurveSpec], ranking: Ranking) -> Traced:
    by_confidence = confidence_curves(ranking) if needs_confidences(ranking.protocol) else None
    return Traced(ranking.curves(views), by_confidence)
