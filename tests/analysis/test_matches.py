import csv
import json
import shutil
from collections import Counter

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask

import detmap
from tests.support.oracles import random_coco, run_pycocotools


@pytest.fixture
def files(sample):
    return sample / "gt.json", sample / "dt.json"


def corners(box):
    return [box[0], box[1], box[0] + box[2], box[1] + box[3]]


def reference_rows(gt, dt, threshold, confidence):
    """(outcome, detection's index, object's id) by pycocotools' evalImgs."""
    evaluation, rows = run_pycocotools(gt, dt), set()
    for cell in evaluation.evalImgs:
        if not cell or cell["aRng"] != evaluation.params.areaRng[0]:
            continue
        found = set()
        columns = (cell["dtMatches"][threshold], cell["dtIgnore"][threshold], cell["dtScores"])
        for number, partner, ignored, score in zip(cell["dtIds"], *columns, strict=True):
            if score >= confidence:
                outcome = "ignored" if ignored else "tp" if partner else "fp"
                rows.add((outcome, number - 1, int(partner) or None))
                found.add(partner)
        objects = zip(cell["gtIds"], cell["gtIgnore"], strict=True)
        rows |= {
            ("fn", None, each) for each, ignored in objects if not ignored and each not in found
        }
    return rows


@pytest.mark.parametrize(("threshold", "iou", "confidence"), [(0, 0.5, 0), (5, 0.75, 0.4)])
@pytest.mark.heavy
def test_rows_equal_pycocotools(threshold, iou, confidence):
    for seed in range(8):
        gt, dt = random_coco(seed)
        rows = detmap.evaluate(gt, dt).matches(confidence=confidence, iou=iou).to_list()
        ours = [
            (
                row["outcome"],
                row["detection_index"],
                None if row["outcome"] == "fp" else row["object_id"],
            )
            for row in rows
        ]
        assert Counter(ours) == Counter(reference_rows(gt, dt, threshold, confidence))
        for row in rows:
            if row["iou"] is not None:
                found, labelled = dt[row["detection_index"]], gt["annotations"][row["object_index"]]
                crowd = [labelled.get("iscrowd", 0)]
                assert row["iou"] == mask.iou([found["bbox"]], [labelled["bbox"]], crowd).item()
                assert [row[edge] for edge in ("x1", "y1", "x2", "y2")] == corners(found["bbox"])
                assert row["object_x2"] == corners(labelled["bbox"])[2]


def assert_counts_agree(result, confidence):
    table, overall = (
        result.matches(confidence=confidence),
        result.thresholds(confidence=confidence).overall,
    )
    counts = table.counts
    assert (counts["tp"], counts["fp"], counts["fn"]) == (overall.tp, overall.fp, overall.fn)
    assert Counter(row["outcome"] for row in table.to_list()) == +Counter(counts)
    assert {key: sum(row[key] for row in table.per_image().to_list()) for key in counts} == counts
    assert max(map(len, f"{table}\n{table.per_image()}".splitlines())) <= 80
    return table


@pytest.mark.parametrize("protocol", ["coco", "voc07", "lvis", "openimages", "ultralytics-8.0"])
@pytest.mark.heavy
def test_counts_equal_thresholds_and_errors(protocol):
    for seed in range(3):
        result = detmap.evaluate(*random_coco(seed), protocol=protocol, max_dets=3)
        assert_counts_agree(result, 0.4)
        rows = result.matches(confidence=-1).to_list()
        types = Counter(
            row["error"] for row in rows if row["outcome"] == "fp" or row["error"] == "miss"
        )
        assert types == +Counter(
            {name: loss.count for name, loss in result.errors().errors.items()}
        )


@pytest.mark.parametrize(
    ("folder", "gt", "dt", "options"),
    [
        ("coco-segm", "gt.json", "dt.json", {"iou_type": "segm"}),
        ("coco-keypoints/four-images", "gt.json", "dt.json", {"iou_type": "keypoints"}),
        ("dota", "labelTxt", "dets", {"iou_type": "obb"}),
        ("kitti", "label_2", "results", {"protocol": "kitti"}),
        ("kitti", "label_2", "results", {"iou_type": "3d"}),
        ("nuscenes", "v1.0-mini", "results.json", {"protocol": "nuscenes"}),
        ("crowdhuman", "gt.odgt", "dt.odgt", {"protocol": "crowdhuman"}),
        ("visdrone", "annotations", "results", {"protocol": "visdrone"}),
    ],
)
@pytest.mark.heavy
def test_other_geometries_and_benchmarks(shared, folder, gt, dt, options):
    folder = shared / "data" / folder
    if (folder / "sizes.csv").exists():
        options = options | {"image_sizes": folder / "sizes.csv"}
    result = detmap.evaluate(folder / gt, folder / dt, **options)
    table = assert_counts_agree(result, 0.3)
    errors = {row["error"] for row in table.filter(outcome="fp,fn").to_list()}
    if options.get("protocol") in ("kitti", "nuscenes"):
        assert errors == {None}
        with pytest.raises(detmap.InputError, match="audit is not available"):
            result.audit()
    else:
        assert errors and None not in errors
        assert min(row["iou"] for row in table.filter(outcome="tp").to_list()) >= 0.5
        assert 0 < result.errors().map <= 1
        assert 0 < result.audit().image_suspicion.max() <= 1


def test_a_missed_object_says_why():
    gt = [{"boxes": [[x, 0, x + 10, 10] for x in (0, 100, 200, 300)], "labels": [1, 1, 1, 2]}]
    boxes = [[0, 0, 10, 10], [106, 0, 116, 10], [200, 0, 210, 10]]
    result = detmap.evaluate(gt, [{"boxes": boxes, "labels": [1, 1, 2], "scores": [0.2, 0.9, 0.8]}])
    rows = result.matches(confidence=0.5, outcome="fn").to_list()
    reasons = {row["object_index"]: (row["error"], row["found_at"], row["score"]) for row in rows}
    assert reasons == {
        0: ("miss", 0.2, None),
        1: ("loc", None, None),
        2: ("cls", None, None),
        3: ("miss", None, None),
    }


def test_choosing_classes_or_images_changes_no_row(files):
    everything = detmap.evaluate(*files).matches(confidence=0.3)
    images = ["scene_20.jpg", "scene_37", 3]
    narrowed = detmap.evaluate(*files, only_classes="car,kite", only_images=images)
    rows = narrowed.matches(confidence=0.3).to_list()
    assert rows == everything.filter(classes=["car", "kite"], image=images).to_list()
    assert (rows[0]["error"], rows[0]["detection_index"]) == ("cls", 193)


def test_rows_have_attributes_and_input_positions_when_classes_are_merged(files):
    gt, dt = (json.loads(each.read_text()) for each in files)
    for index, record in enumerate(gt["annotations"]):
        record["attributes"] = {"number": index}
    for row in detmap.evaluate(gt, dt, class_agnostic=True).matches(outcome="tp").to_list():
        assert row["object.number"] == row["object_index"] == row["object_id"] - 1
        assert dt[row["detection_index"]]["score"] == row["score"]
        assert row["image.lighting"] == gt["images"][row["image_id"] - 1]["lighting"]


@pytest.mark.parametrize(("objects", "detections"), [(0, 0), (1, 0), (0, 1)])
def test_empty_sides(objects, detections):
    def side(count, **more):
        return [{"boxes": np.tile([0, 0, 5, 5], (count, 1)), "labels": [1] * count, **more}]

    table = detmap.evaluate(side(objects), side(detections, scores=[0.5] * detections)).matches()
    assert table.counts == {"tp": 0, "fp": detections, "fn": objects, "ignored": 0}
    assert len(table.to_pandas()) == len(table.to_dict()["rows"]) == objects + detections
    assert "nan" not in f"{table}{table.per_image()}"


def test_the_command(files, cli, tmp_path):
    table = detmap.evaluate(*files).matches(confidence=0.4, classes="car,tree", error="miss")
    words = ["matches", *files, "--confidence=0.4", "--class=car", "--class=tree", "--error=miss"]
    assert cli(*words, "--json").json["rows"] == table.to_list() != []
    printed = list(csv.DictReader(cli(*words, "-o", "-").out.splitlines()))
    assert [int(row["object_id"]) for row in printed] == table.table.column("object_id")
    assert (
        "The first 2 of 40" in cli(*words, "--per-image", "--top=2", "-o", tmp_path / "a.json").out
    )
    assert json.loads((tmp_path / "a.json").read_text())["rows"] == table.per_image().to_list()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--outcome=missed", "choose from fp, fn"),
        ("--error=fp", "choose from cls"),
        ("--class=cow", "no class 'cow'"),
        ("--top=-1", "whole number"),
        ("--crops=crops", "--images"),
    ],
)
def test_bad_options_are_refused(files, cli, words, cause):
    run = cli("matches", *files, words)
    assert (run.status, run.out) == (2, "") and cause in run.err


def test_a_table_is_never_written_over_an_input(files, tmp_path):
    dt = shutil.copy(files[1], tmp_path)
    with pytest.raises(detmap.InputError, match="one of the inputs"):
        detmap.evaluate(files[0], dt).matches().save(dt)


def test_crops_show_the_shapes_and_stay_in_their_folder(tmp_path):
    Image.new("RGB", (200, 200), "black").save(tmp_path / "a.png")  # twice the labels' size
    gt = {
        "images": [
            {"id": number, "file_name": name, "width": 100, "height": 100}
            for number, name in enumerate(["a.png", "absent.png"])
        ],
        "categories": [{"id": 1, "name": "../../cat"}],
        "annotations": [
            {"id": image + 1, "image_id": image, "category_id": 1, "bbox": [0, 0, 50 - image, 50]}
            for image in (0, 1)
        ],
    }
    result, folder = detmap.evaluate(gt, []), tmp_path / "out" / "crops"
    (warning,) = result.crops(result.matches(), folder, images=tmp_path)
    (crop,) = tmp_path.rglob("*.jpg")
    assert (warning.code, crop) == ("image-missing", folder / "1-fn-miss-_cat-a.jpg")
    is_blue = np.asarray(Image.open(crop))[150, :, 2] > 150
    assert np.flatnonzero(is_blue).max() == pytest.approx(384 * 100 / 135, abs=2)
    with pytest.raises(detmap.InputError, match="not empty"):
        result.crops(result.matches(), folder, images=tmp_path)
