"""Tell which of the wanted keys a key in a record is."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from detmap.native import Bytes, IntGrid, helper
from detmap.native.intrinsics import (
    load_byte,
    load_word,
)
from detmap.parsing.scanner.syntax import (
    BACKSLASH,
    QUOTE,
    read_escape,
    skip_key,
    skip_space,
)

UNKNOWN_KEY = -1
KEY_BYTES = 32  # with the quote and the colon
INITIALS_MASK = 0x1F1F  # of a key's first two letters
# The columns of `Schema.fields`.
KIND, LENGTH, HEAD_MASK, TAIL_MASK, HEAD, TAIL = range(6)  # the key's text starts at HEAD


class Schema(NamedTuple):
    fields: IntGrid  # per key: the kind, and `name":` as words, of which two are compared at once
    by_initials: Bytes  # the one field worth trying for a key's first two letters

    @classmethod
    def of(cls, kinds: Mapping[str, int]) -> "Schema":
        fields, by_initials = [], np.zeros(INITIALS_MASK + 1, np.uint8)
        for field, (key, kind) in enumerate(kinds.items()):
            text = f'{key}":'.encode()
            words = np.frombuffer(text.ljust(KEY_BYTES, b"\0"), np.int64)
            # A key too long for two words gets empty masks, and so is compared letter by letter.
            mask = b"\xff" * len(text) if len(text) <= 16 else b""
            fields.append(
                (kind, len(text), *np.frombuffer(mask.ljust(16, b"\0"), np.int64), *words)
            )
            by_initials[words[0] & INITIALS_MASK] = field
        return cls(np.array(fields, np.int64), by_initials)


@helper
def _is_key_of(data: Bytes, position: int, fields: IntGrid, field: int) -> bool:
    """Whether the valid string whose text starts at `position` is this field's key."""
    for index in range(fields[field, LENGTH] - 2):
        letter = fields[field, HEAD + (index >> 3)] >> 8 * (index & 7) & 0xFF
        unit = load_byte(data, position)
        if unit == BACKSLASH:
            position, unit = read_escape(data, position)
        else:
            position += 1
        if unit != letter:
            return False
    return load_byte(data, position) == QUOTE


@helper
def read_key(data: Bytes, position: int, schema: Schema) -> tuple[int, int]:
    """The position of a key's value, or a fault, and the key's field."""
    head, tail = load_word(data, position + 1), load_word(data, position + 9)
    field = schema.by_initials[head & INITIALS_MASK]
    likely = schema.fields[field]
    if (
        (load_byte(data, position) == QUOTE)
        & (head & likely[HEAD_MASK] == likely[HEAD])
        & (tail & likely[TAIL_MASK] == likely[TAIL])
    ):
        return skip_space(data, position + 1 + likely[LENGTH]), int(np.int64(field))
    value_position = skip_key(data, position)
    if value_position >= 0:
        for other in range(len(schema.fields)):
            if _is_key_of(data, position + 1, schema.fields, other):
                return value_position, other
    return value_position, UNKNOWN_KEY
