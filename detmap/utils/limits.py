"""Read the limits of a gate, such as `AP=0.4,car.AP50=0.6`."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from detmap.utils import InputError

# These are not all fractions: they count false positives, metres, radians or metres a second.
LOWER_IS_BETTER = frozenset(
    {"fppi", "mr", "olrp", *(f"{mean}a{kind}e" for mean in ("", "m") for kind in "tsova")}
)


class Limit(NamedTuple):
    name: str  # a figure, after any class or slice and a dot
    value: float


def is_lower_better(name: str) -> bool:
    return name.rpartition(".")[2].lower() in LOWER_IS_BETTER


def parse_limits(given: Any, flag: str) -> list[Limit]:
    """Take a number for the mAP, text as on the command line, a dict by name, or a list of them."""
    if isinstance(given, list | tuple):
        return [limit for each in given for limit in parse_limits(each, flag)]
    if isinstance(given, Mapping):
        entries = list(given.items())
    else:  # a class's name may hold a comma
        entries = [each.rpartition("=")[::2] for each in _split(str(given))]
    limits = []
    for name, number in entries:
        limit = Limit(str(name).strip() or "AP", _number(number))
        if not 0 <= limit.value <= (1e9 if is_lower_better(limit.name) else 1):
            entry = f"{name}={number}".removeprefix("=")
            raise InputError(
                f"{flag} must be from 0 to 1, alone or after a name, as in AP=0.4; "
                f"got {entry!r:.80}"
            )
        limits.append(limit)
    return limits


def _split(text: str) -> list[str]:
    """Split at each comma that follows a limit's number."""
    entries: list[str] = []
    for part in text.split(","):
        if entries and math.isnan(_number(entries[-1].rpartition("=")[2])):
            part = f"{entries.pop()},{part}"
        entries.append(part)
    return entries


def _number(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan
