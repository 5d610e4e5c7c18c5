"""Cut text files into lines and fields, and read the fields that are numbers."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from detmap.data.columns import Ragged, gather_spans, number_distinct, offsets
from detmap.native import Bytes, FloatGrid, Floats, Indices, Ints, helper, kernel, parallel_map
from detmap.native.intrinsics import load_byte
from detmap.parsing.scanner.values import (
    EXACT_POWERS,
    MINUS,
    PADDING,
    PLUS,
    POINT,
    SHORT_DIGITS,
    ZERO,
    Digits,
    digit_run,
    is_digit,
    nearest_double,
    read_exponent,
)
from detmap.utils import InputError

# ---- Tokens --------------------------------------------------------------------------------------

SPACE, QUOTE, COMMA, HASH, LINE_FEED, RETURN = b' ",#\n\r'
BLANKS = 0  # as a separator: any run of spaces and tabs
OPEN_QUOTE = -1

# What a field is. GROUPED is added to a number such as 1,024 whose mark may part thousands.
EMPTY, WORD, WHOLE, WITH_POINT, WITH_COMMA, GROUPED = 0, 1, 2, 4, 8, 16


class Fields(NamedTuple):
    starts: Ints
    stops: Ints
    kinds: Bytes
    values: Floats  # NaN where the field is no number


@helper
def _ends_line(byte: int) -> bool:
    return (byte == LINE_FEED) | (byte == RETURN)


@helper
def _is_blank(byte: int, separator: int) -> bool:
    return byte <= SPACE and not _ends_line(byte) and (separator == BLANKS or byte != separator)


@helper
def _ends_field(byte: int, separator: int) -> bool:
    return byte <= SPACE if separator == BLANKS else (byte == separator) | _ends_line(byte)


@helper
def _skip_blanks(text: Bytes, position: int, end: int, separator: int) -> int:
    while position < end and _is_blank(load_byte(text, position), separator):
        position += 1
    return position


@helper
def _closing_quote(text: Bytes, position: int, end: int) -> int:
    while position < end:
        if load_byte(text, position) == QUOTE:
            if load_byte(text, position + 1) != QUOTE:
                return position
            position += 1
        position += 1
    return end


@helper
def _read_decimal(text: Bytes, position: int, separator: int) -> tuple[int, int, float]:
    """Give the position after the number that starts here, its kind and its value."""
    sign = load_byte(text, position)
    start = position + ((sign == MINUS) | (sign == PLUS))
    whole = digit_run(text, start)
    stop, fraction, kind = start + whole, 0, WHOLE
    mark = load_byte(text, stop)
    if mark == POINT or (mark == COMMA and separator != COMMA):
        fraction = digit_run(text, stop + 1)
        stop += 1 + fraction
        kind = WITH_POINT if mark == POINT else WITH_COMMA
        if fraction == 3 and 1 <= whole <= 3 and load_byte(text, start) != ZERO:
            kind |= GROUPED
    if whole + fraction == 0:
        return position, WORD, np.nan
    stop, exponent = read_exponent(text, stop)
    value = nearest_double(text, Digits(start, whole, fraction), exponent)
    return stop, kind, (-value if sign == MINUS else value)


@helper
def _read_field(
    text: Bytes, position: int, end: int, separator: int, fields: Fields, field: int
) -> int:
    """Fill in one field. Gives the position after it, or `OPEN_QUOTE`."""
    is_quoted = load_byte(text, position) == QUOTE
    start = _skip_blanks(text, position + 1, end, BLANKS) if is_quoted else position
    number_stop, kind, value = _read_decimal(text, start, BLANKS if is_quoted else separator)
    fields.starts[field] = start
    if is_quoted:
        stop = _closing_quote(text, start, end)
        if stop == end:
            return OPEN_QUOTE
        position = stop + 1
    else:
        stop = position = number_stop
    after_quote = position
    while position < end and not _ends_field(load_byte(text, position), separator):
        position += 1
    if not is_quoted or _skip_blanks(text, after_quote, end, separator) < position:
        stop = position
    while stop > start and load_byte(text, stop - 1) <= SPACE:
        stop -= 1
    if stop == start or stop != number_stop:
        kind, value = EMPTY if stop == start else WORD, np.nan
    fields.stops[field], fields.kinds[field], fields.values[field] = stop, kind, value
    return position


@helper
def _read_short_numbers(
    text: Bytes, position: int, separator: int, fields: Fields, field: int
) -> tuple[int, int]:
    """Fill in fields while each is a short decimal, with one separator before the next field.

    Most are, and they get what `_read_field` would give them. Gives the next position and field.
    """
    mark = SPACE if separator == BLANKS else separator
    while field + 1 < len(fields.kinds):
        start = stop = position + (load_byte(text, position) == MINUS)
        mantissa = 0
        while is_digit(load_byte(text, stop)) and stop - start < SHORT_DIGITS:
            mantissa, stop = mantissa * 10 + load_byte(text, stop) - ZERO, stop + 1
        whole, kind = stop - start, WHOLE
        if load_byte(text, stop) == POINT:
            kind, stop = WITH_POINT, stop + 1
            while is_digit(load_byte(text, stop)) and stop - start < SHORT_DIGITS:
                mantissa, stop = mantissa * 10 + load_byte(text, stop) - ZERO, stop + 1
        fraction = stop - start - whole - (kind == WITH_POINT)
        if not whole or load_byte(text, stop) != mark or load_byte(text, stop + 1) <= SPACE:
            break
        kind |= GROUPED * ((fraction == 3) & (whole <= 3) & (load_byte(text, start) != ZERO))
        value = mantissa / EXACT_POWERS[fraction]
        fields.starts[field], fields.stops[field], fields.kinds[field] = position, stop, kind
        fields.values[field] = -value if start > position else value
        position, field = stop + 1, field + 1
    return position, field


@kernel
def tokenize(
    text: Bytes, position: int, end: int, separator: int, fields: Fields, line_starts: Ints
) -> int:
    """Give the number of lines, or -1 minus the number of the field whose quote is never closed.

    `text[end - 1]` is a line feed, and padding follows. Lines with only empty fields are left out,
    and so are comments between blank-separated lines.
    """
    field = line = 0
    line_starts[0] = 0
    while position < end and line + 1 < len(line_starts):
        position = _skip_blanks(text, position, end, separator)
        if separator == BLANKS and load_byte(text, position) == HASH:
            while position < end and not _ends_line(load_byte(text, position)):
                position += 1
        has_content, has_more = False, not _ends_line(load_byte(text, position))
        while has_more and position < end and field < len(fields.kinds):
            position, next_field = _read_short_numbers(text, position, separator, fields, field)
            has_content, field = has_content | (next_field > field), next_field
            position = _read_field(text, position, end, separator, fields, field)
            if position == OPEN_QUOTE:
                return -1 - field
            has_content |= fields.kinds[field] != EMPTY
            field += 1
            has_more = not _ends_line(load_byte(text, position))
            position = _skip_blanks(text, position + has_more, end, separator)
            if separator == BLANKS:
                has_more = not _ends_line(load_byte(text, position))
        if has_content:
            line += 1
            line_starts[line] = field
        field = line_starts[line]
        position += 1
    return line


# ---- Lines ---------------------------------------------------------------------------------------
#
# The lines of one or many text files, as arrays of fields.

BYTES_PER_PIECE = 1 << 20


def whole_lines(text: bytes, size: int, end: int | None = None) -> list[tuple[int, int]]:
    """Cut text, up to `end`, into byte ranges of whole lines that have about this size."""
    end = len(text) if end is None else end
    cuts = {text.find(b"\n", place, end) + 1 for place in range(size, end - 1, size)}
    return list(itertools.pairwise([0, *sorted(cuts - {0, end}), end]))


class Lines:
    """Line `i` has the fields from `first[i]` up to `stop[i]`. Blank lines are left out.

    Unused fields may lie between two lines. Their kind is `EMPTY`.
    """

    def __init__(
        self, paths: Sequence[str], contents: Sequence[bytes], separator: int = BLANKS
    ) -> None:
        self._paths, self._separator = paths, separator
        self._file_starts = offsets([len(content) + 1 for content in contents])
        self._text = b"\n".join([*contents, bytes(PADDING)])
        self._bytes = np.frombuffer(self._text, np.uint8)
        pieces = self._pieces()
        capacity = offsets(parallel_map(self._most_fields, pieces))
        types = (np.int64, np.int64, np.uint8, np.float64)
        fields = Fields(*(np.empty(capacity[-1] + 1, each) for each in types))
        self.empty_field = capacity[-1]  # belongs to no line, and stands in for a missing field
        for column, value in zip(fields, (0, 0, EMPTY, np.nan), strict=True):
            column[self.empty_field] = value

        def cut_piece(piece: int) -> Ints:
            own = Fields(*(column[capacity[piece] : capacity[piece + 1]] for column in fields))
            line_starts = np.empty(len(own.kinds) + 1, np.int64)
            count = tokenize(self._bytes, *pieces[piece], separator, own, line_starts)
            if count < 0:
                place = self._place_of_byte(own.starts[-1 - count])
                raise InputError(f"{place}: a quote is never closed. Is the file truncated?")
            own.kinds[line_starts[count] :] = EMPTY
            return capacity[piece] + line_starts[: count + 1]

        bounds = parallel_map(cut_piece, range(len(pieces)), "reading")
        self.starts, self.stops, self.kinds, self.values = fields
        self.first = np.concatenate([each[:-1] for each in bounds])
        self.stop = np.concatenate([each[1:] for each in bounds])

    def _pieces(self) -> list[tuple[int, int]]:
        """Cut the text into a piece per task. Text with quotes stays in one."""
        end = int(self._file_starts[-1])
        return [(0, end)] if b'"' in self._text else whole_lines(self._text, BYTES_PER_PIECE, end)

    def _most_fields(self, piece: tuple[int, int]) -> int:
        text = self._bytes[slice(*piece)]
        return int(np.count_nonzero((text <= SPACE) | (text == self._separator))) + 1

    def __len__(self) -> int:
        return len(self.first)

    def keep(self, lines: np.ndarray | slice) -> None:
        self.first, self.stop = self.first[lines], self.stop[lines]

    def files(self) -> Indices:
        """Give the number of each line's file."""
        first_lines = self.starts[self.first].searchsorted(self._file_starts)
        return np.arange(len(self._paths), dtype=np.int32).repeat(np.diff(first_lines))

    def count(self, flags: np.ndarray) -> Ints:
        """Count how many fields of each line are flagged."""
        flagged = np.flatnonzero(flags)
        return flagged.searchsorted(self.stop) - flagged.searchsorted(self.first)

    def spans(self, first: Ints, last: Ints) -> Ragged:
        """Give the text from the start of each `first` field to the end of the `last` one."""
        return gather_spans(self._bytes, self.starts[first], self.stops[last])

    def texts(self, first: Ints, last: Ints) -> tuple[Indices, list[str]]:
        """Give a code for each span, and the text of each code."""
        codes, first_rows = number_distinct(self.spans(first, last))
        starts, stops = self.starts[first[first_rows]], self.stops[last[first_rows]]
        bounds = zip(starts.tolist(), stops.tolist(), strict=True)
        return codes, [self._text[start:stop].decode().replace('""', '"') for start, stop in bounds]

    def text(self, field: int) -> str:
        return self._text[self.starts[field] : self.stops[field]].decode()

    def numbers(self, fields: Ints) -> Floats:
        """Give the values of these fields, unless a comma or a point may be parting thousands."""
        if self._ambiguous_kind and len(
            ambiguous := fields[self.kinds[fields] == self._ambiguous_kind]
        ):
            raise InputError(
                f"{self._place_of_byte(self.starts[ambiguous[0]])}: {self.text(ambiguous[0])!r} "
                "may be thousands or a decimal. Write numbers with a decimal point and no "
                "thousands separator."
            )
        return self.values[fields]

    def grid(self, width: int) -> FloatGrid:
        """Give the values of each line's first fields, as `numbers` does."""
        fields = len(self) * width
        is_packed = fields and self.first[0] == 0 and self.first[-1] + width == fields
        if is_packed and not self._ambiguous_kind:
            return self.values[:fields].reshape(-1, width)
        return self.numbers(self.first[:, None] + np.arange(width))

    @functools.cached_property
    def _ambiguous_kind(self) -> int | None:
        """The kind of number that is ambiguous: 1.024 among decimal commas, or else 1,024."""
        if not (self.kinds & WITH_COMMA).any():
            return GROUPED | WITH_POINT if self._has_whole_numbers_by_semicolons() else None
        has_decimal_commas = WITH_COMMA in self.kinds and WITH_POINT not in self.kinds
        return GROUPED | (WITH_POINT if has_decimal_commas else WITH_COMMA)

    def _has_whole_numbers_by_semicolons(self) -> bool:
        """Tell whether semicolons part whole numbers, which still suggests decimal commas."""
        if self._separator != ord(";") or WITH_POINT in self.kinds:
            return False
        # Were the points decimal, each line's four coordinates would nearly always have one.
        return bool((self.count(self.kinds == GROUPED | WITH_POINT) < 4).mean() > 0.5)

    def refuse(
        self,
        is_wrong: np.ndarray,
        cause: str | Callable[[int], str],
        kind: type[InputError] = InputError,
    ) -> None:
        """Raise for the first flagged line, if there is one."""
        if is_wrong.any():
            line = int(is_wrong.argmax())
            text = self._text[self.starts[self.first[line]] : self.stops[self.stop[line] - 1]]
            shown = text.decode() if len(text) <= 80 else text[:77].decode(errors="ignore") + "..."
            reason = cause if isinstance(cause, str) else cause(line)
            if self._looks_cut(line):
                reason += " The file ends within this line, so it may be truncated."
            raise kind(f"{self.locate(line)} ({shown!r}): {reason}")

    def _looks_cut(self, line: int) -> bool:
        """Tell whether the line has no line end, and fewer fields than another."""
        counts, end = self.stop - self.first, self.stops[self.stop[line] - 1]
        next_file = self._file_starts[self._file_starts.searchsorted(end, "right")]
        return bool(counts[line] < counts.max()) and not self._text[end : next_file - 1].strip(b" ")

    def locate(self, line: int) -> str:
        return self._place_of_byte(self.starts[self.first[line]])

    def locator(self) -> Callable[[int], str]:
        """Give `locate` without the fields, so that a table's origin does not hold them."""
        positions = self.starts[self.first]
        return functools.partial(
            _place_of_line, self._text, self._paths, self._file_starts, positions
        )

    def _place_of_byte(self, position: int) -> str:
        return _place(self._text, self._paths, self._file_starts, position)


def _place_of_line(
    text: bytes, paths: Sequence[str], file_starts: Ints, positions: Ints, line: int
) -> str:
    return _place(text, paths, file_starts, positions[line])


def _place(text: bytes, paths: Sequence[str], file_starts: Ints, position: int) -> str:
    file = int(file_starts.searchsorted(position, "right")) - 1
    feeds, returns, pairs = (
        text.count(ending, file_starts[file], position) for ending in (b"\n", b"\r", b"\r\n")
    )
    return f"{paths[file]}, line {feeds + returns - pairs + 1}"
