"""Boxes that are in the pixels of a network's input, and not in those of the image."""

import functools
from dataclasses import replace

import numpy as np

from detmap.checks.evidence import OVERHANG, RESIZED, Evidence, Hypothesis
from detmap.data import Dataset, Table, convert_boxes
from detmap.data.columns import Ragged, group_by
from detmap.data.coordinates import QWEN_PATCH, CoordinateUnits
from detmap.engine import Scoring
from detmap.native import FloatGrid, Floats
from detmap.run import option

USUAL_SIDES = (224, 256, 300, 320, 384, 416, 448, 512, 608, 640, 768, 800, 896, 960, 1024, 1280)
SHIFTS = (0.25, -0.25)  # as shares of a box's size


def best_with_resizings(
    evidence: Evidence, others: list[Hypothesis]
) -> tuple[Hypothesis, Scoring] | None:
    """Give the best of the other hypotheses and of the usual ways to resize, if any is good."""
    best = evidence.best_hypothesis(others + (_squares(evidence) if evidence.is_poor else []))
    if best and best[0].code == RESIZED and _shift_explains(evidence, best[1].summary.map):
        best = None
    return _as_qwen(evidence, best[1] if best else evidence.scoring) or best


def _known_sizes(evidence: Evidence) -> FloatGrid | None:
    """Give the images' sizes, if all are known and the detections were read as their pixels."""
    unfiltered, sizes = evidence.unfiltered, evidence.unfiltered.images.sizes
    if sizes is None or not unfiltered.in_pixels or np.isnan(sizes).any():
        return None
    is_as_written = not evidence.dt.origin.in_fractions and evidence.options.dt_units in (
        None,
        "pixels",
    )
    return sizes if is_as_written and len(evidence.dt.table) and len(evidence.gt.table) else None


def _in_units(units: str, way: str, source: str, sizes: FloatGrid) -> Hypothesis:
    return Hypothesis(
        RESIZED,
        f"The boxes of {source} seem to be those of images {way}",
        f"mapped back to the original images with {option('dt_units', units)},",
        functools.partial(_restored, CoordinateUnits.parse(units), sizes),
    )


def _restored(units: CoordinateUnits, sizes: FloatGrid, dataset: Dataset) -> Dataset:
    return replace(dataset, detections=units.restored(dataset.detections, sizes))


# ---- Squares -------------------------------------------------------------------------------------


def _squares(evidence: Evidence) -> list[Hypothesis]:
    """Propose the usual ways to fit an image in a square, for the likeliest squares."""
    if (sizes := _known_sizes(evidence)) is None:
        return []
    # The boxes reach the square's edge, or else go as far in it as the objects do in their images.
    corners, own_sizes = _far_corners(evidence, evidence.dt.table, sizes)
    furthest = _reach(corners.max(axis=1))
    sides = [each for each in USUAL_SIDES if furthest <= each * OVERHANG]
    reach = _reach(_along_longer_side(corners, own_sizes))  # which has no padding
    corners, own_sizes = _far_corners(evidence, evidence.gt.table, sizes)
    share = _reach(_along_longer_side(corners / own_sizes, own_sizes))
    likeliest = sides[:1] + sorted(sides, key=lambda each: abs(each * share - reach))[:1]
    return [
        _in_units(units, way, evidence.dt.origin.source, sizes)
        for side in dict.fromkeys(likeliest)
        for units, way in (
            (f"{side}x{side}", f"stretched to {side} x {side}"),
            (f"longer-side:{side}", f"scaled to a longer side of {side}"),
            (f"letterbox:{side}", f"letterboxed to {side} x {side}"),
        )
    ]


def _shift_explains(evidence: Evidence, resized_map: float) -> bool:
    """Tell whether a mere shift scores as well as resizing.

    A slight scaling also helps a detector whose boxes are all off by a share of their size.
    """
    unfiltered = evidence.unfiltered
    boxes = unfiltered.detections.boxes_as("xywh")
    sizes = np.column_stack([boxes[:, 2:], np.zeros((len(boxes), 2))])
    tables = (
        replace(unfiltered.detections, boxes=boxes + shift * sizes, box_format="xywh")
        for shift in SHIFTS
    )
    return any(
        evidence.rescore(replace(unfiltered, detections=table)).summary.map >= resized_map
        for table in tables
    )


def _far_corners(evidence: Evidence, table: Table, sizes: FloatGrid) -> tuple[FloatGrid, FloatGrid]:
    """Give x2 and y2 of a sample of the boxes, and the sizes of their images."""
    corners = convert_boxes(evidence.sample(table.boxes), table.box_format, "xyxy")
    return corners[:, 2:], sizes[evidence.sample(table.image)]


def _along_longer_side(points: FloatGrid, sizes: FloatGrid) -> Floats:
    return np.where(sizes[:, 0] >= sizes[:, 1], points[:, 0], points[:, 1])


def _reach(values: Floats) -> float:
    """Find how far all but a few of the values go."""
    return float(np.sort(values)[len(values) * 99 // 100])


# ---- Qwen2.5-VL ----------------------------------------------------------------------------------

# Its `max_pixels`, in patches: the two defaults, other round numbers, and then steps of 2%.
PATCHES = [16384, 1280, *range(256, 4097, 128), *np.geomspace(64, 16384, 280).round().astype(int)]
SAMPLED_BOXES, MOST_OBJECTS = 300, 50  # in all, and of one image
SAME_OBJECT = 0.5  # the least overlap
DEVIATIONS = 3.5  # by which boxes that fit better must outnumber the others, for some 300 tries
LEAST_GAIN = 0.005  # of AP


def _as_qwen(evidence: Evidence, rival: Scoring) -> tuple[Hypothesis, Scoring] | None:
    """Propose Qwen2.5-VL's own pixels, if they score better than `rival`.

    They may differ so little that most boxes still match, so each box's overlap is compared.
    """
    if not evidence.dt.origin.is_answer or (sizes := _known_sizes(evidence)) is None:
        return None
    table = evidence.dt.table
    sample = table.take(np.arange(0, len(table), len(table) // SAMPLED_BOXES + 1))
    neighbours = _objects_beside(evidence, sample)
    own = replace(sample, image=np.arange(len(sample), dtype=np.int32), shapes={})

    def overlaps(patches: int) -> Floats:
        units = CoordinateUnits("qwen", patches * QWEN_PATCH**2)
        return _best_overlaps(units.restored(own, sizes[sample.image]), neighbours)

    patches = max(PATCHES, key=lambda each: overlaps(each).sum())
    before, after = _best_overlaps(own, neighbours), overlaps(patches)
    signs = np.sign(after - before)[np.maximum(before, after) >= SAME_OBJECT]
    if not signs.sum() > DEVIATIONS * np.sqrt(np.count_nonzero(signs)):
        return None
    units = f"qwen:{patches * QWEN_PATCH**2}"
    hypothesis = _in_units(
        units, "resized for Qwen2.5-VL, within its max_pixels", evidence.dt.origin.source, sizes
    )
    scoring = evidence.rescore(hypothesis.apply(evidence.unfiltered))
    return (hypothesis, scoring) if scoring.summary.map >= rival.summary.map + LEAST_GAIN else None


def _objects_beside(evidence: Evidence, sample: Table) -> np.ndarray:
    """Give the corners (rows, objects, 4) of the objects in each row's image, padded with NaN."""
    objects = evidence.gt.table
    rows = Ragged(*group_by(objects.image, len(evidence.unfiltered.images.ids))).take(sample.image)
    corners = objects.boxes_as("xyxy")
    found = np.full((len(sample), min(max(rows.lengths.max(), 1), MOST_OBJECTS), 4), np.nan)
    for row in range(len(sample)):
        own = rows[row][:MOST_OBJECTS]
        found[row, : len(own)] = corners[own]
    return found


def _best_overlaps(table: Table, neighbours: np.ndarray) -> Floats:
    boxes = table.boxes_as("xyxy")[:, None]
    low, high = np.maximum(boxes, neighbours)[..., :2], np.minimum(boxes, neighbours)[..., 2:]
    shared = (high - low).clip(0).prod(axis=2)
    areas = sum((each[..., 2:] - each[..., :2]).prod(axis=2) for each in (boxes, neighbours))
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.nan_to_num(shared / (areas - shared), posinf=0, neginf=0).max(axis=1)
