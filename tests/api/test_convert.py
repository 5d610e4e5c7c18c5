"""Converted files keep the mAP, open in other tools, and stay inside their folder."""

import json

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO

import detmap
from tests.conftest import ROOT
from tests.support.oracles import run_pycocotools
from tests.support.random_shapes import random_masks, random_poses
from tests.support.scenes import scene

FORMATS = ROOT / "fixtures" / "formats"
OUTPUTS = {"coco": "{}.json", "csv": "{}.csv", "voc": "{}", "yolo": "{}"}


def both(gt, dt, to, folder, **options):
    paths = [folder / OUTPUTS[to].format(side) for side in ("gt", "dt")]
    detmap.convert(gt, to, paths[0], **options)
    assert detmap.convert(dt, to, paths[1], gt=gt, **options).side == "dt"
    return paths


@pytest.mark.parametrize("to", OUTPUTS)
@pytest.mark.heavy
def test_a_round_trip_keeps_the_map(to, tmp_path):
    gt, dt = scene(class_ids=(3, 7, 20))
    for record in gt["annotations"]:
        record |= {"iscrowd": 0, "area": record["bbox"][2] * record["bbox"][3]}
    paths = both(gt, dt, to, tmp_path)
    sizes = {"image_sizes": paths[0] / "image_sizes.json"} if to == "yolo" else {}
    expected = run_pycocotools(gt, dt).stats
    np.testing.assert_allclose(detmap.evaluate(*paths, **sizes).stats, expected, atol=1e-12)
    (tmp_path / "back").mkdir()
    back = [
        json.loads(path.read_text()) for path in both(*paths, "coco", tmp_path / "back", **sizes)
    ]
    np.testing.assert_allclose(run_pycocotools(*back).stats, expected, atol=1e-12)


@pytest.mark.parametrize("to", OUTPUTS)
@pytest.mark.parametrize("labels", ["voc", "yolo/data.yaml"])
@pytest.mark.heavy
def test_sides_that_are_converted_apart_still_pair(labels, to, tmp_path):
    files, sizes = (
        (FORMATS / labels, FORMATS / "detections.csv"),
        {"image_sizes": FORMATS / "sizes.json"},
    )
    paths = [tmp_path / OUTPUTS[to].format(side) for side in ("gt", "dt")]
    sides = [
        detmap.convert(*pair[:1], to, pair[1], **sizes).side
        for pair in zip(files, paths, strict=True)
    ]
    assert sides == ["gt", "dt"]
    names = {"dt_names": paths[1] / "data.yaml"} if to == "yolo" else {}
    expected = detmap.evaluate(*files, iou=0.5, **sizes).map
    assert detmap.evaluate(*paths, iou=0.5, **sizes, **names).map == pytest.approx(expected)


@pytest.mark.parametrize(
    ("make", "iou_type"), [(random_masks, "segm"), (random_poses, "keypoints")]
)
def test_coco_keeps_shapes_unasked_and_voc_says_that_it_cannot(make, iou_type, tmp_path):
    gt, dt = make(1)
    paths = both(gt, dt, "coco", tmp_path)
    expected = detmap.evaluate(gt, dt, iou_type=iou_type).map
    assert detmap.evaluate(*paths, iou_type=iou_type).map == expected > 0
    assert len(COCO(paths[0]).loadRes(str(paths[1])).anns) == len(dt)
    assert "became boxes" in str(detmap.convert(gt, "voc", tmp_path / "voc").warnings)


@pytest.mark.parametrize("iou_type", ["segm", "obb", "keypoints"])
def test_yolo_writes_the_shapes_that_are_asked_for(iou_type, tmp_path):
    gt, dt = scene(images=6)
    for record in (*gt["annotations"], *dt):
        x, y, width, height = record["bbox"]
        record["segmentation"] = [
            [x, y + 9, x + width - 9, y, x + width, y + height - 9, x + 9, y + height]
        ]
        record["keypoints"] = [x, y, 2, x + width, y + height, 2]
    options = {"iou_type": iou_type, "sigmas": [0.1, 0.1] if iou_type == "keypoints" else None}
    paths = both(gt, dt, "yolo", tmp_path, **options)
    again = detmap.evaluate(*paths, image_sizes=paths[0] / "image_sizes.json", **options)
    assert again.map == pytest.approx(detmap.evaluate(gt, dt, **options).map)
    assert again.map != detmap.evaluate(gt, dt).map


def test_the_class_map_and_a_subset_apply(cli, sample, tmp_path):
    renamed = '{"car": "vehicle", "kite": "vehicle", "cloud": null}'
    run = cli("convert", sample / "gt.json", "--to", "coco", "-o", "-", "--class-map", renamed)
    names = {each["id"]: each["name"] for each in run.json["categories"]}
    assert sorted(names.values()) == ["balloon", "house", "tree", "vehicle"]
    assert sum(names[each["category_id"]] == "vehicle" for each in run.json["annotations"]) == 45
    few = detmap.convert(sample / "dt.json", "csv", tmp_path / "few.csv", min_score=0.9)
    scores = [each["score"] for each in json.loads((sample / "dt.json").read_text())]
    assert few.counts["detections"] == sum(score >= 0.9 for score in scores)


@pytest.mark.parametrize("to", ["yolo", "voc"])
def test_no_name_leads_outside_the_output(to, tmp_path):
    names = ["../../a.jpg", "/etc/b/a.jpg", "C:\\c\\..\\a.jpg", "..", "nul.jpg", "x/.hidden.jpg"]
    gt, _ = scene(images=len(names))
    for image, name in zip(gt["images"], names, strict=True):
        image["file_name"] = name
    output = tmp_path / "deep" / "er" / "out"
    detmap.convert(gt, to, output)
    files = [path for path in tmp_path.rglob("*") if path.suffix in (".txt", ".xml")]
    assert len(files) == len(names)
    assert all(output in path.parents for path in files)
    gt["images"][1]["file_name"] = "A.png"
    with pytest.raises(detmap.InputError, match="would share one label file"):
        detmap.convert(gt, to, tmp_path / "other")


def test_nothing_is_overwritten_or_half_written(cli, sample, tmp_path):
    (tmp_path / "mine.txt").write_text("kept")
    assert (
        "not an empty folder"
        in cli("convert", sample / "gt.json", "--to", "voc", "-o", tmp_path).err
    )
    assert (
        "--image-sizes"
        in cli("convert", sample / "dt.json", "--to", "yolo", "-o", tmp_path / "a").err
    )
    assert (
        cli("convert", sample / "gt.json", "--to", "yolo", "-o", tmp_path / "b", "--strict").status
        == 2
    )
    assert (
        "--sizes"
        in cli("convert", sample / "gt.json", "--to", "csv", "-o", "-", "--sizes", "a=0:9").err
    )
    assert [path.name for path in tmp_path.iterdir()] == ["mine.txt"]


@pytest.mark.heavy
def test_supervision_opens_the_output(sample, tmp_path):
    supervision = pytest.importorskip("supervision")
    gt, images = json.loads((sample / "gt.json").read_text()), str(sample / "images")
    gt["annotations"] = [each for each in gt["annotations"] if not each["iscrowd"]]
    for to in ("coco", "yolo", "voc"):
        detmap.convert(gt, to, tmp_path / to)
    opened = supervision.DetectionDataset
    for dataset, origin in (
        (opened.from_coco(images, str(tmp_path / "coco")), 0),
        (
            opened.from_yolo(
                images, str(tmp_path / "yolo/labels"), str(tmp_path / "yolo/data.yaml")
            ),
            0,
        ),
        (opened.from_pascal_voc(images, str(tmp_path / "voc")), 1),  # it takes VOC to count from 1
    ):
        lefts = np.concatenate([each.xyxy[:, 0] for each in dataset.annotations.values()]) + origin
        np.testing.assert_allclose(
            sorted(lefts), sorted(each["bbox"][0] for each in gt["annotations"]), atol=1
        )


@pytest.mark.parametrize("to", ["coco", "yolo"])
def test_sizes_come_from_the_pictures(to, tmp_path):
    (tmp_path / "images").mkdir()
    Image.new("RGB", (40, 20)).save(tmp_path / "images" / "a.png")
    (tmp_path / "gt.csv").write_text("image,class,xmin,ymin,xmax,ymax\na.png,cat,0,0,20,5\n")
    output = tmp_path / OUTPUTS[to].format("out")
    detmap.convert(tmp_path / "gt.csv", to, output, images=tmp_path / "images")
    if to == "yolo":
        assert (output / "labels" / "a.txt").read_text() == "0 0.25 0.125 0.5 0.25\n"
    else:
        (image,) = json.loads(output.read_text())["images"]
        assert (image["width"], image["height"]) == (40, 20)


@pytest.mark.parametrize("side", ["gt", "dt"])
def test_one_config_serves_scoring_and_both_sides(side, cli, sample, tmp_path):
    config, source = tmp_path / "detmap.toml", sample / f"{side}.json"
    config.write_text('ignore = ["height<25"]\niou = 0.5\nmin_score = 0.5\ndt_format = "coco"\n')
    plain = detmap.convert(source, "csv", tmp_path / "plain.csv", min_score=0.5)
    assert plain.side == side
    detmap.convert(source, "csv", tmp_path / "python.csv", config=config)
    cli("convert", source, "--to", "csv", "-o", tmp_path / "command.csv", "--config", config)
    for name in ("python.csv", "command.csv"):
        assert (tmp_path / name).read_text() == (tmp_path / "plain.csv").read_text()
    with pytest.raises(detmap.InputError, match="is for scoring"):
        detmap.convert(source, "csv", tmp_path / "refused.csv", iou=0.5)


def test_results_with_new_ids_say_which_ground_truth_they_fit(sample, tmp_path):
    named = detmap.convert(
        FORMATS / "detections.csv", "coco", tmp_path / "a.json", gt=FORMATS / "voc"
    )
    assert any("convert the ground truth to coco too" in each.message for each in named.warnings)
    numbered = detmap.convert(
        sample / "dt.json", "coco", tmp_path / "b.json", gt=sample / "gt.json"
    )
    assert numbered.warnings == []


def test_yolo_detections_score_against_the_original_labels(sample, tmp_path):
    gt, dt = sample / "gt.json", sample / "dt.json"
    detmap.convert(dt, "yolo", tmp_path / "out", gt=gt)
    assert detmap.evaluate(gt, tmp_path / "out").map == pytest.approx(detmap.evaluate(gt, dt).map)


@pytest.mark.parametrize(("more", "side"), [({}, "gt"), ({"scores": np.array([0.25])}, "dt")])
def test_arrays_with_scores_are_detections(more, side, tmp_path):
    arrays = [{"boxes": np.array([[0, 0, 5, 5.0]]), "labels": np.array([1]), **more}]
    assert detmap.convert(arrays, "csv", tmp_path / "out.csv").side == side
    assert ("0.25" in (tmp_path / "out.csv").read_text()) == bool(more)


@pytest.mark.parametrize("merged", [{"aaa": "both", "house": "both"}, {"tree": "aaa"}])
def test_a_class_map_with_a_class_that_only_the_model_has_keeps_the_ids_alike(
    sample, tmp_path, merged
):
    detmap.convert(sample / "gt.json", "voc", gt := tmp_path / "labels")
    detmap.convert(
        sample / "dt.json",
        "voc",
        dt := tmp_path / "found",
        gt=sample / "gt.json",
        class_map={"kite": "aaa"},
    )
    paths = both(gt, dt, "coco", tmp_path, class_map=merged)
    assert detmap.evaluate(*paths).map == pytest.approx(
        detmap.evaluate(gt, dt, class_map=merged).map
    )
