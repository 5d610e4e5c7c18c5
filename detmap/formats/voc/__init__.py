"""PASCAL VOC and ImageNet: an XML file per image."""

import functools
import math
import os
import re
from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

import numpy as np
from lxml import etree

from detmap.data import DIFFICULT, Annotations
from detmap.data.columns import offsets
from detmap.data.ids import image_name
from detmap.formats.attributes import as_columns, typed
from detmap.formats.collector import Collector, PlainBoxes, picture_name, turned_box
from detmap.formats.folders import LabelFiles, label_files, skipped
from detmap.formats.outlines import rotated_corners
from detmap.native import chunk_ranges, parallel_map
from detmap.options import Options, Side
from detmap.parsing import gc_paused, is_file, read_bytes, read_utf8
from detmap.parsing.xml_files import MAX_DEPTH, parse_xml, read_xml
from detmap.run import option
from detmap.utils import InputError
from detmap.utils.progress import track

# ---- Many files at once --------------------------------------------------------------------------
#
# Read one tag from many small XML files at once, without a Python object for each element.

UTF8_START = re.compile(
    rb"""(\xef\xbb\xbf)?(<\?xml version=(["'])1\.0\3( encoding=(["'])(?i:utf-?8)\5)? ?\?>)?"""
)
# A comment, a declaration, or a tag that `parse_xml` would respell.
UNUSUAL_MARKUP = re.compile(rb"<(?![-a-z0-9_./]+[\s>])")
WRAPPER = "FILE"  # in capitals, so that no plain file can open one


class PlainFiles:
    """Files with one root tag, in UTF-8, of nothing but text and elements in lower case.

    They give the texts that `parse_xml` gives. Any others, valid or not, are a `ValueError`.
    A path is an XPath below each file's root, and "." is the root itself.
    """

    def __init__(self, contents: Sequence[bytes], root: str) -> None:
        bodies = [UTF8_START.sub(b"", content.lstrip(), count=1) for content in contents]
        if any(map(UNUSUAL_MARKUP.search, bodies)):
            raise ValueError
        start, end = f"<{WRAPPER}>".encode(), f"</{WRAPPER}>".encode()
        text = b"".join([b"<files>", start, (end + start).join(bodies), end, b"</files>"])
        try:
            self._tree = etree.fromstring(text, etree.XMLParser(remove_blank_text=True))
        except etree.XMLSyntaxError as error:
            raise ValueError from error
        self._roots = f"{WRAPPER}/{root}"
        nodes, roots = map(self._count, (f"{WRAPPER}/node()", f"{WRAPPER}[{root}]"))
        too_deep = self._count(self._roots + "/*" * MAX_DEPTH)
        if not nodes == roots == len(bodies) or too_deep or b"xmlns" in text:
            raise ValueError
        self._counts: dict[str, int] = {}

    def _count(self, xpath: str) -> int:
        return int(self._tree.xpath(f"count({xpath})"))

    def count(self, path: str) -> int:
        """Count how many elements are at a path, in all the files."""
        if path not in self._counts:
            self._counts[path] = self._count(f"{self._roots}/{path}")
        return self._counts[path]

    def counts_by_file(self, tag: str) -> list[int]:
        """Count how many children with this tag each root has."""
        return [len([*root.iterchildren(tag)]) for root in self._tree.xpath(self._roots)]

    def texts(self, parents: str, tag: str) -> list[Any]:
        """Give `findtext(tag)` of each element at a path, with None where it has no such child."""
        children, count = f"{self._roots}/{parents}/{tag}[1]", self.count(parents)
        contents = self._tree.xpath(f"{children}/node()[1]", smart_strings=False)
        if len(contents) == count and set(map(type, contents)) <= {str}:
            return contents
        text_of = {child.getparent(): child.text or "" for child in self._tree.xpath(children)}
        if not text_of:
            return [None] * count
        return [*map(text_of.get, self._tree.xpath(f"{self._roots}/{parents}"))]


# ---- The reader ----------------------------------------------------------------------------------

ROOT = "annotation"
CORNERS = ("xmin", "ymin", "xmax", "ymax")
ROTATED = ("cx", "cy", "w", "h", "angle")  # roLabelImg's
SUBPIXEL = "subpixel"  # the corners before `detmap convert` rounded them
PLAIN_DIFFICULT = {None: 0, "0": 0, "1": DIFFICULT}
BYTES_PER_BATCH = 1 << 18  # so that a batch's elements stay in the processor's cache
# Where any file has these, its objects are read one by one.
UNUSUAL_PATHS = ("objects", "object/robndbox", "object/attributes", "object/confidence")


class _PlainBatch(NamedTuple):
    """Some files whose objects are all upright boxes, with plainly written values."""

    headers: list[tuple[Any, ...]]  # per file: the picture's stated name, width and height
    counts: list[int]  # of each file's objects
    boxes: PlainBoxes


@gc_paused()
def read(source: Any, side: Side, options: Options) -> Annotations:
    files = every = label_files(source, [".xml"], functools.partial(_states_its_path, source))
    if side == "gt" and options.split is not None:
        files = _of_split(files, options.split)
    contents = [read_bytes(path) for path in track(files.paths, "reading")]
    batches = chunk_ranges(offsets([*map(len, contents)]), BYTES_PER_BATCH)
    plain_batches = parallel_map(
        lambda span: _read_plain(contents[slice(*span)]), batches, "reading"
    )
    collector, others = Collector(files.source, "voc"), []
    for (first, stop), plain in zip(batches, plain_batches, strict=True):
        paths, images = files.paths[first:stop], files.images[first:stop]
        if plain is not None:
            numbers = [
                collector.add_image(image, picture_name(image, name), width, height, path)
                for path, image, (name, width, height) in zip(
                    paths, images, plain.headers, strict=True
                )
            ]
            collector.add_boxes(numbers, plain.counts, plain.boxes)
            continue
        for path, image, content in zip(paths, images, contents[first:stop], strict=True):
            if (root := parse_xml(content, path)).tag == ROOT:
                _add_file(collector, root, image, path)
            else:
                others.append(path)
    if others and len(others) == len(files.paths):
        raise InputError(f"{others[0]} is not VOC XML, whose root element is <annotation>")
    notes = (skipped(files.source, others, "without an <annotation>"),) if others else ()
    labels = collector.finish(side, options, files.notes + notes)
    attributes = functools.partial(_attributes_in, contents)
    origin = labels.origin._replace(attributes=attributes)
    return labels._replace(origin=origin, other_splits=every.left_out_of(files))


def _objects(root: Element) -> list[Element]:
    if root.tag != ROOT:
        return []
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
    """Tell whether a file in a subfolder names its picture with that subfolder, as CVAT's do."""
    try:
        stated = read_xml(os.path.join(folder, name)).findtext("filename", "")
    except InputError:
        return False
    return image_name(stated.strip()) == os.path.splitext(name)[0]


def _of_split(files: LabelFiles, split: str) -> LabelFiles:
    """Keep a split's files.

    The devkit has every split's labels in one folder, and lists each in ImageSets.
    """
    root = os.path.abspath(files.source)
    listings = [
        os.path.join(each, "ImageSets", "Main", f"{split}.txt")
        for each in (root, os.path.dirname(root))
    ]
    if (listing := next(filter(is_file, listings), None)) is None:
        raise InputError(f"{option('split', split)} needs a list of images such as {listings[-1]}")
    lines = read_utf8(listing).decode().splitlines()
    wanted = dict.fromkeys(image_name(line.strip()) for line in lines if line.strip())
    stems = (image.rpartition("/")[2] for image in files.images)
    path_of = dict(zip(stems, files.paths, strict=True))
    if missing := [image for image in wanted if image not in path_of]:
        raise InputError(f"{listing} lists {missing[0]!r}, which has no XML in {files.source}")
    return files._replace(paths=[path_of[image] for image in wanted], images=[*wanted])


def _read_plain(contents: list[bytes]) -> _PlainBatch | None:
    """Read some files a column at a time, or give None if they are not all plain.

    The result is that of `_add_file`, which reads any others and names their faults.
    """
    try:
        files = PlainFiles(contents, ROOT)
        if any(map(files.count, UNUSUAL_PATHS)):
            return None
        sizes = [files.texts("size[1]", tag) for tag in ("width", "height")]
        sizes = sizes if files.count("size") else [[None] * len(contents)] * 2
        headers = [*zip(files.texts(".", "filename"), *sizes, strict=True)]
        return _PlainBatch(headers, files.counts_by_file("object"), _plain_boxes(files))
    except (TypeError, ValueError, KeyError):
        return None


def _plain_boxes(files: PlainFiles) -> PlainBoxes:
    names, difficult, scores, exact = (
        files.texts("object", tag) for tag in ("name", "difficult", "score", SUBPIXEL)
    )
    columns = [files.texts("object/bndbox[1]", tag) for tag in CORNERS]
    corners = np.fromiter(map(float, chain.from_iterable(columns)), float)
    corners = corners.reshape(len(CORNERS), len(names)).T
    words = [*map(str.split, filter(None, exact))]
    subpixels = np.fromiter(map(float, chain.from_iterable(words)), float)
    numbers = [*map(float, scores)] if any(scores) else None
    are_finite = math.isfinite(corners.sum() + subpixels.sum() + sum(numbers or ()))
    if not (are_finite and all(map(str.strip, set(names)))) or {*map(len, words)} - {len(CORNERS)}:
        raise ValueError
    rows, subpixels = np.flatnonzero([*map(bool, exact)]), subpixels.reshape(-1, len(CORNERS))
    is_unedited = (subpixels.round() == corners[rows]).all(axis=1)
    corners[rows[is_unedited]] = subpixels[is_unedited]
    return PlainBoxes(names, corners, numbers, [*map(PLAIN_DIFFICULT.__getitem__, difficult)])


def _add_file(collector: Collector, root: Element, image: str, path: str) -> None:
    name, size = picture_name(image, root.findtext("filename")), root.find("size")
    width, height = (None, None) if size is None else map(size.findtext, ("width", "height"))
    collector.add_image(image, name, width, height, path)
    for element in _objects(root):
        _add_object(collector, element)


def _add_object(collector: Collector, element: Element) -> None:
    """Add an object, with its own box and not those of its <part> elements."""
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
