"""Coordinates that may not mean what they were taken to mean."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from detmap.checks.evidence import LEAST_AP_RATIO, Evidence, Hypothesis, SideTable, Warnings
from detmap.data import CROWD, NEGATIVE_SIZE, UNLABELLED, Dataset, Table, convert_boxes
from detmap.keywords import BoxFormat
from detmap.native import Flags, FloatGrid, Floats
from detmap.protocols import ANY_SIZE
from detmap.run import option
from detmap.utils import InputError, InputWarning

# ---- The pixels of the network's input -----------------------------------------------------------

RESIZED = "boxes-look-resized"
USUAL_SIDES = (224, 256, 300, 320, 384, 416, 448, 512, 608, 640, 768, 800, 896, 960, 1024, 1280)
OVERHANG = 1.05
SHIFTS = (0.25, -0.25)  # as shares of a box's size


def resizings(evidence: Evidence) -> list[Hypothesis]:
    """Propose the usual ways to fit an image in a square, for the likeliest squares."""
    unfiltered, table, origin = evidence.unfiltered, evidence.dt.table, evidence.dt.origin
    sizes = unfiltered.images.sizes
    if sizes is None or not unfiltered.in_pixels or np.isnan(sizes).any():
        return []
    if not len(table) or not len(unfiltered.objects):
        return []
    # The boxes reach the square's edge, or else go as far in it as the objects do in their images.
    reach = _reach(evidence, table, np.ones(len(sizes)))
    share = _reach(evidence, unfiltered.objects, sizes.max(axis=1))
    sides = [each for each in USUAL_SIDES if reach <= each * OVERHANG]
    likeliest = sides[:1] + sorted(sides, key=lambda each: abs(each * share - reach))[:1]
    hypotheses = []
    for side in dict.fromkeys(likeliest):
        uniform, unpadded = side / sizes.max(axis=1, keepdims=True), np.zeros_like(sizes)
        ways = {
            f"stretched to {side} x {side}": (side / sizes, unpadded),
            f"scaled to a longer side of {side}": (uniform, unpadded),
            f"letterboxed to {side} x {side}": (uniform, (side - sizes * uniform) / 2),
        }
        hypotheses += [
            Hypothesis(
                RESIZED,
                f"The boxes of {origin.source} seem to be those of images {way}",
                "mapped back to the original images,",
                functools.partial(_restored, np.broadcast_to(scale, sizes.shape), padding),
            )
            for way, (scale, padding) in ways.items()
        ]
    return hypotheses


def shift_explains(evidence: Evidence, resized_map: float) -> bool:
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


def _reach(evidence: Evidence, table: Table, units: Floats) -> float:
    """Find how far right or down all but a few boxes go, in each image's unit."""
    corners = convert_boxes(evidence.sample(table.boxes), table.box_format, "xyxy")
    furthest = corners[:, 2:].max(axis=1) / units[evidence.sample(table.image)]
    return float(np.sort(furthest)[len(furthest) * 99 // 100])


def _restored(scale: FloatGrid, padding: FloatGrid, dataset: Dataset) -> Dataset:
    table = dataset.detections
    scale, padding = (np.tile(each, 2)[table.image] for each in (scale, padding))
    boxes = (table.boxes_as("xyxy") - padding) / scale
    return replace(dataset, detections=replace(table, boxes=boxes, box_format="xyxy"))


# ---- Thousandths, and corners that both sides give as sizes --------------------------------------

THOUSANDTHS = "boxes-look-like-thousandths"
FULL_SIDE = 1000
NEAR_FULL_SIDE = 800
FAR_SHARE = 0.005  # of the boxes; fewer are strays that overhang a smaller image
NEAR_SIZE = 0.1
LEAST_GAIN = 0.05
FEWEST_BOXES = 15
NEAR_ONE = 0.6


def thousandths(evidence: Evidence) -> list[Hypothesis]:
    """Propose that boxes run from 0 to 1000, perhaps y first, as language models write them."""
    sizes, table = evidence.unfiltered.images.sizes, evidence.dt.table
    if sizes is None or not evidence.unfiltered.in_pixels or not len(table):
        return []
    boxes = evidence.sampled_boxes(evidence.dt)
    reaches_far = np.count_nonzero(boxes >= NEAR_FULL_SIDE) >= FAR_SHARE * len(boxes)
    if not (reaches_far or evidence.is_poor) or boxes.max() > FULL_SIDE:
        return []
    if np.isnan(sizes).any(axis=1)[table.image].any():
        return []
    claim = f"The boxes of {evidence.dt.origin.source} seem to run from 0 to 1000 on both axes"
    remedy = "divided by 1000,"
    if evidence.dt.origin.format == "qwen":
        remedy = f"with {option('dt_format', 'qwen3')}"
    orders = {remedy: [0, 1, 2, 3], "divided by 1000 and with x and y exchanged,": [1, 0, 3, 2]}
    return [
        Hypothesis(THOUSANDTHS, claim, how, functools.partial(_in_pixels, sizes, order))
        for how, order in orders.items()
    ]


def nearly_pixels(evidence: Evidence) -> Warnings:
    """Warn of thousandths in images of about 1000 pixels, where they still match loosely."""
    sizes = evidence.unfiltered.images.sizes
    if sizes is None or not evidence.geometry.is_box or len(evidence.gt.table) < FEWEST_BOXES:
        return
    is_near = np.abs(evidence.sample(sizes) / FULL_SIDE - 1) < NEAR_SIZE
    if 2 * np.count_nonzero(is_near[:, 0] & is_near[:, 1]) <= len(is_near):
        return
    for hypothesis in thousandths(evidence)[:1]:
        scoring = evidence.rescore(hypothesis.apply(evidence.unfiltered))
        before = evidence.scoring.summary.map
        if scoring.summary.map >= max(before * LEAST_AP_RATIO, before + LEAST_GAIN):
            message = f"{hypothesis.claim}; {hypothesis.remedy} {evidence.would_be(scoring)}."
            yield InputWarning(THOUSANDTHS, message)


def _in_pixels(sizes: FloatGrid, order: list[int], dataset: Dataset) -> Dataset:
    table = dataset.detections
    boxes = table.boxes.take(order, axis=1) * np.tile(sizes, 2)[table.image] / FULL_SIDE
    return replace(dataset, detections=replace(table, boxes=boxes))


def has_corners_as_sizes(evidence: Evidence, side: SideTable) -> bool:
    """Tell whether sizes are really corners: x / w and y / h often come near 1, but never pass it.

    It is for images of unknown size.

    Large objects also have w above x, but those ratios thin out well before 1.
    """
    boxes = evidence.sampled_boxes(side)
    if side.table.box_format != "xywh" or len(boxes) < FEWEST_BOXES:
        return False
    corners, sizes = boxes[:, :2], boxes[:, 2:]
    is_ordered = (corners <= sizes).all(axis=1).mean() >= 0.99
    return bool(is_ordered and ((corners > NEAR_ONE * sizes).mean(axis=0) >= 0.25).all())


# ---- The layout of a box's four numbers ----------------------------------------------------------

LAYOUTS: dict[BoxFormat, tuple[str, str]] = {
    "xyxy": ("boxes-look-like-corners", "corners (x1,y1,x2,y2)"),
    "cxcywh": ("boxes-look-like-centres", "centres and sizes (cx,cy,w,h)"),
    "xywh": ("boxes-look-like-sizes", "a corner and a size (x,y,w,h)"),
}
FRACTIONS = "boxes-look-like-fractions"
TO_PIXELS = "Multiply x by each image's width and y by its height."
SCORE_FIRST, SCORE_LAST = "score-looks-first", "score-looks-last"
LAYOUT_CODES = (
    *(code for code, _ in LAYOUTS.values()),
    SCORE_FIRST,
    SCORE_LAST,
    RESIZED,
    THOUSANDTHS,
)
BESIDE_SHAPES = "Beside masks and keypoints, boxes decide the size ranges and what is ignored"
LARGEST_FRACTION = 1.5  # unclipped boxes overhang the image
NEARLY_ALL = 0.98
ENOUGH_BOXES = 10


def layouts(evidence: Evidence) -> Warnings:
    """Warn of boxes in another layout or unit than the one they were read in."""
    sides = [side for side in (evidence.dt, evidence.gt) if len(side.table)]
    if not evidence.geometry.is_box:
        if overflowing := [side for side in sides if _fits_only_as_corners(evidence, side)]:
            code, claim, remedy, *_ = _in_layout(overflowing, "xyxy")
            yield InputWarning(code, f"{claim}. {BESIDE_SHAPES}; {remedy} they are read that way.")
        return
    in_fractions = [side for side in sides if looks_like_fractions(evidence, side)]
    if in_fractions:
        yield from _fractions(evidence, in_fractions, are_all_sides=len(in_fractions) == len(sides))
        return
    overflowing = [side for side in sides if _fits_only_as_corners(evidence, side)]
    is_suspect = evidence.is_poor or any(_suggests_other_layout(evidence, side) for side in sides)
    is_worth_testing = is_suspect and len(overflowing) < 2
    hypotheses = [*_other_layouts(sides), *_with_score_moved(evidence)] if is_worth_testing else []
    hypotheses += resizings(evidence) if evidence.is_poor else []
    best = evidence.best_hypothesis(hypotheses + thousandths(evidence))
    if best and not (best[0].code == RESIZED and shift_explains(evidence, best[1].summary.map)):
        hypothesis, scoring = best
        message = f"{hypothesis.claim}; {hypothesis.remedy} {evidence.would_be(scoring)}."
        yield InputWarning(hypothesis.code, message)
    elif overflowing:
        # A weak detector, or the same mistake on both sides, leaves no better figure to point to.
        hypothesis = _in_layout(overflowing, "xyxy")
        outcome = "they are read that way"
        if len(sides) == 2:
            outcome = evidence.would_be(evidence.rescore(hypothesis.apply(evidence.unfiltered)))
        message = f"{hypothesis.claim}, since only so do they fit the images; {hypothesis.remedy}"
        yield InputWarning(hypothesis.code, f"{message} {outcome}.")
    elif len(sides) == 2 and all(has_corners_as_sizes(evidence, side) for side in sides):
        code, claim, remedy, apply, *_ = _in_layout(sides, "xyxy")
        outcome = evidence.would_be(evidence.rescore(apply(evidence.unfiltered)))
        yield InputWarning(code, f"{claim}, since w is never below x; {remedy} {outcome}.")
    else:
        yield from nearly_pixels(evidence)


def _other_layouts(sides: Sequence[SideTable]) -> list[Hypothesis]:
    choices: list[tuple[Sequence[SideTable], BoxFormat]] = [
        ([side], layout) for side in sides for layout in LAYOUTS
    ]
    if len(sides) > 1:
        # On both sides at once, corners and centres score alike. Only the numbers tell them apart.
        with_sizes: BoxFormat = "cxcywh" if _are_centres(sides[1].table.boxes) else "xywh"
        choices += [(sides, "xyxy"), (sides, with_sizes)]
    hypotheses = [
        _in_layout(group, layout)
        for group, layout in choices
        if all(side.table.box_format != layout for side in group)
    ]
    # Reading corners as sizes enlarges every box on both sides, which can raise a weak model's AP.
    hypotheses = [each for each in hypotheses if each.is_plausible or each.mistakes == 1]
    return hypotheses + [_transposed(sides[0], layout) for layout in ("xyxy", "xywh") if sides]


def _boxes_of(sides: Sequence[SideTable]) -> str:
    return f"The boxes of {' and '.join(side.origin.source for side in sides)}"


def _in_layout(sides: Sequence[SideTable], layout: BoxFormat) -> Hypothesis:
    def apply(dataset: Dataset) -> Dataset:
        for side in sides:
            dataset = _reread(side.field, layout, dataset, getattr(dataset, side.field).boxes)
        return dataset

    code, meaning = LAYOUTS[layout]
    remedy = "with " + " ".join(option(f"{side.prefix}_boxes", layout) for side in sides)
    if any(side.origin.names_corners for side in sides):
        remedy = "rewritten as corners,"
    claim = f"{_boxes_of(sides)} look like {meaning}, but were read as {sides[0].table.box_format}"
    is_plausible = all(_are_corners(side.table.boxes) == (layout == "xyxy") for side in sides)
    return Hypothesis(code, claim, remedy, apply, len(sides), is_plausible)


def _with_score_moved(evidence: Evidence) -> list[Hypothesis]:
    """Propose that the score stands at the other end of the box.

    In a text line, a score looks like a coordinate if both are fractions, or in per cent.
    """
    side, sizes = evidence.dt, evidence.unfiltered.images.sizes
    if side.origin.score_position is None or evidence.options.score_position:
        return []
    is_last = side.origin.score_position == "last"  # as it was read
    if not is_last:
        sizes = np.ones((len(evidence.unfiltered.images.ids), 2))
    if sizes is None or np.isnan(sizes[side.table.image]).any():
        return []

    def apply(layout: BoxFormat, dataset: Dataset) -> Dataset:
        table = dataset.detections
        scale = np.tile(sizes, 2)[table.image]
        numbers = np.column_stack([table.boxes / scale, dataset.scores])
        numbers = np.roll(numbers, -1 if is_last else 1, axis=1)
        table = replace(table, boxes=numbers[:, :4] * scale, scores=numbers[:, 4].copy())
        return replace(dataset, detections=replace(table, box_format=layout))

    code, end, place = (
        (SCORE_FIRST, "first", "before") if is_last else (SCORE_LAST, "last", "after")
    )
    return [
        Hypothesis(
            code,
            f"The lines of {side.origin.source} seem to have the score {place} the box",
            f"with {option('score_position', end)}{_and_option(side, layout)}",
            functools.partial(apply, layout),
        )
        for layout in LAYOUTS
    ]


def _transposed(side: SideTable, layout: BoxFormat) -> Hypothesis:
    def apply(dataset: Dataset) -> Dataset:
        boxes = getattr(dataset, side.field).boxes
        return _reread(side.field, layout, dataset, boxes.take([1, 0, 3, 2], axis=1))

    order = "y1,x1,y2,x2" if layout == "xyxy" else "y,x,h,w"
    remedy = f"with x and y exchanged{_and_option(side, layout)}"
    return Hypothesis(
        "boxes-look-transposed", f"{_boxes_of([side])} look like {order}", remedy, apply
    )


def _and_option(side: SideTable, layout: BoxFormat) -> str:
    return (
        ""
        if layout == side.table.box_format
        else f", and {option(f'{side.prefix}_boxes', layout)},"
    )


def _reread(field: str, layout: BoxFormat, dataset: Dataset, boxes: FloatGrid) -> Dataset:
    table = replace(getattr(dataset, field), boxes=boxes, box_format=layout)
    return replace(dataset, **{field: table})


def _are_corners(boxes: FloatGrid) -> bool:
    return bool(((boxes[:, 2] >= boxes[:, 0]) & (boxes[:, 3] >= boxes[:, 1])).mean() >= NEARLY_ALL)


def _are_centres(boxes: FloatGrid) -> bool:
    return bool((boxes[:, :2] * OVERHANG >= boxes[:, 2:] / 2).all(axis=1).mean() >= NEARLY_ALL)


def _suggests_other_layout(evidence: Evidence, side: SideTable) -> bool:
    """Tell whether the boxes contradict their layout.

    Corners are always in order, and others seldom.
    """
    return _are_corners(evidence.sampled_boxes(side)) != (side.table.box_format == "xyxy")


def _fits_only_as_corners(evidence: Evidence, side: SideTable) -> bool:
    table, sizes = side.table, evidence.unfiltered.images.sizes
    boxes = evidence.sampled_boxes(side)
    if table.box_format == "xyxy" or sizes is None or len(boxes) < ENOUGH_BOXES:
        return False
    if not evidence.unfiltered.in_pixels or not _are_corners(boxes):
        return False
    limits = sizes[evidence.sample(table.image)] * OVERHANG
    far_corners = convert_boxes(boxes, table.box_format, "xyxy")[:, 2:]
    fit = (boxes[:, 2:] <= limits).all(axis=1).mean()
    return bool(fit >= NEARLY_ALL and (far_corners > limits).any(axis=1).mean() >= 1 / 3)


def looks_like_fractions(evidence: Evidence, side: SideTable) -> bool:
    if not evidence.unfiltered.in_pixels:
        return False
    return bool(0 < evidence.sampled_boxes(side).max() <= LARGEST_FRACTION)


def _fractions(evidence: Evidence, sides: Sequence[SideTable], are_all_sides: bool) -> Warnings:
    claim = f"{_boxes_of(sides)} look like fractions of the image, but were read as pixels"
    remedy = TO_PIXELS
    protocol = evidence.protocol
    if are_all_sides:
        is_sized = protocol.size_ranges != ANY_SIZE or protocol.inclusive_pixels
        if is_sized and len(evidence.unfiltered.objects) >= ENOUGH_BOXES:
            harm = "overlaps" if protocol.inclusive_pixels else "the figures by size"
            yield InputWarning(FRACTIONS, f"{claim}, which spoils {harm}. {remedy}")
        return
    side, hypotheses = sides[0], []
    if (sizes := _image_sizes(evidence, side)) is not None:
        for layout in dict.fromkeys((side.table.box_format, *LAYOUTS)):
            apply = functools.partial(_scaled, side.field, layout, sizes)
            how = f"In pixels{_and_option(side, layout) or ','}"
            hypotheses.append(Hypothesis(FRACTIONS, claim, how, apply))
    if best := evidence.best_hypothesis(hypotheses):
        remedy += f" {best[0].remedy} {evidence.would_be(best[1])}."
    yield InputWarning(FRACTIONS, f"{claim}. {remedy}")


def _image_sizes(evidence: Evidence, side: SideTable) -> FloatGrid | None:
    """Give the sizes that scaling one side would use, if all are to be had."""
    from detmap.joining.coordinates import in_pixels

    is_gt = side is evidence.gt
    try:
        return in_pixels(evidence.unfiltered, is_gt, not is_gt, evidence.options).images.sizes
    except InputError:
        return None


def _scaled(field: str, layout: BoxFormat, sizes: FloatGrid, dataset: Dataset) -> Dataset:
    table = getattr(dataset, field)
    return _reread(field, layout, dataset, table.boxes * np.tile(sizes, 2)[table.image])


def negative_sizes(evidence: Evidence) -> Warnings:
    harm = "Such boxes match nothing" if evidence.geometry.is_box else BESIDE_SHAPES
    for side in (evidence.gt, evidence.dt):
        table = side.table
        # Every row is read: a sample could miss the few that matter.
        if not table.oddities & NEGATIVE_SIZE:
            continue
        rows = np.flatnonzero(_is_negative(table.boxes, table.box_format))
        remedy = "Put each box's left and top edges first"
        if table.box_format == "xyxy" and not side.origin.names_corners:
            remedy += (
                f", or give {option(f'{side.prefix}_boxes', 'xywh')} if the last two numbers are "
                "sizes"
            )
        yield InputWarning(
            "negative-box-size",
            f"{side.locate(rows[0])}: the box {table.boxes[rows[0]].tolist()}, read as "
            f"{table.box_format}, has a negative width or height ({len(rows):,} of "
            f"{len(table):,} do). {harm}. {remedy}.",
        )


def _is_negative(boxes: FloatGrid, layout: BoxFormat) -> np.ndarray:
    left, top = (boxes[:, 0], boxes[:, 1]) if layout == "xyxy" else (0, 0)
    return (boxes[:, 2] < left) | (boxes[:, 3] < top)


def outside_images(evidence: Evidence) -> Warnings:
    sizes = evidence.unfiltered.images.sizes
    if sizes is None or not evidence.unfiltered.in_pixels or not evidence.geometry.is_box:
        return
    for side in (evidence.gt, evidence.dt):
        corners, limits = side.table.boxes_as("xyxy"), sizes[side.table.image]
        rows = np.flatnonzero(((corners[:, :2] > limits) | (corners[:, 2:] < 0)).any(axis=1))
        if len(rows):
            width, height = limits[rows[0]]
            yield InputWarning(
                "boxes-outside-image",
                f"{side.locate(rows[0])}: the box lies wholly outside its {width:g} x "
                f"{height:g} image ({len(rows):,} of {len(corners):,} do). If the images were "
                "resized or rotated, bring the boxes back to the listed sizes.",
            )


# ---- Masks, poses, and records in another unit than the rest -------------------------------------

EMPTY_MASKS = "empty-masks"
FEWEST_STRAYS, STRAY_SHARE = 3, 0.01
LARGE_BOX = 100  # square pixels


def stray_fractions(evidence: Evidence) -> Warnings:
    """Warn of fractions in only some records, as after a merge, or in shapes other than boxes."""
    unfiltered = evidence.unfiltered
    sides = [side for side in (evidence.gt, evidence.dt) if len(side.table)]
    in_fractions = [looks_like_fractions(evidence, side) for side in sides]
    is_reported = any(in_fractions) if evidence.geometry.is_box else all(in_fractions)
    # `boxes.layouts` reports a whole side in fractions.
    if not unfiltered.in_pixels or (is_reported and not evidence.geometry.is_pose):
        return
    for side in sides:
        sample = _in_fractions(side.table, evidence.sampled_boxes(side), evidence.sample)
        if np.count_nonzero(sample) >= max(FEWEST_STRAYS, STRAY_SHARE * len(sample)):
            strays = _first_of(side, _in_fractions(side.table, side.table.boxes))
            yield InputWarning(
                FRACTIONS,
                f"{strays} look like fractions of the image, but were read as pixels. {TO_PIXELS}",
            )


def _in_fractions(
    table: Table, boxes: FloatGrid, rows: Callable[[Any], np.ndarray] = np.asarray
) -> Flags:
    """Flag the boxes and poses that look like fractions.

    A box that was clipped to the image's corner is as small, but has zeros.
    """
    is_tiny = np.asarray(((boxes > 0) & (boxes < 1)).all(axis=1))
    if "keypoints" in table.shapes:
        poses = rows(table.shapes["keypoints"])
        near = np.flatnonzero((poses[:, :1, 0] <= LARGEST_FRACTION).all(axis=1))
        furthest = poses[near, :, :2].max(axis=(1, 2), initial=0)
        is_tiny[near] |= (furthest > 0) & (furthest <= LARGEST_FRACTION)
    return is_tiny


def empty_masks(evidence: Evidence) -> Warnings:
    """Warn of masks that are empty by mistake.

    A model's are empty now and then, and so are those of labels a pixel wide.
    """
    if not evidence.geometry.is_raster:
        return
    for side in (evidence.gt, evidence.dt):
        is_empty = np.asarray(side.table.shapes["pixels"]) <= 1
        if 2 * np.count_nonzero(is_empty) <= len(is_empty):
            if side is evidence.dt:
                continue
            is_empty &= side.table.boxes_as("xywh")[:, 2:].prod(axis=1) >= LARGE_BOX
        if is_empty.any():
            yield InputWarning(
                EMPTY_MASKS,
                f"{_first_of(side, is_empty)} have a mask of one pixel at most. A polygon needs "
                "three or more points, in pixels rather than fractions of the image.",
            )


def keypoint_counts(evidence: Evidence) -> Warnings:
    if not evidence.geometry.is_pose:
        return
    table = evidence.gt.table
    differs = table.flagged(UNLABELLED) != (np.asarray(table.shapes["labelled"]) == 0)
    if (differs := differs & ~table.flagged(CROWD)).any():
        yield InputWarning(
            "keypoint-counts-differ",
            f'{_first_of(evidence.gt, differs)} have a "num_keypoints" of 0 with labelled '
            "points, or above 0 with none. An object is ignored if it is 0. Correct it, or leave "
            "it out.",
        )


def _first_of(side: SideTable, flags: Flags) -> str:
    place = side.locate(flags.argmax())
    return f"{place}: {np.count_nonzero(flags):,} of the {len(flags):,} {side.field}"
