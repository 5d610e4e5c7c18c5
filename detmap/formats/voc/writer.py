"""PASCAL VOC: an XML file per image."""

import html
import itertools
import re
from typing import Any

import numpy as np

from detmap.data import CROWD, DIFFICULT
from detmap.data.ids import image_name
from detmap.formats.attributes import OF_OBJECT
from detmap.formats.export import Export, Written, label_stems, lost_attributes, numbers
from detmap.formats.voc import CORNERS, SUBPIXEL
from detmap.native import FloatGrid
from detmap.utils import InputError

ROUNDING_NOISE = 0.01  # pixels, as YOLO's six decimals leave
OWN_MEANINGS = ("rotation", "score", "confidence", "difficult")  # of an attribute, to a reader
NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")

SIZE = "  <size>\n    <width>{}</width>\n    <height>{}</height>\n    <depth>3</depth>\n  </size>\n"
SCORE = "    <score>{}</score>\n"
CORNER_LINES = "".join(f"      <{tag}>{{}}</{tag}>\n" for tag in CORNERS)
BOX = f"    <bndbox>\n{CORNER_LINES}    </bndbox>\n"
EXACT_BOX = f"    <{SUBPIXEL}>{{}} {{}} {{}} {{}}</{SUBPIXEL}>\n"
ATTRIBUTES = "    <attributes>\n{}    </attributes>\n"
ATTRIBUTE = "      <attribute>\n{}{}      </attribute>\n"


def write(export: Export) -> Written:
    table, boxes = export.table, export.table.boxes_as("xyxy")
    names, losses = export.plain_class_names()
    stems, of_stems = label_stems(export.images.display_names())
    objects, files = _objects(export, names, boxes), {}
    for stem, file_name, size, rows in zip(
        stems, export.file_names(), export.sizes(), export.rows_by_image(), strict=True
    ):
        base = file_name.replace("\\", "/").split("/")[-1]
        stated = stem + base.removeprefix(image_name(base)) if "/" in stem else base
        parts = [_element(1, "filename", stated), SIZE.format(*size) if size else ""]
        parts += map(objects.__getitem__, rows)
        files[f"{stem}.xml"] = f"<annotation>\n{''.join(parts)}</annotation>\n"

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


def _objects(export: Export, names: list[str], boxes: FloatGrid) -> list[str]:
    """Give each row's <object>. Most readers of labels, such as YOLOX's, call `int` on a corner."""
    table, count = export.table, len(export.table)
    corners = boxes.round() if table.scores is None else boxes
    exact = [""] * count
    rounded = np.flatnonzero((corners != boxes).any(axis=1))
    for row, box in zip(rounded.tolist(), numbers(boxes[rounded]), strict=True):
        exact[row] = EXACT_BOX.format(*box)
    name_of = {
        label: _element(2, "name", names[label]) for label in np.unique(table.label).tolist()
    }
    rows = zip(*export.attributes.values(), strict=True)
    described = [_describe(dict(zip(export.attributes, row, strict=True))) for row in rows]
    columns = zip(
        map(name_of.__getitem__, table.label.tolist()),
        described or [_describe({})] * count,
        table.flagged(DIFFICULT | CROWD).astype(int).tolist(),
        [""] * count if table.scores is None else map(SCORE.format, table.scores.tolist()),
        itertools.starmap(BOX.format, numbers(corners)),
        exact,
        strict=True,
    )
    return [
        f"  <object>\n{name}{tags}    <difficult>{difficult}</difficult>\n"
        f"{score}{box}{exact_box}{attributes}  </object>\n"
        for name, (tags, attributes), difficult, score, box, exact_box in columns
    ]


def _describe(values: dict[str, Any]) -> tuple[str, str]:
    """Give an object's attributes as VOC's own tags, and the others as CVAT writes them."""
    tags = [_element(2, *each) for each in _take_own_tags(values).items()]
    others = [
        ATTRIBUTE.format(
            _element(4, "name", OF_OBJECT + name if name.lower() in OWN_MEANINGS else name),
            _element(4, "value", value),
        )
        for name, value in values.items()
        if value is not None
    ]
    return "".join(tags), ATTRIBUTES.format("".join(others)) if others else ""


def _take_own_tags(values: dict[str, Any]) -> dict[str, Any]:
    """Give the tags that readers require.

    A value that they hold in full is taken out of `values`.
    """
    tags = {"pose": values.pop("pose", None) or "Unspecified", "truncated": 0}
    for tag in ("truncated", "occluded"):
        if isinstance(value := values.get(tag), int):
            tags[tag] = int(values.pop(tag))
        elif isinstance(value, float):  # KITTI's is a share
            tags[tag] = int(value > 0)
    return tags


def _element(depth: int, tag: str, value: Any) -> str:
    if NOT_IN_XML.search(text := str(value)):
        raise InputError(f"XML cannot hold the control character in {text!r:.60}. Rename it.")
    return f"{'  ' * depth}<{tag}>{html.escape(text, quote=False)}</{tag}>\n"
