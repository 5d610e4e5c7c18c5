"""Objects' and images' attributes, which go by each record's position in its source."""

import json
import pickle

import numpy as np
import pytest

import detmap
from detmap.options import Options
from detmap.pipeline import load_ground_truth, read_side
from tests.support import format_writers as to
from tests.support.format_writers import write

RING = [[0, 0], [9, 0], [9, 9], [0, 0]]
CORNERS = 'xtl="0" ytl="0" xbr="9" ybr="9"'
BNDBOX = "<bndbox><xmin>0</xmin><ymin>0</ymin><xmax>9</xmax><ymax>9</ymax></bndbox>"
RECORD = {"image_id": 1, "category_id": 1, "bbox": [0, 0, 9, 9]}
COCO = [
    RECORD | {"id": "x", "attributes": {"occluded": True}},
    RECORD | {"id": "y", "pose": "left"},
]


def feature(kind="Polygon", **properties):
    geometry = {"type": kind, "coordinates": [RING] if kind == "Polygon" else RING[0]}
    return {"type": "Feature", "geometry": geometry, "properties": {"class": "a", **properties}}


# The first object is occluded and the second has a pose. Three formats have a point between them.
FILES = {
    "coco.json": json.dumps({"images": [{"id": 1}], "annotations": COCO}),
    "coco.jsonl": "\n".join(map(json.dumps, COCO)),
    "voc.xml": f"<annotation><object><name>a</name><occluded>1</occluded>{BNDBOX}</object>"
    f"<object><name>a</name><pose>left</pose>{BNDBOX}</object></annotation>",
    "cvat.xml": f'<annotations><image name="a"><box label="a" occluded="1" {CORNERS}/><points/>'
    f'<box label="a" {CORNERS}><attribute name="pose">left</attribute></box></image></annotations>',
    "labelme.json": json.dumps(
        {
            "shapes": [
                {"label": "a", "points": RING, "flags": {"occluded": True}},
                {"label": "a", "points": RING[:1], "shape_type": "point"},
                {"label": "a", "points": RING, "attributes": {"pose": "left"}},
            ]
        }
    ),
    "map.geojson": json.dumps(
        {
            "type": "FeatureCollection",
            "features": [feature(occluded=True), feature("Point"), feature(pose="left")],
        }
    ),
}


def by_row(dataset, name):
    values = pickle.loads(pickle.dumps(dataset.object_origin)).attributes()[name]
    return [values[position] for position in dataset.objects.positions()]


@pytest.mark.parametrize("name", FILES)
def test_files(name, tmp_path):
    dataset = load_ground_truth(write(tmp_path / name, FILES[name]), Options())
    assert (by_row(dataset, "occluded"), by_row(dataset, "pose")) == ([True, None], [None, "left"])
    last = 1 if name.startswith(("coco", "voc")) else 2
    assert dataset.objects.positions().tolist() == [0, last]
    assert dataset.object_origin.locate(last).endswith(f" {last + 1}")


def test_coco_in_memory_with_ids_that_are_text():
    assert by_row(load_ground_truth({"annotations": COCO}, Options()), "id") == ["x", "y"]


def test_a_coco_file_that_has_changed(tmp_path):
    path = write(tmp_path / "gt.json", FILES["coco.json"])
    origin = read_side(path, "gt", Options()).origin
    write(path, json.dumps({"annotations": COCO[:1]}))
    with pytest.raises(detmap.InputError, match="changed since"):
        origin.attributes()


def test_arrays():
    first = {"boxes": np.ones((2, 4)), "labels": [0, 0], "level": np.array([3, 0.5]), "path": "ab"}
    second = {
        "boxes": np.ones((1, 4)),
        "labels": [0],
        "pose": ["left"],
        "image": np.ones((1, 4, 4)),
    }
    attributes = read_side([first, second], "gt", Options()).origin.attributes()
    assert attributes == {"level": [3, 0.5, None], "pose": [None, None, "left"]}


def test_batches_may_differ_in_their_attributes():
    evaluator = detmap.Evaluator()
    for extra in ({"pose": ["left"]}, {}, {"pose": [2], "occluded": [True]}):
        target = {"boxes": [[0, 0, 9, 9]], "labels": [0]}
        evaluator.update([target | {"scores": [0.9]}], [target | extra])
    dataset = evaluator._evaluate().unfiltered
    assert (by_row(dataset, "pose"), by_row(dataset, "occluded")) == (
        ["left", None, "2"],
        [None, None, 1],
    )


def test_cvat_tags_are_attributes_of_images(tmp_path):
    tags = '<tag label="night"/><tag label="weather"><attribute name="sky">rain</attribute></tag>'
    gt = f'<annotations><image name="a.jpg">{tags}</image><image name="b.jpg"/></annotations>'
    assert read_side(write(tmp_path / "a.xml", gt), "gt", Options()).images.attributes() == {
        "a": {"night": True, "weather": True, "sky": "rain", "tag": ["night", "weather"]},
        "b": {"night": False, "weather": False},
    }


@pytest.mark.parametrize("writer", [to.coco, to.voc, to.cvat, to.labelme])
def test_ground_truth_with_scores_gets_a_warning(writer, tmp_path):
    for boxes, is_odd in (
        (to.DETECTIONS, True),
        ([b._replace(score=1) for b in to.OBJECTS], False),
    ):
        warnings = detmap.check(writer(tmp_path / str(is_odd), boxes)).warnings
        assert ("ground-truth-has-scores" in dict(warnings)) == is_odd
