"""Join the tasks into one Dask graph, run it, and combine the results.

The graph holds all of each task's inputs, so the scheduler can redo a lost worker's tasks.
"""

import functools
import itertools
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from detmap.api.result import BaseResult
from detmap.cluster import bands, tasks
from detmap.cluster.inventory import Inventory
from detmap.cluster.plan import Plan, block_numbers, blocks_of
from detmap.cluster.tasks import BlockTotals, ClassCurves
from detmap.data import Table
from detmap.engine.curves import Curves
from detmap.engine.ranking import CurveSpec, Ranking
from detmap.engine.summary import DatasetCounts, curves_needed, needs_confidences, summarize
from detmap.native import FloatGrid, use_threads
from detmap.protocols import Protocol
from detmap.utils import InputWarning, import_extra
from detmap.utils.progress import track

dask = import_extra("dask", "cluster")
sizeof = import_extra("dask.sizeof", "cluster").sizeof

# Dask uses these sizes to decide what to spill to disk.
sizeof.register(Table, tasks.bytes_of)
sizeof.register(Ranking, lambda ranking: sizeof(ranking.ranked) + ranking.scores.nbytes)

Delayed = Any  # a dask.delayed


class _Task:
    """A function with its first arguments, which Dask would otherwise search for tasks."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._function, self._arguments = function, arguments

    def __call__(self, *results: Any) -> Any:
        with use_threads(1):  # Dask runs a task on each of a worker's threads
            return self._function(*self._arguments, *results)

    def after(self, *tasks: Delayed) -> Delayed:
        key = f"{self._function.__name__.strip('_')}-{uuid.uuid4().hex}"
        return dask.delayed(self, name=f"call-{key}")(*tasks, dask_key_name=key)


def run_graph(inventory: Inventory, plan: Plan, client: Any) -> BaseResult:
    protocol = inventory.options.protocol
    specs = _all_curve_specs(protocol)
    blocks = list(_match(inventory, plan))
    totals = [block[None] for block in blocks]
    class_curves = list(
        _rank(protocol, plan, specs, blocks, _Task(tasks.add_objects).after(*totals))
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")  # it holds the ground truth
        futures = client.compute([*totals, *class_curves], optimize_graph=False)
    try:
        results = [future.result() for future in track(futures, "scoring")]
    finally:
        for future in futures:  # an error's traceback would keep them, and the work, alive
            future.release()
    return _combine_results(inventory, plan, specs, results[: len(totals)], results[len(totals) :])


def _all_curve_specs(protocol: Protocol) -> list[CurveSpec]:
    """All that `BaseResult` may ask for, since the cluster may be gone by then."""
    every = itertools.product(range(len(protocol.size_ranges)), protocol.max_dets)
    wanted = dict.fromkeys([*every, *(spec[:2] for spec in curves_needed(protocol))])
    return [CurveSpec(size, cap, with_scores=True) for size, cap in wanted]


def _match(inventory: Inventory, plan: Plan) -> Iterator[Delayed]:
    starts, block_of = plan.block_starts, block_numbers(plan.block_starts)
    block_inputs: list[list[Delayed]] = [[] for _ in starts[1:]]
    for shard in inventory.shards:
        by_block = _Task(tasks.split_shard, inventory.options, shard, starts).after()
        images_per_block = np.bincount(block_of[shard.image_of[shard.image_of >= 0]])
        for block in np.flatnonzero(images_per_block).tolist():
            block_inputs[block].append(by_block[block])
    settings = tasks.MatchSettings(
        options=inventory.options,
        shard_offsets=inventory.shard_offsets,
        normalized=inventory.normalized,
        kept_classes=plan.kept_classes,
        class_agnostic=plan.class_agnostic,
        portions=plan.portions,
    )
    for number, images in enumerate(blocks_of(inventory.dataset, starts)):
        first, stop = starts[number : number + 2].tolist()
        kept = plan.kept_images[first:stop]
        yield _Task(tasks.match_block, settings, images, first, kept).after(*block_inputs[number])


def _rank(
    protocol: Protocol, plan: Plan, specs: list[CurveSpec], blocks: list[Delayed], objects: Delayed
) -> Iterator[Delayed]:
    """A `ClassCurves` for each run of whole classes, and for each class in bands."""
    for label, group in itertools.groupby(enumerate(plan.portions), lambda pair: pair[1][0]):
        rankings = [
            _Task(tasks.rank_portion, protocol, portion).after(
                objects, *(block[number] for block in blocks)
            )
            for number, portion in group
        ]
        if len(rankings) == 1:
            yield _Task(tasks.curves_of_classes, specs).after(*rankings)
            continue
        curves = [
            _Task(bands.curves_of_bands, protocol, spec, label).after(
                objects, *map(_Task(bands.tally_band, spec).after, rankings)
            )
            for spec in specs
        ]
        by_confidence = None
        if needs_confidences(protocol):
            steps = map(_Task(bands.steps_of_band).after, rankings)
            by_confidence = _Task(bands.confidences_of_bands, label).after(objects, *steps)
        yield _Task(ClassCurves).after(curves, by_confidence)


def _combine_results(
    inventory: Inventory,
    plan: Plan,
    specs: list[CurveSpec],
    totals: list[BlockTotals],
    class_curves: list[ClassCurves],
) -> BaseResult:
    protocol = inventory.options.protocol
    curves = {
        spec[:2]: Curves(*map(_join_classes, zip(*parts, strict=True)))
        for spec, *parts in zip(specs, *(each.curves for each in class_curves), strict=True)
    }
    curves_for = functools.partial(_look_up, curves)
    summary = summarize(
        protocol,
        curves_for(curves_needed(protocol)),
        plan.classes.frequencies,
        lambda: _join_classes([each.by_confidence for each in class_curves]),
    )
    counts = DatasetCounts(
        int(plan.kept_images.sum()),
        plan.classes.display_names(),
        tasks.add_objects(*totals)[0],
        np.sum([each.detections for each in totals], axis=0),
    )
    return BaseResult(protocol, summary, counts, curves_for, _warnings(inventory, plan, totals))


def _join_classes(parts: Sequence[Any]) -> FloatGrid:
    """Join along the classes, in the memory order on which a mean's low bits depend."""
    return np.ascontiguousarray(np.concatenate(parts, axis=-1))


def _look_up(curves: dict[Any, Curves], specs: Sequence[CurveSpec]) -> list[Curves]:
    return [curves[spec[:2]] for spec in specs]


def _warnings(inventory: Inventory, plan: Plan, totals: list[BlockTotals]) -> list[InputWarning]:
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
