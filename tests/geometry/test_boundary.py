import numpy as np
import pytest
from scipy import ndimage

import detmap
from detmap.geometry import geometry
from detmap.options import Options
from detmap.pipeline import load


def blobs(rng, count, shape):
    """Shapes with holes and several parts, which touch the image's edges."""
    noise = ndimage.gaussian_filter(rng.normal(size=(count, *shape)), (0, *np.divide(shape, 9)))
    return noise > np.quantile(noise, rng.uniform(0.1, 0.6))


def iou(first, second):
    return (first & second).sum() / max((first | second).sum(), 1)


@pytest.mark.parametrize("shape", [(9, 14), (60, 45), (100, 75), (40, 260), (230, 170)])
def test_overlaps_equal_eroding_the_bitmaps(shape):
    rng = np.random.default_rng(shape)
    gt = blobs(rng, 4, shape)
    gt[0] = True
    dt = np.concatenate([np.roll(gt, (1, 2), (1, 2)), blobs(rng, 2, shape)])
    radius = max(round(0.02 * np.hypot(*shape)), 1)

    def band(mask):
        return mask & ~ndimage.binary_erosion(mask, np.ones((3, 3)), radius)

    sides = (
        [{"masks": gt, "labels": [1] * 4}],
        [{"masks": dt, "labels": [1] * 6, "scores": [1] * 6}],
    )
    dataset = load(*sides, Options.of({"iou_type": "boundary"}))
    dt_rows, gt_rows = np.indices((6, 4), np.int32).reshape(2, -1)
    is_crowd = np.arange(4) == 3
    expected = [
        (each & other).sum() / each.sum()
        if crowd
        else min(iou(each, other), iou(band(each), band(other)))
        for each in dt
        for other, crowd in zip(gt, is_crowd, strict=True)
    ]
    assert geometry("boundary").measure(dataset, dt_rows, gt_rows, is_crowd).tolist() == expected


def test_an_image_without_a_size_is_refused():
    record = {"image_id": 1, "category_id": 1, "segmentation": [[0, 0, 9, 0, 9, 9]], "score": 1}
    with pytest.raises(detmap.InputError, match="size of its image"):
        detmap.evaluate(
            {"images": [{"id": 1}], "annotations": [record]}, [record], iou_type="boundary"
        )
