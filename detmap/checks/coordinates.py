"""Coordinates that may not mean what they were taken to mean."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from detmap.checks.evidence import (
    LEAST_AP_RATIO,
    OVERHANG,
    RESIZED,
    Evidence,
    Hypothesis,
    SideTable,
    Warnings,
)
from detmap.data import (
    CORNER_ORDERS,
    CROWD,
    NEGATIVE_SIZE,
    UNLABELLED,
    Dataset,
    Table,
    convert_boxes,
    in_box_format,
)
from detmap.keywords import BoxFormat, BoxLayout
from detmap.native import Flags, FloatGrid, Indices
from detmap.protocols import ANY_SIZE
from detmap.run import option
from detmap.utils import InputError, InputWarning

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
    units = option("dt_units", "thousandths")
    remedy = f"divided by 1000 with {units},"
    if evidence.dt.origin.format == "qwen":
        remedy = f"with {option('dt_format', 'qwen3')}"
    exchanged = "divided by 1000 and with x and y exchanged"
    if table.box_format == "xyxy" and not evidence.dt.origin.names_corners:
        exchanged += f" by {units} {option('dt_boxes', 'yxyx')}"
    orders = {remedy: [0, 1, 2, 3], f"{exchanged},": CORNER_ORDERS["yxyx"]}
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

TRANSPOSED = "boxes-look-transposed"
LAYOUTS: dict[BoxLayout, tuple[str, str]] = {
    "xyxy": ("boxes-look-like-corners", "corners (x1,y1,x2,y2)"),
    "cxcywh": ("boxes-look-like-centres", "centres and sizes (cx,cy,w,h)"),
    "xywh": ("boxes-look-like-sizes", "a corner and a size (x,y,w,h)"),
    "yxyx": (TRANSPOSED, "corners with y before x (y1,x1,y2,x2)"),
    "xxyy": (TRANSPOSED, "both x and then both y (x1,x2,y1,y2)"),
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
LIKELY_FRACTION = 1.5  # unclipped boxes overhang the image
NEARLY_ALL = 0.98
ENOUGH_BOXES = 10


def layouts(evidence: Evidence) -> Warnings:
    """Warn of boxes in another layout or unit than the one they were read in."""
    sides = [side for side in (evidence.dt, evidence.gt) if len(side.table)]
    if not evidence.geometry.is_box:
        if overflowing := [side for side in sides if fits_only_as_corners(evidence, side)]:
            code, claim, remedy, *_ = _in_layout(evidence, overflowing, "xyxy")
            yield InputWarning(code, f"{claim}. {BESIDE_SHAPES}; {remedy} they are read that way.")
        return
    in_fractions = [side for side in sides if looks_like_fractions(evidence, side)]
    if in_fractions:
        yield from _fractions(evidence, in_fractions, are_all_sides=len(in_fractions) == len(sides))
        return
    overflowing = [side for side in sides if fits_only_as_corners(evidence, side)]
    is_suspect = evidence.is_poor or any(_suggests_other_layout(evidence, side) for side in sides)
    hypotheses = []
    if is_suspect and len(overflowing) < 2:
        hypotheses += [*_other_layouts(evidence, sides), *_with_score_moved(evidence)]
    hypotheses += thousandths(evidence)
    if evidence.is_poor or evidence.dt.origin.is_answer:
        from detmap.checks.resizing import best_with_resizings

        best = best_with_resizings(evidence, hypotheses)
    else:
        best = evidence.best_hypothesis(hypotheses)
    if best:
        hypothesis, scoring = best
        message = f"{hypothesis.claim}; {hypothesis.remedy} {evidence.would_be(scoring)}."
        yield InputWarning(hypothesis.code, message)
    elif overflowing:
        # A weak detector, or the same mistake on both sides, leaves no better figure to point to.
        hypothesis = _in_layout(evidence, overflowing, "xyxy")
        outcome = "they are read that way"
        if len(sides) == 2:
            outcome = evidence.would_be(evidence.rescore(hypothesis.apply(evidence.unfiltered)))
        message = f"{hypothesis.claim}, since only so do they fit the images; {hypothesis.remedy}"
        yield InputWarning(hypothesis.code, f"{message} {outcome}.")
    elif len(sides) == 2 and all(has_corners_as_sizes(evidence, side) for side in sides):
        code, claim, remedy, apply, *_ = _in_layout(evidence, sides, "xyxy")
        outcome = evidence.would_be(evidence.rescore(apply(evidence.unfiltered)))
        yield InputWarning(code, f"{claim}, since w is never below x; {remedy} {outcome}.")
    else:
        yield from nearly_pixels(evidence)


def _other_layouts(evidence: Evidence, sides: Sequence[SideTable]) -> list[Hypothesis]:
    choices: list[tuple[Sequence[SideTable], BoxLayout]] = [
        ([side], layout) for side in sides for layout in LAYOUTS
    ]
    if len(sides) > 1:
        # On both sides at once, corners and centres score alike. Only the numbers tell them apart.
        with_sizes: BoxLayout = "cxcywh" if _are_centres(sides[1].table.boxes) else "xywh"
        choices += [(sides, "xyxy"), (sides, with_sizes)]
    hypotheses = [
        _in_layout(evidence, group, layout)
        for group, layout in choices
        if all(side.layout != layout for side in group)
    ]
    # Reading corners as sizes enlarges every box on both sides, which can raise a weak model's AP.
    hypotheses = [
        each
        for each in hypotheses
        if each.is_plausible or (each.mistakes == 1 and each.code != TRANSPOSED)
    ]
    return hypotheses + [_transposed_sizes(side) for side in sides[:1]]


def _boxes_of(sides: Sequence[SideTable]) -> str:
    return f"The boxes of {' and '.join(side.origin.source for side in sides)}"


def _in_layout(evidence: Evidence, sides: Sequence[SideTable], layout: BoxLayout) -> Hypothesis:
    def apply(dataset: Dataset) -> Dataset:
        for side in sides:
            dataset = _reread(side, layout, dataset, _as_written(side, dataset))
        return dataset

    def is_plausible(side: SideTable) -> bool:
        boxes = evidence.sampled_boxes(side)
        if layout in CORNER_ORDERS or side.layout in CORNER_ORDERS:
            images = evidence.sample(side.table.image)
            boxes = in_box_format(_numbers(side, boxes, images, evidence.unfiltered), layout)[0]
        return _are_corners(boxes) == (layout not in ("xywh", "cxcywh"))

    code, meaning = LAYOUTS[layout]
    remedy = "with " + " ".join(option(f"{side.prefix}_boxes", layout) for side in sides)
    if any(side.origin.names_corners for side in sides):
        remedy = "with x and y exchanged," if layout == "yxyx" else "rewritten as corners,"
    claim = f"{_boxes_of(sides)} look like {meaning}, but were read as {sides[0].layout}"
    return Hypothesis(code, claim, remedy, apply, len(sides), all(map(is_plausible, sides)))


def _scale(side: SideTable, images: Indices, dataset: Dataset) -> FloatGrid | float:
    """Give what each row's four numbers were multiplied by, to make pixels."""
    if not side.origin.in_fractions or dataset.images.sizes is None:
        return 1.0
    return np.tile(dataset.images.sizes, 2)[images]


def _numbers(side: SideTable, boxes: FloatGrid, images: Indices, dataset: Dataset) -> FloatGrid:
    """Give boxes as their source has them, in its unit and its order."""
    return in_box_format(boxes / _scale(side, images, dataset), side.layout)[0]


def _as_written(side: SideTable, dataset: Dataset) -> FloatGrid:
    table = getattr(dataset, side.field)
    return _numbers(side, table.boxes, table.image, dataset)


def _with_score_moved(evidence: Evidence) -> list[Hypothesis]:
    """Propose that the score stands at the other end of the box.

    In a text line, a score looks like a coordinate if both are fractions, or in per cent.
    """
    side, options = evidence.dt, evidence.options
    if side.origin.score_position is None or options.score_position or options.dt_units:
        return []
    is_last = side.origin.score_position == "last"  # as it was read

    def apply(layout: BoxLayout, dataset: Dataset) -> Dataset:
        numbers = np.column_stack([_as_written(side, dataset), dataset.scores])
        numbers = np.roll(numbers, -1 if is_last else 1, axis=1)
        table = replace(dataset.detections, scores=numbers[:, 4].copy())
        return _reread(side, layout, replace(dataset, detections=table), numbers[:, :4])

    code, end, place = (
        (SCORE_FIRST, "first", "before") if is_last else (SCORE_LAST, "last", "after")
    )
    return [
        Hypothesis(
            code,
            f"The lines of {side.origin.source} seem to have the score {place} the box"
            + ", and y before x" * (layout == "yxyx"),
            f"with {option('score_position', end)}{_and_option(side, layout)}",
            functools.partial(apply, layout),
        )
        for layout in LAYOUTS
    ]


def _transposed_sizes(side: SideTable) -> Hypothesis:
    def apply(dataset: Dataset) -> Dataset:
        return _reread(side, "xywh", dataset, _as_written(side, dataset)[:, CORNER_ORDERS["yxyx"]])

    remedy = f"with x and y exchanged{_and_option(side, 'xywh')}"
    return Hypothesis(TRANSPOSED, f"{_boxes_of([side])} look like y,x,h,w", remedy, apply)


def _and_option(side: SideTable, layout: BoxLayout) -> str:
    return "" if layout == side.layout else f", and {option(f'{side.prefix}_boxes', layout)},"


def _reread(side: SideTable, layout: BoxLayout, dataset: Dataset, numbers: FloatGrid) -> Dataset:
    """Take a side's numbers, in the unit of its source, in another layout."""
    table = getattr(dataset, side.field)
    boxes, box_format = in_box_format(numbers, layout)
    boxes = np.ascontiguousarray(boxes * _scale(side, table.image, dataset))
    return replace(dataset, **{side.field: replace(table, boxes=boxes, box_format=box_format)})


def _are_corners(boxes: FloatGrid) -> bool:
    return bool(((boxes[:, 2] >= boxes[:, 0]) & (boxes[:, 3] >= boxes[:, 1])).mean() >= NEARLY_ALL)


def _are_centres(boxes: FloatGrid) -> bool:
    return bool((boxes[:, :2] * OVERHANG >= boxes[:, 2:] / 2).all(axis=1).mean() >= NEARLY_ALL)


def _suggests_other_layout(evidence: Evidence, side: SideTable) -> bool:
    """Tell whether the boxes contradict their layout.

    Corners are always in order, and others seldom.
    """
    return _are_corners(evidence.sampled_boxes(side)) != (side.table.box_format == "xyxy")


def fits_only_as_corners(evidence: Evidence, side: SideTable) -> bool:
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
    return bool(0 < evidence.sampled_boxes(side).max() <= LIKELY_FRACTION)


def _fractions(evidence: Evidence, sides: Sequence[SideTable], are_all_sides: bool) -> Warnings:
    claim = f"{_boxes_of(sides)} look like fractions of the image, but were read as pixels"
    units = " ".join(option(f"{side.prefix}_units", "fractions") for side in sides)
    remedy = f"Give {units}, which multiplies x by each image's width and y by its height."
    protocol = evidence.protocol
    if are_all_sides:
        is_sized = protocol.size_ranges != ANY_SIZE or protocol.inclusive_pixels
        if is_sized and len(evidence.unfiltered.objects) >= ENOUGH_BOXES:
            harm = "overlaps" if protocol.inclusive_pixels else "the figures by size"
            yield InputWarning(FRACTIONS, f"{claim}, which spoils {harm}. {remedy}")
        return
    side, hypotheses = sides[0], []
    if (sizes := _image_sizes(evidence, side)) is not None:
        for layout in dict.fromkeys((side.layout, *LAYOUTS)):
            apply = functools.partial(_scaled, side, layout, sizes)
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


def _scaled(side: SideTable, layout: BoxLayout, sizes: FloatGrid, dataset: Dataset) -> Dataset:
    in_fractions = side._replace(origin=side.origin._replace(in_fractions=True))
    sized = replace(dataset, images=dataset.images._replace(sizes=sizes))
    return _reread(in_fractions, layout, sized, _as_written(side, dataset))


def negative_sizes(evidence: Evidence) -> Warnings:
    harm = "Such boxes match nothing" if evidence.geometry.is_box else BESIDE_SHAPES
    for side in (evidence.gt, evidence.dt):
        table = side.table
        # Every row is read: a sample could miss the few that matter.
        if not table.oddities & NEGATIVE_SIZE or side.origin.has_known_faults:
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
        near = np.flatnonzero((poses[:, :1, 0] <= LIKELY_FRACTION).all(axis=1))
        furthest = poses[near, :, :2].max(axis=(1, 2), initial=0)
        is_tiny[near] |= (furthest > 0) & (furthest <= LIKELY_FRACTION)
    return is_tiny


def coordinate_systems(evidence: Evidence) -> Warnings:
    """Warn of maps in two coordinate systems, as they state or as their numbers show."""
    sides = evidence.gt, evidence.dt
    if any(side.origin.in_pixels or not len(side.table) for side in sides):
        return
    stated = [" and ".join(sorted(side.origin.crs)) for side in sides]
    in_degrees = [(np.abs(side.table.boxes) <= (360, 90, 360, 90)).all() for side in sides]
    if (
        stated[0] != stated[1]
        if all(stated)
        else in_degrees[0] != in_degrees[1] and evidence.is_poor
    ):
        systems = [
            name or ("longitude and latitude" if is_small else "metres or pixels")
            for name, is_small in zip(stated, in_degrees, strict=True)
        ]
        yield InputWarning(
            "crs-differs",
            f"The coordinate systems differ: {sides[0].origin.source} is in {systems[0]}, and "
            f"{sides[1].origin.source} in {systems[1]}. They were scored as written. Project one "
            "to the other's crs, as with ogr2ogr -t_srs or GeoPandas' to_crs.",
        )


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
