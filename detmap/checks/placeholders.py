"""Rows of the ground truth that stand for no object of their own, and are scored as if they did."""

from dataclasses import replace

import numpy as np

from detmap.checks.evidence import Evidence, Warnings
from detmap.checks.labels import repeated_objects
from detmap.native import Flags
from detmap.utils.exceptions import InputWarning

REGION_NAMES = {"dontcare", "donotcare", "ignore", "ignored", "ignoredregion", "ignoredregions"}
EMPTY_NAMES = {"nofinding", "nofindings", "noobject", "noobjects", "background", "null", "none"}
COPIES_SAMPLE = 10_000  # the first rows, since a copy lies near its original
MANY_COPIES = 0.01  # as a share of the objects
MIXERS = np.sqrt([2, 3, 5, 7, 11, 13])  # weights under which different rows have different sums
MARKS = str.maketrans("", "", " _-'")


def placeholder_classes(evidence: Evidence) -> Warnings:
    """A class such as DontCare, which no model predicts, adds an AP of 0 to the mean."""
    scoring, unfiltered = evidence.scoring, evidence.unfiltered
    is_unpredicted = (scoring.ranking.objects[0] > 0) & (scoring.ranking.detections == 0)
    for label in np.flatnonzero(is_unpredicted).tolist() if scoring.dataset.classes.names else ():
        name = (scoring.dataset.classes.names or [])[label]
        word = name.lower().translate(MARKS)
        if word not in REGION_NAMES and word not in EMPTY_NAMES:
            continue
        meaning, remedy = "marks images without objects", "Drop it with --class-map"
        if word in REGION_NAMES:
            meaning, remedy = "marks regions to ignore", f"Give --ignore-regions {name!r}"
        is_named = np.array([each == name for each in unfiltered.classes.names or ()])
        yield InputWarning(
            "placeholder-class",
            f"{name!r} in {evidence.gt.origin.source} was scored as a class, with an AP of 0, but "
            f"such a name usually {meaning}. {remedy}."
            + _without(evidence, is_named[unfiltered.objects.label]),
        )


def zero_boxes(evidence: Evidence) -> Warnings:
    """Converters write a box of zeros for an image without objects."""
    table = evidence.gt.table
    if not evidence.geometry.is_box or table.boxes[:, 2].all():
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
    """A quick look for objects that are written twice. A thorough check finds even one."""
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
