"""Find what can be had instead of a goal that no threshold meets."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from detmap.analysis.goal import LIMITS, Goal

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
