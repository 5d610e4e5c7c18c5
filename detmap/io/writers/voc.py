"""PASCAL VOC: an XML file per image."""

import re
from typing import Any
from xml.etree import ElementTree

import numpy as np

from detmap.data.tables import CROWD, DIFFICULT
from detmap.io.writers.export import Export, Written, label_stems, number
from detmap.utils.exceptions import InputError

CORNERS = ("xmin", "ymin", "xmax", "ymax")
OWN_TAGS = ("pose", "truncated", "occluded")
NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def write(export: Export) -> Written:
    table, names, attributes = export.table, export.classes.display_names(), export.attributes()
    boxes, is_difficult = table.boxes_as("xyxy").tolist(), table.flagged(DIFFICULT | CROWD)
    stems, losses = label_stems(export.images.display_names())
    files = {}
    for stem, file_name, size, rows in zip(
        stems, export.file_names(), export.sizes(), export.rows_by_image(), strict=True
    ):
        root = ElementTree.Element("annotation")
        _add(root, filename=file_name.replace("\\", "/").rpartition("/")[2])
        if size:
            _add(ElementTree.SubElement(root, "size"), width=size[0], height=size[1], depth=3)
        for row in rows:
            element = ElementTree.SubElement(root, "object")
            _add(element, name=names[table.label[row]], difficult=int(is_difficult[row]))
            if table.scores is not None:
                _add(element, score=table.scores[row].item())
            corners = dict(zip(CORNERS, map(number, boxes[row]), strict=True))
            _add(ElementTree.SubElement(element, "bndbox"), **corners)
            _add_attributes(element, {name: values[row] for name, values in attributes.items()})
        ElementTree.indent(root)
        files[f"{stem}.xml"] = f"{ElementTree.tostring(root, encoding='unicode')}\n"
    if crowds := np.count_nonzero(table.flagged(CROWD)):
        losses.append(f"{crowds:,} crowds, which became difficult objects")
    return Written(files, losses + export.lost(flags=DIFFICULT | CROWD))


def _add_attributes(element: ElementTree.Element, values: dict[str, Any]) -> None:
    """VOC's own tags where it has them, and otherwise as CVAT writes attributes."""
    values = {
        name: value for name, value in values.items() if value is not None and name != "difficult"
    }
    own = {tag: values.pop(tag) for tag in OWN_TAGS if tag in values}
    _add(
        element, **{tag: int(each) if isinstance(each, bool) else each for tag, each in own.items()}
    )
    if values:
        parent = ElementTree.SubElement(element, "attributes")
        for name, value in values.items():
            _add(ElementTree.SubElement(parent, "attribute"), name=name, value=value)


def _add(parent: ElementTree.Element, **children: Any) -> None:
    for tag, value in children.items():
        if NOT_IN_XML.search(text := str(value)):
            raise InputError(f"XML cannot hold the control character in {text!r:.60}. Rename it.")
        ElementTree.SubElement(parent, tag).text = text
