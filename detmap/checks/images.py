"""Detections that were joined to the wrong image, or to none."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from detmap.checks.evidence import (
    LEAST_NEW_TP,
    MANY_ROWS,
    TRIAL_DETECTIONS,
    Evidence,
    Warnings,
    count_tp,
    finds_more_objects,
)
from detmap.data.tables import Dataset
from detmap.engine.scoring import Scoring, score
from detmap.io.ids import image_name
from detmap.native import Indices
from detmap.utils.exceptions import InputWarning

FEWEST_IMAGES = 4
TIGHTER_RATIO, SOUND_AP = 1.15, 0.2
FOUND_SHARE = 0.2  # of the objects in the images that a new pairing gives detections
SHORTEST_NAME = 3  # a shorter one would be part of many others


def shifted_ids(evidence: Evidence) -> Warnings:
    """Images counted from 0 on one side and from 1 on the other.

    In a video the neighbouring frame still matches well, so the sign there is an empty end.
    """
    dataset, counts = evidence.scoring.dataset, evidence.detections_per_image
    if len(counts) < FEWEST_IMAGES or not counts.any():
        return
    is_empty = (counts == 0) & (evidence.objects_per_image > 0)
    shifts = [shift for shift, end in ((-1, 0), (1, -1)) if evidence.is_poor or is_empty[end]]
    if not shifts:
        return
    # Neighbours must stay together, so the trial takes the first images rather than a sample.
    stop = max(int(counts.cumsum().searchsorted(TRIAL_DETECTIONS)), FEWEST_IMAGES)
    trial, as_written = dataset, evidence.scoring
    if stop < len(counts):
        tables = {"objects": dataset.objects, "detections": dataset.detections}
        firsts: dict = {
            side: table.take(np.flatnonzero(table.image < stop)) for side, table in tables.items()
        }
        trial = replace(dataset, **firsts)
        as_written = score(trial, evidence.protocol)
    for shift in shifts:
        image_of = np.roll(np.arange(len(counts), dtype=np.int32), -shift)
        if not _fits_better(score(_moved(trial, image_of), evidence.protocol), as_written):
            continue
        shifted = score(_moved(dataset, image_of), evidence.protocol)
        if _fits_better(shifted, evidence.scoring):
            yield InputWarning(
                "image-ids-look-shifted",
                f"The detections of {evidence.dt.origin.source} fit the image "
                f"{'before' if shift < 0 else 'after'} their own. Does one side count its images "
                f"from 0, and the other from 1? With each image id 1 "
                f"{'lower' if shift < 0 else 'higher'}, {evidence.would_be(shifted)}.",
            )
            return


def _fits_better(other: Scoring, as_written: Scoring) -> bool:
    """A neighbouring frame may match as many objects, only less tightly."""
    is_tighter = other.summary.map >= max(TIGHTER_RATIO * as_written.summary.map, SOUND_AP)
    return finds_more_objects(other, as_written) or (
        is_tighter and count_tp(other) >= MANY_ROWS / 2
    )


def _moved(dataset: Dataset, image_of: Indices) -> Dataset:
    detections = dataset.detections
    return replace(dataset, detections=replace(detections, image=image_of[detections.image]))


def respelled_names(evidence: Evidence) -> Warnings:
    """Images with only detections whose names nearly equal those of images with only objects."""
    dataset, objects = evidence.scoring.dataset, evidence.objects_per_image
    if dataset.images.listed is not None:  # an unknown image was an error
        return
    has_detections = evidence.detections_per_image > 0
    strays = np.flatnonzero(has_detections & (objects == 0))
    unseen = np.flatnonzero(~has_detections & (objects > 0))
    if not len(strays) or not len(unseen):
        return
    names = [image_name(name) for name in dataset.images.display_names()]
    pairs = dict(_alike(names, strays.tolist(), unseen.tolist()))
    pairs |= {stray: own for own, stray in _alike(names, unseen.tolist(), strays.tolist())}
    if not pairs:
        return
    image_of = np.arange(len(names), dtype=np.int32)
    image_of[list(pairs)] = list(pairs.values())
    paired = score(_moved(dataset, image_of), evidence.protocol)
    needed = max(LEAST_NEW_TP, FOUND_SHARE * objects[list(pairs.values())].sum())
    if count_tp(paired) - count_tp(evidence.scoring) >= needed:
        stray, own = next(iter(pairs.items()))
        yield InputWarning(
            "image-names-differ",
            f"{len(pairs):,} images seem to be spelled differently on the two sides, such as "
            f"{names[own]!r} in {evidence.gt.origin.source} and {names[stray]!r} in "
            f"{evidence.dt.origin.source}. Their objects count as missed and their detections as "
            f"false. With the names made alike, {evidence.would_be(paired)}.",
        )


def _alike(names: list[str], images: list[int], candidates: list[int]) -> Iterator[tuple[int, int]]:
    """Each image with the candidate whose name is part of its own, or has the same numbers."""
    by_letters = {_letters(names[each]): each for each in candidates}
    by_numbers = {_numbers(names[each]): each for each in candidates}
    for image in images:
        name, numbers = _letters(names[image]), _numbers(names[image])
        lengths = range(len(name), SHORTEST_NAME - 1, -1)
        parts = (part for length in lengths for part in (name[:length], name[-length:]))
        if numbers and numbers in by_numbers:
            yield image, by_numbers[numbers]
        elif part := next(filter(by_letters.__contains__, parts), None):
            yield image, by_letters[part]


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _numbers(name: str) -> tuple[str, ...]:
    return tuple(digits.lstrip("0") for digits in re.findall(r"\d+", name))
