"""GeoJSON: a feature per object, with its class and score among its properties."""

import contextlib
import functools
import json
import math
import re
import struct
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from detmap.data import Annotations, Images, Origin, Table
from detmap.data.columns import Ragged
from detmap.data.ids import image_name
from detmap.formats import warn_of_scores
from detmap.formats.attributes import as_columns, flatten
from detmap.formats.collector import BOOLEAN_WORDS
from detmap.formats.fields import require_fields, stated_fields
from detmap.formats.folders import label_files
from detmap.formats.names import number_labels
from detmap.formats.outlines import extents
from detmap.geometry import geometry
from detmap.geometry.regions import WKB
from detmap.options import Options, Side
from detmap.parsing import is_folder, read_json
from detmap.parsing.json_records import pick
from detmap.parsing.table_columns import FLAG_ROLES, find_roles, plain
from detmap.run import option
from detmap.utils import InputError, InputWarning, first_few
from detmap.utils.progress import track

SINGLE_IMAGE, SINGLE_CLASS = "scene", "object"
LITTLE_ENDIAN, POLYGON, MULTIPOLYGON = 1, 3, 6  # codes of well-known binary
FEWEST_POINTS = 4  # of a closed ring
NEAR_ANTIMERIDIAN = 170  # degrees of longitude, either way
STATED_ROLES = {"image": "image_id", "class": "class", "score": "score", "crowd": "crowd"}
CRS_NAME = ("crs", "properties", "name")  # which GeoJSON had until 2016, and GDAL still writes
SAME_CRS = {"84": "4326", "900913": "3857"}


class _Feature(NamedTuple):
    place: str
    image: str
    label: Any  # None if it has none
    score: float
    flags: int
    polygons: list[list[np.ndarray]]  # each a shell, then its holes
    attributes: dict[str, Any]


def read(source: Any, side: Side, options: Options) -> Annotations:
    """Read GeoJSON.

    A folder has a file per image. A lone file is one scene, unless its features name images.
    """
    name, documents, notes = _documents(source, side)
    scored = geometry(options.protocol.iou_type)
    if scored.is_raster or scored.is_pose or (scored.is_box and options.protocol.inclusive_pixels):
        raise InputError(
            f"{name}: GeoJSON is not in pixels. Score it with {option('iou_type', 'polygon')}."
        )
    fields = stated_fields(options, side)
    require_fields(fields, STATED_ROLES, side, "GeoJSON")
    stated = {
        STATED_ROLES[name]: path.removeprefix("properties.") for name, (path,) in fields.items()
    }
    features, skipped, places, systems = [], [], [], set()
    properties: list[Mapping[str, Any] | None] = []
    images: dict[str, int] = {}
    for path, image, document in documents:
        listed = _features(document, path)
        systems.add(_crs(getattr(source, "crs", None) or pick([document], CRS_NAME)[0]))
        for number, feature in enumerate(listed, 1):
            places.append(f"{path}, feature {number}")
            if parsed := _read_feature(feature, places[-1], image, stated):
                features.append(parsed)
                images.setdefault(parsed.image, len(images))
            else:
                skipped.append(places[-1])
            properties.append(parsed.attributes if parsed else None)
        if not listed and image != SINGLE_IMAGE:
            images.setdefault(image, len(images))
    for key in stated.values():
        if features and not any(key in each.attributes for each in features):
            raise InputError(
                f"{option(f'{side}_fields')}: no feature of {name} has the property {key!r:.60}. "
                f"The first has {first_few(features[0].attributes, 16)}."
            )
    positions = None
    if skipped:
        message = f"{skipped[0]} has no polygon, and was left out ({len(skipped):,} in all)."
        notes += (InputWarning("skipped-shapes", message),)
        positions = np.flatnonzero([each is not None for each in properties]).astype(np.int32)
    notes += warn_of_scores([each.score for each in features], name) if side == "gt" else ()
    attributes = functools.partial(as_columns, properties)
    if not options.class_agnostic and all(each.label is None for each in features):
        notes += warn_of_unread_classes(attributes(), name, side)

    label, classes = number_labels(np.arange(len(features), dtype=np.int32), _labels(features))
    unwrapped = [_unwrapped(each.polygons) for each in features]
    shells = [
        np.vstack([rings[0] for rings in moved or each.polygons])
        for each, moved in zip(features, unwrapped, strict=True)
    ]
    blobs = [
        as_wkb(moved or each.polygons)
        for each, moved in zip(features, unwrapped, strict=True)
        if not scored.is_box
    ]
    table = Table(
        np.array([images[each.image] for each in features], np.int32),
        label,
        extents(Ragged.from_rows(shells, float)),
        "xyxy",
        scores=np.array([each.score for each in features]) if side == "dt" else None,
        flags=np.array([each.flags for each in features], np.uint8) if side == "gt" else None,
        position=positions,
        shapes={WKB: Ragged.from_rows(blobs, np.uint8)} if blobs else {},
    )
    origin = Origin(
        name,
        "geojson",
        places.__getitem__,
        attributes,
        names_corners=True,
        in_pixels=False,
        crs=frozenset(filter(None, systems)),
    )
    return Annotations(origin, Images([*images]), classes, table, notes=notes)


def _documents(
    source: Any, side: Side
) -> tuple[str, Iterator[tuple[str, str, Any]], tuple[InputWarning, ...]]:
    """Give the source's name, each document with its own name and its image, and any notes."""
    if isinstance(document := getattr(source, "__geo_interface__", source), Mapping):
        name = "the ground truth" if side == "gt" else "the detections"
        return name, iter([(name, SINGLE_IMAGE, document)]), ()
    files = label_files(source, [".geojson", ".json"])
    images = files.images if is_folder(files.source) else [SINGLE_IMAGE]
    documents = map(read_json, track(files.paths, "reading"))
    return files.source, zip(files.paths, images, documents, strict=True), files.notes


def _crs(stated: Any) -> str | None:
    """Give a coordinate system's usual name, such as EPSG:3857, however it is spelled."""
    if not stated or isinstance(stated, list | dict):
        return None
    code = re.search(r"(?i)(?:EPSG\D{1,3}(?:[\d.]+[:/])?|CRS:?)(\d+)$", text := str(stated).strip())
    return f"EPSG:{SAME_CRS.get(code[1], code[1])}" if code else text[:80]


def _features(document: Any, path: str) -> list[Any]:
    if isinstance(document, Mapping) and document.get("type") == "Feature":
        return [document]
    features = document.get("features") if isinstance(document, Mapping) else document
    if not isinstance(features, list | tuple):
        raise InputError(f'{path} is not a GeoJSON FeatureCollection, which lists "features"')
    return list(features)


def _read_feature(
    feature: Any, place: str, image: str, stated: Mapping[str, str]
) -> _Feature | None:
    if not isinstance(feature, Mapping) or "geometry" not in feature:
        raise InputError(f'{place}: a feature is an object with a "geometry"')
    if not (polygons := polygons_of(feature["geometry"], place)):
        return None
    properties = feature.get("properties") or {}
    if not isinstance(properties, Mapping):
        raise InputError(f'{place}: "properties" must be an object')
    attributes = properties_of(feature, properties)
    values = {role: attributes[key] for role, key in keys_by_role(tuple(attributes)).items()}
    values |= {role: attributes.get(key) for role, key in stated.items()}
    if image == SINGLE_IMAGE:
        image = image_name(str(values.get("image_id", values.get("file", image))))
    flags = sum(
        flag for role, flag in FLAG_ROLES.items() if _number(values.get(role) or 0, role, place) > 0
    )
    score = _number(values.get("score", math.nan), "the score", place)
    label = values.get("class", values.get("class_id"))
    return _Feature(place, image, label, score, flags, polygons, attributes)


def _number(value: Any, what: str, place: str) -> float:
    try:
        return float(BOOLEAN_WORDS.get(str(value).lower(), value))
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"{place}: {what} is {value!r:.40}, not a number") from None


def _labels(features: list[_Feature]) -> list[Any]:
    if all(each.label is None for each in features):
        return [SINGLE_CLASS] * len(features)
    for each in features:
        if not isinstance(each.label, str | int | float) or not str(each.label).strip():
            raise InputError(
                f"{each.place}: the class is missing, or is neither text nor a number. Give every "
                'feature a "class" or a "label", or none of them.'
            )
    return [each.label for each in features]


def polygons_of(stated: Any, place: str) -> list[list[np.ndarray]]:
    """Give the polygons of a geometry, or of the members of a collection."""
    polygons, pending = [], [stated]
    try:
        while pending:
            kind = (member := pending.pop()) and member["type"]
            if kind == "GeometryCollection":
                pending += member["geometries"]
            elif kind in ("Polygon", "MultiPolygon"):
                parts = [member["coordinates"]] if kind == "Polygon" else member["coordinates"]
                polygons += [[_closed(ring) for ring in rings] for rings in parts if len(rings)]
    except (KeyError, TypeError, ValueError, OverflowError):
        raise InputError(
            f"{place}: a polygon is a list of rings, each with three or more points of finite "
            f"numbers as [x, y], but the geometry is {stated!r:.80}"
        ) from None
    return polygons


def _closed(ring: Any) -> np.ndarray:
    points = np.array([(x, y) for x, y, *_ in ring], float)  # a height is left out
    if len(points) and (points[0] != points[-1]).any():
        points = np.vstack([points, points[:1]])
    if points.shape[1:] != (2,) or len(points) < FEWEST_POINTS or not np.isfinite(points).all():
        raise ValueError
    return points


def _unwrapped(polygons: list[list[np.ndarray]]) -> list[list[np.ndarray]] | None:
    """Give a shape that crosses 180° of longitude, with its western part moved on past 180°.

    GeoJSON cuts such a shape in two, and some tools just let its longitudes jump. None for others.
    """
    shells = [rings[0][:, 0] for rings in polygons]
    west, east = min(map(np.min, shells)), max(map(np.max, shells))
    if not -180 <= west < -NEAR_ANTIMERIDIAN < NEAR_ANTIMERIDIAN < east <= 180:
        return None
    if max(np.abs(rings[0][:, 1]).max() for rings in polygons) > 90:
        return None
    for shell in shells:
        is_near = (np.abs(shell) > NEAR_ANTIMERIDIAN).all() and (np.abs(shell) < 180).any()
        if shell.min() < 0 < shell.max() and not is_near:  # it really is that wide
            return None
    return [[ring + np.outer(ring[:, 0] < 0, (360, 0)) for ring in rings] for rings in polygons]


def as_wkb(polygons: list[list[np.ndarray]]) -> bytes:
    pieces = [struct.pack("<BII", LITTLE_ENDIAN, MULTIPOLYGON, len(polygons))]
    for rings in polygons:
        pieces.append(struct.pack("<BII", LITTLE_ENDIAN, POLYGON, len(rings)))
        pieces += [struct.pack("<I", len(ring)) + ring.astype("<f8").tobytes() for ring in rings]
    return b"".join(pieces)


# ---- Classes -------------------------------------------------------------------------------------
#
# Find a feature's class among its properties, which every tool names in its own way.

# QuPath has "classification", and xView "type_id" beside a "cat_id" that names the satellite image.
OTHER_CLASS_KEYS = ("classification", "typeid")
CLASS_WORDS = re.compile(r"class|type|kind|categ|label|species")
NOT_CLASSES = ("objecttype", "id")


def properties_of(feature: Mapping[str, Any], stated: Mapping[str, Any]) -> dict[str, Any]:
    """Give a feature's properties flat, with its id.

    GDAL saves a nested object as the text of its JSON.
    """
    nested = {"id": feature.get("id"), **stated}
    for key, value in stated.items():
        if isinstance(value, str) and value.startswith("{"):
            with contextlib.suppress(ValueError, RecursionError):
                nested[key] = json.loads(value)
    return flatten(nested)


@functools.lru_cache(maxsize=256)
def keys_by_role(keys: tuple[str, ...]) -> dict[str, str]:
    """Give the property that plays each of a table's roles. Outer ones come before nested ones."""
    meanings = {}
    for key in sorted(keys, key=lambda key: key.count(".")):
        owner, _, leaf = key.rpartition(".")
        # In a map, "name" is the building's or the street's own, unless it is a class's.
        meaning = owner.rpartition(".")[2] if leaf.lower() == "name" else leaf
        meanings[key] = "class_name" if plain(meaning) in OTHER_CLASS_KEYS else meaning
    roles: dict[str, str] = {}
    outer = [key for key in meanings if "." not in key and key.lower() != "name"]
    for among, names in (([*meanings], [*meanings.values()]), (outer, outer)):
        roles |= {role: among[column] for role, column in find_roles(names).items()}
    return roles


def warn_of_unread_classes(
    attributes: Mapping[str, list[Any]], source: str, side: Side
) -> tuple[InputWarning, ...]:
    """Warn of a property that may be the class, since its values recur or its name suggests it."""
    for key in sorted(attributes, key=lambda key: not CLASS_WORDS.search(key.lower())):
        values = [value for value in attributes[key] if value is not None]
        distinct = dict.fromkeys(values)
        is_text = all(isinstance(value, str) for value in distinct)
        is_likely = CLASS_WORDS.search(key.lower()) or (is_text and 1 < len(distinct) < len(values))
        if is_likely and plain(key) not in NOT_CLASSES:
            message = (
                f'{source}: no feature has a "class" or a "label", so all were scored as one '
                f"class, but the property {key!r:.60} holds {first_few(distinct)}. If that is the "
                f"class, give {option(f'{side}_fields', f'class={key:.60}')}. Otherwise "
                f"confirm with {option('class_agnostic', True)}."
            )
            return (InputWarning("class-property-not-read", message),)
    return ()
