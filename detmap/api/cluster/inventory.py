"""Learn what the shards hold, and join that to the ground truth, without gathering their rows.

The join decides by whole lists of ids and names, so it must run once, on all of them. It is given
one example detection for each image and each class in place of them all.
"""

import functools
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from detmap.data.columns import number_distinct, offsets
from detmap.data.options import Options
from detmap.data.tables import Annotations, Dataset, Origin, Table
from detmap.geometry.records import lacks_box
from detmap.io import readers
from detmap.io.joining import join
from detmap.io.loading import require_scores
from detmap.io.readers import SHARD_SUFFIXES, shards
from detmap.io.readers.recognition import recognise_path
from detmap.native import Flags, Floats, Indices, Ints, use_threads
from detmap.utils.exceptions import InputError
from detmap.utils.progress import track

SAMPLES_PER_TASK = 400  # enough to make bands even to within a tenth
SIZED_BY_FIRST_BOX = ("segm", "keypoints")


class Rows(NamedTuple):
    """Some detections, without their shapes."""

    image: Indices
    label: Indices
    numbers: Ints  # counted through all the shards
    scores: Floats

    @classmethod
    def of(cls, table: Table, numbers: np.ndarray) -> "Rows":
        assert table.scores is not None
        image, label, scores = table.image[numbers], table.label[numbers], table.scores[numbers]
        return cls(image, label, numbers.astype(np.int64), scores)

    @classmethod
    def concatenate(cls, parts: Sequence["Rows"]) -> "Rows":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def take(self, is_kept: Flags) -> "Rows":
        return Rows._make(column[is_kept] for column in self)

    def renumbered(self, image_of: Indices, label_of: Indices, first_row: int = 0) -> "Rows":
        image, label = image_of[self.image], label_of[self.label]
        return Rows(image, label, first_row + self.numbers, self.scores)


class Places(NamedTuple):
    """Where the detections stand, when they are counted through all the shards."""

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
    places: Places
    normalized: bool
    per_image: Ints  # detections
    per_class: Ints
    sample: Rows  # drawn at random


class _Digest(NamedTuple):
    """One shard, in its own numbering."""

    heading: Annotations  # all but the rows
    examples: Rows  # the first row of each image and of each class
    per_image: Ints
    per_class: Ints
    without_box: int
    sample: Rows  # drawn at random


def _digest(options: Options, sampled_share: float, path: str) -> _Digest:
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
    return _Digest(
        shard._replace(origin=Origin(path, shards.FORMAT), images=images, table=no_rows),
        Rows.of(table, rows),
        np.bincount(table.image, minlength=len(images.ids)),
        np.bincount(table.label, minlength=len(shard.classes.ids)),
        int(np.count_nonzero(lacks_box(table))),
        Rows.of(table, np.flatnonzero(drawn)),
    )


class _Census:
    """The digests so far, in the catalogue's numbering."""

    def __init__(self, catalogue: shards.Catalogue) -> None:
        self.catalogue = catalogue
        self.shards: list[Shard] = []
        self.examples: list[Rows] = []
        self.samples: list[Rows] = []
        self.per_image = self.per_class = np.zeros(0, np.int64)
        self.row_count = self.without_box = 0

    def add(self, digest: _Digest) -> None:
        path, row_count = digest.heading.origin.source, int(digest.per_image.sum())
        image_of, label_of = self.catalogue.add(digest.heading, row_count)
        self.per_image = _with_room(self.per_image, image_of)
        self.per_class = _with_room(self.per_class, label_of)
        examples = digest.examples.renumbered(image_of, label_of, self.row_count)
        is_new = (self.per_image[examples.image] == 0) | (self.per_class[examples.label] == 0)
        self.examples.append(examples.take(is_new))
        self.samples.append(digest.sample.renumbered(image_of, label_of, self.row_count))
        self.per_image[image_of] += digest.per_image
        self.per_class[label_of] += digest.per_class
        image_of[digest.per_image == 0] = -1
        self.shards.append(Shard(path, self.row_count, row_count, image_of, label_of))
        self.row_count += row_count
        self.without_box += digest.without_box


def _with_room(counts: Ints, numbers: Indices) -> Ints:
    return np.pad(counts, (0, max(numbers.max(initial=-1) + 1 - len(counts), 0)))


def take_inventory(
    gt: Any, folder: Any, options: Options, client: Any, rows_per_task: int
) -> Inventory:
    _require_shards(folder, options)
    files, for_workers = shards.find_shards(folder), _for_workers(options)
    paths = [os.path.abspath(path) for path in files.paths]
    census = _Census(shards.Catalogue(files, options))
    digest = functools.partial(_digest, for_workers, SAMPLES_PER_TASK / rows_per_task)
    futures = client.map(digest, paths, key="survey", pure=False)
    truth = readers.read(gt, "gt", options)  # while the workers read
    for each in track(_in_turn(futures), "reading shards", len(paths)):
        census.add(each)
    if (
        options.protocol.iou_type in SIZED_BY_FIRST_BOX
        and 0 < census.without_box < census.row_count
    ):
        raise InputError(
            f"{files.source}: {census.without_box:,} of {census.row_count:,} detections have no "
            "bbox. The first decides how all are sized, so on a cluster give one to all or to none."
        )

    places = Places(paths, offsets([shard.row_count for shard in census.shards]))
    image, label, rows, scores = Rows.concatenate(census.examples)
    origin = Origin(files.source, shards.FORMAT, functools.partial(places.locate, rows))
    no_rows = census.catalogue.no_rows
    stand_ins = Table(image, label, np.ones((len(rows), 4)), no_rows.box_format, scores)
    found = census.catalogue.annotations(stand_ins, origin)
    dataset = join(truth, found, options)

    image_of = _mapping(image, dataset.detections.image, len(census.per_image))
    label_of = _mapping(label, dataset.detections.label, len(census.per_class))
    return Inventory(
        replace(dataset, detections=no_rows),
        for_workers,
        [
            shard._replace(image_of=image_of[shard.image_of], label_of=label_of[shard.label_of])
            for shard in census.shards
        ],
        places,
        found.normalized,
        totals(image_of[:-1], census.per_image, len(dataset.images.ids)),
        totals(label_of[:-1], census.per_class, len(dataset.classes.ids)),
        Rows.concatenate(census.samples).renumbered(image_of, label_of),
    )


def _require_shards(folder: Any, options: Options) -> None:
    name = options.dt_format
    if name is None and isinstance(folder, str | os.PathLike):
        name, _ = recognise_path(os.fspath(folder), "dt")
    if name != shards.FORMAT:
        raise InputError(
            "on a cluster, the detections must be a folder of shards: files that end in "
            f"{', '.join(SHARD_SUFFIXES)}. For JSON Lines named .json, give --dt-format shards."
        )


def _for_workers(options: Options) -> Options:
    """Without the side files, which only this process need see."""
    sigmas = options.sigmas
    if sigmas is not None and options.protocol.iou_type == "keypoints":
        from detmap.geometry.keypoints import read_sigmas

        sigmas = read_sigmas(sigmas).tolist()
    return Options(options.protocol, dt_boxes=options.dt_boxes, sigmas=sigmas)


def _in_turn(futures: list[Any]) -> Iterator[Any]:
    """Each result in order, letting the cluster forget it as soon as it is here."""
    futures.reverse()
    while futures:
        yield futures.pop().result()


def _mapping(before: Indices, after: Indices, count: int) -> Indices:
    """What the join did to the examples' numbers. The others, and -1, map to -1."""
    numbers = np.full(count + 1, -1, np.int32)
    numbers[before] = after
    return numbers


def totals(numbers: Indices, counts: Ints, length: int) -> Ints:
    """Add up the counts that share a number, leaving out those numbered -1."""
    return np.bincount(numbers + 1, counts, length + 1)[1:].astype(np.int64)
