import hashlib
import json
import operator
import re
from collections import Counter

import numpy as np
import pytest

import detmap
from detmap.analysis.audit import odds
from detmap.analysis.errors.tide import Kind
from detmap.analysis.plots import MATRIX_CLASSES, matrix_excerpt
from detmap.report.names import short_names
from detmap.report.rows import Status
from tests.conftest import ROOT
from tests.support.report_data import (
    HOSTILE_NAMES,
    Written,
    crowded,
    load,
    with_a_habit,
    with_hostile_names,
)

CORRECT = 6


def test_the_advised_confidence_has_the_digits_that_it_needs(write):
    gt = [{"boxes": [[0, 0, 9, 9]], "labels": [1]}]
    boxes = [[0, 0, 9, 9], [20, 20, 30, 30]]
    dt = [{"boxes": boxes, "labels": [1, 1], "scores": [0.51234567, 0.51234]}]
    assert "0.512345 or more" in write(detmap.evaluate(gt, dt)).text


def test_figures_are_those_of_the_library(sample, write):
    result = detmap.evaluate(sample / "gt.json", sample / "dt.json")
    page, intervals = write(result, seed=3), result.intervals(resamples=20, seed=3)
    low, high = intervals.map[1:]
    assert f"{result.map:.3f} mAP 95% interval {low:.3f} to {high:.3f}" in page.text
    assert "95% intervals from 20 resamples" in page.text
    (model,), names = page.data["models"], page.data["classes"]
    assert model["low"].tolist() == [*(intervals.per_class[name].low for name in names), low]
    for kind, loss in result.errors().errors.items():
        assert model["costs"][kind][-1] == loss.cost
    assert page.data["curveIous"] == pytest.approx([0.5, 0.75, 0.9])
    for iou, ap in zip(page.data["curveIous"], model["curveAp"], strict=True):
        curves = [result.curve(name, iou=iou).precision for name in [*names, None]]
        assert ap == pytest.approx(np.mean(curves, axis=1))

    slices = result.slices("lighting").by["lighting"]
    assert [each["name"] for each in page.data["slices"]] == [f"lighting: {v}" for v in slices]
    summaries = [result.summary, *(each.summary for each in slices.values())]
    expected = [[each[name] for name in ("AP", "APs", "APm", "APl")] for each in summaries]
    np.testing.assert_allclose(model["ap"].reshape(3, 4, -1)[..., -1], expected)


def test_a_protocol_with_one_threshold_and_no_sizes_is_scored_for_more(sample, write):
    paths = sample / "gt.json", sample / "dt.json"
    voc, coco = map(detmap.PROTOCOLS.get, ("voc12", "coco"))
    (model,) = write(detmap.evaluate(*paths, protocol=voc)).data["models"]
    stricter = [detmap.evaluate(*paths, protocol=voc, iou=iou).map for iou in (0.5, 0.75, 0.9)]
    assert [ap[-1] for ap in model["curveAp"]] == pytest.approx(stricter)
    sized = voc.derive("sized", size_ranges=coco.size_ranges, summary=coco.summary)
    figures = detmap.evaluate(*paths, protocol=sized).summary
    by_size = model["ap"].reshape(3, 4, -1)[0, 1:, -1]
    assert by_size == pytest.approx([figures[name] for name in ("APs", "APm", "APl")])


@pytest.mark.parametrize("protocol", ["coco", "voc12"])
def test_the_confused_pairs_are_the_matrix_at_every_confidence(write, protocol):
    result = detmap.evaluate(*crowded(0), protocol=protocol)
    data = write(result).data
    (model,), names = data["models"], np.array(data["classes"])
    pairs = model["confusions"]
    actual = names[data["objects"]["label"][pairs["object"]]]
    predicted = names[model["detections"]["label"][pairs["detection"]]]
    assert len(set(pairs["detection"])) < len(actual)  # some detections change their object
    for confidence in np.arange(41) / 40:
        holds = (pairs["low"] < confidence) & (confidence <= pairs["high"])
        expected = {cell[:2]: cell.count for cell in result.confusion(confidence=confidence).pairs}
        assert Counter(zip(actual[holds], predicted[holds], strict=True)) == expected


def test_two_models_share_objects_that_come_in_another_order(sample, write):
    gt = load(sample, "gt")
    turned = gt | {key: gt[key][::-1] for key in ("images", "annotations")}
    a, b = (detmap.evaluate(each, sample / "dt.json") for each in (gt, turned))
    first, second = write(a, other=b).data["models"]
    assert np.array_equal(first["objectStatus"], second["objectStatus"])
    for column in ("image", "label", "x", "status"):
        assert np.array_equal(first["detections"][column], second["detections"][column])
    is_correct = first["detections"]["status"] == CORRECT
    assert np.array_equal(*(each["detections"]["object"][is_correct] for each in (first, second)))


def test_names_stay_text_and_nothing_is_fetched(sample, write):
    result = detmap.evaluate(with_hostile_names(sample), sample / "dt.json")
    page = write(result, images=sample / "images", title=HOSTILE_NAMES[1])
    assert page.data["classes"] == HOSTILE_NAMES
    assert set(HOSTILE_NAMES) <= set(page.texts)
    tags = Counter(tag for tag, _ in page.tags)
    assert (tags["script"], tags["img"]) == (2, 0)
    attributes = [item for _, each in page.tags for item in each.items()]
    assert not [key for key, _ in attributes if key.startswith("on") or key == "src"]
    assert all(value.startswith(("#", "data:")) for key, value in attributes if key == "href")


def test_the_page_has_no_path_of_its_author(sample, write, tmp_path):
    (folder := tmp_path / "private work" / "secret").mkdir(parents=True)
    gt = load(sample, "gt")
    for image in gt["images"]:
        image["file_name"] = f"{folder / image['file_name']}"
        image["origin"] = f"C:\\Users\\private\\{image['lighting']}"
    (folder / "gt.json").write_text(json.dumps(gt))
    (folder / "dt.json").write_text(json.dumps([e for e in load(sample, "dt") if e["score"] > 0.4]))
    page = write(detmap.evaluate(folder / "gt.json", folder / "dt.json"), images=folder)
    assert {"image-missing", "scores-look-cut"} <= set(page.codes)
    assert page.data["images"]["names"][0] == "scene_01.jpg"
    assert page.data["models"][0]["findings"]
    assert "private" not in page.source
    assert tmp_path.name not in page.source


def test_short_names_keep_the_folders_that_tell_files_apart():
    paths = ["/a/b/gt.json", "/a/run1/dt.json", "C:\\a\\run2\\dt.json", "the detections"]
    assert short_names(paths) == ["gt.json", "run1/dt.json", "run2/dt.json", "the detections"]


ONE = {"boxes": [[5, 5, 20, 20]], "labels": [1], "scores": [0.5]}
NONE = {"boxes": np.empty((0, 4)), "labels": [], "scores": []}


@pytest.mark.parametrize(
    ("gt", "dt", "words"),
    [
        (ONE, ONE, "No one cause"),
        (ONE, NONE, "No detection was scored, so it misses 1 object"),
        (NONE, ONE, "There are no objects to find"),
        (NONE, NONE, "There are no objects to find"),
        (ONE, ONE | {"labels": [2]}, "1 object in 1 class"),
        (ONE, ONE | {"boxes": [[-1e150, 0, 1e150, 9]]}, "No detection is correct"),
        (ONE, ONE | {"scores": [-1e308]}, "-1e+308 or more"),
    ],
)
@pytest.mark.heavy
def test_bare_inputs_give_a_page(write, tmp_path, gt, dt, words):
    result = detmap.evaluate([gt], [dt])
    for page in (
        write(result, images=tmp_path),
        write(detmap.evaluate([gt], [ONE]), other=result),
    ):
        assert words in page.text
        assert not re.search(r"\b(nan|inf)\b", page.text + str(page.tags))


@pytest.mark.heavy
def test_many_classes_make_a_small_page_and_a_matrix_that_still_sums(write, tmp_path):
    rng = np.random.default_rng(0)
    corners = rng.uniform(0, 500, (50, 120, 2))
    boxes, labels = np.dstack([corners, corners + 40]), np.arange(6000).reshape(50, 120) % 1203
    guesses = np.where(
        rng.random(labels.shape) < 0.7, labels, rng.integers(1203, size=labels.shape)
    )
    gt = [{"boxes": b, "labels": c} for b, c in zip(boxes, labels, strict=True)]
    dt = [
        {"boxes": b + rng.normal(0, 2, b.shape), "labels": c, "scores": rng.random(120)}
        for b, c in zip(boxes, guesses, strict=True)
    ]
    result = detmap.evaluate(gt, dt)
    assert len(write(result).data["classes"]) == 1203
    assert (tmp_path / "report.html").stat().st_size < 1_000_000

    confusion = result.confusion()
    names, _, counts, pooled = matrix_excerpt(confusion)
    shown = [confusion.labels.index(name) for name in [*names[:-2], names[-1]]]
    kept = [*range(MATRIX_CLASSES), -1]
    assert pooled == 1203 - MATRIX_CLASSES
    assert np.array_equal(counts[np.ix_(kept, kept)], confusion.matrix[np.ix_(shown, shown)])
    for axis in (0, 1):
        assert np.array_equal(counts.sum(axis)[kept], confusion.matrix.sum(axis)[shown])


def test_decisions_keep_their_keys_where_habits_reorder_the_findings(write, monkeypatch):
    """Release 0.2.0 sought no habits, and stored decisions by row, under a hash of its table."""
    result = with_a_habit()
    data = write(result).data
    monkeypatch.setattr(odds, "HABIT_WEIGHTS", ())
    released = write(result).data["models"][0]["findings"]
    lines = "".join(each["csv"] for each in released)
    assert data["id"] == hashlib.sha256(lines.encode()).hexdigest()[:16]

    subject = operator.itemgetter("kind", "object", "detection")
    rows = {subject(each): str(row) for row, each in enumerate(released)}
    keys = {subject(each): each["key"] for each in data["models"][0]["findings"]}
    assert list(keys) != list(rows) and keys.keys() - rows.keys()
    assert {each: key for each, key in keys.items() if key.isdigit()} == {
        each: rows[each] for each in keys.keys() & rows.keys()
    }
    assert len(set(keys.values())) == len(keys)


def test_results_that_do_not_belong_together_are_refused(sample, tmp_path):
    paths, path = (sample / "gt.json", sample / "dt.json"), tmp_path / "report.html"
    for options, message in [
        ({"other": detmap.evaluate(*paths, protocol="voc12")}, "different rules"),
        ({"other": detmap.evaluate(*paths, only_images=[1, 2])}, "different ground truth"),
        ({"other": paths[1]}, "must be a Result"),
        ({"images": paths[0]}, "must be a folder"),
        ({"picture_budget": -1}, "budget=? must be"),
        ({"link_images": True}, "needs images"),
        ({"by": "weather"}, "no image has the attribute 'weather'"),
        ({"by": "object.area"}, "attributes of images"),
        ({"resamples": 0}, "resamples must be"),
    ]:
        with pytest.raises(detmap.InputError, match=message):
            detmap.evaluate(*paths).report(path, **options)
    assert not path.exists()


@pytest.mark.parametrize(
    ("protocol", "gt", "dt"),
    [("kitti", "label_2", "results"), ("nuscenes", "v1.0-trainval", "results.json")],
)
def test_a_benchmark_without_error_types_keeps_its_own_matches(sample, write, protocol, gt, dt):
    folder = sample.parent / "driving" / protocol
    result = detmap.evaluate(folder / gt, folder / dt, protocol=protocol, iou_type="3d")
    page, counted = write(result), result.thresholds(confidence=0).overall
    assert "has no types of error" in page.text
    assert "from above" in page.data["pictureNote"]
    detections = page.data["models"][0]["detections"]
    assert np.count_nonzero(detections["status"] == CORRECT) == counted.tp > 0
    assert np.count_nonzero(detections["status"] < CORRECT) == counted.fp
    right = detections["x"] + detections["width"]
    assert (detections["x"] > 0).all()
    assert (right < page.data["images"]["width"][detections["image"]]).all()


def test_a_benchmark_lists_only_the_classes_that_it_scores(sample, write):
    folder = sample.parent / "driving" / "visdrone"
    options = {"protocol": "visdrone", "image_sizes": folder / "sizes.json"}
    result = detmap.evaluate(folder / "annotations", folder / "results", **options)
    data = write(result).data
    listed = {name for name, flag in zip(data["classes"], data["isListed"], strict=True) if flag}
    assert listed <= set(result.per_class) < set(data["classes"])
    assert data["models"][0]["costs"]["loc"][-1] == result.errors().errors["loc"].cost


@pytest.mark.heavy
def test_the_command(cli, sample, tmp_path):
    path, tags = tmp_path / "out.html", tmp_path / "tags.csv"
    inputs = [sample / f"{name}.json" for name in ("gt", "dt", "dt_b")]
    words = ["report", *inputs, "-o", path, "--resamples", 20]
    refused = cli(*words, "--images", tmp_path, "--strict")
    assert (refused.status, path.exists()) == (2, False)
    assert "image-missing" in refused.err

    tags.write_text("image,camera\nscene_01,left\nscene_02,left\n")
    words += ["--images", sample / "images", "--tags", tags]
    run = cli(*words, "--json", "--iou", "0.3", "--title", "Mine")
    counts = {"pictures": 40, "pictures_left_out": 0}
    counts["groups"] = {"unit": "image", "count": 40, "basis": "none"}
    assert run.json == {"format_version": 1, "path": str(path), "warnings": [], **counts}
    page = Written(path)
    assert page.data["curveIous"] == [0.3, 0.5, 0.75]
    assert [len(each["images"]) for each in page.data["slices"]] == [2, 38]
    assert {"Mine", "dt_b.json"} <= set(page.texts)
    assert "budget of 0.05 MB left out" in " ".join(
        cli(*words, "--picture-budget", 0.05).out.split()
    )
    assert "cannot write" in cli(*words, "-o", tmp_path / "absent" / "out.html").err


def test_the_script_numbers_each_status_as_python_does():
    source = (ROOT / "explorer/src/model/outcomes.ts").read_text()
    listed = source.partition("const Status = {")[2].partition("}")[0]
    theirs = {name.upper(): int(number) for name, number in re.findall(r"(\w+): (\d+)", listed)}
    ours = {each.name.replace("_", ""): each.value for each in (*Kind, *Status)}
    assert {name: ours[name] for name in ours.keys() - {"UNTYPED", "UNDETECTED"}} == {
        name: theirs[name] for name in theirs.keys() - {"FOUNDBELOW"}
    }
