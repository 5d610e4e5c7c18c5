"""Polygons as well-known text in a table's column, as SpaceNet and GeoPandas write them."""

import json
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from detmap.data.columns import Column, Ragged
from detmap.formats.geojson import as_wkb, polygons_of
from detmap.formats.outlines import extents
from detmap.geometry import geometry
from detmap.geometry.regions import WKB
from detmap.native import FloatGrid
from detmap.options import Options
from detmap.parsing.sheets import Sheet
from detmap.run import option
from detmap.utils import InputError, UndescribedError

START = re.compile(r"\s*(?:SRID=\d+;)?(MULTI)?POLYGON\s*(?:ZM?|M)?\s*(?=\(|EMPTY)", re.IGNORECASE)
POINT = re.compile(r"[^(),\s][^(),]*")
BRACKETS = str.maketrans("()", "[]")


def holds_wkt(sheet: Sheet, column: int) -> bool:
    try:
        cells = sheet.labels(column)[1]
    except InputError:  # they are lists
        return False
    return any(START.match(str(cell)) for cell in cells[:100])


def read_wkt(
    sheet: Sheet, column: int, source: str, options: Options
) -> tuple[FloatGrid, Mapping[str, Column]]:
    """Give the box around each row's polygons, which is NaN if it has none, and the shapes."""
    cells, scored = sheet.values(column), geometry(options.protocol.iou_type)
    if any(cells) and not holds_wkt(sheet, column):
        raise UndescribedError(f"{source} has no box, and {sheet.names[column]} is not WKT.")
    if scored.is_raster or scored.is_pose:
        raise InputError(f"{source} holds WKT. Score it with {option('iou_type', 'polygon')}.")
    rows = [_polygons(cell, sheet, row) for row, cell in enumerate(cells)]
    shells = [np.vstack([np.empty((0, 2)), *(rings[0] for rings in each)]) for each in rows]
    boxes = extents(Ragged.from_rows(shells, float))
    return boxes, {} if scored.is_box else {WKB: Ragged.from_rows([*map(as_wkb, rows)], np.uint8)}


def _polygons(cell: Any, sheet: Sheet, row: int) -> list[list[np.ndarray]]:
    """Parse one cell, by rewriting its numbers as GeoJSON's."""
    text = str(cell or "POLYGON EMPTY")
    try:
        if (start := START.match(text)) is None:
            raise ValueError
        if (body := text[start.end() :].strip()).upper() == "EMPTY":
            return []
        listed = POINT.sub(lambda point: str([*map(float, point[0].split())]), body)
        coordinates = json.loads(listed.translate(BRACKETS))
        stated = {"type": "MultiPolygon" if start[1] else "Polygon", "coordinates": coordinates}
        return polygons_of(stated, "")
    except (ValueError, RecursionError):
        raise InputError(
            f"{sheet.locate(row)}: expected POLYGON ((x y, x y, x y, ...)) or a MULTIPOLYGON, "
            f"with finite numbers, but got {text!r:.80}"
        ) from None
