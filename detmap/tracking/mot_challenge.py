"""MOTChallenge's files as tracks: its folders, its seqmaps, and the rules of each release."""

import functools
import itertools
import os
import re
from collections import defaultdict
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from detmap.data import Annotations, Classes
from detmap.data.columns import count_keys
from detmap.data.ids import split_name
from detmap.formats import NO_CLASS, SWAPPED, has_table_header, head_of, most, mot, number_rows
from detmap.formats.folders import LabelFiles, class_list_beside, is_side_file, skipped, walk
from detmap.formats.mot import DISTRACTORS, MOT20_DISTRACTOR, PEDESTRIAN, SUFFIXES, MotRows
from detmap.formats.names import read_names
from detmap.native import Flags
from detmap.options import Options, Side
from detmap.parsing import as_path, input_suffix, is_file, is_folder, read_utf8, suffix
from detmap.pipeline import with_stated_coordinates
from detmap.run import current_run, option
from detmap.tracking.pairing import offset_remedy
from detmap.utils import InputError, first_few

PLAIN, MOT15, MOT17, MOT20 = "plain", "mot15", "mot17", "mot20"
RELEASES = {15: MOT15, 16: MOT17, 17: MOT17, 20: MOT20}
LAST_CLASS = 13
SAMPLED_FILES = 3
PERSON = "person"
PEDESTRIANS = Classes([PEDESTRIAN], ["pedestrian"], np.ones(1, bool))


# ---- Folders and seqmaps -------------------------------------------------------------------------


def _text_files(source: Any, stated: str | None) -> list[str]:
    """List a source's files that may be MOT's, with their paths. None may, under another format."""
    if stated not in (None, "mot") or not isinstance(source, str | os.PathLike):
        return []
    if not is_folder(path := as_path(source, "the source")):
        return [path] if stated or input_suffix(path) in SUFFIXES else []
    names = (name for name in walk(path) if suffix(name) in SUFFIXES)
    return [os.path.join(path, name) for name in names if not is_side_file(path, name)]


def _has_mot_lines(path: str) -> bool:
    """Tell whether a file's lines start with a frame, an id and a box. Ids are expected here."""
    head = head_of(path)
    return not has_table_header(head) and most(
        len(row) > mot.SCORE
        and not np.isnan(row[: mot.SCORE + 1]).any()
        and row[0] % 1 == row[1] % 1 == 0
        for row in number_rows(head)
    )


def _are_mot(paths: list[str], stated: str | None) -> bool:
    filled = (path for path in paths if re.search(rb"\d", head_of(path)))
    return bool(stated and paths) or any(
        map(_has_mot_lines, itertools.islice(filled, SAMPLED_FILES))
    )


def read_seqmap(path: Any) -> list[str]:
    """Read the names of videos, one to a line, after any header."""
    lines = read_utf8(as_path(path, "seqmap")).decode().splitlines()
    names = [name for line in lines if (name := line.partition(",")[0].strip().strip('"'))]
    return [*dict.fromkeys(names)]


def listed_videos(seqmap: Any, known: list[str], source: str) -> list[str]:
    """Give the videos that a seqmap lists, which must all be known."""
    names = read_seqmap(seqmap)
    current_run().record({"seqmap": os.fspath(seqmap)})
    names = (
        names[1:] if names and names[0] not in known and not re.search(r"\d", names[0]) else names
    )
    if not names or (unknown := [name for name in names if name not in known]):
        fault = f"{first_few(unknown)}, which {source} lacks" if names else "no video"
        raise InputError(f"{seqmap} lists {fault}. The videos there are {first_few(known)}.")
    return names


def truth_files(gt: Any, tracks: Any, seqmap: Any, options: Options) -> LabelFiles | None:
    """Find the file of each video to score, if the ground truth is MOT's. `images` names them."""
    paths = _text_files(gt, options.gt_format) if options.gt_fields is None else []
    standard = [path for path in paths if mot.stem_of(path) == "gt"]
    has_layout = bool(standard) and not has_table_header(head_of(standard[0]))
    paths = (
        standard or [path for path in paths if "seqmap" not in os.path.relpath(path, gt)] or paths
    )
    if not has_layout and not _are_mot(paths, options.gt_format):
        return None
    sets = defaultdict(list)  # by the folder that holds a set of videos
    for path in paths:
        sets[_folder_of_set(path)].append(path)
    source = os.fspath(gt)
    wanted = read_seqmap(seqmap) if seqmap else [*map(mot.video_of, _text_files(tracks, None))]
    folder = _choose_set(sets, source, wanted, options.split)
    path_of: dict[str, str] = {}
    for path in sets[folder]:
        if (other := path_of.setdefault(mot.video_of(path), path)) != path:
            raise InputError(f"{other} and {path} are labels of one video. Keep one.")
    is_one_video = not is_folder(source) or os.path.relpath(folder, source).startswith(os.pardir)
    seqmap = seqmap or (None if is_one_video else _seqmap_beside(folder))
    names = listed_videos(seqmap, [*path_of], source) if seqmap else [*path_of]
    return LabelFiles(source, [path_of[name] for name in names], names)


def _is_in_gt_folder(path: str) -> bool:
    return os.path.basename(os.path.dirname(os.path.abspath(path))) == "gt"


def _folder_of_set(path: str) -> str:
    """Give the folder above a video's own, or that which holds a file named after its video."""
    steps = 2 + _is_in_gt_folder(path) if mot.stem_of(path) == "gt" else 1
    return os.path.normpath(os.path.join(path, *[os.pardir] * steps))


def _choose_set(
    sets: dict[str, list[str]], source: str, wanted: list[str], split: str | None
) -> str:
    """Choose among folders such as MOT17-train and MOT20-train, by name or by the wanted videos."""
    titles = {folder: os.path.basename(os.path.abspath(folder)) for folder in sets}
    fitting = [*sets]
    if split is not None:
        fitting = [
            folder
            for folder, title in titles.items()
            if split_name(split) in map(split_name, [title, *re.split(r"[-_ ]", title)])
        ]
    if len(fitting) > 1:
        fitting = [
            each for each in fitting if not {*map(mot.video_of, sets[each])}.isdisjoint(wanted)
        ]
    if len(fitting) != 1:
        raise InputError(
            f"{source} has videos in {first_few(sets, 8, str)}. Name one such folder, or choose it "
            f"with {option('split')}{'' if split is None else f', which {split!r:.40} does not'}."
        )
    return fitting[0]


def _seqmap_beside(folder: str) -> str | None:
    """Find a set's seqmap where TrackEval or DanceTrack keeps it, or in the set's own folder."""
    parent, name = (
        os.path.normpath(os.path.join(folder, os.pardir)),
        os.path.basename(os.path.abspath(folder)),
    )
    places = [
        os.path.join(parent, "seqmaps", f"{name}.txt"),
        os.path.join(parent, f"{name}_seqmap.txt"),
    ]
    return next(filter(is_file, [*places, os.path.join(folder, "seqmap.txt")]), None)


def track_files(
    tracks: Any, truth: LabelFiles | None, is_chosen: bool, options: Options
) -> LabelFiles | None:
    """Find the tracks' file for each video that has one, if they are MOT's.

    Unless the videos were chosen by the caller, files for others get a warning.
    """
    paths = _text_files(tracks, options.dt_format) if options.dt_fields is None else []
    videos = set(truth.images if truth else map(mot.video_of, paths))
    own = [path for path in paths if mot.video_of(path) in videos]
    is_named = truth is not None and any(
        suffix(path) == ".txt" and not has_table_header(head_of(path))
        for path in own[:SAMPLED_FILES]
    )
    is_empty = bool(truth and paths) and len(paths) == 1 and not head_of(paths[0]).strip()
    if not is_named and not is_empty and not _are_mot(own or paths, options.dt_format):
        return None
    if truth and len(videos) == len(paths) == 1 and not (own or _is_another_video(paths[0], truth)):
        return LabelFiles(os.fspath(tracks), paths, truth.images)
    path_of: dict[str, str] = {}
    for path in sorted(own, key=lambda each: each.count(os.sep)):
        other = path_of.setdefault(mot.video_of(path), path)
        if other != path and other.count(os.sep) == path.count(os.sep):
            raise InputError(
                f"{other} and {path} are tracks of one video. Name one tracker's folder."
            )
    others = [path for path in paths if path not in own and _has_mot_lines(path)]
    notes = (
        (skipped(os.fspath(tracks), others, "of videos without labels"),)
        if others and not is_chosen
        else ()
    )
    return LabelFiles(os.fspath(tracks), [*path_of.values()], [*path_of], notes=notes)


def _is_another_video(path: str, truth: LabelFiles) -> bool:
    """Tell whether a file is named as a sibling of the one video, as MOT17-04 is of MOT17-02."""
    names = mot.video_of(path), truth.images[0]
    return len({re.sub(r"\d+", "#", name) for name in names}) == 1


# ---- Rules ---------------------------------------------------------------------------------------


class Truth(NamedTuple):
    """Ground truth, and what its rules make of it."""

    annotations: Annotations
    protocol: str
    is_bystander: Flags | None = None  # by position in the source
    frames: dict[str, range] = {}  # noqa: RUF012  (those that each video may have)


def read_truth(files: LabelFiles, protocol: str | None, options: Options) -> Truth:
    """Read ground truth under a protocol, or else under the one that its names and classes show."""
    rows = mot.read_rows(files.paths)
    is_flagged = (rows.score >= 1) | (rows.score <= -1)
    if 2 * np.count_nonzero(~is_flagged & (rows.score != 0)) > len(is_flagged) and not protocol:
        raise InputError(f"{files.source} has scores where MOT ground truth has a flag. {SWAPPED}")
    names = class_list_beside(files.paths[0])
    is_named, has_classes = bool(names), _has_classes(rows)
    numbers = np.trunc(rows.label, out=rows.label)
    shown = protocol or _shown_release(files, is_flagged, numbers, has_classes, is_named)
    protocol, is_assumed = shown or MOT17, shown is None
    label, classes, is_bystander = np.zeros(len(numbers), np.int32), PEDESTRIANS, ~is_flagged
    if protocol in (MOT17, MOT20):
        if len(wrong := np.flatnonzero((numbers < 1) | (numbers > LAST_CLASS))):
            raise InputError(
                f"{rows.locator()(wrong[0])}: the class is {numbers[wrong[0]]:g}, and {protocol}'s "
                f"run from 1 to {LAST_CLASS}. For labels without classes, give "
                f"{option('protocol', MOT15)}, and for your own, {option('protocol', PLAIN)}."
            )
        is_flagged &= numbers == PEDESTRIAN
        pardons = np.isin(
            np.arange(LAST_CLASS + 1), DISTRACTORS + (MOT20_DISTRACTOR,) * (protocol == MOT20)
        )
        is_bystander = ~is_flagged & ~pardons[numbers.astype(np.int8)]
    elif protocol == PLAIN:
        is_bystander[:], classes = False, Classes([NO_CLASS], [NO_CLASS])
        if has_classes:
            label, classes = mot.numbered_classes(numbers)
    classes = classes if options.only_classes is None else classes._replace(listed=None)
    if is_assumed:
        remedy = f"give {option('protocol', MOT20)}"
        files = files._replace(notes=mot.assumed_mot17(rows, numbers == MOT20_DISTRACTOR, remedy))
    frames = dict(zip(files.images, _possible_frames(rows), strict=True))
    _require_frames(rows, [*frames.values()], files.images)
    found = _annotate(rows, files, "gt", protocol, options, label, classes, is_flagged)
    if all(each.stop <= mot.FRAME_MASK for each in frames.values()):
        found = found._replace(
            images=found.images._replace(listed=np.ones(len(found.images.ids), bool))
        )
    return Truth(mot.with_class_list(found, names, options), protocol, is_bystander, frames)


def _has_classes(rows: MotRows) -> bool:
    return bool((rows.label >= 0).any()) and not mot.has_world_position(rows)


def _shown_release(
    files: LabelFiles, is_flagged: Flags, numbers: np.ndarray, has_classes: bool, is_named: bool
) -> str | None:
    """Give the protocol that the labels show. None if they are MOT17's or MOT20's, but not which.

    People copy the benchmark's folders for data of their own, so a folder's name settles only which
    release it is, where the classes already look like the benchmark's.
    """
    in_names = {RELEASES.get(mot.release_of(f"/{name}")) for name in files.images} - {None}
    if len(in_names) > 1:
        raise InputError(
            f"{files.source} has videos of several releases, whose rules differ. Score each with a "
            f"{option('seqmap')}, or choose one set of rules with {option('protocol')}."
        )
    if not has_classes:
        return PLAIN if is_named else MOT15
    if in_names:
        return in_names.pop()
    if (
        is_named
        or (is_flagged & (numbers != PEDESTRIAN)).any()
        or not 1 <= numbers.min() <= numbers.max() <= LAST_CLASS
    ):
        return PLAIN
    return {16: MOT17, 17: MOT17, 20: MOT20}.get(mot.release_of(files.paths[0]))


def _possible_frames(rows: MotRows) -> list[range]:
    """Give each file's frames: from 1, or from 0 if it has that, and up to any stated end."""
    found = []
    for path, first, stop in zip(rows.paths, rows.starts, rows.starts[1:], strict=False):
        length, frames = mot.sequence_info(path)[0], rows.frame[first:stop]
        ends = np.array([frames.min(), frames.max()] if len(frames) else [], np.int64)
        start = int(0 not in ends)
        found.append(
            range(start, mot.FRAME_MASK + 1) if length is None else mot.all_frames(ends, length)
        )
    return found


def _require_frames(
    rows: MotRows, possible: list[range], videos: list[str], offset: int | None = None
) -> None:
    """Refuse a frame outside its video. `offset` is None for the ground truth."""
    for file, (frames, video) in enumerate(zip(possible, videos, strict=True)):
        own, shift = rows.frame[rows.starts[file] : rows.starts[file + 1]], offset or 0
        if len(own) and not (int(own.min()) + shift in frames and int(own.max()) + shift in frames):
            shifted = own.astype(np.int64) + shift
            row = int(((shifted < frames.start) | (shifted >= frames.stop)).argmax())
            cause = f"before the start of {video}, whose frames count from {frames.start}"
            if (frame := int(shifted[row])) >= frames.start:
                cause = f"past the end of {video}, whose seqLength is {len(frames):,}"
            remedy = offset_remedy(frame, frames) if offset == 0 else ""
            place = rows.locator()(rows.starts[file] + row)
            raise InputError(f"{place}: frame {frame} is {cause}. {remedy}".strip())


def read_tracks(files: LabelFiles, truth: Truth, offset: int, options: Options) -> Annotations:
    rows = mot.read_rows(files.paths)
    if truth.frames:
        _require_frames(rows, [truth.frames[name] for name in files.images], files.images, offset)
    has_classes, classes = _has_classes(rows), Classes([NO_CLASS], [NO_CLASS])
    numbers = np.trunc(rows.label, out=rows.label)
    label, is_other = np.zeros(len(numbers), np.int32), numbers > PEDESTRIAN
    if truth.protocol != PLAIN:
        classes = Classes([PEDESTRIAN])
        if is_other.any() and has_classes and not options.class_agnostic:
            if options.class_map is None and options.only_classes is None:
                raise InputError(
                    f"{rows.locator()(int(is_other.argmax()))}: the class is "
                    f"{numbers[is_other][0]:g}, and {truth.protocol} scores pedestrians alone, "
                    "which are 1, 0 or -1. Leave out the others with "
                    f"{option('only_classes', 'pedestrian')}, count them all with "
                    f"{option('class_agnostic', True)}, or give {option('protocol', PLAIN)}."
                )
            label, classes = mot.numbered_classes(numbers.clip(PEDESTRIAN))
    elif has_classes:
        label, classes = mot.numbered_classes(numbers)
    return _annotate(rows, files, "dt", truth.protocol, options, label, classes, np.empty(0, bool))


def _annotate(
    rows: MotRows, files: LabelFiles, side: Side, protocol: str, options: Options, *classes: Any
) -> Annotations:
    found = mot.annotate(rows, files, side, options, *classes)
    columns = {"track_id": np.trunc(rows.track, out=rows.track)}
    if side == "gt" and (rows.visibility >= 0).any():
        columns["visibility"] = rows.visibility
    # Under the benchmark's rules, both sides' class numbers are its ids.
    origin = found.origin._replace(
        attributes=functools.partial(dict, columns), has_ids=protocol != PLAIN
    )
    return with_stated_coordinates(found._replace(origin=origin), side, options)


def with_pedestrians_paired(
    gt: Annotations, dt: Annotations, options: Options
) -> tuple[Annotations, Annotations]:
    """Pair the benchmark's one class with the tracks' "person", or with their only class."""
    listed = options.dt_names or options.names
    if PERSON in (*dt.classes.display_names(), *(read_names(listed).values() if listed else ())):
        gt = gt._replace(classes=gt.classes._replace(names=[PERSON]))
    if np.count_nonzero(count_keys(dt.table.label, len(dt.classes.ids))) > 1:
        return gt, dt
    table = replace(dt.table, label=np.zeros(len(dt.table), np.int32))
    return gt, dt._replace(classes=Classes([NO_CLASS], [NO_CLASS]), table=table)
