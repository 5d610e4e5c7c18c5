"""An evaluator's state as an archive. `Evaluator.save` describes the format."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from detmap.api.archive import Format, read_column, require, require_lengths
from detmap.api.streaming.batch import Batch
from detmap.api.streaming.settings import Settings
from detmap.data.columns import Column, Ragged
from detmap.io.readers.array_attributes import ATTRIBUTE
from detmap.io.readers.per_image import VIDEO, BatchColumns, as_ids

STATE = Format("detmap-evaluator", 2, "Evaluator.save")  # version 1 has no `selection`


def encode(settings: Settings, batch: Batch) -> bytes:
    columns: dict[str, Column] = {}
    for part, rows in batch.parts.items():
        if part == VIDEO and not rows.counts.any():
            continue
        columns[f"{part}/counts"] = rows.counts
        columns |= {f"{part}/{key}": column for key, column in rows.columns.items()}
    return STATE.pack(settings.to_document() | {"image_ids": batch.ids}, columns)


def decode(content: bytes, name: str) -> tuple[Settings, Batch]:
    """The state, with every column of the type and length that reading arrays would give it."""
    header, arrays = STATE.unpack(content, name)
    with STATE.reporting_damage(name):
        settings = Settings.from_document(header)
        return settings, _batch(arrays, header["image_ids"], settings)


def _batch(arrays: Mapping[str, np.ndarray], ids: Any, settings: Settings) -> Batch:
    ids = None if ids is None else as_ids(ids, "image_ids")
    image_count = len(arrays["gt/counts"] if ids is None else ids)
    parts = {}
    for part, model in Batch.empty(settings.options).parts.items():
        if part == VIDEO and f"{part}/counts" not in arrays:
            parts[part] = model._replace(counts=np.zeros(image_count, np.int64))
            continue
        counts, row_count = arrays[f"{part}/counts"], len(arrays[f"{part}/labels"])
        require_lengths(counts, image_count, row_count, f"{part}/counts")
        require(part != VIDEO or counts.max(initial=0) <= 1, "an image has several videos")
        columns = {
            key: _column(arrays, f"{part}/{key}", like, row_count)
            for key, like in model.columns.items()
        }
        prefix = f"{part}/{ATTRIBUTE}"
        for name in (each for each in arrays if each.startswith(prefix)):
            values = arrays[name]
            require(values.shape == (row_count,), f"{name} has the wrong shape")
            require(values.dtype == float or values.dtype.kind == "U", f"{name} has the wrong type")
            columns[name.removeprefix(f"{part}/")] = values
        if "shapes.size" in columns:
            _require_mask_sizes(np.asarray(columns["shapes.size"]))
        parts[part] = BatchColumns(counts, columns)
    return Batch(ids or None, parts)


def _require_mask_sizes(sizes: np.ndarray) -> None:
    """The one limit that is checked as masks are read, rather than as they are prepared."""
    from detmap.geometry.masks.rle import MAX_SIDE

    require(((sizes >= 1) & (sizes <= MAX_SIDE)).all(), "a mask's size is out of range")


def _column(arrays: Mapping[str, np.ndarray], name: str, like: Column, row_count: int) -> Column:
    column = read_column(arrays, name, row_count)
    values, model = (each.values if isinstance(each, Ragged) else each for each in (column, like))
    is_names = name.endswith("/labels") and values.dtype.kind == "U" and values.itemsize > 0
    is_alike = type(column) is type(like) and (values.dtype == model.dtype or is_names)
    require(is_alike, f"{name} has the wrong type")
    require(values.shape[1:] == model.shape[1:], f"{name} has the wrong shape")
    return column
