"""Run a joined dataset through matching, ranking and the summary."""

from typing import NamedTuple

from detmap.data.tables import Dataset
from detmap.engine.matching import Matches, match
from detmap.engine.ranking import Ranking, count_objects, rank
from detmap.engine.summary import (
    DatasetCounts,
    Summary,
    confidence_curves,
    curves_needed,
    summarize,
)
from detmap.geometry import geometry
from detmap.protocols import Protocol
from detmap.utils.exceptions import InputError


class Scoring(NamedTuple):
    """Every stage of one evaluation. Analyses start from here."""

    dataset: Dataset
    protocol: Protocol
    matches: Matches
    ranking: Ranking
    summary: Summary

    def counts(self) -> DatasetCounts:
        dataset, ranking = self.dataset, self.ranking
        names = dataset.classes.display_names()
        return DatasetCounts(len(dataset.images.ids), names, ranking.objects[0], ranking.detections)


def score(dataset: Dataset, protocol: Protocol) -> Scoring:
    if protocol.inclusive_pixels and not dataset.in_pixels and geometry(dataset.iou_type).is_box:
        raise InputError(
            f"{protocol.name} adds a pixel to each side, but the boxes are fractions of images "
            "whose sizes are unknown. Give --images or --image-sizes."
        )
    matches = match(dataset, protocol)
    objects = count_objects(dataset.objects.label, matches.counted, len(dataset.classes.ids))
    ranking = rank(matches, objects, protocol)
    curves = ranking.curves_in_turn(curves_needed(protocol))
    frequencies = dataset.classes.frequencies
    summary = summarize(protocol, curves, frequencies, lambda: confidence_curves(ranking))
    return Scoring(dataset, protocol, matches, ranking, summary)
