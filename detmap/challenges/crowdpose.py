"""CrowdPose: poses of 14 points, and AP on images by how crowded they are."""

import math

import numpy as np

from detmap.challenges.poses import PoseChallenge, figures_on
from detmap.data import Dataset
from detmap.engine.summary import MetricValue
from detmap.native import Floats
from detmap.protocols import MetricSpec, Protocol

# Shoulders, elbows, wrists, hips, knees and ankles, in pairs; then the head's top and the neck.
SIGMAS = np.repeat([0.79, 0.72, 0.62, 1.07, 0.87, 0.89, 0.79], 2) / 10.0
LEVELS, LEVEL_STARTS = ("easy", "medium", "hard"), (0.2, 0.8)  # of an image's `crowdIndex`
DECIMALS = 4  # to which the tool rounds a level's AP


def _crowd_indices(dataset: Dataset) -> Floats:
    """Give each image's `crowdIndex`, or NaN."""
    records = dataset.images.attributes()
    stated = (records.get(image, {}).get("crowdIndex") for image in dataset.images.ids)
    return np.array([each if type(each) in (int, float) else math.nan for each in stated], float)


class CrowdPose(PoseChallenge):
    sigmas = tuple(SIGMAS.tolist())
    own_warnings = ("looks-like-crowdpose", "keypoint-counts-differ")

    def further_figures(self, dataset: Dataset, protocol: Protocol) -> list[MetricValue]:
        """Score each level's images. If an image has no level, the levels are undefined."""
        indices, figures = _crowd_indices(dataset), []
        levels, are_known = np.digitize(indices, LEVEL_STARTS), not np.isnan(indices).any()
        every_class = np.arange(len(dataset.classes.ids), dtype=np.int32)
        for level, name in enumerate(LEVELS):
            numbers = np.where((levels == level) & are_known, np.arange(len(indices)), -1)
            own = dataset.renumber(numbers.astype(np.int32), every_class)
            (figure,) = figures_on(own, protocol, MetricSpec(f"AP_{name}"))
            figures.append(figure._replace(value=round(figure.value, DECIMALS)))
        return figures


CHALLENGE = CrowdPose()
