"""CrowdPose and COCO-WholeBody, against pycocotools on files that are edited to their rules."""

import contextlib
import copy
import io
import json

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import detmap
from detmap.challenges import challenge_of
from tests.support.people import PARTS, poses

SKELETONS = {"crowdpose": {"keypoints": 14}, "wholebody": PARTS}
FIGURES = ("AP", "AP50", "AP75", "APm", "APl", "AR", "AR50", "AR75", "ARm", "ARl")
both = pytest.mark.parametrize("protocol", SKELETONS)


def sigmas_of(protocol):
    return np.array(challenge_of(detmap.PROTOCOLS[protocol]).sigmas)


def pycocotools_figures(gt, dt, sigmas, images=None):
    with contextlib.redirect_stdout(io.StringIO()):
        labels = COCO()
        labels.dataset = copy.deepcopy(gt) | {"info": {}}
        labels.createIndex()
        run = COCOeval(labels, labels.loadRes(copy.deepcopy(dt)), "keypoints")
        run.params.kpt_oks_sigmas = sigmas
        run.params.imgIds = run.params.imgIds if images is None else images
        run.evaluate(), run.accumulate(), run.summarize()
    return dict(zip(FIGURES, np.where(run.stats < 0, np.nan, run.stats), strict=True))


@pytest.mark.parametrize("seed", range(4))
def test_crowdpose(seed):
    gt, dt = poses(seed, SKELETONS["crowdpose"])
    summary = detmap.evaluate(gt, dt, protocol="crowdpose").summary
    for each in gt["annotations"]:
        each["area"] = each["bbox"][2] * each["bbox"][3] * 0.53
    sigmas = np.repeat([0.079, 0.072, 0.062, 0.107, 0.087, 0.089, 0.079], 2)
    expected = pycocotools_figures(gt, dt, sigmas)
    expected = {name: value for name, value in expected.items() if name[-1] not in "ml"}
    for level, indices in (("easy", [0]), ("medium", [0.2, 0.5]), ("hard", [0.8, 1])):
        images = [each["id"] for each in gt["images"] if each["crowdIndex"] in indices]
        expected[f"AP_{level}"] = round(pycocotools_figures(gt, dt, sigmas, images)["AP"], 4)
    assert summary == pytest.approx(expected, abs=1e-12, nan_ok=True)


def part_figures(gt, dt, keys, score_key, sigmas):
    gt, results = copy.deepcopy(gt), []
    for each in gt["annotations"]:
        each["keypoints"] = [number for key in keys for number in each[key]]
        each["num_keypoints"] = np.count_nonzero(each["keypoints"][2::3])
    for each in dt:
        body = np.reshape(each["keypoints"], (-1, 3))[:, :2]
        box = each["bbox"] if "bbox" in dt[0] else [*body.min(axis=0), *np.ptp(body, axis=0)]
        points = [number for key in keys for number in each[key]]
        own = {"keypoints": points, "bbox": box, "score": each.get(score_key, each["score"])}
        results += [each | own] * (max(points[2::3]) > 0)
    return pycocotools_figures(gt, results, sigmas)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.heavy
def test_wholebody(seed, tmp_path):
    gt, dt = poses(seed, PARTS)
    if seed % 2:
        dt = [each | {"bbox": [0, 0, 20 + 7 * at % 150, 90]} for at, each in enumerate(dt)]
    sigmas, start = sigmas_of("wholebody"), 0
    expected = part_figures(gt, dt, PARTS, "wholebody_score", sigmas)
    for key, count in PARTS.items():
        name = key.removesuffix("_kpts").replace("keypoints", "body")
        own = part_figures(gt, dt, [key], f"{name}_score", sigmas[start : start + count])
        expected |= {f"AP_{name}": own["AP"], f"AR_{name}": own["AR"]}
        start += count
    (tmp_path / "dt.json").write_text(json.dumps(dt))
    joined = [
        {key: each[key] for key in each.keys() - PARTS}
        | {"keypoints": [number for key in PARTS for number in each[key]]}
        for each in dt
    ]
    for results in (dt, tmp_path / "dt.json", joined):
        summary = detmap.evaluate(gt, results, protocol="wholebody").summary
        assert summary == pytest.approx(expected, abs=1e-12, nan_ok=True)


def test_wholebodys_sigmas_are_the_published_ones(shared):
    published = json.loads((shared / "data" / "wholebody" / "sigmas.json").read_text())
    assert sigmas_of("wholebody") == pytest.approx(np.concatenate([*published.values()]), abs=1e-16)


def test_wholebody_names_a_missing_part():
    gt, dt = poses(0, PARTS)
    without = [{key: each[key] for key in each.keys() - {"face_kpts"}} for each in dt]
    for results in (without, dt[:3] + without[3:]):
        with pytest.raises(detmap.InputError, match="face_kpts"):
            detmap.evaluate(gt, results, protocol="wholebody")


def test_crowdposes_levels_are_undefined_without_an_index():
    gt, dt = poses(0, SKELETONS["crowdpose"])
    expected = detmap.evaluate(gt, dt, protocol="crowdpose").map
    del gt["images"][0]["crowdIndex"]
    result = detmap.evaluate(gt, dt, protocol="crowdpose")
    assert result.map == expected
    assert np.isnan([result.summary[f"AP_{each}"] for each in ("easy", "medium", "hard")]).all()


@both
def test_another_protocol_gets_a_hint(protocol):
    files, code = poses(0, SKELETONS[protocol]), f"looks-like-{protocol}"
    sigmas = sigmas_of(protocol)[: SKELETONS[protocol]["keypoints"]]
    assert (
        protocol
        in dict(detmap.evaluate(*files, iou_type="keypoints", sigmas=sigmas).warnings)[code]
    )
    assert code not in dict(detmap.evaluate(*files, protocol=protocol).warnings)


def test_fourteen_points_without_sigmas_name_crowdpose():
    with pytest.raises(detmap.InputError, match="crowdpose"):
        detmap.evaluate(*poses(0, SKELETONS["crowdpose"]), iou_type="keypoints")


@both
@pytest.mark.heavy
def test_saved_results_gates_and_empty_results_have_the_further_figures(protocol, tmp_path):
    gt, dt = poses(1, SKELETONS[protocol])
    a, b, none = (detmap.evaluate(gt, each, protocol=protocol) for each in (dt, dt[::2], []))
    a.save(tmp_path / "result.npz")
    assert detmap.Result.load(tmp_path / "result.npz").to_dict() == a.to_dict()
    names = [name for name in a.summary if name.endswith(("_face", "_medium"))]
    assert [none.summary[name] for name in names] == [0] * len(names)
    limits = dict.fromkeys(names, 0.01)
    gate = detmap.compare(gt, dt, dt[::2], protocol=protocol, resamples=8, fail_if_drop=limits).gate
    expected = [(a.summary[name], b.summary[name]) for name in names]
    assert [(each.a, each.b) for each in gate.checks] == expected


@both
def test_an_evaluator_gives_the_figure_of_the_files(protocol):
    gt, dt = poses(2, SKELETONS[protocol])
    dt = [{key: each[key] for key in each if not key.endswith("_score")} for each in dt]
    for each in gt["annotations"]:
        del each["num_keypoints"]
    evaluator = detmap.Evaluator(protocol=protocol, box_format="xywh")

    def arrays(records, image, **keys):
        own = [each for each in records if each["image_id"] == image["id"]]
        points = [[x for key in SKELETONS[protocol] for x in each[key]] for each in own]
        columns = {name: [each[key] for each in own] for name, key in keys.items()}
        return [columns | {"labels": [1] * len(own), "keypoints": points}]

    for image in gt["images"]:
        targets = arrays(gt["annotations"], image, boxes="bbox", area="area", iscrowd="iscrowd")
        evaluator.update(arrays(dt, image, scores="score"), targets)
    assert evaluator.compute().map == detmap.evaluate(gt, dt, protocol=protocol).map


@both
def test_other_shapes_and_rules_are_refused_by_name(protocol):
    files = poses(0, SKELETONS[protocol])
    with pytest.raises(detmap.InputError, match="scores keypoints"):
        detmap.evaluate(*files, protocol=protocol, iou_type="bbox")
    with pytest.raises(detmap.InputError, match=f"explain is not available under {protocol}"):
        detmap.explain(*files, protocol, "coco")


def test_converted_results_keep_every_part(tmp_path):
    gt, dt = poses(0, PARTS)
    keywords = {"to": "coco", "output": tmp_path / "dt.json", "gt": gt}
    with pytest.raises(detmap.InputError, match="convert is not available under wholebody"):
        detmap.convert(dt, protocol="wholebody", **keywords)
    detmap.convert(dt, iou_type="keypoints", **keywords)
    converted = detmap.evaluate(gt, tmp_path / "dt.json", protocol="wholebody")
    np.testing.assert_equal(
        converted.summary, detmap.evaluate(gt, dt, protocol="wholebody").summary
    )
