"""CityPersons' miss rates against a slow scorer, and the gates that know that lower is better."""

import json
import math

import numpy as np
import pytest

import detmap
from tests.support.people import pedestrians

RATES = (0.01, 0.0178, 0.0316, 0.0562, 0.1, 0.1778, 0.3162, 0.5623, 1)
SETUPS = {
    "MR_reasonable": (50, math.inf, 0.65, 1),
    "MR_reasonable_small": (50, 75, 0.65, 1),
    "MR_heavy": (50, math.inf, 0.2, 0.65),
    "MR_all": (20, math.inf, 0.2, 1),
}


def evaluate(gt, dt, **options):
    return detmap.evaluate(gt, dt, protocol="citypersons", **options)


def shared_area(box, other):
    return math.prod(
        max(min(box[at] + box[at + 2], other[at] + other[at + 2]) - max(box[at], other[at]), 0)
        for at in (0, 1)
    )


def slow_miss_rate(gt, dt, low, high, least_seen, most_seen):
    outcomes, count = [], 0
    for image in gt["images"]:
        objects, results = (
            [each for each in side if (each["image_id"], each["category_id"]) == (image["id"], 1)]
            for side in (gt["annotations"], dt)
        )
        free, ignored = [], []
        for each in objects:
            fits = low <= each["height"] <= high and least_seen <= each["vis_ratio"] <= most_seen
            (free if fits and not each["ignore"] else ignored).append(each["bbox"])
        count += len(free)
        for result in sorted(results, key=lambda each: -each["score"])[:1000]:
            box, area = result["bbox"], result["bbox"][2] * result["bbox"][3]
            if not low / 1.25 <= box[3] < high * 1.25:
                continue
            shares = [(shared_area(box, each), each[2] * each[3]) for each in free]
            ious = [(both / (area + own - both), at) for at, (both, own) in enumerate(shares)]
            if ious and max(ious)[0] >= 0.5:
                free.pop(max(ious)[1])
                outcomes.append((result["score"], True))
            elif all(shared_area(box, each) / area < 0.5 for each in ignored):
                outcomes.append((result["score"], False))
    is_true = np.array([hit for _, hit in sorted(outcomes, key=lambda each: -each[0])])
    recall, rates = is_true.cumsum() / count, (~is_true).cumsum() / len(gt["images"])
    points = [max(np.flatnonzero(rates <= rate), default=-1) for rate in RATES]
    return math.prod(1 - recall[point] for point in points) ** (1 / len(RATES))


@pytest.mark.parametrize("seed", range(8))
def test_figures_are_the_slow_scorers(seed):
    gt, dt = pedestrians(seed)
    if seed % 2:  # short boxes use up most of an image's cap, before they are left out
        image = dt[0]["image_id"]
        dt += [{"image_id": image, "category_id": 1, "bbox": [0, 0, 2, 2], "score": 0.99}] * 999
    summary = evaluate(gt, dt).summary
    expected = {name: slow_miss_rate(gt, dt, *setup) for name, setup in SETUPS.items()}
    assert {name: summary[name] for name in SETUPS} == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("images", [99, 100])
def test_a_leading_false_positive_wraps_round_under_a_hundred_images(images):
    gt, dt = pedestrians(0, images)
    dt.append({"image_id": 1, "category_id": 1, "bbox": [900, 900, 30, 60], "score": 1})
    result = evaluate(gt, dt)
    expected = slow_miss_rate(gt, dt, *SETUPS["MR_reasonable"])
    assert result.summary["MR_reasonable"] == pytest.approx(expected, abs=1e-12)
    assert ("miss-rate-too-low" in dict(result.warnings)) == (images < 100)


def test_no_detections_miss_everyone():
    assert evaluate(pedestrians(0)[0], []).summary == dict.fromkeys(SETUPS, 1) | {"AP": 0}


def test_labels_without_its_keys_are_refused_and_another_protocol_gets_a_hint():
    gt, dt = pedestrians(0)
    assert "looks-like-citypersons" in dict(detmap.evaluate(gt, dt).warnings)
    assert "looks-like-citypersons" not in dict(evaluate(gt, dt).warnings)
    for each in gt["annotations"]:
        del each["vis_ratio"]
    with pytest.raises(detmap.InputError, match='"vis_ratio" is missing'):
        evaluate(gt, dt)


@pytest.fixture(scope="module")
def models():
    gt, dt = pedestrians(3, 200)
    return gt, dt, dt[::2]


@pytest.mark.heavy
def test_comparisons_gates_and_rankings_take_the_lower_miss_rate(models):
    gt, good, bad = models
    options = {"protocol": "citypersons", "resamples": 40}
    a, b = (evaluate(gt, dt).summary["MR_reasonable"] for dt in (good, bad))
    worse, better = (detmap.compare(gt, *pair, **options) for pair in ((good, bad), (bad, good)))
    assert (worse.figure, worse.overall.verdict) == ("MR_reasonable", "worse")
    assert better.overall.verdict == better.per_class["pedestrian"].verdict == "better"
    assert (worse.a.value, worse.b.value, worse.difference.value) == pytest.approx((a, b, b - a))
    assert 0 < worse.difference.low < b - a < worse.difference.high
    assert worse.a.low < a < worse.a.high
    for limit in (0.01, "MR_reasonable=0.01", "MR_heavy=0.01", "AP=0.01", "*.MR_all=0.01"):
        assert (worse.passes(limit), better.passes(limit)) == (False, True), limit
    first, second = detmap.rank(gt, {"bad": bad, "good": good}, **options).models
    assert (first.name, second.verdict) == ("good", "worse")
    assert (first.map, second.difference.value) == pytest.approx((a, b - a))


def test_a_bare_upper_limit_is_for_the_miss_rate(models, cli, tmp_path):
    paths = [tmp_path / name for name in ("gt.json", "dt.json")]
    for path, document in zip(paths, models, strict=False):
        path.write_text(json.dumps(document))
    result = evaluate(*paths)
    for change, status in ((0.001, 0), (-0.001, 1)):
        limit = result.summary["MR_reasonable"] + change
        run = cli("eval", *paths, "--protocol", "citypersons", "--fail-over", limit)
        assert run.status == status
    for limit in (0.1, "MR_heavy=0.1"):
        run = cli("eval", *paths, "--protocol", "citypersons", "--fail-under", limit)
        assert (run.status, "--fail-over" in run.err) == (2, True)
    result.save(tmp_path / "result.npz")
    assert detmap.Result.load(tmp_path / "result.npz").to_dict() == result.to_dict()


def test_the_report_names_the_figure_of_its_intervals(models, tmp_path):
    a, b = (evaluate(models[0], dt) for dt in models[1:])
    a.report(tmp_path / "report.html", other=b)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "MR_reasonable (lower is better)" in page
    assert "B is worse than A." in page


@pytest.mark.heavy
@pytest.mark.parametrize(("images", "found"), [(120, 0.9), (120, 0.99), (400, 0.6)])
def test_intervals_cover_the_expected_miss_rate(images, found):
    intervals = [
        evaluate(*pedestrians(seed, images, found)).intervals(resamples=100).map
        for seed in range(200)
    ]
    values, lows, highs = np.transpose(intervals)
    assert np.mean((lows <= values.mean()) & (values.mean() <= highs)) >= 0.91
