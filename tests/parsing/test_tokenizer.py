"""The tokenizer against Python's `split`, `csv` and `float`, with every index checked."""

import csv
import io
import math
import random
import re
import struct

import numpy as np
import pytest

from detmap.parsing.lines import BLANKS, Lines
from detmap.utils import InputError

DECIMAL = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)


def random_field(rng):
    def digits(most):
        return "".join(rng.choices("0123456789", k=rng.randint(0, most)))

    any_double = struct.unpack("d", rng.randbytes(8))[0]
    return rng.choice(
        [
            repr(any_double),
            f"{rng.random():g}",
            f"{rng.uniform(-2000, 2000):.18e}",
            f"{rng.choice(['', '+', '-'])}{digits(30)}.{digits(90)}",
            f"0{digits(3)}E{rng.randint(-400, 400)}",
            str(2**53 + rng.randrange(9)),
            "".join(rng.choices("01.eE+-xé_", k=rng.randint(1, 6))),
        ]
    )


def assert_read_as(lines, rows):
    fields = [range(first, stop) for first, stop in zip(lines.first, lines.stop, strict=True)]
    assert [[lines.text(each).replace('""', '"') for each in row] for row in fields] == rows
    values = [float(each) if DECIMAL.fullmatch(each) else math.nan for row in rows for each in row]
    read = [float(lines.values[each]) for row in fields for each in row]
    assert [each.hex() for each in read] == [each.hex() for each in values]
    assert np.count_nonzero(lines.kinds) == sum(map(bool, (each for row in rows for each in row)))


@pytest.mark.parametrize("piece", [1 << 20, 500])
@pytest.mark.parametrize("seed", range(4))
def test_blank_separated_fields_are_pythons(seed, piece, monkeypatch):
    monkeypatch.setattr("detmap.parsing.lines.BYTES_PER_PIECE", piece)
    rng = random.Random(seed)
    gaps = [" ", " ", "  ", "\t", " \n", "\r\n", "\r", "\n\n "]
    texts = [
        "".join(rng.choice(gaps) + random_field(rng) for _ in range(rng.randrange(100)))
        for _ in range(40)
    ]
    lines = Lines([""] * len(texts), [text.encode() for text in texts])
    rows = [[line.split() for line in text.splitlines() if line.strip()] for text in texts]
    assert_read_as(lines, [row for own in rows for row in own])
    assert np.bincount(lines.files(), minlength=len(texts)).tolist() == [*map(len, rows)]


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_delimited_fields_are_what_csv_wrote(separator, quoting):
    rng, awkward = random.Random(0), ["", "a b", 'say "a"', '"', "a,b;c\td", "a\r\nb"]
    rows = [
        rng.sample([random_field(rng), *rng.choices(awkward, k=3)], k=4)[: rng.randint(1, 4)]
        for _ in range(400)
    ]
    text = io.StringIO()
    csv.writer(text, delimiter=separator, quoting=quoting).writerows(rows)
    lines = Lines([""], [text.getvalue().encode()], ord(separator))
    assert_read_as(lines, [row for row in rows if any(row)])


@pytest.mark.parametrize("separator", [BLANKS, *b",;\t"])
def test_any_bytes_give_ordered_fields_inside_the_text(separator):
    rng = random.Random(separator)
    for _ in range(500):
        content = bytes(rng.choices(b'09.,;e-+"" \t\r\n#\x00\xff', k=rng.randrange(40)))
        try:
            lines = Lines(["a.txt"], [content], separator)
        except InputError as error:
            assert "never closed" in str(error)
            continue
        spans = np.column_stack([lines.starts, lines.stops])[: lines.stop.max(initial=0)]
        bounds = [0, *spans.ravel().tolist(), len(content)]
        assert bounds == sorted(bounds)
