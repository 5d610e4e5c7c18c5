"""Edits to a dataset before it is scored: ignore rules, suppression and the removal of copies."""

import math
import operator
import re
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from detmap.data import CROWD, DIFFICULT, EXCLUDED, GROUP_OF, IGNORE, Dataset
from detmap.data.columns import group_by
from detmap.geometry import PairFinder, Pairs, Queue, geometry
from detmap.native import Flags, Indices, chunk_ranges, kernel, parallel_map
from detmap.protocols import Protocol
from detmap.run import either_size_option, option
from detmap.utils import InputError, InputWarning, first_few

# ---- Attributes ----------------------------------------------------------------------------------
#
# Look up an attribute of the objects: one from their file, their shape or their flags.

MEASUREMENTS = ("height", "width", "area")
FLAGS = {"iscrowd": CROWD, "difficult": DIFFICULT, "group_of": GROUP_OF, "ignore": IGNORE}
MOST_LISTED = 30


def object_attribute(dataset: Dataset, name: str) -> list[Any]:
    """Give a value for each row of `dataset.objects`: None where the object lacks the attribute."""
    objects, origin = dataset.objects, dataset.object_origin
    if name.casefold() in MEASUREMENTS:
        return _measurement(dataset, name.casefold())
    attributes = origin.attributes()
    for key in (name, *(each for each in attributes if each.casefold() == name.casefold())):
        if key in attributes:
            values = attributes[key]
            return [values[position] for position in objects.positions().tolist()]
    flags = [key for key, flag in FLAGS.items() if objects.flagged(flag).any()]
    if name in flags:
        return objects.flagged(FLAGS[name]).tolist()
    known = list(dict.fromkeys([*MEASUREMENTS, *flags, *attributes]))
    raise InputError(
        f"no object in {origin.source} has the attribute {name!r:.60}. "
        f"They have: {first_few(known, MOST_LISTED, str)}."
    )


def _measurement(dataset: Dataset, name: str) -> list[float]:
    if not dataset.in_pixels:
        raise InputError(
            f"an object's {name} is measured in pixels, but the sizes of the images are unknown. "
            f"Give {either_size_option()}."
        )
    if name == "area":
        return dataset.objects.areas().tolist()
    return dataset.objects.boxes_as("xywh")[:, 2 if name == "width" else 3].tolist()


# ---- Ignore rules --------------------------------------------------------------------------------
#
# The `ignore` option: rules such as `occluded=true` or `height<25`. None is run as code.

ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
RULE = re.compile(r"([^<>=!]+)(?:(<=|>=|!=|==|=|<|>)([^<>=]+))?")
TRUTH_VALUES = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


class IgnoreRule(NamedTuple):
    attribute: str
    comparison: str
    value: float | str


def parse_rule(text: Any) -> IgnoreRule:
    """Parse an ignore rule. An attribute by itself means that it is true."""
    if not isinstance(text, str) or not (parts := RULE.fullmatch(text.strip())):
        raise InputError(
            f"{option('ignore')} takes one attribute, comparison and value, as in occluded=true "
            f"or height<25; got {text!r:.80}. Repeat it for several rules."
        )
    attribute, comparison = parts[1].strip().removeprefix("object."), parts[2] or "="
    value = _comparable((parts[3] or "true").strip().strip("'\""))
    if comparison in ORDERINGS and isinstance(value, str):
        raise InputError(f"{option('ignore', text[:80])}: {comparison} needs a number on its right")
    return IgnoreRule(attribute, comparison, value)


def with_ignored(dataset: Dataset, rules: Any) -> Dataset:
    """Flag the objects that fit any of the rules, which are one text or several."""
    objects = dataset.objects
    for text in rules if isinstance(rules, list | tuple) else [rules]:
        rule = parse_rule(text)
        fits, distinct = _fitting(object_attribute(dataset, rule.attribute), rule)
        objects = objects.with_flag(EXCLUDED, fits)
        if isinstance(rule.value, str) and rule.value not in distinct:
            message = (
                f"{option('ignore', text[:80])}: no object has that value. They have "
                f"{first_few(sorted(map(str, distinct)), 8)}."
            )
            warning = InputWarning("ignore-matches-nothing", message)
            dataset = replace(dataset, notes=(*dataset.notes, warning))
    return replace(dataset, objects=objects)


def _fitting(values: list[Any], rule: IgnoreRule) -> tuple[Flags, set[float | str]]:
    """Flag the values that fit, and give the distinct ones.

    An object without the attribute never fits.
    """
    comparable = [None if value is None else _comparable(value) for value in values]
    distinct = {value for value in comparable if value is not None}
    if rule.comparison in ORDERINGS:
        numbers = [value for value in distinct if not isinstance(value, str)]
        if distinct and not numbers:
            raise InputError(
                f"{option('ignore')}: {rule.comparison} compares numbers, but {rule.attribute} "
                f"has values such as {first_few(sorted(distinct))}"
            )
        fitting: set[Any] = {
            each for each in numbers if ORDERINGS[rule.comparison](each, rule.value)
        }
    else:
        fitting = distinct - {rule.value} if rule.comparison == "!=" else {rule.value}
    return np.array([value in fitting for value in comparable], bool), distinct


def _comparable(value: Any) -> float | str:
    """Make a value comparable.

    Tools write the same thing as true, "True", 1 and "1", so all become one number.
    """
    if isinstance(value, float):
        return value
    text = str(value).strip().casefold()
    try:
        number = float(TRUTH_VALUES.get(text, text))
    except ValueError:
        return text
    return number if math.isfinite(number) and "_" not in text else text


# ---- Suppression ---------------------------------------------------------------------------------


def suppress(dataset: Dataset, overlap: float) -> Dataset:
    """Drop each detection that overlaps a better, surviving one by more than `overlap`.

    The overlap is the geometry's own, except that poses go by their boxes. Of equal scores, the
    first in the input is the better.
    """
    detections = dataset.detections
    iou_type = "bbox" if geometry(dataset.iou_type).is_pose else dataset.iou_type
    plain = Protocol("nms", box_format="xywh" if detections.box_format == "xywh" else "xyxy")
    finder = PairFinder(replace(dataset, objects=detections, iou_type=iou_type), plain)
    best_first = np.argsort(-dataset.scores, kind="stable").astype(np.int32)
    rank = np.empty_like(best_first)
    rank[best_first] = np.arange(len(rank))
    rows, starts = group_by(detections.image, len(dataset.images.ids), best_first)
    queue, survives = finder.queue(rows), np.ones(len(rows), bool)

    def suppress_images(images: tuple[int, int]) -> None:
        part = Queue(*(column[starts[images[0]] : starts[images[1]]] for column in queue))
        for pairs in finder.pairs(part, math.nextafter(overlap, math.inf)):
            _suppress_worse(pairs, rank, survives)

    parallel_map(suppress_images, chunk_ranges(starts), "suppressing")
    return replace(dataset, detections=detections.take(np.flatnonzero(survives)))


@kernel
def _suppress_worse(pairs: Pairs, rank: Indices, survives: Flags) -> None:
    """Suppress the worse detection of each pair, if the better survives.

    Pairs come best detection first, so each one's own fate is known when its turn comes.
    """
    for pair in range(len(pairs.overlap)):
        row, other = pairs.detection[pair], pairs.object[pair]
        if survives[row] and rank[row] < rank[other]:
            survives[other] = False


# ---- Repeated objects ----------------------------------------------------------------------------
#
# Remove objects that are exact copies, as Ultralytics does when it reads labels.


def without_duplicate_objects(dataset: Dataset) -> Dataset:
    """Keep the first of the objects that have the same image, class, box and shape."""
    objects = dataset.objects
    records = np.column_stack([objects.image, objects.label, objects.boxes])
    _, group, counts = np.unique(records, axis=0, return_inverse=True, return_counts=True)
    group, seen, copies = group.reshape(-1), set(), []
    for row in np.flatnonzero(counts[group] > 1).tolist():
        key = (group[row], *(column[row].tobytes() for column in objects.shapes.values()))
        if key in seen:
            copies.append(row)
        seen.add(key)
    if not copies:
        return dataset
    return replace(dataset, objects=objects.take(np.delete(np.arange(len(objects)), copies)))
