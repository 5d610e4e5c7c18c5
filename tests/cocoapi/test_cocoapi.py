"""detmap.cocoapi beside pycocotools: parity, laziness, errors and `install`."""

import copy
import json
import os
from pathlib import Path

import numpy as np
import pytest

import detmap
from detmap import cocoapi
from detmap.cocoapi import files, outcome
from detmap.cocoapi.coco import MEMBERS
from detmap.cocoapi.switch import real_pycocotools
from tests.support.cocoapi_twins import (
    IOU_TYPES,
    PYCOCOTOOLS,
    assert_same,
    finish,
    indexed,
    on_both,
    saved,
    scene,
    three_steps,
)

SETTINGS = {
    "defaults": {},
    "one class": {"useCats": 0},
    "own grids": {"iouThrs": np.array([0.75, 0.0, 1.0, 0.3]), "recThrs": np.array([0, 0.4, 1])},
    "two words of lanes": {"iouThrs": np.linspace(0.1, 0.9, 21)},
    "own sizes": {"areaRng": [[0, 1e10], [500, 2000]], "areaRngLbl": ["all", "medium"]},
    "old switch": {"useSegm": 0},
    "no images": {"imgIds": []},
    "no classes": {"catIds": []},
    "unknown images": {"imgIds": [-5, 10**6]},
}


def everything(api, gt, dt, iou_type="bbox", settings=None):
    """From paths or records. Accumulates twice: from the matches, then from the entries."""
    truth = api.COCO(gt) if isinstance(gt, str) else indexed(api, gt)
    evaluation = api.COCOeval(truth, truth.loadRes(dt), iou_type)
    vars(evaluation.params).update(copy.deepcopy(settings or {}))
    figures = three_steps(evaluation)
    return figures, evaluation.evalImgs, evaluation.ious, finish(evaluation)


@pytest.mark.parametrize("iou_type", IOU_TYPES)
@pytest.mark.parametrize("seed", range(4))
def test_everything_is_equal_from_files_and_records(tmp_path, seed, iou_type):
    sides = scene(seed, iou_type, detections=60)
    on_both(everything, *(saved(tmp_path, *sides) if seed % 2 else sides), iou_type)


@pytest.mark.parametrize(
    ("folder", "iou_type"),
    [("coco-bbox", "bbox"), ("coco-segm", "segm"), ("coco-keypoints/four-images", "keypoints")],
)
def test_real_files(shared, folder, iou_type):
    def code(api):
        truth = api.COCO(str(shared / "data" / folder / "gt.json"))
        found = truth.loadRes(str(shared / "data" / folder / "dt.json"))
        return three_steps(api.COCOeval(truth, found, iou_type))

    assert on_both(code)[0][0] > 0


@pytest.mark.parametrize("name", SETTINGS)
def test_settings(tmp_path, name):
    on_both(everything, *saved(tmp_path, *scene(20)), "bbox", SETTINGS[name])


def test_boxes_stand_in_for_missing_masks(tmp_path):
    truth, results = scene(19, "segm")
    for record in results[::2]:
        del record["segmentation"]
    on_both(everything, *saved(tmp_path, truth, results), "segm")


def test_own_sigmas():
    on_both(everything, *scene(20, "keypoints"), "keypoints", {"kpt_oks_sigmas": np.full(17, 0.2)})


def test_one_class_follows_the_order_of_cat_ids():
    truth, results = scene(21)
    classes = sorted(each["id"] for each in truth["categories"])
    on_both(everything, truth, results, "bbox", {"useCats": 0, "catIds": classes[:0:-1]})


def test_large_selections_match_again_for_their_entries(monkeypatch):
    monkeypatch.setattr(outcome, "FEW_DETECTIONS", 0)
    on_both(everything, *scene(22))


def test_text_ids_and_strays(tmp_path):
    truth, results = scene(23)
    for record in truth["annotations"] + results:
        record["image_id"] = f"{record['image_id']}"
    truth["images"] = [image | {"id": f"{image['id']}"} for image in truth["images"]]
    truth["annotations"][0]["image_id"] = "unlisted"
    del truth["categories"][0]
    on_both(everything, *saved(tmp_path, truth, results))


@pytest.mark.parametrize("from_files", [False, True])
@pytest.mark.parametrize("fault", ["id 0", "share an id"])
def test_misread_ids_give_pycocotools_figures_and_a_warning(tmp_path, fault, from_files):
    truth, results = scene(24, objects=8)
    for index, record in enumerate(truth["annotations"]):
        record |= {"id": index if fault == "id 0" else index // 2 + 1, "iscrowd": 0}
        results.append({key: record[key] for key in ("image_id", "category_id", "bbox")})
        results[-1]["score"] = 1.0
    sides = saved(tmp_path, truth, results) if from_files else (truth, results)
    with pytest.warns(UserWarning, match=fault) as caught:
        (stats, _), *_ = on_both(everything, *sides)
    assert caught[0].filename.endswith("cocoapi_twins.py")
    assert stats[0] != detmap.evaluate(truth, results).map


@pytest.mark.parametrize(
    "change", [{"maxDets": [10, 7, 100]}, {"recThrs": np.array([0.5])}, "classes", "images"]
)
def test_params_changed_before_accumulate(change):
    def code(api, truth, results):
        gt = indexed(api, truth)
        evaluation = api.COCOeval(gt, gt.loadRes(results), "bbox")
        evaluation.evaluate()
        params = evaluation.params
        fewer = {"classes": {"catIds": params.catIds[1:]}, "images": {"imgIds": params.imgIds[:3]}}
        vars(params).update(fewer[change] if isinstance(change, str) else change)
        return finish(evaluation)

    on_both(code, *scene(25))


def test_edited_entries_are_what_accumulates():
    def code(api, truth, results):
        gt = indexed(api, truth)
        evaluation = api.COCOeval(gt, gt.loadRes(results), "bbox")
        evaluation.evaluate()
        for entry in filter(None, evaluation.evalImgs[::2]):
            entry["dtIgnore"][:, ::2] = True
        return finish(evaluation)

    on_both(code, *scene(26))


@pytest.mark.filterwarnings("ignore:__array__:DeprecationWarning")  # from pycocotools.mask
def test_getters(tmp_path):
    def code(api, gt_path, dt_path):
        gt = api.COCO(gt_path)
        images, classes = gt.getImgIds(), gt.getCatIds()
        dt = gt.loadRes(dt_path)
        gt.info()
        return [
            (images, classes, dt.getImgIds(), dt.getCatIds()),
            gt.getAnnIds(),
            gt.getAnnIds(images[0]),
            gt.getAnnIds(imgIds=np.array(images[:4]), catIds=classes[:2], areaRng=[1024, 9216]),
            gt.getAnnIds(catIds=classes[0], iscrowd=False),
            gt.getCatIds(catNms=[f"class {classes[1]}"]),
            gt.getCatIds(catIds=classes[0]),
            gt.getImgIds(catIds=classes[:2]),
            gt.getImgIds(images[:3], classes[0]),
            (gt.loadAnns(1), gt.loadCats(classes), gt.loadImgs(images[0])),
            [gt.annToMask(record) for record in gt.anns.values()],
            [getattr(side, member) for side in (gt, dt) for member in sorted(MEMBERS)],
        ]

    truth, results = scene(27, "segm")
    truth["info"] = {"year": 2017}
    truth["annotations"][0]["segmentation"] = {"size": [200, 200], "counts": [5, 20, 39975]}
    on_both(code, *saved(tmp_path, truth, results))


def test_results_as_an_array():
    truth, results = scene(28)
    rows = [
        [each["image_id"], *each["bbox"], each["score"], each["category_id"]] for each in results
    ]
    on_both(everything, truth, np.array(rows, np.float32))


def test_captions_and_files_without_annotations(tmp_path):
    def code(api, gt_path, dt_path):
        gt = api.COCO(gt_path)
        return gt.dataset, gt.imgToAnns, gt.loadRes(dt_path).dataset

    images, captions = [{"id": 1}, {"id": 2}], [{"id": 5, "image_id": 2, "caption": "a cat"}]
    on_both(code, *saved(tmp_path, {"images": images, "annotations": captions}, captions))
    on_both(code, *saved(tmp_path, {"images": images}, captions))


@pytest.mark.parametrize("iou_type", IOU_TYPES)
def test_the_usual_calls_build_no_records(tmp_path, iou_type):
    gt_path, dt_path = saved(tmp_path, *scene(29, iou_type))
    gt = cocoapi.COCO(Path(gt_path))
    dt = gt.loadRes(Path(dt_path))
    evaluation = cocoapi.COCOeval(gt, dt, iou_type)
    three_steps(evaluation)
    assert MEMBERS.isdisjoint([*vars(gt), *vars(dt)])
    assert {"evalImgs", "ious"}.isdisjoint(vars(evaluation))


@pytest.mark.parametrize("iou_type", ["bbox", "segm"])
def test_files_may_be_rewritten_or_deleted_once_loaded(tmp_path, iou_type):
    def code(api, truth, results):
        gt_path, dt_path = saved(tmp_path, truth, results)
        gt = api.COCO(gt_path)
        dt = gt.loadRes(dt_path)
        saved(tmp_path, truth, results[:1])
        os.remove(gt_path)
        return three_steps(api.COCOeval(gt, dt, iou_type)), len(gt.anns), len(dt.anns)

    on_both(code, *scene(30, iou_type))


def test_a_file_read_in_many_pieces_is_whole(sample, monkeypatch):
    monkeypatch.setattr(files, "BYTES_PER_TASK", 1000)
    assert cocoapi.COCO(sample / "gt.json").dataset == json.loads((sample / "gt.json").read_text())


def test_a_dataset_assigned_over_a_file_is_used(tmp_path):
    def code(api, gt_path, truth, results):
        gt = api.COCO(gt_path)
        gt.dataset = truth
        gt.createIndex()
        return three_steps(api.COCOeval(gt, gt.loadRes(results), "bbox"))

    on_both(code, saved(tmp_path, *scene(31))[0], *scene(32))


def test_pycocotools_own_datasets_are_accepted(sample):
    def code(api):
        gt = PYCOCOTOOLS.COCO(str(sample / "gt.json"))
        return three_steps(api.COCOeval(gt, api.COCO.loadRes(gt, str(sample / "dt.json")), "bbox"))

    on_both(code)


@pytest.mark.parametrize("iou_type", IOU_TYPES)
def test_default_params(iou_type):
    assert_same(cocoapi.Params(iou_type), PYCOCOTOOLS.Params(iou_type))


def test_bad_files_fail_at_once(tmp_path):
    truth, results = scene(33)
    gt_path, dt_path = saved(tmp_path, truth, results)
    gt = cocoapi.COCO(gt_path)
    for load, path in ((cocoapi.COCO, Path(gt_path)), (gt.loadRes, Path(dt_path))):
        with pytest.raises(FileNotFoundError):
            load(tmp_path / "absent.json")
        (tmp_path / "cut.json").write_text(path.read_text()[:-1])
        with pytest.raises(detmap.InputError, match=r"cut\.json.*truncated"):
            load(tmp_path / "cut.json")
    with pytest.raises(AssertionError, match="loadRes"):
        cocoapi.COCO(dt_path)
    with pytest.raises(AssertionError, match="list of records"):
        gt.loadRes(gt_path)
    results[-1]["image_id"] = -1
    Path(dt_path).write_text(json.dumps(results))
    for source in (dt_path, results):
        with pytest.raises(AssertionError, match=r"do not correspond.*image -1"):
            gt.loadRes(source)


def test_a_bad_record_is_named_by_its_place_in_the_file(tmp_path):
    truth, results = scene(34)
    results[-1]["score"] = float("nan")
    gt_path, dt_path = saved(tmp_path, truth, results)
    with pytest.raises(detmap.InputError, match=rf"dt\.json, record {len(results)}:"):
        everything(cocoapi, gt_path, dt_path, settings={"imgIds": [results[-1]["image_id"]]})


@pytest.mark.parametrize("iou_type", IOU_TYPES)
def test_empty_results_score_zero(tmp_path, iou_type):
    gt_path, dt_path = saved(tmp_path, scene(35, iou_type)[0], [])
    for source in (dt_path, []):
        assert everything(cocoapi, gt_path, source, iou_type)[0][0][0] == 0


def test_steps_out_of_order():
    evaluation = cocoapi.COCOeval(iouType="bbox")
    with pytest.raises(RuntimeError, match="evaluate"):
        evaluation.accumulate()
    with pytest.raises(RuntimeError, match="accumulate"):
        evaluation.summarize()


def test_install_and_back():
    import pycocotools.coco
    import pycocotools.cocoeval
    import pycocotools.mask

    def classes():
        return pycocotools.coco.COCO, pycocotools.cocoeval.COCOeval, pycocotools.cocoeval.Params

    real, encode = classes(), pycocotools.mask.encode
    cocoapi.install()
    cocoapi.install()
    try:
        with real_pycocotools():
            assert classes() == real
        assert classes() == (cocoapi.COCO, cocoapi.COCOeval, cocoapi.Params)
        assert pycocotools.mask.encode is encode
    finally:
        cocoapi.uninstall()
    assert classes() == real


def test_drawing():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    pyplot.switch_backend("agg")
    gt = cocoapi.COCO(scene(36, "segm")[0])
    gt.showAnns(gt.loadAnns(gt.getAnnIds(iscrowd=0)), draw_bbox=True)
    assert pyplot.gca().collections
    pyplot.close()
