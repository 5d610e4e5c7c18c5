"""The figures on groups of images, such as day and night."""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from detmap.analysis.at_iou import Counts, MatchesAtIou
from detmap.analysis.base import AnalysisResult, score_text
from detmap.analysis.tags import own_facts, tagged_facts
from detmap.display.terminal import Section, long_table
from detmap.engine.scoring import score as score_dataset
from detmap.engine.selection import select
from detmap.utils.exceptions import InputError, InputWarning
from detmap.utils.validation import as_list

MAX_SLICES = 200  # of one attribute: each is an evaluation
MAX_ATTRIBUTES = 100
MAX_DISTINCT_NUMBERS = 12  # more are cut into quartiles
NO_VALUE = "(none)"
NUMBER = re.compile(r"[-+]?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")  # not 007 or 2024_01_15


class Slice(NamedTuple):
    """The figures of some images, scored as if there were no others."""

    images: int
    objects: int
    map: float
    precision: float  # these three are pooled over classes, at `Slices.score`
    recall: float
    f: float
    summary: dict[str, float]


@dataclass(frozen=True, eq=False, repr=False)
class Slices(AnalysisResult):
    """Figures per group of images.

    Attributes
    ----------
    by : dict
        For each attribute, a `Slice` for each of its values, as in `by["lighting"]["night"]`.
    score : float
        The confidence at which every slice's precision, recall and F1 are taken.
    warnings : list of InputWarning
        Tags that name no image.
    """

    by: dict[str, dict[str, Slice]]
    score: float
    warnings: list[InputWarning]

    def _document(self) -> dict[str, Any]:
        slices = [
            {"attribute": attribute, "value": value, **figures._asdict()}
            for attribute, values in self.by.items()
            for value, figures in values.items()
        ]
        return {"score": self.score, "slices": slices, "warnings": self.warnings}

    def _sections(self, most_rows: int | None) -> list[Section]:
        sections: list[Section] = [
            f"Slices: {self.protocol.name}'s mAP, and the rates at confidence "
            f"{score_text(self.score)} and {self._overlap}."
        ]
        for attribute, values in self.by.items():
            header = (attribute, "images", "objects", "mAP", "precision", "recall", "F1")
            rows = [(value, *figures[:-1]) for value, figures in values.items()]
            sections += long_table(header, rows, most_rows)
        return sections


def slices(at_iou: MatchesAtIou, by: Any, tags: Any, score: float | None) -> Slices:
    images = at_iou.dataset.images
    facts, warnings = ({}, []) if tags is None else tagged_facts(images, tags)
    attributes = list(facts) if by is None else [by] if by in list(facts) else as_list(by)
    if not attributes or not facts.keys() >= set(attributes):
        facts = own_facts(images) | facts
    absent = [attribute for attribute in attributes if attribute not in facts]
    if absent or not attributes:
        cause = f"no image has the attribute {absent[0]!r}" if absent else "name an attribute"
        raise InputError(
            f"{cause}. The images have: {', '.join(facts) or 'none':.300}. "
            "Others can come from a table of tags."
        )
    if len(attributes) > MAX_ATTRIBUTES:
        raise InputError(
            f"there are {len(attributes):,} attributes, and the limit is {MAX_ATTRIBUTES}. "
            "Choose some with --by."
        )
    groups = {each: _groups(each, facts[each], at_iou.image_count) for each in attributes}
    score = at_iou.operating_score(score)
    per_image = at_iou.by_image(at_iou.scores >= score)
    figures = {
        attribute: {value: _score(at_iou, per_image, members) for value, members in group.items()}
        for attribute, group in groups.items()
    }
    return Slices(at_iou.protocol, at_iou.iou, figures, score, warnings)


def _groups(attribute: str, values: dict[int, list[Any]], images: int) -> dict[str, list[int]]:
    """The positions of the images in each slice, in the order of the values."""
    positions = [position for position, own in values.items() for _ in own]
    texts = [_text(value) for own in values.values() for value in own]
    order: Any = texts
    if (numbers := _as_numbers(texts)) is not None:
        order = numbers.tolist()
        if len(set(order)) > MAX_DISTINCT_NUMBERS and not _is_identifier(attribute):
            texts = _quartile_names(numbers)
    groups: dict[str, list[int]] = {}
    for _, text, position in sorted(zip(order, texts, positions, strict=True)):
        groups.setdefault(text, []).append(position)
    if len(groups) > MAX_SLICES:
        raise InputError(
            f"{attribute!r} has {len(groups):,} different values, and the limit is {MAX_SLICES} "
            "slices. Choose another attribute, or group the values in a table of tags."
        )
    if untagged := [position for position in range(images) if position not in values]:
        groups.setdefault(NO_VALUE, []).extend(untagged)
    return groups


def _is_identifier(attribute: str) -> bool:
    """Whether its numbers are ids, such as a camera's, which must not be grouped into ranges."""
    return attribute.lower().replace(".", "_").rpartition("_")[2] in ("id", "ids")


def _text(value: Any) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _as_numbers(texts: list[str]) -> np.ndarray | None:
    if not all(map(NUMBER.fullmatch, texts)):
        return None
    numbers = np.array(texts, float)
    return numbers if np.isfinite(numbers).all() else None


def _quartile_names(numbers: np.ndarray) -> list[str]:
    """For each number, the range of its quarter. Equal numbers stay together."""
    quarter = np.quantile(numbers, [0.25, 0.5, 0.75], method="lower").searchsorted(numbers)
    names = {}
    for each in np.unique(quarter).tolist():
        low, high = numbers[quarter == each].min(), numbers[quarter == each].max()
        names[each] = f"{low:.10g}" if low == high else f"{low:.10g} to {high:.10g}"
    return [names[each] for each in quarter.tolist()]


def _score(at_iou: MatchesAtIou, per_image: Counts, members: list[int]) -> Slice:
    is_member = np.zeros(at_iou.image_count, bool)
    is_member[members] = True
    protocol = at_iou.protocol
    summary = score_dataset(select(at_iou.dataset, protocol, is_member), protocol).summary
    counts = Counts(*(column[is_member] for column in per_image)).total()
    precision, recall, f = (rate.item() for rate in counts.rates())
    figures = {each.name: each.value for each in summary.metric_values}
    objects = (counts.tp + counts.fn).item()
    return Slice(int(is_member.sum()), objects, summary.map, precision, recall, f, figures)
