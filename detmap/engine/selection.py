"""Make the dataset that is scored from the one that was read, as the caller's options ask."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from detmap.data import IGNORE_REGION, Classes, Dataset, Images, Table
from detmap.data.columns import Ragged, group_by
from detmap.data.options import Options, plain_ids, values_of
from detmap.native import Flags, Indices
from detmap.protocols import Protocol
from detmap.utils import InputError, first_few

# ---- Choosing images and classes -----------------------------------------------------------------

MERGED_CLASS = "object"


def apply_selection(unfiltered: Dataset, options: Options) -> Dataset:
    """The dataset to score: what the ground truth lists, under the caller's options."""
    images = selection_mask(unfiltered.images, options.only_images)
    classes = selection_mask(unfiltered.classes, options.only_classes)
    dataset = select(unfiltered, options.protocol, images, classes)
    return merge_classes(dataset) if options.class_agnostic else dataset


def select(
    dataset: Dataset, protocol: Protocol, images: Flags | None = None, classes: Flags | None = None
) -> Dataset:
    """Keep the flagged images and classes. None keeps them all."""
    if protocol.drop_duplicates:
        from detmap.engine.duplicates import without_duplicate_objects

        dataset = without_duplicate_objects(dataset)
    images = np.ones(len(dataset.images.ids), bool) if images is None else images
    classes = np.ones(len(dataset.classes.ids), bool) if classes is None else classes
    if protocol.benchmark is not None and not classes.all():
        # Other classes stay, unlisted: they bear on the chosen ones, as KITTI's vans do on cars.
        listed = classes if dataset.classes.listed is None else classes & dataset.classes.listed
        dataset = replace(dataset, classes=dataset.classes._replace(listed=listed))
        classes = np.ones_like(classes)
    if images.all() and classes.all():
        return dataset
    if protocol.max_per_image and not classes.all():
        # The classes that go have still used up their places under the cap.
        dataset = replace(dataset, detections=_best_per_image(dataset, protocol.max_per_image))
    chosen_from = dataset.images.chosen_from or dataset.images.ids
    return dataset.renumber(
        _new_numbers(images),
        _new_numbers(classes),
        images=dataset.images.take(np.flatnonzero(images))._replace(chosen_from=chosen_from),
        classes=dataset.classes.take(np.flatnonzero(classes)),
    )


def _new_numbers(kept: Flags) -> Indices:
    return np.where(kept, kept.cumsum() - 1, -1).astype(np.int32)


def _best_per_image(dataset: Dataset, cap: int) -> Table:
    order = np.lexsort((-dataset.scores, dataset.detections.image))
    image = dataset.detections.image[order]
    place = np.arange(len(order)) - image.searchsorted(image)
    return dataset.detections.take(np.sort(order[place < cap]))


def selection_mask(among: Images | Classes, wanted: Any) -> Flags | None:
    """Flags for the listed entries that `wanted` names, by id or by name. None wants them all."""
    if wanted is None:
        return among.listed
    keys, flags = plain_ids(wanted) or [], np.zeros(len(among.ids), bool)
    if isinstance(among, Images):
        from detmap.io.joining.lookup import find_images, match_images

        kind, found = "image", find_images(among, keys)
        for place, key in enumerate(keys):
            if found[place] is None and (matched := match_images(among, key)):
                flags[matched], found[place] = True, matched[0]
    else:
        lists = among.ids, among.names or (), among.display_names()
        positions = {str(key): place for each in lists for place, key in enumerate(each)}
        kind, found = "class", [positions.get(str(key)) for key in keys]
    if None in found:
        raise InputError(
            f"there is no {kind} {keys[found.index(None)]!r} to choose. "
            f"The first are: {', '.join(among.display_names()[:5])}"
        )
    flags[np.array(found, np.intp)] = True
    return flags if among.listed is None else flags & among.listed


def merge_classes(dataset: Dataset) -> Dataset:
    """One class for everything. As in pycocotools, ties follow class order, then input order."""
    objects, detections = (
        table.take(table.label.argsort(kind="stable"))
        for table in (dataset.objects, dataset.detections)
    )
    return replace(dataset, objects=objects, detections=detections).renumber(
        np.arange(len(dataset.images.ids), dtype=np.int32),
        np.zeros(len(dataset.classes.ids), np.int32),
        classes=Classes([MERGED_CLASS]),
    )


# ---- Edits, as if the files had been changed -----------------------------------------------------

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
