"""Label Studio's tasks, as plain records for its row of `TOOLS`."""

import math
import os
import re
import urllib.parse
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from detmap.data.ids import PICTURE_SUFFIXES
from detmap.formats import NO_CLASS
from detmap.formats.outlines import as_points, ellipse, rotated_corners
from detmap.options import Side
from detmap.utils import InputError

RESULT_LISTS = {"gt": ("annotations", "completions"), "dt": ("predictions",)}
SHAPE_KEYS = {"x", "points", "rle", "sequence", "imageDataURL", "vertices"}
PLACE_KEYS = ("x", "y", "width", "height", "rotation", "radiusX", "radiusY", "points")


def adapt(task: Mapping[str, Any], side: Side) -> Mapping[str, Any]:
    """Give a task's image, regions and choices, and count its annotations or predictions."""
    if "data" in task:
        data, versions = task["data"], _versions(task, side)
        results, count = versions[-1]["result"] if versions else [], len(versions)
    else:  # JSON-MIN, which has a record per annotation, and one for a task that has none
        data, results = task, [*_results_of_lists(task)]
        count = int(bool(results) or task.get("annotation_id") not in (None, ""))
    regions, answers = _regions(results)
    sized = next((each for each in regions if "original_width" in each), {})
    size = sized.get("original_width"), sized.get("original_height")
    facts = {key: value for key, value in data.items() if not isinstance(value, list | dict)}
    return {
        "data": data,
        "image": _image_name(data),
        "objects": [region | _shape(region, size) for region in regions],
        "image_width": size[0],
        "image_height": size[1],
        "attributes": facts | answers,
        "versions": count,
    }


def _versions(task: Mapping[str, Any], side: Side) -> list[Mapping[str, Any]]:
    """Give a task's annotations or predictions that count."""
    versions = [each for key in RESULT_LISTS[side] for each in task.get(key) or []]
    if any(isinstance(each, int) for each in versions):
        raise InputError(
            f"the task lists only the ids of its {RESULT_LISTS[side][0]}, and not their boxes. "
            "Export a snapshot that includes them in full, or fetch the tasks through the API."
        )
    versions = [each for each in versions if not each.get("was_cancelled")]
    return [each for each in versions if each.get("ground_truth")] or versions


def _results_of_lists(task: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    """Give JSON-MIN's results, with ids.

    Each tag has a list, so a region with a Rectangle and a Labels tag is in two. Its place pairs
    them, unless both name a class.
    """
    seen: Counter[tuple[str, bool]] = Counter()
    for values in task.values():
        for value in values if isinstance(values, list) else ():
            if isinstance(value, dict):
                place = repr([value.get(key) for key in PLACE_KEYS])
                kind = place, any(key.endswith("labels") for key in value)
                seen[kind] += 1
                yield {"id": (place, seen[kind]), **value, "value": value}


def _regions(results: list[Any]) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """Give the regions, and the choices made for the whole image.

    A region's shape, label and choices may be several results with one id.
    """
    regions: dict[Any, dict[str, Any]] = {}
    of_image: dict[str, Any] = {}
    for position, result in enumerate(results):
        value = result.get("value", {})
        answer = {result.get("from_name"): lone(value["choices"])} if "choices" in value else {}
        if SHAPE_KEYS.isdisjoint(value):
            of_image |= answer
            continue
        region = regions.setdefault(
            result.get("id", position), {"label": NO_CLASS, "attributes": {}}
        )
        region["attributes"] |= answer
        if not answer:
            region |= {**result, **value}
        for key, labels in value.items():
            if key.endswith("labels") and labels:
                region["label"] = lone(labels)
    return list(regions.values()), of_image


def lone(values: list[Any]) -> Any:
    """Give the only value, or else the list."""
    return values[0] if len(values) == 1 else values


def _image_name(data: Mapping[str, Any]) -> str | None:
    """Find the picture's name in a task's data, under whatever key the project chose."""
    paths = {key: _path_in(value) for key, value in data.items() if isinstance(value, str)}
    pictures = (
        each for each in paths.values() if os.path.splitext(each)[1].lower() in PICTURE_SUFFIXES
    )
    return paths.get("image") or next(pictures, None)


def _path_in(address: str) -> str:
    """Take the path from an address. Local files are served as `/data/local-files/?d=PATH`."""
    if not re.match(r"/|\w+://[\w.:-]+/", address):
        return address
    url = urllib.parse.urlsplit(address)
    return urllib.parse.parse_qs(url.query).get("d", [urllib.parse.unquote(url.path)])[0]


def _shape(region: Mapping[str, Any], size: tuple[Any, Any]) -> dict[str, Any]:
    """Give a region's box or points, or else the kind of shape that it is."""
    if "points" in region:
        return {"box": region["points"]}
    angle = math.radians(float(region.get("rotation") or 0))
    if "radiusX" in region or (angle and "height" in region):
        return {"box": _turned_outline(region, angle, size)}
    if region.get("height") is None:
        return {"skipped": str(region.get("type"))}
    box: list[Any] = [region.get(key) for key in ("x", "y", "width", "height")]
    for start, side in ((0, 2), (1, 3)):  # a rectangle that was dragged up or to the left
        if isinstance(box[side], int | float) and box[side] < 0:
            box[start], box[side] = box[start] + box[side], -box[side]
    return {"box": box}


def _turned_outline(region: Mapping[str, Any], angle: float, size: tuple[Any, Any]) -> list[Any]:
    """Give the points of an ellipse or a rectangle, in per cent.

    A rectangle turns about its first corner, clockwise, and in pixels.
    """
    if angle and not all(size):
        raise ValueError("a rotated shape needs original_width and original_height")
    scale = np.array(size if angle else (1, 1), float)
    start = np.array([region["x"], region["y"]]) * scale
    if "radiusX" in region:
        radii = np.array([region["radiusX"], region["radiusY"]]) * scale
        points = np.array(as_points(ellipse(0, 0, radii[0], radii[1], angle))) + start
    else:
        sides = np.array([region["width"], region["height"]]) * scale
        corners = rotated_corners(np.array([[0, 0, *sides, angle]]))[0]
        points = corners - corners[0] + start
    return (points / scale).tolist()
