"""A JSON file's bytes, a window at a time, and messages about places in it."""

import codecs
import io
import json
import os
import re
from typing import BinaryIO

import numpy as np

from detmap.native import Bytes, empty
from detmap.native.system import File
from detmap.parsing.files import GZIP_MAGIC, read_stream
from detmap.parsing.scanner.chunks import read_window
from detmap.parsing.scanner.numbers import PADDING
from detmap.parsing.scanner.syntax import MAX_DEPTH, NOT_A_RECORD, TOO_DEEP, read_fault
from detmap.utils.exceptions import InputError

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
        """UTF-8 text, without a byte order mark, that is in memory already."""
        source = cls.__new__(cls)
        source.name, source.start, source.size = name, 0, len(content)
        source.file = File.holding(content)
        return source

    def read(self, start: int, stop: int) -> bytes:
        """Short reads come in runs, so the stretch around the last one is kept."""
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
        """Whether a fault may only mean that the window from `start` ended too soon."""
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
    """Whether the end of a file is the beginning of a token."""
    rest = rest.rstrip()
    words = (b"true", b"false", b"null", b"NaN", b"Infinity", b"-Infinity", b"e-", b"e+")
    return CUT_NUMBER.fullmatch(rest) is not None or any(word.startswith(rest) for word in words)
