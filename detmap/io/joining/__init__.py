"""Put both sides in one numbering of images and classes, and in pixels.

A side is linked to the ground truth by giving each of its images, and each of its classes, a
position there. Where two COCO files agree on their ids, that is all. `images`, `classes` and
`pixels` hold the rules for everything else, and load only when they are needed.
"""

import numpy as np

from detmap.data.options import Options
from detmap.data.tables import Annotations, Classes, Dataset, Id, ImageClassPairs, Images
from detmap.io.ids import canonical_ids, image_name, sort_order
from detmap.io.joining.links import NUMBERED_FORMATS, UNLABELLED_IMAGES, Link, link_ids
from detmap.native import Indices
from detmap.utils.exceptions import InputError

FEWEST_UNLABELLED = 2  # images, to be worth a warning


def join(truth: Annotations, found: Annotations, options: Options) -> Dataset:
    images = _with_unknown_images_judged(truth, found, _link_images(truth, found, options))
    if _share_class_ids(truth, found, options) and not images.by_name:
        classes = link_ids(truth.classes.ids, found.classes.ids)
    else:
        from detmap.io.joining.classes import link_classes, name_classes

        truth = name_classes(truth, options.names, "--names")
        classes, found = link_classes(truth, found, images, options)

    all_images, image_of = _merge_images(truth.images, found.images, images)
    all_classes, label_of = _merge_classes(truth.classes, found.classes, classes)
    image_order = _order(all_images.ids, [] if images.by_name else found.images.ids)
    class_order = _order(all_classes.ids, [] if classes.by_name else found.classes.ids)
    image_number, class_number = _inverse(image_order), _inverse(class_order)
    dataset = Dataset(
        all_images.take(image_order),
        all_classes.take(class_order),
        truth.table.renumbered(image_number, class_number),
        found.table.renumbered(image_number[image_of], class_number[label_of]),
        truth.origin,
        found.origin,
        options.protocol.iou_type,
        in_pixels=truth.origin.format != "geojson",
        verified=_renumber_cells(truth.verified, image_number, class_number),
        non_exhaustive=_renumber_cells(truth.non_exhaustive, image_number, class_number),
        notes=truth.notes + found.notes + images.notes + classes.notes,
    )
    if options.image_labels is not None or options.hierarchy is not None:
        from detmap.io.joining.side_files import with_side_files

        dataset = with_side_files(dataset, options)
    has_sizes = options.images is not None or options.image_sizes is not None
    if truth.normalized or found.normalized or has_sizes:
        from detmap.io.joining.pixels import in_pixels

        return in_pixels(dataset, truth.normalized, found.normalized, options)
    return dataset


def _link_images(truth: Annotations, found: Annotations, options: Options) -> Link:
    counts = len(truth.images.ids), len(found.images.ids)
    if counts[0] != counts[1] and _goes_by_position(truth) and _goes_by_position(found):
        raise InputError(
            f"the ground truth has {counts[0]:,} images and the detections have "
            f"{counts[1]:,}. Give each image an entry in both lists, empty if need be."
        )
    by_id = link_ids(truth.images.ids, found.images.ids)
    may_be_names = options.dt_format == "ultralytics" or _names_may_differ(truth, found)
    if _are_numbered(truth, found) and by_id.is_whole and not may_be_names:
        return by_id
    from detmap.io.joining.images import link_images

    return link_images(truth, found, by_id, options)


def _goes_by_position(side: Annotations) -> bool:
    return side.origin.format == "arrays" and side.images.ids == list(range(len(side.images.ids)))


def _are_numbered(truth: Annotations, found: Annotations) -> bool:
    return truth.origin.format in NUMBERED_FORMATS and found.origin.format in NUMBERED_FORMATS


def _names_may_differ(truth: Annotations, found: Annotations) -> bool:
    """Whether names could pair the images otherwise than their ids do."""
    names, ids = truth.images.names, truth.images.ids
    if not names:
        return False
    if found.images.names:
        return (found.images.names, found.images.ids) != (names, ids)
    stem = names[-1].rpartition("/")[2].partition(".")[0]
    return stem.isdecimal() and stem.lstrip("0") != str(ids[-1]).lstrip("0")


def _share_class_ids(truth: Annotations, found: Annotations, options: Options) -> bool:
    if options.names is not None or options.dt_names is not None or found.classes.names:
        return False
    types = {*map(type, truth.classes.ids), *map(type, found.classes.ids)}
    return _are_numbered(truth, found) and types <= {int}


def _with_unknown_images_judged(truth: Annotations, found: Annotations, link: Link) -> Link:
    """An image that the ground truth lacks has no objects, unless it lists all its images."""
    if link.is_whole or not len(rows := np.flatnonzero((link.positions < 0)[found.table.image])):
        return link
    image = found.images.display_names()[found.table.image[rows[0]]]
    place = found.origin.locate(rows[0])
    if truth.images.ids and (link.positions < 0).all():
        remedy = "Are both from the same split?"
        if found.origin.format == "text" and image in truth.classes.display_names():
            remedy = "If each file holds one class, give --dt-format per-class."
        raise InputError(
            f"{truth.origin.source} and {found.origin.source} have no image in common. The first "
            f"has {truth.images.display_names()[0]!r} (id {truth.images.ids[0]!r}), and {place} "
            f"names the unknown image {image!r}. {remedy}"
        )
    is_visited = np.bincount(found.table.image, minlength=len(link.positions)) > 0
    visited, unknown = is_visited.sum(), is_visited[link.positions < 0].sum()
    if truth.images.listed is not None:
        raise InputError(
            f"{place}: image {image!r} is not in {truth.origin.source} "
            f"(unknown images: {unknown:,}). Are both from the same split?"
        )
    if not truth.images.ids or 2 * unknown < visited or unknown < FEWEST_UNLABELLED:
        return link
    message = (
        f"{unknown:,} of {visited:,} images with detections are not in {truth.origin.source}, "
        f"such as {image!r}, so their detections count as false. If they are unlabelled rather "
        "than empty, give --only-images."
    )
    return link.noting(UNLABELLED_IMAGES, message)


def _order(ids: list[Id], spellings: list[Id]) -> np.ndarray:
    """Ids that are strings throughout sort as strings, as they do in pycocotools."""
    are_strings = {*map(type, ids), *map(type, spellings)} == {str}
    return sort_order(ids if are_strings else canonical_ids(ids))


def _inverse(order: np.ndarray) -> Indices:
    numbers = np.empty(len(order), np.int32)
    numbers[order] = np.arange(len(order))
    return numbers


def _append(link: Link, known: int) -> tuple[Indices, np.ndarray]:
    """Give positions after the known ones to what the link left out. Also gives those entries."""
    added = np.flatnonzero(link.positions < 0)
    positions = link.positions.copy()
    positions[added] = known + np.arange(len(added))
    return positions, added


def _merge_images(truth: Images, found: Images, link: Link) -> tuple[Images, Indices]:
    positions, added = _append(link, len(truth.ids))
    if not len(added) and found.sizes is None:
        return truth, positions
    extra = found.take(added)
    sizes = None
    if truth.sizes is not None or found.sizes is not None:
        sizes = np.full((len(truth.ids) + len(added), 2), np.nan)
        if found.sizes is not None:
            sizes[positions] = found.sizes
        if truth.sizes is not None:
            np.copyto(sizes[: len(truth.ids)], truth.sizes, where=~np.isnan(truth.sizes))
    merged = truth._replace(
        ids=truth.ids + _new_ids(extra, link),
        names=truth.names and truth.names + extra.display_names(),
        sizes=sizes,
        listed=None if truth.listed is None else np.pad(truth.listed, (0, len(added))),
    )
    return merged, positions


def _merge_classes(truth: Classes, found: Classes, link: Link) -> tuple[Classes, Indices]:
    positions, added = _append(link, len(truth.ids))
    extra = found.take(added)
    names = truth.names and truth.names + (extra.names or [str(each) for each in extra.ids])
    if not truth.names and found.names:
        name_of = dict(zip(positions.tolist(), found.names, strict=True))
        names = [name_of.get(label, str(each)) for label, each in enumerate(truth.ids + extra.ids)]
    merged = Classes(
        truth.ids + _new_ids(extra, link),
        names,
        None if truth.listed is None else np.pad(truth.listed, (0, len(added))),
        truth.frequencies and truth.frequencies + [""] * len(added),
    )
    return merged, positions


def _new_ids(extra: Images | Classes, link: Link) -> list[Id]:
    """After a join by name, the detections' own ids mean nothing to the ground truth."""
    if not link.by_name or not extra.ids:
        return extra.ids
    if isinstance(extra, Classes):
        return [*extra.display_names()]
    return [image_name(name) for name in extra.display_names()]


def _renumber_cells(
    cells: ImageClassPairs | None, image_of: Indices, label_of: Indices
) -> ImageClassPairs | None:
    return cells and ImageClassPairs(image_of[cells.image], label_of[cells.label])
