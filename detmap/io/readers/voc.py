"""PASCAL VOC and ImageNet: an XML file per image."""

import functools
import os
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from detmap.data import DIFFICULT, Annotations
from detmap.data.options import Options, Side
from detmap.io.attributes import typed
from detmap.io.folders import LabelFiles, label_files, skipped
from detmap.io.ids import image_name
from detmap.io.readers.collector import Collector, picture_name, turned_box
from detmap.io.readers.outlines import rotated_corners
from detmap.parsing import is_file, read_utf8
from detmap.parsing.xml_files import read_xml
from detmap.utils import InputError
from detmap.utils.progress import track

CORNERS = ("xmin", "ymin", "xmax", "ymax")
ROTATED = ("cx", "cy", "w", "h", "angle")  # roLabelImg's
SUBPIXEL = "subpixel"  # the corners before `detmap convert` rounded them


def read(source: Any, side: Side, options: Options) -> Annotations:
    files = label_files(source, [".xml"], functools.partial(_states_its_path, source))
    if side == "gt" and options.split is not None:
        files = _of_split(files, options.split)
    collector, others = Collector(files.source, "voc"), []
    for path, image in zip(track(files.paths, "reading"), files.images, strict=True):
        root = read_xml(path)
        if root.tag != "annotation":
            others.append(path)
            continue
        name = picture_name(image, root.findtext("filename"))
        width, height = root.findtext("size/width"), root.findtext("size/height")
        collector.add_image(image, name, width, height, path)
        for element in root.findall("object") + root.findall("objects/object"):
            _add_object(collector, element)
    if others and len(others) == len(files.paths):
        raise InputError(f"{others[0]} is not VOC XML, whose root element is <annotation>")
    notes = (skipped(files.source, others, "without an <annotation>"),) if others else ()
    return collector.finish(side, options, files.notes + notes, is_text=True)


def _states_its_path(folder: Any, name: str) -> bool:
    """Whether a file in a subfolder names its picture with that subfolder, as CVAT's do."""
    try:
        stated = read_xml(os.path.join(folder, name)).findtext("filename", "")
    except InputError:
        return False
    return image_name(stated.strip()) == os.path.splitext(name)[0]


def _of_split(files: LabelFiles, split: str) -> LabelFiles:
    """The devkit keeps every split's labels in one folder, and lists each in ImageSets."""
    root = os.path.abspath(files.source)
    listings = [
        os.path.join(each, "ImageSets", "Main", f"{split}.txt")
        for each in (root, os.path.dirname(root))
    ]
    if (listing := next(filter(is_file, listings), None)) is None:
        raise InputError(f"--split {split} needs a list of images such as {listings[-1]}")
    lines = read_utf8(listing).decode().splitlines()
    wanted = dict.fromkeys(image_name(line.strip()) for line in lines if line.strip())
    stems = (image.rpartition("/")[2] for image in files.images)
    path_of = dict(zip(stems, files.paths, strict=True))
    if missing := [image for image in wanted if image not in path_of]:
        raise InputError(f"{listing} lists {missing[0]!r}, which has no XML in {files.source}")
    return files._replace(paths=[path_of[image] for image in wanted], images=[*wanted])


def _add_object(collector: Collector, element: Element) -> None:
    """Only the object's own box is read: its <part> elements have boxes too."""
    is_difficult = collector.is_set(element.findtext("difficult"), "<difficult>")
    attributes = {child.tag: child.text for child in element}
    label, exact = attributes.pop("name", None), attributes.pop(SUBPIXEL, None)
    score, degrees = attributes.get("score") or attributes.get("confidence"), None
    if "attributes" in attributes:  # as CVAT exports them
        for attribute in element.findall("attributes/attribute"):
            name, value = attribute.findtext("name", ""), attribute.findtext("value")
            attributes[name] = value
            if name.lower() in ("score", "confidence"):
                score = value
            elif name == "rotation":  # its <bndbox> is the box before it was turned
                degrees = typed(value)
    shape: dict[str, Any]
    if (rotated := element.find("robndbox")) is not None:
        numbers = [collector.number(rotated.findtext(tag), f"<{tag}>") for tag in ROTATED]
        shape = {"outline": rotated_corners(np.array([numbers])).ravel().tolist()}
    elif (upright := element.find("bndbox")) is not None:
        shape = {"box": [collector.number(upright.findtext(tag), f"<{tag}>") for tag in CORNERS]}
        corners = [collector.number(each, f"<{SUBPIXEL}>") for each in (exact or "").split()]
        if [*map(round, corners)] == shape["box"]:  # or else the box has been edited since
            shape["box"] = corners
        if degrees and not isinstance(degrees, str | bool):
            shape = {"outline": turned_box(shape["box"], degrees)}
    else:
        raise InputError(f"{collector.place}: there is no <bndbox>")
    collector.add(
        label, score=score, flags=DIFFICULT * is_difficult, attributes=attributes, **shape
    )
