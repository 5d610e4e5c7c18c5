"""Read a whole array of records, a chunk to a thread.

A thread guesses where its chunk's first record starts. Chunks are then accepted in order, each
only if it starts where the one before it stopped; otherwise that stretch is read again. So a
wrong guess, such as a brace inside a string, costs time and nothing else. Accepting a chunk only
reserves its rows: the copying into them is again done on all threads.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from detmap.data.columns import Ragged, copy_spans, offsets
from detmap.native import Bytes, IntGrid, parallel_map_in_order
from detmap.parsing.scanner.keys import Schema
from detmap.parsing.scanner.numbers import PADDING
from detmap.parsing.scanner.records import (
    ARRAY_CLOSED,
    FIRST_POSITION,
    INTEGER,
    NEXT_POSITION,
    RAW,
    READ,
    RECORDS_READ,
    TEXT,
    ChunkColumns,
    read_records,
)
from detmap.parsing.scanner.source import Source
from detmap.parsing.scanner.syntax import INVALID, fault

CHUNK_BYTES = 1 << 21
LOOK_BEHIND = 256
OVERHANG = 1 << 15  # for the record that straddles a chunk's end; doubled if that is too little
SHORTEST_LIKELY_RECORD = 48
SPARE_CAPACITY = 1.2  # over what the rest of the file would need at the density so far


class Field(NamedTuple):
    """One key's values in all the records."""

    states: Bytes  # ABSENT, READ or RAW
    values: np.ndarray  # meaningful where READ
    raw: Ragged  # the JSON text of the RAW values, in order


class _Chunk:
    """One thread's buffers, and what it last read into them. Positions are in the file."""

    def __init__(self, buffer: Bytes, columns: ChunkColumns) -> None:
        self.buffer = self.window = buffer
        self.columns = columns
        self.window_start = self.stop = self.first = self.next = self.count = self.status = 0
        self.copies: list[Callable[[], object]] = []  # into the places that it has reserved


class _GrowingArray:
    """An array whose last axis is reserved in order, a stretch at a time, and filled in any order.

    If it outgrows its capacity, the earlier stretches stay where they are until `joined` is called,
    since other threads may still be filling them.
    """

    def __init__(self, dtype: type, *outer_shape: int) -> None:
        self._array: np.ndarray = np.empty((*outer_shape, 0), dtype)
        self._outgrown: list[tuple[np.ndarray, int]] = []  # each with where it starts
        self._first = 0

    def reserve(self, first: int, stop: int, growth: float) -> np.ndarray:
        """The stretch from `first` to `stop`. The final length is likely `growth` times `stop`."""
        old = self._array
        if stop > old.shape[-1]:
            self._outgrown.append((old[..., self._first : first], self._first))
            self._array = np.empty((*old.shape[:-1], int(stop * growth)), old.dtype)
            self._first = first
        return self._array[..., first:stop]

    def joined(self, length: int) -> np.ndarray:
        self.reserve(length, length, 1)
        while self._outgrown:
            stretch, first = self._outgrown.pop()
            self._array[..., first : first + stretch.shape[-1]] = stretch
        return self._array[..., :length]


class _FieldBuilder:
    def __init__(self, kind: int) -> None:
        self._kind, self.width = kind, 1 if kind < TEXT else kind - TEXT
        self.values, self.text = _GrowingArray(np.int64), _GrowingArray(np.uint8)
        self.text_starts = [np.zeros(1, np.int64)]

    @property
    def text_size(self) -> int:
        return int(self.text_starts[-1][-1])

    def field(self, states: Bytes) -> Field:
        like = blank_values(self._kind, 0)
        values = self.values.joined(len(states) * self.width).view(like.dtype)
        raw = Ragged(self.text.joined(self.text_size), np.concatenate(self.text_starts))
        return Field(states, values.reshape(len(states), *like.shape[1:]), raw)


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
    parallel_map_in_order(stream.guess, stream.accept, chunks, "reading", stream.store)
    if in_array and not stream.is_closed:
        raise source.error(fault(source.size, INVALID))
    return stream.fields(), stream.position


class _Stream:
    def __init__(self, source: Source, first: int, kinds: Mapping[str, int], in_array: bool):
        self.position, self.is_closed = first, False
        self._source, self._first, self._in_array = source, first, in_array
        self._kinds, self._schema = kinds, Schema.of(kinds)
        self._builders = [_FieldBuilder(kind) for kind in kinds.values()]
        self._states = _GrowingArray(np.uint8, len(kinds))
        self._spare_chunks: list[_Chunk] = []
        self._count = 0

    def guess(self, index: int) -> _Chunk:
        chunk, start = self._spare_chunk(), self._first + index * CHUNK_BYTES
        chunk.stop = min(start + CHUNK_BYTES, self._source.size)
        self._read(chunk, start, min(LOOK_BEHIND, start) if index else 0, OVERHANG)
        return chunk

    def accept(self, chunk: _Chunk) -> bool:
        """Take every record that starts before the chunk's end. False once there are no more."""
        overhang, is_usable = OVERHANG, chunk.first == self.position
        while self.position < chunk.stop and not self.is_closed:
            if not is_usable:
                self._copy(chunk)
                self._read(chunk, self.position, 0, overhang)
            if chunk.status < 0:
                if not self._source.is_cut_short(chunk.status, chunk.window_start, chunk.window):
                    raise self._source.error(chunk.status, chunk.window_start)
                overhang *= 2
            self.position, self.is_closed = chunk.next, chunk.status == ARRAY_CLOSED
            self._reserve(chunk)
            is_usable = False
        return not self.is_closed

    def store(self, chunk: _Chunk) -> None:
        self._copy(chunk)
        self._spare_chunks.append(chunk)

    def fields(self) -> dict[str, Field]:
        self._spare_chunks.clear()
        fields = zip(self._kinds, self._builders, self._states.joined(self._count), strict=True)
        return {key: builder.field(states) for key, builder, states in fields}

    def _spare_chunk(self) -> _Chunk:
        try:
            return self._spare_chunks.pop()
        except IndexError:
            size, kinds = min(CHUNK_BYTES, self._source.size), self._kinds.values()
            shortest_record = max(SHORTEST_LIKELY_RECORD, 2 * (max(kinds) - TEXT))
            buffer = np.empty(LOOK_BEHIND + size + OVERHANG + PADDING, np.uint8)
            return _Chunk(buffer, ChunkColumns.blank(kinds, size // shortest_record + 1))

    def _read(self, chunk: _Chunk, start: int, look_behind: int, overhang: int) -> None:
        """With `look_behind`, the first record's start is a guess."""
        origin = chunk.window_start = start - look_behind
        chunk.window = self._source.window(origin, chunk.stop + overhang, chunk.buffer)
        stop, columns = chunk.stop - origin, chunk.columns
        chunk.status = read_records(
            chunk.window, look_behind, stop, self._in_array, self._schema, columns
        )
        progress = columns.progress.tolist()
        chunk.count = progress[RECORDS_READ]
        chunk.first, chunk.next = (
            origin + progress[FIRST_POSITION],
            origin + progress[NEXT_POSITION],
        )

    def _reserve(self, chunk: _Chunk) -> None:
        if not (count := chunk.count):
            return
        columns, first, stop = chunk.columns, self._count, self._count + count
        share_read = (self.position - self._first) / (self._source.size - self._first)
        growth = 1 if self.is_closed else SPARE_CAPACITY / share_read
        states, self._count = columns.states[:, :count], stop
        chunk.copies.append(partial(np.copyto, self._states.reserve(first, stop, growth), states))
        for field, seen in enumerate(columns.states_seen.tolist()):
            builder = self._builders[field]
            if seen & READ:
                values = builder.values.reserve(first * builder.width, stop * builder.width, growth)
                read = columns.values[field, : len(values)]
                chunk.copies.append(partial(np.copyto, values, read))
            if seen & RAW:
                spans = columns.raw_spans[field, : 2 * count].reshape(-1, 2)[states[field] == RAW]
                self._reserve_text(chunk, builder, spans, growth)

    @staticmethod
    def _reserve_text(chunk: _Chunk, builder: _FieldBuilder, spans: IntGrid, growth: float) -> None:
        """Masks and poses are most of their files, so their text is copied only once."""
        if len(spans):
            firsts, first = spans[:, 0].copy(), builder.text_size
            starts = offsets(spans[:, 1] - firsts)
            builder.text_starts.append(first + starts[1:])
            text = builder.text.reserve(first, builder.text_size, growth)
            chunk.copies.append(partial(copy_spans, chunk.window, firsts, starts, text))

    @staticmethod
    def _copy(chunk: _Chunk) -> None:
        while chunk.copies:
            chunk.copies.pop()()
