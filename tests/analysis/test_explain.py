import dataclasses
import itertools

import pytest

import detmap
from detmap.analysis.explain import RULES
from tests.support.oracles import random_coco

BOX_PROTOCOLS = ["coco", "voc07", "voc12", "ultralytics-8.0", "ultralytics-8.4.176"]


def test_every_field_of_a_protocol_belongs_to_one_rule():
    fields = {field.name for field in dataclasses.fields(detmap.Protocol)} - {"name"}
    of_benchmarks = {"benchmark", "class_thresholds"}  # explain refuses a protocol that sets them
    assert sorted(field for rule in RULES for field in rule.fields) == sorted(
        fields - of_benchmarks
    )


@pytest.mark.parametrize(("start", "end"), list(itertools.permutations(BOX_PROTOCOLS, 2)))
@pytest.mark.heavy
def test_a_walk_ends_exactly_at_each_protocols_own_figure(start, end):
    data = random_coco(11)
    walk = detmap.explain(*data, start, end)
    assert walk.start.map == detmap.evaluate(*data, protocol=start).map
    assert walk.end.map == walk.steps[-1].map == detmap.evaluate(*data, protocol=end).map
    assert sum(step.change for step in walk.steps) == pytest.approx(walk.end.map - walk.start.map)


def test_a_derived_protocol_is_explained_by_what_was_changed():
    own = detmap.PROTOCOLS["coco"].derive("own", inclusive_pixels=True, strict=True)
    walk = detmap.explain(*random_coco(11), "coco", own)
    assert [step.rule for step in walk.steps] == ["extra-pixel", "comparison"]


def test_without_protocols_every_allowed_one_is_listed(cli, sample):
    paths = sample / "gt.json", sample / "dt.json"
    document = cli("explain", *paths, "--json").json
    figures = {each["protocol"]: each["map"] for each in document["protocols"]}
    assert all(
        figures[name] == detmap.evaluate(*paths, protocol=name).map for name in BOX_PROTOCOLS
    )
    assert "lvis" in [each["protocol"] for each in document["skipped"]]


def test_the_curves_end_explains_the_real_disagreement(cli, shared):
    paths = [shared / "data/voc-cartucho" / name for name in ("ground-truth", "detection-results")]
    document = cli("explain", *paths, "--from", "ultralytics-8.0", "--to", "coco", "--json").json
    assert (round(document["from"]["ap50"], 3), round(document["to"]["ap50"], 3)) == (0.485, 0.312)
    assert min(document["steps"], key=lambda step: step["change"])["rule"] == "curve-end"
