"""Is B really better than A? Both are scored on the same resamples of the independent units."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from detmap.analysis.compare.comparable import require_comparable as require_comparable
from detmap.analysis.compare.contrast import Contrast, contrast_json, find_contrasts, signed
from detmap.analysis.compare.gate import BY_CLASS, Gate, Measured, judge
from detmap.analysis.compare.pair import (
    LIMIT_KEYWORD,
    RATES,
    AtThreshold,
    Change,
    Deployed,
    Pair,
    at_threshold,
)
from detmap.analysis.intervals import (
    Interval,
    Resampling,
    checked_resampling,
    class_names,
    few_units_advice,
    rare_classes,
)
from detmap.analysis.intervals.estimates import shared_level
from detmap.analysis.intervals.rare_classes import ClassCounts
from detmap.analysis.limits import figures_of, find_subjects, parse_limits
from detmap.analysis.slices import SliceFinder, slices_to_make
from detmap.analysis.thresholds.result import mismatch_warnings, read_saved
from detmap.analysis.units import Grouping, UnitCount, Units
from detmap.challenges import challenge_of, compared_figure
from detmap.display import (
    Presentable,
    Section,
    TextTable,
    long_table,
    sections_of,
)
from detmap.engine import Scoring
from detmap.pipeline import Evaluation, classes_on_both_sides
from detmap.protocols import Protocol
from detmap.run import option, public_method
from detmap.utils import InputError, InputWarning, first_few, pluralize

if TYPE_CHECKING:
    from detmap.analysis.compare.changes import Changes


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
FIXES_FAVOUR = "Fixes favour the model that suggested them."


class Request(NamedTuple):
    """The caller's choices for a comparison, which `detmap.compare` documents."""

    resampling: Resampling
    by: Any = None
    tags: Any = None
    group_by: str | None = None
    thresholds: Any = None
    confidence: float | None = None
    fail_if_drop: Any = None
    prove: bool = False

    def checked(self) -> "Request":
        """Refuse what is wrong whatever the models, before they are read."""
        if self.fail_if_drop is not None:
            parse_limits(self.fail_if_drop, LIMIT_KEYWORD)
        elif self.prove:
            raise InputError(
                f"{option('prove', True)} needs a limit to prove: give {option('fail_if_drop')}"
            )
        return self._replace(resampling=checked_resampling(self.resampling))


class _Models(NamedTuple):
    """What a comparison keeps, to answer later questions."""

    evaluations: tuple[Evaluation, Evaluation]
    pair: Pair
    slices: list[SliceFinder]

    def slice_values(self, attribute: str | None) -> dict[str, list[str]]:
        """Give the values that both models have.

        One that a side lacks has only empty images that the other's detections added.
        """
        of_a, of_b = (each.values(attribute) for each in self.slices)
        return {key: [each for each in own if each in of_b[key]] for key, own in of_a.items()}


@dataclass(frozen=True, repr=False)
class Comparison(Presentable):
    """Two models on one ground truth. docs/compare.md has the method.

    Attributes
    ----------
    overall : Contrast
        The mAPs. `a`, `b` and `difference` are its intervals.
    per_class : dict of str to Contrast
        The classes that have objects. A rare one, in fewer than 10 images or 5 units, has NaN
        bounds. The differences' intervals hold together at the stated level.
    unpredicted_classes : dict of str to list of str
        Under "a" and "b", those of them that the model never predicts.
    without_rare_classes, without_unpredicted_classes : Contrast or None
        The mean over the other classes. None if that would leave out none, or all.
    without_fixes : Contrast or None
        Under `fixes`, the mAPs on the labels as they were. Fixes favour the model that suggested
        them.
    by : dict of str to dict of str to Contrast
        For each attribute that was asked for, the mAPs of each of its values. These intervals
        hold together too.
    groups : UnitCount
        The independent units, with their `unit` and `count`.
    at_threshold : AtThreshold
        Precision, recall, F1 and false positives per image, with both models at one confidence.
    gate : Gate or None
        The outcome of `fail_if_drop`, if that was given.
    names : tuple of str or None
        The paths of A and B, where they came from files.

    Notes
    -----
    `to_dict()` and `--json` have `resamples`, `level`, `seed` and `figure`, and these keys:

    - `a`, `b` and `difference`, each with `value`, `low` and `high`. The difference is B minus
      A.
    - `verdict`: "better", "worse" or "unclear".
    - `encloses`: whose curve is above the other, "a", "b", "equal" or "neither". Overall, that
      is the mean of the interpolated curves.
    - `images` and `reason`: how many images hold the objects, and why the bounds are None, if
      they are.
    - `per_class` and `by`: rows with `name` and the keys above, for each class with an object,
      and by attribute for each slice.
    - `without_rare_classes`, `without_unpredicted_classes` and `without_fixes`: the keys above, or
      None.
    - `names` and `unpredicted_classes`, each with `a` and `b`.
    - `groups`, with `unit`, `count` and `basis`.
    - `at_threshold`: `threshold`, `best_for_b`, and `precision`, `recall`, `f` and `fppi`, each
      with `a`, `b`, `difference` and `verdict`.
    - `gate` and `changes`, if asked for: what `Gate` lists; the confidences and `counts`.
    """

    overall: Contrast
    per_class: dict[str, Contrast]
    protocol: Protocol
    resampling: Resampling
    warnings: list[InputWarning]
    unpredicted_classes: dict[str, list[str]]
    without_rare_classes: Contrast | None
    without_unpredicted_classes: Contrast | None
    groups: UnitCount
    at_threshold: AtThreshold | None = None
    gate: Gate | None = None
    without_fixes: Contrast | None = None
    by: dict[str, dict[str, Contrast]] = field(default_factory=dict)
    names: tuple[str | None, str | None] = (None, None)
    _models: Any = field(default=None, compare=False)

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

    @property
    def figure(self) -> str:
        """What the contrasts are of: "mAP", or under citypersons "MR_reasonable"."""
        return compared_figure(self.protocol)

    @property
    def _headline(self) -> str:
        return self.figure.removeprefix("m")

    @public_method
    def passes(self, allowed_drop: Any, *, prove: bool = False) -> bool:
        """Tell whether the gate passes, with limits as `fail_if_drop` takes them."""
        return self._gate(allowed_drop, prove).passed

    def _gate(self, limits: Any, prove: bool) -> Gate:
        return judge(parse_limits(limits, LIMIT_KEYWORD, self._headline), self._measure, prove)

    def _measure(self, name: str) -> list[Measured]:
        """Measure the changes that a limit's name stands for, or take them from the tables."""
        models, level = self._models, self.resampling.level
        first = models.pair.scorings[0]
        objects = {
            key: row["objects"] for key, row in first.summary.class_rows(first.counts()).items()
        }
        subjects = find_subjects(
            name, LIMIT_KEYWORD, figures_of(first), objects, models.slice_values
        )
        found = []
        for subject in subjects:
            pair, among = models.pair, len(subjects)
            shown = self.per_class.get(subject.class_name) if subject.class_name else self.overall
            if subject.slice is not None:
                pair = pair.of_slice(models.slices, *subject.slice)
                shown = self.by.get(subject.slice[0], {}).get(subject.slice[1])
            if shown is not None and subject.figure.lower() in map(
                str.lower, (self.figure, self._headline)
            ):
                change = Change.of(self._headline, shown.a.value, shown.b.value, shown.difference)
            else:
                change = pair.change(subject.figure, subject.class_name, among)
            groups = (
                self.groups if pair is models.pair else pair.units.groups(pair.scorings[0].dataset)
            )
            found.append(Measured(subject, change, groups, level))
            # The saved file serves two ways to deploy, and the gate cannot know which is used.
            is_pooled_rate = subject.class_name is None and subject.figure.lower() in (*RATES, "f1")
            if is_pooled_rate and pair.deployed.differs_by_class:
                change = pair.change(subject.figure, None, among, by_class=True)
                named = subject._replace(name=f"{subject.name}{BY_CLASS}")
                found.append(Measured(named, change, groups, level))
        return found

    @public_method
    def changes(self, confidence: float | None = None, *, iou: float | None = None) -> "Changes":
        """List the objects that B lost and gained, and the false alarms that it added and removed.

        Both models are taken at `confidence`, or by default each at that of its own best F1.
        """
        from detmap.analysis.at_iou import MatchesAtIou
        from detmap.analysis.compare.changes import find_changes

        a, b = self._models.evaluations
        return find_changes(MatchesAtIou.of(a, iou), MatchesAtIou.of(b, iou), confidence)

    def _document(self) -> dict[str, Any]:
        def rows(contrasts: dict[str, Contrast]) -> list[dict[str, Any]]:
            return [{"name": name, **contrast_json(each)} for name, each in contrasts.items()]

        rare, unpredicted = self.without_rare_classes, self.without_unpredicted_classes
        return {
            **self.resampling._asdict(),
            "names": dict(zip("ab", self.names, strict=True)),
            "figure": self.figure,
            **contrast_json(self.overall),
            "groups": self.groups._asdict(),
            "at_threshold": self.at_threshold and self.at_threshold.to_dict(),
            **({"gate": self.gate._document()} if self.gate else {}),
            "without_rare_classes": rare and contrast_json(rare),
            "unpredicted_classes": self.unpredicted_classes,
            "without_unpredicted_classes": unpredicted and contrast_json(unpredicted),
            "without_fixes": self.without_fixes and contrast_json(self.without_fixes),
            "per_class": rows(self.per_class),
            "by": {name: rows(slices) for name, slices in self.by.items()},
        }

    @public_method
    def to_markdown(self, *, fail_if_drop: Any = None, prove: bool = False) -> str:
        """Give the printout as Markdown, headed by the outcome of the gate, or of these limits."""
        gated = copy.copy(self)
        if fail_if_drop is not None:
            object.__setattr__(gated, "gate", self._gate(fail_if_drop, prove))
        return Presentable.to_markdown(gated)

    def _markdown_sections(self) -> list[Section]:
        return [*(sections_of(self.gate) if self.gate else []), *self._findings(None)]

    def _sections(self, most_rows: int | None) -> list[Section]:
        return [*self._findings(most_rows), *(sections_of(self.gate) if self.gate else [])]

    def _findings(self, most_rows: int | None) -> list[Section]:
        overall, protocol = self.overall, self.protocol
        iou = protocol.iou_thresholds[protocol.operating_threshold]
        conclusion = CONCLUSIONS[overall.verdict]
        curves = (
            f"At {challenge_of(protocol).threshold_text(protocol, iou)}, "
            f"{MEAN_CURVES[overall.encloses]}."
        )
        detail = curves
        if overall.reason:
            conclusion = "there is no verdict"
            detail = f"The {self.figure} has {overall.reason}.{few_units_advice(self.groups)}"
        models = [("A", *overall.a), ("B", *overall.b), ("B - A", *signed(overall.difference))]
        sections: list[Section] = [
            *self._name_sections(),
            f"{conclusion[0].upper()}{conclusion[1:]}. {detail}",
            TextTable(("model", self.figure, "low", "high"), models),
            *self._without_sections(),
            *(self.at_threshold.sections() if self.at_threshold else []),
        ]
        for attribute, slices in self.by.items():
            rows = [(value, *_cells(each)) for value, each in slices.items()]
            sections += long_table((attribute, *COLUMNS), rows, most_rows)
        return [
            *sections,
            *self._class_sections(most_rows),
            f"{protocol.name}, {protocol.iou_type}. {self.resampling.describe(self.groups)}, "
            "paired. A model's own is for test sets of this size. Those of classes and slices are "
            "widened for their number.",
        ]

    def _name_sections(self) -> list[Section]:
        names = [f"{model}: {name}" for model, name in zip("AB", self.names, strict=True) if name]
        return [names] if names else []

    def _without_sections(self) -> list[Section]:
        means = {
            "the fixes": self.without_fixes,
            "rare classes": self.without_rare_classes,
            "unpredicted classes": self.without_unpredicted_classes,
        }
        rows = [(what, *_cells(each)[1:]) for what, each in means.items() if each]
        unpredicted = _describe_unpredicted(self)
        return [
            *([FIXES_FAVOUR] if self.without_fixes else []),
            *([unpredicted] if unpredicted else []),
            *long_table((f"{self.figure} without", *COLUMNS[1:]), rows, None),
        ]

    def _class_sections(self, most_rows: int | None) -> list[Section]:
        if len(self.per_class) == 1:
            return []
        by_change = sorted(self.per_class.items(), key=lambda item: -item[1].difference.value)
        common = [
            (name, *_cells(each), CLASS_CURVES[each.encloses])
            for name, each in by_change
            if each.reason is None
        ]
        sections = long_table(("class", *COLUMNS, "PR curves"), common, most_rows)
        if rare := [(name, *_cells(each)[:4]) for name, each in by_change if each.reason]:
            description = rare_classes.describe(len(rare), len(by_change), self.groups)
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


def _lost_classes(a: Evaluation, b: Evaluation) -> list[InputWarning]:
    """Warn of classes that A predicts and B never does. `shared_classes` hides them from a gate."""
    of_a, of_b = (classes_on_both_sides(each.unfiltered) for each in (a, b))
    if not (lost := sorted(of_a - of_b)):
        return []
    message = (
        f"B never predicts {first_few(lost, 20)}, which A does. {option('shared_classes', True)} "
        "leaves them out, so the gate does not see that loss."
    )
    return [InputWarning("classes-lost", message)]


def joint_warnings(a: list[InputWarning], b: list[InputWarning]) -> list[InputWarning]:
    return merge_warnings([("A", a), ("B", b)])


def merge_warnings(models: Sequence[tuple[str, list[InputWarning]]]) -> list[InputWarning]:
    """Give the warnings that every model has once, and then each model's own under its name."""
    shared = [each for each in models[0][1] if all(each in own for _, own in models)]
    return shared + [
        InputWarning(warning.code, f"{name}: {warning.message}")
        for name, own in models
        for warning in own
        if warning not in shared
    ]


def compare_evaluations(a: Evaluation, b: Evaluation, request: Request) -> Comparison:
    """Compare two evaluations, which must have the same ground truth and rules."""
    resampling, scorings = request.resampling, (a.scoring, b.scoring)
    units = Grouping(request.group_by, request.tags).units(a, b)
    comparison = compare_scorings(
        *scorings, units, resampling, joint_warnings(a.warnings, b.warnings)
    )
    saved = None if request.thresholds is None else read_saved(request.thresholds)
    pair = Pair(scorings, units, resampling, Deployed.of(a.scoring, saved, request.confidence))
    by = slices_to_make(request.by, request.tags, request.group_by, a.scoring.dataset)
    slices = [SliceFinder(each, by, request.tags) for each in scorings]
    models = _Models((a, b), pair, slices)
    rates = at_threshold(pair.rates, pair.deployed, resampling.level)
    warnings = [*comparison.warnings, *slices[0].warnings, *rates.warnings()]
    if saved is not None:
        warnings += mismatch_warnings(saved, pair.rates.models[0], a.applied.get("nms"))
    if request.fail_if_drop is not None and a.applied.get("shared_classes"):
        warnings += _lost_classes(a, b)
    without_fixes = _without_fixes(a, b, units, resampling)
    if without_fixes is None:
        warnings += fixes_cannot_be_undone(a)
    elif without_fixes.verdict != comparison.overall.verdict:
        message = (
            f"The verdict depends on the fixes. {FIXES_FAVOUR} Without them, B - A is "
            f"{without_fixes.difference.value:+.3f}, and {CONCLUSIONS[without_fixes.verdict]}."
        )
        warnings.append(InputWarning("fixes-decide", message))
    comparison = replace(
        comparison,
        without_fixes=without_fixes,
        by=_compare_slices(models),
        at_threshold=rates,
        warnings=warnings,
        _models=models,
    )
    if request.fail_if_drop is None:
        return comparison
    return replace(comparison, gate=comparison._gate(request.fail_if_drop, request.prove))


def _without_fixes(
    a: Evaluation, b: Evaluation, units: Units, resampling: Resampling
) -> Contrast | None:
    if (first := a.without_fixes()) is None or (second := b.without_fixes()) is None:
        return None
    every = np.ones(len(class_names(first)), bool)
    return find_contrasts(first, second, [every], units, resampling)[0]


def fixes_cannot_be_undone(evaluation: Evaluation) -> list[InputWarning]:
    """Warn if a comparison on fixed labels has to go without the figures on the others."""
    message = (
        f"{FIXES_FAVOUR} A finished result has only the fixed labels, so their effect is not "
        "shown. To see it, give the detections themselves."
    )
    return [InputWarning("fixes-decide", message)] if "fixes" in evaluation.applied else []


def compare_scorings(
    a: Scoring,
    b: Scoring,
    units: Units,
    resampling: Resampling,
    warnings: Iterable[InputWarning] = (),
) -> Comparison:
    resampling, names = checked_resampling(resampling), class_names(a)
    require_same_classes(names, class_names(b), "A and B")
    is_common = ClassCounts.of(a, units).is_common
    is_predicted = [each.ranking.detections[each.ranking.objects[0] > 0] > 0 for each in (a, b)]
    subsets = [np.ones(len(names), bool), is_common, is_predicted[0] & is_predicted[1]]
    overall, common, predicted, *per_class = find_contrasts(a, b, subsets, units, resampling)
    comparison = Comparison(
        overall=overall,
        per_class=dict(zip(names, per_class, strict=True)),
        protocol=a.protocol,
        resampling=resampling,
        warnings=[],
        groups=units.groups(a.dataset, b.dataset),
        unpredicted_classes={
            model: [names[label] for label in np.flatnonzero(~flags).tolist()]
            for model, flags in zip("ab", is_predicted, strict=True)
        },
        without_rare_classes=common if 0 < is_common.sum() < len(names) else None,
        without_unpredicted_classes=predicted if 0 < subsets[2].sum() < len(names) else None,
    )
    can_tell = rare_classes.can_tell(units, overall.difference.low)
    own = _class_warnings(comparison, is_common) if can_tell else []
    return replace(comparison, warnings=[*warnings, *own])


def require_same_classes(first: list[str], second: list[str], whose: str) -> None:
    if first != second:
        raise InputError(
            f"{whose} were joined to the ground truth's classes differently. "
            "Give them in one format, with the same class ids or names."
        )


def _class_warnings(comparison: Comparison, is_common: np.ndarray) -> list[InputWarning]:
    """Warn if rare classes are a large part of the mAP, or some classes decide the verdict."""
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
        description = rare_classes.describe(
            int(np.sum(~is_common)), len(is_common), comparison.groups
        )
        message = f"{description}. Their AP is noisy, and forgives false positives.{without(rest)}"
        warnings.append(InputWarning(rare_classes.WARNING_CODE, message))
    if decides(rest := comparison.without_unpredicted_classes):
        message = f"The verdict depends on classes that a model never predicts.{without(rest)}"
        warnings.append(InputWarning("classes-never-predicted", message))
    return warnings


def _compare_slices(models: _Models) -> dict[str, dict[str, Contrast]]:
    values, resampling = models.slice_values(None), models.pair.resampling
    level = shared_level(resampling.level, sum(map(len, values.values())))
    slices: dict[str, dict[str, Contrast]] = {attribute: {} for attribute in values}
    for attribute, own in values.items():
        for value in own:
            pair = models.pair.of_slice(models.slices, attribute, value)
            if classes := np.count_nonzero(pair.scorings[0].ranking.objects[0]):
                every = [np.ones(classes, bool)]
                slices[attribute][value] = find_contrasts(
                    *pair.scorings, every, pair.units, resampling, level
                )[0]
    return slices
