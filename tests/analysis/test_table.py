"""`detmap table`, against pycocotools' figures, and its marks against a known truth."""

import csv
import json
import statistics

import numpy as np
import pytest
from scipy import stats

import detmap
from benchmarks import best_marks
from detmap.analysis.intervals.estimates import t_quantile
from tests.support.format_writers import write
from tests.support.oracles import run_pycocotools
from tests.support.scenes import scene

pytestmark = pytest.mark.filterwarnings("ignore::detmap.DetmapWarning")
SETS, NOISES, SEEDS = ("fog", "light_fog"), {"a_1": 0.01, "b": 0.12}, ("2", "9", "10")
PATTERNS = "sets/{set}/gt.json", "runs/{model}_{seed}_{set}.json"


def run_of(name, model, seed):
    gt, dt = scene((1, 2), images=12, noise=NOISES[model], seed=SETS.index(name))
    gt["annotations"] = [each | {"iscrowd": 0, "area": 99} for each in gt["annotations"]]
    return gt, [each for at, each in enumerate(dt) if at != int(seed)]


@pytest.fixture
def runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in SETS:
        for model in NOISES:
            for seed in SEEDS:
                gt, dt = run_of(name, model, seed)
                write(tmp_path / f"sets/{name}/gt.json", json.dumps(gt))
                write(tmp_path / f"runs/{model}_{seed}_{name}.json", json.dumps(dt))
    return tmp_path / "runs"


@pytest.mark.heavy
def test_means_and_deviations(runs, cli):
    document = cli("table", *PATTERNS, "--figures", "AP,ap50", "--percent", "--json").json
    assert document["models"] == document["figures"]["AP"]
    for place, figure in enumerate(("AP", "AP50")):
        for model, row in zip(NOISES, document["figures"][figure], strict=True):
            own = np.array(
                [
                    [run_pycocotools(*run_of(name, model, seed)).stats[place] for name in SETS]
                    for seed in SEEDS
                ]
            )
            assert (row["name"], [*row["seeds"]]) == (model, [*SEEDS])
            assert (row["mean"], row["sd"]) == pytest.approx((own.mean(), own.mean(1).std(ddof=1)))
            assert [each["name"] for each in row["sets"]] == [*SETS]
            assert [each["mean"] for each in row["sets"]] == pytest.approx(own.mean(0))
            assert [each["sd"] for each in row["sets"]] == pytest.approx(own.std(0, ddof=1))
    assert [row["best"] for row in document["models"]] == [True, False]


@pytest.mark.heavy
def test_a_missing_run_is_named_in_every_output(runs, cli):
    whole = detmap.table(*PATTERNS).models[1]
    (runs / "b_9_fog.json").unlink()
    table = detmap.table(*PATTERNS)
    assert table.missing == [{"model": "b", "seed": "9", "set": "fog"}]
    assert table.models[1].mean == statistics.fmean(whole.seeds[seed] for seed in ("2", "10"))
    for text in (str(table), table.to_markdown(), table.to_latex(), str(table.to_list())):
        assert "b seed 9 on fog" in text
    assert cli("table", *PATTERNS, "--strict").status == 2
    for seed in ("2", "10"):
        (runs / f"b_{seed}_fog.json").unlink()
    first, second = detmap.table(*PATTERNS).to_dict()["models"]
    assert (second["mean"], first["best"]) == (None, False)


def test_a_missing_seed_a_set_without_runs_and_a_run_without_labels(runs):
    for name in SETS:
        (runs / f"b_9_{name}.json").rename(runs / f"b_9_rain{len(name)}.json")
    write(runs.parent / "sets/snow/gt.json", "not read")
    messages = " ".join(message for _, message in detmap.table(*PATTERNS).warnings)
    for words in ("b seed 9 on every set", "left out: snow", "b_9_rain3.json"):
        assert words in messages


def test_each_ground_truth_is_read_once_and_one_may_serve_all(runs, monkeypatch):
    from detmap.api import models

    read, original = [], models.read_side
    monkeypatch.setattr(
        models, "read_side", lambda gt, *rest: read.append(gt) or original(gt, *rest)
    )
    detmap.table(*PATTERNS)
    assert read == [f"sets/{name}/gt.json" for name in SETS]
    shared = detmap.table("sets/fog/gt.json", "runs/{model}_{set}_light_fog.json")
    assert (shared.sets, len(read)) == ([*SEEDS], 3)
    assert "two or more seeds" in str(shared).replace("\n", " ")


def test_an_option_may_differ_by_set(runs):
    for name, label in zip(SETS, (1, 2), strict=True):
        write(runs.parent / f"{name}.txt", str(label))
    table = detmap.table(*PATTERNS, only_classes="@{set}.txt")
    expected = detmap.evaluate(*run_of("light_fog", "b", "2"), only_classes=[2]).map
    assert table.models[1].sets["light_fog"].seeds["2"] == expected


def test_names_stay_text(runs, cli):
    for path in runs.glob("b_*"):
        path.rename(runs / f"=[x]&50%#$~^{path.name[1:]}")
    run = cli("table", *PATTERNS, "--percent", "--latex", "t.tex", "--csv", "t.csv", "--markdown")
    text = (runs.parent / "t.tex").read_text(encoding="utf-8")
    assert r"={[}x{]}\&50\%\#\$\textasciitilde{}\textasciicircum{} & " in text
    assert r"model & fog & light\_fog & mean \\" in text
    best = detmap.table(*PATTERNS).models[1]
    assert rf"\textbf{{{100 * best.mean:.1f} $\pm$ {100 * best.sd:.1f}}}" in text
    assert r"| =\[x\]\&50%\#\$\~^ |" in run.out
    with open(runs.parent / "t.csv", newline="", encoding="utf-8") as file:
        first, second = csv.DictReader(file)
    assert (first["model"][:2], float(second["mean"])) == ("'=", 100 * best.mean)


@pytest.mark.parametrize(
    ("gt", "dt", "message"),
    [
        (PATTERNS[0], "runs/{model}_2_fog.json", "needs {set}"),
        (PATTERNS[0], "runs/{modle}_{set}.json", "cannot have {modle}"),
        (PATTERNS[0], "results/{set}.json", "nothing fits"),
        (PATTERNS[0], "runs/b_*_{set}.json", "Narrow the pattern"),
        ("sets/fog/gt.json", "runs/b_2_fog.json", "Quote each pattern"),
    ],
)
def test_refusals(runs, cli, gt, dt, message):
    run = cli("table", gt, dt)
    assert (run.status, message in run.err) == (2, True), run.err


@pytest.mark.parametrize("tail", [0.025, 1e-4])
def test_students_t_holds_for_few_seeds(tail):
    freedom = np.array([1, 1.5, 2, 3, 9, 40])
    assert t_quantile(tail, freedom) == pytest.approx(stats.t.isf(tail, freedom), rel=2e-3)


@pytest.mark.heavy
@pytest.mark.parametrize(
    "title",
    [
        "Steady seeds",
        "Two seeds, one model unsteady, 1,000 images",
        "Eight sets of the same images",
    ],
)
def test_equal_models_are_seldom_marked(title):
    scene = best_marks.SCENES[title]
    scene = scene._replace(sets=min(scene.sets, 4), images=min(scene.images, 500))
    rates = best_marks.mark_rates(scene, trials=80)
    assert max(rates.mean, rates.any_set) <= 0.1  # 5%, and two standard errors
    assert scene.seeds == 2 or rates.seeds_alone > 0.5


@pytest.mark.heavy
def test_a_real_lead_is_marked():
    scene = best_marks.Scene((0.01, 0.01), sets=4, lead=0.15)
    assert best_marks.mark_rates(scene, trials=20).mean >= 0.9


def test_seeds_that_each_model_lost_and_folders_that_stayed_empty(runs):
    for path in [*runs.glob("a_1_2_*"), *runs.glob("b_9_*")]:
        path.unlink()
    assert {(each["model"], each["seed"]) for each in detmap.table(*PATTERNS).missing} == {
        ("a_1", "2"),
        ("b", "9"),
    }
    for name in SETS:
        write(runs / f"c/seed0/{name}.json", (runs / f"b_2_{name}.json").read_text())
    for folder in ("c/seed1", "crashed/seed0"):
        (runs / folder).mkdir(parents=True)
    table = detmap.table(PATTERNS[0], "runs/{model}/seed{seed}/{set}.json")
    assert "runs/c/seed1/, runs/crashed/seed0/" in dict(table.warnings)["missing-runs"]
