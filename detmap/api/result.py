"""`Result`: the figures, and the way in to every analysis of them."""

import functools
import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from detmap import display
from detmap.api import public, spell_warnings
from detmap.data.options import Options, either
from detmap.display import Printable, overview
from detmap.display.overview import option_sections
from detmap.engine import Evaluation
from detmap.engine.curves import Curves
from detmap.engine.ranking import CurveSpec, Ranking
from detmap.engine.summary import DatasetCounts, Summary
from detmap.keywords import PathLike, PlotKind
from detmap.native import use_threads
from detmap.protocols import Protocol
from detmap.utils import InputError, InputWarning
from detmap.utils.output import JSON_FORMAT_VERSION, guard_inputs, jsonable, write_atomically

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from detmap.analysis.at_iou import MatchesAtIou
    from detmap.analysis.audit import Audit
    from detmap.analysis.calibration import Calibration
    from detmap.analysis.compare import Comparison
    from detmap.analysis.confusion import Confusion
    from detmap.analysis.errors import Errors
    from detmap.analysis.froc import Froc
    from detmap.analysis.intervals import Intervals
    from detmap.analysis.lrp import Lrp
    from detmap.analysis.match_table import MatchTable
    from detmap.analysis.miss_rate import MissRate
    from detmap.analysis.slices import Slices
    from detmap.analysis.thresholds_result import Thresholds
    from detmap.report.html import Report


class Curve(NamedTuple):
    """Interpolated precision at each recall level, and the score that reaches that level."""

    precision: np.ndarray
    recall: np.ndarray
    scores: np.ndarray


class BaseResult(Printable):
    """The figures of one evaluation. Undefined figures are NaN.

    Attributes
    ----------
    map : float
        The protocol's headline figure.
    summary : dict
        The protocol's figures by name, in its reference's order.
    stats : ndarray
        The same as pycocotools has them: by position, with -1 for undefined.
    per_class : dict
        For each class name, its `objects`, `detections`, `AP` and `AP50`.
    warnings : list of InputWarning
        Likely mistakes in the input, each with a `code` and a `message`.
    protocol : Protocol
        The rules that applied.
    options : dict
        The options that changed what was scored, such as `ignore` and `nms`.
    """

    def __init__(
        self,
        protocol: Protocol,
        summary: Summary,
        counts: DatasetCounts,
        compute_curves: Callable[[Sequence[CurveSpec]], list[Curves]],
        warnings: Sequence[InputWarning] = (),
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self.protocol, self.iou_type = protocol, protocol.iou_type
        self.map, self.stats = summary.map, summary.stats
        self.summary, self.per_class = summary.by_name(), summary.class_rows(counts)
        self.warnings, self.options = list(warnings), dict(options or {})
        self._metric_values, self._counts, self._compute_curves = (
            summary.metric_values,
            counts,
            compute_curves,
        )

    @functools.cached_property
    def precision(self) -> np.ndarray:
        """Shaped (threshold, recall level, class, size range, cap), as in pycocotools."""
        return self._for_each_size_and_cap("precision")

    @functools.cached_property
    def recall(self) -> np.ndarray:
        """The final recall, shaped (threshold, class, size range, cap)."""
        return self._for_each_size_and_cap("recall")

    @functools.cached_property
    def scores(self) -> np.ndarray:
        """The score that reaches each recall level, shaped as `precision`."""
        return self._for_each_size_and_cap("scores")

    def curve(self, name: str | None = None, *, iou: float | None = None) -> Curve:
        """One class's precision-recall curve, or with no name the mean over classes.

        `iou` is one of the protocol's thresholds, by default 0.5 if it has that.
        """
        protocol, curves = self.protocol, self._headline_curves
        threshold = protocol.operating_threshold if iou is None else None
        if isinstance(iou, Real):
            threshold = protocol.threshold_index(iou)
        if threshold is None:
            choices = ", ".join(f"{each:g}" for each in protocol.iou_thresholds)
            raise InputError(f"iou must be one of the thresholds scored: {choices}")
        if name is not None and str(name) not in self.per_class:
            raise InputError(f"there is no class {name!r}")
        levels = np.array(protocol.recall_levels)
        is_wanted = np.array(
            [name is None or each == str(name) for each in self._counts.class_names], bool
        )
        columns = is_wanted[curves.defined]
        if not columns.any():
            return Curve(np.full(len(levels), np.nan), levels, np.full(len(levels), np.nan))
        precision, scores = curves.precision[threshold], curves.scores[threshold]
        return Curve(precision[:, columns].mean(axis=1), levels, scores[:, columns].mean(axis=1))

    def to_dict(self) -> dict[str, Any]:
        """What `detmap eval --json` prints, with None for undefined.

        The keys are `format_version` (1), `protocol`, `iou_type`, `map`, `summary`, `warnings`
        and `per_class`, a list with `name`, `objects`, `detections`, `AP` and `AP50`. `options`
        holds those that changed what was scored. The command adds `ci`, `thresholds`, `lrp` and
        `verify` when it is asked for them.

        `verify` has `passed`; the summaries `detmap` and `pycocotools`, and their `difference`;
        `pycocotools_version`; whether its `input` was "original" or "converted"; its `faults`,
        each with a `code` and a `message`; and `pycocotools_without_faults`, or None.
        """
        return jsonable(
            {
                "format_version": JSON_FORMAT_VERSION,
                "protocol": self.protocol.name,
                "iou_type": self.iou_type,
                "map": self.map,
                "summary": self.summary,
                "per_class": [{"name": name, **row} for name, row in self.per_class.items()],
                **({"options": self.options} if self.options else {}),
                "warnings": self.warnings,
            }
        )

    def to_markdown(self) -> str:
        """The printout with its warnings, for a pull request."""
        from detmap.display.markdown import markdown, warning_sections

        return markdown([*self._sections(most_rows=None), *warning_sections(self.warnings)])

    def scalars(self, prefix: str = "", *, per_class: bool = True) -> dict[str, float]:
        """A flat dict of finite floats, for any logger. Undefined figures are left out.

        The keys are `mAP`, the other figures of `summary`, and each class's, as in `AP/dog`.
        MLflow's limits decide the rest:

        - No key is the start of another's path. So `AP` is left to `mAP`, and beside the
          summary's `AP50` a class has `AP50_per_class/dog`.
        - A name with other characters than letters, digits, spaces and `_-.` is reduced to its
          words and a checksum: `bow_(weapon)` gives `AP/bow_weapon--aba1e3d6`. LVIS's `AR@300`
          gives `AR_300`.

        Examples
        --------
        >>> import detmap
        >>> result = detmap.evaluate("fixtures/sample/gt.json", "fixtures/sample/dt.json")
        >>> round(result.scalars(prefix="val/")["val/AP/car"], 3)
        0.521
        """
        from detmap.api.logger_keys import flat_figures

        values = flat_figures(self.map, self.summary, self.per_class if per_class else {})
        return {prefix + key: float(value) for key, value in values.items() if math.isfinite(value)}

    def _sections(self, most_rows: int | None) -> list[display.Section]:
        counts = (self._counts.images, self._counts.objects.sum(), self._counts.detections.sum())
        return [
            overview.heading(self.protocol, len(self.per_class), *counts),
            overview.summary_table(self.protocol, self._metric_values),
            *overview.class_table(self.protocol, self.per_class, most_rows),
            *overview.hints(self.protocol, self._counts),
            *option_sections(self.options),
        ]

    @functools.cached_property
    def _headline_curves(self) -> Curves:
        cap = self.protocol.cap_of(self.protocol.headline)
        return self._compute_curves([CurveSpec(0, cap, with_scores=True)])[0]

    def _for_each_size_and_cap(self, name: str) -> np.ndarray:
        sizes, caps = range(len(self.protocol.size_ranges)), self.protocol.max_dets
        specs = [
            CurveSpec(size, cap, name != "recall", name == "scores")
            for size in sizes
            for cap in caps
        ]
        planes = [
            curves.for_all_classes(getattr(curves, name)) for curves in self._compute_curves(specs)
        ]
        return np.stack(planes, axis=-1).reshape(*planes[0].shape, len(sizes), len(caps))


Warned = TypeVar("Warned", "Comparison", "Intervals", "Report", "Slices", "Thresholds")


class Result(BaseResult):
    """The figures of one evaluation, with the analyses that start from them.

    `map`, `summary`, `stats`, `per_class` and `warnings` are ready; undefined figures are NaN.
    The arrays `precision`, `recall` and `scores` are computed when first read.

    Each analysis works at one overlap threshold, `iou`, which must be among the protocol's. The
    default is 0.5 where the protocol has it, and otherwise its first. `score` is another name
    for each method's `confidence`.
    """

    def __init__(self, evaluation: Evaluation) -> None:
        self._evaluation = evaluation
        scoring, self._threads = evaluation.scoring, evaluation.options.threads
        # Not a bound method: that cycle would keep large arrays alive until a collection.
        compute_curves = functools.partial(_compute_curves, scoring.ranking, self._threads)
        counts, warnings = scoring.counts(), evaluation.warnings
        super().__init__(
            scoring.protocol, scoring.summary, counts, compute_curves, warnings, evaluation.applied
        )

    @public()
    def thresholds(
        self,
        *,
        beta: float = 1.0,
        min_precision: float | None = None,
        min_recall: float | None = None,
        max_fppi: float | None = None,
        assurance: float | None = None,
        break_even: bool = False,
        confidence: float | None = None,
        score: float | None = None,
        saved: "Thresholds | str | os.PathLike[str] | Mapping[str, Any] | None" = None,
        nms: float | Sequence[float] | None = None,
        folds: int = 5,
        seed: int = 0,
        group_by: str | None = None,
        tags: PathLike | Mapping[Any, Any] | None = None,
        iou: float | None = None,
    ) -> "Thresholds":
        """Choose the confidence to deploy, overall and per class. By default, for the best F1.

        Parameters
        ----------
        beta
            In the F-score, recall matters `beta` times as much as precision.
        min_precision, min_recall
            Maximise the other subject to this one. Given both, maximise F-beta subject to both.
        max_fppi
            The best recall within this many false positives per image, of all classes together.
        assurance
            How often those limits must be met on new sets of this size. The default is 0.95, and
            0.5 gives the threshold that just fits these images.
        break_even
            Choose the point at which precision meets recall.
        confidence
            Choose nothing, and count at this confidence.
        saved
            Choose nothing, and count at thresholds from other data: a `Thresholds`, or its file.
        nms
            Overlaps at which to try non-maximum suppression. The best is chosen too.
        folds, seed
            The cross-validation behind each `held_out`. `folds=0` skips it.
        group_by, tags
            The independent unit for folds and assurance, as for `intervals`.

        Examples
        --------
        >>> import detmap
        >>> result = detmap.evaluate("fixtures/sample/gt.json", "fixtures/sample/dt.json")
        >>> result.thresholds(min_precision=0.8).overall.precision >= 0.8
        True
        """
        from detmap.analysis.goal import Goal
        from detmap.analysis.thresholds import apply_thresholds, tune_thresholds
        from detmap.analysis.units import Grouping

        confidence = _confidence(confidence, score)
        goal = Goal(beta, min_precision, min_recall, break_even, confidence, assurance, max_fppi)
        if saved is not None and (goal != Goal(beta) or nms is not None):
            raise InputError("saved thresholds are already chosen, so give no goal with them")
        with use_threads(self._threads):
            if saved is None:
                units = Grouping(group_by, tags).units(self._evaluation)
                return self._screened(
                    tune_thresholds(self._evaluation, goal, units, folds, seed, iou, nms)
                )
            scoring, inputs = self._evaluation.scoring, self._evaluation.inputs
            chosen = apply_thresholds(
                scoring, saved, beta, iou, self._evaluation.applied.get("nms")
            )
        return self._screened(replace(chosen, _inputs=inputs))

    @public()
    def matches(
        self,
        *,
        confidence: float | None = None,
        score: float | None = None,
        classes: Any = None,
        outcome: str | Iterable[str] | None = None,
        error: str | Iterable[str] | None = None,
        image: Any = None,
        attributes: bool = True,
        iou: float | None = None,
    ) -> "MatchTable":
        """A row per detection and per missed object, with its outcome and its type of error.

        Parameters
        ----------
        confidence
            List the detections with at least this score; by default that of the best F1.
        classes, outcome, error, image
            Keep only the rows that fit. Each takes one value or several.
        attributes
            Add the objects' attributes as columns. A COCO file is read again for them.

        Examples
        --------
        >>> import detmap
        >>> result = detmap.evaluate("fixtures/sample/gt.json", "fixtures/sample/dt.json")
        >>> result.matches(outcome="fn", classes="tree").to_list()[0]["image"]
        'scene_22.jpg'
        """
        from detmap.analysis.match_table import find_matches

        with use_threads(self._threads):
            table = find_matches(self._at_iou(iou), _confidence(confidence, score), attributes)
        return table.filter(classes=classes, outcome=outcome, error=error, image=image)

    @public()
    def audit(self, *, iou: float | None = None) -> "Audit":
        """Likely label errors, each with a suggested fix, and the images to relabel first.

        The detections should come from a model that was not trained on these images.
        """
        from detmap.analysis.audit import find_label_errors

        with use_threads(self._threads):
            return find_label_errors(self._at_iou(iou))

    @public()
    def crops(
        self,
        table: "MatchTable | Audit",
        folder: PathLike,
        *,
        images: PathLike | None = None,
        top: int | None = None,
    ) -> list[InputWarning]:
        """Write a picture of each of the table's first `top` rows, by default 50, in a new folder.

        `images` is the folder of pictures, by default the evaluation's. Returns warnings about
        those that could not be read.
        """
        from detmap.api.crops import write_crops

        pictures = images or self._evaluation.options.images
        return self._unless_allowed(write_crops(table, folder, pictures, top))

    @public()
    def errors(
        self,
        *,
        confidence: float | None = None,
        score: float | None = None,
        top: int = 10,
        iou: float | None = None,
    ) -> "Errors":
        """Where mAP is lost: TIDE's six error types, with the images to look at first.

        Parameters
        ----------
        confidence
            For the confusion matrix and the lists; by default that of the best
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
            return find_errors(self._at_iou(iou), _confidence(confidence, score), top)

    @public()
    def confusion(
        self,
        *,
        confidence: float | None = None,
        score: float | None = None,
        iou: float | None = None,
    ) -> "Confusion":
        """The confusion matrix, with background, by default at the confidence of the best F1."""
        from detmap.analysis.confusion import confusion

        with use_threads(self._threads):
            return confusion(self._at_iou(iou), _confidence(confidence, score))

    @public()
    def calibration(
        self,
        *,
        bins: int = 10,
        confidence: float | None = None,
        score: float | None = None,
        iou: float | None = None,
    ) -> "Calibration":
        """Confidence against precision, for all detections or those of at least `confidence`."""
        from detmap.analysis.calibration import calibration

        return calibration(self._at_iou(iou), bins, _confidence(confidence, score))

    @public()
    def miss_rate(self, *, iou: float | None = None) -> "MissRate":
        """Miss rate against false positives per image, and its log-average."""
        from detmap.analysis.miss_rate import miss_rate

        return miss_rate(self._at_iou(iou))

    @public()
    def froc(self, *, iou: float | None = None) -> "Froc":
        """Sensitivity against false positives per image, and its mean at 1/8 to 8 per image."""
        from detmap.analysis.froc import froc

        return froc(self._at_iou(iou))

    @public()
    def lrp(self) -> "Lrp":
        """Optimal localisation-recall-precision error and its three parts. Lower is better."""
        from detmap.analysis.lrp import find_lrp

        with use_threads(self._threads):
            return find_lrp(self._evaluation.scoring)

    @public()
    def slices(
        self,
        by: str | Sequence[str] | None = None,
        *,
        tags: PathLike | Mapping[Any, Any] | None = None,
        confidence: float | None = None,
        score: float | None = None,
        iou: float | None = None,
    ) -> "Slices":
        """The figures for each value of an attribute of the images or the objects.

        Parameters
        ----------
        by
            Fields of the ground truth's images, or columns of `tags`. By default, all of `tags`.
            "object.NAME" is an attribute of the objects.
        tags
            A CSV or JSON file, or a dict from each image's name or id to a tag, a list of tags
            or a dict of attributes.
        confidence
            For precision, recall and F1; by default that of the best F1 overall.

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
            found = slices(self._at_iou(iou), by, tags, _confidence(confidence, score))
        return self._screened(found)

    @public()
    def intervals(
        self,
        *,
        resamples: int = 1000,
        level: float = 0.95,
        seed: int = 0,
        group_by: str | None = None,
        tags: PathLike | Mapping[Any, Any] | None = None,
    ) -> "Intervals":
        """Intervals for the mAP and each class's AP that test sets of this size should give.

        Parameters
        ----------
        group_by, tags
            The independent unit: an attribute of the images or a column of `tags`, or "image",
            "folder" or "block". By default it is found, so that a video counts once.
        """
        from detmap.analysis.intervals import Bootstrap, find_intervals
        from detmap.analysis.units import Grouping

        with use_threads(self._threads):
            units = Grouping(group_by, tags).units(self._evaluation)
            found = find_intervals(
                self._evaluation.scoring, units, Bootstrap(resamples, level, seed)
            )
        return self._screened(found)

    @public()
    def compare(
        self,
        other: "Result",
        *,
        resamples: int = 1000,
        level: float = 0.95,
        seed: int = 0,
        by: str | Sequence[str] | None = None,
        tags: PathLike | Mapping[Any, Any] | None = None,
        group_by: str | None = None,
        thresholds: "Thresholds | PathLike | Mapping[str, Any] | None" = None,
        confidence: float | None = None,
        fail_if_drop: float | str | Mapping[str, float] | None = None,
        prove: bool = False,
    ) -> "Comparison":
        """`detmap.compare` for results that exist, with this one as A and `other` as B.

        Both must come from the same ground truth, under the same rules.
        """
        from detmap.analysis.comparable import require_comparable
        from detmap.analysis.compare import Request, compare_evaluations
        from detmap.analysis.intervals import Bootstrap

        _require_result(other)
        a, b = self._evaluation, other._evaluation
        require_comparable(a.scoring, b.scoring)
        request = Request(
            Bootstrap(resamples, level, seed),
            by=by,
            tags=tags,
            group_by=group_by,
            thresholds=thresholds,
            confidence=confidence,
            fail_if_drop=fail_if_drop,
            prove=prove,
            allow=self.options.get("allow", ()),
        )
        with use_threads(self._threads):
            comparison = compare_evaluations(a, b, request.checked())
        return self._screened(comparison)

    @public()
    def plot(
        self,
        kind: PlotKind = "precision-recall",
        path: PathLike | None = None,
        *,
        classes: str | Iterable[str] | None = None,
        confidence: float | None = None,
        score: float | None = None,
        iou: float | None = None,
    ) -> "Figure":
        """A matplotlib figure, which needs the `plot` extra.

        Parameters
        ----------
        kind
            "precision-recall", "f1", "froc", "confusion", "errors" or "calibration".
        path
            Also write the figure to this PNG, SVG or PDF file.
        classes
            Draw these classes, by name. Every kind but "calibration" takes it.
        confidence
            As `confusion` and `calibration` take it.
        """
        from detmap.display import charts
        from detmap.report import plots

        figure = plots.plot(self._evaluation, kind, classes, _confidence(confidence, score), iou)
        if path is not None:
            with guard_inputs(self._evaluation.inputs):
                charts.save(figure, path)
        return figure

    @public()
    def report(
        self,
        path: PathLike,
        *,
        other: "Result | None" = None,
        images: PathLike | None = None,
        picture_budget: float = 20,
        link_images: bool = False,
        by: str | Sequence[str] | None = None,
        tags: PathLike | Mapping[Any, Any] | None = None,
        title: str | None = None,
        resamples: int | None = None,
        level: float = 0.95,
        seed: int = 0,
        group_by: str | None = None,
    ) -> "Report":
        """Write one HTML file that works offline. Returns its `path` and its `warnings`.

        Parameters
        ----------
        other
            A second model's result, on the same ground truth and under the same rules.
        images
            The folder of images, to show each error on its picture. Nothing outside it is read.
        picture_budget
            How many MB of the page copies of pictures may take.
        link_images
            Link to the folder instead, so that every image can be seen.
        by, tags
            Image attributes to slice by, as for `slices`. By default up to three of the labels'.
        title
            The page's heading.
        resamples, level, seed, group_by
            As for `intervals`. By default 1,000 resamples, or 200 above 100,000 detections.
        """
        from detmap.report.html import write_report

        if other is not None:
            _require_result(other)
        evaluations = [each._evaluation for each in (self, other) if each is not None]
        options: dict[str, Any] = {"resamples": resamples, "level": level, "seed": seed}
        options |= {"picture_budget": picture_budget, "link_images": link_images}
        options |= {"by": by, "tags": tags, "group_by": group_by}
        inputs = [path for each in evaluations for path in each.inputs]
        with use_threads(self._threads), guard_inputs(inputs):
            report = write_report(path, evaluations, images=images, title=title, **options)
        return self._screened(report)

    @public()
    def save(self, path: PathLike) -> None:
        """Write an .npz file from which `load` gives this result again, with every analysis.

        It holds the objects and the detections, but no images, and nothing is pickled. Absolute
        paths keep only their last part, so the file can be committed as a baseline.

        The archive is not compressed. Its `header` is JSON, with `format` ("detmap-result"),
        `format_version` (1), the rules, options, warnings, names, attributes and a checksum of
        the other arrays. Those are the columns of the objects and the detections, which `load`
        scores again.
        """
        from detmap.api import saved_result

        with guard_inputs(self._evaluation.inputs):
            write_atomically(path, saved_result.encode(self._evaluation))

    @classmethod
    @public()
    def load(cls, path: PathLike, *, threads: int | None = None) -> "Result":
        """Read what `save` wrote. A damaged file is an `InputError`."""
        from detmap.api import saved_result

        return cls(saved_result.load(path, threads))

    def __reduce__(self) -> tuple[Any, ...]:
        """Leave a process as `save` would write it, since readers keep closures and open views."""
        from detmap.api import saved_result

        return _unpickle, (saved_result.encode(self._evaluation), self._threads)

    def _screened(self, analysis: Warned) -> Warned:
        return replace(analysis, warnings=self._unless_allowed(analysis.warnings))

    def _unless_allowed(self, warnings: Iterable[InputWarning]) -> list[InputWarning]:
        """An analysis's warnings, without the codes that the evaluation's `allow` names."""
        return Options(allow=self.options.get("allow")).screen(spell_warnings(warnings))

    def _at_iou(self, iou: float | None) -> "MatchesAtIou":
        from detmap.analysis.at_iou import MatchesAtIou

        return MatchesAtIou.of(self._evaluation, iou)


def evaluation_of(result: Result | PathLike) -> Evaluation:
    """What a result, or the file of a saved one, was made from."""
    return (result if isinstance(result, Result) else Result.load(result))._evaluation


def _unpickle(content: bytes, threads: int | None) -> Result:
    from detmap.api import saved_result

    return Result(saved_result.decode(content, "the pickled result", threads))


def _confidence(confidence: float | None, score: float | None) -> float | None:
    return either("confidence", confidence, "score", score)


def _require_result(other: Any) -> None:
    if not isinstance(other, Result):
        raise InputError(f"other must be a Result of detmap.evaluate, not {type(other).__name__}")


def _compute_curves(
    ranking: Ranking, threads: int | None, specs: Sequence[CurveSpec]
) -> list[Curves]:
    with use_threads(threads):
        return ranking.curves(specs)
