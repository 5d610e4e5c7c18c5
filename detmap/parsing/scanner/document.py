"""Walk the top level of a JSON file: an array of records, JSON Lines, or an object of members."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from detmap.parsing.scanner.chunks import find_value_end
from detmap.parsing.scanner.numbers import PADDING
from detmap.parsing.scanner.source import LONGEST_TOKEN, Source
from detmap.parsing.scanner.stream import Field, read_fields
from detmap.parsing.scanner.syntax import INVALID, fault
from detmap.utils.exceptions import InputError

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
        """A small value, as Python objects."""
        return decode(self.source.read(self.skip(), self.position), self.source.name)

    def keys(self) -> Iterator[str]:
        """The keys of an object. The caller reads or skips each one's value."""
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
        """The whole file, as JSON Lines."""
        fields, self.position = read_fields(self.source, self.source.start, kinds, in_array=False)
        return fields


def decode(text: bytes, name: str) -> Any:
    """Python objects from JSON text that the scanner has already checked."""
    try:
        return json.loads(text)
    except UnicodeDecodeError as error:
        nearby = text[max(error.start - 20, 0) : error.end + 20]
        raise InputError(f"{name} is not UTF-8, near {nearby!r}. Save it as UTF-8.") from error
    except (ValueError, RecursionError) as error:  # thousands of digits, or a caller's deep stack
        raise InputError(f"{name}: {error}") from error
