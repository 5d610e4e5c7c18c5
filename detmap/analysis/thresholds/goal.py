"""What a confidence threshold is chosen for."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from detmap.run import option
from detmap.utils import InputError, finite_number

BETA_RANGE = (1e-6, 1e6)
USUAL_ASSURANCE = 0.95
NO_MARGIN = 0.5  # a threshold that just fits these images is met about so often
LIMITS = {
    "min_precision": "precision at least {:g}",
    "min_recall": "recall at least {:g}",
    "max_fppi": "at most {:g} false positives per image",
}


@dataclass(frozen=True)
class Goal:
    """What a threshold is chosen for. With only `beta`, that is the best F-beta."""

    beta: float = 1.0
    min_precision: float | None = None
    min_recall: float | None = None
    break_even: bool = False
    score: float | None = None  # a given confidence, so that nothing is chosen
    assurance: float | None = None  # how often the limits must be met on new images
    max_fppi: float | None = None

    def __post_init__(self) -> None:
        if not BETA_RANGE[0] <= finite_number(self.beta, "beta") <= BETA_RANGE[1]:
            raise InputError(f"beta must be a positive number, such as 0.5 or 2; got {self.beta}")
        for name, target in (("precision", self.min_precision), ("recall", self.min_recall)):
            if target is not None and not 0 <= finite_number(target, f"the minimum {name}") <= 1:
                raise InputError(f"the minimum {name} must be from 0 to 1, as in 0.9; got {target}")
        if self.max_fppi is not None and finite_number(self.max_fppi, option("max_fppi")) < 0:
            raise InputError(
                f"{option('max_fppi')} must be 0 or more, as in 0.1; got {self.max_fppi}"
            )
        if self.score is not None:
            finite_number(self.score, "the confidence")
        if self.assurance is not None:
            if not NO_MARGIN <= finite_number(self.assurance, option("assurance")) < 1:
                raise InputError(
                    f"{option('assurance')} must be from 0.5 to below 1, as in 0.95; got "
                    f"{self.assurance}"
                )
            if not self.has_target:
                raise InputError(
                    f"{option('assurance')} needs a minimum precision or recall, or "
                    f"{option('max_fppi')}, to be sure of"
                )
        elif self.has_target:
            object.__setattr__(self, "assurance", USUAL_ASSURANCE)
        if self.has_target + bool(self.break_even) + (self.score is not None) > 1:
            raise InputError(
                "choose one goal: a confidence, break-even, or limits on precision, recall and "
                "false positives"
            )

    @property
    def limits(self) -> dict[str, float]:
        """The limits that are set, by their fields' names."""
        return {name: value for name in LIMITS if (value := getattr(self, name)) is not None}

    @property
    def has_target(self) -> bool:
        return bool(self.limits)

    @property
    def limits_false_positives(self) -> bool:
        return self.min_precision is not None or self.max_fppi is not None

    @property
    def is_assured(self) -> bool:
        return self.assurance is not None and self.assurance > NO_MARGIN

    def without_margin(self) -> "Goal":
        return replace(self, assurance=NO_MARGIN)

    @property
    def f_name(self) -> str:
        return f"F{self.beta:g}"

    def describe_limits(self) -> str:
        return " and ".join(LIMITS[name].format(value) for name, value in self.limits.items())

    def __str__(self) -> str:
        if self.score is not None:
            return f"confidence {self.score:g}"
        if self.break_even:
            return "break-even, where precision meets recall"
        best = self.f_name
        if self.limits_false_positives != (self.min_recall is not None):
            best = "recall" if self.min_recall is None else "precision"
        limits = f" with {self.describe_limits()}" if self.has_target else ""
        sure = f", at assurance {self.assurance:g}" if self.is_assured else ""
        return f"the best {best}{limits}{sure}"


# ---- The nearest goal ----------------------------------------------------------------------------

SHARES = [step / 100 for step in range(100, 0, -1)]
COUNTS = [float(f"{digits}e{power}") for power in range(-7, 4) for digits in range(10, 100)]


def nearest_goal(goal: Goal, threshold_for: Callable[[Goal], float]) -> Goal | None:
    """Loosen one limit until a threshold meets the goal, keeping the others if they can be kept.

    Recall gives way first, since false positives are what a contract usually limits.
    """
    order = [name for name in ("min_recall", "min_precision", "max_fppi") if name in goal.limits]
    alone = [_with_limits(goal, {name: goal.limits[name]}) for name in order[::-1]]
    for start, name in [*((goal, name) for name in order), *zip(alone, order[::-1], strict=True)]:
        limit = goal.limits[name]
        if name == "max_fppi":
            values = [each for each in COUNTS if each > limit]
        else:
            values = [each for each in SHARES if each < limit]
        values = [limit, *values]  # which may be met once the other limits are gone
        looser = [_with_limits(goal, start.limits | {name: each}) for each in values]
        if found := _first_met(looser, threshold_for):
            return found
    return None


def _with_limits(goal: Goal, limits: dict[str, float]) -> Goal:
    fields: dict[str, Any] = {name: limits.get(name) for name in LIMITS}
    return replace(goal, **fields)


def _first_met(goals: Sequence[Goal], threshold_for: Callable[[Goal], float]) -> Goal | None:
    """Search by halves among goals that grow ever easier."""
    low, high = 0, len(goals)
    while low < high:
        middle = (low + high) // 2
        low, high = (
            (middle + 1, high) if math.isnan(threshold_for(goals[middle])) else (low, middle)
        )
    return goals[low] if low < len(goals) else None
