"""The version, the errors and warnings, and the checks of a caller's values that raise them."""

import contextlib
import importlib
import math
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Integral
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import numpy as np


__version__ = "0.3.0"


# ---- Errors and warnings -------------------------------------------------------------------------

# A warning points past the frames of these packages. The last two call detmap for their users.
LIBRARIES = ("detmap", "torchmetrics", "transformers")


class InputError(ValueError):
    """Input that has no right figure. The message names the place, the cause and the remedy."""


class UndescribedError(InputError):
    """A source whose fields were not found. The pipeline adds the options that would read it."""


class NoScoresError(InputError):
    """Boxes without scores, given as detections. The pipeline then reads them as labels."""


class InputWarning(NamedTuple):
    """A likely mistake in input that was scored as written. The code is stable."""

    code: str
    message: str

    def __str__(self) -> str:
        return f"warning [{self.code}]: {self.message}"


class DetmapWarning(UserWarning):
    """The category of every Python warning that detmap issues. `code` is stable.

    Each `InputWarning` of a result is also issued as one of these, by the call that returns it.
    """

    def __init__(self, message: str, code: str = "") -> None:
        super().__init__(message)
        self.code = code


def warn_caller(warning: DetmapWarning) -> None:
    """Issue a Python warning at the line of the user's code that called detmap."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in LIBRARIES:
        frame, level = frame.f_back, level + 1
    warnings.warn(warning, stacklevel=level)


class MissingExtraError(ImportError):
    """An optional package is needed. The message has the command that installs it."""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional package that detmap's `extra` installs."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"this needs {module}, which did not import ({error}). "
            f'In detmap\'s source folder, run: pip install ".[{extra}]"'
        ) from error


# ---- Checks of a caller's values, whose errors name the argument ---------------------------------


def _as_float(value: Any) -> float:
    """Convert any single number, such as a tensor's maximum. Anything else gives NaN."""
    with contextlib.suppress(TypeError, ValueError, OverflowError, RuntimeError):
        if not isinstance(value, bool | str | bytes):
            return float(value)
    return math.nan


def finite_number(value: Any, name: str) -> float:
    if not math.isfinite(number := _as_float(value)):
        raise InputError(f"{name} must be a finite number, not {value!r:.80}")
    return number


def positive_number(value: Any, name: str, below: float = math.inf) -> float:
    if not 0 < (number := _as_float(value)) < below:
        limit = f" below {below:g}" if below < math.inf else ""
        raise InputError(f"{name} must be a positive number{limit}, not {value!r:.80}")
    return number


def fraction(value: Any, name: str) -> float:
    if not 0 <= (number := _as_float(value)) <= 1:
        raise InputError(f"{name} must be from 0 to 1, not {value!r:.80}")
    return number


def one_overlap(value: Any, name: str) -> float:
    """Check a single overlap threshold, by default 0.5."""
    if len(given := [0.5] if value is None else as_list(value)) != 1:
        raise InputError(f"{name} takes one overlap here")
    return positive_number(fraction(given[0], name), name)


def whole_number(value: Any, name: str, lowest: int = 1, highest: float = math.inf) -> int:
    if not (isinstance(value, Integral) and lowest <= int(value) <= highest):
        limit = f" to {highest:,}" if highest < math.inf else ""
        raise InputError(f"{name} must be a whole number from {lowest}{limit}, not {value!r:.80}")
    return int(value)


def first_few(
    values: Iterable[Any], most: int | None = 4, spell: Callable[[Any], str] = "{!r:.60}".format
) -> str:
    """List the first values for a message, and say how many more there are."""
    listed = list(values)
    rest = f" and {len(listed) - most:,} more" if most and len(listed) > most else ""
    return ", ".join(map(spell, listed[:most])) + rest


def did_you_mean(
    word: object, known: Iterable[str], other_names: Mapping[str, Sequence[str]] = {}
) -> str:
    """Give a sentence, after a space, with the nearest known spelling. Empty if none is near.

    `other_names` has what words from other tools may mean here, the likeliest first.
    """
    import difflib

    text, by_lower_case = str(word).lower()[:100], {each.lower(): each for each in known}
    meant = [each.lower() for each in other_names.get(text, ()) if each.lower() in by_lower_case]
    longer = [each for each in by_lower_case if len(text.lstrip("-")) > 2 and each.startswith(text)]
    shorter = [each for each in by_lower_case if len(each) > 3 and text.startswith(each)]
    close = difflib.get_close_matches(text, by_lower_case, 1, 0.7)
    near = meant or sorted(longer, key=len) or close or sorted(shorter, key=len, reverse=True)
    return f" Did you mean {by_lower_case[near[0]]}?" if near else ""


def as_list(values: Any) -> list[Any]:
    """Give an option's values, given as one value, several, or text with commas."""
    if isinstance(values, str):
        return [value.strip() for value in values.split(",")]
    if hasattr(values, "tolist"):
        values = values.tolist()
    return list(values) if isinstance(values, Iterable) else [values]


def as_array(value: Any, what: str) -> "np.ndarray":
    """Make a numeric array from a list, an array or a tensor. It may share memory with `value`."""
    import numpy as np

    if hasattr(value, "detach"):
        try:
            return value.numpy(force=True)
        except TypeError:  # NumPy has no bfloat16 or float8; float32 holds them exactly
            return value.detach().float().cpu().numpy()
    if isinstance(value, list | tuple) and value and hasattr(value[0], "detach"):
        value = [as_array(row, what) for row in value]
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{what}: expected a regular array of numbers ({error})") from error
    if array.dtype.kind not in "biuf":
        raise InputError(f"{what}: expected numbers, got {value!r:.60}")
    return array


def values_of(option: Any) -> list[Any]:
    """Give the values of an option that may be repeated, where each may also hold several."""
    return [] if option is None else [value for each in as_list(option) for value in as_list(each)]


def escape_controls(text: str) -> str:
    """Spell out control characters, so that a name cannot steer the terminal."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def pluralize(count: int, noun: str) -> str:
    """Count in words, such as "1 class" or "1,203 classes"."""
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith(('s', 'x')) else 's'}"


STANDARD_STREAM = "-"  # in place of a path, standard input or output
UNFINISHED = ".detmap-unfinished"  # in a folder while files are being moved into it


JSON_FORMAT_VERSION = 1  # of everything that `--json` prints
