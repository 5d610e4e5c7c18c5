"""Evidence for choosing between two readings: the objects that the best detections lie on."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from detmap.data import Annotations, Id
from detmap.data.ids import COCO_IDS, Link, canonical_ids
from detmap.formats.coco.shapes import rotated_extents
from detmap.joining.coordinates import known_sizes
from detmap.options import Options
from detmap.run import option
from detmap.utils import InputWarning

# ---- Overlaps ------------------------------------------------------------------------------------

CLEAR_MAJORITY = 2  # how many times more votes one reading needs than another
SAMPLE_SIZE = 100  # of the best detections
SAME_OBJECT = 0.5  # the least overlap


def overlapping_labels(
    gt: Annotations, dt: Annotations, images: Link, options: Options
) -> np.ndarray:
    """The labels (pairs, 2) of some of the best detections and of the objects that they lie on."""
    labels, overlaps = sampled_overlaps(gt, dt, images, options)
    return labels[overlaps > SAME_OBJECT]


def sampled_overlaps(
    gt: Annotations, dt: Annotations, images: Link, options: Options
) -> tuple[np.ndarray, np.ndarray]:
    """Pair the best detections with each object of their images.

    Gives both labels, and the area that they share over that of the box around both.
    """
    assert dt.table.scores is not None
    sample = dt.table.take(np.argsort(-dt.table.scores, kind="stable")[:SAMPLE_SIZE])
    image = images.positions[sample.image]
    is_sampled = np.isin(np.arange(len(gt.images.ids)), image)
    objects = gt.table.take(np.flatnonzero(is_sampled[gt.table.image]))
    row, near = np.nonzero(image[:, None] == objects.image)
    first = rotated_extents(sample, dt.origin)[row]
    second = rotated_extents(objects, gt.origin)[near]
    if gt.normalized != dt.normalized:
        sizes = known_sizes(gt.images, gt.origin.source, is_sampled, options, only_needed=True)[0]
        if dt.images.sizes is not None:
            sizes[image[row]] = np.where(
                np.isnan(sizes[image[row]]), dt.images.sizes[sample.image[row]], sizes[image[row]]
            )
        fractions = second if gt.normalized else first
        fractions *= np.tile(sizes[image[row]], 2)
    low, high = np.minimum(first, second), np.maximum(first, second)
    with np.errstate(all="ignore"):
        shared, hull = (low[:, 2:] - high[:, :2]).clip(0), high[:, 2:] - low[:, :2]
        overlaps = np.nan_to_num(shared.prod(axis=1) / hull.prod(axis=1))
    return np.column_stack([sample.label[row], objects.label[near]]), overlaps


# ---- Ultralytics' predictions.json ---------------------------------------------------------------
#
# Ultralytics' predictions.json looks like COCO results, but its ids come from no COCO file.
#
# An image's id is its file's stem, as a number where it can be one. Classes count from 0 or from 1,
# depending on the version, and have COCO's ids where the data set is COCO.


class _ClassScheme(NamedTuple):
    description: str
    ids: list[Id]


def ids_or_stems(
    gt: Annotations, dt: Annotations, by_id: Link, by_name: Link, options: Options
) -> Link:
    """Link by id, unless the ids fit only as file names."""
    if np.array_equal(by_id.positions, by_name.positions):
        return by_id
    source = dt.origin.source
    if by_id.is_complete:
        if not by_name.is_complete:
            return by_id
        as_ids, as_names = (
            len(overlapping_labels(gt, dt, each, options)) for each in (by_id, by_name)
        )
        if as_names > CLEAR_MAJORITY * as_ids:
            message = (
                f"{source}: the image ids were read as ids, but fit better as the file names of "
                f"{gt.origin.source}. To read them so, use {option('dt_format', 'ultralytics')}."
            )
            return by_id.with_warning("image-ids-look-like-names", message)
        return by_id
    if not by_name.is_complete and (by_id.linked or not by_name.linked):
        return by_id
    if by_id.linked and not dt.images.names:
        message = (
            f"{source}: the image ids were read as file names, since all are names in "
            f"{gt.origin.source} and only some are ids there. Confirm it with "
            f"{option('dt_format', 'ultralytics')}."
        )
        return by_name.with_warning("image-ids-read-as-names", message)
    return by_name


def choose_numbering(
    gt: Annotations,
    dt: Annotations,
    images: Link,
    link_as: Callable[[list[Id]], Link],
    names: Mapping[Id, str] | None,
    options: Options,
) -> Annotations:
    """Renumber the classes if the best detections then agree with the objects that they lie on."""
    known = set(canonical_ids(gt.classes.ids) if names is None else names)
    has_category_ids = names is None and gt.origin.class_numbers == "category_id"
    numberings = _numberings(dt, known, has_category_ids)
    if names is not None or gt.classes.names is not None:  # then every class is known
        numberings = [each for each in numberings if known.issuperset(each.ids)] or numberings
    predicted, labelled = overlapping_labels(gt, dt, images, options).T
    votes = [
        np.count_nonzero(link_as(each.ids).positions[predicted] == labelled) for each in numberings
    ]
    best = numberings[int(np.argmax(votes))]
    ranked = sorted(votes, reverse=True)
    source = dt.origin.source
    remedy = f"To read them as written, use {option('dt_format', 'coco')}."
    notes = dt.notes
    if len(votes) > 1 and ranked[0] <= CLEAR_MAJORITY * ranked[1]:
        message = (
            f"{source}: the class ids were read {best.description}, but Ultralytics counts from 0 "
            f"or from 1, and the boxes do not show which. {remedy}"
        )
        notes += (InputWarning("class-ids-ambiguous", message),)
    elif best.ids != canonical_ids(dt.classes.ids) and options.dt_format is None:
        message = (
            f"{source}: the class ids were read {best.description}, as Ultralytics writes them, "
            f"which fits {gt.origin.source} best. Confirm it with "
            f"{option('dt_format', 'ultralytics')}. {remedy}"
        )
        notes += (InputWarning("class-ids-renumbered", message),)
    return dt._replace(classes=dt.classes._replace(ids=best.ids), notes=notes)


def _numberings(dt: Annotations, known: set[Id], has_category_ids: bool) -> list[_ClassScheme]:
    ids = [int(each) for each in canonical_ids(dt.classes.ids)]
    numberings = [_ClassScheme("as written", [*ids])]
    if has_category_ids:  # they may start at 1 even beside a 0, which Roboflow gives to no object
        numberings.append(_ClassScheme("as counting from 0", [each + 1 for each in ids]))
        if 0 not in known:
            return numberings
    if min(ids) > 0:
        numberings.append(_ClassScheme("as counting from 1", [each - 1 for each in ids]))
    if known <= set(range(len(COCO_IDS))) and set(ids) <= set(COCO_IDS):
        indices: list[Id] = [COCO_IDS.index(each) for each in ids]
        if indices != numberings[-1].ids:
            numberings.append(_ClassScheme("as COCO's ids up to 90", indices))
    return numberings
