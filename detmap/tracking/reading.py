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
    Dataset,
    Table,
)
from detmap.data.columns import count_keys, number_distinct
from detmap.data.ids import number_ids
from detmap.engine.assignment import NONE
from detmap.formats.attributes import TRACK_FIELDS, find_attribute
from detmap.formats.fields import stated_fields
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
from detmap.tracking.frames import BYSTANDER, COUNTED, DISTRACTOR, ID_BITS, REGION
from detmap.tracking.mot_challenge import PLAIN, Truth
from detmap.tracking.pairing import FrameChoices, Pairing, frames_as_images, pair_frames
from detmap.tracking.scoring import TrackedData, TrackIds
from detmap.tracking.videos import Videos, videos_of
from detmap.utils import InputError, InputWarning, first_few, pluralize

MISSING_VIDEOS = "missing-videos"
# These may be a box's own number, so they are a track's only where one recurs.
RECURRING_FIELDS = ("objectid", "objectids", "objid", "targetid", "identity", "id", "ids")
DISTRACTOR_FLAGS = EXCLUDED | IGNORE | DIFFICULT | UNLABELLED
REGION_FLAGS = CROWD | GROUP_OF | IGNORE_REGION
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
    gt: Any, tracks: Any, protocol: str | None, choices: FrameChoices, options: Options
) -> Loaded:
    """Read, join, edit and select, as for mAP, and find each box's id and each image's video."""
    truth_files = mot_challenge.truth_files(gt, tracks, choices.seqmap, options)
    if truth_files is not None:
        truth = mot_challenge.read_truth(truth_files, protocol, options)
    elif protocol in (None, PLAIN):
        truth = Truth(_read(frames_as_images(gt) or gt, "gt", options), PLAIN)
    else:
        raise InputError(
            f"{option('protocol', protocol)} takes its classes and flags from MOTChallenge's "
            "gt.txt, and the ground truth is in another format. Leave the option out."
        )
    objects, options = truth.annotations, with_stated_sigmas(truth.annotations, options)
    known = videos_of(objects)
    is_chosen = "seqmap" in current_run().applied or options.split is not None
    files = mot_challenge.track_files(tracks, truth_files, is_chosen, options)
    in_memory = frames_as_images(tracks, objects, known)
    if files is None:
        boxes = _read(in_memory or tracks, "dt", options, objects)
        if truth.protocol != PLAIN:
            objects, boxes = mot_challenge.with_pedestrians_paired(objects, boxes, options)
    else:
        boxes = mot_challenge.read_tracks(files, truth, choices.offset, options)
    # A video without a box was not forgotten if it has a file, or if the tracks list every frame.
    lists_all = len(boxes.images.ids) >= len(objects.images.ids) or len(known.names) == 1
    covered = files.images if files and truth_files else known.names if lists_all else []
    object_ids, track_ids = _ids_of(objects, "gt", options), _ids_of(boxes, "dt", options)
    pairing = pair_frames(
        objects, known, _with_scores(boxes, options), bool(in_memory), choices, options
    )
    dataset = _joined(objects, pairing, options)
    videos = pairing.videos_in(dataset)
    images = _chosen_images(
        dataset, videos, choices._replace(seqmap=None) if truth_files else choices, options
    )
    _require_every_video(dataset, videos, images, covered)
    unfiltered = apply_edits(dataset, options)
    classes = selection_mask(unfiltered.classes, options.only_classes)
    chosen = select(unfiltered, options.protocol, images, classes)
    chosen = merge_classes(chosen) if options.class_agnostic else chosen
    roles = _roles(chosen.objects, truth.is_bystander)
    ids = object_ids.of_rows(chosen.objects), track_ids.of_rows(chosen.detections)
    data, warnings = _without_untracked(TrackedData(chosen, videos.take(images), roles, *ids))
    return Loaded(data, truth.protocol, unfiltered, [*unfiltered.notes, *warnings])


def _read(source: Any, side: Side, options: Options, other: Any = None) -> Annotations:
    """Read a side. If only its ids' and videos' keys are stated, its own reader still serves."""
    fields = {name: paths[0] for name, paths in stated_fields(options, side).items()}
    if not fields or not fields.keys() <= {"track", "video"}:
        return read_side(source, side, options, other)
    try:
        found = read_side(source, side, options._replace(**{f"{side}_fields": None}))
    except InputError:
        return read_side(source, side, options, other)
    track, video = fields.get("track"), fields.get("video")
    attributes, records = found.origin.attributes(), found.images.attributes()
    is_coco = found.origin.format == "coco"
    has_video = is_coco and any(video in each for each in records.values())
    absent = [track] * (track not in (None, *attributes)) + [video] * (
        video is not None and not has_video
    )
    if absent and is_coco:
        raise InputError(
            f"{found.origin.source} has no {absent[0]!r:.60} for {option(f'{side}_fields')}"
        )
    if absent:
        return read_side(source, side, options, other)
    if video:
        stated = {image: {**own, "video": own.get(video)} for image, own in records.items()}
        found = found._replace(images=found.images._replace(attributes=stated.copy))
    if track:
        columns = {**attributes, TRACK_FIELDS[0]: attributes[track]}
        notes = tuple(each for each in found.notes if f"class={track}" not in each.message)
        found = found._replace(origin=found.origin._replace(attributes=columns.copy), notes=notes)
    return found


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


def _joined(objects: Annotations, pairing: Pairing, options: Options) -> Dataset:
    """Join the sides. The pictures are opened for their sizes only if anything needs those."""
    boxes = pairing.tracks
    has_units = objects.normalized or boxes.normalized or options.gt_units or options.dt_units
    if not has_units and not geometry(options.protocol.iou_type).is_raster:
        options = options._replace(images=None)
    return prepare(join(objects, boxes, options, pairing.link), options)


def _chosen_images(
    dataset: Dataset, videos: Videos, choices: FrameChoices, options: Options
) -> Flags:
    is_chosen = selection_mask(dataset.images, options.only_images)
    is_chosen = np.ones(len(videos.video), bool) if is_chosen is None else is_chosen
    if choices.labelled_only:
        is_chosen = is_chosen & (count_keys(dataset.objects.image, len(is_chosen)) > 0)
    if choices.seqmap is None:
        return is_chosen
    listed = mot_challenge.listed_videos(choices.seqmap, videos.names, dataset.object_origin.source)
    return is_chosen & np.isin(videos.names, listed)[videos.video]


def _require_every_video(
    dataset: Dataset, videos: Videos, images: Flags, covered: list[str]
) -> None:
    """Refuse tracks that leave out a video, which most often means that a run did not finish."""
    has_boxes = count_keys(dataset.detections.image, len(images)) > 0
    absent = sorted({*videos.video[images].tolist()}.difference(videos.video[has_boxes].tolist()))
    known = set(covered)
    missing = [videos.names[each] for each in absent if videos.names[each] not in known]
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


def _ids_of(side: Annotations, name: Side, options: Options) -> TrackIds:
    """Take the id of each of a source's records from its attributes."""
    if not len(side.table):
        return TrackIds(np.empty(0, np.int32))
    origin, attributes = side.origin, side.origin.attributes()
    for field in (*TRACK_FIELDS, *RECURRING_FIELDS):
        if (key := find_attribute(attributes, [field])) is None:
            continue
        ids = _numbered(attributes[key])
        if ids.numbers.max() != NONE and (field in TRACK_FIELDS or _recur(ids.numbers)):
            may_merge = options.class_map is not None or options.class_agnostic
            return _kept_apart(ids, side) if may_merge else ids
    stated = option(f"{name}_fields", "track=KEY")
    hint = ID_HINTS.get(origin.format, f"Give each box a track_id, or name its key with {stated}.")
    raise InputError(
        f"{origin.source} has no track ids. {hint} Boxes alone are scored by `detmap eval`."
    )


def _kept_apart(ids: TrackIds, side: Annotations) -> TrackIds:
    """Put the class before each id, if every class counts its own, so that a merge mixes none.

    The sign is an id that two classes have in one frame. Without it, a track that changes its class
    stays one track.
    """
    table, own = side.table, ids.of_rows(side.table).numbers
    rows = np.flatnonzero(own != NONE)
    in_frame = number_distinct(table.image[rows].astype(np.int64) << ID_BITS | own[rows])
    if (table.label[rows][in_frame.first_rows][in_frame.codes] == table.label[rows]).all():
        return ids
    codes, firsts = number_distinct(table.label[rows].astype(np.int64) << ID_BITS | own[rows])
    numbers, classes = np.full_like(ids.numbers, NONE), side.classes.display_names()
    numbers[table.positions()[rows]] = codes
    pairs = zip(table.label[rows[firsts]].tolist(), ids.spelled(own[rows[firsts]]), strict=True)
    return TrackIds(numbers, [f"{classes[label]} {name}" for label, name in pairs])


def _without_untracked(data: TrackedData) -> tuple[TrackedData, list[InputWarning]]:
    """Leave out the tracked boxes without an id, which are unconfirmed. Refuse such an object."""
    dataset, object_ids, track_ids = data.dataset, data.object_ids.numbers, data.track_ids.numbers
    objects, boxes = dataset.objects, dataset.detections
    object_ids[data.roles == REGION] = NONE
    if len(lacking := np.flatnonzero((object_ids == NONE) & (data.roles == COUNTED))):
        raise InputError(
            f"{dataset.object_origin.locate(objects.position_of(lacking[0]))}: the object has no "
            f"track id ({len(lacking):,} in all). Give it one, or leave out a class that is not "
            f"tracked with {option('only_classes')}."
        )
    if not len(lacking := np.flatnonzero(track_ids == NONE)):
        return data, []
    message = (
        f"{dataset.detection_origin.locate(boxes.position_of(lacking[0]))}: the box has no track "
        f"id, and was left out ({len(lacking):,} of {len(boxes):,})."
    )
    kept = np.flatnonzero(track_ids != NONE)
    data = data._replace(
        dataset=replace(dataset, detections=boxes.take(kept)),
        track_ids=data.track_ids._replace(numbers=track_ids[kept]),
    )
    return data, [InputWarning("untracked-boxes", message)]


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
