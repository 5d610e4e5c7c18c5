"""Which video each image is a frame of, and in what order the frames stand."""

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from detmap.analysis.units.names import DIGITS, LONGEST_NAME, ROBOFLOW, natural_key
from detmap.data import Annotations, Dataset, Id
from detmap.data.ids import folder_of, image_name
from detmap.formats import NO_CLASS
from detmap.formats.arrays import SHAPE_KEYS, file_names, is_result_object, items_of
from detmap.formats.attributes import find_attribute, stated_videos
from detmap.native import Flags, Indices, Ints
from detmap.utils import InputError, first_few

ONLY_VIDEO = "video"  # the name of one that has none
FRAME_FIELDS = ("frameid", "frameindex", "frameidx", "framenumber", "frame")
LAST_NUMBER = re.compile(r"(.*[^0-9]|)([0-9]{1,18})([^0-9/]*)", re.DOTALL)
# A name that ends in a time of day, or in seconds with a fraction. Its last number starts again.
TIME = re.compile(r"((?<!\d)\d\d[-_:.]\d\d[-_:.]\d\d|(?<!\d)\d{8}[-_T]\d{6}|\d{9})([-_.]\d+)?\Z")
FRAME_WORD = re.compile(r"[-_. ]*(frame|img|image)?[-_. /]*\Z", re.IGNORECASE)


class Videos(NamedTuple):
    """The videos of a dataset's images."""

    names: list[str]
    video: Indices  # of each image
    frame: Ints  # each image's number in its video, as the files have it
    order: np.ndarray  # the images, by video and then by time

    def lengths(self) -> Ints:
        return np.bincount(self.video, minlength=len(self.names)).astype(np.int64)

    def take(self, is_kept: Flags) -> "Videos":
        """Keep the flagged images, and the videos that have any."""
        used, video = np.unique(self.video[is_kept], return_inverse=True)
        order = (is_kept.cumsum() - 1)[self.order[is_kept[self.order]]]
        names = [self.names[each] for each in used.tolist()]
        return Videos(names, video.astype(np.int32), self.frame[is_kept], order)


def find_videos(dataset: Dataset) -> Videos:
    """Take the videos and the frame numbers that the labels state, or else those in the names."""
    images = dataset.images
    names = [*map(str, images.ids)] if images.has_repeated_names() else images.display_names()
    if dataset.object_origin.format != "mot":
        names = [ROBOFLOW.sub("", image_name(name)[-LONGEST_NAME:]) for name in names]
    numbered = [LAST_NUMBER.fullmatch(name) for name in names]
    videos = stated_videos(dataset) or _videos_by_name(names, numbered)
    known = sorted(set(videos) - {""}, key=natural_key)
    # A table of labels has no row for an empty frame, and so states no video for it.
    videos = [each or (known[0] if len(known) == 1 else ONLY_VIDEO) for each in videos]
    known = sorted(set(videos), key=natural_key)
    number_of = {name: number for number, name in enumerate(known)}
    video = np.array([number_of[each] for each in videos], np.int32)
    for numbers in (_stated_frames(dataset), _counted_frames(videos, numbered)):
        if numbers is not None:
            frame = np.array(numbers, np.int64)
            order = np.lexsort((frame, video))
            if (np.diff(frame[order]) | np.diff(video[order])).all():
                return Videos(known, video, frame, order)
    order = np.array(_order_by_name(dataset, names, video), np.int64)
    frame = np.empty(len(order), np.int64)
    frame[order] = np.arange(len(order)) - video[order].searchsorted(video[order]) + 1
    return Videos(known, video, frame, order)


def _videos_by_name(names: list[str], numbered: list[re.Match[str] | None]) -> list[str]:
    """Give each name's folder. Where one holds series such as a_1 and b_1, give the series."""
    folders = [*map(folder_of, names)]
    series = [
        folder if match is None or TIME.search(name) else FRAME_WORD.sub("", match[1], 1)
        for name, folder, match in zip(names, folders, numbered, strict=True)
    ]
    series_in = defaultdict(list)
    for folder, own in zip(folders, series, strict=True):
        series_in[folder].append(own)
    # Names that share nothing with each other, such as hashes, are no series.
    is_named = {
        folder: len(set(own)) <= len(own) / 2 and (len(set(own)) > 1 or not folder)
        for folder, own in series_in.items()
    }
    return [
        own if is_named[folder] else folder for folder, own in zip(folders, series, strict=True)
    ]


def _stated_frames(dataset: Dataset) -> list[int] | None:
    records = dataset.images.attributes()
    if (key := find_attribute(set().union(*records.values()), FRAME_FIELDS)) is None:
        return None
    values = [records.get(image, {}).get(key) for image in dataset.images.ids]
    are_whole = all(
        isinstance(each, int | float) and each % 1 == 0 and abs(each) < 2**53 for each in values
    )
    return values if are_whole else None  # type: ignore[return-value]


def _counted_frames(videos: list[str], numbered: list[re.Match[str] | None]) -> list[int] | None:
    """Give the number that ends each name, if within a video nothing else differs."""
    matches = [each for each in numbered if each]
    if len(matches) < len(numbered):
        return None
    series = {(video, each[1], each[3]) for video, each in zip(videos, matches, strict=True)}
    return [int(each[2]) for each in matches] if len(series) == len(set(videos)) else None


def _order_by_name(dataset: Dataset, names: list[str], video: Indices) -> list[int]:
    """Order each video's frames by their names, if these differ in their numbers alone."""
    first_of: dict[int, str] = {}
    for own, name in zip(video.tolist(), names, strict=True):
        if DIGITS.sub("#", first := first_of.setdefault(own, name)) != DIGITS.sub("#", name):
            raise InputError(
                f"{dataset.object_origin.source}: cannot tell the order of the frames from names "
                f"such as {first!r:.60} and {name!r:.60}. Number them, as in clip/000001.jpg, or "
                "give each image a video_id and a frame_id."
            )
    return sorted(range(len(names)), key=lambda at: (video[at], natural_key(names[at])))


# ---- Frames in memory ----------------------------------------------------------------------------


def as_images(source: Any, truth: Annotations | None) -> Any:
    """Turn a list of frames, or a dict of such lists by video, into a dict of frames by image.

    The frames count from 1, or take the ids of the ground truth's. Any other source stays as it is.
    """
    if isinstance(source, str | os.PathLike) or not (lists := _lists_of_frames(source)):
        return source
    known: dict[str, dict[int, Id]] = defaultdict(dict)
    if truth is not None:
        videos = find_videos(
            Dataset(truth.images, truth.classes, truth.table, truth.table, truth.origin)
        )
        for image in videos.order.tolist():
            known[videos.names[videos.video[image]]][int(videos.frame[image])] = truth.images.ids[
                image
            ]
        if not isinstance(source, Mapping) and len(known) > 1:
            raise InputError(
                f"{truth.origin.source} has {len(known):,} videos, so give the tracks as a dict "
                f"with a list of frames for each: {first_few(known)}."
            )
        lists = (
            dict(zip(known, lists.values(), strict=True))
            if len(known) == len(lists) == 1
            else lists
        )
    images = {}
    for video, frames in lists.items():
        own = known[video]
        numbers: Iterable[int] = own if len(own) == len(frames) else itertools.count(min([1, *own]))
        if truth and own and len(own) != len(frames) and truth.images.listed is not None:
            raise InputError(
                f"the tracks have {len(frames):,} frames of {video}, and {truth.origin.source} has "
                f"{len(own):,}. Give each frame an entry, empty if need be."
            )
        for number, frame in zip(numbers, frames, strict=False):
            images[own.get(number, f"{video}/{number}")] = _with_classes(frame)
    return images


def _lists_of_frames(source: Any) -> dict[str, Any]:
    """Give each video's frames, unless they are none, or say themselves which image they are."""

    def are_frames(own: Any) -> bool:
        is_arrays = (
            isinstance(own[0], Mapping)
            and not SHAPE_KEYS.isdisjoint(own[0])
            and "image_id" not in own[0]
        )
        return is_arrays or is_result_object(own[0])

    by_video = source if isinstance(source, Mapping) else {ONLY_VIDEO: source}
    lists = {str(video): items_of(frames) for video, frames in by_video.items()}
    if not all(isinstance(each, list | tuple) for each in lists.values()):
        return {}
    if not any(each and are_frames(each) for each in lists.values()):
        return {}
    if isinstance(source, Mapping):  # in `{name: model(name)}`, each image has a list of its own
        return lists if max(map(len, lists.values())) > 1 else {}
    return {} if file_names(lists[ONLY_VIDEO]) else lists


def _with_classes(frame: Any) -> Any:
    """Give a dict of arrays one class, if it states none, as many trackers' do not."""
    if not isinstance(frame, Mapping) or "labels" in frame:
        return frame
    shapes = next((frame[key] for key in sorted(SHAPE_KEYS) if key in frame), ())
    return {**frame, "labels": [NO_CLASS] * len(shapes)}
