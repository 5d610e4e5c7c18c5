"""Hand the tasks to Dask, and combine their results.

Dask keeps how each result was made, so it can redo the tasks of a worker that is lost.
"""

import asyncio
import functools
import itertools
import operator
import os
import uuid
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from detmap.api.result import BaseResult
from detmap.checks.detections import classes_under_cap
from detmap.cluster import tasks
from detmap.cluster.plan import (
    MEMORY_ADVICE,
    SAMPLES_PER_TASK,
    Plan,
    blocks_of,
    for_workers,
    make_plan,
)
from detmap.cluster.tasks import TOTALS, BlockTotals, ClassCuts
from detmap.data import Table
from detmap.data.columns import Ragged
from detmap.engine.curves import Curves
from detmap.engine.ranking import CurveSpec
from detmap.engine.summary import DatasetCounts, curves_needed, summarize
from detmap.formats import shards
from detmap.native import FloatGrid
from detmap.native.arguments import release_blocks
from detmap.options import Options
from detmap.pipeline import read_side, with_stated_sigmas
from detmap.run import Run, current_run, note_input
from detmap.utils import InputError, InputWarning, import_extra
from detmap.utils.progress import track

Future = Any  # of Dask
PATIENCE_SECONDS = 30  # between looks at the workers, while no result comes


@import_extra("dask.sizeof", "cluster").sizeof.register(Table)
def _bytes_of(table: Table) -> int:
    """Tell Dask twice a table's size, so that it spills in time for a task to copy one."""
    columns = [*table.columns().values(), *table.shapes.values()]
    return 2 * sum((each.values if isinstance(each, Ragged) else each).nbytes for each in columns)


def _on_worker(is_command: bool, function: Callable[..., Any], *arguments: Any) -> Any:
    """Run a task, and free the memory kept for reuse: Dask counts it, but cannot spill it."""
    try:
        with Run(threads=1, is_command=is_command):  # Dask runs a task on each of its threads
            return function(*arguments)
    finally:
        release_blocks()
        import_extra("pyarrow", "cluster").default_memory_pool().release_unused()


def _state_of(dask_worker: Any) -> str:
    return "busy" if dask_worker.state.executing_count else dask_worker.status.name


class _Submitter:
    """Submits tasks, and can release them all. It keeps none alive, so that results are freed."""

    def __init__(self, client: Any) -> None:
        self._client, self._futures = client, weakref.WeakSet[Future]()

    def run(
        self, function: Callable[..., Any], *values: Any, after: Iterable[Future] = ()
    ) -> Future:
        """Submit a call with `values`, which Dask does not look into, and then those results."""
        call = functools.partial(_on_worker, current_run().is_command, function, *values)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # a block's ground truth
            future = self._client.submit(call, *after, key=f"{function.__name__}-{uuid.uuid4()}")
        self._futures.add(future)
        return future

    def entries(self, whole: Future, keys: Sequence[int]) -> dict[int, Future]:
        """Split a task's dict at once. If it waited, it would be spilled and read back whole."""
        names = [f"entry-{uuid.uuid4()}" for _ in keys]
        parts = self._client.map(operator.getitem, [whole] * len(keys), keys, key=names, priority=1)
        self._futures.update(parts)
        return dict(zip(keys, parts, strict=True))

    def results(self, futures: list[Future], stage: str) -> Iterator[Any]:
        """Give each result in order, and let the cluster forget it as soon as it is here."""
        for _ in track(range(len(futures)), stage):
            yield self._wait_for(futures.pop(0))

    def _wait_for(self, future: Future) -> Any:
        """Give a result, or fail if work has stopped: Dask pauses a full worker without end."""
        stalls = 0
        while stalls < 2:
            try:
                future.exception(timeout=PATIENCE_SECONDS)
            except (TimeoutError, asyncio.TimeoutError):
                states = self._client.run(_state_of, on_error="ignore").values()
                stalls = stalls + 1 if "paused" in states and "busy" not in states else 0
            else:
                return future.result()
        raise InputError(f"a worker has run out of memory, and stopped. {MEMORY_ADVICE}")

    def release(self) -> None:
        for future in list(self._futures):
            future.release()


def run_on_cluster(
    gt: Any, folder: Any, options: Options, client: Any, rows_per_task: int
) -> BaseResult:
    submitter = _Submitter(client)
    try:
        plan, rows = _read(gt, folder, options, submitter, rows_per_task)
        inputs = _deal(plan, rows, submitter)
        cuts = _cut_classes(plan, inputs, submitter)
        blocks = list(_match(plan, inputs, cuts, submitter))
        totals = list(submitter.results([each.pop(TOTALS) for each in blocks], "matching"))
        objects = np.sum([each.objects for each in totals], axis=0)
        # All that `BaseResult` may ask for, since the cluster may be gone by then.
        protocol = options.protocol
        every = itertools.product(range(len(protocol.size_ranges)), protocol.max_dets)
        wanted = dict.fromkeys([*every, *(spec[:2] for spec in curves_needed(protocol))])
        specs = [CurveSpec(size, cap, with_scores=True) for size, cap in wanted]
        pending = list(_rank(plan, specs, objects, blocks, submitter))
        by_spec, by_confidence = zip(*submitter.results(pending, "ranking"), strict=True)
    finally:
        submitter.release()  # an error's traceback would keep the futures, and the work, alive
    curves = {
        spec[:2]: Curves(*map(_join_classes, zip(*parts, strict=True)))
        for spec, *parts in zip(specs, *by_spec, strict=True)
    }
    curves_for = functools.partial(_look_up, curves)
    needed, frequencies = curves_for(curves_needed(protocol)), plan.classes.frequencies
    summary = summarize(protocol, needed, frequencies, lambda: _join_classes(by_confidence))
    detections = np.sum([each.detections for each in totals], axis=0)
    names = plan.classes.display_names()
    counts = DatasetCounts(int(plan.kept_images.sum()), names, objects[0], detections)
    return BaseResult(protocol, summary, counts, curves_for, _warnings(plan, totals, cuts))


def _read(
    gt: Any, folder: Any, options: Options, submitter: _Submitter, rows_per_task: int
) -> tuple[Plan, list[Future]]:
    """Have the shards read, and make the plan. Each shard's rows stay on the cluster."""
    files, read = shards.find_shards(folder), []
    labels = read_side(gt, "gt", options)
    options = with_stated_sigmas(labels, options)
    settings = for_workers(options), SAMPLES_PER_TASK / rows_per_task
    for path in files.paths:
        note_input(path)
        shard = submitter.run(tasks.read_shard, *settings, os.path.abspath(path))
        read.append(submitter.entries(shard, [TOTALS, 0]))
    summaries = submitter.results([each.pop(TOTALS) for each in read], "reading shards")
    plan = make_plan(labels, shards.Catalogue(files, options), summaries, options, rows_per_task)
    return plan, [each[0] for each in read]


def _deal(plan: Plan, rows: list[Future], submitter: _Submitter) -> list[list[Future]]:
    """Have the shards' rows dealt to the blocks. `rows` is emptied, so that they are freed."""
    settings, starts = plan.settings, plan.block_starts
    inputs: list[list[Future]] = [[] for _ in starts[1:]]
    for shard, numbering in enumerate(plan.numberings):
        split = submitter.run(
            tasks.split_shard, settings, shard, numbering, starts, after=[rows.pop(0)]
        )
        images = numbering[0][numbering[0] >= 0]
        touched = np.flatnonzero(np.bincount(starts.searchsorted(images, "right") - 1)).tolist()
        for block, part in submitter.entries(split, touched).items():
            inputs[block].append(part)
    return inputs


def _cut_classes(plan: Plan, inputs: list[list[Future]], submitter: _Submitter) -> ClassCuts | None:
    """Find where a cap per class cuts each class, which no block can know by itself."""
    settings, starts, groups = plan.settings, plan.block_starts, range(len(inputs))
    if not (cap := settings.options.protocol.max_per_class):
        return None
    blocks = [
        submitter.entries(
            submitter.run(tasks.best_of_block, settings, labels, first, len(groups), after=parts),
            groups,
        )
        for labels, first, parts in zip(
            blocks_of(plan.dataset, starts), starts[:-1].tolist(), inputs, strict=True
        )
    ]
    classes = len(plan.dataset.classes.ids)
    pending = [
        submitter.run(tasks.find_cuts, cap, classes, after=[each.pop(group) for each in blocks])
        for group in groups
    ]
    counts, last_keys = zip(*submitter.results(pending, "cutting classes"), strict=True)
    return ClassCuts(np.sum(counts, axis=0), np.sum(last_keys, axis=0))


def _match(
    plan: Plan, inputs: list[list[Future]], cuts: ClassCuts | None, submitter: _Submitter
) -> Iterator[dict[int, Future]]:
    """Have each block matched, and give its entries. `inputs` is emptied, so that it is freed."""
    settings, starts = plan.settings, plan.block_starts
    for labels, (first, stop) in zip(
        blocks_of(plan.dataset, starts), itertools.pairwise(starts.tolist()), strict=True
    ):
        kept = plan.kept_images[first:stop]
        matched = submitter.run(
            tasks.match_block, settings, labels, first, kept, cuts, after=inputs.pop(0)
        )
        yield submitter.entries(matched, range(TOTALS, len(settings.portions)))


def _rank(
    plan: Plan,
    specs: list[CurveSpec],
    objects: np.ndarray,
    blocks: list[dict[int, Future]],
    submitter: _Submitter,
) -> Iterator[Future]:
    """Have the curves computed for each run of whole classes, and for each class in bands."""
    protocol, portions = plan.settings.options.protocol, enumerate(plan.settings.portions)
    for (first, stop), group in itertools.groupby(portions, lambda pair: pair[1][:2]):
        own = objects[:, first:stop].copy()
        bands = [
            submitter.run(
                tasks.rank_portion,
                protocol,
                portion,
                specs,
                own,
                after=[block.pop(number) for block in blocks],
            )
            for number, portion in group
        ]
        yield submitter.run(tasks.compute_curves, protocol, specs, own, after=bands)


def _join_classes(parts: Sequence[Any]) -> FloatGrid:
    """Join along the classes, in the memory order on which a mean's low bits depend."""
    return np.ascontiguousarray(np.concatenate(parts, axis=-1))


def _look_up(curves: dict[Any, Curves], specs: Sequence[CurveSpec]) -> list[Curves]:
    return [curves[spec[:2]] for spec in specs]


def _warnings(plan: Plan, totals: list[BlockTotals], cuts: ClassCuts | None) -> list[InputWarning]:
    """Give each code once, from the first block that gave it, with that block's counts."""
    ids, starts = plan.dataset.images.ids, plan.block_starts
    first_of: dict[str, InputWarning] = {}
    for block, each in enumerate(totals):
        for code, message in each.warnings:
            if len(totals) > 1:
                span = f"{ids[starts[block]]!r} to {ids[starts[block + 1] - 1]!r}"
                message = f"Among the images {span}: {message}"
            first_of.setdefault(code, InputWarning(code, message))
    if cuts is not None:
        protocol, source = plan.settings.options.protocol, plan.dataset.detection_origin.source
        first_of |= {each.code: each for each in classes_under_cap(cuts.counts, protocol, source)}
    return [*first_of.values(), *(n for n in plan.dataset.notes if n.code not in first_of)]
