"""Read arrays from CSV, .npy and .npz files. `FILE:NAME,NAME` picks columns or arrays by name."""

import io
import os
import re
import zipfile
import zlib
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import BinaryIO

import numpy as np

from detmap.metrics._checks import is_number
from detmap.parsing import as_path, is_stream, limit_expansion, opened, read_head, suffix
from detmap.parsing.sheets import AnyColumns, DelimitedSheet
from detmap.utils import InputError, first_few

LABELS = ("label", "labels", "target", "targets", "y_true", "y", "true", "truth", "actual", "class")
PREDICTIONS = ("prediction", "predictions", "predicted", "pred", "preds", "y_pred")
PROBABILITIES = ("probabilities", "probability", "probs", "prob", "proba")
SCORES = ("score", "scores", "y_score", *PROBABILITIES, "logit", "logits")
# Columns that say which sample a row is. The empty name is the index that pandas writes.
ROW_NAMES = ("", "unnamed: 0", "index", "id", "image_id", "image", "file", "filename", "path")
TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
NUMPY_MAGICS = (b"\x93NUMPY", b"PK")
NO_NAME = re.compile(r"#?n/a|#.*[!?]|-?\d*[.,]\d[-+e.,\d]*", re.IGNORECASE)  # or a decimal


@dataclass(frozen=True)
class Arrays:
    """A file's arrays by name. A table has one per column; without a header they count from 0."""

    source: str
    named: dict[str, np.ndarray]
    is_table: bool
    has_header: bool = True

    def find(self, names: Collection[str]) -> str | None:
        """Give the name of the first array that is called one of `names`, in any case."""
        return next((own for name in names for own in self.named if own.lower() == name), None)

    def without(self, *names: str | None) -> "Arrays":
        rest = {name: array for name, array in self.named.items() if name not in names}
        return Arrays(self.source, rest, self.is_table, self.has_header)

    def ordered_as(self, other: "Arrays") -> "Arrays":
        """Put the columns in another table's order, if the two have the same names."""
        if self.named.keys() != other.named.keys():
            return self
        return replace(self, named={name: self.named[name] for name in other.named})

    def array(self, preferred: Collection[str] = ()) -> np.ndarray:
        """The array with a preferred name, or else the only one, or a table's columns together."""
        if (name := self.find(preferred)) is not None:
            return self.named[name]
        arrays = list(self.named.values())
        if len(arrays) == 1:
            return arrays[0]
        if arrays and self.is_table:
            return np.column_stack(arrays)
        found = first_few(self.named) or "nothing more"
        raise InputError(f"{self.source}: holds {found}; name the array to use, as FILE:NAME")


def read(source: str) -> Arrays:
    """Read the arrays of a file, or those named after a colon."""
    path, wanted = source, []
    before, _, after = source.rpartition(":")
    if not os.path.exists(source) and (os.path.isfile(before) or is_stream(before)):
        path, wanted = before, after.split(",")
    if is_stream(as_path(path, "the file")):
        is_numpy = read_head(path, 8).startswith(NUMPY_MAGICS)
    else:
        is_numpy = path.lower().endswith((".npy", ".npz"))
        if not is_numpy and suffix(path) not in TEXT_SUFFIXES:
            raise InputError(f"{path}: expected a .csv, .tsv, .txt, .npy or .npz file")
    arrays = _read_numpy(path) if is_numpy else _read_table(path)
    if missing := [name for name in wanted if name not in arrays.named]:
        raise InputError(f"{path}: has no {first_few(missing)}, only {first_few(arrays.named, 20)}")
    if wanted:
        named = {name: arrays.named[name] for name in wanted}
        return Arrays(source, named, arrays.is_table, arrays.has_header)
    return arrays.without(*(name for name in arrays.named if name.lower() in ROW_NAMES))


def _read_numpy(path: str) -> Arrays:
    try:
        with opened(path) as file:
            loaded = np.load(file, allow_pickle=False)
            named = (
                {"0": loaded} if isinstance(loaded, np.ndarray) else _members(loaded, file, path)
            )
    except InputError:
        raise
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path}: is damaged, or holds pickled objects, which detmap never loads. "
            "Save plain arrays of numbers or text with numpy.save or numpy.savez"
        ) from error
    return Arrays(path, {name: np.asarray(array) for name, array in named.items()}, False)


def _members(archive: np.lib.npyio.NpzFile, file: BinaryIO, path: str) -> dict[str, np.ndarray]:
    assert archive.zip is not None
    packed = [each for each in archive.zip.infolist() if each.compress_type != zipfile.ZIP_STORED]
    expanded = sum(each.file_size for each in packed)
    limit_expansion(file.seek(0, io.SEEK_END), expanded, path, "a compressed archive")
    return dict(archive)


def _read_table(path: str) -> Arrays:
    sheet = DelimitedSheet(path, AnyColumns(_is_header))
    if len(set(sheet.names)) < len(sheet.names):
        raise InputError(f"{path}: two columns share a name ({first_few(sheet.names, 20)})")
    if not len(sheet):
        raise InputError(f"{path}: has a header but no rows")
    columns = {name: _column(sheet, position) for position, name in enumerate(sheet.names)}
    return Arrays(path, columns, True, sheet.has_header)


def _is_header(first: list[str], second: list[str]) -> bool:
    known = {*LABELS, *PREDICTIONS, *SCORES, *ROW_NAMES} - {"true", "y"}  # those may be classes
    if any(cell.lower() in known for cell in first if cell):
        return True
    if any(map(NO_NAME.fullmatch, first)):
        return False  # a row of data with a bad cell must not pass for a header
    if first[0] == "" and first[1:]:
        return True
    if len(first) > 2 and first == [str(index) for index in range(len(first))]:
        return True  # pandas' default names
    return any(
        a and not _is_number(a) and _is_number(b) for a, b in zip(first, second, strict=False)
    )


def _is_number(cell: str) -> bool:
    return is_number(cell.removesuffix("%").replace(",", "."))


def _column(sheet: DelimitedSheet, position: int) -> np.ndarray:
    """Read a column as numbers if every cell is one or is empty, as flags, or else as text."""
    if sheet.is_numeric(position):
        return sheet.numbers(position)
    texts = sheet.texts(position)
    lower = np.array([text.lower() for text in texts], object)
    return lower == "true" if set(lower) <= {"true", "false"} else texts
