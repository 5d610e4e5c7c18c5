"""Bins give the order of one stable sort, and counting in them gives that order's curves."""

import numpy as np
import pytest

from detmap.engine.matching import match
from detmap.engine.ranking import CurveSpec, count_objects, rank
from detmap.native import use_threads
from detmap.options import Options
from detmap.pipeline import load
from detmap.protocols import PROTOCOLS
from tests.support.oracles import random_coco

SCORES = {
    "uniform": lambda rng: rng.random(),
    "few values": lambda rng: rng.integers(4) / 4,
    "all equal": lambda rng: 0.5,
    "any sign and scale": lambda rng: rng.choice([-1, 1]) * 10.0 ** rng.uniform(-307, 308),
    "clustered": lambda rng: 1 + rng.integers(3) * 2.0 ** -rng.integers(1, 53),
}
RULES = {
    "coco": PROTOCOLS["coco"].derive("capped", max_dets=(1, 3, 20)),
    "three words": PROTOCOLS["coco"].derive("fine", iou_thresholds=np.linspace(0.02, 0.98, 37)),
    "voc": PROTOCOLS["voc12"],
    "ultralytics": PROTOCOLS["ultralytics-8.0"],
}


@pytest.mark.parametrize("scores", SCORES)
@pytest.mark.parametrize("rules", RULES)
def test_curves_equal_those_of_a_full_sort(rules, scores, tiny_tasks):
    protocol, rng = RULES[rules], np.random.default_rng(0)
    gt, dt = random_coco(len(scores), images=6, classes=3, detections=400)
    dt = [record | {"score": float(SCORES[scores](rng))} for record in rng.permutation(dt)]
    dataset = load(gt, dt, Options(protocol=protocol))
    matches = match(dataset, protocol)
    objects = count_objects(dataset.objects.label, matches.counted, len(dataset.classes.ids))
    specs = [
        CurveSpec(size, cap, with_precision, with_scores=with_precision and cap != 3)
        for size in range(len(protocol.size_ranges))
        for cap in protocol.max_dets
        for with_precision in (True, False)
    ]
    full = rank(matches, objects, protocol)
    assert len(full.ranked.rows) == len(dt) > 2 * np.count_nonzero(matches.hit.any(axis=0)) > 0
    tie_order = np.arange(len(dt)) if matches.ties_by_row else matches.by_image.rows
    plain = sorted(tie_order.tolist(), key=lambda row: (matches.label[row], -matches.scores[row]))
    assert full.ranked.rows.tolist() == plain
    with use_threads(3):
        sparse = rank(matches, objects, protocol).curves(specs)
    for ours, expected in zip(sparse, full.curves(specs), strict=True):
        for array, expected_array in zip(ours, expected, strict=True):
            np.testing.assert_array_equal(array, expected_array)
