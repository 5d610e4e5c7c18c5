"""Other forms of the faults that `fixtures/files` has one case of."""

import json
import math
from types import SimpleNamespace

import numpy as np
import pytest
import shapely

import detmap
from detmap.data import EXCLUDED
from detmap.formats import by_suffix_and_mark
from detmap.options import Options
from detmap.pipeline import read_side
from tests.support import format_writers as to
from tests.support import tool_writers as by
from tests.support.format_figures import GIVEN, assert_right, reference_stats
from tests.support.format_writers import DETECTIONS, IMAGES, NAMES, OBJECTS

LABELS = to.dataset(OBJECTS)


def read(source, side="gt", **options):
    return read_side(source, side, Options.of(options))


def codes(*sides, **options):
    return [*dict(detmap.evaluate(*sides, **options).warnings)]


@pytest.mark.parametrize(
    ("path", "excused"),
    [("MOT20/train/a/gt/gt.txt", 2), ("MOT20-03.txt", 2), ("MOT20/MOT17-02/gt/gt.txt", 1)],
)
def test_only_mot20_excuses_class_six(path, excused, tmp_path):
    lines = [
        f"1,{at},9,9,9,9,{flag},{kind},1"
        for at, (flag, kind) in enumerate([(1, 1), (0, 1), (0, 6), (0, 7), (0, 3)])
    ]
    table = read(to.write(tmp_path / path, "\n".join(lines))).table
    assert table.flagged(EXCLUDED).tolist() == [False] + [True] * excused


def test_class_six_of_no_known_release_gets_a_warning(tmp_path):
    found = read(to.write(tmp_path / "gt.txt", "1,1,9,9,9,9,1,1,1\n1,2,30,9,9,9,0,6,1"))
    assert (len(found.table), [*dict(found.notes)]) == (1, ["assumed-mot17"])


def test_mot15_has_no_object_where_the_flag_is_zero(tmp_path):
    text = "1,1,9,9,9,9,1,-1,-1,-1\n1,2,30,9,9,9,0,-1,-1,-1"
    assert len(read(to.write(tmp_path / "a.txt", text)).table) == 1


@pytest.mark.parametrize("name", ["traffic light", "汽车", "route 66 sign"])
@pytest.mark.parametrize("side", ["gt", "dt"])
def test_kitti_lines_with_any_name(name, side, tmp_path):
    line = f"{name} 0.00 0 -1.5 10 20 30 40 1.5 1.6 3.9 1 2 30 0.1" + " 0.7" * (side == "dt")
    found = read(to.write_all(tmp_path, {"a.txt": line}), side)
    assert (found.classes.names, found.table.boxes.tolist()) == ([name], [[10, 20, 30, 40]])


def test_a_deepstream_class_may_end_in_a_number(tmp_path):
    lines = [f"limit 30 0.0 0 0.0 {x} 2 9 9 {'0.0 ' * 7}0.5" for x in (1, 2)]
    assert read(to.write_all(tmp_path, {"a.txt": "\n".join(lines)}), "dt").classes.names == [
        "limit 30"
    ]


@pytest.mark.parametrize("end", ["\r\n", "\r"])
@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("a b 0.0 0 0.0 1 2 9 9" + " 0.0" * 7 + " 0.5", "deepstream"),
        ("a b -1 -1 0.1 1 2 9 9" + " 1.5" * 7 + " 0.5", "kitti"),
        ("1 2 0 4 2 1.5 0.3 van 0.5", "lidar"),
        ("a{0}1{0}1 2 9 9 0.5", "wider-results"),
    ],
)
def test_lines_are_recognised_with_any_line_ends(line, name, end):
    assert by_suffix_and_mark(".txt", (line.format(end) + end).encode() * 2) == name


def test_wider_results_score_as_one_class(tmp_path):
    merged = [[box._replace(label=0) for box in boxes] for boxes in (OBJECTS, DETECTIONS)]
    dt = by.wider_results(tmp_path / "dt", DETECTIONS)
    assert detmap.evaluate(to.dataset(merged[0]), dt).map == reference_stats(*merged)[0]


def test_lidar_lines_are_the_boxes_of_a_table(tmp_path):
    gt = to.write_all(tmp_path / "gt", {"a.txt": "1 2 0 4 2 1.5 0.3 traffic cone\n"})
    dt = to.write(
        tmp_path / "dt.csv",
        "image,label,score,x,y,z,dx,dy,dz,yaw\na,traffic cone,1,1,2,0.5,4,2,1.5,0.3",
    )
    assert detmap.evaluate(gt, dt, iou_type="3d", iou=[0.49, 0.51]).map == pytest.approx(0.5)
    with pytest.raises(detmap.InputError, match="holds 3D boxes"):
        detmap.evaluate(gt, dt)


# ---- Rotated boxes and polygons ------------------------------------------------------------------


def rotated_scene():
    rng = np.random.default_rng(0)
    boxes = np.column_stack(
        [rng.uniform(100, 900, (30, 2)), [[90, 20]] * 30, np.linspace(-1.55, 1.55, 30)]
    )
    shapes = [
        shapely.affinity.rotate(
            shapely.box(x - w / 2, y - h / 2, x + w / 2, y + h / 2), angle, use_radians=True
        )
        for x, y, w, h, angle in boxes
    ]
    return boxes.tolist(), [shapely.get_coordinates(each)[:4] for each in shapes]


@pytest.mark.parametrize(
    "form",
    [
        lambda box, _: {"bbox": box},
        lambda box, _: {"bbox": [*box[:4], -math.degrees(box[4])]},
        lambda _, corners: {"bbox": corners.ravel().tolist()},
        lambda box, _: {"bbox": [0, 0, 9, 9], "segmentation": [], "rbbox": box},
        lambda _, corners: {"bbox": [0, 0, 9, 9], "points": corners.tolist()},
    ],
    ids=["mmrotate", "detectron2", "corners", "rbbox", "points"],
)
def test_rotated_boxes_under_other_keys(form):
    boxes, corners = rotated_scene()
    ids = {"image_id": 1, "category_id": 1}
    gt = {"annotations": [ids | {"segmentation": [each.ravel().tolist()]} for each in corners]}
    dt = [
        ids | form(*each) | {"score": at / 30}
        for at, each in enumerate(zip(boxes, corners, strict=True))
    ]
    result = detmap.evaluate(gt, dt, iou_type="obb")
    assert (result.map, result.warnings) == (pytest.approx(1), [])


def test_small_angles_and_a_lone_angle_are_not_guessed_in_silence():
    record = {"image_id": 1, "category_id": 1, "bbox": [50, 50, 20, 9, 4]}
    assert codes({"annotations": [record]}, [record | {"score": 1}], iou_type="obb") == [
        "assumed-radians"
    ]
    with pytest.raises(detmap.InputError, match='"angle" beside "bbox"'):
        read({"annotations": [record | {"bbox": [50, 50, 20, 9], "angle": 4}]}, iou_type="obb")


def test_wkt_has_shapelys_holes_parts_and_empty_images(tmp_path):
    ring = shapely.box(0, 0, 10, 10).difference(shapely.box(2, 2, 8, 8))
    both = shapely.MultiPolygon([shapely.box(0, 0, 10, 10), shapely.box(20, 0, 30, 10)])
    gt = to.write(tmp_path / "gt.csv", f'image,geometry\na,"{ring.wkt}"\nb,POLYGON EMPTY')
    dt = to.write(tmp_path / "dt.csv", f'pic,p,shape\na,0.9,"{both.wkt}"')
    overlap = ring.intersection(both).area / ring.union(both).area
    options = {"iou_type": "polygon", "dt_fields": "image=pic,score=p,box=shape"}
    result = detmap.evaluate(gt, dt, iou=[overlap - 1e-6, overlap + 1e-6], **options)
    assert (result.map, read(gt, iou_type="polygon").images.ids) == (pytest.approx(0.5), ["a", "b"])
    with pytest.raises(detmap.InputError, match="line 2: expected POLYGON"):
        read(to.write(gt, 'image,geometry\na,"POLYGON ((0 0, 1 1))"'))


def features(scale, crs, **properties):
    square = [[[scale * x, scale * y] for x, y in ((1, 1), (2, 1), (2, 2), (1, 2), (1, 1))]]
    feature = {
        "type": "Feature",
        "properties": properties,
        "geometry": {"type": "Polygon", "coordinates": square},
    }
    stated = {"crs": {"type": "name", "properties": {"name": crs}}} if crs else {}
    return {"type": "FeatureCollection", "features": [feature], **stated}


@pytest.mark.parametrize(
    ("scale", "labelled", "detected", "warned"),
    [
        (1, "urn:ogc:def:crs:OGC:1.3:CRS84", "EPSG:4326", False),
        (1, None, "EPSG:4326", False),
        (1, "urn:ogc:def:crs:EPSG::32632", "EPSG:32633", True),
        (1e5, None, "EPSG:3857", True),
        (1e5, None, None, True),
    ],
)
def test_coordinate_systems(scale, labelled, detected, warned):
    said = codes(features(1, labelled), features(scale, detected, score=1), iou_type="polygon")
    assert said == ["crs-differs"] * warned


def test_geojsons_properties_can_be_named():
    gt, dt = features(1, None, kind="barge", type_id=3), features(1, None, found="barge", p=0.5)
    fields = {"gt_fields": "class=properties.kind", "dt_fields": "class=found,score=p"}
    assert detmap.evaluate(gt, dt, iou_type="polygon", **fields).per_class.keys() == {"barge"}


@pytest.mark.parametrize("iou_type", ["segm", "polygon"])
@pytest.mark.parametrize("points", [[], [{"x": 1, "y": 1}, {"x": 9, "y": 9}]])
def test_an_empty_mask_finds_nothing(points, iou_type):
    square = [{"x": x, "y": y} for x, y in ((10, 10), (30, 10), (30, 30), (10, 30))]
    own = {"x": 20, "y": 20, "width": 20, "height": 20, "class": "a", "detection_id": "d"}
    gt = {f"{name}.jpg": {"predictions": [own | {"points": square}]} for name in "ab"}
    dt = {
        "a.jpg": {"predictions": [own | {"points": square, "confidence": 0.9}]},
        "b.jpg": {"predictions": [own | {"points": points, "confidence": 0.5}]},
    }
    sizes = dict.fromkeys(gt, (40, 40))
    assert detmap.evaluate(gt, dt, iou_type=iou_type, image_sizes=sizes).map == pytest.approx(
        51 / 101
    )


# ---- Pairing -------------------------------------------------------------------------------------


@pytest.mark.parametrize(
    ("objects", "side", "right"),
    [(5, 0.1, 0), (5, 0.1, 6), (5, 0.1, 15), (1, 0.6, 0), (40, 0.2, 0)],
)
def test_images_with_each_others_ids_are_noticed_despite_chance_matches(objects, side, right):
    rng = np.random.default_rng(1)
    boxes = 500 * np.dstack(
        [rng.uniform(0, 1 - side, (100, objects, 2)), np.full((100, objects, 2), side)]
    )
    gt = [{"boxes": each, "labels": [0] * objects} for each in boxes]
    dt = [each | {"scores": rng.random(objects)} for each in gt]
    shuffled = dt[:right] + [dt[at] for at in rng.permutation(np.arange(right, 100))]
    assert codes(gt, shuffled, gt_boxes="xywh", dt_boxes="xywh") == ["nothing-matches"]
    # A weak detector has as low a figure, from boxes that are loose in every image.
    slips = rng.normal(0, 0.22 * 500 * side, boxes.shape) * [1, 1, 0, 0]
    weak = [each | {"boxes": own} for each, own in zip(dt, boxes + slips, strict=True)]
    assert codes(gt, weak, gt_boxes="xywh", dt_boxes="xywh") == []


VALIDATION = IMAGES[:7]


def subsets(writer):
    def write(folder):
        for name, images in (("val", VALIDATION), ("train", IMAGES[7:])):
            writer(folder / name, [box for box in OBJECTS if box.image in images])
        return folder

    return write


def voc_with_lists(folder):
    to.write(folder / "ImageSets/Main/val.txt", "\n".join(VALIDATION))
    return to.voc(folder / "Annotations", OBJECTS)


def data_yaml(folder):
    subsets(to.yolo)(folder / "labels")
    return to.write(
        folder / "data.yaml",
        json.dumps({"train": "images/train", "val": "images/val", "names": NAMES}),
    )


@pytest.mark.parametrize("writer", [subsets(to.voc), subsets(to.text), voc_with_lists, data_yaml])
def test_detections_on_another_split_are_left_out(writer, tmp_path):
    gt, dt = writer(tmp_path / "set"), to.text(tmp_path / "dt", DETECTIONS)
    result = detmap.evaluate(gt, dt, split="val", **GIVEN)
    own = ([box for box in boxes if box.image in VALIDATION] for boxes in (OBJECTS, DETECTIONS))
    assert (result.map, result.warnings) == (pytest.approx(reference_stats(*own)[0]), [])
    others = to.text(
        tmp_path / "others", [box for box in DETECTIONS if box.image not in VALIDATION]
    )
    with pytest.raises(detmap.InputError, match="no image in common"):
        detmap.evaluate(gt, others, split="val", **GIVEN)


@pytest.mark.parametrize("labels", [to.coco, to.voc])
def test_class_agnostic_needs_no_names(labels, tmp_path):
    dt = to.yolo(tmp_path / "dt", [box._replace(label=box.label + 70) for box in DETECTIONS])
    merged = [[box._replace(label=0) for box in boxes] for boxes in (OBJECTS, DETECTIONS)]
    result = detmap.evaluate(labels(tmp_path / "gt", OBJECTS), dt, class_agnostic=True)
    assert (result.map, result.warnings) == (pytest.approx(reference_stats(*merged)[0]), [])


def results_of(image):
    own = [box for box in DETECTIONS if box.image == image]
    columns = ([b.corners for b in own], [b.label for b in own], [b.score for b in own])
    boxes = SimpleNamespace(
        **dict(zip(("xyxy", "cls", "conf"), map(np.array, columns), strict=True))
    )
    return SimpleNamespace(
        boxes=boxes, orig_shape=(256, 512), path=f"{image}.jpg", names=NAMES, masks=None
    )


@pytest.mark.parametrize(
    "detections",
    [
        lambda: map(results_of, IMAGES),
        lambda: {f"{image}.jpg": [results_of(image)] for image in IMAGES},
        lambda: {image: iter([results_of(image)]) for image in IMAGES},
    ],
    ids=["generator", "lists by name", "generators by name"],
)
def test_a_models_results_as_it_gives_them(detections):
    assert_right(LABELS, detections())
    explained = detmap.explain(LABELS, detections(), "coco", "lvis", allow="no-verified-labels")
    assert explained.steps
