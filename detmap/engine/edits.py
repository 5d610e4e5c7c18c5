"""Change a dataset as the caller's options ask, as if the files had been edited."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from detmap.data.columns import Ragged, group_by
from detmap.data.options import Options, values_of
from detmap.data.tables import IGNORE_REGION, Dataset
from detmap.engine.selection import select, selection_mask
from detmap.protocols import Protocol
from detmap.utils.exceptions import InputError
from detmap.utils.validation import first_few

SPREAD = 128  # a bit of `Table.flags`: this region has been copied to its classes already


def apply_edits(dataset: Dataset, options: Options) -> Dataset:
    """Ignore rules and regions on the objects, and a least score and NMS on the detections."""
    if options.ignore is not None:
        from detmap.engine.ignore_rules import with_ignored

        dataset = with_ignored(dataset, options.ignore)
    dataset = post_process(dataset, options)
    if options.ignore_regions is not None:
        is_region = selection_mask(
            dataset.classes._replace(listed=None), values_of(options.ignore_regions)
        )
        assert is_region is not None
        objects = dataset.objects.with_flag(IGNORE_REGION, is_region[dataset.objects.label])
        dataset = replace(dataset, objects=objects)
    if dataset.objects.flagged(IGNORE_REGION).any():
        dataset = _spread_regions(dataset, options.protocol)
    return dataset


def post_process(dataset: Dataset, options: Options) -> Dataset:
    if options.min_score is not None:
        kept = np.flatnonzero(dataset.scores >= options.min_score)
        dataset = replace(dataset, detections=dataset.detections.take(kept))
    if options.nms is not None:
        from detmap.engine.nms import suppress

        dataset = suppress(dataset, options.nms)
    return dataset


def _spread_regions(dataset: Dataset, protocol: Protocol) -> Dataset:
    """Copy each region to every class that occurs in its image, where it acts as a COCO crowd.

    A class that has only regions is dropped, with any detections of it.
    """
    objects, detections = dataset.objects, dataset.detections
    is_region = objects.flagged(IGNORE_REGION) & ~objects.flagged(SPREAD)
    objects, class_count = objects.with_flag(SPREAD, is_region), len(dataset.classes.ids)
    regions, others = np.flatnonzero(is_region), np.flatnonzero(~is_region)
    is_kept = np.ones(class_count, bool)
    is_kept[objects.label[regions]] = False
    is_kept[objects.label[others]] = True

    images = np.concatenate([objects.image[others], detections.image]).astype(np.int64)
    labels = np.concatenate([objects.label[others], detections.label])
    image, label = np.divmod(np.unique(images * class_count + labels), class_count)
    rows, starts = group_by(image.astype(np.int32), len(dataset.images.ids))
    classes_there = Ragged(label[rows].astype(np.int32), starts).take(objects.image[regions])
    spread = replace(
        objects.take(np.concatenate([others, regions.repeat(classes_there.lengths)])),
        label=np.concatenate([objects.label[others], classes_there.values]),
    )
    return select(replace(dataset, objects=spread), protocol, classes=is_kept)


def classes_on_both_sides(dataset: Dataset) -> set[str]:
    """The names of the classes that have an object and a detection."""
    names = dataset.classes.display_names()
    labelled = dataset.objects.label[~dataset.objects.flagged(IGNORE_REGION)]
    return {names[label] for label in np.intersect1d(labelled, dataset.detections.label).tolist()}


def split_classes(
    dataset: Dataset, only_classes: Any, shared: Collection[str]
) -> tuple[list[str], list[str]]:
    """Of the chosen classes, the names of the shared ones and of the others that occur."""
    names, tables = dataset.classes.display_names(), (dataset.objects, dataset.detections)
    labels = np.union1d(*(table.label for table in tables))
    if only_classes is not None:
        labels = labels[np.asarray(selection_mask(dataset.classes, only_classes))[labels]]
    occurring = [names[label] for label in labels.tolist()]
    if not (kept := [name for name in occurring if name in shared]):
        raise InputError(
            "--shared-classes leaves nothing: no class has both objects and detections of every "
            f"model. The classes are {first_few(occurring) or 'none'}. If they are named "
            "differently, pair them with --dt-names or --class-map."
        )
    return kept, [name for name in occurring if name not in shared]
