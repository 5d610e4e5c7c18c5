"""Scoring inside Hugging Face's `Trainer`."""

from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from detmap.api.result import Result
from detmap.api.streaming.evaluator import Evaluator
from detmap.utils.exceptions import InputError
from detmap.utils.validation import as_array

LABEL_KEYS = ("class_labels", "boxes", "orig_size")


class TrainerMetrics:
    """A `compute_metrics` for a `Trainer` with `batch_eval_metrics=True`.

    Give the object as `compute_metrics`, and its `update` as `preprocess_logits_for_metrics`.
    The Trainer logs the keys of `Result.scalars`, such as `eval_mAP`.

    Parameters
    ----------
    image_processor
        The model's own, whose `post_process_object_detection` turns logits into scores.
    per_class
        Also log each class's figures.
    **options
        Those of `detmap.Evaluator`, such as `names=model.config.id2label`.

    Attributes
    ----------
    result : Result or None
        That of the latest evaluation.
    """

    def __init__(self, image_processor: Any, *, per_class: bool = False, **options: Any) -> None:
        if "box_format" in options:
            raise InputError("box_format does not apply: the labels hold normalised centre boxes")
        self._processor, self._per_class = image_processor, per_class
        self._evaluator = Evaluator(**options)
        self._has_batches = False
        self.result: Result | None = None

    def update(self, outputs: Sequence[Any], labels: Sequence[Mapping[str, Any]]) -> Any:
        """Add this process's batch. Returns a zero per image for the Trainer to gather."""
        if labels is None or not all(key in label for label in labels for key in LABEL_KEYS):
            raise InputError(
                f"each image's labels must have {', '.join(LABEL_KEYS)}, as the image processor "
                "gives them for `annotations`"
            )
        # The Trainer drops the names of the outputs, and a dict of losses may come first.
        tensors = [each for each in outputs if getattr(each, "ndim", 0) == 3]
        if len(tensors) < 2 or tensors[1].shape != (*tensors[0].shape[:2], 4):
            raise InputError("expected the model's outputs to begin with logits and pred_boxes")
        logits, boxes = tensors[0].float(), tensors[1].float()
        sizes = [tuple(label["orig_size"].tolist()) for label in labels]
        predictions = self._processor.post_process_object_detection(
            SimpleNamespace(logits=logits, pred_boxes=boxes), threshold=0, target_sizes=sizes
        )
        self._evaluator.update(predictions, [*map(_target, labels, sizes)])
        self._has_batches = True
        return logits.new_zeros(len(logits))

    def __call__(self, prediction: Any, compute_result: bool = True) -> dict[str, float]:
        """After the last batch, the figures of every process's images."""
        if not self._has_batches:
            raise InputError(
                "also give the Trainer this object's `update` as preprocess_logits_for_metrics. "
                "The labels that it passes to compute_metrics lack objects in a short last batch."
            )
        if not compute_result:
            return {}
        gathered = self._evaluator.gather()
        self._evaluator.reset()
        self._has_batches = False
        self.result = gathered.compute()
        return self.result.scalars(per_class=self._per_class)


def _target(label: Mapping[str, Any], size: tuple[int, int]) -> dict[str, Any]:
    """Corners in the original image's pixels. `area` is left out, since it is the resized one."""
    centres, sides = np.split(as_array(label["boxes"], "boxes").astype(float).reshape(-1, 4), 2, 1)
    corners = np.hstack([centres - sides / 2, centres + sides / 2]) * np.tile(size[::-1], 2)
    kept = {key: label[key] for key in ("iscrowd", "image_id") if key in label}
    return kept | {"labels": label["class_labels"], "boxes": corners}
