"""What the challenges of poses share: COCO's keypoint rules, with further figures."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np

from detmap.challenges.base import Challenge
from detmap.challenges.common import RULES_BEYOND_FIELDS
from detmap.data import Dataset
from detmap.display import TextTable
from detmap.engine import Scoring, run_engine
from detmap.engine.summary import MetricValue
from detmap.options import Options
from detmap.protocols import PROTOCOLS, MetricSpec, Protocol
from detmap.run import option
from detmap.utils import InputError


class PoseChallenge(Challenge):
    """A challenge that the engine scores, and that adds figures to the protocol's summary."""

    refusals: ClassVar[Mapping[str, str]] = RULES_BEYOND_FIELDS
    sigmas: tuple[float, ...]

    def require_options(self, options: Options) -> None:
        if (protocol := options.protocol).iou_type != "keypoints":
            raise InputError(
                f"{protocol.name} scores keypoints, not {option('iou_type', protocol.iou_type)}"
            )

    def with_defaults(self, options: Options) -> Options:
        return options._replace(sigmas=self.sigmas) if options.sigmas is None else options

    def score(self, dataset: Dataset, protocol: Protocol) -> Scoring:
        scoring = run_engine(dataset, protocol)
        own = PROTOCOLS[str(protocol.benchmark)].summary
        if protocol.summary[: len(own)] == own:  # an analysis asks for fewer figures
            summary, further = scoring.summary, self.further_figures(dataset, protocol)
            summary.metric_values += further
            values = np.nan_to_num([each.value for each in further], nan=-1.0)
            summary.stats = np.append(summary.stats, values)
        return scoring

    def summary_table(self, protocol: Protocol, values: Sequence[MetricValue]) -> TextTable:
        """Name each further figure's part or level in the column of objects."""

        def named(each: MetricValue) -> MetricValue:
            return each._replace(spec=each.spec._replace(size=each.name.partition("_")[2]))

        rows = [each if each.spec in protocol.summary else named(each) for each in values]
        return super().summary_table(protocol, rows)

    def further_figures(self, dataset: Dataset, protocol: Protocol) -> list[MetricValue]:
        raise NotImplementedError


def figures_on(dataset: Dataset, protocol: Protocol, *specs: MetricSpec) -> list[MetricValue]:
    """Compute only these figures, for objects of any size."""
    narrow = replace(protocol, size_ranges=protocol.size_ranges[:1], summary=specs)
    return run_engine(dataset, narrow).summary.metric_values
