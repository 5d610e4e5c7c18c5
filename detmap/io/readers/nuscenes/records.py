"""What the tables and the results share: columns of scanned records, and their 3D boxes."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from detmap.data.columns import Ragged, concatenate, number_distinct
from detmap.native import FloatGrid, Indices
from detmap.parsing.scanner import Field, decode
from detmap.parsing.scanner.records import RAW, list_of
from detmap.utils import InputError

BOX_FIELDS = {"translation": list_of(3), "size": list_of(3), "rotation": list_of(4)}
CLASSES = (
    *("car", "truck", "bus", "trailer", "construction_vehicle", "pedestrian", "motorcycle"),
    *("bicycle", "traffic_cone", "barrier"),
)
ATTRIBUTES = (
    *("pedestrian.moving", "pedestrian.sitting_lying_down", "pedestrian.standing"),
    *("cycle.with_rider", "cycle.without_rider"),
    *("vehicle.moving", "vehicle.parked", "vehicle.stopped"),
)
NONE = -1


class Records:
    """An array of records, each of which must have every key."""

    def __init__(self, fields: Mapping[str, Field], locate: Callable[[int], str]) -> None:
        self._fields, self.locate = fields, locate
        for key, field in fields.items():
            if not field.states.all():
                raise InputError(f'{locate(int(field.states.argmin()))}: there is no "{key}"')

    def __len__(self) -> int:
        return len(next(iter(self._fields.values())).states)

    def text(self, key: str) -> Ragged:
        """A TEXT field, still as JSON."""
        return self._fields[key].raw

    def distinct(self, key: str) -> tuple[Indices, list[Any]]:
        """A code for each value that the scanner left as text, and the value of each code."""
        text = self.text(key)
        codes, first_rows = number_distinct(text)
        listing = b",".join(text[row].tobytes() for row in first_rows.tolist())
        return codes, decode(b"[" + listing + b"]", self.locate(0).rpartition(",")[0])

    def names(self, key: str) -> list[str]:
        codes, values = self.distinct(key)
        return [str(values[code]) for code in codes.tolist()]

    def choices(self, key: str, allowed: Sequence[Any]) -> Indices:
        """The position of each record's value among those allowed."""
        codes, values = self.distinct(key)
        for code, value in enumerate(values):
            if value not in allowed:
                listing = ", ".join(map(json.dumps, allowed))
                raise self._wrong(int((codes == code).argmax()), key, f"one of {listing}", value)
        return np.array([allowed.index(value) for value in values], np.int32)[codes]

    def numbers(self, key: str, may_be_nan: bool = False) -> np.ndarray:
        states, values, raw = self._fields[key]
        expected = f"a list of {values.shape[1]} numbers" if values.ndim == 2 else "a number"
        if len(raw):  # the scanner leaves NaN, and numbers in quotes, as text
            rows, (codes, stated) = np.flatnonzero(states == RAW), self.distinct(key)
            numbers = np.empty((len(stated), *values.shape[1:]))
            for code, value in enumerate(stated):
                try:
                    numbers[code] = np.array(value, float).reshape(values.shape[1:])
                except (TypeError, ValueError, OverflowError):
                    raise self._wrong(
                        rows[(codes == code).argmax()], key, expected, value
                    ) from None
            values[rows] = numbers[codes]
        is_wrong = np.isinf(values) if may_be_nan else ~np.isfinite(values)
        if is_wrong.any():
            row = int(is_wrong.reshape(len(values), -1).any(axis=1).argmax())
            raise self._wrong(row, key, f"{expected}, and finite", values[row].tolist())
        return values

    def follow(self, key: str, table: "Records", name: str, may_be_empty: bool = False) -> Indices:
        """The row of `table` that each record's token names, or NONE for an empty token."""
        tokens = self.text(key)
        rows = table.rows_of(tokens)
        is_unknown = (rows == NONE) & ~(may_be_empty & (tokens.lengths == len(b'""')))
        if is_unknown.any():
            row = int(is_unknown.argmax())
            token = tokens[row][:80].tobytes().decode(errors="replace")
            raise InputError(
                f'{self.locate(row)}: "{key}" is {token}, which is not in {name}.json. '
                "Are all the tables from one release?"
            )
        return rows

    def rows_of(self, tokens: Ragged) -> Indices:
        """The row of each token, or NONE."""
        own = self.text("token")
        codes, first_rows = number_distinct(concatenate([own, tokens]))
        rows = first_rows[codes[len(own) :]]
        return np.where(rows < len(own), rows, np.int32(NONE))

    def cuboids(self) -> FloatGrid:
        """nuScenes' size is width, length and height, and its quaternion has w first."""
        w, x, y, z = self.numbers("rotation").T
        with np.errstate(
            over="ignore", invalid="ignore"
        ):  # the geometry refuses what is not finite
            yaw = np.arctan2(2 * (x * y + w * z), w * w + x * x - y * y - z * z)
        return np.column_stack(
            [self.numbers("translation"), self.numbers("size")[:, [1, 0, 2]], yaw]
        )

    def _wrong(self, row: int, key: str, expected: str, value: Any) -> InputError:
        return InputError(
            f'{self.locate(int(row))}: "{key}" must be {expected}, but is {json.dumps(value):.60}'
        )
