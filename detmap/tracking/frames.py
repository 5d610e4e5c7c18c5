"""Both sides frame by frame, with the pairs that overlap, and without the boxes that are pardoned.

An object is one true identity, and a track is one of the tracker's. Each has a box per frame. A
frame here is one class's part of a video's frame, and frames run by class, video and time. No id
belongs to two classes or videos, so the kernels need not know where one ends.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from detmap.data import Dataset, Table
from detmap.data.columns import group_by, number_distinct, renumber
from detmap.engine.assignment import (
    NONE,
    AssignmentRoom,
    SparseMatrix,
    assign,
    assignment_room,
    entries_between,
)
from detmap.geometry import ANY_OVERLAP, PairFinder, geometry, queue_between
from detmap.native import (
    Bytes,
    Flags,
    FloatGrid,
    Floats,
    Indices,
    Ints,
    empty,
    helper,
    kernel,
    parallel_for_rows,
    parallel_map,
    rows_of_task,
)
from detmap.native.threads import chunk_ranges
from detmap.protocols import Protocol

EPSILON = 2.0**-52  # TrackEval's allowance at a threshold
PARDON_OVERLAP = 0.5
BOXES_PER_CHUNK = 1 << 13
ID_BITS = 32  # a key holds two numbers, the second in these

# What a labelled box is. The last three are not counted. A distractor pardons the tracked box that
# it is paired with, and a bystander only competes for that box. A region pardons any inside it.
COUNTED, BYSTANDER, DISTRACTOR, REGION = range(4)
UNPAIRED, PAIRED, PARDONED = range(3)


class FrameRows(NamedTuple):
    """One side's table rows by frame, in the file's order. Frame `f` is `starts[f]:stops[f]`."""

    rows: Indices
    ids: Indices  # of those rows, numbered densely. NONE between a stop and the next start.
    starts: Ints
    stops: Ints


class Identities(NamedTuple):
    """One side's dense ids."""

    sequence: Indices  # one class in one video
    stated: Indices  # the id as it was read


class Chunk(NamedTuple):
    """The overlaps of some frames. Rows and columns are places within each frame."""

    first_frame: int
    starts: Ints  # each frame's first entry
    overlaps: SparseMatrix  # a row per object and a column per track, listed column by column


class FrameRoom(NamedTuple):
    """Scratch for the frames of one chunk."""

    weights: Floats  # by entry
    chosen: Flags
    of_rows: Indices
    of_columns: Indices
    assignment: AssignmentRoom


def by_frame(frame: Indices, stated: Indices, sequence_of: Indices) -> tuple[FrameRows, Identities]:
    """Group a side's rows by their frames, and number the ids of each sequence apart."""
    rows, starts = group_by(frame, len(sequence_of))
    sequence = renumber(frame, sequence_of)
    keys = np.left_shift(sequence, ID_BITS, dtype=np.int64, out=empty(len(frame), np.int64))
    keys += stated
    ids, first_rows = number_distinct(keys)
    identities = Identities(sequence[first_rows], stated[first_rows])
    return FrameRows(rows, renumber(rows, ids), starts, starts[1:].copy()), identities


def repeated_row(side: FrameRows, identities: Identities) -> int | None:
    """Find a table row whose id an earlier box of its frame has too."""
    last_frame = np.full(len(identities.stated), NONE, np.int32)
    row = _find_repeat(side, identities.stated, last_frame)
    return None if row == NONE else row


@kernel
def _find_repeat(side: FrameRows, stated: Indices, last_frame: Indices) -> int:
    for frame in range(len(side.stops)):
        for at in range(side.starts[frame], side.stops[frame]):
            if last_frame[side.ids[at]] == frame and stated[side.ids[at]] != NONE:
                return side.rows[at]
            last_frame[side.ids[at]] = frame
    return NONE


def frame_room(
    objects: FrameRows, tracks: FrameRows, first: int, stop: int, entries: int
) -> FrameRoom:
    """Make scratch for the frames from `first` to `stop`, of which none has more entries."""
    rows, columns = (
        int(np.diff(each.starts[first : stop + 1]).max()) for each in (objects, tracks)
    )
    return FrameRoom(
        weights=np.empty(entries),
        chosen=np.empty(entries, bool),
        of_rows=np.empty(rows, np.int32),
        of_columns=np.empty(columns, np.int32),
        assignment=assignment_room(rows, columns, entries),
    )


def room_for(chunk: Chunk, objects: FrameRows, tracks: FrameRows) -> FrameRoom:
    return frame_room(objects, tracks, *frames_of(chunk), int(np.diff(chunk.starts).max()))


@helper
def ids_in(objects: FrameRows, tracks: FrameRows, frame: int) -> tuple[Indices, Indices]:
    """Give the ids of a frame's rows and of its columns."""
    object_ids = objects.ids[objects.starts[frame] : objects.stops[frame]]
    return object_ids, tracks.ids[tracks.starts[frame] : tracks.stops[frame]]


@helper
def overlaps_in(chunk: Chunk, frame: int) -> SparseMatrix:
    own = frame - chunk.first_frame
    return entries_between(chunk.overlaps, chunk.starts[own], chunk.starts[own + 1])


@helper
def frames_of(chunk: Chunk) -> tuple[int, int]:
    """Give a chunk's first frame, and the one after its last."""
    return chunk.first_frame, chunk.first_frame + len(chunk.starts) - 1


# ---- Pairs and pardons ---------------------------------------------------------------------------


def find_overlaps(
    dataset: Dataset, roles: Bytes, objects: FrameRows, tracks: FrameRows
) -> list[Chunk]:
    """Find every overlap, and take the boxes that are not counted out of both sides, in place."""
    corners = Protocol("tracking", box_format="xyxy")  # TrackEval takes areas from the corners
    finder = PairFinder(_with_corners(dataset), corners, by_detection_area=roles == REGION)
    has_one_class = len(dataset.classes.ids) == 1  # then a chunk can find its own queue at once
    queue = None if has_one_class else finder.queue(tracks.rows)
    object_places, track_places = (empty(len(side.rows), np.int32) for side in (objects, tracks))
    screen = partial(_screen, objects, tracks, roles, object_places, track_places)

    def find_chunk(frames: tuple[int, int]) -> Chunk:
        first, stop = frames
        ends = tracks.starts[first], tracks.starts[stop]
        own = (
            queue_between(queue, *ends) if queue else finder.queue(tracks.rows[slice(*ends)], True)
        )
        none = np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0)
        columns = zip(none, *finder.pairs(own, ANY_OVERLAP), strict=True)
        track_rows, object_rows, overlap = map(np.concatenate, columns)
        pairs = SparseMatrix(object_rows, track_rows, overlap)
        chunk = Chunk(first, np.zeros(stop - first + 1, np.int64), pairs)
        screen(chunk, frame_room(objects, tracks, first, stop, len(overlap)))
        return chunk._replace(overlaps=entries_between(pairs, 0, chunk.starts[-1]))

    return parallel_map(find_chunk, chunk_ranges(tracks.starts, BOXES_PER_CHUNK), "overlaps")


def _with_corners(dataset: Dataset) -> Dataset:
    def converted(table: Table) -> Table:
        is_sized = table.box_format == "xywh"
        boxes, corners = table.boxes_as("xywh" if is_sized else "xyxy"), empty(table.boxes.shape)
        parallel_for_rows(len(table), partial(_find_corners, boxes, is_sized, corners))
        return replace(table, boxes=corners, box_format="xyxy")

    if not geometry(dataset.iou_type).is_box:
        return dataset
    return replace(
        dataset, objects=converted(dataset.objects), detections=converted(dataset.detections)
    )


@kernel
def _find_corners(boxes: FloatGrid, is_sized: bool, corners: FloatGrid, task: int) -> None:
    """Copy boxes as corners. One with next to no area loses its width, so it overlaps nothing."""
    first, stop = rows_of_task(task, len(boxes))
    for row in range(first, stop):
        left, top, right, bottom = boxes[row, 0], boxes[row, 1], boxes[row, 2], boxes[row, 3]
        if is_sized:
            right, bottom = left + right, top + bottom
        is_speck = right > left and bottom > top and (right - left) * (bottom - top) <= EPSILON
        corners[row, 0], corners[row, 1] = left, top
        corners[row, 2], corners[row, 3] = left if is_speck else right, bottom


@kernel
def _screen(
    objects: FrameRows,
    tracks: FrameRows,
    roles: Bytes,
    object_places: Indices,
    track_places: Indices,
    chunk: Chunk,
    room: FrameRoom,
) -> None:
    """Turn a chunk's pairs of table rows into the matrices of the boxes that count."""
    pairs, (first_frame, stop_frame) = chunk.overlaps, frames_of(chunk)
    for at in range(objects.starts[first_frame], objects.starts[stop_frame]):
        object_places[objects.rows[at]] = at
    for at in range(tracks.starts[first_frame], tracks.starts[stop_frame]):
        track_places[tracks.rows[at]] = at
    stop = kept = 0
    for frame in range(first_frame, stop_frame):
        first = stop
        while stop < len(pairs.row) and track_places[pairs.column[stop]] < tracks.stops[frame]:
            pairs.row[stop] = object_places[pairs.row[stop]] - objects.starts[frame]
            pairs.column[stop] = track_places[pairs.column[stop]] - tracks.starts[frame]
            stop += 1
        object_ids, track_ids = ids_in(objects, tracks, frame)
        rows, columns = room.of_rows[: len(object_ids)], room.of_columns[: len(track_ids)]
        for row in range(len(rows)):
            rows[row] = roles[objects.rows[objects.starts[frame] + row]]
        _pardon(entries_between(pairs, first, stop), rows, columns, room)
        _keep_between(objects, frame, rows, COUNTED, COUNTED)
        _keep_between(tracks, frame, columns, UNPAIRED, PAIRED)
        for entry in range(first, stop):
            pairs.row[kept], pairs.column[kept] = (
                rows[pairs.row[entry]],
                columns[pairs.column[entry]],
            )
            pairs.weight[kept] = pairs.weight[entry]
            kept += (pairs.row[kept] != NONE) & (pairs.column[kept] != NONE)
        chunk.starts[frame - first_frame + 1] = kept


@helper
def _pardon(overlaps: SparseMatrix, roles: Indices, states: Indices, room: FrameRoom) -> None:
    """Find the state of each tracked box of a frame, from the role of each labelled one."""
    states[:] = UNPAIRED
    count, may_pardon = len(overlaps.weight), False
    for entry in range(count):
        role, overlap = roles[overlaps.row[entry]], overlaps.weight[entry]
        is_enough = overlap >= PARDON_OVERLAP - EPSILON
        room.weights[entry] = overlap * (is_enough & (role != REGION))
        may_pardon |= is_enough & (role >= DISTRACTOR)
    if not may_pardon:
        return
    weights = SparseMatrix(overlaps.row, overlaps.column, room.weights[:count])
    assign(weights, len(roles), len(states), True, room.assignment, room.chosen)
    for entry in range(count):
        role, column = roles[overlaps.row[entry]], overlaps.column[entry]
        if room.chosen[entry]:
            states[column] = PARDONED if role == DISTRACTOR else PAIRED
        elif role == REGION and states[column] == UNPAIRED:
            states[column] = PARDONED * (overlaps.weight[entry] > PARDON_OVERLAP + EPSILON)


@helper
def _keep_between(side: FrameRows, frame: int, states: Indices, lowest: int, highest: int) -> None:
    """Keep a frame's boxes in these states. Each state becomes the box's new place, or NONE."""
    first, kept = side.starts[frame], 0
    for place in range(len(states)):
        is_kept = lowest <= states[place] <= highest
        side.rows[first + kept], side.ids[first + kept] = (
            side.rows[first + place],
            side.ids[first + place],
        )
        states[place] = kept if is_kept else NONE
        kept += is_kept
    side.ids[first + kept : first + len(states)] = NONE
    side.stops[frame] = first + kept
