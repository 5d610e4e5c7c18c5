"""Every format, on each side and in each geometry, against pycocotools on the same boxes."""

import json
import re
import subprocess
import sys

import numpy as np
import pytest

import detmap
from tests.conftest import ROOT
from tests.support import format_writers as to
from tests.support.format_figures import GIVEN, assert_right
from tests.support.format_writers import DETECTIONS, NAMES, OBJECTS, write

EITHER_SIDE = [
    *(to.coco, to.text, to.yolo, to.yolo_outlines, to.dota, to.voc, to.cvat, to.labelme),
    *(to.comma_separated, to.tab_separated, to.open_images, to.parquet, to.frame),
]


@pytest.mark.parametrize("writer", EITHER_SIDE)
def test_ground_truth(writer, tmp_path):
    gt, dt = writer(tmp_path / "gt", OBJECTS), to.text(tmp_path / "dt", DETECTIONS)
    assert set(assert_right(gt, dt, **GIVEN).per_class) == set(NAMES)


@pytest.mark.parametrize("writer", [*EITHER_SIDE, to.per_class, to.task1])
def test_detections(writer, tmp_path):
    assert_right(to.voc(tmp_path / "gt", OBJECTS), writer(tmp_path / "dt", DETECTIONS), names=NAMES)


@pytest.mark.parametrize("writer", [each for each in EITHER_SIDE if each is not to.coco])
def test_swapped_arguments_are_refused(writer, tmp_path):
    gt, dt = writer(tmp_path / "gt", OBJECTS), writer(tmp_path / "dt", DETECTIONS)
    with pytest.raises(detmap.InputError, match="swapped"):
        detmap.evaluate(dt, gt, **GIVEN)


@pytest.mark.parametrize("iou_type", ["obb", "polygon", "segm"])
@pytest.mark.parametrize("writers", [(to.yolo_outlines,) * 2, (to.dota, to.task1)])
def test_outlines_reach_every_geometry(writers, iou_type, tmp_path):
    def with_rings(records, boxes):
        for record, box in zip(records, boxes, strict=True):
            record["segmentation"] = [box.ring]

    truth, found = to.dataset(OBJECTS), to.results(DETECTIONS)
    with_rings(truth["annotations"], OBJECTS)
    with_rings(found, DETECTIONS)
    gt, dt = writers[0](tmp_path / "gt", OBJECTS), writers[1](tmp_path / "dt", DETECTIONS)
    result = detmap.evaluate(gt, dt, iou_type=iou_type, **GIVEN)
    assert result.map == pytest.approx(detmap.evaluate(truth, found, iou_type=iou_type).map)
    assert 0.2 < result.map < 0.9


def test_labelme_polygons_keep_their_shape(tmp_path):
    def folder(name, points, **more):
        document = {"shapes": [{"label": "roof", "points": points, **more}]}
        return to.write_all(tmp_path / name, {"a.json": json.dumps(document)})

    gt = folder("gt", [[0, 0], [10, 0], [0, 10]])
    dt = folder("dt", [[0, 0], [10, 0], [10, 10]], score=0.5)  # the same box, and an IoU of 1/3
    assert detmap.evaluate(gt, dt).map == pytest.approx(1)
    assert detmap.evaluate(gt, dt, iou_type="polygon", iou=0.33).map == pytest.approx(1)
    assert detmap.evaluate(gt, dt, iou_type="polygon", iou=0.34).map == 0


def test_yolo_pose(tmp_path):
    def points(box):
        x1, y1, x2, y2 = box.corners
        return np.array([[x1, y1, 2], [x2, y1, 1], [x2, y2, 2]])

    def fields(box):
        keypoints = (points(box) / (to.WIDTH, to.HEIGHT, 1)).ravel()
        return [box.label, *box.fractions, *keypoints, *box.scores]

    truth, found = to.dataset(OBJECTS), to.results(DETECTIONS)
    for record, box in zip(truth["annotations"] + found, OBJECTS + DETECTIONS, strict=True):
        record["keypoints"] = points(box).ravel().tolist()
    gt = to.per_image(tmp_path / "gt", OBJECTS, fields)
    dt = to.per_image(tmp_path / "dt", DETECTIONS, fields)
    options = {"iou_type": "keypoints", "sigmas": [0.05] * 3}
    result = detmap.evaluate(gt, dt, **options, **GIVEN)
    assert result.map == pytest.approx(detmap.evaluate(truth, found, **options).map)
    assert 0.2 < result.map < 0.9
    assert_right(gt, dt, **GIVEN)


BOX = "<bndbox><xmin>{0}</xmin><ymin>0</ymin><xmax>{0}9</xmax><ymax>9</ymax></bndbox>"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "cat 0 0 9 9\ncat 5 0 59 9 difficult"),
        ("a.txt", "cat 0 0 9 9 0\ncat 5 0 59 9 1"),
        ("a.txt", "0 0 9 0 9 9 0 9 cat 0\n5 0 59 0 59 9 5 9 cat 2"),
        ("a.csv", "image,label,x,y,w,h,difficult\na,cat,0,0,9,9,FALSE\na,cat,5,0,54,9,TRUE"),
        (
            "a.xml",
            f"<annotation><object><part><name>paw</name>{BOX.format(3)}</part><name>cat</name>"
            f"{BOX.format(0)}</object><object><name>cat</name><difficult>1</difficult>"
            f"{BOX.format(5)}</object></annotation>",
        ),
    ],
)
def test_difficult_objects_are_spared_only_under_voc(name, content, tmp_path):
    gt, dt = write(tmp_path / name, content), write(tmp_path / "dt/a.txt", "cat 0.9 0 0 9 9")
    assert detmap.evaluate(gt, dt, protocol="voc12").map == 1
    assert detmap.evaluate(gt, dt).map == pytest.approx(51 / 101)


@pytest.mark.parametrize("gt", ["voc", "yolo"])
@pytest.mark.parametrize("dt", ["text", "detections.csv", "yolo/predictions"])
def test_the_fixtures_hold_the_same_boxes(gt, dt):
    folder = ROOT / "fixtures" / "formats"
    options = {"names": folder / "yolo/data.yaml", "image_sizes": folder / "sizes.json"}
    result = detmap.evaluate(folder / gt, folder / dt, protocol="voc12", **options)
    car, light = (1 + 2 / 3) / 2, 1  # a hit, a miss and a hit; a hit and a miss
    assert result.map == pytest.approx((car + light) / 2)


def test_two_coco_files_import_no_other_reader(sample):
    code = "import detmap, sys; detmap.evaluate(*sys.argv[1:]); print(*sys.modules)"
    command = [sys.executable, "-c", code, sample / "gt.json", sample / "dt.json"]
    modules = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    loaded = set(re.findall(r"detmap\.((?:formats|joining|challenges|parsing)\.\w+)", modules))
    assert "formats.coco" in loaded
    plumbing = {"parsing.scanner", "challenges.base"}
    assert {name for name in loaded if "coco" not in name} <= plumbing
