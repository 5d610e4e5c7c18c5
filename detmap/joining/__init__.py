"""Put both sides in one numbering of images and classes, and in pixels.

A side is linked to the ground truth by giving each of its images, and each of its classes, a
position there. Where two COCO files agree on their ids, that is all. `images`, `classes` and
`coordinates` hold the rules for everything else, and load only when they are needed.
"""

import itertools

import numpy as np

from detmap.challenges import challenge_of
from detmap.data import Annotations, Classes, Dataset, Id, ImageClassPairs, Images, pick
from detmap.data.ids import (
    UNLABELLED_IMAGES,
    Link,
    both_have_ids,
    canonical_ids,
    folder_of,
    has_numerals,
    image_name,
    link_ids,
    sort_order,
)
from detmap.native import Indices
from detmap.options import Options
from detmap.run import option
from detmap.utils import InputError

FEWEST_UNLABELLED = 2  # images, to be worth a warning


def join(gt: Annotations, dt: Annotations, options: Options, images: Link | None = None) -> Dataset:
    """Make one dataset of two sides. `images` pairs their images, if that has been done."""
    if options.fixes is None:
        linked = link_sides(gt, dt, options, images)
        return complete_join(linked, gt.normalized, dt.normalized, options)
    from detmap.formats.decisions import read_decisions
    from detmap.joining.fixes import with_fixed_images, with_fixes

    # A fix needs pixels, and comes before a class map may drop its label.
    decisions = read_decisions(options.fixes)
    linked = link_sides(with_fixed_images(gt, decisions), dt, options, images)
    placed = _in_one_system(linked, gt.normalized, dt.normalized, options)
    return _with_final_classes(with_fixes(placed, decisions, options), options)


def link_sides(
    gt: Annotations, dt: Annotations, options: Options, images: Link | None = None
) -> Dataset:
    """Number both sides' images and classes alike.

    Every row stays in its order, apart from detections on the images of another split.
    """
    challenge = challenge_of(options.protocol)
    if challenge.needs_every_image or gt.origin.mixes_splits:
        from detmap.joining.images import images_to_score

        gt = images_to_score(gt, dt, options)
    if images is None:
        images = pair_images(gt, dt, options)
        if gt.other_splits is not None and not images.is_complete:
            from detmap.joining.images import without_other_splits

            dt, images = without_other_splits(gt, dt, images)
        images = _check_unknown_images(gt, dt, images)
    if dt.origin.image_entry and not gt.origin.image_entry and images.linked < len(gt.images.ids):
        left_out = pick(gt.images.ids, np.setdiff1d(range(len(gt.images.ids)), images.positions))
        notes = challenge.without_results(left_out or [], dt.origin, options)
        images = images._replace(notes=images.notes + notes)
    if dt.origin.is_answer and images.linked == len(gt.images.ids):
        dt = dt._replace(origin=dt.origin._replace(answers_every_image=True))
    if _share_class_ids(gt, dt, options) and not images.by_name:
        classes = link_ids(gt.classes.ids, dt.classes.ids)
    else:
        from detmap.joining.classes import link_classes

        gt, dt, classes = link_classes(gt, dt, images, options)

    all_images, image_of = _merge_images(gt.images, dt.images, images)
    # By id, a class that the labels do not list is left out even as one class, as in pycocotools.
    lists_all = bool(options.class_agnostic) and classes.by_name
    all_classes, label_of = _merge_classes(gt.classes, dt.classes, classes, lists_all)
    image_order = _order(all_images.ids, [] if images.by_name else dt.images.ids)
    class_order = _order(all_classes.ids, [] if classes.by_name else dt.classes.ids)
    image_number, class_number = _inverse(image_order), _inverse(class_order)
    return Dataset(
        all_images.take(image_order),
        all_classes.take(class_order),
        gt.table.renumbered(image_number, class_number),
        dt.table.renumbered(image_number[image_of], class_number[label_of]),
        gt.origin,
        dt.origin,
        options.protocol.iou_type,
        in_pixels=gt.origin.in_pixels,
        verified=_renumber_pairs(gt.verified, image_number, class_number),
        non_exhaustive=_renumber_pairs(gt.non_exhaustive, image_number, class_number),
        notes=gt.notes + dt.notes + images.notes + classes.notes,
    )


def complete_join(
    dataset: Dataset, gt_normalized: bool, dt_normalized: bool, options: Options
) -> Dataset:
    """Apply the side files and the class map, and put both sides in one system of coordinates."""
    mapped = _with_final_classes(dataset, options)
    return _in_one_system(mapped, gt_normalized, dt_normalized, options)


def _with_final_classes(dataset: Dataset, options: Options) -> Dataset:
    if options.image_labels is not None or options.hierarchy is not None:
        from detmap.joining.side_files import with_side_files

        dataset = with_side_files(dataset, options)
    if options.class_map is not None:
        from detmap.joining.class_map import map_dataset

        dataset = map_dataset(dataset, options.class_map, options.protocol)
    return dataset


def _in_one_system(
    dataset: Dataset, gt_normalized: bool, dt_normalized: bool, options: Options
) -> Dataset:
    if not (dataset.object_origin.in_pixels or dataset.detection_origin.in_pixels):
        from detmap.joining.coordinates import across_antimeridian

        dataset = across_antimeridian(dataset)
    has_sizes = options.images is not None or options.image_sizes is not None
    if gt_normalized or dt_normalized or has_sizes or options.gt_units or options.dt_units:
        from detmap.joining.coordinates import in_pixels

        return in_pixels(dataset, gt_normalized, dt_normalized, options)
    return dataset


def pair_images(gt: Annotations, dt: Annotations, options: Options) -> Link:
    """Find each of the detections' images in the ground truth, by id or by name."""
    counts = len(gt.images.ids), len(dt.images.ids)
    if counts[0] != counts[1] and _goes_by_position(gt) and _goes_by_position(dt):
        raise InputError(
            f"the ground truth has {counts[0]:,} images and the detections have "
            f"{counts[1]:,}. Give each image an entry in both lists, empty if need be."
        )
    by_id = link_ids(gt.images.ids, dt.images.ids)
    may_be_names = options.dt_format == "ultralytics" or _names_may_differ(gt, dt)
    if both_have_ids(gt, dt) and by_id.is_complete and not may_be_names:
        return by_id
    from detmap.joining.images import link_images

    return link_images(gt, dt, by_id, options)


def _goes_by_position(side: Annotations) -> bool:
    return side.origin.is_per_image and side.images.ids == list(range(len(side.images.ids)))


def _names_may_differ(gt: Annotations, dt: Annotations) -> bool:
    """Tell whether names could pair the images otherwise than their ids do."""
    names, ids = gt.images.names, gt.images.ids
    if not names:
        return False
    if dt.images.names:
        return (dt.images.names, dt.images.ids) != (names, ids)
    last_name = gt.images.take(np.array([len(ids) - 1])).display_names()[0]
    stem = last_name.rpartition("/")[2].partition(".")[0]
    return stem.isdecimal() and stem.lstrip("0") != str(ids[-1]).lstrip("0")


def _share_class_ids(gt: Annotations, dt: Annotations, options: Options) -> bool:
    if options.names is not None or options.dt_names is not None or dt.classes.names:
        return False
    if dt.origin.class_numbers in ("name", "any") and has_numerals(gt.classes.names):
        return False
    types = {*map(type, gt.classes.ids), *map(type, dt.classes.ids)}
    return both_have_ids(gt, dt) and types <= {int}


def _check_unknown_images(gt: Annotations, dt: Annotations, link: Link) -> Link:
    """Refuse or warn of detections on unknown images.

    One that the ground truth lacks has no objects, unless it lists all its images.
    """
    if link.is_complete or not len(rows := np.flatnonzero((link.positions < 0)[dt.table.image])):
        return link
    image = dt.images.display_names()[dt.table.image[rows[0]]]
    place = dt.origin.locate(dt.table.position_of(rows[0]))
    if gt.images.ids and (link.positions < 0).all():
        remedy = "Are both from the same split?"
        if dt.origin.format == "deepstream":
            remedy = "DeepStream names a file APP_STREAM_FRAME. Give one stream's, or rename them."
        if dt.origin.score_position and image in gt.classes.display_names():
            remedy = f"If each file holds one class, give {option('dt_format', 'per-class')}."
        raise InputError(
            f"{gt.origin.source} and {dt.origin.source} have no image in common. The first "
            f"has {gt.images.display_names()[0]!r} (id {gt.images.ids[0]!r}), and {place} "
            f"names the unknown image {image!r}. {remedy}"
        )
    has_detections = np.bincount(dt.table.image, minlength=len(link.positions)) > 0
    detected, unknown = has_detections.sum(), has_detections[link.positions < 0].sum()
    if gt.images.listed is not None:
        raise InputError(
            f"{place}: image {image!r} is not in {gt.origin.source} "
            f"(unknown images: {unknown:,}). Are both from the same split?"
        )
    is_few = 2 * unknown < detected and not _has_unknown_folder(dt.images, link)
    if not gt.images.ids or is_few or unknown < FEWEST_UNLABELLED:
        return link
    message = (
        f"{unknown:,} of {detected:,} images with detections are not in {gt.origin.source}, such "
        f"as {image!r}, so their detections count as false. If they are unlabelled rather than "
        f"empty, give {option('only_images')}."
    )
    return link.with_warning(UNLABELLED_IMAGES, message)


def _has_unknown_folder(images: Images, link: Link) -> bool:
    """Whether the ground truth lacks all of a video or folder, which is then hardly just empty."""
    folders = np.array([*map(folder_of, images.display_names())], object)
    return not {*folders[link.positions < 0]} <= {*folders[link.positions >= 0]}


def _order(ids: list[Id], spellings: list[Id]) -> np.ndarray:
    """Order the ids.

    Those that are strings throughout sort as strings, as they do in pycocotools.
    """
    are_strings = all(isinstance(each, str) for each in itertools.chain(ids, spellings))
    return sort_order(ids if are_strings else canonical_ids(ids))


def _inverse(order: np.ndarray) -> Indices:
    numbers = np.empty(len(order), np.int32)
    numbers[order] = np.arange(len(order))
    return numbers


def _append(link: Link, known: int) -> tuple[Indices, np.ndarray]:
    """Place the unlinked entries after the known ones. Gives all positions, and those entries."""
    added = np.flatnonzero(link.positions < 0)
    positions = link.positions.copy()
    positions[added] = known + np.arange(len(added))
    return positions, added


def _merge_images(gt: Images, dt: Images, link: Link) -> tuple[Images, Indices]:
    positions, added = _append(link, len(gt.ids))
    if not len(added) and dt.sizes is None:
        return gt, positions
    extra = dt.take(added)
    sizes = None
    if gt.sizes is not None or dt.sizes is not None:
        sizes = np.full((len(gt.ids) + len(added), 2), np.nan)
        if dt.sizes is not None:
            sizes[positions] = dt.sizes
        if gt.sizes is not None:
            np.copyto(sizes[: len(gt.ids)], gt.sizes, where=~np.isnan(gt.sizes))
    merged = gt._replace(
        ids=gt.ids + _new_ids(extra, link),
        names=gt.names and gt.display_names() + extra.display_names(),
        sizes=sizes,
        listed=None if gt.listed is None else np.pad(gt.listed, (0, len(added))),
    )
    return merged, positions


def _merge_classes(
    gt: Classes, dt: Classes, link: Link, lists_all: bool
) -> tuple[Classes, Indices]:
    positions, added = _append(link, len(gt.ids))
    extra = dt.take(added)
    names = gt.names and gt.names + (extra.names or [str(each) for each in extra.ids])
    if not gt.names and dt.names:
        name_of = dict(zip(positions.tolist(), dt.names, strict=True))
        names = [name_of.get(label, str(each)) for label, each in enumerate(gt.ids + extra.ids)]
    merged = Classes(
        gt.ids + _new_ids(extra, link),
        names,
        None
        if gt.listed is None
        else np.pad(gt.listed, (0, len(added)), constant_values=lists_all),
        gt.frequencies and gt.frequencies + [""] * len(added),
    )
    return merged, positions


def _new_ids(extra: Images | Classes, link: Link) -> list[Id]:
    """Give ids to entries that only the detections have.

    After a join by name, their own ids mean nothing to the ground truth.
    """
    if not link.by_name or not extra.ids:
        return extra.ids
    if isinstance(extra, Classes):
        return [*extra.display_names()]
    return [image_name(name) for name in extra.display_names()]


def _renumber_pairs(
    pairs: ImageClassPairs | None, image_of: Indices, label_of: Indices
) -> ImageClassPairs | None:
    return pairs and ImageClassPairs(image_of[pairs.image], label_of[pairs.label])
