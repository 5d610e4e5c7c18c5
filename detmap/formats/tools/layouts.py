"""Where each tool's JSON keeps the image, the class, the box and the score.

A path such as `box.x1` leads through nested objects, and `a|b` is the first of two that is there.
"""

import math
import os
import re
import urllib.parse
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from detmap.data.ids import PICTURE_SUFFIXES
from detmap.formats import NO_CLASS
from detmap.formats.outlines import ellipse, rotated_corners
from detmap.keywords import BoxFormat
from detmap.options import Side
from detmap.parsing.table_columns import find_roles
from detmap.utils import InputError

# ---- Label Studio --------------------------------------------------------------------------------
#
# Label Studio's tasks, as plain records for its row of `TOOLS`.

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


def outline(
    region: Mapping[str, Any], size: tuple[float, float], _needed: bool
) -> list[float] | None:
    """Give a region's outline.

    A rectangle turns about its first corner, clockwise, in degrees, and in pixels.
    """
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


# ---- The tools -----------------------------------------------------------------------------------

Record: TypeAlias = Mapping[str, Any]
Size: TypeAlias = tuple[float, float]
IMAGE = "file_name|filename|image|image_path|image_name|file|path|frame|frame_number|image_id"
# Home-made wrappers of a flat list. Without one, each record is an object.
WRAPPERS = "detections|predictions|objects|results|boxes|"


class Tool(NamedTuple):
    box: str  # four paths, or one to a list of four
    box_format: BoxFormat
    label: str  # the class's name
    class_id: str = ""  # the class's number
    score: str = "score|confidence"
    objects: str = WRAPPERS
    image: str = IMAGE  # if it is not there, the file is named after its image
    size: str = "image_width image_height"
    full_side: float = 0  # the coordinate of the image's far edge; 0 for pixels or fractions
    mark: str = ""  # a path that only this tool's records have; by default an object's box
    attributes: str = "attributes"
    image_attributes: str = "attributes"
    crowd: str = "iscrowd"
    kind: str = ""  # names a shape that has no box, which is left out with a warning
    lists_images: bool = False  # those without objects too
    is_unscored: bool = False  # its detections may lack scores
    scores_labels: bool = False  # its ground truth may have confidences
    # The record in plainer form. "versions" in it counts the alternative sets of objects.
    adapt: Callable[[Record, Side], Record] | None = None
    # An object's points, as x, y, x, y, in the box's unit. The flag: whether a box would not do.
    outline: Callable[[Record, Size, bool], list[float] | None] | None = None


def _via(record: Record, _side: Side) -> Record:
    """Flatten a VIA record.

    VIA 1 keeps regions in a dict, and a checkbox's value is a dict of the ticked options.
    """
    regions = record["regions"]
    objects = []
    for region in regions.values() if isinstance(regions, Mapping) else regions:
        answers = {
            key: lone([option for option in value if value[option]])
            if isinstance(value, Mapping)
            else value
            for key, value in region.get("region_attributes", {}).items()
        }
        objects.append(
            {**region["shape_attributes"], "label": _via_class(answers), "attributes": answers}
        )
    return {**record, "objects": objects}


def _via_class(answers: Record) -> Any:
    keys = [key for key in answers if key.lower() not in ("score", "confidence")]
    if len(keys) <= 1:
        return answers[keys[0]] if keys else NO_CLASS
    named = [key for key in keys if key.lower() != "name"]
    column = find_roles(["class" if key.lower() == "type" else key for key in named]).get("class")
    if column is None and len(named) == len(keys):
        raise InputError(
            f"any of the attributes {', '.join(keys):.100} may be the class. Rename one to label."
        )
    return answers[named[column] if column is not None else (set(keys) - set(named)).pop()]


def _via_outline(shape: Record, _size: Size, _needed: bool) -> list[float] | None:
    if shape["name"] == "polygon":
        return _interleaved(shape["all_points_x"], shape["all_points_y"])
    if shape["name"] in ("circle", "ellipse"):
        radii = (shape["r"],) * 2 if "r" in shape else (shape["rx"], shape["ry"])
        return ellipse(shape["cx"], shape["cy"], radii[0], radii[1], shape.get("theta", 0))
    return None


def _interleaved(xs: list[float], ys: list[float]) -> list[float]:
    return [number for point in zip(xs, ys, strict=True) for number in point]


def _sagemaker(line: Record, _side: Side) -> Record:
    """Flatten a line of a SageMaker manifest.

    The labelling job's name is a key. A job that adjusts another comes after it.
    """
    jobs = [
        key for key, value in line.items() if isinstance(value, Mapping) and "annotations" in value
    ]
    if not jobs:
        return {"image": line["source-ref"], "objects": [], "versions": 0}
    job, metadata = line[jobs[-1]], line.get(f"{jobs[-1]}-metadata", {})
    names, scores = metadata.get("class-map"), metadata.get("objects") or []
    objects = [
        {
            **box,
            **(scores[at] if at < len(scores) else {}),
            **({"name": names[str(int(box["class_id"]))], "class_id": None} if names else {}),
        }
        for at, box in enumerate(job["annotations"])
    ]
    size = (job.get("image_size") or [{}])[0]
    return {"image": line["source-ref"], "objects": objects, "size": size, "versions": len(jobs)}


def _huggingface(line: Record, _side: Side) -> Record:
    """Turn `objects`, which is a list per field, into a record per object."""
    objects = line["objects"]
    if isinstance(objects, Mapping):
        objects = [
            dict(zip(objects, row, strict=True)) for row in zip(*objects.values(), strict=True)
        ]
    facts = {key: value for key, value in line.items() if key not in ("objects", "file_name")}
    objects = [
        {**each, "attributes": {key: each[key] for key in each.keys() - HUGGINGFACE_KEYS}}
        for each in objects
    ]
    return {**line, "objects": objects, "attributes": facts}


def _bdd100k(frame: Record, _side: Side) -> Record:
    """Rearrange a BDD100K frame.

    Its look-alike classes are crowds of the class that they resemble, as in its own scoring.
    """
    if "box2d" in frame or "bbox" in frame:  # a submission of 2018, with a record per box
        corners = dict(
            zip(("x1", "y1", "x2", "y2"), frame.get("box2d") or frame["bbox"], strict=True)
        )
        return {**frame, "box2d": corners}
    labels = frame["frames"][0]["objects"] if "frames" in frame else frame.get("labels") or []
    is_official = "timestamp" in frame or "videoName" in frame  # elsewhere a trailer is a class
    look_alikes = BDD_LOOK_ALIKES | ({"trailer": "truck"} if is_official else {})
    labels = [
        {**each, "category": look_alikes[each["category"]], "crowd": True}
        if each.get("category") in look_alikes
        else each
        for each in labels
    ]
    video = {"video": frame["videoName"]} if frame.get("videoName") else {}
    return {**frame, "labels": labels, "attributes": (frame.get("attributes") or {}) | video}


def _ultralytics_outline(result: Record, _size: Size, needed: bool) -> list[float] | None:
    if "x4" in result["box"]:
        return [result["box"][f"{axis}{corner}"] for corner in "1234" for axis in "xy"]
    segments = result.get("segments") if needed else None
    return (
        _interleaved(segments["x"], segments["y"]) if segments and len(segments["x"]) > 2 else None
    )


def _roboflow_outline(result: Record, _size: Size, needed: bool) -> list[float] | None:
    points = result.get("points") if needed else None
    return [point[axis] for point in points for axis in "xy"] if points else None


HUGGINGFACE_KEYS = {
    "bbox",
    "boxes",
    "category",
    "categories",
    "category_id",
    "label",
    "labels",
    "score",
    "scores",
}
BDD_LOOK_ALIKES = {"other person": "pedestrian", "other vehicle": "car"}
QWEN = Tool("bbox_2d", "xyxy", "label", is_unscored=True)
CENTRE = ("center_x", "center_y", "width", "height")
TOOLS = {
    "label-studio": Tool(
        "x y width height", "xywh", "label", objects="objects", full_side=100, kind="type",
        mark="annotations.result|completions.result|predictions.result|annotation_id&annotator",
        lists_images=True, scores_labels=True, adapt=adapt,
        outline=outline,
    ),
    "via": Tool(
        "x y width height", "xywh", "label", score="attributes.score|attributes.confidence",
        objects="objects", mark="regions.shape_attributes|file_attributes", kind="name",
        image_attributes="file_attributes", adapt=_via, outline=_via_outline,
    ),
    "sagemaker": Tool(
        "left top width height", "xywh", "name", "class_id", objects="objects", mark="source-ref",
        size="size.width size.height", lists_images=True, scores_labels=True, adapt=_sagemaker,
    ),
    "huggingface": Tool(
        "bbox|boxes", "xywh", "", "category|categories|category_id|label|labels", "score|scores",
        objects="objects", size="width height", adapt=_huggingface,
        mark="file_name&objects.bbox|file_name&objects.boxes|image_id&objects.bbox",
    ),
    "bdd100k": Tool(
        "box2d.x1 box2d.y1 box2d.x2 box2d.y2", "xyxy", "category", objects="labels|", image="name",
        mark="labels.box2d|frames.objects.box2d|name&box2d|name&timestamp&bbox", kind="category",
        size="size.width size.height", crowd="crowd|attributes.crowd|attributes.ignored",
        adapt=_bdd100k,
    ),
    "createml": Tool(
        "coordinates.x coordinates.y coordinates.width coordinates.height", "cxcywh", "label",
        objects="annotations|annotation", image="image|imagefilename|imageFilename|path",
    ),
    "darknet": Tool(
        " ".join(f"relative_coordinates.{key}" for key in CENTRE), "cxcywh", "name", "class_id",
        objects="objects", image="filename|frame_id", full_side=1,
    ),
    "darkflow": Tool("topleft.x topleft.y bottomright.x bottomright.y", "xyxy", "label"),
    "ultralytics-json": Tool(
        "box.x1 box.y1 box.x2 box.y2", "xyxy", "name|label", "class", outline=_ultralytics_outline
    ),
    "roboflow": Tool(
        "x y width height", "cxcywh", "class", "class_id", objects="predictions",
        mark="predictions.detection_id|predictions.image_path|inference_id",
        size="image.width image.height", outline=_roboflow_outline,
    ),
    "transformers": Tool("box.xmin box.ymin box.xmax box.ymax", "xyxy", "label"),
    "gemini": QWEN._replace(box="box_2d.1 box_2d.0 box_2d.3 box_2d.2", full_side=1000),
    "qwen": QWEN,
    "qwen3": QWEN._replace(full_side=1000),  # its files look like the others', so it must be named
}  # fmt: skip
