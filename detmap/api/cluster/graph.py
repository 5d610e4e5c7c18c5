"""Tie the tasks into one Dask graph, run it, and sum up.

The graph holds everything that a task is told, so the scheduler can redo a lost worker's tasks.
"""

import functools
import itertools
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from detmap.api.base_result import BaseResult
from detmap.api.cluster import bands, tasks
from detmap.api.cluster.inventory import Inventory
from detmap.api.cluster.plan import Plan, block_numbers, blocks_of
from detmap.api.cluster.tasks import Totals, Traced
from detmap.data.tables import Table
from detmap.engine.average_precision import Curves
from detmap.engine.ranking import CurveSpec, Ranking
from detmap.engine.summary import DatasetCounts, curves_needed, needs_confidences, summarize
from detmap.native import FloatGrid, use_threads
from detmap.protocols import Protocol
from detmap.utils.exceptions import InputWarning, import_extra
from detmap.utils.progress import track

dask = import_extra("dask", "cluster")
sizeof = import_extra("dask.sizeof", "cluster").sizeof

# Dask spills to disk by these measures.
sizeof.register(Table, tasks.bytes_of)
sizeof.register(Ranking, lambda ranking: sizeof(ranking.ranked) + ranking.scores.nbytes)

Task = Any  # a dask.delayed


class _Call:
    """A function with its first arguments, which Dask would otherwise search for tasks."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._function, self._arguments = function, arguments

    def __call__(self, *results: Any) -> Any:
        with use_threads(1):  # Dask runs a task on each of a worker's threads
            return self._function(*self._arguments, *results)

    def after(self, *tasks: Task) -> Task:
        key = f"{self._function.__name__.strip('_')}-{uuid.uuid4().hex}"
        return dask.delayed(self, name=f"call-{key}")(*tasks, dask_key_name=key)


def run_graph(inventory: Inventory, plan: Plan, client: Any) -> BaseResult:
    protocol = inventory.options.protocol
    views = _every_view(protocol)
    blocks = list(_match(inventory, plan))
    totals = [block[None] for block in blocks]
    traced = list(_rank(protocol, plan, views, blocks, _Call(tasks.add_objects).after(*totals)))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")  # it holds the ground truth
        futures = client.compute([*totals, *traced], optimize_graph=False)
    try:
        results = [future.result() for future in track(futures, "scoring")]
    finally:
        for future in futures:  # an error's traceback would keep them, and the work, alive
            future.release()
    return _figures(inventory, plan, views, results[: len(totals)], results[len(totals) :])


def _every_view(protocol: Protocol) -> list[CurveSpec]:
    """All that `BaseResult` may ask for, since the cluster may be gone by then."""
    every = itertools.product(range(len(protocol.size_ranges)), protocol.max_dets)
    wanted = dict.fromkeys([*every, *(view[:2] for view in curves_needed(protocol))])
    return [CurveSpec(size, cap, with_scores=True) for size, cap in wanted]


def _match(inventory: Inventory, plan: Plan) -> Iterator[Task]:
    starts, block_of = plan.block_starts, block_numbers(plan.block_starts)
    hands: list[list[Task]] = [[] for _ in starts[1:]]
    for shard in inventory.shards:
        dealt = _Call(tasks.deal_shard, inventory.options, shard, starts).after()
        images_per_block = np.bincount(block_of[shard.image_of[shard.image_of >= 0]])
        for block in np.flatnonzero(images_per_block).tolist():
            hands[block].append(dealt[block])
    rules = tasks.Rules(
        inventory.options,
        inventory.places,
        inventory.normalized,
        plan.kept_classes,
        plan.class_agnostic,
        plan.portions,
    )
    for number, images in enumerate(blocks_of(inventory.dataset, starts)):
        first, stop = starts[number : number + 2].tolist()
        kept = plan.kept_images[first:stop]
        yield _Call(tasks.match_block, rules, images, first, kept).after(*hands[number])


def _rank(
    protocol: Protocol, plan: Plan, views: list[CurveSpec], blocks: list[Task], objects: Task
) -> Iterator[Task]:
    """A `Traced` for each run of whole classes, and for each class in bands."""
    for label, group in itertools.groupby(enumerate(plan.portions), lambda pair: pair[1][0]):
        rankings = [
            _Call(tasks.rank_portion, protocol, portion).after(
                objects, *(block[number] for block in blocks)
            )
            for number, portion in group
        ]
        if len(rankings) == 1:
            yield _Call(tasks.trace_classes, views).after(*rankings)
            continue
        curves = [
            _Call(bands.trace_bands, protocol, view, label).after(
                objects, *map(_Call(bands.tally_band, view).after, rankings)
            )
            for view in views
        ]
        by_confidence = None
        if needs_confidences(protocol):
            steps = map(_Call(bands.steps_of_band).after, rankings)
            by_confidence = _Call(bands.confidences_of_bands, label).after(objects, *steps)
        yield _Call(Traced).after(curves, by_confidence)


def _figures(
    inventory: Inventory,
    plan: Plan,
    views: list[CurveSpec],
    totals: list[Totals],
    traced: list[Traced],
) -> BaseResult:
    protocol = inventory.options.protocol
    curves = {
        view[:2]: Curves(*map(_side_by_side, zip(*parts, strict=True)))
        for view, *parts in zip(views, *(each.curves for each in traced), strict=True)
    }
    trace = functools.partial(_look_up, curves)
    summary = summarize(
        protocol,
        trace(curves_needed(protocol)),
        plan.classes.frequencies,
        lambda: _side_by_side([each.by_confidence for each in traced]),
    )
    counts = DatasetCounts(
        int(plan.kept_images.sum()),
        plan.classes.display_names(),
        tasks.add_objects(*totals)[0],
        np.sum([each.detections for each in totals], axis=0),
    )
    return BaseResult(protocol, summary, counts, trace, _warnings(inventory, plan, totals))


def _side_by_side(parts: Sequence[Any]) -> FloatGrid:
    """Join along the classes, in the memory order on which a mean's low bits depend."""
    return np.ascontiguousarray(np.concatenate(parts, axis=-1))


def _look_up(curves: dict[Any, Curves], views: Sequence[CurveSpec]) -> list[Curves]:
    return [curves[view[:2]] for view in views]


def _warnings(inventory: Inventory, plan: Plan, totals: list[Totals]) -> list[InputWarning]:
    """Each code once, from the first block that gave it. Its counts and figures are the block's."""
    ids, starts = inventory.dataset.images.ids, plan.block_starts
    first_of: dict[str, InputWarning] = {}
    for block, each in enumerate(totals):
        for code, message in each.warnings:
            if len(totals) > 1:
                span = f"{ids[starts[block]]!r} to {ids[starts[block + 1] - 1]!r}"
                message = f"Among the images {span}: {message}"
            first_of.setdefault(code, InputWarning(code, message))
    notes = [note for note in inventory.dataset.notes if note.code not in first_of]
    return [*first_of.values(), *notes]
