"""Mistakes that give a plausible figure, and sound data that resembles each of them."""

import json
import re
import shlex

import numpy as np
import pytest

import detmap
from tests.support.scenes import changed, scene, warnings

CODES = {
    "classes-never-predicted",
    "detections-in-one-class",
    "image-ids-look-shifted",
    "no-nms",
    "scores-look-inverted",
}


def figure_in(message):
    return re.search(r"would be (\d\.\d+)", message)[1]


def assert_only(code, gt, dt, right):
    found = warnings(gt, dt)
    assert list(found) == [code]
    assert figure_in(found[code]) == f"{right.map:.3f}"
    return found[code]


def test_classes_that_are_never_predicted_are_named():
    gt, dt = scene()
    dt = [each for each in dt if each["category_id"] > 2]
    message = assert_only(
        "classes-never-predicted", gt, dt, detmap.evaluate(gt, dt, only_classes=[3, 4])
    )
    assert "'thing 1', 'thing 2'" in message
    assert not warnings(gt, dt, shared_classes=True)
    assert "classes-never-predicted" in dict(detmap.check(gt, dt).warnings)


def test_detr_lacks_half_of_the_real_classes(shared):
    folder = shared / "data" / "voc-cartucho"
    found = dict(detmap.check(folder / "ground-truth", folder / "detr-results").warnings)
    assert "15 of the 30" in found["classes-never-predicted"]


def test_one_class_for_everything_is_told_from_a_model_of_one_class():
    gt, dt = scene()
    alike = changed(dt, "category_id", lambda _: 1)
    assert_only(
        "detections-in-one-class", gt, alike, detmap.evaluate(gt, alike, class_agnostic=True)
    )
    assert list(warnings(gt, [each for each in dt if each["category_id"] == 1])) == [
        "classes-never-predicted"
    ]


@pytest.mark.parametrize("invert", [lambda score: 1 - score, lambda score: -np.log(score)])
def test_inverted_scores(invert):
    gt, dt = scene(junk=6)
    assert_only("scores-look-inverted", gt, changed(dt, "score", invert), detmap.evaluate(gt, dt))


def test_detections_saved_before_nms():
    gt, dt = scene()
    rng = np.random.default_rng(0)
    raw = [
        each
        | {
            "bbox": (each["bbox"] + rng.normal(0, 1.5, 4)).tolist(),
            "score": each["score"] * rng.uniform(0.8, 1),
        }
        for each in dt * 4
    ]
    assert_only("no-nms", gt, raw, detmap.evaluate(gt, raw, nms=0.6))
    assert not warnings(gt, raw, nms=0.6)


@pytest.mark.parametrize("shift", [-1, 1])
@pytest.mark.parametrize("is_video", [False, True])
def test_image_ids_shifted_by_one(shift, is_video):
    gt, dt = scene()
    if is_video:  # the same objects in every frame, moving a little
        first = [each for each in gt["annotations"] if each["image_id"] == 0]
        gt["annotations"] = [
            each
            | {
                "image_id": frame,
                "id": 10 * frame + each["id"],
                "bbox": [each["bbox"][0] + 7 * frame, *each["bbox"][1:]],
            }
            for frame in range(30)
            for each in first
        ]
        dt = [each | {"score": each["id"] % 7 / 7} for each in gt["annotations"]]
    dt = [each for each in dt if 0 <= each["image_id"] + shift < 30]
    shifted = changed(dt, "image_id", lambda image: image + shift)
    assert_only("image-ids-look-shifted", gt, shifted, detmap.evaluate(gt, dt))
    assert not warnings(gt, dt)


def write_text(folder, records, name_of):
    folder.mkdir()
    for each in records:
        left, top, width, height = each["bbox"]
        numbers = [
            *([each["score"]] if "score" in each else []),
            left,
            top,
            left + width,
            top + height,
        ]
        with (folder / f"{name_of(each['image_id'])}.txt").open("a") as file:
            print(f"thing{each['category_id']}", *numbers, file=file)
    return folder


@pytest.mark.parametrize("spelling", ["img-{:03}", "img_{}", "img_{:03}_pred", "val2_img_{:03}"])
def test_a_quarter_of_the_image_names_spelled_differently(tmp_path, spelling):
    gt, dt = scene()
    labels = write_text(tmp_path / "gt", gt["annotations"], "img_{:03}".format)
    right = detmap.evaluate(labels, write_text(tmp_path / "right", dt, "img_{:03}".format))
    wrong = write_text(
        tmp_path / "dt", dt, lambda image: ("img_{:03}" if image % 4 else spelling).format(image)
    )
    assert_only("image-names-differ", labels, wrong, right)


def test_difficult_objects_under_coco():
    gt = [{"boxes": [[0, 0, 9, 9], [20, 20, 29, 29]], "labels": [1, 1], "difficult": [0, 1]}]
    dt = [{"boxes": [[0, 0, 9, 9]], "labels": [1], "scores": [0.9]}]
    assert_only(
        "difficult-objects-counted",
        gt,
        dt,
        detmap.evaluate(gt, dt, ignore="difficult", strict=True),
    )
    assert not warnings(gt, dt, protocol="voc12")


@pytest.mark.parametrize(
    ("class_ids", "written"),
    [
        ((1, 2, 3, 4), {1: 0, 2: 1, 3: 2, 4: 3}),
        ((0, 1, 2, 3), {0: 1, 1: 2, 2: 3, 3: 4}),
        ((3, 7, 20, 21), {3: 0, 7: 1, 20: 2, 21: 3}),
        ((1, 2, 3, 4), {1: 3, 2: 4, 3: 2, 4: 1}),
        ((1, 2, 3, 4), {1: 2, 2: 1, 3: 3, 4: 4}),
    ],
)
def test_a_numbering_warning_gives_the_option_that_mends_it(cli, tmp_path, class_ids, written):
    gt, dt = scene(class_ids)
    files = tmp_path / "gt.json", tmp_path / "dt.json"
    for path, content in zip(files, (gt, changed(dt, "category_id", written.get)), strict=True):
        path.write_text(json.dumps(content))
    message = cli("eval", *files, "--json").json["warnings"][0]["message"]
    mended = cli("eval", *files, "--json", "--strict", *shlex.split(message.partition(" Give ")[2]))
    assert mended.json["map"] == detmap.evaluate(gt, dt).map


def test_a_synonym_gets_the_class_map_that_mends_it(cli, tmp_path):
    gt, dt = scene()
    labels = write_text(tmp_path / "gt", gt["annotations"], str)
    found = write_text(tmp_path / "dt", changed(dt, "category_id", lambda each: each % 4), str)
    assert cli("eval", labels, found).err.endswith("""Give --class-map '{"thing0": "thing4"}'\n""")


@pytest.mark.heavy
def test_sound_sets_seldom_get_these_warnings():
    """Small sets, weak and strong models, rare classes, and scores that say little."""
    rng, warned = np.random.default_rng(0), []
    for seed in range(120):
        classes = int(rng.choice([2, 5, 40]))
        class_ids = np.repeat(
            np.arange(1, classes + 1), np.maximum(40 // np.arange(1, classes + 1), 1)
        )
        gt, dt = scene(
            tuple(class_ids.tolist()),
            int(rng.choice([5, 20, 60])),
            int(rng.choice([1, 3, 8])),
            rng.choice([0.03, 0.1, 0.25]),
            int(rng.choice([0, 1, 6])),
            seed,
        )
        gt["categories"] = list({each["id"]: each for each in gt["categories"]}.values())
        recall = rng.choice([0.4, 0.7, 1])
        warned += warnings(gt, [each for each in dt if rng.random() < recall]).keys() & CODES
    assert len(warned) <= 1, warned
