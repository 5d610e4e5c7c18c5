"""Read a whole array of records into fields.

`chunks` does the work, on all threads, until it needs something that a kernel cannot give: more
room in an output, a larger window, or an error. It then halts, and is started again from there.
"""

import functools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from detmap.data.columns import Ragged
from detmap.native import Bytes, empty, parallel_for
from detmap.native.arguments import array_address
from detmap.native.loops import STATE, new_board
from detmap.native.system import sleeper
from detmap.native.threads import thread_count
from detmap.native.vectors import LANES
from detmap.parsing.scanner import chunks
from detmap.parsing.scanner.chunks import (
    ADDRESS,
    CAPACITY,
    NEEDED,
    PARTS,
    RAW_STOPS,
    RAW_TEXT,
    STATES,
    USED,
    VALUES,
)
from detmap.parsing.scanner.numbers import PADDING
from detmap.parsing.scanner.records import REPORT_ENTRIES, Schema, numbers_in
from detmap.parsing.scanner.source import Source
from detmap.parsing.scanner.syntax import INVALID, fault
from detmap.parsing.scanner.template import INTEGER, TEXT, Workspace

CHUNK_BYTES = 1 << 18  # with its columns, it stays in a core's own cache
OVERHANG = 1 << 13  # for the record that straddles a chunk's end; it grows if that is too little
SLOTS_PER_THREAD = 3  # so that a fast core need not wait for one that is three times as slow
SHORTEST_LIKELY_RECORD = 48
SAMPLE_BYTES = 1 << 14
FIRST_TEXT_BYTES = 1 << 19
# The room in an output, over what the rest of the file would need at the density so far.
SPARE_ROWS, SPARE_TEXT = 1.15, 1.5
PART_TYPES = {STATES: np.uint8, VALUES: np.int64, RAW_TEXT: np.uint8, RAW_STOPS: np.int64}


class Field(NamedTuple):
    """One key's values in all the records."""

    states: Bytes  # ABSENT, READ or RAW
    values: np.ndarray  # meaningful where READ
    raw: Ragged  # the JSON text of the RAW values, in order


def blank_values(kind: int, count: int) -> np.ndarray:
    """Memory is not taken until it is written, so a key that never occurs is free."""
    shape = (count, kind - TEXT) if kind >= TEXT else (count,)
    return np.empty(shape, np.int64 if kind == INTEGER else np.float64)


class _Outputs:
    """The arrays of all fields, and the table by which the kernel finds and fills them."""

    def __init__(self, kinds: Mapping[str, int], rows: int, text_bytes: int) -> None:
        self._kinds = kinds
        self._arrays: list[np.ndarray] = []
        for kind in kinds.values():
            is_text = kind == TEXT
            capacities = rows, rows * numbers_in(kind), text_bytes * is_text, rows * is_text + 1
            self._arrays += map(empty, capacities, PART_TYPES.values())
            self._arrays[-1][0] = 0  # where the first text starts
        self.table = np.array(
            [(array_address(array), len(array), 0, 0) for array in self._arrays], np.int64
        )
        self.table[RAW_STOPS::PARTS, USED] = 1

    def grow(self, done: int, length: int) -> None:
        """Make room in each output that would run out, going by `done` of `length` bytes."""
        for index, row in enumerate(self.table):
            old, likely = self._arrays[index], int(row[NEEDED]) * length / done
            if row[NEEDED] > 1 and likely > len(old):
                is_text = index % PARTS == RAW_TEXT
                room = min(likely * SPARE_TEXT, length) if is_text else likely * SPARE_ROWS
                new = self._arrays[index] = empty(int(room) + 1, old.dtype)
                new[: row[USED]] = old[: row[USED]]
                row[ADDRESS], row[CAPACITY] = array_address(new), len(new)

    def fields(self) -> dict[str, Field]:
        used = self.table[:, USED].tolist()
        arrays = [array[:count] for array, count in zip(self._arrays, used, strict=True)]
        fields = {}
        for first, (key, kind) in zip(range(0, len(used), PARTS), self._kinds.items(), strict=True):
            states, values, text, starts = arrays[first : first + PARTS]
            like = blank_values(kind, 0)
            values = values.view(like.dtype).reshape(len(states), *like.shape[1:])
            fields[key] = Field(states, values, Ragged(text, starts))
        return fields


def read_fields(
    source: Source, first: int, kinds: Mapping[str, int], in_array: bool
) -> tuple[dict[str, Field], int]:
    """The fields of the records from byte `first` on, and the position after the last."""
    length, sample = source.size - first, source.read(first, first + SAMPLE_BYTES)
    rows = int((sample.count(b"{") + 1) * SPARE_ROWS * length / max(len(sample), 1))
    rows = min(rows, length // _shortest_record(kinds) + 1)
    outputs = _Outputs(kinds, rows, min(FIRST_TEXT_BYTES, length))
    schema, position, overhang = Schema.of(kinds), first, OVERHANG
    while position < source.size:
        stream = _stream(source, position, overhang, in_array, outputs)
        _read_chunks(stream, schema, kinds, outputs)
        position, status = stream.shared[[chunks.POSITION, chunks.LAST_STATUS]].tolist()
        if stream.board[STATE] == chunks.CLOSED:
            return outputs.fields(), position
        if stream.board[STATE] == chunks.NEEDS_ROOM:
            outputs.grow(min(position + stream.chunk_bytes - first, length), length)
        elif stream.board[STATE] == chunks.STUCK:
            stop = stream.first + (int(stream.shared[chunks.TURN]) + 1) * stream.chunk_bytes
            window = source.window(position, stop + overhang)
            if status == chunks.UNREADABLE:
                raise source.read_error()
            if not source.is_cut_short(status, position, window):
                raise source.error(status, position)
            overhang *= 4
    if in_array:
        raise source.error(fault(source.size, INVALID))
    return outputs.fields(), position


def _shortest_record(kinds: Mapping[str, int]) -> int:
    return max(SHORTEST_LIKELY_RECORD, 2 * (max(kinds.values()) - TEXT))


def _stream(
    source: Source, first: int, overhang: int, in_array: bool, outputs: _Outputs
) -> chunks.Stream:
    chunk_bytes = min(max(CHUNK_BYTES, 2 * overhang), source.size - first)
    shared = np.zeros(chunks.SHARED_ENTRIES, np.int64)
    shared[chunks.POSITION] = first
    return chunks.Stream(
        file=source.file,
        sleeper=sleeper(),
        size=source.size,
        first=first,
        chunk_bytes=chunk_bytes,
        overhang=min(overhang, source.size - first),
        in_array=in_array,
        outputs=outputs.table,
        slot_of=np.full(-(-(source.size - first) // chunk_bytes) + 1, chunks.NO_SLOT, np.int64),
        shared=shared,
        board=new_board(),
    )


def _read_chunks(
    stream: chunks.Stream, schema: Schema, kinds: Mapping[str, int], outputs: _Outputs
) -> None:
    chunk_count, widths = len(stream.slot_of) - 1, [*map(numbers_in, kinds.values())]
    count, fields = min(SLOTS_PER_THREAD * thread_count(), chunk_count), len(kinds)
    rows = min(stream.chunk_bytes, CHUNK_BYTES) // _shortest_record(kinds) + 1 + LANES
    window_bytes = chunks.LOOK_BEHIND + stream.chunk_bytes + stream.overhang + PADDING
    slots = chunks.Slots(
        in_use=np.zeros(count, np.int64),
        windows=empty((count, window_bytes), np.uint8),
        reports=np.empty((count, REPORT_ENTRIES), np.int64),
        sizes=np.empty((count, PARTS * fields), np.int64),
        places=np.empty((count, PARTS * fields), np.int64),
        states=empty((count, fields, rows), np.uint8),
        values=empty((count, sum(widths) * rows), np.int64),
        raw_spans=empty((count, fields, 2 * rows), np.int64),
        states_seen=np.empty((count, fields), np.uint8),
    )
    step = functools.partial(chunks.read_chunk, stream, schema, slots, Workspace.for_widths(widths))
    parallel_for(chunk_count, step, label="reading", board=stream.board, owner=outputs)
