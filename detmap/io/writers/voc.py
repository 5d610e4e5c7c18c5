"""PASCAL VOC: an XML file per image."""

import re
from typing import Any
from xml.etree import ElementTree

import numpy as np

from detmap.data import CROWD, DIFFICULT
from detmap.io.attributes import OF_OBJECT
from detmap.io.ids import image_name
from detmap.io.readers.voc import CORNERS, SUBPIXEL
from detmap.io.writers.export import Export, Written, label_stems, lost_attributes, number
from detmap.utils import InputError

ROUNDING_NOISE = 0.01  # pixels, as YOLO's six decimals leave
OWN_MEANINGS = ("rotation", "score", "confidence", "difficult")  # of an attribute, to a reader
NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def write(export: Export) -> Written:
    table, boxes = export.table, export.table.boxes_as("xyxy")
    is_difficult = table.flagged(DIFFICULT | CROWD)
    names, losses = export.plain_class_names()
    stems, of_stems = label_stems(export.images.display_names())
    files = {}
    for stem, file_name, size, rows in zip(
        stems, export.file_names(), export.sizes(), export.rows_by_image(), strict=True
    ):
        root, base = ElementTree.Element("annotation"), file_name.replace("\\", "/").split("/")[-1]
        _add(root, filename=stem + base.removeprefix(image_name(base)) if "/" in stem else base)
        if size:
            _add(ElementTree.SubElement(root, "size"), width=size[0], height=size[1], depth=3)
        for row in rows:
            values = {name: each[row] for name, each in export.attributes.items()}
            element = ElementTree.SubElement(root, "object")
            _add(element, name=names[table.label[row]], **_take_own_tags(values))
            _add(element, difficult=int(is_difficult[row]))
            if table.scores is not None:
                _add(element, score=table.scores[row].item())
            _add_box(element, boxes[row].tolist(), in_whole_numbers=table.scores is None)
            _add_attributes(element, values)
        ElementTree.indent(root)
        files[f"{stem}.xml"] = f"{ElementTree.tostring(root, encoding='unicode')}\n"

    if crowds := np.count_nonzero(table.flagged(CROWD)):
        losses.append(f"{crowds:,} crowds, which became difficult objects")
    rounded = np.count_nonzero((np.abs(boxes - boxes.round()) > ROUNDING_NOISE).any(axis=1))
    if rounded and table.scores is None:
        losses.append(
            f"fractions of a pixel, so other tools will read {rounded:,} boxes rounded. detmap "
            f"reads them in full, from <{SUBPIXEL}>"
        )
    losses += of_stems + export.lost_flags(DIFFICULT | CROWD) + export.lost_shapes()
    losses += export.lost_areas() + export.lost_class_lists() + export.lost_order(stems)
    return Written(
        files, losses + lost_attributes("the images'", export.image_attributes), keeps_boxes=True
    )


def _add_box(element: ElementTree.Element, box: list[float], in_whole_numbers: bool) -> None:
    """Most readers of labels, such as YOLOX's, call `int` on a corner's text."""
    corners = [*map(round if in_whole_numbers else number, box)]
    _add(ElementTree.SubElement(element, "bndbox"), **dict(zip(CORNERS, corners, strict=True)))
    if corners != box:
        _add(element, **{SUBPIXEL: " ".join(str(number(each)) for each in box)})


def _take_own_tags(values: dict[str, Any]) -> dict[str, Any]:
    """The tags that readers require. A value that they hold in full is taken out of `values`."""
    tags = {"pose": values.pop("pose", None) or "Unspecified", "truncated": 0}
    for tag in ("truncated", "occluded"):
        if isinstance(value := values.get(tag), int):
            tags[tag] = int(values.pop(tag))
        elif isinstance(value, float):  # KITTI's is a share
            tags[tag] = int(value > 0)
    return tags


def _add_attributes(element: ElementTree.Element, values: dict[str, Any]) -> None:
    """Add them as CVAT writes them."""
    if values := {name: value for name, value in values.items() if value is not None}:
        parent = ElementTree.SubElement(element, "attributes")
        for name, value in values.items():
            prefix = OF_OBJECT if name.lower() in OWN_MEANINGS else ""
            _add(ElementTree.SubElement(parent, "attribute"), name=prefix + name, value=value)


def _add(parent: ElementTree.Element, **children: Any) -> None:
    for tag, value in children.items():
        if NOT_IN_XML.search(text := str(value)):
            raise InputError(f"XML cannot hold the control character in {text!r:.60}. Rename it.")
        ElementTree.SubElement(parent, tag).text = text
