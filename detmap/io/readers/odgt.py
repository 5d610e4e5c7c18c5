"""CrowdHuman's odgt: a JSON object per image and line, with `gtboxes` or `dtboxes`."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from detmap.data import CROWD, DIFFICULT, Annotations, Classes, Id, Images, Origin, Table
from detmap.data.columns import offsets
from detmap.data.options import Options, Side
from detmap.io.readers.hints import hint
from detmap.io.readers.layouts import SWAPPED
from detmap.io.readers.outlines import no_outlines, outline_shapes
from detmap.native import FloatGrid, Ints
from detmap.parsing import as_path
from detmap.parsing.json_records import read_documents
from detmap.utils import InputError

PERSON = "person"
LIST_KEYS = {"gt": "gtboxes", "dt": "dtboxes"}
NUMBER_TYPES = {int, float}


def read(source: Any, side: Side, options: Options) -> Annotations:
    path = as_path(source, "an odgt file")
    records = read_documents(path)
    ids = _image_ids(records, path)
    lists = [_boxes_of(record, side, f"{path}, image {record['ID']!r}") for record in records]
    boxes = [box for each in lists for box in each]
    starts = offsets([len(each) for each in lists])
    origin = Origin(
        path,
        "odgt",
        functools.partial(_place, path, ids, starts),
        class_numbers="name",
        image_entry="line",
    )
    is_head = options.protocol.benchmark == "crowdhuman-head"
    key = "hbox" if is_head else "fbox"
    if side == "dt" and boxes:
        key = _detection_key(boxes[0], key, origin)
    is_ignored = np.array([side == "gt" and _is_ignored(box, is_head) for box in boxes], bool)
    table = Table(
        np.arange(len(ids), dtype=np.int32).repeat(np.diff(starts)),
        np.zeros(len(boxes), np.int32),
        _numbers(boxes, key, (4,), origin),
        options.boxes(side) or "xywh",
        scores=_numbers(boxes, "score", (), origin) if side == "dt" else None,
        # An ignored box absorbs any number of detections, which each protocol has a flag for.
        flags=is_ignored * np.uint8(CROWD | DIFFICULT) if side == "gt" else None,
        shapes=outline_shapes(no_outlines(len(boxes)), options, path),
    )
    images = Images(ids, sizes=_sizes(records))
    classes = Classes([PERSON], [PERSON])
    if side == "dt":
        return Annotations(origin, images, classes, table)
    occlusions = [_marks(box, "extra").get("occ") for box in boxes]
    return Annotations(
        origin._replace(attributes=functools.partial(dict, occ=occlusions)),
        images._replace(listed=np.ones(len(ids), bool), attributes=functools.partial(_lines, ids)),
        classes,
        table,
        notes=hint("CrowdHuman", path, options.protocol, int(is_ignored.sum()), "ignored boxes"),
    )


def _image_ids(records: list[Any], path: str) -> list[Id]:
    ids: dict[Id, None] = {}
    for number, record in enumerate(records, 1):
        if not isinstance(record, dict) or type(record.get("ID")) not in (str, int):
            raise InputError(f'{path}, record {number}: expected a JSON object with an "ID"')
        if (image := str(record["ID"])) in ids:
            raise InputError(f"{path}, record {number}: image {image!r} has an earlier line too")
        ids[image] = None
    return list(ids)


def _boxes_of(record: Mapping[str, Any], side: Side, place: str) -> list[Any]:
    key = LIST_KEYS[side]
    if key not in record and not set(LIST_KEYS.values()).isdisjoint(record):
        raise InputError(f'{place}: there is no "{key}". {SWAPPED}')
    boxes = record.get(key) or []
    if not isinstance(boxes, list) or not all(isinstance(box, dict) for box in boxes):
        raise InputError(f'{place}: "{key}" must be a list of JSON objects')
    return boxes


def _detection_key(first: Mapping[str, Any], own_key: str, origin: Origin) -> str:
    """The tool takes the key as an argument, so detectors differ."""
    keys = [key for key, value in first.items() if isinstance(value, list) and len(value) == 4]
    if usual := [key for key in (own_key, "box") if key in first]:
        return usual[0]
    if len(keys) != 1 or keys[0] in ("fbox", "hbox", "vbox"):
        raise InputError(
            f'{origin.locate(0)}: there is no "box" or "{own_key}", only {[*first]!r:.100}. '
            "Heads are scored with --protocol crowdhuman-head, and bodies with crowdhuman."
        )
    return keys[0]


def _marks(box: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    return marks if isinstance(marks := box.get(key), dict) else {}


def _is_ignored(box: Mapping[str, Any], is_head: bool) -> bool:
    if box.get("tag") != PERSON or _marks(box, "extra").get("ignore"):
        return True
    return is_head and bool(_marks(box, "head_attr").get("ignore"))


def _numbers(boxes: list[Any], key: str, shape: tuple[int, ...], origin: Origin) -> np.ndarray:
    def as_numbers(values: list[Any]) -> np.ndarray | None:
        try:
            numbers = np.array(values)
        except ValueError:
            return None
        fits = numbers.dtype.kind in "iuf" and numbers.shape[1:] == shape
        return numbers.astype(float) if fits else None

    values = [box.get(key) for box in boxes]
    if not values:
        return np.empty((0, *shape))
    if (numbers := as_numbers(values)) is not None:
        return numbers
    row = next(row for row, value in enumerate(values) if as_numbers([value]) is None)
    expected = "four numbers: left, top, width and height" if shape else "a number"
    found = f"{values[row]!r:.60}" if key in boxes[row] else "missing"
    raise InputError(f'{origin.locate(row)}: "{key}" must be {expected}, but is {found}')


def _sizes(records: list[Any]) -> FloatGrid | None:
    def side(value: Any) -> float:
        return float(value) if type(value) in NUMBER_TYPES and 0 < value < 2**53 else np.nan

    sizes = [(side(record.get("width")), side(record.get("height"))) for record in records]
    return None if np.isnan(sizes).all() else np.array(sizes, float)


def _place(path: str, ids: list[Id], starts: Ints, row: int) -> str:
    image = int(starts.searchsorted(row, "right")) - 1
    return f"{path}, image {ids[image]!r}, box {row - starts[image] + 1}"


def _lines(ids: list[Id]) -> dict[Id, dict[str, int]]:
    """CrowdHuman ranks equal scores by these, and the join sorts the images by id."""
    return {image: {"line": line} for line, image in enumerate(ids, 1)}
