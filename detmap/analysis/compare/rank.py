"""Many models in one table, each against the best."""

import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from detmap.analysis.compare import (
    FIXES_FAVOUR,
    fixes_cannot_be_undone,
    merge_warnings,
    require_same_classes,
)
from detmap.analysis.compare.comparable import GroundTruth
from detmap.analysis.compare.contrast import ap_differences, signed, verdict_of
from detmap.analysis.intervals import (
    Interval,
    Resampling,
    as_compared,
    checked_resampling,
    class_names,
    few_units_advice,
    rare_classes,
)
from detmap.analysis.intervals.estimates import Estimates, shared_level
from detmap.analysis.intervals.jackknife import estimate
from detmap.analysis.intervals.rare_classes import ClassCounts
from detmap.analysis.limits import figures_of
from detmap.analysis.units import MIN_UNITS, Grouping, UnitCount
from detmap.challenges import challenge_of, compared_figure
from detmap.display import Presentable, Section, long_table
from detmap.display.rows import RowTable
from detmap.pipeline import Evaluation
from detmap.protocols import Protocol
from detmap.run import public_method
from detmap.utils import InputWarning, pluralize

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class RankedModel(NamedTuple):
    """`difference` is this model's mAP minus the best's. "unclear" cannot be told from it."""

    name: str
    map: float
    difference: Interval
    verdict: Literal["best", "unclear", "worse"]
    map_without_rare_classes: float  # NaN if every class is rare


@dataclass(frozen=True, repr=False)
class Leaderboard(Presentable):
    """Models on one ground truth, best first. The intervals hold together at the stated level.

    Each of `models` has a `name`, a `map`, its `difference` from the best, a `verdict` and a
    `map_without_rare_classes`, in Python as in JSON. `groups` has the independent units. Under
    `fixes`, `without_fixes` has each model's figure on the labels as they were.
    """

    models: list[RankedModel]
    protocol: Protocol
    resampling: Resampling
    warnings: list[InputWarning]
    groups: UnitCount
    without_fixes: dict[str, float] | None = None

    @property
    def figure(self) -> str:
        """What each `map` holds: "mAP", or under citypersons "MR_reasonable"."""
        return compared_figure(self.protocol)

    def _document(self) -> dict[str, Any]:
        rows = [each._asdict() | {"difference": each.difference._asdict()} for each in self.models]
        own = {"figure": self.figure, "groups": self.groups._asdict(), "models": rows}
        own |= {"without_fixes": self.without_fixes} if self.without_fixes else {}
        return self.resampling._asdict() | own

    @public_method
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the table as CSV, Parquet or JSON, by the path's extension."""
        self._table().save(path)

    def _table(self) -> RowTable:
        names, maps, differences, verdicts, without_rare = zip(*self.models, strict=True)
        unfixed = self.without_fixes
        return RowTable(
            {
                "name": list(names),
                "map": np.array(maps),
                **dict(zip(("difference", "low", "high"), np.transpose(differences), strict=True)),
                "verdict": list(verdicts),
                "map_without_rare_classes": np.array(without_rare),
            }
            | ({"map_without_fixes": [*map(unfixed.get, names)]} if unfixed else {})
        )

    @public_method
    def plot(self, path: str | os.PathLike[str] | None = None) -> "Figure":
        """Draw each model's difference from the best.

        Given a path, also save a PNG, SVG or PDF file.
        """
        from detmap.display import charts

        figure = charts.intervals(
            [each.name for each in self.models],
            [each.difference for each in self.models],
            notes=[f"{each.map:.3f}" for each in self.models],
            is_marked=[each.verdict != "worse" for each in self.models],
            labels=("Best, or cannot be told from it", "Worse"),
            title=f"Models by {self.figure}, on {self.groups.counted()}",
            x_label=f"{self.figure} minus the best's, with {self.resampling.level * 100:g}% "
            "intervals",
        )
        if path is not None:
            charts.save(figure, path)
        return figure

    def _sections(self, most_rows: int | None) -> list[Section]:
        best, *others = self.models
        close = sum(each.verdict == "unclear" for each in others)
        conclusion = f"{pluralize(close, 'other model')} cannot be told from it."
        if math.isnan(best.difference.low):
            needed, advice = self.groups.counted(MIN_UNITS), few_units_advice(self.groups)
            conclusion = f"Telling models apart needs objects in {needed} or more.{advice}"
        elif not close:
            conclusion = "Every other model is worse."
        has_rare = any(abs(each.map - each.map_without_rare_classes) > 0 for each in self.models)
        header = ("model", self.figure, "difference", "low", "high", "verdict", "without rare")
        rows = [
            (name, value, *(["", "", ""] if verdict == "best" else signed(gap)), verdict, common)
            for name, value, gap, verdict, common in self.models
        ]
        extreme = "lowest" if challenge_of(self.protocol).loss else "highest"
        width = len(header) if has_rare else len(header) - 1
        return [
            f"{best.name} has the {extreme} {self.figure}. {conclusion}",
            *long_table(header[:width], [row[:width] for row in rows], most_rows),
            *self._unfixed_sections(most_rows),
            f"{self.protocol.name}, {self.protocol.iou_type}. "
            f"{self.resampling.describe(self.groups)}, paired, and widened for the choice of the "
            f"best among {len(self.models):,}.",
        ]

    def _unfixed_sections(self, most_rows: int | None) -> list[Section]:
        if not (unfixed := self.without_fixes):
            return []
        rows = [(each.name, each.map, unfixed[each.name]) for each in self.models]
        return [FIXES_FAVOUR, *long_table(("model", "with fixes", "without"), rows, most_rows)]


def rank_evaluations(
    names: Sequence[str],
    evaluations: Iterable[Evaluation],
    grouping: Grouping,
    resampling: Resampling,
    check: bool,
) -> Leaderboard:
    """Rank models by mAP, holding one evaluation at a time.

    `check` is for those that may differ in ground truth.
    """
    resampling, warnings = checked_resampling(resampling), []
    estimates: list[Estimates] = []
    remaining, unfixed = iter(evaluations), {}
    for name in names:
        evaluation = next(remaining)
        scoring = evaluation.scoring
        if not estimates:
            units = grouping.units(evaluation)
            classes, is_common = class_names(scoring), ClassCounts.of(scoring, units).is_common
            groups, images = units.groups(scoring.dataset), set(scoring.dataset.images.ids)
            protocol, gt = scoring.protocol, GroundTruth.of(scoring) if check else None
        elif gt is not None:
            gt.require_same(GroundTruth.of(scoring), f"{names[0]} and {name}")
        require_same_classes(classes, class_names(scoring), f"{names[0]} and {name}")
        subsets = [np.ones(len(classes), bool), is_common]
        if not units.are_images and not images.issuperset(scoring.dataset.images.ids):
            units = units.joined(grouping.units(evaluation))
        (own,) = estimate([scoring], subsets, units, resampling.resamples, resampling.seed)
        estimates.append(own.means_only())
        if before := evaluation.without_fixes():
            unfixed[name] = figures_of(before)[compared_figure(protocol)]
        lacking = [] if before else fixes_cannot_be_undone(evaluation)
        warnings.append((name, evaluation.warnings + lacking))
        del evaluation, scoring, before  # or they would be held while the next model is read
    models = rank_estimates(names, estimates, resampling.level)
    if challenge_of(protocol).loss:
        models = [_by_loss(each, protocol) for each in models]
    merged = merge_warnings(warnings)
    if rare_classes.can_tell(units, models[0].difference.low) and not challenge_of(protocol).loss:
        merged += _rare_class_warnings(models, is_common, groups)
    is_complete = len(unfixed) == len(names)
    return Leaderboard(
        models, protocol, resampling, merged, groups, unfixed if is_complete else None
    )


def rank_estimates(
    names: Sequence[str], estimates: Sequence[Estimates], level: float
) -> list[RankedModel]:
    """Sort the models, and compare each with the best.

    Any model might have come first, so the error rate is shared out among all the pairs.
    """
    pair_level = shared_level(level, math.comb(len(names), 2))
    order = np.argsort([-each.value[0] for each in estimates], kind="stable").tolist()
    models = []
    for index in order:
        change = estimates[index].minus(estimates[order[0]])
        difference = ap_differences(change, pair_level)[0]
        overall, common = estimates[index].value.tolist()
        model = RankedModel(names[index], overall, difference, "unclear", common)
        if index == order[0]:
            model = model._replace(verdict="best")
        elif verdict_of(difference) == "worse":
            model = model._replace(verdict="worse")
        models.append(model)
    return models


def _by_loss(model: RankedModel, protocol: Protocol) -> RankedModel:
    (difference,) = as_compared([model.difference], protocol, whole=0)
    common = 1 - model.map_without_rare_classes
    return model._replace(map=1 - model.map, difference=difference, map_without_rare_classes=common)


def _rare_class_warnings(
    models: list[RankedModel], is_common: np.ndarray, groups: UnitCount
) -> list[InputWarning]:
    leader = max(models, key=lambda each: each.map_without_rare_classes)
    if leader is models[0] and not rare_classes.are_many(is_common):
        return []
    description = rare_classes.describe(int(np.sum(~is_common)), len(is_common), groups)
    message = f"{description}. Their AP is noisy, and forgives false positives."
    if is_common.any():
        highest = leader.map_without_rare_classes
        message += f" Without them, {leader.name} has the highest mAP, {highest:.3f}."
    return [InputWarning(rare_classes.WARNING_CODE, message)]
