"""The figures on groups of images, such as day and night, or of objects, such as the occluded."""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from detmap.analysis import ap_name, overlap_text
from detmap.analysis.at_iou import MatchesAtIou
from detmap.analysis.tags import Attributes, add_record, image_attributes, tagged_attributes
from detmap.analysis.units import VIDEO, video_attribute
from detmap.challenges import challenge_of, require_support
from detmap.data import EXCLUDED, Dataset
from detmap.display import Presentable, Section, long_table, score_text
from detmap.engine import Scoring
from detmap.engine.edits import object_attribute
from detmap.geometry import overlap_name
from detmap.pipeline import score as score_dataset
from detmap.pipeline import select
from detmap.protocols import Protocol
from detmap.run import option
from detmap.utils import InputError, InputWarning, as_list

MAX_SLICES = 200  # of one attribute: each is an evaluation
MAX_ATTRIBUTES = 100
MAX_DISTINCT_NUMBERS = 12  # more are cut into quartiles
NO_VALUE = "(none)"
OF_OBJECTS = "object."  # how the name of an object's attribute begins
NUMBER = re.compile(r"[-+]?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")  # not 007 or 2024_01_15

Groups: TypeAlias = dict[str, list[int]]  # the positions that have each value
Subsets: TypeAlias = dict[str, Callable[[], Dataset]]  # built on demand, one at a time


class Slice(NamedTuple):
    """The figures of some images as if there were no others, or of some objects.

    In a slice of objects, the other objects are ignored, as outside one of COCO's size ranges.
    """

    images: int
    objects: int
    map: float
    precision: float  # these three are pooled over classes, at `Slices.score`
    recall: float
    f: float
    summary: dict[str, float]
    map_at_iou: float  # the mean AP at `Slices.iou` alone


@dataclass(frozen=True, eq=False, repr=False)
class Slices(Presentable):
    """Figures per group of images or objects.

    Attributes
    ----------
    by : dict
        For each attribute, a `Slice` for each of its values, as in `by["lighting"]["night"]`.
    score : float
        The confidence at which every slice's precision, recall and F1 are taken.
    warnings : list of InputWarning
        Tags that name no image.
    """

    _rows_key = "slices"

    protocol: Protocol
    iou: float
    by: dict[str, dict[str, Slice]]
    score: float
    warnings: list[InputWarning]

    def _document(self) -> dict[str, Any]:
        slices = [
            {"attribute": attribute, "value": value, **figures._asdict()}
            for attribute, values in self.by.items()
            for value, figures in values.items()
        ]
        return {"score": self.score, "slices": slices}

    def _sections(self, most_rows: int | None) -> list[Section]:
        sections: list[Section] = [
            f"Slices: {self.protocol.name}'s mAP{self._thresholds}. Precision, recall and F1 are "
            f"at {overlap_text(self)} and confidence {score_text(self.score)}."
        ]
        one_iou = [ap_name(self.iou)] if self._thresholds else []
        for attribute, values in self.by.items():
            header = (attribute, "images", "objects", "mAP", *one_iou, "precision", "recall", "F1")
            rows = [(value, *_cells(each, bool(one_iou))) for value, each in values.items()]
            sections += long_table(header, rows, most_rows)
        if any(attribute.startswith(OF_OBJECTS) for attribute in self.by):
            sections.append(
                "A slice of objects ignores the other objects and the detections that match them. "
                "Every false positive counts in every slice, so recall is the fairer comparison."
            )
        return sections

    @property
    def _thresholds(self) -> str:
        thresholds = self.protocol.iou_thresholds
        if not challenge_of(self.protocol).can_be_narrowed or len(thresholds) == 1:
            return ""
        return f" over {overlap_name(self.protocol)} {min(thresholds):g} to {max(thresholds):g}"


def _cells(figures: Slice, with_one_iou: bool) -> tuple[float, ...]:
    maps = (figures.map, figures.map_at_iou) if with_one_iou else (figures.map,)
    return (figures.images, figures.objects, *maps, figures.precision, figures.recall, figures.f)


def slices(at_iou: MatchesAtIou, by: Any, tags: Any, confidence: float | None) -> Slices:
    found, warnings = subsets(at_iou.dataset, at_iou.protocol, by, tags)
    confidence = at_iou.operating_confidence(confidence)
    figures: dict[str, dict[str, Slice]] = {attribute: {} for attribute in found}
    for attribute, by_value in found.items():
        for value, subset in by_value.items():
            each = _score(subset(), at_iou, confidence, of_objects=attribute.startswith(OF_OBJECTS))
            if each.images:  # or it is of crowds and other objects that never count
                figures[attribute][value] = each
    return Slices(at_iou.protocol, at_iou.iou, figures, confidence, warnings)


def slices_to_make(by: Any, tags: Any, group_by: str | None, dataset: Dataset) -> Any:
    """Give `by`, whose default is every column of the tags but the one that names the units."""
    if by is not None or tags is None or group_by is None:
        return by
    return [name for name in tagged_attributes(dataset.images, tags)[0] if name != group_by]


class SliceFinder:
    """Scores one model's slices by name. `by` and `tags` are those that the caller gave."""

    def __init__(self, scoring: Scoring, by: Any, tags: Any) -> None:
        self._scoring, self._tags = scoring, tags
        self._found: dict[str, Subsets] = {}
        self.warnings: list[InputWarning] = []
        if by != [] and (by is not None or tags is not None):
            self._found, self.warnings = subsets(scoring.dataset, scoring.protocol, by, tags)
        self._asked = [*self._found]

    def values(self, attribute: str | None = None) -> dict[str, list[str]]:
        """Give the values of this attribute, or of each that was asked for."""
        if attribute is not None and attribute not in self._found:
            dataset, protocol = self._scoring.dataset, self._scoring.protocol
            self._found |= subsets(dataset, protocol, [attribute], self._tags)[0]
        return {name: [*self._found[name]] for name in ([attribute] if attribute else self._asked)}

    def scoring(self, attribute: str, value: str) -> Scoring:
        return score_dataset(self._found[attribute][value](), self._scoring.protocol)


def subsets(
    dataset: Dataset, protocol: Protocol, by: Any, tags: Any
) -> tuple[dict[str, Subsets], list[InputWarning]]:
    """Give a maker of the dataset for each value of each attribute of the images or objects."""
    tagged, warnings = ({}, []) if tags is None else tagged_attributes(dataset.images, tags)
    names = _names(by, tagged)
    of_images = [name for name in names if name in tagged or not name.startswith(OF_OBJECTS)]
    groups = _image_groups(dataset, of_images, tagged) if of_images or not names else {}
    found: dict[str, Subsets] = {}
    for name in names:
        if name in groups:
            narrow, members = functools.partial(_only_images, dataset, protocol), groups[name]
        else:
            require_support(protocol, "ignore", option("by", name))
            narrow = functools.partial(_only_objects, dataset)
            members = _object_groups(dataset, name)
        found[name] = {value: functools.partial(narrow, rows) for value, rows in members.items()}
    return found, warnings


def image_groups(
    dataset: Dataset, by: Any, tags: Any
) -> tuple[dict[str, Groups], list[InputWarning]]:
    """Give the positions of the images with each value of each attribute."""
    tagged, warnings = ({}, []) if tags is None else tagged_attributes(dataset.images, tags)
    return _image_groups(dataset, _names(by, tagged), tagged), warnings


def _names(by: Any, tagged: Attributes) -> list[str]:
    """Give the attributes asked for. One that is a column of the tags may hold a comma."""
    names = list(tagged) if by is None else [by] if by in list(tagged) else as_list(by)
    if len(names) > MAX_ATTRIBUTES:
        raise InputError(
            f"there are {len(names):,} attributes, and the limit is {MAX_ATTRIBUTES}. Choose some "
            f"with {option('by')}."
        )
    return list(map(str, names))


def _image_groups(dataset: Dataset, names: list[str], tagged: Attributes) -> dict[str, Groups]:
    images = dataset.images
    known = tagged if names and tagged.keys() >= set(names) else image_attributes(images) | tagged
    if VIDEO in names and VIDEO not in known:
        known |= video_attribute(dataset)
    absent = [name for name in names if name not in known]
    if absent or not names:
        cause = f"no image has the attribute {absent[0]!r}" if absent else "name an attribute"
        others = f"They have: {', '.join(known):.300}" if known else "They have no attributes"
        raise InputError(
            f"{cause}. {others}. Give more in a table with {option('tags')}, or slice by an "
            f"attribute of the objects, as in {OF_OBJECTS}{absent[0] if absent else 'area'}."
        )
    return {name: _groups(name, known[name], len(images.ids)) for name in names}


def _object_groups(dataset: Dataset, name: str) -> Groups:
    """Give the rows of the objects with each value."""
    values = object_attribute(dataset, name.removeprefix(OF_OBJECTS))
    found: Attributes = {}
    for row, value in enumerate(values):
        add_record(found, row, {name: value})
    return _groups(name, found.get(name, {}), len(values))


def _only_images(dataset: Dataset, protocol: Protocol, positions: list[int]) -> Dataset:
    is_member = np.zeros(len(dataset.images.ids), bool)
    is_member[positions] = True
    return select(dataset, protocol, is_member)


def _only_objects(dataset: Dataset, rows: list[int]) -> Dataset:
    objects = dataset.objects
    flags = np.full(len(objects), EXCLUDED, np.uint8)
    flags[rows] = 0
    flags |= 0 if objects.flags is None else objects.flags
    return replace(dataset, objects=replace(objects, flags=flags))


def _groups(attribute: str, values: dict[int, list[Any]], count: int) -> Groups:
    """Give the positions of the images or objects in each slice, in the order of the values."""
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
    if untagged := [position for position in range(count) if position not in values]:
        groups.setdefault(NO_VALUE, []).extend(untagged)
    return groups


def _is_identifier(attribute: str) -> bool:
    """Whether its numbers are ids, such as a camera's, which must not be grouped into ranges."""
    return attribute.lower().replace(".", "_").rpartition("_")[2] in ("id", "ids", VIDEO)


def _text(value: Any) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _as_numbers(texts: list[str]) -> np.ndarray | None:
    if not all(map(NUMBER.fullmatch, texts)):
        return None
    numbers = np.array(texts, float)
    return numbers if np.isfinite(numbers).all() else None


def _quartile_names(numbers: np.ndarray) -> list[str]:
    """Name each number's quarter by its range. Equal numbers stay together."""
    quarter = np.quantile(numbers, [0.25, 0.5, 0.75], method="lower").searchsorted(numbers)
    names = {}
    for each in np.unique(quarter).tolist():
        low, high = numbers[quarter == each].min(), numbers[quarter == each].max()
        names[each] = f"{low:.10g}" if low == high else f"{low:.10g} to {high:.10g}"
    return [names[each] for each in quarter.tolist()]


def _score(dataset: Dataset, overall: MatchesAtIou, confidence: float, of_objects: bool) -> Slice:
    protocol = overall.protocol
    scoring = score_dataset(dataset, protocol)
    at_iou = MatchesAtIou(scoring, overall.iou)
    counts = at_iou.by_class(at_iou.scores >= confidence).total()
    precision, recall, f = (rate.item() for rate in counts.rates())
    images_with_objects = len(np.unique(dataset.objects.image[at_iou.counted]))
    return Slice(
        images=images_with_objects if of_objects else at_iou.image_count,
        objects=int(at_iou.objects.sum()),
        map=scoring.summary.map,
        precision=precision,
        recall=recall,
        f=f,
        summary=scoring.summary.by_name(),
        map_at_iou=at_iou.mean_ap(),
    )
