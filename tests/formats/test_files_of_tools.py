"""Files in the shapes that real tools write, each with the outcome that it must have."""

import json

import pytest

from tests.conftest import FIXTURES

CASES = sorted(path.parent for path in FIXTURES.glob("files/*/expected.json"))


def mentions(text, words):
    return any(word.lower() in text.lower() for word in words)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_outcome(case, cli, monkeypatch):
    expected = json.loads((case / "expected.json").read_text(encoding="utf-8"))
    monkeypatch.chdir(case)
    run = cli("eval", *expected["args"], "--json")
    said = run.err.replace(str(case), "")
    if run.status or expected["outcome"] == "error":
        key = "mentions" if expected["outcome"] == "error" else "or_an_error_that_mentions"
        assert (run.status, run.out) == (2, "")
        assert mentions(said, expected.get(key, [])), said
        return
    assert run.json["map"] == pytest.approx(expected["map"], rel=0, abs=1e-9)
    assert bool(run.json["warnings"]) == (expected["outcome"] == "figures+warning"), said
    assert not expected["mentions"] or mentions(said, expected["mentions"]), said
