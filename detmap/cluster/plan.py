"""Split the work into tasks: the images into blocks to match, and the ranking into portions.

The cuts affect only the tasks' sizes, never a figure.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from detmap.cluster.inventory import DetectionKeys, Inventory, sum_by_number
from detmap.data import Classes, Dataset, ImageClassPairs
from detmap.data.columns import Groups, group_by, offsets
from detmap.native import Flags, Floats, Indices, Ints, chunk_ranges
from detmap.options import Options
from detmap.pipeline import MERGED_CLASS, selection_mask
from detmap.protocols import Protocol

FIRST_KEY = complex(-math.inf, 0)  # the key before every detection's


class Portion(NamedTuple):
    """A stretch of the ranking: some whole classes, or one class's band from `first_key` on."""

    first_class: int
    stop_class: int
    first_key: complex = FIRST_KEY


class Plan(NamedTuple):
    block_starts: Ints  # images
    portions: list[Portion]
    kept_images: Flags
    kept_classes: Flags
    class_agnostic: bool
    classes: Classes  # those that are scored


def tie_keys(rows: DetectionKeys, protocol: Protocol, class_agnostic: bool, row_count: int) -> Ints:
    """Keys that sort detections with equal scores into the order that one process gives them."""
    if protocol.score_ties == "image":
        return rows.image.astype(np.int64)
    # Merging the classes sorts the input by class.
    return rows.label.astype(np.int64) * (row_count * class_agnostic) + rows.numbers


def ranking_keys(scores: Floats, ties: Ints) -> np.ndarray:
    """Keys that sort a class into its ranking. NumPy sorts complex numbers as (real, imaginary)."""
    return -scores + 1j * ties


def make_plan(inventory: Inventory, options: Options, rows_per_task: int) -> Plan:
    dataset = inventory.dataset
    kept_images, kept_classes = (
        np.ones(len(among.ids), bool) if (flags := selection_mask(among, wanted)) is None else flags
        for among, wanted in (
            (dataset.images, options.only_images),
            (dataset.classes, options.only_classes),
        )
    )
    classes, numbers = dataset.classes.take(np.flatnonzero(kept_classes)), kept_classes.cumsum() - 1
    if options.class_agnostic:
        classes, numbers = Classes([MERGED_CLASS]), np.zeros_like(numbers)
    label_of = np.where(kept_classes, numbers, -1)
    per_class = sum_by_number(label_of, inventory.per_class, len(classes.ids))
    sample = inventory.sample
    ties = tie_keys(
        sample,
        inventory.options.protocol,
        options.class_agnostic,
        inventory.shard_offsets.starts[-1],
    )
    keys, labels = ranking_keys(sample.scores, ties), label_of[sample.label]
    objects = np.bincount(dataset.objects.image, minlength=len(kept_images))
    return Plan(
        block_starts=_block_starts(inventory.per_image + objects, rows_per_task),
        portions=list(_portions(per_class, keys, labels, rows_per_task)) or [Portion(0, 0)],
        kept_images=kept_images,
        kept_classes=kept_classes,
        class_agnostic=options.class_agnostic,
        classes=classes,
    )


def _block_starts(per_image: Ints, rows_per_task: int) -> Ints:
    """Blocks of about equal size, since the checks would misjudge a small remainder."""
    starts = offsets(per_image)
    rows = max(int(starts[-1]), 1)
    blocks = chunk_ranges(starts, math.ceil(rows / math.ceil(rows / rows_per_task))) or [(0, 0)]
    return np.array([0, *(stop for _, stop in blocks)])


def _portions(
    per_class: Ints, keys: np.ndarray, labels: Ints, rows_per_task: int
) -> Iterator[Portion]:
    """`keys` and `labels` are those of the sample."""
    first = held = 0
    for label, count in enumerate(per_class.tolist()):
        if label > first and held + count > rows_per_task:
            yield Portion(first, label)
            first, held = label, 0
        held += count
        if count > rows_per_task:
            for key in _band_keys(np.sort(keys[labels == label]), math.ceil(count / rows_per_task)):
                yield Portion(label, label + 1, key)
            first, held = label + 1, 0
    if first < len(per_class):
        yield Portion(first, len(per_class))


def _band_keys(keys: np.ndarray, bands: int) -> list[complex]:
    quantiles = (
        keys[np.arange(1, bands, dtype=np.int64) * len(keys) // bands] if len(keys) else keys
    )
    return [FIRST_KEY, *np.unique(quantiles).tolist()]


def blocks_of(dataset: Dataset, block_starts: Ints) -> Iterator[Dataset]:
    """Each block's ground truth, with its images numbered from 0, in a form that pickles."""
    block_of = block_numbers(block_starts)
    count = len(block_starts) - 1
    sides = {name: getattr(dataset, name) for name in ("objects", "verified", "non_exhaustive")}
    grouped: dict[str, Groups] = {
        name: group_by(block_of[side.image], count)
        for name, side in sides.items()
        if side is not None
    }
    origin = dataset.object_origin._replace(attributes=dict)
    for block, (first, stop) in enumerate(itertools.pairwise(block_starts.tolist())):
        own = {name: rows[at[block] : at[block + 1]] for name, (rows, at) in grouped.items()}
        rows = own.pop("objects")
        objects = dataset.objects.take(rows)
        place = functools.partial(_locate, origin.source, objects.positions())
        cells: dict[str, Any] = {
            name: ImageClassPairs(sides[name].image[kept] - first, sides[name].label[kept])
            for name, kept in own.items()
        }
        yield replace(
            dataset,
            images=dataset.images.take(np.arange(first, stop))._replace(attributes=dict),
            objects=replace(objects, image=objects.image - first, position=None),
            object_origin=origin._replace(place=place),
            detection_origin=dataset.detection_origin._replace(place=None),
            notes=(),
            **cells,
        )


def block_numbers(block_starts: Ints) -> Indices:
    """For each image, its block."""
    return np.arange(len(block_starts) - 1, dtype=np.int32).repeat(np.diff(block_starts))


def _locate(source: str, positions: Indices, row: int) -> str:
    return f"{source}, record {positions[row] + 1}"
