"""VOC's objects read a column at a time, against reading them one by one."""

import random

import numpy as np
import pytest

import detmap
from detmap.data.options import Options
from detmap.io.readers import voc

ODD_TEXTS = ["", " ", " 1 ", "true", "1,5", "nan", "1e999", "x", "1 2 3", "1.4 2 30 40"]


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
    return f"<annotation>{''.join(objects)}</annotation>"


def outcome(folder, side):
    try:
        read = voc.read(folder, side, Options())
    except detmap.InputError as error:
        return str(error)
    places = [*map(read.origin.locate, range(len(read.table)))]
    return read.table.columns(), read.classes.ids, read.origin.attributes(), read.notes, places


@pytest.mark.parametrize("side", ["gt", "dt"])
def test_columns_give_what_single_objects_give(tmp_path, monkeypatch, side):
    monkeypatch.setattr(voc, "OBJECTS_PER_BATCH", 3)
    rng, add_plain_boxes, were_plain = random.Random(0), voc._add_plain_boxes, []

    def noting(*arguments):
        were_plain.append(add_plain_boxes(*arguments))
        return were_plain[-1]

    for _ in range(100):
        for name in "abc":
            text = random_file(rng, rng.choice([0, 0.03]), side == "dt")
            (tmp_path / f"{name}.xml").write_text(text)
        monkeypatch.setattr(voc, "_add_plain_boxes", noting)
        found = outcome(tmp_path, side)
        monkeypatch.setattr(voc, "_add_plain_boxes", lambda *_: False)
        np.testing.assert_equal(found, outcome(tmp_path, side))
    assert 0.4 < np.mean(were_plain) < 0.9
