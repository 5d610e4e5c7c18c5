"""The one ranking stage: order each class's detections by score, and compute its curves."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from detmap.data.columns import (
    SortScratch,
    count_keys,
    descending_key,
    offsets,
    sort_by_keys,
    sort_scratch,
)
from detmap.engine.curves import (
    Curves,
    Integrator,
    Scope,
    SortedMatches,
    Tally,
    Tasks,
    compute_curves,
)
from detmap.engine.matching import NO_CAP, NOT_SCORED, BitLayout, Matches, Matching
from detmap.native import (
    Flags,
    Floats,
    IndexGrid,
    Indices,
    IntGrid,
    Ints,
    chunk_ranges,
    empty,
    helper,
    kernel,
    parallel_for,
    scratch,
)
from detmap.native.intrinsics import (
    WORD_BITS,
    as_word,
    bits_of_float,
    float_from_bits,
    leading_zeros,
    prefetch,
)
from detmap.native.threads import chunk_cuts
from detmap.protocols import Protocol

# ---- Bins ----------------------------------------------------------------------------------------
#
# A bin is a band of one class's scores. It is small enough to be sorted in cache, and even one
# class has enough of them for many cores.
#
# Stage one takes a stretch of the rows, just after they were matched, and writes it out by bin.
# Stage two takes a bin, and collects it from every stretch.
#
# Curves need less than the whole order. Most detections match nothing, and precision depends only
# on how many of those rank above each true positive. So only the others are sorted, and each false
# positive is looked up among them and counted there.

OBJECTS_PER_BIN = 512  # which bring about as many rows to sort
ROWS_PER_TASK = 1 << 13
ROWS_PER_BIN = 16  # in a task at least, so that a bin is collected in long runs
BLOCK_ROWS = 256
SAMPLED_SCORES = 1024
SCORE_CELLS = 1024  # equal ranges of keys, each of which lies in one band
SHARE_BITS = 16  # of a share of the sample, as a binary fraction
BUCKETS_PER_ROW = 4
LAST_KEY = 2**63 - 1
COUNT_BITS = 32  # two counts share a word, so that one addition serves both
WORDS_AT_ONCE = 2
COUNT_PAIRS = np.array([0, 1, 1 << COUNT_BITS, 1 | 1 << COUNT_BITS], np.int64)


class Order(NamedTuple):
    """The sorted rows, and for each tally the false positives left out just above each of them.

    If any were left out, each bin ends with a blank row, which counts those below its last.
    """

    ranked: SortedMatches
    false_before: IndexGrid


class Choice(NamedTuple):
    """Which rows to sort, and in which tallies to count the others. A tally is a size and a cap."""

    sorts_all: bool
    with_best: bool  # each class's best detection, whose score is that at recall 0, is sorted too
    size_bits: Ints  # per tally: the lowest bit of its size range
    caps: Ints
    first_bits: int  # the lowest bit of each size range
    first_size: int  # and all the bits of the first

    @classmethod
    def of(
        cls, bit_layout: BitLayout, tallies: Sequence[tuple[int, int]], with_best: bool = False
    ) -> "Choice":
        size_bits = [as_word(1 << size * bit_layout.per_word) for size, _ in tallies]
        return cls(
            sorts_all=False,
            with_best=with_best,
            size_bits=np.array(size_bits, np.int64),
            caps=np.array([cap for _, cap in tallies], np.int64),
            first_bits=bit_layout.first_of_each_size,
            first_size=(1 << bit_layout.per_word) - 1,
        )


class _MatchColumns(NamedTuple):
    """Columns of `Matches`."""

    tie_order: Indices  # the rows, in the order that breaks ties
    label: Indices
    scores: Floats
    rank_in_image: Indices
    hit: IntGrid
    ignored: IntGrid


class _Bands(NamedTuple):
    """A class's bins take equal shares of a sample of all the scores."""

    first_bins: Ints  # per class
    cells: Ints  # the lowest half key of the sample, and the shift from half keys to cells
    share_above: Indices  # per cell


class _Entries(NamedTuple):
    """The rows of each task, by bin. Within a bin, an entry's place is its order among ties."""

    cuts: Ints  # where each task's entries begin
    keys: Ints
    tags: Indices  # the row if it is to be sorted; if not, the inverse of a bit per tally
    starts: IndexGrid  # (tasks, bins and one more), after which lie the rows that count nowhere
    to_sort: IndexGrid  # how many of each bin


class _SplitScratch(NamedTuple):
    keys: Ints  # these three have an item for each row of a task
    tags: Indices
    bins: Indices
    block: IntGrid  # four rows of `BLOCK_ROWS`
    counts: Ints  # per bin
    best_scores: Floats  # per class


class _BinScratch(NamedTuple):
    sorting: SortScratch
    places: Indices  # of the entries to sort
    bucket_starts: Indices
    false_counts: Ints


def order_in_bins(
    matches: Matches, objects: Ints, choice: Choice | None, pending: Matching | None = None
) -> Order:
    """Sort the chosen rows, or all. `objects` counts each class's, and `pending` is run first."""
    choice = choice or Choice.of(matches.bit_layout, [])._replace(sorts_all=True)
    count, scores = len(matches.by_image.rows), matches.scores
    order = np.arange(count, dtype=np.int32) if matches.ties_by_row else matches.by_image.rows
    columns = matches.label, scores, matches.rank_in_image, matches.hit, matches.ignored
    detections = _MatchColumns(order, *columns)
    bands = _Bands(
        offsets(1 + objects // OBJECTS_PER_BIN),
        np.empty(2, np.int64),
        np.empty(SCORE_CELLS, np.int32),
    )
    _choose_bands(scores, bands)
    bin_count = int(bands.first_bins[-1])
    if pending and matches.ties_by_row:  # its tasks' rows are not in the order of ties
        pending.run()
        pending = None
    task_rows = max(ROWS_PER_TASK, ROWS_PER_BIN * bin_count)
    cuts = pending.cuts if pending else np.array([*range(0, count, task_rows), count], np.int64)
    tables = empty((2, len(cuts) - 1, bin_count + 1), np.int32)
    entries = _Entries(cuts, empty(count, np.int64), empty(count, np.int32), *tables)
    longest = np.diff(cuts).max(initial=0)
    room = _SplitScratch(
        keys=scratch(longest, np.int64),
        tags=scratch(longest, np.int32),
        bins=scratch(longest, np.int32),
        block=scratch((4, BLOCK_ROWS), np.int64),
        counts=scratch(bin_count + 1, np.int64),
        best_scores=scratch(len(objects) * choice.with_best),
    )
    split = partial(_split_by_bin, detections, choice, bands, entries, room)
    if pending:
        pending.run(split)
    else:
        parallel_for(len(cuts) - 1, split, label="ranking")
    return _sort_bins(detections, choice, bands, entries)


def _sort_bins(
    detections: _MatchColumns, choice: Choice, bands: _Bands, entries: _Entries
) -> Order:
    counts = entries.to_sort[:, :-1].sum(axis=0, dtype=np.int64)
    bin_starts = offsets(counts + (len(choice.caps) > 0))
    total, largest = int(bin_starts[-1]), int(counts.max(initial=0))
    ranked = SortedMatches(
        bin_starts[bands.first_bins],
        *empty((2, total), np.int32),
        *empty((2, len(detections.hit), total), np.int64),
    )
    order = Order(ranked, empty((len(choice.caps), total), np.int32))
    searched = largest if len(choice.caps) else 0
    room = _BinScratch(
        sorting=sort_scratch(largest + 1),
        places=scratch(largest + 1, np.int32),
        bucket_starts=scratch(BUCKETS_PER_ROW * searched + 3, np.int32),
        false_counts=scratch((searched + 1) * _words_for(len(choice.caps)), np.int64),
    )
    step = partial(_sort_bin, detections, entries, bin_starts, order, room)
    parallel_for(len(counts), step, label="ranking")
    return order


@helper
def _shift_for(span: int, cells: int) -> int:
    """Give the shift that brings distances of up to `span` below the number of cells."""
    return WORD_BITS - leading_zeros(span // cells)


@helper
def _cell(key: int, lowest_half: int, shift: int, last: int) -> int:
    """Find the cell of a score's key. Keys are halved, so that their difference cannot overflow."""
    return min(max((key >> 1) - lowest_half, 0) >> shift, last)


@kernel
def _choose_bands(scores: Floats, bands: _Bands) -> None:
    step = len(scores) // SAMPLED_SCORES | 1  # an odd step does not pick one row of each image
    lowest, highest, sampled = LAST_KEY >> 1, ~(LAST_KEY >> 1), 0
    for row in range(0, len(scores), step):
        half = descending_key(scores[row]) >> 1
        lowest, highest, sampled = min(lowest, half), max(highest, half), sampled + 1
    shift = _shift_for(highest - lowest, SCORE_CELLS) if sampled else 0
    bands.cells[0], bands.cells[1] = lowest, shift
    shares = bands.share_above
    shares[:] = 0
    for row in range(0, len(scores), step):
        shares[_cell(descending_key(scores[row]), lowest, shift, SCORE_CELLS - 1)] += 1
    above = 0
    for cell in range(SCORE_CELLS):
        shares[cell], above = (above << SHARE_BITS) // (sampled + 1), above + shares[cell]


@helper
def _tag_block(
    detections: _MatchColumns, choice: Choice, rows: Indices, room: _SplitScratch, tags: Indices
) -> None:
    """Tag a block's rows.

    Those that are true anywhere, or ignored at only some thresholds, will be sorted.
    """
    ranks, ignored, differences, bits = room.block[0], room.block[1], room.block[2], room.block[3]
    first_bits, first_size = choice.first_bits, choice.first_size
    for index in range(len(rows)):
        row = rows[index]
        ranks[index], ignored[index] = detections.rank_in_image[row], detections.ignored[0, row]
        differences[index] = detections.hit[0, row]
    for index in range(len(rows)):
        # Within a size range, each bit is compared with the next.
        changes = (ignored[index] ^ ignored[index] >> 1) & first_bits * (first_size >> 1)
        differences[index], bits[index] = differences[index] | changes | choice.sorts_all, 0
    for word in range(1, len(detections.hit)):
        for index in range(len(rows)):
            changes = (
                detections.ignored[word, rows[index]] ^ ignored[index]
            ) & first_bits * first_size
            differences[index] |= changes | detections.hit[word, rows[index]]
    for tally in range(len(choice.caps)):
        cap, size_bit, bit = choice.caps[tally], choice.size_bits[tally], 1 << tally
        for index in range(len(rows)):
            is_under_cap = (ranks[index] < cap) & (ranks[index] > NOT_SCORED)
            bits[index] |= bit if is_under_cap & (ignored[index] & size_bit == 0) else 0
    for index in range(len(rows)):
        row, counted = rows[index], ~bits[index]
        tags[index] = row if differences[index] else counted
    for index in range(len(rows) if choice.with_best else 0):
        label, score = detections.label[rows[index]], detections.scores[rows[index]]
        if score > room.best_scores[label] and ranks[index] != NOT_SCORED:
            room.best_scores[label], tags[index] = score, rows[index]


@helper
def _place_block(
    detections: _MatchColumns,
    bands: _Bands,
    rows: Indices,
    tags: Indices,
    keys: Ints,
    bins: Indices,
) -> None:
    """Find the key and the bin of each row. One that counts nowhere goes after the last bin."""
    lowest, shift, no_bin = (
        bands.cells[0],
        bands.cells[1],
        bands.first_bins[len(bands.first_bins) - 1],
    )
    for index in range(len(rows)):
        keys[index] = bits_of_float(detections.scores[rows[index]])
    for index in range(len(rows)):
        key = keys[index] = descending_key(float_from_bits(keys[index]))
        bins[index] = _cell(key, lowest, shift, SCORE_CELLS - 1)
    for index in range(len(rows)):
        label, share = detections.label[rows[index]], bands.share_above[bins[index]]
        first_bin, stop_bin = bands.first_bins[label], bands.first_bins[label + 1]
        bins[index] = first_bin + (share * (stop_bin - first_bin) >> SHARE_BITS)
    for index in range(len(rows)):
        bins[index] = no_bin if tags[index] == ~0 else bins[index]


@kernel
def _split_by_bin(
    detections: _MatchColumns,
    choice: Choice,
    bands: _Bands,
    entries: _Entries,
    room: _SplitScratch,
    task: int,
) -> None:
    """Stage one: a counting sort of one task's rows."""
    first, stop = entries.cuts[task], entries.cuts[task + 1]
    rows, keys, tags, bins = detections.tie_order[first:stop], room.keys, room.tags, room.bins
    room.best_scores[:] = -np.inf
    for block in range(0, len(rows), BLOCK_ROWS):
        own = rows[block : block + BLOCK_ROWS]
        _tag_block(detections, choice, own, room, tags[block:])
        _place_block(detections, bands, own, tags[block:], keys[block:], bins[block:])
    counts = room.counts
    counts[:] = 0
    for index in range(len(rows)):
        prefetch(entries.keys, first + index)
        prefetch(entries.tags, first + index)
        counts[bins[index]] += COUNT_PAIRS[1 + 2 * (tags[index] >= 0)]
    total = first
    for bin_ in range(len(counts)):
        entries.starts[task, bin_], entries.to_sort[task, bin_] = total, counts[bin_] >> COUNT_BITS
        counts[bin_], total = total, total + (counts[bin_] & ~(-1 << COUNT_BITS))
    for index in range(len(rows)):
        bin_ = bins[index]
        bins[index], counts[bin_] = counts[bin_], counts[bin_] + 1
    for index in range(len(rows)):
        place = bins[index]
        entries.keys[place], entries.tags[place] = keys[index], tags[index]


@helper
def _collect(entries: _Entries, bin_: int, keys: Ints, places: Indices) -> int:
    """List the entries of a bin that are to be sorted, and give how many there are."""
    starts, count = entries.starts, 0
    for task in range(len(starts)):  # so that the cache misses overlap
        prefetch(entries.keys, starts[task, bin_])
        prefetch(entries.keys, starts[task, bin_ + 1] - 1)
        prefetch(entries.tags, starts[task, bin_])
    for task in range(len(starts)):
        for place in range(starts[task, bin_], starts[task, bin_ + 1]):
            keys[count], places[count] = entries.keys[place], place
            count += entries.tags[place] >= 0
    return count


@helper
def _is_above(room: _BinScratch, position: int, key: int, place: int) -> bool:
    """Tell whether the sorted row at a position ranks above an entry."""
    sorted_key = room.sorting.keys[position]
    return (sorted_key < key) | ((sorted_key == key) & (room.places[position] < place))


@helper
def _search(room: _BinScratch, low: int, high: int, key: int, place: int) -> int:
    """Find where an entry would stand among the sorted rows from `low` to `high`."""
    while low < high:
        middle = (low + high) >> 1
        is_above = _is_above(room, middle, key, place)
        low, high = (middle + 1 if is_above else low), (high if is_above else middle)
    return low


@helper
def _count_false(entries: _Entries, bin_: int, count: int, words: int, room: _BinScratch) -> None:
    """Count each unsorted entry just above the sorted row that follows it.

    A table of buckets narrows the search, most often to one row, which takes no branch.
    """
    keys, last = room.sorting.keys, BUCKETS_PER_ROW * count
    lowest = keys[0] >> 1 if count else 0
    shift = _shift_for((keys[count - 1] >> 1) - lowest, last) if count else 0
    keys[count], bucket_starts = LAST_KEY, room.bucket_starts[: last + 2]
    bucket_starts[:], room.false_counts[: (count + 1) * words] = 0, 0
    for position in range(count):
        bucket_starts[_cell(keys[position], lowest, shift, last) + 1] = position + 1
    above = 0
    for bucket in range(len(bucket_starts)):
        above = bucket_starts[bucket] = max(above, bucket_starts[bucket])
    for task in range(len(entries.starts)):
        for place in range(entries.starts[task, bin_], entries.starts[task, bin_ + 1]):
            key = entries.keys[place]
            bucket = _cell(key, lowest, shift, last)
            position = bucket_starts[bucket]
            position += _is_above(room, position, key, place)
            if _is_above(room, position, key, place):
                position = _search(room, position, bucket_starts[bucket + 1], key, place)
            entries.keys[place] = position * words  # its key is needed no longer
    for word in range(0, words, WORDS_AT_ONCE):
        counts = room.false_counts[word:]
        for task in range(len(entries.starts)):
            for place in range(entries.starts[task, bin_], entries.starts[task, bin_ + 1]):
                at, bits = entries.keys[place], max(~entries.tags[place], 0) >> 2 * word
                first_pair, second_pair = counts[at], counts[at + 1]
                counts[at] = first_pair + COUNT_PAIRS[bits & 3]
                counts[at + 1] = second_pair + COUNT_PAIRS[bits >> 2 & 3]


@helper
def _words_for(tallies: int) -> int:
    return WORDS_AT_ONCE * ((tallies + 2 * WORDS_AT_ONCE - 1) // (2 * WORDS_AT_ONCE))


@kernel
def _sort_bin(
    detections: _MatchColumns,
    entries: _Entries,
    bin_starts: Ints,
    order: Order,
    room: _BinScratch,
    bin_: int,
) -> None:
    """Stage two."""
    count = _collect(entries, bin_, room.sorting.keys, room.places)
    sort_by_keys(room.places[:count], room.sorting)
    ranked, first = order.ranked, bin_starts[bin_]
    rows = ranked.rows[first : first + count]
    for position in range(count):
        rows[position] = entries.tags[room.places[position]]
    for position in range(count):
        rank = detections.rank_in_image[rows[position]]
        ranked.rank_in_image[first + position] = NO_CAP if rank == NOT_SCORED else rank
    for word in range(len(ranked.hit)):
        for position in range(count):
            ranked.hit[word, first + position] = detections.hit[word, rows[position]]
            ranked.ignored[word, first + position] = detections.ignored[word, rows[position]]
    if len(order.false_before) == 0:
        return
    blank, words = first + count, _words_for(len(order.false_before))
    ranked.rows[blank], ranked.rank_in_image[blank] = 0, NO_CAP
    ranked.hit[:, blank], ranked.ignored[:, blank] = 0, 0
    _count_false(entries, bin_, count, words, room)
    for tally in range(len(order.false_before)):
        for position in range(count + 1):
            pair = room.false_counts[position * words + tally // 2]
            order.false_before[tally, first + position] = pair >> COUNT_BITS * (tally % 2)


# ---- The ranking ---------------------------------------------------------------------------------

SAMPLES_AT_ONCE = 1 << 20  # 8 MB
SPECS_AT_ONCE = 16
TASK_COST = 1 << 12  # in ranked detections


class CurveSpec(NamedTuple):
    """Which precision-recall curves to compute."""

    size: int  # index of the size range
    cap: int | None
    with_precision: bool = True
    with_scores: bool = False
    with_samples: bool = True  # False gives AP without the far larger precision at each level


class TpFp(NamedTuple):
    """The true and false positives at one threshold and size range, by class, best first."""

    starts: Ints
    rows: Indices
    is_tp: Flags


class Ranking:
    """Detections in ranking order. One sort serves every threshold, size range and cap.

    Given unsorted `Matches`, it sorts them all only if `ranked` is asked for.
    """

    def __init__(
        self, protocol: Protocol, ranked: SortedMatches | Matches, scores: Floats, objects: IntGrid
    ):
        self.protocol, self.bit_layout = protocol, BitLayout.of(protocol)
        self.scores = scores  # by detection row
        self.objects = objects  # (size ranges, classes): the number of objects that recall counts
        self._matches = ranked
        self.detections = (  # per class
            count_keys(ranked.label, objects.shape[1])
            if isinstance(ranked, Matches)
            else np.diff(ranked.starts)
        )

    @property
    def ranked(self) -> SortedMatches:
        if isinstance(self._matches, Matches):
            self._matches = order_in_bins(self._matches, self.objects[0], None).ranked
        return self._matches

    def curves(self, specs: Sequence[CurveSpec]) -> list[Curves]:
        """Give the curves of several specs, on all threads."""
        return list(self._curves(specs, len(specs) or 1))

    def curves_in_turn(
        self, specs: Sequence[CurveSpec], pending: Matching | None = None
    ) -> Iterator[Curves]:
        """Give `curves`, computed a few specs at a time if there are many classes.

        `pending` is the matching behind this ranking, if it has yet to run. It then runs together
        with the ranking's first stage, when the first curves are asked for.
        """
        per_class = self.bit_layout.threshold_count * len(self.protocol.recall_levels)
        at_once = SAMPLES_AT_ONCE // (per_class * len(self.detections) + 1) or 1
        return self._curves(specs, at_once, pending)

    def _curves(
        self, specs: Sequence[CurveSpec], at_once: int, pending: Matching | None = None
    ) -> Iterator[Curves]:
        for first, stop in chunk_ranges(len(specs), SPECS_AT_ONCE):
            batch = specs[first:stop]
            ranked, scopes = self.order_for(batch, None if first else pending)
            for start, end in chunk_ranges(len(batch), at_once):
                yield from self.curves_from(ranked, batch[start:end], scopes[start:end])

    def order_for(
        self, specs: Sequence[CurveSpec], pending: Matching | None = None
    ) -> tuple[SortedMatches, list[Scope]]:
        """Sort as much as up to `SPECS_AT_ONCE` specs need. Recall needs no false positives."""
        none = np.empty(0, np.int32)
        scopes = [
            Scope(spec.size, _cap(spec), self.bit_layout, spec.with_precision, none)
            for spec in specs
        ]
        if not isinstance(self._matches, Matches):
            return self._matches, scopes
        wanted = [index for index, spec in enumerate(specs) if spec.with_precision]
        choice = Choice.of(
            self.bit_layout,
            [(scopes[index].size, scopes[index].cap) for index in wanted],
            with_best=any(spec.with_scores for spec in specs),
        )
        order = order_in_bins(self._matches, self.objects[0], choice, pending)
        for index, false_before in zip(wanted, order.false_before, strict=True):
            scopes[index] = scopes[index]._replace(false_before=false_before)
        return order.ranked, scopes

    def curves_from(
        self, ranked: SortedMatches, specs: Sequence[CurveSpec], scopes: Sequence[Scope]
    ) -> list[Curves]:
        """Compute curves from what `order_for` gave."""
        curves, integrator = [self._blank(spec) for spec in specs], Integrator.of(self.protocol)
        # A sample of a curve costs about an eighth as much as a detection.
        cost_per_class = self.bit_layout.threshold_count * len(integrator.levels) // 8
        costs = ranked.starts + cost_per_class * np.arange(len(ranked.starts), dtype=np.int64)
        cuts, most_objects = chunk_cuts(costs, TASK_COST), self.objects.max(initial=0)
        with_scores = any(spec.with_scores for spec in specs)
        tally = Tally.blank(
            self.bit_layout.per_word, most_objects, integrator, scratch, with_scores
        )
        steps = [
            partial(
                compute_curves,
                *(ranked, self.scores, self.objects[scope.size], scope, integrator, tally),
                *(offsets(each.defined), each, Tasks(cuts, len(specs), index)),
            )
            for index, (scope, each) in enumerate(zip(scopes, curves, strict=True))
        ]
        parallel_for((len(cuts) - 1) * len(specs), *steps, label="ranking")
        return curves

    def _blank(self, spec: CurveSpec) -> Curves:
        defined = self.objects[spec.size] > 0
        blank = Curves.blank(self.protocol, defined, spec.with_precision, spec.with_scores)
        if spec.with_samples:
            return blank
        return blank._replace(precision=blank.precision[:, :0].copy())

    def narrowed(self, thresholds: Sequence[int]) -> "Ranking":
        """Give the first size range at a few thresholds, each given by its index."""
        protocol, ranked = self.protocol, self.ranked
        ious = tuple(protocol.iou_thresholds[threshold] for threshold in thresholds)
        protocol = replace(protocol, iou_thresholds=ious, size_ranges=protocol.size_ranges[:1])
        hit, ignored = (
            BitLayout.of(protocol).pack([self.bit_layout.read(words, at, 0) for at in thresholds])
            for words in (ranked.hit, ranked.ignored)
        )
        ranked = ranked._replace(hit=hit, ignored=ignored)
        return Ranking(protocol, ranked, self.scores, self.objects[:1])

    def tp_fp(self, threshold: int = 0, size: int = 0, cap: int | None = None) -> TpFp:
        """The detections that count at one threshold and size range, each given by its index."""
        ranked = self.ranked
        counts = ~self.bit_layout.read(ranked.ignored, threshold, size)
        positions = np.flatnonzero(counts if cap is None else counts & (ranked.rank_in_image < cap))
        is_tp = self.bit_layout.read(ranked.hit, threshold, size)[positions]
        return TpFp(positions.searchsorted(ranked.starts), ranked.rows[positions], is_tp)


def count_objects(labels: Indices, counted: Iterable[Flags], class_count: int) -> IntGrid:
    """Count the objects that recall needs, per size range and class."""
    labels, by_size = np.ascontiguousarray(labels, np.int32), [*map(np.ascontiguousarray, counted)]
    counts = np.zeros((len(by_size), class_count), np.int64)
    for flags, size_counts in zip(by_size, counts, strict=True):
        _count_flagged(labels, flags, size_counts)
    return counts


@kernel
def _count_flagged(labels: Indices, flags: Flags, counts: Ints) -> None:
    for row in range(len(flags)):
        counts[labels[row]] += flags[row]


def rank(matches: Matches, objects: IntGrid, protocol: Protocol) -> Ranking:
    """Order by class and score. Ties keep the order of the rows, or of `matches.by_image.rows`."""
    return Ranking(protocol, matches, matches.scores, objects)


def _cap(spec: CurveSpec) -> int:
    return min(spec.cap or NO_CAP, NO_CAP)
