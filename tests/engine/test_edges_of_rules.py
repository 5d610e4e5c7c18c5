"""The engine's rules at their limits, on scenes small enough to score by hand."""

import math

import numpy as np
import pytest

import detmap
from detmap import PROTOCOLS
from detmap.protocols import MetricSpec, Protocol
from tests.support.oracles import random_coco

NOWHERE = [500, 500, 10, 10]


def box(place):
    """One of a row of xywh boxes that do not touch."""
    return [20 * place, 0, 10, 10]


def record(bbox, score=None, image=1, label=1, **fields):
    scored = {} if score is None else {"score": score}
    return {"image_id": image, "category_id": label, "bbox": bbox} | scored | fields


def dataset(*objects, images=({"id": 1},), categories=({"id": 1},)):
    return {"images": [*images], "categories": [*categories], "annotations": [*objects]}


def test_perfect_boxes_pass_a_threshold_of_one_despite_rounding():
    boxes = np.random.default_rng(0).uniform(1, 100, (40, 4))
    assert ((boxes[:, :2] + boxes[:, 2:]) - boxes[:, :2] < boxes[:, 2:]).all(axis=1).any()
    gt = dataset(*(record(each) for each in boxes.tolist()))
    dt = [record(each, 0.9) for each in boxes.tolist()]
    assert detmap.evaluate(gt, dt, iou=1).map == pytest.approx(1)


def test_counts_at_a_confidence_stop_at_the_main_cap():
    gt = dataset(*(record(box(place)) for place in range(5)))
    dt = [record(box(place), 0.9 - place / 10) for place in range(5)]
    result = detmap.evaluate(gt, dt, max_dets=[1, 2, 3, 5])
    assert result.thresholds(confidence=0).overall.recall == pytest.approx(3 / 5)


@pytest.mark.parametrize("name", ["lvis", "ultralytics-8.4.176"])
def test_classes_that_are_left_out_still_fill_the_cap_per_image(name):
    gt = dataset(record(box(0)), record(box(1), label=2), categories=[{"id": 1}, {"id": 2}])
    dt = [record(box(1), 0.9, label=2), record(NOWHERE, 0.8, label=2), record(box(0), 0.7)]
    options = {"protocol": name, "only_classes": [1]}
    assert detmap.evaluate(gt, dt, max_dets=2, **options).map == 0
    assert detmap.evaluate(gt, dt, max_dets=3, **options).map > 0.99


@pytest.mark.parametrize("score_ties", ["image", "input"])
def test_a_class_scores_alone_what_it_does_among_the_others(score_ties):
    protocol = PROTOCOLS["voc12"].derive("capped", max_per_image=6, score_ties=score_ties)
    for seed in range(5):
        gt, dt = random_coco(seed)
        dt = [each | {"score": round(each["score"], 1)} for each in dt]
        np.random.default_rng(seed).shuffle(dt)
        for name, row in detmap.evaluate(gt, dt, protocol=protocol).per_class.items():
            alone = detmap.evaluate(gt, dt, protocol=protocol, only_classes=[name])
            np.testing.assert_equal(alone.map, row["AP"])


def test_equal_scores_in_arrays_rank_by_image_id_even_under_the_devkits_rules():
    gt = [
        {"image_id": 1, "boxes": [[0, 0, 9, 9]], "labels": [1]},
        {"image_id": 2, "boxes": [], "labels": []},
    ]
    dt = [gt[0] | {"image_id": image, "scores": [0.5]} for image in (2, 1)]
    assert detmap.evaluate(gt, dt, protocol="voc12").map == 1


@pytest.mark.parametrize(("score", "ap"), [(0.25, 0), (0.2501, 1)])
def test_a_score_must_be_above_the_minimum(score, ap):
    protocol = PROTOCOLS["voc12"].derive("confident", min_score=0.25)
    gt, dt = dataset(record(box(0))), [record(box(0), score)]
    assert detmap.evaluate(gt, dt, protocol=protocol).map == ap


@pytest.mark.parametrize("sides", [(0, 10), (10, 0), (-10, 10), (-10, -10)])
def test_an_empty_detection_is_not_false_and_takes_no_place_under_the_cap(sides):
    dt = [record([100, 100, *sides], 0.9), record(box(0), 0.8)]
    gt = dataset(record(box(0)))
    for cap in (1, 2):
        assert detmap.evaluate(gt, dt, protocol="openimages", max_dets=cap).map == 1


def test_lvis_does_not_count_an_object_without_area():
    gt = dataset(record(box(0), area=100), record(box(1), area=0))
    assert detmap.evaluate(gt, [record(box(0), 0.9)], protocol="lvis").map == pytest.approx(1)


@pytest.mark.parametrize(("forgives", "ap"), [(True, 1), (False, 0.5)])
def test_verified_classes_do_not_imply_forgiveness(forgives, ap):
    protocol = PROTOCOLS["lvis"].derive("federated", forgive_non_exhaustive=forgives)
    image = {"id": 1, "neg_category_ids": [], "not_exhaustive_category_ids": [1]}
    gt, dt = dataset(record(box(0)), images=[image]), [record(NOWHERE, 0.9), record(box(0), 0.8)]
    assert detmap.evaluate(gt, dt, protocol=protocol).map == pytest.approx(ap)


@pytest.mark.parametrize("neighbours", [0, 10])
def test_boxes_that_share_only_an_edge_share_its_pixels_in_voc(neighbours):
    """Two pixels wide each, with one column in common. Many objects take another code path."""
    gt = dataset(record([0, 50, 1, 9]), *(record(box(place)) for place in range(neighbours)))
    result = detmap.evaluate(gt, [record([1, 50, 1, 9], 0.9)], protocol="voc12", iou=1 / 3)
    assert result.map == pytest.approx(1 / (1 + neighbours))


def test_what_is_added_to_the_union_lowers_the_overlap():
    protocol = PROTOCOLS["coco"].derive("padded", union_epsilon=1.0, iou_thresholds=(0.8, 0.81))
    gt, dt = dataset(record([0, 0, 2, 2])), [record([0, 0, 2, 2], 0.9)]
    assert detmap.evaluate(gt, dt, protocol=protocol).recall[:, 0, 0, -1].tolist() == [1, 0]


def test_ultralytics_measures_overlap_in_single_precision():
    """The height rounds up to half the object's."""
    gt, dt = dataset(record([0, 0, 64, 64])), [record([0, 0, 64, 32 - 1e-7], 0.9)]
    assert detmap.evaluate(gt, dt, protocol="ultralytics-8.0").summary["mAP50"] > 0.99
    assert detmap.evaluate(gt, dt, protocol="coco").summary["AP50"] == 0


def test_ultralytics_scales_oks_by_the_box_whatever_area_is_stated():
    oks = math.exp(-(10**2) / (2 * 0.53 * 100**2 * 0.2**2))
    gt = dataset(record([0, 0, 100, 100], area=400, keypoints=[50, 50, 2], num_keypoints=1))
    dt = [record([0, 0, 100, 100], 0.9, keypoints=[60, 50, 1])]
    options = {"protocol": "ultralytics-8.0", "iou_type": "keypoints", "sigmas": [0.1]}
    result = detmap.evaluate(gt, dt, iou=[oks - 0.001, oks + 0.001], **options)
    assert result.recall.ravel().tolist() == [1, 0]


def test_precision_and_recall_are_read_at_iou_one_half_wherever_it_stands():
    gt, dt = dataset(record(box(0))), [record([0, 0, 10, 6], 0.9)]
    summary = detmap.evaluate(gt, dt, protocol="ultralytics-8.0", iou=[0.75, 0.5]).summary
    assert (summary["P"], summary["R"]) == (1, 1)


def test_a_class_with_no_detection_above_the_best_confidence_has_full_precision():
    objects = record(box(0)), record(box(1)), record(box(2), label=2)
    gt = dataset(*objects, categories=[{"id": 1}, {"id": 2}])
    dt = [record(box(0), 0.9), record(box(1), 0.6), record(NOWHERE, 0.3)]
    dt.append(record(NOWHERE, 0.1, label=2))
    both = detmap.evaluate(gt, dt, protocol="ultralytics-8.0").summary
    first = detmap.evaluate(gt, dt, protocol="ultralytics-8.0", only_classes=[1]).summary
    assert (both["P"], both["R"]) == pytest.approx(((first["P"] + 1) / 2, first["R"] / 2))


def test_ap50_of_a_class_is_undefined_without_that_threshold():
    result = detmap.evaluate(dataset(record(box(0))), [record(box(0), 0.9)], iou=0.75)
    assert math.isnan(result.per_class["1"]["AP50"])


def test_a_class_has_the_cap_of_the_headline():
    """With these caps pycocotools gives AP at 100 detections, and AP50 at 1000."""
    dt = [record(NOWHERE, 0.9)] * 100 + [record(box(0), 0.1)]
    result = detmap.evaluate(dataset(record(box(0))), dt, max_dets=[100, 300, 1000])
    assert result.per_class["1"]["AP"] == result.map == 0
    assert result.per_class["1"]["AP50"] == pytest.approx(1 / 101)


def test_a_figure_of_a_size_that_the_protocol_lacks_is_refused():
    protocol = Protocol("tiny", summary=[MetricSpec("AP"), MetricSpec("APt", size="tiny")])
    with pytest.raises(detmap.InputError, match="APt"):
        detmap.evaluate(dataset(record(box(0))), [record(box(0), 0.9)], protocol=protocol)


def test_the_score_at_recall_zero_is_not_that_of_a_detection_left_out():
    gt = dataset(record(box(0)), images=[{"id": 1}, {"id": 2}])
    dt = [record(box(0), 0.9, image=2), record(box(0), 0.6)]
    assert detmap.evaluate(gt, dt, protocol="lvis").curve().scores[0] == 0.6


def test_a_choice_goes_by_name_then_by_id_then_by_stem():
    images = [{"id": 1, "file_name": "2.jpg"}, {"id": 2, "file_name": "1.jpg"}]
    categories = [{"id": 1, "name": "2"}, {"id": 2, "name": "1"}]
    gt = dataset(record(box(0)), record(box(0), image=2), images=images, categories=categories)
    dt, options = [record(box(0), 0.9)], {"protocol": "voc12", "dt_format": "coco"}
    assert detmap.evaluate(gt, dt, only_images=[1], **options).map == 1
    assert list(detmap.evaluate(gt, dt, only_classes=["1"], **options).per_class) == ["1"]


@pytest.mark.parametrize("chosen", [[1.0], np.array([1.0]), [np.array(1)]])
def test_chosen_ids_may_be_floats_or_arrays(chosen):
    gt = dataset(record(box(0)), record(box(0), image=2), images=[{"id": 1}, {"id": 2}])
    assert detmap.evaluate(gt, [record(box(0), 0.9)], protocol="voc12", only_images=chosen).map == 1


def test_choosing_an_undeclared_class_does_not_get_it_scored():
    gt, dt = dataset(record(box(0)), record(box(1), label=2)), [record(box(0), 0.9)]
    assert list(detmap.evaluate(gt, dt, only_classes=[1, 2]).per_class) == ["1"]
