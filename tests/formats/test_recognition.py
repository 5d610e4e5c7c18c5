"""No format claims another's files, wherever they lie: in a folder, a zip, a subset or a pipe."""

import io
import random
import re
import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import detmap
from detmap.formats import READERS, TOOLS, by_suffix_and_mark
from detmap.formats.recognition import recognise_path
from detmap.options import Options
from detmap.pipeline import read_side
from detmap.run import Run
from tests.support import format_writers as to
from tests.support import tool_writers as by
from tests.support.format_figures import GIVEN, assert_right
from tests.support.format_samples import CASES, sample
from tests.support.format_writers import DETECTIONS, NAMES, OBJECTS

# Lines of bare numbers fit several layouts. Naming one of these says what the numbers mean.
NUMBER_LINES = {"text", "yolo", "yolo-segment", "yolo-pose", "dota", "per-class", "mot"}
KIN = [NUMBER_LINES | {"kitti", "deepstream", "visdrone"}, {"qwen", "qwen3"}]


def read(source, side, name=None):
    with Run():
        return read_side(source, side, Options.of({f"{side}_format": name}))


def corners(annotations):
    return annotations.table.boxes_as("xyxy").tolist()


def zipped(source, target, top=""):
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in filter(Path.is_file, [source, *source.rglob("*")]):
            inner = file.name if file == source else file.relative_to(source).as_posix()
            archive.write(file, top + inner)
            archive.writestr(f"__MACOSX/{top}._{inner}", b"\0\5")
    return target


@pytest.mark.heavy
@pytest.mark.parametrize(("name", "side"), CASES)
def test_each_reader_refuses_the_others_files_or_reads_them_right(name, side, tmp_path):
    source = sample(name, side, tmp_path / "set")
    recognised = recognise_path(str(source), side)[0]
    assert recognised == ("json" if name in TOOLS else "text" if "yolo" in name[:4] else name)
    own = read(source, side)
    assert corners(own) == corners(read(source, side, name)) != []
    for other in READERS.keys() - next((kin for kin in KIN if name in kin), set()):
        try:
            found = read(source, side, other)
        except detmap.InputError:
            continue
        assert corners(found) == corners(own), other


@pytest.mark.parametrize(("name", "side"), CASES)
@pytest.mark.heavy
def test_a_zip_is_read_as_its_folder(name, side, tmp_path):
    source = sample(name, side, tmp_path / "set")
    expected = read(source, side)
    for top in ("", "export é/"):
        found = read(zipped(source, tmp_path / "export.zip", top), side)
        assert (corners(found), found.classes.names) == (corners(expected), expected.classes.names)


@pytest.mark.parametrize(("name", "side"), CASES)
@pytest.mark.heavy
def test_a_pipe_is_recognised_by_its_content(name, side, tmp_path, monkeypatch):
    source = sample(name, side, tmp_path / "set")
    piped = source if source.is_file() else zipped(source, tmp_path / "set.zip")
    monkeypatch.setattr("sys.stdin", SimpleNamespace(buffer=io.BytesIO(piped.read_bytes())))
    assert corners(read("-", side)) == corners(read(source, side))


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("name", "side"),
    [
        each
        for each in CASES
        if each[0]
        in (*TOOLS, "json", "mot", "keras-yolo", "retinanet", "wider-face", "darknet-log")
    ],
)
def test_damaged_files_are_read_or_refused_and_never_crash(name, side, tmp_path):
    source = sample(name, side, tmp_path / "set")
    file = source if source.is_file() else min(source.iterdir())
    rng, content, refusals = random.Random(0), file.read_bytes(), 0
    values = [
        b"null",
        b"[]",
        b"{}",
        b'"a"',
        b"-1",
        b"1e999",
        b"[[1]]",
        b'{"a": 1}',
        b"true",
        b"9" * 400,
    ]
    places = [
        *re.finditer(rb"\[[^\[\]]*\]|\{[^{}]*\}", content),
        *re.finditer(rb'"[^"]*"|[\d.]+', content),
    ]
    for _ in range(25):
        start, stop = rng.choice(places).span()
        file.write_bytes(content[:start] + rng.choice(values) + content[stop:])
        try:
            found = read(source, side)
            found.origin.attributes()
            refusals += "untidy-answers" in dict(found.notes)  # the damaged part alone is left out
        except detmap.InputError:
            refusals += 1
    assert refusals


@pytest.mark.parametrize(
    "writer", [to.coco, to.voc, to.comma_separated, by.createml, by.keras_yolo, to.yolo]
)
def test_split_chooses_a_subsets_folder(writer, tmp_path):
    for split in ("train", "valid"):
        (tmp_path / "set" / split).mkdir(parents=True)
    writer(tmp_path / "set/train/_annotations", OBJECTS[:3])
    writer(tmp_path / "set/valid/_annotations", OBJECTS)
    dt = to.text(tmp_path / "dt", DETECTIONS)
    assert_right(zipped(tmp_path / "set", tmp_path / "set.zip"), dt, split="val", **GIVEN)
    with pytest.raises(detmap.InputError, match="It has train, valid"):
        detmap.evaluate(tmp_path / "set", dt, split="test")


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("0 0 9 0 9 9 0 9 ship 0", "dota"),
        ("1 0 0 9 0 9 9 0 9", "text"),
        ("1 0.9 0 0 9 3 1 9 0 9", "text"),
        ("1,10,10,50,50", "text"),
        ("1 0.5 0.5 0.2 0.2 0.5 0.5 1", "text"),
        ("1,3,10,10,50,50,0.9,0,-1", "mot"),
        ("1 3 10 10 50 50 1 -1 -1 -1", "mot"),
        ("10,10,50,50,1,4,0,0,", "visdrone"),
    ],
)
def test_lines_of_like_length_are_told_apart(line, name, tmp_path):
    assert recognise_path(str(to.write(tmp_path / "a.txt", line)), "gt")[0] == name


def test_split_chooses_a_subsets_file(tmp_path):
    to.coco(tmp_path / "set/annotations/instances_Train", OBJECTS[:3])
    to.coco(tmp_path / "set/annotations/instances_Validation", OBJECTS)
    assert_right(tmp_path / "set", to.results(DETECTIONS), split="Validation")
    with pytest.raises(detmap.InputError, match="train or validation with split="):
        detmap.evaluate(tmp_path / "set", to.results(DETECTIONS))


def test_cvats_yolo_export_keeps_its_names_above_the_subsets(tmp_path):
    to.yolo(tmp_path / "set/obj_Train_data", OBJECTS[:3])
    to.yolo(tmp_path / "set/obj_Test_data", OBJECTS)
    to.write_all(tmp_path / "set", {"obj.names": "\n".join(NAMES), "Test.txt": "data/a.jpg"})
    gt, dt = zipped(tmp_path / "set", tmp_path / "set.zip"), to.text(tmp_path / "dt", DETECTIONS)
    assert_right(gt, dt, split="Test", image_sizes=to.SIZES)


def test_a_zip_past_the_limit_or_damaged_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("detmap.parsing.ALWAYS_ALLOWED_BYTES", 200_000)
    files = {f"{image}.txt": "cat 1 1 5 5\n" * 10_000 for image in "ab"}  # each is below the limit
    path = zipped(to.write_all(tmp_path / "gt", files), tmp_path / "gt.zip")
    with pytest.raises(detmap.InputError, match="limit for a zip"):
        read(path, "gt")
    assert len(read(path / "a.txt", "gt").table) == 10_000
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(detmap.InputError, match="truncated"):
        read(path, "gt")


@pytest.mark.parametrize("cell", ["long text", "long list"])
def test_parquet_past_the_limit_is_refused(cell, tmp_path, monkeypatch):
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    monkeypatch.setattr("detmap.parsing.ALWAYS_ALLOWED_BYTES", 100_000)
    monkeypatch.setattr("detmap.parsing.frames.ALWAYS_ALLOWED_ROWS", 10)
    image, box = ("a" * 10**7, np.ones(4)) if cell == "long text" else ("a", np.ones(10**6))
    table = arrow.table({"image": [image], "label": [1], "bbox": [box]})
    parquet.write_table(table, tmp_path / "a.parquet", compression="zstd", write_statistics=False)
    with pytest.raises(detmap.InputError, match="past the limit"):
        read(tmp_path / "a.parquet", "gt")


@pytest.mark.parametrize("blank", [b" ", b"\t", b" \n", b"\r\n"])
@pytest.mark.heavy
def test_a_long_run_of_blanks_fits_no_mark(blank):
    """A mark that backtracked over these blanks would take minutes."""
    for head in (b"", b"cat", b"0 ", b"a.jpg"):
        content = head + blank * (300_000 // len(blank))
        assert by_suffix_and_mark(".txt", content + b"x") == "text"
