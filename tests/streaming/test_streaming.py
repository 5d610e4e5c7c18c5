import copy
import io
import json
import pickle
import subprocess
import sys

import numpy as np
import pytest

import detmap
from detmap import Evaluator, InputError
from detmap.protocols import GENERAL_PRESETS
from tests.support.oracles import assert_same_arrays, random_coco, run_pycocotools
from tests.support.per_image_data import assert_same_result, per_image
from tests.support.streaming import at_once, class_names, saved, streamed

FOUND = {"boxes": [[10, 10, 50, 42]], "labels": [1], "scores": [0.9]}
TRUTH = {"boxes": [[10, 10, 50, 50]], "labels": [1]}
BOX_PROTOCOLS = [name for name in GENERAL_PRESETS if detmap.PROTOCOLS[name].iou_type == "bbox"]


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.heavy
def test_any_order_of_batches_merges_and_repeats_gives_pycocotools_arrays(seed):
    truth, results = random_coco(seed, images=9)
    rng = np.random.default_rng(seed)
    order = rng.permutation([*range(9), *rng.integers(9, size=4)])
    first, *others = (
        streamed(*per_image(truth, results), share, rng.integers(1, 4), names=class_names(truth))
        for share in np.split(order, np.sort(rng.integers(14, size=2)))
    )
    result, reference = first.merge(*others).compute(), run_pycocotools(truth, results)
    assert_same_arrays(result, reference)
    np.testing.assert_array_equal(result.stats, reference.stats)
    assert "repeated-images-differ" not in dict(result.warnings)


@pytest.mark.parametrize("protocol", BOX_PROTOCOLS)
def test_every_protocol_equals_one_call_after_saving(protocol, tmp_path):
    ids, predictions, targets = per_image(*random_coco(3))
    for target in targets[::2]:
        target["neg_category_ids"] = np.unique(predictions[0]["labels"])
        target["not_exhaustive_category_ids"] = target["labels"][:1]
        target["difficult"] = target["group_of"] = target["labels"] % 2
    evaluator = streamed(ids, predictions, targets, [4, 2, 0, 5, 1, 3, 2], protocol=protocol)
    loaded = saved(evaluator, tmp_path / "state.npz")
    assert loaded.protocol == evaluator.protocol
    assert_same_result(loaded.compute(), at_once(predictions, targets, ids, protocol=protocol))


def test_lvis_lists_and_frequencies_mean_what_they_do_in_files():
    truth, results = random_coco(5, images=8, objects=10)
    # Without repeated objects, whose warning names a place in the source.
    unique = {(r["image_id"], r["category_id"], *r["bbox"]): r for r in truth["annotations"]}
    truth["annotations"] = list(unique.values())
    labels = [category["id"] for category in truth["categories"]]
    for category, letter in zip(truth["categories"], "rcf", strict=True):
        category["frequency"] = letter
    ids, predictions, targets = per_image(truth, results)
    for index, image in enumerate(truth["images"]):
        target = targets[ids.index(image["id"])]
        lists = {
            "neg_category_ids": [
                each for each in labels[index % 3 :] if each not in target["labels"]
            ],
            "not_exhaustive_category_ids": target["labels"][: index % 2].tolist(),
        }
        image |= lists
        target |= lists
    options = {"names": class_names(truth), "frequencies": dict(zip(labels, "rcf", strict=True))}
    result = streamed(ids, predictions, targets, protocol="lvis", **options).compute()
    assert_same_result(result, detmap.evaluate(truth, results, protocol="lvis"))
    assert result.summary["APr"] >= 0


def test_compute_selects_and_leaves_the_state_for_more_batches():
    ids, predictions, targets = per_image(*random_coco(1))
    evaluator = streamed(ids, predictions, targets, range(4))
    early = evaluator.compute()
    evaluator.update(predictions[4:], targets[4:], image_ids=ids[4:])
    assert_same_result(early, at_once(predictions[:4], targets[:4], ids[:4]))
    assert_same_result(
        evaluator.compute(class_agnostic=True),
        at_once(predictions, targets, ids, class_agnostic=True),
    )
    assert evaluator.compute(only_images=ids[:4]).map == early.map
    evaluator.reset()
    assert np.isnan(evaluator.compute().map)


def test_without_ids_images_keep_their_order_of_arrival():
    _, predictions, targets = per_image(*random_coco(2))
    first, second = Evaluator(box_format="xywh"), Evaluator(box_format="xywh")
    first.update(predictions[3:], targets[3:])
    second.update(predictions[:3], targets[:3])
    expected = at_once(predictions[3:] + predictions[:3], targets[3:] + targets[:3])
    assert_same_result(first.merge(second).compute(), expected)


def test_ids_may_come_from_the_targets():
    evaluator = Evaluator()
    for image in (np.array([7]), 7.0, "7"):
        evaluator.update([FOUND], [TRUTH | {"image_id": image}])
    assert evaluator.compute().per_class["1"]["objects"] == 1


def test_repeats_that_differ_warn_and_do_not_depend_on_order():
    results = []
    for step in (1, -1):
        evaluator = Evaluator()
        evaluator.update([FOUND, FOUND | TRUTH][::step], [TRUTH, TRUTH], image_ids=["a", "a"])
        results.append(evaluator.compute())
    assert_same_result(*results)
    assert "'a'" in dict(results[0].warnings)["repeated-images-differ"]


@pytest.mark.parametrize(
    "nothing",
    [{"labels": []}, {"labels": np.empty((0, 1)), "boxes": np.empty(0), "scores": ()}],
)
def test_empty_images_and_batches(nothing, tmp_path):
    evaluator = saved(Evaluator(), tmp_path / "empty.npz")
    evaluator.update([], [])
    evaluator.update([nothing], [nothing], image_ids=[0])
    named = {"labels": ["cat"]}
    evaluator.update([FOUND | named, nothing], [TRUTH | named] * 2, image_ids=[1, 2])
    assert saved(evaluator, tmp_path / "a.npz").compute().per_class["cat"]["AP50"] == pytest.approx(
        51 / 101
    )


def test_an_empty_float_array_leaves_large_labels_exact():
    label, nothing = {"labels": np.array([2**53 + 1])}, {"labels": np.array([])}
    evaluator = Evaluator()
    evaluator.update([nothing, FOUND | label], [TRUTH | label, nothing])
    assert list(evaluator.compute().per_class) == [str(2**53 + 1)]


def test_arrays_of_any_layout_are_copied():
    packed = np.asfortranarray([[10, 10, 50, 42, 0.5, 1], [0, 0, 5, 5, 0.25, 1]], np.float16)
    target = {"boxes": np.array([10, 10, 50, 50], np.uint8), "labels": np.array([1])}
    evaluator = Evaluator()
    found = {"boxes": packed[:, :4], "scores": packed[:, 4:5], "labels": packed[:, 5]}
    evaluator.update([found], [target])
    packed[:] = target["boxes"][:] = target["labels"][:] = 0
    assert evaluator.compute().per_class["1"]["AP"] == pytest.approx(0.7)


@pytest.mark.parametrize(
    ("found", "truth", "ids", "message"),
    [
        ([FOUND | {"scores": [np.nan]}], [TRUTH], [2], "score"),
        ([FOUND | {"boxes": [[0, 0, np.inf, 1]]}], [TRUTH], [2], "predictions, image 2, row 0"),
        ([FOUND], [TRUTH | {"boxes": [[0, 0, np.nan, 1]]}], [2], "targets, image 2, row 0"),
        ([FOUND | {"boxes": [[0, 0, 1]]}], [TRUTH], [2], r"shape \(1, 4\)"),
        ([FOUND | {"labels": np.array([0.5])}], [TRUTH], [2], "whole numbers"),
        ([FOUND | {"labels": np.array([np.inf])}], [TRUTH], [2], "whole numbers"),
        ([FOUND | {"labels": [10**30]}], [TRUTH], [2], "labels"),
        ([FOUND | {"labels": np.eye(2)}], [TRUTH], [2], "one per row"),
        ([FOUND], [TRUTH | {"iscrowd": [0, 0]}], [2], "iscrowd"),
        ([TRUTH], [FOUND], [2], 'no "scores"'),
        (FOUND, [TRUTH], [2], "one dict of arrays per image"),
        ([FOUND] * 2, [TRUTH], [2], "2 images and targets for 1"),
        ([FOUND], [TRUTH], [2, 3], "2 image_ids for 1"),
        ([FOUND], [TRUTH], [2.5], "whole number or a name"),
        ([FOUND], [TRUTH], None, "others have none"),
        ([FOUND | {"image_id": 2}], [TRUTH | {"image_id": 3}], None, "differ"),
    ],
)
def test_a_rejected_batch_leaves_the_state(found, truth, ids, message):
    evaluator = Evaluator()
    evaluator.update([FOUND], [TRUTH], image_ids=[1])
    before = evaluator.compute()
    with pytest.raises(InputError, match=message):
        evaluator.update(found, truth, image_ids=ids)
    assert_same_result(evaluator.compute(), before)


@pytest.mark.parametrize(
    ("label", "names", "message"),
    [(2, ["cat", "dog"], "class 2 has no name"), ("dog", None, "gives classes as numbers")],
)
def test_labels_that_compute_would_refuse_are_rejected_by_update(label, names, message):
    evaluator = Evaluator(names=names)
    evaluator.update([FOUND], [TRUTH])
    with pytest.raises(InputError, match=message):
        evaluator.update([FOUND | {"labels": [label]}], [TRUTH])
    assert evaluator.compute().map == pytest.approx(0.7)


@pytest.mark.parametrize(("found", "truth"), [(1, 1), ("dog", 1), (1, "dog"), ("dog", "dog")])
def test_names_from_a_file_join_indices_and_text(found, truth, tmp_path):
    names = tmp_path / "classes.txt"
    names.write_text("cat\ndog\n")
    predictions, targets = [FOUND | {"labels": [found]}], [TRUTH | {"labels": [truth]}]
    evaluator = Evaluator(names=names)
    evaluator.update(predictions, targets)
    result = saved(evaluator, tmp_path / "state.npz").compute()
    assert_same_result(result, detmap.evaluate(targets, predictions, names=names))
    assert result.per_class["dog"]["AP"] == pytest.approx(0.7)


def test_labels_that_share_a_name_stay_apart():
    evaluator = Evaluator(names=["crane", "crane"])
    evaluator.update([FOUND | {"labels": [0]}], [TRUTH])
    assert evaluator.compute().map == 0


@pytest.mark.parametrize(
    "analysis",
    ["thresholds", "errors", "confusion", "calibration", "miss_rate", "intervals", "slices"],
)
def test_every_analysis_equals_that_of_one_call(analysis):
    _, predictions, targets = per_image(*random_coco(3))
    evaluator = streamed(range(6), predictions, targets, [4, 2, 0, 5, 1, 3, 2])
    options = {"tags": dict(enumerate("ababab"))} if analysis == "slices" else {}
    found, expected = (
        getattr(result, analysis)(**options).to_dict()
        for result in (evaluator.compute(), at_once(predictions, targets))
    )
    assert found == expected


def test_a_rejected_merge_leaves_the_state():
    evaluator, good = Evaluator(), Evaluator()
    good.update([FOUND], [TRUTH])
    with pytest.raises(InputError, match="differ in iou_thresholds"):
        evaluator.merge(good, Evaluator(iou=0.5))
    assert repr(evaluator) == "<Evaluator: coco, bbox, 0 images>"


def test_one_call_refuses_a_repeated_image():
    with pytest.raises(InputError, match="two dicts have the image_id 4"):
        detmap.evaluate([TRUTH | {"image_id": each} for each in (3, 4, 4)], [FOUND] * 3)


@pytest.mark.parametrize(
    "duplicate", [copy.copy, Evaluator.gather, lambda each: pickle.loads(pickle.dumps(each))]
)
def test_copies_are_independent(duplicate):
    evaluator = Evaluator()
    evaluator.update([FOUND], [TRUTH])
    other = duplicate(evaluator)
    other.update([FOUND], [TRUTH])
    assert [each.compute().per_class["1"]["objects"] for each in (evaluator, other)] == [1, 2]


def test_a_custom_protocol_is_saved(tmp_path):
    protocol = detmap.PROTOCOLS["openimages"].derive(
        "mine", iou_thresholds=(0.3, 0.1 * 7), max_per_image=np.int64(5), strict=True
    )
    evaluator = Evaluator(protocol=protocol, names={3: "caf\u00e9", "x": "y"})
    loaded = saved(evaluator, tmp_path / "state")
    assert loaded.protocol == protocol
    assert list(evaluator.merge(loaded).compute().per_class) == ["caf\u00e9", "y"]


def test_the_committed_state_opens(sample):
    """The file stands for those that users saved, so it is never written again."""
    loaded = Evaluator.load(sample.parent / "evaluator-v1.npz")
    assert_same_result(loaded.compute(), detmap.evaluate(sample / "gt.json", sample / "dt.json"))


def test_the_committed_state_of_version_2_opens_with_its_selection(sample):
    """Like the one above, this file is never written again."""
    path = sample.parent / "evaluator-v2.npz"
    assert json.loads(np.load(path)["header"].tobytes())["format_version"] == 2
    options = {"class_map": {"cat": "pet", "dog": "pet"}, "ignore": "occluded=1", "min_score": 0.3}
    evaluator = Evaluator(names=["cat", "dog"], **options)
    boxes = [[10, 10, 50, 50], [60, 60, 90, 90]]
    found = {"boxes": [*FOUND["boxes"], *boxes], "labels": [0, 1, 1], "scores": [0.9, 0.2, 0.5]}
    evaluator.update(
        [found], [{"boxes": boxes, "labels": [1, 1], "occluded": [0, 1]}], image_ids=[7]
    )
    result = Evaluator.load(path).compute()
    assert_same_result(result, evaluator.compute())
    assert result.per_class["pet"]["objects"] == 1
    assert result.map == pytest.approx(0.7)
    assert len(evaluator.merge(Evaluator.load(path)).compute().per_class) == 1


def edited_state(path, changes=(), save=np.savez, **header_changes):
    streamed(*per_image(*random_coco(1))).save(path)
    arrays = dict(np.load(path))
    header = json.loads(arrays["header"].tobytes()) | header_changes
    arrays["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    arrays |= {key: change(arrays[key]) for key, change in dict(changes).items()}
    save(path, **arrays)
    return path


@pytest.mark.parametrize(
    "edit",
    [
        {"changes": {"dt/counts": lambda counts: counts + 1}},
        {"changes": {"dt/counts": lambda counts: counts + np.array([999, -999, 0, 0, 0, 0])}},
        {"changes": {"dt/counts": lambda counts: np.append(counts, 0)}},
        {"changes": {"dt/boxes": lambda boxes: boxes[:, :3]}},
        {"changes": {"dt/scores": lambda scores: scores[:-1]}},
        {"changes": {"dt/scores": lambda scores: scores * np.nan}},
        {"changes": {"gt/flags": lambda flags: flags.astype(float)}},
        {"changes": {"gt/labels": lambda labels: labels.astype(object)}},
        {"save": np.savez_compressed},
        {"image_ids": [1]},
        {"protocol": {"name": "coco"}},
        {"box_format": "yxyx"},
        {"format": "other"},
    ],
)
def test_an_inconsistent_state_is_refused(edit, tmp_path):
    with pytest.raises(InputError, match=r"state\.npz"):
        Evaluator.load(edited_state(tmp_path / "state.npz", **edit))


def test_a_newer_state_is_named_as_such(tmp_path):
    with pytest.raises(InputError, match="format version 3"):
        Evaluator.load(edited_state(tmp_path / "state.npz", format_version=3))


@pytest.mark.heavy
def test_damaged_bytes_are_refused_or_harmless(tmp_path):
    path, rng = edited_state(tmp_path / "state.npz"), np.random.default_rng(0)
    content, expected = path.read_bytes(), Evaluator.load(path).compute()
    lone_array = io.BytesIO()
    np.save(lone_array, [1])
    for damaged in (b"", content[:-30], lone_array.getvalue()):
        path.write_bytes(damaged)
        with pytest.raises(InputError, match="damaged"):
            Evaluator.load(path)
    for position in rng.integers(len(content), size=150):
        path.write_bytes(content[:position] + rng.bytes(1) + content[position + 1 :])
        try:
            loaded = Evaluator.load(path)
        except InputError:
            continue
        assert_same_result(loaded.compute(), expected)


def test_torch_is_not_imported(sample):
    script = "import detmap, sys; detmap.Evaluator().gather(); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True, cwd=sample.parents[1])


def test_warnings_are_those_of_one_call():
    targets = [{"boxes": [[0, 0, 40, 40]], "labels": [1], "area": [1]}]
    predictions = [{"boxes": [[0, 0, 40, 40]], "labels": [1], "scores": [0.9]}]
    evaluator = Evaluator()
    evaluator.update(predictions, targets)
    assert evaluator.compute().warnings == detmap.evaluate(targets, predictions).warnings != []
