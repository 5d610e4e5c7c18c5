"""Masks and poses that can match nothing, and records in another unit than the rest."""

from collections.abc import Callable
from typing import Any

import numpy as np

from detmap.checks.boxes import FRACTIONS, LARGEST_FRACTION, TO_PIXELS, looks_like_fractions
from detmap.checks.evidence import Evidence, SideTable, Warnings
from detmap.data.tables import CROWD, UNLABELLED, Table
from detmap.native import Flags, FloatGrid
from detmap.utils.exceptions import InputWarning

EMPTY_MASKS = "empty-masks"
FEWEST_STRAYS, STRAY_SHARE = 3, 0.01
LARGE_BOX = 100  # square pixels


def stray_fractions(evidence: Evidence) -> Warnings:
    """Fractions in only some records, as after a merge, or in shapes other than boxes."""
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
            yield InputWarning(
                FRACTIONS,
                f"{_first_of(side, _in_fractions(side.table, side.table.boxes))} look like fractions of the image, "
                f"but were read as pixels. {TO_PIXELS}",
            )


def _in_fractions(
    table: Table, boxes: FloatGrid, rows: Callable[[Any], np.ndarray] = np.asarray
) -> Flags:
    """A box that was clipped to the image's corner is as small, but has zeros."""
    is_tiny = np.asarray(((boxes > 0) & (boxes < 1)).all(axis=1))
    if "keypoints" in table.shapes:
        poses = rows(table.shapes["keypoints"])
        near = np.flatnonzero((poses[:, :1, 0] <= LARGEST_FRACTION).all(axis=1))
        furthest = poses[near, :, :2].max(axis=(1, 2), initial=0)
        is_tiny[near] |= (furthest > 0) & (furthest <= LARGEST_FRACTION)
    return is_tiny


def empty_masks(evidence: Evidence) -> Warnings:
    """A model's masks are empty now and then, and so are those of labels a pixel wide."""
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
