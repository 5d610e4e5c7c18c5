"""Tools' JSON and lists of boxes: pycocotools' figures on the sample, and each tool's quirks."""

import json
import pickle

import numpy as np
import pytest

import detmap
from detmap import formats
from detmap.data import CROWD, EXCLUDED
from detmap.formats.records import layouts
from detmap.options import Options
from detmap.pipeline import read_side
from tests.support import format_writers as to
from tests.support import tool_writers as by
from tests.support.format_figures import assert_right
from tests.support.format_writers import DETECTIONS, NAMES, OBJECTS, SIZES

EITHER_SIDE = [by.label_studio, by.via, by.sagemaker, by.huggingface, by.bdd100k, by.createml]
OF_MODELS = [by.darknet, by.darkflow, by.ultralytics_json, by.ultralytics_by_name, by.roboflow]
OF_MODELS += [by.transformers, by.qwen, by.gemini, by.supervision, by.kaggle]
OF_MODELS += [by.florence, by.rekognition, by.google_vision, by.vertex, by.roboflow_workflow]
OF_MODELS += [by.azure_custom_vision, by.azure_vision_3, by.azure_vision_4, by.azure_automl]
OF_MODELS += [by.sagemaker_batch, by.jumpstart, by.deepstream]


def read(source, side="gt", **options):
    return read_side(source, side, Options.of(options))


def saved(tmp_path, document, name="a.json"):
    text = document if isinstance(document, str) else json.dumps(document)
    return to.write(tmp_path / name, text)


def codes(annotations):
    return [note.code for note in annotations.notes]


def test_each_tool_can_be_named():
    assert set(formats.TOOLS) == set(layouts.TOOLS)


@pytest.mark.parametrize("writer", [*EITHER_SIDE, by.label_studio_min, by.retinanet, by.kaggle])
def test_ground_truth(writer, tmp_path):
    gt, dt = writer(tmp_path / "gt", OBJECTS), to.text(tmp_path / "dt", DETECTIONS)
    result = assert_right(gt, dt, names=NAMES)
    assert set(result.per_class) == set(NAMES)
    assert pickle.loads(pickle.dumps(read(gt))).origin.locate(3).startswith(str(gt))


@pytest.mark.parametrize("writer", EITHER_SIDE + OF_MODELS)
@pytest.mark.heavy
def test_detections(writer, tmp_path):
    assert_right(to.dataset(OBJECTS), writer(tmp_path / "dt", DETECTIONS), dt_names=NAMES)


def test_tensorflows_classes_are_the_ids_of_its_label_map(tmp_path):
    assert_right(to.dataset(OBJECTS), by.tensorflow(tmp_path / "dt", DETECTIONS))


def test_rekognitions_scores_end_at_one(tmp_path):
    scores = read(by.rekognition(tmp_path / "dt", DETECTIONS), "dt").table.scores
    assert sorted(scores) == pytest.approx(sorted(box.score for box in DETECTIONS))


def test_a_keras_list_takes_the_names_beside_it(tmp_path):
    assert_right(by.keras_yolo(tmp_path / "gt", OBJECTS), to.text(tmp_path / "dt", DETECTIONS))


def test_a_darknet_log_scores_as_its_rounded_confidences(tmp_path):
    rounded = [box._replace(score=round(100 * box.score) / 100) for box in DETECTIONS]
    logged, written = by.darknet_log(tmp_path / "log", rounded), to.text(tmp_path / "dt", rounded)
    gt = to.dataset(OBJECTS)
    assert detmap.evaluate(gt, logged).stats == pytest.approx(detmap.evaluate(gt, written).stats)


@pytest.mark.parametrize("writer", [by.via, by.huggingface, by.bdd100k, by.createml, by.mot])
def test_swapped_arguments_are_refused(writer, tmp_path):
    gt, dt = writer(tmp_path / "gt", OBJECTS), writer(tmp_path / "dt", DETECTIONS)
    with pytest.raises(detmap.InputError, match="swapped"):
        detmap.evaluate(dt, gt, image_sizes=SIZES)


def test_parsed_json_is_read_as_its_file_is(tmp_path):
    gt, dt = (
        by.bdd100k(tmp_path / "gt", OBJECTS),
        by.ultralytics_by_name(tmp_path / "dt", DETECTIONS),
    )
    assert_right(*(json.loads(path.read_text()) for path in (gt, dt)))


def task(*annotations, image="a.jpg"):
    return {"data": {"image": image}, "annotations": [*annotations]}


def result(value, **more):
    return {"id": "r", "original_width": 200, "original_height": 100, "value": value, **more}


CORNERS = {"x1": 1, "y1": 1, "x2": 9, "y2": 9}
BOX = {"x": 50, "y": 20, "width": 20, "height": 10}


def test_label_studio_turns_a_box_about_its_first_corner(tmp_path):
    turned = result(BOX | {"rotation": 90, "rectanglelabels": ["cat"]})
    boxes = read(saved(tmp_path, [task({"result": [turned]})])).table.boxes_as("xyxy")
    np.testing.assert_allclose(boxes, [[90, 20, 100, 60]])


def test_label_studio_joins_the_results_of_one_region(tmp_path):
    results = [
        result(BOX, type="rectangle"),
        result(BOX | {"labels": ["cat"]}, type="labels"),
        result(BOX | {"choices": ["yes"]}, from_name="hidden"),
        {"value": {"choices": ["rain"]}, "from_name": "weather"},
        result({"x": 1, "y": 1, "width": 1, "keypointlabels": ["eye"]}, id="k", type="keypoint"),
    ]
    found = read(saved(tmp_path, [task({"result": results})]))
    assert (found.table.boxes.tolist(), found.classes.names) == ([[100, 20, 40, 10]], ["cat"])
    assert found.origin.attributes()["hidden"][0] == "yes"
    assert (found.images.attributes()["a"]["weather"], codes(found)) == ("rain", ["skipped-shapes"])


def test_label_studio_reads_one_annotation_of_each_task(tmp_path):
    def annotation(name, **more):
        return {"result": [result(BOX | {"rectanglelabels": [name]})], **more}

    sure = task(annotation("cat", ground_truth=True), annotation("dog"))
    kept = task(annotation("cat"), annotation("dog", was_cancelled=True), image="b.jpg")
    found = read(saved(tmp_path, [sure, kept]))
    assert (found.classes.names, len(found.table), codes(found)) == (["cat"], 2, [])
    found = read(saved(tmp_path, [task(annotation("cat"), annotation("dog")), task(image="b.jpg")]))
    assert (found.classes.names, codes(found)) == (
        ["dog"],
        ["several-annotations", "images-not-annotated"],
    )


def test_via_shapes_count_as_the_boxes_around_them(tmp_path):
    shapes = [
        {"name": "rect", "x": 10, "y": 20, "width": 5, "height": 6},
        {"name": "polygon", "all_points_x": [1, 9, 5], "all_points_y": [2, 2, 8]},
        {"name": "circle", "cx": 10, "cy": 10, "r": 4},
        {"name": "point", "cx": 1, "cy": 1},
    ]
    regions = {at: {"shape_attributes": each} for at, each in enumerate(shapes)}  # as in VIA 1
    found = read(
        saved(tmp_path, {"a": {"filename": "a.jpg", "regions": regions, "file_attributes": {}}})
    )
    np.testing.assert_allclose(found.table.boxes, [[10, 20, 15, 26], [1, 2, 9, 8], [6, 6, 14, 14]])
    assert (found.table.box_format, codes(found)) == ("xyxy", ["skipped-shapes"])


def test_bdd100k_keeps_crowds_and_attributes(tmp_path):
    box = {"box2d": {"x1": 0, "y1": 0, "x2": 9, "y2": 9}}
    labels = [
        {"category": "car", "attributes": {"occluded": True}, **box},
        {"category": "car", "attributes": {"crowd": True}, **box},
        {"category": "other vehicle", **box},
    ]
    frames = [
        {"name": "a.jpg", "attributes": {"weather": "rainy"}, "labels": labels},
        {"name": "b.jpg"},
    ]
    found = read(saved(tmp_path, {"frames": frames, "config": {"categories": [{"name": "car"}]}}))
    assert (found.table.flagged(CROWD).tolist(), found.classes.names) == ([0, 1, 1], ["car"])
    assert found.origin.attributes()["occluded"] == [True, None, None]
    assert (found.images.ids, found.images.attributes()["a"]) == (["a", "b"], {"weather": "rainy"})


def test_ultralytics_rotated_boxes_and_fractions(tmp_path):
    corners = {"x1": 0.5, "y1": 0.1, "x2": 1, "y2": 0.5, "x3": 0.5, "y3": 1, "x4": 0, "y4": 0.5}
    path = saved(tmp_path, [{"name": "ship", "class": 3, "confidence": 0.9, "box": corners}])
    found = read(path, "dt", iou_type="obb")
    assert found.table.shapes["outline"][0].ravel().tolist() == [*corners.values()]
    assert (found.normalized, found.classes.ids, found.classes.names) == (True, [3], ["ship"])


def test_answers_without_scores_and_in_thousandths(tmp_path):
    gt = to.write_all(tmp_path / "gt", {"a.txt": "cat 0.5 0.25 0.2 0.1"})
    answer = json.dumps([{"bbox_2d": [400, 200, 600, 300], "label": "cat"}])
    dt = to.write_all(tmp_path / "dt", {"a.txt": answer, "b.txt": "[]"})
    result = detmap.evaluate(gt, dt, dt_format="qwen3")
    assert (result.map, [*dict(result.warnings)]) == (pytest.approx(1), ["no-scores"])


def test_a_file_of_settings_among_the_images_is_reported(tmp_path):
    dt = by.darkflow(tmp_path / "dt", DETECTIONS)
    saved(dt, {"model": "tiny"}, "args.json")
    assert_right(to.dataset(OBJECTS), dt, ["skipped-files"])


@pytest.mark.parametrize("box", [{"box": CORNERS}, CORNERS], ids=["nested", "flat"])
def test_frames_of_two_videos_stay_apart(box, tmp_path):
    rows = [{"frame": frame, "name": "cat", "confidence": 0.5, **box} for frame in (0, 1)]
    folder = to.write_all(tmp_path, {"a.json": json.dumps(rows), "b.json": json.dumps(rows)})
    assert read(folder, "dt").images.display_names() == ["a/0", "a/1", "b/0", "b/1"]


@pytest.mark.parametrize("box", [{"box": CORNERS}, CORNERS], ids=["nested", "flat"])
def test_a_name_beside_its_number_is_normalized(box, tmp_path):
    row = {"name": " cafe\u0301 ", "class": 0, "confidence": 0.5, **box}
    assert read(saved(tmp_path, [row]), "dt").classes.names == ["caf\xe9"]


def test_class_numbers_may_be_floats(tmp_path):
    line = {"file_name": "a.jpg", "objects": {"bbox": [[1, 1, 5, 5]], "category": [2.0]}}
    assert read(saved(tmp_path, line)).classes.ids == [2]


@pytest.mark.parametrize("text", ["1;-1;5;5;9;9;0,5;-1;-1;-1", '"1","-1","5","5","9","9","0.5"'])
def test_mot_as_a_spreadsheet_saves_it(text, tmp_path):
    found = read(saved(tmp_path, text, "a.csv"), "dt")
    assert (found.table.boxes.tolist(), found.table.scores.tolist()) == ([[5, 5, 9, 9]], [0.5])


def test_mot_scores_as_one_class(tmp_path):
    gt, dt = by.mot(tmp_path / "gt", OBJECTS), by.mot(tmp_path / "dt", DETECTIONS)
    merged = [[box._replace(label=0) for box in boxes] for boxes in (OBJECTS, DETECTIONS)]
    expected = detmap.evaluate(to.dataset(merged[0]), to.results(merged[1])).map
    assert detmap.evaluate(gt, dt).map == expected
    assert detmap.evaluate(gt / "street.txt", dt / "street.txt").map == expected


def test_the_mot_benchmark_counts_pedestrians_only(tmp_path):
    lines = ["1,1,0,0,9,9,1,1,1", "1,2,20,0,9,9,0,7,0.5", "1,3,40,0,9,9,0,3,1"]
    files = {f"{video}/gt/gt.txt": "\n".join(lines) for video in ("A", "B")}
    files |= {f"{video}/det/det.txt": "1,-1,0,0,9,9,-0.4\n1,-1,20,0,9,9,2.3" for video in "AB"}
    folder = to.write_all(tmp_path, files)
    gt, dt = read(folder), read(folder, "dt")
    assert gt.images.ids == dt.images.ids == ["A/000001", "B/000001"]
    assert gt.table.flagged(EXCLUDED).tolist() == [0, 1, 0, 1]
    assert gt.origin.attributes()["visibility"][:3] == [1, 0.5, 1]
    assert detmap.evaluate(folder, folder).map == pytest.approx(1)


def test_cvats_mot_export_has_its_own_classes(tmp_path):
    files = {"gt/gt.txt": "1,1,0,0,9,9,1,2,1\n1,2,20,0,9,9,1,1,1", "gt/labels.txt": "cat\ndog"}
    found = read(to.write_all(tmp_path, files))
    assert [found.classes.names[label] for label in found.table.label] == ["dog", "cat"]


def test_wider_face_keeps_empty_images_and_attributes(tmp_path):
    lines = [
        "p/a.jpg",
        "0",
        "0 " * 10,
        "p/b.jpg",
        "2",
        "1 2 3 4 2 0 0 0 0 0",
        "5 6 7 8 0 0 0 1 0 0",
    ]
    found = read(saved(tmp_path, "\n".join(lines), "gt.txt"))
    assert found.images.names == ["p/a.jpg", "p/b.jpg"]
    assert found.table.boxes_as("xyxy").tolist() == [[1, 2, 4, 6], [5, 6, 12, 14]]
    assert found.table.flagged(EXCLUDED).tolist() == [False, True]
    assert [found.origin.attributes()["blur"][at] for at in found.table.positions()] == [2, 0]


CAT = {"label": "cat", "coordinates": {"x": 5, "y": 5, "width": 2, "height": 2}}
TWO_ANSWERS = {"shape_attributes": {"name": "rect"}, "region_attributes": {"a": "x", "b": "y"}}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", [{"image": "a.jpg", "annotations": [CAT]}] * 2, "record 2.*earlier record"),
        ("a.json", [{"image": "a.jpg", "annotations": [CAT, {}]}], "object 2.*missing"),
        ("a.json", [{"annotations": [CAT]}] * 2, "record 1.*lacks 'image'"),
        ("a.json", {"a": {"filename": "a.jpg", "regions": [TWO_ANSWERS]}}, "a, b may be the class"),
        ("a.json", [task({"result": [result(BOX | {"labels": ["a", "b"]})]})], "several classes"),
        ("a.json", {"asset": {}, "regions": []}, "VoTT"),
        ("a.json", {"item": {}, "annotations": []}, "Darwin"),
        ("a.jsonl", '{"a": 1}\n{"a": 2}\n', "is valid JSON Lines.*'a'"),
        ("a.manifest", '{"source-ref": "a.jpg"}\n{"source-r', "record 2.*truncated"),
        ("a.txt", "a.jpg 1,2,3,4,0\nb.jpg 1,2,3,4,0 5,6", "line 2: '5,6'"),
        ("a.txt", "a.jpg\n2\n1 2 3 4 0 0 0 0 0 0\n", "line 1.*WIDER"),
        ("a.txt", "a.jpg: Predicted in 1.0 milli-seconds.\n", "swapped"),
        ("a.txt", "1,1,0,0,9,9,1,1,1\n1,2,20,0", "line 2.*truncated"),
        ("a.txt", "n/a,1,5,5,9,9,1,1,1\n1,2,5,5,9,9,1,1,1\n2,2,5,5,9,9,1,1,1", "line 1.*MOT"),
        (
            "a.csv",
            "a.jpg,n/a,2,3,4,cat\na.jpg,1,2,3,4,cat\nb.jpg,1,x,3,4,cat\n" + "c.jpg,1,2,3,4,cat",
            "line 3: y1 is 'x'",
        ),
        (
            "a.json",
            [task({"result": [result(BOX | {"labels": ["a"]}), result(BOX, id="s")]})],
            "object 2: the class",
        ),
        ("a.txt", "0 1 Car " + " ".join(["0.5"] * 14), "KITTI's tracking"),
        ("a.csv", "a.jpg,0,1,2,3,4", "no header"),
        ("a.csv", "filename,region_count,region_shape_attributes\n", "VIA's CSV"),
        ("a.json", "version https://git-lfs.github.com/spec/v1\n", "LFS"),
        ("a.jpg", "", "is an image"),
        ("a.xml", '<?xml version="1.0" encoding="GB2312"?><annotation/>', "GB2312"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_refusal(name, content, message, tmp_path):
    with pytest.raises(detmap.InputError, match=message):
        read(saved(tmp_path, content, name))
