"""Over every reader, geometry and target, `convert` keeps the figures or names the loss."""

import json
import re

import numpy as np
import pytest
import shapely

import detmap
from tests.conftest import ROOT
from tests.support import format_writers as to
from tests.support.format_samples import CASES, sample
from tests.support.format_writers import HEIGHT, NAMES, SIZES, WIDTH
from tests.support.marks import heavy, heavy_but
from tests.support.oracles import random_coco
from tests.support.random_shapes import random_masks, random_poses
from tests.support.shape_pairs import SQUARE

TARGETS = {"coco": "{}.json", "csv": "{}.csv", "voc": "{}", "yolo": "{}"}
# Losses that cannot move a figure in detmap, and so excuse nothing.
HARMLESS = re.compile(r"image sizes|attributes|fractions of a pixel|names in a|class names")
DRIVING = ROOT / "fixtures" / "driving"


def round_trip(gt, dt, target, folder, scoring=None, **options):
    """Whether the figures were kept, and the losses that were named and could move them."""
    paths = [folder / TARGETS[target].format(f"new-{side}") for side in ("gt", "dt")]
    done = [
        detmap.convert(gt, target, paths[0], side="gt", **options),
        detmap.convert(dt, target, paths[1], gt=gt, **options),
    ]
    named = [text for each in done for code, text in each.warnings if code == "not-converted"]
    expected = detmap.evaluate(gt, dt, **options | (scoring or {}))
    again = {key: options[key] for key in options.keys() & {"iou_type", "sigmas", "protocol"}}
    if (paths[0] / "image_sizes.json").is_file():
        again["image_sizes"] = paths[0] / "image_sizes.json"
    try:
        found = detmap.evaluate(*paths, **again | (scoring or {})).summary
    except detmap.InputError:
        found = {}
    defined = {name: value for name, value in expected.summary.items() if not np.isnan(value)}
    assert expected.map > 0
    is_kept = {name: found.get(name) for name in defined} == pytest.approx(defined, abs=1e-9)
    return is_kept, [text for text in named if not HARMLESS.search(text)]


@pytest.mark.heavy
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("name", "side"), CASES)
def test_plain_boxes_of_every_reader_keep_their_figures(name, side, target, tmp_path):
    has_own_classes = name in ("mot", "kitti", "visdrone", "odgt")
    gt, dt = (
        sample(name if each == side or has_own_classes else "voc", each, tmp_path / each)
        for each in ("gt", "dt")
    )
    options = {"image_sizes": SIZES} | ({} if has_own_classes else {"names": NAMES})
    if name in ("wider-face", "wider-results"):
        options["class_agnostic"] = True
    if name == "tensorflow":  # its label maps count from 1
        options["dt_names"] = dict(enumerate(NAMES, 1))
    is_kept, losses = round_trip(gt, dt, target, tmp_path, **options)
    assert is_kept, losses


def tangles(seed):
    """Shapes with holes and parts, for two images, and near copies with scores."""
    rng, sides = np.random.default_rng(seed), ([], [])
    for image, corner in zip(rng.integers(0, 2, 16), rng.uniform(10, 150, (16, 2)), strict=True):
        size = rng.uniform(20, 90)
        shell = shapely.Polygon(rng.uniform(0, 0.2, (4, 2)) + np.reshape(SQUARE, (4, 2)) / 10)
        forms = [
            shell,
            shell - shapely.box(0.25, 0.25, 0.95, 0.9),
            shell | shapely.box(1.3, 0, 2, 1),
        ]
        for rows, score in zip(sides, (None, rng.random()), strict=True):
            offset = corner + rng.normal(0, 0.5, 2)
            shape = shapely.transform(
                forms[rng.integers(3)], lambda xy, s=size, o=offset: xy * s + o
            )
            rows.append((f"tile{image}", "roof" if size < 60 else "pond", shape, score))
    return sides


def as_geojson(rows, _place):
    features = [
        {
            "type": "Feature",
            "geometry": shapely.geometry.mapping(shape),
            "properties": {"image": image, "class": name} | ({"score": score} if score else {}),
        }
        for image, name, shape, score in rows
    ]
    return {"type": "FeatureCollection", "features": features}


def as_arrays(rows, _place):
    images = [[row for row in rows if row[0] == image] for image in ("tile0", "tile1")]
    return [
        {
            "image_id": own[0][0],
            "labels": [int(row[1] == "roof") for row in own],
            "boxes": [row[2].bounds for row in own],
            "polygons": [row[2] for row in own],
        }
        | ({"scores": [row[3] for row in own]} if own[0][3] else {})
        for own in images
    ]


def as_bitmaps(rows, place):
    x, y = np.meshgrid(np.arange(WIDTH) + 0.5, np.arange(HEIGHT) + 0.5)
    records = as_arrays(rows, place)
    for record in records:
        record["masks"] = np.array([shapely.contains_xy(s, x, y) for s in record.pop("polygons")])
    return records


def shells(shape):
    return [np.array(part.exterior.coords[:-1]) for part in shapely.get_parts(shape)]


def as_cvat(rows, place):
    """Groups of polygons, with a plain box and a turned one now and then."""
    images = {}
    for number, (image, name, shape, score) in enumerate(rows):
        inner = f'<attribute name="score">{score}</attribute>' if score else ""
        if number % 4:
            texts = (";".join(f"{x},{y}" for x, y in ring) for ring in shells(shape))
            elements = [("polygon", f'points="{each}" group_id="{number}"') for each in texts]
        else:
            corners = 'xtl="{}" ytl="{}" xbr="{}" ybr="{}"'.format(*shape.bounds)
            elements = [("box", f'{corners} rotation="{number % 8}"')]
        for tag, fields in elements:
            images.setdefault(image, []).append(f'<{tag} label="{name}" {fields}>{inner}</{tag}>')
    size = f'width="{WIDTH}" height="{HEIGHT}"'
    body = "".join(f'<image name="{k}.jpg" {size}>{"".join(v)}</image>' for k, v in images.items())
    return to.write(place.with_suffix(".xml"), f"<annotations>{body}</annotations>")


def as_turned_voc(rows, place):
    files = {}
    for number, (image, name, shape, score) in enumerate(rows):
        box = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>".format(*shape.bounds)
        turn = f"<attribute><name>rotation</name><value>{number / 2}</value></attribute>"
        inner = f"<bndbox>{box}</bndbox><attributes>{turn}</attributes>"
        inner += f"<score>{score}</score>" if score else ""
        files.setdefault(f"{image}.xml", []).append(f"<object><name>{name}</name>{inner}</object>")
    return to.write_all(
        place, {k: f"<annotation>{''.join(v)}</annotation>" for k, v in files.items()}
    )


def as_yolo(rows, place):
    files = {}
    for image, name, shape, score in rows:
        ring = (max(shells(shape), key=np.ptp) / (WIDTH, HEIGHT)).ravel().tolist()
        fields = [int(name == "roof"), *ring, *([score] if score else [])]
        files[f"{image}.txt"] = files.get(f"{image}.txt", "") + " ".join(map(str, fields)) + "\n"
    return to.write_all(place, files)


REGIONS = [
    *((as_geojson, each) for each in ("polygon", "obb")),
    (as_arrays, "polygon"),
    (as_bitmaps, "segm"),
    *(
        (make, each)
        for make in (as_cvat, as_turned_voc, as_yolo)
        for each in ("segm", "polygon", "obb")
    ),
]


@pytest.mark.parametrize("is_told", [False, *heavy(True)])
@pytest.mark.parametrize("target", heavy_but(TARGETS, "coco", "yolo"))
@pytest.mark.parametrize(("make", "iou_type"), REGIONS)
def test_regions(make, iou_type, target, is_told, tmp_path):
    gt, dt = (make(rows, tmp_path / side) for rows, side in zip(tangles(0), "gd", strict=True))
    options = {"image_sizes": {"tile0": (WIDTH, HEIGHT), "tile1": (WIDTH, HEIGHT)}}
    asked = {"iou_type": iou_type}
    is_kept, losses = round_trip(
        gt, dt, target, tmp_path, asked, **options | (asked if is_told else {})
    )
    assert is_kept or losses
    holds_them = target in ("coco", "yolo") or (target, iou_type) == ("csv", "obb")
    if is_told and holds_them:
        assert is_kept, losses
    elif target == "coco":  # only the size ranges may move
        assert all("two areas" in each for each in losses)
        paths = tmp_path / "new-gt.json", tmp_path / "new-dt.json"
        expected = detmap.evaluate(gt, dt, **options, **asked).map
        assert detmap.evaluate(*paths, **asked).map == pytest.approx(expected)


def with_sizes(truth, results):
    for image in truth["images"]:
        image |= {"width": 200, "height": 200}
    return truth, results


def with_rotations(seed):
    truth, results = random_coco(seed)
    for number, record in enumerate(truth["annotations"] + results):
        x, y, width, height = record["bbox"]
        if "score" in record or number % 2:
            record["obb"] = [x + width / 2, y + height / 2, width, height, 0.3]
        else:
            record["attributes"] = {"rotation": 17.0}
    return truth, results


def with_class_lists(seed):
    truth, results = random_coco(seed, classes=4)
    rng, ids = np.random.default_rng(seed), [each["id"] for each in truth["categories"]]
    for category, letter in zip(truth["categories"], "rcff", strict=True):
        category |= {"frequency": letter, "name": f"class {ids.index(category['id'])}"}
    for image in truth["images"]:
        for key in ("neg_category_ids", "not_exhaustive_category_ids"):
            image[key] = [each for each in ids if rng.random() < 0.4]
    return truth, results


def with_cuboids(seed):
    truth, results = random_coco(seed)
    for record in truth["annotations"] + results:
        x, y, width, height = record["bbox"]
        record["bbox3d"] = [x, y, 1, width, height, 2, 0.1]
    return truth, results


MERGED = {"class 0": "class 2", "class 1": None}
COCO_SETS = [
    (random_coco, {}, {}),
    (random_coco, {}, {"protocol": "voc12"}),
    (random_masks, {}, {"iou_type": "segm"}),
    (random_masks, {"iou_type": "segm"}, {}),
    (random_masks, {"iou_type": "polygon"}, {}),
    (random_poses, {}, {"iou_type": "keypoints"}),
    (random_poses, {"iou_type": "keypoints"}, {}),
    (with_rotations, {}, {}),
    (with_rotations, {}, {"iou_type": "obb"}),
    (with_rotations, {"iou_type": "obb"}, {}),
    (with_class_lists, {}, {"protocol": "lvis"}),
    (with_class_lists, {"class_map": MERGED}, {"protocol": "lvis"}),
    (with_cuboids, {}, {"iou_type": "3d"}),
]


@pytest.mark.parametrize("seed", [0, *heavy(1)])
@pytest.mark.parametrize("target", heavy_but(TARGETS, "csv"))
@pytest.mark.parametrize(("make", "options", "scoring"), COCO_SETS)
def test_coco_with_crowds_ties_and_every_shape(make, options, scoring, target, seed, tmp_path):
    is_kept, losses = round_trip(*with_sizes(*make(seed)), target, tmp_path, scoring, **options)
    assert is_kept or losses
    assert target != "coco" or (is_kept, losses) == (True, [])


@pytest.mark.parametrize("is_told", [True, False])
@pytest.mark.parametrize("target", ["coco", "csv"])
@pytest.mark.parametrize("iou_type", ["3d", "bev"])
@pytest.mark.heavy
def test_kitti_keeps_its_3d_boxes(iou_type, target, is_told, tmp_path):
    gt, dt = (
        to.write_all(
            tmp_path / name,
            {
                file.name: re.sub(r"DontCare.*\n?", "", file.read_text())
                for file in (DRIVING / "kitti" / name).iterdir()
            },
        )
        for name in ("label_2", "results")
    )
    asked = {"iou_type": iou_type}
    assert round_trip(gt, dt, target, tmp_path, asked, **asked if is_told else {})[0]
    (tmp_path / "flat").mkdir()
    assert round_trip(gt, dt, target, tmp_path / "flat")[0]
    assert "3D boxes" in str(detmap.convert(gt, "voc", tmp_path / "voc").warnings)
    with pytest.raises(detmap.InputError, match="voc cannot hold 3D boxes"):
        detmap.convert(gt, "voc", tmp_path / "refused", **asked)


@pytest.mark.parametrize("target", ["coco", "csv"])
def test_so_does_nuscenes(target, tmp_path):
    gt, dt = DRIVING / "nuscenes" / "v1.0-trainval", DRIVING / "nuscenes" / "results.json"
    is_kept, losses = round_trip(gt, dt, target, tmp_path, iou_type="bev")
    assert is_kept, losses


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("gt", "dt"),
    [
        ("kitti/label_2", "kitti/results"),
        ("visdrone/annotations", "visdrone/results"),
        ("crowdhuman/gt.odgt", "crowdhuman/dt.odgt"),
    ],
)
@pytest.mark.heavy
def test_benchmarks_files_with_their_regions_and_flags(gt, dt, target, tmp_path):
    detmap.convert(DRIVING / gt, "coco", tmp_path / "listed.json")
    images = json.loads((tmp_path / "listed.json").read_text())["images"]
    sizes = {each["file_name"]: (2048, 2048) for each in images}
    is_kept, losses = round_trip(DRIVING / gt, DRIVING / dt, target, tmp_path, image_sizes=sizes)
    assert is_kept or losses


@pytest.mark.parametrize("target", TARGETS)
def test_rows_that_mot_does_not_count_are_named(target, tmp_path):
    gt = to.write(tmp_path / "a.txt", "1,1,10,10,40,80,1,1,1\n1,2,99,10,40,80,0,7,1\n")
    dt = to.write(tmp_path / "dt" / "a.txt", "1,-1,10,10,40,80,0.9,-1,-1,-1\n")
    is_kept, losses = round_trip(gt, dt, target, tmp_path, image_sizes={"a/000001": (256, 256)})
    assert not is_kept
    assert "1 do-not-count flags" in losses[0]
