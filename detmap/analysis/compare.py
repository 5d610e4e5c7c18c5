"""Is B really better than A? Both are scored on the same resamples of the images."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from detmap.analysis import rare_classes
from detmap.analysis.comparable import require_comparable as require_comparable
from detmap.analysis.contrast import Contrast, contrast_json, find_contrasts, signed
from detmap.analysis.evaluation import Evaluation
from detmap.analysis.intervals import Bootstrap, Interval, checked, class_names
from detmap.display.markdown import markdown, warning_sections
from detmap.display.overview import pluralize, threshold_text
from detmap.display.printable import Printable
from detmap.display.terminal import Section, TextTable, long_table
from detmap.engine.edits import classes_on_both_sides
from detmap.engine.scoring import Scoring, score
from detmap.native import use_threads
from detmap.protocols import Protocol, require_support, supports
from detmap.utils.exceptions import InputError, InputWarning
from detmap.utils.output import JSON_FORMAT_VERSION, jsonable
from detmap.utils.validation import first_few, fraction

if TYPE_CHECKING:
    from detmap.analysis.changes import Changes

CONCLUSIONS = {
    "better": "B is better than A",
    "worse": "B is worse than A",
    "unclear": "these images do not show that either model is better",
}
MEAN_CURVES = {
    "a": "A's mean precision-recall curve is above B's",
    "b": "B's mean precision-recall curve is above A's",
    "equal": "the mean precision-recall curves are the same",
    "neither": "the mean precision-recall curves cross, so neither is better at every recall",
}
CLASS_CURVES = {"a": "A above", "b": "B above", "equal": "same", "neither": "cross"}
COLUMNS = ("images", "A", "B", "B - A", "low", "high", "B is")
MOST_NAMES = 20


@dataclass(frozen=True, repr=False)
class Comparison(Printable):
    """Two models on one ground truth. docs/compare.md has the method.

    Attributes
    ----------
    overall : Contrast
        The mAPs. `a`, `b` and `difference` are its intervals.
    per_class : dict of str to Contrast
        The classes that have objects. A rare one, in fewer than 10 images, has NaN bounds.
    unpredicted_classes : dict of str to list of str
        Under "a" and "b", those of them that the model never predicts.
    without_rare_classes, without_unpredicted_classes : Contrast or None
        The mean over the other classes. None if that would leave out none, or all.
    by : dict of str to dict of str to Contrast
        For each attribute that was asked for, the mAPs of each of its values.
    names : tuple of str or None
        The paths of A and B, where they came from files.

    Notes
    -----
    `to_dict()` and `--json` have `resamples`, `level` and `seed`, and these keys:

    - `a`, `b` and `difference`, each with `value`, `low` and `high`. The difference is B minus
      A.
    - `verdict`: "better", "worse" or "unclear".
    - `encloses`: whose curve is above the other, "a", "b", "equal" or "neither". Overall, that
      is the mean of the interpolated curves.
    - `images` and `reason`: how many images hold the objects, and why the bounds are None, if
      they are.
    - `per_class` and `by`: rows with `name` and the keys above, for each class with an object,
      and by attribute for each slice.
    - `without_rare_classes` and `without_unpredicted_classes`: the keys above, or None.
    - `names` and `unpredicted_classes`, each with `a` and `b`.
    - `gate` and `changes`, if asked for: `allowed_drop` and `passed`; the confidences and
      `counts`.
    """

    overall: Contrast
    per_class: dict[str, Contrast]
    protocol: Protocol
    bootstrap: Bootstrap
    warnings: list[InputWarning]
    unpredicted_classes: dict[str, list[str]]
    without_rare_classes: Contrast | None
    without_unpredicted_classes: Contrast | None
    by: dict[str, dict[str, Contrast]] = field(default_factory=dict)
    names: tuple[str | None, str | None] = (None, None)
    _evaluations: tuple[Evaluation, ...] = field(default=(), compare=False)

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

    def passes(self, allowed_drop: float) -> bool:
        """The gate of `--fail-if-drop`: False if B is worse, and by more than `allowed_drop`."""
        allowed_drop = fraction(allowed_drop, "the allowed drop")
        require_support(self.protocol, "intervals", "the gate")  # it could never fail
        # With too few images for an interval, a gate that waited for one could never fail.
        is_worse = self.overall.verdict == "worse" or math.isnan(self.difference.low)
        return not (is_worse and -self.difference.value > allowed_drop)

    def changes(self, confidence: float | None = None, *, iou: float | None = None) -> "Changes":
        """The objects that B lost and gained, and the false alarms that it added and removed.

        Both models are taken at `confidence`, or by default each at that of its own best F1.
        """
        from detmap.analysis.at_iou import MatchesAtIou
        from detmap.analysis.changes import find_changes

        a, b = self._evaluations
        with use_threads(a.options.threads):
            return find_changes(MatchesAtIou.of(a, iou), MatchesAtIou.of(b, iou), confidence)

    def to_dict(self) -> dict[str, Any]:
        def rows(contrasts: dict[str, Contrast]) -> list[dict[str, Any]]:
            return [{"name": name, **contrast_json(each)} for name, each in contrasts.items()]

        rare, unpredicted = self.without_rare_classes, self.without_unpredicted_classes
        return jsonable(
            {
                "format_version": JSON_FORMAT_VERSION,
                "protocol": self.protocol.name,
                "iou_type": self.protocol.iou_type,
                **self.bootstrap._asdict(),
                "names": dict(zip("ab", self.names, strict=True)),
                **contrast_json(self.overall),
                "without_rare_classes": rare and contrast_json(rare),
                "unpredicted_classes": self.unpredicted_classes,
                "without_unpredicted_classes": unpredicted and contrast_json(unpredicted),
                "per_class": rows(self.per_class),
                "by": {name: rows(slices) for name, slices in self.by.items()},
                "warnings": self.warnings,
            }
        )

    def to_markdown(self, *, fail_if_drop: float | None = None) -> str:
        """The printout with its warnings, for a pull request, headed by the gate's result."""
        gate = [] if fail_if_drop is None else [f"Gate {describe_gate(self, fail_if_drop)}."]
        return markdown([*gate, *self._sections(most_rows=None), *warning_sections(self.warnings)])

    def _sections(self, most_rows: int | None) -> list[Section]:
        overall, protocol = self.overall, self.protocol
        if not supports(protocol, "intervals"):
            return self._sections_without_intervals(most_rows)
        iou = protocol.iou_thresholds[protocol.operating_threshold]
        conclusion = CONCLUSIONS[overall.verdict]
        curves = f"At {threshold_text(protocol, iou)}, {MEAN_CURVES[overall.encloses]}."
        detail = f"The mAP has {overall.reason}." if overall.reason else curves
        models = [("A", *overall.a), ("B", *overall.b), ("B - A", *signed(overall.difference))]
        sections: list[Section] = [
            *self._name_sections(),
            f"{conclusion[0].upper()}{conclusion[1:]}. {detail}",
            TextTable(("model", "mAP", "low", "high"), models),
            *self._without_sections(),
        ]
        for attribute, slices in self.by.items():
            rows = [(value, *_cells(each)) for value, each in slices.items()]
            sections += long_table((attribute, *COLUMNS), rows, most_rows)
        return [
            *sections,
            *self._class_sections(most_rows),
            f"{protocol.name}, {protocol.iou_type}. {self.bootstrap.describe()}, paired. A model's "
            "own is for test sets of this size. Among many rows, a few will differ by chance.",
        ]

    def _name_sections(self) -> list[Section]:
        names = [f"{model}: {name}" for model, name in zip("AB", self.names, strict=True) if name]
        return [names] if names else []

    def _sections_without_intervals(self, most_rows: int | None) -> list[Section]:
        sections = [*self._name_sections(), *_describe_unpredicted(self)]
        classes = {"(mean)": self.overall, **self.per_class}
        for title, contrasts in [("class", classes), *self.by.items()]:
            rows = [(name, *_cells(each)[:4]) for name, each in contrasts.items()]
            sections += long_table((title, *COLUMNS[:4]), rows, most_rows)
        return [*sections, f"{self.protocol.name} cannot be resampled, so there is no verdict."]

    def _without_sections(self) -> list[Section]:
        means = {"rare": self.without_rare_classes, "unpredicted": self.without_unpredicted_classes}
        rows = [(f"{kind} classes", *_cells(each)[1:]) for kind, each in means.items() if each]
        unpredicted = _describe_unpredicted(self)
        return [
            *([unpredicted] if unpredicted else []),
            *long_table(("mAP without", *COLUMNS[1:]), rows, None),
        ]

    def _class_sections(self, most_rows: int | None) -> list[Section]:
        by_change = sorted(self.per_class.items(), key=lambda item: -item[1].difference.value)
        common = [
            (name, *_cells(each), CLASS_CURVES[each.encloses])
            for name, each in by_change
            if each.reason is None
        ]
        sections = long_table(("class", *COLUMNS, "PR curves"), common, most_rows)
        if rare := [(name, *_cells(each)[:4]) for name, each in by_change if each.reason]:
            description = rare_classes.describe(len(rare), len(by_change))
            sections.append(f"{description}, too few for an interval or a verdict:")
            sections += long_table(("class", *COLUMNS[:4]), rare, most_rows)
        return sections


def _cells(contrast: Contrast) -> tuple[Any, ...]:
    a, b, difference = contrast[:3]
    return contrast.images, a.value, b.value, *signed(difference), contrast.verdict


def _describe_unpredicted(comparison: Comparison) -> list[str]:
    classes = pluralize(len(comparison.per_class), "class")
    return [
        f"{model.upper()} never predicts {len(names):,} of {classes}: "
        f"{first_few(names, MOST_NAMES)}."
        for model, names in comparison.unpredicted_classes.items()
        if names
    ]


def lost_classes(comparison: Comparison) -> list[InputWarning]:
    """`shared_classes` hides a class that B has forgotten, which a gate should not pass unseen."""
    of_a, of_b = (classes_on_both_sides(each.unfiltered) for each in comparison._evaluations)
    if not (lost := sorted(of_a - of_b)):
        return []
    message = (
        f"B never predicts {first_few(lost, 20)}, which A does. --shared-classes leaves them out, "
        "so the gate does not see that loss."
    )
    return [InputWarning("classes-lost", message)]


def describe_gate(comparison: Comparison, allowed_drop: float) -> str:
    drop = -comparison.difference.value
    lower = f"B's mAP is lower by {drop:.4f}"
    if not comparison.passes(allowed_drop):
        return f"failed: {lower}, and {allowed_drop:g} is allowed"
    if drop > allowed_drop:
        return f"passed: {lower}, but these images do not show that B is worse"
    return f"passed: B's mAP is not lower by more than {allowed_drop:g}"


def joint_warnings(a: list[InputWarning], b: list[InputWarning]) -> list[InputWarning]:
    return merge_warnings([("A", a), ("B", b)])


def merge_warnings(models: Sequence[tuple[str, list[InputWarning]]]) -> list[InputWarning]:
    """Those that every model has, once. Then each model's own, under its name."""
    shared = [each for each in models[0][1] if all(each in own for _, own in models)]
    return shared + [
        InputWarning(warning.code, f"{name}: {warning.message}")
        for name, own in models
        for warning in own
        if warning not in shared
    ]


def compare_evaluations(
    a: Evaluation, b: Evaluation, bootstrap: Bootstrap, by: Any = None, tags: Any = None
) -> Comparison:
    """The caller has made sure that both have the same ground truth and rules."""
    warnings = joint_warnings(a.warnings, b.warnings)
    comparison = compare_scorings(a.scoring, b.scoring, bootstrap, warnings)
    slices: dict[str, dict[str, Contrast]] = {}
    warnings = comparison.warnings
    if by is not None or tags is not None:
        slices, tag_warnings = _compare_slices(a.scoring, b.scoring, comparison.bootstrap, by, tags)
        warnings = warnings + tag_warnings
    return replace(comparison, by=slices, warnings=warnings, _evaluations=(a, b))


def compare_scorings(
    a: Scoring, b: Scoring, bootstrap: Bootstrap, warnings: Iterable[InputWarning] = ()
) -> Comparison:
    bootstrap, names = checked(bootstrap), class_names(a)
    require_same_classes(names, class_names(b), "A and B")
    is_common = rare_classes.is_common(a)
    is_predicted = [each.ranking.detections[each.ranking.objects[0] > 0] > 0 for each in (a, b)]
    subsets = [np.ones(len(names), bool), is_common, is_predicted[0] & is_predicted[1]]
    overall, common, predicted, *per_class = find_contrasts(a, b, subsets, bootstrap)
    comparison = Comparison(
        overall=overall,
        per_class=dict(zip(names, per_class, strict=True)),
        protocol=a.protocol,
        bootstrap=bootstrap,
        warnings=[],
        unpredicted_classes={
            model: [names[label] for label in np.flatnonzero(~flags).tolist()]
            for model, flags in zip("ab", is_predicted, strict=True)
        },
        without_rare_classes=common if 0 < is_common.sum() < len(names) else None,
        without_unpredicted_classes=predicted if 0 < subsets[2].sum() < len(names) else None,
    )
    own = _class_warnings(comparison, is_common) if supports(a.protocol, "intervals") else []
    return replace(comparison, warnings=[*warnings, *own])


def require_same_classes(first: list[str], second: list[str], whose: str) -> None:
    if first != second:
        raise InputError(
            f"{whose} were joined to the ground truth's classes differently. "
            "Give them in one format, with the same class ids or names."
        )


def _class_warnings(comparison: Comparison, is_common: np.ndarray) -> list[InputWarning]:
    """Where rare classes are a large part of the mAP, or some classes decide the verdict."""
    verdict, warnings = comparison.overall.verdict, []

    def decides(rest: Contrast | None) -> bool:
        return rest is not None and rest.verdict != verdict

    def without(rest: Contrast | None) -> str:
        if rest is None:
            return ""
        change = f"{rest.difference.value:+.3f}"
        return f" Without them, B - A is {change}, and {CONCLUSIONS[rest.verdict]}."

    rest = comparison.without_rare_classes
    if rare_classes.are_many(is_common) or decides(rest):
        description = rare_classes.describe(int(np.sum(~is_common)), len(is_common))
        message = f"{description}. Their AP is noisy, and forgives false positives.{without(rest)}"
        warnings.append(InputWarning(rare_classes.WARNING_CODE, message))
    if decides(rest := comparison.without_unpredicted_classes):
        message = f"The verdict depends on classes that a model never predicts.{without(rest)}"
        warnings.append(InputWarning("classes-never-predicted", message))
    return warnings


def _compare_slices(
    a: Scoring, b: Scoring, bootstrap: Bootstrap, by: Any, tags: Any
) -> tuple[dict[str, dict[str, Contrast]], list[InputWarning]]:
    from detmap.analysis.slices import subsets

    (of_a, warnings), (of_b, _) = (subsets(each.dataset, a.protocol, by, tags) for each in (a, b))
    slices: dict[str, dict[str, Contrast]] = {attribute: {} for attribute in of_a}
    for attribute, values in of_a.items():
        # A value that one side lacks has only empty images that the other's detections added.
        for value in filter(of_b[attribute].__contains__, values):
            first, second = (score(side[attribute][value](), a.protocol) for side in (of_a, of_b))
            if classes := np.count_nonzero(first.ranking.objects[0]):
                contrasts = find_contrasts(first, second, [np.ones(classes, bool)], bootstrap)
                slices[attribute][value] = contrasts[0]
    return slices, warnings
