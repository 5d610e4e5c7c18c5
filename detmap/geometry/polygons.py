"""Polygons with holes and several parts. shapely holds them, and `sweep` measures overlaps."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import shapely
from shapely.geometry.polygon import orient

from detmap.data import Dataset, Origin, Table
from detmap.data.columns import Column, Ragged, offsets
from detmap.geometry import regions
from detmap.geometry.base import EXTENT, Geometry
from detmap.geometry.masks.reading import read_drafts
from detmap.geometry.masks.runs import Rings, expand
from detmap.geometry.quadrilaterals import CORNERS, LARGEST_COORDINATE
from detmap.geometry.regions import REGION_AREA, WKB, Notes, ragged
from detmap.geometry.sweep import Edges, edges_of, swept_areas
from detmap.native import Flags, FloatGrid, Floats, Indices, chunk_ranges
from detmap.options import Options
from detmap.utils import InputError, InputWarning, as_array

POLYGONAL = (shapely.GeometryType.POLYGON, shapely.GeometryType.MULTIPOLYGON)
FEWEST_POINTS = 3
MAX_SELF_CROSSINGS = 1000  # the time to sweep a ring grows faster than these do
EDGE_PAIRS_AT_ONCE = 1 << 17
DECIMALS = 12  # of an overlap. Rounding errors lie below, so a true tie with a threshold is a tie.
SAME_AREA = 1e-9  # relative


def pack(shapes: Any) -> Ragged:
    """Pack shapely's geometries as a column of `WKB`."""
    return Ragged.from_rows(shapely.to_wkb(shapes, output_dimension=2), np.uint8)


def _unpack(column: Ragged, rows: np.ndarray) -> np.ndarray:
    """Unpack rows as new geometries on every call, since threads must not share them."""
    taken = column.take(rows)
    data, blobs = taken.values.tobytes(), np.empty(len(rows), object)
    blobs[:] = [data[first:stop] for first, stop in itertools.pairwise(taken.starts.tolist())]
    with np.errstate(invalid="ignore"):  # a later check reports NaN
        return shapely.from_wkb(blobs)


def _prepare(dataset: Dataset, _options: Options) -> Dataset:
    return regions.prepare_sides(dataset, _columns)


def _columns(table: Table, origin: Origin, notes: Notes) -> Mapping[str, Column]:
    shapes = _shapes(table, origin, notes)
    if len(rows := np.flatnonzero(shapely.is_missing(shapes))):
        shapes[rows] = _quads(regions.upright_boxes(table, origin, rows, notes))
    extent = np.nan_to_num(shapely.bounds(shapes))  # an empty shape has none
    return {WKB: pack(shapes), REGION_AREA: _areas(shapes), EXTENT: extent}


def _shapes(table: Table, origin: Origin, notes: Notes) -> np.ndarray:
    """Give a geometry for each row, or None where it has only a box. Its parts may overlap."""
    shapes = np.full(len(table), None, object)
    if len(rows := np.flatnonzero(ragged(table, WKB).lengths)):
        shapes[rows] = _unpack(ragged(table, WKB), rows)
        _require_valid(shapes[rows], rows, origin)

    drafts = read_drafts(table, origin)
    if len(drafts.rings.points):
        parts, owners = _parts(drafts.rings, origin)
        _note_invalid(parts, owners, origin, notes)
        rows, places = np.unique(owners, return_inverse=True)
        shapes[rows] = shapely.multipolygons(parts, indices=places)
    rows = np.flatnonzero(drafts.is_rle).astype(np.int32)
    runs = Ragged(*expand(drafts.masks.rle, rows))
    for place, row in enumerate(rows.tolist()):
        shapes[row] = _pixels(runs[place].reshape(-1, 2), drafts.masks.size[row, 0])
    return shapes


def _require_valid(shapes: np.ndarray, rows: np.ndarray, origin: Origin) -> None:
    parts, owners = shapely.get_parts(shapes, return_index=True)
    if len(invalid := np.flatnonzero(~shapely.is_valid(parts))):
        raise InputError(
            f"{origin.locate(int(rows[owners[invalid[0]]]))}: the polygon is invalid: "
            f"{shapely.is_valid_reason(parts[invalid[0]])} "
            f"({len(np.unique(owners[invalid])):,} in all). "
            "Redraw it, or repair it with shapely.make_valid."
        )
    if (is_huge := (np.abs(shapely.bounds(shapes)) > LARGEST_COORDINATE).any(axis=1)).any():
        place = origin.locate(int(rows[is_huge.argmax()]))
        raise InputError(f"{place}: a coordinate is beyond {LARGEST_COORDINATE:g}")


def _parts(rings: Rings, origin: Origin) -> tuple[np.ndarray, np.ndarray]:
    """Give a polygon for each ring that is not empty, and the row that it belongs to."""
    lengths, points = np.diff(rings.ring_starts), rings.points[: rings.ring_starts[-1]]
    owners = np.arange(len(rings.row_rings) - 1).repeat(np.diff(rings.row_rings))
    owners, lengths = owners[lengths > 0], lengths[lengths > 0]
    ring_of_point = np.arange(len(lengths)).repeat(lengths)
    is_faulty = lengths < FEWEST_POINTS
    is_faulty[ring_of_point[~(np.abs(points) <= LARGEST_COORDINATE).all(axis=1)]] = True
    if is_faulty.any():
        first = is_faulty.argmax()
        raise InputError(
            f"{origin.locate(int(owners[first]))}: a polygon needs three points or more, each "
            f"finite and within the limit of {LARGEST_COORDINATE:g}, but this one is "
            f"{points[ring_of_point == first].tolist()!s:.80}"
        )
    return shapely.polygons(shapely.linearrings(points, indices=ring_of_point)), owners


def _note_invalid(parts: np.ndarray, owners: np.ndarray, origin: Origin, notes: Notes) -> None:
    """Warn of rings that twist or enclose nothing. One that only runs along itself, as to reach
    a hole, has a clear meaning."""
    invalid = np.flatnonzero(~shapely.is_valid(parts))
    _limit_self_crossings(parts[invalid], owners[invalid], origin)
    enclosed = _areas(parts[invalid])
    is_clear = np.abs(shapely.area(parts[invalid]) - enclosed) < SAME_AREA * enclosed
    if len(invalid := invalid[~is_clear]):
        message = (
            f"{origin.locate(int(owners[invalid[0]]))}: the outline crosses or touches itself: "
            f"{shapely.is_valid_reason(parts[invalid[0]])} "
            f"({len(np.unique(owners[invalid])):,} in all). It was scored as the area that it "
            "encloses. If that is not the shape, list its points in order around it."
        )
        notes.append(InputWarning("invalid-polygon", message))


def _limit_self_crossings(parts: np.ndarray, owners: np.ndarray, origin: Origin) -> None:
    has_enough_edges = shapely.get_num_coordinates(parts) ** 2 > 2 * MAX_SELF_CROSSINGS
    for part, row in zip(parts[has_enough_edges], owners[has_enough_edges].tolist(), strict=True):
        points = shapely.get_coordinates(part)
        edges = shapely.linestrings(np.stack([points[:-1], points[1:]], axis=1))
        tree, crossings = shapely.STRtree(edges), 0
        for first, stop in chunk_ranges(len(edges), EDGE_PAIRS_AT_ONCE // len(edges) + 1):
            queried, nearby = tree.query(edges[first:stop])
            apart = nearby > first + queried + 1
            crossings += shapely.crosses(edges[first + queried[apart]], edges[nearby[apart]]).sum()
            if crossings > MAX_SELF_CROSSINGS:
                raise InputError(
                    f"{origin.locate(row)}: the outline crosses itself past the limit of "
                    f"{MAX_SELF_CROSSINGS:,} times. List its points in order around it."
                )


def _edges(shapes: np.ndarray) -> Edges:
    parts, shape_of_part = shapely.get_parts(shapes, return_index=True)
    rings, part_of_ring = shapely.get_rings(parts, return_index=True)
    points, ring_of_point = shapely.get_coordinates(rings, return_index=True)
    return edges_of(points, ring_of_point, part_of_ring, shape_of_part, len(shapes))


def _areas(shapes: np.ndarray) -> Floats:
    """Give the area of each shape, even if its rings cross or its parts overlap."""
    areas, invalid = shapely.area(shapes), np.flatnonzero(~shapely.is_valid(shapes))
    each = np.arange(len(invalid))
    areas[invalid] = swept_areas(_edges(shapes[invalid]), each, each)
    return areas


def _pixels(runs: np.ndarray, height: int) -> Any:
    """Give the squares that a run-length mask covers, given where each run starts and stops."""
    (left, right), (top, bottom) = np.divmod(runs.T, height)
    zero, wraps = np.zeros_like(left), right > left
    # A run goes down its first column, across any whole ones, and down its last.
    boxes = np.hstack(
        [
            [left, top, left + 1, np.where(wraps, height, bottom)],
            [left + 1, zero, right, zero + height],
            [right, zero, right + 1, bottom * wraps],
        ]
    )
    boxes = boxes[:, (boxes[2:] > boxes[:2]).all(axis=0)]
    return shapely.union_all(shapely.box(*boxes)) if boxes.size else shapely.Polygon()


def _measure(dataset: Dataset, dt_rows: Indices, gt_rows: Indices, by_area: Flags) -> Floats:
    def shapes_of(table: Table, rows: np.ndarray) -> np.ndarray:
        return _unpack(ragged(table, WKB), rows)

    return swept_overlaps(shapes_of, dataset, dt_rows, gt_rows, by_area)


def swept_overlaps(
    shapes_of: Callable[[Table, np.ndarray], np.ndarray],
    dataset: Dataset,
    dt_rows: Indices,
    gt_rows: Indices,
    by_area: Flags,
) -> Floats:
    """Measure pairs as `Geometry.measure` does. `shapes_of` gives some rows' geometries."""
    (dt, dt_places), (gt, gt_places) = (
        np.unique(rows, return_inverse=True) for rows in (dt_rows, gt_rows)
    )
    shapes = np.concatenate([shapes_of(dataset.detections, dt), shapes_of(dataset.objects, gt)])
    shared = swept_areas(_edges(shapes), dt_places, len(dt) + gt_places)
    return regions.overlaps(shared, dataset, dt_rows, gt_rows, by_area).round(DECIMALS)


def _ceiling(dataset: Dataset, dt_rows: Indices, gt_rows: Indices, by_area: Flags) -> Floats:
    """Give the overlap if the smaller of each pair lay inside the larger."""
    everything = np.full(len(gt_rows), np.inf)
    return regions.overlaps(everything, dataset, dt_rows, gt_rows, by_area) + 10.0**-DECIMALS


def oriented_parts(blob: bytes) -> list[list[np.ndarray]]:
    """Give the rings of each part of a shape. Its holes run the other way round than its shell."""
    parts = (part for part in shapely.get_parts(shapely.from_wkb(blob)) if not part.is_empty)
    rings = (shapely.get_rings(orient(part)) for part in parts)
    return [[shapely.get_coordinates(ring)[:-1] for ring in each] for each in rings]


def _outlines(table: Table, row: int) -> list[np.ndarray]:
    return [ring for part in oriented_parts(ragged(table, WKB)[row].tobytes()) for ring in part]


def _from_arrays(record: Mapping[str, Any], place: str) -> Mapping[str, Column]:
    count, given = len(record["labels"]), record.get("polygons")
    if given is None and (count == 0 or "boxes" in record):
        given = [None] * count
    if given is None or not hasattr(given, "__len__") or len(given) != count:
        raise InputError(
            f'{place}: expected "polygons" with one entry for each of the {count} labels: '
            "a (points, 2) array, or a shapely Polygon or MultiPolygon"
        )
    blobs, rings = [b""] * count, [np.empty((0, 2))] * count
    for row, polygon in enumerate(given):
        what = f"{place}, polygon {row}"
        if isinstance(polygon, shapely.Geometry):
            if shapely.get_type_id(polygon) not in POLYGONAL:
                raise InputError(f"{what}: expected a (Multi)Polygon, got {polygon.geom_type}")
            blobs[row] = shapely.to_wkb(polygon, output_dimension=2)
        elif polygon is not None:
            points = as_array(polygon, what)
            if points.shape[1:] not in ((), (2,), (1, 2)) or points.size % 2 or not points.size:
                raise InputError(f"{what}: expected shape (points, 2), got {points.shape}")
            rings[row] = points.reshape(-1, 2)
    outlines = Ragged(np.vstack([np.empty((0, 2)), *rings]), offsets([*map(len, rings)]))
    return {WKB: Ragged.from_rows(blobs, np.uint8), "outline": outlines}


GEOMETRY = Geometry(
    prepare=_prepare,
    outlines=_outlines,
    measure=_measure,
    coco_keys=("segmentation",),
    from_arrays=_from_arrays,
    ceiling=_ceiling,
)


# The rest handles the rotated boxes that their kernels cannot: those that are not convex.


def _quads(corners: FloatGrid) -> np.ndarray:
    return shapely.polygons(corners.reshape(-1, CORNERS, 2))


def quad_areas(corners: FloatGrid, rows: np.ndarray, origin: Origin, notes: Notes) -> Floats:
    """Give the areas of some quadrilaterals, with a note if any crosses itself."""
    quads = _quads(corners[rows])
    _note_invalid(quads, rows, origin, notes)
    return _areas(quads)


def quads_of(table: Table, rows: np.ndarray) -> np.ndarray:
    return _quads(np.asarray(table.shapes["corners"])[rows])


def enclosing_quads(table: Table, origin: Origin) -> FloatGrid:
    """Give each row's own four corners if it has four, and otherwise its smallest rectangle's."""

    def has_four_corners(shapes: np.ndarray) -> Flags:
        return shapely.get_num_coordinates(shapes) == CORNERS + 1

    shapes = _shapes(table, origin, [])
    shapes = np.where(has_four_corners(shapes), shapes, shapely.minimum_rotated_rectangle(shapes))
    corners, has_area = np.zeros((len(table), 2 * CORNERS)), has_four_corners(shapes)
    closed = shapely.get_coordinates(shapes[has_area]).reshape(-1, 2 * (CORNERS + 1))
    corners[has_area] = closed[:, : 2 * CORNERS]
    return corners
