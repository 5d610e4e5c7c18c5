import json

import numpy as np
import pytest

import detmap
from detmap.analysis.bootstrap import Bootstrap
from detmap.analysis.resampling import Resampler
from tests.support.oracles import random_coco, run_pycocotools


def rebuilt(gt, results, copies):
    """The resampled set written out in full, each copy of an image under an id of its own."""
    images, annotations, detections = [], [], []
    for image, count in zip(sorted(each["id"] for each in gt["images"]), copies, strict=True):
        for _ in range(count):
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
def test_a_resample_equals_rebuilding_the_set_and_scoring_afresh(options):
    for seed in range(12):
        gt, results = random_coco(seed, images=5, objects=30 if seed % 3 else 400)
        results.sort(key=lambda each: each["image_id"])  # as rebuilt: VOC ranks ties by line
        copies = Bootstrap().copies(seed, 5)
        afresh = detmap.evaluate(*rebuilt(gt, results, copies), **options)
        resampled = Resampler(detmap.evaluate(gt, results, **options)._evaluation.scoring).class_ap(
            copies
        )
        expected = [row["AP"] for row in afresh.per_class.values()]
        np.testing.assert_allclose(resampled, expected, rtol=0, atol=1e-14)


@pytest.mark.filterwarnings("ignore:All-NaN")
def test_intervals_leave_out_the_resamples_that_lack_the_class(monkeypatch):
    monkeypatch.setattr("detmap.analysis.bootstrap.DRAWS_AT_ONCE", 200)
    rng = np.random.default_rng(0)
    draws = np.where(rng.random((20, 50)) < np.linspace(0, 1, 50), np.nan, rng.random((20, 50)))
    found = np.array(Bootstrap(level=0.5).intervals(np.zeros(50), draws))
    np.testing.assert_array_equal(found.T[1:], np.nanquantile(draws, [0.25, 0.75], axis=0))


def test_the_interval_is_the_percentiles_of_pycocotools_on_rebuilt_sets():
    gt, a = random_coco(0, classes=2, objects=80)
    b = [each | {"score": 1 - each["score"]} for each in a]
    draws = [Bootstrap(seed=5).copies(index, 6) for index in range(12)]
    maps = np.array(
        [[run_pycocotools(*rebuilt(gt, dt, each)).stats[0] for each in draws] for dt in (a, b)]
    )
    found = detmap.compare(gt, a, b, resamples=12, level=0.8, seed=5)
    assert found.a[1:] == pytest.approx(np.quantile(maps[0], [0.1, 0.9]))
    assert found.difference[1:] == pytest.approx(np.quantile(maps[1] - maps[0], [0.1, 0.9]))
    assert found.a == detmap.evaluate(gt, a).intervals(resamples=12, level=0.8, seed=5).map
    assert found == detmap.compare(gt, a, b, resamples=12, level=0.8, seed=5, threads=1)


def test_a_model_against_itself_differs_by_nothing(sample):
    found = detmap.compare(sample / "gt.json", *[sample / "dt.json"] * 2, resamples=20)
    assert found.difference == (0, 0, 0)
    assert (found.overall.verdict, found.overall.encloses) == ("unclear", "equal")


def test_the_gate_needs_both_a_drop_and_an_interval_without_zero(cli, sample, tmp_path):
    gt, dt = sample / "gt.json", sample / "dt.json"
    results = json.loads(dt.read_text())
    halved, one_image_lost = tmp_path / "halved.json", tmp_path / "lost.json"
    halved.write_text(json.dumps([each for each in results if each["score"] < 0.6]))
    lost = results[0]["image_id"]
    one_image_lost.write_text(json.dumps([each for each in results if each["image_id"] != lost]))

    def gate(candidate, drop):
        return cli(
            "compare", gt, dt, candidate, "--fail-if-drop", drop, "--resamples=200", "--json"
        )

    assert gate(halved, 0.005).status == 1
    assert gate(halved, 0.005).json["encloses"] == "a"
    assert gate(halved, 0.9).status == 0
    unclear = gate(one_image_lost, 0)
    assert unclear.json["difference"]["value"] < 0 <= unclear.json["difference"]["high"]
    assert unclear.status == 0


def test_names_stay_text_in_markdown():
    gt = [{"boxes": [[0, 0, 9, 9]], "labels": ["<b>|[x](y)\n"]}]
    dt = [gt[0] | {"scores": [0.5]}]
    assert (
        r"| \<b\>\|\[x\]\(y\)\\n | 1.000 |" in detmap.compare(gt, dt, dt, resamples=2).to_markdown()
    )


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
