"""The gates of `compare` and `eval`: their outcomes, and the figures that they can name."""

import functools
import json
import math

import numpy as np
import pytest
from scipy import stats

import detmap
from detmap.analysis.compare.pair import left_out_interval
from detmap.analysis.limits import parse_limits
from tests.conftest import ROOT
from tests.support.clips import coco, detections, photos

GT, WORSE, BETTER = (ROOT / "fixtures" / "sample" / f"{n}.json" for n in ("gt", "dt", "dt_b"))


@pytest.fixture
def candidate(tmp_path):
    """Write the better model's detections, as a function edits each. None drops one."""

    def write(edit):
        edited = filter(None, map(edit, json.loads(BETTER.read_text())))
        (tmp_path / "b.json").write_text(json.dumps([*edited]))
        return tmp_path / "b.json"

    return write


def one_image_lost(each):
    return None if each["image_id"] == 1 else each


@pytest.mark.parametrize(
    ("edit", "flags", "outcome", "status", "words"),
    [
        (one_image_lost, "0.1", "passed", 0, "cannot rule out a drop of up to 0.0"),
        (one_image_lost, "0.005", "inconclusive", 3, "images would decide"),
        (one_image_lost, "0.005 --allow inconclusive", "inconclusive", 0, "which is allowed"),
        (one_image_lost, "0.03 --prove", "inconclusive", 3, "images would decide"),
        (one_image_lost, "0.2 --prove", "passed", 0, "within the 0.2 allowed"),
        (lambda each: each, "0 --prove", "passed", 0, "is the same"),
        (lambda each: each["score"] < 0.7 and each, "0.005", "failed", 1, "more than chance"),
        (lambda each: each["score"] < 0.7 and each, "0 --allow inconclusive", "failed", 1, "0 is"),
        (lambda each: None, "0.005 --only-images 1,2,3", "inconclusive", 3, "too little data"),
        (lambda each: each, "0.5 --only-images 1,2,3 --prove", "inconclusive", 3, "too little"),
    ],
)
@pytest.mark.heavy
def test_the_outcome_is_on_screen_in_markdown_and_in_json(
    edit, flags, outcome, status, words, candidate, cli
):
    command = ["compare", GT, BETTER, candidate(edit), "--resamples=100", "--fail-if-drop"]
    screen, page, data = (
        cli(*command, *flags.split(), *more) for more in ([], ["--markdown"], ["--json"])
    )
    assert screen.status == page.status == data.status == status
    assert f"Gate {outcome}" in screen.out and words in " ".join(screen.out.split())
    assert page.out.startswith(f"Gate {outcome}")
    assert (data.json["gate"]["outcome"], data.json["gate"]["passed"]) == (outcome, status == 0)
    assert data.json["gate"]["allowed_drop"] == float(flags.split()[0])


@pytest.mark.parametrize("images", [1, 3, 6, 12, 40])
def test_less_data_never_passes_a_measured_drop(images):
    found = detmap.compare(GT, BETTER, WORSE, only_images=range(41 - images, 41), resamples=40)
    drop = -found.difference.value
    assert found.passes(abs(drop) / 2) == (drop <= 0) and found.passes(abs(drop))


@functools.cache
def comparison():
    return detmap.compare(GT, BETTER, WORSE, by="lighting", resamples=40)


def check_of(name, found=None):
    (check,) = (found or comparison())._gate({name: 0.01}, prove=False).checks
    return check


NIGHT = [each["id"] for each in json.loads(GT.read_text())["images"] if each["lighting"] == "night"]


@pytest.mark.parametrize("figure", ["AP", "AP50", "AP75", "APs", "APm", "AR1", "ARm"])
@pytest.mark.parametrize(
    ("scope", "options"),
    [("", {}), ("tree.", {"only_classes": "tree"}), ("night.", {"only_images": NIGHT})],
)
@pytest.mark.heavy
def test_a_named_figure_is_that_of_scoring_only_its_class_or_slice(scope, options, figure):
    check = check_of(scope + figure.lower())
    expected = [detmap.evaluate(GT, dt, **options).summary[figure] for dt in (BETTER, WORSE)]
    assert [check.a, check.b] == pytest.approx(expected, abs=1e-12)
    assert check.drop == pytest.approx(expected[0] - expected[1], abs=1e-12)
    assert not check.possible_drop < check.drop


def test_a_narrower_ap_has_the_interval_of_comparing_at_that_overlap():
    expected = detmap.compare(GT, BETTER, WORSE, iou=0.75, resamples=40).difference
    assert check_of("AP75").difference == pytest.approx(expected)


def test_a_star_stands_for_every_class_or_value():
    gate = comparison()._gate("*.AP=0.1,lighting=*.AP50=0.5", prove=False)
    names = [f"{name}.AP" for name in comparison().per_class]
    assert [each.name for each in gate.checks] == [
        *names,
        "lighting=day.AP50",
        "lighting=night.AP50",
    ]
    assert gate.outcome == "inconclusive"
    assert [each.name for each in gate.checks if each.outcome != "passed"] == ["balloon.AP"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--fail-if-drop=5", "from 0 to 1"),
        ("--fail-if-drop=AP=x", "from 0 to 1"),
        ("--fail-if-drop=APx=0.1", "no figure 'APx'"),
        ("--fail-if-drop=bus.AP=0.1", "no class 'bus'"),
        ("--fail-if-drop=lighting=dusk.AP=0.1", "nor such a slice"),
        ("--fail-if-drop=weather=rain.AP=0.1", "no image has the attribute 'weather'"),
        ("--prove", "--fail-if-drop"),
    ],
)
def test_a_bad_limit_is_refused(flags, cause, cli):
    run = cli("compare", GT, BETTER, WORSE, "--resamples=4", flags)
    assert run.status == 2 and cause in run.err


def test_scaled_scores_keep_the_map_and_lose_the_recall_at_the_old_threshold(
    candidate, cli, tmp_path
):
    saved, scaled = (
        tmp_path / "thresholds.json",
        candidate(lambda e: e | {"score": 0.75 * e["score"]}),
    )
    detmap.evaluate(GT, BETTER).thresholds(confidence=0.76).save(saved)
    command = ["compare", GT, BETTER, scaled, "--resamples=20"]
    plain = cli(*command, "--json").json
    assert plain["difference"]["value"] == 0
    assert plain["at_threshold"]["recall"]["verdict"] == "worse"
    run = cli(*command, "--thresholds", saved, "--fail-if-drop=0.005,recall=0.05", "--json")
    recall = run.json["at_threshold"]["recall"]
    assert recall["a"] > 0.4 and recall["b"] == 0 and run.status == 1
    assert [each["outcome"] for each in run.json["gate"]["checks"]] == ["passed", "failed"]
    assert "[scores-shifted]" in run.err and "to 0.000 for B" in run.err
    assert "scores-shifted" not in dict(comparison().warnings)


def test_a_pooled_rate_is_also_checked_at_the_classes_own_thresholds(candidate):
    per_class = [{"name": "tree", "threshold": 0.7}]
    saved = {"format_version": 1, "overall": {"threshold": 0.4}, "per_class": per_class}
    capped = candidate(lambda each: each | {"score": min(each["score"], 0.6)})
    one, own = detmap.compare(
        GT, BETTER, capped, thresholds=saved, resamples=4, fail_if_drop="recall=0.02"
    ).gate.checks
    expected = [
        detmap.evaluate(GT, dt).thresholds(saved=saved).combined.recall for dt in (BETTER, capped)
    ]
    assert (one.outcome, own.outcome, [own.a, own.b]) == ("passed", "failed", expected)
    with pytest.raises(detmap.InputError, match="has no threshold"):
        detmap.compare(
            GT, BETTER, capped, thresholds=saved | {"overall": {"threshold": None}}, resamples=4
        )


@pytest.mark.heavy
def test_the_gate_takes_the_figures_that_eval_adds():
    a = detmap.evaluate(GT, BETTER)
    assert (
        check_of("FROC").a == a.froc().mean_sensitivity
        and check_of("F1").a == a.thresholds().overall.f
    )
    assert check_of("tree.oLRP").a == a.lrp().per_class["tree"].olrp < check_of("tree.oLRP").b


def test_a_class_s_name_may_hold_a_number_and_a_comma():
    assert parse_limits("0.1,type 1, red.AP=0.2", "") == [("AP", 0.1), ("type 1, red.AP", 0.2)]


@pytest.mark.heavy
def test_a_rate_s_interval_is_that_of_leaving_out_each_image():
    found, everything = comparison().at_threshold, set(range(1, 41))

    def rates(images):
        points = [
            detmap.evaluate(GT, dt, only_images=images)
            .thresholds(confidence=found.threshold)
            .overall
            for dt in (BETTER, WORSE)
        ]
        return np.array([[getattr(point, name) for name in found.rates] for point in points])

    np.testing.assert_allclose([each[:2] for each in found.rates.values()], rates(everything).T)
    moves = [np.diff(rates(everything - {image}), axis=0)[0] for image in everything]
    margins = [each.difference.high - each.difference.value for each in found.rates.values()]
    own = detmap.evaluate(GT, BETTER).thresholds(confidence=found.threshold).overall
    kept, objects = own.tp + own.fp, own.tp + own.fn
    one_mistake = np.array([1 / kept, 1 / objects, 2 / (kept + objects), 1 / 40])
    sizes = np.bincount([each["image_id"] for each in json.loads(GT.read_text())["annotations"]])
    freedom = sizes.sum() ** 2 / np.sum(sizes**2) - 1
    error = np.sqrt(39 * np.var(moves, axis=0) + 2 * one_mistake**2)
    np.testing.assert_allclose(margins, stats.t.isf(0.025, freedom) * error, rtol=0.01)


@pytest.mark.parametrize(
    ("units", "objects", "unevenness", "lost", "gained", "likeness"),
    [
        (40, 5, 0.3, 0.01, 0, 1000),  # an exported model that loses two objects, or by chance none
        (500, 7, 0.5, 0.001, 0, 1000),
        (40, 5, 0.3, 0.02, 0, 5),  # the losses gather in a few images
        (25, 300, 1.5, 0.1, 0.05, 10),  # very uneven videos
    ],
)
@pytest.mark.heavy
def test_the_interval_of_a_change_in_recall_covers_it(
    units, objects, unevenness, lost, gained, likeness
):
    rng, covered = np.random.default_rng(1), []
    for _ in range(2000):
        sizes = 1 + rng.poisson(objects * rng.lognormal(-(unevenness**2) / 2, unevenness, units))
        gains, losses = (
            rng.binomial(sizes, rng.beta(p * likeness, (1 - p) * likeness, units) if p else 0)
            for p in (gained, lost)
        )
        change, total = gains - losses, sizes.sum()
        without = (change.sum() - change) / (total - sizes)
        found = left_out_interval(change.sum() / total, without, sizes, 0.95, 1 / total)
        covered.append(found.low <= gained - lost <= found.high)
    assert np.mean(covered) > 0.9


def test_counts_that_agree_on_a_small_set_prove_no_tight_limit():
    shifted = [each | {"score": each["score"] + 1e-9} for each in json.loads(BETTER.read_text())]
    gates = [
        detmap.compare(GT, BETTER, shifted, resamples=4, fail_if_drop=limit, prove=True).gate
        for limit in ("recall=0.005", "recall=0.02")
    ]
    assert [gate.outcome for gate in gates] == ["inconclusive", "passed"]


def test_more_false_positives_are_the_drop_in_fppi(candidate):
    results = json.loads(BETTER.read_text())
    doubled = results + [each | {"bbox": [300, 220, 5, 5]} for each in results]
    found = detmap.compare(GT, results, doubled, resamples=4, fail_if_drop={"fppi": 2})
    assert found.gate.outcome == "failed" and "fppi is higher by" in str(found)
    assert detmap.compare(GT, doubled, results, resamples=4).passes("fppi=0")


@pytest.mark.heavy
def test_the_data_that_an_inconclusive_gate_asks_for_mostly_decides():
    def compared(images, seed):
        gt = coco(photos(images, 2), [f"{n}.jpg" for n in range(images)])
        a, b = (
            detections(gt, range(images), seed + n, found) for n, found in enumerate((0.8, 0.72))
        )
        return detmap.compare(gt, a, b, resamples=200, fail_if_drop=0.005).gate.checks[0]

    checks = [compared(60, 2 * seed) for seed in range(60)]
    needed = int(np.median([each.units_needed for each in checks if each.units_needed]))
    assert np.mean([compared(needed, 1000 + 2 * n).outcome == "failed" for n in range(30)]) >= 0.7


@pytest.mark.heavy
def test_eval_gates_slices_and_false_positives_per_image(cli, tmp_path):
    result, saved = detmap.evaluate(GT, WORSE), tmp_path / "thresholds.json"
    result.thresholds(confidence=0.5).save(saved)
    night = detmap.evaluate(GT, WORSE, only_images=NIGHT)
    at_half = ["--thresholds", saved]
    for name, value, flags in [
        ("fppi", result.thresholds(confidence=0.5).overall.fp / 40, at_half),
        ("fppi", result.thresholds(confidence=0).overall.fp / 40, []),
        ("car.fppi", result.thresholds(confidence=0.5).per_class["car"].fp / 40, at_half),
        ("lighting=night.fppi", night.thresholds(confidence=0.5).overall.fp / len(NIGHT), at_half),
        ("night.AP75", night.summary["AP75"], ["--by=lighting"]),
        ("FROC", result.froc().mean_sensitivity, ["--froc"]),
        ("oLRP", result.lrp().olrp, ["--lrp"]),
    ]:
        for flag, margin in (("--fail-over", 1e-9), ("--fail-under", -1e-9)):
            assert cli("eval", GT, WORSE, *flags, flag, f"{name}={value + margin}").status == 0
            run = cli("eval", GT, WORSE, *flags, flag, f"{name}={value - margin}")
            assert run.status == 1 and f"{value:.6g}" in run.err


def test_eval_slices_as_errors_does(cli):
    ours, theirs = (
        cli(name, GT, WORSE, "--by=lighting", "--json").json for name in ("eval", "errors")
    )
    assert (
        ours["slices"] == theirs["slices"]
        and "night" in cli("eval", GT, WORSE, "--by=lighting").out
    )


def test_a_figure_that_b_lacks_fails():
    check = check_of("precision", detmap.compare(GT, BETTER, [], resamples=4))
    assert math.isnan(check.b) and check.outcome == "failed" and "undefined for B" in str(check)
