"""The functions that are compiled: kernels, and the helpers that they call."""

from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

KERNELS: list[Callable[..., Any]] = []
HELPERS: list[Callable[..., Any]] = []
RARE_HELPERS: list[Callable[..., Any]] = []


def helper(function: Function) -> Function:
    """Mark a function that kernels call. It is inlined there, and stays plain Python here."""
    HELPERS.append(function)
    return function


def rare_helper(function: Function) -> Function:
    """A helper that is not inlined, so it takes no registers from a loop that seldom runs it."""
    RARE_HELPERS.append(function)
    return helper(function)


def kernels_of(module: str) -> list[Callable[..., Any]]:
    return [function for function in KERNELS if function.__module__ == module]
