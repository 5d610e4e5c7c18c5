"""How labels map to score columns, and how per-class figures are averaged."""

from collections.abc import Iterable
from typing import Any, Literal

import numpy as np

from detmap.metrics._checks import as_labels, is_text, raise_invalid
from detmap.utils import InputError, first_few
from detmap.utils.rates import ratio

Average = Literal["macro", "micro", "weighted"] | None


def as_classes(classes: Iterable[Any]) -> list[Any]:
    """The user's classes, in order, as Python integers or strings."""
    if isinstance(classes, str) or not isinstance(classes, Iterable):
        raise InputError(f"classes must be a list of names, or such as range(10); got {classes!r}")
    values = as_labels(list(classes), "classes").tolist()
    if not values or len(set(values)) < len(values):
        raise InputError(f"classes must name each class once, got [{first_few(values)}]")
    return values


def class_indices(labels: np.ndarray, classes: list[Any], what: str) -> np.ndarray:
    """Each label's position in `classes`. Where classes are names, numbers are positions."""
    known = np.array(classes)
    if is_text(known) and not is_text(labels):
        known = np.arange(len(classes))
    if is_text(labels) and not is_text(known):
        raise InputError(
            f"{what} are names ({first_few(np.unique(labels).tolist())}) but the classes are "
            "numbered; give the class of each score column, in order, as `classes`"
        )
    order = np.argsort(known)
    indices = order[np.searchsorted(known, labels, sorter=order).clip(max=len(known) - 1)]
    if (unknown := known[indices] != labels).any():
        raise_invalid(
            labels, unknown, what, f"the {len(known)} classes are {first_few(known.tolist())}"
        )
    return indices


def check_average(average: Average) -> None:
    if average not in (None, "macro", "micro", "weighted"):
        raise InputError(f"average must be 'macro', 'micro', 'weighted' or None, not {average!r}")


def class_mean(figures: np.ndarray, samples: np.ndarray, average: Average) -> Any:
    """The macro or weighted mean over the classes whose figure is defined; None keeps them all."""
    if average is None:
        return figures
    defined = ~np.isnan(figures)
    weights = samples[defined] if average == "weighted" else np.ones(defined.sum())
    return ratio(figures[defined] @ weights, weights.sum())
