"""Tables' other columns, missing classes, placeholder rows and packed boxes."""

import io
import pickle

import pandas
import pytest

import detmap
from detmap.options import Options
from detmap.pipeline import read_side
from tests.support import format_writers as to
from tests.support import tool_writers as by
from tests.support.format_figures import assert_detections_right
from tests.support.format_writers import DETECTIONS

BOXES = "image,label,x1,y1,x2,y2\n"


def as_csv(path, frame):
    frame.to_csv(path.with_suffix(".csv"))
    return path.with_suffix(".csv")


def as_parquet(path, frame):
    frame.to_parquet(path.with_suffix(".parquet"))
    return path.with_suffix(".parquet")


def as_frame(_path, frame):
    return frame


def as_json(path, frame):
    return to.write(path.with_suffix(".json"), frame.to_json(orient="records"))


def read(tmp_path, text, side="gt", **options):
    return read_side(to.write(tmp_path / "a.csv", text), side, Options.of(options))


def codes(annotations):
    return [note.code for note in annotations.notes]


@pytest.mark.parametrize("save", [as_csv, as_parquet, as_frame, as_json])
def test_other_columns_are_attributes(save, tmp_path):
    text = "image,label,x1,y1,x2,y2,weather,occluded,annotation_id\n"
    text += "c,,,,,,fog,,5\na,cat,1,1,5,5,wet,1,7\na,cat,2,2,6,6,wet,0,8\nb,cat,1,1,5,5,dry,,9\n"
    source = save(tmp_path / "gt", pandas.read_csv(io.StringIO(text)))
    found = pickle.loads(pickle.dumps(read_side(source, "gt", Options())))
    attributes = found.origin.attributes()
    assert set(attributes) == {"weather", "occluded", "annotation_id"}
    assert [attributes["occluded"][at] for at in found.table.positions()] == [1, 0, None]
    weather = {"a": "wet", "b": "dry", "c": "fog"}
    assert found.images.attributes() == {key: {"weather": each} for key, each in weather.items()}
    assert found.table.ids.tolist() == [7, 8, 9]


@pytest.mark.parametrize("save", [as_csv, as_parquet, as_frame])
def test_a_box_may_be_a_dict(save, tmp_path):
    rows = [by.ultralytics_row(box) | {"image": f"{box.image}.jpg"} for box in DETECTIONS]
    assert_detections_right(save(tmp_path / "dt", pandas.DataFrame(rows)))


@pytest.mark.parametrize(
    ("row", "warnings"),
    [
        ("b,No finding,,,,", []),
        ("b,No Finding,0,0,1,1", []),
        ("b,background,0,0,0,0", []),
        ("b,,-1,-1,-1,-1", []),
        ("b,clean,,,,", ["placeholder-rows"]),
        ("b,clean,0,0,1,1", ["placeholder-rows"]),
        ("b,cat,0,0,0,0", ["placeholder-rows"]),
    ],
)
def test_a_placeholder_is_an_image_without_objects(row, warnings, tmp_path):
    found = read(tmp_path, f"{BOXES}a,cat,1,1,5,5\n{row}\n")
    assert (found.images.ids, found.classes.names) == (["a", "b"], ["cat"])
    assert (len(found.table), codes(found)) == (1, warnings)


@pytest.mark.parametrize("row", ["b,cat,,,,", "b,normal,1,1,5,5", "a,cat,0,0,0,0", "b,cat,0,0,1,1"])
def test_other_rows_stay_objects(row, tmp_path):
    assert len(read(tmp_path, f"{BOXES}a,cat,1,1,5,5\n{row}\n").table) == 2


def test_a_column_that_may_be_the_class_is_pointed_out(tmp_path):
    def table(values):
        rows = (f"{image},{value},1,1,5,5\n" for image, value in zip("aabb", values, strict=True))
        return "".join(["image,species,x1,y1,x2,y2\n", *rows])

    (note,) = read(tmp_path, table("xyxy")).notes
    assert note.code == "one-class-assumed" and "'species'" in note.message
    assert not read(tmp_path, table("xxyy")).notes


def test_scores_that_vary_in_ground_truth_are_pointed_out(tmp_path):
    text = "image,label,x1,y1,x2,y2,score\na,cat,1,1,5,5,1\na,cat,1,1,6,6,{}\n".format
    assert codes(read(tmp_path, text(0.5))) == ["ground-truth-has-scores"]
    assert codes(read(tmp_path, text(1))) == []


@pytest.mark.parametrize(
    ("cell", "options"),
    [
        ("cat 0.9 50 20 60 40 " * 3, {}),
        ("0.9 50 20 60 40 " * 3, {}),
        ("0.9 50 20 10 20 " * 3, {}),
        ("50 20 10 20 0.9 " * 3, {}),
        ("7 0.9 55 30 10 20 " * 3, {"dt_boxes": "cxcywh"}),
    ],
)
def test_kaggles_field_orders(cell, options, tmp_path):
    found = read(tmp_path, f"image_id,PredictionString\nb,\na,{cell}\n", "dt", **options)
    assert found.table.boxes_as("xyxy").tolist() == [[50, 20, 60, 40]] * 3
    assert (found.table.scores.tolist(), set(found.images.ids)) == ([0.9] * 3, {"a", "b"})
    assert found.origin.locate(2).endswith("line 3")


@pytest.mark.parametrize(
    "cell", ["7 0.9 55 30 10 20", "0.9 .5 .5 .1 .1", "0.9 1 2 3", "0.9 1 1 5 5"]
)
def test_kaggles_ambiguous_orders_are_refused(cell, tmp_path):
    with pytest.raises(detmap.InputError, match="ambiguous"):
        read(tmp_path, f"image_id,PredictionString\na,{cell}\n", "dt")
