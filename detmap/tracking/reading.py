"""From a caller's two sources to boxes with ids, in videos, by the readers and the join of mAP."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from detmap.data import (
    CROWD,
    DIFFICULT,
    EXCLUDED,
    GROUP_OF,
    IGNORE,
    IGNORE_REGION,
    UNLABELLED,
    Annotations,
    Classes,
    Dataset,
    Origin,
    Table,
)
from detmap.data.columns import count_keys
from detmap.data.ids import number_ids
from detmap.formats import NO_CLASS
from detmap.formats.attributes import TRACK_FIELDS, find_attribute
from detmap.geometry import geometry
from detmap.joining import join
from detmap.native import Bytes, Flags, Indices
from detmap.options import Options, Side
from detmap.pipeline import (
    apply_edits,
    merge_classes,
    prepare,
    read_side,
    require_scores,
    select,
    selection_mask,
    with_stated_sigmas,
)
from detmap.run import current_run, option
from detmap.tracking import mot_challenge
from detmap.tracking.assignment import NONE
from detmap.tracking.frames import BYSTANDER, COUNTED, DISTRACTOR, REGION
from detmap.tracking.mot_challenge import PLAIN, Truth
from detmap.tracking.scoring import TrackedData, TrackIds
from detmap.tracking.videos import Videos, as_images, find_videos
from detmap.utils import InputError, InputWarning, first_few, pluralize

MISSING_VIDEOS = "missing-videos"
# These may be a box's own number, so they are a track's only where one recurs.
RECURRING_FIELDS = ("objectid", "objectids", "objid", "targetid", "identity", "id", "ids")
DISTRACTOR_FLAGS = EXCLUDED | IGNORE | DIFFICULT | UNLABELLED
REGION_FLAGS = CROWD | GROUP_OF | IGNORE_REGION
LEAST_COVERED = 0.6  # of one side's span of frames, by the other's
FEWEST_FRAMES = 20  # in a video, to judge that
ID_HINTS = {
    "mot": "Its second column is -1, as in a detector's file.",
    "yolo": "Ultralytics saves them as each line's last number with `yolo track`.",
    "cvat": "Export it as CVAT for video, with tracks and not shapes.",
    "arrays": 'Give each dict a "track_id" with one per box, or Detections a tracker_id.',
}


class Loaded(NamedTuple):
    """The data to score, and what is known of it."""

    data: TrackedData
    protocol: str
    unfiltered: Dataset  # before images or classes were left out
    warnings: list[InputWarning]


def load_tracks(
    gt: Any, tracks: Any, protocol: str | None, seqmap: Any, options: Options
) -> Loaded:
    """Read, join, edit and select, as for mAP, and find each box's id and each image's video."""
    truth_files = mot_challenge.truth_files(gt, tracks, seqmap, options)
    if truth_files is not None:
        truth = mot_challenge.read_truth(truth_files, protocol, options)
    elif protocol in (None, PLAIN):
        truth = Truth(read_side(as_images(gt, None), "gt", options), PLAIN)
    else:
        raise InputError(
            f"{option('protocol', protocol)} takes its classes and flags from MOTChallenge's "
            "gt.txt, and the ground truth is in another format. Leave the option out."
        )
    objects, options = truth.annotations, with_stated_sigmas(truth.annotations, options)
    is_chosen = "seqmap" in current_run().applied or seqmap is not None or options.split is not None
    files = mot_challenge.track_files(tracks, truth_files, is_chosen, options)
    if files is None:
        boxes = read_side(as_images(tracks, objects), "dt", options, objects)
        boxes = _as_pedestrians(boxes) if truth.protocol != PLAIN else boxes
    else:
        boxes = mot_challenge.read_tracks(files, truth, options)
    # Where the tracks list every frame, a video without a box was not forgotten.
    covered: list[str] | None = None if len(boxes.images.ids) >= len(objects.images.ids) else []
    if files and truth_files:
        covered, (objects, boxes) = files.images, mot_challenge.on_same_frames(objects, boxes)
    dataset = _joined(objects, _with_scores(boxes, options), options)
    videos = find_videos(dataset)
    images = _chosen_images(dataset, videos, None if truth_files else seqmap, options)
    if covered is not None:
        _require_every_video(dataset, videos, images, covered)
    unfiltered = apply_edits(dataset, options)
    chosen = select(
        unfiltered,
        options.protocol,
        images,
        selection_mask(unfiltered.classes, options.only_classes),
    )
    chosen = merge_classes(chosen) if options.class_agnostic else chosen
    data, warnings = _with_ids(
        chosen, videos.take(images), _roles(chosen.objects, truth.is_bystander)
    )
    return Loaded(
        data, truth.protocol, unfiltered, [*unfiltered.notes, *warnings, *_partly_covered(data)]
    )


def _as_pedestrians(boxes: Annotations) -> Annotations:
    """Take tracks of one class for the benchmark's one class, whatever they call it."""
    if len(np.unique(boxes.table.label)) > 1:
        return boxes
    table = replace(boxes.table, label=np.zeros(len(boxes.table), np.int32))
    return boxes._replace(classes=Classes([NO_CLASS], [NO_CLASS]), table=table)


def _with_scores(boxes: Annotations, options: Options) -> Annotations:
    """Give a score of 1 to boxes without one, unless an option goes by the scores."""
    scores = boxes.table.scores
    assert scores is not None
    if (is_known := np.isfinite(scores)).all():
        return boxes
    for name in ("min_score", "nms"):
        if getattr(options, name) is not None and not is_known.any():
            raise InputError(f"{option(name)} needs scores, and {boxes.origin.source} has none")
        if getattr(options, name) is not None:
            require_scores(boxes)
    return boxes._replace(table=replace(boxes.table, scores=np.where(is_known, scores, 1.0)))


def _joined(objects: Annotations, boxes: Annotations, options: Options) -> Dataset:
    """Join the sides. The pictures are opened for their sizes only if anything needs those."""
    has_units = objects.normalized or boxes.normalized or options.gt_units or options.dt_units
    if not has_units and not geometry(options.protocol.iou_type).is_raster:
        options = options._replace(images=None)
    return prepare(join(objects, boxes, options), options)


def _chosen_images(dataset: Dataset, videos: Videos, seqmap: Any, options: Options) -> Flags:
    is_chosen = selection_mask(dataset.images, options.only_images)
    is_chosen = np.ones(len(videos.video), bool) if is_chosen is None else is_chosen
    if seqmap is None:
        return is_chosen
    listed = mot_challenge.listed_videos(seqmap, videos.names, dataset.object_origin.source)
    return is_chosen & np.isin(videos.names, listed)[videos.video]


def _require_every_video(
    dataset: Dataset, videos: Videos, images: Flags, covered: list[str]
) -> None:
    """Refuse tracks that leave out a video, which most often means that a run did not finish."""
    has_boxes = count_keys(dataset.detections.image, len(images)) > 0
    absent = sorted({*videos.video[images].tolist()}.difference(videos.video[has_boxes].tolist()))
    missing = [videos.names[each] for each in absent if videos.names[each] not in covered]
    if missing and MISSING_VIDEOS not in current_run().allow:
        raise InputError(
            f"{dataset.detection_origin.source} has no tracks for {len(missing):,} of "
            f"{pluralize(len(videos.names), 'video')}: {first_few(missing)}. To score only the "
            f"others, list them in a file for {option('seqmap')}. To count their objects as "
            f"missed, give {option('allow', MISSING_VIDEOS)}."
        )


def _roles(objects: Table, is_bystander: Flags | None) -> Bytes:
    roles = objects.flagged(DISTRACTOR_FLAGS) * np.uint8(DISTRACTOR)
    roles[objects.flagged(REGION_FLAGS)] = REGION
    if is_bystander is not None:
        roles[is_bystander if objects.position is None else is_bystander[objects.position]] = (
            BYSTANDER
        )
    return roles


# ---- Ids -----------------------------------------------------------------------------------------


def _with_ids(
    dataset: Dataset, videos: Videos, roles: Bytes
) -> tuple[TrackedData, list[InputWarning]]:
    """Find both sides' ids. A tracked box without one is unconfirmed, and is left out."""
    objects, boxes, warnings = dataset.objects, dataset.detections, []
    object_ids = _ids_of(objects, dataset.object_origin, "gt")
    object_ids.numbers[roles == REGION] = NONE
    if len(lacking := np.flatnonzero((object_ids.numbers == NONE) & (roles == COUNTED))):
        raise InputError(
            f"{dataset.object_origin.locate(objects.position_of(lacking[0]))}: the object has no "
            f"track id ({len(lacking):,} in all). Give it one, or leave out a class that is not "
            f"tracked with {option('only_classes')}."
        )
    track_ids = _ids_of(boxes, dataset.detection_origin, "dt")
    if len(lacking := np.flatnonzero(track_ids.numbers == NONE)):
        message = (
            f"{dataset.detection_origin.locate(boxes.position_of(lacking[0]))}: the box has no "
            f"track id, and was left out ({len(lacking):,} of {len(boxes):,})."
        )
        warnings.append(InputWarning("untracked-boxes", message))
        kept = np.flatnonzero(track_ids.numbers != NONE)
        dataset = replace(dataset, detections=boxes.take(kept))
        track_ids = track_ids._replace(numbers=track_ids.numbers[kept])
    return TrackedData(dataset, videos, roles, object_ids, track_ids), warnings


def _ids_of(table: Table, origin: Origin, side: Side) -> TrackIds:
    """Take a table's ids from its attributes."""
    if not len(table):
        return TrackIds(np.empty(0, np.int32))
    attributes = origin.attributes()
    for field in (*TRACK_FIELDS, *RECURRING_FIELDS):
        if (key := find_attribute(attributes, [field])) is None:
            continue
        ids = _numbered(attributes[key])
        if ids.numbers.max() != NONE and (field in TRACK_FIELDS or _recur(ids.numbers)):
            return ids._replace(
                numbers=ids.numbers if table.position is None else ids.numbers[table.position]
            )
    stated = option(f"{side}_fields", "track=KEY")
    hint = ID_HINTS.get(origin.format, f"Give each box a track_id, or name its key with {stated}.")
    raise InputError(
        f"{origin.source} has no track ids. {hint} Boxes alone are scored by `detmap eval`."
    )


def _recur(numbers: Indices) -> bool:
    stated = numbers[numbers != NONE]
    return len(np.unique(stated)) < len(stated)


def _numbered(values: Any) -> TrackIds:
    """Keep ids that are small whole numbers, and number any others. -1 and blanks are no id."""
    if isinstance(values, np.ndarray) or {*map(type, values)} <= {int}:
        numbers = np.asarray(values)
        if numbers.min() >= NONE and numbers.max() < 2**31:
            return TrackIds(numbers.astype(np.int32))
    spelled = [*map(_spelled, values.tolist() if isinstance(values, np.ndarray) else values)]
    codes, names = number_ids(spelled)
    is_id = np.array([str(name) not in ("", "-1") for name in names], bool)
    return TrackIds(np.where(is_id[codes], codes, NONE).astype(np.int32), names)


def _spelled(value: Any) -> int | str:
    if value is None or value != value:
        return ""
    is_whole = isinstance(value, int) or (isinstance(value, float) and value.is_integer())
    return int(value) if is_whole else str(value).strip()


# ---- Parts of a video ----------------------------------------------------------------------------


def _partly_covered(data: TrackedData) -> list[InputWarning]:
    """Warn where one side spans little of the other's frames, as with half of a video."""
    dataset, videos = data.dataset, data.videos
    spans = []
    for table in (dataset.objects, dataset.detections):
        used = count_keys(table.image, len(videos.video)) > 0
        first, last = np.full(len(videos.names), np.inf), np.full(len(videos.names), -np.inf)
        np.minimum.at(first, videos.video[used], videos.frame[used])
        np.maximum.at(last, videos.video[used], videos.frame[used])
        spans.append((first, last))
    shared = np.minimum(spans[0][1], spans[1][1]) - np.maximum(spans[0][0], spans[1][0])
    codes = ("results-cover-few-images", "labels-cover-few-images")
    warnings = []
    for code, (first, last) in zip(codes, spans, strict=True):
        is_short = (
            np.isfinite(shared)
            & (last - first >= FEWEST_FRAMES)
            & (shared < LEAST_COVERED * (last - first))
        )
        if 2 * np.count_nonzero(is_short) > len(is_short):
            at = int(is_short.argmax())
            labelled, tracked = (f"{low[at]:.0f} to {high[at]:.0f}" for low, high in spans)
            message = (
                f"In {videos.names[at]}, the labels run from frame {labelled}, and the tracks from "
                f"{tracked}. Every frame was scored. Are both of the same part of the video?"
            )
            warnings.append(InputWarning(code, message))
    return warnings[:1]
