"""From the caller's two sources to one valid dataset."""

import functools
import importlib
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from detmap.data import NOT_FINITE_SCORE, Annotations, Dataset, Origin, Table
from detmap.data.options import Options, Side
from detmap.geometry import geometry
from detmap.io.joining import join
from detmap.io.readers import READERS, by_suffix_and_mark, head_of
from detmap.native import parallel_map
from detmap.parsing import as_path, is_folder, is_stream, remember_streams, suffix
from detmap.utils import InputError


def load(
    gt: Any, dt: Any, options: Options, meanwhile: Callable[[], None] | None = None
) -> Dataset:
    """Read both sides and join them. `meanwhile` runs beside the reading, if that frees the GIL."""
    if _is_json_file(gt) and _is_json_file(dt):
        tasks: list[Callable[[], Any]] = [
            lambda: read_side(gt, "gt", options),
            lambda: read_side(dt, "dt", options),
            *filter(None, [meanwhile]),
        ]
        objects, detections, *_ = parallel_map(lambda task: task(), tasks, None)
    else:
        objects = read_side(gt, "gt", options)
        detections = read_detections(dt, objects, options)
    return assemble(objects, detections, options)


def read_side(source: Any, side: Side, options: Options) -> Annotations:
    """Read the ground truth or the detections, with the reader that is named or recognised."""
    name, split = options.format(side), options.split if side == "gt" else None
    if name is not None and name not in READERS:
        raise InputError(f"unknown format {name!r}; choose from {', '.join(READERS)}")
    with remember_streams():
        if isinstance(source, str | os.PathLike):
            name, source, split = _locate(as_path(source, "the source"), side, name, split)
        name = name or _recognise_value(source)
        family = (options.protocol.benchmark or "").partition("-")[0]
        if family in ("kitti", "visdrone") and name in ("text", "mot") and not options.format(side):
            name = family  # its own reader says best what is wrong with an odd line
        if split is not None and not READERS[name].has_splits:
            raise InputError(
                "--split needs a data.yaml, a CVAT project, or a folder or a zip with subsets. "
                f"The ground truth is one set, in the format {name}."
            )
        module = _reader_module(READERS[name].module)
        return module.read(source, side, options._replace(**{f"{side}_format": name}, split=split))


@functools.cache  # before Python 3.11, a Ctrl-C in `import_module` can leave all imports locked
def _reader_module(name: str) -> Any:
    return importlib.import_module(f"{__name__}.readers.{name}")


def _locate(
    path: str, side: Side, name: str | None, split: str | None
) -> tuple[str, str, str | None]:
    """The format, the path to read, and the split if the reader has yet to apply it."""
    if is_stream(path):
        head_of(path)  # once its bytes are known, a piped zip is a folder
    if not is_folder(path) and (name or by_suffix_and_mark(suffix(path), head_of(path)) == "coco"):
        return name or "coco", path, split
    from detmap.io.readers.recognition import locate

    return locate(path, side, name, split)


def _recognise_value(source: Any) -> str:
    from detmap.io.readers.result_objects import holds_result_objects

    if holds_result_objects(source):
        return "arrays"
    if isinstance(source, Mapping):
        if "annotations" in source:
            return "coco"
        if source.get("type") in ("Feature", "FeatureCollection"):
            return "geojson"
        return "arrays" if "labels" in source else "json"  # that reader asks for a list
    if hasattr(type(source), "__geo_interface__"):
        return "geojson"
    if hasattr(source, "columns"):
        return "table"
    if not isinstance(source, list | tuple):
        raise InputError(
            f"expected a path, a COCO dict, a list or a data frame, got {type(source).__name__}"
        )
    if not source or not isinstance(first := source[0], Mapping):
        return "coco"
    if "labels" in first and ("name" not in first or "boxes" in first):  # BDD100K has a name
        return "arrays"
    return "coco" if "category_id" in first else "json"


def _is_json_file(source: Any) -> bool:
    """Such a file is mostly read without the GIL, and needs nothing from the other side."""
    is_file = isinstance(source, str | os.PathLike) and os.path.isfile(source)
    return is_file and os.fsdecode(source).endswith(".json")


def read_detections(dt: Any, gt: Annotations, options: Options) -> Annotations:
    return read_side(dt, "dt", _with_sigmas(gt, options))


def _with_sigmas(gt: Annotations, options: Options) -> Options:
    """The ground truth may state its keypoints. The caller's own sigmas come first."""
    return options._replace(sigmas=gt.sigmas) if options.sigmas is None and gt.sigmas else options


def load_ground_truth(gt: Any, options: Options) -> Dataset:
    """The ground truth, joined with no detections."""
    objects = read_side(gt, "gt", options)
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
