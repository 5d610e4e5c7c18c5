"""Operations on columns: rows of uneven length, grouping, dense numbering and sorting."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from detmap.native import (
    Bytes,
    Flags,
    Floats,
    IndexGrid,
    Indices,
    Ints,
    empty,
    helper,
    kernel,
    parallel_for,
    parallel_for_rows,
    rare_helper,
    rows_of_task,
    scratch,
)
from detmap.native.intrinsics import (
    WORD_BITS,
    as_word,
    bits_of_float,
    copy_bytes,
    leading_zeros,
    shift_down,
    wrapping_add,
)
from detmap.native.threads import TASK_ROWS, chunk_cuts, task_count, thread_count

HASH_MULTIPLIER = as_word(0x9E3779B97F4A7C15)
EMPTY_SLOT = -1
PARTS_PER_THREAD = 2
SPARE_COUNTS = 32  # after each part's, or two threads would contend for one cache line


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
        return self.starts[1:] - self.starts[:-1]

    def take(self, rows: np.ndarray, axis: int = 0) -> "Ragged":
        """Take the given rows, as `ndarray.take` would."""
        return gather_spans(self.values, self.starts[:-1][rows], self.starts[1:][rows])


Column: TypeAlias = np.ndarray | Ragged


def offsets(lengths: Sequence[int] | np.ndarray) -> Ints:
    """Find where each group starts, and where the last one stops."""
    starts = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, dtype=np.int64, out=starts[1:])
    return starts


def concatenate(columns: Sequence[Any]) -> Any:
    """Join arrays, or `Ragged` columns, end to end."""
    if isinstance(columns[0], Ragged):
        values = concatenate([column.values[: column.starts[-1]] for column in columns])
        return Ragged(values, offsets(np.concatenate([column.lengths for column in columns])))
    dtype = np.result_type(*{column.dtype for column in columns})
    return np.concatenate(
        columns, out=empty((sum(map(len, columns)), *columns[0].shape[1:]), dtype)
    )


def gather_spans(values: np.ndarray, firsts: Ints, stops: Ints) -> Ragged:
    """Copy `values[first:stop]` for each pair into one `Ragged`."""
    starts = offsets(stops - firsts)
    gathered = empty((starts[-1], *values.shape[1:]), values.dtype)
    size = gathered.itemsize * int(np.prod(values.shape[1:]))
    source, target = (each.reshape(-1).view(np.uint8) for each in (values, gathered))
    _copy_spans(source, firsts * size, starts * size, target)
    return Ragged(gathered, starts)


@kernel
def _copy_spans(source: Bytes, firsts: Ints, starts: Ints, target: Bytes) -> None:
    for row in range(len(firsts)):
        copy_bytes(source, firsts[row], target, starts[row], starts[row + 1] - starts[row])


def close_gaps(values: np.ndarray, firsts: Ints, lengths: Ints) -> np.ndarray:
    """Move stretches of an array together, in place, and give them as one.

    Tasks that cannot know how much the earlier ones will write each get room of their own.
    """
    stop = 0
    for first, length in zip(firsts.tolist(), lengths.tolist(), strict=False):
        if length:
            values[stop : stop + length] = values[first : first + length]
            stop += length
    return values[:stop]


class Groups(NamedTuple):
    """Row numbers by group: group `g` is `rows[starts[g]:starts[g + 1]]`."""

    rows: Indices
    starts: Ints


class _Keys(NamedTuple):
    """Rows to group, cut into equal parts, with each part's count of each key."""

    keys: Indices
    rows: Indices  # empty where each row stands in its own place
    total: int
    counts: IndexGrid


def group_by(keys: Indices, group_count: int, rows: Indices | None = None) -> Groups:
    """Sort `rows` (all, by default) stably by `keys[row]`. Rows with negative keys are left out."""
    counted, starts = _count_in_parts(keys, group_count, rows), np.empty(group_count + 1, np.int64)
    _counts_to_cursors(counted.counts, starts)
    grouped = empty(starts[-1], np.int32)
    parallel_for(len(counted.counts), partial(_scatter_rows, counted, grouped))
    return Groups(grouped, starts)


def count_keys(keys: Indices, group_count: int) -> Ints:
    """Give the sizes of the groups of `group_by`."""
    counts = _count_in_parts(keys, group_count, None).counts
    return counts[:, :group_count].sum(axis=0, dtype=np.int64)


def _count_in_parts(keys: Indices, group_count: int, rows: Indices | None) -> _Keys:
    """Count the keys in parts, on all threads.

    A part has more rows than there are groups, so that its counts cost less than its rows.
    """
    count = len(keys if rows is None else rows)
    parts = min(PARTS_PER_THREAD * thread_count(), -(-count // max(TASK_ROWS, 2 * group_count)))
    order = np.empty(0, np.int32) if rows is None else rows
    counted = _Keys(keys, order, count, empty((parts, group_count + SPARE_COUNTS), np.int32))
    parallel_for(parts, partial(_count_keys, counted))
    return counted


@helper
def _places_of_part(counted: _Keys, part: int) -> tuple[int, int]:
    parts = len(counted.counts)
    return counted.total * part // parts, counted.total * (part + 1) // parts


@kernel
def _count_keys(counted: _Keys, part: int) -> None:
    keys, rows, counts = counted.keys, counted.rows, counted.counts[part]
    first, stop = _places_of_part(counted, part)
    counts[:] = 0
    for place in range(first, stop):
        key = keys[rows[place] if len(rows) else place]
        if key >= 0:
            counts[key] += 1


@kernel
def _counts_to_cursors(counts: IndexGrid, starts: Ints) -> None:
    """Replace each part's count of each key with where its first such row goes."""
    total = 0
    for key in range(len(starts) - 1):
        starts[key] = total
        for part in range(len(counts)):
            counts[part, key], total = total, total + counts[part, key]
    starts[len(starts) - 1] = total


@kernel
def _scatter_rows(counted: _Keys, grouped: Indices, part: int) -> None:
    keys, rows, cursors = counted.keys, counted.rows, counted.counts[part]
    first, stop = _places_of_part(counted, part)
    for place in range(first, stop):
        row = rows[place] if len(rows) else place
        key = keys[row]
        if key >= 0:
            cursor = cursors[key]
            grouped[cursor], cursors[key] = row, cursor + 1


def renumber(codes: Indices, new_codes: Indices) -> Indices:
    """Take `new_codes[codes]`, without NumPy's 64-bit copy of the codes.

    One out of range gives -1.
    """
    codes, new_codes = (np.ascontiguousarray(each, np.int32) for each in (codes, new_codes))
    renumbered = empty(len(codes), np.int32)
    parallel_for_rows(len(codes), partial(_look_up, codes, new_codes, renumbered))
    return renumbered


@kernel
def _look_up(codes: Indices, table: Indices, renumbered: Indices, task: int) -> None:
    first, stop = rows_of_task(task, len(codes))
    for row in range(first, stop):
        renumbered[row] = table[codes[row]] if 0 <= codes[row] < len(table) else -1


class Numbering(NamedTuple):
    """A dense code per row, in order of first appearance, and the first row of each code."""

    codes: Indices
    first_rows: Indices


def number_distinct(column: Column) -> Numbering:
    """Number the distinct values of an int64 array, or the distinct rows of ragged bytes.

    Each task numbers its own integers, and then the tasks' distinct values are numbered.
    """
    codes, first_rows = empty(len(column), np.int32), np.empty(len(column), np.int32)
    by_task = Numbering(codes, first_rows)
    if isinstance(column, Ragged):
        slots = empty(_table_size(len(column)), np.int32)
        count = _number_texts(column.values, column.starts, slots, by_task)
        return Numbering(codes, first_rows[:count])
    counts = np.empty(task_count(len(column)), np.int64)
    slots = scratch(_table_size(min(len(column), TASK_ROWS)), np.int32)
    parallel_for_rows(len(column), partial(_number_task, column, slots, by_task, counts))
    if len(counts) < 2:
        return Numbering(codes, first_rows[: counts.sum()])
    starts = offsets(counts)
    candidates, values = np.empty(starts[-1], np.int32), np.empty(starts[-1], np.int64)
    merged = Numbering(*np.empty((2, starts[-1]), np.int32))
    slots = empty(_table_size(starts[-1]), np.int32)
    count = _merge_tasks(column, first_rows, starts, candidates, values, slots, merged)
    parallel_for_rows(len(column), partial(_renumber_task, codes, merged.codes, starts))
    return Numbering(codes, candidates[merged.first_rows[:count]])


def _table_size(most_values: int) -> int:
    """Give the power of two at which a hash table is at most half full."""
    return 2 << max(int(most_values) - 1, 0).bit_length()


@helper
def _mix(word: int) -> int:
    mixed = word * HASH_MULTIPLIER
    return shift_down((mixed ^ shift_down(mixed, 32)) * HASH_MULTIPLIER, 32)


@helper
def _number_integers(values: Ints, slots: Indices, codes: Indices, first_rows: Indices) -> int:
    count, wrap = 0, len(slots) - 1
    slots[:] = EMPTY_SLOT
    for row in range(len(values)):
        value = values[row]
        slot = shift_down(value * HASH_MULTIPLIER, leading_zeros(wrap))  # spreads 1, 2, 3 evenly
        while slots[slot] != EMPTY_SLOT and values[first_rows[slots[slot]]] != value:
            slot = (slot + 1) & wrap
        if slots[slot] == EMPTY_SLOT:
            slots[slot], first_rows[count] = count, row
            count += 1
        codes[row] = slots[slot]
    return count


@kernel
def _number_task(values: Ints, slots: Indices, by_task: Numbering, counts: Ints, task: int) -> None:
    """Number one task's rows, as if they were all. Its first rows go where its own rows begin."""
    first, stop = rows_of_task(task, len(values))
    codes, first_rows = by_task.codes[first:stop], by_task.first_rows[first:stop]
    counts[task] = _number_integers(values[first:stop], slots, codes, first_rows)


@kernel
def _merge_tasks(
    column: Ints,
    first_rows: Indices,
    starts: Ints,
    candidates: Indices,
    values: Ints,
    slots: Indices,
    merged: Numbering,
) -> int:
    """List each task's first rows in `candidates`, from `starts[task]` on, and number those."""
    for task in range(len(starts) - 1):
        first = rows_of_task(task, len(column))[0]
        for place in range(starts[task], starts[task + 1]):
            row = candidates[place] = first + first_rows[first + place - starts[task]]
            values[place] = column[row]
    return _number_integers(values, slots, merged.codes, merged.first_rows)


@kernel
def _renumber_task(codes: Indices, merged_codes: Indices, starts: Ints, task: int) -> None:
    first, stop = rows_of_task(task, len(codes))
    own, new_codes = codes[first:stop], merged_codes[starts[task] :]
    for row in range(len(own)):
        own[row] = new_codes[own[row]]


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
            slots[slot], first_rows[count] = count, row
            count += 1
        codes[row] = slots[slot]
    return count


# ---- A stable sort by descending score -----------------------------------------------------------
#
# It is a radix sort from the leading bits, into about as many buckets as there are rows. Buckets
# too long for an insertion sort are sorted again in the same way.

SHORT_RUN = 24
MAX_BUCKET_BITS = 14


class SortScratch(NamedTuple):
    keys: Ints
    copied_keys: Ints
    copied_rows: Indices
    buckets: Indices
    pending: Indices  # a stack of the (first, stop) of runs still to sort


def sort_scratch(longest: int) -> SortScratch:
    """Make room to sort up to `longest` rows at a time, in a step of `parallel_for`."""
    return SortScratch(
        scratch(longest, np.int64),
        scratch(longest, np.int64),
        scratch(longest, np.int32),
        scratch((1 << MAX_BUCKET_BITS) + 1, np.int32),
        scratch(2 * (longest // SHORT_RUN + 1), np.int32),
    )


@helper
def descending_key(score: float) -> int:
    """Give an integer that falls as the score rises. Adding 0.0 makes the two zeros one."""
    bits = bits_of_float(score + 0.0)
    return ~(bits ^ shift_down(bits >> (WORD_BITS - 1), 1))


@helper
def _insertion_sort(keys: Ints, rows: Indices) -> None:
    for unsorted in range(1, len(rows)):
        key, row, place = keys[unsorted], rows[unsorted], unsorted
        while place > 0 and keys[place - 1] > key:
            keys[place], rows[place] = keys[place - 1], rows[place - 1]
            place -= 1
        keys[place], rows[place] = key, row


@helper
def _distribute(keys: Ints, rows: Indices, room: SortScratch) -> int:
    """Order a run by bucket, leaving each bucket's stop in `room`. Returns their number."""
    lowest = highest = keys[0]
    for index in range(len(keys)):
        lowest, highest = min(lowest, keys[index]), max(highest, keys[index])
    if lowest == highest:
        return 0
    minus_lowest = wrapping_add(~lowest, 1)
    key_range = wrapping_add(highest, minus_lowest)
    bucket_bits = min(WORD_BITS - leading_zeros(len(keys)), MAX_BUCKET_BITS)
    shift = max(WORD_BITS - leading_zeros(key_range) - bucket_bits, 0)
    bucket_count = shift_down(key_range, shift) + 1
    buckets = room.buckets[: bucket_count + 1]
    buckets[:] = 0
    for index in range(len(keys)):
        room.copied_keys[index], room.copied_rows[index] = keys[index], rows[index]
        buckets[shift_down(wrapping_add(keys[index], minus_lowest), shift) + 1] += 1
    for bucket in range(bucket_count):
        buckets[bucket + 1] += buckets[bucket]
    for index in range(len(keys)):
        key = room.copied_keys[index]
        bucket = shift_down(wrapping_add(key, minus_lowest), shift)
        place = buckets[bucket]
        buckets[bucket] += 1
        keys[place], rows[place] = key, room.copied_rows[index]
    return bucket_count


@helper
def sort_best_first(rows: Indices, scores: Floats, room: SortScratch) -> None:
    """Reorder `rows` by descending `scores[row]`. Equal scores keep their order."""
    in_order, last = True, np.inf
    for index in range(len(rows)):
        in_order &= scores[rows[index]] <= last
        last = scores[rows[index]]
    if not in_order:
        for index in range(len(rows)):
            room.keys[index] = descending_key(scores[rows[index]])
        sort_by_keys(rows, room)


@rare_helper
def sort_by_keys(rows: Indices, room: SortScratch) -> None:
    """Sort `rows` stably, together with their keys, which are the first in `room.keys`."""
    keys, pending = room.keys[: len(rows)], room.pending
    pending[0], pending[1] = 0, len(rows)
    top = 2 if len(rows) > SHORT_RUN else 0
    while top:
        top -= 2
        first, stop = pending[top], pending[top + 1]
        bucket_first = 0
        for bucket in range(_distribute(keys[first:stop], rows[first:stop], room)):
            bucket_stop = room.buckets[bucket]
            if bucket_stop - bucket_first > SHORT_RUN:
                pending[top], pending[top + 1] = first + bucket_first, first + bucket_stop
                top += 2
            bucket_first = bucket_stop
    _insertion_sort(keys, rows)  # no row is now further than a short run from its place


def group_best_first(
    keys: Indices, group_count: int, scores: Floats, rows: Indices | None = None
) -> Groups:
    """Group as `group_by` does, and sort each group by descending score."""
    groups = group_by(keys, group_count, rows)
    cuts = chunk_cuts(groups.starts, TASK_ROWS)
    room = sort_scratch(np.diff(groups.starts).max(initial=0))
    parallel_for(len(cuts) - 1, partial(_sort_groups, groups, cuts, scores, room))
    return groups


def among_best(keys: Indices, scores: Floats, cap: int) -> Flags | None:
    """Flag the `cap` best rows of each group, the earlier of equals. None if that is every row."""
    group_count = int(keys.max(initial=0)) + 1
    if count_keys(keys, group_count).max() <= cap:
        return None
    rows, starts = group_best_first(keys, group_count, scores)
    is_kept = np.ones(len(keys), bool)
    for group in np.flatnonzero(np.diff(starts) > cap).tolist():
        is_kept[rows[starts[group] + cap : starts[group + 1]]] = False
    return is_kept


@kernel
def _sort_groups(groups: Groups, cuts: Ints, scores: Floats, room: SortScratch, task: int) -> None:
    rows, starts = groups
    for group in range(cuts[task], cuts[task + 1]):
        sort_best_first(rows[starts[group] : starts[group + 1]], scores, room)
