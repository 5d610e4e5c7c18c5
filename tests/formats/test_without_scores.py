"""Detections without scores are scored with one warning, unless they may have some after all."""

import json

import pytest

import detmap
from tests.support import format_writers as to
from tests.support.oracles import run_pycocotools
from tests.support.outcomes import count, outcomes

pytestmark = pytest.mark.filterwarnings("ignore::detmap.DetmapWarning")
BOXES = [box._replace(score=None) for box in to.DETECTIONS]
WRITERS = [to.coco, to.text, to.yolo, to.yolo_outlines, to.dota, to.voc, to.cvat, to.labelme]


@pytest.mark.parametrize("writer", [*WRITERS, to.comma_separated, to.parquet, to.frame])
@pytest.mark.heavy
def test_any_format(writer, tmp_path):
    gt, results = to.dataset(to.OBJECTS), to.results([box._replace(score=1) for box in BOXES])
    result = detmap.evaluate(
        gt, writer(tmp_path / "dt", BOXES), dt_names=to.NAMES if "yolo" in writer.__name__ else None
    )
    assert result.map == pytest.approx(run_pycocotools(gt, results).stats[0])
    ((code, message),) = result.warnings
    tp, fp, fn = count(*outcomes(gt, results), 0)
    assert code == "no-scores"
    assert f"precision is {tp / (tp + fp):.3f}, recall {tp / (tp + fn):.3f}" in message
    assert "detmap agree" in message


def test_arrays_and_bare_results():
    truth = {"boxes": [[0, 0, 8, 8]], "labels": [1]}
    assert detmap.evaluate([truth], [truth]).map == pytest.approx(1)
    gt = to.dataset(to.OBJECTS)
    bare = [
        {key: each[key] for key in ("image_id", "category_id", "bbox")}
        for each in gt["annotations"]
    ]
    assert detmap.evaluate(gt, bare).map == pytest.approx(1)
    with pytest.raises(detmap.InputError, match='no "scores"'):
        detmap.evaluate([truth, truth], [truth | {"scores": [0.5]}, truth])


@pytest.mark.parametrize("key", ["confidence", "det_score", "certainty"])
@pytest.mark.parametrize("scale", [1, 100])
def test_a_score_under_another_key_is_not_passed_over(key, scale, tmp_path):
    results = to.results(to.DETECTIONS)
    for each in results:
        each[key] = each.pop("score") * scale + 0.001
    with pytest.raises(detmap.InputError, match="dt_fields="):
        detmap.evaluate(to.dataset(to.OBJECTS), to.write(tmp_path / "dt.json", json.dumps(results)))


@pytest.mark.parametrize("writer", [to.voc, to.comma_separated, to.coco, to.yolo])
def test_swapped_arguments_are_still_refused(writer, tmp_path):
    with pytest.raises(detmap.InputError, match="swapped"):
        detmap.evaluate(writer(tmp_path / "dt", to.DETECTIONS), writer(tmp_path / "gt", to.OBJECTS))


def test_yolo_poses(tmp_path):
    points = " ".join(f"0.{40 + at} 0.{60 - at} 2" for at in range(17))
    folder = to.write_all(tmp_path / "labels", {"a.txt": f"0 0.5 0.5 0.4 0.4 {points}"})
    result = detmap.evaluate(folder, folder, iou_type="keypoints", image_sizes={"a": (640, 480)})
    assert result.map == pytest.approx(1)
    assert "save_conf=True" in dict(result.warnings)["no-scores"]


def test_the_cap_does_not_lower_the_figures_that_hold():
    dense = [{"boxes": [[10 * at, 0, 10 * at + 9, 9] for at in range(300)], "labels": [1] * 300}]
    assert "recall 1.000" in dict(detmap.evaluate(dense, dense).warnings)["no-scores"]
