"""The Python front doors, called in the ways that people try."""

import subprocess
import sys

import numpy as np
import pytest

import detmap
from detmap import metrics
from tests.conftest import ROOT


@pytest.fixture
def pair(sample):
    return sample / "gt.json", sample / "dt.json"


def test_a_generator_of_classes_serves_every_evaluation(pair):
    expected = detmap.evaluate(*pair, only_classes=["car"]).map
    walk = detmap.explain(*pair, "voc07", "coco", only_classes=iter(["car"]))
    both = detmap.compare(*pair, pair[1], resamples=2, only_classes=iter(["car"]))
    assert walk.end.map == both.a.value == both.b.value == expected


@pytest.mark.parametrize(
    "ids", [[1.0, 3.0], np.array([1.0, 3.0]), [np.array(1), np.int8(3)], "1,3"]
)
def test_ids_choose_the_same_classes_in_any_type(pair, ids):
    assert list(detmap.evaluate(*pair, only_classes=ids).per_class) == ["tree", "car"]


def test_arguments_of_the_wrong_type_are_named(pair):
    with pytest.raises(detmap.InputError, match="iou_type must be text"):
        detmap.evaluate(*pair, iou_type=["bbox", "segm"])
    with pytest.raises(detmap.InputError, match="dt_format must be a reader's name"):
        detmap.evaluate(*pair, dt_format=["coco"])
    with pytest.raises(detmap.InputError, match="iou must be one of"):
        detmap.evaluate(*pair).curve(iou=[0.5, 0.75])
    with pytest.raises(detmap.InputError, match="path must be a path"):
        detmap.Evaluator.load(None)


def test_swapped_lists_and_a_lone_image_are_named():
    truth = {"boxes": [[0, 0, 8, 8]], "labels": [1]}
    found = truth | {"scores": [1]}
    with pytest.raises(detmap.InputError, match="`evaluate` takes the ground truth first"):
        detmap.evaluate([found], [truth])
    with pytest.raises(detmap.InputError, match="`update` the predictions"):
        detmap.Evaluator().update([truth], [found])
    with pytest.raises(detmap.InputError, match="a list with one dict of arrays per image"):
        detmap.evaluate(truth, found)


@pytest.mark.filterwarnings("error")
def test_a_float32_beta_is_a_number_like_any_other(pair):
    result = detmap.evaluate(*pair)
    assert result.thresholds(beta=np.float32(2)).to_dict() == result.thresholds(beta=2).to_dict()


@pytest.mark.heavy
def test_help_works_without_torch():
    script = "import sys, detmap; sys.modules['torch'] = None; help(detmap)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=ROOT)
    assert "Score detections against ground truth" in done.stdout


def test_a_missing_extra_names_its_install_command():
    script = "import sys; sys.modules['torch'] = None; import detmap.torch"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=ROOT)
    assert 'pip install ".[torch]"' in done.stderr


@pytest.mark.parametrize(
    ("kind", "batch", "count"),
    [
        (metrics.ConfusionMatrix, ([0, 1], [0, 0]), lambda total: total.matrix.sum()),
        (metrics.FeatureStatistics, ([[0], [1]],), lambda total: total.count),
        (metrics.Perplexity, ([-1, -2],), lambda total: total.tokens),
    ],
)
def test_metrics_merge_as_the_evaluator_does(kind, batch, count):
    part, total = kind(), kind()
    part.update(*batch)
    assert total.merge(part, kind(), part) is total
    with pytest.raises(detmap.InputError, match=f"expected a {kind.__name__} to merge, got list"):
        total.merge(part, [part])
    assert count(total) == 4


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: metrics.ConfusionMatrix(3), r"range\(10\)"),
        (lambda: metrics.ConfusionMatrix("cat,dog"), "a list of names"),
        (lambda: metrics.ConfusionMatrix(threshold="high"), "threshold must be a number"),
        (lambda: metrics.f_beta(0.5, 0.5, None), "beta must be a positive number"),
        (lambda: metrics.f_beta(0.5, 0.5, 1e200), "beta must be a positive number"),
        (lambda: metrics.mmd(np.eye(2), np.eye(2), kernel="rbf"), "kernel must be a function"),
        (lambda: metrics.psnr(np.eye(2), np.eye(2), data_range="max"), "data_range must be"),
        (lambda: metrics.Perplexity(ignore_index=[0, 1]), "one token id"),
    ],
)
def test_metrics_name_an_option_of_the_wrong_type(call, cause):
    with pytest.raises(detmap.InputError, match=cause):
        call()


@pytest.mark.heavy
def test_tensors_serve_as_options_and_as_rows_of_a_list():
    torch = pytest.importorskip("torch")
    ramp = torch.arange(64.0).reshape(8, 8)
    assert metrics.psnr(ramp, ramp + 6.3, data_range=ramp.max()) == pytest.approx(20)
    assert metrics.f_beta(0.8, 0.9, torch.tensor(2)) == metrics.f_beta(0.8, 0.9, 2)
    assert metrics.ConfusionMatrix(threshold=torch.tensor(3.0)).update([0, 1], [2.5, 3]) == 1
    truth = {"boxes": [[0, 0, 8, 8]], "labels": [1]}
    rows = list(torch.tensor(truth["boxes"], dtype=torch.bfloat16, requires_grad=True))
    found = truth | {"boxes": rows, "scores": [1]}
    assert detmap.evaluate([truth], [found], protocol="voc12").map == 1
