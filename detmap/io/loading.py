"""From the caller's two sources to one valid dataset."""

from dataclasses import replace
from typing import Any

import numpy as np

from detmap.data.options import Options
from detmap.data.tables import Annotations, Dataset, Table
from detmap.geometry import geometry
from detmap.io import readers
from detmap.io.joining import join
from detmap.utils.exceptions import InputError


def load(gt: Any, dt: Any, options: Options) -> Dataset:
    return assemble(readers.read(gt, "gt", options), readers.read(dt, "dt", options), options)


def load_ground_truth(gt: Any, options: Options) -> Dataset:
    """The ground truth, joined with no detections."""
    truth = readers.read(gt, "gt", options)
    no_rows = replace(truth.table.take(np.empty(0, np.intp)), scores=np.empty(0))
    return assemble(truth, truth._replace(table=no_rows, notes=()), options)


def assemble(truth: Annotations, found: Annotations, options: Options) -> Dataset:
    """Join two sides and validate them. Later stages trust the result."""
    require_scores(found)
    return prepare(join(truth, found, options), options)


def prepare(joined: Dataset, options: Options) -> Dataset:
    dataset = geometry(options.protocol.iou_type).prepare(joined, options)
    return replace(dataset, objects=_with_missing_areas(dataset.objects))


def require_scores(found: Annotations) -> None:
    scores = found.table.scores
    assert scores is not None
    is_finite = np.isfinite(scores)
    if is_finite.all():
        return
    if not is_finite.any():
        raise InputError(
            f"{found.origin.source}: no detection has a finite score. If this is ground truth, "
            'the arguments are swapped: the detections come second. Otherwise give each a "score".'
        )
    raise InputError(
        f"{found.origin.locate(int(is_finite.argmin()))}: the score is missing or not finite "
        f"({np.count_nonzero(~is_finite):,} in all). Give every detection a finite score."
    )


def _with_missing_areas(objects: Table) -> Table:
    if objects.area is None or not (missing := np.isnan(objects.area)).any():
        return objects
    return replace(
        objects, area=np.where(missing, replace(objects, area=None).areas(), objects.area)
    )
