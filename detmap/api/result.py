"""`Result`: the figures, and the way in to every analysis of them."""

import functools
import math
import os
import re
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from detmap import display
from detmap.challenges import challenge_of
from detmap.display import Presentable
from detmap.engine.curves import Curves
from detmap.engine.ranking import CurveSpec, Ranking
from detmap.engine.summary import DatasetCounts, Summary
from detmap.keywords import PathLike, PlotKind
from detmap.pipeline import Evaluation
from detmap.protocols import Protocol, chosen_threshold
from detmap.run import Provenance, Run, current_run, public_method
from detmap.utils import InputError, InputWarning, pluralize

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from detmap.analysis.at_iou import MatchesAtIou
    from detmap.analysis.audit import Audit
    from detmap.analysis.compare import Comparison
    from detmap.analysis.errors import Errors
    from detmap.analysis.errors.calibration import Calibration
    from detmap.analysis.errors.confusion import Confusion
    from detmap.analysis.fppi import Froc, MissRate
    from detmap.analysis.intervals import Intervals
    from detmap.analysis.lrp import Lrp
    from detmap.analysis.matches import MatchTable
    from detmap.analysis.slices import Slices
    from detmap.analysis.thresholds.result import Thresholds
    from detmap.display.rows import RowTable
    from detmap.report import Report


CLASS_COLUMNS = ("name", "objects", "detections", "AP", "AP50")


class Curve(NamedTuple):
    """Interpolated precision at each recall level, and the score that reaches that level."""

    precision: np.ndarray
    recall: np.ndarray
    scores: np.ndarray


class BaseResult(Presentable):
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

    Notes
    -----
    `to_dict()` and `detmap eval --json` have `format_version` (1), `protocol`, `iou_type`, `map`,
    `summary`, `warnings` and `per_class`, a list with `name`, `objects`, `detections`, `AP` and
    `AP50`. `options` holds those that changed what was scored. The command adds `ci`,
    `thresholds`, `lrp`, `froc`, `slices` and `verify` when it is asked for them.

    `verify` has `passed`; the summaries `detmap` and `pycocotools`, and their `difference`;
    `pycocotools_version`; whether its `input` was "original" or "converted"; its `faults`, each
    with a `code` and a `message`; and `pycocotools_without_faults`, or None.
    """

    def __init__(
        self,
        protocol: Protocol,
        summary: Summary,
        counts: DatasetCounts,
        compute_curves: Callable[[Sequence[CurveSpec]], list[Curves]],
        warnings: Sequence[InputWarning] = (),
    ) -> None:
        self.protocol, self.iou_type = protocol, protocol.iou_type
        self.map, self.stats = summary.map, summary.stats
        self.summary, self.per_class = summary.by_name(), summary.class_rows(counts)
        self.warnings = list(warnings)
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
        """Give one class's precision-recall curve, or with no name the mean over classes.

        `iou` is one of the protocol's thresholds, by default 0.5 if it has that.
        """
        protocol, curves = self.protocol, self._headline_curves
        threshold = chosen_threshold(protocol, iou)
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

    def _document(self) -> dict[str, Any]:
        per_class = [{"name": name, **row} for name, row in self.per_class.items()]
        return {"map": self.map, "summary": self.summary, "per_class": per_class}

    def scalars(self, prefix: str = "", *, per_class: bool = True) -> dict[str, float]:
        """Give a flat dict of finite floats, for any logger. Undefined figures are left out.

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

        values = flat_figures(self.map, self.summary, self.per_class if per_class else {})
        return {prefix + key: float(value) for key, value in values.items() if math.isfinite(value)}

    def _table(self) -> "RowTable":
        from detmap.display.rows import RowTable

        return super()._table() if self.per_class else RowTable(dict.fromkeys(CLASS_COLUMNS, ()))

    def _sections(self, most_rows: int | None) -> list[display.Section]:
        protocol, challenge, totals = self.protocol, challenge_of(self.protocol), self._counts
        counts = (totals.images, len(self.per_class), totals.objects.sum(), totals.detections.sum())
        listing = ", ".join(map(pluralize, counts, ("image", "class", "object", "detection")))
        return [
            f"{protocol.name}, {protocol.iou_type}: {listing}",
            challenge.summary_table(protocol, self._metric_values),
            *challenge.class_sections(protocol, self.per_class, most_rows),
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


class Result(BaseResult):
    """The figures of one evaluation, with the analyses that start from them.

    `map`, `summary`, `stats`, `per_class` and `warnings` are ready; undefined figures are NaN.
    The arrays `precision`, `recall` and `scores` are computed when first read.

    Each analysis works at one overlap threshold, `iou`, which must be among the protocol's. The
    default is 0.5 where the protocol has it, and otherwise its first.
    """

    def __init__(self, evaluation: Evaluation) -> None:
        self._evaluation = evaluation
        scoring, threads, applied = (
            evaluation.scoring,
            evaluation.options.threads,
            evaluation.applied,
        )
        self._provenance = Provenance(threads, applied.get("allow"), evaluation.inputs, applied)
        # Not a bound method: that cycle would keep large arrays alive until a collection.
        compute_curves = functools.partial(_compute_curves, scoring.ranking, threads)
        super().__init__(
            scoring.protocol, scoring.summary, scoring.counts(), compute_curves, evaluation.warnings
        )

    @public_method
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
        from detmap.analysis.thresholds import apply_thresholds, tune_thresholds
        from detmap.analysis.thresholds.goal import Goal
        from detmap.analysis.units import Grouping

        goal = Goal(beta, min_precision, min_recall, break_even, confidence, assurance, max_fppi)
        if saved is not None and (goal != Goal(beta) or nms is not None):
            raise InputError("saved thresholds are already chosen, so give no goal with them")
        evaluation = self._evaluation
        if saved is None:
            units = Grouping(group_by, tags).units(evaluation)
            return tune_thresholds(evaluation, goal, units, folds, seed, iou, nms)
        return apply_thresholds(evaluation.scoring, saved, beta, iou, evaluation.applied.get("nms"))

    @public_method
    def matches(
        self,
        *,
        confidence: float | None = None,
        classes: Any = None,
        outcome: str | Iterable[str] | None = None,
        error: str | Iterable[str] | None = None,
        image: Any = None,
        attributes: bool = True,
        iou: float | None = None,
    ) -> "MatchTable":
        """List every detection and missed object, with its outcome and its type of error.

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
        from detmap.analysis.matches import find_matches

        table = find_matches(self._at_iou(iou), confidence, attributes)
        return table.filter(classes=classes, outcome=outcome, error=error, image=image)

    @public_method
    def audit(self, *, iou: float | None = None) -> "Audit":
        """Find likely label errors, each with a suggested fix, and the images to relabel first.

        The detections should come from a model that was not trained on these images.
        """
        from detmap.analysis.audit import find_label_errors

        return find_label_errors(self._at_iou(iou))

    @public_method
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
        from detmap.analysis.crops import write_crops

        evaluation = self._evaluation
        pictures = (
            images or evaluation.options.images or evaluation.unfiltered.object_origin.pictures
        )
        return write_crops(table, folder, pictures, top)

    @public_method
    def errors(
        self,
        *,
        confidence: float | None = None,
        top: int = 10,
        iou: float | None = None,
    ) -> "Errors":
        """Show where mAP is lost: TIDE's six error types, with the images to look at first.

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

        return find_errors(self._at_iou(iou), confidence, top)

    @public_method
    def confusion(
        self,
        *,
        confidence: float | None = None,
        iou: float | None = None,
    ) -> "Confusion":
        """The confusion matrix, with background, by default at the confidence of the best F1."""
        from detmap.analysis.errors.confusion import confusion

        return confusion(self._at_iou(iou), confidence)

    @public_method
    def calibration(
        self,
        *,
        bins: int = 10,
        confidence: float | None = None,
        iou: float | None = None,
    ) -> "Calibration":
        """Compare confidence with precision, for the detections of at least `confidence`."""
        from detmap.analysis.errors.calibration import calibration

        return calibration(self._at_iou(iou), bins, confidence)

    @public_method
    def miss_rate(self, *, iou: float | None = None) -> "MissRate":
        """Give the miss rate against false positives per image, and its log-average."""
        from detmap.analysis.fppi import miss_rate

        return miss_rate(self._at_iou(iou))

    @public_method
    def froc(self, *, iou: float | None = None) -> "Froc":
        """Give sensitivity against false positives per image, and its mean at 1/8 to 8."""
        from detmap.analysis.fppi import froc

        return froc(self._at_iou(iou))

    @public_method
    def lrp(self) -> "Lrp":
        """Give the optimal localisation-recall-precision error and its parts. Lower is better."""
        from detmap.analysis.lrp import find_lrp

        return find_lrp(self._evaluation.scoring)

    @public_method
    def slices(
        self,
        by: str | Sequence[str] | None = None,
        *,
        tags: PathLike | Mapping[Any, Any] | None = None,
        confidence: float | None = None,
        iou: float | None = None,
    ) -> "Slices":
        """Give the figures for each value of an attribute of the images or the objects.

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

        return slices(self._at_iou(iou), by, tags, confidence)

    @public_method
    def intervals(
        self,
        *,
        resamples: int = 1000,
        level: float = 0.95,
        seed: int = 0,
        group_by: str | None = None,
        tags: PathLike | Mapping[Any, Any] | None = None,
    ) -> "Intervals":
        """Give intervals for the mAP and each class's AP that test sets of this size should have.

        Parameters
        ----------
        group_by, tags
            The independent unit: an attribute of the images or a column of `tags`, or "image",
            "folder" or "block". By default it is found, so that a video counts once.
        """
        from detmap.analysis.intervals import Resampling, find_intervals
        from detmap.analysis.units import Grouping

        units = Grouping(group_by, tags).units(self._evaluation)
        return find_intervals(self._evaluation.scoring, units, Resampling(resamples, level, seed))

    @public_method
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
        """Compare this result, as A, with `other` as B. See `detmap.compare`.

        Both must come from the same ground truth, under the same rules.
        """
        from detmap.analysis.compare import Request, compare_evaluations
        from detmap.analysis.compare.comparable import require_comparable
        from detmap.analysis.intervals import Resampling

        _include(other)
        a, b = self._evaluation, other._evaluation
        require_comparable(a.scoring, b.scoring)
        request = Request(
            Resampling(resamples, level, seed),
            by=by,
            tags=tags,
            group_by=group_by,
            thresholds=thresholds,
            confidence=confidence,
            fail_if_drop=fail_if_drop,
            prove=prove,
        )
        return compare_evaluations(a, b, request.checked())

    @public_method
    def plot(
        self,
        kind: PlotKind = "precision-recall",
        path: PathLike | None = None,
        *,
        classes: str | Iterable[str] | None = None,
        confidence: float | None = None,
        iou: float | None = None,
    ) -> "Figure":
        """Draw a matplotlib figure, which needs the `plot` extra.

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
        from detmap.analysis import plots
        from detmap.display import charts

        figure = plots.plot(self._evaluation, kind, classes, confidence, iou)
        if path is not None:
            charts.save(figure, path)
        return figure

    @public_method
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
            By default, those that a data.yaml names.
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
        from detmap.report import write_report

        if other is not None:
            _include(other)
        evaluations = [each._evaluation for each in (self, other) if each is not None]
        options: dict[str, Any] = {"resamples": resamples, "level": level, "seed": seed}
        options |= {"picture_budget": picture_budget, "link_images": link_images}
        options |= {"by": by, "tags": tags, "group_by": group_by}
        named = self._evaluation.unfiltered.object_origin.pictures
        pictures: Any = images or (named and (self._evaluation.options.images or named))
        return write_report(path, evaluations, images=pictures, title=title, **options)

    @public_method
    def save(self, path: PathLike) -> None:
        """Write an .npz file from which `load` gives this result again, with every analysis.

        It holds the objects and the detections, but no images, and nothing is pickled. Absolute
        paths keep only their last part, so the file can be committed as a baseline.

        The archive is not compressed. Its `header` is JSON, with `format` ("detmap-result"),
        `format_version` (1), the rules, options, warnings, names, attributes and a checksum of
        the other arrays. Those are the columns of the objects and the detections, which `load`
        scores again.
        """
        from detmap.output import write_atomically
        from detmap.storage import results

        write_atomically(path, results.encode(self._evaluation))

    @classmethod
    def load(cls, path: PathLike, *, threads: int | None = None) -> "Result":
        """Read what `save` wrote. A damaged file is an `InputError`."""
        from detmap.storage import results

        with Run(threads) as run:
            return run.finish(cls(results.load(path, threads)))

    def __reduce__(self) -> tuple[Any, ...]:
        """Leave a process as `save` would write it, since readers keep closures and open views."""
        from detmap.storage import results

        return _unpickle, (results.encode(self._evaluation), self._evaluation.options.threads)

    def _at_iou(self, iou: float | None) -> "MatchesAtIou":
        from detmap.analysis.at_iou import MatchesAtIou

        return MatchesAtIou.of(self._evaluation, iou)


def evaluation_of(result: Result | PathLike) -> Evaluation:
    """Give what a result, or the file of a saved one, was made from."""
    from detmap.storage import results

    if isinstance(result, Result):
        current_run().inputs.update(result._evaluation.inputs)
        return result._evaluation
    return results.load(result, current_run().threads)


def _unpickle(content: bytes, threads: int | None) -> Result:
    from detmap.storage import results

    return Result(results.decode(content, "the pickled result", threads))


def _include(other: Any) -> None:
    """Add a second result's inputs and options to the run."""
    if not isinstance(other, Result):
        raise InputError(f"other must be a Result of detmap.evaluate, not {type(other).__name__}")
    current_run().inherit(other._provenance or Provenance())


def _compute_curves(
    ranking: Ranking, threads: int | None, specs: Sequence[CurveSpec]
) -> list[Curves]:
    with Run(threads):
        return ranking.curves(specs)


# ---- Keys for loggers ----------------------------------------------------------------------------
#
# Name figures so that experiment loggers accept them.
#
# MLflow sets the limits. Its keys hold only letters, digits, spaces and `_-./`, and its file store
# keeps each as a path, so that no key may also be the folder of another.

ACCEPTED = re.compile(r"[\w. -]*[\w-]")  # Windows drops a file name's last dots and spaces
CHECKSUM = re.compile(r"--[0-9a-f]{8}\Z")
MAX_BYTES = 200  # of a name, which leaves room for a prefix in MLflow's 250 characters
STEM_LENGTH = 45  # characters, which with the checksum stay within MAX_BYTES


def flat_figures(
    mean_ap: float, summary: Mapping[str, float], per_class: Mapping[str, Mapping[str, Any]]
) -> dict[str, float]:
    """Put a result's figures under the keys that `BaseResult.scalars` describes."""
    figures = {"mAP": mean_ap}
    for name, value in summary.items():
        if name != "AP":
            figures[key_part(re.sub(r"@(?=\d+\Z)", "_", name))] = value
        elif value != mean_ap:  # a derived protocol may call another figure AP
            figures["AP_overall"] = value
    taken = set(figures)
    for name, row in per_class.items():
        part = key_part(name)
        for figure, value in row.items():
            if isinstance(value, float):
                folder = f"{figure}_per_class" if figure in taken else figure
                figures[f"{folder}/{part}"] = value
    return figures


def key_part(name: str) -> str:
    """Give the name itself if loggers accept it, or else its words and a checksum.

    The checksum keeps "C+" apart from "C#". Unlike a counter, it does not depend on which other
    classes occur, so a class keeps its key from one epoch to the next.
    """
    encoded = name.encode(errors="surrogatepass")
    if ACCEPTED.fullmatch(name) and len(encoded) <= MAX_BYTES and not CHECKSUM.search(name):
        return name
    words = "_".join(re.findall(r"[^\W_]+", name))
    return f"{words[:STEM_LENGTH]}--{zlib.crc32(encoded):08x}"
