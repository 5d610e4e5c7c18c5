"""Run a joined dataset through matching, ranking and the summary."""

from collections.abc import Sequence

from detmap.data import Dataset
from detmap.engine.matching import Matches, match, plan_matching
from detmap.engine.ranking import CurveSpec, Ranking, count_objects, rank
from detmap.engine.summary import (
    DatasetCounts,
    Summary,
    confidence_curves,
    curves_needed,
    summarize,
)
from detmap.geometry import geometry
from detmap.native import Floats
from detmap.protocols import Protocol
from detmap.run import either_size_option
from detmap.utils import InputError, InputWarning


class Scoring:
    """Every stage of one evaluation. Analyses start from here."""

    warnings: Sequence[InputWarning] = ()  # about the rules themselves, which only a challenge has

    def __init__(
        self,
        dataset: Dataset,
        protocol: Protocol,
        matches: Matches,
        ranking: Ranking,
        summary: Summary,
    ) -> None:
        self.dataset, self.protocol = dataset, protocol
        self.matches, self.ranking, self.summary = matches, ranking, summary

    def counts(self) -> DatasetCounts:
        """Count the images, and each class's objects and detections."""
        images, names = len(self.dataset.images.ids), self.dataset.classes.display_names()
        return DatasetCounts(images, names, self.ranking.objects[0], self.ranking.detections)

    def matches_under(self, narrow: Protocol) -> Matches:
        """Match with `matched_object`, under the protocol narrowed to a threshold, size and cap."""
        return match(self.dataset, narrow, with_matched_objects=True)

    def class_ap_of(self, ranking: Ranking) -> Floats:
        """Compute each class's AP for another ranking, which has one threshold and size range."""
        (curves,) = ranking.curves([CurveSpec(0, None, with_samples=False)])
        return curves.for_all_classes(curves.ap[0])


def run_engine(dataset: Dataset, protocol: Protocol) -> Scoring:
    """Score a dataset under a protocol whose fields state all its rules."""
    if protocol.inclusive_pixels and not dataset.in_pixels and geometry(dataset.iou_type).is_box:
        raise InputError(
            f"{protocol.name} adds a pixel to each side, but the boxes are fractions of images "
            f"whose sizes are unknown. Give {either_size_option()}."
        )
    matching = plan_matching(dataset, protocol)
    matches = matching.matches
    objects = count_objects(dataset.objects.label, matches.counted, len(dataset.classes.ids))
    ranking = rank(matches, objects, protocol)
    curves = ranking.curves_in_turn(curves_needed(protocol), pending=matching)
    frequencies = dataset.classes.frequencies
    summary = summarize(protocol, curves, frequencies, lambda: confidence_curves(ranking))
    return Scoring(dataset, protocol, matches, ranking, summary)
