"""A saved or pickled result is the same result, in every analysis."""

import io
import json
import os
import pickle
import shutil

import numpy as np
import pytest

import detmap
from tests.conftest import ROOT
from tests.support.oracles import random_coco
from tests.support.random_shapes import random_masks, random_poses

FORMATS = ROOT / "fixtures" / "formats"


@pytest.fixture
def pair(sample):
    return sample / "gt.json", sample / "dt.json"


def analyses(result):
    parts = (result, result.errors(), result.thresholds(), result.intervals(resamples=20))
    return [part.to_dict() for part in parts], result.precision.tobytes()


def copies(result, folder):
    result.save(folder / "result.npz")
    return detmap.Result.load(folder / "result.npz"), pickle.loads(pickle.dumps(result))


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (random_coco, {}),
        (random_coco, {"protocol": "voc12", "class_agnostic": True, "nms": 0.5}),
        (random_coco, {"protocol": "lvis", "ignore": "height<20", "sizes": "tiny=0:9"}),
        (random_coco, {"protocol": "dota"}),
        (random_masks, {"iou_type": "segm"}),
        (random_masks, {"iou_type": "polygon"}),
        (random_poses, {"iou_type": "keypoints"}),
    ],
)
@pytest.mark.heavy
def test_every_geometry_and_option_survives(make, options, tmp_path):
    result = detmap.evaluate(*make(3), **options)
    for copy in copies(result, tmp_path):
        assert analyses(copy) == analyses(result)


def test_attributes_and_a_subset_survive(pair, tmp_path):
    result = detmap.evaluate(*pair, only_classes=["car", "kite"])
    for copy in copies(result, tmp_path):
        assert analyses(copy) == analyses(result)
        assert copy.slices("lighting").to_dict() == result.slices("lighting").to_dict()


@pytest.mark.parametrize(
    ("gt", "dt"), [("voc", "detections.csv"), ("yolo/data.yaml", "detections.csv")]
)
def test_a_result_from_any_format_can_leave_a_process(gt, dt, tmp_path):
    result = detmap.evaluate(FORMATS / gt, FORMATS / dt, image_sizes=FORMATS / "sizes.json")
    for copy in copies(result, tmp_path):
        assert analyses(copy) == analyses(result)


@pytest.mark.parametrize("options", [{}, {"only_classes": "car", "min_score": 0.3}, {"iou": 0.6}])
@pytest.mark.heavy
def test_compare_takes_a_saved_baseline(pair, sample, tmp_path, options):
    detmap.evaluate(*pair).save(saved := tmp_path / "baseline.npz")
    other = sample / "dt_b.json"

    def compared(*sources):
        return detmap.compare(*sources, resamples=20, **options).to_dict() | {"names": None}

    expected, second = compared(*pair, other), detmap.evaluate(pair[0], other)
    assert compared(pair[0], saved, other) == expected
    assert compared(pair[0], saved, second) == compared(None, saved, second) == expected
    with pytest.raises(detmap.InputError, match="not scored against"):
        detmap.compare(random_coco(1)[0], saved, second)


def test_damage_is_a_clear_error(pair, tmp_path):
    detmap.evaluate(*pair).save(path := tmp_path / "result.npz")
    content = path.read_bytes()
    arrays = dict(np.load(path))
    header = json.loads(arrays["header"].tobytes())

    def rewritten(changes=(), **fields):
        archive = io.BytesIO()
        text = np.frombuffer(json.dumps(header | fields).encode(), np.uint8)
        np.savez(archive, **arrays | dict(changes) | {"header": text})
        return archive.getvalue()

    middle = len(content) * 3 // 4
    for damaged in (
        b"",
        content[:middle],
        content[:middle] + bytes(40 * [255]) + content[middle + 40 :],
        pickle.dumps(header),
        rewritten({"objects/image": arrays["objects/image"] + 1000}),
        rewritten({"objects/image": np.array([print], object)}),
        rewritten(classes=header["classes"] | {"ids": [1], "names": None, "listed": None}),
        (ROOT / "fixtures" / "evaluator-v1.npz").read_bytes(),
    ):
        path.write_bytes(damaged)
        with pytest.raises(detmap.InputError, match=r"damaged, or was not written by Result\.save"):
            detmap.Result.load(path)
    path.write_bytes(rewritten(format_version=99))
    with pytest.raises(detmap.InputError, match="version 99"):
        detmap.Result.load(path)


def test_scalars_are_finite_floats():
    gt = [{"boxes": [[0, 0, 10, 10]], "labels": ["cat"]}]
    dt = [{"boxes": [[0, 0, 10, 10]] * 2, "labels": ["cat", "dog"], "scores": [1, 1]}]
    scalars = detmap.evaluate(gt, dt).scalars(prefix="val/")
    assert {type(value) for value in scalars.values()} == {float}
    assert scalars["val/AP/cat"] == scalars["val/mAP"] == pytest.approx(1)
    assert {"val/APl", "val/AP/dog"}.isdisjoint(scalars)


def test_a_result_outlives_the_files_that_it_was_read_from(pair, tmp_path):
    paths = [shutil.copy(path, tmp_path) for path in pair]
    result = detmap.evaluate(*paths)
    for path in paths:
        os.remove(path)
    for copy in copies(result, tmp_path):
        assert analyses(copy) == analyses(result)
        assert copy.matches(attributes=False).to_list()
        with pytest.raises(detmap.InputError, match=r"saved without.*attributes=False"):
            copy.matches().to_list()


@pytest.mark.parametrize("more", [{}, {"min_score": 0.2}])
def test_a_baseline_takes_the_options_that_it_was_saved_with(pair, more):
    options = {"ignore_regions": "house", "nms": 0.5, "ignore": "height<20"}
    saved = detmap.evaluate(*pair, **options)
    comparison = detmap.compare(pair[0], saved, pair[1], resamples=2, **options, **more)
    assert comparison.a.value == comparison.b.value == detmap.evaluate(*pair, **options, **more).map


def test_a_baseline_with_other_options_is_not_compared_in_silence(pair):
    def compare(saved, **options):
        baseline = detmap.evaluate(*pair, **saved)
        return detmap.compare(pair[0], baseline, pair[1], resamples=2, **options)

    assert "0.5 and nothing" in dict(compare({"min_score": 0.5}).warnings)["saved-options-differ"]
    with pytest.raises(detmap.InputError, match=r"min_score= cannot be changed.*0\.5"):
        compare({"min_score": 0.5}, min_score=0.3)
    with pytest.raises(detmap.InputError, match=r"different ignore=.*height<20"):
        compare({"ignore": "height<20"})


def test_a_saved_result_keeps_its_protocol_unless_another_is_named(pair):
    saved = detmap.evaluate(*pair, protocol="voc12")
    for options in ({}, {"iou": 0.75}, {"protocol": "coco"}):
        expected = detmap.evaluate(*pair, **{"protocol": "voc12"} | options).map
        assert detmap.compare(None, saved, saved, resamples=2, **options).a.value == expected


def test_no_folder_of_the_author_is_saved(tmp_path):
    """So a baseline from one machine also pairs with a result from another."""

    def scored(home):
        home.mkdir()
        paths = [f"{home}/{video}/{frame}.jpg" for video in ("day", "night") for frame in (1, 2)]
        rows = [f"{path},cat,0,0,9,9" for path in paths]
        header = "image,class,xmin,ymin,xmax,ymax"
        gt = "".join(f"{row},{home}/clip.mp4,/m/01g317,0.{at}\n" for at, row in enumerate(rows))
        (home / "gt.csv").write_text(f"{header},source,kind,score\n{gt}")
        (home / "dt.csv").write_text(f"{header},score\n{rows[0]},0.5\n{rows[3]},0.6\n")
        return detmap.evaluate(home / "gt.csv", home / "dt.csv", only_images=paths[1:])

    result = scored(tmp_path / "private stuff")
    assert "private stuff" in str(result.warnings)
    result.save(tmp_path / "result.npz")
    content = (tmp_path / "result.npz").read_bytes()
    for folder in ("private", "stuff", tmp_path.name):
        assert not any(folder.encode(code) in content for code in ("utf-8", "utf-32-le"))
    assert any("/m/01g317".encode(code) in content for code in ("utf-8", "utf-32-le"))
    loaded = detmap.Result.load(tmp_path / "result.npz")
    assert loaded.summary["AR100"] == result.summary["AR100"] == pytest.approx(1 / 3)
    assert dict(loaded.warnings).keys() == dict(result.warnings).keys()
    compared = detmap.compare(None, tmp_path / "result.npz", scored(tmp_path / "elsewhere"))
    assert compared.to_dict()["difference"]["value"] == 0
