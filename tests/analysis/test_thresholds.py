import json
import math

import numpy as np
import pytest
from sklearn.metrics import precision_recall_curve

import detmap
from detmap.analysis.at_iou import MatchesAtIou
from detmap.analysis.thresholds.goal import Goal
from detmap.analysis.thresholds.tuning import Folds, chance_of_meeting, merit
from detmap.analysis.units import Units
from detmap.api.result import evaluation_of
from detmap.display import score_text
from tests.conftest import ROOT
from tests.support.oracles import random_coco
from tests.support.outcomes import count, outcomes

SAMPLE = [ROOT / "fixtures" / "sample" / name for name in ("gt.json", "dt.json")]
GOALS = [
    {},
    {"beta": 2},
    {"min_precision": 0.6},
    {"min_recall": 0.5},
    {"min_precision": 0.3, "min_recall": 0.3},
    {"break_even": True},
]


def image_folds(images, folds, seed):
    return np.random.default_rng(seed).permutation(images) % folds


def just_fitting(goal):
    return goal | {"assurance": 0.5} if {"min_precision", "min_recall"} & goal.keys() else goal


def of_class(rows, name):
    return [row for row in rows if name in (None, row[1])]


def try_every_score(detections, objects, beta=1, min_precision=None, min_recall=None, **even):
    best, highest = math.nan, -math.inf
    for threshold in sorted({row[2] for row in detections}, reverse=True) if objects else ():
        tp, fp, fn = count(detections, objects, threshold)
        precision, recall = tp / (tp + fp), tp / (tp + fn)
        merit = (1 + beta**2) * tp / ((1 + beta**2) * tp + beta**2 * fn + fp)
        if even:
            merit = -abs(fp - fn)
        elif not tp or precision < (min_precision or 0) or recall < (min_recall or 0):
            continue
        elif (min_precision is None) != (min_recall is None):
            merit = recall if min_precision else precision
        if merit > highest:
            best, highest = threshold, merit
    return best


def in_force(detections, objects, name, goal):
    own = try_every_score(of_class(detections, name), of_class(objects, name), **goal)
    return try_every_score(detections, objects, **goal) if math.isnan(own) else own


@pytest.fixture
def result(sample):
    return detmap.evaluate(sample / "gt.json", sample / "dt.json")


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.heavy
def test_choices_and_held_out_figures_equal_brute_force(seed):
    gt, results = random_coco(seed, detections=70)
    detections, objects = outcomes(gt, results)
    result, fold_of = detmap.evaluate(gt, results), image_folds(6, 3, seed)
    for goal in GOALS:
        found = result.thresholds(folds=3, seed=seed, **just_fitting(goal))
        for name, point in {None: found.overall, **found.per_class}.items():
            own = of_class(detections, name), of_class(objects, name)
            np.testing.assert_equal(point.threshold, try_every_score(*own, **goal))
            assert point.reached != math.isnan(point.threshold)
            expected = count(*own, in_force(detections, objects, name, goal))
            assert [point.tp, point.fp, point.fn] == expected.tolist()

            held_out = np.zeros(3)
            for fold in range(3):
                rest = (
                    [r for r in rows if fold_of[r[0]] != fold] for rows in (detections, objects)
                )
                unseen = ([r for r in rows if fold_of[r[0]] == fold] for rows in own)
                if not math.isnan(threshold := in_force(*rest, name, goal)):
                    held_out += count(*unseen, threshold)
            with np.errstate(invalid="ignore"):
                rates = held_out[0] / (held_out[0] + held_out[1:])
            np.testing.assert_array_equal(point.held_out[:2], rates)
        assert found.combined.fp == sum(point.fp for point in found.per_class.values())


def test_the_sweep_equals_scikit_learns_at_another_iou_and_cap():
    gt, results = random_coco(3, objects=60, detections=400)
    detections, objects = outcomes(gt, results, threshold=5, maxDets=[1, 2, 4])
    sweep = detmap.evaluate(gt, results, max_dets="1,2,4").thresholds(iou=0.75).sweep
    _, _, scores, hits = zip(*detections, strict=True)
    precision, recall, thresholds = precision_recall_curve(hits, scores)
    np.testing.assert_array_equal(sweep.thresholds, thresholds[::-1])
    np.testing.assert_allclose(sweep.precision, precision[-2::-1])
    np.testing.assert_allclose(sweep.recall, recall[-2::-1] * sum(hits) / len(objects))


def test_a_given_confidence_includes_its_ties():
    gt = [{"boxes": [[0, 0, 9, 9], [20, 0, 29, 9]], "labels": [1, 1]}]
    boxes = [[0, 0, 9, 9], [50, 0, 59, 9], [20, 0, 29, 9]]
    dt = [{"boxes": boxes, "labels": [1] * 3, "scores": [0.5, 0.5, 0.25]}]
    point = detmap.evaluate(gt, dt).thresholds(confidence=0.5).overall
    assert point[:8] == (0.5, 0.5, 0.5, 0.5, 1, 1, 1, None)


def test_the_operating_iou_is_the_first_when_there_is_no_half(sample, cli):
    run = cli("thresholds", sample / "gt.json", sample / "dt.json", "--iou", "0.7,0.3")
    assert run.out.startswith("coco, bbox, IoU 0.7: the best F1")


@pytest.mark.parametrize("assurance", [0.5, 0.95])
@pytest.mark.parametrize(
    ("goal", "name", "step"),
    [
        ({"min_recall": 0.99}, "min_recall", 0.01),
        ({"min_recall": 0.8, "min_precision": 0.8}, "min_recall", 0.01),
        ({"min_recall": 0.99, "max_fppi": 1}, "min_recall", 0.01),
    ],
)
def test_a_goal_that_cannot_be_met_fails_and_says_what_can(
    goal, name, step, assurance, result, cli, tmp_path
):
    (saved := tmp_path / "deployed.json").write_text("as it was")
    goal = goal | {"assurance": assurance}
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in goal.items()]
    run = cli("thresholds", *SAMPLE, *flags, "-o", saved)
    assert run.status == 1 and saved.read_text() == "as it was"
    assert "0.000" not in run.out and "What can be" in run.out and "target-unreachable" in run.err
    document = cli("thresholds", *SAMPLE, *flags, "--json").json
    assert document["overall"]["threshold"] is None and not document["overall"]["reached"]
    nearest = {key: document["nearest_goal"][key] for key in goal}
    assert result.thresholds(**nearest).overall.threshold == document["nearest"]["threshold"]
    if nearest[name] is None:
        assert "with no other limit" in " ".join(run.out.split())
    else:
        assert not result.thresholds(**nearest | {name: nearest[name] + step}).overall.reached


@pytest.mark.parametrize("seed", range(4))
def test_a_budget_of_false_positives_and_the_froc_equal_brute_force(seed):
    gt, results = random_coco(seed, images=12, objects=60, detections=200)
    (detections, objects), result = outcomes(gt, results), detmap.evaluate(gt, results)
    counts = [count(detections, objects, score) for score in {row[2] for row in detections}]

    def best_recall(budget):
        return max((tp / (tp + fn) for tp, fp, fn in counts if fp <= budget * 12), default=0)

    expected = [best_recall(2.0**power) for power in range(-3, 4)]
    assert [each.sensitivity for each in result.froc().references] == expected
    assert result.froc().mean_sensitivity == pytest.approx(np.mean(expected))
    chosen = result.thresholds(max_fppi=4)
    assert chosen.fitted.recall == best_recall(4) >= chosen.overall.recall
    assert chosen.combined.fppi == chosen.overall.fppi == chosen.overall.fp / 12 < 4


def test_json_has_the_fixed_keys(sample, cli, result):
    document = cli("thresholds", sample / "gt.json", sample / "dt.json", "--beta=2", "--json").json
    assert document == result.thresholds(beta=2).to_dict()
    for entry in (document["overall"], *document["per_class"]):
        precision, recall = entry["precision"], entry["recall"]
        assert entry["f"] == pytest.approx(5 * precision * recall / (4 * precision + recall))
        assert 0 < entry["threshold"] < 1
    few = {entry["name"] for entry in document["per_class"] if entry["few_objects"]}
    assert few == {name for name, row in result.per_class.items() if row["objects"] < 30}


def test_saved_thresholds_give_back_their_figures_at_their_iou(sample, cli, tmp_path):
    files, saved = (sample / "gt.json", sample / "dt.json"), tmp_path / "cuts.json"
    tuned = cli("thresholds", *files, "--iou=0.75", "-o", saved, "--json").json
    applied = cli("eval", *files, "--thresholds", saved, "--json").json["thresholds"]
    assert applied["iou"] == 0.75
    assert applied["per_class"] == [row | {"held_out": None} for row in tuned["per_class"]]
    assert "thresholds-other-rules" in cli("eval", *files, "--thresholds", saved, "--iou=0.3").err


def test_the_committed_file_of_version_1_opens(sample):
    path = sample.parent / "thresholds-v1.json"
    document = json.loads(path.read_text())
    other = detmap.evaluate(sample / "gt.json", sample / "dt_b.json")
    applied = other.thresholds(saved=path)
    assert document["format_version"] == 1 and not applied.warnings
    assert applied.overall == other.thresholds(confidence=document["overall"]["threshold"]).overall
    for entry in document["per_class"]:
        at_score = other.thresholds(confidence=entry["threshold"])
        assert applied.per_class[entry["name"]] == at_score.per_class[entry["name"]]


def test_a_class_without_an_entry_uses_the_overall_threshold(result):
    per_class = [{"name": "car", "threshold": 2}]
    saved = {"format_version": 1, "overall": {"threshold": 0.5}, "per_class": per_class}
    applied = result.thresholds(saved=saved)
    assert applied.per_class["car"].tp == 0
    assert (
        applied.per_class["tree"].tp == result.thresholds(confidence=0.5).per_class["tree"].tp > 0
    )
    assert [warning.code for warning in applied.warnings] == ["thresholds-missing-classes"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "not JSON"),
        ("[" * 100_000, "not JSON"),
        ("[]", "not a thresholds file"),
        ('{"format_version": 2, "overall": {}}', "Upgrade"),
        ('{"format_version": 1, "overall": 0.5}', "expected an object"),
        ('{"format_version": 1, "overall": {"threshold": "high"}}', "finite number"),
        ('{"format_version": 1, "overall": {}, "per_class": [{"threshold": 1}]}', "entry 1"),
    ],
    ids=range(7),
)
def test_a_bad_file_is_refused(sample, cli, tmp_path, content, cause):
    (path := tmp_path / "cuts.json").write_text(content)
    run = cli("eval", sample / "gt.json", sample / "dt.json", "--thresholds", path)
    assert (run.status, run.out) == (2, "")
    assert "cuts.json" in run.err and cause in run.err


@pytest.mark.parametrize(
    "options",
    [
        {"beta": 0},
        {"min_precision": 90},
        {"max_fppi": -1},
        {"confidence": math.nan},
        {"confidence": 10**400},
        {"confidence": 0.5, "min_recall": 0.5},
        {"saved": {}, "confidence": 0.5},
        {"folds": -1},
        {"seed": -1},
        {"iou": 0.33},
    ],
)
def test_bad_options_are_refused(result, options):
    with pytest.raises(detmap.InputError):
        result.thresholds(**options)


def test_a_printed_threshold_never_exceeds_the_exact_one():
    scores = [0.45678, 0.3, 1, 0.99999, -0.12341, 1.23456e-7, 87.659, math.nan]
    expected = ["0.4567", "0.3000", "1.000", "0.9999", "-0.1235", "1.234e-07", "87.65", "-"]
    assert [score_text(score) for score in scores] == expected


@pytest.mark.parametrize(
    "target",
    [
        {"min_precision": 0.6},
        {"min_recall": 0.4},
        {"min_precision": 0.5, "min_recall": 0.3},
        {"max_fppi": 0.7},
    ],
)
def test_an_assured_threshold_is_the_best_of_those_with_enough_chance(result, target):
    """The running sums of the search, against counting each image at each threshold."""
    chosen, goal = result.thresholds(**target, assurance=0.8), Goal(**target)
    for name in (None,) if "max_fppi" in target else (None, "tree"):
        only = result if name is None else detmap.evaluate(*SAMPLE, only_classes=name)
        at_iou = MatchesAtIou(evaluation_of(only).scoring)
        folds = Folds.deal(at_iou, Units(), 1, 0)
        singles = [Goal(**{key: value}) for key, value in target.items()]
        allowed = [
            score
            for score in np.unique(at_iou.scores[at_iou.is_tp])[::-1]
            if min(chance_of_meeting(each, at_iou, score, folds) for each in singles)
            ** len(singles)
            >= 0.8
        ]
        is_kept = at_iou.scores >= np.array(allowed)[:, None]
        tp, fp = (is_kept & at_iou.is_tp).sum(axis=1), (is_kept & ~at_iou.is_tp).sum(axis=1)
        merits = merit(goal, tp, fp, at_iou.objects.sum())
        point = chosen.overall if name is None else chosen.per_class[name]
        assert point.threshold == allowed[merits.argmax()]
    assert chosen.chance >= 0.8


def test_the_chance_stands_beside_the_threshold(cli):
    plain = cli("thresholds", *SAMPLE, "--min-precision=0.8", "--assurance=0.5")
    assert "meets the target about 5" in " ".join(plain.out.split())
    assert "just fits" in cli("thresholds", *SAMPLE, "--min-precision=0.8").out
    sure = cli("thresholds", *SAMPLE, "--min-precision=0.7", "--json").json
    fitted = detmap.evaluate(*SAMPLE).thresholds(min_precision=0.7, assurance=0.5).overall
    assert sure["fitted"]["threshold"] == fitted.threshold < sure["overall"]["threshold"]
    assert (
        sure["chance"] >= 0.95 == sure["goal"]["assurance"] and sure["overall"]["precision"] > 0.8
    )
    assert "needs a minimum" in cli("thresholds", *SAMPLE, "--assurance=0.95").err
    assert cli("thresholds", *SAMPLE, "--min-recall=0.5", "--assurance=95").status == 2


@pytest.mark.parametrize("goal", [{}, {"min_recall": 0.3}, {"confidence": 0.4}])
@pytest.mark.heavy
def test_the_overlap_and_the_threshold_are_chosen_together_on_each_fold(goal):
    gt, results = random_coco(1, images=12, objects=150)
    overlaps, images = [0.1, 0.3, 0.6, 0.9], np.array(sorted(each["id"] for each in gt["images"]))
    figure = "precision" if "min_recall" in goal else "f"

    def best(on):
        tried = [detmap.evaluate(gt, results, nms=each, only_images=on) for each in overlaps]
        tuned = [each.thresholds(**just_fitting(goal), folds=0) for each in tried]
        return max(
            tuned, key=lambda each: getattr(each.overall, figure) if each.overall.reached else -1
        )

    chosen = detmap.evaluate(gt, results).thresholds(**just_fitting(goal), nms=overlaps, folds=3)
    expected = best(images)
    assert (chosen.nms, chosen.overall[:7]) == (expected.nms, expected.overall[:7])
    assert len({point.f for point in chosen.by_nms.values()}) > 1
    counts, fold_of_image = np.zeros(3), image_folds(len(images), 3, seed=0)
    for fold in range(3):
        tuned = best(images[fold_of_image != fold])
        unseen = detmap.evaluate(
            gt, results, nms=tuned.nms, only_images=images[fold_of_image == fold]
        )
        counts += unseen.thresholds(saved=tuned).overall[4:7]
    tp, fp, fn = counts
    assert chosen.overall.held_out[:2] == pytest.approx((tp / (tp + fp), tp / (tp + fn)))


def test_saved_thresholds_remember_their_suppression(cli, tmp_path):
    path = tmp_path / "thresholds.json"
    tuned = cli("thresholds", *SAMPLE, "--nms=0.5,0.9", "-o", path, "--json").json
    assert [row["nms"] for row in tuned["by_nms"]] == [0.5, 0.9] and tuned["nms"] == 0.5
    assert "give --nms 0.5" in cli("eval", *SAMPLE, "--thresholds", path).err
    applied = cli("eval", *SAMPLE, "--thresholds", path, "--nms=0.5", "--json", "--strict").json
    assert applied["thresholds"]["overall"]["f"] == tuned["overall"]["f"]
    assert cli("thresholds", *SAMPLE, "--nms=0.5,7").status == 2


def test_saving_does_not_replace_an_input(tmp_path):
    (dt := tmp_path / "dt.json").write_bytes(SAMPLE[1].read_bytes())
    with pytest.raises(detmap.InputError):
        detmap.evaluate(SAMPLE[0], dt).thresholds().save(dt)
    assert dt.read_bytes() == SAMPLE[1].read_bytes()


def test_classes_without_a_threshold_are_named_rather_than_listed_as_dashes():
    gt = [{"boxes": [[0, 0, 9, 9]] * 2, "labels": ["cat", "dog"]}] * 6
    dt = [{"boxes": [[0, 0, 9, 9]] * 2, "labels": ["cat", "emu"], "scores": [0.9, 0.95]}] * 6
    text = " ".join(str(detmap.evaluate(gt, dt).thresholds()).split())
    assert "use the overall one: 'dog'." in text and "no objects: 'emu'." in text
    assert " - " not in text.partition("class objects")[2]
