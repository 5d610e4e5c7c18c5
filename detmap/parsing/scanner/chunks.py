"""The kernels that take a file from its bytes to the finished columns, a chunk to a thread."""

import ctypes
import functools
import sys
from typing import Annotated, NamedTuple, TypeAlias

import numpy as np

from detmap.native import ByteGrid, Bytes, IntGrid, Ints, array_of, helper, kernel, rare_helper
from detmap.native.intrinsics import (
    address_of,
    bytes_at,
    call_function,
    compare_exchange,
    copy_bytes,
    fetch_add,
    load_byte,
    load_shared,
    stack_bytes,
    store_shared,
    words_at,
)
from detmap.native.threads import HALTED, RUNNING, STATE
from detmap.parsing.scanner.records import (
    ARRAY_CLOSED,
    FIRST_COLUMN,
    FIRST_POSITION,
    NEXT_POSITION,
    NUMBERS,
    RAW,
    READ,
    RECORDS_READ,
    STATUS,
    Columns,
    Schema,
    Workspace,
    read_records,
)
from detmap.parsing.scanner.values import (
    CLOSE_OBJECT,
    COMMA,
    OPEN_OBJECT,
    PADDING,
    SPACE,
    skip_value,
)

# ---- Reading and sleeping ------------------------------------------------------------------------
#
# Kernels call the system's functions by address, so their code is the same on every system and
# needs nothing from a linker.

IN_MEMORY, BY_PREAD, BY_READ_FILE = range(3)
LARGEST_READ = 1 << 30  # which every system takes in one call
ATTEMPTS = 3  # a signal can interrupt a read from a network's file system
SLEEP_MICROSECONDS, SLEEP_MILLISECONDS = 50, 1
# The words of Windows' OVERLAPPED structure, and after them the count of bytes read.
OFFSET, BYTES_READ, REQUEST_WORDS = 2, 4, 5


class File(NamedTuple):
    """Bytes that any number of threads may read at once."""

    method: int
    function: int
    handle: int
    content: Bytes

    @classmethod
    def of_descriptor(cls, descriptor: int) -> "File":
        no_content = np.empty(0, np.uint8)
        if sys.platform == "win32":
            import msvcrt

            handle = msvcrt.get_osfhandle(descriptor)
            return cls(BY_READ_FILE, _system_function("ReadFile"), handle, no_content)
        return cls(BY_PREAD, _system_function("pread"), descriptor, no_content)

    @classmethod
    def holding(cls, content: Bytes) -> "File":
        return cls(IN_MEMORY, 0, 0, content)


class Sleeper(NamedTuple):
    function: int
    duration: int


def sleeper() -> Sleeper:
    if sys.platform == "win32":
        return Sleeper(_system_function("Sleep"), SLEEP_MILLISECONDS)
    return Sleeper(_system_function("usleep"), SLEEP_MICROSECONDS)


@functools.cache
def _system_function(name: str) -> int:
    library = ctypes.CDLL("kernel32" if sys.platform == "win32" else None)
    return ctypes.cast(library[name], ctypes.c_void_p).value or 0


@helper
def sleep_briefly(sleeper: Sleeper) -> None:
    call_function(sleeper.function, sleeper.duration, 0, 0, 0, 0)


@helper
def _read_some(file: File, position: int, target: Bytes, request_bytes: Bytes) -> int:
    count = min(len(target), LARGEST_READ)
    if file.method == IN_MEMORY:
        count = max(min(count, len(file.content) - position), 0)
        copy_bytes(file.content, position, target, 0, count)
        return count
    if file.method == BY_PREAD:
        return call_function(file.function, file.handle, address_of(target), count, position, 0)
    request = words_at(address_of(request_bytes) + 7 & -8, REQUEST_WORDS)
    request[:] = 0
    request[OFFSET] = position
    outcome = address_of(request[BYTES_READ:])
    call_function(
        file.function, file.handle, address_of(target), count, outcome, address_of(request)
    )
    return request[BYTES_READ]


@helper
def read_at(file: File, position: int, target: Bytes) -> int:
    """Fill `target` from a position. Gives how many bytes there were: fewer if reading failed."""
    request_bytes = stack_bytes(8 * (REQUEST_WORDS + 1))
    filled = failures = 0
    while filled < len(target) and failures < ATTEMPTS:
        count = _read_some(file, position + filled, target[filled:], request_bytes)
        filled, failures = filled + max(count, 0), failures + (count <= 0)
    return filled


# ---- Chunks --------------------------------------------------------------------------------------
#
# A thread reads its chunk into a slot, guesses where the first record starts, and scans. Chunks are
# then accepted in order, each only if it starts where the one before it stopped; otherwise that
# stretch is scanned again. So a wrong guess, such as a brace inside a string, costs only time.
# Accepting only reserves room in the outputs, and the copying is again done on all threads.
#
# No thread waits for its turn. It leaves a chunk that is early in its slot, for the thread that
# finishes the one before it. Only a thread that is a whole set of slots ahead goes to sleep.

ByteCube: TypeAlias = Annotated[np.ndarray, array_of(np.uint8, 3)]
IntCube: TypeAlias = Annotated[np.ndarray, array_of(np.int64, 3)]

LOOK_BEHIND = 256
UNREADABLE = ARRAY_CLOSED + 1  # one more status of a report
# Why the kernel halted the loop.
CLOSED, NEEDS_ROOM, STUCK = range(HALTED + 1, HALTED + 4)

# Each field has four outputs: a state and the numbers of each record, and the text of its RAW
# values, with where each of those stops.
STATES, VALUES, RAW_TEXT, RAW_STOPS, PARTS = range(5)
ADDRESS, CAPACITY, USED, NEEDED, OUTPUT_COLUMNS = range(5)  # in items, after the address

# The entries of `Stream.shared`.
POSITION = 0  # of the first record that has yet to be accepted
TURN = 1  # the chunk to accept next
RELEASED = 2  # how many chunks are done with their slots
LAST_STATUS = 3  # of the scan that was stuck at `POSITION`
SHARED_ENTRIES = 4
NO_SLOT = -1
FREE, TAKEN = range(2)


class Slots(NamedTuple):
    """Buffers for chunks that have been scanned and not yet stored, with a row per slot."""

    in_use: Ints
    windows: ByteGrid
    reports: IntGrid  # whose positions are in the file
    sizes: IntGrid  # what each output needs
    places: IntGrid  # and where in it that was reserved
    states: ByteCube
    values: IntGrid
    raw_spans: IntCube
    states_seen: ByteGrid


class Stream(NamedTuple):
    file: File
    sleeper: Sleeper
    size: int  # of the file
    first: int  # where chunk 0 starts, with a record
    chunk_bytes: int
    overhang: int  # read past a chunk's end, for the record that straddles it
    in_array: bool
    outputs: IntGrid
    slot_of: Ints  # per chunk that waits for its turn, and one entry more
    shared: Ints
    board: Ints  # of the loop


@helper
def _columns_of(slots: Slots, slot: int) -> Columns:
    return Columns(
        slots.states[slot], slots.values[slot], slots.raw_spans[slot], slots.states_seen[slot]
    )


@helper
def _guess_record_start(data: Bytes, start: int, stop: int) -> int:
    """Give the first brace from `start` that looks as if it opens a record, or `stop`."""
    previous = 0
    for position in range(stop):
        byte = load_byte(data, position)
        if position >= start and byte == OPEN_OBJECT and previous in (COMMA, CLOSE_OBJECT):
            return position
        if byte > SPACE:
            previous = byte
    return stop


@helper
def _measure(schema: Schema, columns: Columns, records: int, sizes: Ints) -> None:
    """Count the items that the records need in each output."""
    for field in range(len(schema.fields)):
        raw_count = text_size = 0
        states, spans = columns.states[field], columns.raw_spans[field]
        for record in range(records if columns.states_seen[field] & RAW else 0):
            if states[record] == RAW:
                raw_count += 1
                text_size += spans[2 * record + 1] - spans[2 * record]
        own = sizes[PARTS * field :]
        own[STATES], own[VALUES] = records, records * schema.fields[field, NUMBERS]
        own[RAW_TEXT], own[RAW_STOPS] = text_size, raw_count


@rare_helper
def _scan(
    stream: Stream,
    schema: Schema,
    slots: Slots,
    workspace: Workspace,
    slot: int,
    start: int,
    stop: int,
    look_behind: int,
) -> None:
    """Read the records that begin from `start` to `stop`. With `look_behind`, guess the first."""
    report, columns, origin = slots.reports[slot], _columns_of(slots, slot), start - look_behind
    length = min(stop + stream.overhang, stream.size) - origin
    window = slots.windows[slot][: length + PADDING]
    window[length:] = 0
    first = report[RECORDS_READ] = report[NEXT_POSITION] = 0
    report[STATUS] = UNREADABLE
    if read_at(stream.file, origin, window[:length]) == length:
        first = _guess_record_start(window, look_behind, stop - origin) if look_behind else 0
        report[STATUS] = read_records(
            window, first, stop - origin, stream.in_array, schema, workspace, columns, report
        )
    report[FIRST_POSITION] = origin + first
    report[NEXT_POSITION] += origin
    _measure(schema, columns, report[RECORDS_READ], slots.sizes[slot])


@helper
def _reserve(outputs: IntGrid, sizes: Ints, places: Ints) -> bool:
    """Reserve a stretch of every output, or of none if any lacks the room."""
    has_room = True
    for index in range(len(outputs)):
        outputs[index, NEEDED] = outputs[index, USED] + sizes[index]
        has_room &= outputs[index, NEEDED] <= outputs[index, CAPACITY]
    for index in range(len(outputs) if has_room else 0):
        places[index], outputs[index, USED] = outputs[index, USED], outputs[index, NEEDED]
    return has_room


@helper
def _store_text(window: Bytes, states: Bytes, spans: Ints, outputs: IntGrid, places: Ints) -> None:
    text = bytes_at(outputs[RAW_TEXT, ADDRESS], outputs[RAW_TEXT, CAPACITY])
    stops = words_at(outputs[RAW_STOPS, ADDRESS], outputs[RAW_STOPS, CAPACITY])
    place, row = places[RAW_TEXT], places[RAW_STOPS]
    for record in range(len(states)):
        if states[record] == RAW:
            length = spans[2 * record + 1] - spans[2 * record]
            copy_bytes(window, spans[2 * record], text, place, length)
            place += length
            stops[row], row = place, row + 1


@rare_helper
def _store(all_outputs: IntGrid, schema: Schema, slots: Slots, slot: int) -> None:
    """Copy a slot's records to the places that were reserved for them."""
    columns, records = _columns_of(slots, slot), slots.reports[slot, RECORDS_READ]
    for field in range(len(schema.fields)):
        outputs, places = all_outputs[PARTS * field :], slots.places[slot][PARTS * field :]
        states = columns.states[field][:records]
        all_states = bytes_at(outputs[STATES, ADDRESS], outputs[STATES, CAPACITY])
        copy_bytes(states, 0, all_states, places[STATES], records)
        if columns.states_seen[field] & READ:
            source = columns.values[schema.fields[field, FIRST_COLUMN] * columns.states.shape[1] :]
            target = words_at(outputs[VALUES, ADDRESS], outputs[VALUES, CAPACITY])[places[VALUES] :]
            for index in range(records * schema.fields[field, NUMBERS]):
                target[index] = source[index]
        if columns.states_seen[field] & RAW:
            _store_text(slots.windows[slot], states, columns.raw_spans[field], outputs, places)


@helper
def _accept(
    stream: Stream, schema: Schema, slots: Slots, workspace: Workspace, slot: int, stop: int
) -> None:
    """Take every record that begins before `stop`, and then pass the turn on, or halt the loop."""
    shared, report = stream.shared, slots.reports[slot]
    is_usable = report[FIRST_POSITION] == shared[POSITION]
    while shared[POSITION] < stop:
        if not is_usable:
            _scan(stream, schema, slots, workspace, slot, shared[POSITION], stop, 0)
        if report[NEXT_POSITION] == shared[POSITION] and not is_usable:
            shared[LAST_STATUS] = report[STATUS]
            store_shared(stream.board, STATE, STUCK)
            return
        if not _reserve(stream.outputs, slots.sizes[slot], slots.places[slot]):
            store_shared(stream.board, STATE, NEEDS_ROOM)
            return
        position = shared[POSITION] = report[NEXT_POSITION]
        is_closed = report[STATUS] == ARRAY_CLOSED
        if is_closed:
            store_shared(stream.board, STATE, CLOSED)
        elif position >= stop:
            fetch_add(shared, TURN, 1)
        _store(stream.outputs, schema, slots, slot)
        if is_closed or position >= stop:
            return
        is_usable = False  # the columns were full, or a record ran past the window
    fetch_add(shared, TURN, 1)


@helper
def _take_slot(stream: Stream, slots: Slots, chunk: int) -> int:
    """Give a free slot, or `NO_SLOT` once the loop has halted.

    Later chunks cannot take them all.
    """
    while chunk >= load_shared(stream.shared, RELEASED) + len(slots.in_use):
        if load_shared(stream.board, STATE) != RUNNING:
            return NO_SLOT
        sleep_briefly(stream.sleeper)
    slot = 0
    while not compare_exchange(slots.in_use, slot, FREE, TAKEN):
        slot = (slot + 1) % len(slots.in_use)
    return slot


@helper
def _chunk_stop(stream: Stream, chunk: int) -> int:
    return min(stream.first + (chunk + 1) * stream.chunk_bytes, stream.size)


@kernel
def read_chunk(
    stream: Stream, schema: Schema, slots: Slots, workspace: Workspace, chunk: int
) -> None:
    """Scan one chunk, and then accept and store all those whose turn has come."""
    slot = _take_slot(stream, slots, chunk)
    if slot == NO_SLOT:
        return
    start = stream.first + chunk * stream.chunk_bytes
    look_behind = min(LOOK_BEHIND, start) if chunk else 0
    _scan(stream, schema, slots, workspace, slot, start, _chunk_stop(stream, chunk), look_behind)
    store_shared(stream.slot_of, chunk, slot)
    while True:
        turn = load_shared(stream.shared, TURN)
        slot = load_shared(stream.slot_of, turn)
        if slot == NO_SLOT or not compare_exchange(stream.slot_of, turn, slot, NO_SLOT):
            return
        _accept(stream, schema, slots, workspace, slot, _chunk_stop(stream, turn))
        store_shared(slots.in_use, slot, FREE)
        fetch_add(stream.shared, RELEASED, 1)


@kernel
def read_window(file: File, position: int, window: Bytes) -> int:
    return read_at(file, position, window)


@kernel
def find_value_end(data: Bytes, position: int) -> int:
    """Give the position after the JSON value at `position`, or a fault."""
    return skip_value(data, position)
