"""Warnings about likely mistakes in a tracker's input."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from detmap.data import Dataset, Table
from detmap.data.columns import count_keys
from detmap.geometry import PairFinder, geometry
from detmap.native import Floats
from detmap.options import Options
from detmap.pipeline import apply_selection, score
from detmap.protocols import COCO
from detmap.run import option
from detmap.tracking.pairing import in_images
from detmap.tracking.scoring import TrackedData
from detmap.utils import InputWarning

POOR_RECALL = 0.2  # below it, even MOT's files are checked for misread boxes
LEAST_COVERED = 0.6  # of one side's span of frames, by the other's
FEWEST_FRAMES = 5  # in a video, to judge its stride; four times as many for its span
SAMPLED_FRAMES, SAMPLED_BOXES = 200, 20_000
SAME_OBJECT = 0.3  # the least overlap that counts when frames are tried a step apart
LEAST_GAIN, STANDARD_ERRORS = 0.005, 3  # in the mean overlap, and by how much most boxes must gain


def find_mistakes(
    data: TrackedData, unfiltered: Dataset, recall: float, offset: int, options: Options
) -> list[InputWarning]:
    """Run the checks on the frames, and those of mAP that concern boxes, classes and images.

    The latter need the boxes matched as detections, which MOT's files are spared if they fit well.
    """
    frames = [
        _frames_by_video(data, each) for each in (data.dataset.objects, data.dataset.detections)
    ]
    shifted = [*_shifted_frames(data, offset)] or [
        *_counted_otherwise(frames[0], frames[1], offset)
    ]
    found = [*_no_objects(data), *_partly_covered(data, frames), *shifted]
    formats = {unfiltered.object_origin.format, unfiltered.detection_origin.format}
    is_plain = formats == {"mot"} and len(unfiltered.classes.ids) == 1
    if is_plain and geometry(unfiltered.iou_type).is_box and recall >= POOR_RECALL:
        return found
    from detmap.checks import find_box_warnings

    scoring = score(apply_selection(unfiltered, options), options.protocol)
    return found + find_box_warnings(unfiltered, scoring, options, is_explained=bool(found))


def _no_objects(data: TrackedData) -> Iterator[InputWarning]:
    if data.roles.all():
        source = data.dataset.object_origin.source
        yield InputWarning(
            "no-objects", f"{source} has no object that counts, so the figures mean nothing."
        )


def _frames_by_video(data: TrackedData, table: Table) -> list[np.ndarray]:
    """Give the numbers of each video's frames in which a side has boxes."""
    videos = data.videos
    used = videos.order[count_keys(table.image, len(videos.video))[videos.order] > 0]
    return np.split(
        videos.frame[used], videos.video[used].searchsorted(np.arange(1, len(videos.names)))
    )


def _partly_covered(data: TrackedData, sides: list[list[np.ndarray]]) -> Iterator[InputWarning]:
    """Warn where, in most videos, one side has only every few frames, or a part of the span."""
    remedies = (
        (
            "labels-cover-few-images",
            "labels",
            "tracks",
            f"To score only the frames that have labels, give {option('labelled_frames', True)}.",
        ),
        ("results-cover-few-images", "tracks", "labels", "Did the tracker see every frame?"),
    )
    for own, others, (code, name, other_name, remedy) in zip(
        sides, sides[::-1], remedies, strict=True
    ):
        gaps = [_gap(frames, other) for frames, other in zip(own, others, strict=True)]
        if 2 * sum(map(bool, gaps)) > len(gaps):
            at = next(at for at, gap in enumerate(gaps) if gap)
            yield InputWarning(
                code,
                f"In {data.videos.names[at]}, the {other_name} run from frame {others[at][0]} to "
                f"{others[at][-1]}, and the {name} {gaps[at]}. Every frame was scored. {remedy}",
            )
            return


def _gap(frames: np.ndarray, other: np.ndarray) -> str:
    """Say how some frames fall short of another side's, if they clearly do."""
    if min(len(frames), len(other)) < FEWEST_FRAMES:
        return ""
    stride, other_stride = (int(np.gcd.reduce(np.diff(each))) for each in (frames, other))
    if stride > other_stride and len(other) > len(frames):
        return f"are on one frame in {stride}"
    span, shared = other[-1] - other[0], min(frames[-1], other[-1]) - max(frames[0], other[0])
    is_short = span >= 4 * FEWEST_FRAMES and shared < LEAST_COVERED * span
    return f"from {frames[0]} to {frames[-1]}" if is_short else ""


def _counted_otherwise(
    labelled: list[np.ndarray], tracked: list[np.ndarray], offset: int
) -> Iterator[InputWarning]:
    """Warn if, in most videos, one side runs from frame 0 and the other ends one frame later."""
    pairs = [
        (a, b)
        for a, b in zip(labelled, tracked, strict=True)
        if min(len(a), len(b)) >= FEWEST_FRAMES
    ]
    shifts = [
        1
        if (b[0], a[0], a[-1] - b[-1]) == (0, 1, 1)
        else -1
        if a[0] == 0 < b[0] and b[-1] - a[-1] == 1
        else 0
        for a, b in pairs
    ]
    if 2 * abs(sum(shifts)) > len(shifts):
        shift = 1 if sum(shifts) > 0 else -1
        first, second = ("tracks", "labels")[::shift]
        yield InputWarning(
            "frames-look-shifted",
            f"The {first} start at frame 0, and the {second} start later and end one frame later. "
            f"If those count from 1, give {option('frame_offset', offset + shift)}.",
        )


def _shifted_frames(data: TrackedData, offset: int) -> Iterator[InputWarning]:
    """Warn if the tracks clearly fit the labels of the frame before their own, or after."""
    dataset, videos = data.dataset, data.videos
    order, images = videos.order, len(videos.order)
    has_labels = count_keys(dataset.objects.image, images)[order] > 0
    boxes = count_keys(dataset.detections.image, images)[order]
    follows = (np.diff(videos.frame[order]) == 1) & (np.diff(videos.video[order]) == 0)
    follows &= has_labels[1:] & has_labels[:-1]
    times = np.flatnonzero(follows[1:] & follows[:-1] & (boxes[1:-1] > 0)) + 1
    step = max(len(times) // SAMPLED_FRAMES, int(boxes[times].sum()) // SAMPLED_BOXES) + 1
    if len(times := times[::step]) < FEWEST_FRAMES:
        return
    tracked = in_images(dataset.detections, order[times], images)
    nearby = np.zeros(images, bool)
    nearby[order[np.add.outer(times, (-1, 0, 1))]] = True
    labels = dataset.objects.take(np.flatnonzero(nearby[dataset.objects.image]))
    fits = {
        shift: _fit(dataset, in_images(labels, order[times + shift], images), tracked, len(times))
        for shift in (-1, 0, 1)
    }
    shift = max(fits, key=lambda each: fits[each].mean())
    gains = fits[shift] - fits[0]
    votes = np.bincount(tracked.image, np.sign(gains))  # by frame, since its boxes move together
    if (
        gains.mean() > LEAST_GAIN
        and votes.mean() > STANDARD_ERRORS * votes.std() / len(votes) ** 0.5
    ):
        yield InputWarning(
            "frames-look-shifted",
            f"The tracks fit the labels of the frame {'after' if shift > 0 else 'before'} better "
            f"than those of their own: the mean overlap is {fits[shift].mean():.2f}, against "
            f"{fits[0].mean():.2f}. If one side counts from 0 and the other from 1, give "
            f"{option('frame_offset', offset + shift)}.",
        )


def _fit(dataset: Dataset, labels: Table, tracked: Table, frames: int) -> Floats:
    """Give each tracked box's best overlap with any label's box."""
    images = dataset.images._replace(ids=[*range(frames)])
    finder = PairFinder(
        replace(dataset, images=images, objects=labels, detections=tracked, iou_type="bbox"), COCO
    )
    best = np.zeros(len(tracked))
    for pairs in finder.pairs(
        finder.queue(np.arange(len(tracked)), across_classes=True), SAME_OBJECT
    ):
        np.maximum.at(best, pairs.detection, pairs.overlap)
    return best
