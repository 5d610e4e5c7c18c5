"""Sound input with odd values put into it is scored or refused, through every entry point.

Kernels check their indices here, so one that strays raises IndexError. DETMAP_FUZZ_ROUNDS=1000
searches for longer.
"""

import contextlib
import copy
import functools
import json
import math
import os
import random

import numpy as np
import pytest

import detmap
from detmap import Evaluator, InputError
from detmap.protocols import GENERAL_PRESETS
from tests.support.oracles import random_coco
from tests.support.random_shapes import random_masks, random_poses
from tests.support.streaming import SHAPES, shaped

ROUNDS = int(os.environ.get("DETMAP_FUZZ_ROUNDS", "25"))
NUMBERS = [0, -1, 1, 0.5, -0.0, 5e-324, 1e-200, 1e6, 4e6, 2**31, 2**40, 2**63, 10**30, 1e155]
NUMBERS += [1.7e308, -1.7e308, math.inf, -math.inf, math.nan]
VALUES = [*NUMBERS, 10**400, None, True, "", "7", "x\0", "\ud800", [], [[]], [1], [[1, 2]], {}]
DTYPES = [bool, "i1", "u8", "f2", "f4", "g", ">f8", ">i8", complex, object, str, "S", "m8[s]"]
RESHAPES = [
    lambda array: array[:0],
    lambda array: array[:-1],
    lambda array: array[::-1],
    lambda array: array[None],
    lambda array: array[..., None],
    lambda array: array[..., :0],
    lambda array: array[..., :-1],
    lambda array: array.T,
    lambda array: array.ravel(),
    lambda array: array.tolist(),
    lambda array: np.broadcast_to(array[:1], array.shape),
    lambda array: np.ma.masked_array(array, True),
    np.asfortranarray,
]


def spoil(document, rng):
    """Replace, remove or repeat one value, at any depth."""
    while True:
        key = rng.choice(list(document) if isinstance(document, dict) else range(len(document)))
        inner = document[key]
        if not (isinstance(inner, list | dict) and inner and rng.random() < 0.9):
            break
        document = inner
    if (chance := rng.random()) < 0.1:
        del document[key]
    elif chance < 0.2 and isinstance(document, list):
        document.append(copy.deepcopy(inner))
    else:
        document[key] = copy.deepcopy(rng.choice(NUMBERS if chance < 0.6 else VALUES))


def odd_array(given, rng):
    array = np.array(given)
    with np.errstate(all="ignore"), contextlib.suppress(TypeError, ValueError):
        if (chance := rng.random()) < 0.3:
            return rng.choice(RESHAPES)(array)
        if chance < 0.55:
            return array.astype(rng.choice(DTYPES))
        if chance < 0.9:
            array = array.astype(float)
            array.flat[rng.randrange(array.size) :: rng.choice([1, 2, 999])] = rng.choice(NUMBERS)
            return array
    return rng.choice(VALUES)


def use(result, rng):
    """Run one of the analyses, whose kernels trust what the evaluation let through."""
    assert math.isnan(result.map) or 0 <= result.map <= 1
    intervals = functools.partial(result.intervals, resamples=2)
    findings = rng.choice([result.errors, result.thresholds, intervals])()
    assert str(result) and str(findings)
    json.dumps([result.to_dict(), findings.to_dict()], allow_nan=False)


def assert_scored_or_refused(attempt):
    """`attempt` takes a random generator, and gives a result."""
    scored = 0
    for seed in range(ROUNDS):
        rng = random.Random(seed)
        try:
            use(attempt(rng), rng)
            scored += 1
        except InputError as error:
            assert "left its buffers" not in str(error), f"seed {seed}"
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
    assert 0 < scored < ROUNDS


@pytest.mark.parametrize("iou_type", ["bbox", "segm", "keypoints", "obb", "polygon"])
@pytest.mark.heavy
def test_coco_records(iou_type, tmp_path):
    truth, results = random_poses(1) if iou_type == "keypoints" else random_masks(1)

    def attempt(rng):
        sides = copy.deepcopy([truth | {"annotations": truth["annotations"][:6]}, results[:8]])
        for _ in range(rng.randint(1, 3)):
            spoil(rng.choice([*sides, sides[1]]), rng)
        if rng.random() < 0.5:
            paths = [tmp_path / "gt.json", tmp_path / "dt.json"]
            for path, side in zip(paths, sides, strict=True):
                path.write_text(json.dumps(side))
            sides = paths
        return detmap.evaluate(*sides, iou_type=iou_type, protocol=rng.choice([*GENERAL_PRESETS]))

    assert_scored_or_refused(attempt)


@pytest.mark.parametrize("kind", ["boxes", *SHAPES])
@pytest.mark.heavy
def test_arrays(kind):
    _, predictions, targets, options = shaped("keypoints" if kind == "boxes" else kind)
    options = {} if kind == "boxes" else options

    def attempt(rng):
        found, truth = ([dict(side[0]), dict(side[3])] for side in (predictions, targets))
        for record in rng.sample(found + truth, rng.randint(1, 2)):
            key = rng.choice(list(record))
            record[key] = odd_array(record[key], rng)
        rules = options | {"protocol": rng.choice([*GENERAL_PRESETS])}
        if rng.random() < 0.5:
            return detmap.evaluate(truth, found, gt_boxes="xywh", dt_boxes="xywh", **rules)
        evaluator = Evaluator(box_format="xywh", **rules)
        evaluator.update(found, truth)
        return evaluator.compute()

    assert_scored_or_refused(attempt)


@pytest.mark.parametrize("kind", ["masks", "keypoints", "angles", "shapely"])
@pytest.mark.heavy
def test_saved_states(kind, tmp_path):
    ids, predictions, targets, options = shaped(kind)
    evaluator, path = Evaluator(box_format="xywh", **options), tmp_path / "state.npz"
    evaluator.update(predictions, targets, image_ids=ids)
    evaluator.save(path)
    sound = dict(np.load(path))

    def attempt(rng):
        arrays, header = dict(sound), json.loads(sound["header"].tobytes())
        if rng.random() < 0.5:
            spoil(rng.choice([header, header["protocol"], header["protocol"]]), rng)
        else:
            key = rng.choice([key for key in arrays if key != "header"])
            arrays[key] = odd_array(arrays[key], rng)
        np.savez(path, **arrays | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)})
        return Evaluator.load(path).compute()

    assert_scored_or_refused(attempt)


def test_saved_thresholds(tmp_path):
    result, path = detmap.evaluate(*random_coco(1)), tmp_path / "thresholds.json"
    sound = result.thresholds().to_dict()

    def attempt(rng):
        document = copy.deepcopy(sound)
        for part in rng.choices([document, document["overall"], document["per_class"]], k=3):
            spoil(part, rng)
        path.write_text(json.dumps(document))
        applied = result.thresholds(saved=rng.choice([path, document]))
        assert str(applied) and json.dumps(applied.to_dict(), allow_nan=False)
        return result

    assert_scored_or_refused(attempt)
