"""A JSON scanner that reads arrays of records straight into columns, on all threads.

values    read numbers, and step over any other value
records   the records of one window of a file, a column at a time
chunks    the kernels that take chunks from the file to the finished columns

Every kernel here reads text that is followed by `PADDING` zero bytes. A zero is valid nowhere in
JSON, so each loop stops at the end of the text without testing for it.
"""

import codecs
import functools
import io
import json
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from detmap.data.columns import Ragged
from detmap.native import Bytes, empty, parallel_for
from detmap.native.arguments import array_address
from detmap.native.intrinsics import LANES
from detmap.native.threads import STATE, new_board, thread_count
from detmap.parsing import GZIP_MAGIC, read_stream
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
    File,
    find_value_end,
    read_window,
    sleeper,
)
from detmap.parsing.scanner.records import (
    INTEGER,
    REPORT_ENTRIES,
    TEXT,
    Schema,
    Workspace,
    numbers_in,
)
from detmap.parsing.scanner.values import (
    INVALID,
    MAX_DEPTH,
    NOT_A_RECORD,
    PADDING,
    TOO_DEEP,
    fault,
    read_fault,
)
from detmap.utils import InputError

# ---- A file's bytes, a window at a time ----------------------------------------------------------

LONGEST_TOKEN = len("-Infinity")
CUT_NUMBER = re.compile(rb"-?\d+\.")
BLOCK_BYTES = 1 << 20
NEARBY_BYTES = 1 << 15


class Source:
    """A plain UTF-8 file is read in place, so that memory holds only the windows in use."""

    _nearby = 0, b""

    def __init__(self, file: BinaryIO, name: str) -> None:
        self.name = name
        in_place = isinstance(file, io.BufferedReader) and file.seekable()
        self.size = os.fstat(file.fileno()).st_size if in_place else 0
        head = file.peek(4)[:4] if self.size else b""  # type: ignore[attr-defined]
        if head and not head.startswith(GZIP_MAGIC) and _is_utf8(head):
            self.file = File.of_descriptor(file.fileno())
        else:
            content = read_stream(file, name)
            if not _is_utf8(content):
                content = content.decode(json.detect_encoding(content), "replace").encode()
            self.file, self.size = File.holding(np.frombuffer(content, np.uint8)), len(content)
        self.start = len(codecs.BOM_UTF8) if self.read(0, 3) == codecs.BOM_UTF8 else 0

    @classmethod
    def holding(cls, content: Bytes, name: str) -> "Source":
        """Wrap UTF-8 text, without a byte order mark, that is in memory already."""
        source = cls.__new__(cls)
        source.name, source.start, source.size = name, 0, len(content)
        source.file = File.holding(content)
        return source

    def read(self, start: int, stop: int) -> bytes:
        """Read a range of bytes.

        Short reads come in runs, so the stretch around the last one is kept.
        """
        first, text = self._nearby
        if start < first or min(stop, self.size) > first + len(text):
            first, text = (
                start,
                self.window(start, max(stop, start + NEARBY_BYTES))[:-PADDING].tobytes(),
            )
            self._nearby = first, text
        return text[start - first : stop - first]

    def window(self, start: int, stop: int, buffer: Bytes | None = None) -> Bytes:
        """The bytes from `start` to `stop` or the end, and the padding; in `buffer` if they fit."""
        length = max(min(stop, self.size) - start, 0)
        if buffer is None or len(buffer) < length + PADDING:
            buffer = empty(length + PADDING, np.uint8)
        buffer[length : length + PADDING] = 0
        if read_window(self.file, start, buffer[:length]) < length:
            raise self.read_error()
        return buffer[: length + PADDING]

    def read_error(self) -> InputError:
        return InputError(
            f"{self.name} shrank while it was read, or its storage failed. Is it being written?"
        )

    def is_cut_short(self, code: int, start: int, window: Bytes) -> bool:
        """Tell whether a fault may only mean that the window from `start` ended too soon."""
        length = len(window) - PADDING
        rest = window[read_fault(code)[0] : length].data
        is_at_end = len(rest) <= LONGEST_TOKEN or CUT_NUMBER.fullmatch(rest) is not None
        return start + length < self.size and is_at_end

    def error(self, code: int, window_start: int = 0) -> InputError:
        position, cause = read_fault(code)
        position += window_start
        rest = self.read(position, position + 24)
        place = f"{self.name}, {self._line_and_column(position)}"
        if cause == TOO_DEEP:
            return InputError(f"{place}: the JSON nests deeper than the limit of {MAX_DEPTH}")
        if position + len(rest) >= self.size and _could_continue(rest):
            return InputError(
                f"{place}: unexpected end of file. The JSON is truncated, as after an "
                "interrupted write or download; produce it again."
            )
        found = repr(rest.decode(errors="replace"))
        if cause == NOT_A_RECORD:
            return InputError(f"{place}: expected a JSON object for each record, found {found}")
        return InputError(f"{place}: invalid JSON at {found}. Write the file with a JSON library.")

    def _line_and_column(self, position: int) -> str:
        line, line_start = 1, self.start
        for start in range(0, position, BLOCK_BYTES):
            block = self.read(start, min(start + BLOCK_BYTES, position))
            if breaks := block.count(b"\n"):
                line, line_start = line + breaks, start + block.rindex(b"\n") + 1
        return f"line {line}, column {position - line_start + 1} (byte {position})"


def _is_utf8(content: bytes) -> bool:
    return json.detect_encoding(content[:4]).startswith("utf-8")


def _could_continue(rest: bytes) -> bool:
    """Tell whether the end of a file is the beginning of a token."""
    rest = rest.rstrip()
    words = (b"true", b"false", b"null", b"NaN", b"Infinity", b"-Infinity", b"e-", b"e+")
    return CUT_NUMBER.fullmatch(rest) is not None or any(word.startswith(rest) for word in words)


# ---- A whole array of records --------------------------------------------------------------------
#
# `chunks` does the work, on all threads, until it needs something that a kernel cannot give: more
# room in an output, a larger window, or an error. It then halts, and is started again from there.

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
    """Allocate a field's values.

    Memory is not taken until it is written, so a key that never occurs is free.
    """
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
    """Read the fields of the records from byte `first` on, and the position after the last."""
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


# ---- The top level: an array, JSON Lines, or an object of members --------------------------------

FIRST_WINDOW = 1 << 13
PLAIN_KEY = re.compile(rb'"([ !#-\[\]-~]*)"')  # of ASCII, without escapes


class Document:
    """A cursor in a JSON file. Each method leaves it after what that method read."""

    def __init__(self, source: Source) -> None:
        self.source, self.position = source, source.start

    def peek(self) -> bytes:
        """Move to the next byte that is not a space, and return it. Empty at the end."""
        size = 64
        while text := self.source.read(self.position, self.position + size):
            rest = text.lstrip(b" \t\n\r")
            self.position += len(text) - len(rest)
            if rest:
                return rest[:1]
            size = FIRST_WINDOW
        return b""

    def expect(self, *choices: bytes) -> bytes:
        """Step over one of these bytes; an empty choice stands for the end of the file."""
        if (byte := self.peek()) not in choices:
            raise self.source.error(fault(self.position, INVALID))
        self.position += len(byte)
        return byte

    def skip(self) -> int:
        """Step over a value, and return where it started."""
        self.peek()
        start, size = self.position, FIRST_WINDOW
        while True:
            window = self.source.window(start, start + size)
            stop = find_value_end(window, 0)
            if stop < 0 and not self.source.is_cut_short(stop, start, window):
                raise self.source.error(stop, start)
            is_last = start + size >= self.source.size
            if stop >= 0 and (is_last or stop + LONGEST_TOKEN < len(window) - PADDING):
                self.position = start + stop
                return start
            size *= 4

    def value(self) -> Any:
        """Read a small value, as Python objects."""
        return decode(self.source.read(self.skip(), self.position), self.source.name)

    def keys(self) -> Iterator[str]:
        """Give the keys of an object. The caller reads or skips each one's value."""
        self.expect(b"{")
        if self.peek() == b"}":
            self.position += 1
            return
        while True:
            if self.peek() != b'"':
                self.expect(b'"')
            if plain := PLAIN_KEY.match(self.source.read(self.position, self.position + 64)):
                key, self.position = plain[1].decode(), self.position + plain.end()
            else:
                key = self.value()
            self.expect(b":")
            yield key
            if self.expect(b",", b"}") == b"}":
                return

    def array_fields(self, kinds: Mapping[str, int]) -> dict[str, Field]:
        self.expect(b"[")
        if self.peek() == b"]":
            self.position += 1
            return read_fields(self.source, self.source.size, kinds, in_array=False)[0]
        fields, self.position = read_fields(self.source, self.position, kinds, in_array=True)
        return fields

    def line_fields(self, kinds: Mapping[str, int]) -> dict[str, Field]:
        """Read the whole file, as JSON Lines."""
        fields, self.position = read_fields(self.source, self.source.start, kinds, in_array=False)
        return fields


def decode(text: bytes, name: str) -> Any:
    """Make python objects from JSON text that the scanner has already checked."""
    try:
        return json.loads(text)
    except UnicodeDecodeError as error:
        nearby = text[max(error.start - 20, 0) : error.end + 20]
        raise InputError(f"{name} is not UTF-8, near {nearby!r}. Save it as UTF-8.") from error
    except (ValueError, RecursionError) as error:  # thousands of digits, or a caller's deep stack
        raise InputError(f"{name}: {error}") from error
