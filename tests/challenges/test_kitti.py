import shutil

import numpy as np
import pytest

import detmap
from benchmarks.streets import write_kitti
from tests.conftest import ROOT
from tests.support import plain_benchmarks

FIXTURE = ROOT / "fixtures" / "driving" / "kitti"
THRESHOLDS = {"Car": 0.7, "Pedestrian": 0.5, "Cyclist": 0.5}


def evaluate(folder, protocol="kitti", **options):
    return detmap.evaluate(folder / "label_2", folder / "results", protocol=protocol, **options)


def line(name, left=0, height=50, score=None, alpha=0):
    numbers = f"0 0 {alpha} {left} 100 {left + 100} {100 + height} 1.5 1.6 4 {left / 10} 1.6 20 0"
    return f"{name} {numbers} {'' if score is None else score}\n"


def write(folder, labels, results):
    for side, lines in (("label_2", labels), ("results", results)):
        (folder / side).mkdir()
        (folder / side / "000000.txt").write_text("".join(lines))
    return folder


def cars(count, **fields):
    """A row of cars, with falling scores if there is a first."""
    first = fields.pop("score", None)
    scores = [None if first is None else first - at / 1000 for at in range(count)]
    return [line("Car", 200 * at, score=scores[at], **fields) for at in range(count)]


def assert_equal_to_plain(folder, iou_type, thresholds, **options):
    r40, r11 = (
        evaluate(folder, each, iou_type=iou_type, **options) for each in ("kitti", "kitti-r11")
    )
    for name, threshold in thresholds.items():
        for level in plain_benchmarks.LEVELS:
            ap, aos = plain_benchmarks.kitti(folder, name, level, iou_type, threshold)
            assert ap[0] > 0
            assert r40.per_class[name][f"AP_{level}"] == pytest.approx(ap[1:].mean(), abs=1e-12)
            assert r11.per_class[name][f"AP_{level}"] == pytest.approx(ap[::4].mean(), abs=1e-12)
            if iou_type == "bbox":
                assert r40.per_class[name][f"AOS_{level}"] == pytest.approx(
                    aos[1:].mean(), abs=1e-12
                )
    assert r40.map == pytest.approx(np.mean([row["AP_moderate"] for row in r40.per_class.values()]))


@pytest.mark.parametrize("iou_type", ["bbox", "bev", "3d"])
def test_figures_equal_those_of_plain_loops(iou_type):
    assert_equal_to_plain(FIXTURE, iou_type, THRESHOLDS)


@pytest.mark.heavy
@pytest.mark.parametrize("iou_type", ["bbox", "3d"])
def test_crowded_frames_at_the_loose_thresholds(tmp_path, iou_type):
    write_kitti(tmp_path, frames=6, objects=60, detections=90, seed=1)
    loose = {"Car": 0.5, "Pedestrian": 0.25, "Cyclist": 0.25}
    assert_equal_to_plain(tmp_path, iou_type, loose, iou="0.5,0.25,0.25")


def test_a_perfect_detector_of_few_objects_falls_short_with_a_warning(tmp_path):
    result = evaluate(write(tmp_path, cars(11), cars(11, score=0.9)))
    assert result.map == 10 / 40
    assert [each.code for each in result.warnings] == ["too-few-objects"]


def test_a_short_detection_of_another_class_takes_an_object_even_if_its_class_is_left_out(tmp_path):
    thief = line("Pedestrian", height=24, score=0.99)
    folder = write(tmp_path, cars(11, height=26), [*cars(11, height=26, score=0.9), thief])
    for options in ({}, {"only_classes": ["Car"]}):
        assert evaluate(folder, **options).per_class["Car"]["AP"] == 9 / 40


def test_choosing_a_class_keeps_its_figures():
    chosen = evaluate(FIXTURE, iou_type="3d", only_classes=["Car"])
    assert list(chosen.per_class) == ["Car"]
    assert chosen.map == evaluate(FIXTURE, iou_type="3d").per_class["Car"]["AP_moderate"]


def test_one_missing_alpha_turns_aos_off(tmp_path):
    results = [*cars(41, score=0.9), line("Truck", alpha=-10, score=0.1)]
    result = evaluate(write(tmp_path, cars(41), results))
    assert result.map == 1 and np.isnan(result.summary["AOS_moderate"]) and not result.warnings


def test_a_class_without_detections_is_left_out_with_a_warning(tmp_path):
    result = evaluate(write(tmp_path, [*cars(41), line("cyclist", 9000)], cars(41, score=0.9)))
    assert result.map == 1 and np.isnan(result.per_class["Cyclist"]["AP"])
    assert "no bbox detection of Cyclist" in dict(result.warnings)["class-not-scored"]


def test_a_missing_file_is_an_error_and_a_split_chooses_frames(tmp_path):
    folder = shutil.copytree(FIXTURE, tmp_path / "training")
    (folder / "results" / "000007.txt").unlink()
    with pytest.raises(detmap.InputError, match=r"no file for 1 of the 8 .*000007"):
        evaluate(folder)
    frames = [f"{frame:06}" for frame in range(7)]
    (tmp_path / "ImageSets").mkdir()
    (tmp_path / "ImageSets" / "val.txt").write_text("\n".join(frames))
    expected = evaluate(FIXTURE, only_images=frames).summary
    assert evaluate(folder, split="val").summary == expected
    assert evaluate(folder, split=str(tmp_path / "ImageSets" / "val.txt")).summary == expected


@pytest.mark.parametrize(
    ("labels", "results", "message"),
    [
        (cars(2, score=0.9), cars(2), "swapped"),
        (cars(2), [*cars(1, score=0.9), "Car -1 -1 0 1 2"], r"line 2 .* truncated"),
        (cars(2), [line("Car", score="nan")], "not finite"),
    ],
)
def test_bad_lines_are_refused(tmp_path, labels, results, message):
    with pytest.raises(detmap.InputError, match=message):
        evaluate(write(tmp_path, labels, results))


def test_the_usual_table_is_printed():
    rows = [row.split() for row in str(evaluate(FIXTURE)).splitlines()]
    assert ["class", "figure", "IoU", "easy", "moderate", "hard"] in rows
    assert ["Car", "AOS", "0.70"] in [row[:3] for row in rows]


def test_a_class_map_that_renames_a_scored_class_is_warned_of():
    renamed = evaluate(FIXTURE, class_map={"Car": "Vehicle"})
    assert "no class called Car" in dict(renamed.warnings)["class-not-scored"]
    assert "class-not-scored" not in dict(evaluate(FIXTURE, class_map={"Van": "Car"}).warnings)
