"""Boxes, tags and a classifier's scores come through one reader, so each takes the same files."""

import gzip

import pytest

from detmap.analysis.tags import tagged_attributes
from detmap.data import Images
from detmap.metrics import _files
from detmap.options import Options
from detmap.parsing.sheets import AnyColumns, DelimitedSheet
from detmap.pipeline import read_side

PLAIN = "image,label,score,x1,y1,x2,y2\na,cat,0.92,1,2,30,40\nb,dog,0.5,5,6,70,80\n"
SAVED = {
    "plain.csv": PLAIN.encode(),
    "percent.csv": PLAIN.replace("0.92", "92%").replace("0.5", "50 %").encode(),
    "bars.csv": PLAIN.replace(",", "|").encode(),
    "german.csv": PLAIN.replace(",", ";").replace(".", ",").encode(),
    "titled.tsv": f"\ufeffRun 7\n\n{PLAIN}".replace(",", "\t").replace("\n", "\r\n").encode(),
    "joined.csv": PLAIN.replace("\nb", f"\n{PLAIN.split()[0]}\nb").encode(),
    "packed.csv.gz": gzip.compress(PLAIN.encode()),
}


@pytest.mark.parametrize("name", SAVED)
def test_every_command_reads_a_table_alike(tmp_path, name):
    (path := tmp_path / name).write_bytes(SAVED[name])
    assert read_side(path, "dt", Options()).table.scores.tolist() == [0.92, 0.5]
    arrays = _files.read(str(path)).named
    assert (arrays["score"].tolist(), arrays["label"].tolist()) == ([0.92, 0.5], ["cat", "dog"])
    facts, _ = tagged_attributes(Images(["a", "b"]), path)
    assert facts["score"] == {0: [0.92], 1: [0.5]}


@pytest.mark.parametrize(
    "cells",
    [["2024_01_15", "2024_01_16"], ["007", "12"], ["1.1", "1.10"], ["no", "yes"], ["1" * 18, "2"]],
)
def test_codes_that_resemble_numbers_stay_text(tmp_path, cells):
    (path := tmp_path / "tags.csv").write_text("image,tag\na,{}\nb,{}\nc\n".format(*cells))
    assert DelimitedSheet(str(path), AnyColumns(), pad_rows=True).values(1) == [*cells, None]


@pytest.mark.parametrize("head", ["", "# u v\n", "# made on Monday\n", "# made on Monday\n# u v\n"])
def test_what_numpy_saves_is_read(tmp_path, head):
    (path := tmp_path / "a.txt").write_text(f"{head}1.0e+00 2.0e+00\n3.0e+00 nan\n")
    arrays = _files.read(str(path))
    assert list(arrays.named) == (["u", "v"] if "u v" in head else ["0", "1"])
    assert arrays.array()[:, 0].tolist() == [1, 3]
