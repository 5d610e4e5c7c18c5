import copy
import json
import re
from pathlib import Path

import numpy as np
import pytest

import detmap
from detmap.data.ids import COCO_IDS
from detmap.engine import matching
from tests.conftest import ROOT
from tests.support.scenes import changed, scene, warnings


def corners(box):
    return [box[0], box[1], box[0] + box[2], box[1] + box[3]]


def times(*factors):
    return lambda box: (np.array(box) * np.tile(factors, 2)).tolist()


def letterboxed(box):
    x, y, width, height = times(0.5, 0.5)(box)
    return [x, y + 40, width, height]


def fractions(box):
    return (np.array(box) / [640, 480, 640, 480]).tolist()


BOX_MISTAKES = [
    ("boxes-look-like-corners", corners, "dt_boxes='xyxy'"),
    ("boxes-look-like-centres", lambda b: [b[0] + b[2] / 2, b[1] + b[3] / 2, *b[2:]], "cxcywh"),
    ("boxes-look-like-fractions", fractions, "width"),
    ("boxes-look-like-fractions", lambda box: fractions(corners(box)), "dt_boxes='xyxy'"),
    ("boxes-look-transposed", lambda b: corners([b[1], b[0], b[3], b[2]]), "y1,x1,y2,x2"),
    ("boxes-look-resized", times(416 / 640, 416 / 480), "stretched to 416 x 416"),
    ("boxes-look-resized", times(1.6, 1.6), "longer side of 1024"),
    ("boxes-look-resized", letterboxed, "letterboxed to 320 x 320"),
]


@pytest.mark.parametrize(("code", "mistake", "remedy"), BOX_MISTAKES)
@pytest.mark.parametrize("options", [{}, {"protocol": "voc12", "only_classes": [1, 3]}])
@pytest.mark.heavy
def test_misread_boxes_are_named_with_the_true_figure(code, mistake, remedy, options):
    gt, dt = scene()
    true_figure = detmap.evaluate(gt, dt, **options).map
    result = detmap.evaluate(gt, changed(dt, "bbox", mistake), **options)
    [(found, message)] = result.warnings
    assert (found, remedy in message) == (code, True)
    assert f"would be {true_figure:.3f} rather than {result.map:.3f}" in message


@pytest.mark.heavy
def test_a_large_set_is_tried_on_a_sample_and_then_scored_whole():
    gt, dt = scene(images=300, junk=70)
    expected = f"would be {detmap.evaluate(gt, dt).map:.3f}"
    assert expected in warnings(gt, changed(dt, "bbox", corners))["boxes-look-like-corners"]
    shifted = changed(dt, "category_id", lambda label: label + 1)
    assert expected in warnings(gt, shifted)["class-ids-look-shifted"]


def test_one_negative_size_among_many_is_found():
    gt, dt = scene(junk=200)
    dt[1]["bbox"][3] = -4
    assert "record 2" in warnings(gt, dt)["negative-box-size"]


def test_mistakes_in_the_ground_truth_or_on_both_sides():
    gt, dt = scene()
    wrong = gt | {"annotations": changed(gt["annotations"], "bbox", corners)}
    assert "with gt_boxes='xyxy' AP" in warnings(wrong, dt)["boxes-look-like-corners"]
    both = warnings(wrong, changed(dt, "bbox", corners))["boxes-look-like-corners"]
    assert "dt_boxes='xyxy' gt_boxes='xyxy'" in both
    assert [code for code, _ in detmap.check(wrong).warnings] == ["boxes-look-like-corners"]
    assert "dt_boxes='xywh'" in warnings(gt, dt, dt_boxes="xyxy")["boxes-look-like-sizes"]
    both = warnings(gt, dt, gt_boxes="xyxy", dt_boxes="xyxy")["boxes-look-like-sizes"]
    assert "dt_boxes='xywh' gt_boxes='xywh'" in both
    wrong = gt | {"annotations": changed(gt["annotations"], "bbox", fractions)}
    assert list(warnings(wrong, changed(dt, "bbox", fractions))) == ["boxes-look-like-fractions"]


@pytest.mark.parametrize(
    ("class_ids", "mistake", "code"),
    [
        ((1, 2, 3, 4), lambda label: label - 1, "class-ids-look-shifted"),
        ((0, 1, 2, 3), lambda label: label + 1, "class-ids-look-shifted"),
        (COCO_IDS, COCO_IDS.index, "class-ids-look-renumbered"),
        (COCO_IDS, lambda label: COCO_IDS.index(label) + 1, "class-ids-look-renumbered"),
        (range(80), COCO_IDS.__getitem__, "class-ids-look-renumbered"),
        ((1, 2, 3, 4), {1: 3, 2: 4, 3: 2, 4: 1}.get, "class-ids-look-renumbered"),
    ],
)
def test_misnumbered_classes_are_named_with_the_true_figure(class_ids, mistake, code):
    gt, dt = scene(class_ids)
    message = warnings(gt, changed(dt, "category_id", mistake))[code]
    assert f"would be {detmap.evaluate(gt, dt).map:.3f}" in message
    old, new = re.search(r"(\d+) would mean (\d+)", message).groups()
    assert mistake(int(new)) == int(old)


@pytest.mark.heavy
@pytest.mark.parametrize("seed", range(20))
def test_a_merely_bad_detector_raises_no_alarm(seed):
    rng = np.random.default_rng(seed)
    gt, dt = scene(images=[2, 6, 40][seed % 3], noise=rng.choice([0.05, 0.4, 1]), seed=seed)
    guessing = changed(dt, "category_id", lambda _: int(rng.integers(1, 5)))
    stubborn = changed(dt, "category_id", lambda _: 2)
    for results in (dt, guessing):
        assert set(warnings(gt, results)) <= {"nothing-matches"}
    true_of_it = {"nothing-matches", "detections-in-one-class", "classes-never-predicted"}
    assert set(warnings(gt, stubborn)) <= true_of_it


@pytest.mark.parametrize("noise", [0.3, 0.5, 1])
def test_a_weak_detector_with_corners_on_both_sides_raises_no_alarm(noise):
    gt, dt = scene(noise=noise)
    gt["annotations"] = changed(gt["annotations"], "bbox", corners)
    found = warnings(gt, changed(dt, "bbox", corners), gt_boxes="xyxy", dt_boxes="xyxy")
    assert set(found) <= {"nothing-matches"}


@pytest.mark.parametrize("wrong", [{1: 2, 2: 1}, {3: 9}])
def test_a_few_mixed_up_classes_are_named_with_the_true_figure(wrong):
    gt, dt = scene(range(1, 9))
    gt["categories"].append({"id": 9, "name": "thing 9"})
    found = warnings(gt, changed(dt, "category_id", lambda label: wrong.get(label, label)))
    assert list(found) == ["classes-look-mixed-up"]
    assert f"would be {detmap.evaluate(gt, dt).map:.3f}" in found["classes-look-mixed-up"]


def test_scores_in_per_cent_may_be_cut_too():
    gt, dt = scene()
    dt = changed(dt, "score", lambda score: 100 * score)
    assert warnings(gt, dt) == {}
    assert list(warnings(gt, [each for each in dt if each["score"] > 25])) == ["scores-look-cut"]


def test_clean_sets_raise_no_alarm(sample, shared):
    assert detmap.check(sample / "gt.json", sample / "dt.json").warnings == []
    folder = shared / "data" / "coco-bbox"
    assert detmap.check(folder / "gt.json", folder / "dt.json").warnings == []


@pytest.mark.heavy
def test_shared_sets_raise_only_true_alarms(shared, cli, monkeypatch):
    monkeypatch.chdir(shared / "data")
    for entry in json.loads(Path("checks.json").read_text()):
        found = cli("check", *entry["args"].split(), "--json").json["warnings"]
        # Several of these detectors were indeed saved above a threshold.
        true_alarms = {"scores-look-cut"}
        if "voc-xml" in entry["args"] and "--protocol voc" not in entry["args"]:
            true_alarms.add("difficult-objects-counted")
        if "detr-results" in entry["args"]:  # DETR knows only half of these classes
            true_alarms.add("classes-never-predicted")
        assert {each["code"] for each in found} <= true_alarms, entry["args"]


def write_lines(folder, records, line):
    folder.mkdir()
    for record in records:
        with (folder / f"{record['image_id']}.txt").open("a") as file:
            print(f"c{record['category_id']}", *line(record), file=file)
    return folder


@pytest.mark.parametrize(
    ("code", "line", "stated", "remedy"),
    [
        ("boxes-look-like-sizes", lambda r: [r["score"], *r["bbox"]], {}, "dt_boxes='xywh' AP"),
        (
            "boxes-look-like-corners",
            lambda r: [r["score"], *fractions(corners(r["bbox"]))],
            {"score_position": "first"},
            "with dt_boxes='xyxy' AP",
        ),
        (
            "score-looks-first",
            lambda r: [r["score"], *fractions(corners(r["bbox"]))],
            {},
            "with score_position='first', and dt_boxes='xyxy', AP",
        ),
        ("score-looks-last", lambda r: [*corners(r["bbox"]), 100 * r["score"]], {}, "'last' AP"),
    ],
)
def test_misread_text_lines_are_named_with_the_true_figure(tmp_path, code, line, stated, remedy):
    gt, dt = scene()
    truth = write_lines(tmp_path / "gt", gt["annotations"], lambda r: corners(r["bbox"]))
    sizes = {str(image["id"]): (640, 480) for image in gt["images"]}
    found = warnings(truth, write_lines(tmp_path / "dt", dt, line), image_sizes=sizes, **stated)
    assert list(found) == [code]
    assert f"{remedy} would be {detmap.evaluate(gt, dt).map:.3f}" in found[code]


def update_all(records, **changes):
    for record in records:
        record.update(changes)


def keep(records, is_kept):
    records[:] = filter(is_kept, records)


EDITS = {
    "no-detections": lambda gt, dt: dt.clear(),
    "no-objects": lambda gt, dt: update_all(gt["annotations"], iscrowd=1),
    "unknown-classes": lambda gt, dt: dt[0].update(category_id=77),
    "objects-on-unlisted-images": lambda gt, dt: gt["annotations"][3].update(image_id=999),
    "objects-of-unlisted-classes": lambda gt, dt: gt["annotations"][3].update(category_id=9),
    "repeated-annotation-ids": lambda gt, dt: gt["annotations"][9].update(id=1),
    "repeated-image-names": lambda gt, dt: gt["images"][1].update(file_name="0.jpg"),
    "repeated-image-ids": lambda gt, dt: gt["images"].append({"id": "3", "file_name": "b.jpg"}),
    "repeated-category-ids": lambda gt, dt: gt["categories"].append({"id": 1, "name": "other"}),
    "boxes-look-like-fractions": lambda gt, dt: update_all(dt[:9], bbox=[0.2, 0.3, 0.1, 0.4]),
    "scores-look-mixed": lambda gt, dt: dt.extend(changed(dt[:60], "score", lambda s: 100 * s)),
    "similar-class-names": lambda gt, dt: gt["categories"][1].update(name="Thing_1"),
    "negative-box-size": lambda gt, dt: dt[5].update(bbox=[50, 50, -10, 10]),
    "placeholder-areas": lambda gt, dt: update_all(gt["annotations"], area=0),
    "ignore-flag-not-honoured": lambda gt, dt: gt["annotations"][0].update(ignore=1),
    "looks-like-lvis": lambda gt, dt: update_all(gt["categories"], frequency="f"),
    "results-cover-few-images": lambda gt, dt: keep(dt, lambda each: each["image_id"] < 18),
    "scores-look-cut": lambda gt, dt: keep(dt, lambda each: each["score"] > 0.25),
    "repeated-detections": lambda gt, dt: dt.extend(dt),
    "scores-all-equal": lambda gt, dt: update_all(dt, score=1),
    "nothing-matches": lambda gt, dt: update_all(dt, bbox=[700, 1, 3, 3]),
    "no-class-in-common": lambda gt, dt: (
        update_all(gt["annotations"], category_id=1),
        update_all(dt, category_id=3, bbox=[700, 1, 3, 3]),
    ),
}


@pytest.mark.parametrize("code", EDITS)
@pytest.mark.heavy
def test_each_mistake_gives_its_own_warning_and_no_other(code):
    gt, dt = scene()
    EDITS[code](gt, dt)
    before = copy.deepcopy((gt, dt))
    assert list(warnings(gt, dt)) == [code]
    with pytest.raises(detmap.InputError, match=code):
        detmap.check(gt, dt, strict=True)
    assert (gt, dt) == before


def test_only_check_lifts_the_cap_of_a_huge_crowd():
    boxes = [[20 * place, 0, 20 * place + 10, 10] for place in range(8000)]
    gt = [{"boxes": boxes, "labels": [1] * 8000}]
    dt = [gt[0] | {"scores": [1 - place / 8000 for place in range(8000)]}]
    assert "run `detmap check`" in dict(detmap.evaluate(gt, dt).warnings)["cap-cuts-detections"]
    assert "would be 1.000" in dict(detmap.check(gt, dt).warnings)["cap-cuts-detections"]


@pytest.mark.parametrize("area", [0, 1, -1, np.inf])
def test_one_area_that_is_off_by_a_size_range(area):
    gt, dt = scene()
    gt["annotations"][0] |= {"bbox": [10, 10, 100, 100], "area": area}
    assert f"one is {area:g} for a box of 100 x 100" in warnings(gt, dt)["placeholder-areas"]


@pytest.mark.parametrize("seed", range(3))
def test_boxes_that_lean_one_way_and_scores_on_any_one_scale_raise_no_alarm(seed):
    gt, dt = scene(noise=0.1, seed=seed)
    leaning = changed(dt, "bbox", lambda b: [b[0] - b[2] / 4, b[1] - b[3] / 4, *b[2:]])
    assert set(warnings(gt, leaning)) <= {"nothing-matches"}
    for scale in (lambda s: 100 * s**8, lambda s: 40 * s - 20, lambda s: -3 * np.log(1 - s)):
        assert warnings(gt, changed(dt, "score", scale)) == {}


def with_shapes(record, unit=1):
    x1, y1, x2, y2 = np.divide(corners(record["bbox"]), unit).tolist()
    points = [x1, y1, 2, x2, y2, 2]
    return record | {"segmentation": [[x1, y1, x2, y1, x2, y2, x1, y2]], "keypoints": points}


@pytest.mark.parametrize(
    ("iou_type", "side", "step", "change", "code"),
    [
        ("segm", 0, 20, lambda r: with_shapes(r, 640), "empty-masks"),
        ("segm", 1, 1, lambda r: with_shapes(r, 640), "empty-masks"),
        ("segm", 1, 1, lambda r: {"bbox": corners(r["bbox"])}, "boxes-look-like-corners"),
        ("segm", 1, 1, lambda r: {"bbox": fractions(r["bbox"])}, "boxes-look-like-fractions"),
        ("segm", 1, 20, lambda r: {"bbox": [9, 9, -5, 5]}, "negative-box-size"),
        ("keypoints", 0, 1, lambda r: with_shapes(r, 640), "boxes-look-like-fractions"),
        ("keypoints", 1, 5, lambda r: with_shapes(r, 640), "boxes-look-like-fractions"),
        ("keypoints", 0, 20, lambda r: {"num_keypoints": 0}, "keypoint-counts-differ"),
    ],
)
def test_mistakes_in_masks_and_poses(iou_type, side, step, change, code):
    gt, dt = scene(images=10)
    sides = gt["annotations"], dt = [[*map(with_shapes, each)] for each in (gt["annotations"], dt)]
    options = {"iou_type": iou_type} | ({"sigmas": [0.1, 0.1]} if iou_type == "keypoints" else {})
    if iou_type == "keypoints":
        assert [*warnings(gt, dt, **options)] == ["poses-without-area"]
        options["allow"] = "poses-without-area"
    assert warnings(gt, dt, **options) == {}
    for record in sides[side][::step]:
        record.update(change(record))
    assert list(warnings(gt, dt, **options)) == [code]


def test_a_cap_that_bites():
    gt, dt = scene(class_ids=[1], images=2, per_image=150)
    message = warnings(gt, dt)["cap-cuts-detections"]
    assert "cut off 104 detections" in message
    assert f"would be {detmap.evaluate(gt, dt, max_dets='all').map:.3f}" in message
    assert warnings(gt, dt, max_dets=300) == {}
    spare = [dt[0] | {"score": 0, "bbox": [600, 400, 5, 5]}] * 200  # cut off, but to no effect
    assert warnings(gt, dt + spare, max_dets=200) == {}
    assert warnings(*scene(class_ids=[1], images=2, junk=300)) == {}


def test_rules_that_need_verified_labels():
    assert list(warnings(*scene(), protocol="openimages")) == ["no-verified-labels"]


def test_detections_on_images_that_nobody_labelled():
    gt, dt = scene()
    objects = [each for each in gt["annotations"] if each["image_id"] < 8]
    assert list(warnings({"annotations": objects}, dt)) == ["labels-cover-few-images"]


def test_only_the_full_check_looks_for_copies_and_strays():
    gt, dt = scene()
    gt["annotations"].append(gt["annotations"][0] | {"id": 999})
    dt[0]["bbox"] = [900, 10, 20, 20]
    assert warnings(gt, dt) == {}
    assert list(dict(detmap.check(gt, dt).warnings)) == ["boxes-outside-image", "repeated-objects"]


def test_check_counts_by_class_and_size(cli, sample):
    truth = json.loads((sample / "gt.json").read_text())
    run = cli("check", sample / "gt.json", "--json")
    for category, row in zip(truth["categories"], run.json["per_class"], strict=True):
        own = [each for each in truth["annotations"] if each["category_id"] == category["id"]]
        areas = [each["area"] for each in own if not each["iscrowd"]]
        assert row == {
            "name": category["name"],
            "images": len({each["image_id"] for each in own}),
            "objects": len(areas),
            "small": sum(area < 32**2 for area in areas),
            "medium": sum(32**2 <= area < 96**2 for area in areas),
            "large": sum(area >= 96**2 for area in areas),
            "ignored": len(own) - len(areas),
            "detections": None,
        }
    assert (run.status, run.err) == (0, "")


def test_strict_check_shows_the_counts_and_fails(cli, sample):
    words = ["check", sample / "gt.json", sample / "dt.json", "--dt-boxes", "cxcywh"]
    assert cli(*words).status == 0
    run = cli(*words, "--strict")
    assert (run.status, "1 warning" in run.out, "--dt-boxes xywh" in run.err) == (2, True, True)
    assert max(map(len, run.out.splitlines()[3:])) <= 80


def test_every_code_that_is_tested_is_documented():
    page = (ROOT / "docs" / "warnings.md").read_text()
    for code in [*EDITS, *(code for code, *_ in BOX_MISTAKES)]:
        assert f"`{code}`" in page


def test_a_warning_names_the_record_in_the_input_whatever_was_left_out():
    gt, dt = scene()
    dt[192]["bbox"][2] = -5
    found = warnings(gt, dt, only_classes=[dt[192]["category_id"]], only_images=range(20, 30))
    assert "record 193:" in found["negative-box-size"]


def rows_scored(gt, dt, monkeypatch):
    """The number of detections in each matching of one evaluation, and its warnings."""
    counts, plan = [], matching.plan_matching

    def counting(dataset, *others):
        counts.append(len(dataset.detections))
        return plan(dataset, *others)

    monkeypatch.setattr(matching, "plan_matching", counting)
    monkeypatch.setattr("detmap.engine.plan_matching", counting)
    return counts, warnings(gt, dt)


def test_a_sound_model_with_one_stray_box_is_scored_once(monkeypatch):
    gt, dt = scene(junk=70)
    dt[0]["bbox"][0] = 900
    assert rows_scored(gt, dt, monkeypatch) == ([len(dt)], {})


def test_a_weak_model_s_hypotheses_are_tried_on_samples(monkeypatch):
    monkeypatch.setattr("detmap.checks.evidence.TRIAL_DETECTIONS", 300)
    monkeypatch.setattr("detmap.checks.detections.TRIAL_DETECTIONS", 300)
    gt, dt = scene(images=150, junk=20, noise=0.3)
    (whole, *trials), found = rows_scored(gt, dt, monkeypatch)
    assert (whole, found) == (len(dt), {})
    assert len(trials) > 5 and max(trials) < len(dt) / 5
