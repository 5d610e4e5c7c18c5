"""From the caller's two sources to one valid dataset."""

import os
from dataclasses import replace
from typing import Any

import numpy as np

from detmap.data.options import Options, Side
from detmap.data.tables import NOT_FINITE_SCORE, Annotations, Dataset, Origin, Table
from detmap.geometry import geometry
from detmap.io import readers
from detmap.io.joining import join
from detmap.native import parallel_map
from detmap.utils.exceptions import InputError


def load(gt: Any, dt: Any, options: Options) -> Dataset:
    if _is_json_file(gt) and _is_json_file(dt):
        sides: list[tuple[Any, Side]] = [(gt, "gt"), (dt, "dt")]
        objects, detections = parallel_map(lambda side: readers.read(*side, options), sides, None)
    else:
        objects = readers.read(gt, "gt", options)
        detections = read_detections(dt, objects, options)
    return assemble(objects, detections, options)


def _is_json_file(source: Any) -> bool:
    """Such a file is mostly read without the GIL, and needs nothing from the other side."""
    is_file = isinstance(source, str | os.PathLike) and os.path.isfile(source)
    return is_file and os.fsdecode(source).endswith(".json")


def read_detections(dt: Any, gt: Annotations, options: Options) -> Annotations:
    return readers.read(dt, "dt", _with_sigmas(gt, options))


def _with_sigmas(gt: Annotations, options: Options) -> Options:
    """The ground truth may state its keypoints. The caller's own sigmas come first."""
    return options._replace(sigmas=gt.sigmas) if options.sigmas is None and gt.sigmas else options


def load_ground_truth(gt: Any, options: Options) -> Dataset:
    """The ground truth, joined with no detections."""
    objects = readers.read(gt, "gt", options)
    return assemble(objects, without_rows(objects), options)


def without_rows(side: Annotations) -> Annotations:
    """No detections, on the same images and classes: what a side alone is joined with."""
    no_rows = replace(side.table.take(np.empty(0, np.intp)), scores=np.empty(0))
    return side._replace(table=no_rows, notes=())


def assemble(gt: Annotations, dt: Annotations, options: Options) -> Dataset:
    """Join two sides and validate them. Later stages trust the result."""
    require_scores(dt)
    options = _with_sigmas(gt, options)
    return prepare(join(gt, dt, options), options)


def prepare(joined: Dataset, options: Options) -> Dataset:
    by_row = replace(
        joined,
        object_origin=_by_row(joined.object_origin, joined.objects),
        detection_origin=_by_row(joined.detection_origin, joined.detections),
    )
    dataset = geometry(options.protocol.iou_type).prepare(by_row, options)
    return replace(
        dataset,
        objects=_with_missing_areas(dataset.objects),
        object_origin=joined.object_origin,
        detection_origin=joined.detection_origin,
    )


def _by_row(origin: Origin, table: Table) -> Origin:
    """An origin that locates the table's rows, rather than positions in the source."""
    if table.position is None:
        return origin
    return origin._replace(place=lambda row: origin.locate(int(table.positions()[row])))


def require_scores(dt: Annotations) -> None:
    scores = dt.table.scores
    assert scores is not None
    if not dt.table.oddities & NOT_FINITE_SCORE:
        return
    is_finite = np.isfinite(scores)
    if not is_finite.any():
        raise InputError(
            f"{dt.origin.source}: no detection has a finite score. If this is ground truth, "
            'the arguments are swapped: the detections come second. Otherwise give each a "score".'
        )
    place = _by_row(dt.origin, dt.table).locate(int(is_finite.argmin()))
    raise InputError(
        f"{place}: the score is missing or not finite "
        f"({np.count_nonzero(~is_finite):,} in all). Give every detection a finite score."
    )


def _with_missing_areas(objects: Table) -> Table:
    if objects.area is None or not (missing := np.isnan(objects.area)).any():
        return objects
    return replace(
        objects, area=np.where(missing, replace(objects, area=None).areas(), objects.area)
    )
