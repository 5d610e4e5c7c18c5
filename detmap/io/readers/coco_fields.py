"""Give meaning to the fields of COCO records, whether scanned from a file or taken from dicts."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from detmap.data.columns import Ragged, number_distinct, offsets
from detmap.data.tables import Id, IntegerIds
from detmap.native import Indices
from detmap.parsing.scanner.document import decode
from detmap.parsing.scanner.records import ABSENT, RAW, READ
from detmap.parsing.scanner.stream import Field, blank_values
from detmap.parsing.scanner.template import INTEGER, TEXT
from detmap.utils.exceptions import InputError

NOT_COCO = "No record has one. If this is a tool's own JSON, export it as COCO or as a table."
FLAG_WORDS = {"true": 1.0, "false": 0.0}


def fields_of_dicts(records: Any, kinds: Mapping[str, int], where: str) -> dict[str, Field]:
    """What the scanner would give for the same records in a file."""
    try:
        columns = {key: [record.get(key) for record in records] for key in kinds}
        return {key: _field_of_values(columns[key], kind) for key, kind in kinds.items()}
    except (AttributeError, TypeError, ValueError, RecursionError) as error:
        raise InputError(f"{where}: expected a list of COCO records as dicts ({error})") from error


def _field_of_values(values: list[Any], kind: int) -> Field:
    blank = blank_values(kind, len(values))
    if kind != TEXT and values and values[0] is not None:
        try:
            array = np.array(values)
        except (ValueError, TypeError, RuntimeError):  # uneven rows, or tensors with gradients
            array = np.empty(0)
        if array.shape == blank.shape and array.dtype.kind in ("i" if kind == INTEGER else "biuf"):
            states = np.full(len(values), READ, np.uint8)
            return Field(states, array.astype(blank.dtype), Ragged.from_rows([], np.uint8))
    encode = json.JSONEncoder(default=_plain, separators=(",", ":")).encode
    texts = [encode(value).encode() for value in values if value is not None]
    states = np.zeros(len(values), np.uint8)
    if texts:
        states[[value is not None for value in values]] = RAW
    return Field(states, blank, Ragged.from_rows(texts, np.uint8))


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode()
    return value.tolist() if hasattr(value, "tolist") else str(value)


class RecordColumns:
    """Columns of one array of records. Unusual values are decoded once per distinct text."""

    def __init__(self, fields: Mapping[str, Field], locate: Callable[[int], str]) -> None:
        self._fields, self.locate = fields, locate

    def __len__(self) -> int:
        return len(next(iter(self._fields.values())).states)

    def has(self, key: str) -> bool:
        return bool(self._fields[key].states.any())

    def ids(self, key: str) -> tuple[Indices, list[Id]]:
        """A dense code for each record, and the id of each code as it is spelled."""
        states, values, raw = self._fields[key]
        if not states.all():
            remedy = "Add it." if states.any() else NOT_COCO
            raise InputError(f'{self.locate(int(states.argmin()))}: there is no "{key}". {remedy}')
        if not len(raw):
            codes, first_rows = number_distinct(values)
            return codes, IntegerIds(values[first_rows])
        codes, is_read = np.empty(len(states), np.int32), states == READ
        codes[is_read], first_rows = number_distinct(values[is_read])
        ids = values[is_read][first_rows].tolist()
        rows, raw_codes, raw_ids = self._decode(key, _as_id, "a whole number or a string")
        codes[rows] = raw_codes + len(ids)
        return codes, ids + raw_ids

    def each_id(self, key: str) -> list[Id]:
        """The id of each record."""
        if (self._fields[key].states == READ).all():
            return IntegerIds(self._fields[key].values)
        codes, distinct = self.ids(key)
        return [distinct[code] for code in codes.tolist()]

    def integers(self, key: str) -> np.ndarray | None:
        """The values if each record has one that is a whole number, and otherwise None."""
        states, values, raw = self._fields[key]
        if not states.all():
            return None
        if not len(raw):
            return values
        try:
            codes, ids = self.ids(key)
            return np.array([int(each) for each in ids], np.int64)[codes]
        except (ValueError, OverflowError):
            return None

    def numbers(self, key: str) -> np.ndarray:
        """Numbers or boxes, with NaN where the key is absent or null."""
        states, values, raw = self._fields[key]
        if not states.all():
            values[states == ABSENT] = np.nan
        if len(raw):
            is_box = values.ndim == 2
            expected = "a list of four numbers" if is_box else "a number"
            rows, codes, numbers = self._decode(key, _as_box if is_box else _as_number, expected)
            values[rows] = np.array(numbers)[codes]
        return values

    def even_lists(self, key: str) -> np.ndarray | None:
        """The rows of numbers, if every record has a list of the expected length."""
        states, values, _ = self._fields[key]
        return values if (states == READ).all() else None

    def objects(self, key: str) -> list[Any]:
        """A TEXT field as Python objects, with None where it is absent."""
        values = self._decode_all(self._fields[key].raw)
        if len(values) == len(self):
            return values
        present = iter(values)
        return [next(present) if state else None for state in self._fields[key].states.tolist()]

    def text(self, key: str) -> Ragged:
        """A TEXT field as JSON text, with an empty row where it is absent."""
        states, _, raw = self._fields[key]
        return Ragged(raw.values, raw.starts[offsets(states == RAW)])

    def _decode_all(self, raw: Ragged) -> list[Any]:
        listing = np.insert(raw.values, raw.starts[1:-1], ord(",")).tobytes()
        return decode(b"[" + listing + b"]", self.locate(0).rpartition(",")[0])

    def _decode(
        self, key: str, convert: Callable[[Any], Any], expected: str
    ) -> tuple[np.ndarray, Indices, list[Any]]:
        states, _, raw = self._fields[key]
        rows = np.flatnonzero(states == RAW)
        codes, first_rows = number_distinct(raw)
        converted = []
        for first_row, value in zip(
            first_rows, self._decode_all(raw.take(first_rows)), strict=True
        ):
            try:
                converted.append(convert(value))
            except (TypeError, ValueError, OverflowError):
                raise InputError(
                    f'{self.locate(rows[first_row])}: "{key}" must be {expected}, '
                    f"but is {json.dumps(value):.60}"
                ) from None
        return rows, codes, converted


def _as_id(value: Any) -> Id:
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, bool) or not isinstance(value, int | str):
        raise TypeError
    return value


def _as_number(value: Any) -> float:
    if isinstance(value, str) and value.lower() in FLAG_WORDS:
        return FLAG_WORDS[value.lower()]
    return np.nan if value is None else float(value)


def _as_box(value: Any) -> Sequence[float]:
    if value is None or value == []:
        return [np.nan] * 4
    if not isinstance(value, list) or len(value) != 4:
        raise ValueError
    return [np.nan if number is None else float(number) for number in value]
