"""Read arrays from CSV, .npy and .npz files. `FILE:NAME,NAME` picks columns or arrays by name."""

import csv
import re
import zipfile
import zlib
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from detmap.metrics._checks import first_few, is_number
from detmap.parsing.delimited import split_rows
from detmap.parsing.files import limit_expansion
from detmap.utils.exceptions import InputError

LABELS = ("label", "labels", "target", "targets", "y_true", "y", "true", "truth", "actual", "class")
PREDICTIONS = ("prediction", "predictions", "predicted", "pred", "preds", "y_pred")
PROBABILITIES = ("probabilities", "probability", "probs", "prob", "proba")
SCORES = ("score", "scores", "y_score", *PROBABILITIES, "logit", "logits")
# Columns that say which sample a row is. The empty name is the index that pandas writes.
ROW_NAMES = ("", "unnamed: 0", "index", "id", "image_id", "image", "file", "filename", "path")
TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
DECIMAL_COMMA = re.compile(r"(?<![^;\t ])(-?\d+),(\d+(?:[eE][-+]?\d+)?)(?![^;\t ])")
DECIMAL_POINT = re.compile(r"(?<![^;\t ])-?\d*\.\d+(?![^;\t ])")
THOUSANDS = re.compile(r"-?[1-9]\d{0,2},\d{3}")
NO_NAME = re.compile(r"#?n/a|#.*[!?]|-?\d*[.,]\d[-+e.,\d]*", re.IGNORECASE)  # or a decimal


@dataclass(frozen=True)
class Arrays:
    """A file's arrays by name. A table has one per column; without a header they count from 0."""

    source: str
    named: dict[str, np.ndarray]
    is_table: bool
    has_header: bool = True

    def find(self, names: Collection[str]) -> str | None:
        """The name of the first array that is called one of `names`, in any case."""
        return next((own for name in names for own in self.named if own.lower() == name), None)

    def without(self, *names: str | None) -> "Arrays":
        rest = {name: array for name, array in self.named.items() if name not in names}
        return Arrays(self.source, rest, self.is_table, self.has_header)

    def ordered_as(self, other: "Arrays") -> "Arrays":
        """Two tables with the same columns pair them by name."""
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
    """The arrays of a file, or those named after a colon."""
    path, wanted = Path(source), []
    before, _, after = source.rpartition(":")
    if not path.exists() and Path(before).is_file():
        path, wanted = Path(before), after.split(",")
    try:
        if path.suffix.lower() in TEXT_SUFFIXES:
            arrays = _read_table(path)
        elif path.suffix.lower() in (".npy", ".npz"):
            arrays = _read_numpy(path)
        else:
            path.stat()
            raise InputError(f"{path}: expected a .csv, .tsv, .txt, .npy or .npz file")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error
    if missing := [name for name in wanted if name not in arrays.named]:
        raise InputError(f"{path}: has no {first_few(missing)}, only {first_few(arrays.named, 20)}")
    if wanted:
        named = {name: arrays.named[name] for name in wanted}
        return Arrays(source, named, arrays.is_table, arrays.has_header)
    return arrays.without(*(name for name in arrays.named if name.lower() in ROW_NAMES))


def _read_numpy(path: Path) -> Arrays:
    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            named = {"0": loaded} if isinstance(loaded, np.ndarray) else _members(loaded, path)
    except InputError:
        raise
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path}: is damaged, or holds pickled objects, which detmap never loads. "
            "Save plain arrays of numbers or text with numpy.save or numpy.savez"
        ) from error
    return Arrays(str(path), {name: np.asarray(array) for name, array in named.items()}, False)


def _members(archive: np.lib.npyio.NpzFile, path: Path) -> dict[str, np.ndarray]:
    assert archive.zip is not None
    packed = [each for each in archive.zip.infolist() if each.compress_type != zipfile.ZIP_STORED]
    expanded = sum(each.file_size for each in packed)
    limit_expansion(path.stat().st_size, expanded, str(path), "a compressed archive")
    return dict(archive)


def _read_table(path: Path) -> Arrays:
    try:
        separator, title, numbered = split_rows(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: is not UTF-8 text; save it as CSV UTF-8") from error
    if not numbered:
        raise InputError(f"{path}: is empty")
    # numpy.savetxt writes its header as a comment, and separates by spaces.
    numbered[0] = numbered[0][0], numbered[0][1].removeprefix("# ")
    delimiter = separator or (" " if all(map(is_number, numbered[-1][1].split())) else ",")
    if all(line.endswith(delimiter) for _, line in numbered):
        numbered = [(number, line[:-1]) for number, line in numbered]
    if delimiter != ",":
        numbered = _with_decimal_points(numbered)
    first, *second = (_cells(path, *line, delimiter) for line in numbered[:2])
    has_header = _is_header(first, second[0] if second else [])
    for number, line in title:
        if not has_header and not line.startswith(("#", "sep=")):
            raise InputError(
                f"{path}, line {number}: expected {len(first)} values, got 1. "
                "If it is a title, start it with #"
            )
    names = first if has_header else [str(index) for index in range(len(first))]
    if len(set(names)) < len(names):
        raise InputError(f"{path}: two columns share a name ({first_few(names, 20)})")
    if not (body := numbered[has_header:]):
        raise InputError(f"{path}: has a header but no rows")
    columns = _columns(path, body, delimiter, len(names))
    return Arrays(str(path), dict(zip(names, columns, strict=True)), True, has_header)


def _with_decimal_points(numbered: list[tuple[int, str]]) -> list[tuple[int, str]]:
    """Commas are decimal marks if some cannot part thousands, and no number has a point."""
    marked = (
        each[0] for _, line in numbered if "," in line for each in DECIMAL_COMMA.finditer(line)
    )
    if all(map(THOUSANDS.fullmatch, marked)) or any(
        DECIMAL_POINT.search(line) for _, line in numbered
    ):
        return numbered
    return [(number, DECIMAL_COMMA.sub(r"\1.\2", line)) for number, line in numbered]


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
    return any(a and not is_number(a) and is_number(b) for a, b in zip(first, second, strict=False))


def _cells(path: Path, number: int, line: str, delimiter: str) -> list[str]:
    try:
        (cells,) = csv.reader([line.strip(" ")], delimiter=delimiter, skipinitialspace=True)
    except csv.Error as error:
        raise InputError(f"{path}, line {number}: {error}") from error
    return [cell.strip() for cell in cells]


def _columns(
    path: Path, body: list[tuple[int, str]], delimiter: str, width: int
) -> list[np.ndarray]:
    try:
        numbers = np.loadtxt(
            [line for _, line in body], delimiter=delimiter, comments=None, ndmin=2
        )
        if numbers.shape[1] == width:
            return list(numbers.T)
    except ValueError:
        pass  # it holds names, or a fault that the slower way can place
    rows = [_cells(path, *line, delimiter) for line in body]
    for (number, _), row in zip(body, rows, strict=True):
        if len(row) != width:
            raise InputError(f"{path}, line {number}: expected {width} values, got {len(row)}")
    return [_typed(column) for column in zip(*rows, strict=True)]


def _typed(cells: tuple[str, ...]) -> np.ndarray:
    """Numbers if every cell is one, taking an empty cell as NaN; flags; or else text."""
    try:
        return np.array([cell or "nan" for cell in cells], float)
    except ValueError:
        lower = np.array([cell.lower() for cell in cells], object)
        return lower == "true" if set(lower) <= {"true", "false"} else np.array(cells, object)
