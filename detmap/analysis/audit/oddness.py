"""How badly a label fits its class, judged by the other labels alone.

Each function gives, per object, the log of its likelihood in a class drawn at random over that in
its own class. It helps most where the detector is weak.
"""

import numpy as np

from detmap.data import Table
from detmap.native import Flags, Floats

PRIOR_LABELS = 4  # what holds for all classes weighs as much as this many labels of one
DEGREES_OF_FREEDOM = 8  # heavy tails, since sound labels can be very large or very small


def unusual_shape(objects: Table) -> Floats:
    """By the box's area and proportions."""
    width, height = np.log(np.nan_to_num(objects.boxes_as("xywh")[:, 2:]).clip(1e-6, 1e12)).T
    label, log_ratio = objects.label, np.zeros(len(objects))
    weight = np.bincount(label)[label] - 1 + PRIOR_LABELS
    for measure in (width + height, width - height) if len(objects) else ():
        standard = (measure - measure.mean()) / (measure.std() + 0.1)
        mean = _sum_of_others(label, standard) / weight
        variance = (_sum_of_others(label, standard**2) + PRIOR_LABELS) / weight - mean**2
        log_ratio += _log_student(standard, 1.0) - _log_student(standard - mean, variance)
    return log_ratio


def unusual_company(objects: Table, has_company: Flags) -> Floats:
    """By whether its image has another label of its class, as is usual for books."""
    label, labels = objects.label, np.bincount(objects.label)
    overall = (has_company.sum() + 1) / (len(label) + 2)
    in_class = _sum_of_others(label, 1.0 * has_company) + PRIOR_LABELS * overall
    in_class /= labels[label] - 1 + PRIOR_LABELS
    images = len(np.unique(objects.image))
    absent = np.exp(-labels / max(images, 1))  # if the class were spread evenly over the images
    by_chance = np.clip(1 - absent @ labels / max(len(label), 1), 0.01, 0.99)
    return np.log(np.where(has_company, by_chance / in_class, (1 - by_chance) / (1 - in_class)))


def _sum_of_others(label: np.ndarray, values: Floats) -> Floats:
    return np.bincount(label, values)[label] - values


def _log_student(deviation: Floats, variance: Floats | float) -> Floats:
    spread = np.log1p(deviation**2 / (DEGREES_OF_FREEDOM * variance))
    return -(np.log(variance) + (DEGREES_OF_FREEDOM + 1) * spread) / 2
