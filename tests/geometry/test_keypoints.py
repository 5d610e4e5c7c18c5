import json

import numpy as np
import pytest

import detmap
from detmap.geometry import PairFinder, geometry
from detmap.options import Options
from detmap.pipeline import load
from detmap.protocols import resolve_protocol
from tests.support.oracles import assert_same_arrays, run_pycocotools
from tests.support.random_shapes import random_poses

POSES = Options(resolve_protocol("coco", "keypoints"))
TWO_POINTS = POSES._replace(sigmas=[0.1, 0.1])
POSE = [10, 20, 2, 40, 60, 1]


def records(*poses, **extra):
    return [{"image_id": 1, "category_id": 1, "keypoints": pose} | extra for pose in poses]


def load_results(*poses):
    return load({"annotations": records(POSE)}, records(*poses, score=1), TWO_POINTS).detections


@pytest.mark.parametrize("seed", range(12))
def test_random_sets_equal_pycocotools(seed, monkeypatch):
    monkeypatch.setattr("detmap.geometry.keypoints.BYTES_PER_TASK", 5000)
    monkeypatch.setattr("detmap.geometry.keypoints.TERMS_AT_ONCE", 300)
    points = [17, 17, 3, 133][seed % 4]
    truth, results = random_poses(seed, points, with_boxes=seed % 3 == 0)
    sigmas = None if points == 17 else np.linspace(0.02, 0.1, points)
    params = {} if sigmas is None else {"kpt_oks_sigmas": sigmas}
    expected = run_pycocotools(truth, results, "keypoints", **params)
    result = detmap.evaluate(truth, results, iou_type="keypoints", sigmas=sigmas)
    assert_same_arrays(result, expected)
    np.testing.assert_array_equal(result.stats, expected.stats)

    dataset = load(truth, results, POSES._replace(sigmas=sigmas))
    for cell, matrix in expected.ious.items():
        if len(matrix):
            found = sorted(expected._dts[cell], key=lambda each: -each["score"])[:20]
            pairs = [(dt["id"] - 1, gt["id"] - 1) for dt in found for gt in expected._gts[cell]]
            pairs = dataset, *np.array(pairs, np.int32).T.copy(), None
            np.testing.assert_array_equal(geometry("keypoints").measure(*pairs), matrix.ravel())
            assert (geometry("keypoints").ceiling(*pairs) >= matrix.ravel()).all()


@pytest.mark.parametrize("floor", [0.001, 0.05, 0.2])
@pytest.mark.parametrize("area", [-1, 0, 100, 1e300])
def test_skipping_distant_poses_loses_no_pair(floor, area):
    poses = np.random.default_rng(0).normal(0, 5, (400, 3))
    poses[:, 2] = np.arange(400) % 9
    truth = {"annotations": records(*poses[:200].tolist(), area=area, bbox=[0, 0, 1, 1])}
    found = records(*poses[190:].tolist(), score=1)
    finder = PairFinder(load(truth, found, POSES._replace(sigmas=[0.1])), POSES.protocol)
    queue = finder.queue(np.arange(len(found)))
    every, kept = (np.hstack([*finder.pairs(queue, lowest)]) for lowest in (0, floor))
    assert kept.size
    np.testing.assert_array_equal(kept, every[:, every[2] >= floor])


def test_results_without_boxes_get_them_from_their_keypoints():
    truth, results = random_poses(0, points=30)
    assert_same_arrays(detmap.evaluate(truth, results), run_pycocotools(truth, results))


def test_public_data(shared):
    folder = shared / "data" / "coco-keypoints"
    for case in json.loads((folder / "expected.json").read_text())["cases"]:
        files = folder / case["ground_truth"]["path"], folder / case["detections"]["path"]
        result = detmap.evaluate(*files, iou_type="keypoints")
        person = case["figures"].pop("per_class")["person"]
        expected = {k: np.nan if v in (None, -1) else v for k, v in case["figures"].items()}
        assert dict(result.summary) == pytest.approx(expected, abs=1e-15, nan_ok=True)
        assert result.per_class["person"]["AP50"] == pytest.approx(person["AP50"], abs=1e-15)


def test_arrays_give_the_figures_of_records():
    truth, results = random_poses(1)
    for record in truth["annotations"]:
        del record["num_keypoints"]

    def per_image(listed, **keys):
        keys |= {"labels": "category_id", "keypoints": "keypoints"}
        return [
            {name: [r[key] for r in listed if r["image_id"] == image] for name, key in keys.items()}
            for image in [*sorted(each["id"] for each in truth["images"]), "an empty image"]
        ]

    targets = per_image(truth["annotations"], boxes="bbox", area="area", iscrowd="iscrowd")
    found = per_image(results, scores="score")
    for image in found:
        image["keypoints"] = np.reshape(image["keypoints"], (-1, 17, 3))[..., :2]
    arrays = detmap.evaluate(targets, found, iou_type="keypoints", gt_boxes="xywh")
    expected = detmap.evaluate(truth, results, iou_type="keypoints")
    assert expected.map > 0
    np.testing.assert_array_equal(arrays.precision, expected.precision)


def test_what_an_object_lacks_is_derived():
    unlabelled = [None, float("nan"), 0, 40, 60, 1]
    annotations = records(POSE, [], unlabelled) + records(POSE, bbox=[0, 0, 50, 70])
    objects = load({"annotations": annotations}, [], TWO_POINTS).objects
    assert objects.area.tolist() == [30 * 40, 0, 0, 50 * 70]
    assert objects.flags.astype(bool).tolist() == [False, True, False, False]
    assert geometry("keypoints").outlines(objects, 2)[0].tolist() == [[40, 60]]


@pytest.mark.parametrize(
    ("protocol", "area"), [("coco", 900), ("ultralytics-8.4.176", 0.53 * 2000)]
)
def test_the_protocol_says_which_area_scales_oks(protocol, area):
    truth = {"annotations": records(POSE, bbox=[0, 0, 40, 50], area=900)}
    found = records([15, 20, 1, 40, 65, 1], score=1)
    oks = np.exp(-(5**2) / (2 * area * 0.2**2))
    options = {"protocol": protocol, "iou_type": "keypoints", "sigmas": [0.1, 0.1]}
    assert detmap.evaluate(truth, found, iou=oks - 1e-6, **options).map > 0.99
    assert detmap.evaluate(truth, found, iou=oks + 1e-6, **options).map == 0


def test_sigmas_in_each_form(tmp_path):
    (tmp_path / "lines.txt").write_bytes("\ufeff0.05\r\n0.1\r\n".encode())
    (tmp_path / "list.json").write_text("[0.05, 1e-1]")
    truth = {"annotations": records(POSE)}
    for given in ((0.05, 0.1), "0.05, .1", tmp_path / "lines.txt", str(tmp_path / "list.json")):
        sigmas = load(truth, [], POSES._replace(sigmas=given)).constants["sigmas"]
        assert sigmas.tolist() == [0.05, 0.1]
    for given, cause in (
        (None, "2 keypoints, but COCO's person has 17 sigmas"),
        ("0.1", "2 keypoints, but there are 1 sigmas"),
        ("0.1,0", "positive"),
        (["wide", "narrow"], "must be numbers"),
        ("absent.txt", "cannot read absent"),
    ):
        with pytest.raises(detmap.InputError, match=cause):
            load(truth, [], POSES._replace(sigmas=given))


@pytest.mark.parametrize(
    ("pose", "cause"),
    [
        ([1, 2, 3, 4], "there are 4 numbers"),
        (POSE * 2, "4 points, where other records have 2"),
        (None, "0 points"),
        ({"nose": [1, 2]}, "not a list of numbers"),
        (["10", *POSE[1:]], "not a list of numbers"),
        ([float("-inf"), *POSE[1:]], "not finite"),
    ],
)
def test_a_faulty_pose_is_refused_by_record(pose, cause):
    with pytest.raises(detmap.InputError, match=f"the detections, record 2: .*{cause}"):
        load_results(POSE, pose)


def test_limits_and_results_without_poses():
    with pytest.raises(detmap.InputError, match="limit is 1,000 keypoints"):
        load_results(POSE * 501)
    with pytest.raises(detmap.InputError, match='no record has "keypoints"'):
        load_results(None, [])


def test_damaged_poses_are_refused_or_read_as_json_reads_them():
    rng = np.random.default_rng(0)
    letters = [*'0123456789[]{},-.e" ', "", "null", "[]", "NaN", "true", "e999"]
    letters += ['"1",', "{},", "false,", "-Infinity,", "7,"]
    outcomes = {"read": 0, "refused": 0}
    while sum(outcomes.values()) < 400:
        text = list("[10.25, 200, 2, -40, 6e-3, 1]")
        for place in rng.integers(len(text), size=rng.integers(1, 4)):
            text[place] = letters[rng.integers(len(letters))]
        try:
            pose = json.loads("".join(text))
        except ValueError:
            continue
        try:
            ours = load_results(pose, POSE).shapes["keypoints"][0]
        except detmap.InputError:
            outcomes["refused"] += 1
            continue
        outcomes["read"] += 1
        flat = np.hstack([np.array(each, float).ravel() for each in pose]).reshape(2, 3)
        np.testing.assert_array_equal(ours[:, :2], flat[:, :2])
    assert min(outcomes.values()) > 50


def test_an_area_larger_than_the_labelled_points_is_no_placeholder():
    face = {"labels": [1], "keypoints": [[[20, 10, 2], [10, 40, 2], [30, 40, 1]]]}
    gt, dt = [face | {"area": [9000]}], [face | {"scores": [0.9]}]
    assert detmap.evaluate(gt, dt, iou_type="keypoints", sigmas=[0.05] * 3).warnings == []


@pytest.mark.parametrize("nested_rows", [0, 1])
def test_flat_and_nested_lists_in_a_file_give_the_poses_of_json(nested_rows, tmp_path, monkeypatch):
    monkeypatch.setattr("detmap.parsing.scanner.CHUNK_BYTES", 3000)
    truth, results = random_poses(1)
    expected = np.reshape([each["keypoints"] for each in results], (-1, 17, 3))
    for record in results[len(results) - nested_rows :]:
        record["keypoints"] = np.reshape(record["keypoints"], (17, 3)).tolist()
    (tmp_path / "dt.json").write_text(json.dumps(results))
    poses = load(truth, tmp_path / "dt.json", POSES).detections.shapes["keypoints"]
    np.testing.assert_array_equal(poses[..., :2], expected[..., :2])
