"""From the boxes and ids of some videos to the counts of each class in each of them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from detmap.data import Dataset, Origin, Table
from detmap.data.columns import count_keys, renumber
from detmap.engine.assignment import NONE
from detmap.native import (
    Bytes,
    Indices,
    Ints,
    parallel_map,
)
from detmap.run import option
from detmap.tracking.clear import Runs, find_runs
from detmap.tracking.figures import MOSTLY_TRACKED, PARTLY_TRACKED, Counts, has_both_sides
from detmap.tracking.frames import (
    FrameRows,
    Identities,
    by_frame,
    find_overlaps,
    repeated_row,
)
from detmap.tracking.hota import alignments, hota_sums, identified_boxes, match_chunk, pair_ids
from detmap.tracking.videos import Videos
from detmap.utils import InputError


class TrackIds(NamedTuple):
    """The id of each row of a table, from 0 to below 2**31, or NONE."""

    numbers: Indices
    names: Sequence[Any] | None = None  # by number, where the ids are not these numbers

    def of_rows(self, table: Table) -> "TrackIds":
        """Turn ids by position in a source into ids by row of a table of it."""
        return (
            self if table.position is None else self._replace(numbers=self.numbers[table.position])
        )

    def spelled(self, numbers: Indices) -> list[Any]:
        """Give the ids as the source has them."""
        plain = numbers.tolist()
        return plain if self.names is None else [self.names[each] for each in plain]


class TrackedData(NamedTuple):
    """What is scored: a dataset whose detections are a tracker's boxes."""

    dataset: Dataset
    videos: Videos
    roles: Bytes  # of the labelled boxes
    object_ids: TrackIds
    track_ids: TrackIds


class TrackScoring(NamedTuple):
    """The outcome by sequence, which is one class in one video, and by object."""

    data: TrackedData
    video: Indices  # of each sequence
    label: Indices
    counts: Counts
    objects: Identities
    tracks: Identities
    runs: Runs
    per_object: Counts


def score_tracks(data: TrackedData, threshold: float) -> TrackScoring:
    """Match by HOTA's, CLEAR's and Identity's rules. `threshold` is the overlap of the last two."""
    dataset = data.dataset
    frames, sequence_of, video, label = _frames_and_sequences(dataset, data.videos)
    origins = dataset.object_origin, dataset.detection_origin
    tables, stated = (dataset.objects, dataset.detections), (data.object_ids, data.track_ids)

    def group(side: int) -> tuple[FrameRows, Identities]:
        grouped = by_frame(frames[side], stated[side].numbers, sequence_of)
        if (row := repeated_row(*grouped)) is not None:
            raise _repeated_id(data, tables[side], origins[side], stated[side], row)
        return grouped

    (objects, object_ids), (tracks, track_ids) = parallel_map(group, (0, 1), None)
    chunks = find_overlaps(dataset, data.roles, objects, tracks)
    sizes = len(object_ids.stated), len(track_ids.stated)
    boxes = count_keys(objects.ids, sizes[0]), count_keys(tracks.ids, sizes[1])

    def hota_and_identity() -> tuple[Counts, Ints]:
        pairs, pair_of = pair_ids(chunks, objects, tracks, threshold)
        alignment = alignments(pairs, *boxes)
        found = parallel_map(
            lambda at: match_chunk(chunks[at], pair_of[at], alignment, objects, tracks),
            range(len(chunks)),
            "matching",
        )
        matches = zip((np.empty(0, np.int32), np.empty(0)), *found, strict=True)
        matched, overlaps = map(np.concatenate, matches)
        sums = hota_sums(pairs, matched, overlaps, boxes, object_ids.sequence, len(video))
        return sums, identified_boxes(pairs, *sizes)

    clear = partial(find_runs, chunks, objects, tracks, sizes[0], threshold)
    passes: list[Callable[[], Any]] = [hota_and_identity, clear]
    (sums, identified), (runs, overlap) = parallel_map(lambda each: each(), passes, None)
    per_object = _per_object(runs, boxes[0]) | {"IDTP": identified, "overlap": overlap}
    per_track = {"Dets": boxes[1], "IDs": (boxes[1] > 0).astype(np.int64)}
    counts = {
        name: np.bincount(ids.sequence, values, len(video)).astype(values.dtype)
        for ids, columns in ((object_ids, per_object), (track_ids, per_track))
        for name, values in columns.items()
    }
    counts["CLR_Frames"] = data.videos.lengths()[video] * has_both_sides(counts)
    return TrackScoring(data, video, label, counts | sums, object_ids, track_ids, runs, per_object)


def _per_object(runs: Runs, boxes: Ints) -> dict[str, Ints]:
    def summed(values: np.ndarray) -> Ints:
        return np.bincount(runs.object, values, len(boxes)).astype(np.int64)

    found = summed(runs.length * (runs.track != NONE))
    share = found / np.maximum(boxes, 1)
    flags = {"GT_IDs": boxes > 0, "MT": share > MOSTLY_TRACKED}
    flags["PT"] = (share >= PARTLY_TRACKED) & ~flags["MT"]
    return {name: each.astype(np.int64) for name, each in flags.items()} | {
        "GT_Dets": boxes,
        "CLR_TP": found,
        "IDSW": summed(runs.switches()),
        "Frag": summed(runs.is_break),
    }


def _frames_and_sequences(
    dataset: Dataset, videos: Videos
) -> tuple[list[Indices], Indices, Indices, Indices]:
    """Give each side's rows' frames, each frame's sequence, and each sequence's video and class."""
    tables, images = (dataset.objects, dataset.detections), len(videos.order)
    place = np.empty(images, np.int32)
    place[videos.order] = np.arange(images)
    frames, keys = [renumber(each.image, place) for each in tables], np.arange(images)
    if len(dataset.classes.ids) != 1:
        keys = np.concatenate([each.label for each in tables]).astype(np.int64) * images
        keys, numbers = np.unique(keys + np.concatenate(frames), return_inverse=True)
        frames = np.split(numbers.astype(np.int32), [len(tables[0])])
    label, time = np.divmod(keys, max(images, 1))
    video = videos.video[videos.order[time]]
    is_first = (np.diff(video, prepend=NONE) != 0) | (np.diff(label, prepend=NONE) != 0)
    sequence = is_first.cumsum(dtype=np.int32) - 1
    return frames, sequence, video[is_first], label[is_first].astype(np.int32)


def _repeated_id(
    data: TrackedData, table: Table, origin: Origin, ids: TrackIds, row: int
) -> InputError:
    image, videos = table.image[row], data.videos
    fields = "gt_fields" if table is data.dataset.objects else "dt_fields"
    return InputError(
        f"{origin.locate(table.position_of(row))}: the id {ids.spelled(ids.numbers[[row]])[0]!r} "
        f"comes twice in frame {videos.frame[image]} of {videos.names[videos.video[image]]}. An id "
        "has one box in a frame. Was a second run appended? If the file holds several videos, name "
        f"their key with {option(fields, 'video=KEY')}."
    )
