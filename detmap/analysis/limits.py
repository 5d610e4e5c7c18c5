"""Limits on figures, such as `AP=0.4,car.AP50=0.6`, which the gates read and test."""

import functools
import math
import re
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from detmap.engine import Scoring
from detmap.pipeline import score, select
from detmap.run import option
from detmap.utils import InputError, did_you_mean

if TYPE_CHECKING:
    from detmap.analysis.slices import SliceFinder


# ---- Reading limits ------------------------------------------------------------------------------

ERROR_COUNTS = ("idsw", "frag", "ml", "clr_fp", "clr_fn", "idfp", "idfn")  # of a tracker
OTHER_COUNTS = ("matched", "mt", "pt", "clr_tp", "idtp", "ids", "dets")
MISS_RATES = {"mr_reasonable", "mr_reasonable_small", "mr_heavy", "mr_all"}  # of CityPersons
# These are not all fractions: they count false positives, metres, radians or metres a second.
LOWER_IS_BETTER = frozenset(
    {"fppi", "mr", "olrp", *(f"{mean}a{kind}e" for mean in ("", "m") for kind in "tsova")}
    | MISS_RATES
    | {"only_a", "only_b", "mlr", "fp_per_frame", *ERROR_COUNTS}
)


class Limit(NamedTuple):
    name: str  # a figure, after any class or slice and a dot
    value: float


def is_lower_better(name: str) -> bool:
    return name.rpartition(".")[2].lower() in LOWER_IS_BETTER


def parse_limits(given: Any, keyword: str, headline: str = "AP") -> list[Limit]:
    """Take a number for the headline, text as on the command line, a dict or a list."""
    if isinstance(given, list | tuple):
        return [limit for each in given for limit in parse_limits(each, keyword, headline)]
    if isinstance(given, Mapping):
        entries = list(given.items())
    else:  # a class's name may hold a comma
        entries = [each.rpartition("=")[::2] for each in _split(str(given))]
    limits = []
    for name, number in entries:
        limit = Limit(str(name).strip() or headline, _number(number))
        is_count = (
            is_lower_better(limit.name) or limit.name.rpartition(".")[2].lower() in OTHER_COUNTS
        )
        if not 0 <= limit.value <= (1e9 if is_count else 1):
            entry = f"{name}={number}".removeprefix("=")
            raise InputError(
                f"{option(keyword)} must be from 0 to 1, alone or after a name, as in "
                f"{headline}=0.4; got {entry!r:.80}"
            )
        limits.append(limit)
    return limits


def _split(text: str) -> list[str]:
    """Split at each comma that follows a limit's number."""
    entries: list[str] = []
    for part in text.split(","):
        if entries and math.isnan(_number(entries[-1].rpartition("=")[2])):
            part = f"{entries.pop()},{part}"
        entries.append(part)
    return entries


def _number(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


# ---- Finding figures -----------------------------------------------------------------------------
#
# Find the figures that a gate names: overall, of a class as `car.AP`, or of a slice.

EVERY = "*"
OTHER_NAMES = {  # as other tools write them, without punctuation
    **dict.fromkeys(("map50", "map05", "map5", "map_50", "ap05"), ("AP50",)),
    **dict.fromkeys(("map75", "map075", "map_75"), ("AP75",)),
    **dict.fromkeys(("map5095", "map05095", "map595", "ap5095"), ("AP",)),
}
Value = TypeVar("Value")
# The values of one attribute, or for None those of each attribute that the caller slices by.
SliceValues = Callable[[str | None], Mapping[str, Collection[str]]]


class Subject(NamedTuple):
    """One figure that a limit applies to."""

    name: str
    figure: str
    class_name: str | None = None
    slice: tuple[str, str] | None = None  # an attribute and its value


def find_subjects(
    name: str,
    keyword: str,
    figures: Collection[str],
    objects: Mapping[str, int],
    slices: SliceValues,
) -> list[Subject]:
    """Expand a limit's name. `objects` counts each class's, and `figures` are the overall ones."""
    if "." not in name or name.lower() in map(str.lower, figures) or re.match(r"m?AP@", name):
        return [Subject(name, name)]
    # Both a class's name and a figure's may hold dots.
    for dot in [at for at, letter in enumerate(name) if letter == "."][::-1]:
        scope, figure = name[:dot], name[dot + 1 :]
        if scope in objects or scope == EVERY:
            names = [scope] if scope in objects else [each for each in objects if objects[each]]
            return [Subject(f"{each}.{figure}", figure, class_name=each) for each in names]
        attribute, is_stated, value = scope.partition("=")
        if found := [
            Subject(f"{key}={each}.{figure}", figure, slice=(key, each))
            for key, values in slices(attribute if is_stated else None).items()
            for each in values
            if (value in (each, EVERY) if is_stated else each == scope)
        ]:
            return found
    raise InputError(
        f"{option(keyword)}: no class {name.rpartition('.')[0]!r:.80} was scored, nor such a "
        f"slice. The first classes are: {', '.join(list(objects)[:10])}. A slice is named as in "
        "lighting=night.AP."
    )


def figures_of(scoring: Scoring, class_name: str | None = None) -> dict[str, float]:
    """Give the protocol's figures by name, for all classes or for one alone."""
    summary = scoring.summary
    if class_name is None:
        return {"AP": summary.map, "mAP": summary.map, **summary.by_name()}
    dataset, protocol = scoring.dataset, scoring.protocol
    is_class = np.array(dataset.classes.display_names()) == class_name
    alone = score(select(dataset, protocol, classes=is_class), protocol).summary
    row = summary.class_rows(scoring.counts())[class_name]
    return {**alone.by_name(), "mAP": row["AP"], **row}


def look_up(name: str, figures: Mapping[str, Value], keyword: str, hint: str = "") -> Value:
    """Find a figure whatever its case."""
    by_lower_case = {key.lower(): each for key, each in figures.items()}
    if name.lower() not in by_lower_case:
        hint = did_you_mean(re.sub(r"[^a-z0-9_]", "", name.lower()), figures, OTHER_NAMES) or hint
        raise InputError(
            f"{option(keyword)}: there is no figure {name!r:.60}; choose from "
            f"{', '.join(figures)}.{hint}"
        )
    return by_lower_case[name.lower()]


# ---- Bounds on one model -------------------------------------------------------------------------
#
# `--fail-under` and `--fail-over`: the least or the greatest value of a figure.

UNDER, OVER = "fail_under", "fail_over"
RATES = ("precision", "recall", "f", "fppi")


class Bound(NamedTuple):
    name: str
    limit: float
    keyword: str


class BoundCheck(NamedTuple):
    bound: Bound
    value: float

    @property
    def passed(self) -> bool:
        limit = self.bound.limit
        return self.value >= limit if self.bound.keyword == UNDER else self.value <= limit

    def __str__(self) -> str:
        name, limit, keyword = self.bound
        value = "undefined" if math.isnan(self.value) else f"{self.value:.6g}"
        return (
            f"{name} is {value}, and must be at {'least' if keyword == UNDER else 'most'} {limit:g}"
        )


def parse_bounds(fail_under: Any, fail_over: Any, headline: str = "AP") -> list[Bound]:
    """Read both options. A least miss rate is refused, since it would pass only worse models."""
    given = {UNDER: fail_under, OVER: fail_over}
    bounds = [
        Bound(*limit, key) for key in given for limit in parse_limits(given[key], key, headline)
    ]
    for name, limit, keyword in bounds:
        if keyword == UNDER and name.rpartition(".")[2].lower() in MISS_RATES:
            raise InputError(
                f"{name} is a miss rate, so lower is better. In place of {option(UNDER)}, give "
                f"{option(OVER, f'{name}={limit:g}')}."
            )
    return bounds


class FigureFinder:
    """Looks up the figures of one model, and of the `analyses` that were asked for by name.

    A result from a cluster has no `scoring`, and so has fewer figures.
    """

    def __init__(
        self,
        overall: Mapping[str, float],
        per_class: Mapping[str, Mapping[str, Any]],
        scoring: Scoring | None,
        analyses: Mapping[str, Any],
        tags: Any,
    ) -> None:
        self._overall, self._per_class, self._scoring = dict(overall), per_class, scoring
        self._analyses, self._tags = analyses, tags

    def check(self, bound: Bound) -> list[BoundCheck]:

        hint = (
            f" There are also fppi, precision, recall and f with {option('thresholds')}, and FROC "
            f"with {option('froc', True)}."
        )
        objects = {name: row["objects"] for name, row in self._per_class.items()}
        subjects = find_subjects(
            bound.name, bound.keyword, self._overall, objects, self._slice_values
        )
        return [
            BoundCheck(
                bound._replace(name=each.name),
                look_up(each.figure, self._figures(each), bound.keyword, hint),
            )
            for each in subjects
        ]

    @functools.cached_property
    def _slices(self) -> "SliceFinder":
        from detmap.analysis.slices import SliceFinder

        if self._scoring is None:
            raise InputError(
                f"a slice needs every detection in one process: leave out {option('scheduler')}"
            )
        asked = [*self._analyses["slices"].by] if "slices" in self._analyses else []
        return SliceFinder(self._scoring, asked, self._tags)

    def _slice_values(self, attribute: str | None) -> dict[str, list[str]]:
        is_unasked = attribute is None and "slices" not in self._analyses
        return {} if is_unasked else self._slices.values(attribute)

    def _figures(self, subject: Subject) -> dict[str, float]:

        name = subject.class_name
        if self._scoring is None:
            row = name and self._per_class[name]
            return {"mAP": row["AP"], **row} if row else self._overall
        scoring = self._slices.scoring(*subject.slice) if subject.slice else self._scoring
        figures = figures_of(scoring, name)
        if subject.figure.lower() in RATES:
            figures |= self._rates(scoring, name)
        if subject.slice is None and (froc := self._analyses.get("froc")):
            figures["FROC"] = froc.per_class[name] if name else froc.mean_sensitivity
        if subject.slice is None and (lrp := self._analyses.get("lrp")):
            figures["oLRP"] = getattr(lrp.per_class.get(name) if name else lrp, "olrp", math.nan)
        return figures

    def _rates(self, scoring: Scoring, name: str | None) -> dict[str, float]:
        """Give the rates at the saved thresholds. Without any, `fppi` counts every detection."""
        from detmap.analysis.at_iou import MatchesAtIou
        from detmap.analysis.thresholds import apply_thresholds

        if (thresholds := self._analyses.get("thresholds")) is None:
            at_iou = MatchesAtIou(scoring)
            is_false = ~at_iou.is_tp
            if name is not None:
                is_false &= at_iou.label == at_iou.class_names.index(name)
            return {"fppi": is_false.sum() / max(at_iou.image_count, 1)}
        if self._scoring is not None and scoring is not self._scoring:
            thresholds = apply_thresholds(scoring, thresholds, 1.0, thresholds.iou)
        point = thresholds.overall if name is None else thresholds.per_class[name]
        return {rate: getattr(point, rate) for rate in RATES}
