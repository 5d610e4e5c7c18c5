"""CVAT's XML, for images and for video."""

import functools
import math
import re
from collections import defaultdict
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from detmap.data.options import Options, Side
from detmap.data.tables import CROWD, DIFFICULT, Annotations
from detmap.io.ids import image_name
from detmap.io.readers.collector import Collector
from detmap.io.readers.outlines import ellipse, rotated_corners
from detmap.parsing.files import as_path
from detmap.parsing.xml_files import read_xml
from detmap.utils.exceptions import InputError

CORNERS = ("xtl", "ytl", "xbr", "ybr")
FLAG_ATTRIBUTES = {"difficult": DIFFICULT, "iscrowd": CROWD, "is_crowd": CROWD}


def read(source: Any, side: Side, options: Options) -> Annotations:
    path = as_path(source, "CVAT XML")
    root, collector = read_xml(path), Collector(path, "cvat")
    iou_type = options.protocol.iou_type
    if root.tag != "annotations":
        raise InputError(f"{path} is not CVAT XML, whose root element is <annotations>")
    for image in root.findall("image"):
        if not (name := image.get("name", "").strip()):
            raise InputError(f"{path}: the <image> with id {image.get('id')} has no name")
        place = f"{path}, image {name}"
        collector.add_image(image_name(name), name, image.get("width"), image.get("height"), place)
        for shape in image:
            _add_shape(collector, shape, shape.get("label"), iou_type)
    _add_tracks(collector, root, iou_type)
    return collector.finish(side, options, listed=root.find("track") is None)


def _add_tracks(collector: Collector, root: Element, iou_type: str) -> None:
    """Frames are named as CVAT names them when it exports images."""
    frames = defaultdict(list)
    for track in root.findall("track"):
        for shape in track:
            if shape.get("outside") != "1":
                frames[shape.get("frame", "")].append((shape, track.get("label")))
    width, height = (root.findtext(f"meta//original_size/{tag}") for tag in ("width", "height"))
    for frame, shapes in frames.items():
        name = f"frame_{frame:0>6}"
        collector.add_image(name, name, width, height, f"{collector.source}, frame {frame}")
        for shape, label in shapes:
            _add_shape(collector, shape, label, iou_type)


def _add_shape(collector: Collector, shape: Element, label: str | None, iou_type: str) -> None:
    if shape.tag == "tag":  # a label of the whole image
        return
    attributes = {each.get("name", "").lower(): each.text for each in shape.findall("attribute")}
    score = shape.get("score") or attributes.get("score") or attributes.get("confidence")
    flags = 0
    for name, flag in FLAG_ATTRIBUTES.items():
        flags |= flag * collector.is_set(attributes.get(name), name)
    group = shape.get("group_id", "0")
    add = functools.partial(
        collector.add, label, score=score, flags=flags, group=None if group == "0" else group
    )

    def numbers(*keys: str) -> list[float]:
        return [collector.number(shape.get(key), key) for key in keys]

    angle = math.radians(collector.number(shape.get("rotation", 0), "rotation"))
    if shape.tag == "polygon":
        points = re.split("[;,]", shape.get("points", ""))
        add(outline=[collector.number(number, "a point") for number in points])
    elif shape.tag == "box" and angle:
        x1, y1, x2, y2 = numbers(*CORNERS)
        rotated = np.array([[(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1, angle]])
        add(outline=rotated_corners(rotated).ravel().tolist(), group=None)
    elif shape.tag == "box":
        add(box=numbers(*CORNERS))
    elif shape.tag == "ellipse":
        x, y, half_width, half_height = numbers("cx", "cy", "rx", "ry")
        add(outline=ellipse(x, y, half_width, half_height, angle))
    elif shape.tag == "mask" and iou_type == "bbox":
        left, top, width, height = numbers("left", "top", "width", "height")
        right, bottom = left + width, top + height
        add(outline=[left, top, right, top, right, bottom, left, bottom])
    else:
        collector.skip(shape.tag)
