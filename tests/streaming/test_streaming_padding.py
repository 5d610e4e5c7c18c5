"""Without ids, `gather` counts a sampler's repeats once, and keeps images that look alike."""

import numpy as np
import pytest

import detmap
from detmap.streaming import ranks
from tests.support.marks import heavy
from tests.support.oracles import random_coco, run_pycocotools
from tests.support.per_image_data import per_image
from tests.support.streaming import shaped

BOX = {"boxes": [[10, 10, 40, 40]], "labels": [1]}
MISSED, EMPTY = ({"labels": []}, BOX), ({"labels": []}, {"labels": []})


def found(number):
    """An image unlike any other, as its prediction and its target."""
    return BOX | {"scores": [1 / (number + 2)]}, BOX


def dealt(images, rank_count, step=1):
    """Each rank's share, padded from the start until the last round is full."""
    padded = np.resize(np.arange(len(images)), len(images) + -len(images) % (rank_count * step))
    shares = padded.reshape(-1, rank_count, step).swapaxes(0, 1).reshape(rank_count, -1)
    return [[images[index] for index in share] for share in shares]


@pytest.fixture
def gathered(monkeypatch, tmp_path):
    """Score what `gather` gives for these shares, with files in place of a process group."""

    def gather(shares, **options):
        states = []
        for share in shares:
            evaluator = detmap.Evaluator(box_format="xywh", **options)
            for prediction, target in share:
                evaluator.update([prediction], [target])
            evaluator.save(tmp_path / "state.npz")
            states.append((tmp_path / "state.npz").read_bytes())
        monkeypatch.setattr(ranks, "is_distributed", lambda: True)
        monkeypatch.setattr(ranks, "exchange", lambda content, group: states)
        return evaluator.gather().compute()

    return gather


def counts(result):
    objects = sum(row["objects"] for row in result.per_class.values())
    return len(result.matches().per_image()), objects


def scene(images):
    """Scores are distinct, so that the order of the images does not matter."""
    truth, results = random_coco(4, images=images)
    for record, score in zip(results, np.random.default_rng(0).random(len(results)), strict=True):
        record["score"] = score
    return [*zip(*per_image(truth, results)[1:], strict=True)], run_pycocotools(truth, results)


@pytest.mark.parametrize(("rank_count", "step"), [(2, 1), (3, 1), (8, 1), (2, 3), (3, 4)])
@pytest.mark.parametrize("count", [1, 2, 3, 7, 12, 17])
@pytest.mark.heavy
def test_repeats_count_once(count, rank_count, step, gathered):
    images, reference = scene(count)
    result = gathered(dealt(images, rank_count, step))
    assert counts(result)[0] == count
    np.testing.assert_array_equal(result.stats, reference.stats)


@pytest.mark.parametrize("kind", ["masks", "keypoints", "rings"])
def test_repeats_of_other_shapes_count_once(kind, gathered):
    _, predictions, targets, options = shaped(kind)
    images = [*zip(predictions, targets, strict=True)]
    assert counts(gathered(dealt(images, 4), **options)) == counts(gathered([images], **options))


@pytest.mark.parametrize("rank_count", [2, 3, 4])
@pytest.mark.parametrize("count", [7, *heavy(6, *range(8, 13))])
@pytest.mark.parametrize("twin", [MISSED, EMPTY, found(99)], ids=["missed", "empty", "found"])
@pytest.mark.parametrize("places", [(0,), (0, 1), (0, 3), (1, 2, 4), (2, -1)])
def test_images_that_look_alike_all_count(places, twin, count, rank_count, gathered):
    images = [found(number) for number in range(count)]
    for place in places:
        images[place] = twin
    objects = sum(len(target["labels"]) for _, target in images)
    assert counts(gathered(dealt(images, rank_count))) == (count, objects)


def test_a_likeness_that_most_images_share_shows_no_repeat(gathered):
    images = [MISSED, found(0), MISSED, MISSED, MISSED, MISSED]
    assert gathered(dealt(images, 2)).summary["AR100"] == pytest.approx(1 / 6)


def test_an_attribute_tells_two_images_apart(gathered):
    first, last = (({"labels": []}, BOX | {"pose": [pose]}) for pose in ("sitting", "lying"))
    assert counts(gathered(dealt([first, found(0), found(1), last], 2))) == (4, 4)


def test_ranks_that_each_scored_every_image(gathered):
    images = [found(0), MISSED, found(1), MISSED]
    assert counts(gathered([images] * 3)) == (4, 4)


@pytest.mark.parametrize(
    ("shares", "count"),
    [
        ([[found(0), found(1), found(2)], [found(3), found(0)], []], 4),
        ([[found(0)], [], [found(0)]], 1),
        ([[MISSED, found(1), found(2)], [found(3), MISSED]], 5),
        ([[found(0), found(1), found(0)], [found(2)]], 4),
    ],
)
def test_uneven_ranks(shares, count, gathered):
    assert counts(gathered(shares)) == (count, count)


@pytest.mark.heavy
@pytest.mark.parametrize("rank_count", [2, 3, 5, 16])
def test_the_samplers_themselves(rank_count, gathered, torch):
    shard = pytest.importorskip("accelerate.data_loader").BatchSamplerShard
    (images, reference), data = scene(13), torch.utils.data
    batches = data.BatchSampler(range(13), 3, drop_last=False)
    for sampler in (
        lambda rank: data.DistributedSampler(images, rank_count, rank, shuffle=True),
        lambda rank: np.concatenate([*shard(batches, rank_count, rank)]),
    ):
        shares = [[images[index] for index in sampler(rank)] for rank in range(rank_count)]
        assert sum(map(len, shares)) > 13
        np.testing.assert_array_equal(gathered(shares).stats, reference.stats)
