"""COCO and LVIS: a dataset, or results as a list, as JSON Lines or wrapped in a dataset."""

import contextlib
import functools
import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from detmap.data.columns import Column, renumber
from detmap.data.options import Options, Side
from detmap.data.tables import (
    CROWD,
    IGNORE,
    Annotations,
    Classes,
    Id,
    ImageClassPairs,
    Images,
    IntegerIds,
    Origin,
    Table,
)
from detmap.geometry import geometry
from detmap.io.ids import canonical_ids, number_ids
from detmap.io.readers.coco_attributes import (
    as_document,
    attributes_in,
    attributes_in_file,
    document_in_file,
)
from detmap.io.readers.coco_fields import RecordColumns, fields_of_dicts
from detmap.native import Indices
from detmap.parsing.files import is_stream, opened
from detmap.parsing.scanner.document import Document, decode
from detmap.parsing.scanner.records import BOX, list_of
from detmap.parsing.scanner.source import Source
from detmap.parsing.scanner.stream import Field
from detmap.parsing.scanner.template import INTEGER, NUMBER, TEXT
from detmap.utils.exceptions import InputError, InputWarning

RESULT_KEYS = {"image_id": INTEGER, "category_id": INTEGER, "bbox": BOX, "score": NUMBER}
OBJECT_KEYS = RESULT_KEYS | {"id": INTEGER, "area": NUMBER, "iscrowd": NUMBER, "ignore": NUMBER}
OBJECT_KEYS["attributes"] = TEXT  # for CVAT's rotation; `coco_attributes` reads the others
IMAGE_KEYS = {"id": INTEGER, "width": NUMBER, "height": NUMBER, "file_name": TEXT}
FLAG_KEYS = {"iscrowd": CROWD, "ignore": IGNORE}


class _Members(NamedTuple):
    """The members of a COCO file. Bare results have only the first."""

    annotations: dict[str, Field] | None = None
    images: dict[str, Field] | None = None
    categories: Any = None
    image_records: Callable[[], list[Any]] = list


_Notes = tuple[InputWarning, ...]
_MembersReader = Callable[[Mapping[str, int]], _Members]


def read(source: Any, side: Side, options: Options) -> Annotations:
    """Read a path, a `Source`, a dataset's dict, or a list of results."""
    if isinstance(source, str | os.PathLike):
        with opened(source) as file:
            text = Source(file, os.fspath(source))
            document = functools.partial(document_in_file, os.fspath(source))
            annotations = read(text, side, options)._replace(document=document)
            if side == "dt":
                return annotations
            # A pipe cannot be opened again.
            again = text.read(0, text.size) if is_stream(source) else os.path.abspath(source)
        attributes = functools.partial(attributes_in_file, again, len(annotations.table))
        return annotations._replace(origin=annotations.origin._replace(attributes=attributes))
    shape_keys = geometry(options.protocol.iou_type).coco_keys
    kinds = (OBJECT_KEYS if side == "gt" else RESULT_KEYS) | dict.fromkeys(shape_keys, TEXT)
    if "keypoints" in shape_keys:
        kinds |= _pose_keys(side, options)
    if isinstance(source, Source):
        return _read(lambda keys: _scan(Document(source), keys), kinds, source.name, side, options)
    name = "the ground truth" if side == "gt" else "the detections"
    annotations = _read(lambda keys: _take(source, keys, name), kinds, name, side, options)
    annotations = annotations._replace(document=functools.partial(as_document, source))
    if side == "dt":
        return annotations
    attributes = functools.partial(attributes_in, source)
    return annotations._replace(origin=annotations.origin._replace(attributes=attributes))


def _pose_keys(side: Side, options: Options) -> dict[str, int]:
    from detmap.geometry.keypoints.reading import pose_width

    kinds = {"keypoints": list_of(pose_width(options.sigmas))}
    return kinds | {"num_keypoints": NUMBER} if side == "gt" else kinds


def _poses(records: RecordColumns, read_members: _MembersReader) -> Column:
    """Lists that are nested, uneven or not all numbers are rare, and are read again as text."""
    if (numbers := records.even_lists("keypoints")) is not None:
        return numbers.reshape(len(numbers), numbers.shape[1] // 3, 3)
    again = read_members({"keypoints": TEXT}).annotations or {}
    return RecordColumns(again, records.locate).text("keypoints")


def _read(
    read_members: _MembersReader, kinds: Mapping[str, int], name: str, side: Side, options: Options
) -> Annotations:
    members = read_members(kinds)
    if members.annotations is None:
        raise InputError(
            f'{name} has no "annotations", so it is neither a COCO dataset nor COCO results. '
            f"If it is in another format, name that with --{side}-format."
        )
    origin = Origin(name, "coco", class_numbers="category_id", has_ids=True)
    records = RecordColumns(members.annotations, origin.locate)
    if side == "gt" and members.images is None and records.has("score"):
        raise InputError(
            f"{name} looks like a results file: it has scores and no list of images. "
            "Are the arguments swapped? The ground truth comes first."
        )
    image, images, image_notes = _images(records, members, name)
    label, classes, class_notes = _classes(records, members.categories, name)
    shape_keys = [key for key in kinds if kinds[key] == TEXT and key not in OBJECT_KEYS]
    shapes: dict[str, Column] = {key: records.text(key) for key in shape_keys}
    if "keypoints" in kinds:
        shapes["keypoints"] = _poses(records, read_members)
    if "num_keypoints" in kinds:
        shapes["num_keypoints"] = records.numbers("num_keypoints")
    columns = _object_columns(records) if side == "gt" else {"scores": records.numbers("score")}
    box_format = options.boxes(side) or "xywh"
    table = Table(image, label, records.numbers("bbox"), box_format, shapes=shapes, **columns)
    protocol, notes = options.protocol, image_notes + class_notes
    is_box = geometry(protocol.iou_type).is_box
    if side == "dt" and is_box and len(table) and np.isnan(table.boxes[0]).all():
        from detmap.io.readers.coco_shapes import SHAPE_KEYS, with_derived_boxes

        # A second reading spares ordinary results the cost of these keys.
        fields = read_members(dict.fromkeys(SHAPE_KEYS, TEXT)).annotations or {}
        texts = {key: RecordColumns(fields, origin.locate).text(key) for key in SHAPE_KEYS}
        table, warnings = with_derived_boxes(table, texts, origin)
        notes += warnings if options.iou_type is None else ()
    elif side == "gt" and records.has("attributes"):
        from detmap.io.readers.coco_shapes import with_cvat_rotations

        table, warnings = with_cvat_rotations(table, records.text("attributes"), origin)
        notes += warnings
    if side == "gt" and records.has("score"):
        from detmap.io.readers.scored_labels import warn_of_scores

        with contextlib.suppress(InputError):  # here a "score" may be anything
            notes += warn_of_scores(records.numbers("score"), name)
    annotations = Annotations(origin, images, classes, table, notes=notes)
    if side == "gt" and (protocol.verified_only or protocol.forgive_non_exhaustive):
        return annotations._replace(
            verified=_listed_classes(annotations, "neg_category_ids"),
            non_exhaustive=_listed_classes(annotations, "not_exhaustive_category_ids"),
        )
    return annotations


def _scan(document: Document, kinds: Mapping[str, int]) -> _Members:
    source, members = document.source, _Members()
    if not document.peek():
        raise InputError(f"{source.name} is empty, perhaps truncated. No results are written as []")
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
            elif key == "categories":
                members = members._replace(categories=document.value())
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
    sizes = np.vstack([sizes, [np.nan, np.nan]]).take(declaration, axis=0)
    names = _names(listing.objects("file_name"), declaration, ids)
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
    """A name for each id, or the id itself where it has none. None if no id has a name."""
    if (types := set(map(type, declared))) <= {type(None)}:
        return None
    if types == {str} and np.array_equal(declaration, np.arange(len(declared))):
        return declared
    padded = [*declared, None]
    return [
        str(fallback if padded[position] is None else padded[position])
        for position, fallback in zip(declaration.tolist(), ids, strict=True)
    ]


def _listed_classes(annotations: Annotations, key: str) -> ImageClassPairs | None:
    """The classes that LVIS lists for each image under `key`."""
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
