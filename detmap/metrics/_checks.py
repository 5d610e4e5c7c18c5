"""Turn what users pass into arrays that the formulas can trust."""

import contextlib
from collections.abc import Iterable
from typing import Any, Literal, NoReturn

import numpy as np

from detmap.rates import ratio
from detmap.run import option
from detmap.utils import DetmapWarning, InputError, as_array, first_few

# Wide enough for a softmax in bfloat16 or a CSV file with rounded figures.
SUM_TOLERANCE = 0.005


class MetricWarning(DetmapWarning):
    """A figure was computed as asked, but is likely to mislead. `code` is stable."""


def raise_invalid(values: np.ndarray, wrong: np.ndarray, what: str, remedy: str) -> NoReturn:
    """Raise an error that shows the first of the values flagged as `wrong`."""
    index = [int(axis) for axis in np.unravel_index(np.argmax(wrong), wrong.shape)]
    value = values.item(*index)
    shown = "NaN" if value != value else repr(value)
    place = f" at index {index[0] if len(index) == 1 else index}" if index else ""
    others = f" (and {wrong.sum() - 1} more)" if wrong.sum() > 1 else ""
    raise InputError(f"{what}: found {shown}{place}{others}; {remedy}")


def is_number(text: Any) -> bool:
    try:
        float(text)
    except (TypeError, ValueError, RuntimeError):
        return False
    return True


def as_values(value: Any, what: str) -> np.ndarray:
    """Convert as `as_array` does, but let a sequence hold names too."""
    with contextlib.suppress(TypeError, ValueError, RuntimeError):  # as_array explains these
        if not hasattr(value, "detach") and (array := np.asarray(value)).ndim:
            return array if array.dtype.kind in "OSU" else as_array(array, what)
    return as_array(value, what)


def as_numeric(value: Any, what: str) -> np.ndarray:
    """Convert to an array of real numbers in its own dtype, with its values unchecked."""
    array = as_values(value, what)
    if array.dtype.kind in "biuf":
        return array
    try:
        return array.astype(float)
    except (TypeError, ValueError):
        raise_invalid(array, ~np.vectorize(is_number)(array), what, "expected a number")


def as_numbers(value: Any, what: str, *, allow_infinite: bool = False) -> np.ndarray:
    """Convert to an array of real numbers without NaN, in its own dtype."""
    array = as_numeric(value, what)
    if array.dtype.kind == "f":
        wrong = np.isnan(array) if allow_infinite else ~np.isfinite(array)
        if wrong.any():
            raise_invalid(array, wrong, what, "fix or remove such samples")
    return array


def as_probabilities(value: Any, what: str) -> np.ndarray:
    """Check and give distributions along the last axis, in float64 and summing to exactly 1."""
    array = as_numbers(value, what).astype(np.float64)
    if array.ndim == 0 or array.size == 0:
        raise InputError(f"{what}: expected at least one distribution, got shape {array.shape}")
    if (negative := array < 0).any():
        raise_invalid(
            array, negative, what, "none can be negative. If these are logits, apply softmax"
        )
    sums = array.sum(axis=-1)
    if (wrong := np.abs(sums - 1) > SUM_TOLERANCE).any():
        remedy = "each distribution must sum to 1. Apply softmax to logits, or normalise counts"
        raise_invalid(np.round(sums, 6), wrong, f"sum of {what}", remedy)
    array /= np.expand_dims(sums, -1)
    return array


def as_whole_numbers(array: np.ndarray, what: str, remedy: str) -> np.ndarray:
    """Take integers from an array that may hold them as floats, as a CSV file does."""
    if array.dtype.kind in "iu":
        return array
    if array.dtype.kind == "b":
        return array.astype(np.uint8)
    if (wrong := (array != np.trunc(array)) | np.isinf(array)).any():
        raise_invalid(array, wrong, what, remedy)
    return array.astype(np.int64)


def as_labels(value: Any, what: str = "labels") -> np.ndarray:
    """Convert to one class per sample, as integers or as text. One-hot rows become indices."""
    array = without_unit_column(as_values(value, what))
    if array.ndim == 2 and array.dtype.kind in "biuf" and _is_one_hot(array):
        return array.argmax(axis=1)
    if array.ndim != 1:
        raise InputError(
            f"{what}: expected one class per sample, with shape (n,) or as one-hot rows, got "
            f"shape {array.shape}. Flatten it, or check the order of the arguments"
        )
    if not is_text(array):
        remedy = "a class is a whole number or a name. Labels come first, then scores"
        return as_whole_numbers(as_numbers(array, what), what, remedy)
    if array.dtype.kind == "O":
        missing = np.array([not isinstance(item, str) for item in array])
        if missing.any():
            raise_invalid(
                array, missing, what, "the other classes are names, so this must be one too"
            )
    names = array.astype(str)
    if (blank := names == "").any():
        raise_invalid(names, blank, what, "every sample needs a class")
    return names


def is_text(array: np.ndarray) -> bool:
    if array.dtype.kind == "O":
        return any(isinstance(item, str) for item in array.flat)
    return array.dtype.kind in "SU"


def _is_one_hot(rows: np.ndarray) -> bool:
    return bool(np.all((rows == 0) | (rows == 1)) and np.all(rows.sum(axis=1) == 1))


def without_unit_column(array: np.ndarray) -> np.ndarray:
    return array[:, 0] if array.ndim == 2 and array.shape[1] == 1 else array


def check_same_length(labels: np.ndarray, others: np.ndarray, what: str) -> None:
    if len(labels) != len(others):
        raise InputError(
            f"there are {len(labels)} labels but {len(others)} {what} (shape {others.shape}); "
            "give one per sample"
        )


def check_mergeable(others: Iterable[Any], kind: type) -> None:
    for other in others:
        if not isinstance(other, kind):
            raise InputError(f"expected a {kind.__name__} to merge, got {type(other).__name__}")


# ---- Classes and averages ------------------------------------------------------------------------
#
# How labels map to score columns, and how per-class figures are averaged.

Average = Literal["macro", "micro", "weighted"] | None


def as_classes(classes: Iterable[Any]) -> list[Any]:
    """Give the user's classes, in order, as Python integers or strings."""
    if isinstance(classes, str) or not isinstance(classes, Iterable):
        raise InputError(f"classes must be a list of names, or such as range(10); got {classes!r}")
    values = as_labels(list(classes), "classes").tolist()
    if not values or len(set(values)) < len(values):
        raise InputError(f"classes must name each class once, got [{first_few(values)}]")
    return values


def class_indices(labels: np.ndarray, classes: list[Any], what: str) -> np.ndarray:
    """Give each label's position in `classes`. Where classes are names, numbers are positions."""
    known = np.array(classes)
    if is_text(known) and not is_text(labels):
        known = np.arange(len(classes))
    if is_text(labels) and not is_text(known):
        raise InputError(
            f"{what} are names ({first_few(np.unique(labels).tolist())}) but the classes are "
            f"numbered; give the class of each score column, in order, as {option('classes')}"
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
