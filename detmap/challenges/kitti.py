"""KITTI's objects: each object takes a detection, anew at each of up to 41 cuts in the score.

The analyses get the moderate level's matches by score, which are the same at every confidence.
"""

import functools
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from detmap.challenges.base import ClassRows, Resampler
from detmap.challenges.common import (
    BY_OVERLAP,
    CLASSES_DIFFER,
    FinishedRanking,
    OwnMatches,
    OwnRules,
    OwnScoring,
    OwnSummary,
    as_matches,
    chosen_classes,
    other_rules_warning,
    rank_in_order,
)
from detmap.data import (
    EXCLUDED,
    IGNORE_REGION,
    Annotations,
    Classes,
    Dataset,
    Images,
    Origin,
    Table,
)
from detmap.data.columns import Column
from detmap.data.ids import image_name
from detmap.display import Section, TextTable
from detmap.engine import Scoring
from detmap.engine.curves import Curves
from detmap.engine.summary import class_mean
from detmap.formats import SWAPPED
from detmap.formats.folders import LabelFiles, label_files
from detmap.formats.names import number_labels
from detmap.formats.outlines import no_outlines, outline_shapes
from detmap.formats.yolo import read_lines
from detmap.geometry import ANY_OVERLAP, PairFinder, Pairs, geometry
from detmap.geometry.base import CUBOID
from detmap.native import (
    Flags,
    FloatGrid,
    Floats,
    Indices,
    Ints,
    chunk_ranges,
    helper,
    kernel,
    parallel_map,
)
from detmap.options import Options, Side
from detmap.parsing import is_file, read_utf8
from detmap.parsing.lines import WORD, Lines
from detmap.protocols import Protocol
from detmap.run import option
from detmap.utils import InputError, InputWarning, NoScoresError, first_few

# ---- Reading -------------------------------------------------------------------------------------
#
# KITTI's objects: a file per frame, with a class and fourteen numbers on each line, and a score.
#
# The 3D boxes are in the camera's frame. They are turned so that x points right, y ahead and z up.

TRUNCATED, OCCLUDED, ALPHA, LEFT, TOP, RIGHT, BOTTOM = range(7)
HEIGHT, WIDTH, LENGTH, X, Y, Z, ROTATION, SCORE = range(7, 15)
NO_POSITION = -1000
LARGEST_NUMBER = 1e50
REGION = "DontCare"
CLASSES = ("car", "pedestrian", "cyclist")  # in the order of `Protocol.class_thresholds`
NEIGHBOURS = {"car": "van", "pedestrian": "person_sitting"}  # neither needed nor false
SPELLINGS = {name: name.capitalize() for name in (*CLASSES, *NEIGHBOURS.values())}
SPELLINGS[REGION.lower()] = REGION
LAYOUT = (
    "a KITTI line is `class truncated occluded alpha left top right bottom height width length "
    "x y z rotation`, and a detection adds its score."
)


def read(source: Any, side: Side, options: Options) -> Annotations:
    files = every = label_files(source, [".txt"])
    if options.split is not None:
        files = _in_split(files, options.split)
    if options.boxes(side) not in (None, "xyxy"):
        raise InputError(f"{files.source} is KITTI's, so {option(f'{side}_boxes')} does not apply")
    lines = read_lines(files.paths)
    name_end = _end_of_name(lines)
    fields = _fields(lines, name_end, side, files.source)
    is_official = bool(options.protocol.class_thresholds)
    label, classes = _classes(lines, name_end, is_official)
    names = np.array([name.lower() for name in classes.display_names()], object)
    is_region = (names == REGION.lower())[label] & (side == "gt")
    is_3d = geometry(options.protocol.iou_type).is_ground_plan
    has_measure = _has_measure(fields, options.protocol.iou_type)

    shapes: dict[str, Column] = {CUBOID: _cuboids(fields)} if is_3d else {}
    if is_official:
        columns = {"truncated": TRUNCATED, "occluded": OCCLUDED, "alpha": ALPHA}
        shapes |= {name: fields[:, column].copy() for name, column in columns.items()}
        shapes |= {"pixel_height": fields[:, BOTTOM] - fields[:, TOP], "has_measure": has_measure}
    elif is_3d:
        lines.refuse(
            ~has_measure & ~is_region,
            f"the 3D box is a placeholder. Score the 2D boxes with {option('iou_type', 'bbox')}.",
        )
    else:
        shapes |= outline_shapes(no_outlines(len(label)), options, files.source)
    table = Table(
        lines.files(),
        label,
        np.ascontiguousarray(fields[:, LEFT:HEIGHT]),
        "xyxy",
        scores=fields[:, SCORE].copy() if side == "dt" else None,
        flags=is_region * np.uint8(IGNORE_REGION) if side == "gt" else None,
        shapes=shapes,
    )
    origin = Origin(
        files.source,
        "kitti",
        lines.locator(),
        class_numbers="name",
        names_corners=True,
        image_entry="file",
    )
    notes = files.notes
    if side == "dt" and (is_official or not is_3d):
        notes += _without_image_boxes(fields, files.source, options)
    if side == "gt":
        origin = origin._replace(attributes=functools.partial(_attributes, fields))
        is_neighbour = np.isin(names, [*NEIGHBOURS.values()])[label]
        is_hidden = (fields[:, OCCLUDED] > 0) | (fields[:, TRUNCATED] > 0)
        if is_region.any() or is_neighbour.any():  # other data sets borrow only the layout
            excused = np.count_nonzero(is_neighbour | is_hidden)
            objects = "vans, or occluded or truncated objects"
            notes += other_rules_warning("KITTI", files.source, options.protocol, excused, objects)
    return Annotations(
        origin,
        Images([*files.images]),
        classes,
        table,
        notes=notes,
        other_splits=every.left_out_of(files),
    )


def _without_image_boxes(
    fields: FloatGrid, source: str, options: Options
) -> tuple[InputWarning, ...]:
    """Warn of a lidar detector's results, which have placeholders where the image box would be."""
    is_blank = (fields[:, BOTTOM] <= fields[:, TOP] + 1) & (fields[:, RIGHT] <= fields[:, LEFT] + 1)
    if 2 * (count := np.count_nonzero(is_blank)) <= len(fields):
        return ()
    harm = "so they overlap nothing"
    if geometry(options.protocol.iou_type).is_ground_plan:
        harm = "and KITTI's rules ignore any detection whose image box is under 25 pixels high"
    message = (
        f"{count:,} of the {len(fields):,} detections of {source} have no 2D box, {harm}. Project "
        "each 3D box into the image, or score the 3D boxes alone with "
        f"{option('protocol', 'coco')} and {option('iou_type', '3d')}."
    )
    return (InputWarning("no-image-boxes", message),)


def _in_split(files: LabelFiles, split: str) -> LabelFiles:
    """Keep the frames of a split.

    It is a file that lists them, or the name of one in an ImageSets folder nearby.
    """
    above = (os.path.join(files.source, *[os.pardir] * levels) for levels in (1, 2, 3))
    places = [split, *(os.path.join(each, "ImageSets", f"{split}.txt") for each in above)]
    if (listing := next(filter(is_file, places), None)) is None:
        raise InputError(
            f"{option('split', split)}: there is no such file, and no ImageSets/{split}.txt above "
            f"{files.source}. Name a file with a frame on each line."
        )
    wanted = {image_name(name) for name in read_utf8(listing).decode().split()}
    if absent := sorted(wanted.difference(files.images)):
        raise InputError(f"{listing} lists frames that {files.source} lacks: {first_few(absent)}")
    kept = [at for at, image in enumerate(files.images) if image in wanted]
    return files._replace(
        paths=[files.paths[at] for at in kept], images=[files.images[at] for at in kept]
    )


def _end_of_name(lines: Lines) -> Ints:
    """Give the last field of each line's class, which other tools write with spaces in it."""
    is_long = lines.stop - lines.first > SCORE + 2
    third = lines.kinds[np.minimum(lines.first + 2, lines.stop - 1)]
    lines.refuse(
        is_long & (lines.kinds[lines.first] != WORD) & (third == WORD),
        "this is a line of KITTI's tracking labels, which are not read. Write a file per frame, "
        "without the frame and the track.",
    )
    words = np.append(-1, np.flatnonzero(lines.kinds == WORD))
    return np.maximum(words[words.searchsorted(lines.stop - SCORE) - 1], lines.first)


def _fields(lines: Lines, name_end: Ints, side: Side, source: str) -> FloatGrid:
    """Give the numbers after each line's class."""
    counts = lines.stop - name_end - 1
    if side == "dt" and len(counts) and (counts == SCORE).all():
        raise NoScoresError(f"{source} holds KITTI labels, which have no scores. {SWAPPED}")
    width = SCORE + (side == "dt")
    lines.refuse((counts < width) | (counts > SCORE + 1), LAYOUT)
    fields = lines.numbers(name_end[:, None] + np.arange(1, width + 1))
    lines.refuse(
        ~(np.abs(fields) <= LARGEST_NUMBER).all(axis=1),
        f"a number is not finite, or is past the limit of {LARGEST_NUMBER:g}; {LAYOUT}",
    )
    if side == "gt" and len(np.unique(lines.values[lines.stop[counts > SCORE] - 1])) > 1:
        raise InputError(f"{source} holds KITTI results, whose lines end in a score. {SWAPPED}")
    return fields


def _classes(lines: Lines, name_end: Ints, is_official: bool) -> tuple[Indices, Classes]:
    """Number the lines' classes. Names that differ only in case are one class."""
    codes, names = lines.texts(lines.first, name_end)
    spelling = {name.lower(): name for name in reversed(names)} | (SPELLINGS if is_official else {})
    return number_labels(codes, [spelling[name.lower()] for name in names])


def _has_measure(fields: FloatGrid, iou_type: str) -> Flags:
    """Tell whether each line has real values, and not placeholders, for this kind of overlap."""
    if iou_type not in ("bev", "3d"):
        return fields[:, LEFT] >= 0
    position, size = (
        ([X, Z], [WIDTH, LENGTH]) if iou_type == "bev" else ([X, Y, Z], slice(HEIGHT, X))
    )
    return (fields[:, position] != NO_POSITION).all(axis=1) & (fields[:, size] > 0).all(axis=1)


def _cuboids(fields: FloatGrid) -> FloatGrid:
    """Make cuboids from the lines' fields.

    As in the devkit, a placeholder of -1 spans a metre from above, and has no height.
    """
    height = np.maximum(fields[:, HEIGHT], 0)
    centre = fields[:, X], fields[:, Z], height / 2 - fields[:, Y]
    sides = np.abs(fields[:, [LENGTH, WIDTH]])
    return np.column_stack([*centre, sides, height, -fields[:, ROTATION]])


def _attributes(fields: FloatGrid) -> dict[str, list[Any]]:
    has_position = fields[:, X] != NO_POSITION
    distances = np.hypot(fields[:, X], fields[:, Z]).round(2)
    return {
        "truncated": fields[:, TRUNCATED].tolist(),
        "occluded": [int(each) for each in fields[:, OCCLUDED].tolist()],
        "distance": np.where(has_position, distances.astype(object), np.array(None)).tolist(),
    }


# ---- Matching ------------------------------------------------------------------------------------
#
# KITTI's two passes over one class and level: one finds the cuts, and one counts at each.

RECALL_STEPS = 40
NONE_FREE = -1
TRUE_POSITIVES, SIMILARITY, NOT_FALSE, TALLY_COLUMNS = range(4)


class Contest(NamedTuple):
    """One class at one level."""

    pairs: Pairs  # those that overlap enough, by object and then detection, both in file order
    counted: Flags  # per object; the other objects in `pairs` are excused
    is_short: Flags  # per detection, like the next two
    competes: Flags  # of the class, and not short
    is_pardoned: Flags  # by a DontCare region


class CutCurves(NamedTuple):
    """A value for each cut, and 0 past the last."""

    precision: Floats
    orientation: Floats
    cuts: Floats


def subset(pairs: Pairs, chosen: np.ndarray) -> Pairs:
    return Pairs(*(column[chosen] for column in pairs))


def take_by_score(pairs: Pairs, scores: Floats, available: Flags) -> Pairs:
    """Give the pairs that form when each object in turn takes its best-scoring free detection."""
    is_taken = np.zeros(len(pairs.object), bool)
    _take_best(pairs, scores[pairs.detection], available.copy(), is_taken)
    return subset(pairs, np.flatnonzero(is_taken))


class CutScorer:
    """A contest, ready to be scored on all its frames or on some."""

    def __init__(self, dataset: Dataset, contest: Contest) -> None:
        objects, detections, scores = dataset.objects, dataset.detections, dataset.scores

        def best_first(rows: np.ndarray) -> tuple[np.ndarray, Floats]:
            rows = rows[np.argsort(-scores[rows])]
            return detections.image[rows], scores[rows]

        taken = take_by_score(contest.pairs, scores, contest.competes | contest.is_short)
        is_found = contest.counted[taken.object] & contest.competes[taken.detection]
        self._noted = best_first(taken.detection[is_found])
        self._may_be_false = best_first(np.flatnonzero(contest.competes & ~contest.is_pardoned))
        self._counted_image = objects.image[contest.counted]

        # At a cut, a short detection goes only where no other would, so it changes no count.
        self._pairs = pairs = subset(contest.pairs, contest.competes[contest.pairs.detection])
        self._pair_image, self._pair_scores = objects.image[pairs.object], scores[pairs.detection]
        self._detection_count = len(detections)
        turn = np.asarray(objects.shapes["alpha"])[pairs.object]
        if "alpha" in detections.shapes:
            turn -= np.asarray(detections.shapes["alpha"])[pairs.detection]
        self._gains = np.empty((len(turn), TALLY_COLUMNS))  # what each pair adds if it forms
        self._gains[:, TRUE_POSITIVES] = contest.counted[pairs.object]
        self._gains[:, SIMILARITY] = contest.counted[pairs.object] * (1 + np.cos(turn)) / 2
        self._gains[:, NOT_FALSE] = ~contest.is_pardoned[pairs.detection]

    def samples(self, kept: Flags) -> CutCurves:
        """Sample the curves on the frames flagged in `kept`.

        With fewer objects than steps, AP grows with their number. Some of the frames then get
        their share of the steps, so that they estimate the figure of all.
        """
        objects = int(np.count_nonzero(kept[self._counted_image]))
        share = int(np.count_nonzero(kept)) / max(len(kept), 1)
        steps = min(max(objects, round(RECALL_STEPS * share), 1), RECALL_STEPS)
        samples = CutCurves(*np.zeros((3, steps + 1)))
        noted, may_be_false = (
            scores[kept[image]] for image, scores in (self._noted, self._may_be_false)
        )
        count = _choose_cuts(noted, objects, samples.cuts)
        cuts, tallies = samples.cuts[:count], np.zeros((count, TALLY_COLUMNS))
        scores = np.where(kept[self._pair_image], self._pair_scores, -np.inf)
        is_free = np.empty(self._detection_count, bool)
        _tally_cuts(self._pairs, scores, self._gains, cuts, is_free, tallies)
        false = (-may_be_false).searchsorted(-cuts, "right") - tallies[:, NOT_FALSE]
        judged = np.maximum(tallies[:, TRUE_POSITIVES] + false, 1)
        for curve, column in (samples.precision, TRUE_POSITIVES), (samples.orientation, SIMILARITY):
            curve[:count] = np.maximum.accumulate((tallies[:, column] / judged)[::-1])[::-1]
        nearest = np.linspace(0, steps, RECALL_STEPS + 1).round().astype(np.intp)
        return CutCurves(*(curve[nearest] for curve in samples))


@helper
def _take_one(pairs: Pairs, first: int, merit: Floats, is_free: Flags) -> tuple[int, int]:
    """An object's free pair of the highest merit (the first of equals), and where its pairs end."""
    best, pair = NONE_FREE, first
    while pair < len(merit) and pairs.object[pair] == pairs.object[first]:
        if is_free[pairs.detection[pair]] and (best == NONE_FREE or merit[pair] > merit[best]):
            best = pair
        pair += 1
    if best != NONE_FREE:
        is_free[pairs.detection[best]] = False
    return best, pair


@kernel
def _take_best(pairs: Pairs, merit: Floats, is_free: Flags, is_taken: Flags) -> None:
    pair = 0
    while pair < len(merit):
        best, pair = _take_one(pairs, pair, merit, is_free)
        if best != NONE_FREE:
            is_taken[best] = True


@kernel
def _choose_cuts(noted: Floats, objects: int, cuts: Floats) -> int:
    """Fill `cuts` with the falling scores whose recall is nearest to each step, and count them."""
    count, level = 0, 0.0
    for rank in range(1, len(noted) + 1):
        is_next_nearer = (rank + 1) / objects - level < level - rank / objects
        if (rank == len(noted) or not is_next_nearer) and count < len(cuts):
            cuts[count] = noted[rank - 1]
            count += 1
            level += 1 / (len(cuts) - 1)  # the devkit's sum rounds differently from a product
    return count


@kernel
def _tally_cuts(
    pairs: Pairs, scores: Floats, gains: FloatGrid, cuts: Floats, is_free: Flags, tallies: FloatGrid
) -> None:
    """Tally each cut. Each object in turn takes the free detection that overlaps it most."""
    for cut in range(len(cuts)):
        for pair in range(len(scores)):
            is_free[pairs.detection[pair]] = scores[pair] >= cuts[cut]
        pair = 0
        while pair < len(scores):
            best, pair = _take_one(pairs, pair, pairs.overlap, is_free)
            for column in range(TALLY_COLUMNS if best != NONE_FREE else 0):
                tallies[cut, column] += gains[best, column]


# ---- Scoring -------------------------------------------------------------------------------------

SAMPLES = {"kitti": slice(1, None), "kitti-r11": slice(None, None, 4)}
NO_ALPHA = -10
DETECTIONS_PER_TASK = 1 << 14


class Level(NamedTuple):
    name: str
    min_height: float  # in pixels
    max_occlusion: int
    max_truncation: float


LEVELS = (Level("easy", 40, 0, 0.15), Level("moderate", 25, 1, 0.3), Level("hard", 25, 2, 0.5))
MODERATE = 1


def _require_columns(dataset: Dataset, protocol: Protocol) -> None:
    if "occluded" not in dataset.objects.shapes:
        raise InputError(
            f"{protocol.name} needs each object's occlusion and truncation, and "
            f"{dataset.object_origin.source} was not read as KITTI's labels. Name the folder of "
            "those, such as label_2, or choose another protocol."
        )
    detections = dataset.detections
    if protocol.iou_type != "bbox" and len(detections) and "pixel_height" not in detections.shapes:
        raise InputError(
            f"{protocol.name} needs each detection's height in pixels beside its 3D box. Save "
            f"{dataset.detection_origin.source} in KITTI's format, or choose another protocol."
        )


def _pixel_heights(table: Table) -> Floats:
    stated = table.shapes.get("pixel_height")
    return table.boxes_as("xywh")[:, 3] if stated is None else np.asarray(stated)


def _overlapping_pairs(dataset: Dataset, protocol: Protocol) -> Pairs:
    """Find overlapping pairs of any classes. A short detection takes part whatever its class."""
    finder = PairFinder(dataset, protocol, None, dataset.objects.flagged(IGNORE_REGION))
    least = max(min(protocol.class_thresholds), ANY_OVERLAP)

    def find(span: tuple[int, int]) -> list[Pairs]:
        return [*finder.pairs(finder.queue(np.arange(*span), across_classes=True), least)]

    found = parallel_map(find, chunk_ranges(len(dataset.detections), DETECTIONS_PER_TASK))
    none = Pairs(np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0))
    batches = [none, *(batch for each in found for batch in each)]
    pairs = Pairs(*map(np.concatenate, zip(*batches, strict=True)))
    return subset(pairs, np.lexsort((pairs.detection, pairs.object)))


def _contests(dataset: Dataset, protocol: Protocol, pairs: Pairs, label: int) -> Iterator[Contest]:
    """Give one class's pairs and counted objects at each level of difficulty."""
    names = [name.lower() for name in dataset.classes.display_names()]
    threshold = protocol.class_thresholds[CLASSES.index(names[label])]
    objects, detections = dataset.objects, dataset.detections
    is_region = objects.flagged(IGNORE_REGION)
    kin = [name in (names[label], NEIGHBOURS.get(names[label])) for name in names]
    pairs = subset(pairs, pairs.overlap > threshold)
    is_pardoned = np.zeros(len(detections), bool)
    is_pardoned[pairs.detection[is_region[pairs.object]]] = True
    pairs = subset(pairs, (np.array(kin)[objects.label] & ~is_region)[pairs.object])
    may_count = (objects.label == label) & ~objects.flagged(EXCLUDED | IGNORE_REGION)
    for level in LEVELS:
        counted = (
            may_count
            & (_pixel_heights(objects) > level.min_height)
            & (np.asarray(objects.shapes["occluded"]) <= level.max_occlusion)
            & (np.asarray(objects.shapes["truncated"]) <= level.max_truncation)
        )
        is_short = np.abs(_pixel_heights(detections)) < level.min_height
        yield Contest(
            pairs, counted, is_short, (detections.label == label) & ~is_short, is_pardoned
        )


def _record(dataset: Dataset, contest: Contest, outcomes: OwnMatches) -> None:
    taken = take_by_score(contest.pairs, dataset.scores, contest.competes)
    outcomes.counted[contest.counted] = outcomes.is_scored[contest.competes] = True
    outcomes.matched_object[0, taken.detection] = taken.object
    outcomes.is_tp[0, taken.detection] = contest.counted[taken.object]
    outcomes.is_ignored[0, contest.competes & contest.is_pardoned] = True
    outcomes.is_ignored[0, taken.detection] = ~contest.counted[taken.object]


def _warnings(
    dataset: Dataset, protocol: Protocol, counts: np.ndarray, is_scored: Flags, is_supported: Flags
) -> Iterator[InputWarning]:
    names = dataset.classes.display_names()
    if not is_scored.any():
        return
    few = [
        f"{names[label]} has {counts[index, label]} at {level.name}"
        for label in np.flatnonzero(is_scored & is_supported)
        for index, level in enumerate(LEVELS)
        if counts[index, label] <= RECALL_STEPS
    ]
    if few:
        yield InputWarning(
            "too-few-objects",
            f"KITTI's AP needs more than {RECALL_STEPS} objects of a class and level, but "
            f"{', '.join(few)}. With n of them, even a perfect detector scores only about (n - "
            f"1)/{RECALL_STEPS}. Score more frames, or give {option('protocol', 'coco')}.",
        )
    if len(left_out := np.flatnonzero(is_scored & ~is_supported & counts.any(axis=0))):
        yield InputWarning(
            "class-not-scored",
            f"{dataset.detection_origin.source} has no {protocol.iou_type} detection of "
            f"{' or '.join(names[label] for label in left_out)}. As in KITTI's devkit, such a "
            "class has no AP, and the mAP is the mean of the rest. If that is meant, name the "
            f"others with {option('only_classes')}.",
        )


# ---- The challenge -------------------------------------------------------------------------------


class Kitti(OwnRules):
    refusals: ClassVar[Mapping[str, str]] = {
        **OwnRules.refusals,
        **CLASSES_DIFFER,
        **dict.fromkeys(BY_OVERLAP, "it matches by object, at each class's own threshold"),
    }
    iou_types = ("bbox", "bev", "3d")
    adjustable = ("iou_type", "class_thresholds")
    ap_moves_in_steps = True

    def reader_for(self, recognised: str) -> str:
        """Take plain lines for KITTI's, since its reader says best what is wrong with them."""
        return "kitti" if recognised in ("text", "mot", "deepstream") else recognised

    def scored_classes(self, names: Sequence[str]) -> set[str]:
        return {name.capitalize() for name in names if name.lower() in CLASSES}

    @np.errstate(over="ignore", invalid="ignore")  # a diverged model's numbers may be huge
    def score(self, dataset: Dataset, protocol: Protocol) -> Scoring:
        _require_columns(dataset, protocol)
        detections, class_count = dataset.detections, len(dataset.classes.ids)
        names = [name.lower() for name in dataset.classes.display_names()]
        is_scored = chosen_classes(dataset) & np.array([name in CLASSES for name in names], bool)
        has_measure = np.asarray(
            detections.shapes.get("has_measure", np.ones(len(detections), bool))
        )
        is_supported = np.bincount(detections.label[has_measure], minlength=class_count) > 0
        has_alpha = "alpha" in detections.shapes and NO_ALPHA not in np.asarray(
            detections.shapes["alpha"]
        )

        pairs = _overlapping_pairs(dataset, protocol)
        ap, aos = np.full((2, len(LEVELS), class_count), np.nan)
        counts = np.zeros((len(LEVELS), class_count), np.int64)
        precision, cuts = np.zeros((2, RECALL_STEPS + 1, class_count))
        outcomes = OwnMatches.blank(dataset, 1)
        used, every_image = SAMPLES[str(protocol.benchmark)], np.ones(len(dataset.images.ids), bool)
        for label in np.flatnonzero(is_scored).tolist():
            for index, contest in enumerate(_contests(dataset, protocol, pairs, label)):
                samples = CutScorer(dataset, contest).samples(every_image)
                counts[index, label] = np.count_nonzero(contest.counted)
                if is_supported[label]:
                    ap[index, label] = samples.precision[used].mean()
                    aos[index, label] = samples.orientation[used].mean() if has_alpha else np.nan
                if index == MODERATE:
                    precision[:, label], cuts[:, label] = samples.precision, samples.cuts
                    _record(dataset, contest, outcomes)

        measures = {"AP": ap, "AOS": aos} if protocol.iou_type == "bbox" else {"AP": ap}
        by_class = {
            f"{measure}_{level.name}": values[index]
            for measure, values in measures.items()
            for index, level in enumerate(LEVELS)
        }
        figures = {
            name: class_mean(each) for name, each in ({"AP": ap[MODERATE]} | by_class).items()
        }
        summary = OwnSummary(figures, ap[MODERATE], is_scored, by_class)

        matches = as_matches(dataset, protocol, outcomes)
        ranking = rank_in_order(dataset, protocol, matches)
        defined = counts[MODERATE] > 0
        found = np.bincount(detections.label[outcomes.is_tp[0]], minlength=class_count)
        curves = Curves(
            defined=defined,
            recall=(found[defined] / counts[MODERATE, defined])[None],
            ap=ap[MODERATE, defined][None],
            precision=precision[:, defined][None],
            scores=cuts[:, defined][None],
        )
        warnings = _warnings(dataset, protocol, counts, is_scored, is_supported)
        return OwnScoring(dataset, matches, FinishedRanking(ranking, curves), summary, warnings)

    def resampler(self, scoring: Scoring) -> Resampler:
        dataset, protocol = scoring.dataset, scoring.protocol
        pairs, used = _overlapping_pairs(dataset, protocol), SAMPLES[str(protocol.benchmark)]
        labels = np.flatnonzero(~np.isnan(scoring.summary.class_ap)).tolist()
        sweeps = [
            CutScorer(dataset, [*_contests(dataset, protocol, pairs, label)][MODERATE])
            for label in labels
        ]

        def figures(kept: Flags) -> tuple[Floats, float]:
            ap = np.full(len(dataset.classes.ids), np.nan)
            ap[labels] = [sweep.samples(kept).precision[used].mean() for sweep in sweeps]
            return ap, class_mean(ap)

        return figures

    def threshold_text(self, protocol: Protocol, threshold: float) -> str:
        return f"IoU {'/'.join(f'{each:g}' for each in protocol.class_thresholds)}, moderate"

    def meaning(self, protocol: Protocol, figure: str) -> str:
        points = len(range(RECALL_STEPS + 1)[SAMPLES[str(protocol.benchmark)]])
        return (
            f"AP_moderate, from {points} recall points" if figure == "AP" else "mean over classes"
        )

    def class_sections(
        self, protocol: Protocol, per_class: ClassRows, most_rows: int | None
    ) -> list[Section]:
        levels = [level.name for level in LEVELS]
        rows = [
            (name, measure, f"{threshold:.2f}", *(row[f"{measure}_{level}"] for level in levels))
            for wanted, threshold in zip(CLASSES, protocol.class_thresholds, strict=True)
            for name, row in per_class.items()
            for measure in ("AP", "AOS")
            if name.lower() == wanted and f"{measure}_easy" in row
        ]
        return [TextTable(("class", "figure", "IoU", *levels), rows)]


CHALLENGE = Kitti()
