"""What kernels ask of the operating system: to read from a file, and to sleep.

They call the system's functions by address, so their code is the same on every system and needs
nothing from a linker.
"""

import ctypes
import functools
import sys
from typing import NamedTuple

import numpy as np

from detmap.native.arguments import Bytes
from detmap.native.intrinsics import (
    address_of,
    call_function,
    copy_bytes,
    stack_bytes,
    words_at,
)
from detmap.native.registry import helper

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
