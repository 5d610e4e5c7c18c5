"""Read a whole array of records, a chunk to a thread.

A thread guesses where its chunk's first record starts. Chunks are then accepted in order, each
only if it starts where the one before it stopped; otherwise that stretch is read again. So a
wrong guess, such as a brace inside a string, costs time and nothing else.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from detmap.data.columns import Ragged, copy_spans, offsets
from detmap.native import Bytes, Ints, parallel_map_in_order
from detmap.parsing.scanner.numbers import PADDING
from detmap.parsing.scanner.records import (
    ABSENT,
    ARRAY_CLOSED,
    INTEGER,
    RAW,
    TEXT,
    ChunkColumns,
    Schema,
    guess_record_start,
    read_records,
)
from detmap.parsing.scanner.source import Source
from detmap.parsing.scanner.syntax import INVALID, fault

CHUNK_BYTES = 1 << 21
LOOK_BEHIND = 256
OVERHANG = 1 << 15  # for the record that straddles a chunk's end; doubled if that is too little
SHORTEST_LIKELY_RECORD = 48


class Field(NamedTuple):
    """One key's values in all the records."""

    states: Bytes  # ABSENT, READ or RAW
    values: np.ndarray  # meaningful where READ
    raw: Ragged  # the JSON text of the RAW values, in order


class _Chunk(NamedTuple):
    first: int  # where reading began, in the file
    stop: int
    window_start: int
    window: Bytes
    slot: int
    columns: ChunkColumns
    status: int


def blank_values(kind: int, count: int) -> np.ndarray:
    """Memory is not taken until it is written, so a key that never occurs is free."""
    shape = (count, kind - TEXT) if kind >= TEXT else (count,)
    return np.empty(shape, np.int64 if kind == INTEGER else np.float64)


def read_fields(
    source: Source, first: int, kinds: Mapping[str, int], in_array: bool
) -> tuple[dict[str, Field], int]:
    """The fields of the records from byte `first` on, and the position after the last."""
    stream = _Stream(source, first, kinds, in_array)
    chunks = -(-(source.size - first) // CHUNK_BYTES)
    parallel_map_in_order(stream.guess_chunk, stream.accept_up_to, chunks, "reading")
    if in_array and not stream.is_closed:
        raise source.error(fault(source.size, INVALID))
    return stream.fields(), stream.position


class _RawText:
    """One key's RAW values. Masks and poses are most of their files, so each is copied once."""

    def __init__(self) -> None:
        self._bytes, self._size = np.empty(0, np.uint8), 0
        self._starts = [np.zeros(1, np.int64)]

    def extend(
        self, window: Bytes, firsts: Ints, stops: Ints, capacity_for: Callable[[int], int]
    ) -> None:
        starts = offsets(stops - firsts) + self._size
        if (size := int(starts[-1])) > len(self._bytes):
            grown = np.empty(capacity_for(size), np.uint8)
            grown[: self._size] = self._bytes[: self._size]
            self._bytes = grown
        copy_spans(window, np.ascontiguousarray(firsts), starts, self._bytes)
        self._starts.append(starts[1:])
        self._size = size

    def rows(self) -> Ragged:
        return Ragged(self._bytes[: self._size], np.concatenate(self._starts))


class _Stream:
    def __init__(self, source: Source, first: int, kinds: Mapping[str, int], in_array: bool):
        self.position, self.is_closed = first, False
        self._source, self._first, self._in_array = source, first, in_array
        self._kinds, self._schema = kinds, Schema.of(kinds)
        self._shortest_record = max(SHORTEST_LIKELY_RECORD, 2 * (max(kinds.values()) - TEXT))
        self._buffers: dict[int, tuple[Bytes, ChunkColumns]] = {}
        self._count = 0
        self._states = np.zeros((len(kinds), 0), np.uint8)
        self._values = [blank_values(kind, 0) for kind in kinds.values()]
        self._raw = [_RawText() for _ in kinds]

    def guess_chunk(self, index: int, slot: int) -> _Chunk:
        start = self._first + index * CHUNK_BYTES
        stop = min(start + CHUNK_BYTES, self._source.size)
        return self._read(start, stop, OVERHANG, slot, is_guess=index > 0)

    def accept_up_to(self, chunk: _Chunk) -> bool:
        """Append every record that starts before the chunk's end. False once there are no more."""
        overhang = OVERHANG
        while self.position < chunk.stop and not self.is_closed:
            if chunk.first != self.position:
                chunk = self._read(self.position, chunk.stop, overhang, chunk.slot, is_guess=False)
            if chunk.status < 0:
                if not self._source.is_cut_short(chunk.status, chunk.window_start, chunk.window):
                    raise self._source.error(chunk.status, chunk.window_start)
                overhang *= 2
            self.position = chunk.window_start + int(chunk.columns.progress[1])
            self.is_closed = chunk.status == ARRAY_CLOSED
            self._append(chunk)
            chunk = chunk._replace(first=-1)
        return not self.is_closed

    def fields(self) -> dict[str, Field]:
        columns = zip(self._kinds, self._states, self._values, self._raw, strict=True)
        return {
            key: Field(states[: self._count], values[: self._count], raw.rows())
            for key, states, values, raw in columns
        }

    def _read(self, start: int, stop: int, overhang: int, slot: int, is_guess: bool) -> _Chunk:
        if slot not in self._buffers:
            size = min(CHUNK_BYTES, self._source.size)
            self._buffers[slot] = (
                np.empty(LOOK_BEHIND + size + OVERHANG + PADDING, np.uint8),
                ChunkColumns.blank(self._kinds.values(), size // self._shortest_record + 1),
            )
        buffer, columns = self._buffers[slot]
        origin = max(start - LOOK_BEHIND, 0) if is_guess else start
        window = self._source.window(origin, stop + overhang, buffer)
        first = guess_record_start(window, start - origin, stop - origin) if is_guess else 0
        status = read_records(window, first, stop - origin, self._in_array, self._schema, columns)
        return _Chunk(origin + first, stop, origin, window, slot, columns, status)

    def _append(self, chunk: _Chunk) -> None:
        columns, count = chunk.columns, int(chunk.columns.progress[0])
        rows = slice(self._count, self._count + count)
        if rows.stop > self._states.shape[1]:
            self._grow(rows.stop)
        states = columns.states[:, :count]
        for field, highest in enumerate(states.max(axis=1, initial=ABSENT).tolist()):
            if highest == ABSENT:
                continue
            self._states[field, rows] = states[field]
            target = self._values[field][rows].reshape(-1).view(np.int64)
            target[:] = columns.values[field, : len(target)]
            if highest == RAW:
                spans = columns.raw_spans[field, : 2 * count].reshape(-1, 2)[states[field] == RAW]
                self._raw[field].extend(chunk.window, spans[:, 0], spans[:, 1], self._capacity_for)
        self._count = rows.stop

    def _capacity_for(self, needed: int) -> int:
        """Enough for the rest of the file at the density so far, with some to spare."""
        share_read = (self.position - self._first) / (self._source.size - self._first)
        return needed if self.is_closed else int(needed / share_read * 1.2) + 1

    def _grow(self, needed: int) -> None:
        capacity = self._capacity_for(needed)
        states = np.zeros((len(self._kinds), capacity), np.uint8)
        for field, kind in enumerate(self._kinds.values()):
            values = blank_values(kind, capacity)
            if self._states[field].any():
                states[field, : self._count] = self._states[field, : self._count]
                values[: self._count] = self._values[field][: self._count]
            self._values[field] = values
        self._states = states
