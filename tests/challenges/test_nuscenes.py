import json
import shutil

import numpy as np
import pytest

import detmap
from benchmarks.streets import write_nuscenes
from detmap.challenges.nuscenes import reading as results_reader
from tests.conftest import ROOT

FIXTURE = ROOT / "fixtures" / "driving" / "nuscenes"
TABLES = FIXTURE / "v1.0-trainval"
# What nuscenes-devkit 1.2.0 gives for the fixture, through benchmarks/nuscenes_devkit.py.
DEVKIT = {
    "mAP": 0.3905440459855064,
    "NDS": 0.43169500768861824,
    "mATE": 0.6147706863587923,
    "mASE": 0.3362590024361527,
    "mAOE": 0.40086865066412525,
    "mAVE": 0.6142238029620555,
    "mAAE": 0.6696480106202238,
}


def evaluate(dt=FIXTURE / "results.json", gt=TABLES, **options):
    return detmap.evaluate(gt, dt, **{"protocol": "nuscenes"} | options)


def edited(folder, change, **dumping):
    """`change` edits the lists of boxes in place."""
    document = json.loads((FIXTURE / "results.json").read_text())
    change(document["results"])
    (folder / "results.json").write_text(json.dumps(document, **dumping))
    return folder / "results.json"


def every_box(**fields):
    return lambda lists: [box.update(fields) for each in lists.values() for box in each]


def third_box(**fields):
    return lambda lists: [*lists.values()][1][2].update(fields)


def codes(result):
    return {each.code for each in result.warnings}


@pytest.mark.parametrize("options", [{}, {"gt": FIXTURE}, {"split": "generated"}, {"threads": 1}])
def test_figures_equal_the_devkits(options):
    assert evaluate(**options).summary == pytest.approx(DEVKIT, abs=1e-12)


@pytest.mark.parametrize("window", [100, 70_000, 1 << 24])
def test_the_layout_and_the_window_change_nothing(tmp_path, monkeypatch, window):
    monkeypatch.setattr(results_reader, "WINDOW_BYTES", window)
    assert evaluate(edited(tmp_path, dict, indent=2)).summary == pytest.approx(DEVKIT, abs=1e-12)


@pytest.mark.parametrize("empty", [[0], [1, 2], [0, 1, 2, 3]])
def test_empty_lists_may_be_anywhere(tmp_path, empty):
    path = edited(tmp_path, lambda lists: [[*lists.values()][at].clear() for at in empty], indent=1)
    detections = sum(row["detections"] for row in evaluate(path).per_class.values())
    assert detections == 60 * (4 - len(empty))


@pytest.mark.parametrize("length", [200, 5000, 50_000, -2, -1])
def test_truncated_results_are_refused(tmp_path, length):
    (tmp_path / "cut.json").write_bytes((FIXTURE / "results.json").read_bytes()[:length])
    with pytest.raises(detmap.InputError, match="truncated"):
        evaluate(tmp_path / "cut.json")


def test_an_empty_list_is_scored_and_an_absent_sample_is_not(tmp_path):
    absent = evaluate(edited(tmp_path, dict.popitem))
    empty = evaluate(edited(tmp_path, lambda lists: [*lists.values()][-1].clear()))
    assert empty.map < absent.map
    assert codes(absent) - codes(empty) == {"scenes-partly-covered"}
    with pytest.raises(detmap.InputError, match="no list for 1 of the 4"):
        evaluate(edited(tmp_path, dict.popitem), split="generated")


def test_a_split_leaves_out_the_results_of_other_scenes(tmp_path):
    write_nuscenes(tmp_path, scenes=2, samples=3, objects=20, detections=20)
    gt, dt = tmp_path / "v1.0-trainval", tmp_path / "results.json"
    (gt / "splits.json").write_text(json.dumps({"second": ["scene-0001"]}))
    chosen = evaluate(dt, gt, split="second")
    document = json.loads(dt.read_text())
    document["results"] = dict([*document["results"].items()][3:])
    dt.write_text(json.dumps(document))
    assert (
        chosen.to_dict() == evaluate(dt, gt).to_dict() == evaluate(dt, gt, split="second").to_dict()
    )


def test_velocities_may_be_nan(tmp_path):
    summary = evaluate(edited(tmp_path, every_box(velocity=[np.nan, np.nan]))).summary
    assert summary["mAVE"] == 1 and summary["mAP"] == pytest.approx(DEVKIT["mAP"], abs=1e-12)


@pytest.mark.parametrize(
    ("change", "code"),
    [
        (every_box(translation=[3, 4, 0]), "detections-out-of-range"),
        (every_box(detection_score=0), "scores-not-positive"),
    ],
)
def test_traps_get_a_warning(tmp_path, change, code):
    assert code in codes(evaluate(edited(tmp_path, change))) - codes(evaluate())


def test_a_class_without_objects_counts_as_zero(tmp_path):
    tables = shutil.copytree(TABLES, tmp_path / "tables")
    categories = tables / "category.json"
    categories.write_text(categories.read_text().replace("vehicle.car", "vehicle.emergency.police"))
    result = evaluate(gt=tables)
    assert (result.per_class["car"]["AP"], result.per_class["car"]["ATE"]) == (0, 1)
    assert result.map == pytest.approx(DEVKIT["mAP"] - evaluate().per_class["car"]["AP"] / 10)
    assert "no car" in dict(result.warnings)["class-without-objects"]


def test_choosing_a_class_keeps_its_racks():
    chosen = evaluate(only_classes=["bicycle"]).per_class
    assert chosen == {"bicycle": pytest.approx(evaluate().per_class["bicycle"], nan_ok=True)}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (third_box(detection_name="Car"), 'box 3: "detection_name" must be one of "car"'),
        (third_box(attribute_name="moving"), 'box 3: "attribute_name"'),
        (third_box(size=[1, 2]), 'box 3: "size" must be a list of 3 numbers'),
        (third_box(size=[1, -2, 1]), "box 3: the length, width or height is negative"),
        (third_box(translation=[1, np.nan, 1]), 'box 3: "translation" .* finite'),
        (third_box(detection_score=None), 'box 3: "detection_score"'),
        (third_box(sample_token="other"), 'another "sample_token"'),
        (lambda lists: [*lists.values()][1][2].pop("velocity"), 'box 3: there is no "velocity"'),
        (lambda lists: [each.extend(each * 8) for each in lists.values()], "allows 500"),
        (lambda lists: lists.update(other=[]), "no sample for 1 of the 5"),
        (lambda lists: lists.update(other=None), "must have a list"),
        (lambda lists: lists.update(other=[3]), "list of sample 'other'"),
        (dict.clear, "names no sample"),
    ],
)
def test_bad_results_are_refused(tmp_path, change, message):
    with pytest.raises(detmap.InputError, match=message):
        evaluate(edited(tmp_path, change))


def test_bad_tables_are_refused(tmp_path):
    tables = shutil.copytree(TABLES, tmp_path / "tables")
    (tables / "instance.json").write_text("[]")
    with pytest.raises(detmap.InputError, match=r"not in instance\.json"):
        evaluate(gt=tables)
    (tables / "sensor.json").unlink()
    with pytest.raises(detmap.InputError, match=r"has no sensor\.json"):
        evaluate(gt=tables)


def test_the_tables_can_be_scored_by_overlap():
    with pytest.raises(detmap.InputError, match="looks like nuScenes"):
        evaluate(protocol="coco")
    above, volume = (evaluate(protocol="coco", iou_type=each) for each in ("bev", "3d"))
    assert 0 < volume.map < above.map and "looks-like-nuscenes" in codes(above)


def test_a_class_map_that_renames_a_scored_class_is_warned_of():
    files = FIXTURE / "v1.0-trainval", FIXTURE / "results.json"
    renamed = detmap.evaluate(*files, protocol="nuscenes", class_map={"car": "vehicle"})
    assert "no class called car" in dict(renamed.warnings)["class-not-scored"]
