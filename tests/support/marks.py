"""Marks for some of a test's cases."""

import pytest


def heavy(*values):
    """Leave these cases to `-m heavy`, so that the everyday run stays short."""
    return [pytest.param(each, marks=pytest.mark.heavy) for each in values]
