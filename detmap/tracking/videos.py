"""Which video each image of one side is a frame of, and in what order the frames stand."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from detmap.analysis.units.names import DIGITS, LONGEST_NAME, MOST_NUMBERS, ROBOFLOW, natural_key
from detmap.data import Annotations, Dataset
from detmap.data.ids import folder_of, image_name
from detmap.formats.attributes import FIELDS, find_attribute, stated_videos
from detmap.joining.file_names import MOT_FRAMES
from detmap.native import Flags, Indices, Ints
from detmap.utils import InputError

ONLY_VIDEO = "video"  # the name of one that has none
FRAME_FIELDS = ("frameid", "frameindex", "frameidx", "framenumber", "frame")
MOST_DIGITS = 18
# The end of a name that is a date and a time, or seconds with a fraction. Its last number restarts.
TIME = re.compile(
    r"(?<!\d)(?P<clock>(\d{4}-?\d\d-?\d\d[-_T ])?\d\d[-_:.]\d\d[-_:.]\d\d|\d{8}[-_T]\d{6})"
    r"([-_.]\d+)?\D?\Z"
    r"|(?<!\d)(?P<seconds>\d+\.\d{1,3}|\d{9,}\.\d+|(?<![^/])\d+\.\d+)\D?\Z"
)
SECONDS = re.compile(r"([^.]*/)?\d+(\.\d+)?")  # in a table, where whole ones have no fraction
# The number after one of these words is not a frame's.
CAMERA = re.compile(r"((cam|camera|view)[-_ ]?|[-_]v)\Z", re.IGNORECASE)
FRAME_WORD = re.compile(r"((^|[-_. /]+)(frame|img|image|f|t))?[-_. /]*\Z", re.IGNORECASE)


class Videos(NamedTuple):
    """The videos of some images."""

    names: list[str]
    video: Indices  # of each image
    frame: Ints  # each image's number in its video
    order: np.ndarray  # the images, by video and then by time
    are_numbered: bool = True  # the files have those numbers. If not, they are places in the order.
    are_stated: bool = False  # the files say what video an image is of, other than by its name

    @classmethod
    def of(cls, videos: Sequence[str], frames: Sequence[int] | Ints) -> "Videos":
        """Number the videos by name, and order the images, from each one's video and frame."""
        names = sorted(set(videos), key=natural_key)
        number_of = {name: number for number, name in enumerate(names)}
        video, frame = (
            np.array([number_of[each] for each in videos], np.int32),
            np.array(frames, np.int64),
        )
        return cls(names, video, frame, np.lexsort((frame, video)))

    def keys(self) -> list[tuple[str, int]]:
        """Give each image's video and frame."""
        pairs = zip(self.video.tolist(), self.frame.tolist(), strict=True)
        return [(self.names[video], frame) for video, frame in pairs]

    def lengths(self) -> Ints:
        return np.bincount(self.video, minlength=len(self.names)).astype(np.int64)

    def take(self, is_kept: Flags) -> "Videos":
        """Keep the flagged images, and the videos that have any."""
        used, video = np.unique(self.video[is_kept], return_inverse=True)
        return self._replace(
            names=[self.names[each] for each in used.tolist()],
            video=video.astype(np.int32),
            frame=self.frame[is_kept],
            order=(is_kept.cumsum() - 1)[self.order[is_kept[self.order]]],
        )


def videos_of(side: Annotations) -> Videos:
    return find_videos(Dataset(side.images, side.classes, side.table, side.table, side.origin))


def find_videos(dataset: Dataset) -> Videos:
    """Take the videos and the frame numbers that the labels state, or else those in the names."""
    images = dataset.images
    names = [*map(str, images.ids)] if images.has_repeated_names() else images.display_names()
    parts = (
        [name.rpartition("/") for name in names] if dataset.object_origin.format == "mot" else []
    )
    if parts and all(video and frame.isdecimal() for video, _, frame in parts):
        return Videos.of([each[0] for each in parts], [int(each[2]) for each in parts])
    names = [
        ROBOFLOW.sub("", image_name(name)[-LONGEST_NAME:]).replace(MOT_FRAMES, "/")
        for name in names
    ]
    if any("." in name for name in names) and all(map(SECONDS.fullmatch, names)):
        names = [name if "." in name.rpartition("/")[2] else f"{name}.0" for name in names]
    stated = stated_videos(dataset) or _videos_of_boxes(dataset)
    videos = stated or _videos_by_name(names)
    # A table of labels has no row for an empty frame, and so states no video for it.
    blank = known.pop() if len(known := set(videos) - {""}) == 1 else ONLY_VIDEO
    videos = [each or blank for each in videos]
    for frames in _possible_frames(dataset, names, videos):
        if len({*zip(videos, frames, strict=True)}) == len(frames):
            return Videos.of(videos, frames)._replace(are_stated=bool(stated))
    found = Videos.of(videos, _places_by_name(names, videos, dataset.object_origin.source))
    return found._replace(are_numbered=False, are_stated=bool(stated))


def _videos_of_boxes(dataset: Dataset) -> list[str] | None:
    """Give each image's video, where COCO's annotations state it and its images do not."""
    if dataset.object_origin.format != "coco":
        return None
    attributes, objects = dataset.object_origin.attributes(), dataset.objects
    if (key := find_attribute(attributes, FIELDS)) is None:
        return None
    videos = [""] * len(dataset.images.ids)
    for image, position in zip(objects.image.tolist(), objects.positions().tolist(), strict=True):
        videos[image] = videos[image] if (own := attributes[key][position]) is None else str(own)
    for image in range(1, len(videos)):  # a frame without boxes is of the video before it
        videos[image] = videos[image] or videos[image - 1]
    return [each or next(filter(None, videos), "") for each in videos]


def _series(names: list[str]) -> Iterator[tuple[list[str], list[int]]]:
    """Give the names without a number, and that number, for each that might count the frames."""
    parts = [DIGITS.split(name) for name in names]  # with the numbers at the odd places
    for place in range(-2, -2 * min(min(map(len, parts), default=0) // 2, MOST_NUMBERS) - 1, -2):
        if not any(len(each[place]) > MOST_DIGITS for each in parts) and not CAMERA.search(
            parts[0][place - 1]
        ):
            series = [
                FRAME_WORD.sub("", "".join(each[:place]), 1) + "".join(each[place + 1 :])
                for each in parts
            ]
            yield series, [int(each[place]) for each in parts]


def _videos_by_name(names: list[str]) -> list[str]:
    """Give each name's folder. Where one holds series such as a_1 and b_1, give the series."""
    places_in, videos = defaultdict(list), [*map(folder_of, names)]
    for place, folder in enumerate(videos):
        places_in[folder].append(place)
    for folder, places in places_in.items():
        own = [names[place] for place in places]
        options = (series for series, _ in _series(own))
        if all(map(TIME.search, own)):
            options = (
                each for each in [[FRAME_WORD.sub("", TIME.sub("", name), 1) for name in own]]
            )
        # Names that share nothing with each other, such as hashes, are no series.
        series = next((each for each in options if len(set(each)) <= len(each) / 2), None)
        if series and (len(set(series)) > 1 or not folder):
            for place, name in zip(places, series, strict=True):
                videos[place] = name
    return videos


def _possible_frames(dataset: Dataset, names: list[str], videos: list[str]) -> Iterator[list[int]]:
    """Give the stated frame numbers, and then any number in which alone a video's names differ."""
    records = dataset.images.attributes()
    if (key := find_attribute(set().union(*records.values()), FRAME_FIELDS)) is not None:
        values = [records.get(image, {}).get(key) for image in dataset.images.ids]
        whole = [int(each) for each in values if isinstance(each, int | float) and each % 1 == 0]
        if len(whole) == len(values) and max(map(abs, whole)) < 10**MOST_DIGITS:
            yield whole
    for series, numbers in () if any(map(TIME.search, names)) else _series(names):
        if len({*zip(videos, series, strict=True)}) == len(set(videos)):
            yield numbers


def _places_by_name(names: list[str], videos: list[str], source: str) -> list[int]:
    """Give each frame's place in its video, if the names there differ in their numbers alone."""
    keys: dict[str, list[tuple[object, int]]] = defaultdict(list)
    first_of: dict[str, tuple[str, str]] = {}
    for place, (video, name) in enumerate(zip(videos, names, strict=True)):
        seconds = (time := TIME.search(name)) and time["seconds"]
        pattern = DIGITS.sub("#", name.replace(seconds, "0") if seconds else name)
        if (first := first_of.setdefault(video, (pattern, name)))[0] != pattern:
            raise InputError(
                f"{source}: cannot tell the order of the frames from names such as "
                f"{first[1]!r:.60} and {name!r:.60}. Number them, as in clip/000001.jpg, or give "
                "each image a video_id and a frame_id."
            )
        whole, _, fraction = name.rpartition(".") if seconds else (name, "", "")
        keys[video].append(((natural_key(whole), fraction), place))  # so that 0.25 is before 0.5
    places = [0] * len(names)
    for own in keys.values():
        for number, (_, place) in enumerate(sorted(own), 1):
            places[place] = number
    return places
