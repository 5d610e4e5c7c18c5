"""Why do two tools disagree? Change one rule at a time, and score after each."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from detmap import display
from detmap.analysis.rules import RULES
from detmap.display import Printable
from detmap.engine import Scoring
from detmap.protocols import MetricSpec, Protocol
from detmap.utils import InputError, InputWarning
from detmap.utils.output import JSON_FORMAT_VERSION, jsonable
from detmap.utils.progress import track

VISIBLE_CHANGE = 1e-9


class Standing(NamedTuple):
    """The figures under one protocol."""

    protocol: str
    map: float
    ap50: float


class Step(NamedTuple):
    """The figures after one more rule has changed."""

    rule: str
    map: float
    ap50: float
    change: float  # in mAP
    description: str


@dataclass(frozen=True, repr=False)
class Explanation(Printable):
    """The rule changes that lead from one protocol's mAP to another's.

    `start` and `end` each have a `protocol`, a `map` and an `ap50`, which is undefined without
    that threshold. Each of `steps` has its `rule` and `description`, the `map` and `ap50` after
    it, and the `change` in mAP. `to_dict()` calls the two ends `from` and `to`.
    """

    start: Standing
    end: Standing
    steps: list[Step]
    warnings: list[InputWarning]

    def to_dict(self) -> dict[str, Any]:
        return jsonable(
            {
                "format_version": JSON_FORMAT_VERSION,
                "from": self.start._asdict(),
                "to": self.end._asdict(),
                "steps": [step._asdict() for step in self.steps],
                "warnings": self.warnings,
            }
        )

    def _sections(self, most_rows: int | None) -> list[display.Section]:
        start, end = self.start, self.end
        if not self.steps:
            return [f"{start.protocol} and {end.protocol} have the same rules: mAP {end.map:.3f}."]
        numbered = list(enumerate(self.steps, 1))
        rows = [
            (start.protocol, start.map, "", start.ap50),
            *((f"{n}. {s.rule}", s.map, _signed(s.change), s.ap50) for n, s in numbered),
            (end.protocol, end.map, _signed(end.map - start.map), end.ap50),
        ]
        number, largest = max(numbered, key=lambda each: abs(each[1].change))
        has_effect = abs(largest.change) > VISIBLE_CHANGE
        return [
            f"mAP is {display.cell(start.map)} under {start.protocol} and "
            f"{display.cell(end.map)} under {end.protocol}."
            + (f" The largest change is step {number}, {largest.rule}." if has_effect else ""),
            display.TextTable(("step", "mAP", "change", "AP50"), rows),
            [f"{number}. {step.description}" for number, step in numbered],
            "Rules interact, so the size of each change depends on this order. The ends do not.",
        ]


@dataclass(frozen=True, repr=False)
class Survey(Printable):
    """The figures under every protocol that the input allows, and why not under the others.

    Each of `protocols` has a `protocol`, a `map` and an `ap50`. In `to_dict()`, `skipped` is a
    list, with `protocol` and `reason`.
    """

    protocols: list[Standing]
    skipped: dict[str, str]
    warnings: list[InputWarning]

    def to_dict(self) -> dict[str, Any]:
        return jsonable(
            {
                "format_version": JSON_FORMAT_VERSION,
                "protocols": [standing._asdict() for standing in self.protocols],
                "skipped": [
                    {"protocol": name, "reason": why} for name, why in self.skipped.items()
                ],
                "warnings": self.warnings,
            }
        )

    def _sections(self, most_rows: int | None) -> list[display.Section]:
        skipped = [f"Not under {name}: {reason}" for name, reason in self.skipped.items()]
        return [
            display.TextTable(("protocol", "mAP", "AP50"), self.protocols),
            *([skipped] if skipped else []),
            "Name two of them, with --from and --to, to see which rules make the difference.",
        ]


def _signed(change: float) -> str:
    return f"{change:+.4f}" if abs(change) > VISIBLE_CHANGE else "0"


def _is_ap50(spec: MetricSpec) -> bool:
    return spec.measure == "AP" and spec.iou == 0.5 and spec.size is None


def _standing(scoring: Scoring) -> Standing:
    summary = scoring.summary
    defined = summary.class_ap50[~np.isnan(summary.class_ap50)]
    stated = (each.value for each in summary.metric_values if _is_ap50(each.figure))
    ap50 = next(stated, float(defined.mean()) if len(defined) else math.nan)
    return Standing(scoring.protocol.name, summary.map, ap50)


def change_rule_by_rule(
    score: Callable[[Protocol], Scoring], start: Protocol, end: Protocol
) -> Explanation:
    """Give `start` each of `end`'s rules in turn, and score after each."""
    first = before = _standing(score(start))
    protocol, steps = start, []
    for rule in track(RULES, "scoring"):
        changed = replace(protocol, **{field: getattr(end, field) for field in rule.fields})
        if changed == protocol:
            continue
        after = _standing(score(changed))
        # Skip a change that alters neither the description nor the mAP.
        is_same = np.array_equal(after.map, before.map, equal_nan=True)
        if rule.describe(changed) != rule.describe(protocol) or not is_same:
            change = after.map - before.map
            steps.append(Step(rule.name, after.map, after.ap50, change, rule.describe(changed)))
        protocol, before = changed, after
    return Explanation(first, before._replace(protocol=end.name), steps, [])


def score_under_each(score: Callable[[Protocol], Scoring], protocols: Iterable[Protocol]) -> Survey:
    """A protocol that the input does not allow is skipped, with the reason."""
    standings, skipped = [], {}
    for protocol in track(protocols, "scoring"):
        try:
            scoring = score(protocol)
        except InputError as error:
            skipped[protocol.name] = str(error)
            continue
        if protocol.verified_only and scoring.dataset.verified is None:
            skipped[protocol.name] = "it needs the classes that were checked for in each image."
        else:
            standings.append(_standing(scoring))
    return Survey(standings, skipped, [])
