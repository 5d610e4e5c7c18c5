"""COCO and LVIS: a dataset, or results as a list, as JSON Lines or wrapped in a dataset."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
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
    Origin,
    Table,
)
from detmap.geometry import geometry
from detmap.io.ids import canonical_ids, number_ids
from detmap.io.readers.coco_fields import RecordColumns, fields_of_dicts
from detmap.native import Indices, parallel_map, use_threads
from detmap.parsing.files import opened
from detmap.parsing.scanner.document import Document, decode
from detmap.parsing.scanner.records import BOX, INTEGER, NUMBER, TEXT, list_of
from detmap.parsing.scanner.source import Source
from detmap.parsing.scanner.stream import Field
from detmap.utils.exceptions import InputError, InputWarning

RESULT_KEYS = {"image_id": INTEGER, "category_id": INTEGER, "bbox": BOX, "score": NUMBER}
OBJECT_KEYS = RESULT_KEYS | {"id": INTEGER, "area": NUMBER, "iscrowd": NUMBER, "ignore": NUMBER}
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
            return read(Source(file, os.fspath(source)), side, options)
    shape_keys = geometry(options.protocol.iou_type).coco_keys
    kinds = (OBJECT_KEYS if side == "gt" else RESULT_KEYS) | dict.fromkeys(shape_keys, TEXT)
    if "keypoints" in shape_keys:
        kinds |= _pose_keys(side, options)
    if isinstance(source, Source):
        return _read(lambda keys: _scan(Document(source), keys), kinds, source.name, side, options)
    name = "the ground truth" if side == "gt" else "the detections"
    return _read(lambda keys: _take(source, keys, name), kinds, name, side, options)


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
    numberings: list[Callable[[], Any]] = [
        lambda: _images(records, members, name),
        lambda: _classes(records, members.categories, name),
    ]
    (image, images, image_notes), (label, classes, class_notes) = parallel_map(
        lambda numbering: numbering(), numberings
    )
    shapes: dict[str, Column] = {key: records.text(key) for key in kinds if kinds[key] == TEXT}
    if "keypoints" in kinds:
        shapes["keypoints"] = _poses(records, read_members)
    if "num_keypoints" in kinds:
        shapes["num_keypoints"] = records.numbers("num_keypoints")
    columns = _object_columns(records) if side == "gt" else {"scores": records.numbers("score")}
    box_format = options.boxes(side) or "xywh"
    table = Table(image, label, records.numbers("bbox"), box_format, shapes=shapes, **columns)
    protocol = options.protocol
    if (
        side == "dt"
        and protocol.iou_type == "bbox"
        and len(table)
        and np.isnan(table.boxes[0]).all()
    ):
        table = _with_derived_boxes(table, read_members, origin)
    annotations = Annotations(origin, images, classes, table, notes=image_notes + class_notes)
    if side == "gt" and (protocol.verified_only or protocol.forgive_non_exhaustive):
        return annotations._replace(
            verified=_listed_classes(annotations, "neg_category_ids"),
            non_exhaustive=_listed_classes(annotations, "not_exhaustive_category_ids"),
        )
    return annotations


def _with_derived_boxes(table: Table, read_members: _MembersReader, origin: Origin) -> Table:
    """Take boxes from masks or keypoints. A second reading spares ordinary results the cost."""
    from detmap.geometry.keypoints import boxes_of_keypoints
    from detmap.geometry.masks import boxes_of_masks

    derivations = {"segmentation": boxes_of_masks, "keypoints": boxes_of_keypoints}
    records = RecordColumns(
        read_members(dict.fromkeys(derivations, TEXT)).annotations or {}, origin.locate
    )
    for key, derive in derivations.items():
        text = records.text(key)
        if text[0].tobytes() not in (b"", b"null", b"[]"):
            return derive(replace(table, shapes={key: text}), origin)
    return table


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
                with use_threads(1):  # the list is short, so others would read past its end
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
    numbers, ids = number_ids(declared + used)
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
    codes, distinct = listing.ids("id")
    declared = [distinct[code] for code in codes.tolist()]
    image, ids, declaration = _number(records, "image_id", declared)
    sizes = np.column_stack([listing.numbers("width"), listing.numbers("height")])
    sizes[~((sizes > 0) & np.isfinite(sizes)).all(axis=1)] = np.nan
    sizes = np.vstack([sizes, [np.nan, np.nan]])[declaration]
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
    fields = fields_of_dicts(categories, {"id": INTEGER}, f"{name}, categories")
    codes, distinct = RecordColumns(fields, lambda row: f"{name}, category {row + 1}").ids("id")
    declared = [distinct[code] for code in codes.tolist()]
    label, ids, declaration = _number(records, "category_id", declared)
    names, frequencies = (
        _names([category.get(key) for category in categories], declaration, ids)
        for key in ("name", "frequency")
    )
    classes = Classes(ids, names, declaration >= 0 if declared else None, frequencies)
    return label, classes, _repeated_ids(declared, declaration, "category", name)


def _names(declared: Sequence[Any], declaration: np.ndarray, ids: list[Id]) -> list[str] | None:
    """A name for each id, or the id itself where it has none. None if no id has a name."""
    if declared.count(None) == len(declared):
        return None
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
