import json
from collections import Counter

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import accuracy_score, jaccard_score

import detmap
from detmap import metrics
from detmap.metrics._label_maps import LabelMap, count_pairs

CATEGORIES = [{"id": 1, "isthing": 1}, {"id": 2, "isthing": 1}, {"id": 3, "isthing": 0}]


def blocks(rng, labels, block=4):
    return rng.choice(labels, (3, 6, 5)).repeat(block, axis=1).repeat(block, axis=2)


@pytest.mark.parametrize(("ignore", "labels"), [(255, [0, 1, 5]), (-100, [0, 3]), (0, [7, 70000])])
def test_miou_equals_scikit_learn(ignore, labels):
    rng = np.random.default_rng(0)
    gt = blocks(rng, [*labels, ignore])
    predicted = np.where(rng.random(gt.shape) < 0.7, gt, blocks(rng, [*labels, 9, ignore]))
    first, rest = metrics.MeanIoU(ignore).update(gt[0], predicted[0]), metrics.MeanIoU(ignore)
    figures = first.merge(rest.update(gt[1:], predicted[1:])).compute()
    pixels = gt[gt != ignore], predicted[gt != ignore]
    expected = jaccard_score(*pixels, labels=sorted([*labels, 9]), average=None)
    assert [row["iou"] for row in figures["per_class"]] == pytest.approx(expected)
    assert (figures["miou"], figures["pixel_accuracy"]) == pytest.approx(
        (expected.mean(), accuracy_score(*pixels))
    )
    for mean_over, count in (("labelled", len(labels)), (20, 20)):
        metric = metrics.MeanIoU(ignore, mean_over=mean_over).update(gt, predicted)
        assert metric.compute()["miou"] == pytest.approx(expected.sum() / count)


def test_a_palette_is_read_as_indices_and_colours_are_refused(cli, tmp_path):
    labels = blocks(np.random.default_rng(1), [0, 1, 2]).astype(np.uint8)[0]
    Image.fromarray(labels).save(tmp_path / "grey.png")
    coloured = Image.fromarray(labels)
    coloured.putpalette([0, 0, 0, 200, 0, 0, 0, 200, 0])
    coloured.save(tmp_path / "palette.png")
    coloured.convert("RGB").save(tmp_path / "rgb.png")
    assert (
        cli("metrics", "miou", tmp_path / "palette.png", tmp_path / "grey.png", "--json").json[
            "miou"
        ]
        == 1
    )
    assert "not colours" in cli("metrics", "miou", tmp_path / "grey.png", tmp_path / "rgb.png").err


def segments(*categories, crowd=None):
    return [
        {"id": key, "category_id": each, "iscrowd": key == crowd}
        for key, each in enumerate(categories, 1)
    ]


def test_panoptic_quality_by_hand():
    gt = [[1, 1, 1, 1, 0, 0, 2, 2, 2, 2, 3, 3, 4, 4]]
    dt = [[1, 1, 1, 0, 1, 5, 2, 2, 0, 0, 3, 3, 4, 4]]
    metric = metrics.PanopticQuality(CATEGORIES)
    figures = metric.update(
        gt, segments(1, 1, 2, 3, crowd=3), dt, segments(1, 1, 2, 2, 3)
    ).compute()
    # Void leaves the union, an IoU of 0.5 fails, and what lies on a crowd or void is excused.
    assert [(row["tp"], row["fp"], row["fn"]) for row in figures["per_class"]] == [
        (1, 1, 1),
        (0, 1, 0),
        (0, 0, 1),
    ]
    assert figures["things"] == {"pq": 0.75 / 2 / 2, "sq": 0.75 / 2, "rq": 0.25, "classes": 2}


@pytest.mark.parametrize(
    ("dt", "listed", "cause"),
    [
        ([[1, 2]], segments(1), "segments 2 are in only one"),
        ([[1, 1]], segments(1, 1), "segments 2 are in only one"),
        ([[1, 1]], segments(9), "do not list 9"),
        ([[1, 1]], [{"id": 1}], "category_id"),
        ([[1, 1, 1]], segments(1), "shape"),
    ],
)
def test_a_faulty_panoptic_prediction_is_refused(dt, listed, cause):
    with pytest.raises(detmap.InputError, match=cause):
        metrics.PanopticQuality(CATEGORIES).update([[1, 1]], segments(1), dt, listed)


def test_the_official_figures_of_the_other_measures(shared, cli, monkeypatch):
    monkeypatch.chdir(shared / "data")
    entries = json.loads((shared / "data" / "benchmark-checks.json").read_text())
    entries = [
        each for each in entries if {"metrics", "boundary", "--lrp"} & set(each["args"].split())
    ]
    assert len(entries) == 5
    for entry in entries:
        document = cli(*entry["args"].split(), "--json").json
        for path, expected in entry["expect"].items():
            outer, _, key = path.rpartition("/")
            assert (document[outer] if outer else document)[key] == pytest.approx(
                expected, abs=1e-9
            )


@pytest.mark.parametrize("gt_type", ["?", "u1", "i1", ">i2", "u4", "i8"])
@pytest.mark.parametrize("predicted_type", ["u1", "i4", "u8"])
def test_pairs_of_labels_are_counted_whatever_their_types_and_runs(gt_type, predicted_type):
    rng = np.random.default_rng(0)
    for size, longest_run in ((0, 1), (1, 1), (70, 1), (3000, 1), (3000, 200)):
        gt, predicted = (
            rng.integers(low, 300, size).repeat(rng.integers(1, longest_run + 1, size))[:size]
            for low in (-300, 0)
        )
        gt, predicted = gt.astype(gt_type), predicted.astype(predicted_type)[::-1]
        expected = Counter(zip(gt.tolist(), predicted.tolist(), strict=True))
        assert count_pairs(LabelMap(gt), LabelMap(predicted), "maps") == expected
