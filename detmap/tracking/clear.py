"""CLEAR's matching, frame after frame, which cuts each object's life into runs.

In a run, an object is either followed by one track without a break, or not found. MOTA's counts,
the events and the timeline all come from the runs.
"""

from typing import NamedTuple

import numpy as np

from detmap.engine.assignment import NONE, SparseMatrix, assign
from detmap.native import Flags, Floats, Indices, Ints, helper, kernel
from detmap.tracking.frames import (
    EPSILON,
    Chunk,
    FrameRoom,
    FrameRows,
    frames_of,
    ids_in,
    overlaps_in,
    room_for,
)

KEEPING_BONUS = 1000.0  # for a pair that was matched in the previous frame
RUN_COUNT, PREVIOUS_FRAME = range(2)
NEVER = -2  # a frame that is not the previous one, even at the start


class Runs(NamedTuple):
    """Runs in the order in which they start. Their ends are rows of the two sides' tables."""

    object: Indices
    track: Indices  # NONE where the object is not found, as are that run's track rows
    length: Indices  # in boxes
    first_object_row: Indices
    last_object_row: Indices
    first_track_row: Indices
    last_track_row: Indices
    earlier: Indices  # the object's last run before this one that has a track, or NONE
    is_break: Flags  # it has a track, and does not follow straight on from the earlier run

    def switches(self) -> Flags:
        """Flag the runs whose track is another than that of the earlier run."""
        has_tracks = (self.track != NONE) & (self.earlier != NONE)
        return has_tracks & (self.track != self.track[self.earlier])


class Memory(NamedTuple):
    """What is known of each object so far."""

    run: Indices  # its latest
    found_run: Indices  # its latest that has a track
    track: Indices  # that run's
    labelled_in: Indices  # the latest frame
    found_in: Indices
    overlap: Floats  # summed over its matches
    state: Ints  # of the whole pass


def find_runs(
    chunks: list[Chunk], objects: FrameRows, tracks: FrameRows, count: int, threshold: float
) -> tuple[Runs, Floats]:
    """Give the runs of `count` objects, and the summed overlap of each one's matches."""
    most = len(objects.rows)
    runs = Runs._make([*(np.empty(most, np.int32) for _ in Runs._fields[1:]), np.empty(most, bool)])
    memory = Memory._make(
        [*np.full((5, count), NONE, np.int32), np.zeros(count), np.array([0, NEVER], np.int64)]
    )
    for chunk in chunks:
        _follow(chunk, objects, tracks, threshold, room_for(chunk, objects, tracks), memory, runs)
    return Runs._make(each[: memory.state[RUN_COUNT]].copy() for each in runs), memory.overlap


@kernel
def _follow(
    chunk: Chunk,
    objects: FrameRows,
    tracks: FrameRows,
    threshold: float,
    room: FrameRoom,
    memory: Memory,
    runs: Runs,
) -> None:
    first_frame, stop_frame = frames_of(chunk)
    for frame in range(first_frame, stop_frame):
        object_ids, track_ids = ids_in(objects, tracks, frame)
        _match(overlaps_in(chunk, frame), object_ids, track_ids, threshold, room, memory)
        for row in range(len(object_ids)):
            column, track, track_row = room.of_rows[row], NONE, NONE
            if column != NONE:
                track, track_row = track_ids[column], tracks.rows[tracks.starts[frame] + column]
            run = _run_for(object_ids[row], track, frame, memory, runs)
            object_row = objects.rows[objects.starts[frame] + row]
            if not runs.length[run]:
                runs.first_object_row[run], runs.first_track_row[run] = object_row, track_row
            runs.last_object_row[run], runs.last_track_row[run] = object_row, track_row
            runs.length[run] += 1
        if len(object_ids) and len(track_ids):  # TrackEval passes over any other frame
            memory.state[PREVIOUS_FRAME] = frame


@helper
def _match(
    overlaps: SparseMatrix,
    object_ids: Indices,
    track_ids: Indices,
    threshold: float,
    room: FrameRoom,
    memory: Memory,
) -> None:
    """Put each row's matched column, or NONE, in `room.of_rows`."""
    count, previous = len(overlaps.weight), memory.state[PREVIOUS_FRAME]
    for entry in range(count):
        own, overlap = object_ids[overlaps.row[entry]], overlaps.weight[entry]
        is_kept = (memory.found_in[own] == previous) & (
            memory.track[own] == track_ids[overlaps.column[entry]]
        )
        room.weights[entry] = (KEEPING_BONUS * is_kept + overlap) * (overlap >= threshold - EPSILON)
    weights = SparseMatrix(overlaps.row, overlaps.column, room.weights[:count])
    assign(weights, len(object_ids), len(track_ids), True, room.assignment, room.chosen)
    room.of_rows[: len(object_ids)] = NONE
    for entry in range(count):
        if room.chosen[entry]:
            room.of_rows[overlaps.row[entry]] = overlaps.column[entry]
            memory.overlap[object_ids[overlaps.row[entry]]] += overlaps.weight[entry]


@helper
def _run_for(own: int, track: int, frame: int, memory: Memory, runs: Runs) -> int:
    """Give the run that an object's box in this frame belongs to, which may be a new one."""
    run, is_found = memory.run[own], track != NONE
    if is_found:
        follows_on = memory.found_in[own] == memory.state[PREVIOUS_FRAME]
    else:
        follows_on = memory.labelled_in[own] == frame - 1
    if run == NONE or not follows_on or runs.track[run] != track:
        run = memory.run[own] = memory.state[RUN_COUNT]
        memory.state[RUN_COUNT] += 1
        runs.object[run], runs.track[run], runs.length[run] = own, track, 0
        runs.earlier[run] = memory.found_run[own]
        runs.is_break[run] = is_found and not follows_on and memory.found_run[own] != NONE
    memory.labelled_in[own] = frame
    if is_found:
        memory.found_run[own], memory.track[own], memory.found_in[own] = run, track, frame
    return run
