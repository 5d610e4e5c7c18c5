"""`--fail-under`: the least value of a figure, overall or for a class."""

import argparse
import math
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from detmap.utils.exceptions import InputError

EVERY_CLASS = "*"


class Gate(NamedTuple):
    name: str  # a figure, or a class, a dot and a figure
    least: float


class Outcome(NamedTuple):
    name: str
    value: float
    least: float

    @property
    def passed(self) -> bool:
        return self.value >= self.least

    def __str__(self) -> str:
        value = "undefined" if math.isnan(self.value) else f"{self.value:.6g}"
        return f"{self.name} is {value}, and must be at least {self.least:g}"


def parse_gates(text: str) -> list[Gate]:
    gates = []
    for gate in re.split(r"(?<=[\d.]),", text):  # a class's name may hold a comma
        name, _, number = gate.rpartition("=")
        try:
            least = float(number)
        except ValueError:
            least = math.nan
        if not 0 <= least <= 1:
            raise argparse.ArgumentTypeError(f"expected NAME=0..1, such as AP=0.4; got {gate!r}")
        gates.append(Gate(name.strip() or "AP", least))
    return gates


def check_gates(
    gates: list[Gate],
    figures: Mapping[str, float],
    objects: Mapping[str, int],
    figures_of: Callable[[str], Mapping[str, float]],
) -> list[Outcome]:
    """`objects` counts each class's objects, and `figures_of` gives one class's figures."""
    outcomes = []
    for name, least in gates:
        class_name, dot, figure = name.rpartition(".")
        if not dot or name.lower() in map(str.lower, figures):
            outcomes.append(Outcome(name, _look_up(name, figures), least))
            continue
        if class_name not in objects and class_name != EVERY_CLASS:
            known = ", ".join(list(objects)[:10])
            raise InputError(
                f"--fail-under: no class {class_name!r} was scored. The first are: {known}"
            )
        labelled = [each for each, count in objects.items() if count]
        for each in [class_name] if class_name in objects else labelled:
            outcomes.append(Outcome(f"{each}.{figure}", _look_up(figure, figures_of(each)), least))
    return outcomes


def _look_up(name: str, figures: Mapping[str, float]) -> float:
    if (value := {key.lower(): each for key, each in figures.items()}.get(name.lower())) is None:
        raise InputError(
            f"--fail-under: there is no figure {name!r}; choose from {', '.join(figures)}. "
            "With --thresholds there are also precision, recall and f."
        )
    return value
