"""Turn the labels of a Hugging Face image processor back into targets in the image's pixels.

The processor resizes an image, and may pad it at the right and the bottom to a larger canvas. A
label's `size` is then the canvas, its `boxes` are fractions of that canvas, and its `area` is in
the resized image. Crowds are left out.
"""

from collections.abc import Mapping, MutableMapping
from typing import Any

import numpy as np

from detmap.utils import as_array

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
