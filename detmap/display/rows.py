"""A table of results held as columns, and every form that it can be handed over in."""

import csv
import functools
import io
import json
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from detmap.output import write_atomically
from detmap.utils import (
    JSON_FORMAT_VERSION,
    STANDARD_STREAM,
    InputError,
    import_extra,
)

FILE_TYPES = (".csv", ".parquet", ".json")
ROWS_AT_ONCE = 1 << 13  # as Python objects, which take several times the memory
LARGEST_INTEGER = 2**63 - 1


class Lookup(NamedTuple):
    """The column `values[rows]`, which is empty where a row is -1. It is gathered when read."""

    values: np.ndarray | Sequence[Any]
    rows: np.ndarray


class RowTable:
    """Named columns of one length. Each is an array, a list or a `Lookup`.

    None and NaN are empty cells. A list that mixes types becomes text, since a column has one type.
    """

    def __init__(self, columns: Mapping[str, np.ndarray | Sequence[Any] | Lookup]) -> None:
        self._columns = {_encodable(name): _typed(column) for name, column in columns.items()}

    @classmethod
    def of_records(cls, records: Sequence[Mapping[str, Any]]) -> "RowTable":
        """Make a row of each record. A nested record gives columns such as `difference.low`."""
        rows = [dict(_flattened(record)) for record in records]
        names = dict.fromkeys(name for row in rows for name in row)
        return cls({name: [row.get(name) for row in rows] for name in names})

    @property
    def columns(self) -> list[str]:
        return list(self._columns)

    def __len__(self) -> int:
        return next((len(rows) for _, rows in self._columns.values()), 0)

    def take(self, rows: np.ndarray | slice) -> "RowTable":
        columns = self._columns.items()
        return RowTable({name: Lookup(values, own[rows]) for name, (values, own) in columns})

    def column(self, name: str) -> list[Any]:
        """Give one column as Python values, with None for an empty cell."""
        values, rows = self._columns[name]
        present = np.flatnonzero(rows >= 0)
        if values.dtype.kind == "f":
            present = present[np.isfinite(values[rows[present]])]
        cells = np.full(len(rows), None)
        cells[present] = values[rows[present]]
        return cells.tolist()

    def to_list(self) -> list[dict[str, Any]]:
        names = self.columns
        return [dict(zip(names, row, strict=True)) for row in self._tuples()]

    def to_pandas(self) -> Any:
        import pandas

        def gathered(values: np.ndarray, rows: np.ndarray) -> Any:
            # NumPy's integers and booleans cannot be empty, and pandas' own can.
            array = values if values.dtype.kind == "f" else pandas.array(values)
            return pandas.api.extensions.take(array, rows, allow_fill=True)

        columns = {name: gathered(*column) for name, column in self._columns.items()}
        return pandas.DataFrame(columns, copy=False)

    def to_polars(self) -> Any:
        import polars

        def gathered(name: str, values: np.ndarray, rows: np.ndarray) -> Any:
            if values.dtype == object:
                series = polars.Series(name, values.tolist(), polars.String)
            else:
                series = polars.Series(name, values, nan_to_null=True)
            return series.gather(polars.Series(rows).replace(-1, None))

        return polars.DataFrame([gathered(name, *each) for name, each in self._columns.items()])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write CSV, Parquet or JSON, by the extension. "-" is CSV on standard output."""
        write: dict[str, Any] = {
            ".csv": self.to_csv,
            ".parquet": self._parquet,
            ".json": self._json,
        }
        write_atomically(path, write[file_type(path)]())

    def _batches(self) -> Iterator["RowTable"]:
        for first in range(0, len(self), ROWS_AT_ONCE):
            yield self.take(slice(first, first + ROWS_AT_ONCE))

    def _tuples(self) -> Iterator[tuple[Any, ...]]:
        for batch in self._batches():
            yield from zip(*map(batch.column, self._columns), strict=True)

    def to_csv(self) -> str:
        batches = (map(batch.column, self._columns) for batch in self._batches())
        return csv_text(self.columns, batches)

    def _json(self) -> str:
        rows = ", ".join(json.dumps(batch.to_list())[1:-1] for batch in self._batches())
        return f'{{"format_version": {JSON_FORMAT_VERSION}, "rows": [{rows}]}}\n'

    def _parquet(self) -> bytes:
        arrow, parquet = (import_extra(name, "parquet") for name in ("pyarrow", "pyarrow.parquet"))

        def gathered(values: np.ndarray, rows: np.ndarray) -> Any:
            text = arrow.string() if values.dtype == object else None
            array = arrow.array(values, text, from_pandas=True)  # NaN becomes null
            return array.take(arrow.array(rows, mask=rows < 0))

        content = io.BytesIO()
        columns = {name: gathered(*column) for name, column in self._columns.items()}
        parquet.write_table(arrow.table(columns), content)
        return content.getvalue()


def _flattened(record: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in record.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def file_type(path: str | os.PathLike[str]) -> str:
    """Give the extension that decides how a table is written.

    Call it early, to refuse before work.
    """
    if os.fspath(path) == STANDARD_STREAM:
        return ".csv"
    if (extension := os.path.splitext(path)[1].lower()) not in FILE_TYPES:
        raise InputError(
            f"cannot tell what to write to {path}. End its name in .csv, .parquet or .json, or "
            "give - for CSV on standard output."
        )
    return extension


def _typed(column: np.ndarray | Sequence[Any] | Lookup) -> tuple[np.ndarray, np.ndarray]:
    """Split a column into values of one type, without None, and the one that each row takes."""
    values, rows = column if isinstance(column, Lookup) else (column, np.arange(len(column)))
    if isinstance(values, np.ndarray):
        return values, rows
    given = [value for value in values if value is not None]
    if len(given) < len(values):
        is_given = np.array([value is not None for value in values], bool)
        rows = np.append(np.where(is_given, is_given.cumsum() - 1, -1), -1)[rows]
    return _as_array(given), rows


def _as_array(values: list[Any]) -> np.ndarray:
    types = set(map(type, values))
    if any(issubclass(each, np.generic) for each in types):
        return _as_array([each.item() if isinstance(each, np.generic) else each for each in values])
    if types == {bool}:
        return np.array(values, bool)
    integers = (value for value in values if isinstance(value, int))
    if types and types <= {int, float} and max(map(abs, integers), default=0) <= LARGEST_INTEGER:
        return np.array(values, np.int64 if types == {int} else np.float64)
    return np.array(list(map(_as_text, values)), object)


def _as_text(value: Any) -> str:
    is_json = isinstance(value, bool | list | dict)
    return _encodable(json.dumps(value, ensure_ascii=False, default=str) if is_json else str(value))


def _encodable(text: str) -> str:
    """Escape the lone surrogates of a file name that is not UTF-8, which Arrow refuses."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


# ---- CSV that is only text -----------------------------------------------------------------------


NUMBER_TYPES = frozenset({int, float, type(None)})  # of a column of numbers, with gaps
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")

# Terminal escapes, and the marks that reverse the direction of text.
CONTROLS = r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"


def csv_cell(value: Any) -> Any:
    """Escape a cell, so that no spreadsheet runs it as a formula and no terminal as a command."""
    if not isinstance(value, str):
        return None if isinstance(value, float) and not math.isfinite(value) else value
    text = (
        value if value.isprintable() else re.sub(CONTROLS, lambda mark: ascii(mark[0])[1:-1], value)
    )
    return f"'{text}" if text.lstrip(" ").startswith(FORMULA_STARTS) else text


def csv_text(header: Sequence[str], batches: Iterable[Iterable[Sequence[Any]]]) -> str:
    """Write CSV in which no text can run as a formula. Each batch has some rows of every column."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(csv_cell, header))
    for columns in batches:
        writer.writerows(zip(*map(_csv_cells, columns), strict=True))
    return text.getvalue()


def _csv_cells(column: Sequence[Any]) -> Iterable[Any]:
    """Apply `csv_cell` to a column, without a call for each number or each repeat of a text."""
    types = set(map(type, column))
    if types <= {int, type(None)} or (types <= NUMBER_TYPES and _are_finite(column)):
        return column
    return map(functools.cache(csv_cell) if types <= {str, type(None)} else csv_cell, column)


def _are_finite(numbers: Iterable[float | None]) -> bool:
    return all(map(math.inf.__gt__, map(abs, filter(None, numbers))))
