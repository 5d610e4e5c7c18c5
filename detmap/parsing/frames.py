"""Columns by position, from a data frame or an Arrow table."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from detmap.data.columns import number_distinct
from detmap.native import FloatGrid, Floats, Indices
from detmap.parsing.sheets import Attributes, as_numbers, not_a_box, values_by_name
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
        """The columns are copied, since the caller may change the frame."""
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
    """A column for a `FrameSheet`, whose cells may be lists."""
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
