"""`detmap check` before an upload. pycocotools, as a server runs it, shows what is rejected."""

import gzip
import json
import zipfile

import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import detmap
from tests.support.format_writers import write
from tests.support.scenes import changed, scene

pytestmark = pytest.mark.filterwarnings("ignore::detmap.DetmapWarning")
GT, DT = scene(class_ids=(1, 2, 3, 7), images=40)
GT["annotations"] = [
    each | {"iscrowd": 0, "area": 99, "keypoints": [9, 9, 2] * 17, "num_keypoints": 17}
    for each in GT["annotations"]
]
INFO = {key: each for key, each in GT.items() if key != "annotations"}
SIZE = GT["images"][0]["width"], GT["images"][0]["height"]


def with_boxes(change):
    return changed(DT, "bbox", lambda box: change(*box))


REJECTED = {
    "ids as text": (json.dumps(changed(DT, "image_id", str)), "submission-types"),
    "boxes as text": (json.dumps(with_boxes(lambda *box: [*map(str, box)])), "submission-types"),
    "an unknown image": (json.dumps([*DT, DT[0] | {"image_id": 999}]), "unknown-images"),
    "a dataset": (json.dumps({"annotations": DT}), "submission-form"),
    "lines": ("\n".join(map(json.dumps, DT)), "submission-form"),
    "a byte order mark": ("\ufeff" + json.dumps(DT), "submission-form"),
    "nothing": ("[]", "no-detections"),
    "no scores": (
        json.dumps([{k: v for k, v in each.items() if k != "score"} for each in DT]),
        "no-scores",
    ),
}
SCORED_LOW = {
    "corners": (with_boxes(lambda x, y, w, h: [x, y, x + w, y + h]), "boxes-look-like-corners"),
    "fractions": (
        with_boxes(lambda *box: [each / SIZE[at % 2] for at, each in enumerate(box)]),
        "boxes-look-like-fractions",
    ),
    "enlarged": (with_boxes(lambda *box: [2 * each for each in box]), "boxes-look-resized"),
    "classes from 0": (changed(DT, "category_id", (1, 2, 3, 7).index), "class-ids-look-renumbered"),
    "an unknown class": (
        changed(DT, "category_id", lambda own: own + 50 * (own > 1)),
        "unknown-classes",
    ),
    "cut short": ([each for each in DT if each["image_id"] <= 32], "results-cover-few-images"),
    "a lost part": (
        [each for each in DT if not 10 < each["image_id"] <= 15],
        "results-cover-few-images",
    ),
}


def on_a_server(results, tmp_path, iou_type="bbox"):
    labels = COCO(str(write(tmp_path / "hidden.json", json.dumps(GT | {"info": {}}))))
    evaluation = COCOeval(labels, labels.loadRes(str(results)), iou_type)
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation.stats[0]


@pytest.fixture
def info(tmp_path):
    return write(tmp_path / "info.json", json.dumps(INFO))


def test_sound_results_pass(cli, info, tmp_path):
    results = write(tmp_path / "results.json", json.dumps(changed(DT, "image_id", float)))
    assert on_a_server(results, tmp_path) > 0.3
    for inputs in ([info, results], [results]):
        run = cli("check", *inputs, "--json", "--strict")
        assert (run.status, run.json["rejected"], run.json["counts"]["detections"]) == (
            0,
            False,
            len(DT),
        )
    assert (
        detmap.check(INFO, DT).warnings == detmap.check(GT | {"annotations": []}, DT).warnings == []
    )
    assert "detmap check" in cli("eval", info, results).err


@pytest.mark.parametrize(("text", "code"), REJECTED.values(), ids=REJECTED)
@pytest.mark.heavy
def test_what_a_server_rejects(text, code, cli, info, tmp_path):
    results = write(tmp_path / "results.json", text)
    with pytest.raises((AssertionError, KeyError, IndexError, TypeError, ValueError)):
        on_a_server(results, tmp_path)
    for inputs in ([info, results], [results])[: 1 if code == "unknown-images" else 2]:
        run = cli("check", *inputs, "--json")
        assert (run.status, [each["code"] for each in run.json["warnings"]]) == (2, [code])
    if code.startswith("submission"):
        detmap.convert(results, "coco", tmp_path / "mended.json", gt=info)
        assert on_a_server(tmp_path / "mended.json", tmp_path) == detmap.evaluate(GT, DT).map


@pytest.mark.parametrize(("results", "code"), SCORED_LOW.values(), ids=SCORED_LOW)
@pytest.mark.heavy
def test_what_a_server_scores_low(results, code, tmp_path):
    figure = on_a_server(write(tmp_path / "results.json", json.dumps(results)), tmp_path)
    assert figure < 0.95 * detmap.evaluate(GT, DT).map
    found = detmap.check(INFO, results)
    assert (found.rejected, found.warnings[0].code) == (False, code)
    if code in ("boxes-look-like-corners", "boxes-look-like-fractions"):
        assert detmap.check(results).warnings[0].code == code


def test_classes_as_text_and_images_that_are_meant_as_text():
    assert "submission-types" in dict(detmap.check(INFO, changed(DT, "category_id", str)).warnings)
    named = INFO | {"images": changed(INFO["images"], "id", str)}
    assert detmap.check(named, changed(DT, "image_id", str)).warnings == []
    assert detmap.check(named, DT).rejected


def test_a_few_empty_images_are_no_cut():
    assert detmap.check(INFO, [each for each in DT if each["image_id"] % 13]).warnings == []


@pytest.mark.parametrize("name", ["detections_test-dev_mine_results.zip", "results.json.ZIP"])
def test_convert_writes_a_zip(name, cli, info, tmp_path):
    results = write(tmp_path / "results.json", json.dumps(DT))
    assert cli("convert", results, "--to", "coco", "--gt", info, "-o", tmp_path / name).status == 0
    with zipfile.ZipFile(tmp_path / name) as archive:
        (member,) = archive.namelist()
        assert member == name[:-4].removesuffix(".json") + ".json"
        assert json.loads(archive.read(member)) == DT
    assert detmap.check(info, tmp_path / name).warnings == []
    with zipfile.ZipFile(tmp_path / "nested.zip", "w") as archive:
        archive.write(results, "run/results.json")
    assert detmap.check(info, tmp_path / "nested.zip").rejected


def test_folders_are_zipped_and_files_gzipped(tmp_path):
    detmap.convert(GT, "voc", tmp_path / "voc.zip")
    detmap.convert(GT, "coco", tmp_path / "gt.json.gz")
    assert len(json.loads(gzip.decompress((tmp_path / "gt.json.gz").read_bytes()))["images"]) == 40
    assert detmap.agree(tmp_path / "voc.zip", GT).f1 == 1


def test_convert_does_not_hide_classes_that_count_from_0(cli, info, tmp_path):
    results = write(tmp_path / "results.json", json.dumps(SCORED_LOW["classes from 0"][0]))
    words = ("convert", results, "--to", "coco", "--gt", info, "-o", tmp_path / "mended.json")
    refused = cli(*words)
    assert refused.status == 2
    assert cli(*words, "--dt-names", refused.err.split("'")[1]).status == 0
    assert on_a_server(tmp_path / "mended.json", tmp_path) == detmap.evaluate(GT, DT).map


@pytest.mark.parametrize(
    ("iou_type", "shapes"),
    [
        ("segm", [{"segmentation": [[0, 0, 9, 0, 9, 9]]}]),
        ("segm", [{"segmentation": {"size": SIZE[::-1], "counts": [0, SIZE[0] * SIZE[1]]}}]),
        (
            "segm",
            [{"segmentation": [[0, 0, 9, 0, 9, 9]], **box} for box in ({"bbox": [0, 0, 9, 9]}, {})],
        ),
        ("keypoints", [{"keypoints": [[at, at, 1] for at in range(17)]}]),
    ],
)
def test_shapes_that_a_server_rejects(iou_type, shapes, tmp_path):
    place = {key: GT["annotations"][0][key] for key in ("image_id", "category_id")}
    records = [place | {"score": 0.1} | each for each in shapes]
    results = write(tmp_path / "results.json", json.dumps(records))
    with pytest.raises((TypeError, KeyError, ValueError)):
        on_a_server(results, tmp_path, iou_type)
    assert detmap.check(INFO, results, iou_type=iou_type).rejected
