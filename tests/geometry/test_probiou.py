"""ProbIoU, against its formula in matrices on the rectangles that OpenCV fits."""

import dataclasses

import numpy as np
import pytest

import detmap
from detmap.api.result import evaluation_of
from detmap.geometry import PairFinder
from detmap.protocols import protocol_from_document, protocol_to_document

PRESET = "ultralytics-8.4.176"


def evaluate(objects, detections, **options):
    gt = [{"boxes": objects, "labels": [1] * len(objects)}]
    dt = [{"boxes": detections, "labels": [1] * len(detections)}]
    dt[0]["scores"] = np.linspace(1, 0.01, len(detections))
    return detmap.evaluate(gt, dt, protocol=PRESET, iou_type="obb", **options)


def overlaps(objects, detections, least=0.0):
    scoring = evaluation_of(evaluate(objects, detections)).scoring
    finder, found = PairFinder(scoring.dataset, scoring.protocol), {}
    for pairs in finder.pairs(finder.queue(np.arange(len(detections))), least):
        found |= {(int(dt), int(gt)): value for dt, gt, value in zip(*pairs, strict=True)}
    return found


def slow_overlap(one, other):
    def covariance(box):
        turn = np.array([[np.cos(box[4]), -np.sin(box[4])], [np.sin(box[4]), np.cos(box[4])]])
        return turn @ np.diag(np.square(box[2:4]) / 12) @ turn.T

    first, second, offset = covariance(one), covariance(other), np.subtract(one, other)[:2]
    whole, own = np.linalg.det(first + second), np.linalg.det(first) * np.linalg.det(second)
    distance = offset @ np.linalg.inv(first + second) @ offset / 4
    distance += np.log(whole / (4 * np.sqrt(own) + 1e-7) + 1e-7) / 2
    return max(1 - np.sqrt(1 - np.exp(-np.clip(distance, 1e-7, 100)) + 1e-7), 0)


def test_known_values():
    box = [0, 0, 40, 20, 0]
    found = overlaps([box], [box, [10, 0, 40, 20, 0], [0, 0, 40, 20, np.pi / 2]])
    assert [*found.values()] == pytest.approx([0.999553, 0.700852, 0.552786], abs=1e-6)


@pytest.mark.parametrize("least", [0.0, 0.01, 0.05, 0.5])
def test_the_search_finds_every_pair_of_the_formula_even_where_boxes_do_not_meet(least):
    boxes = np.random.default_rng(0).uniform([0, 0, 2, 2, -3], [90, 90, 60, 25, 3], (2, 40, 5))
    every = {(dt, gt): slow_overlap(boxes[1, dt], boxes[0, gt]) for dt, gt in np.ndindex(40, 40)}
    expected = {pair: value for pair, value in every.items() if value >= least}
    assert len(expected) > 10
    assert overlaps(*boxes, least) == pytest.approx(expected, abs=1e-5)


def test_a_quadrilateral_becomes_opencvs_rectangle_even_where_two_tie():
    cv2 = pytest.importorskip("cv2")
    tied = [
        [1009, 406, 987, 494, 879, 479, 893, 380],
        [1701, 679, 1720, 578, 1807, 598, 1778, 702],
    ]
    square = np.array([0, 10, 70, 0, 80, 50, 10, 60])
    quads = [*tied, *(square + np.random.default_rng(0).integers(0, 9, (200, 8)))]
    fits = [cv2.minAreaRect(np.reshape(quad, (4, 2)).astype(np.float32)) for quad in quads]
    for quad, (centre, size, degrees) in zip(quads, fits, strict=True):
        (found,) = overlaps([quad], [[*centre, *size, np.radians(degrees)]]).values()
        assert found == pytest.approx(0.999553, abs=1e-5)


def test_explain_shows_what_the_overlap_alone_changes():
    gt = [{"boxes": [[0, 0, 40, 20, 0]], "labels": [1]}]
    dt = [{"boxes": [[10, 0, 40, 20, 0]], "labels": [1], "scores": [0.9]}]
    exact = detmap.PROTOCOLS[PRESET].derive("exact", probiou=False)
    (step,) = detmap.explain(gt, dt, exact, PRESET, iou_type="obb").steps
    # An overlap of 0.6 reaches two of the float32 thresholds, and a ProbIoU of 0.70 five.
    assert (step.rule, step.map) == ("probiou", pytest.approx(0.995 * 5 / 10))
    assert step.change == pytest.approx(0.995 * 3 / 10)


def test_a_protocol_stored_without_the_field_keeps_its_figures():
    for iou_type in ("bbox", "obb"):
        today = dataclasses.replace(detmap.PROTOCOLS[PRESET], iou_type=iou_type)
        document = protocol_to_document(today)
        del document["probiou"]
        expected = dataclasses.replace(today, probiou=iou_type != "obb")
        assert protocol_from_document(document) == expected
