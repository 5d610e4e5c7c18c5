"""Readers, and the recognition of formats.

A format is a module with `read(source, side, options) -> Annotations` and a row in `READERS`.
Each is imported only when it is used.
"""

import importlib
import os
from collections.abc import Mapping
from typing import Any

from detmap.data.options import Options, Side
from detmap.data.tables import Annotations
from detmap.io.readers.registry import READERS, SHARD_SUFFIXES, by_suffix_and_mark
from detmap.utils.exceptions import InputError

__all__ = ["READERS", "SHARD_SUFFIXES", "read"]


def read(source: Any, side: Side, options: Options) -> Annotations:
    name = options.format(side)
    if name is None:
        name, source = _recognise(source, side)
    if name not in READERS:
        raise InputError(f"unknown format {name!r}; choose from {', '.join(READERS)}")
    if side == "gt" and options.split is not None and not READERS[name].has_splits:
        raise InputError(
            f"--split needs a data.yaml or a VOC folder, and the ground truth is {name}"
        )
    module = importlib.import_module(f"{__name__}.{READERS[name].module}")
    return module.read(source, side, options)


def _recognise(source: Any, side: Side) -> tuple[str, Any]:
    """The format, and what to read: the source, or the one file in it that holds everything."""
    if isinstance(source, str | os.PathLike):
        path = os.fspath(source)
        is_stream = not os.path.isfile(path) and not os.path.isdir(path)  # it can be read once
        if is_stream or (os.path.isfile(path) and by_suffix_and_mark(path) == "coco"):
            return "coco", path
        from detmap.io.readers.recognition import recognise_path

        return recognise_path(path, side)
    if isinstance(source, Mapping) and "labels" in source and "annotations" not in source:
        return "arrays", source  # one image's dict, whose reader asks for a list
    if isinstance(source, Mapping):
        is_geojson = source.get("type") in ("Feature", "FeatureCollection")
        return "geojson" if is_geojson else "coco", source
    if hasattr(type(source), "__geo_interface__"):
        return "geojson", source
    if hasattr(source, "columns"):
        return "table", source
    if not isinstance(source, list | tuple):
        raise InputError(
            f"expected a path, a COCO dict, a list or a data frame, got {type(source).__name__}"
        )
    has_arrays = source and isinstance(source[0], Mapping) and "labels" in source[0]
    return "arrays" if has_arrays else "coco", source
