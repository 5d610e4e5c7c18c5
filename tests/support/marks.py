"""Marks for some of a test's cases."""

import pytest


def heavy(*cases):
    """Leave these cases to `-m heavy`, so that the everyday run stays short.

    A tuple is the arguments of one case.
    """
    rows = [each if isinstance(each, tuple) else (each,) for each in cases]
    return [pytest.param(*row, marks=pytest.mark.heavy) for row in rows]


def heavy_but(cases, *quick):
    """All the cases, with only the `quick` ones in the everyday run."""
    return [*quick, *heavy(*(each for each in cases if each not in quick))]
