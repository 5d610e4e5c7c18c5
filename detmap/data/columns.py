"""Operations on columns: rows of uneven length, grouping, and dense numbering."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from detmap.native import Bytes, Indices, IntGrid, Ints, helper, kernel, parallel_map
from detmap.native.intrinsics import BLOCK, as_word, copy_block, leading_zeros, shift_down
from detmap.native.threads import even_ranges

HASH_MULTIPLIER = as_word(0x9E3779B97F4A7C15)
EMPTY_SLOT = -1
TABLE_FULL = -1
FIRST_TABLE_SIZE = 1 << 15


class Ragged:
    """Rows of uneven length: row `i` is `values[starts[i]:starts[i + 1]]`."""

    __slots__ = ("starts", "values")

    def __init__(self, values: np.ndarray, starts: Ints) -> None:
        self.values, self.starts = values, starts

    @classmethod
    def from_rows(cls, rows: Sequence[Any], dtype: type) -> "Ragged":
        """Pack sequences of numbers, or `bytes` objects when `dtype` is `np.uint8`."""
        if len(rows) and isinstance(rows[0], bytes):
            values = np.frombuffer(b"".join(rows), dtype)  # type: np.ndarray
        else:
            values = np.concatenate(rows).astype(dtype) if len(rows) else np.empty(0, dtype)
        return cls(values, offsets([len(row) for row in rows]))

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, row: int) -> np.ndarray:
        return self.values[self.starts[row] : self.starts[row + 1]]

    @property
    def lengths(self) -> Ints:
        return np.diff(self.starts)

    def take(self, rows: np.ndarray, axis: int = 0) -> "Ragged":
        """The given rows, as `ndarray.take` would."""
        return gather_spans(self.values, self.starts[:-1][rows], self.starts[1:][rows])


Column: TypeAlias = np.ndarray | Ragged


def offsets(lengths: Sequence[int] | np.ndarray) -> Ints:
    """Where each group starts, and where the last one stops."""
    starts = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, dtype=np.int64, out=starts[1:])
    return starts


def concatenate(columns: Sequence[Any]) -> Any:
    """Join arrays, or `Ragged` columns, end to end."""
    if not isinstance(columns[0], Ragged):
        return np.concatenate(columns)
    values = np.concatenate([column.values[: column.starts[-1]] for column in columns])
    return Ragged(values, offsets(np.concatenate([column.lengths for column in columns])))


def gather_spans(values: np.ndarray, firsts: Ints, stops: Ints) -> Ragged:
    """Copy `values[first:stop]` for each pair into one `Ragged`."""
    starts = offsets(stops - firsts)
    gathered = np.empty((starts[-1], *values.shape[1:]), values.dtype)
    size = gathered.itemsize * int(np.prod(values.shape[1:]))
    source, target = (each.reshape(-1).view(np.uint8) for each in (values, gathered))
    copy_spans(source, firsts * size, starts * size, target)
    return Ragged(gathered, starts)


@kernel
def copy_spans(source: Bytes, firsts: Ints, starts: Ints, target: Bytes) -> None:
    """Fill `target` from `starts[0]` on. What lies past the last row is left alone."""
    for row in range(len(firsts)):
        position, place = firsts[row], starts[row]
        # A block may overshoot its row, since the next row then writes over the excess.
        room = min(starts[len(firsts)] - place, len(source) - position)
        whole_blocks = min(starts[row + 1] - place, room - BLOCK + 1)
        offset = 0
        while offset < whole_blocks:
            offset += copy_block(source, position + offset, target, place + offset)
        for rest in range(offset, starts[row + 1] - place):
            target[place + rest] = source[position + rest]


class Groups(NamedTuple):
    """Row numbers by group: group `g` is `rows[starts[g]:starts[g + 1]]`."""

    rows: Indices
    starts: Ints


def group_by(keys: Indices, group_count: int, rows: Indices | None = None) -> Groups:
    """Sort `rows` (all, by default) stably by `keys[row]`. Rows with negative keys are left out."""
    parts, order, counts = _count_in_parts(keys, group_count, rows)
    starts = np.empty(group_count + 1, np.int64)
    _counts_to_cursors(counts, starts)
    grouped = np.empty(starts[-1], np.int32)
    parallel_map(
        lambda part: _scatter_rows(keys, order, *parts[part], counts[part], grouped),
        range(len(parts)),
    )
    return Groups(grouped, starts)


def count_keys(keys: Indices, group_count: int, rows: Indices | None = None) -> Ints:
    """The sizes of the groups of `group_by`."""
    return _count_in_parts(keys, group_count, rows)[2].sum(axis=0)


def _count_in_parts(
    keys: Indices, group_count: int, rows: Indices | None
) -> tuple[list[tuple[int, int]], Indices, IntGrid]:
    """Kernels take an empty list of rows to mean that each row stands in its own place."""
    order = np.empty(0, np.int32) if rows is None else rows
    parts = even_ranges(len(keys if rows is None else rows), group_count)
    counts = np.zeros((len(parts), group_count), np.int64)
    parallel_map(
        lambda part: _count_keys(keys, order, *parts[part], counts[part]), range(len(parts))
    )
    return parts, order, counts


@kernel
def _count_keys(keys: Indices, rows: Indices, first: int, stop: int, counts: Ints) -> None:
    for place in range(first, stop):
        key = keys[rows[place] if len(rows) else place]
        if key >= 0:
            counts[key] += 1


@kernel
def _counts_to_cursors(counts: IntGrid, starts: Ints) -> None:
    """Replace each part's count of each key with where its first such row goes."""
    total = 0
    for key in range(counts.shape[1]):
        starts[key] = total
        for part in range(len(counts)):
            counts[part, key], total = total, total + counts[part, key]
    starts[counts.shape[1]] = total


@kernel
def _scatter_rows(
    keys: Indices, rows: Indices, first: int, stop: int, cursors: Ints, grouped: Indices
) -> None:
    for place in range(first, stop):
        row = rows[place] if len(rows) else place
        key = keys[row]
        if key >= 0:
            cursor = cursors[key]
            grouped[cursor], cursors[key] = row, cursor + 1


def renumber(codes: Indices, new_codes: Indices) -> Indices:
    """`new_codes[codes]`, without NumPy's 64-bit copy of the codes. One out of range gives -1."""
    codes, new_codes = (np.ascontiguousarray(each, np.int32) for each in (codes, new_codes))
    renumbered = np.empty(len(codes), np.int32)
    tasks = even_ranges(len(codes))
    parallel_map(lambda chunk: _look_up(codes, new_codes, *chunk, renumbered), tasks)
    return renumbered


@kernel
def _look_up(codes: Indices, table: Indices, first: int, stop: int, renumbered: Indices) -> None:
    for row in range(first, stop):
        renumbered[row] = table[codes[row]] if 0 <= codes[row] < len(table) else -1


class Numbering(NamedTuple):
    """A dense code per row, in order of first appearance, and the first row of each code."""

    codes: Indices
    first_rows: Indices


def number_distinct(column: Column) -> Numbering:
    """Number the distinct values of an int64 array, or the distinct rows of ragged bytes."""
    codes, parts = np.empty(len(column), np.int32), even_ranges(len(column))
    if isinstance(column, Ragged) or len(parts) < 2:
        return Numbering(codes, _number_into(codes, column))

    # Each part is numbered on its own, and then the parts' distinct values are numbered.
    first_rows = parallel_map(
        lambda part: part[0] + _number_into(codes[slice(*part)], column[slice(*part)]), parts
    )
    starts, candidates = offsets([len(rows) for rows in first_rows]), np.concatenate(first_rows)
    merged_codes = np.empty(len(candidates), np.int32)
    kept = _number_into(merged_codes, column[candidates])
    parallel_map(
        lambda part: _look_up(codes, merged_codes[starts[part] :], *parts[part], codes),
        range(1, len(parts)),
    )
    return Numbering(codes, candidates[kept])


def _number_into(codes: Indices, column: Column) -> Indices:
    """Fill in the codes, and give the first row of each."""
    size = FIRST_TABLE_SIZE
    while True:
        slots, first_rows = np.empty(size, np.int32), np.empty(size // 2, np.int32)
        numbering = Numbering(codes, first_rows)
        if isinstance(column, Ragged):
            count = _number_texts(column.values, column.starts, slots, numbering)
        else:
            count = _number_integers(column, slots, numbering)
        if count != TABLE_FULL:
            return first_rows[:count]
        size *= 8


@helper
def _mix(word: int) -> int:
    mixed = word * HASH_MULTIPLIER
    return shift_down((mixed ^ shift_down(mixed, 32)) * HASH_MULTIPLIER, 32)


@kernel
def _number_integers(values: Ints, slots: Indices, numbering: Numbering) -> int:
    codes, first_rows = numbering
    count, wrap = 0, len(slots) - 1
    slots[:] = EMPTY_SLOT
    for row in range(len(values)):
        value = values[row]
        slot = shift_down(value * HASH_MULTIPLIER, leading_zeros(wrap))  # spreads 1, 2, 3 evenly
        while slots[slot] != EMPTY_SLOT and values[first_rows[slots[slot]]] != value:
            slot = (slot + 1) & wrap
        if slots[slot] == EMPTY_SLOT:
            if count == len(first_rows):
                return TABLE_FULL
            slots[slot], first_rows[count] = count, row
            count += 1
        codes[row] = slots[slot]
    return count


@helper
def _same_text(text: Bytes, starts: Ints, row: int, other: int) -> bool:
    left, right = text[starts[row] : starts[row + 1]], text[starts[other] : starts[other + 1]]
    if len(left) != len(right):
        return False
    difference = 0
    for offset in range(len(left)):
        difference |= left[offset] ^ right[offset]
    return difference == 0


@kernel
def _number_texts(text: Bytes, starts: Ints, slots: Indices, numbering: Numbering) -> int:
    codes, first_rows = numbering
    count, wrap = 0, len(slots) - 1
    slots[:] = EMPTY_SLOT
    for row in range(len(codes)):
        if row and _same_text(text, starts, row, row - 1):
            codes[row] = codes[row - 1]
            continue
        digest = 0
        for byte in text[starts[row] : starts[row + 1]]:
            digest = (digest ^ byte) * HASH_MULTIPLIER
        slot = _mix(digest) & wrap
        while slots[slot] != EMPTY_SLOT and not _same_text(
            text, starts, row, first_rows[slots[slot]]
        ):
            slot = (slot + 1) & wrap
        if slots[slot] == EMPTY_SLOT:
            if count == len(first_rows):
                return TABLE_FULL
            slots[slot], first_rows[count] = count, row
            count += 1
        codes[row] = slots[slot]
    return count
