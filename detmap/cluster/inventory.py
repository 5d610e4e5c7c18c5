"""Learn what the shards hold, and join that to the ground truth, without gathering their rows.

The join looks at all ids and names together, so it must run once. In place of all the detections
it is given one example for each image and each class.
"""

import functools
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from detmap.data import IGNORE_REGION, Annotations, Dataset, Origin, Table
from detmap.data.columns import number_distinct, offsets
from detmap.formats import SHARD_SUFFIXES, shards
from detmap.formats.recognition import recognise_path
from detmap.geometry import geometry
from detmap.geometry.records import lacks_box
from detmap.joining import join
from detmap.native import Flags, Floats, Indices, Ints, use_threads
from detmap.options import Options
from detmap.pipeline import read_side, require_scores
from detmap.run import option
from detmap.utils import InputError
from detmap.utils.progress import track

SAMPLES_PER_TASK = 400  # enough to make the bands' sizes equal to within a tenth


class DetectionKeys(NamedTuple):
    """What places some detections in the ranking: their rows without the shapes."""

    image: Indices
    label: Indices
    numbers: Ints  # counted through all the shards
    scores: Floats

    @classmethod
    def of(cls, table: Table, numbers: np.ndarray) -> "DetectionKeys":
        assert table.scores is not None
        image, label, scores = table.image[numbers], table.label[numbers], table.scores[numbers]
        return cls(image, label, numbers.astype(np.int64), scores)

    @classmethod
    def concatenate(cls, parts: Sequence["DetectionKeys"]) -> "DetectionKeys":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, is_kept: Flags) -> "DetectionKeys":
        return DetectionKeys._make(column[is_kept] for column in self)

    def renumbered(
        self, image_of: Indices, label_of: Indices, first_row: int = 0
    ) -> "DetectionKeys":
        image, label = image_of[self.image], label_of[self.label]
        return DetectionKeys(image, label, first_row + self.numbers, self.scores)


class ShardOffsets(NamedTuple):
    """The number of each shard's first detection, counting through all the shards."""

    paths: list[str]
    starts: Ints

    def locate(self, rows: Ints, row: int) -> str:
        shard = int(self.starts.searchsorted(rows[row], "right")) - 1
        return f"{self.paths[shard]}, record {rows[row] - self.starts[shard] + 1}"


class Shard(NamedTuple):
    path: str
    first_row: int
    row_count: int
    image_of: Indices  # from its own numbers to the dataset's, or -1 for an image without rows
    label_of: Indices


class Inventory(NamedTuple):
    dataset: Dataset  # joined but not prepared, and without detections
    options: Options  # those that workers need
    shards: list[Shard]
    shard_offsets: ShardOffsets
    normalized: bool
    per_image: Ints  # detections
    per_class: Ints
    sample: DetectionKeys  # drawn at random


class _ShardSummary(NamedTuple):
    """One shard, in its own numbering."""

    header: Annotations  # all but the rows
    examples: DetectionKeys  # the first row of each image and of each class
    per_image: Ints
    per_class: Ints
    without_box: int
    sample: DetectionKeys  # drawn at random


def _summarize_shard(options: Options, sampled_share: float, path: str) -> _ShardSummary:
    with use_threads(1):
        shard = shards.read_shard(path, options)
    require_scores(shard)
    table, images = shard.table, shard.images._replace(attributes=dict)
    is_first = np.zeros(len(table), bool)
    for column in (table.image, table.label):
        is_first[number_distinct(column.astype(np.int64)).first_rows] = True
    rows = np.flatnonzero(is_first)
    drawn = np.random.default_rng(len(table)).random(len(table)) < sampled_share
    no_rows = table.take(rows[:0])
    return _ShardSummary(
        header=shard._replace(
            origin=Origin(path, shards.FORMAT, has_ids=True), images=images, table=no_rows
        ),
        examples=DetectionKeys.of(table, rows),
        per_image=np.bincount(table.image, minlength=len(images.ids)),
        per_class=np.bincount(table.label, minlength=len(shard.classes.ids)),
        without_box=int(np.count_nonzero(lacks_box(table))),
        sample=DetectionKeys.of(table, np.flatnonzero(drawn)),
    )


class _ShardTotals:
    """The shards' summaries so far, in the catalogue's numbering."""

    def __init__(self, catalogue: shards.Catalogue) -> None:
        self.catalogue = catalogue
        self.shards: list[Shard] = []
        self.examples: list[DetectionKeys] = []
        self.samples: list[DetectionKeys] = []
        self.per_image = self.per_class = np.zeros(0, np.int64)
        self.row_count = self.without_box = 0

    def add(self, summary: _ShardSummary) -> None:
        path, row_count = summary.header.origin.source, int(summary.per_image.sum())
        image_of, label_of = self.catalogue.add(summary.header, row_count)
        self.per_image = _padded_to_fit(self.per_image, image_of)
        self.per_class = _padded_to_fit(self.per_class, label_of)
        examples = summary.examples.renumbered(image_of, label_of, self.row_count)
        is_new = (self.per_image[examples.image] == 0) | (self.per_class[examples.label] == 0)
        self.examples.append(examples.take(is_new))
        self.samples.append(summary.sample.renumbered(image_of, label_of, self.row_count))
        self.per_image[image_of] += summary.per_image
        self.per_class[label_of] += summary.per_class
        image_of[summary.per_image == 0] = -1
        self.shards.append(Shard(path, self.row_count, row_count, image_of, label_of))
        self.row_count += row_count
        self.without_box += summary.without_box


def _padded_to_fit(counts: Ints, numbers: Indices) -> Ints:
    return np.pad(counts, (0, max(numbers.max(initial=-1) + 1 - len(counts), 0)))


def take_inventory(
    gt: Any, folder: Any, options: Options, client: Any, rows_per_task: int
) -> Inventory:
    _require_shards(folder, options)
    files, for_workers = shards.find_shards(folder), _for_workers(options)
    paths = [os.path.abspath(path) for path in files.paths]
    seen = _ShardTotals(shards.Catalogue(files, options))
    summarize = functools.partial(_summarize_shard, for_workers, SAMPLES_PER_TASK / rows_per_task)
    futures = client.map(summarize, paths, key="summarize_shard", pure=False)
    gt = read_side(gt, "gt", options)  # while the workers read
    for each in track(_results_in_order(futures), "reading shards", len(paths)):
        seen.add(each)
    shapes = geometry(options.protocol.iou_type)
    if (shapes.is_raster or shapes.is_pose) and 0 < seen.without_box < seen.row_count:
        raise InputError(
            f"{files.source}: {seen.without_box:,} of {seen.row_count:,} detections have no "
            "bbox. The first decides how all are sized, so on a cluster give one to all or to none."
        )

    shard_offsets = ShardOffsets(paths, offsets([shard.row_count for shard in seen.shards]))
    image, label, rows, scores = DetectionKeys.concatenate(seen.examples)
    place = functools.partial(shard_offsets.locate, rows)
    origin = Origin(files.source, shards.FORMAT, place, has_ids=True)
    no_rows = seen.catalogue.no_rows
    examples = Table(image, label, np.ones((len(rows), 4)), no_rows.box_format, scores)
    dt = seen.catalogue.annotations(examples, origin)
    dataset = join(gt, dt, options)
    if dataset.objects.flagged(IGNORE_REGION).any():
        raise InputError(
            f"{dataset.object_origin.source} has ignore regions, which do not work on a cluster"
        )

    image_of = _renumbering(image, dataset.detections.image, len(seen.per_image))
    label_of = _renumbering(label, dataset.detections.label, len(seen.per_class))
    return Inventory(
        dataset=replace(dataset, detections=no_rows),
        options=for_workers,
        shards=[
            shard._replace(image_of=image_of[shard.image_of], label_of=label_of[shard.label_of])
            for shard in seen.shards
        ],
        shard_offsets=shard_offsets,
        normalized=dt.normalized,
        per_image=sum_by_number(image_of[:-1], seen.per_image, len(dataset.images.ids)),
        per_class=sum_by_number(label_of[:-1], seen.per_class, len(dataset.classes.ids)),
        sample=DetectionKeys.concatenate(seen.samples).renumbered(image_of, label_of),
    )


def _require_shards(folder: Any, options: Options) -> None:
    name = options.dt_format
    if name is None and isinstance(folder, str | os.PathLike):
        name, _ = recognise_path(os.fspath(folder), "dt")
    if name != shards.FORMAT:
        raise InputError(
            "on a cluster, the detections must be a folder of shards: files that end in "
            f"{', '.join(SHARD_SUFFIXES)}. For JSON Lines named .json, give "
            f"{option('dt_format', 'shards')}."
        )


def _for_workers(options: Options) -> Options:
    """Without the side files, which only this process need see."""
    sigmas = options.sigmas
    if sigmas is not None and geometry(options.protocol.iou_type).is_pose:
        from detmap.geometry.keypoints import read_sigmas

        sigmas = read_sigmas(sigmas).tolist()
    return Options(
        options.protocol,
        dt_boxes=options.dt_boxes,
        sigmas=sigmas,
        min_score=options.min_score,
        nms=options.nms,
    )


def _results_in_order(futures: list[Any]) -> Iterator[Any]:
    """Each result in order, letting the cluster forget it as soon as it is here."""
    futures.reverse()
    while futures:
        yield futures.pop().result()


def _renumbering(before: Indices, after: Indices, count: int) -> Indices:
    """What the join did to the examples' numbers. The others, and -1, map to -1."""
    numbers = np.full(count + 1, -1, np.int32)
    numbers[before] = after
    return numbers


def sum_by_number(numbers: Indices, counts: Ints, length: int) -> Ints:
    """Add up the counts that share a number, leaving out those numbered -1."""
    return np.bincount(numbers + 1, counts, length + 1)[1:].astype(np.int64)
