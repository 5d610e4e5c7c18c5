"""WIDER FACE: AP on easy, medium and hard faces, as the official tool or its Python port has it."""

import functools
import io
import math
import os
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from detmap.challenges.base import Resampler
from detmap.challenges.common import (
    NO_MATCH,
    OwnMatches,
    OwnRules,
    OwnScoring,
    OwnSummary,
    as_matches,
    chosen_classes,
    locate_in_image,
    rank_in_order,
    with_attribute_columns,
    with_own_ap,
)
from detmap.data import (
    DIFFICULT,
    EXCLUDED,
    Annotations,
    Classes,
    Dataset,
    Id,
    Images,
    Origin,
    Table,
    in_box_format,
)
from detmap.data.columns import Groups, group_best_first, group_by, offsets
from detmap.engine import Scoring
from detmap.formats import NO_CLASS, SWAPPED, WIDER_LEVELS
from detmap.formats.folders import LabelFiles, label_files
from detmap.formats.outlines import no_outlines, outline_shapes
from detmap.formats.yolo import read_lines
from detmap.native import (
    Flags,
    FloatGrid,
    Floats,
    Indices,
    Ints,
    helper,
    kernel,
    parallel_for_rows,
    rows_of_task,
)
from detmap.options import Options, Side
from detmap.parsing import as_path, is_file, is_folder, read_bytes
from detmap.parsing.lines import WHOLE, WORD, Lines
from detmap.protocols import Protocol
from detmap.run import option
from detmap.utils import InputError, InputWarning, NoScoresError, first_few, import_extra

FACE, OFFICIAL, PORT = "face", "widerface", "widerface-python"
LEVELS = tuple(WIDER_LEVELS)


def read(source: Any, side: Side, options: Options) -> Annotations:
    is_mat = options.format(side) == "wider-mat"
    path = as_path(source, "WIDER FACE's files")
    if is_mat != (side == "gt"):
        held = "ground truth" if is_mat else "results"
        kind = NoScoresError if side == "dt" else InputError
        raise kind(f"{path} holds WIDER FACE's {held}. {SWAPPED}")
    return _read_faces(path, options) if is_mat else _read_results(path, options)


# ---- Reading the ground truth --------------------------------------------------------------------
#
# A MAT file per level. Each has every face, and numbers those that its level counts.


def _read_faces(path: str, options: Options) -> Annotations:
    folder = path if is_folder(path) else os.path.dirname(path)
    paths = [os.path.join(folder, name) for name in WIDER_LEVELS.values()]
    if missing := [each for each in paths if not is_file(each)]:
        raise InputError(
            f"there is no {missing[0]}. The only MAT files that are read are the three of WIDER "
            f"FACE's levels, in one folder: {', '.join(WIDER_LEVELS.values())}."
        )
    ids, boxes, starts = _decoded(paths[-1], _faces, "event_list", "file_list", "face_bbx_list")
    flagged = functools.partial(_counted_faces, starts)
    levels = {
        level: _decoded(each, flagged, "gt_list") for level, each in zip(LEVELS, paths, strict=True)
    }
    table = Table(
        np.arange(len(ids), dtype=np.int32).repeat(np.diff(starts)),
        np.zeros(len(boxes), np.int32),
        boxes,
        "xywh",
        shapes=outline_shapes(no_outlines(len(boxes)), options, path),
    )
    place = functools.partial(locate_in_image, paths[-1], ids, starts, box="face")
    origin = Origin(
        path, "wider-mat", place, functools.partial(dict, levels), "name", has_known_faults=True
    )
    images = Images(ids, listed=np.ones(len(ids), bool))
    message = (
        f"{path} is WIDER FACE, whose levels each count only some of the faces. These figures "
        f"count all, and are not the benchmark's. For those, give {option('protocol', OFFICIAL)} "
        f"or {PORT}."
    )
    notes = (InputWarning("looks-like-widerface", message),)
    return Annotations(origin, images, Classes([FACE], [FACE]), table, notes=notes)


def _decoded(path: str, decode: Any, *names: str) -> Any:
    """Pass a MAT file's variables to `decode`."""
    scipy_io = import_extra("scipy.io", "mat")
    content = io.BytesIO(read_bytes(path))
    try:
        variables = scipy_io.loadmat(content, variable_names=names)
        return decode(*(variables[name] for name in names))
    except Exception as error:  # SciPy raises a dozen kinds for a damaged file
        raise InputError(
            f"{path} is not as WIDER FACE's evaluation tools have it, with {', '.join(names)} "
            f"({type(error).__name__}: {error!s:.80}). Is it truncated?"
        ) from None


def _by_image(cells: np.ndarray) -> Iterator[np.ndarray]:
    return (image for event in cells.flat for image in event.flat)


def _faces(events: Any, files: Any, faces: Any) -> tuple[list[Id], FloatGrid, Ints]:
    """Give the images, all their boxes, and where each image's start."""
    ids: list[Id] = [
        f"{event.item()}/{stem.item()}"
        for event, stems in zip(events.flat, files.flat, strict=True)
        for stem in stems.flat
    ]
    boxes = [each.reshape(-1, 4) for _, each in zip(ids, _by_image(faces), strict=True)]
    return ids, np.ascontiguousarray(np.concatenate(boxes), float), offsets([*map(len, boxes)])


def _counted_faces(starts: Ints, numbers: Any) -> list[bool]:
    """Flag the faces that a level lists. It numbers each image's from 1."""
    lists = [each.ravel() for each in _by_image(numbers)]
    if len(lists) != len(starts) - 1:
        raise ValueError("its images are not those of the hard level")
    lengths = [*map(len, lists)]
    rows = np.concatenate(lists, dtype=np.int64, casting="unsafe") - 1
    if ((rows < 0) | (rows >= np.diff(starts).repeat(lengths))).any():
        raise ValueError("it lists a face that its image does not have")
    return np.isin(np.arange(starts[-1]), rows + starts[:-1].repeat(lengths)).tolist()


# ---- Reading the results -------------------------------------------------------------------------
#
# A file per image, with its name, a count, and `x y w h score` per face.

NUMBERS = 5  # on the line of a face
LAYOUT = "WIDER FACE's results have the image's name, a count, and then `x y w h score` per face."


def _read_results(path: str, options: Options) -> Annotations:
    files, rules = label_files(path, [".txt"]), options.protocol.benchmark
    lines = read_lines(files.paths)
    file = lines.files()
    place_in_file = np.arange(len(file)) - file.searchsorted(file)
    widths = lines.stop - lines.first
    is_count = (widths == 1) & (lines.kinds[lines.first] == WHOLE)
    # The tools read a line's first five numbers, and some models write landmarks after them.
    has_width = widths >= NUMBERS if rules in (OFFICIAL, PORT) else widths == NUMBERS
    is_face = has_width & (lines.count(lines.kinds > WORD) == widths)
    images, notes = files.images, files.notes
    if rules == OFFICIAL:
        is_read, notes = _as_counted(files, lines, place_in_file, is_count, is_face)
    else:
        is_read = place_in_file > 1
        lines.refuse(np.where(place_in_file == 1, ~is_count, is_read & ~is_face), LAYOUT)
        lines.refuse(np.bincount(file)[file] == 1, f"no count follows the first line. {LAYOUT}")
    if rules == PORT:
        images = _stated_images(files, lines, np.flatnonzero(place_in_file == 0))
    lines.keep(is_read)
    fields = lines.grid(NUMBERS)
    table = Table(
        lines.files(),
        np.zeros(len(fields), np.int32),
        *in_box_format(np.ascontiguousarray(fields[:, :4]), options.boxes("dt") or "xywh"),
        scores=fields[:, 4].copy(),
        shapes=outline_shapes(no_outlines(len(fields)), options, files.source),
    )
    origin = Origin(
        files.source, "wider-results", lines.locator(), class_numbers="name", image_entry="file"
    )
    name = FACE if rules in (OFFICIAL, PORT) else NO_CLASS
    return Annotations(origin, Images([*images]), Classes([name], [name]), table, notes=notes)


def _as_counted(
    files: LabelFiles, lines: Lines, place_in_file: Ints, is_count: Flags, is_face: Flags
) -> tuple[Flags, tuple[InputWarning, ...]]:
    """Flag the lines that the official tool reads: as many as each file's count, or none."""
    file, counts = lines.files(), np.full(len(files.paths), -1.0)
    is_stated = is_count & (place_in_file == 1)
    counts[file[is_stated]] = lines.values[lines.first[is_stated]]
    is_read = (place_in_file > 1) & (place_in_file < counts[file] + 2) & is_face
    is_sound = np.bincount(file[is_read], minlength=len(counts)) == counts
    is_read &= is_sound[file]
    is_cut = ~is_sound
    is_cut[file[(place_in_file > 1) & ~is_read & (counts[file] != 0)]] = True
    if not is_cut.any():
        return is_read, files.notes
    message = (
        f"{files.paths[is_cut.argmax()]} is malformed, or its count is not that of its lines "
        f"({np.count_nonzero(is_cut):,} in all). As in the official tool, lines past the count "
        f"were left out, and a malformed file has no detections. {LAYOUT}"
    )
    return is_read, (*files.notes, InputWarning("unread-results", message))


def _stated_images(files: LabelFiles, lines: Lines, first_lines: Ints) -> list[str]:
    """Name each file's image by its folder and its first line, as the port does."""
    images = [*files.images]
    if len(empty := np.setdiff1d(np.arange(len(images)), lines.files())):
        raise InputError(f"{files.paths[empty[0]]} is empty, which fails the port. {LAYOUT}")
    codes, texts = lines.texts(lines.first[first_lines], lines.stop[first_lines] - 1)
    for file, code in zip(lines.files()[first_lines].tolist(), codes.tolist(), strict=True):
        stem = texts[code].replace("\\", "/").rpartition("/")[2].removesuffix(".jpg")
        images[file] = posixpath.join(posixpath.dirname(images[file]), stem)
    if len(set(images)) < len(images):
        repeated = next(each for each in images if images.count(each) > 1)
        raise InputError(
            f"{files.source}: several files name the image {repeated!r} on their first line, by "
            f"which {PORT} goes. To go by the files' names, give {option('protocol', OFFICIAL)}."
        )
    return images


# ---- Matching ------------------------------------------------------------------------------------

MIN_OVERLAP = 0.5


@helper
def _nearest_whole(value: float) -> float:
    """Round as MATLAB's integers do, with halves away from 0."""
    whole = np.floor(abs(value))
    whole += abs(value) - whole >= 0.5
    return whole if value >= 0 else -whole


@helper
def _overlap(dt: Floats, face: Floats, in_integers: bool) -> float:
    """Give the IoU of two boxes of corners, with a pixel added to each side.

    The official tool's faces are integers, which makes each step's result one, the quotient too.
    """
    left, top = max(dt[0], face[0]), max(dt[1], face[1])
    right, bottom = min(dt[2], face[2]), min(dt[3], face[3])
    if right - left < -2 or bottom - top < -2:
        return 0.0
    areas = (face[2] - face[0] + 1) * (face[3] - face[1] + 1)
    areas += (dt[2] - dt[0] + 1) * (dt[3] - dt[1] + 1)
    if in_integers:
        left, top, areas = _nearest_whole(left), _nearest_whole(top), _nearest_whole(areas)
        right, bottom = _nearest_whole(right), _nearest_whole(bottom)
    width, height = right - left + 1, bottom - top + 1
    if width <= 0 or height <= 0:
        return 0.0
    shared = width * height
    if areas == shared:
        return np.inf
    return _nearest_whole(shared / (areas - shared)) if in_integers else shared / (areas - shared)


@kernel
def _find_best_faces(
    boxes: FloatGrid,
    image: Indices,
    faces: FloatGrid,
    by_image: Groups,
    in_integers: bool,
    best: Indices,
    task: int,
) -> None:
    """Write each detection's face of the highest overlap, the first of equals, if it is enough."""
    first, stop = rows_of_task(task, len(boxes))
    for row in range(first, stop):
        highest, best[row] = 0.0, NO_MATCH
        for place in range(by_image.starts[image[row]], by_image.starts[image[row] + 1]):
            overlap = _overlap(boxes[row], faces[by_image.rows[place]], in_integers)
            if overlap > highest and overlap >= MIN_OVERLAP:
                highest, best[row] = overlap, by_image.rows[place]


class Claims(NamedTuple):
    """What each detection found. No level changes that, only whether the face counts."""

    is_scored: Flags  # it is of a face, in an image that has any
    face: Indices
    is_first: Flags  # to claim its face

    def outcomes(self, counted: Flags) -> OwnMatches:
        has_face = self.face != NO_MATCH
        is_counted = np.append(counted, False)[self.face]
        is_tp, is_ignored = is_counted & self.is_first, has_face & ~is_counted
        matched = np.where(is_tp | is_ignored, self.face, np.int32(NO_MATCH))
        return OwnMatches(counted, self.is_scored, is_tp[None], is_ignored[None], matched[None])


def _claims(dataset: Dataset, is_face: Flags, order: Indices, in_integers: bool) -> Claims:
    """Match the detections, which claim faces in this order."""
    objects, detections = dataset.objects, dataset.detections
    rows = np.flatnonzero(is_face[objects.label]).astype(np.int32)
    by_image = group_by(objects.image, len(dataset.images.ids), rows)
    face, is_first = np.empty(len(detections), np.int32), np.zeros(len(detections), bool)
    boxes = detections.boxes_as("xyxy"), detections.image, objects.boxes_as("xyxy")
    step = functools.partial(_find_best_faces, *boxes, by_image, in_integers, face)
    parallel_for_rows(len(detections), step)
    is_scored = is_face[detections.label] & (np.diff(by_image.starts) > 0)[detections.image]
    face[~is_scored] = NO_MATCH
    claiming = order[face[order] != NO_MATCH]
    is_first[claiming[np.unique(face[claiming], return_index=True)[1]]] = True
    return Claims(is_scored, face, is_first)


# ---- Scoring -------------------------------------------------------------------------------------

CUTS = (1 - np.arange(1, 1001) / 1000)[::-1]  # of the rescaled scores, rising
LEAST_SINGLE = 2.0**-126


def _first_cuts(scores: Floats, is_port: bool) -> Ints:
    """Rescale the scores, and give the first cut that each passes, counted from the highest."""
    least = scores.min(initial=1.0 if is_port else math.inf)
    greatest = scores.max(initial=0.0 if is_port else LEAST_SINGLE)
    if not greatest > least:  # the tools divide 0 by 0, and that passes no cut
        return np.full(len(scores), len(CUTS), np.int64)
    passed = CUTS.searchsorted((scores - least) / (greatest - least), "right")
    return len(CUTS) - passed.astype(np.int64)


def _cuts_in_file_order(cuts: Ints, image: Indices, order: Indices) -> Ints:
    """Give each line the first cut of any later line of its image, as the port does not sort."""
    lift = image[order].astype(np.int64) * (len(CUTS) + 1)
    earlier = np.empty_like(cuts)
    earlier[order] = np.minimum.accumulate((cuts[order] + lift)[::-1])[::-1] - lift
    return earlier


def _ap(cuts: Ints, is_tp: Flags, faces: int) -> float:
    """Sum the rises in recall from cut to cut, each times the best precision from there on."""
    if not faces:
        return math.nan
    found = np.bincount(cuts[is_tp], minlength=len(CUTS))[: len(CUTS)]
    kept = np.bincount(cuts, minlength=len(CUTS))[: len(CUTS)].cumsum()
    precision = found.cumsum() / np.maximum(kept, 1)
    return float((found * np.maximum.accumulate(precision[::-1])[::-1]).sum() / faces)


class WiderScoring(OwnScoring):
    cuts: Ints  # per detection


def _order_warnings(dataset: Dataset, order: Indices) -> Iterator[InputWarning]:
    image, scores = dataset.detections.image[order], dataset.scores[order]
    if len(unsorted := np.unique(image[1:][(np.diff(image) == 0) & (np.diff(scores) > 0)])):
        yield InputWarning(
            "unsorted-detections",
            f"The detections of {len(unsorted):,} images are not in order of score, such as those "
            f"of {dataset.images.display_names()[unsorted[0]]!r}. The port does not sort them, "
            f"which skews its figures. Sort them, or give {option('protocol', OFFICIAL)}.",
        )


# ---- The challenge -------------------------------------------------------------------------------


class WiderFace(OwnRules):
    needs_attributes = True
    refusals: ClassVar[Mapping[str, str]] = {
        **OwnRules.refusals,
        "ignore_regions": "a detection is measured only against faces",
    }
    meanings: ClassVar[Mapping[str, str]] = {
        "AP_easy": "on the faces of the easy level",
        "AP_medium": "on those of the medium level",
        "AP_hard": "on those of the hard level; the analyses take this one",
    }
    own_warnings = ("looks-like-widerface",)
    needs_every_image = False

    def without_results(
        self, images: Sequence[Id], origin: Origin, options: Options
    ) -> tuple[InputWarning, ...]:
        if options.only_images is not None:
            return ()
        fault = f"{origin.source} has no file for {len(images):,} images: {first_few(images, 3)}."
        remedy = f"To score a subset, give {option('only_images')}."
        if options.protocol.benchmark == PORT:
            raise InputError(f"{fault} {PORT} needs one for each, as the port does. {remedy}")
        return (InputWarning("unread-results", f"{fault} Their faces count as missed. {remedy}"),)

    @np.errstate(over="ignore", invalid="ignore")  # a diverged model's numbers may be huge
    def score(self, dataset: Dataset, protocol: Protocol) -> Scoring:
        labels, images = dataset.objects.label, len(dataset.images.ids)
        is_face = _face_class(dataset)
        remedy = f"The levels are in the benchmark's {', '.join(WIDER_LEVELS.values())}."
        dataset = with_attribute_columns(dataset, LEVELS, is_face[labels], remedy)
        objects, image = dataset.objects, dataset.detections.image
        is_port = protocol.benchmark == PORT
        best_first = group_best_first(image, images, dataset.scores)
        order = group_by(image, images).rows if is_port else best_first.rows
        claims = _claims(dataset, is_face, order, in_integers=not is_port)
        is_of_face = is_face[dataset.detections.label]
        cuts = np.full(len(image), len(CUTS), np.int64)
        cuts[is_of_face] = _first_cuts(dataset.scores[is_of_face], is_port)
        cuts = _cuts_in_file_order(cuts, image, order) if is_port else cuts

        figures, can_count = {}, is_face[labels] & ~objects.flagged(EXCLUDED)
        for level in LEVELS:  # the analyses take the last
            outcomes = claims.outcomes(can_count & (np.asarray(objects.shapes[level]) > 0))
            rows = claims.is_scored & ~outcomes.is_ignored[0]
            faces = int(outcomes.counted.sum())
            figures[f"AP_{level}"] = _ap(cuts[rows], outcomes.is_tp[0, rows], faces)

        is_ignored = ~(np.asarray(objects.shapes[LEVELS[-1]]) > 0)
        dataset = replace(dataset, objects=objects.with_flag(DIFFICULT, is_ignored))
        matches = as_matches(dataset, protocol, outcomes, best_first)
        ranking = rank_in_order(dataset, protocol, matches)
        columns = {name: np.where(is_face, value, np.nan) for name, value in figures.items()}
        ap = columns["AP_hard"]
        summary = OwnSummary(figures, ap, is_face, columns | {"AP50": ap}, map_name="AP_hard")
        ranking = with_own_ap(ranking, ap)
        warnings = _order_warnings(dataset, order) if is_port else ()
        scoring = WiderScoring(dataset, matches, ranking, summary, warnings)
        scoring.cuts = cuts
        return scoring

    def resampler(self, scoring: Scoring) -> Resampler:
        assert isinstance(scoring, WiderScoring)
        (_, rows, is_tp), dataset = scoring.ranking.tp_fp(), scoring.dataset
        image, cuts = dataset.detections.image[rows], scoring.cuts[rows]
        face_image = dataset.objects.image[scoring.matches.counted[0]]
        is_face = scoring.ranking.objects[0] > 0

        def figures(kept: Flags) -> tuple[Floats, float]:
            own = kept[image]
            ap = _ap(cuts[own], is_tp[own], int(kept[face_image].sum()))
            return np.where(is_face, ap, np.nan), ap

        return figures


def _face_class(dataset: Dataset) -> Flags:
    """Flag the one class that is scored: that named so, or else that of the most objects."""
    names = dataset.classes.display_names()
    counts = np.bincount(dataset.objects.label, minlength=1)
    label = names.index(FACE) if FACE in names else counts.argmax()
    return (np.arange(len(names)) == label) & chosen_classes(dataset)


CHALLENGE = WiderFace()
