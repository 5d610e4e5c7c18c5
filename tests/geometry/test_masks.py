import copy
import json

import numpy as np
import pytest
from pycocotools import mask as reference

import detmap
from detmap.data import Annotations, Classes, Images, Origin, Table
from detmap.data.columns import Ragged
from detmap.geometry import geometry
from detmap.geometry.masks.reading import _parse, from_arrays
from detmap.geometry.masks.runs import Masks, StringsInText, expand
from detmap.options import Options
from detmap.pipeline import assemble, load
from detmap.protocols import resolve_protocol
from tests.conftest import FIXTURES
from tests.support.oracles import assert_same_arrays, run_pycocotools
from tests.support.random_shapes import compressed, listed_counts, of_polygons, random_masks

SEGM = Options(resolve_protocol("coco", "segm"))
SQUARE = [[2, 2, 8, 2, 8, 8, 2, 8]]
ORDINARY = {"image_id": 1, "category_id": 1}

pytestmark = pytest.mark.filterwarnings("ignore:__array__:DeprecationWarning:pycocotools")


def truth_of(segmentations, height=10, width=12):
    return {
        "images": [{"id": 1, "height": height, "width": width}],
        "categories": [{"id": 1}],
        "annotations": [ORDINARY | {"segmentation": each} for each in segmentations],
    }


def results_of(segmentations):
    return [ORDINARY | {"score": 0.5, "segmentation": each} for each in segmentations]


def of_bitmap(bitmap):
    return reference.encode(np.asfortranarray(bitmap, np.uint8))


def random_bitmaps(rng, count, height, width):
    density = rng.choice([0, 0.03, 0.5, 0.97, 1], (count, 1, 1))
    return rng.random((count, height, width)) < density


def assert_same_masks(table, rles):
    assert [table.shapes["rle"][row].tobytes() for row in range(len(table))] == [
        rle["counts"] for rle in rles
    ]
    np.testing.assert_array_equal(table.area, [reference.area(rle) for rle in rles])
    np.testing.assert_array_equal(table.boxes_as("xywh"), reference.toBbox(rles))


def without(key, records):
    return [{name: value for name, value in each.items() if name != key} for each in records]


@pytest.mark.parametrize("seed", range(12))
def test_polygons_rasterise_as_in_pycocotools(seed):
    rng = np.random.default_rng(seed)
    height, width = rng.choice([1, 2, 7, 40, 300], 2).tolist()

    def ring():
        reach = rng.choice([0.1, 0.5, 1, 10])
        points = rng.normal(rng.random(2), reach, (rng.integers(3, 12), 2)) * (width, height)
        grain = rng.choice([1, 0.5, 0.1, 1e-9])
        return (np.round(points / grain) * grain).repeat(rng.integers(1, 3), 0).ravel().tolist()

    masks = [[ring() for _ in range(rng.integers(1, 4))] for _ in range(300)]
    objects = load(truth_of(masks, height, width), [], SEGM).objects
    assert_same_masks(objects, [of_polygons(each, height, width) for each in masks])


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (9, 1), (13, 70), (64, 5)])
def test_every_form_gives_the_same_masks_and_overlaps(shape):
    bitmaps = random_bitmaps(np.random.default_rng(shape), 20, *shape)
    rles = [of_bitmap(each) for each in bitmaps]
    dataset = load(truth_of(map(listed_counts, bitmaps), *shape), results_of(rles), SEGM)
    arrays = load([{"labels": [1] * 20, "masks": bitmaps}], [], SEGM)
    for table in (dataset.objects, dataset.detections, arrays.objects):
        assert_same_masks(table, rles)
    detection, target = np.indices((20, 20), np.int32).reshape(2, -1)
    crowds = np.arange(20) % 3 == 0
    overlaps = geometry("segm").measure(dataset, detection, target, crowds)
    np.testing.assert_array_equal(overlaps.reshape(20, 20), reference.iou(rles, rles, crowds))
    assert (geometry("segm").ceiling(dataset, detection, target, crowds) >= overlaps).all()


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("left_out", [None, "bbox", "segmentation", "first bbox"])
def test_random_sets_equal_pycocotools(seed, left_out):
    truth, results = random_masks(seed)
    if left_out == "first bbox":
        del results[0]["bbox"]
    results = without(left_out, results)
    result = detmap.evaluate(truth, results, iou_type="segm")
    assert_same_arrays(result, run_pycocotools(truth, results, "segm"))
    codes = [warning.code for warning in result._evaluation.scoring.dataset.notes]
    assert ("boxes-as-masks" in codes) == (left_out == "segmentation")


@pytest.mark.parametrize("seed", range(4))
def test_results_without_boxes_get_them_from_their_masks(seed, tmp_path):
    truth, results = random_masks(seed)
    results = without("bbox", results)
    (tmp_path / "dt.json").write_text(json.dumps(results))
    expected = run_pycocotools(truth, results)
    assert_same_arrays(detmap.evaluate(truth, results), expected)
    assert_same_arrays(detmap.evaluate(truth, tmp_path / "dt.json"), expected)


def test_work_cut_into_many_tasks_gives_the_same_arrays(monkeypatch):
    monkeypatch.setattr("detmap.geometry.masks.reading.BYTES_PER_TASK", 500)
    monkeypatch.setattr("detmap.geometry.masks.runs.CROSSINGS_PER_TASK", 300)
    truth, results = random_masks(3)
    result = detmap.evaluate(truth, results, iou_type="segm", threads=3)
    assert_same_arrays(result, run_pycocotools(truth, results, "segm"))


@pytest.mark.parametrize(("name", "protocol"), [("coco-segm", "coco"), ("lvis", "lvis")])
def test_public_data(shared, name, protocol):
    folder = shared / "data" / name
    cases = json.loads((folder / "expected.json").read_text())["cases"]
    (case,) = [each for each in cases if each["options"]["iou_type"] == "segm"]
    found = folder / case["detections"]["path"]
    result = detmap.evaluate(folder / "gt.json", found, protocol=protocol, iou_type="segm")
    per_class = case["figures"].pop("per_class")
    assert dict(result.summary) == pytest.approx(case["figures"], abs=1e-15)
    # The references have no class AP of their own, so no order of summing its samples is theirs.
    for label, figures in per_class.items():
        for key in {"AP", "AP50"} & figures.keys():
            expected = np.nan if figures[key] is None else figures[key]
            assert result.per_class[label][key] == pytest.approx(expected, abs=1e-14, nan_ok=True)


@pytest.mark.parametrize(
    "name",
    [
        "segm-four-number-polygon",
        "segm-mask-size-mismatch",
        "segm-results-with-bbox",
        "keypoints-count-not-17",
        "keypoints-results-without-bbox",
    ],
)
def test_awkward_cases(cli, name):
    folder = FIXTURES / "cases" / name
    case = json.loads((folder / "expected.json").read_text())
    files = folder / "gt.json", folder / "dt.json"
    run = cli("eval", *files, "--iou-type", case["iou_type"], "--json")
    if case["outcome"] == "error":
        assert run.status == 2
        assert any(word in run.err for word in case["mentions"])
    else:
        assert list(run.json["summary"].values()) == case["stats"]
        assert not run.json["warnings"]


def test_any_spelling_of_rle_is_read(tmp_path):
    bitmap = np.arange(120).reshape(12, 10).T >= 44
    rle = compressed(of_bitmap(bitmap))
    assert "\\" in rle["counts"]
    escaped = "".join(f"\\u{ord(letter):04x}" for letter in rle["counts"])
    spellings = [
        json.dumps(rle, indent=70, sort_keys=True),
        f'{{"note": {{"size": [1, "}}"]}}, "\\u0073ize" : [ 1e1 , 12.0 ], "counts": "{escaped}"}}',
        '{"counts": "0", "sizes": 3, "size": [10, 12], "counts": [ 44.0 ,\n76 ] }',
    ]
    head = '{"image_id": 1, "category_id": 1, "score": 1, "segmentation": '
    (tmp_path / "dt.json").write_text("\n".join(f"{head}{each}}}" for each in spellings))
    detections = load(truth_of([SQUARE]), tmp_path / "dt.json", SEGM).detections
    assert_same_masks(detections, [of_bitmap(bitmap)] * 3)


def outcome_of(texts):
    """The masks of some JSON texts as plain values, or the message that refuses them."""
    try:
        masks = _parse(Ragged.from_rows([*map(str.encode, texts)], np.uint8), Origin("", "")).masks
    except detmap.InputError as error:
        return False, str(error)
    order = np.arange(len(texts))[::-1]
    strings = [masks.rle, copy.deepcopy(masks.rle), masks.rle.take(order).take(order)]
    letters = [[each[row].tobytes() for row in order] for each in strings]
    bounds, starts = expand(masks.rle, np.flatnonzero(masks.pixels > 0).astype(np.int32))
    numbers = (*masks[1:], bounds[: starts[-1]])
    return isinstance(masks.rle, StringsInText), (letters, [each.tolist() for each in numbers])


def test_masks_measured_in_their_text_equal_those_copied_out(monkeypatch):
    monkeypatch.setattr("detmap.geometry.masks.reading.BYTES_PER_TASK", 150)
    rng, in_place, escaped = np.random.default_rng(0), 0, 0
    endings = ['"}'] * 20 + [
        '" }',
        '\\\\"}',
        '\\""}',
        '\\u0030"}',
        '", "x": ""}',
        '", "size": [9, 9]}',
    ]
    for _ in range(200):
        bitmaps = rng.random((4, 44, rng.integers(1, 6))) < rng.choice([0.01, 0.03, 0.5])
        texts = [
            json.dumps(compressed(of_bitmap(each)))[:-2] + rng.choice(endings) for each in bitmaps
        ]
        is_in_place, found = outcome_of(texts)
        with monkeypatch.context() as patch:
            patch.setattr("detmap.geometry.masks.reading._measured_in_place", lambda _: None)
            assert outcome_of(texts) == (False, found)
        in_place, escaped = in_place + is_in_place, escaped + is_in_place * ("\\" in "".join(texts))
    assert 50 < in_place < 150 and escaped > 10


def test_lenient_polygons():
    found = results_of([SQUARE[0], [[], [1, 1, 5, 5], *SQUARE], []])
    assert load(truth_of([SQUARE]), found, SEGM).detections.area.tolist() == [36, 36, 0]


@pytest.mark.parametrize(
    ("segmentation", "cause"),
    [
        ({"size": [12, 10], "counts": [120]}, r"size is \[12, 10\].*image 1 is \[10, 12\]"),
        ({"size": [10, 12], "counts": [5, 5]}, "do not add up"),
        ({"size": [10, 12], "counts": [100, 100]}, "do not add up"),
        ({"size": [10, 12], "counts": ""}, "do not add up"),
        ({"size": [10, 12], "counts": [130, -10]}, "whole numbers"),
        ({"size": [10, 12], "counts": [60.5, 59.5]}, "whole numbers"),
        ({"size": [10, 12], "counts": 120}, "whole numbers"),
        ({"size": [10, 12], "counts": "b'h3'"}, "not valid RLE"),
        ({"size": [10, 12], "counts": "h3h"}, "not valid RLE"),
        ({"size": [10, 12], "counts": "g3O2"}, "not valid RLE"),
        ({"size": [10, 12], "counts": "h3é"}, "not valid RLE"),
        ({"size": [10, 12, 1], "counts": "h3"}, "height, width"),
        ({"size": [10**7, 12], "counts": "h3"}, "1,000,000"),
        ({"counts": "h3"}, "height, width"),
        ({"size": [10, 12]}, "list of polygons, or RLE"),
        ("h3", "list of polygons, or RLE"),
        (7, "list of polygons, or RLE"),
        ([[1, 2, 3, 4, 5, 6, 7]], "x, y, x, y"),
        ([[1, 2], [5, 2], [5, 6]], "x, y, x, y"),
        ([[[1, 2], [5, 2], [5, 6]]], "x, y, x, y"),
        ([[1, 2, 3, 4, 5, float("nan")]], "finite"),
        ([[1, 2, 3, 4, 5, 1e7]], "limit of 4,000,000"),
        (None, "neither a segmentation nor a bbox"),
    ],
)
def test_a_faulty_mask_is_refused_by_record(segmentation, cause):
    with pytest.raises(detmap.InputError, match=f"the detections, record 2: .*{cause}"):
        load(truth_of([SQUARE]), results_of([SQUARE, segmentation]), SEGM)


def test_limits_and_objects_without_masks():
    with pytest.raises(detmap.InputError, match="record 2: there is no segmentation"):
        load(truth_of([SQUARE, []]), [], SEGM)
    with pytest.raises(detmap.InputError, match="1,000,000 pixels a side"):
        load(truth_of([SQUARE], width=10**7), [], SEGM)
    with pytest.raises(detmap.InputError, match=r"record 1: .*crosses"):
        load(truth_of([[[0, 0, 10**6, 5] * 1000]], width=10**6), [], SEGM)
    corner = [[10**6 + offset - 10 for offset in SQUARE[0]]]
    assert load(truth_of([corner], 10**6, 10**6), [], SEGM).objects.area.tolist() == [36]


def test_images_without_sizes_take_them_from_rle():
    overhanging = [[2, 2, 80, 2, 80, 80, 2, 80]]
    truth = truth_of([overhanging], None, None)
    sized = load(truth, results_of([of_polygons(SQUARE, 10, 12)]), SEGM)
    assert (sized.objects.area[0], sized.notes) == (80, ())
    unsized = load(truth, results_of([SQUARE]), SEGM)
    assert (unsized.objects.area[0], unsized.notes[0].code) == (78 * 78, "polygons-not-clipped")


def test_outlines_from_other_readers():
    ring = np.array([[1.5, 1], [9, 2.2], [4, 30]])
    zeros, boxes = np.zeros(2, np.int32), np.array([[1.5, 1, 9, 30], [2, 2, 8, 8]])
    shapes = {"outline": Ragged(ring, np.array([0, 3, 3], np.int64))}
    table = Table(zeros, zeros, boxes, "xyxy", np.ones(2), shapes=shapes)
    images = Images(["a"], sizes=np.array([[12.0, 10.0]]))
    side = Annotations(Origin("labels", "yolo"), images, Classes([0]), table)
    dataset = assemble(side, side, SEGM)
    rles = [of_polygons(each, 10, 12) for each in ([ring.ravel().tolist()], SQUARE)]
    for table in (dataset.objects, dataset.detections):
        assert [table.shapes["rle"][row].tobytes() for row in (0, 1)] == [r["counts"] for r in rles]
        np.testing.assert_array_equal(table.area, reference.area(rles))


def test_arrays_of_masks():
    masks = np.zeros((1, 10, 12), bool)
    masks[0, 2:8, 2:8] = True
    truth = [{"labels": [1], "masks": masks}, {"labels": [], "masks": []}]

    def evaluate(found):
        predictions = [{"labels": [1], "scores": [1], "masks": found}, {"labels": []}]
        return detmap.evaluate(truth, predictions, iou_type="segm").map

    for same in (masks * np.uint8(255), masks[:, None].astype("f4"), np.asfortranarray(masks)):
        assert evaluate(same) == pytest.approx(1)
    for wrong, cause in ((masks * 0.9, "Threshold"), (masks[0], "shape"), (masks[:, 1:], "size")):
        with pytest.raises(detmap.InputError, match=f"image 0.*{cause}"):
            evaluate(wrong)


def test_outlines_enclose_exactly_the_mask():
    bitmaps = random_bitmaps(np.random.default_rng(0), 30, 7, 9)
    objects = load([{"labels": [1] * 30, "masks": bitmaps}], [], SEGM).objects
    for row, bitmap in enumerate(bitmaps):
        filled = np.zeros_like(bitmap)
        for ring in geometry("segm").outlines(objects, row):
            filled ^= reference.decode(of_polygons([ring.ravel().tolist()], 7, 9)).astype(bool)
        np.testing.assert_array_equal(filled, bitmap)


def test_damaged_masks_are_refused_or_read_as_pycocotools_reads_them():
    rng = np.random.default_rng(0)
    bitmap = rng.random((10, 12)) < 0.1
    sound = [compressed(of_bitmap(bitmap)), listed_counts(bitmap), [[1, 1.5, 9, 2, 4, 8], *SQUARE]]
    letters = [*'0123456789[]{},-.e"PoO\\ ', "", "", "null", "[]", "1e9", "\\u0000"]
    outcomes = {"read": 0, "refused": 0}
    while sum(outcomes.values()) < 500:
        text = list(json.dumps(sound[rng.integers(3)]))
        for place in rng.integers(len(text), size=rng.integers(1, 4)):
            text[place] = letters[rng.integers(len(letters))]
        try:
            mask = json.loads("".join(text))
        except ValueError:
            continue
        try:
            objects = load(truth_of([copy.deepcopy(mask)]), [], SEGM).objects
        except detmap.InputError:
            outcomes["refused"] += 1
            continue
        outcomes["read"] += 1
        if isinstance(mask, list):
            mask = of_polygons([ring for ring in mask if len(ring) > 4], 10, 12)
        elif isinstance(mask["counts"], list):
            mask = reference.frPyObjects(mask, 10, 12)
        ours = {"size": [10, 12], "counts": objects.shapes["rle"][0].tobytes()}
        np.testing.assert_array_equal(reference.decode(ours), reference.decode(mask))
    assert min(outcomes.values()) > 50


@pytest.mark.parametrize("shape", [(1, 1), (1, 200), (200, 1), (2, 64), (9, 7), (40, 129)])
def test_bitmaps_of_any_type_and_layout_are_encoded_as_by_pycocotools(shape, monkeypatch):
    monkeypatch.setattr("detmap.geometry.masks.reading.BITMAP_BYTES_PER_TASK", 20_000)
    rng = np.random.default_rng(0)
    bitmaps = rng.random((6, *shape)) < np.array([0, 0.02, 0.5, 0.98, 1, 0.5])[:, None, None]
    by_columns = np.asfortranarray(bitmaps.transpose(1, 2, 0), np.uint8)
    expected = [each["counts"] for each in reference.encode(by_columns)]
    for given in (
        bitmaps,
        bitmaps * rng.integers(1, 256, bitmaps.shape, np.uint8),
        bitmaps * np.int16(256),
        bitmaps.astype(np.float32),
        by_columns.transpose(2, 0, 1),
        bitmaps.repeat(2, axis=2)[..., ::2],
        np.ascontiguousarray(bitmaps[:, ::-1])[:, ::-1],
    ):
        strings = from_arrays({"labels": range(6), "masks": given}, "image")["rle"]
        assert [strings[row].tobytes() for row in range(6)] == expected


def test_a_record_that_begins_like_the_one_before_is_still_read_to_its_end():
    head = '{"size": [10, 12], "counts": "h3"'
    tails = ["}", " }", ', "size": [12, 10]}', "}", ', "counts": [0, 120]}', "}"]
    texts = Ragged.from_rows([(head + tail).encode() for tail in tails], np.uint8)
    masks = _parse(texts, Origin("results", "coco")).masks
    assert masks.size.tolist() == [[10, 12]] * 2 + [[12, 10]] + [[10, 12]] * 3
    assert masks.pixels.tolist() == [0, 0, 0, 0, 120, 0]


def test_counts_that_compress_to_more_than_their_text_are_kept_whole(monkeypatch):
    monkeypatch.setattr("detmap.geometry.masks.reading.BYTES_PER_TASK", 500)
    counts = "1e10,0,0," * 99 + "1e10"
    text = f'{{"size":[1e6,1e6],"counts":[{counts}]}}'.encode()
    masks = _parse(Ragged.from_rows([text] * 4, np.uint8), Origin("results", "coco")).masks
    assert len(masks.rle.values) > 4 * len(text)
    assert Masks.measured(masks.rle, masks.size).pixels.tolist() == [5 * 10**11] * 4


def test_an_outline_that_crosses_each_column_many_times_is_rasterised_as_by_pycocotools():
    ring = np.random.default_rng(0).uniform(-5, 65, 1200).round(2).tolist()
    objects = load(truth_of([[ring], SQUARE], 60, 60), [], SEGM).objects
    for row, rings in enumerate(([ring], SQUARE)):
        (expected,) = reference.frPyObjects(rings, 60, 60)
        assert objects.shapes["rle"][row].tobytes() == expected["counts"]
