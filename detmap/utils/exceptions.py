"""How detmap says that input is wrong, suspicious, or needs a package that is absent."""

import importlib
import sys
import warnings
from types import ModuleType
from typing import NamedTuple

# A warning points past the frames of these packages. The last two call detmap for their users.
LIBRARIES = ("detmap", "torchmetrics", "transformers")


class InputError(ValueError):
    """Input that has no right figure. The message names the place, the cause and the remedy."""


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


def raise_on_warnings(found: list[InputWarning]) -> None:
    """What `strict` does."""
    if found:
        raise InputError("\n".join(f"[{code}] {message}" for code, message in found))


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
