"""How detmap says that input is wrong, suspicious, or needs a package that is absent."""

import importlib
from types import ModuleType
from typing import NamedTuple


class InputError(ValueError):
    """Input that has no right figure. The message names the place, the cause and the remedy."""


class InputWarning(NamedTuple):
    """A likely mistake in input that was scored as written. The code is stable."""

    code: str
    message: str

    def __str__(self) -> str:
        return f"warning [{self.code}]: {self.message}"


def raise_on_warnings(warnings: list[InputWarning]) -> None:
    """What `strict` does."""
    if warnings:
        raise InputError("\n".join(f"[{code}] {message}" for code, message in warnings))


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
