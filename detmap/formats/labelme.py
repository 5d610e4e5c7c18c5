"""LabelMe: a JSON file per image."""

import functools
import math
from typing import Any

from detmap.data import DIFFICULT, IGNORE_REGION, Annotations
from detmap.formats.collector import Collector, picture_name, rectangle
from detmap.formats.folders import label_files, skipped
from detmap.formats.outlines import bitmap_from_png, ellipse
from detmap.geometry import geometry
from detmap.options import Options, Side
from detmap.parsing import read_json
from detmap.utils import InputError
from detmap.utils.progress import track

VOID_LABEL = "__ignore__"  # marks pixels that belong to no class
OUTLINED = ("polygon", "rotation", "oriented_rectangle")
SHAPE_KEYS = ("label", "points", "mask", "score")  # the others are attributes


def read(source: Any, side: Side, options: Options) -> Annotations:
    files = label_files(source, [".json"])
    collector, others = Collector(files.source, "labelme"), []
    wants_masks = not geometry(options.protocol.iou_type).is_box
    for path, image in zip(track(files.paths, "reading"), files.images, strict=True):
        document = read_json(path)
        if not isinstance(document, dict) or not isinstance(document.get("shapes"), list):
            others.append(path)
            continue
        name = picture_name(image, document.get("imagePath"))
        width, height = document.get("imageWidth"), document.get("imageHeight")
        flags = document["flags"] if isinstance(document.get("flags"), dict) else None
        collector.add_image(image, name, width, height, path, flags)
        for shape in document["shapes"]:
            _add_shape(collector, shape, wants_masks)
    if others and len(others) == len(files.paths):
        raise InputError(
            f'{others[0]} is not LabelMe JSON, which has a list of "shapes". '
            "If it is COCO, name the file rather than its folder."
        )
    notes = (skipped(files.source, others, 'without "shapes"'),) if others else ()
    return collector.finish(side, options, files.notes + notes)


def _add_shape(collector: Collector, shape: Any, wants_masks: bool) -> None:
    try:
        points = [(x, y) for x, y in shape["points"]]
    except (KeyError, TypeError, ValueError):
        raise InputError(f'{collector.place}: "points" must be a list of [x, y]') from None
    numbers = [collector.number(number, "a point") for point in points for number in point]
    kind, label = str(shape.get("shape_type") or "polygon").strip().lower(), shape.get("label")
    marks = shape["flags"] if isinstance(shape.get("flags"), dict) else {}
    is_difficult = collector.is_set(shape.get("difficult") or marks.get("difficult"), "difficult")
    add = functools.partial(
        collector.add,
        label,
        score=shape.get("score"),
        flags=DIFFICULT * is_difficult | IGNORE_REGION * (label == VOID_LABEL),
        group=shape.get("group_id"),
        attributes={key: value for key, value in shape.items() if key not in SHAPE_KEYS},
    )
    if kind in ("rectangle", "circle", "mask") and len(points) not in (2, 4):
        raise InputError(f"{collector.place}: a {kind} has two points, not {len(points)}")
    xs, ys = numbers[0::2], numbers[1::2]
    if kind == "rectangle":  # its corners stand in the order in which they were drawn
        add(box=(min(xs), min(ys), max(xs), max(ys)))
    elif kind == "mask":  # its points are its first and last pixels
        bitmap = bitmap_from_png(shape.get("mask"), collector.place) if wants_masks else None
        add(outline=rectangle(min(xs), min(ys), max(xs) + 1, max(ys) + 1), bitmap=bitmap)
    elif kind == "circle":
        radius = math.hypot(xs[1] - xs[0], ys[1] - ys[0])
        add(outline=ellipse(xs[0], ys[0], radius, radius, 0))
    elif kind in OUTLINED:
        add(outline=numbers)
    else:
        collector.skip(f"{kind:.40}")
