"""Join the shards to the ground truth without gathering their rows, and cut the work into tasks.

The join looks at all ids and names together, so it must run once. In place of all the detections it
gets an example for each image and each class. A random sample of the rows places the cuts, which
affect only the tasks' sizes and never a figure.
"""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from detmap.data import (
    EXCLUDED,
    MERGED_CLASS,
    Annotations,
    Classes,
    Dataset,
    ImageClassPairs,
    Origin,
    Table,
)
from detmap.data.columns import group_by, number_distinct, offsets
from detmap.engine.edits import with_ignored
from detmap.formats import shards
from detmap.geometry import geometry
from detmap.geometry.records import lacks_box
from detmap.joining import complete_join, link_sides
from detmap.keywords import LEFT_OUT
from detmap.native import Flags, Floats, Indices, Ints, chunk_ranges
from detmap.options import Options
from detmap.pipeline import (
    apply_edits,
    apply_selection,
    classes_on_both_sides,
    flag_regions,
    prepare,
    split_classes,
)
from detmap.protocols import COCO
from detmap.run import current_run
from detmap.utils import InputError

MEMORY_ADVICE = (
    "Give workers more memory, write smaller shards, or from Python lower rows_per_task."
)
SAMPLES_PER_TASK = 400  # enough to make the tasks' sizes equal to within a tenth
FIRST_KEY = complex(-math.inf, 0)  # the key before every detection's
# What places a detection in the ranking. Its `number` counts through all the shards.
PLACE = np.dtype([("image", np.int32), ("label", np.int32), ("number", np.int64), ("score", float)])


class ShardSummary(NamedTuple):
    """What the client learns of one shard, in the shard's own numbering."""

    header: Annotations  # all but the rows
    row_count: int
    without_box: int
    first_of_image: np.ndarray  # these three are of the type `PLACE`
    best_of_class: np.ndarray
    sample: np.ndarray

    @classmethod
    def of(cls, shard: Annotations, sampled_share: float) -> "ShardSummary":
        table, scores = shard.table, np.asarray(shard.table.scores)
        best = np.full(len(shard.classes.ids), -np.inf)
        np.maximum.at(best, table.label, scores)
        tied = np.flatnonzero(scores == best[table.label])
        chosen = (
            number_distinct(table.image.astype(np.int64)).first_rows,
            tied[np.unique(table.label[tied], return_index=True)[1]],
            np.flatnonzero(np.random.default_rng(len(table)).random(len(table)) < sampled_share),
        )
        header = shard._replace(
            origin=Origin(shard.origin.source, shards.FORMAT, has_ids=True),
            images=shard.images._replace(attributes=dict),
            table=table.take(tied[:0]),
        )
        places = [
            np.rec.fromarrays([table.image[rows], table.label[rows], rows, scores[rows]], PLACE)
            for rows in chosen
        ]
        return cls(header, len(table), int(np.count_nonzero(lacks_box(table))), *places)


class Portion(NamedTuple):
    """A stretch of the ranking: some whole classes, or one class's band from `first_key` on."""

    first_class: int
    stop_class: int
    first_key: complex = FIRST_KEY


class BlockSettings(NamedTuple):
    """What every block is matched with."""

    options: Options  # without those that the client has applied
    paths: list[str]
    shard_starts: Ints  # the number of each shard's first detection, and the count of all
    normalized: bool
    kept_classes: Flags
    portions: list[Portion]

    def locate(self, numbers: Ints, row: int) -> str:
        shard = int(self.shard_starts.searchsorted(numbers[row], "right")) - 1
        return f"{self.paths[shard]}, record {numbers[row] - self.shard_starts[shard] + 1}"

    def ties(self, image: Indices, label: Indices, numbers: Ints) -> Ints:
        """Give keys that sort equal scores into the order that one process gives them."""
        if self.options.protocol.score_ties == "image":
            return image.astype(np.int64)
        # Merging the classes sorts the input by class.
        return (
            label.astype(np.int64) * self.shard_starts[-1] * self.options.class_agnostic + numbers
        )


class Plan(NamedTuple):
    dataset: Dataset  # joined but not prepared, and without detections
    settings: BlockSettings
    numberings: list[tuple[Indices, Indices]]  # per shard: its images and classes in the dataset
    block_starts: Ints  # images
    kept_images: Flags
    classes: Classes  # those that are scored


def ranking_keys(scores: Floats, ties: Ints) -> np.ndarray:
    """Give keys that sort a class into its ranking, as NumPy sorts by real and imaginary part."""
    return -scores + 1j * ties


def make_plan(
    gt: Annotations,
    catalogue: shards.Catalogue,
    summaries: Iterable[ShardSummary],
    options: Options,
    rows_per_task: int,
) -> Plan:
    """Take in the shards' summaries as they arrive, and settle all that tasks must agree on."""
    paths, numberings, examples, samples = [], [], [], []
    counts: list[int] = []
    without_box = known_images = 0
    is_seen = np.zeros(0, bool)  # whether an image has an example
    for summary in summaries:
        image_of, label_of = catalogue.add(summary.header, summary.row_count)
        firsts, best, sample = (
            _renumbered(each, image_of, label_of, sum(counts)) for each in summary[-3:]
        )
        known_images = max(known_images, image_of.max(initial=-1) + 1)
        is_seen = np.pad(is_seen, (0, known_images - len(is_seen)))
        examples += [firsts[~is_seen[firsts["image"]]], best]
        is_seen[firsts["image"]] = True
        samples.append(sample)
        paths.append(summary.header.origin.source)
        counts.append(summary.row_count)
        numberings.append((image_of, label_of))
        without_box += summary.without_box
    shapes = geometry(options.protocol.iou_type)
    if (shapes.is_raster or shapes.is_pose) and 0 < without_box < sum(counts):
        raise InputError(
            f"{catalogue.source}: {without_box:,} of {sum(counts):,} detections have no bbox. "
            "The first decides how all are sized, so on a cluster give one to all or to none."
        )
    settings = BlockSettings(
        for_workers(options), paths, offsets(counts), False, np.empty(0, bool), []
    )
    dataset, image_of, label_of, normalized = _join(gt, catalogue, examples, settings, options)
    dataset = _with_flags(dataset, catalogue.no_rows, options)
    kept_images, kept_classes = _selection(dataset, options)
    classes, numbers = dataset.classes.take(np.flatnonzero(kept_classes)), kept_classes.cumsum() - 1
    if options.class_agnostic:
        classes, numbers = Classes([MERGED_CLASS]), np.zeros_like(numbers)

    sample = _renumbered(np.concatenate(samples), image_of, label_of)
    sample = sample[sample["image"] >= 0]
    per_task = min(SAMPLES_PER_TASK, rows_per_task)
    per_image = np.bincount(sample["image"], minlength=len(kept_images)) * (
        rows_per_task // per_task
    )
    per_image += np.bincount(dataset.objects.image, minlength=len(kept_images))
    sample = sample[np.append(kept_classes, False)[sample["label"]]]
    ties = settings.ties(sample["image"], sample["label"], sample["number"])
    keys = ranking_keys(sample["score"], ties)
    portions = list(_portions(keys, numbers[sample["label"]], len(classes.ids), per_task))
    return Plan(
        dataset=replace(dataset, detections=catalogue.no_rows),
        settings=settings._replace(
            normalized=normalized, kept_classes=kept_classes, portions=portions or [Portion(0, 0)]
        ),
        numberings=[(image_of[images], label_of[labels]) for images, labels in numberings],
        block_starts=_block_starts(per_image, rows_per_task),
        kept_images=kept_images,
        classes=classes,
    )


def for_workers(options: Options) -> Options:
    """Keep the options that workers apply, with no path of a file that only the client sees."""
    names = ("dt_fields", "dt_boxes", "dt_units", "min_score", "nms")
    own = {name: getattr(options, name) for name in (*names, "shared_classes")}  # for the checks
    if options.sigmas is not None and geometry(options.protocol.iou_type).is_pose:
        from detmap.geometry.keypoints import read_sigmas

        own["sigmas"] = read_sigmas(options.sigmas).tolist()
    return Options(options.protocol, class_agnostic=bool(options.class_agnostic), **own)


def _renumbered(places: Any, image_of: Indices, label_of: Indices, first_number: int = 0) -> Any:
    columns = image_of[places["image"]], label_of[places["label"]], first_number + places["number"]
    return np.rec.fromarrays([*columns, places["score"]], PLACE)


def _join(
    gt: Annotations,
    catalogue: shards.Catalogue,
    parts: list[np.ndarray],
    settings: BlockSettings,
    options: Options,
) -> tuple[Dataset, Indices, Indices, bool]:
    """Join the examples, and see from them where each of the catalogue's images and classes went.

    What is dropped, such as another split's image, goes to -1. The last value says whether boxes
    are fractions.
    """
    examples = np.concatenate(parts)
    examples = examples[np.unique(examples["number"], return_index=True)[1]]
    image, label, numbers, scores = (np.ascontiguousarray(examples[n]) for n in PLACE.names or ())
    rows = Table(image, label, np.ones((len(image), 4)), catalogue.no_rows.box_format, scores)
    place = functools.partial(settings.locate, numbers)
    dt = catalogue.annotations(rows, Origin(catalogue.source, shards.FORMAT, place))
    linked = link_sides(gt, dt, options)
    dataset = complete_join(linked, gt.normalized, dt.normalized, options)
    image_of, label_of = (np.full(len(each.ids), -1, np.int32) for each in (dt.images, dt.classes))
    image_of[image[linked.detections.positions()]] = linked.detections.image
    label_of[label[dataset.detections.positions()]] = dataset.detections.label
    return dataset, image_of, label_of, dt.normalized


def _with_flags(dataset: Dataset, no_rows: Table, options: Options) -> Dataset:
    """Flag the objects that are ignored or are regions. Only the client has their attributes."""
    if options.ignore is not None:  # a rule may ask for a mask's area
        ruled = with_ignored(prepare(replace(dataset, detections=no_rows), options), options.ignore)
        objects = dataset.objects.with_flag(EXCLUDED, ruled.objects.flagged(EXCLUDED))
        dataset = replace(dataset, objects=objects, notes=ruled.notes)
    return flag_regions(dataset, options.ignore_regions)


def _selection(dataset: Dataset, options: Options) -> tuple[Flags, Flags]:
    """Flag the images and classes that one process would score, by taking its steps."""
    edited = apply_edits(dataset, Options(COCO, min_score=options.min_score))
    classes = options.only_classes
    if options.shared_classes:
        classes, left_out = split_classes(edited, classes, classes_on_both_sides(dataset))
        current_run().record({LEFT_OUT: left_out})
    kept = apply_selection(edited, Options(only_images=options.only_images, only_classes=classes))
    images, labels = set(kept.images.ids), set(kept.classes.ids)
    return (
        np.array([each in images for each in dataset.images.ids], bool),
        np.array([each in labels for each in dataset.classes.ids], bool),
    )


def _block_starts(per_image: Ints, rows_per_task: int) -> Ints:
    """Cut blocks of about equal size, since the checks would misjudge a small remainder."""
    starts = offsets(per_image)
    rows = max(int(starts[-1]), 1)
    blocks = chunk_ranges(starts, math.ceil(rows / math.ceil(rows / rows_per_task))) or [(0, 0)]
    return np.array([0, *(stop for _, stop in blocks)])


def _portions(keys: np.ndarray, labels: Ints, classes: int, per_task: int) -> Iterator[Portion]:
    """Cut the ranking so that a portion has about `per_task` of the sample's rows."""
    first = held = 0
    for label, count in enumerate(np.bincount(labels, minlength=classes).tolist()):
        if label > first and held + count > per_task:
            yield Portion(first, label)
            first, held = label, 0
        held += count
        if count > per_task:
            bands = np.array_split(np.sort(keys[labels == label]), math.ceil(count / per_task))
            cuts = dict.fromkeys([FIRST_KEY, *(complex(band[0]) for band in bands[1:])])
            yield from (Portion(label, label + 1, key) for key in cuts)
            first, held = label + 1, 0
    if first < classes:
        yield Portion(first, classes)


def blocks_of(dataset: Dataset, block_starts: Ints) -> Iterator[Dataset]:
    """Give each block's ground truth, with its images numbered from 0, in a form that pickles."""
    count = len(block_starts) - 1
    block_of = np.arange(count, dtype=np.int32).repeat(np.diff(block_starts))
    sides = {name: getattr(dataset, name) for name in ("objects", "verified", "non_exhaustive")}
    grouped = {
        name: group_by(block_of[side.image], count)
        for name, side in sides.items()
        if side is not None
    }
    origin = dataset.object_origin._replace(attributes=dict)
    for block, (first, stop) in enumerate(itertools.pairwise(block_starts.tolist())):
        own = {name: rows[at[block] : at[block + 1]] for name, (rows, at) in grouped.items()}
        objects = dataset.objects.take(own.pop("objects"))
        place = functools.partial(_locate_object, origin.source, objects.positions())
        pairs: dict[str, Any] = {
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
            **pairs,
        )


def _locate_object(source: str, positions: Indices, row: int) -> str:
    return f"{source}, record {positions[row] + 1}"
