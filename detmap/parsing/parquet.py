"""Parquet files as one sheet, within limits on how far they expand."""

import functools
import io
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from detmap.parsing import is_stream, limit_expansion, opened
from detmap.parsing.frames import ArrowSheet
from detmap.parsing.sheets import Attributes, values_by_name
from detmap.parsing.table_columns import find_roles
from detmap.utils import InputError, import_extra

ALWAYS_ALLOWED_ROWS = 1 << 22
MAX_ROWS_PER_BYTE = 4  # of Parquet, where a real box takes several bytes
MAX_ROWS = 2**31 - 1
MAX_VALUES_PER_ROW = 10  # on average, at the limit on rows


class ParquetSheet(ArrowSheet):
    """Columns that have no role stay in the files, as nulls here, until they are asked for."""

    def __init__(self, paths: list[str], source: str) -> None:
        super().__init__(_read_parquet(paths, source, _columns_with_roles), source)
        self._files = paths, source

    def values(self, column: int) -> list[Any]:
        return self.later([column])()[self.names[column]]

    def later(self, columns: list[int]) -> Attributes:
        paths, source = self._files
        names = [self.names[column] for column in columns]
        if any(map(is_stream, paths)):  # they cannot be read again
            return functools.partial(dict, _parquet_values(paths, source, names))
        return functools.partial(_parquet_values, [*map(os.path.abspath, paths)], source, names)


def _columns_with_roles(names: list[str]) -> list[str]:
    with_roles = sorted(set(find_roles(names).values()))
    return [names[column] for column in with_roles] if len(with_roles) > 2 else names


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
    """Parquet shrinks twice: by compression, and by writing a run of equal values once."""
    limit = min(max(MAX_ROWS_PER_BYTE * size, ALWAYS_ALLOWED_ROWS), MAX_ROWS)
    if rows > limit:
        raise InputError(f"{source} is past the limit of {limit:,} rows for its size")
    if values > MAX_VALUES_PER_ROW * limit:
        most = MAX_VALUES_PER_ROW * limit
        raise InputError(f"{source} is past the limit of {most:,} values for its size")
    limit_expansion(size, expanded, source, "Parquet")
