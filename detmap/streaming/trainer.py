"""Scoring inside Hugging Face's `Trainer`."""

import sys
from collections.abc import Mapping, MutableMapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from detmap.api.result import Result
from detmap.streaming import Evaluator
from detmap.utils import InputError, as_array

LABEL_KEYS = ("class_labels", "boxes", "orig_size")
FIXED_SIZE_KEYS = ("image_id", "orig_size", "size")


class TrainerMetrics:
    """A `compute_metrics` for a `Trainer` with `batch_eval_metrics=True`.

    Give the object as `compute_metrics`, and its `update` as `preprocess_logits_for_metrics`.
    Make the labels with its `preprocess`, which keeps their crowds. The Trainer logs the keys of
    `Result.scalars`, such as `eval_mAP`.

    Parameters
    ----------
    image_processor
        The one that makes the labels. Its `post_process_object_detection` turns logits into scores.
    per_class
        Also log each class's figures.
    **options
        Those of `detmap.Evaluator`, such as `names=model.config.id2label`.

    Attributes
    ----------
    result : Result or None
        That of the latest evaluation.
    boxes_relative_to : str or None
        What the predicted boxes were fractions of in that evaluation: the "image", as for
        pretrained DETR, or the padded "canvas", as for a model that was trained on padded labels.
        A model does not state this, so both readings are scored and the better one counts.
    """

    def __init__(self, image_processor: Any, *, per_class: bool = False, **options: Any) -> None:
        if "box_format" in options:
            raise InputError("box_format does not apply: the labels hold normalised centre boxes")
        self._processor, self._per_class = image_processor, per_class
        self._labels = LabelReader(image_processor)
        self._evaluators = {reading: Evaluator(**options) for reading in ("image", "canvas")}
        self._has_batches = False
        self.result: Result | None = None
        self.boxes_relative_to: str | None = None

    def preprocess(self, images: Any, annotations: Any, **options: Any) -> Any:
        """Call the image processor, and add to each label the crowds that it leaves out.

        Without them, a detection on a crowd would count as false. They are kept as `crowd_boxes`
        and `crowd_labels`, which the model's loss does not read.
        """
        inputs = self._processor(images=images, annotations=annotations, **options)
        per_image = [annotations] if isinstance(annotations, Mapping) else annotations
        for label, annotation in zip(inputs["labels"], per_image, strict=True):
            add_crowds(label, annotation)
        return inputs

    def update(self, outputs: Sequence[Any], labels: Sequence[MutableMapping[str, Any]]) -> Any:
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
        predictions = self._processor.post_process_object_detection(
            SimpleNamespace(logits=logits, pred_boxes=boxes),
            threshold=0,
            target_sizes=[*map(size_of, labels)],
        )
        count = _count_without_repeats(len(labels))
        self._add(predictions[:count], labels[:count])
        if _is_one_of_several_processes():
            _drop_objects(labels)
        self._has_batches = True
        return logits.new_zeros(len(logits))

    def __call__(self, prediction: Any, compute_result: bool = True) -> dict[str, float]:
        """Give the figures of every process's images, after the last batch."""
        if not self._has_batches:
            raise InputError(
                "also give the Trainer this object's `update` as preprocess_logits_for_metrics. "
                "The labels that it passes to compute_metrics lack objects in a short last batch."
            )
        if not compute_result:
            return {}
        gathered = {reading: each.gather() for reading, each in self._evaluators.items()}
        for evaluator in self._evaluators.values():
            evaluator.reset()
        self._has_batches = False
        # Only the reading that counts may warn, or fail under `strict`.
        mean_aps = {
            reading: evaluator._evaluate(strict=False).scoring.summary.map
            for reading, evaluator in gathered.items()
        }
        self.boxes_relative_to = "canvas" if mean_aps["canvas"] > mean_aps["image"] else "image"
        self.result = gathered[self.boxes_relative_to].compute()
        return self.result.scalars(per_class=self._per_class)

    def _add(self, predictions: Sequence[Any], labels: Sequence[Mapping[str, Any]]) -> None:
        targets, on_canvas = [], []
        for prediction, label in zip(predictions, labels, strict=True):
            target, stretch = self._labels.read(label)
            boxes = as_array(prediction["boxes"], "boxes").reshape(-1, 4)
            targets.append(target)
            on_canvas.append({**prediction, "boxes": boxes * stretch})
        self._evaluators["image"].update(predictions, targets)
        self._evaluators["canvas"].update(on_canvas, targets)


def _is_one_of_several_processes() -> bool:
    """Tell whether Accelerate, on which the Trainer runs, has started several."""
    state = sys.modules.get("accelerate.state")
    return bool(state and state.is_initialized() and state.PartialState().num_processes > 1)


def _count_without_repeats(batch_size: int) -> int:
    """Count the images of this process's batch that are not there just to fill the last round.

    A repeat lies on another canvas than its original, so its predictions may differ a little.
    """
    if not _is_one_of_several_processes():
        return batch_size
    state = sys.modules["accelerate.state"]
    loader = state.GradientState()
    if not loader.end_of_dataloader or loader.remainder <= 0:
        return batch_size
    return max(loader.remainder - state.PartialState().process_index * batch_size, 0)


def _drop_objects(labels: Sequence[MutableMapping[str, Any]]) -> None:
    """Leave in the Trainer's copy of the labels only what has one shape in every process.

    It gathers them next, which fails for tensors of different lengths. Its
    `eval_use_gather_object` would avoid that, but lapses after the first evaluation.
    """
    for label in labels:
        for key in [key for key in label if key not in FIXED_SIZE_KEYS]:
            del label[key]


# ---- Labels --------------------------------------------------------------------------------------
#
# Turn the labels of a Hugging Face image processor back into targets in the image's pixels.
#
# The processor resizes an image, and may pad it at the right and the bottom to a larger canvas. A
# label's `size` is then the canvas, its `boxes` are fractions of that canvas, and its `area` is in
# the resized image. Crowds are left out.

Size = tuple[int, int]  # height and width


class LabelReader:
    """Reads the labels of one image processor."""

    def __init__(self, processor: Any) -> None:
        self._processor = processor
        self._resized: dict[Size, Size] = {}

    def read(self, label: Mapping[str, Any]) -> tuple[dict[str, Any], np.ndarray]:
        """Give the target, and the canvas as a multiple of the image for each box coordinate."""
        original = size_of(label)
        canvas = size_of(label, "size") if "size" in label else original
        resized = self._size_on_canvas(original, canvas) if "size" in label else original
        stretch = np.tile(np.divide(canvas, resized)[::-1], 2)
        centres, sides = np.split(_boxes(label, "boxes"), 2, axis=1)
        fractions = np.hstack([centres - sides / 2, centres + sides / 2])
        unstated = np.zeros(len(fractions))
        target = {
            "labels": as_array(label["class_labels"], "class_labels"),
            "boxes": fractions * stretch * np.tile(original[::-1], 2),
            "iscrowd": as_array(label.get("iscrowd", unstated), "iscrowd"),
            "area": as_array(label.get("area", unstated), "area").astype(float)
            * (np.prod(original) / np.prod(resized)),
        }
        if "crowd_labels" in label:
            target = _with_crowds(target, label)
        return target | {key: label[key] for key in ("image_id",) if key in label}, stretch

    def _size_on_canvas(self, original: Size, canvas: Size) -> Size:
        """Find the image's size before padding, which a label does not state.

        Each processor rounds in its own way, so it is asked to resize a blank image.
        """
        if original not in self._resized and callable(self._processor):
            from PIL import Image

            blank = Image.new("RGB", original[::-1])
            steps = dict.fromkeys(("do_pad", "do_rescale", "do_normalize"), False)
            pixels = self._processor(images=blank, **steps)["pixel_values"][0]
            self._resized[original] = tuple(pixels.shape[-2:])
        resized = self._resized.get(original)
        if resized and resized[0] <= canvas[0] and resized[1] <= canvas[1]:
            return resized
        # The label was made under other settings. Most of those keep the image's proportions.
        scale = min(np.divide(canvas, original))
        return max(round(original[0] * scale), 1), max(round(original[1] * scale), 1)


def size_of(label: Mapping[str, Any], key: str = "orig_size") -> Size:
    height, width = as_array(label[key], key).tolist()
    return int(height), int(width)


def add_crowds(label: MutableMapping[str, Any], annotation: Mapping[str, Any]) -> None:
    """Put the crowds of a COCO annotation into its label, under keys that no loss reads."""
    crowds = [each for each in annotation.get("annotations", ()) if each.get("iscrowd")]
    boxes = np.array([each["bbox"] for each in crowds], np.float32).reshape(-1, 4)
    classes = np.array([each["category_id"] for each in crowds], np.int64)
    for key, values, like in (
        ("crowd_boxes", boxes, label["boxes"]),
        ("crowd_labels", classes, label["class_labels"]),
    ):
        label[key] = like.new_tensor(values) if hasattr(like, "new_tensor") else values


def _with_crowds(target: dict[str, Any], label: Mapping[str, Any]) -> dict[str, Any]:
    corners, sides = np.split(_boxes(label, "crowd_boxes"), 2, axis=1)
    crowds = {
        "labels": as_array(label["crowd_labels"], "crowd_labels"),
        "boxes": np.hstack([corners, corners + sides]),
        "iscrowd": np.ones(len(sides)),
        "area": sides.prod(axis=1),
    }
    return {key: np.concatenate([target[key], crowds[key]]) for key in target}


def _boxes(label: Mapping[str, Any], key: str) -> np.ndarray:
    return as_array(label[key], key).astype(float).reshape(-1, 4)
