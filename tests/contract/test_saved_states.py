"""Evaluators saved in version 1, with each geometry's own columns, must open in every release.

The files stand for those that users saved, so they are never written again.
"""

import numpy as np
import pytest
import shapely

import detmap
from tests.conftest import ROOT


def masks(*columns):
    stack = np.zeros((len(columns), 20, 30), bool)
    for mask, (left, right) in zip(stack, columns, strict=True):
        mask[2:18, left:right] = True
    return stack


POSE = np.array([[20, 10, 2], [10, 40, 2], [30, 40, 1]])
YARD = shapely.box(0, 0, 10, 10) - shapely.box(3, 3, 7, 7)
TRIANGLE = [[20, 0], [30, 0], [20, 10]]

# Options, then the shapes of two objects and of two detections that fit them less than exactly.
CASES = {
    "segm": (
        {"iou_type": "segm"},
        {"masks": masks((0, 10), (15, 30)), "iscrowd": [0, 1]},
        {"masks": masks((1, 11), (20, 25))},
    ),
    "keypoints": (
        {"iou_type": "keypoints", "sigmas": [0.05, 0.05, 0.1]},
        {"keypoints": np.array([POSE, np.add(POSE, [50, 0, 0])]), "area": [1200, 1500]},
        {"keypoints": np.array([np.add(POSE, [1, 1, 0]), np.add(POSE, [52, 2, 0])])},
    ),
    "obb": (
        {"protocol": "dota", "iou": [0.5, 0.7, 0.9]},
        {"boxes": [[10, 20, 40, 14, 0.7], [60, 60, 20, 10, 0]], "difficult": [0, 1]},
        {"boxes": [[11, 20, 40, 14, 0.8], [60, 60, 20, 10, 0.1]]},
    ),
    "polygon": (
        {"iou_type": "polygon"},
        {"polygons": [YARD, np.array(TRIANGLE)]},
        {"polygons": [shapely.box(0, 0, 10, 10), np.array(TRIANGLE) + 0.5]},
    ),
    "lvis": (
        {"protocol": "lvis", "box_format": "xywh", "frequencies": {"cat": "r", "dog": "f"}},
        {
            "boxes": [[0, 0, 10, 10], [20, 20, 10, 10]],
            "neg_category_ids": ["owl"],
            "not_exhaustive_category_ids": ["dog"],
        },
        {"boxes": [[1, 0, 10, 10], [50, 50, 10, 10]]},
    ),
}


def filled(name):
    options, objects, detections = CASES[name]
    labels = {"labels": ["cat", "dog"]}
    evaluator = detmap.Evaluator(**options)
    predictions = [labels | detections | {"scores": [0.9, 0.4]}, {"labels": []}]
    evaluator.update(predictions, [labels | objects, {"labels": []}], image_ids=["a.jpg", "b.jpg"])
    return evaluator


@pytest.mark.parametrize("name", CASES)
def test_a_saved_state_scores_and_merges_as_a_new_one(name):
    loaded = detmap.Evaluator.load(ROOT / "fixtures" / f"evaluator-v1-{name}.npz")
    expected = filled(name).compute()
    assert 0 < expected.map < 1
    assert loaded.compute().to_dict() == expected.to_dict()
    assert filled(name).merge(loaded).compute().to_dict() == expected.to_dict()


@pytest.mark.parametrize("name", CASES)
def test_what_is_saved_today_has_the_samples_arrays(name, tmp_path):
    """If this fails, the format has changed and needs a new version."""
    filled(name).save(tmp_path / "new.npz")
    written, pinned = (
        {key: (array.dtype.kind, array.shape[1:]) for key, array in np.load(path).items()}
        for path in (tmp_path / "new.npz", ROOT / "fixtures" / f"evaluator-v1-{name}.npz")
    )
    assert written == pinned
