"""Rows of the ground truth that stand for no object of their own."""

import pytest

import detmap
from tests.support.format_writers import write


def warnings(folder, *lines, **options):
    gt = write(folder / "gt/a.txt", "\n".join(["car 10 10 50 50", *lines]))
    dt = write(folder / "dt/a.txt", "car 0.9 10 10 50 50")
    return dict(detmap.evaluate(gt, dt, **options).warnings)


@pytest.mark.parametrize(
    ("name", "remedy", "options"),
    [
        ("DontCare", "ignore_regions", {"ignore_regions": "DontCare"}),
        ("No finding", "class_map", {"class_map": {"No finding": None}}),
    ],
)
def test_a_class_that_is_a_placeholder(name, remedy, options, tmp_path):
    message = warnings(tmp_path, f"{name} 60 60 90 90")["placeholder-class"]
    assert remedy in message and "would be 1.000 rather than 0.500" in message
    assert warnings(tmp_path, f"{name} 60 60 90 90", **options) == {}


def test_a_box_of_zeros(tmp_path):
    assert "line 2" in warnings(tmp_path, "car 0 0 0 0")["zero-boxes"]


def test_objects_that_are_written_twice(tmp_path):
    assert "repeated-objects" in warnings(tmp_path, "car 10 10 50 50")
    assert "repeated-objects" not in warnings(tmp_path, "car 10 10 50 51")
