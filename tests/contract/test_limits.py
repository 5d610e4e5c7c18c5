"""Small files that stand for a great deal of data. docs/limits.md lists every limit."""

import numpy as np
import pytest

import detmap
from detmap.parsing.frames import ParquetSheet

NESTED = "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
YAML = {
    "long alias": (f"a: &a {'x' * 10_000}\nnames: [{'*a, ' * 200}]", "aliases expand"),
    "nested aliases": (f"a0: &a0 [[]]\n{NESTED}names: *a60", "aliases expand"),
    "deep": ("names:\n" + "- " * 2000, "nests deeper"),
    "long": ("#" * 2**20 + "\n", "limit of 1,048,576 bytes"),
}


@pytest.mark.parametrize("kind", YAML)
def test_yaml_past_a_limit_is_refused(tmp_path, kind):
    content, cause = YAML[kind]
    (tmp_path / "data.yaml").write_text(content)
    with pytest.raises(detmap.InputError, match=cause):
        detmap.check(tmp_path / "data.yaml")


def test_a_yaml_alias_is_read(tmp_path):
    (tmp_path / "data.yaml").write_text("mine: &mine [cat]\nnames: *mine")
    gt = [{"boxes": [[0, 0, 9, 9]], "labels": [0]}]
    assert list(detmap.check(gt, names=tmp_path / "data.yaml").per_class) == ["cat"]


def test_parquet_holds_repeated_text_once(tmp_path):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    paths = [str(tmp_path / f"{part}.parquet") for part in range(2)]
    long = "x" * 10_000
    for path, names in zip(paths, ([long, None, "a"], ["b", long, None]), strict=True):
        parquet.write_table(arrow.table({"image": names * 100}), path, row_group_size=200)
    before = arrow.total_allocated_bytes()
    sheet = ParquetSheet(paths, "the folder")
    assert arrow.total_allocated_bytes() - before < 20 * len(long)
    codes, names = sheet.labels(0)
    assert names == [long, None, "a", "b"]
    np.testing.assert_array_equal(codes, [0, 1, 2] * 100 + [3, 0, 1] * 100)


def test_a_compressed_archive_past_the_limit_is_refused(tmp_path, cli, monkeypatch):
    monkeypatch.setattr("detmap.parsing.ALWAYS_ALLOWED_BYTES", 1000)
    for save, status in ((np.savez, 0), (np.savez_compressed, 2)):
        save(tmp_path / "zeros.npz", np.zeros((200_000, 2)))
        done = cli("metrics", "fid", tmp_path / "zeros.npz", tmp_path / "zeros.npz")
        assert done.status == status
    assert "expands past the limit" in done.err
