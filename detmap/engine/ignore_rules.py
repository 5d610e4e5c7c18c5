"""The `ignore` option: rules such as `occluded=true` or `height<25`. None is run as code."""

import math
import operator
import re
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from detmap.data import EXCLUDED, Dataset
from detmap.engine.attributes import object_attribute
from detmap.native import Flags
from detmap.utils import InputError, InputWarning, first_few

ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
RULE = re.compile(r"([^<>=!]+)(?:(<=|>=|!=|==|=|<|>)([^<>=]+))?")
TRUTH_VALUES = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


class Rule(NamedTuple):
    attribute: str
    comparison: str
    value: float | str


def parse_rule(text: Any) -> Rule:
    """An attribute by itself means that it is true."""
    if not isinstance(text, str) or not (parts := RULE.fullmatch(text.strip())):
        raise InputError(
            f"--ignore takes one attribute, comparison and value, as in occluded=true or "
            f"height<25; got {text!r:.80}. Repeat it for several rules."
        )
    attribute, comparison = parts[1].strip().removeprefix("object."), parts[2] or "="
    value = _comparable((parts[3] or "true").strip().strip("'\""))
    if comparison in ORDERINGS and isinstance(value, str):
        raise InputError(f"--ignore {text!r:.80}: {comparison} needs a number on its right")
    return Rule(attribute, comparison, value)


def with_ignored(dataset: Dataset, rules: Any) -> Dataset:
    """Flag the objects that fit any of the rules, which are one text or several."""
    objects = dataset.objects
    for text in rules if isinstance(rules, list | tuple) else [rules]:
        rule = parse_rule(text)
        fits, distinct = _fitting(object_attribute(dataset, rule.attribute), rule)
        objects = objects.with_flag(EXCLUDED, fits)
        if isinstance(rule.value, str) and rule.value not in distinct:
            message = (
                f"--ignore {text!r:.80}: no object has that value. They have "
                f"{first_few(sorted(map(str, distinct)), 8)}."
            )
            warning = InputWarning("ignore-matches-nothing", message)
            dataset = replace(dataset, notes=(*dataset.notes, warning))
    return replace(dataset, objects=objects)


def _fitting(values: list[Any], rule: Rule) -> tuple[Flags, set[float | str]]:
    """Which values fit, and the distinct ones. An object without the attribute never fits."""
    comparable = [None if value is None else _comparable(value) for value in values]
    distinct = {value for value in comparable if value is not None}
    if rule.comparison in ORDERINGS:
        numbers = [value for value in distinct if not isinstance(value, str)]
        if distinct and not numbers:
            raise InputError(
                f"--ignore: {rule.comparison} compares numbers, but {rule.attribute} has values "
                f"such as {first_few(sorted(distinct))}"
            )
        fitting: set[Any] = {
            each for each in numbers if ORDERINGS[rule.comparison](each, rule.value)
        }
    else:
        fitting = distinct - {rule.value} if rule.comparison == "!=" else {rule.value}
    return np.array([value in fitting for value in comparable], bool), distinct


def _comparable(value: Any) -> float | str:
    """Tools write the same thing as true, "True", 1 and "1", so all become one number."""
    if isinstance(value, float):
        return value
    text = str(value).strip().casefold()
    try:
        number = float(TRUTH_VALUES.get(text, text))
    except ValueError:
        return text
    return number if math.isfinite(number) and "_" not in text else text
