"""Run a joined dataset through matching, ranking and the summary."""

import importlib
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from detmap.data import Dataset
from detmap.data.options import Options
from detmap.engine.matching import Matches, match, plan_matching
from detmap.engine.ranking import Ranking, count_objects, rank
from detmap.engine.selection import apply_selection
from detmap.engine.summary import (
    DatasetCounts,
    Summary,
    confidence_curves,
    curves_needed,
    summarize,
)
from detmap.geometry import geometry
from detmap.native import Flags, Floats, Ints
from detmap.protocols import Protocol
from detmap.utils import InputError, InputWarning


class Scoring(NamedTuple):
    """Every stage of one evaluation. Analyses start from here."""

    dataset: Dataset
    protocol: Protocol
    matches: Matches
    ranking: Ranking
    summary: Summary
    # The rest is for benchmarks with their own scoring.
    warnings: Sequence[InputWarning] = ()  # the traps of the benchmark's rules that apply
    own_ap: Callable[[Ints, Flags, Ints], Floats] | None = None
    """Each class's AP at one threshold, from where each class starts among ranked detections,
    which of those are true, and the counts of objects. None where `Ranking.curves` gives it."""

    def counts(self) -> DatasetCounts:
        dataset, ranking = self.dataset, self.ranking
        names = dataset.classes.display_names()
        return DatasetCounts(
            len(dataset.images.ids),
            names,
            ranking.objects[0],
            ranking.detections,
            dataset.object_origin.format,
        )

    def matches_under(self, narrow: Protocol) -> Matches:
        """With `matched_object`, for this protocol narrowed to one threshold, size and cap."""
        if self.protocol.benchmark is None:
            return match(self.dataset, narrow, with_matched_objects=True)
        from detmap.engine.benchmarks.outcomes import at_threshold

        return at_threshold(self.matches, self.protocol, narrow)


def _module_of(benchmark: str) -> ModuleType:
    return importlib.import_module(f"detmap.engine.benchmarks.{benchmark.partition('-')[0]}")


def own_resampler(scoring: Scoring) -> Callable[[Flags], tuple[Floats, float]]:
    """For a benchmark: each class's AP, and the mAP, on the flagged images."""
    return _module_of(str(scoring.protocol.benchmark)).resampler(scoring)


def score(dataset: Dataset, protocol: Protocol) -> Scoring:
    if protocol.benchmark is not None:
        with np.errstate(over="ignore", invalid="ignore"):  # a diverged model's numbers may be huge
            return _module_of(protocol.benchmark).score(dataset, protocol)
    if protocol.inclusive_pixels and not dataset.in_pixels and geometry(dataset.iou_type).is_box:
        raise InputError(
            f"{protocol.name} adds a pixel to each side, but the boxes are fractions of images "
            "whose sizes are unknown. Give --images or --image-sizes."
        )
    matching = plan_matching(dataset, protocol)
    matches = matching.matches
    objects = count_objects(dataset.objects.label, matches.counted, len(dataset.classes.ids))
    ranking = rank(matches, objects, protocol)
    curves = ranking.curves_in_turn(curves_needed(protocol), pending=matching)
    frequencies = dataset.classes.frequencies
    summary = summarize(protocol, curves, frequencies, lambda: confidence_curves(ranking))
    return Scoring(dataset, protocol, matches, ranking, summary)


class Evaluation(NamedTuple):
    """One finished evaluation, as the analyses and the report take it."""

    scoring: Scoring
    warnings: list[InputWarning]
    options: Options
    unfiltered: Dataset  # before any images or classes were left out of `scoring.dataset`
    applied: dict[str, Any]  # the options that changed what was scored, for the output
    inputs: frozenset[str] = frozenset()  # the files that were read, which no output may replace

    def with_all_classes(self) -> Scoring:
        """The same images with no class left out, for errors that involve another class."""
        if self.options.only_classes is None:
            return self.scoring
        options = self.options._replace(only_classes=None)
        return score(apply_selection(self.unfiltered, options), self.scoring.protocol)
