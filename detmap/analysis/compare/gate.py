"""The gate of `--fail-if-drop`, which never passes a drop that it has measured."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, Literal, NamedTuple

import numpy as np

from detmap.analysis.compare.pair import Change
from detmap.analysis.intervals import Interval
from detmap.analysis.intervals.estimates import t_quantile
from detmap.analysis.limits import Limit, Subject, is_lower_better
from detmap.analysis.units import MIN_UNITS, UnitCount
from detmap.codes import INCONCLUSIVE
from detmap.display import Presentable, Section
from detmap.run import current_run, option
from detmap.utils import InputError

Outcome = Literal["passed", "inconclusive", "failed"]
OUTCOMES: tuple[Outcome, ...] = ("passed", "inconclusive", "failed")  # the gate takes the last
ROUNDING = 1e-12  # equal figures may differ by this much, with their sums in another order
POWER = 0.8  # how often the amount of data that is named would decide
BY_CLASS = " at each class's own threshold"  # ends the name of such a check
MOST_UNITS = 10**9
MOST_PASSES_SHOWN = 10


class Measured(NamedTuple):
    """A figure's change, and the units that it was measured on."""

    subject: Subject
    change: Change
    groups: UnitCount
    level: float


class Check(NamedTuple):
    """One figure against its limit. Where lower is better, its `drop` is a rise.

    `possible_drop` is the largest that the interval allows, and NaN without one. `units_needed`
    is about how many units would decide an inconclusive check, if any number would.
    """

    name: str
    outcome: Outcome
    a: float
    b: float
    drop: float
    allowed_drop: float
    possible_drop: float
    difference: Interval
    groups: UnitCount
    units_needed: int | None

    def __str__(self) -> str:
        name = "mAP" if self.name == "AP" else self.name
        if math.isnan(self.drop):
            return f"{name} is undefined for {'B' if self.a == self.a else 'A'}."
        lower, higher = ("higher", "lower") if self._lower_is_better else ("lower", "higher")
        moved = f"{lower if self.drop > 0 else higher} by {self._amount(abs(self.drop))}"
        words = f"B's {name} is {moved if abs(self.drop) > ROUNDING else 'the same'}"
        if is_beyond := self.drop > self.allowed_drop + ROUNDING:
            words += f", and {self.allowed_drop:g} is allowed."
        else:
            words += f", within the {self.allowed_drop:g} allowed." if self.drop > 0 else "."
        return f"{words} {self._evidence(is_beyond)}"

    def _amount(self, value: float) -> str:
        return f"{value:,.0f}" if isinstance(self.a, int) else f"{value:.4f}"

    @property
    def _lower_is_better(self) -> bool:
        return is_lower_better(self.name.removesuffix(BY_CLASS))

    def _evidence(self, is_beyond: bool) -> str:
        units, loss = self.groups.counted(), "rise" if self._lower_is_better else "drop"
        if math.isnan(self.possible_drop):
            what = "tell that from chance" if is_beyond else f"rule out any {loss}"
            least = self.groups.counted(MIN_UNITS)
            least += ", and a class's in 10 images" * ("." in self.name)
            reason = f"an interval needs objects in {least}"
            return f"With {units}, there is too little data to {what}: {reason}."
        if self.outcome == "failed":
            return f"On {units}, that is more than chance."
        if is_beyond:
            words = f"On {units}, that may be chance."
        elif self.possible_drop > 0:
            words = f"{units} cannot rule out a {loss} of up to {self._amount(self.possible_drop)}."
        else:
            words = f"{units} rule out any {loss}."
        if self.units_needed is None:
            return words
        return f"{words} About {self.groups.counted(self.units_needed)} would decide."


@dataclass(frozen=True, repr=False)
class Gate(Presentable):
    """Whether B may replace A. docs/compare.md describes the outcomes.

    Attributes
    ----------
    outcome : str
        "passed", "failed" or "inconclusive": the worst among the checks.
    passed : bool
        Whether the command exits with 0. Under `allow="inconclusive"`, that outcome does too.
    checks : list of Check
        For each figure: `name`, `outcome`, `a`, `b`, `drop`, `allowed_drop`, `possible_drop`,
        `difference`, `groups` and `units_needed`.
    prove : bool
        Whether a check passes only if its interval excludes a drop beyond the limit.

    Notes
    -----
    `to_dict()`, which is `gate` in the JSON of `detmap compare`, has those four, and the first
    limit as `allowed_drop`.
    """

    _rows_key = "checks"

    outcome: Outcome
    passed: bool
    checks: list[Check]
    prove: bool

    def _document(self) -> dict[str, Any]:
        checks = [
            each._asdict() | {key: getattr(each, key)._asdict() for key in ("difference", "groups")}
            for each in self.checks
        ]
        first = self.checks[0].allowed_drop
        verdict = {"outcome": self.outcome, "passed": self.passed, "prove": self.prove}
        return verdict | {"allowed_drop": first, "checks": checks}

    def _sections(self, most_rows: int | None) -> list[Section]:
        allowed = ", which is allowed" if self.passed and self.outcome == INCONCLUSIVE else ""
        if len(self.checks) == 1:
            return [f"Gate {self.outcome}{allowed}: {self.checks[0]}"]
        worst_first = sorted(
            self.checks, key=lambda each: (-OUTCOMES.index(each.outcome), -each.drop)
        )
        shown = sum(each.outcome != "passed" for each in self.checks) + MOST_PASSES_SHOWN
        lines = [f"{each.outcome}: {each}" for each in worst_first[:shown]]
        lines += [f"passed: {rest:,} more."] if (rest := len(worst_first[shown:])) else []
        return [f"Gate {self.outcome}{allowed}.", lines]


def judge(
    limits: Sequence[Limit],
    measure: Callable[[str], list[Measured]],
    prove: bool,
) -> Gate:
    """Check each limit, and give the worst outcome.

    `measure` gives the figures that a limit's name stands for.
    """
    if not limits:
        raise InputError(f"{option('fail_if_drop')} needs at least one limit")
    checks = []
    for name, allowed_drop in limits:
        if not (found := measure(name)):
            raise InputError(
                f"{option('fail_if_drop')}: there are no objects, so {name!r:.60} names nothing"
            )
        # Of every class or slice, some may have no such figure, as with no small objects.
        defined = [each for each in found if not math.isnan(each.change.a)]
        checks += [_check(each, allowed_drop, prove) for each in defined or found]
    outcome = max((each.outcome for each in checks), key=OUTCOMES.index)
    passed = outcome == "passed" or (
        outcome == INCONCLUSIVE and INCONCLUSIVE in current_run().allow
    )
    return Gate(outcome, passed, checks, prove)


def _check(measured: Measured, allowed_drop: float, prove: bool) -> Check:
    subject, (a, b, difference, verdict), groups, _ = measured
    value, low, high = difference
    drop, least, most = (
        (value, low, high) if is_lower_better(subject.figure) else (-value, -high, -low)
    )
    outcome: Outcome = "inconclusive"
    needed = None
    if math.isnan(drop) or (drop > allowed_drop + ROUNDING and verdict == "worse"):
        outcome = "failed"
    elif drop > allowed_drop + ROUNDING:
        needed = _units_needed(measured, drop - least, drop)
    elif not prove or most <= allowed_drop + ROUNDING:
        outcome = "passed"
    else:
        needed = _units_needed(measured, most - drop, allowed_drop - drop)
    return Check(
        subject.name,
        outcome,
        a,
        b,
        drop + 0.0,
        allowed_drop,
        most + 0.0,
        difference,
        groups,
        needed,
    )


def _units_needed(measured: Measured, margin: float, gap: float) -> int | None:
    """Estimate the units at which the margin would be well within the gap, if the drop is real."""
    if math.isnan(margin) or gap <= ROUNDING:
        return None
    count, tail = measured.groups.count, (1 - measured.level) / 2
    error = margin / float(t_quantile(tail, np.array(max(count - 1, 1))))
    errors_in_gap = float(t_quantile(tail, np.array(math.inf))) + NormalDist().inv_cdf(POWER)
    needed = max(count * (error * errors_in_gap / gap) ** 2, 1.5 * count)
    return math.ceil(float(f"{needed:.2g}")) if needed < MOST_UNITS else None
