import json

import numpy as np
import pytest
from scipy import stats

import detmap
from detmap import rates
from detmap.analysis.at_iou import MatchesAtIou
from detmap.analysis.intervals.estimates import t_quantile
from detmap.analysis.intervals.jackknife import Splits
from detmap.analysis.intervals.resampling import SubsetScorer, ranked_rows
from detmap.analysis.units import Units
from detmap.api.result import evaluation_of
from tests.support.oracles import random_coco, run_pycocotools


def rebuilt(gt, results, copies):
    """The set written out afresh, with only the images that have a copy."""
    images, annotations, detections = [], [], []
    for image, count in zip(sorted(each["id"] for each in gt["images"]), copies, strict=True):
        for _ in range(int(count)):
            new = {"image_id": len(images)}
            images.append({"id": len(images)})
            annotations += [each | new for each in gt["annotations"] if each["image_id"] == image]
            detections += [each | new for each in results if each["image_id"] == image]
    annotations = [each | {"id": number} for number, each in enumerate(annotations, 1)]
    return gt | {"images": images, "annotations": annotations}, detections


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"max_dets": [1, 2, 3]},
        {"iou": np.linspace(0.1, 0.9, 20)},
        {"protocol": "voc07"},
        {"protocol": "voc12"},
        {"protocol": "ultralytics-8.0"},
    ],
)
@pytest.mark.heavy
def test_a_resample_equals_rebuilding_the_set_and_scoring_afresh(options):
    for seed in range(4):
        gt, results = random_coco(seed, images=8, objects=30 if seed % 3 else 400)
        results.sort(key=lambda each: each["image_id"])  # as rebuilt: VOC ranks ties by line
        scoring = evaluation_of(detmap.evaluate(gt, results, **options)).scoring
        resampler = SubsetScorer(scoring, ranked_rows(scoring), scoring.protocol)
        for kept in (np.random.default_rng(seed).random((2, 8)) < 0.7)[[0, 1, 0]]:  # 0 is cached
            afresh = detmap.evaluate(*rebuilt(gt, results, kept), **options)
            expected = np.array([row["AP"] for row in afresh.per_class.values()])
            np.testing.assert_allclose(
                resampler.class_ap(kept), expected[scoring.ranking.objects[0] > 0], 0, 1e-14
            )


@pytest.mark.parametrize("tail", [0.1, 0.025, 0.005])
def test_t_quantiles(tail):
    freedom = np.array([3, 4, 9, 30, 1000])
    np.testing.assert_allclose(t_quantile(tail, freedom), stats.t.isf(tail, freedom), rtol=0.01)


def test_the_intervals_follow_from_pycocotools_on_rebuilt_sets():
    gt, a = random_coco(0, images=16, classes=1, objects=90)
    b = [each | {"score": 1 - each["score"]} for each in a]
    found = detmap.compare(gt, a, b, resamples=8, level=0.8, seed=5)
    splitter = Splits(evaluation_of(detmap.evaluate(gt, a)).scoring, Units())
    kept = [splitter.groups(5, split) != group for split in range(2) for group in range(4)]
    maps = np.array(
        [[run_pycocotools(*rebuilt(gt, dt, each)).stats[0] for each in kept] for dt in (a, b)]
    ).reshape(2, 2, 4)
    images = found.overall.images
    t = stats.t.isf(0.1, 1 / (1 / (images - 1) + 1 / 6))

    def margin(resampled, surprise):
        return t * np.sqrt(3 * resampled.var(axis=1).mean() + (surprise / images) ** 2)

    value = found.a.value
    assert found.a.high == pytest.approx(value + margin(maps[0], 1 - value), abs=1e-4)
    value = found.difference.value
    corrected = value - ((maps[1] - maps[0]).mean() - value) / ((4 / 3) ** (1 / 3) - 1)
    reach = margin(maps[1] - maps[0], value)
    expected = (min(value, corrected) - reach, max(value, corrected) + reach)
    assert found.difference[1:] == pytest.approx(expected, abs=1e-4)
    reach = margin(maps[1] - maps[0], np.hypot(value, max(found.a.value, found.b.value)))
    expected = (min(value, corrected) - reach, max(value, corrected) + reach)
    assert next(iter(found.per_class.values())).difference[1:] == pytest.approx(expected, abs=1e-4)
    assert found.a == detmap.evaluate(gt, a).intervals(resamples=8, level=0.8, seed=5).map
    assert found == detmap.compare(gt, a, b, resamples=8, level=0.8, seed=5, threads=1)
    assert found != detmap.compare(gt, a, b, resamples=8, level=0.8, seed=6)


def test_enclosure_is_that_of_each_class_exact_curves():
    seen = set()
    for seed in range(6):
        gt, a = random_coco(seed, classes=12, objects=60)
        b = [each | {"score": round(each["score"], 1)} for each in a[seed % 2 * 10 :]]
        curves = []
        for dt in (a, b):
            at_iou = MatchesAtIou(evaluation_of(detmap.evaluate(gt, dt)).scoring)
            sweeps = [
                rates.sweep(at_iou.scores[span], at_iou.is_tp[span], at_iou.objects[label])
                for label, span in at_iou.classes()
            ]
            curves.append([(each.recall, each.precision) for each in sweeps])
        words = {(1, 1): "equal", (1, 0): "a", (0, 1): "b", (0, 0): "neither"}
        expected = [
            words[rates.encloses(x, y), rates.encloses(y, x)] for x, y in zip(*curves, strict=True)
        ]
        found = detmap.compare(gt, a, b, resamples=2).per_class.values()
        assert [each.encloses for each in found] == expected
        seen |= set(expected)
    assert len(seen) >= 3


def scene(images_per_class, found):
    """Class `c` has an object in its first `images_per_class[c]` images; `found(c, image)`."""
    gt, dt = [], []
    for image in range(max(images_per_class.values())):
        labels = [name for name, count in images_per_class.items() if image < count]
        gt.append({"boxes": [[0, 0, 9, 9]] * len(labels), "labels": labels})
        labels = [name for name in labels if found(name, image)]
        dt.append(
            {
                "boxes": [[0, 0, 9, 9]] * len(labels),
                "labels": labels,
                "scores": [0.9 - image / 50] * len(labels),
            }
        )
    return gt, dt


def test_a_rare_class_has_no_bounds_and_no_verdict_and_says_why():
    counts = {"common": 40, "ten": 10, "nine": 9, "one": 1}
    gt, a = scene(counts, lambda name, image: True)
    _, b = scene(counts, lambda name, image: name in ("common", "ten") or image == 5)
    found = detmap.compare(gt, a, b, resamples=40)
    rows = {row["name"]: row for row in found.to_dict()["per_class"]}
    assert rows["one"]["difference"] == {"value": pytest.approx(-1), "low": None, "high": None}
    assert (rows["nine"]["verdict"], rows["nine"]["images"], rows["nine"]["a"]["low"]) == (
        "unclear",
        9,
        None,
    )
    assert "too few images" in rows["one"]["reason"] and rows["ten"]["reason"] is None
    assert rows["ten"]["a"]["low"] < 0.8  # ten out of ten is not certainty
    assert found.without_rare_classes.difference == (0, 0, 0)
    assert "Without them, B - A is +0.000" in dict(found.warnings)["rare-classes"]
    assert " - " not in str(found).replace("B - A", "")
    with pytest.raises(detmap.InputError, match="rare"):
        detmap.compare(gt, a, b, resamples=4, strict=True)
    assert "rare-classes" not in dict(
        detmap.compare(gt, a, b, resamples=4, allow="rare-classes").warnings
    )

    intervals = detmap.evaluate(gt, b).intervals(resamples=40)
    assert intervals.without_rare_classes.value == pytest.approx(1)
    assert "Without them the mAP is 1.000" in dict(intervals.warnings)["rare-classes"]
    assert not detmap.evaluate(gt, b, only_classes="common,ten").intervals(resamples=4).warnings


@pytest.mark.parametrize("images", [0, 1, 4])
@pytest.mark.heavy
def test_a_handful_of_images_gives_no_verdict(images):
    gt, a = scene({"thing": images}, lambda name, image: True)
    gt, a = [*gt, {"labels": []}], [*a, {"labels": []}]
    found = detmap.compare(gt, a, [{"labels": []}] * len(gt))
    assert (found.overall.verdict, found.to_dict()["difference"]["low"]) == ("unclear", None)
    assert "has too few" in " ".join(str(found).split())
    assert "No intervals" in str(detmap.evaluate(gt, a).intervals())


def test_classes_that_a_model_never_predicts_are_named_with_the_figure_without_them():
    counts = {"cat": 30, "dog": 30, "emu": 30}
    gt, a = scene(counts, lambda name, image: image % 3 > 0)
    _, b = scene(counts, lambda name, image: name == "cat")
    found = detmap.compare(gt, a, b, resamples=40)
    assert found.unpredicted_classes == {"a": [], "b": ["dog", "emu"]}
    assert found.without_unpredicted_classes.difference.value == pytest.approx(1 / 3, abs=0.01)
    assert (found.overall.verdict, found.without_unpredicted_classes.verdict) == ("worse", "better")
    assert "B never predicts 2 of 3 classes: 'dog', 'emu'" in str(found)
    assert "B is better than A" in dict(found.warnings)["classes-never-predicted"]


def test_a_model_against_itself_differs_by_nothing(sample):
    found = detmap.compare(sample / "gt.json", *[sample / "dt.json"] * 2, resamples=20)
    assert found.difference == (0, 0, 0)
    assert (found.overall.verdict, found.overall.encloses) == ("unclear", "equal")


def test_names_stay_text_in_markdown():
    gt = [{"boxes": [[0, 0, 9, 9]] * 2, "labels": ["<b>|[x](y)\n", "a lone class has no row"]}]
    dt = [gt[0] | {"scores": [0.5] * 2}]
    assert r"| \<b\>\|\[x\](y)\\n | 1 |" in detmap.compare(gt, dt, dt, resamples=2).to_markdown()


def test_eval_ci(cli, sample):
    run = cli("eval", sample / "gt.json", sample / "dt.json", "--ci", "--resamples=50", "--json")
    assert (
        run.json["ci"]["low"] < run.json["map"] == run.json["ci"]["value"] < run.json["ci"]["high"]
    )
    assert cli("eval", sample / "gt.json", sample / "dt.json", "--ci", "--level=95").status == 2


def streamed(found, order, image_ids=None):
    """One object per image, each of its own size. The images in `found` have it detected."""
    evaluator = detmap.Evaluator()
    targets = [{"boxes": [[0, 0, 10 + image, 10]], "labels": [1]} for image in order]
    predictions = [
        target | {"scores": [0.5 + image / 100]} if image in found else {"labels": []}
        for image, target in zip(order, targets, strict=True)
    ]
    evaluator.update(predictions, targets, image_ids=image_ids)
    return evaluator.compute(), targets, predictions


def test_two_results_compare_as_their_inputs_do():
    forwards, backwards = list(range(8)), list(range(8))[::-1]
    a, targets, of_a = streamed({0, 1, 2}, forwards, forwards)
    _, _, of_b = streamed({1, 2, 3, 4, 5}, forwards)
    b, _, _ = streamed({1, 2, 3, 4, 5}, backwards, backwards)
    expected = detmap.compare(targets, of_a, of_b, resamples=20, seed=3)
    found = a.compare(b, resamples=np.int64(20), seed=np.int64(3))
    assert json.dumps(found.to_dict()) == json.dumps(expected.to_dict())
    assert found.difference.value == b.map - a.map > 0


def test_results_whose_images_do_not_pair_up_are_refused():
    a, b = (streamed({0}, order)[0] for order in ([0, 1, 2], [2, 0, 1]))
    with pytest.raises(detmap.InputError, match="same ids or else in the same order"):
        a.compare(b)
    with pytest.raises(detmap.InputError, match="other must be a Result"):
        a.compare("b.json")


def test_markdown_names_the_models_and_has_the_gate_and_the_warnings(cli, sample, tmp_path):
    gt, dt, poor = sample / "gt.json", sample / "dt.json", tmp_path / "poor.json"
    results = json.loads(dt.read_text())
    poor.write_text(json.dumps([each for each in results if each["category_id"] > 2]))
    run = cli("compare", gt, dt, "--markdown", poor, "--fail-if-drop=0.01", "--resamples=20")
    assert run.status == 1 and run.out.startswith("Gate failed: B's mAP is lower by")
    assert "poor.json" in run.out and "- classes-never-predicted: B: " in run.out
    assert cli("compare", gt, dt, dt, "--markdown", "--fail-if-drop=0").out.startswith(
        "Gate passed"
    )


def test_slices_are_compared_as_their_images_alone_would_be(cli, sample):
    paths = [sample / f"{name}.json" for name in ("gt", "dt", "dt_b")]
    images = json.loads(paths[0].read_text())["images"]
    night = [image["id"] for image in images if image["lighting"] == "night"]
    found = detmap.compare(*paths, by="lighting", resamples=20).by["lighting"]
    alone, widened = (
        detmap.compare(*paths, only_images=night, resamples=20, level=level).overall
        for level in (0.95, 0.975)  # the two slices share the 5%
    )
    assert found["night"] == alone._replace(difference=widened.difference)
    rows = cli("compare", *paths, "--by=lighting", "--resamples=20", "--json").json["by"][
        "lighting"
    ]
    assert [row["difference"]["value"] for row in rows] == [
        c.difference.value for c in found.values()
    ]


def test_changes_and_saved_results(cli, sample, tmp_path):
    gt, *models = (sample / f"{name}.json" for name in ("gt", "dt", "dt_b"))
    results, saved = (
        [detmap.evaluate(gt, each) for each in models],
        [tmp_path / "a.npz", tmp_path / "b.npz"],
    )
    for result, path in zip(results, saved, strict=True):
        result.save(path)
    flags = ["--confidence=0.5", "--resamples=20", "--json"]
    direct = cli("compare", gt, *models, *flags, "--changes", tmp_path / "changes.csv").json
    counts = direct["changes"]["counts"]
    a, b = (result.thresholds(confidence=0.5).overall for result in results)
    assert counts["gained"] - counts["lost"] == b.tp - a.tp
    assert len((tmp_path / "changes.csv").read_text().splitlines()) == 1 + sum(counts.values())
    for inputs in (saved, [gt, *saved], [gt, saved[0], models[1]]):
        assert cli("compare", *inputs, *flags).json | {"names": 0} == direct | {"names": 0}
    assert "GT A B" in cli("compare", gt, models[0]).err


def move(each):
    each["bbox"][0] += 3


def reshape(each):
    each["segmentation"] = [[0, 0, 9, 0, 9, 8]]


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (move, "boxes"),
        (reshape, "shapes"),
        (lambda each: each.update(iscrowd=1), "flags"),
        (lambda each: each.update(area=2000), "areas"),
        (lambda each: each.update(category_id=2), "classes"),
        (lambda each: each.update(image_id=2), "number of objects"),
    ],
)
def test_ground_truth_that_differs_is_refused(edit, words):
    shape = {"segmentation": [[0, 0, 9, 0, 9, 9]], "area": 40, "iscrowd": 0}
    objects = [
        {
            "id": 1 + n,
            "image_id": 1 + n % 2,
            "category_id": 1 + n // 4,
            "bbox": [n, 0, 9, 9],
            **shape,
        }
        for n in range(8)
    ]
    images = [{"id": n, "width": 30, "height": 30} for n in (1, 2)]
    gt = {"images": images, "categories": [{"id": 1}, {"id": 2}], "annotations": objects}
    a = detmap.evaluate(gt, [], iou_type="segm")
    reordered = detmap.evaluate(gt | {"annotations": objects[::-1]}, [], iou_type="segm")
    assert a.compare(reordered, resamples=2).difference.value == 0
    edit(objects[0])
    b = detmap.evaluate(gt, [], iou_type="segm")
    with pytest.raises(
        detmap.InputError, match=f"different ground truth: they differ in .*{words}"
    ):
        a.compare(b)
    with pytest.raises(detmap.InputError, match="different ground truth"):
        detmap.compare(None, a, b)


def test_the_same_boxes_in_another_format_are_the_same_ground_truth():
    xywh = np.random.default_rng(0).uniform(1, 900, (50, 4))
    xyxy = np.hstack([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]]).astype(np.float32)
    a, b = (
        detmap.evaluate([{"boxes": boxes, "labels": [1] * 50}], [{"labels": []}], gt_boxes=layout)
        for boxes, layout in ((xywh, "xywh"), (xyxy, "xyxy"))
    )
    assert a.compare(b, resamples=2).difference.value == 0
