"""CVAT's projects, videos, masks and rotated boxes, and LabelMe's masks."""

import base64
import io
import itertools
import json

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask

import detmap
from detmap.options import Options
from detmap.pipeline import read_side
from tests.support import format_writers as to
from tests.support.format_writers import write


def document(path, *members, meta=""):
    return write(
        path / "cvat.xml", f"<annotations><meta>{meta}</meta>{''.join(members)}</annotations>"
    )


def track(frames, x=10, step=0, extra=""):
    corners = 'xtl="{0}" ytl="10" xbr="{1}" ybr="50"'.format
    boxes = (f'<box frame="{n}" {corners(x + n * step, x + n * step + 40)}/>' for n in frames)
    return f'<track id="4" label="car" {extra}>{"".join(boxes)}</track>'


def task(number, subset, width):
    size = f"<original_size><width>{width}</width><height>100</height></original_size>"
    frames = "<start_frame>0</start_frame><stop_frame>4</stop_frame>"
    return f"<task><id>{number}</id><subset>{subset}</subset>{frames}{size}</task>"


def test_a_project_of_videos(tmp_path):
    tasks = task(1, "Train", 400) + task(2, "Validation", 200)
    gt = document(
        tmp_path,
        track([0, 1], 250, extra='task_id="1" subset="Train"'),
        track([0, 1], 10, extra='task_id="2" subset="Validation"'),
        meta=f"<project><tasks>{tasks}</tasks></project>",
    )
    dt = to.write_all(
        tmp_path / "dt", {f"frame_00000{n}.txt": "car .15 .3 .2 .4 .9" for n in (0, 1)}
    )
    assert detmap.evaluate(gt, dt, split="val").map == pytest.approx(1)
    assert detmap.evaluate(gt, dt, split="Train").map == 0
    side = read_side(gt, "gt", Options.of({"split": "val"}))
    assert (side.table.positions().tolist(), len(side.images.ids)) == ([2, 3], 5)
    assert side.origin.locate(3).endswith("frame 1, object 1")
    for split, message in ((None, "more than one has the frame '0'"), ("test", "no subset 'test'")):
        with pytest.raises(detmap.InputError, match=message):
            detmap.evaluate(gt, dt, split=split)


@pytest.mark.parametrize("name", ["{}", "frame_{}", "{:06}"])
def test_frames_counted_from_1(name, tmp_path):
    def detections(first):
        lines = {
            f"{name.format(n + first)}.txt": f"car .9 {10 + 4 * n} 10 {50 + 4 * n} 50"
            for n in range(5)
        }
        return to.write_all(tmp_path / f"dt{first}", lines)

    gt = document(tmp_path, track(range(5), step=4))
    assert detmap.evaluate(gt, detections(0)).map == pytest.approx(1)
    assert "frames-look-shifted" in dict(detmap.evaluate(gt, detections(1)).warnings)
    gt = document(tmp_path, track(range(5), step=4), meta=task(1, "", 200))
    with pytest.raises(detmap.InputError, match="counts from 0"):
        detmap.evaluate(gt, detections(1))


def test_grouped_tracks_are_one_object(tmp_path):
    parts = (f'<polygon frame="0" points="{x},0;{x + 10},0;{x},20"/>' for x in (0, 30))
    gt = document(tmp_path, *(f'<track label="car" group_id="1">{each}</track>' for each in parts))
    dt = write(tmp_path / "dt/frame_000000.txt", "car 0.9 0 0 40 20")
    assert detmap.evaluate(gt, dt, iou=0.99).map == pytest.approx(1)


def cvat_masks(path, parts):
    def element(bitmap, left, top):
        runs = [len([*run]) for _, run in itertools.groupby([0, *bitmap.ravel()])]
        rle = ", ".join(map(str, [runs[0] - 1, *runs[1:]]))
        box = f'left="{left}" top="{top}" width="{bitmap.shape[1]}" height="{len(bitmap)}"'
        return f'<mask label="car" group_id="1" rle="{rle}" {box}/>'

    masks = "".join(itertools.starmap(element, parts))
    return document(path, f'<image name="a.jpg" width="20" height="12">{masks}</image>')


def labelme_masks(path, parts):
    def shape(bitmap, left, top):
        Image.fromarray(bitmap).save(png := io.BytesIO(), "PNG")
        points = [[left, top], [left + bitmap.shape[1] - 1, top + len(bitmap) - 1]]
        mask = base64.b64encode(png.getvalue()).decode()
        return {"label": "car", "shape_type": "mask", "group_id": 1, "points": points, "mask": mask}

    shapes = [*itertools.starmap(shape, parts)]
    return write(
        path / "a.json", json.dumps({"shapes": shapes, "imageWidth": 20, "imageHeight": 12})
    )


@pytest.mark.parametrize("writer", [cvat_masks, labelme_masks])
@pytest.mark.parametrize("seed", range(4))
def test_masks_have_their_pixels(writer, seed, tmp_path):
    rng, canvas, parts = np.random.default_rng(seed), np.zeros((40, 40), np.uint8), []
    for _ in range(1 + seed % 3):
        bitmap = (rng.random(rng.integers(5, 17, 2)) < 0.7).astype(np.uint8)
        left, top = rng.integers(-3, 9, 2).tolist()
        canvas[top + 3 :, left + 3 :][: len(bitmap), : bitmap.shape[1]] |= bitmap
        parts.append((bitmap, left, top))
    rle = coco_mask.encode(np.asfortranarray(canvas[3:15, 3:23]))
    dt = [{"image_id": "a", "category_id": "car", "score": 0.9, "segmentation": rle}]
    result = detmap.evaluate(writer(tmp_path, parts), dt, iou_type="segm", iou=0.9999)
    assert (result.map, result.warnings) == (pytest.approx(1), [])


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ('<mask label="a" rle="1, 2" left="0" top="0" width="2" height="2"/>', "add up"),
        ('<mask label="a" rle="1" left="0" top="0" width="1e6" height="1e6"/>', "limit"),
        (
            '<mask label="a" group_id="1" rle="0, 4" left="0" top="0" width="2" height="2"/>'
            '<polygon label="a" group_id="1" points="0,0;5,5;0,5"/>',
            "both masks and outlines",
        ),
    ],
)
def test_faulty_masks_are_refused(shapes, message, tmp_path):
    gt = document(tmp_path, f'<image name="a.jpg" width="20" height="12">{shapes}</image>')
    with pytest.raises(detmap.InputError, match=message):
        detmap.check(gt, iou_type="segm")


def test_rotation_in_the_voc_and_coco_exports(tmp_path):
    box = "<bndbox><xmin>10</xmin><ymin>40</ymin><xmax>90</xmax><ymax>60</ymax></bndbox>"
    turn = (
        "<attributes><attribute><name>rotation</name><value>30.0</value></attribute></attributes>"
    )
    voc = write(
        tmp_path / "gt/a.xml",
        f"<annotation><object><name>car</name>{box}{turn}</object></annotation>",
    )
    record = {"image_id": 1, "category_id": 1, "bbox": [10, 40, 80, 20], "segmentation": []}
    coco = {
        "images": [{"id": 1, "file_name": "a.jpg"}],
        "categories": [{"id": 1, "name": "car"}],
        "annotations": [record | {"attributes": {"rotation": 30.0}}],
    }
    dt = write(tmp_path / "dt/a.txt", f"car 0.9 50 50 80 20 {np.pi / 6}")
    for gt in (voc, coco, write(tmp_path / "gt.json", json.dumps(coco))):
        result = detmap.evaluate(gt, dt, iou_type="obb", iou=0.99)
        assert (result.map, result.warnings) == (pytest.approx(1), [])
    as_written = detmap.evaluate(coco, [record | {"score": 0.9}])
    assert (as_written.map, [*dict(as_written.warnings)]) == (
        pytest.approx(1),
        ["rotation-not-applied"],
    )
