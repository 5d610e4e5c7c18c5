"""`detmap agree`, against SciPy's assignment of pycocotools' overlaps."""

import csv
import json
import math

import numpy as np
import pytest
from pycocotools import mask
from scipy.optimize import linear_sum_assignment

import detmap
from detmap.geometry import GEOMETRIES
from tests.support import format_writers as to
from tests.support.tour import every_shape

pytestmark = pytest.mark.filterwarnings("ignore::detmap.DetmapWarning")


def boxes(*rows):
    """One image, from rows of a left edge, a class and perhaps a score."""
    record = {"boxes": [[x, 0, x + 100, 100] for x, *_ in rows], "labels": [row[1] for row in rows]}
    return [record | ({"scores": [row[2] for row in rows]} if len(rows[0]) > 2 else {})]


def crowded(seed):
    """Labels and results on a coarse grid, so that overlaps form chains and tie."""
    rng = np.random.default_rng(seed)

    def record():
        box = [*(8.0 * rng.integers(0, 6, 2)).tolist(), *rng.choice([24.0, 32.0], 2).tolist()]
        return {"image_id": int(rng.integers(3)), "category_id": int(rng.integers(2)), "bbox": box}

    lists = {"images": [{"id": at} for at in range(3)], "categories": [{"id": 0}, {"id": 1}]}
    gt = lists | {"annotations": [record() for _ in range(60)]}
    return gt, [record() | {"score": int(rng.integers(10)) / 10} for _ in range(150)]


def by_scipy(a, b, iou):
    """The most pairs, and their greatest total overlap."""
    pairs, total = 0, 0.0
    for cell in {(each["image_id"], each["category_id"]) for each in a}:
        first, second = (
            [each["bbox"] for each in side if (each["image_id"], each["category_id"]) == cell]
            for side in (a, b)
        )
        if second:
            overlaps = mask.iou(np.array(first, float), np.array(second, float), [0] * len(second))
            chosen = overlaps[linear_sum_assignment(-(1000 + overlaps) * (overlaps >= iou))]
            pairs, total = pairs + np.sum(chosen >= iou), total + chosen[chosen >= iou].sum()
    return pairs, total


def mirrored(document):
    """What the same document should be with A and B exchanged."""
    names = {"only_a": "only_b", "a": "b"}
    names |= {new: old for old, new in names.items()}
    if isinstance(document, dict):
        return {names.get(key, key): mirrored(each) for key, each in document.items()}
    return [*map(mirrored, document)] if isinstance(document, list) else document


def assert_symmetric(a, b, **options):
    first, second = detmap.agree(a, b, **options), detmap.agree(b, a, **options)
    ours, theirs = first.to_dict(), mirrored(second.to_dict())
    for key in ("f1", "matched", "only_a", "only_b", "mean_iou", "causes"):
        assert ours[key] == theirs[key]
    named = {"image": "", "image_id": ""}  # as whichever side came first spells them
    for key, name in (("per_class", "name"), ("per_image", "image"), ("class_changes", "a")):
        rows = [
            sorted(each[key], key=lambda row: (row[name], row.get("b"))) for each in (ours, theirs)
        ]
        for own, other in zip(*rows, strict=True):
            assert own | named == other | named
    assert [-each.mean for each in first.drift.values()] == [
        each.mean for each in second.drift.values()
    ]
    return first


@pytest.mark.parametrize("seed", range(12))
def test_the_most_pairs_and_then_the_greatest_overlap(seed):
    gt, dt = crowded(seed)
    iou, confidence = (0.5, 0.2, 0.05)[seed % 3], 0.3
    a, b = (gt, dt) if seed % 2 else (dt[::2], dt[1::2])
    counted = [
        [each for each in side if each.get("score", 1) >= confidence]
        for side in (a["annotations"] if seed % 2 else a, b)
    ]
    pairs, total = by_scipy(*counted, iou)
    found = assert_symmetric(a, b, iou=iou, confidence=confidence)
    assert pairs > 5
    assert (found.matched, found.only_a, found.only_b) == (
        pairs,
        *(len(each) - pairs for each in counted),
    )
    assert found.mean_iou == pytest.approx(total / pairs, abs=1e-8)
    assert found.f1 == pytest.approx(2 * pairs / sum(map(len, counted)))
    for side in ("only_a", "only_b"):
        assert sum(each[side] for each in found.causes.values()) == getattr(found, side)
        assert sum(row[side] for row in found.per_image().to_list()) == getattr(found, side)


def test_a_chain_gives_up_its_best_overlaps_for_one_more_pair():
    a, b = (boxes(*((30 * at + start, 1) for at in range(40))) for start in (0, 30))
    found = detmap.agree(a, b)
    assert (found.matched, found.mean_iou) == (40, pytest.approx(70 / 130))


def test_each_cause_is_told_from_the_others():
    a = boxes(
        (0, 1, 0.9), (200, 1, 0.8), (400, 1, 0.52), (600, 1, 0.7), (800, 1, 0.95), (1000, 1, 0.1)
    )
    b = boxes((2, 1, 0.88), (200, 2, 0.8), (400, 1, 0.48), (660, 1, 0.7), (1200, 2, 0.6))
    found = assert_symmetric(a, b, confidence=0.5)
    rows = [
        (row["cause"], row["side"], row["a_index"], row["b_index"])
        for row in found.disagreements().to_list()
    ]
    assert rows == [
        ("absent", "a", 4, None),
        ("other-class", "both", 1, 1),
        ("absent", "b", None, 4),
        ("moved", "both", 3, 3),
        ("slipped", "a", 2, 2),
    ]
    assert (found.matched, found.only_a, found.only_b) == (1, 4, 3)
    assert found.class_changes == [("1", "2", 1)]
    assert found.drift["score"] == pytest.approx((-0.03, 0.03, 0.039, 0.04))
    assert found.drift["x"].mean == 1
    assert "look absent" not in " ".join(str(found).split())
    assert "look absent" in " ".join(str(detmap.agree(a, b, confidence=0.3)).split())


def test_copies_of_a_box_pair_by_their_scores():
    a = boxes(*((0, 1, score) for score in (0.9, 0.3, 0.6)))
    b = boxes(*((0, 1, score) for score in (0.3, 0.6, 0.9)))
    assert detmap.agree(a, b).drift["score"].max_abs == 0


@pytest.mark.parametrize("iou_type", GEOMETRIES)
@pytest.mark.heavy
def test_any_geometry(iou_type):
    gt, dt = every_shape()
    for side in (gt, dt):
        same = detmap.agree(side, side, iou_type=iou_type)
        assert same.f1 == 1
        assert same.mean_iou == pytest.approx(1)
    for a, b in ((gt, dt), (dt[::2], dt[1::2])):
        assert 0 < assert_symmetric(a, b, iou_type=iou_type, iou=0.2).f1 < 1


def test_poses_go_by_the_points_that_both_have():
    def pose(points, area):
        record = {"boxes": [[0, 0, 50, 50]], "labels": [1], "area": [area]}
        return [record | {"keypoints": [points]}]

    a = pose([[10, 10, 2], [20, 20, 2], [0, 0, 0]], 1000)
    b = pose([[13, 14, 2], [0, 0, 0], [30, 30, 1]], 3000)
    found = assert_symmetric(a, b, iou_type="keypoints", sigmas=[0.1] * 3)
    assert found.mean_iou == pytest.approx(math.exp(-25 / (2 * 2000 * 0.2**2)))


WRITERS = [to.coco, to.yolo, to.text, to.voc, to.cvat, to.labelme, to.comma_separated]


@pytest.mark.parametrize("other", WRITERS)
@pytest.mark.parametrize("rows", [to.OBJECTS, to.DETECTIONS], ids=["labels", "detections"])
def test_any_format_on_either_side(other, rows, tmp_path):
    if rows is to.DETECTIONS and other in (to.cvat, to.labelme):
        rows = to.OBJECTS[1:]
    a, b = to.coco(tmp_path / "a", to.OBJECTS), other(tmp_path / "b", rows)
    found = assert_symmetric(a, b, **({"names": to.NAMES} if other is to.yolo else {}))
    assert found.matched == by_scipy(to.results(to.OBJECTS), to.results(rows), 0.5)[0]
    assert found.matched + found.only_b == len(rows)


def test_options_of_a_side_describe_that_side(sample):
    dt = json.loads((sample / "dt.json").read_text())
    corners = [
        each | {"bbox": [x, y, x + w, y + h]} for each in dt for x, y, w, h in [each["bbox"]]
    ]
    gt = sample / "gt.json"
    expected = detmap.agree(gt, dt).f1
    assert detmap.agree(corners, gt, gt_boxes="xyxy").f1 == expected
    assert detmap.agree(gt, corners, dt_boxes="xyxy").f1 == expected
    assert "gt_boxes='xyxy'" in dict(detmap.agree(corners, gt).warnings)["boxes-look-like-corners"]
    assert "dt_boxes='xyxy'" in dict(detmap.agree(gt, corners).warnings)["boxes-look-like-corners"]


def test_images_and_classes_of_one_side_count(sample):
    gt = json.loads((sample / "gt.json").read_text())
    kept = [each for each in gt["annotations"] if each["image_id"] > 3 and each["category_id"] > 1]
    older = {"images": gt["images"][3:], "categories": gt["categories"][1:], "annotations": kept}
    found = assert_symmetric(older, gt)
    assert (found.only_a, found.only_b) == (0, len(gt["annotations"]) - len(kept))
    assert [code for code, _ in found.warnings] == ["images-on-one-side"]
    chosen = {"only_images": [each["id"] for each in older["images"]], "shared_classes": True}
    assert detmap.agree(older, gt, **chosen).f1 == 1


def test_a_least_score_and_nms_apply_to_both_sides():
    a, b = boxes((0, 1, 0.9), (5, 1, 0.8), (300, 1, 0.1)), boxes((0, 1, 0.9), (600, 1, 0.1))
    assert assert_symmetric(a, b, nms=0.5, min_score=0.2).f1 == 1


def test_the_command(cli, sample, tmp_path):
    words = ("agree", sample / "dt.json", sample / "dt_b.json", "--confidence", 0.5)
    document = cli(*words, "--json").json
    assert {"f1", "matched", "only_a", "only_b", "mean_iou", "per_class"} <= document.keys()
    assert cli(*words, "--fail-under", "f1=0.9", "--fail-over", "only_b=50").status == 0
    failed = cli(*words, "--fail-under", "0.98", "-o", tmp_path / "rows.csv")
    assert failed.status == 1
    assert f"f1 is {document['f1']:.6g}" in failed.err
    assert cli(*words, "--fail-under", "*.f1=0.9").status == 1
    with open(tmp_path / "rows.csv", newline="") as file:
        sides = [row["side"] for row in csv.DictReader(file)]
    assert len(sides) - sides.count("b") == document["only_a"]
    pictures = ("--images", sample / "images", "--crops", tmp_path / "crops", "--top", 3)
    page = ("--report", tmp_path / "page.html")
    assert cli("agree", sample / "gt.json", sample / "dt.json", *pictures, *page).status == 0
    assert len(list((tmp_path / "crops").iterdir())) == 3
    assert str(sample) not in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_nothing_on_either_side_fails_a_gate(cli, tmp_path):
    empty = to.write(tmp_path / "empty.json", "[]")
    assert cli("agree", empty, empty, "--fail-under", "0.5").status == 1


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--confidence", "0.5"], "neither side has any"),
        (["--protocol", "kitti"], "need one side to be the truth"),
        (["--ignore", "height<5"], "--ignore"),
        (["--split", "val"], "is one set"),
        (["--fail-under", "AP=0.5"], "choose from f1"),
    ],
)
def test_refusals(cli, sample, words, message):
    run = cli("agree", sample / "gt.json", sample / "gt.json", *words)
    assert run.status == 2
    assert message in run.err


@pytest.mark.parametrize("options", [{}, {"names": to.NAMES}, {"dt_names": to.NAMES}])
def test_the_predictions_of_ultralytics(options, tmp_path):
    as_json, as_text = (
        to.ultralytics(tmp_path / "a", to.DETECTIONS),
        to.yolo(tmp_path / "b", to.DETECTIONS),
    )
    same = assert_symmetric(as_json, as_json, **options)
    assert same.f1 == 1
    assert not options or sorted(same.per_class) == sorted(to.NAMES)
    if "dt_names" not in options:
        assert assert_symmetric(as_json, as_text, image_sizes=to.SIZES, **options).f1 == 1


def test_scores_under_another_key_are_not_passed_over():
    _, dt = crowded(0)
    renamed = [{"confidence" if key == "score" else key: each[key] for key in each} for each in dt]
    with pytest.raises(detmap.InputError, match="gt_fields='score=confidence'"):
        detmap.agree(renamed, dt, confidence=0.5)
    assert detmap.agree(renamed, dt, confidence=0.5, gt_fields="score=confidence").f1 == 1


def test_shapes_without_an_extent_agree_with_themselves(sample):
    flat = [{"boxes": [[5, 5, 5, 9], [5, 5, 5, 9]], "labels": [1, 1]}]
    assert detmap.agree(flat, flat).matched == 2
    labels = sample.parent / "driving/kitti/label_2"
    assert "DontCare" in (same := detmap.agree(labels, labels, iou_type="3d")).per_class
    assert same.f1 == 1
