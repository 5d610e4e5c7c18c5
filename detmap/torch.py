"""`MeanAveragePrecision`, with the options and keys of torchmetrics' class of that name.

Needs the `torch` extra. docs/migration.md lists where the two differ.
"""

import copy
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from detmap.analysis.evaluation import Evaluation
from detmap.api.result import Result
from detmap.api.streaming import Evaluator
from detmap.data.tables import CROWD, BoxFormat, Classes, Id
from detmap.engine.scoring import Scoring, score
from detmap.geometry.pairs import PairFinder
from detmap.io.readers.per_image import Records, require_records
from detmap.protocols import COCO
from detmap.utils.exceptions import InputError, import_extra
from detmap.utils.validation import as_array, as_list

if TYPE_CHECKING:
    from typing import Self

    import torch
else:
    torch = import_extra("torch", "torch")

__all__ = ["MeanAveragePrecision"]

SIZES = ("small", "medium", "large")
UNDEFINED = -1.0
SHAPE_KEYS = {"bbox": "boxes", "segm": "masks"}
SHARED_KEYS = ("labels", "scores", "iscrowd", "area")


class MeanAveragePrecision(torch.nn.Module):
    """COCO's mAP and mAR as a dict of tensors, in which -1 is undefined.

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
    sync_on_compute, dist_sync_on_step, process_group
        Whether `compute`, and a call of the module, gather every rank's images, and in which group.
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
        sync_on_compute: bool = True,
        dist_sync_on_step: bool = False,
        process_group: Any = None,
        compute_on_cpu: bool = False,
        compute_with_cache: bool = True,
    ) -> None:
        super().__init__()
        self.iou_type = tuple(as_list(iou_type))
        if not self.iou_type or not set(self.iou_type) <= SHAPE_KEYS.keys():
            raise InputError(
                f'iou_type must be "bbox", "segm" or both; got {iou_type!r}. '
                "detmap.Evaluator takes the other geometries."
            )
        if average not in ("macro", "micro"):
            raise InputError(f'average must be "macro" or "micro"; got {average!r}')
        grids = {
            "iou_thresholds": iou_thresholds,
            "recall_levels": rec_thresholds,
            "max_dets": max_detection_thresholds,
        }
        changes = {key: as_list(grid) for key, grid in grids.items() if grid is not None}
        protocol = COCO.derive(COCO.name, **changes)
        if len(protocol.max_dets) != 3 or None in protocol.max_dets:
            raise InputError(
                "max_detection_thresholds must be three different numbers; "
                f"got {max_detection_thresholds!r}"
            )
        self.box_format, self.average = box_format, average
        self.iou_thresholds = list(protocol.iou_thresholds)
        self.rec_thresholds = list(protocol.recall_levels)
        self.max_detection_thresholds = list(protocol.max_dets)
        self.class_metrics, self.extended_summary = class_metrics, extended_summary
        self.sync_on_compute, self.dist_sync_on_step = sync_on_compute, dist_sync_on_step
        self.process_group = process_group
        self._evaluators = {
            name: Evaluator(protocol=protocol, iou_type=name, box_format=box_format)
            for name in self.iou_type
        }

    def update(self, preds: Records, target: Records, *, image_ids: Any = None) -> None:
        """Add a batch. With `image_ids`, an image that a sampler repeats counts once."""
        self._add(preds, target, image_ids)

    def forward(self, preds: Records, target: Records, *, image_ids: Any = None) -> dict[str, Any]:
        """Add a batch, and give the figures of that batch alone."""
        return self._figures(self._add(preds, target, image_ids), self.dist_sync_on_step)

    def compute(self) -> dict[str, Any]:
        """The figures of every image since `reset`. In a process group, every rank must call it."""
        return self._figures(self._evaluators, self.sync_on_compute)

    def result(self, iou_type: str | None = None) -> Result:
        """detmap's own `Result` for the same images, with its warnings and analyses."""
        if (name := iou_type or self.iou_type[0]) not in self.iou_type:
            raise InputError(f"iou_type must be one of {self.iou_type}; got {name!r}")
        return Result(self._evaluate(self._evaluators[name], self.sync_on_compute))

    def reset(self) -> None:
        """Forget every image."""
        for evaluator in self._evaluators.values():
            evaluator.reset()

    def clone(self) -> "Self":
        """An independent copy, in the same process group."""
        return copy.deepcopy(self, {id(self.process_group): self.process_group})

    def _add(self, preds: Records, target: Records, image_ids: Any) -> dict[str, Evaluator]:
        """Every geometry reads the batch before any keeps it, so that a rejection leaves none."""
        require_records(preds, "preds")
        require_records(target, "target")
        batch = {}
        for name in sorted(self.iou_type, reverse=True):  # masks first: boxes may need their areas
            keys = (*SHARED_KEYS, SHAPE_KEYS[name])
            dt, gt = (
                [{key: record[key] for key in keys if key in record} for record in records]
                for records in (preds, target)
            )
            if "segm" in batch:
                gt = [each | _area(record) for each, record in zip(gt, target, strict=True)]
            protocol = self._evaluators[name].protocol
            batch[name] = Evaluator(protocol=protocol, box_format=self.box_format)
            batch[name].update(dt, gt, image_ids=image_ids)
        for name, evaluator in self._evaluators.items():
            evaluator.merge(batch[name])
        return batch

    def _evaluate(self, evaluator: Evaluator, sync: bool) -> Evaluation:
        return (evaluator.gather(self.process_group) if sync else evaluator)._evaluate()

    def _figures(self, evaluators: Mapping[str, Evaluator], sync: bool) -> dict[str, Any]:
        figures: dict[str, Any] = {}
        for name in self.iou_type:
            evaluation = self._evaluate(evaluators[name], sync)
            prefix = f"{name}_" if len(self.iou_type) > 1 else ""
            figures |= {prefix + key: value for key, value in self._read(evaluation).items()}
        labels = evaluation.scoring.dataset.classes.ids
        if any(isinstance(label, str) for label in labels):
            raise InputError("labels must be integers here; detmap.Evaluator takes names")
        return figures | {"classes": _tensor(labels, torch.int32)}

    def _read(self, evaluation: Evaluation) -> dict[str, Any]:
        result = by_class = Result(evaluation)
        if self.average == "micro":
            evaluation = _as_one_class(evaluation)
            result = Result(evaluation)
        caps = self.max_detection_thresholds
        keys = [f"map{suffix}" for suffix in ("", "_50", "_75", *(f"_{size}" for size in SIZES))]
        keys += [f"mar_{suffix}" for suffix in (*caps, *SIZES)]
        figures: dict[str, Any] = dict(zip(keys, map(_tensor, result.stats), strict=True))
        if self.extended_summary:
            figures["ious"] = _overlaps(evaluation.scoring)
            for key in ("precision", "recall", "scores"):
                figures[key] = _tensor(getattr(result, key), torch.float64)
        class_ap: Any = UNDEFINED
        class_ar: Any = UNDEFINED
        if self.class_metrics:
            class_ap = [row["AP"] for row in by_class.per_class.values()]
            class_ar = by_class.recall[:, :, 0, -1].mean(axis=0)
        figures["map_per_class"] = _tensor(class_ap)
        return figures | {f"mar_{caps[-1]}_per_class": _tensor(class_ar)}


def _tensor(values: Any, dtype: Any = torch.float32) -> "torch.Tensor":
    """As in torchmetrics, a tensor with one element has no axes."""
    tensor = torch.tensor(np.nan_to_num(values, nan=UNDEFINED), dtype=dtype, device="cpu")
    return tensor.squeeze() if tensor.numel() == 1 else tensor


def _area(target: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """An object that has a mask goes by the mask's area for boxes too, as in COCO's files."""
    masks = as_array(target.get("masks", ()), "masks")
    if not masks.size:
        return {}
    stated = as_array(target.get("area", 0), "area").reshape(-1)
    return {"area": np.where(stated > 0, stated, [np.count_nonzero(mask) for mask in masks])}


def _as_one_class(evaluation: Evaluation) -> Evaluation:
    """Unlike `class_agnostic`, this leaves tied scores in input order, as torchmetrics does."""
    dataset, protocol = evaluation.scoring.dataset, evaluation.scoring.protocol
    images = np.arange(len(dataset.images.ids), dtype=np.int32)
    labels = np.zeros(len(dataset.classes.ids), np.int32)
    merged = dataset.renumber(images, labels, classes=Classes([0]))
    return evaluation._replace(scoring=score(merged, protocol))


def _overlaps(scoring: Scoring) -> dict[tuple[Id, Id], Any]:
    """pycocotools' `ious`: by image and class, detections by objects, or [] if either is absent."""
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
        cells[images[matches.image[row]], labels[matches.label[row]]] = _tensor(matrix)
    return cells
