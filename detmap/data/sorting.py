"""A stable sort by descending score, alone inside a kernel or for many groups on all threads.

It is a radix sort from the leading bits, into about as many buckets as there are rows. Buckets too
long for an insertion sort are sorted again in the same way.
"""

from typing import NamedTuple

import numpy as np

from detmap.data.columns import Groups, group_by
from detmap.native import Floats, Indices, Ints, chunk_ranges, helper, kernel, parallel_map
from detmap.native.intrinsics import (
    WORD_BITS,
    bits_of_float,
    leading_zeros,
    shift_down,
    wrapping_add,
)
from detmap.native.threads import ROWS_PER_TASK, thread_count

SHORT_RUN = 24
MAX_BUCKET_BITS = 14
BANDS = 8
SAMPLE_ROWS = 1000


class SortScratch(NamedTuple):
    keys: Ints
    copied_keys: Ints
    copied_rows: Indices
    buckets: Indices
    pending: Indices  # a stack of the (first, stop) of runs still to sort


def sort_scratch(longest: int) -> SortScratch:
    """Room to sort up to `longest` rows at a time."""
    return SortScratch(
        np.empty(longest, np.int64),
        np.empty(longest, np.int64),
        np.empty(longest, np.int32),
        np.empty((1 << MAX_BUCKET_BITS) + 1, np.int32),
        np.empty(2 * (longest // SHORT_RUN + 1), np.int32),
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
def _distribute(keys: Ints, rows: Indices, scratch: SortScratch) -> int:
    """Order a run by bucket, leaving each bucket's stop in `scratch`. Returns their number."""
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
    buckets = scratch.buckets[: bucket_count + 1]
    buckets[:] = 0
    for index in range(len(keys)):
        scratch.copied_keys[index], scratch.copied_rows[index] = keys[index], rows[index]
        buckets[shift_down(wrapping_add(keys[index], minus_lowest), shift) + 1] += 1
    for bucket in range(bucket_count):
        buckets[bucket + 1] += buckets[bucket]
    for index in range(len(keys)):
        key = scratch.copied_keys[index]
        bucket = shift_down(wrapping_add(key, minus_lowest), shift)
        place = buckets[bucket]
        buckets[bucket] += 1
        keys[place], rows[place] = key, scratch.copied_rows[index]
    return bucket_count


@helper
def sort_best_first(rows: Indices, scores: Floats, scratch: SortScratch) -> None:
    """Reorder `rows` by descending `scores[row]`. Equal scores keep their order."""
    keys, pending = scratch.keys[: len(rows)], scratch.pending
    in_order = True
    for index in range(len(rows)):
        keys[index] = descending_key(scores[rows[index]])
        in_order &= index == 0 or keys[index - 1] <= keys[index]
    if in_order:
        return
    pending[0], pending[1] = 0, len(rows)
    top = 2 if len(rows) > SHORT_RUN else 0
    while top:
        top -= 2
        first, stop = pending[top], pending[top + 1]
        bucket_first = 0
        for bucket in range(_distribute(keys[first:stop], rows[first:stop], scratch)):
            bucket_stop = scratch.buckets[bucket]
            if bucket_stop - bucket_first > SHORT_RUN:
                pending[top], pending[top + 1] = first + bucket_first, first + bucket_stop
                top += 2
            bucket_first = bucket_stop
    _insertion_sort(keys, rows)  # no row is now further than a short run from its place


def group_best_first(
    keys: Indices, group_count: int, scores: Floats, rows: Indices | None = None
) -> Groups:
    """As `group_by`, and then by descending score within each group."""
    sample = slice(None, None, len(keys) // SAMPLE_ROWS | 1)
    bands = 1
    if len(keys) > ROWS_PER_TASK and _largest_share(keys[sample]) * thread_count() > 1:
        # One group would keep the other threads waiting, so cut groups into bands of scores.
        bands, banded, sampled = BANDS, np.empty_like(keys), np.sort(scores[sample])
        cuts = sampled[np.arange(1, bands, dtype=np.int64) * len(sampled) // bands]
        parallel_map(
            lambda chunk: _add_bands(keys, scores, cuts, *chunk, banded), chunk_ranges(len(keys))
        )
        keys = banded
    groups = group_by(keys, group_count * bands, rows)
    starts = groups.starts

    def sort_chunk(chunk: tuple[int, int]) -> None:
        longest = np.diff(starts[chunk[0] : chunk[1] + 1]).max()
        _sort_groups(groups, *chunk, scores, sort_scratch(longest))

    longest_first = sorted(chunk_ranges(starts), key=lambda ends: starts[ends[0]] - starts[ends[1]])
    parallel_map(sort_chunk, longest_first)
    return Groups(groups.rows, starts[::bands].copy())


def _largest_share(keys: Indices) -> float:
    return np.bincount(keys[keys >= 0]).max(initial=0) / len(keys)


@kernel
def _add_bands(
    keys: Indices, scores: Floats, cuts: Floats, first: int, stop: int, banded: Indices
) -> None:
    for row in range(first, stop):
        band = 0
        for cut in range(BANDS - 1):
            band += scores[row] < cuts[cut]
        banded[row] = keys[row] * BANDS + band


@kernel
def _sort_groups(
    groups: Groups, first: int, stop: int, scores: Floats, scratch: SortScratch
) -> None:
    rows, starts = groups
    for group in range(first, stop):
        sort_best_first(rows[starts[group] : starts[group + 1]], scores, scratch)
