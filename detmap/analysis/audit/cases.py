"""Disagreements between a detector and the labels, as features, and how common label errors are."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from detmap.native import Floats

USUAL_RATE, HIGHEST_RATE = 0.01, 0.02  # the share of labels taken to have one kind of error


class Cases(NamedTuple):
    """Disagreements of one kind, which are either observed or planted in sound labels."""

    features: Sequence[np.ndarray]  # each on a scale of about 1; the first may differ by class
    label: np.ndarray
    severity: Sequence[Floats]  # one or two measures that are high where a case looks like an error
    weight: Floats | float = 1.0  # how many cases each stands for
    priority: Floats | float = 1.0  # rare and telling cases are sampled more often
    confused_with: np.ndarray | int = 0  # the second class, where a case has two
