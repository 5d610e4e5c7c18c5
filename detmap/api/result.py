"""`Result`: the figures, and the way in to every analysis of them."""

import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from detmap.api.base_result import Counts, Figures
from detmap.engine.average_precision import Curves
from detmap.engine.ranking import Ranking, View
from detmap.engine.scoring import Scoring
from detmap.native import use_threads
from detmap.utils.exceptions import InputError, InputWarning

if TYPE_CHECKING:  # each analysis loads when it is first used
    from matplotlib.figure import Figure

    from detmap.analysis.at_iou import Verdicts
    from detmap.analysis.bootstrap import Intervals
    from detmap.analysis.calibration import Calibration
    from detmap.analysis.compare import Comparison
    from detmap.analysis.confusion import Confusion
    from detmap.analysis.errors import Errors
    from detmap.analysis.miss_rate import MissRate
    from detmap.analysis.slices import Slices
    from detmap.analysis.thresholds import Thresholds
    from detmap.report.html import Report


class Result(Figures):
    """The figures of one evaluation, with the analyses that start from them.

    `map`, `summary`, `stats`, `per_class` and `warnings` are ready; undefined figures are NaN.
    The arrays `precision`, `recall` and `scores` are traced when first read.

    Each analysis works at one overlap threshold, `iou`, which must be among the protocol's. The
    default is 0.5 where the protocol has it, and otherwise its first.
    """

    def __init__(
        self, scoring: Scoring, warnings: Sequence[InputWarning] = (), threads: int | None = None
    ) -> None:
        self._scoring, self._threads = scoring, threads
        dataset, ranking = scoring.dataset, scoring.ranking
        names = dataset.classes.display_names()
        counts = Counts(len(dataset.images.ids), names, ranking.objects[0], ranking.detections)
        # Not a bound method: that cycle would keep large arrays alive until a collection.
        trace = functools.partial(_trace, ranking, threads)
        super().__init__(scoring.protocol, scoring.summary, counts, trace, warnings)

    def thresholds(
        self,
        *,
        beta: float = 1.0,
        min_precision: float | None = None,
        min_recall: float | None = None,
        break_even: bool = False,
        score: float | None = None,
        saved: "Thresholds | str | os.PathLike[str] | Mapping[str, Any] | None" = None,
        folds: int = 5,
        seed: int = 0,
        iou: float | None = None,
    ) -> "Thresholds":
        """Choose the confidence to deploy, overall and per class. By default, for the best F1.

        Parameters
        ----------
        beta
            In the F-score, recall matters `beta` times as much as precision.
        min_precision, min_recall
            Maximise the other subject to this one. Given both, maximise F-beta subject to both.
        break_even
            Choose the point at which precision meets recall.
        score
            Choose nothing, and count at this confidence.
        saved
            Choose nothing, and count at thresholds from other data: a `Thresholds`, or its file.
        folds, seed
            The cross-validation over images behind each `held_out`. `folds=0` skips it.

        Examples
        --------
        >>> import detmap
        >>> result = detmap.evaluate("fixtures/sample/gt.json", "fixtures/sample/dt.json")
        >>> result.thresholds(min_precision=0.9).overall.precision >= 0.9
        True
        """
        from detmap.analysis.thresholds import apply_thresholds, choose_thresholds
        from detmap.analysis.tuning import Goal

        goal = Goal(beta, min_precision, min_recall, break_even, score)
        if saved is None:
            return choose_thresholds(self._verdicts(iou), goal, folds, seed)
        if goal != Goal(beta):
            raise InputError("saved thresholds are already chosen, so give no goal with them")
        return apply_thresholds(self._scoring, saved, beta, iou)

    def errors(
        self, *, score: float | None = None, top: int = 10, iou: float | None = None
    ) -> "Errors":
        """Where mAP is lost: TIDE's six error types, with the images to look at first.

        Parameters
        ----------
        score
            The confidence for the confusion matrix and the lists; by default that of the best
            F1. The six types cover every detection, whatever its score.
        top
            The length of the lists.

        Examples
        --------
        >>> import detmap
        >>> result = detmap.evaluate("fixtures/sample/gt.json", "fixtures/sample/dt.json")
        >>> list(result.errors().errors)
        ['cls', 'loc', 'both', 'dupe', 'bkg', 'miss']
        """
        from detmap.analysis.errors import find_errors

        with use_threads(self._threads):
            return find_errors(self._verdicts(iou), score, top)

    def confusion(self, *, score: float | None = None, iou: float | None = None) -> "Confusion":
        """The confusion matrix, with background, at `score`: by default that of the best F1."""
        from detmap.analysis.confusion import confusion

        with use_threads(self._threads):
            return confusion(self._verdicts(iou), score)

    def calibration(
        self, *, bins: int = 10, score: float | None = None, iou: float | None = None
    ) -> "Calibration":
        """Confidence against precision, for all detections or those of at least `score`."""
        from detmap.analysis.calibration import calibration

        return calibration(self._verdicts(iou), bins, score)

    def miss_rate(self, *, iou: float | None = None) -> "MissRate":
        """Miss rate against false positives per image, and its log-average."""
        from detmap.analysis.miss_rate import miss_rate

        return miss_rate(self._verdicts(iou))

    def slices(
        self,
        by: str | Sequence[str] | None = None,
        *,
        tags: str | os.PathLike[str] | Mapping[Any, Any] | None = None,
        score: float | None = None,
        iou: float | None = None,
    ) -> "Slices":
        """The figures for each value of an image attribute.

        Parameters
        ----------
        by
            Fields of the ground truth's images, or columns of `tags`. By default, all of `tags`.
        tags
            A CSV or JSON file, or a dict from each image's name or id to a tag, a list of tags
            or a dict of attributes.
        score
            The confidence for precision, recall and F1; by default that of the best F1 overall.

        Examples
        --------
        >>> import detmap
        >>> result = detmap.evaluate("fixtures/sample/gt.json", "fixtures/sample/dt.json")
        >>> lighting = result.slices("lighting").by["lighting"]
        >>> lighting["night"].map < lighting["day"].map
        True
        """
        from detmap.analysis.slices import slices

        with use_threads(self._threads):
            return slices(self._verdicts(iou), by, tags, score)

    def intervals(
        self, *, resamples: int = 1000, level: float = 0.95, seed: int = 0
    ) -> "Intervals":
        """Confidence intervals for the mAP and each class's AP, by resampling the images."""
        from detmap.analysis.bootstrap import Bootstrap, find_intervals

        with use_threads(self._threads):
            return find_intervals(self._scoring, Bootstrap(resamples, level, seed))

    def compare(
        self, other: "Result", *, resamples: int = 1000, level: float = 0.95, seed: int = 0
    ) -> "Comparison":
        """`detmap.compare` for results that exist, with this one as A and `other` as B.

        Both must come from the same ground truth, under the same rules.
        """
        from detmap.analysis import compare
        from detmap.analysis.bootstrap import Bootstrap

        _require_result(other)
        compare.require_comparable(self._scoring, other._scoring)
        bootstrap = Bootstrap(resamples, level, seed)
        warnings = compare.joint_warnings(self.warnings, other.warnings)
        with use_threads(self._threads):
            return compare.compare_scorings(self._scoring, other._scoring, bootstrap, warnings)

    def plot(
        self,
        kind: str = "precision-recall",
        path: str | os.PathLike[str] | None = None,
        *,
        classes: str | Iterable[str] | None = None,
        score: float | None = None,
        iou: float | None = None,
    ) -> "Figure":
        """A matplotlib figure, which needs the `plot` extra.

        Parameters
        ----------
        kind
            "precision-recall", "f1", "confusion", "errors" or "calibration".
        path
            Also write the figure to this PNG, SVG or PDF file.
        classes
            Draw these classes, by name. Every kind but "calibration" takes it.
        score
            The confidence, as `confusion` and `calibration` take it.
        """
        from detmap.display import charts
        from detmap.report import plots

        figure = plots.plot(self, kind, classes, score, iou)
        if path is not None:
            charts.save(figure, path)
        return figure

    def report(
        self,
        path: str | os.PathLike[str],
        *,
        other: "Result | None" = None,
        images: str | os.PathLike[str] | None = None,
        title: str | None = None,
        resamples: int | None = None,
        level: float = 0.95,
        seed: int = 0,
    ) -> "Report":
        """Write one HTML file that works offline. Returns its `path` and its `warnings`.

        Parameters
        ----------
        other
            A second model's result, on the same ground truth and under the same rules.
        images
            The folder of images, for the gallery. Nothing outside it is read.
        title
            The page's heading.
        resamples, level, seed
            As for `intervals`. By default 1,000 resamples, or 200 above 100,000 detections.
        """
        from detmap.report.html import write_report

        if other is not None:
            _require_result(other)
        options: dict[str, Any] = {"resamples": resamples, "level": level, "seed": seed}
        with use_threads(self._threads):
            return write_report(path, self, other, images=images, title=title, **options)

    def _verdicts(self, iou: float | None) -> "Verdicts":
        from detmap.analysis.at_iou import Verdicts

        return Verdicts(self._scoring, iou)


def _require_result(other: Any) -> None:
    if not isinstance(other, Result):
        raise InputError(f"other must be a Result of detmap.evaluate, not {type(other).__name__}")


def _trace(ranking: Ranking, threads: int | None, views: Sequence[View]) -> list[Curves]:
    with use_threads(threads):
        return ranking.curves(views)
