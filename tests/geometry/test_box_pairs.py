"""The search for pairs against measuring every pair."""

import numpy as np
import pytest

from detmap.geometry import PairFinder
from detmap.options import Options
from detmap.pipeline import load
from detmap.protocols import PROTOCOLS

# The scale and the origin of boxes on a grid. At the far ones, single precision is too coarse.
PLACES = [(1, 0), (0.1, 0), (1e-6, 0), (1e-3, 1e6), (1, 2.0**24), (1e30, 0), (1e-40, 0), (3, -1e9)]


def listed(finder, queue, min_overlap):
    batches = finder.pairs(queue, min_overlap)
    return [pair for pairs in batches for pair in zip(*map(np.ndarray.tolist, pairs), strict=True)]


@pytest.mark.parametrize("name", ["coco", "voc12", "ultralytics-8.0"])
@pytest.mark.parametrize(("scale", "origin"), PLACES)
def test_the_rough_test_loses_no_pair(name, scale, origin):
    rng, protocol = np.random.default_rng(0), PROTOCOLS[name]
    corners, sizes = rng.integers(0, 12, (150, 2)), rng.integers(-1, 12, (150, 2))
    boxes = np.hstack([corners, corners + sizes]) * scale + origin
    gt = [{"boxes": boxes[:53], "labels": [0] * 53}]
    dt = [{"boxes": boxes[30:], "labels": [0] * 120, "scores": rng.random(120)}]
    dataset = load(gt, dt, Options(protocol))
    finder = PairFinder(dataset, protocol, by_detection_area=rng.random(53) < 0.3)
    queue = finder.queue(np.arange(120))
    every_pair = listed(finder, queue, 0)
    assert len(every_pair) == 53 * 120
    for least in (1e-300, 0.1, 0.25, 0.5, 0.75, 1):
        assert listed(finder, queue, least) == [each for each in every_pair if each[2] >= least]
