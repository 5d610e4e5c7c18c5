"""Awkward pairs of COCO files, each with the outcome that it must have."""

import json

import numpy as np
import pytest

from tests.conftest import FIXTURES

CASES = sorted(path.parent for path in FIXTURES.glob("cases/*/expected.json"))
CODES = {
    "boxes-as-corners": ["boxes-look-like-corners"],
    "category-ids-zero-based": ["class-ids-look-shifted", "unknown-classes"],
    "duplicate-annotation-ids": ["repeated-annotation-ids"],
    "empty-results": ["no-detections"],
    "ignore-flag": ["ignore-flag-not-honoured"],
    "negative-box-size": ["negative-box-size"],
    "placeholder-area": ["placeholder-areas"],
    "results-cover-few-images": ["results-cover-few-images"],
}
FAULTS = {
    "annotation-id-zero": ["annotation-id-zero"],
    "duplicate-annotation-ids": ["repeated-annotation-ids"],
    "max-dets-300": ["no-cap-of-100"],
}


def arguments(case, expected):
    caps = ["--max-dets", ",".join(map(str, expected["max_dets"]))] if expected["max_dets"] else []
    return [case / "gt.json", case / "dt.json", "--iou-type", expected["iou_type"], *caps, "--json"]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_outcome(case, cli):
    expected = json.loads((case / "expected.json").read_text())
    run = cli("eval", *arguments(case, expected), "--verify")
    said = run.err.replace(str(case), "").lower()
    assert not expected["mentions"] or any(words in said for words in expected["mentions"])
    if expected["outcome"] == "error":
        assert (run.status, run.out) == (2, "")
        assert cli("check", *arguments(case, expected))[:3] == run
        return
    stats = [-1 if value is None else value for value in run.json["summary"].values()]
    np.testing.assert_array_equal(stats, expected["stats"])
    codes = [warning["code"] for warning in run.json["warnings"]]
    assert bool(codes) == (expected["outcome"] == "figures+warning")
    assert codes == CODES.get(case.name, codes)
    assert (run.status, run.json["verify"]["passed"]) == (0, True)
    faults = [fault["code"] for fault in run.json["verify"]["faults"]]
    assert faults == FAULTS.get(case.name, faults)
