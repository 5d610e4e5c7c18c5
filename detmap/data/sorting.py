"""A stable sort by descending score, alone inside a kernel or for many groups on all threads.

It is a radix sort from the leading bits, into about as many buckets as there are rows. Buckets too
long for an insertion sort are sorted again in the same way.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from detmap.data.columns import Groups, group_by
from detmap.native import Floats, Indices, Ints, helper, kernel, parallel_for, rare_helper, scratch
from detmap.native.intrinsics import (
    WORD_BITS,
    bits_of_float,
    leading_zeros,
    shift_down,
    wrapping_add,
)
from detmap.native.loops import TASK_ROWS
from detmap.native.threads import chunk_cuts

SHORT_RUN = 24
MAX_BUCKET_BITS = 14


class SortScratch(NamedTuple):
    keys: Ints
    copied_keys: Ints
    copied_rows: Indices
    buckets: Indices
    pending: Indices  # a stack of the (first, stop) of runs still to sort


def sort_scratch(longest: int) -> SortScratch:
    """Room to sort up to `longest` rows at a time, in a step of `parallel_for`."""
    return SortScratch(
        scratch(longest, np.int64),
        scratch(longest, np.int64),
        scratch(longest, np.int32),
        scratch((1 << MAX_BUCKET_BITS) + 1, np.int32),
        scratch(2 * (longest // SHORT_RUN + 1), np.int32),
    )


@helper
def descending_key(score: float) -> int:
    """An integer that falls as the score rises. Adding 0.0 makes the two zeros one."""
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
    """As `group_by`, and then by descending score within each group."""
    groups = group_by(keys, group_count, rows)
    cuts = chunk_cuts(groups.starts, TASK_ROWS)
    room = sort_scratch(np.diff(groups.starts).max(initial=0))
    parallel_for(len(cuts) - 1, partial(_sort_groups, groups, cuts, scores, room))
    return groups


@kernel
def _sort_groups(groups: Groups, cuts: Ints, scores: Floats, room: SortScratch, task: int) -> None:
    rows, starts = groups
    for group in range(cuts[task], cuts[task + 1]):
        sort_best_first(rows[starts[group] : starts[group + 1]], scores, room)
