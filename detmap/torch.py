"""`MeanAveragePrecision`, with the options and keys of torchmetrics' class of that name, and
`TrainerMetrics` for Hugging Face's Trainer.

Needs the `torch` extra. docs/migration.md lists where the two classes of that name differ.
"""

import copy
import importlib.util
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from detmap.api.result import Result, key_part
from detmap.data import CROWD, Classes, Id
from detmap.engine import Scoring
from detmap.formats.arrays import LABEL_NAMES, Records, as_records
from detmap.geometry import PairFinder
from detmap.keywords import BoxFormat
from detmap.pipeline import Evaluation, score
from detmap.protocols import COCO, SIZES
from detmap.run import Run
from detmap.streaming import Evaluator, ranks
from detmap.streaming.trainer import TrainerMetrics
from detmap.utils import InputError, as_array, as_list, import_extra

if TYPE_CHECKING:
    from typing import Self

    import torch
else:
    torch = import_extra("torch", "torch")


__all__ = ["MeanAveragePrecision", "TrainerMetrics"]

UNDEFINED = -1.0
SHAPE_KEYS = {"bbox": "boxes", "segm": "masks"}
SHARED_KEYS = ("labels", LABEL_NAMES, "scores", "iscrowd", "area", "image_id")
GRIDS = {
    "iou_thresholds": "iou_thresholds",
    "rec_thresholds": "recall_levels",
    "max_detection_thresholds": "max_dets",
}
SETTINGS = ("box_format", "iou_type", "names", "allow", *GRIDS)  # what the evaluators are made from

Evaluators = dict[str, Evaluator]  # by IoU type


class _PlainMetric(torch.nn.Module):
    """Stands in for `torchmetrics.Metric` where that is not installed."""

    def __init__(self, **options: Any) -> None:
        super().__init__()
        for name, value in options.items():
            setattr(self, name, value)
        self.register_buffer("_anchor", torch.empty(0), persistent=False)  # moves with the module
        self._update_count, self._is_synced = 0, False

    @property
    def device(self) -> Any:
        return self._anchor.device

    def reset(self) -> None:
        self._update_count = 0

    def _plot(self, val: Any, ax: Any) -> Any:
        raise ImportError("plot needs torchmetrics. Install it, or use result().plot().")


if TYPE_CHECKING or importlib.util.find_spec("torchmetrics") is None:
    _Metric = _PlainMetric
else:
    from torchmetrics import Metric as _Metric


class MeanAveragePrecision(_Metric):
    """COCO's mAP and mAR as a dict of tensors, in which -1 is undefined.

    It is a `torchmetrics.Metric` where torchmetrics is installed, and otherwise a plain module.
    Each parameter is an attribute, which may be changed later.

    Parameters
    ----------
    box_format
        "xyxy", "xywh" or "cxcywh", in pixels.
    iou_type
        "bbox", "segm", or a tuple of both, which gives the keys those prefixes.
    iou_thresholds, rec_thresholds, max_detection_thresholds
        Thresholds, recall levels and three caps in place of pycocotools'.
    class_metrics
        Fill `map_per_class` and `mar_100_per_class`, in the order of `classes`.
    extended_summary
        Add `ious`, `precision`, `recall` and `scores`, shaped as in pycocotools.
    average
        "macro" is the mean over classes. "micro" treats all classes as one.
    names
        The class names, as a list that labels index or as a dict.
    flat
        Give only single numbers, as loggers need. Class figures get keys such as `map/cat`.
    allow
        The codes of input warnings that `compute` should not issue.
    sync_on_compute, dist_sync_on_step, process_group
        Whether `compute`, and a call of the module, gather every rank's images, and in which group.
    dist_sync_fn, distributed_available_fn
        Stand in for `torch.distributed`, as in torchmetrics.
    backend, compute_on_cpu, compute_with_cache
        Accepted for torchmetrics' callers. They have no effect.

    Examples
    --------
    >>> from detmap.torch import MeanAveragePrecision
    >>> metric = MeanAveragePrecision()
    >>> preds = [{"boxes": [[10, 10, 50, 42]], "labels": [1], "scores": [0.9]}]
    >>> metric.update(preds, [{"boxes": [[10, 10, 50, 50]], "labels": [1]}])
    >>> metric.compute()["map"]
    tensor(0.7000)
    """

    is_differentiable = False
    higher_is_better = True
    full_state_update = False
    plot_lower_bound = 0.0
    plot_upper_bound = 1.0

    def __init__(
        self,
        box_format: BoxFormat = "xyxy",
        iou_type: str | Sequence[str] = "bbox",
        iou_thresholds: Sequence[float] | None = None,
        rec_thresholds: Sequence[float] | None = None,
        max_detection_thresholds: Sequence[int] | None = None,
        class_metrics: bool = False,
        extended_summary: bool = False,
        average: Literal["macro", "micro"] = "macro",
        backend: str = "pycocotools",
        *,
        names: Any = None,
        flat: bool = False,
        allow: Sequence[str] | None = None,
        sync_on_compute: bool = True,
        dist_sync_on_step: bool = False,
        process_group: Any = None,
        dist_sync_fn: Callable[..., Any] | None = None,
        distributed_available_fn: Callable[[], bool] | None = None,
        compute_on_cpu: bool = False,
        compute_with_cache: bool = True,
    ) -> None:
        super().__init__(
            sync_on_compute=sync_on_compute,
            dist_sync_on_step=dist_sync_on_step,
            process_group=process_group,
            dist_sync_fn=dist_sync_fn,
            distributed_available_fn=distributed_available_fn or ranks.is_distributed,
        )
        self.box_format, self.iou_type = box_format, tuple(as_list(iou_type))
        self.iou_thresholds: Any = iou_thresholds
        self.rec_thresholds: Any = rec_thresholds
        self.max_detection_thresholds: Any = max_detection_thresholds
        self.class_metrics, self.extended_summary = class_metrics, extended_summary
        self.average, self.names, self.flat, self.allow = average, names, flat, allow
        # The images are not among torchmetrics' states, which must be tensors. That also keeps a
        # MetricCollection from sharing them between metrics with different settings.
        self._evaluators: Evaluators = {}
        self._synced: Evaluators = {}  # every rank's images, between `sync` and `unsync`
        self._settings: list[Any] = []
        self._is_persistent = False
        protocol = self._own()[self.iou_type[0]].protocol
        for attribute, field in GRIDS.items():
            setattr(self, attribute, list(getattr(protocol, field)))

    def update(self, preds: Records, target: Records, *, image_ids: Any = None) -> None:
        """Add a batch. With `image_ids` or an `image_id` in the targets, any repeat counts once."""
        self._add(preds, target, image_ids)

    def forward(self, preds: Records, target: Records, *, image_ids: Any = None) -> dict[str, Any]:
        """Add a batch, and give the figures of that batch alone."""
        batch = self._add(preds, target, image_ids)
        self._update_count += 1
        self._forward_cache = self._figures(self._evaluations(batch, self.dist_sync_on_step))
        return self._forward_cache

    def compute(self) -> dict[str, Any]:
        """Give the figures of every image since `reset`.

        In a process group, every rank must call it.

        Likely mistakes in the input are issued as Python warnings.
        """
        evaluations = self._evaluations_so_far()
        found = (each.warnings for each in evaluations.values() if each.scoring.dataset.images.ids)
        Run().report(warning for each in found for warning in each)
        return self._figures(evaluations)

    def result(self, iou_type: str | None = None) -> Result:
        """Give detmap's own `Result` for the same images, with its warnings and analyses."""
        evaluations = self._evaluations_so_far()
        if (name := iou_type or next(iter(evaluations))) not in evaluations:
            raise InputError(f"iou_type must be one of {tuple(evaluations)}; got {name!r}")
        return Run().finish(Result(evaluations[name]))

    def reset(self) -> None:
        """Forget every image."""
        super().reset()
        self._synced = {}
        for evaluator in self._evaluators.values():
            evaluator.reset()

    def clone(self) -> "Self":
        """Give an independent copy, in the same process group."""
        return copy.deepcopy(self, {id(self.process_group): self.process_group})

    def merge_state(self, incoming_state: "MeanAveragePrecision") -> None:
        """Add the images of another metric that has the same settings."""
        is_alike = isinstance(incoming_state, MeanAveragePrecision)
        if not is_alike or incoming_state._own().keys() != self._own().keys():
            raise InputError("expected a MeanAveragePrecision with the same iou_type to merge")
        for name, evaluator in self._own().items():
            evaluator.merge(incoming_state._own()[name])

    def persistent(self, mode: bool = False) -> None:
        """Set whether `state_dict`, and so a checkpoint, holds this rank's images."""
        self._is_persistent = mode

    def plot(self, val: Any = None, ax: Any = None) -> Any:
        """Draw what `compute` gave, or a list of such dicts, with torchmetrics' plot."""
        given = self.compute() if val is None else val
        steps = [given] if isinstance(given, Mapping) else given
        if isinstance(steps, Sequence) and all(isinstance(each, Mapping) for each in steps):
            steps = [
                {key: value for key, value in each.items() if _is_summary(key)} for each in steps
            ]
        return self._plot(steps[0] if isinstance(given, Mapping) else steps, ax)

    def _wrap_compute(self, compute: Any) -> Any:
        """Leave `compute` unwrapped.

        torchmetrics would cache figures past a change of settings, and sync twice.
        """
        return compute

    def _sync_dist(self, dist_sync_fn: Any = None, process_group: Any = None) -> None:
        """Gather every rank's images, when torchmetrics' `sync` asks."""
        from torchmetrics.utilities.distributed import gather_all_tensors

        custom = self.dist_sync_fn if dist_sync_fn is gather_all_tensors else dist_sync_fn
        self._synced = self._gathered(self._own(), process_group or self.process_group, custom)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for name, evaluator in self._own().items() if self._is_persistent else ():
            content = bytearray(evaluator._encode())
            destination[f"{prefix}{name}_images"] = torch.frombuffer(content, dtype=torch.uint8)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *rest: Any) -> None:
        for name, evaluator in self._own().items():
            if (key := f"{prefix}{name}_images") in state_dict:
                saved = Evaluator._decode_checked(as_array(state_dict.pop(key), key).tobytes(), key)
                self._evaluators[name] = evaluator._with_images_of(saved)
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def _own(self) -> Evaluators:
        """Give this rank's images, under the settings as they are now."""
        if self.average not in ("macro", "micro"):
            raise InputError(f'average must be "macro" or "micro"; got {self.average!r}')
        values = (getattr(self, name) for name in SETTINGS)
        settings = [each.tolist() if hasattr(each, "tolist") else each for each in values]
        if settings != self._settings:
            self._evaluators = self._under_settings(self._evaluators)
            self._synced = self._synced and self._under_settings(self._synced)
            self._settings = copy.deepcopy(settings)
        return self._evaluators

    def _under_settings(self, old: Evaluators) -> Evaluators:
        iou_types = as_list(self.iou_type)
        if not iou_types or not set(iou_types) <= SHAPE_KEYS.keys():
            raise InputError(
                f'iou_type must be "bbox", "segm" or both; got {self.iou_type!r}. '
                "detmap.Evaluator takes the other geometries."
            )
        grids = {field: getattr(self, attribute) for attribute, field in GRIDS.items()}
        changes = {field: as_list(grid) for field, grid in grids.items() if grid is not None}
        protocol = COCO.derive(COCO.name, **changes)
        if len(protocol.max_dets) != 3 or None in protocol.max_dets:
            raise InputError(
                "max_detection_thresholds must be three different numbers; "
                f"got {self.max_detection_thresholds!r}"
            )
        shared = {"box_format": self.box_format, "names": self.names, "allow": self.allow}
        new = {name: Evaluator(protocol=protocol, iou_type=name, **shared) for name in iou_types}
        if not any(evaluator._batches for evaluator in old.values()):
            return new
        if not new.keys() <= old.keys():
            raise InputError("the images so far lack the shapes of that iou_type; call reset()")
        return {name: evaluator._with_images_of(old[name]) for name, evaluator in new.items()}

    def _add(self, preds: Records, target: Records, image_ids: Any) -> Evaluators:
        """Add a batch.

        Every geometry reads it before any keeps it, so that a rejection leaves none.
        """
        own = self._own()
        batch: Evaluators = {}
        for name in sorted(own, reverse=True):  # masks first: boxes may need their areas
            keys, options = (*SHARED_KEYS, SHAPE_KEYS[name]), own[name]._settings.options
            sides = (
                as_records(preds, "dt", "preds", options),
                as_records(target, "gt", "target", options),
            )
            dt, gt = (
                [{key: record[key] for key in keys if key in record} for record in records]
                for records in sides
            )
            if name == "segm":
                with_masks = gt
            elif "segm" in own:
                gt = [each | _area(record) for each, record in zip(gt, with_masks, strict=True)]
            batch[name] = own[name]._without_images()
            batch[name].update(dt, gt, image_ids=image_ids)
        for name, evaluator in own.items():
            evaluator.merge(batch[name])
        return {name: batch[name] for name in own}

    def _gathered(self, evaluators: Evaluators, group: Any, dist_sync_fn: Any) -> Evaluators:
        def exchange(content: bytes) -> list[bytes]:
            return ranks.exchange(content, group, dist_sync_fn, self.device)

        return {name: evaluator._gather(exchange) for name, evaluator in evaluators.items()}

    def _evaluations_so_far(self) -> dict[str, Evaluation]:
        own = self._own()
        if self._is_synced:
            return self._evaluations(self._synced, sync=False)
        return self._evaluations(own, self.sync_on_compute)

    def _evaluations(self, evaluators: Evaluators, sync: bool) -> dict[str, Evaluation]:
        if sync and self.distributed_available_fn():
            evaluators = self._gathered(evaluators, self.process_group, self.dist_sync_fn)
        return {name: evaluator._evaluate() for name, evaluator in evaluators.items()}

    def _figures(self, evaluations: Mapping[str, Evaluation]) -> dict[str, Any]:
        figures: dict[str, Any] = {}
        for name, evaluation in evaluations.items():
            prefix = f"{name}_" if len(evaluations) > 1 else ""
            figures |= {prefix + key: value for key, value in self._read(evaluation).items()}
        if self.flat:
            return figures
        labels = evaluation.scoring.dataset.classes.ids
        if named := [label for label in labels if isinstance(label, str)]:
            raise InputError(
                f"labels must be integers here, and the class {named[0]!r} has no number. "
                "List it in `names`, or give flat=True."
            )
        return figures | {"classes": _tensor(labels, torch.int32)}

    def _read(self, evaluation: Evaluation) -> dict[str, Any]:
        result = by_class = Result(evaluation)
        if self.average == "micro":
            evaluation = as_one_class(evaluation)
            result = Result(evaluation)
        figures = {key: _tensor(each) for key, each in summary_figures(result).items()}
        keys = ("map", f"mar_{result.protocol.max_dets[-1]}")
        columns: Any = class_figures(by_class) if self.class_metrics else ()
        if self.flat:
            return figures | {
                f"{key}/{key_part(name)}": _tensor(value)
                for key, column in zip(keys, columns, strict=False)
                for name, value in zip(by_class.per_class, column, strict=True)
            }
        if self.extended_summary:
            cells = overlaps_by_cell(evaluation.scoring).items()
            figures["ious"] = {cell: _tensor(each) if len(each) else [] for cell, each in cells}
            for key in ("precision", "recall", "scores"):
                figures[key] = _tensor(getattr(result, key), torch.float64)
        pairs = zip(keys, columns or (UNDEFINED, UNDEFINED), strict=True)
        return figures | {f"{key}_per_class": _tensor(column) for key, column in pairs}


def _is_summary(key: str) -> bool:
    measure = key.removeprefix("bbox_").removeprefix("segm_")
    return measure.startswith(("map", "mar")) and not key.endswith("_per_class")


def _tensor(values: Any, dtype: Any = torch.float32) -> Any:
    """Make a tensor. As in torchmetrics, one with a single element has no axes."""
    tensor = torch.tensor(np.nan_to_num(values, nan=UNDEFINED), dtype=dtype, device="cpu")
    return tensor.squeeze() if tensor.numel() == 1 else tensor


def _area(target: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Give the masks' areas, by which objects are sized for boxes too, as in COCO's files."""
    masks = as_array(target.get("masks", ()), "masks")
    if not masks.size:
        return {}
    stated = as_array(target.get("area", 0), "area").reshape(-1)
    return {"area": np.where(stated > 0, stated, [np.count_nonzero(mask) for mask in masks])}


# ---- Figures under torchmetrics' keys ------------------------------------------------------------


def summary_figures(result: Result) -> dict[str, float]:
    keys = [f"map{suffix}" for suffix in ("", "_50", "_75", *(f"_{size}" for size in SIZES))]
    keys += [f"mar_{suffix}" for suffix in (*result.protocol.max_dets, *SIZES)]
    return dict(zip(keys, result.stats, strict=True))


def class_figures(result: Result) -> tuple[list[float], np.ndarray]:
    """Give each class's AP, and its AR at the largest cap."""
    return [row["AP"] for row in result.per_class.values()], result.recall[:, :, 0, -1].mean(axis=0)


def as_one_class(evaluation: Evaluation) -> Evaluation:
    """Score all classes as one.

    Unlike `class_agnostic`, this leaves tied scores in input order, as torchmetrics does.
    """
    dataset, protocol = evaluation.scoring.dataset, evaluation.scoring.protocol
    images = np.arange(len(dataset.images.ids), dtype=np.int32)
    labels = np.zeros(len(dataset.classes.ids), np.int32)
    merged = dataset.renumber(images, labels, classes=Classes([0]))
    return evaluation._replace(scoring=score(merged, protocol))


def overlaps_by_cell(scoring: Scoring) -> dict[tuple[Id, Id], Any]:
    """Give pycocotools' `ious`: by image and class, detections by objects, or [] without either."""
    dataset, matches = scoring.dataset, scoring.matches
    images, labels = dataset.images.ids, dataset.classes.ids
    cells: dict[tuple[Id, Id], Any] = {(image, label): [] for image in images for label in labels}
    rows = np.lexsort((matches.rank_in_image, matches.label, matches.image))
    rows = rows[matches.rank_in_image[rows] >= 0]
    finder = PairFinder(dataset, scoring.protocol, None, dataset.objects.flagged(CROWD))
    queue = finder.queue(rows)
    overlaps = np.concatenate([[], *(pairs.overlap for pairs in finder.pairs(queue, 0))])
    firsts = np.flatnonzero(matches.rank_in_image[rows] == 0)
    heights, widths = np.diff(firsts, append=len(rows)), (queue.stop - queue.first)[firsts]
    stops = np.cumsum(heights * widths)
    for cell in np.flatnonzero(widths):
        row, height, width = rows[firsts[cell]], heights[cell], widths[cell]
        matrix = overlaps[stops[cell] - height * width : stops[cell]].reshape(height, width)
        cells[images[matches.image[row]], labels[matches.label[row]]] = matrix
    return cells
