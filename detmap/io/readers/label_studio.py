"""Label Studio's tasks, as plain records for its row of `tools.TOOLS`."""

import math
import os
import re
import urllib.parse
from collections.abc import Mapping
from typing import Any

import numpy as np

from detmap.data.options import Side
from detmap.io.ids import PICTURE_SUFFIXES
from detmap.io.readers import NO_CLASS
from detmap.io.readers.outlines import ellipse, rotated_corners

RESULT_LISTS = {"gt": ("annotations", "completions"), "dt": ("predictions",)}
SHAPE_KEYS = {"x", "points", "rle", "sequence", "imageDataURL", "vertices"}


def adapt(task: Mapping[str, Any], side: Side) -> Mapping[str, Any]:
    if "data" in task:
        versions = [each for key in RESULT_LISTS[side] for each in task.get(key) or []]
        versions = [each for each in versions if not each.get("was_cancelled")]
        versions = [each for each in versions if each.get("ground_truth")] or versions
        data, results = task["data"], versions[-1]["result"] if versions else []
    else:  # JSON-MIN, which has a record per annotation
        lists = (value for value in task.values() if isinstance(value, list))
        results = [
            {**each, "value": each} for value in lists for each in value if isinstance(each, dict)
        ]
        data, versions = task, [task]
    regions, answers = _regions(results)
    sized = next((each for each in regions if "original_width" in each), {})
    facts = {key: value for key, value in data.items() if not isinstance(value, list | dict)}
    return {
        "image": _image_name(data),
        "objects": regions,
        "image_width": sized.get("original_width"),
        "image_height": sized.get("original_height"),
        "attributes": facts | answers,
        "versions": len(versions),
    }


def _regions(results: list[Any]) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """The regions, and the choices made for the whole image.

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
    """The only value, or else the list."""
    return values[0] if len(values) == 1 else values


def _image_name(data: Mapping[str, Any]) -> str | None:
    """Its key is the project's own choice."""
    paths = {key: _path_in(value) for key, value in data.items() if isinstance(value, str)}
    pictures = (
        each for each in paths.values() if os.path.splitext(each)[1].lower() in PICTURE_SUFFIXES
    )
    return paths.get("image") or next(pictures, None)


def _path_in(address: str) -> str:
    """Local files are served as `/data/local-files/?d=PATH`."""
    if not re.match(r"/|\w+://[\w.:-]+/", address):
        return address
    url = urllib.parse.urlsplit(address)
    return urllib.parse.parse_qs(url.query).get("d", [urllib.parse.unquote(url.path)])[0]


def outline(
    region: Mapping[str, Any], size: tuple[float, float], _needed: bool
) -> list[float] | None:
    """A rectangle turns about its first corner, clockwise, in degrees, and in pixels."""
    if "points" in region:
        return [number for x, y in region["points"] for number in (x, y)]
    angle, is_ellipse = math.radians(float(region.get("rotation") or 0)), "radiusX" in region
    if not is_ellipse and not (angle and "height" in region):
        return None
    if angle and math.isnan(size[0]):
        raise ValueError("a rotated shape needs original_width and original_height")
    scale = np.array(size if angle else (1.0, 1.0))
    start = np.array([region["x"], region["y"]]) * scale
    if is_ellipse:
        radii = np.array([region["radiusX"], region["radiusY"]]) * scale
        points = np.array(ellipse(0, 0, radii[0], radii[1], angle)).reshape(-1, 2) + start
    else:
        sides = np.array([region["width"], region["height"]]) * scale
        corners = rotated_corners(np.array([[0, 0, *sides, angle]]))[0]
        points = corners - corners[0] + start
    return (points / scale).ravel().tolist()
