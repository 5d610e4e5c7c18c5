"""What the sample scores, by pycocotools, in whichever format it is written."""

import contextlib
import functools
import io

import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import detmap
from tests.support import format_writers as to
from tests.support.format_writers import DETECTIONS, NAMES, OBJECTS, SIZES

GIVEN = {"names": NAMES, "image_sizes": SIZES}


@functools.cache
def expected():
    return reference_stats(OBJECTS, DETECTIONS)


def reference_stats(objects, detections):
    with contextlib.redirect_stdout(io.StringIO()):
        gt = COCO()
        gt.dataset = to.dataset(objects) | {"info": {}}
        gt.createIndex()
        reference = COCOeval(gt, gt.loadRes(to.results(detections)), "bbox")
        reference.evaluate()
        reference.accumulate()
        reference.summarize()
    return reference.stats.tolist()


def assert_right(gt, dt, codes=(), **options):
    result = detmap.evaluate(gt, dt, **options)
    assert list(result.stats) == pytest.approx(expected(), rel=0, abs=1e-12)
    assert [code for code, _ in result.warnings] == list(codes)
    return result


def assert_detections_right(dt, codes=(), **options):
    return assert_right(to.dataset(OBJECTS), dt, codes, dt_names=NAMES, **options)
