import numpy as np
import pytest

import detmap
from detmap.analysis.at_iou import MatchesAtIou
from detmap.analysis.compare.changes import find_changes
from detmap.api.result import evaluation_of
from tests.support.oracles import random_coco


def changes(a, b, confidence=None):
    return find_changes(*(MatchesAtIou.of(evaluation_of(each)) for each in (a, b)), confidence)


def two_models(seed):
    gt, dt = random_coco(seed, detections=200)
    rng = np.random.default_rng(seed)
    return gt, *([each for each in dt if rng.random() < 0.6] for _ in "ab")


def of_kind(rows, change):
    return [row for row in rows if row["change"] == change]


@pytest.mark.parametrize("confidence", [None, 0.3])
@pytest.mark.heavy
def test_changes_are_the_difference_of_the_match_tables(confidence):
    for seed in range(6):
        gt, *models = two_models(seed)
        results = [detmap.evaluate(gt, dt) for dt in models]
        a, b = (each.matches(confidence=confidence) for each in results)
        found = changes(*results, confidence)
        rows, counts = found.to_list(), found.counts
        in_a, in_b = (
            set(each.filter(outcome="tp").table.column("object_index")) for each in (a, b)
        )
        assert sorted(row["object_index"] for row in of_kind(rows, "lost")) == sorted(in_a - in_b)
        assert sorted(row["object_index"] for row in of_kind(rows, "gained")) == sorted(in_b - in_a)
        assert counts["fp-added"] - counts["fp-removed"] == b.counts["fp"] - a.counts["fp"]
        assert (found.confidence_a, found.confidence_b) == (a.confidence, b.confidence)
        assert not len(changes(results[0], results[0], confidence))


def test_each_kind_by_hand():
    def model(*rows):
        lefts, scores = zip(*rows, strict=True)
        boxes = [[left, 0, left + 10, 10] for left in lefts]
        dt = [{"boxes": boxes, "labels": [1] * len(rows), "scores": scores}]
        gt = [{"boxes": [[0, 0, 10, 10], [100, 0, 110, 10]], "labels": [1, 1]}]
        return detmap.evaluate(gt, dt)

    a = model((0, 0.9), (100, 0.2), (500, 0.8), (600, 0.7))
    b = model((6, 0.6), (100, 0.7), (501, 0.9))
    keys = ("change", "error", "object_index", "x1", "score_a", "iou_a", "score_b", "iou_b")
    assert [tuple(map(row.get, keys)) for row in changes(a, b, 0.5).to_list()] == [
        ("lost", "loc", 0, 0, 0.9, 1, 0.6, 0.25),
        ("gained", "miss", 1, 100, 0.2, 1, 0.7, 1),
        ("fp-added", "loc", 0, 6, None, None, 0.6, 0.25),
        ("fp-removed", "bkg", None, 600, 0.7, None, None, None),
    ]


def test_the_order_of_the_ground_truth_and_the_choice_of_classes_change_no_row():
    gt, a, b = two_models(1)
    for index, record in enumerate(gt["annotations"]):  # equal boxes would tie by their order
        record["bbox"][2] += index / 1000
    rows = changes(detmap.evaluate(gt, a), detmap.evaluate(gt, b), 0.3).to_list()
    backwards = {key: gt[key][::-1] for key in ("images", "categories", "annotations")}
    assert changes(detmap.evaluate(gt, a), detmap.evaluate(backwards, b), 0.3).to_list() == rows
    name = rows[0]["class"]
    narrowed = changes(*(detmap.evaluate(gt, dt, only_classes=name) for dt in (a, b)), 0.3)
    assert narrowed.to_list() == [row for row in rows if row["class"] == name]
