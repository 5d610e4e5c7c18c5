"""A ranking in which only the detections that matched something are sorted.

Most detections match nothing. Precision depends only on how many of those rank above each true
positive, so each is looked up among the sorted ones and counted there. That is several times
quicker than sorting them all, and gives the same curves.
"""

from typing import Annotated, NamedTuple, TypeAlias

import numpy as np

from detmap.data.sorting import descending_key, group_best_first
from detmap.engine.matching import Matches
from detmap.engine.matching.filtering import NOT_SCORED
from detmap.native import Flags, Floats, Indices, IntGrid, Ints, array_of, helper, kernel
from detmap.native.intrinsics import WORD_BITS, leading_zeros, unsigned_less
from detmap.native.threads import even_ranges, parallel_map

CountGrid: TypeAlias = Annotated[np.ndarray, array_of(np.int32, 2)]
CountCube: TypeAlias = Annotated[np.ndarray, array_of(np.int32, 3)]

BUCKETS_PER_ROW = 2
BLOCK_ROWS = 512
# The columns of `_Index.classes`.
LOWEST_KEY, SHIFT, FIRST_BUCKET, LAST_BUCKET, CLASS_FIELDS = range(5)


class _Detections(NamedTuple):
    """Columns of `Matches`."""

    tie_order: Indices  # the rows, in the order that breaks ties
    label: Indices
    scores: Floats
    rank_in_image: Indices
    hit: IntGrid
    ignored: IntGrid


class _Chosen(NamedTuple):
    """The detections to sort."""

    places: Indices  # in the tie order
    labels: Indices
    scores: Floats


class _Index(NamedTuple):
    """The sorted detections, with a table per class that narrows a search to one bucket of keys."""

    starts: Ints  # per class
    keys: Ints
    places: Indices  # in the tie order
    classes: IntGrid
    bucket_starts: Indices


class _Block(NamedTuple):
    """Scratch for some unsorted detections."""

    places: Indices
    low: Indices  # each stands above the sorted row `high`, and below those before `low`
    high: Indices
    undecided: Indices  # the entries whose `low` and `high` differ


class SparseRanking:
    """`rows` are the sorted detections, by class and best first, and `starts` their classes'."""

    def __init__(self, matches: Matches, class_count: int, with_best: bool) -> None:
        """`with_best` also sorts each class's best detection, whose score is that at recall 0."""
        order = matches.by_image.rows
        order = np.arange(len(order), dtype=np.int32) if matches.ties_by_row else order
        self._detections = detections = _Detections(
            order,
            matches.label,
            matches.scores,
            matches.rank_in_image,
            matches.hit,
            matches.ignored,
        )
        self._is_sorted = is_sorted = np.empty(len(order), bool)
        layout = matches.bit_layout
        first_bits, size_bits = layout.first_of_each_size, int(layout.of_each_size()[0])

        def choose(chunk: tuple[int, int]) -> tuple[Indices, Indices, Floats]:
            best = np.full(class_count, -np.inf if with_best else np.inf)
            size = chunk[1] - chunk[0]
            chosen = _Chosen(np.empty(size, np.int32), np.empty(size, np.int32), np.empty(size))
            count = _choose(detections, *chunk, first_bits, size_bits, best, is_sorted, chosen)
            return chosen.places[:count], chosen.labels[:count], chosen.scores[:count]

        parts = parallel_map(choose, even_ranges(len(order), is_heavy=True) or [(0, 0)])
        places, labels, scores = map(np.concatenate, zip(*parts, strict=True))
        ranked, self.starts = group_best_first(labels, class_count, scores)
        self._index = _Index(
            starts=self.starts,
            keys=np.empty(len(places), np.int64),
            places=np.empty_like(places),
            classes=np.empty((class_count, CLASS_FIELDS), np.int64),
            bucket_starts=np.empty(BUCKETS_PER_ROW * (len(places) + class_count), np.int32),
        )
        _build_index(ranked, places, scores, self._index)
        self.rows = order.take(self._index.places)

    def count_false(self, size_bits: Ints, caps: Ints) -> CountCube:
        """The unsorted false positives, for some size ranges (each as its lowest bit) and caps.

        The result is (parts to add up, gaps, size ranges). Each class has a gap just above each of
        its sorted rows and one below the last, so its gaps start at `starts[label] + label`.
        """
        total, gaps = len(self._is_sorted), len(self.rows) + len(self.starts) - 1
        chunks = even_ranges(total if len(caps) else 0, gaps, is_heavy=True)
        counts = np.empty((len(chunks), gaps, len(caps)), np.int32)
        arguments = self._detections, self._is_sorted, self._index, size_bits, caps

        def count(part: int) -> None:
            scratch = _Block(*np.empty((len(_Block._fields), BLOCK_ROWS), np.int32))
            _count_false(*arguments, *chunks[part], scratch, counts[part])

        parallel_map(count, range(len(chunks)))
        return counts


@kernel
def _choose(
    detections: _Detections,
    first: int,
    stop: int,
    first_bits: int,
    size_bits: int,
    best_scores: Floats,
    is_sorted: Flags,
    chosen: _Chosen,
) -> int:
    """List the detections that are true anywhere, or are ignored at only some thresholds."""
    count, used_bits = 0, first_bits * size_bits
    for place in range(first, stop):
        row = detections.tie_order[place]
        same_at_all_thresholds = (detections.ignored[0, row] & first_bits) * size_bits
        differences = 0
        for word in range(len(detections.hit)):
            ignored = detections.ignored[word, row] & used_bits
            differences |= detections.hit[word, row] | (ignored ^ same_at_all_thresholds)
        label, score = detections.label[row], detections.scores[row]
        if score > best_scores[label] and detections.rank_in_image[row] != NOT_SCORED:
            best_scores[label], differences = score, 1
        is_sorted[place] = differences != 0
        chosen.places[count], chosen.labels[count], chosen.scores[count] = place, label, score
        count += differences != 0
    return count


@helper
def _bucket(key: int, classes: IntGrid, label: int) -> int:
    """Keys are halved, so that their difference cannot overflow."""
    distance = max((key >> 1) - (classes[label, LOWEST_KEY] >> 1), 0)
    bucket = classes[label, FIRST_BUCKET] + (distance >> classes[label, SHIFT])
    return min(bucket, classes[label, LAST_BUCKET])


@kernel
def _build_index(ranked: Indices, places: Indices, scores: Floats, index: _Index) -> None:
    starts, keys, sorted_places, classes, bucket_starts = index
    for position in range(len(ranked)):
        keys[position] = descending_key(scores[ranked[position]])
        sorted_places[position] = places[ranked[position]]
    bucket_starts[:] = 0
    for label in range(len(classes)):
        first, stop = starts[label], starts[label + 1]
        lowest, highest = (keys[first], keys[stop - 1]) if first < stop else (0, 0)
        buckets, first_bucket = (
            BUCKETS_PER_ROW * (stop - first) + 1,
            BUCKETS_PER_ROW * (first + label),
        )
        classes[label, LOWEST_KEY] = lowest
        classes[label, SHIFT] = WORD_BITS - leading_zeros(
            ((highest >> 1) - (lowest >> 1)) // buckets
        )
        classes[label, FIRST_BUCKET] = first_bucket
        classes[label, LAST_BUCKET] = first_bucket + buckets - 1
        for position in range(first, stop):
            bucket_starts[_bucket(keys[position], classes, label) + 1] += 1
    running = 0
    for bucket in range(len(bucket_starts)):
        running += bucket_starts[bucket]
        bucket_starts[bucket] = running


@helper
def _search(index: _Index, low: int, high: int, key: int, place: int) -> int:
    """Where a detection would stand among the sorted rows from `low` to `high`."""
    while low < high:
        middle = (low + high) >> 1
        is_above = index.keys[middle] < key
        if index.keys[middle] == key:
            is_above = index.places[middle] < place
        low, high = (middle + 1 if is_above else low), (high if is_above else middle)
    return low


@helper
def _locate(detections: _Detections, index: _Index, block: _Block, count: int) -> None:
    """Leave in `block.low` where each detection would stand among the sorted rows."""
    undecided = 0
    for entry in range(count):
        row = detections.tie_order[block.places[entry]]
        key = descending_key(detections.scores[row])
        bucket = _bucket(key, index.classes, detections.label[row])
        low, high = index.bucket_starts[bucket], index.bucket_starts[bucket + 1]
        block.low[entry], block.high[entry], block.undecided[undecided] = low, high, entry
        undecided += low < high
    for entry in block.undecided[:undecided]:
        place = block.places[entry]
        key = descending_key(detections.scores[detections.tie_order[place]])
        block.low[entry] = _search(index, block.low[entry], block.high[entry], key, place)


@kernel
def _count_false(
    detections: _Detections,
    is_sorted: Flags,
    index: _Index,
    size_bits: Ints,
    caps: Ints,
    first: int,
    stop: int,
    block: _Block,
    counts: CountGrid,
) -> None:
    """Each step is a loop over a block with few branches, so that its cache misses overlap."""
    counts[:, :] = 0
    for block_start in range(first, stop, BLOCK_ROWS):
        count = 0
        for place in range(block_start, min(block_start + BLOCK_ROWS, stop)):
            block.places[count] = place
            count += not is_sorted[place]
        _locate(detections, index, block, count)
        for entry in range(count):
            row = detections.tie_order[block.places[entry]]
            rank, ignored = detections.rank_in_image[row], detections.ignored[0, row]
            gap = block.low[entry] + detections.label[row]
            for column in range(len(caps)):
                is_under_cap = unsigned_less(rank, caps[column])  # which `NOT_SCORED` is not
                counts[gap, column] += is_under_cap & (ignored & size_bits[column] == 0)
