"""What a challenge's server would reject in results, or score as zero. These checks need no labels.

A server hands the file to pycocotools' `loadRes`, which forgives far less than detmap's readers.
"""

import codecs
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from detmap.checks import coordinates, detections
from detmap.checks.evidence import ENOUGH_ROWS, OVERHANG, Evidence, Warnings
from detmap.data import Annotations, Dataset, convert_boxes, pick
from detmap.data.ids import canonical_ids
from detmap.formats import HEAD_BYTES, NO_SCORES
from detmap.keywords import BoxFormat
from detmap.parsing import in_archive, read_bytes, read_head
from detmap.run import option
from detmap.utils import InputWarning, first_few, pluralize

WRONG_FORM, WRONG_TYPES = "submission-form", "submission-types"
UNKNOWN_IMAGES = "unknown-images"
REJECTIONS = (WRONG_FORM, WRONG_TYPES, UNKNOWN_IMAGES, detections.NO_DETECTIONS, NO_SCORES)
QUOTED_NUMBER = rb'"(?:image_id|category_id|score)"\s*:\s*"|"bbox"\s*:\s*\[[^]"]*"'
OUTSIDE_SHARE = 0.2  # of the boxes. A model that does not clip them has far fewer past the border.


# ---- The file as it is written -------------------------------------------------------------------


def _converting(listing: Annotations | None) -> str:
    against = "" if listing is None else f" {option('gt', listing.origin.source)}"
    return f"`detmap convert`, with {option('to', 'coco')}{against}, writes what a server takes."


def form(results: Annotations, listing: Annotations | None, is_file: bool) -> Warnings:
    """Warn of results that are not one plain JSON list."""
    source, faults = results.origin.source, []
    if results.document is None:
        faults = (
            ["is not COCO results"]
            if listing is not None or results.origin.format == "json"
            else []
        )
    elif is_file:
        head = read_head(source, HEAD_BYTES)
        if head.startswith(codecs.BOM_UTF8):
            faults.append("begins with a byte order mark")
        if not head.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"["):
            faults.append("is a dataset or JSON Lines, and not one list")
        with in_archive(source) as (archive, member):
            if archive is not None and "/" in member:
                faults.append("lies in a folder of the zip")
    elif results.document().keys() != {"annotations"}:
        faults.append("is a dataset, and not a list")
    if NO_SCORES in dict(results.notes):
        yield InputWarning(NO_SCORES, f'{source} lacks scores. Give each detection a "score".')
    if faults:
        message = f"{source} {', and '.join(faults)}. {_converting(listing)}"
        yield InputWarning(WRONG_FORM, message)


def types(results: Annotations, listing: Annotations | None, is_file: bool) -> Warnings:
    """Warn of ids and numbers that are written as text, or of text written as numbers."""
    if results.document is None:
        return
    are_texts = {
        "image_id": listing is not None and _are_texts(listing.images.ids),
        "category_id": listing is not None and _are_texts(listing.classes.ids),
        "score": False,
        "bbox": False,
    }
    # Parsing millions of records takes far longer than this search.
    is_plain = is_file and not re.search(QUOTED_NUMBER, read_bytes(results.origin.source))
    if is_plain and not any(are_texts.values()):
        return
    records = results.document()["annotations"]
    for key, is_text in are_texts.items():
        wrong = [at for at, record in enumerate(records) if _is_wrong(record.get(key), is_text)]
        is_id, value = key.endswith("_id"), records[wrong[0]][key] if wrong else None
        if not wrong or (is_id and listing is None and not str(value).isdecimal()):
            continue  # without a list, a name may be the id
        meant = "text" if is_text else "numbers"
        wanted = f"{listing.origin.source} has" if listing and is_id else "servers need"
        yield InputWarning(
            WRONG_TYPES,
            f'{results.origin.locate(wrong[0])}: "{key}" is {value!r:.60}, and {wanted} {meant} '
            f"({len(wrong):,} of {len(records):,} records). {_converting(listing)}",
        )


def shapes(results: Annotations, is_box: bool) -> Warnings:
    """Warn of records that `loadRes` cannot take. The first record decides what all must have."""
    if results.document is None or (is_box and "shapes-scored-as-boxes" not in dict(results.notes)):
        return
    records = results.document()["annotations"]
    has_boxes = bool(records and records[0].get("bbox"))
    for at, record in enumerate(records):
        mask, pose = record.get("segmentation"), record.get("keypoints") or [0]
        is_compressed = isinstance(mask, dict) and not isinstance(mask.get("counts"), list)
        faults = {
            'has no "bbox", though the first record has one': has_boxes and not record.get("bbox"),
            'needs a "bbox", or its mask as compressed RLE': mask
            and not (has_boxes or is_compressed),
            "needs its keypoints as one flat list": isinstance(pose[0], list),
        }
        if fault := next(filter(faults.get, faults), None):
            yield InputWarning(WRONG_FORM, f"{results.origin.locate(at)} {fault}.")
            return


def _are_texts(ids: list[Any]) -> bool:
    return bool(ids) and all(isinstance(each, str) for each in ids)


def _is_wrong(value: Any, is_text: bool) -> bool:
    if type(value) is list:
        return str in map(type, value)
    return value is not None and isinstance(value, str) != is_text


def unknown_images(results: Annotations, listing: Annotations, is_known: np.ndarray) -> Warnings:
    """Warn of detections on images that the list lacks. `is_known` flags the results' images."""
    if not len(rows := np.flatnonzero(~is_known[results.table.image])):
        return
    unknown = np.unique(results.table.image[rows]).tolist()
    names, known = results.images.display_names(), listing.images.ids
    if not is_known.any():
        hint = f"Its ids are {first_few(known, 3)}. Is this the right split?"
    else:
        hint = "Are some from another split?"
    yield InputWarning(
        UNKNOWN_IMAGES,
        f"{results.origin.locate(results.table.position_of(rows[0]))}: {listing.origin.source} "
        f"lacks {pluralize(len(unknown), 'image')} of the results "
        f"({first_few((names[at] for at in unknown), 3)}). {hint}",
    )


# ---- What would score as zero --------------------------------------------------------------------


def cut_short(evidence: Evidence) -> Warnings:
    """Warn if the listed images lack results more often, or more regularly, than by chance."""
    counts, images = evidence.detections_per_image, evidence.scoring.dataset.images
    if not counts.any() or counts.all():
        return
    place = {image: at for at, image in enumerate(images.ids)}
    as_listed = counts[[place[each] for each in images.attributes() if each in place]]
    if any(each.any() and detections.seems_cut_short(each) for each in (counts, as_listed)):
        missing = pick(images.display_names(), np.flatnonzero(counts == 0)) or []
        yield InputWarning(
            detections.FEW_IMAGES,
            f"{evidence.dt.origin.source} has no detections for {len(missing):,} of the "
            f"{len(counts):,} images ({first_few(missing, 3)}), so every object there will count "
            "as missed. Was the run cut short, or is a part of its output missing?",
        )


def class_numbering(dataset: Dataset) -> Warnings:
    """Warn of category ids that fit the listed classes only as places in that list."""
    classes = dataset.classes
    ids: list[Any] = canonical_ids(classes.ids)
    if classes.listed is None or {*map(type, ids)} != {int}:
        return
    used = {ids[label] for label in np.unique(dataset.detections.label).tolist()}
    listed = sorted(ids[label] for label in np.flatnonzero(classes.listed).tolist())
    names = dict(zip(ids, classes.display_names(), strict=True))
    for first in () if used <= {*listed} else (0, 1):
        if used <= (meant := dict(enumerate(listed, first))).keys():
            old = min(each for each in used if meant[each] != each)
            remedy = detections.give_mapping(
                "dt_names", {at: names[meant[at]] for at in sorted(used)}
            )
            yield InputWarning(
                detections.RENUMBERED,
                f"The category ids of {dataset.detection_origin.source} seem to count the classes "
                f"from {first}, so that {old} means {meant[old]} ({names[meant[old]]}). As they "
                f"stand, those classes would score 0. {remedy} to `detmap convert`.",
            )
            return


def box_layout(evidence: Evidence) -> Warnings:
    """Warn of boxes that are corners, centres or fractions, by their numbers alone."""
    side, source = evidence.dt, evidence.dt.origin.source
    if not len(side.table) or side.table.box_format != "xywh":
        return
    wanted = "A server reads x, y, width and height in pixels"
    if coordinates.looks_like_fractions(evidence, side):
        claim, code, stated = (
            "fractions of the image",
            coordinates.FRACTIONS,
            ("dt_units", "fractions"),
        )
    elif coordinates.fits_only_as_corners(evidence, side) or coordinates.has_corners_as_sizes(
        evidence, side
    ):
        (code, claim), stated = coordinates.LAYOUTS["xyxy"], ("dt_boxes", "xyxy")
    elif (share := _share_outside(evidence, "xywh")) < OUTSIDE_SHARE:
        return
    elif _share_outside(evidence, "cxcywh") < share / 10:
        (code, claim), stated = coordinates.LAYOUTS["cxcywh"], ("dt_boxes", "cxcywh")
    else:
        message = (
            f"{share:.0%} of the boxes of {source} leave their image. {wanted} of the image "
            "itself, and not of the network's input."
        )
        yield InputWarning(coordinates.RESIZED, message)
        return
    yield InputWarning(
        code,
        f"The boxes of {source} look like {claim}. {wanted}, so they would score about 0. "
        f"`detmap convert` with {option(*stated)} rewrites them.",
    )


def _share_outside(evidence: Evidence, layout: BoxFormat) -> float:
    table, sizes = evidence.dt.table, evidence.unfiltered.images.sizes
    if sizes is None or len(table) < ENOUGH_ROWS:
        return 0.0
    corners, size = convert_boxes(table.boxes, layout, "xyxy"), sizes[table.image]
    is_outside = (corners[:, 2:] > size * OVERHANG) | (corners[:, :2] < size * (1 - OVERHANG))
    return float(is_outside.any(axis=1).mean())


@np.errstate(over="ignore", invalid="ignore")
def find_zero_scores(evidence: Evidence, has_list: bool) -> Iterator[InputWarning]:
    """Run the checks that need no objects. `has_list` is whether all the images are known."""
    yield from (layout := list(box_layout(evidence)))
    yield from class_numbering(evidence.unfiltered) if has_list else ()
    of_boxes = () if layout else (coordinates.negative_sizes, coordinates.outside_images)
    of_list = (cut_short, detections.unknown_classes) if has_list else ()
    of_scores = (detections.score_range, detections.score_scales, detections.duplicates)
    for check in (
        detections.no_detections,
        *of_list,
        *of_boxes,
        coordinates.empty_masks,
        *of_scores,
    ):
        yield from check(evidence)
