"""Real files, against the figures that the reference tools give for them."""

import json

import pytest

from tests.conftest import SHARED

LISTING = SHARED / "data" / "checks.json"
CHECKS = json.loads(LISTING.read_text()) if LISTING.exists() else []


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: f"{check['group']} {check['args']}")
def test_reference_figure(check, shared, cli, monkeypatch):
    monkeypatch.chdir(shared / "data")
    run = cli("eval", *check["args"].split(), "--json")
    assert run.status == 0, run.err
    assert run.json["map"] == pytest.approx(check["map"], rel=0, abs=check["tolerance"])
