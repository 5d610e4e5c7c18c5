"""What an evaluation found: the summary, the per-class figures and the curves."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from detmap.display import overview, terminal
from detmap.display.markdown import markdown, warning_sections
from detmap.display.options import option_sections
from detmap.display.printable import Printable
from detmap.engine.average_precision import Curves
from detmap.engine.ranking import CurveSpec
from detmap.engine.summary import DatasetCounts, Summary
from detmap.protocols import Protocol
from detmap.utils.exceptions import InputError, InputWarning
from detmap.utils.output import JSON_FORMAT_VERSION, jsonable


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

    def _sections(self, most_rows: int | None) -> list[terminal.Section]:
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
