import copy
import json
from dataclasses import replace

import numpy as np
import pytest
from pycocotools.coco import COCO
from sklearn.metrics import average_precision_score

import detmap
from benchmarks import audit as benchmark
from benchmarks.label_noise import DETECTORS, KINDS, NOISES, Boxes, plant, simulate
from detmap.analysis.audit.odds import Cases, habit_weights
from tests.support.oracles import random_coco


def audit_of(scene, **options):
    sides = (each.per_image(len(scene.sizes)) for each in (scene.labels, scene.detections))
    return detmap.evaluate(*sides, **options).audit()


def tidy_set(images=12):
    """Four objects an image, which the detector finds nearly exactly."""
    rng = np.random.default_rng(0)
    labels = [
        {"image_id": image, "category_id": 1 + place % 2, "bbox": [100 * place, 20, 50, 50]}
        for image in range(images)
        for place in range(4)
    ]
    dt = [
        each
        | {"bbox": (each["bbox"] + rng.uniform(0, 1, 4)).tolist(), "score": rng.uniform(0.7, 1)}
        for each in labels
    ]
    gt = {
        "images": [
            {"id": each, "file_name": f"{each}.jpg", "width": 500, "height": 300}
            for each in range(images)
        ],
        "categories": [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}],
        "annotations": [each | {"id": 10 + index} for index, each in enumerate(labels)],
    }
    return gt, dt


def with_five_errors():
    gt, dt = tidy_set()
    labels = gt["annotations"]
    labels[4]["category_id"] = 2
    labels[8]["bbox"] = [0, 45, 50, 50]
    labels.append(labels[12] | {"id": 100, "bbox": [200, 200, 50, 50]})
    labels.append(labels[16] | {"id": 101})
    del labels[0]
    return gt, dt


def test_sound_labels_have_no_findings():
    audit = detmap.evaluate(*tidy_set()).audit()
    assert (audit.findings, audit.image_suspicion.max()) == ([], 0)
    assert "no label looks wrong" in str(audit) and "not trained on" in str(audit)


def test_each_kind_is_named_with_its_fix():
    gt, dt = with_five_errors()
    before = copy.deepcopy(gt)
    audit = detmap.evaluate(gt, dt).audit()
    keys = ("image", "fix", "object_id", "suggested_class", "detection_index", "duplicate_of")
    assert len(audit) == 5 and gt == before
    assert {each["kind"]: tuple(map(each.get, keys)) for each in audit.findings} == {
        "missing": ("0.jpg", "add", None, "cat", 0, None),
        "wrong-class": ("1.jpg", "change-class", 14, "cat", 4, None),
        "misplaced": ("2.jpg", "move", 18, "cat", 8, None),
        "spurious": ("3.jpg", "remove", 100, None, None, None),
        "duplicate": ("4.jpg", "remove", 101, None, None, 15),
    }
    assert {each["image_id"] for each in audit.images[:5]} == set(range(5))
    assert len(audit.images) == 12 and max(map(len, str(audit).splitlines())) <= 80


def test_the_coco_export_keeps_the_labels_and_sets_suggestions_apart(cli, tmp_path):
    gt, dt = with_five_errors()
    files = tmp_path / "gt.json", tmp_path / "dt.json"
    for path, content in zip(files, (gt, dt), strict=True):
        path.write_text(json.dumps(content))
    run = cli("audit", *files, "--coco", tmp_path / "review.json", "--json")
    assert run.json["findings"] == detmap.evaluate(gt, dt).audit().findings
    review = COCO(tmp_path / "review.json")
    assert sorted(review.imgs) == list(range(5)) and review.imgs[0] == gt["images"][0]
    for label in (each for each in gt["annotations"] if each["image_id"] < 5):
        assert label.items() <= review.anns.pop(label["id"]).items()
    assert sorted(each["bbox"] for each in review.anns.values()) == sorted(
        dt[index]["bbox"] for index in (0, 4, 8)
    )
    names = {review.cats[each["category_id"]]["name"] for each in review.anns.values()}
    assert names == {"suggested: cat"}
    assert cli("audit", *files, "--coco", files[0]).status == 2


def test_choosing_classes_changes_no_finding():
    gt, dt = with_five_errors()
    everything = detmap.evaluate(gt, dt).audit().findings
    dogs = detmap.evaluate(gt, dt, only_classes="dog").audit().findings
    assert dogs == [each for each in everything if each["kind"] == "wrong-class"]


def test_classes_that_one_side_lacks_are_not_label_errors():
    gt, dt = tidy_set()
    gt["categories"] += [{"id": 3, "name": "never predicted"}, {"id": 4, "name": "never labelled"}]
    gt["annotations"].append({"id": 1, "image_id": 0, "category_id": 3, "bbox": [0, 200, 50, 50]})
    dt.append({"image_id": 1, "category_id": 4, "bbox": [0, 200, 50, 50], "score": 1})
    assert detmap.evaluate(gt, dt).audit().findings == []


def test_the_scale_of_the_scores_does_not_matter():
    rng = np.random.default_rng(0)
    scene = plant(rng, simulate(rng, DETECTORS["strong"], 100, 5), NOISES["five kinds"]).scene
    shy = replace(scene.detections, score=np.log(scene.detections.score) - 3)
    np.testing.assert_array_equal(
        audit_of(scene).image_suspicion, audit_of(replace(scene, detections=shy)).image_suspicion
    )


def test_a_habit_of_the_detector_is_less_suspicious_than_a_rare_slip():
    """Equally confident false alarms: many of one class, and one of another."""
    scene = simulate(np.random.default_rng(0), DETECTORS["strong"], 200, 2)
    found, images = scene.detections, np.arange(200)
    alarms = Boxes(images, 1 * (images > 0), np.tile([900.0, 900, 60, 60], (200, 1)), np.ones(200))
    columns = zip(vars(found).values(), vars(alarms).values(), strict=True)
    audit = audit_of(replace(scene, detections=Boxes(*map(np.concatenate, columns))))
    far = {
        each["image_id"]: each["suspicion"]
        for each in audit.findings
        if each["suggested_x1"] == 900
    }
    assert far.pop(0) > 3 * max(far.values(), default=0)


SLIP, HABIT = 900, 2000  # where each lies, far to the right of the scene's own boxes


def with_cases(scene, kind, left, classes, labelled=None):
    """Add a disagreement of one kind for each of `classes`, with the highest possible score."""
    images, label = np.arange(len(classes)) % len(scene.sizes), np.array(classes)
    box = np.tile([left, 900.0, 60, 60], (len(label), 1))
    box[:, 1] += 400 * (np.arange(len(label)) // len(scene.sizes))
    other = (label + 1) % scene.classes if labelled is None else np.full(len(label), labelled)
    labels = {
        "wrong-class": Boxes(images, other, box),
        "misplaced": Boxes(images, label, box + np.array([27, 0, 0, 0])),
        "spurious": Boxes(images, label, box),
    }
    if kind != "missing":
        scene = replace(scene, labels=scene.labels + labels[kind])
    if kind != "spurious":
        added = Boxes(images, label, box, np.ones(len(label)))
        scene = replace(scene, detections=scene.detections + added)
    return scene


def highest_suspicions(scene):
    """Of the slip, and of the habit. 0 is not reported."""
    findings = audit_of(scene).findings
    return [
        max(
            (e["suspicion"] for e in findings if x in (e["suggested_x1"], e["object_x1"])),
            default=0,
        )
        for x in (SLIP, HABIT)
    ]


@pytest.mark.parametrize("kind", KINDS[:4])
@pytest.mark.parametrize(
    ("detector", "classes", "habit"),
    [
        ("strong", 2, [1] * 199),
        ("strong", 2, [1] * 600),
        ("strong", 5, [1, 2, 3] * 66),
        ("raw", 5, [4] * 199),
    ],
    ids=["one class", "thrice as many", "most classes", "a rare class"],
)
@pytest.mark.heavy
def test_a_habit_in_other_classes_does_not_hide_a_slip(kind, detector, classes, habit):
    scene = simulate(np.random.default_rng(4), DETECTORS[detector], 200, classes)
    scene = with_cases(scene, kind, SLIP, [0])
    alone, _ = highest_suspicions(scene)
    slip, of_habit = highest_suspicions(with_cases(scene, kind, HABIT, habit))
    assert slip > alone / 2 > 0
    assert slip > 3 * of_habit


def test_a_habit_of_confusing_two_classes_does_not_hide_a_slip_with_a_third():
    scene = simulate(np.random.default_rng(4), DETECTORS["strong"], 200, 4)
    scene = with_cases(scene, "wrong-class", SLIP, [0], labelled=1)
    alone, _ = highest_suspicions(scene)
    slip, habit = highest_suspicions(with_cases(scene, "wrong-class", HABIT, [0] * 199, labelled=2))
    assert slip > alone / 2 > 0
    assert slip > 3 * habit


@pytest.mark.parametrize("classes", [2, 20, 300])
def test_classes_that_err_alike_are_seldom_given_a_habit(classes):
    rng = np.random.default_rng(0)
    shares = 1 / np.arange(1, classes + 1)

    def cases(count):
        severity = list(rng.random((2, count)))
        return Cases([], rng.choice(classes, count, p=shares / shares.sum()), severity)

    weights = [habit_weights(cases(3000), cases(1000), classes) for _ in range(50)]
    assert np.mean(np.array(weights) < 1) < 0.01


@pytest.mark.heavy
def test_a_habit_costs_the_findings_little_precision_or_recall():
    """The two detectors are the same but for the habit."""

    def measured(detector, seed):
        scene = simulate(np.random.default_rng(seed), DETECTORS[detector], 300, 4)
        planted = plant(np.random.default_rng(seed), scene, NOISES["only missing"])
        return benchmark.precision_and_recall(planted)

    plain, with_habit = (
        np.mean([measured(name, seed) for seed in range(6)], axis=0) for name in ("strong", "habit")
    )
    assert (with_habit > 0.9 * plain).all()


@pytest.mark.parametrize(
    ("detector", "noise", "least"),
    [("strong", "three kinds", 0.6), ("weak", "five kinds", 0.45), ("raw", "3% of objects", 0.65)],
)
@pytest.mark.heavy
def test_images_with_planted_errors_come_first(detector, noise, least):
    """A random order scores about 0.2."""
    rng = np.random.default_rng(7)
    planted = plant(rng, simulate(rng, DETECTORS[detector], 600, 12), NOISES[noise])
    audit = audit_of(planted.scene)
    assert average_precision_score(planted.is_wrong, audit.image_suspicion) >= least
    errors = set(zip(planted.images.tolist(), planted.kinds.tolist(), strict=True))
    assert sum((each["image_id"], each["kind"]) in errors for each in audit.findings[:20]) >= 15
    assert tuple(audit.counts) == KINDS


@pytest.mark.heavy
def test_planted_errors_are_found_with_a_real_detector(shared):
    scene = benchmark.read_real(shared / "data/voc-cartucho", "detection-results")
    trials = [
        plant(np.random.default_rng(seed), scene, NOISES["three kinds"]) for seed in range(10)
    ]
    figures = [
        average_precision_score(each.is_wrong, audit_of(each.scene).image_suspicion)
        for each in trials
    ]
    rng = np.random.default_rng(0)
    by_chance = [
        average_precision_score(each.is_wrong, rng.random(len(each.is_wrong)))
        for each in trials * 20
    ]
    assert np.mean(figures) >= max(0.33, 1.4 * np.mean(by_chance))


@pytest.mark.filterwarnings("error", "ignore::detmap.DetmapWarning")
@pytest.mark.parametrize("protocol", ["coco", "voc07", "openimages"])
@pytest.mark.heavy
def test_awkward_sets_give_finite_suspicions(protocol):
    for seed in range(12):
        gt, dt = random_coco(seed, objects=1 + seed**2, detections=(12 - seed) ** 2)
        gt["annotations"] *= seed % 6 != 1
        dt = [each | {"score": each["score"] * 9 - 4} for each in dt] * (seed not in (1, 5))
        audit = detmap.evaluate(gt, dt, protocol=protocol).audit()
        assert ((audit.image_suspicion >= 0) & (audit.image_suspicion <= 1)).all()
        assert json.dumps([audit.to_dict(), audit.to_coco()], allow_nan=False)
        assert "nan" not in str(audit)


def test_a_pile_of_copies_is_one_label_and_its_duplicates():
    gt, dt = tidy_set()
    gt["annotations"] += [gt["annotations"][0] | {"id": 100 + each} for each in range(300)]
    findings = detmap.evaluate(gt, dt).audit().findings
    assert {(each["kind"], each["duplicate_of"]) for each in findings} == {("duplicate", 0)}
    assert sorted(each["object_id"] for each in findings) == list(range(100, 400))
