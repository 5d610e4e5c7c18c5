"""Columns by position, from a data frame or an Arrow table."""

import functools
import io
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from detmap.data.columns import number_distinct
from detmap.native import FloatGrid, Floats, Indices
from detmap.parsing import is_stream, limit_expansion, opened
from detmap.parsing.sheets import Attributes, as_numbers, not_a_box, values_by_name
from detmap.parsing.table_columns import find_roles, plain
from detmap.utils import InputError, import_extra


class FrameSheet:
    """A pandas or Polars data frame, or a dict of arrays."""

    def __init__(self, frame: Any, source: str, locate: Callable[[int], str] | None = None) -> None:
        self._frame, self._keys = frame, list(frame if isinstance(frame, dict) else frame.columns)
        self.names = [str(key) for key in self._keys]
        self.locate = locate or functools.partial("{}, row {}".format, source)

    def values(self, column: int) -> list[Any]:
        cells = self._values(column).tolist()
        plain = (each.tolist() if isinstance(each, np.ndarray) else each for each in cells)
        return [None if each != each else each for each in plain]

    def later(self, columns: list[int]) -> Attributes:
        """Give a function for these columns' values.

        They are copied, since the caller may change the frame.
        """
        copies = {self.names[column]: self._values(column).copy() for column in columns}
        return functools.partial(values_by_name, FrameSheet(copies, ""), range(len(copies)))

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


def objects(values: Sequence[Any]) -> np.ndarray:
    """Make a column for a `FrameSheet`, whose cells may be lists."""
    return np.fromiter(values, object, len(values))


class ArrowSheet:
    """A pyarrow table. Its columns become Python objects only when attributes are asked for."""

    def __init__(self, table: Any, source: str) -> None:
        self._table, self.names = table, list(table.column_names)
        self.locate: Callable[[int], str] = functools.partial("{}, row {}".format, source)

    @property
    def _arrow(self) -> Any:
        return import_extra("pyarrow", "parquet")

    def values(self, column: int) -> list[Any]:
        cells = self._table.column(column)
        if self._arrow.types.is_dictionary(cells.type):  # rows share each repeated text
            codes, distinct = self.labels(column)
            return [distinct[code] for code in codes.tolist()]
        return [None if each != each else each for each in cells.to_pylist()]

    def later(self, columns: list[int]) -> Attributes:
        chosen = ArrowSheet(self._table.select(columns), "")
        return functools.partial(values_by_name, chosen, range(len(columns)))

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


# ---- Parquet -------------------------------------------------------------------------------------
#
# Parquet files as one sheet, within limits on how far they expand.

ALWAYS_ALLOWED_ROWS = 1 << 22
MAX_ROWS_PER_BYTE = 4  # of Parquet, where a real box takes several bytes
MAX_ROWS = 2**31 - 1
MAX_VALUES_PER_ROW = 10  # on average, at the limit on rows


class ParquetSheet(ArrowSheet):
    """Columns that have no role stay in the files, as nulls here, until they are asked for."""

    def __init__(self, paths: list[str], source: str, wanted: Sequence[str] = ()) -> None:
        choose = functools.partial(_columns_with_roles, wanted)
        super().__init__(_read_parquet(paths, source, choose), source)
        self._files = paths, source

    def values(self, column: int) -> list[Any]:
        return self.later([column])()[self.names[column]]

    def later(self, columns: list[int]) -> Attributes:
        paths, source = self._files
        names = [self.names[column] for column in columns]
        if any(map(is_stream, paths)):  # they cannot be read again
            return functools.partial(dict, _parquet_values(paths, source, names))
        return functools.partial(_parquet_values, [*map(os.path.abspath, paths)], source, names)


def _columns_with_roles(wanted: Sequence[str], names: list[str]) -> list[str]:
    with_roles = set(find_roles(names).values())
    chosen = [
        name
        for column, name in enumerate(names)
        if column in with_roles or plain(name) in map(plain, wanted)
    ]
    return chosen if len(with_roles) > 2 else names


def _parquet_values(paths: list[str], source: str, wanted: list[str]) -> dict[str, list[Any]]:
    table = _read_parquet(paths, source, lambda names: [each for each in names if each in wanted])
    sheet = ArrowSheet(table, source)
    return values_by_name(sheet, map(sheet.names.index, wanted))


def _read_parquet(paths: list[str], source: str, choose: Callable[[list[str]], list[str]]) -> Any:
    arrow, parquet = import_extra("pyarrow", "parquet"), import_extra("pyarrow.parquet", "parquet")
    tables, totals = [], np.zeros(4, object)
    for path in paths:
        try:
            with opened(path) as file:
                layout = parquet.ParquetFile(file)
                names = layout.schema_arrow.names
                totals += (file.seek(0, io.SEEK_END), *_stated_sizes(layout, choose(names)))
                _limit_parquet(source, *totals)
                # Text that repeats is held once, however many rows have it.
                texts = [each.path for each in layout.schema if each.physical_type == "BYTE_ARRAY"]
                table = parquet.ParquetFile(file, read_dictionary=texts).read(choose(names))
        except (arrow.ArrowException, OSError, UnicodeError) as error:
            raise InputError(f"cannot read {path} as Parquet ({error})") from error
        for name in dict.fromkeys(name for name in names if name not in table.column_names):
            table = table.append_column(name, arrow.nulls(len(table)))
        tables.append(table)
    try:
        return arrow.concat_tables(tables, promote_options="permissive")
    except arrow.ArrowException as error:
        raise InputError(
            f"{source}: the Parquet files differ in their columns ({error})"
        ) from error


def _stated_sizes(file: Any, names: list[str]) -> tuple[int, int, int]:
    """The rows, and these columns' values and decompressed bytes, as the footer states them."""
    values = expanded = 0
    prefixes = tuple(f"{name}." for name in names)
    chosen = [
        (position, max(1, column.length // 8))
        for position, column in enumerate(file.schema)
        if f"{column.path}.".startswith(prefixes)
    ]
    for group in map(file.metadata.row_group, range(file.metadata.num_row_groups)):
        for position, words_per_value in chosen:
            values += group.column(position).num_values * words_per_value
            expanded += group.column(position).total_uncompressed_size
    return file.metadata.num_rows, values, expanded


def _limit_parquet(source: str, size: int, rows: int, values: int, expanded: int) -> None:
    """Refuse a file that would expand too far.

    Parquet shrinks twice: by compression, and by writing a run of equal values once.
    """
    limit = min(max(MAX_ROWS_PER_BYTE * size, ALWAYS_ALLOWED_ROWS), MAX_ROWS)
    if rows > limit:
        raise InputError(f"{source} is past the limit of {limit:,} rows for its size")
    if values > MAX_VALUES_PER_ROW * limit:
        most = MAX_VALUES_PER_ROW * limit
        raise InputError(f"{source} is past the limit of {most:,} values for its size")
    limit_expansion(size, expanded, source, "Parquet")
