"""Readers, and the recognition of formats.

A format is a module with `read(source, side, options) -> Annotations` and a row in `READERS`.
Each is imported only when it is used. In `options`, the side's format is the row's name.
"""

import importlib
import os
from collections.abc import Mapping
from typing import Any

from detmap.data.options import Options, Side
from detmap.data.tables import Annotations
from detmap.io.readers.registry import READERS, SHARD_SUFFIXES, by_suffix_and_mark, head_of
from detmap.parsing.files import as_path, is_folder, is_stream, remember_streams, suffix
from detmap.utils.exceptions import InputError

__all__ = ["READERS", "SHARD_SUFFIXES", "read"]


def read(source: Any, side: Side, options: Options) -> Annotations:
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
        module = importlib.import_module(f"{__name__}.{READERS[name].module}")
        return module.read(source, side, options._replace(**{f"{side}_format": name}, split=split))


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
