"""Images' file names, which stay JSON text until they are needed, against `json`."""

import json

import numpy as np
import pytest

from detmap.data import QuotedNames
from detmap.options import Options
from detmap.pipeline import load

NAMES = [
    (["b.jpg", "a, b.jpg", "", "b.jpg"], True),
    (["d.jpg", "c.jpg", "b.jpg", "a.jpg"], True),
    (["b.jpg", 'a".jpg', "c\\d.jpg", "e.jpg"], False),
    (["b.jpg", "é.jpg", "c.jpg", "é.jpg"], False),
    (["b.jpg", None, 7, "c.jpg"], False),
]


@pytest.mark.parametrize("ensure_ascii", [False, True])
@pytest.mark.parametrize(("names", "are_plain"), NAMES)
def test_names_follow_their_ids(tmp_path, names, are_plain, ensure_ascii):
    ids = [30, 10, 40, 20]
    listing = [{"id": id_, "file_name": name} for id_, name in zip(ids, names, strict=True)]
    text = json.dumps({"images": listing, "annotations": []}, ensure_ascii=ensure_ascii)
    (tmp_path / "gt.json").write_text(text, encoding="utf-8")
    images = load(tmp_path / "gt.json", [], Options()).images
    in_order = sorted(zip(ids, names, strict=True))
    expected = [str(id_ if name is None else name) for id_, name in in_order]
    assert isinstance(images.names, QuotedNames) == are_plain
    assert images.has_repeated_names() == (len(set(expected)) < len(expected))
    assert images.display_names() == expected
    assert images.take(np.array([3, 0])).names == [expected[3], expected[0]]
    assert images.take(np.empty(0, np.int64)).names == []
