"""VOC's objects read a column at a time, against reading them one by one."""

import random
import re

import numpy as np
import pytest

import detmap
from detmap.formats import voc
from detmap.options import Options
from detmap.parsing.xml_files import MAX_DEPTH

ODD_TEXTS = ["", " ", " 1 ", "true", "1,5", "nan", "1e999", "x", "1 2 3", "1.4 2 30 40"]
ODD_MARKUP = [
    *("<!-- a -->", "<![CDATA[1]]>", "<?a b?>", "<part><name>a</name></part>", "<b/>", "&amp;"),
    *("&a;", "&#49;", "\r\n  ", "\ufeff", "\0", "<", "<Difficult>1</Difficult>", "<name/>"),
    *('<difficult xmlns="a">1</difficult>', "<a:difficult>1</a:difficult>", "<objects/>"),
    *("</annotation>", "<annotation>", "</FILE><FILE>", "<annotation/>", "<size/>", "<bndbox/>"),
    *("<a>" * depth + "</a>" * depth for depth in (MAX_DEPTH - 2, MAX_DEPTH - 1, MAX_DEPTH)),
]
STARTS = ["", "\n", "\ufeff", '<?xml version="1.0"?>\n', "<?xml version='1.0' encoding='UTF-8'?>"]


def element(rng, tag, usual, oddness):
    if rng.random() >= oddness:
        return "" if usual is None else f"<{tag}>{usual}</{tag}>"
    return rng.choice(["", f"<{tag}>{rng.choice(ODD_TEXTS)}</{tag}>"])


def random_file(rng, oddness, has_scores):
    objects = []
    for _ in range(rng.randrange(5)):
        corners = [rng.randrange(40) + rng.choice([0, 0.25, 0.5]) for _ in voc.CORNERS]
        exact = rng.choice([None, "1 2 3 4", " ".join(map(str, corners))])
        values = {"name": rng.choice(["cat", "dog"]), "difficult": rng.choice([None, 0, 1])}
        values |= {"subpixel": exact, "score": rng.random() if has_scores else None}
        values |= {"confidence": None, "pose": "Left"}
        box = [
            element(rng, *each, oddness)
            for each in zip(voc.CORNERS, map(round, corners), strict=True)
        ]
        tags = [element(rng, *each, oddness) for each in values.items()]
        objects.append(f"<object>{''.join(tags)}<bndbox>{''.join(box)}</bndbox></object>")
    size = element(rng, "width", rng.randrange(99), oddness) + element(rng, "height", 50, oddness)
    header = element(rng, "filename", "a.png", oddness) + element(rng, "size", size, oddness)
    return f"{rng.choice(STARTS)}<annotation>{header}{''.join(objects)}</annotation>\n"


def with_odd_markup(rng, text):
    place = rng.choice([each.start() for each in re.finditer("(?=<)|(?<=>)", text)])
    return text[:place] + rng.choice(ODD_MARKUP) + text[place:]


def outcome(folder, side):
    try:
        read = voc.read(folder, side, Options())
    except detmap.InputError as error:
        return str(error)
    places = [*map(read.origin.locate, range(len(read.table)))]
    images, attributes = read.images[:3], read.origin.attributes()
    return read.table.columns(), read.classes.ids, images, attributes, read.notes, places


def share_read_as_columns(folder, monkeypatch, side, make_file, rounds):
    """Read random folders both ways, and require the same result or the same error."""
    monkeypatch.setattr(voc, "BYTES_PER_BATCH", 1000)
    rng, read_plain, batches = random.Random(0), voc._read_plain, []

    def noting(contents):
        batches.append(batch := read_plain(contents))
        return batch

    for _ in range(rounds):
        for name in "abc":
            (folder / f"{name}.xml").write_bytes(make_file(rng).encode())
        monkeypatch.setattr(voc, "_read_plain", noting)
        found = outcome(folder, side)
        monkeypatch.setattr(voc, "_read_plain", lambda _: None)
        np.testing.assert_equal(found, outcome(folder, side))
    return np.mean([batch is not None for batch in batches])


@pytest.mark.parametrize("side", ["gt", "dt"])
@pytest.mark.heavy
def test_columns_give_what_single_objects_give(tmp_path, monkeypatch, side):
    def make_file(rng):
        return random_file(rng, rng.choice([0, 0.03]), side == "dt")

    assert 0.4 < share_read_as_columns(tmp_path, monkeypatch, side, make_file, 100) < 0.9


@pytest.mark.heavy
def test_odd_markup_is_read_or_refused_as_in_a_single_file(tmp_path, monkeypatch):
    def make_file(rng):
        text = random_file(rng, 0, has_scores=False)
        return with_odd_markup(rng, text) if rng.random() < 0.4 else text

    assert 0.4 < share_read_as_columns(tmp_path, monkeypatch, "gt", make_file, 200) < 0.9


def test_two_halves_of_a_file_are_not_read_as_one(tmp_path):
    (tmp_path / "a.xml").write_text("<annotation><filename>a.png</filename>")
    (tmp_path / "b.xml").write_text("</annotation>")
    assert "a.xml is not valid XML" in outcome(tmp_path, "gt")
