"""Ground truth that is inconsistent, or that was made for other rules."""

from collections import Counter
from dataclasses import replace

import numpy as np

from detmap.checks.evidence import Evidence, Warnings, format_figure
from detmap.data import CROWD, DIFFICULT, EXCLUDED, IGNORE, IGNORE_REGION, convert_boxes
from detmap.data.ids import folded_name
from detmap.native import Flags
from detmap.protocols import LVIS, ORDINARY
from detmap.run import either_size_option, option
from detmap.utils import InputWarning, first_few

PLACEHOLDER_CLASS = "placeholder-class"
ENOUGH_OBJECTS = 5
SMALL = 32**2  # a few placeholders matter if their objects are not small


def no_objects(evidence: Evidence) -> Warnings:
    if evidence.scoring.ranking.objects[0].any():
        return
    table, origin = evidence.gt.table, evidence.gt.origin
    cause = "has no objects"
    if len(table):
        cause = (
            f"has no object that counts: all {len(table):,} are crowds, flagged, of impossible "
            "area, or outside the chosen images and classes"
        )
    yield InputWarning(
        "no-objects",
        f"{origin.source} {cause}. Every figure is undefined. Check the path and the split.",
    )


def sizes_without_pixels(evidence: Evidence) -> Warnings:
    if evidence.options.sizes is not None and not evidence.unfiltered.in_pixels:
        yield InputWarning(
            "image-sizes-unknown",
            f"{option('sizes')} are in pixels, but the sizes of the images are unknown, so those "
            f"figures are undefined. Give {either_size_option()}.",
        )


def unlisted(evidence: Evidence) -> Warnings:
    """Warn of objects on images, or of classes, that their own file does not list."""
    unfiltered, table = evidence.unfiltered, evidence.gt.table
    for code, what, among, column in (
        ("objects-on-unlisted-images", "images", unfiltered.images, table.image),
        ("objects-of-unlisted-classes", "categories", unfiltered.classes, table.label),
    ):
        is_context = what == "categories" and evidence.challenge.keeps_other_classes
        if among.listed is None or among.listed.all() or is_context:
            continue
        if len(rows := np.flatnonzero(~among.listed[column])):
            ids = first_few(among.ids[number] for number in np.unique(column[rows]))
            yield InputWarning(
                code,
                f"{evidence.gt.locate(rows[0])}: {len(rows):,} of {len(table):,} objects were left "
                f"out, because their {what} are not listed: {ids}. List those {what}, or remove "
                "the objects.",
            )


def similar_names(evidence: Evidence) -> Warnings:
    classes = evidence.unfiltered.classes
    spellings: dict[str, str] = {}
    pairs = []
    for name in classes.names or map(str, classes.ids):
        key = folded_name(name)
        if spellings.setdefault(key, name) != name:
            pairs.append((spellings[key], name))
    if pairs:
        yield InputWarning(
            "similar-class-names",
            f"Some class names differ only in case or spacing, and were scored as separate "
            f"classes: {first_few(pairs)}. If they are one class, spell it one way on both sides.",
        )


def repeated_ids(evidence: Evidence) -> Warnings:
    table = evidence.gt.table
    if table.ids is None or (table.ids[1:] > table.ids[:-1]).all():
        return
    ordered = np.sort(table.ids[evidence.is_not_region])
    if len(repeats := ordered[1:][ordered[1:] == ordered[:-1]]):
        row = np.flatnonzero(table.ids == repeats[0])[1]
        yield InputWarning(
            "repeated-annotation-ids",
            f"{evidence.gt.locate(row)}: annotation id {repeats[0]} is repeated ({len(repeats):,} "
            "repeats in all). Every object was scored, but pycocotools mixes up objects that "
            "share an id. Give each a unique id.",
        )


def repeated_image_names(evidence: Evidence) -> Warnings:
    images = evidence.unfiltered.images
    if not images.has_repeated_names():
        return
    if repeated := [name for name, count in Counter(images.names).items() if count > 1 and name]:
        yield InputWarning(
            "repeated-image-names",
            f"{evidence.gt.origin.source} lists the same file under several image ids: "
            f"{first_few(repeated)}. Each was scored as a separate image. If they are one, "
            "merge them.",
        )


def repeated_objects(evidence: Evidence) -> Warnings:
    table = evidence.gt.table
    if not evidence.geometry.is_box or evidence.protocol.drop_duplicates:
        return
    records = np.column_stack([table.image, table.label, table.boxes])
    first_rows = np.unique(records, axis=0, return_index=True)[1]
    if len(rows := np.setdiff1d(np.flatnonzero(evidence.is_not_region), first_rows)):
        yield InputWarning(
            "repeated-objects",
            f"{evidence.gt.locate(rows[0])}: an earlier object has the same image, class and box "
            f"({len(rows):,} copies in all). Each copy needs a detection of its own. Remove them.",
        )


def placeholder_areas(evidence: Evidence) -> Warnings:
    unfiltered, table, origin = evidence.unfiltered, evidence.gt.table, evidence.gt.origin
    if table.area is None or len(evidence.protocol.size_ranges) == 1 or not unfiltered.in_pixels:
        return
    area = evidence.sample(table.area)
    sides = convert_boxes(evidence.sampled_boxes(evidence.gt), table.box_format, "xywh")[:, 2:]
    box_area = sides[:, 0] * sides[:, 1]
    # A real area may be below its box's, but is not one pixel in a hundred, nor far above it.
    is_odd = (area <= 1) & (box_area >= 100)
    if not evidence.geometry.is_pose:  # a pose's box may be only that around its labelled points
        is_odd |= (area > 2 * box_area) & (box_area > 2)
    is_constant = len(area) >= ENOUGH_OBJECTS and np.ptp(area) == 0
    if is_constant and box_area.max() > 2 * box_area.min():
        is_odd = area != box_area
    elif np.count_nonzero(is_odd) <= len(area) / 4:
        is_impossible = ((area < 0) | (area == np.inf)) & (box_area > 0)
        is_odd = is_impossible | ((area <= 1) & (box_area >= SMALL))
    if not is_odd.any():
        return
    example = is_odd.argmax()
    scale = "the scale of OKS and " * evidence.geometry.is_pose
    message = (
        f'The "area" values of {origin.source} look like placeholders: one is {area[example]:g} '
        f"for a box of {sides[example, 0]:g} x {sides[example, 1]:g}. They decide {scale}which "
        "objects are small, medium and large. Correct them, or leave them out"
    )
    if evidence.geometry.is_box and len(unfiltered.detections):
        summary = evidence.rescore(replace(unfiltered, objects=replace(table, area=None))).summary
        by_size = [each for each in summary.metric_values if each.spec.size]
        figures = [f"{each.name} {format_figure(each.value)}" for each in by_size[:3]]
        message += f": the boxes' areas would give {', '.join(figures)}" if figures else ""
    yield InputWarning("placeholder-areas", f"{message}.")


def ignore_flags(evidence: Evidence) -> Warnings:
    protocol, table, origin = evidence.protocol, evidence.gt.table, evidence.gt.origin
    if protocol.ignore != ORDINARY or evidence.challenge.reads_flags_itself or table.flags is None:
        return
    if not (count := np.count_nonzero(table.flags & (IGNORE | CROWD | EXCLUDED) == IGNORE)):
        return
    message = (
        f'{count:,} objects of {origin.source} have an "ignore" flag, which {protocol.name} '
        "does not honour, so they count like any other. To leave them out, give "
        f"{option('ignore', 'ignore')}."
    )
    if len(evidence.unfiltered.detections):
        honoured = evidence.rescore(evidence.unfiltered, replace(protocol, ignore=LVIS.ignore))
        message += f" With the flag honoured, {evidence.would_be(honoured)}."
    yield InputWarning("ignore-flag-not-honoured", message)


def difficult_flags(evidence: Evidence) -> Warnings:
    """Warn of VOC's and DOTA's difficult objects, under rules that count them."""
    protocol, table = evidence.protocol, evidence.gt.table
    if (
        protocol.difficult != ORDINARY
        or evidence.challenge.reads_flags_itself
        or table.flags is None
    ):
        return
    is_counted = table.flags & (DIFFICULT | CROWD | EXCLUDED | IGNORE_REGION) == DIFFICULT
    if not is_counted.any():
        return
    message = (
        f"{np.count_nonzero(is_counted):,} objects of {evidence.gt.origin.source} are marked "
        f"difficult, and {protocol.name} counts them like any other. VOC's rules leave them out: "
        f"give {option('protocol', 'voc12')}, or keep these rules and give "
        f"{option('ignore', 'difficult')}"
    )
    if len(evidence.unfiltered.detections):
        ignored = replace(evidence.unfiltered, objects=table.with_flag(EXCLUDED, is_counted))
        message += f", with which {evidence.would_be(evidence.rescore(ignored))}"
    yield InputWarning("difficult-objects-counted", f"{message}.")


def federated_labels(evidence: Evidence) -> Warnings:
    """Warn if labels cover only some classes per image and the rules do not, or the reverse."""
    unfiltered, protocol = evidence.unfiltered, evidence.protocol
    source = evidence.gt.origin.source
    is_lvis = not {"r", "c", "f"}.isdisjoint(unfiltered.classes.frequencies or ())
    if is_lvis and not protocol.verified_only:
        yield InputWarning(
            "looks-like-lvis",
            f"{source} looks like LVIS, where an image is labelled for only some classes. Under "
            f"{protocol.name}, right detections of the others count as false. Give "
            f"{option('protocol', 'lvis')}, or lvis-fixed for fixed AP.",
        )
    if protocol.verified_only and unfiltered.verified is None:
        yield InputWarning(
            "no-verified-labels",
            f"{protocol.name} scores a class only in images where it is verified, and nothing "
            f"says where classes are absent from {source}. Detections in images without their "
            f"class were left out, which flatters the figures. Give {option('image_labels')} or "
            'LVIS\'s "neg_category_ids", or choose another protocol.',
        )


# ---- Placeholders: rows that stand for no object of their own ------------------------------------

REGION_NAMES = {"dontcare", "donotcare", "ignore", "ignored", "ignoredregion", "ignoredregions"}
EMPTY_NAMES = {"nofinding", "nofindings", "noobject", "noobjects", "background", "null", "none"}
COPIES_SAMPLE = 10_000  # the first rows, since a copy lies near its original
MANY_COPIES = 0.01  # as a share of the objects
MIXERS = np.sqrt([2, 3, 5, 7, 11, 13])  # weights under which different rows have different sums
MARKS = str.maketrans("", "", " _-'")


def placeholder_classes(evidence: Evidence) -> Warnings:
    """Warn of a class such as DontCare, which no model predicts, and which adds an AP of 0."""
    scoring, unfiltered = evidence.scoring, evidence.unfiltered
    is_unpredicted = (scoring.ranking.objects[0] > 0) & (scoring.ranking.detections == 0)
    for label in np.flatnonzero(is_unpredicted).tolist() if scoring.dataset.classes.names else ():
        name = (scoring.dataset.classes.names or [])[label]
        word = name.lower().translate(MARKS)
        if word not in REGION_NAMES and word not in EMPTY_NAMES:
            continue
        meaning, remedy = "marks images without objects", f"Drop it with {option('class_map')}"
        if word in REGION_NAMES:
            meaning, remedy = "marks regions to ignore", f"Give {option('ignore_regions', name)}"
        is_named = np.array([each == name for each in unfiltered.classes.names or ()])
        yield InputWarning(
            PLACEHOLDER_CLASS,
            f"{name!r} in {evidence.gt.origin.source} was scored as a class, with an AP of 0, but "
            f"such a name usually {meaning}. {remedy}."
            + _without(evidence, is_named[unfiltered.objects.label]),
        )


def zero_boxes(evidence: Evidence) -> Warnings:
    """Warn of boxes of zeros, which converters write for an image without objects."""
    table = evidence.gt.table
    if (
        not evidence.geometry.is_box
        or table.boxes[:, 2].all()
        or evidence.gt.origin.has_known_faults
    ):
        return
    is_zero = np.count_nonzero(table.boxes, axis=1) == 0
    if len(rows := np.flatnonzero(is_zero)):
        yield InputWarning(
            "zero-boxes",
            f"{evidence.gt.locate(rows[0])}: the box is all zeros ({len(rows):,} are), and counts "
            "as an object that nothing can match. If it stands for an image without objects, "
            f"remove it.{_without(evidence, is_zero)}",
        )


def frequent_copies(evidence: Evidence) -> Warnings:
    """Warn if a sample shows many objects written twice. A thorough check finds even one."""
    if evidence.thorough:
        return
    table, first = evidence.gt.table, slice(COPIES_SAMPLE)
    columns = [*table.boxes[first].T, table.image[first], table.label[first]]
    keys = np.sort(sum(column * weight for column, weight in zip(columns, MIXERS, strict=True)))
    if np.count_nonzero(keys[1:] == keys[:-1]) > MANY_COPIES * len(keys):
        yield from repeated_objects(evidence)


def _without(evidence: Evidence, is_placeholder: Flags) -> str:
    unfiltered = evidence.unfiltered
    if not len(unfiltered.detections):
        return ""
    objects = unfiltered.objects.take(np.flatnonzero(~is_placeholder))
    scoring = evidence.rescore(replace(unfiltered, objects=objects))
    return f" Without them, {evidence.would_be(scoring)}."
