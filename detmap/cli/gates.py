"""`--fail-under` and `--fail-over`: the least or the greatest value of a figure."""

import argparse
import functools
import math
from typing import TYPE_CHECKING, Any, NamedTuple

from detmap.utils import InputError
from detmap.utils.limits import parse_limits

if TYPE_CHECKING:
    from detmap.analysis.figures import Subject
    from detmap.analysis.slices import SliceFinder
    from detmap.api.result import BaseResult
    from detmap.engine import Evaluation, Scoring

UNDER, OVER = "--fail-under", "--fail-over"
RATES = ("precision", "recall", "f", "fppi")
HINT = " There are also fppi, precision, recall and f with --thresholds, and FROC with --froc."


class Bound(NamedTuple):
    name: str
    limit: float
    flag: str


class Outcome(NamedTuple):
    bound: Bound
    value: float

    @property
    def passed(self) -> bool:
        limit = self.bound.limit
        return self.value >= limit if self.bound.flag == UNDER else self.value <= limit

    def __str__(self) -> str:
        name, limit, flag = self.bound
        value = "undefined" if math.isnan(self.value) else f"{self.value:.6g}"
        return f"{name} is {value}, and must be at {'least' if flag == UNDER else 'most'} {limit:g}"


def parse_bounds(args: argparse.Namespace) -> list[Bound]:
    given = ((UNDER, args.fail_under), (OVER, args.fail_over))
    return [Bound(*limit, flag) for flag, texts in given for limit in parse_limits(texts, flag)]


class Gates:
    """Looks up figures in a result. One from a cluster has no `evaluation`, and so has fewer."""

    def __init__(
        self,
        args: argparse.Namespace,
        result: "BaseResult",
        evaluation: "Evaluation | None",
        additions: dict[str, Any],
    ) -> None:
        self._args, self._result, self._evaluation = args, result, evaluation
        self._additions = additions
        self._overall = {"AP": result.map, "mAP": result.map, **result.summary}

    def check(self, bound: Bound) -> list[Outcome]:
        from detmap.analysis.figures import find_subjects, look_up

        objects = {name: row["objects"] for name, row in self._result.per_class.items()}
        subjects = find_subjects(bound.name, bound.flag, self._overall, objects, self._slice_values)
        return [
            Outcome(
                bound._replace(name=each.name),
                look_up(each.figure, self._figures(each), bound.flag, HINT),
            )
            for each in subjects
        ]

    @functools.cached_property
    def _slices(self) -> "SliceFinder":
        from detmap.analysis.slices import SliceFinder

        if self._evaluation is None:
            raise InputError("a slice needs every detection in one process: leave out --scheduler")
        asked = [*self._additions["slices"].by] if "slices" in self._additions else []
        return SliceFinder(self._evaluation.scoring, asked, self._args.tags)

    def _slice_values(self, attribute: str | None) -> dict[str, list[str]]:
        is_unasked = attribute is None and "slices" not in self._additions
        return {} if is_unasked else self._slices.values(attribute)

    def _figures(self, subject: "Subject") -> dict[str, float]:
        from detmap.analysis.figures import figures_of

        name = subject.class_name
        if self._evaluation is None:
            row = name and self._result.per_class[name]
            return {"mAP": row["AP"], **row} if row else self._overall
        scoring = (
            self._slices.scoring(*subject.slice) if subject.slice else self._evaluation.scoring
        )
        figures = figures_of(scoring, name)
        if subject.figure.lower() in RATES:
            figures |= self._rates(scoring, name)
        if subject.slice is None and (froc := self._additions.get("froc")):
            figures["FROC"] = froc.per_class[name] if name else froc.mean_sensitivity
        if subject.slice is None and (lrp := self._additions.get("lrp")):
            figures["oLRP"] = getattr(lrp.per_class.get(name) if name else lrp, "olrp", math.nan)
        return figures

    def _rates(self, scoring: "Scoring", name: str | None) -> dict[str, float]:
        """The rates at the saved thresholds. Without any, `fppi` counts every detection."""
        from detmap.analysis.at_iou import MatchesAtIou
        from detmap.analysis.thresholds import apply_thresholds

        if (thresholds := self._additions.get("thresholds")) is None:
            at_iou = MatchesAtIou(scoring)
            is_false = ~at_iou.is_tp
            if name is not None:
                is_false &= at_iou.label == at_iou.class_names.index(name)
            return {"fppi": is_false.sum() / max(at_iou.image_count, 1)}
        if self._evaluation is not None and scoring is not self._evaluation.scoring:
            thresholds = apply_thresholds(scoring, thresholds, 1.0, thresholds.iou)
        point = thresholds.overall if name is None else thresholds.per_class[name]
        return {rate: getattr(point, rate) for rate in RATES}
