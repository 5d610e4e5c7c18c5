"""One finished evaluation, as the analyses and the report take it."""

from typing import Any, NamedTuple

from detmap.data.options import Options
from detmap.data.tables import Dataset
from detmap.engine.scoring import Scoring, score
from detmap.engine.selection import apply_selection
from detmap.utils.exceptions import InputWarning


class Evaluation(NamedTuple):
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
