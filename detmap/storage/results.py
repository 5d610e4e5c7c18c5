"""A result as an archive: its dataset, rules and warnings. Loading scores it again.

`Result.save` describes the format. People commit such a file, so paths lose their folders.
"""

import functools
import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from detmap.data import (
    ROW_COLUMNS,
    Classes,
    Dataset,
    ImageClassPairs,
    Images,
    Origin,
    Table,
    pick,
)
from detmap.data.columns import Column
from detmap.keywords import PathLike
from detmap.options import Options, plain_ids
from detmap.parsing import as_path, is_stream, read_bytes, read_head, suffix
from detmap.pipeline import Evaluation, apply_selection, score, selection_mask
from detmap.protocols import protocol_from_document, protocol_to_document
from detmap.run import Run
from detmap.storage import Format, read_column, require
from detmap.utils import InputError, InputWarning
from detmap.utils.paths import (
    is_absolute,
    is_on_a_disk,
    short_names,
    shorten_paths,
    without_folders,
)

RESULT = Format("detmap-result", 1, "Result.save", is_sealed=True)
SIDES = {"objects": "object_origin", "detections": "detection_origin"}
PAIRS = ("verified", "non_exhaustive")
# The start of a zip file whose first member is the header.
SIGNATURE = b"PK\x03\x04", b"header.npy"


def is_saved_result(source: Any) -> bool:
    if not isinstance(source, str | os.PathLike) or not (
        os.path.isfile(source) or is_stream(source)
    ):
        return False
    head = read_head(os.fspath(source), 64)
    return suffix(os.fspath(source)) == ".npz" or all(mark in head for mark in SIGNATURE)


def encode(evaluation: Evaluation) -> bytes:
    dataset, options = evaluation.unfiltered, evaluation.options
    columns: dict[str, Column] = {
        f"constants/{key}": each for key, each in dataset.constants.items()
    }
    origins = [getattr(dataset, origin_field) for origin_field in SIDES.values()]
    paths = [*evaluation.inputs, *(origin.source for origin in origins)]
    paths += [os.fspath(options.images)] if options.images else []
    applied = dict(evaluation.applied)
    if "only_images" in applied:
        applied["only_images"] = shorten_paths(applied["only_images"])
    header = {
        "protocol": protocol_to_document(evaluation.scoring.protocol),
        "only_images": _chosen_images(dataset.images, options.only_images),
        "only_classes": plain_ids(options.only_classes),
        "class_agnostic": bool(options.class_agnostic),
        "options": applied,
        "warnings": _stored_warnings(evaluation.warnings, paths),
        "notes": _stored_warnings(dataset.notes, paths),
        "in_pixels": dataset.in_pixels,
        "images": _stored_images(dataset.images),
        "classes": dataset.classes._asdict(),
    }
    sources = shorten_paths([origin.source for origin in origins])
    for side, origin, source in zip(SIDES, origins, sources, strict=True):
        table = getattr(dataset, side)
        columns |= {f"{side}/{key}": each for key, each in table.columns().items()}
        columns |= {f"{side}/shapes/{key}": each for key, each in table.shapes.items()}
        stored = origin._asdict() | {"source": source, "place": None}
        del stored["pictures"]
        stored["attributes"] = _attributes(origin, paths)
        header[side] = {"origin": stored, "box_format": table.box_format, "shapes": [*table.shapes]}
    for name in PAIRS:
        if (pairs := getattr(dataset, name)) is not None:
            columns[name] = np.array(pairs)
    return RESULT.pack(header, columns)


def _chosen_images(images: Images, only_images: Any) -> list[Any] | None:
    """Give the caller's own list, or the ids of its images if that has absolute paths."""
    keys = plain_ids(only_images)
    if not any(map(is_absolute, keys or ())):
        return keys
    return pick(images.portable_ids(), np.flatnonzero(np.asarray(selection_mask(images, keys))))


def _stored_warnings(warnings: Iterable[InputWarning], paths: list[str]) -> list[InputWarning]:
    return [InputWarning(code, without_folders(message, paths)) for code, message in warnings]


def _stored_images(images: Images) -> dict[str, Any]:
    ids, records = images.portable_ids(), images.attributes()
    own = [records.get(image, {}) for image in images.ids]
    short = _short_files(value for record in own for value in record.values())
    # As pairs, since JSON would turn the ids into text.
    attributes = [
        (image, dict(zip(record, _replaced(record.values(), short), strict=True)))
        for image, record in zip(ids, own, strict=True)
        if record
    ]
    names = images.names and shorten_paths(images.names)
    stored = {"ids": ids, "names": names, "sizes": images.sizes, "listed": images.listed}
    return stored | {"attributes": attributes}


def _attributes(origin: Origin, paths: list[str]) -> dict[str, list[Any]] | str:
    """Give the attributes, or why they cannot be read: a temporary file may be gone by now."""
    try:
        columns = origin.attributes()
    except InputError as error:
        return without_folders(str(error), paths)
    return {key: _replaced(values, _short_files(values)) for key, values in columns.items()}


def _short_files(values: Iterable[Any]) -> dict[str, str]:
    """Give a short name for each absolute path of a file. Open Images' /m/01g317 is none."""
    files = [*{each for each in values if is_on_a_disk(each)}]
    return dict(zip(files, short_names(files), strict=True))


def _replaced(values: Iterable[Any], short: Mapping[str, str]) -> list[Any]:
    return [short.get(each, each) if isinstance(each, str) else each for each in values]


def _stored_attributes(stored: Any) -> dict[str, list[Any]]:
    if isinstance(stored, str):
        raise InputError(f"this result was saved without its objects' attributes: {stored}")
    return dict(stored)


def load(path: PathLike, threads: int | None) -> Evaluation:
    name = as_path(path, "path")
    return decode(read_bytes(name), name, threads)


def decode(content: bytes, name: str, threads: int | None) -> Evaluation:
    header, arrays = RESULT.unpack(content, name)
    with Run(threads), RESULT.reporting_damage(name):
        protocol = protocol_from_document(header["protocol"])
        subset = {key: header[key] for key in ("only_images", "only_classes", "class_agnostic")}
        options = Options(protocol, threads=threads, **subset)
        dataset = _dataset(header, arrays, protocol.iou_type)
        scoring = score(apply_selection(dataset, options), protocol)
        warnings = [InputWarning(*each) for each in header["warnings"]]
        return Evaluation(scoring, warnings, options, dataset, dict(header["options"]))


def _dataset(header: Mapping[str, Any], arrays: Mapping[str, np.ndarray], iou_type: str) -> Dataset:
    images, classes = _listing(Images, header["images"]), _listing(Classes, header["classes"])
    images = images._replace(attributes=functools.partial(dict, images.attributes))
    fields: dict[str, Any] = {}
    for side, origin_field in SIDES.items():
        fields[side] = _table(arrays, side, header[side])
        origin = Origin(**header[side]["origin"])
        attributes = functools.partial(_stored_attributes, origin.attributes)
        fields[origin_field] = origin._replace(attributes=attributes)
    fields |= {name: ImageClassPairs(*arrays[name]) for name in PAIRS if name in arrays}
    for name in fields.keys() & {*SIDES, *PAIRS}:
        for numbers, listing in ((fields[name].image, images), (fields[name].label, classes)):
            require(((numbers >= 0) & (numbers < len(listing.ids))).all(), f"{name} is misnumbered")
    constants = {
        key[len("constants/") :]: arrays[key] for key in arrays if key.startswith("constants/")
    }
    return Dataset(
        images,
        classes,
        iou_type=iou_type,
        in_pixels=header["in_pixels"],
        constants=constants,
        notes=tuple(InputWarning(*each) for each in header["notes"]),
        **fields,
    )


def _listing(kind: Any, stored: Mapping[str, Any]) -> Any:
    """Rebuild `Images` or `Classes`, with their arrays made again from lists."""
    fields, count = dict(stored), len(stored["ids"])
    if fields.get("sizes") is not None:
        fields["sizes"] = np.array(fields["sizes"], float).reshape(count, 2)
    if fields["listed"] is not None:
        fields["listed"] = np.array(fields["listed"], bool).reshape(count)
    require(fields["names"] is None or len(fields["names"]) == count, "it lacks some names")
    return kind(**fields)


def _table(arrays: Mapping[str, np.ndarray], side: str, stored: Mapping[str, Any]) -> Table:
    def column(key: str) -> Any:
        return read_column(arrays, f"{side}/{key}", len(arrays[f"{side}/image"]))

    return Table(
        box_format=stored["box_format"],
        shapes={key: column(f"shapes/{key}") for key in stored["shapes"]},
        **{key: column(key) for key in ROW_COLUMNS if f"{side}/{key}" in arrays},
    )
