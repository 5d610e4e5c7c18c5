"""Is B really better than A? A paired bootstrap over images."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from detmap.analysis.bootstrap import Bootstrap, Interval, observed
from detmap.data.tables import Id
from detmap.display import terminal
from detmap.display.overview import overlap_name
from detmap.display.printable import Printable
from detmap.engine.ranking import CurveSpec
from detmap.engine.scoring import Scoring
from detmap.protocols import Protocol
from detmap.utils.exceptions import InputError, InputWarning
from detmap.utils.output import JSON_FORMAT_VERSION, jsonable
from detmap.utils.rates import encloses, sweep

Enclosing = Literal["a", "b", "equal", "neither"]
PrecisionRecall = tuple[np.ndarray, np.ndarray]

ENCLOSURES = {
    "a": "A's mean precision-recall curve encloses B's",
    "b": "B's mean precision-recall curve encloses A's",
    "equal": "the mean precision-recall curves are the same",
    "neither": "the mean precision-recall curves cross, so neither is better at every recall",
}
CLASS_HEADER = ("class", "A", "B", "B - A", "low", "high", "B is", "outer curve")
MARKDOWN_MARKS = re.compile(r"([!-/:-@\[-`{-~])")


class Contrast(NamedTuple):
    """Both models' figures, B's minus A's, and whose precision-recall curve encloses the other."""

    a: Interval
    b: Interval
    difference: Interval
    encloses: Enclosing

    @property
    def verdict(self) -> Literal["better", "worse", "unclear"]:
        """What can be said of B: "unclear" when the difference's interval includes zero."""
        low, high = self.difference[1:]
        return "better" if low > 0 else "worse" if high < 0 else "unclear"


@dataclass(frozen=True, repr=False)
class Comparison(Printable):
    """Two models on one ground truth. `per_class` has the classes with an object."""

    overall: Contrast
    per_class: dict[str, Contrast]
    protocol: Protocol
    bootstrap: Bootstrap
    warnings: list[InputWarning]

    @property
    def a(self) -> Interval:
        return self.overall.a

    @property
    def b(self) -> Interval:
        return self.overall.b

    @property
    def difference(self) -> Interval:
        """B's mAP minus A's."""
        return self.overall.difference

    def to_dict(self) -> dict[str, Any]:
        def members(contrast: Contrast) -> dict[str, Any]:
            intervals = {key: getattr(contrast, key)._asdict() for key in ("a", "b", "difference")}
            return intervals | {"verdict": contrast.verdict, "encloses": contrast.encloses}

        return jsonable(
            {
                "format_version": JSON_FORMAT_VERSION,
                "protocol": self.protocol.name,
                "iou_type": self.protocol.iou_type,
                **self.bootstrap._asdict(),
                **members(self.overall),
                "per_class": [{"name": name, **members(c)} for name, c in self.per_class.items()],
                "warnings": self.warnings,
            }
        )

    def to_markdown(self) -> str:
        """The printout, for a pull request."""

        def line(values: Sequence[Any], is_name: bool = False) -> str:
            first, *rest = map(terminal.cell, values)
            first = MARKDOWN_MARKS.sub(r"\\\1", first) if is_name else first
            return f"| {' | '.join([first, *rest])} |"

        blocks = []
        for section in self._sections(most_rows=None):
            if not isinstance(section, terminal.TextTable):
                blocks.append(str(section))
                continue
            rule = line(["---", *["--:"] * (len(section.header) - 1)])
            rows = [line(row, is_name=section.header[0] == "class") for row in section.rows]
            blocks.append("\n".join([line(section.header), rule, *rows]))
        return "\n\n".join(blocks)

    def _sections(self, most_rows: int | None) -> list[terminal.Section]:
        overall, protocol = self.overall, self.protocol
        conclusion = {
            "better": "B is better than A.",
            "worse": "B is worse than A.",
            "unclear": "These images do not show that either model is better.",
        }[overall.verdict]
        iou = protocol.iou_thresholds[protocol.operating_threshold]
        models = [("A", *overall.a), ("B", *overall.b), ("B - A", *_signed(overall.difference))]
        by_change = sorted(self.per_class.items(), key=lambda item: -item[1].difference.value)
        classes = [
            (name, a.value, b.value, *_signed(difference), contrast.verdict, _outer(outer))
            for name, contrast in by_change
            for a, b, difference, outer in [contrast]
        ]
        return [
            f"{conclusion} At {overlap_name(protocol)} {iou:g}, {ENCLOSURES[overall.encloses]}.",
            terminal.TextTable(("model", "mAP", "low", "high"), models),
            *terminal.long_table(CLASS_HEADER, classes, most_rows),
            f"{protocol.name}, {protocol.iou_type}. {self.bootstrap.describe()}, paired. "
            "Among many classes, a few will look better or worse by chance.",
        ]


def _signed(interval: Interval) -> list[str | None]:
    return [None if np.isnan(value) else f"{value:+.3f}" for value in interval]


def _outer(enclosing: Enclosing) -> str:
    return enclosing.upper() if enclosing in ("a", "b") else enclosing


def require_comparable(a: Scoring, b: Scoring) -> None:
    if a.protocol != b.protocol:
        raise InputError("the two results follow different rules. Evaluate both with the same.")
    if _labelled_areas(a) != _labelled_areas(b):
        raise InputError(
            "the two results have different ground truth. Evaluate both on the same images, "
            "with the same ids or else in the same order."
        )


def _labelled_areas(scoring: Scoring) -> dict[Id, float]:
    """Each image's total area of objects, which does not depend on their order."""
    objects, ids = scoring.dataset.objects, scoring.dataset.images.ids
    areas = np.nan_to_num(objects.areas())
    rising = np.argsort(areas)
    totals = np.bincount(objects.image[rising], areas[rising], len(ids))
    return {image: total for image, total in zip(ids, totals.tolist(), strict=True) if total}


def joint_warnings(a: list[InputWarning], b: list[InputWarning]) -> list[InputWarning]:
    """Those of both models once, then each model's own under its letter."""
    return [warning for warning in a if warning in b] + [
        InputWarning(warning.code, f"{model}: {warning.message}")
        for model, own, other in (("A", a, b), ("B", b, a))
        for warning in own
        if warning not in other
    ]


def compare_scorings(
    a: Scoring, b: Scoring, bootstrap: Bootstrap, warnings: Sequence[InputWarning] = ()
) -> Comparison:
    (names, values_a), (names_b, values_b) = observed(a), observed(b)
    if names != names_b:
        raise InputError(
            "A and B were joined to the ground truth's classes differently. "
            "Give both in one format, with the same class ids or names."
        )
    draws_a, draws_b = bootstrap.draw([a, b])
    of_a, of_b = bootstrap.intervals(values_a, draws_a), bootstrap.intervals(values_b, draws_b)
    differences = bootstrap.intervals(values_b - values_a, np.subtract(draws_b, draws_a, draws_b))
    del draws_a, draws_b  # with many classes, they are most of the memory
    enclosures = map(_enclosing, _curves(a), _curves(b))
    overall, *per_class = map(Contrast, of_a, of_b, differences, enclosures)
    by_name = dict(zip(names, per_class, strict=True))
    return Comparison(overall, by_name, a.protocol, bootstrap, list(warnings))


def _curves(scoring: Scoring) -> Iterator[PrecisionRecall]:
    """(recall, precision): the mean of the interpolated curves, then each class's exact one."""
    protocol, ranking = scoring.protocol, scoring.ranking
    threshold, cap = protocol.operating_threshold, protocol.cap_of(protocol.headline)
    sampled = ranking.narrowed([threshold]).curves([CurveSpec(0, cap)])[0].precision[0]
    yield np.array(protocol.recall_levels), sampled.sum(axis=1) / max(sampled.shape[1], 1)
    starts, rows, is_tp = ranking.tp_fp(threshold, cap=cap)
    for label in np.flatnonzero(ranking.objects[0]):
        span = slice(starts[label], starts[label + 1])
        exact = sweep(ranking.scores[rows[span]], is_tp[span], ranking.objects[0, label])
        yield exact.recall, exact.precision


def _enclosing(a: PrecisionRecall, b: PrecisionRecall) -> Enclosing:
    if encloses(a, b):
        return "equal" if encloses(b, a) else "a"
    return "b" if encloses(b, a) else "neither"
