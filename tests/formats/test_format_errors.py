"""Input that has no right figure is refused, with its place and its cause."""

import gzip
import random

import pytest

import detmap
from detmap.parsing.xml_files import MAX_DEPTH
from tests.support import format_writers as to

GT, DT = {"a.txt": "cat 10 10 50 50\n"}, {"a.txt": "cat 0.9 10 10 50 50\n"}
HEADER = "image,label,score,xmin,ymin,xmax,ymax\n"
LAUGHS = '<!DOCTYPE a [<!ENTITY a "ha"><!ENTITY b "&a;&a;&a;">]><annotation>&b;</annotation>'
OBJECT = "<annotation><object><name>cat</name>{}</object></annotation>"

WRONG_GROUND_TRUTH = [
    ({"a.txt": "cat 10 10 50 50\r\n\r\ncat 10 10 5"}, r"a\.txt, line 3.*found 3 numbers"),
    ({"gt.csv": "image;label;x;y;w;h\na;cat;1.050;10;50;50"}, "'1.050' may be thousands"),
    ({"a.txt": "cat 10 10 5O 50"}, "line 1.*found 1 numbers"),
    ({"a.txt": "cat 10 10 1,050 50.5"}, "'1,050' may be thousands"),
    ({"a.txt": "café 10 10 50 50".encode("cp1252")}, "line 1.*UTF-8"),
    ({"a.txt": "cat 10 10 50 50".encode("utf-16")}, "UTF-8"),
    ({"a.txt": "0 10 10 50 50"}, "names="),
    ({"a.txt": "cat 0.5 0.5 0.2 0.2"}, "images= or image_sizes="),
    ({"a.txt": "cat 0.5 0.5 0.2 0.2", "b.txt": GT["a.txt"] * 2}, "Use one unit"),
    ({"a.txt": "0 10 10 50 50\n7 10 10 50 50", "classes.txt": "cat"}, "line 2: class 7 has no"),
    ({"a.txt": "class x y w h\ncat 10 10 40 40"}, "line 1.*header.*#"),
    ({"b.txt": GT["a.txt"]}, "no image in common"),
    ({"day/a.txt": GT["a.txt"], "night/a.txt": GT["a.txt"]}, "both the image 'a'"),
    ({**GT, "a.xml": "<annotation/>"}, "ambiguous.*gt_format="),
    ({"a.jpg": ""}, "no label files"),
    ({"a.xml": LAUGHS}, "entity"),
    ({"a.xml": "<annotation>" + "<a>" * MAX_DEPTH}, f"limit of {MAX_DEPTH}"),
    ({"a.xml": "<annotation><object>"}, "truncated"),
    ({"a.xml": OBJECT.format("")}, "object 1: there is no <bndbox>"),
    ({"a.xml": OBJECT.format("<bndbox><xmin>1</xmin></bndbox>")}, "<ymin> is missing"),
    ({"a.xml": "<svg/>"}, "not VOC XML"),
    ({"a.json": '{"shapes": [{"label": "cat", "points": [[1, 2]'}, "truncated"),
    ({"a.json": '{"shapes": [{"label": cat}]}'}, "Write it with a JSON library"),
    ({"a.json": '{"shapes": [{"label": "cat", "points": [1, 2]}]}'}, "list of .x, y."),
    ({"a.json": '{"shapes": ' + "[" * 100_000}, "nests deeper"),
    ({"data.yaml": "train: images"}, "no 'val' split"),
    ({"data.yaml": "val: images/val"}, "does not exist"),
    ({"data.yaml": "val: " + "[" * 600}, "nests deeper"),
]
WRONG_DETECTIONS = [
    ({"a.txt": "cat 10 10 50 50 0.9"}, "ambiguous.*score_position="),
    ({"a.txt": "cat nan 10 10 50 50"}, "'nan' is not a finite number"),
    ({"a.txt": "cat 0.9 10 10 50 1e999"}, "line 1.*finite"),
    ({"comp4_det_val_cat.txt": "a 0.9 10 10 50"}, "image score x1 y1 x2 y2"),
    ({"dt.csv": ""}, "empty"),
    ({"dt.csv": "a,cat,0.9,10,10,50,50"}, "no header"),
    ({"dt.csv": HEADER + "a,cat,0.9,10,10"}, "line 2.*5 fields"),
    ({"dt.csv": HEADER + "a,cat,0,9,10,10,50,50"}, "line 2.*8 fields"),
    ({"dt.csv": HEADER + 'a,"cat,0.9,10,10,50,50'}, "line 2: a quote is never closed"),
    ({"a.txt": "0 .1 .1 .3 .1 .3 .3 .1 .3\n0 .1 .1 .3 .1 .3 .3 .9\n"}, "also has one score"),
    ({"a.txt": "cat 0.9 10 10 50 50\ncat 0.8 1", "b.txt": ""}, "line 2.*may be truncated"),
    ({"a.txt": "cat 0.9 10 10 50 50\ncat 0.8 1\n"}, r"line 2.*needs quotes\.$"),
    ({"dt.csv": HEADER + "a,cat,high,10,10,50,50"}, "line 2: score is 'high'"),
    ({"dt.csv": HEADER + "a,,0.9,10,10,50,50"}, "line 2: label is empty"),
    ({"dt.csv": HEADER + "a,cat,0.9,10,,50,50"}, "line 2.*(finite|missing)"),
    ({"dt.csv": "image,label,score,x,y,w,h\na,cat,0.9,.5,.5,.2,.2"}, "dt_boxes="),
    ({"dt.csv": HEADER.replace(",", ";") + "a;cat;0,9;10;10;1.050;50"}, "may be thousands"),
    ({"dt.csv.gz": gzip.compress(HEADER.encode())[:-9]}, "gzip data is truncated"),
    (
        {"dt.csv": f"class_id,{HEADER}0,a,cat,1,5,5,9,9\n0,a,dog,1,5,5,9,9"},
        "line 3: label is 'dog'",
    ),
    ({"dt.csv": f"image_id,{HEADER}0,a,cat,1,5,5,9,9\n0,b,cat,1,5,5,9,9"}, "same image_id has 'a'"),
    ({"dt.json": '[{"image": "a.jpg", "marks": []}]'}, "valid JSON.*'image', 'marks'"),
    ({"dt.parquet": "PAR1"}, "as Parquet"),
]


@pytest.mark.parametrize(
    ("gt", "dt", "message"),
    [(files, DT, message) for files, message in WRONG_GROUND_TRUTH]
    + [(GT, files, message) for files, message in WRONG_DETECTIONS],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusal(gt, dt, message, tmp_path):
    with pytest.raises(detmap.InputError, match=message):
        detmap.evaluate(to.write_all(tmp_path / "gt", gt), to.write_all(tmp_path / "dt", dt))


@pytest.mark.parametrize(
    ("name", "remedy"), [("dt.xlsx", "as CSV"), ("dt.tar", "Unpack"), ("dt.pkl", "run code")]
)
def test_files_that_are_never_read(name, remedy, tmp_path):
    with pytest.raises(detmap.InputError, match=remedy):
        detmap.evaluate(to.write_all(tmp_path / "gt", GT), to.write(tmp_path / name, "PK"))


def test_a_named_format_that_the_folder_lacks(tmp_path):
    gt, dt = to.write_all(tmp_path / "gt", GT), to.write_all(tmp_path / "dt", DT)
    with pytest.raises(detmap.InputError, match=r"no \.xml files"):
        detmap.evaluate(gt, dt, dt_format="voc")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        *((name, None) for name in ("text", "yolo-pose", "dota", "voc", "labelme")),
        ("cvat", "<annotations/>"),
        ("table", HEADER),
        ("ultralytics", "[]"),
    ],
)
def test_a_side_with_nothing_in_it(name, content, tmp_path):
    gt, dt = to.write_all(tmp_path / "gt", GT), to.write_all(tmp_path / "dt", DT)
    empty = tmp_path / "empty"
    empty.mkdir() if content is None else to.write(empty, content)
    result = detmap.evaluate(gt, empty, dt_format=name)
    assert (result.map, [*dict(result.warnings)]) == (0, ["no-detections"])
    if name != "ultralytics":
        assert "no-objects" in dict(detmap.evaluate(empty, dt, gt_format=name).warnings)


def test_parquet_that_expands_past_its_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("detmap.parsing.frames.ALWAYS_ALLOWED_ROWS", 0)
    dt = to.parquet(tmp_path / "dt", to.DETECTIONS[:1] * 30_000)
    with pytest.raises(detmap.InputError, match="rows for its size"):
        detmap.evaluate(to.dataset(to.OBJECTS), dt)


@pytest.mark.heavy
@pytest.mark.parametrize(
    "writer",
    [to.text, to.yolo, to.yolo_outlines, to.dota, to.task1, to.cvat, to.labelme, to.open_images],
)
def test_damaged_files_are_scored_or_refused_and_never_crash(writer, tmp_path):
    rng, truth, refusals = random.Random(0), to.dataset(to.OBJECTS), 0
    path = writer(tmp_path / "dt", to.DETECTIONS[:3])
    file = min(path.iterdir()) if path.is_dir() else path
    clean = file.read_bytes()
    for _ in range(25):
        start = rng.randrange(len(clean))
        insert = rng.choice([b"", b" ", b"\n", b",", b'"', b"-", b"e400", b"x", b"[]", b"\xff"])
        file.write_bytes(clean[:start] + insert + clean[start + rng.choice([0, 1, 9, 999]) :])
        try:
            assert detmap.evaluate(truth, path, dt_names=to.NAMES).map < 0.5
        except detmap.InputError:
            refusals += 1
    assert refusals
