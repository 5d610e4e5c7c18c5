"""Every result prints, and gives JSON, Markdown and a data frame, in the same way."""

import json
import pickle

import pytest

import detmap
from detmap.cli import COMMANDS
from detmap.display import Presentable
from tests.conftest import FIXTURES
from tests.support.surface import GT, A, B

TRACKING = [FIXTURES / "tracking" / name for name in ("gt", "a", "b")]
OPTIONS = {"min_score": 0.1}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder, result = tmp_path_factory.mktemp("results"), detmap.evaluate(GT, A, **OPTIONS)
    comparison = detmap.compare(GT, A, B, resamples=8, fail_if_drop=0.1, **OPTIONS)
    analyses = (
        "thresholds",
        "errors",
        "confusion",
        "calibration",
        "miss_rate",
        "froc",
        "lrp",
        "matches",
        "audit",
    )
    trackers = detmap.track(*TRACKING, **OPTIONS)
    agreement = detmap.agree(A, B, **OPTIONS)
    found = [
        *(agreement, agreement.disagreements(), agreement.per_image()),
        detmap.table(GT, GT.with_name("{model}.json"), **OPTIONS),
        detmap.check(A, **OPTIONS),
        *(trackers, trackers.a, trackers.a.events(), trackers.b.worst_tracks()),
        *(result, comparison, comparison.changes(), result.matches().per_image()),
        *(getattr(result, name)() for name in analyses),
        *(result.slices("lighting"), result.intervals(resamples=8)),
        result.report(folder / "report.html", resamples=8),
        detmap.check(GT, A, **OPTIONS),
        detmap.rank(GT, [A, B], resamples=8, **OPTIONS),
        detmap.explain(GT, A, **OPTIONS),
        detmap.explain(GT, A, "voc07", **OPTIONS),
        detmap.convert(A, "csv", folder / "dt.csv", **OPTIONS),
    ]
    return {type(each).__name__: each for each in found} | {"Gate": comparison.gate}


def is_result(kind):
    return isinstance(kind, type) and issubclass(kind, Presentable)


RESULTS = [n for n in detmap.__all__ if is_result(getattr(detmap, n)) and n != "BaseResult"]
ROWS = {"Result": 6, "Gate": 1, "Leaderboard": 2, "Slices": 2, "Froc": 7, "Conversion": 1}


@pytest.mark.heavy
def test_every_exported_class_with_a_printout_has_the_one_base(results):
    assert sorted(results) == sorted(RESULTS)


@pytest.mark.parametrize("name", RESULTS)
@pytest.mark.heavy
def test_every_form(results, name):
    result = results[name]
    document = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert (document["format_version"], type(document["warnings"])) == (1, list)
    frame, rows = result.to_pandas(), result.to_list()
    assert len(frame) == len(rows) == len(result.to_polars()) == ROWS.get(name, len(rows)) > 0
    assert list(frame.columns) == list(rows[0])
    assert ("<table>" in result._repr_html_()) == ("| --- |" in result.to_markdown())
    if name != "Gate":  # which is a part of a comparison
        assert document["options"] == result.options == OPTIONS
        for printout in (str(result), repr(result), result.to_markdown()):
            assert printout.count("Options: min score 0.1.") == 1


def test_a_nested_figure_has_a_column_of_its_own(results):
    comparison = results["Comparison"]
    lows = [each.difference.low for each in comparison.per_class.values()]
    assert comparison.to_pandas()["difference.low"].tolist() == pytest.approx(lows, nan_ok=True)


def test_a_result_remembers_its_run_in_another_process(results):
    assert pickle.loads(pickle.dumps(results["Errors"].confusion)).cells
    assert pickle.loads(pickle.dumps(results["Leaderboard"])).options == OPTIONS


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.heavy
def test_every_command_prints_markdown(cli, command, tmp_path):
    words = {
        "compare": [GT, A, B, "--resamples=8"],
        "rank": [GT, A, B, "--resamples=8"],
        "report": [GT, A, "--resamples=8", "-o", tmp_path / "report_1.html"],
        "convert": [GT, "--to=csv", "-o", tmp_path / "gt_1.csv"],
        "track": TRACKING[:2],
        "table": [GT, GT.with_name("{model}.json")],
        "metrics": ["psnr", GT.with_name("images"), GT.with_name("images")],
    }.get(command, [GT, A])
    run = cli(command, *words, "--markdown")
    assert run.status == 0
    assert ("\\_1." if command in ("report", "convert") else "\n| --- | ") in run.out
    assert cli(command, *words, "--markdown", "--json").status == 2
