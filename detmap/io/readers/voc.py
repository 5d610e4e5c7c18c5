"""PASCAL VOC and ImageNet: an XML file per image."""

import functools
import math
import os
from itertools import chain, repeat
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from detmap.data import DIFFICULT, Annotations
from detmap.data.options import Options, Side
from detmap.io.attributes import as_columns, typed
from detmap.io.folders import LabelFiles, label_files, skipped
from detmap.io.ids import image_name
from detmap.io.readers.collector import Collector, picture_name, turned_box
from detmap.io.readers.outlines import rotated_corners
from detmap.parsing import gc_paused, is_file, read_bytes, read_utf8
from detmap.parsing.xml_files import parse_xml, read_xml
from detmap.utils import InputError
from detmap.utils.progress import track

CORNERS = ("xmin", "ymin", "xmax", "ymax")
ROTATED = ("cx", "cy", "w", "h", "angle")  # roLabelImg's
SUBPIXEL = "subpixel"  # the corners before `detmap convert` rounded them
PLAIN_DIFFICULT = {None: 0, "0": 0, "1": DIFFICULT}
OBJECTS_PER_BATCH = 256  # few enough that their elements stay in the processor's cache


@gc_paused()
def read(source: Any, side: Side, options: Options) -> Annotations:
    files = label_files(source, [".xml"], functools.partial(_states_its_path, source))
    if side == "gt" and options.split is not None:
        files = _of_split(files, options.split)
    collector, others, contents = Collector(files.source, "voc"), [], []
    objects: list[Element] = []
    images: list[int] = []
    for path, image in zip(track(files.paths, "reading"), files.images, strict=True):
        root = parse_xml(content := read_bytes(path), path)
        if root.tag != "annotation":
            others.append(path)
            continue
        contents.append(content)
        name, size = picture_name(image, root.findtext("filename")), root.find("size")
        width, height = (None, None) if size is None else map(size.findtext, ("width", "height"))
        number = collector.add_image(image, name, width, height, path)
        objects += _objects(root)
        images += [number] * (len(objects) - len(images))
        if len(objects) >= OBJECTS_PER_BATCH:
            _add_objects(collector, objects, images)
            objects, images = [], []
    _add_objects(collector, objects, images)
    if others and len(others) == len(files.paths):
        raise InputError(f"{others[0]} is not VOC XML, whose root element is <annotation>")
    notes = (skipped(files.source, others, "without an <annotation>"),) if others else ()
    labels = collector.finish(side, options, files.notes + notes)
    attributes = functools.partial(_attributes_in, contents)
    return labels._replace(origin=labels.origin._replace(attributes=attributes))


def _objects(root: Element) -> list[Element]:
    nested = [each for group in root.findall("objects") for each in group.findall("object")]
    return root.findall("object") + nested


def _attributes_in(contents: list[bytes]) -> dict[str, list[Any]]:
    """Parse the files again for their objects' attributes, which few runs ask for."""
    records = [
        {child.tag: child.text for child in element if child.tag not in ("name", SUBPIXEL)}
        | dict(_cvat_attributes(element))
        for content in contents
        for element in _objects(parse_xml(content, ""))
    ]
    return as_columns(records, is_text=True)


def _cvat_attributes(element: Element) -> list[tuple[str, str | None]]:
    groups = element.findall("attributes")
    found = [each for group in groups for each in group.findall("attribute")]
    return [(each.findtext("name", ""), each.findtext("value")) for each in found]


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


def _add_objects(collector: Collector, objects: list[Element], images: list[int]) -> None:
    if objects and not _add_plain_boxes(collector, objects, images):
        for element, image in zip(objects, images, strict=True):
            collector.return_to(image)
            _add_object(collector, element)


def _add_plain_boxes(collector: Collector, objects: list[Element], images: list[int]) -> bool:
    """Add the objects a column at a time, if all are upright boxes with plainly written values.

    The result is that of `_add_object`, which reads any others and names their faults.
    """

    def texts(tag: str, parents: list[Any] = objects) -> list[Any]:
        return [*map(Element.findtext, parents, repeat(tag))]

    names, difficult, scores, exact = map(texts, ("name", "difficult", "score", SUBPIXEL))
    if any(
        texts(tag).count(None) < len(objects) for tag in ("robndbox", "attributes", "confidence")
    ):
        return False
    boxes = [*map(Element.find, objects, repeat("bndbox"))]
    try:
        corners = np.array([[*map(float, texts(tag, boxes))] for tag in CORNERS]).T
        words = [*map(str.split, filter(None, exact))]
        subpixels = np.fromiter(map(float, chain.from_iterable(words)), float)
        numbers = [*map(float, scores)] if any(scores) else None
        flags = [*map(PLAIN_DIFFICULT.__getitem__, difficult)]
        are_named = all(map(str.strip, set(names)))
    except (TypeError, ValueError, KeyError):
        return False
    if set(map(len, words)) - {len(CORNERS)}:
        return False
    if not (are_named and math.isfinite(corners.sum() + subpixels.sum() + sum(numbers or ()))):
        return False
    rows, subpixels = np.flatnonzero([*map(bool, exact)]), subpixels.reshape(-1, len(CORNERS))
    is_unedited = (subpixels.round() == corners[rows]).all(axis=1)
    corners[rows[is_unedited]] = subpixels[is_unedited]
    collector.add_boxes(images, names, corners, numbers, flags)
    return True


def _add_object(collector: Collector, element: Element) -> None:
    """Only the object's own box is read: its <part> elements have boxes too."""
    is_difficult = collector.is_set(element.findtext("difficult"), "<difficult>")
    label, exact = element.findtext("name"), element.findtext(SUBPIXEL)
    score, degrees = element.findtext("score") or element.findtext("confidence"), None
    for name, value in _cvat_attributes(element):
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
    collector.add(label, score=score, flags=DIFFICULT * is_difficult, **shape)
