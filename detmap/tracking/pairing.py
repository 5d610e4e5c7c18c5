"""Pair a tracker's frames with the labels': by name where that works, or by video and number."""

import contextlib
import copy
import itertools
import os
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from detmap.data import Annotations, Dataset, Id, Images, Table
from detmap.data.columns import count_keys, renumber
from detmap.data.ids import UNKNOWN, Link, canonical_ids, image_name, link_ids, look_up
from detmap.formats import NO_CLASS
from detmap.formats.arrays import CLASS_NAME, SHAPE_KEYS, file_names, is_result_object, items_of
from detmap.joining import pair_images
from detmap.joining.file_names import SameNameError
from detmap.options import Options
from detmap.run import option
from detmap.tracking.videos import ONLY_VIDEO, Videos, find_videos, videos_of
from detmap.utils import InputError, InputWarning, first_few, pluralize

Key = tuple[str, int]  # a video and a frame


class FrameChoices(NamedTuple):
    """What the caller said about the frames."""

    seqmap: Any = None
    offset: int = 0  # to add to the tracks' frame numbers
    labelled_only: bool = False


class Pairing(NamedTuple):
    """The tracks, with the place of each of their images among the labels'."""

    tracks: Annotations
    link: Link | None = None  # None leaves it to the join
    keys: dict[Id, Key] | None = None  # of every image, by its id after the join

    def videos_in(self, joined: Dataset) -> Videos:
        if self.keys is None:
            return find_videos(joined)
        keys = [self.keys[image] for image in joined.images.ids]
        return Videos.of([video for video, _ in keys], [frame for _, frame in keys])


def pair_frames(
    gt: Annotations,
    known: Videos,
    dt: Annotations,
    is_in_memory: bool,
    choices: FrameChoices,
    options: Options,
) -> Pairing:
    """Give each of the tracks' images one of the labels' frames, or a new frame in their videos."""
    link = Link(np.full(len(dt.images.ids), UNKNOWN, np.int32), by_name=True)
    if gt.origin.format == dt.origin.format == "mot":
        link = link_ids(gt.images.ids, dt.images.ids)
    elif not is_in_memory:
        with contextlib.suppress(SameNameError):
            link = pair_images(gt, dt, options)
    if (placed := _in_labels_terms(gt, known, dt, link, is_in_memory)) is None:
        if choices.offset:
            raise InputError(f"{option('frame_offset')} needs numbered frames on both sides")
        return Pairing(dt)
    keys = [key and (key[0], key[1] + choices.offset) for key in placed.keys]
    key_of: dict[Id, Any] = dict(zip(gt.images.ids, known.keys(), strict=True))
    positions = look_up([*key_of.values()], keys)
    is_new = (positions == UNKNOWN) & np.array([key is not None for key in keys], bool)
    is_new &= not choices.labelled_only
    if gt.images.listed is not None:
        is_new &= count_keys(dt.table.image, len(keys)) > 0
        if new_keys := [*filter(None, itertools.compress(keys, is_new))]:
            raise _unknown_frame(gt, known, dt, int(is_new.argmax()), new_keys)
    kept = np.flatnonzero((positions != UNKNOWN) | is_new)
    dt = _with_images(dt, kept)
    if is_new.any():
        dt = dt._replace(images=dt.images._replace(ids=_new_ids(gt.images, dt.images), names=None))
        key_of |= {dt.images.ids[at]: keys[kept[at]] for at in np.flatnonzero(is_new[kept])}
    return Pairing(dt, Link(positions[kept], link.by_name, link.notes + placed.notes), key_of)


class Placed(NamedTuple):
    keys: list[Key | None]  # None for an image of a video that the labels lack
    notes: tuple[InputWarning, ...] = ()


def _in_labels_terms(
    gt: Annotations, known: Videos, dt: Annotations, link: Link, is_in_memory: bool
) -> Placed | None:
    """Give the video and the frame of each of the tracks' images. None if that is not clear.

    The images that pair by name show which video is which, and how the two sides' numbers differ.
    """
    own_keys, positions = known.keys(), link.positions.tolist()
    if link.is_complete and not (known.are_stated and len(known.names) == 1):
        return Placed([own_keys[at] for at in positions])
    try:
        found = videos_of(dt)
    except InputError:
        return Placed([own_keys[at] for at in positions]) if link.is_complete else None
    shifts: dict[str, set[Key]] = defaultdict(set)
    for (video, frame), at in zip(found.keys(), positions, strict=True):
        if at != UNKNOWN:
            shifts[video].add((own_keys[at][0], own_keys[at][1] - frame))
    are_numbered = found.are_numbered and (known.are_numbered or is_in_memory)
    if not link.is_complete and (
        not are_numbered or any(len(each) > 1 for each in shifts.values())
    ):
        return None
    shift_of = {video: (name, 0) for video, name in _same_videos(known, found).items()}
    shift_of |= {video: min(each) for video, each in shifts.items()}
    keys = [
        own_keys[at]
        if at != UNKNOWN
        else (shift_of[video][0], frame + shift_of[video][1])
        if video in shift_of
        else None
        for (video, frame), at in zip(found.keys(), positions, strict=True)
    ]
    return Placed(keys, _video_notes(gt, known, dt, found, shift_of))


def _plain_name(video: str) -> str:
    """Give a video's name without its folders, its case and an extension such as .mp4."""
    name = video.replace("\\", "/").rpartition("/")[2].casefold()
    return (
        name.rpartition(".")[0]
        if name.endswith((".mp4", ".avi", ".mov", ".mkv", ".webm"))
        else name
    )


def _same_videos(known: Videos, found: Videos) -> dict[str, str]:
    """Pair the videos by name. Where each side has one, they pair whatever their names."""
    if len(known.names) == len(found.names) == 1:
        return {found.names[0]: known.names[0]}
    by_plain_name = defaultdict(list)
    for name in known.names:
        by_plain_name[_plain_name(name)].append(name)
    alike = {name: by_plain_name[_plain_name(name)] for name in found.names}
    return {
        name: name if name in own else own[0]
        for name, own in alike.items()
        if name in own or len(own) == 1
    }


def _video_notes(
    gt: Annotations, known: Videos, dt: Annotations, found: Videos, paired: Mapping[str, Key]
) -> tuple[InputWarning, ...]:
    sources = gt.origin.source, dt.origin.source
    if found.names and not paired:
        raise InputError(
            f"{sources[0]} and {sources[1]} have no video in common. The first has "
            f"{first_few(known.names)}, and the second {first_few(found.names)}."
        )
    if others := [name for name in found.names if name not in paired]:
        count = pluralize(len(others), "video")
        message = f"{sources[1]}: left out {count} without labels: {first_few(others)}."
        return (InputWarning("unlabelled-videos", message),)
    names = {_plain_name(name) for name in (*known.names, *found.names)}
    if (
        known.are_stated
        and found.are_stated
        and len(known.names) == len(found.names) == 1 < len(names)
    ):
        message = (
            f"{sources[0]} is of the video {known.names[0]!r:.60}, and {sources[1]} of "
            f"{found.names[0]!r:.60}. They were scored as one."
        )
        return (InputWarning("video-names-differ", message),)
    return ()


def _unknown_frame(
    gt: Annotations, known: Videos, dt: Annotations, image: int, keys: list[Key]
) -> InputError:
    """Make the error for boxes in frames that the labels, which list theirs, do not have."""
    (video, frame), row = keys[0], int((dt.table.image == image).argmax())
    frames = known.frame[known.video == known.names.index(video)]
    span = range(frames.min(), frames.max() + 1)
    where = "before the start" if frame < span.start else "past the end"
    remedy = offset_remedy(frame, span)
    if frame in span or len(keys) > len(known.names):
        remedy = (
            f"To score only the frames that have labels, give {option('labelled_frames', True)}."
        )
    return InputError(
        f"{dt.origin.locate(dt.table.position_of(row))}: frame {frame} is "
        f"{'between those' if frame in span else where} of {video}, which has frames {span[0]} to "
        f"{span[-1]} in {gt.origin.source}. {remedy}"
    )


def offset_remedy(frame: int, possible: range) -> str:
    """Say what to do about a frame that lies outside its video."""
    if frame not in (possible.start - 1, possible.stop):
        return "Is it from another video, or another part of this one?"
    offset = option("frame_offset", 1 if frame < possible.start else -1)
    return f"If one side counts from 0 and the other from 1, give {offset}."


def _new_ids(gt: Images, dt: Images) -> list[Id]:
    """Give the tracks' images ids that the join keeps, and that none of the labels' has."""
    taken, names = set(canonical_ids(gt.ids)), [*map(image_name, dt.display_names())]
    pairs = zip(names, canonical_ids(names), strict=True)
    return [f"{name} (tracks)" if key in taken else name for name, key in pairs]


def _with_images(side: Annotations, kept: np.ndarray) -> Annotations:
    """Keep some images, with their boxes."""
    if len(kept) == len(side.images.ids):
        return side
    table = in_images(side.table, kept, len(side.images.ids))
    return side._replace(images=side.images.take(kept), table=table)


def in_images(table: Table, chosen: np.ndarray, images: int) -> Table:
    """Take the rows of the chosen ones among so many images, with those numbered from 0."""
    number = np.full(images, UNKNOWN, np.int32)
    number[chosen] = np.arange(len(chosen))
    image = renumber(table.image, number)
    rows = np.flatnonzero(image != UNKNOWN)
    return replace(table.take(rows), image=image[rows])


# ---- Frames in memory ----------------------------------------------------------------------------


def frames_as_images(
    source: Any, truth: Annotations | None = None, known: Videos | None = None
) -> dict[str, Any] | None:
    """Turn a list of frames, or a dict of such lists by video, into a dict of frames by image.

    They count from 1, or go with the ground truth's frames in their order. Other sources give None.
    """
    if isinstance(source, str | os.PathLike) or not (lists := _lists_of_frames(source)):
        return None
    numbers_of: dict[str, list[int]] = defaultdict(list)
    if truth and known:
        if not isinstance(source, Mapping) and len(known.names) > 1:
            raise InputError(
                f"{truth.origin.source} has {len(known.names):,} videos, so give the tracks as a "
                f"dict with a list of frames for each: {first_few(known.names)}."
            )
        for video, frame in sorted(known.keys()):
            numbers_of[video].append(frame)
        for name, video in _same_videos(known, Videos.of([*lists], [0] * len(lists))).items():
            numbers_of[name] = numbers_of[video]
    images: dict[str, Any] = {}
    for video, frames in lists.items():
        own = numbers_of[video]
        is_certain = truth and known and (truth.images.listed is not None or not known.are_numbered)
        is_sparse = bool(own) and len(own) < own[-1] - own[0] + 1 <= len(frames)
        if truth and own and len(own) != len(frames) and is_certain and not is_sparse:
            raise InputError(
                f"the tracks have {len(frames):,} frames of {video}, and {truth.origin.source} has "
                f"{len(own):,}. Give each frame an entry, empty if need be."
            )
        numbers = own if len(own) == len(frames) else itertools.count(min([1, *own]))
        images |= {
            f"{video}/{n}": _with_classes(each) for n, each in zip(numbers, frames, strict=False)
        }
    return images


def _lists_of_frames(source: Any) -> dict[str, Any]:
    """Give each video's frames, unless they are none, or say themselves which image they are."""

    def is_frame(value: Any) -> bool:
        is_arrays = isinstance(value, Mapping) and not SHAPE_KEYS.isdisjoint(value)
        return is_result_object(value) or (is_arrays and "image_id" not in value)

    by_video = source if isinstance(source, Mapping) else {ONLY_VIDEO: source}
    lists = {str(video): items_of(frames) for video, frames in by_video.items()}
    firsts = [
        next((one for one in each if not isinstance(one, dict) or one), None)
        if isinstance(each, list | tuple)
        else each
        for each in lists.values()
    ]
    if any(
        isinstance(each, np.ndarray) or (isinstance(source, Mapping) and hasattr(each, "columns"))
        for each in firsts
    ):
        raise InputError(
            'give each frame as a dict of arrays, such as {"boxes": xyxy, "track_id": ids}, in a '
            "list for each video. Or give one data frame, with video, frame and track_id."
        )
    if not all(isinstance(each, list | tuple) for each in lists.values()) or not any(
        map(is_frame, firsts)
    ):
        return {}
    if isinstance(source, Mapping):  # in `{name: model(name)}`, each image has a list of its own
        return lists if max(map(len, lists.values())) > 1 else {}
    return {} if file_names(lists[ONLY_VIDEO]) else lists


def _with_classes(frame: Any) -> Any:
    """Give a frame one class if it states none, as many trackers' do not."""
    if isinstance(frame, Mapping) and "labels" not in frame:
        shapes = next((frame[key] for key in sorted(SHAPE_KEYS) if key in frame), ())
        return {"boxes": (), **frame, "labels": [NO_CLASS] * len(shapes)}
    if getattr(frame, "class_id", 0) is None and CLASS_NAME not in frame.data:
        frame = copy.copy(frame)
        frame.data = {**frame.data, CLASS_NAME: [NO_CLASS] * len(frame.xyxy)}
    return frame
