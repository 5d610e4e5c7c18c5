"""HOTA and Identity, which both start from how long each object and each track go together."""

from typing import NamedTuple

import numpy as np

from detmap.data.columns import Groups, group_by, number_distinct, offsets, renumber
from detmap.engine.assignment import NONE, SparseMatrix, assign, best_assignment
from detmap.native import Flags, FloatGrid, Floats, Indices, Ints, helper, kernel, parallel_map
from detmap.tracking.frames import (
    EPSILON,
    ID_BITS,
    Chunk,
    FrameRoom,
    FrameRows,
    frames_of,
    ids_in,
    overlaps_in,
    room_for,
)

LEVELS = 0.05 + np.arange(19, dtype=np.float64) * 0.05  # nine differ from k / 20 in the last bits
LEVEL_COUNT, HALF_LEVEL = len(LEVELS), 9
# The sums at each level, which add up over sequences. The last four are divided by the first.
LEVEL_SUMS = ("TP", "LocA", "AssA", "AssRe", "AssPr")
TP, LOCALISATION, ASSOCIATION, RECALL, PRECISION = range(len(LEVEL_SUMS))


class IdPairs(NamedTuple):
    """Each object and track that overlap in any frame."""

    object: Indices
    track: Indices
    potential: Floats  # the sum over frames of their share of the overlaps that either has
    together: Floats  # the frames in which they overlap by at least the threshold


class SumRoom(NamedTuple):
    """Scratch for `_find_shares`."""

    row_sums: Floats
    column_sums: Floats
    lanes: Floats
    left_sums: Floats  # a stack of the halves that are done
    right_lengths: Ints  # and of those that are to come


# ---- Pairs of ids --------------------------------------------------------------------------------


def pair_ids(
    chunks: list[Chunk], objects: FrameRows, tracks: FrameRows, threshold: float
) -> tuple[IdPairs, list[Indices]]:
    """Sum up each pair of ids, and give the pair of each chunk's entries."""

    def number_chunk(chunk: Chunk) -> tuple[Indices, Ints, Floats]:
        count, room = len(chunk.overlaps.weight), room_for(chunk, objects, tracks)
        keys, shares = np.empty(count, np.int64), np.empty(count)
        lengths = len(room.of_rows), len(room.of_columns), LANES, DEEPEST
        sums = SumRoom._make([*map(np.empty, lengths), np.empty(DEEPEST, np.int64)])
        _find_shares(chunk, objects, tracks, room, sums, keys, shares)
        codes, first_entries = number_distinct(keys)
        return codes, keys[first_entries], shares

    numbered = parallel_map(number_chunk, chunks, "pairing ids")
    keys = np.concatenate([np.empty(0, np.int64), *(own for _, own, _ in numbered)])
    numbers, firsts = number_distinct(keys)
    ids = (each.astype(np.int32) for each in np.divmod(keys[firsts], 1 << ID_BITS))
    pairs = IdPairs._make([*ids, *np.zeros((2, len(firsts)))])
    starts = offsets([len(own) for _, own, _ in numbered])
    for chunk, (codes, _, shares), start in zip(chunks, numbered, starts, strict=False):
        _add_to_pairs(chunk.overlaps.weight, shares, threshold, numbers[start:], codes, pairs)
    return pairs, [codes for codes, _, _ in numbered]


@kernel
def _find_shares(
    chunk: Chunk,
    objects: FrameRows,
    tracks: FrameRows,
    room: FrameRoom,
    sums: SumRoom,
    keys: Ints,
    shares: Floats,
) -> None:
    """Give each entry the key of its ids, and its share of its row and column together."""
    first_frame, stop_frame = frames_of(chunk)
    for frame in range(first_frame, stop_frame):
        overlaps, first = overlaps_in(chunk, frame), chunk.starts[frame - first_frame]
        object_ids, track_ids = ids_in(objects, tracks, frame)
        _sum_rows_and_columns(overlaps, len(object_ids), len(track_ids), room, sums)
        for entry in range(len(overlaps.weight)):
            row, column, overlap = (
                overlaps.row[entry],
                overlaps.column[entry],
                overlaps.weight[entry],
            )
            keys[first + entry] = object_ids[row] * (1 << ID_BITS) + track_ids[column]
            union = sums.column_sums[column] + sums.row_sums[row] - overlap
            shares[first + entry] = overlap / union if union > EPSILON else 0.0


@kernel
def _add_to_pairs(
    overlaps: Floats,
    shares: Floats,
    threshold: float,
    numbers: Indices,
    codes: Indices,
    pairs: IdPairs,
) -> None:
    """Add a chunk's entries to their pairs, in frame order, and renumber its `codes` as those."""
    for entry in range(len(codes)):
        pair = codes[entry] = numbers[codes[entry]]
        pairs.potential[pair] += shares[entry]
        pairs.together[pair] += overlaps[entry] >= threshold


# ---- Sums in NumPy's order -----------------------------------------------------------------------
#
# Where two assignments are equally good but for rounding, the last bit of a sum decides. NumPy adds
# down a matrix's columns in order. Along a row, or a lone column, it halves the numbers until a
# part is short, and deals that part's among eight sums. Zeros change none of these sums.

LANES, SHORT_PART, DEEPEST = 8, 128, 32


@helper
def _sum_rows_and_columns(
    overlaps: SparseMatrix, rows: int, columns: int, room: FrameRoom, sums: SumRoom
) -> None:
    count, first_entry, next_entry = len(overlaps.weight), room.of_rows, room.assignment.next_entry
    first_entry[:rows], sums.column_sums[:columns] = NONE, 0.0
    for entry in range(count):
        sums.column_sums[overlaps.column[entry]] += overlaps.weight[entry]
    for entry in range(count - 1, -1, -1):
        row = overlaps.row[entry]
        next_entry[entry], first_entry[row] = first_entry[row], entry
    for row in range(rows):
        sums.row_sums[row] = _sum_along(
            first_entry[row], next_entry, overlaps.column, overlaps.weight, columns, sums
        )
    if columns == 1 and count:
        for entry in range(count):
            next_entry[entry] = entry + 1 if entry + 1 < count else NONE
        sums.column_sums[0] = _sum_along(0, next_entry, overlaps.row, overlaps.weight, rows, sums)


@helper
def _sum_along(
    entry: int, next_entry: Indices, places: Indices, values: Floats, length: int, room: SumRoom
) -> float:
    """Add up `length` numbers, of which a list from `entry` has those that are not zero."""
    lanes, start, depth = room.lanes, 0, 0
    while True:
        while length > SHORT_PART:
            half = length // 2 // LANES * LANES
            room.right_lengths[depth], length, depth = length - half, half, depth + 1
        for lane in range(LANES):
            lanes[lane] = 0.0
        while entry != NONE and places[entry] < start + length // LANES * LANES:
            lanes[places[entry] & LANES - 1] += values[entry]
            entry = next_entry[entry]
        total = (lanes[0] + lanes[1]) + (lanes[2] + lanes[3])
        total += (lanes[4] + lanes[5]) + (lanes[6] + lanes[7])
        start += length
        while entry != NONE and places[entry] < start:
            total, entry = total + values[entry], next_entry[entry]
        while depth and not room.right_lengths[depth - 1]:
            total, depth = room.left_sums[depth - 1] + total, depth - 1
        if not depth:
            return total
        room.left_sums[depth - 1], length = total, room.right_lengths[depth - 1]
        room.right_lengths[depth - 1] = 0


# ---- HOTA ----------------------------------------------------------------------------------------


def alignments(pairs: IdPairs, object_boxes: Ints, track_boxes: Ints) -> Floats:
    """Give each pair's alignment: a Jaccard index over time, from the count of each id's boxes."""
    boxes = object_boxes[pairs.object] + track_boxes[pairs.track]
    return pairs.potential / (boxes - pairs.potential)


def match_chunk(
    chunk: Chunk, pair_of: Indices, alignment: Floats, objects: FrameRows, tracks: FrameRows
) -> tuple[Indices, Floats]:
    """Give the pair of ids and the overlap of each match that reaches the lowest level."""
    room = room_for(chunk, objects, tracks)
    most = int(tracks.starts[frames_of(chunk)[1]] - tracks.starts[chunk.first_frame])
    matched, overlaps = np.empty(most, np.int32), np.empty(most)
    count = _match_frames(chunk, pair_of, alignment, objects, tracks, room, matched, overlaps)
    return matched[:count], overlaps[:count]


@kernel
def _match_frames(
    chunk: Chunk,
    pair_of: Indices,
    alignment: Floats,
    objects: FrameRows,
    tracks: FrameRows,
    room: FrameRoom,
    matched: Indices,
    matched_overlaps: Floats,
) -> int:
    count, (first_frame, stop_frame) = 0, frames_of(chunk)
    for frame in range(first_frame, stop_frame):
        overlaps, pairs = overlaps_in(chunk, frame), pair_of[chunk.starts[frame - first_frame] :]
        weights = SparseMatrix(overlaps.row, overlaps.column, room.weights[: len(overlaps.row)])
        for entry in range(len(overlaps.row)):
            weights.weight[entry] = alignment[pairs[entry]] * overlaps.weight[entry]
        object_ids, track_ids = ids_in(objects, tracks, frame)
        assign(weights, len(object_ids), len(track_ids), True, room.assignment, room.chosen)
        for entry in range(len(overlaps.row)):
            if room.chosen[entry] and overlaps.weight[entry] >= LEVELS[0] - EPSILON:
                matched[count], matched_overlaps[count] = pairs[entry], overlaps.weight[entry]
                count += 1
    return count


class Couples(NamedTuple):
    """Pairs of an object and a track, with their matches and the count of each one's boxes."""

    matches: Groups
    sequence: Indices
    object_boxes: Ints
    track_boxes: Ints


def hota_sums(
    pairs: IdPairs,
    matched: Indices,
    overlaps: Floats,
    boxes: tuple[Ints, Ints],
    sequence_of_object: Indices,
    sequences: int,
) -> dict[str, np.ndarray]:
    """Give each sequence's `LEVEL_SUMS`, and AssA's sum without either kind of error.

    Under "right_ids", each matched box has its object's id. Under "right_boxes", only the matches
    at an overlap of a half are left on both sides.
    """

    def sums_of(couples: Couples) -> tuple[np.ndarray, Floats]:
        sums = np.zeros((sequences, len(LEVEL_SUMS) * LEVEL_COUNT))
        at_half = np.zeros(len(couples.sequence))
        _sum_levels(couples, overlaps, np.empty((2, LEVEL_COUNT)), sums, at_half)
        return sums.reshape(sequences, len(LEVEL_SUMS), LEVEL_COUNT), at_half

    sequence, by_pair = sequence_of_object[pairs.object], group_by(matched, len(pairs.object))
    sums, at_half = sums_of(
        Couples(by_pair, sequence, boxes[0][pairs.object], boxes[1][pairs.track])
    )
    by_object = group_by(renumber(matched, pairs.object), len(sequence_of_object))
    right_ids, _ = sums_of(
        Couples(by_object, sequence_of_object, boxes[0], np.diff(by_object.starts))
    )
    either = sum(np.bincount(ids, at_half)[ids] for ids in (pairs.object, pairs.track)) - at_half
    return {name: sums[:, at] for at, name in enumerate(LEVEL_SUMS)} | {
        "right_ids": right_ids[:, ASSOCIATION],
        "right_boxes": np.bincount(sequence, at_half**2 / np.maximum(either, 1), sequences),
    }


@kernel
def _sum_levels(
    couples: Couples, overlaps: Floats, by_last_level: FloatGrid, sums: FloatGrid, at_half: Floats
) -> None:
    rows, starts = couples.matches
    for couple in range(len(couples.sequence)):
        if starts[couple] == starts[couple + 1]:
            continue
        by_last_level[:] = 0.0
        for match in rows[starts[couple] : starts[couple + 1]]:
            overlap = overlaps[match]
            level = min(int(overlap * (LEVEL_COUNT + 1) + 1e-9), LEVEL_COUNT) - 1  # or one too high
            level -= overlap < LEVELS[level] - EPSILON
            by_last_level[TP, level] += 1
            by_last_level[LOCALISATION, level] += overlap
        own, count, total = sums[couples.sequence[couple]], 0.0, 0.0
        object_boxes, track_boxes = couples.object_boxes[couple], couples.track_boxes[couple]
        for level in range(LEVEL_COUNT - 1, -1, -1):
            count, total = (
                count + by_last_level[TP, level],
                total + by_last_level[LOCALISATION, level],
            )
            own[TP * LEVEL_COUNT + level] += count
            own[LOCALISATION * LEVEL_COUNT + level] += total
            own[ASSOCIATION * LEVEL_COUNT + level] += count**2 / (
                object_boxes + track_boxes - count
            )
            own[RECALL * LEVEL_COUNT + level] += count**2 / object_boxes
            own[PRECISION * LEVEL_COUNT + level] += count**2 / track_boxes
            if level == HALF_LEVEL:
                at_half[couple] = count


# ---- Identity ------------------------------------------------------------------------------------


def identified_boxes(pairs: IdPairs, objects: int, tracks: int) -> Ints:
    """Count each object's boxes that its own track covers, in the best pairing of ids."""
    together = SparseMatrix(pairs.object, pairs.track, pairs.together)
    chosen: Flags = best_assignment(together, objects, tracks, as_scipy=False)
    return np.bincount(pairs.object[chosen], pairs.together[chosen], objects).astype(np.int64)
