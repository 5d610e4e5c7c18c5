"""A derived protocol changes only what was asked, and no figure turns NaN unannounced."""

import numpy as np
import pytest

import detmap
from detmap.protocols import MetricSpec, SizeRange, resolve_protocol

COCO = detmap.PROTOCOLS["coco"]


def test_a_renamed_coco_scores_keypoints_as_coco_does():
    expected = resolve_protocol("coco", "keypoints").derive("mine")
    assert resolve_protocol(COCO.derive("mine"), "keypoints") == expected
    assert resolve_protocol(COCO.derive("mine", iou_type="keypoints")) == expected
    assert resolve_protocol(COCO.derive("mine", iou_thresholds=0.5), "keypoints").max_dets == (20,)
    assert resolve_protocol(COCO.derive("mine", max_dets=50), "keypoints").max_dets == (50,)


def test_a_misspelt_size_is_refused(sample):
    summary = (MetricSpec("AP"), MetricSpec("APs", size="smal"))
    with pytest.raises(detmap.InputError, match=r"'smal'.*all, small, medium, large"):
        COCO.derive("mine", summary=summary)
    with pytest.raises(detmap.InputError, match="'smal'"):
        detmap.evaluate([], [], protocol=detmap.Protocol("mine", summary=summary))


def test_new_size_ranges_get_figures_of_their_own(sample):
    files = sample / "gt.json", sample / "dt.json"
    ranges = (COCO.size_ranges[0], SizeRange("tiny", 0, 32**2), COCO.size_ranges[3])
    summary = detmap.evaluate(*files, protocol=COCO.derive("mine", size_ranges=ranges)).summary
    usual = detmap.evaluate(*files).summary
    assert not np.isnan(list(summary.values())).any()
    assert [summary[name] for name in ("AP_tiny", "AR_tiny", "APl")] == [
        usual[name] for name in ("APs", "ARs", "APl")
    ]


def test_thresholds_may_end_a_rounding_error_above_one():
    assert resolve_protocol("coco", iou=np.arange(0.5, 1.01, 0.05)).iou_thresholds[-1] == 1
    with pytest.raises(detmap.InputError, match="from 0 to 1"):
        resolve_protocol("coco", iou=1.001)
