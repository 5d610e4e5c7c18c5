"""An evaluator's state as an .npz archive. docs/training.md describes the format."""

import contextlib
import io
import json
import zipfile
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from detmap.api.streaming.batch import Batch
from detmap.api.streaming.settings import Settings
from detmap.data.columns import Column, Ragged
from detmap.io.readers.per_image import BatchColumns, as_ids
from detmap.utils.exceptions import InputError

FORMAT = "detmap-evaluator"
FORMAT_VERSION = 1


def encode(settings: Settings, batch: Batch) -> bytes:
    header = {"format": FORMAT, "format_version": FORMAT_VERSION}
    header |= settings.to_document() | {"image_ids": batch.ids}
    text = json.dumps(header, default=np.generic.item)
    arrays: dict[str, Any] = {"header": np.frombuffer(text.encode(), np.uint8)}
    for part, rows in batch.parts.items():
        arrays[f"{part}/counts"] = rows.counts
        for key, column in rows.columns.items():
            if isinstance(column, Ragged):
                arrays[f"{part}/{key}/starts"], column = column.starts, column.values
            arrays[f"{part}/{key}"] = column
    archive = io.BytesIO()
    np.savez(archive, **arrays)
    return archive.getvalue()


def decode(content: bytes, name: str) -> tuple[Settings, Batch]:
    """The state, with every column of the type and length that reading arrays would give it."""
    with reporting_damage(name):
        arrays = _arrays(content)
        header = json.loads(arrays["header"].tobytes())
        _require(header["format"] == FORMAT, "it has another format")
        if (version := header["format_version"]) == FORMAT_VERSION:
            settings = Settings.from_document(header)
            return settings, _batch(arrays, header["image_ids"], settings)
    raise InputError(
        f"{name} has format version {version!r:.20}, and this detmap reads version "
        f"{FORMAT_VERSION}. Load it with a newer detmap."
    )


@contextlib.contextmanager
def reporting_damage(name: str) -> Iterator[None]:
    """zipfile, NumPy, json and shapely each have many errors for bytes that they do not expect."""
    try:
        yield
    except Exception as error:
        raise InputError(
            f"{name} is damaged, or was not written by Evaluator.save ({error!s:.200})"
        ) from error


def _require(condition: Any, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def _arrays(content: bytes) -> dict[str, np.ndarray]:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = archive.infolist()
        _require(sum(each.file_size for each in members) <= len(content), "it is compressed")
        # A member is read whole first, so that its checksum is tested before NumPy parses it.
        return {
            each.filename.removesuffix(".npy"): np.lib.format.read_array(
                io.BytesIO(archive.read(each)), allow_pickle=False
            )
            for each in members
        }


def _batch(arrays: Mapping[str, np.ndarray], ids: Any, settings: Settings) -> Batch:
    ids = None if ids is None else as_ids(ids, "image_ids")
    image_count = len(arrays["gt/counts"] if ids is None else ids)
    parts = {}
    for part, model in Batch.empty(settings.options).parts.items():
        counts, row_count = arrays[f"{part}/counts"], len(arrays[f"{part}/labels"])
        _require_lengths(counts, image_count, row_count, f"{part}/counts")
        columns = {
            key: _column(arrays, f"{part}/{key}", like, row_count)
            for key, like in model.columns.items()
        }
        if "shapes.size" in columns:
            _require_mask_sizes(np.asarray(columns["shapes.size"]))
        parts[part] = BatchColumns(counts, columns)
    return Batch(ids or None, parts)


def _require_mask_sizes(sizes: np.ndarray) -> None:
    """The one limit that is checked as masks are read, rather than as they are prepared."""
    from detmap.geometry.masks.rle import MAX_SIDE

    _require(((sizes >= 1) & (sizes <= MAX_SIDE)).all(), "a mask's size is out of range")


def _require_lengths(lengths: np.ndarray, count: int, total: int, name: str) -> None:
    is_typed = lengths.dtype == np.int64 and lengths.shape == (count,)
    is_sound = is_typed and ((lengths >= 0) & (lengths <= total)).all() and lengths.sum() == total
    _require(is_sound, f"{name} does not agree with its rows")


def _column(arrays: Mapping[str, np.ndarray], name: str, like: Column, row_count: int) -> Column:
    values = np.ascontiguousarray(arrays[name])
    model = like.values if isinstance(like, Ragged) else like
    is_names = name.endswith("/labels") and values.dtype.kind == "U" and values.itemsize > 0
    _require(values.dtype == model.dtype or is_names, f"{name} has the wrong type")
    is_shaped = values.shape[1:] == model.shape[1:]
    _require(is_shaped, f"{name} has the wrong shape")
    if not isinstance(like, Ragged):
        _require(len(values) == row_count, f"{name} has the wrong length")
        return values
    starts = arrays[f"{name}/starts"]
    _require(starts.dtype == np.int64 and starts[0] == 0, f"{name}/starts does not start at 0")
    _require_lengths(np.diff(starts), row_count, len(values), f"{name}/starts")
    return Ragged(values, starts)
