"""Results saved in version 1, one for each geometry, must open in every release.

The files stand for those that users saved, so they are never written again.
"""

import pytest

import detmap
from tests.conftest import ROOT
from tests.support.tour import every_shape

IOU_TYPES = ("bbox", "segm", "boundary", "keypoints", "obb", "polygon", "bev", "3d")


def evaluated(iou_type):
    """What each sample was saved from."""
    gt, dt = every_shape()
    images = sorted({each["image_id"] for each in gt["annotations"]})[:2]
    gt["annotations"] = [each for each in gt["annotations"] if each["image_id"] in images][:12]
    dt = [each for each in dt if each["image_id"] in images][:40]
    return detmap.evaluate(gt, dt, iou_type=iou_type, min_score=0.01)


@pytest.mark.parametrize("iou_type", IOU_TYPES)
def test_a_saved_result_opens_with_its_analyses(iou_type):
    loaded = detmap.Result.load(ROOT / "fixtures" / f"result-v1-{iou_type}.npz")
    expected = evaluated(iou_type)
    assert 0 < loaded.map < 1
    assert loaded.summary == pytest.approx(expected.summary, nan_ok=True)
    assert loaded.options == {"min_score": 0.01}
    assert loaded.matches().counts == expected.matches().counts
