"""Narrow a dataset to some of its images or classes, or merge its classes into one."""

from dataclasses import replace
from typing import Any

import numpy as np

from detmap.data.options import Options
from detmap.data.tables import Classes, Dataset, Images, Table
from detmap.native import Flags, Indices
from detmap.protocols import Protocol
from detmap.utils.exceptions import InputError
from detmap.utils.validation import as_list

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


def plain_ids(wanted: Any) -> list[Any] | None:
    return None if wanted is None else [_plain_id(key) for key in as_list(wanted)]


def _plain_id(key: Any) -> Any:
    """Ids that were picked out of tensors and data frames come as 0-d arrays and floats."""
    key = key.tolist() if hasattr(key, "tolist") else key
    return int(key) if isinstance(key, float) and key.is_integer() else key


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
