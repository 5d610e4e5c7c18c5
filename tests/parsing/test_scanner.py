"""The JSON scanner against Python's `json`."""

import decimal
import gzip
import itertools
import json
import math
import os
import random
import struct
import threading

import numpy as np
import pytest

import detmap
from detmap.formats import coco
from detmap.native import use_threads
from detmap.options import Options
from detmap.parsing import opened, scanner
from detmap.parsing.scanner import Source
from detmap.parsing.scanner.records import BOX, INTEGER, NUMBER, RAW, READ, TEXT
from detmap.parsing.scanner.values import MAX_DEPTH
from tests.support.marks import heavy
from tests.support.oracles import random_coco

KINDS = {"image_id": INTEGER, "score": NUMBER, "bbox": BOX, "segmentation": TEXT}
KINDS |= {"a_key_longer_than_two_words": NUMBER}


@pytest.fixture
def scan(tmp_path):
    """Scan the text of an array of records, and rebuild the values that the columns hold."""

    def run(text, in_array=True):
        path = tmp_path / "records.json"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        with opened(path) as file:
            cursor = scanner.Document(Source(file, path.name))
            fields = (cursor.array_fields if in_array else cursor.line_fields)(KINDS)
            cursor.expect(b"")
        records = [{} for _ in fields["score"].states]
        for key, (states, values, raw) in fields.items():
            for row in np.flatnonzero(states == READ):
                records[row][key] = values[row].tolist()
            for index, row in enumerate(np.flatnonzero(states == RAW)):
                records[row][key] = json.loads(raw[index].tobytes())
        return records

    return run


@pytest.fixture
def tiny_chunks(monkeypatch):
    """Put chunk and window boundaries everywhere."""
    monkeypatch.setattr(scanner, "CHUNK_BYTES", 193)
    monkeypatch.setattr(scanner, "OVERHANG", 16)
    monkeypatch.setattr(scanner, "FIRST_WINDOW", 7)


def known(records):
    """What the scanner should keep, in a form in which NaN equals itself and 1 equals 1.0."""
    kept = [{key: record[key] for key in KINDS if key in record} for record in records]
    return repr(json.loads(json.dumps(kept), parse_int=lambda text: float(text) + 0.0)).replace(
        "-0.0", "0.0"
    )


def awkward_numbers(rng):
    decimal.getcontext().prec = 1200
    yield from [
        "0",
        "0.0",
        "-0.0",
        "0e999",
        "1e999",
        "-1e-999",
        "5e-324",
        "2.4703282292062328e-324",
    ]
    yield from ["1.7976931348623157e308", "1.7976931348623159e308", "9007199254740993", "1e23"]
    yield from ["1" + "0" * 400 + "e-400", "0." + "0" * 900 + "1e901", "1e" + "0" * 30 + "2"]
    yield from ["18446744073709551616", "9999999999999999999", "1e-" + "9" * 30]
    for _ in range(6000):
        value = rng.random() * 10 ** rng.randint(-6, 6)
        yield repr(value)
        yield repr(float(np.float32(value)))
        yield f"{value:.{rng.randint(0, 34)}f}"
        yield f"{-value:.{rng.randint(0, 22)}{rng.choice('feE')}}"
        yield f"{rng.getrandbits(rng.randint(1, 66))}e{rng.randint(-60, 60)}"
    for _ in range(600):
        anything = struct.unpack("d", struct.pack("Q", rng.getrandbits(63) % (2046 << 52)))[0]
        for value in (anything, rng.random() * 1000, float(rng.getrandbits(62))):
            halfway = (
                decimal.Decimal(value) + decimal.Decimal(math.nextafter(value, math.inf))
            ) / 2
            yield from map(str, (halfway, halfway.next_plus(), halfway.next_minus()))
            yield f"{halfway:.18e}"


def test_every_number_rounds_as_python_rounds_it(scan):
    texts = list(awkward_numbers(random.Random(0)))
    scanned = scan("[" + ",".join(f'{{"score":{text}}}' for text in texts) + "]")
    found = np.array([record["score"] for record in scanned])
    expected = np.array([float(text) for text in texts])
    np.testing.assert_array_equal(found.view(np.int64), expected.view(np.int64))


def test_integers_keep_every_digit(scan):
    ids = [0, -7, 2**53 + 1, 10**18 - 1, 2**63 - 1, 2**64 + 1, -(2**63)]
    assert [each["image_id"] for each in scan(json.dumps([{"image_id": i} for i in ids]))] == ids


def random_value(rng, depth=0):
    kind = rng.randrange(7 if depth < 3 else 4)
    if kind == 0:
        return rng.choice([True, False, None, math.nan, math.inf, -math.inf])
    if kind == 1:
        return rng.choice([rng.randint(-99, 10**6), rng.random() * 10 ** rng.randint(-20, 20)])
    if kind in (2, 3):
        pieces = ['"', "\\", "},{", '"score":', "é", "猫", "\n", "]", "\U0001f600", "x" * 70]
        return "".join(rng.choices(pieces, k=rng.randrange(4)))
    if kind == 4:
        count = rng.choice([4, rng.randrange(60)])
        return [round(rng.random() * 500, rng.choice([None, 1, 2])) for _ in range(count)]
    if kind == 5:
        return [random_value(rng, depth + 1) for _ in range(rng.randrange(5))]
    return random_record(rng, depth + 1)


def random_record(rng, depth=0):
    keys = rng.sample(
        [*KINDS, "", "a_key_longer_than_two_word", "image_ids", "scor", "SCORE", "é"],
        rng.randrange(5),
    )
    return {key: random_value(rng, depth) for key in keys}


def random_text(rng, most=12):
    text = json.dumps(
        [random_record(rng) for _ in range(rng.randrange(most))],
        indent=rng.choice([None, None, 1, "\t", " " * 70]),
        separators=rng.choice([(",", ":"), (", ", ": "), (" \r\n, ", " : ")]),
        ensure_ascii=rng.random() < 0.5,
    )
    return text.replace('"score"', '"s\\u0063ore"') if rng.random() < 0.2 else text


@pytest.mark.parametrize("threads", [1, 3])
def test_any_valid_json_is_read_as_python_reads_it(scan, tiny_chunks, threads):
    rng = random.Random(threads)
    with use_threads(threads):
        for _ in range(150):
            text = random_text(rng)
            assert known(scan(text)) == known(json.loads(text)), text


def test_a_window_may_end_inside_any_token(scan, tiny_chunks):
    tokens = ["-1700000000.25e+10", '"a long \\u00e9 \\\\ text"', "-Infinity", "[1700000000.5, 1]"]
    for token, key in itertools.product(tokens, ["score", "other"]):
        for padding in range(160, 210):
            text = f'[{{"{key}":{" " * padding}{token}}}]'
            assert known(scan(text)) == known(json.loads(text)), text


def test_a_repeated_key_keeps_its_last_value(scan):
    text = '[{"score": "a", "score": 1}, {"score": 2, "score": "b"}]'
    assert scan(text) == json.loads(text)


def mutated(rng, text):
    position = rng.randrange(len(text) + 1)
    inserted = rng.choice(["", "", *',.0-+eE"\\[]{}: \n\0xN', "00", ".5", "\\u12"])
    return text[:position] + inserted + text[position + rng.randrange(2) :]


def assert_same_verdict(scan, text):
    try:
        expected = json.loads(text)
        is_valid = isinstance(expected, list) and all(isinstance(each, dict) for each in expected)
    except ValueError:
        is_valid = False
    if is_valid:
        assert known(scan(text)) == known(expected), text
    else:
        with pytest.raises(detmap.InputError):
            scan(text)
    return is_valid


def test_damaged_json_is_refused_exactly_when_python_refuses_it(scan, tiny_chunks):
    rng = random.Random(2)
    with use_threads(1):
        verdicts = [
            assert_same_verdict(scan, mutated(rng, random_text(rng, 4))) for _ in range(1500)
        ]
    assert 200 < sum(verdicts) < 1300


def similar_records(rng):
    """Records with the same keys, which are read by template, and now and then an odd value."""
    usual = {
        "image_id": lambda: rng.choice([0, 7, 123456789012]),
        "bbox": lambda: [round(rng.random() * 20, rng.choice([None, 1, 17])) for _ in range(4)],
        "score": lambda: rng.random() ** 9,
        "segmentation": lambda: [[1.5, rng.randrange(99)]],
        "other": lambda: "x" * rng.randrange(3),
    }
    keys = rng.sample(list(usual), rng.randint(1, 5))
    records = [
        {key: random_value(rng, 2) if rng.random() < 0.1 else usual[key]() for key in keys}
        for _ in range(8)
    ]
    return json.dumps(records, indent=rng.choice([None, None, 2, 12]))


@pytest.mark.parametrize("chunk_bytes", [400, 10**5])
def test_records_like_the_one_before_are_checked_as_strictly(scan, monkeypatch, chunk_bytes):
    monkeypatch.setattr(scanner, "CHUNK_BYTES", chunk_bytes)
    rng = random.Random(chunk_bytes)
    with use_threads(1):
        verdicts = [
            assert_same_verdict(scan, mutated(rng, similar_records(rng))) for _ in range(700)
        ]
    assert 100 < sum(verdicts) < 600


def long_run(rng):
    """The texts of enough like records for whole batches, in one of the styles that tools write."""
    number = rng.choice(
        [
            lambda: float(np.float32(rng.random() * 700)),
            lambda: round(rng.random() * 700, 2),
            lambda: rng.choice([0, 7, 0.0, -3.5, 1e-7, 12345678.125, rng.random()]),
        ]
    )
    usual = {
        "image_id": lambda: rng.randrange(10 ** rng.randint(1, 18)),
        "bbox": lambda: [number() for _ in range(4)],
        "score": number,
        "segmentation": lambda: rng.choice([[[number()] * 6], {"counts": "a,\\}"}]),
        "other": lambda: rng.choice(["a, b", 1, None]),
    }
    keys = rng.sample(list(usual), rng.randint(1, 5))
    separators = rng.choice([(",", ":"), (", ", ": "), (" ,\t", " : ")])
    return [
        json.dumps({key: usual[key]() for key in keys}, separators=separators)
        for _ in range(rng.randint(70, 170))
    ]


@pytest.mark.parametrize("seed", [0, *heavy(*range(1, 21))])
def test_damage_inside_a_long_batch_is_found(scan, monkeypatch, seed):
    rng, verdicts = random.Random(seed), []
    for _ in range(30):
        monkeypatch.setattr(scanner, "CHUNK_BYTES", rng.choice([3000, 10**5]))
        text = f"[{rng.choice([',', ', ', f',{os.linesep}']).join(long_run(rng))}]"
        with use_threads(rng.choice([1, 3])):
            assert assert_same_verdict(scan, text)
            verdicts += [assert_same_verdict(scan, mutated(rng, text)) for _ in range(6)]
    assert 20 < sum(verdicts) < 160


def json_values(text):
    """The values of a text, which only space need part."""
    decoder, values = json.JSONDecoder(), []
    while text := text.lstrip(" \t\r\n"):
        value, stop = decoder.raw_decode(text)
        values.append(value)
        text = text[stop:]
    return values


@pytest.mark.parametrize("seed", [0, *heavy(*range(1, 11))])
def test_damage_inside_json_lines_is_found(scan, monkeypatch, seed):
    rng, refused = random.Random(seed), 0
    for _ in range(100):
        monkeypatch.setattr(scanner, "CHUNK_BYTES", rng.choice([3000, 10**5]))
        text = mutated(rng, rng.choice(["\n", "\r\n"]).join(long_run(rng)))
        try:
            expected = known([dict(**each) for each in json_values(text)])
        except (ValueError, TypeError):
            refused += 1
            with pytest.raises(detmap.InputError):
                scan(text, in_array=False)
        else:
            assert known(scan(text, in_array=False)) == expected, text
    assert 20 < refused < 90


@pytest.mark.parametrize("seed", [0, *heavy(*range(1, 21))])
def test_short_decimals_near_a_tie_round_as_python_rounds_them(scan, seed):
    """Vectors convert numbers of up to 19 digits, so these come as near a tie as those can."""
    rng, texts = random.Random(seed), []
    decimal.getcontext().prec = 200
    for _ in range(2500):
        value = rng.choice([rng.random() * 10 ** rng.randint(-3, 7), 2.0 ** rng.randint(-3, 22)])
        neighbour = math.nextafter(value, rng.choice([0, math.inf]))
        halfway = (decimal.Decimal(value) + decimal.Decimal(neighbour)) / 2
        whole_digits = len(str(int(value)))
        texts += [f"{halfway:.{digits - whole_digits}f}" for digits in range(16, 21)]
    scanned = scan("[" + ", ".join(f'{{"score": {text}}}' for text in texts) + "]")
    assert [record["score"] for record in scanned] == [*map(float, texts)]


def test_one_odd_value_does_not_make_the_next_ones_raw():
    text = json.dumps([{"score": each} for each in (1, None, None, 2, 3, "a", 4, 5)]).encode()
    source = Source.holding(np.frombuffer(text, np.uint8), "text")
    states = scanner.Document(source).array_fields(KINDS)["score"].states
    assert states.tolist() == [READ, RAW, RAW, READ, READ, RAW, READ, READ]


@pytest.mark.parametrize("threads", [1, 3])
def test_columns_grow_when_later_records_are_shorter(scan, tiny_chunks, threads):
    records = [
        {"other": "x" * (400 >> row // 20), "score": row, "segmentation": [row] * (row // 20)}
        for row in range(200)
    ]
    records += [{"image_id": row} for row in range(300)] + [{}] * 500
    with use_threads(threads):
        assert known(scan(json.dumps(records))) == known(records)


def test_skipped_polygons_are_checked_too(scan):
    rng = random.Random(3)
    for _ in range(2000):
        numbers = [rng.choice([0, 0.5, 10, 100.05, 7.25, 1234.5678]) for _ in range(30)]
        polygon = json.dumps(numbers, separators=(rng.choice([",", ", ", ",\n  "]), ":"))
        assert_same_verdict(scan, f'[{{"other": {mutated(rng, polygon)}}}]')


def read(tmp_path, content, side="gt"):
    path = tmp_path / "file.json"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return coco.read(path, side, Options())


def test_a_file_cut_anywhere_is_called_truncated(tmp_path, tiny_chunks):
    dataset, _ = random_coco(0, images=2, objects=2)
    text = json.dumps(dataset | {"info": [True, None, -1.5e-7, "é\\"], "year": -20.5e20})
    assert len(read(tmp_path, text).table) == len(dataset["annotations"])
    for length in range(len(text)):
        with pytest.raises(detmap.InputError, match="truncated"):
            read(tmp_path, text[:length])


def test_invalid_json_is_reported_with_its_position(tmp_path):
    with pytest.raises(detmap.InputError, match=r"line 3, column 11 \(byte 28\): invalid JSON"):
        read(tmp_path, '[\n{"image_id": 1,\n "score": .5, "bbox": [0, 0, 1, 1]}]', "dt")


def test_nesting_has_a_limit(scan):
    def nested(depth):
        return '[{"other": ' + "[" * depth + "]" * depth + "}]"

    assert scan(nested(MAX_DEPTH)) == [{}]
    with pytest.raises(detmap.InputError, match="deeper than the limit"):
        scan(nested(1_000_000))


SAVED_AS = {
    "byte order mark": lambda records: json.dumps(records).encode("utf-8-sig"),
    "utf-16": lambda records: json.dumps(records).encode("utf-16"),
    "gzip": lambda records: gzip.compress(json.dumps(records).encode()),
    "lines": lambda records: "\r\n\n".join(map(json.dumps, records)) + "\n",
    "wrapped": lambda records: json.dumps({"annotations": records, "info": {"annotations": 1}}),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_other_ways_to_save_results(tmp_path, tiny_chunks, form):
    _, results = random_coco(0)
    table = read(tmp_path, SAVED_AS[form](results), "dt").table
    assert table.boxes.tolist() == [each["bbox"] for each in results]
    assert table.scores.tolist() == [each["score"] for each in results]


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_results_can_come_through_a_pipe(tmp_path):
    dataset, results = random_coco(0)
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=[json.dumps(results)], daemon=True).start()
    assert detmap.evaluate(dataset, pipe).map == detmap.evaluate(dataset, results).map


def test_gzip_expansion_has_a_limit(tmp_path):
    """The damage after the first 100 MiB is never reached."""
    with pytest.raises(detmap.InputError, match="expands past the limit"):
        read(tmp_path, gzip.compress(b" " * 2**20) * 100 + b"damage" * 10**6)


def test_nesting_in_other_json_is_named_as_the_cause(tmp_path):
    (tmp_path / "deep.geojson").write_text('{"features": ' + "[" * 10**6)
    with pytest.raises(detmap.InputError, match="nests deeper"):
        detmap.check(tmp_path / "deep.geojson")
