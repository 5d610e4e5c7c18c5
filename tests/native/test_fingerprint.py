"""Whatever Numba builds into a kernel must change its fingerprint."""

import importlib
import sys

import pytest

from detmap.native import arguments, calling

KERNEL = """
from detmap.native import kernel
import imported
from imported import *

@kernel
def read(pair: Pair) -> int:
    return LIMIT + SIZES[1][0] + TEXT[0] + TABLE[0] + UNIT.x + imported.DOTTED + scaled(pair.x)
"""
IMPORTED = """
from typing import NamedTuple
import numpy as np
from detmap.native import Ints
from helpers import scaled

class Pair(NamedTuple):
    x: int
    y: Ints

LIMIT, SIZES, TEXT, DOTTED, UNREAD = 2**70, ((1,), (2, 3)), b"ab", 4, 5
TABLE, UNIT = np.zeros(4, np.int64), Pair(6, 7)
"""
HELPERS = """
from detmap.native import helper
from far import FACTOR, SHIFT

@helper
def scaled(value, shift=SHIFT):
    return value * FACTOR + shift
"""
SOURCES = {"subject": KERNEL, "imported": IMPORTED, "helpers": HELPERS, "far": "FACTOR,SHIFT=8,9"}


def fingerprint_of(folder, old="", new=""):
    folder.mkdir()
    for name, text in SOURCES.items():
        (folder / f"{name}.py").write_text(text.replace(old, new), "utf-8")
    kernels, helpers = len(arguments.KERNELS), len(arguments.HELPERS)
    sys.path.insert(0, str(folder))
    try:
        importlib.import_module("subject")
        return calling.fingerprint.__wrapped__("subject")
    finally:
        del sys.path[0], arguments.KERNELS[kernels:], arguments.HELPERS[helpers:]
        for name in SOURCES:
            del sys.modules[name]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("2**70", "2**71"),
        ("(2, 3)", "(9, 3)"),
        ('b"ab"', 'b"cb"'),
        ("4, 5", "0, 5"),
        ("np.zeros", "np.ones"),
        ("np.int64", "np.float64"),
        ("Pair(6, 7)", "Pair(7, 6)"),
        ("x: int", "x: float"),
        ("y: Ints", "y: int"),
        ("=8,9", "=1,9"),
        ("=8,9", "=8,1"),
        ("FACTOR + shift", "FACTOR - shift"),
        ("LIMIT + ", "LIMIT - "),
    ],
)
def test_a_change_to_what_a_kernel_reads(tmp_path, old, new):
    assert fingerprint_of(tmp_path / "a") != fingerprint_of(tmp_path / "b", old, new)


def test_neither_the_folder_nor_an_unread_constant_matters(tmp_path):
    assert fingerprint_of(tmp_path / "a") == fingerprint_of(tmp_path / "b", "4, 5", "4, 0")
