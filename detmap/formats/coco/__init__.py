"""COCO and LVIS: a dataset, or results as a list, as JSON Lines or wrapped in a dataset."""

import contextlib
import functools
import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from detmap.data import (
    CROWD,
    IGNORE,
    Annotations,
    Classes,
    Id,
    ImageClassPairs,
    Images,
    IntegerIds,
    Origin,
    QuotedNames,
    Table,
    in_box_format,
)
from detmap.data.columns import Column, Ragged, number_distinct, offsets, renumber
from detmap.data.ids import canonical_ids, number_ids
from detmap.geometry import geometry
from detmap.native import Indices
from detmap.native.threads import side_by_side
from detmap.options import SIDE_NAMES, Options, Side
from detmap.parsing import is_stream, opened, read_bytes
from detmap.parsing.scanner import Document, Field, Source, blank_values, decode
from detmap.parsing.scanner.records import ABSENT, BOX, INTEGER, NUMBER, RAW, READ, TEXT, list_of
from detmap.run import option
from detmap.utils import InputError, InputWarning, UndescribedError

# ---- The fields of records, from a file or from dicts --------------------------------------------

FLAG_WORDS = {"true": 1.0, "false": 0.0}


def fields_of_dicts(records: Any, kinds: Mapping[str, int], where: str) -> dict[str, Field]:
    """Give the fields that the scanner would, for the same records in a file."""
    try:
        columns = {key: [record.get(key) for record in records] for key in kinds}
        return {key: _field_of_values(columns[key], kind) for key, kind in kinds.items()}
    except (AttributeError, TypeError, ValueError, RecursionError) as error:
        raise InputError(f"{where}: expected a list of COCO records as dicts ({error})") from error


def _field_of_values(values: list[Any], kind: int) -> Field:
    blank = blank_values(kind, len(values))
    if kind != TEXT and values and values[0] is not None:
        try:
            array = np.array(values)
        except (ValueError, TypeError, RuntimeError):  # uneven rows, or tensors with gradients
            array = np.empty(0)
        if array.shape == blank.shape and array.dtype.kind in ("i" if kind == INTEGER else "biuf"):
            states = np.full(len(values), READ, np.uint8)
            return Field(states, array.astype(blank.dtype), Ragged.from_rows([], np.uint8))
    encode = json.JSONEncoder(default=_plain, separators=(",", ":")).encode
    texts = [encode(value).encode() for value in values if value is not None]
    states = np.zeros(len(values), np.uint8)
    if texts:
        states[[value is not None for value in values]] = RAW
    return Field(states, blank, Ragged.from_rows(texts, np.uint8))


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode()
    return value.tolist() if hasattr(value, "tolist") else str(value)


class RecordColumns:
    """Columns of one array of records. Unusual values are decoded once per distinct text."""

    def __init__(self, fields: Mapping[str, Field], locate: Callable[[int], str]) -> None:
        self._fields, self.locate = fields, locate

    def __len__(self) -> int:
        return len(next(iter(self._fields.values())).states)

    def has(self, key: str) -> bool:
        return bool(self._fields[key].states.any())

    def is_unusual(self, key: str) -> bool:
        """Tell whether any record's value is not of the kind that the key was read as."""
        return bool(len(self._fields[key].raw))

    def ids(self, key: str) -> tuple[Indices, list[Id]]:
        """Give a dense code for each record, and the id of each code as it is spelled."""
        states, values, raw = self._fields[key]
        if not states.all():
            fault = f'{self.locate(int(states.argmin()))}: there is no "{key}"'
            if states.any():
                raise InputError(f"{fault}. Add it.")
            raise UndescribedError(f"{fault}, nor has any other record one, so this is not COCO.")
        if not len(raw):
            codes, first_rows = number_distinct(values)
            return codes, IntegerIds(values[first_rows])
        codes, is_read = np.empty(len(states), np.int32), states == READ
        codes[is_read], first_rows = number_distinct(values[is_read])
        ids = values[is_read][first_rows].tolist()
        rows, raw_codes, raw_ids = self._decode(key, _as_id, "a whole number or a string")
        codes[rows] = raw_codes + len(ids)
        return codes, ids + raw_ids

    def each_id(self, key: str) -> list[Id]:
        """Give the id of each record."""
        if (self._fields[key].states == READ).all():
            return IntegerIds(self._fields[key].values)
        codes, distinct = self.ids(key)
        return [distinct[code] for code in codes.tolist()]

    def integers(self, key: str) -> np.ndarray | None:
        """Give the values if each record has one that is a whole number, and otherwise None."""
        states, values, raw = self._fields[key]
        if not states.all():
            return None
        if not len(raw):
            return values
        try:
            codes, ids = self.ids(key)
            return np.array([int(each) for each in ids], np.int64)[codes]
        except (ValueError, OverflowError):
            return None

    def numbers(self, key: str) -> np.ndarray:
        """Give a key's numbers or boxes, with NaN where it is absent or null."""
        states, values, raw = self._fields[key]
        if not states.all():
            values[states == ABSENT] = np.nan
        if len(raw):
            is_box = values.ndim == 2
            expected = "a list of four numbers" if is_box else "a number"
            if is_box and raw[0].tobytes().count(b",") in (4, 7):
                expected += f", unless rotated boxes are scored with {option('iou_type', 'obb')}"
            rows, codes, numbers = self._decode(key, _as_box if is_box else _as_number, expected)
            values[rows] = np.array(numbers)[codes]
        return values

    def even_lists(self, key: str) -> np.ndarray | None:
        """Give the rows of numbers, if every record has a list of the expected length."""
        states, values, _ = self._fields[key]
        return values if (states == READ).all() else None

    def objects(self, key: str) -> list[Any]:
        """Give a TEXT field as Python objects, with None where it is absent."""
        values = self._decode_all(self._fields[key].raw)
        if len(values) == len(self):
            return values
        present = iter(values)
        return [next(present) if state else None for state in self._fields[key].states.tolist()]

    def plain_strings(self, key: str) -> QuotedNames | None:
        """Give a TEXT field as it stands, if each record has a string of ASCII without escapes."""
        raw = self._fields[key].raw
        text = raw.values.tobytes()
        is_plain = len(raw) == len(self) and text.isascii() and b"\\" not in text
        are_strings = is_plain and (raw.values.take(raw.starts[:-1]) == ord('"')).all()
        return QuotedNames(raw) if are_strings and len(raw) else None

    def text(self, key: str) -> Ragged:
        """Give a TEXT field as JSON text, with an empty row where it is absent."""
        states, _, raw = self._fields[key]
        if len(raw) == len(states):
            return raw
        return Ragged(raw.values, raw.starts[offsets(states == RAW)])

    def _decode_all(self, raw: Ragged) -> list[Any]:
        listing = np.insert(raw.values, raw.starts[1:-1], ord(",")).tobytes()
        return decode(b"[" + listing + b"]", self.locate(0).rpartition(",")[0])

    def _decode(
        self, key: str, convert: Callable[[Any], Any], expected: str
    ) -> tuple[np.ndarray, Indices, list[Any]]:
        states, _, raw = self._fields[key]
        rows = np.flatnonzero(states == RAW)
        codes, first_rows = number_distinct(raw)
        converted = []
        for first_row, value in zip(
            first_rows, self._decode_all(raw.take(first_rows)), strict=True
        ):
            try:
                converted.append(convert(value))
            except (TypeError, ValueError, OverflowError):
                raise InputError(
                    f'{self.locate(rows[first_row])}: "{key}" must be {expected}, '
                    f"but is {json.dumps(value):.60}"
                ) from None
        return rows, codes, converted


def _as_id(value: Any) -> Id:
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, bool) or not isinstance(value, int | str):
        raise TypeError
    return value


def _as_number(value: Any) -> float:
    if isinstance(value, str) and value.lower() in FLAG_WORDS:
        return FLAG_WORDS[value.lower()]
    return np.nan if value is None else float(value)


def _as_box(value: Any) -> Sequence[float]:
    if value is None or value == []:
        return [np.nan] * 4
    if not isinstance(value, list) or len(value) != 4:
        raise ValueError
    return [np.nan if number is None else float(number) for number in value]


# ---- What the scanner skips, which is read again on demand ---------------------------------------

OWN_KEYS = ("segmentation", "keypoints", "bbox", "image_id", "category_id", "area")
# A shape's list of numbers, or list of such lists. Parsing them takes most of the time and memory.
SHAPE_NUMBERS = r""""(segmentation|keypoints|counts)"\s*:\s*\[[^]["]*(?:\[[^]["]*\][^]["]*)*\]"""


def as_document(source: Any) -> Mapping[str, Any]:
    """Give a dataset as it is, or a list of results as the "annotations" of one."""
    return source if isinstance(source, Mapping) else {"annotations": source}


def document_in_file(source: str | bytes, with_shapes: bool = True) -> Mapping[str, Any]:
    """Parse a COCO document from a path or a file's content: one JSON value, or JSON Lines."""
    content = source if isinstance(source, bytes) else read_bytes(source)
    text = content.decode(json.detect_encoding(content), "replace")
    text = text if with_shapes else re.sub(SHAPE_NUMBERS, r'"\1":[]', text)
    decoder, values, end = json.JSONDecoder(), [], 0
    value_start = re.compile(r"\S")
    while start := value_start.search(text, end):
        value, end = decoder.raw_decode(text, start.start())
        values.append(value)
    is_whole = isinstance(values[0], list) or "annotations" in values[0]
    return as_document(values[0] if is_whole else values)


def attributes_in(dataset: Any) -> dict[str, list[Any]]:
    from detmap.formats.attributes import as_columns

    return as_columns(list(as_document(dataset)["annotations"]), OWN_KEYS)


def attributes_in_file(source: str | bytes, count: int) -> dict[str, list[Any]]:
    """Read the attributes of a file that had `count` records when it was first read."""
    try:
        document = document_in_file(source, with_shapes=False)
        if len(document["annotations"]) == count:
            return attributes_in(document)
    except InputError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError):
        pass
    name = "the piped file" if isinstance(source, bytes) else source
    raise InputError(f"cannot read the attributes of {name}. Has it changed since it was scored?")


# ---- The reader ----------------------------------------------------------------------------------

RESULT_KEYS = {"image_id": INTEGER, "category_id": INTEGER, "bbox": BOX, "score": NUMBER}
OBJECT_KEYS = RESULT_KEYS | {"id": INTEGER, "area": NUMBER, "iscrowd": NUMBER, "ignore": NUMBER}
OBJECT_KEYS["attributes"] = TEXT  # for CVAT's rotation; `attributes_in` reads the others
IMAGE_KEYS = {"id": INTEGER, "width": NUMBER, "height": NUMBER, "file_name": TEXT}
IMAGE_KEYS["im_name"] = TEXT  # CityPersons' word for the file's name
CROWDPOSE_POINTS = 14
WHOLE_BODY_KEYS = ("foot_kpts", "face_kpts", "lefthand_kpts", "righthand_kpts")
FLAG_KEYS = {"iscrowd": CROWD, "ignore": IGNORE}


class _Members(NamedTuple):
    """The members of a COCO file. Bare results have only the first."""

    annotations: dict[str, Field] | None = None
    images: dict[str, Field] | None = None
    categories: Any = None
    image_records: Callable[[], list[Any]] = list
    videos: Any = None


_Notes = tuple[InputWarning, ...]
_MembersReader = Callable[[Mapping[str, int]], _Members]


def read(source: Any, side: Side, options: Options) -> Annotations:
    """Read a path, a `Source`, a dataset's dict, or a list of results."""
    if isinstance(source, str | os.PathLike):
        with opened(source) as file:
            text = Source(file, os.fspath(source))
            document = functools.partial(document_in_file, os.fspath(source))
            annotations = read(text, side, options)._replace(document=document)
            if side == "dt" and not options.is_tracking:
                return annotations
            # A pipe cannot be opened again.
            again = text.read(0, text.size) if is_stream(source) else os.path.abspath(source)
        attributes = functools.partial(attributes_in_file, again, len(annotations.table))
        return annotations._replace(origin=annotations.origin._replace(attributes=attributes))
    shape_keys = geometry(options.protocol.iou_type).coco_keys
    kinds = (OBJECT_KEYS if side == "gt" else RESULT_KEYS) | dict.fromkeys(shape_keys, TEXT)
    if "keypoints" in shape_keys:
        kinds |= _pose_keys(side, options)
    kinds |= dict.fromkeys(options.text_keys, TEXT) | dict.fromkeys(options.number_keys, NUMBER)
    if isinstance(source, Source):
        return _read(lambda keys: _scan(Document(source), keys), kinds, source.name, side, options)
    name = SIDE_NAMES[side]
    annotations = _read(lambda keys: _take(source, keys, name), kinds, name, side, options)
    annotations = annotations._replace(document=functools.partial(as_document, source))
    if side == "dt" and not options.is_tracking:
        return annotations
    attributes = functools.partial(attributes_in, source)
    return annotations._replace(origin=annotations.origin._replace(attributes=attributes))


def _pose_keys(side: Side, options: Options) -> dict[str, int]:
    from detmap.geometry.keypoints import pose_width

    kinds = {"keypoints": list_of(pose_width(options.sigmas))}
    if side == "dt":
        return kinds
    return kinds | {"num_keypoints": NUMBER} | dict.fromkeys(WHOLE_BODY_KEYS, NUMBER)


def _poses(records: RecordColumns, read_members: _MembersReader) -> Column:
    """Give the poses.

    Lists that are nested, uneven or not all numbers are rare, and are read again as text.
    """
    if (numbers := records.even_lists("keypoints")) is not None:
        return numbers.reshape(len(numbers), numbers.shape[1] // 3, 3)
    again = read_members({"keypoints": TEXT}).annotations or {}
    return RecordColumns(again, records.locate).text("keypoints")


def _read(
    read_members: _MembersReader, kinds: Mapping[str, int], name: str, side: Side, options: Options
) -> Annotations:
    members = read_members(kinds)
    if members.annotations is None and members.images is not None and members.categories:
        if options.needs_labels:
            raise InputError(
                f'{name} lists images and categories, but has no "annotations" to score against. '
                "Before an upload, `detmap check` tests results against such a file."
            )
        members = members._replace(annotations=fields_of_dicts([], kinds, name))
    if members.annotations is None:
        raise UndescribedError(
            f'{name} has no "annotations", so it is neither a COCO dataset nor COCO results.'
        )
    origin = Origin(name, "coco", class_numbers="category_id", has_ids=True)
    records = RecordColumns(members.annotations, origin.locate)
    if side == "gt" and members.images is None and records.has("score"):
        raise InputError(
            f"{name} looks like a results file: it has scores and no list of images. "
            "Are the arguments swapped? The ground truth comes first."
        )
    (image, images, image_notes), (label, classes, class_notes) = side_by_side(
        lambda: _images(records, members, name),
        lambda: _classes(records, members.categories, name),
        len(records),
    )
    if options.is_tracking and isinstance(members.videos, list):
        named = functools.partial(_with_video_names, images.attributes, members.videos)
        images = images._replace(attributes=named)
    shape_keys = [key for key in kinds if kinds[key] == TEXT and key not in OBJECT_KEYS]
    shapes: dict[str, Column] = {key: records.text(key) for key in shape_keys}
    shapes |= {key: records.numbers(key) for key in options.number_keys if side == "dt"}
    if "keypoints" in kinds and "keypoints" not in shapes:
        shapes["keypoints"] = _poses(records, read_members)
    if "num_keypoints" in kinds:
        shapes["num_keypoints"] = records.numbers("num_keypoints")
    columns = _object_columns(records) if side == "gt" else {"scores": records.numbers("score")}
    protocol, notes = options.protocol, image_notes + class_notes
    key = None
    if "obb" in shapes and len(records) and not any(map(records.has, ("obb", "rbox"))):
        key, shapes["obb"], warnings = _other_rotated_boxes(records, read_members, origin)
        notes += warnings
    numbers = np.full((len(records), 4), np.nan) if key == "bbox" else records.numbers("bbox")
    boxes = in_box_format(numbers, options.boxes(side) or "xywh")
    table = Table(image, label, *boxes, shapes=shapes, **columns)
    if side == "gt" and "keypoints" in kinds:
        notes += _pose_notes(records, members, table, name, options)
    if side == "gt" and records.has("ignore"):
        notes += _citypersons_notes(members, name)
    is_box = geometry(protocol.iou_type).is_box
    if side == "dt" and is_box and len(table) and np.isnan(table.boxes[0]).all():
        from detmap.formats.coco.shapes import SHAPE_KEYS, with_derived_boxes

        # A second reading spares ordinary results the cost of these keys.
        fields = read_members(dict.fromkeys(SHAPE_KEYS, TEXT)).annotations or {}
        texts = {key: RecordColumns(fields, origin.locate).text(key) for key in SHAPE_KEYS}
        table, warnings = with_derived_boxes(table, texts, origin)
        if not warnings and not records.has("bbox"):
            raise UndescribedError(f'{name}: no record has a "bbox", so the bbox is missing.')
        notes += warnings if options.iou_type is None else ()
    elif side == "gt" and records.has("attributes"):
        from detmap.formats.coco.shapes import with_cvat_rotations

        table, warnings = with_cvat_rotations(table, records.text("attributes"), origin)
        notes += warnings
    if side == "gt" and records.has("score"):
        from detmap.formats import warn_of_scores

        with contextlib.suppress(InputError):  # here a "score" may be anything
            notes += warn_of_scores(records.numbers("score"), name)
    annotations = Annotations(origin, images, classes, table, notes=notes)
    if side == "gt" and (protocol.verified_only or protocol.forgive_non_exhaustive):
        return annotations._replace(
            verified=_listed_classes(annotations, "neg_category_ids"),
            non_exhaustive=_listed_classes(annotations, "not_exhaustive_category_ids"),
        )
    return annotations


def _other_rotated_boxes(
    records: RecordColumns, read_members: _MembersReader, origin: Origin
) -> tuple[str | None, Ragged, _Notes]:
    """Look for rotated boxes under other keys, in a second reading that outlines are spared."""
    from detmap.formats.coco import shapes

    has_outlines = shapes.is_stated(records.text("segmentation"), 0)
    if has_outlines and not records.is_unusual("bbox"):
        return None, records.text("obb"), ()
    fields = read_members(dict.fromkeys(shapes.OTHER_ROTATED_KEYS, TEXT)).annotations or {}
    texts = {key: RecordColumns(fields, origin.locate).text(key) for key in fields}
    return shapes.other_rotated_boxes(texts, origin, has_outlines)


def _citypersons_notes(members: _Members, name: str) -> _Notes:
    if members.images is None or not members.images["im_name"].states.any():
        return ()
    message = (
        f"{name} looks like CityPersons, which counts pedestrians by their height and visibility, "
        f"and reports miss rates. For its figures, give {option('protocol', 'citypersons')}."
    )
    return (InputWarning("looks-like-citypersons", message),)


def _pose_notes(
    records: RecordColumns, members: _Members, table: Table, name: str, options: Options
) -> _Notes:
    """Warn of poses whose own tools would give another figure."""
    notes: _Notes = ()
    if any(map(records.has, WHOLE_BODY_KEYS)):
        message = (
            f"{name} looks like COCO-WholeBody. Only the body's points were scored, as by "
            f"pycocotools, and not those under {', '.join(WHOLE_BODY_KEYS)}. The whole body's "
            f"figure is usually lower. For that, give {option('protocol', 'wholebody')}."
        )
        notes += (InputWarning("looks-like-wholebody", message),)
    has_its_skeleton = getattr(table.shapes["keypoints"], "shape", ())[1:2] == (CROWDPOSE_POINTS,)
    if has_its_skeleton and any("crowdIndex" in each for each in members.image_records()[:1]):
        message = (
            f"{name} looks like CrowdPose, which scales OKS by 0.53 of each box, and has figures "
            f"by how crowded an image is. For those, give {option('protocol', 'crowdpose')}."
        )
        return (*notes, InputWarning("looks-like-crowdpose", message))
    count = len(table) if table.area is None else np.count_nonzero(np.isnan(table.area))
    if count and options.protocol.oks_box_share is None:
        message = (
            f'{name}: {count:,} of the {len(table):,} poses have no "area", so OKS was scaled by '
            "their whole boxes, which flatters the figures. CrowdPose's tool and Ultralytics take "
            '0.53 of the box. To do the same, state that as the "area".'
        )
        notes += (InputWarning("poses-without-area", message),)
    return notes


def _scan(document: Document, kinds: Mapping[str, int]) -> _Members:
    source, members = document.source, _Members()
    if not document.peek():
        raise InputError(
            f"{source.name} is empty, perhaps truncated. If nothing was detected, write []"
        )
    if document.peek() == b"[":
        members = _Members(document.array_fields(kinds))
    else:
        is_a_record = False
        for key in document.keys():  # noqa: SIM118
            is_array = document.peek() == b"["
            if key == "annotations" and is_array:
                members = members._replace(annotations=document.array_fields(kinds))
            elif key == "images" and is_array:
                start, images = document.position, document.array_fields(IMAGE_KEYS)
                text = source.read(start, document.position)
                image_records = functools.partial(decode, text, source.name)
                members = members._replace(images=images, image_records=image_records)
            elif key in ("categories", "videos"):
                members = members._replace(**{key: document.value()})
            else:
                is_a_record |= key == "image_id"
                document.skip()
        if is_a_record and members.annotations is None:
            return _Members(document.line_fields(kinds))
    document.expect(b"")
    return members


def _take(source: Any, kinds: Mapping[str, int], name: str) -> _Members:
    if not isinstance(source, Mapping):
        return _Members(fields_of_dicts(source, kinds, name))
    annotations, images = source.get("annotations"), source.get("images")
    return _Members(
        None if annotations is None else fields_of_dicts(annotations, kinds, name),
        None if images is None else fields_of_dicts(images, IMAGE_KEYS, f"{name}, images"),
        source.get("categories"),
        list if images is None else functools.partial(list, images),
        source.get("videos"),
    )


def _object_columns(records: RecordColumns) -> dict[str, Any]:
    flags = np.zeros(len(records), np.uint8)
    for key, flag in FLAG_KEYS.items():
        if records.has(key):
            flags[np.abs(records.numbers(key)) > 0] |= flag
    area = records.numbers("area") if records.has("area") else None
    return {"area": area, "flags": flags, "ids": records.integers("id")}


def _number(
    records: RecordColumns, key: str, declared: list[Id]
) -> tuple[Indices, list[Id], np.ndarray]:
    """Number the records' ids after the declared ones. Also gives each id's declaration, or -1."""
    codes, used = records.ids(key)
    if not declared and isinstance(used, IntegerIds):  # which are distinct as they stand
        return codes, used, np.full(len(used), -1)
    numbers, ids = number_ids(declared, used)
    declaration = np.full(len(ids), -1)
    declaration[numbers[: len(declared)]] = np.arange(len(declared))
    if declared or len(ids) < len(used):
        codes = renumber(codes, numbers[len(declared) :])
    return codes, ids, declaration


def _images(records: RecordColumns, members: _Members, name: str) -> tuple[Indices, Images, _Notes]:
    if members.images is None:
        image, ids, _ = _number(records, "image_id", [])
        return image, Images(ids), ()
    listing = RecordColumns(members.images, lambda row: f"{name}, image {row + 1}")
    declared = listing.each_id("id")
    image, ids, declaration = _number(records, "image_id", declared)
    sizes = np.column_stack([listing.numbers("width"), listing.numbers("height")])
    is_valid = (sizes > 0) & np.isfinite(sizes)
    sizes[~(is_valid[:, 0] & is_valid[:, 1])] = np.nan
    are_as_declared = len(ids) == len(declared) and declaration.min(initial=0) == 0
    if not are_as_declared:
        sizes = np.vstack([sizes, [np.nan, np.nan]]).take(declaration, axis=0)
    key = "im_name" if listing.has("im_name") and not listing.has("file_name") else "file_name"
    plain_names = listing.plain_strings(key) if are_as_declared else None
    names = plain_names or _names(listing.objects(key), declaration, ids)
    attributes = functools.partial(_attributes, declared, members.image_records)
    images = Images(ids, names, sizes, declaration >= 0 if declared else None, attributes)
    return image, images, _repeated_ids(declared, declaration, "image", name)


def _repeated_ids(declared: list[Id], declaration: np.ndarray, what: str, name: str) -> _Notes:
    """Warn of repeated ids, as in merged datasets. The last record wins, as in pycocotools."""
    if not (count := len(declared) - np.count_nonzero(declaration >= 0)):
        return ()
    first = np.setdiff1d(np.arange(len(declared)), declaration)[0]
    message = (
        f"{name}: {what} id {declared[first]!r} is repeated ({count:,} repeats in all), and those "
        f"that share an id were scored as one {what}. If they differ, give each a unique id."
    )
    return (InputWarning(f"repeated-{what}-ids", message),)


def _attributes(ids: list[Id], image_records: Callable[[], list[Any]]) -> dict[Id, Any]:
    return dict(zip(ids, image_records(), strict=True))


def _with_video_names(
    attributes: Callable[[], Mapping[Id, Any]], videos: list[Any]
) -> Mapping[Id, Any]:
    """Add to each image the name of its `video_id`, if every video has a name of its own."""
    names = {
        str(each.get("id")): each.get("name", each.get("file_name"))
        for each in videos
        if isinstance(each, Mapping)
    }
    if None in names.values() or len({*map(str, names.values())}) < len(names):
        return attributes()
    return {
        image: {"video": names.get(str(own.get("video_id")), own.get("video_id")), **own}
        for image, own in attributes().items()
    }


def _classes(records: RecordColumns, categories: Any, name: str) -> tuple[Indices, Classes, _Notes]:
    categories = categories or []
    declared: list[Id] = []
    if categories:
        fields = fields_of_dicts(categories, {"id": INTEGER}, f"{name}, categories")
        declared = RecordColumns(fields, lambda row: f"{name}, category {row + 1}").each_id("id")
    label, ids, declaration = _number(records, "category_id", declared)
    names, frequencies = (
        _names([category.get(key) for category in categories], declaration, ids)
        for key in ("name", "frequency")
    )
    classes = Classes(ids, names, declaration >= 0 if declared else None, frequencies)
    return label, classes, _repeated_ids(declared, declaration, "category", name)


def _names(declared: list[Any], declaration: np.ndarray, ids: list[Id]) -> list[str] | None:
    """Give a name for each id, or the id itself where it has none. None if no id has a name."""
    if declared.count(None) == len(declared):
        return None
    padded = [*declared, None]
    return [
        str(fallback if padded[position] is None else padded[position])
        for position, fallback in zip(declaration.tolist(), ids, strict=True)
    ]


def _listed_classes(annotations: Annotations, key: str) -> ImageClassPairs | None:
    """Give the classes that LVIS lists for each image under `key`."""
    records = annotations.images.attributes()
    lists = [records.get(image, {}).get(key) for image in annotations.images.ids]
    if lists.count(None) == len(lists):
        return None
    label_of = {each: label for label, each in enumerate(canonical_ids(annotations.classes.ids))}
    try:
        listed = canonical_ids([each for classes in lists for each in classes or ()])
        label = np.array([label_of.get(each, -1) for each in listed], np.int32)
    except TypeError:
        source = annotations.origin.source
        raise InputError(f'{source}: each image\'s "{key}" must be a list of ids') from None
    image = np.arange(len(lists), dtype=np.int32).repeat([len(each or ()) for each in lists])
    return ImageClassPairs(image[label >= 0], label[label >= 0])
