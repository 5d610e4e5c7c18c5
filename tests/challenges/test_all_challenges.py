"""The official figures, and what every benchmark shares: analyses, refusals and saved results."""

import functools
import json

import numpy as np
import pytest

import detmap
from benchmarks.streets import write_kitti
from detmap.api.result import evaluation_of
from detmap.challenges import challenge_of, supports
from detmap.pipeline import score, select
from tests.conftest import ROOT, SHARED

LISTINGS = [SHARED / "data" / f"{name}-checks.json" for name in ("benchmark", "further")]
CHECKS = [check for each in LISTINGS if each.exists() for check in json.loads(each.read_text())]
FOLDER = ROOT / "fixtures" / "driving"
INPUTS = {
    "kitti": ("kitti/label_2", "kitti/results"),
    "nuscenes": ("nuscenes/v1.0-trainval", "nuscenes/results.json"),
    "crowdhuman": ("crowdhuman/gt.odgt", "crowdhuman/dt.odgt"),
    "visdrone": ("visdrone/annotations", "visdrone/results"),
}
every_benchmark = pytest.mark.parametrize("name", INPUTS)


def paths(name):
    return [FOLDER / each for each in INPUTS[name]]


@functools.cache
def result_of(name):
    return detmap.evaluate(*paths(name), protocol=name)


@pytest.mark.parametrize(
    "check",
    [each for each in CHECKS if "--protocol" in each["args"]],
    ids=lambda each: each["args"],
)
def test_official_figures(check, shared, cli, monkeypatch):
    monkeypatch.chdir(shared / "data")
    document = cli(*check["args"].split(), "--json").json
    document["per_class"] = {row["name"]: row for row in document["per_class"]}
    for path, expected in check["expect"].items():
        value = functools.reduce(dict.get, path.split("/"), document)
        assert value == pytest.approx(expected, rel=0, abs=1e-9), path


@pytest.mark.parametrize("name", ["kitti", "crowdhuman", "visdrone"])
def test_another_protocol_gets_a_hint(name):
    assert f"looks-like-{name}" in dict(detmap.evaluate(*paths(name)).warnings)
    assert f"looks-like-{name}" not in dict(result_of(name).warnings)


@every_benchmark
def test_a_saved_result_scores_the_same(name, tmp_path):
    result_of(name).save(tmp_path / "result.npz")
    assert detmap.Result.load(tmp_path / "result.npz").to_dict() == result_of(name).to_dict()


@every_benchmark
def test_the_match_table_accounts_for_every_counted_object(name, cli):
    rows = cli("matches", *paths(name), "--protocol", name, "--confidence", 0, "--json").json[
        "rows"
    ]
    for label, figures in result_of(name).per_class.items():
        own = [row for row in rows if row["class"] == label and row["outcome"] in ("tp", "fn")]
        assert len({row["object_index"] for row in own}) == len(own) == figures["objects"]
    assert {"tp", "fp", "fn", "ignored"} == {row["outcome"] for row in rows}


@every_benchmark
@pytest.mark.heavy
def test_analyses_work_where_they_have_a_meaning(name, tmp_path):
    result = result_of(name)
    assert 0 < result.thresholds().overall.precision <= 1
    assert result.curve().precision.max() > 0
    assert result.calibration().to_dict() and result.miss_rate().to_dict()
    assert result.report(tmp_path / "report.html").path
    for analysis in ("errors", "confusion", "intervals"):
        if supports(result.protocol, analysis):
            assert getattr(result, analysis)().to_dict()
        else:
            with pytest.raises(detmap.InputError, match=f"not available under {name}"):
                getattr(result, analysis)()


@pytest.mark.parametrize("name", ["crowdhuman", "visdrone"])
def test_errors_start_from_the_benchmarks_own_ap(name):
    summary = result_of(name).summary
    assert result_of(name).errors().map == pytest.approx(summary.get("AP50", summary["AP"]))


@every_benchmark
@pytest.mark.heavy
def test_the_gate_takes_each_of_a_benchmarks_figures(name):
    result = result_of(name)
    limits = {figure: 0 for figure, value in result.summary.items() if value == value}
    gate = result.compare(result, resamples=2, fail_if_drop=limits).gate
    assert gate.outcome == "passed"
    assert [each.a for each in gate.checks] == [result.summary[figure] for figure in limits]


@pytest.mark.heavy
def test_nuscenes_unit_is_the_scene():
    assert result_of("nuscenes").intervals(group_by="video").groups[:2] == ("video", 1)


def test_a_slice_is_scored_by_the_benchmarks_rules():
    (scene,) = result_of("nuscenes").slices("scene").by["scene"].values()
    assert scene.summary == result_of("nuscenes").summary


@every_benchmark
@pytest.mark.parametrize(
    "words",
    [
        ["explain"],
        ["eval", "--verify"],
        ["eval", "--sizes", "tiny=0:20"],
        ["eval", "--max-dets", "5"],
        ["eval", "--iou-type", "segm"],
    ],
    ids=" ".join,
)
def test_the_rest_is_refused_by_name(name, words, cli):
    run = cli(words[0], *paths(name), "--protocol", name, *words[1:])
    assert run.status == 2 and name in run.err and words[:2][-1] in run.err


@every_benchmark
def test_the_evaluator_the_cluster_and_changed_rules_are_refused(name):
    with pytest.raises(detmap.InputError, match="Evaluator is not available"):
        detmap.Evaluator(protocol=name)
    with pytest.raises(detmap.InputError, match=f"not available under {name}"):
        detmap.evaluate_on_cluster(*paths(name), None, protocol=name)
    with pytest.raises(detmap.InputError, match="float32 cannot be changed"):
        detmap.evaluate(*paths(name), protocol=detmap.PROTOCOLS[name].derive("own", float32=True))


@every_benchmark
def test_no_detections_score_nothing(name):
    result = detmap.evaluate(*paths(name), protocol=name, min_score=2)
    assert np.nan_to_num(result.map) == 0 and str(result)


@pytest.mark.parametrize(("name", "needed"), [("kitti", "occlusion"), ("nuscenes", "3D boxes")])
def test_other_ground_truth_is_refused(name, needed, sample):
    with pytest.raises(detmap.InputError, match=needed):
        detmap.evaluate(sample / "gt.json", sample / "dt.json", protocol=name)


@pytest.mark.parametrize("name", ["kitti", "nuscenes", "crowdhuman", "visdrone"])
def test_resampling_gives_what_scoring_those_images_afresh_would(name, tmp_path):
    result = result_of(name)
    if name == "kitti":  # which holds only with more objects than recall steps
        write_kitti(tmp_path, frames=40, objects=40, detections=50)
        result = detmap.evaluate(tmp_path / "label_2", tmp_path / "results", protocol=name)
    scoring = evaluation_of(result).scoring
    kept = np.arange(len(scoring.dataset.images.ids)) % 3 > 0
    class_ap, mean = challenge_of(scoring.protocol).resampler(scoring)(kept)
    afresh = score(select(scoring.dataset, scoring.protocol, kept), scoring.protocol).summary
    expected = afresh.class_ap
    if name == "nuscenes":  # a class that has no object left keeps its AP
        objects = scoring.dataset.objects
        left = objects.label[scoring.matches.counted[0] & kept[objects.image]]
        expected = np.where(np.isin(range(len(expected)), left), expected, scoring.summary.class_ap)
    np.testing.assert_allclose(class_ap, expected, rtol=0, atol=1e-12)
    assert (
        mean == pytest.approx(afresh.mean_of(expected), abs=1e-12) and mean != scoring.summary.map
    )
