import base64
import io
import json
import re
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

import detmap
from detmap.report.excerpts import MATRIX_CLASSES, matrix_excerpt
from tests.support.report_data import HOSTILE_NAMES, load, with_hostile_names

RED, BLUE = (255, 0, 0), (0, 0, 255)


class Page(HTMLParser):
    """A report as a parser sees it: its tags with their attributes, and its pieces of text."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.classes = [], [], []
        self.feed(path.read_text(encoding="utf-8"))
        self.text = " ".join(" ".join(self.texts).split())

    def handle_starttag(self, tag, attributes):
        if self.tags and self.tags[-1][1].get("type") == "radio":
            self.classes.append(dict(attributes)["title"])
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        if self.cdata_elem is None:
            self.texts.append(text)
        elif self.tags[-1][1].get("id") == "data":
            self.data = json.loads(text)

    def find(self, name, kind=None):
        found = [attributes for tag, attributes in self.tags if tag == name]
        return [each for each in found if kind is None or each.get("class") == kind]

    def pictures(self):
        uris = [each["href"].partition(",")[2] for each in self.find("image")]
        return [Image.open(io.BytesIO(base64.b64decode(uri))) for uri in uris]

    def strokes(self, kind="stroke"):
        """The points of each shape on the first tile."""
        names = [tag for tag, _ in self.tags]
        tile = self.tags[names.index("image") : names.index("figcaption", names.index("image"))]
        paths = [each["d"] for _, each in tile if each.get("class") == kind]
        pairs = [re.findall(r"(-?[\d.]+),(-?[\d.]+)", path) for path in paths]
        return [{(float(x), float(y)) for x, y in points} for points in pairs]


@pytest.fixture
def write(tmp_path):
    def write(result, **options):
        report = result.report(tmp_path / "report.html", **{"resamples": 20} | options)
        page = Page(tmp_path / "report.html")
        page.codes = [warning.code for warning in report.warnings]
        return page

    return write


@pytest.mark.parametrize(("protocol", "stretch"), [("coco", 1), ("voc12", 37.5)])
def test_every_slider_position_has_the_counts_of_the_library(sample, write, protocol, stretch):
    results = []
    for name in ("dt", "dt_b"):
        rescored = [
            each | {"score": (each["score"] - 0.3) * stretch + 0.3} for each in load(sample, name)
        ]
        results.append(detmap.evaluate(sample / "gt.json", rescored, protocol=protocol))
    page = write(results[0], other=results[1])
    positions = page.data["positions"]
    assert 40 < len(positions) <= 104
    for result, model in zip(results, page.data["models"], strict=True):
        for place, confidence in enumerate(positions):
            counted = result.thresholds(score=confidence)
            points = [counted.overall, *(counted.per_class[name] for name in page.classes[1:])]
            assert [(point.tp, point.fp, point.tp + point.fn) for point in points] == [
                (group["tp"][place], group["fp"][place], group["objects"])
                for group in model["groups"]
            ]
        best, pooled = result.thresholds().overall, model["groups"][0]
        assert (pooled["tp"][model["best"]], pooled["fp"][model["best"]]) == (best.tp, best.fp)
        assert pooled["tp"][0] == result.thresholds().sweep.tp[-1]
        assert pooled["tp"][-1] == 0


def test_the_advised_confidence_has_the_digits_that_it_needs(write):
    gt = [{"boxes": [[0, 0, 9, 9]], "labels": [1]}]
    boxes = [[0, 0, 9, 9], [20, 20, 30, 30]]
    dt = [{"boxes": boxes, "labels": [1, 1], "scores": [0.51234567, 0.51234]}]
    assert "0.512345 or more" in write(detmap.evaluate(gt, dt)).text


def test_figures_and_curves_are_those_of_the_library(sample, write):
    result = detmap.evaluate(sample / "gt.json", sample / "dt.json")
    page, interval = write(result, seed=3), result.intervals(resamples=20, seed=3).map
    assert (
        f"{result.map:.3f} mAP 95% interval {interval.low:.3f} to {interval.high:.3f}" in page.text
    )
    assert "95% intervals from 20 resamples" in page.text
    for loss in result.errors().errors.values():
        assert f"{loss.count} {loss.cost:.3f}" in page.text
    assert f"73 objects {result.summary['APs']:.3f}" in page.text
    assert page.data["thresholds"] == [0.5, 0.75, 0.9]
    for name, group in zip(
        [None, *page.classes[1:]], page.data["models"][0]["groups"], strict=True
    ):
        curves = np.array([result.curve(name, iou=iou).precision for iou in (0.5, 0.75, 0.9)])
        assert np.array(group["precision"]) / 1000 == pytest.approx(curves, abs=0.000501)
        assert group["ap"] == pytest.approx(curves.mean(axis=1))


def test_a_protocol_with_one_threshold_and_no_sizes_is_scored_for_more(sample, write):
    paths, voc, coco = (
        (sample / "gt.json", sample / "dt.json"),
        *map(detmap.PROTOCOLS.get, ("voc12", "coco")),
    )
    page = write(detmap.evaluate(*paths, protocol=voc))
    stricter = [detmap.evaluate(*paths, protocol=voc, iou=iou).map for iou in (0.5, 0.75, 0.9)]
    assert page.data["models"][0]["groups"][0]["ap"] == pytest.approx(stricter)
    sized = voc.derive("sized", size_ranges=coco.size_ranges, summary=coco.summary)
    figures = detmap.evaluate(*paths, protocol=sized).summary
    for objects, name in ((73, "APs"), (118, "APm"), (8, "APl")):
        assert f"{objects} objects {figures[name]:.3f}" in page.text


def test_differences_are_those_of_compare(sample, write):
    paths = [sample / f"{name}.json" for name in ("gt", "dt", "dt_b")]
    page = write(detmap.evaluate(*paths[:2]), other=detmap.evaluate(*paths[::2]))
    text = page.text.replace("\N{MINUS SIGN}", "-")
    for a, b, (change, low, high), _ in detmap.compare(*paths, resamples=20).per_class.values():
        assert f"{a.value:.3f} {b.value:.3f} {change:+.3f} {low:+.3f} to {high:+.3f}" in text


def test_names_stay_text_and_nothing_is_fetched(sample, write):
    result = detmap.evaluate(with_hostile_names(sample), sample / "dt.json")
    page = write(result, images=sample / "images", title=HOSTILE_NAMES[1])
    assert page.classes[1:] == HOSTILE_NAMES
    assert set(HOSTILE_NAMES) <= set(page.texts)
    assert len(page.find("script")) == 2
    assert not page.find("img")
    assert not any("id" in each for each in page.find("b"))
    attributes = [item for _, each in page.tags for item in each.items()]
    assert not [key for key, _ in attributes if key.startswith("on") or key == "src"]
    assert all(value.startswith(("#", "data:")) for key, value in attributes if key == "href")


ONE = {"boxes": [[5, 5, 20, 20]], "labels": [1], "scores": [0.5]}
NONE = {"boxes": np.empty((0, 4)), "labels": [], "scores": []}


@pytest.mark.parametrize(
    ("gt", "dt", "words"),
    [
        (ONE, ONE, "No image has an error"),
        (ONE, NONE, "No detection is correct"),
        (NONE, ONE, "There are no objects to find"),
        (NONE, NONE, "There are no objects to find"),
        (ONE, ONE | {"labels": [2]}, "1 class with detections but no objects has no AP"),
        (ONE, ONE | {"boxes": [[-1e150, 0, 1e150, 9]]}, "No detection is correct"),
        (ONE, ONE | {"scores": [-1e308]}, "some scores lie outside 0 to 1"),
    ],
)
def test_bare_inputs_give_a_page(write, tmp_path, gt, dt, words):
    result = detmap.evaluate([gt], [dt])
    for page in (
        write(result, images=tmp_path),
        write(detmap.evaluate([gt], [ONE]), other=result),
    ):
        assert words in page.text
        assert not re.search(r"\b(nan|inf)\b", page.text + str(page.tags))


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
    assert len(write(result).classes) == 1 + 1203
    assert (tmp_path / "report.html").stat().st_size < 3_000_000

    confusion = result.confusion()
    names, counts, pooled = matrix_excerpt(confusion)
    shown = [confusion.labels.index(name) for name in [*names[:-2], names[-1]]]
    kept = [*range(MATRIX_CLASSES), -1]
    assert pooled == 1203 - MATRIX_CLASSES
    assert np.array_equal(counts[np.ix_(kept, kept)], confusion.matrix[np.ix_(shown, shown)])
    for axis in (0, 1):
        assert np.array_equal(counts.sum(axis)[kept], confusion.matrix.sum(axis)[shown])


def test_the_table_lists_the_commonest_of_too_many_classes(write, monkeypatch):
    monkeypatch.setattr("detmap.report.html.MAX_LISTED_CLASSES", 2)
    gt = [{"boxes": [[0, 0, 9, 9]] * 6, "labels": list("abbccc")}]
    page = write(detmap.evaluate(gt, [gt[0] | {"scores": [0.5] * 6}]))
    assert page.classes == ["All classes", "b", "c"]
    assert "Of 3 classes, the table lists" in page.text
    assert [group["objects"] for group in page.data["models"][0]["groups"]] == [6, 2, 3]


def test_results_that_do_not_belong_together_are_refused(sample, tmp_path):
    paths, path = (sample / "gt.json", sample / "dt.json"), tmp_path / "report.html"
    for options, message in [
        ({"other": detmap.evaluate(*paths, protocol="voc12")}, "different rules"),
        ({"other": detmap.evaluate(*paths, only_images=[1, 2])}, "different ground truth"),
        ({"other": paths[1]}, "must be a Result"),
        ({"images": paths[0]}, "must be a folder"),
        ({"resamples": 0}, "resamples must be"),
    ]:
        with pytest.raises(detmap.InputError, match=message):
            detmap.evaluate(*paths).report(path, **options)
    assert not path.exists()


def scene(file_name, truth=None, found=None, **options):
    """One 80 by 60 image with a missed object and a false detection."""
    truth = {"id": 1, "image_id": 1, "category_id": 1, "bbox": [10, 10, 20, 20]} | (truth or {})
    found = {"image_id": 1, "category_id": 1, "bbox": [50, 30, 20, 20], "score": 0.9} | (
        found or {}
    )
    gt = {
        "images": [{"id": 1, "file_name": file_name, "width": 80, "height": 60}],
        "categories": [{"id": 1, "name": "thing"}],
        "annotations": [truth | {"area": 400}],
    }
    return detmap.evaluate(gt, [found], **options)


@pytest.fixture
def folder(tmp_path):
    """Blue pictures inside, and red ones outside."""
    folder = tmp_path / "images"
    (folder / "deep").mkdir(parents=True)
    Image.new("RGB", (80, 60), RED).save(tmp_path / "secret.png")
    Image.new("RGB", (80, 60), BLUE).save(folder / "deep" / "fine.png")
    Image.new("RGB", (40, 30), BLUE).save(folder / "half.png")
    Image.new("RGB", (60, 80), BLUE).save(folder / "tall.png")
    turned = Image.Exif()
    turned[0x0112] = 6
    Image.new("RGB", (60, 80), BLUE).save(folder / "turned.jpg", exif=turned)
    (folder / "broken.png").write_bytes((folder / "half.png").read_bytes()[:50])
    (folder / "inward.png").symlink_to(folder / "deep" / "fine.png")
    (folder / "outward.png").symlink_to(tmp_path / "secret.png")
    (folder / "loop.png").symlink_to(folder / "loop.png")
    (tmp_path / "elsewhere").mkdir()
    Image.new("RGB", (80, 60), RED).save(tmp_path / "elsewhere" / "hidden.png")
    (folder / "linked").symlink_to(tmp_path / "elsewhere")
    return folder


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("../secret.png", "image-missing"),
        ("deep/../../secret.png", "image-missing"),
        ("{outside}/secret.png", "image-missing"),
        ("linked/hidden.png", "image-outside-folder"),
        ("outward.png", "image-outside-folder"),
        ("loop.png", "image-missing"),
        ("absent\0.png", "image-missing"),
        ("broken.png", "image-unreadable"),
    ],
)
def test_an_image_that_cannot_be_had_gets_a_placeholder(write, folder, name, code):
    page = write(scene(name.format(outside=folder.parent)), images=folder)
    assert not page.pictures()
    assert len(page.find("rect", "placeholder")) == 3  # the image, a "bkg" and a "miss"
    assert [each for each in page.codes if each.startswith("image-")] == [code]
    assert code in page.texts


@pytest.mark.parametrize(
    ("name", "scale"),
    [("deep/fine.png", 1), ("C:\\old\\fine.jpg", 1), ("inward", 1), ("turned", 1), ("half", 0.5)],
)
def test_shapes_lie_on_the_picture_that_the_name_means(write, folder, name, scale):
    page = write(scene(name), images=folder)
    assert not [each for each in page.codes if each.startswith("image-")]
    picture = page.pictures()[0]
    assert picture.size == (80 * scale, 60 * scale)
    assert picture.getpixel((5, 5)) == pytest.approx(BLUE, abs=3)
    assert page.strokes() == [
        {(x * scale, y * scale) for x in (left, left + 20) for y in (top, top + 20)}
        for left, top in ((10, 10), (50, 30))
    ]


def test_a_picture_of_other_proportions_is_named(write, folder):
    assert "image-size-differs" in write(scene("tall.png"), images=folder).codes


DIAMOND = [20, 10, 30, 20, 20, 30, 10, 20]
ELL = [10, 10, 30, 10, 30, 20, 20, 20, 20, 30, 10, 30]


@pytest.mark.parametrize(
    ("iou_type", "key", "numbers"),
    [("obb", "obb", DIAMOND), ("polygon", "segmentation", ELL), ("segm", "segmentation", ELL)],
)
def test_regions_are_drawn_in_their_own_geometry(write, folder, iou_type, key, numbers):
    shapes = [np.reshape(numbers, (-1, 2)) + shift for shift in ([0, 0], [40, 20])]
    flat = [each.ravel().tolist() for each in shapes]
    records = [{key: each if key == "obb" else [each]} for each in flat]
    page = write(scene("fine.png", *records, iou_type=iou_type), images=folder)
    assert page.strokes() == [set(map(tuple, each.tolist())) for each in shapes]


@pytest.mark.parametrize("joints", [3, 17])
def test_poses_are_drawn_without_their_unlabelled_points(write, folder, joints):
    pose = np.array([[10 + joint, 10 + joint % 4, 2] for joint in range(joints)])
    found = pose + np.array([40, 30, 0])
    pose[1] = 0
    records = [{"keypoints": each.ravel().tolist()} for each in (pose, found)]
    result = scene("fine.png", *records, iou_type="keypoints", sigmas=[0.05] * joints)
    page = write(result, images=folder)
    points = [{(x, y) for x, y, shown in each.tolist() if shown} for each in (pose, found)]
    assert page.strokes("stroke points") == points
    assert (0, 0) not in page.strokes()[0]
    assert "OKS" in page.text


def test_the_command(cli, sample, tmp_path):
    path = tmp_path / "out.html"
    inputs = [sample / f"{name}.json" for name in ("gt", "dt", "dt_b")]
    words = ["report", *inputs, "-o", path, "--resamples", 20]
    refused = cli(*words, "--images", tmp_path, "--strict")
    assert (refused.status, path.exists()) == (2, False)
    assert "image-missing" in refused.err

    run = cli(*words, "--images", sample / "images", "--json", "--iou", "0.3", "--title", "Mine")
    assert (run.status, run.json) == (0, {"format_version": 1, "path": str(path), "warnings": []})
    page = Page(path)
    assert page.data["thresholds"] == [0.3, 0.5, 0.75]
    assert len(page.pictures()) == len(page.find("figure", "tile")) == 2 * (6 + 6 * 4)
    assert {"Mine", "dt_b.json"} <= set(page.texts)
    assert "cannot write" in cli(*words, "-o", tmp_path / "absent" / "out.html").err
