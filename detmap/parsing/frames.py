"""Columns by position, from a data frame, an Arrow table or Parquet files."""

import functools
import os
from typing import Any

import numpy as np

from detmap.data.columns import number_distinct
from detmap.native import FloatGrid, Floats, Indices
from detmap.parsing.sheets import as_numbers, not_a_box
from detmap.parsing.table_columns import find_roles, is_header
from detmap.utils.exceptions import InputError, import_extra

ALWAYS_ALLOWED_ROWS = 1 << 22
MAX_ROWS_PER_BYTE = 4  # of Parquet, where a real box takes several bytes
MAX_ROWS = 2**31 - 1
TEXT_TYPES = ("string", "large_string", "binary")


class FrameSheet:
    """A pandas or Polars data frame."""

    def __init__(self, frame: Any, source: str) -> None:
        self._frame, self._keys = frame, list(frame.columns)
        self.names = [str(key) for key in self._keys]
        self.locate = functools.partial("{}, row {}".format, source)

    def _values(self, column: int) -> np.ndarray:
        series = self._frame[self._keys[column]]
        values = np.asarray(series)
        if values.dtype.kind == "O" and hasattr(series, "isna"):  # pandas has several blanks
            return np.where(series.isna(), None, values)  # type: ignore[call-overload]
        return values

    def numbers(self, column: int) -> Floats:
        values = self._values(column)
        if values.dtype.kind in "biuf" and values.ndim == 1:
            return values.astype(np.float64)
        return as_numbers(self, column, *self.labels(column))

    def labels(self, column: int) -> tuple[Indices, list[Any]]:
        values = self._values(column)
        if values.dtype.kind in "iuf" and values.ndim == 1:
            wide = values.astype(np.float64 if values.dtype.kind == "f" else np.int64)
            codes, first_rows = number_distinct(wide.view(np.int64))
            return codes, [None if each != each else each for each in values[first_rows].tolist()]
        code_of: dict[Any, int] = {}
        try:
            numbered = [code_of.setdefault(each, len(code_of)) for each in values.tolist()]
        except TypeError:
            raise InputError(
                f"{self.locate(0)}: {self.names[column]} must hold one value in each row"
            ) from None
        return np.array(numbered, np.int32), list(code_of)

    def boxes(self, column: int) -> FloatGrid:
        values = self._values(column)
        boxes = np.full((len(values), 4), np.nan)
        for row, box in enumerate(values):
            try:
                if box is not None and len(box):
                    left, top, third, fourth = (
                        box.strip("[]()").split(",") if isinstance(box, str) else box
                    )
                    boxes[row] = float(left), float(top), float(third), float(fourth)
            except (TypeError, ValueError):
                raise not_a_box(self, column, row) from None
        return boxes


class ArrowSheet:
    """A pyarrow table. Its columns never become Python objects."""

    def __init__(self, table: Any, source: str) -> None:
        self._arrow = import_extra("pyarrow", "parquet")
        self._table, self.names = table, list(table.column_names)
        self.locate = functools.partial("{}, row {}".format, source)

    def numbers(self, column: int) -> Floats:
        cells, types = self._table.column(column), self._arrow.types
        if types.is_floating(cells.type) or types.is_integer(cells.type):
            return np.array(cells.to_numpy(), np.float64)
        return as_numbers(self, column, *self.labels(column))

    def labels(self, column: int) -> tuple[Indices, list[Any]]:
        cells = self._table.column(column)
        try:
            if self._arrow.types.is_dictionary(cells.type):
                cells = cells.combine_chunks()
                encoded = cells.indices.dictionary_encode(null_encoding="encode")
                distinct = cells.dictionary.take(encoded.dictionary)
            else:
                encoded = cells.combine_chunks().dictionary_encode(null_encoding="encode")
                distinct = encoded.dictionary
        except self._arrow.ArrowException:
            raise InputError(
                f"{self.locate(0)}: {self.names[column]} must hold one value in each row"
            ) from None
        values = [None if each != each else each for each in distinct.to_pylist()]
        return np.array(encoded.indices.to_numpy(), np.int32), values

    def boxes(self, column: int) -> FloatGrid:
        cells = self._table.column(column).combine_chunks()
        try:
            compute = import_extra("pyarrow.compute", "parquet")
            lengths = compute.list_value_length(cells).fill_null(0).to_numpy()
            numbers = np.array(cells.flatten().to_numpy(zero_copy_only=False), np.float64)
        except (self._arrow.ArrowException, TypeError, ValueError):
            raise not_a_box(self, column, 0) from None
        if (is_wrong := (lengths != 0) & (lengths != 4)).any():
            raise not_a_box(self, column, int(is_wrong.argmax()))
        boxes = np.full((len(lengths), 4), np.nan)
        boxes[lengths == 4] = numbers.reshape(-1, 4)
        return boxes


def read_parquet(paths: list[str], source: str) -> ArrowSheet:
    """Only the columns that have a role are read."""
    arrow, parquet = import_extra("pyarrow", "parquet"), import_extra("pyarrow.parquet", "parquet")
    size = sum(map(os.path.getsize, paths))
    tables, rows, limit = [], 0, min(max(MAX_ROWS_PER_BYTE * size, ALWAYS_ALLOWED_ROWS), MAX_ROWS)
    for path in paths:
        try:
            # Text that repeats is held once, however many rows have it.
            texts = [each.name for each in parquet.read_schema(path) if each.type in TEXT_TYPES]
            with parquet.ParquetFile(path, read_dictionary=texts) as file:
                names = file.schema_arrow.names
                if (rows := rows + file.metadata.num_rows) > limit:
                    raise InputError(f"{source} is past the limit of {limit:,} rows for its size")
                wanted = [names[column] for column in sorted(set(find_roles(names).values()))]
                tables.append(file.read(wanted if is_header(names) else names))
        except (arrow.ArrowException, OSError) as error:
            raise InputError(f"cannot read {path} as Parquet ({error})") from error
    try:
        return ArrowSheet(arrow.concat_tables(tables, promote_options="permissive"), source)
    except arrow.ArrowException as error:
        raise InputError(
            f"{source}: the Parquet files differ in their columns ({error})"
        ) from error
