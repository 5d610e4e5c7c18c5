"""Files as labelling tools and training frameworks export them."""

import json
import re

import pytest

import detmap
from tests.support import format_writers as to
from tests.support.format_figures import assert_right
from tests.support.format_writers import DETECTIONS, NAMES, OBJECTS, rewrite, write

LEFT, RIGHT = [0, 0, 10, 0, 10, 20, 0, 20], [30, 0, 40, 0, 40, 20, 30, 20]
SQUARE = [50, 50, 60, 50, 60, 60, 50, 60]


def pairs(ring):
    return list(zip(ring[::2], ring[1::2], strict=True))


def labelme(path, *shapes):
    shapes = [{"label": "car", **shape} for shape in shapes]
    return write(
        path / "a.json", json.dumps({"shapes": shapes, "imageWidth": 99, "imageHeight": 99})
    )


def cvat(path, *shapes):
    image = f'<image name="a.jpg" width="99" height="99">{"".join(shapes)}</image>'
    return write(path / "annotations.xml", f"<annotations>{image}</annotations>")


def labelme_in_parts(path):
    parts = [{"points": pairs(ring), "group_id": 0} for ring in (LEFT, RIGHT)]
    box = {"points": [[50, 50], [60, 60]], "shape_type": "rectangle", "group_id": 0}
    return labelme(path, parts[0], box, parts[1])


def cvat_in_parts(path):
    points = (";".join(f"{x},{y}" for x, y in pairs(ring)) for ring in (LEFT, RIGHT))
    parts = [f'<polygon label="car" group_id="3" points="{each}"/>' for each in points]
    return cvat(path, *parts, '<box label="car" group_id="3" xtl="50" ytl="50" xbr="60" ybr="60"/>')


@pytest.mark.parametrize("iou_type", ["bbox", "segm", "polygon", "obb"])
@pytest.mark.parametrize("writer", [labelme_in_parts, cvat_in_parts])
def test_grouped_polygons_are_one_object(writer, iou_type, tmp_path):
    record = {"image_id": "a", "category_id": "car", "score": 0.9}
    found = [record | {"segmentation": rings} for rings in ([LEFT, RIGHT], [SQUARE])]
    result = detmap.evaluate(writer(tmp_path), found, iou_type=iou_type, iou=0.99)
    assert (result.map, result.warnings) == (pytest.approx(1), [])


@pytest.mark.parametrize(
    ("writer", "shape"),
    [
        (cvat, '<ellipse label="car" cx="20" cy="30" rx="20" ry="10" rotation="90"/>'),
        (cvat, '<mask label="car" rle="0, 800" left="10" top="10" width="20" height="40"/>'),
        (labelme, {"shape_type": "mask", "points": [[10, 10], [29, 49]], "mask": "iVBOR"}),
        (labelme, {"shape_type": "Rectangle", "points": [[30, 10], [10, 50]]}),
    ],
)
def test_other_shapes_count_as_their_box(writer, shape, tmp_path):
    dt = write(tmp_path / "dt/a.txt", "car 0.9 10 10 30 50")
    assert detmap.evaluate(writer(tmp_path, shape), dt, iou=0.999).map == pytest.approx(1)


def test_labelme_void_shapes_are_ignore_regions(tmp_path):
    gt = labelme(tmp_path, {"points": pairs(LEFT)}, {"points": pairs(RIGHT), "label": "__ignore__"})
    result = detmap.evaluate(gt, write(tmp_path / "dt/a.txt", "car 0.9 0 0 10 20\ncar 1 31 1 39 9"))
    assert (result.map, result.warnings) == (pytest.approx(1), [])


def test_scores_as_attributes_of_voc_objects(tmp_path):
    attribute = (
        rb"<attributes><attribute><name>score</name><value>\1</value></attribute></attributes>"
    )
    dt = to.voc(tmp_path / "dt", DETECTIONS)
    rewrite(dt, lambda content: re.sub(rb"<score>(.*?)</score>", attribute, content))
    assert_right(to.dataset(OBJECTS), dt)


@pytest.mark.parametrize(
    ("header", "separator"),
    [
        ("acquisition dates:2017-08-13\nimagesource:GF\n", " "),
        ("'imagesource':GF\n'gsd':null\n", " "),
        ("", ","),
    ],
)
def test_dota_headers_and_commas(header, separator, tmp_path):
    def fields(box):
        return [separator.join(map(str, [*box.ring, box.name, 0]))]

    gt = rewrite(to.per_image(tmp_path / "gt", OBJECTS, fields), header.encode().__add__)
    assert_right(gt, to.text(tmp_path / "dt", DETECTIONS))


def test_frames_of_several_videos_stay_apart(tmp_path):
    def table(name, boxes):
        columns = to.columns(boxes)
        places = [divmod(to.IMAGES.index(image[:-4]), 4) for image in columns.pop("image")]
        videos, frames = zip(*places, strict=True)
        return to.sheet(tmp_path / name, {"video": videos, "frame": frames, **columns})

    gt, dt = table("gt.csv", OBJECTS), table("dt.csv", DETECTIONS)
    assert_right(gt, dt)
    assert detmap.check(gt, dt).counts["images"] == len(to.IMAGES)


@pytest.mark.parametrize(
    "header", ["x0,y0,w,h,conf,Class,Name", "x,y,w,h,pred_score,class_id,label"]
)
def test_tables_with_both_an_index_and_a_name(header, tmp_path):
    rows = [[box.image, *box.xywh, box.score, box.label, NAMES[box.label]] for box in DETECTIONS]
    lines = [f"image,{header}", *(",".join(map(str, row)) for row in rows)]
    assert_right(to.voc(tmp_path / "gt", OBJECTS), write(tmp_path / "dt.csv", "\n".join(lines)))
