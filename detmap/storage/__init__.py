"""Stored state as an .npz archive of plain arrays, with a header of JSON. Nothing is pickled."""

import contextlib
import hashlib
import io
import json
import zipfile
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from detmap.data.columns import Column, Ragged
from detmap.utils import InputError


class Format(NamedTuple):
    name: str
    version: int  # the one that is written; every earlier one is read too
    writer: str  # the public method, for messages
    is_sealed: bool = False  # its arrays go to kernels as they are, so any edit must be noticed

    def pack(self, header: Mapping[str, Any], columns: Mapping[str, Column]) -> bytes:
        arrays: dict[str, Any] = {}
        for key, column in columns.items():
            if isinstance(column, Ragged):
                arrays[f"{key}/starts"], column = column.starts, column.values[: column.starts[-1]]
            arrays[key] = column
        header = {"format": self.name, "format_version": self.version, **header}
        header |= {"sha256": _digest(arrays)} if self.is_sealed else {}
        text = np.frombuffer(json.dumps(header, default=_plain).encode(), np.uint8)
        archive = io.BytesIO()
        np.savez(archive, header=text, **arrays)
        return archive.getvalue()

    def unpack(self, content: bytes, name: str) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        with self.reporting_damage(name):
            arrays = _arrays(content)
            header = json.loads(arrays.pop("header").tobytes())
            require(header["format"] == self.name, "it has another format")
            if (version := header["format_version"]) in range(1, self.version + 1):
                is_intact = not self.is_sealed or header["sha256"] == _digest(arrays)
                require(is_intact, "its arrays have been changed")
                return header, arrays
        raise InputError(
            f"{name} has format version {version!r:.20}, and this detmap reads up to version "
            f"{self.version}. Load it with a newer detmap."
        )

    @contextlib.contextmanager
    def reporting_damage(self, name: str) -> Iterator[None]:
        """Report any error as damage, since the parsers each have many for odd bytes."""
        try:
            yield
        except Exception as error:
            raise InputError(
                f"{name} is damaged, or was not written by {self.writer} ({error!s:.200})"
            ) from error


def require(condition: Any, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def require_lengths(lengths: np.ndarray, count: int, total: int, name: str) -> None:
    is_typed = lengths.dtype == np.int64 and lengths.shape == (count,)
    is_sound = is_typed and ((lengths >= 0) & (lengths <= total)).all() and lengths.sum() == total
    require(is_sound, f"{name} does not agree with its rows")


def read_column(arrays: Mapping[str, np.ndarray], name: str, row_count: int) -> Column:
    """Give an array, or a `Ragged` if it was stored as one, with that many rows."""
    values = np.ascontiguousarray(arrays[name])
    if (starts := arrays.get(f"{name}/starts")) is None:
        require(len(values) == row_count, f"{name} has the wrong length")
        return values
    require(starts.dtype == np.int64 and starts[0] == 0, f"{name}/starts does not start at 0")
    require_lengths(np.diff(starts), row_count, len(values), f"{name}/starts")
    return Ragged(values, starts)


def _digest(arrays: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256()
    for key, array in sorted(arrays.items()):
        digest.update(f"{key} {array.dtype.str} {array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()


def _plain(value: Any) -> Any:
    """Convert an attribute for JSON. It may be anything that a data frame holds, such as a date."""
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _arrays(content: bytes) -> dict[str, np.ndarray]:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = archive.infolist()
        require(sum(each.file_size for each in members) <= len(content), "it is compressed")
        # A member is read whole first, so that its checksum is tested before NumPy parses it.
        return {
            each.filename.removesuffix(".npy"): np.lib.format.read_array(
                io.BytesIO(archive.read(each)), allow_pickle=False
            )
            for each in members
        }
