"""nuScenes detection: matching by the distance between centres, five errors, and NDS."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np

from detmap.challenges.base import ClassRows, Resampler
from detmap.challenges.common import (
    BY_OVERLAP,
    CLASSES_DIFFER,
    NO_MATCH,
    FinishedRanking,
    OwnMatches,
    OwnRules,
    OwnScoring,
    OwnSummary,
    as_matches,
    chosen_classes,
    rank_in_order,
)
from detmap.challenges.nuscenes.reading import RACK
from detmap.data import Dataset, Table
from detmap.data.columns import Groups, Ragged, group_best_first, group_by
from detmap.display import Section, TextTable
from detmap.engine import Scoring
from detmap.engine.curves import Curves
from detmap.engine.ranking import Ranking
from detmap.engine.summary import class_mean
from detmap.geometry.base import CUBOID
from detmap.geometry.cuboids import LENGTH, YAW, X, Y
from detmap.native import (
    Flags,
    FloatGrid,
    Floats,
    IndexGrid,
    Indices,
    array_of,
    chunk_ranges,
    kernel,
    parallel_map,
)
from detmap.protocols import Protocol
from detmap.run import option
from detmap.utils import InputError, InputWarning

# ---- Boxes that are removed ----------------------------------------------------------------------
#
# The boxes that nuScenes removes from both sides: far ones, and cycles in a rack.

RANGES = {  # metres from the vehicle
    **dict.fromkeys(("car", "truck", "bus", "trailer", "construction_vehicle"), 50),
    **dict.fromkeys(("pedestrian", "motorcycle", "bicycle"), 40),
    **dict.fromkeys(("traffic_cone", "barrier"), 30),
}
CYCLES = ("motorcycle", "bicycle")


def stays(dataset: Dataset, table: Table, chosen: Flags) -> Flags:
    """Flag the rows of one of the dataset's tables that pass nuScenes' filters and are `chosen`."""
    objects, names = dataset.objects, dataset.classes.display_names()
    attributes = dataset.images.attributes()
    ego = np.array(
        [[attributes[each][key] for key in ("ego_x", "ego_y")] for each in dataset.images.ids]
    )
    ranges = np.array([RANGES.get(name, 0) for name in names]) * chosen
    is_cycle = np.array([name in CYCLES for name in names], bool)
    rack_rows = np.flatnonzero(np.array([name == RACK for name in names], bool)[objects.label])
    racks = objects.take(rack_rows)
    racks_by_sample = Ragged(*group_by(racks.image, len(ego)))
    rack_boxes = np.asarray(racks.shapes[CUBOID])
    reach = np.linalg.norm(rack_boxes[:, LENGTH:YAW], axis=1) * 0.51  # a little past a corner
    kept = np.empty(len(table), bool)

    def judge(span: tuple[int, int]) -> None:
        part = slice(*span)
        centre = np.asarray(table.shapes[CUBOID])[part, :LENGTH]
        image, label = table.image[part], table.label[part]
        across, ahead = (centre[:, :2] - ego.take(image, axis=0)).T
        kept[part] = np.sqrt(across * across + ahead * ahead) < ranges[label]
        cycles = np.flatnonzero(kept[part] & is_cycle[label])
        there = racks_by_sample.take(image[cycles])
        cycles, rack = cycles.repeat(there.lengths), there.values
        apart = centre[cycles, :2] - rack_boxes[rack, :2]
        near = np.flatnonzero(np.hypot(*apart.T) <= reach[rack])
        kept[part][cycles[near][_is_inside(centre[cycles[near]], racks.take(rack[near]))]] = False

    parallel_map(judge, chunk_ranges(len(table)))
    return kept


def _is_inside(points: FloatGrid, racks: Table) -> Flags:
    """Tell whether each point is in or on the rack beside it, which may be tilted."""
    quaternions = np.asarray(racks.shapes["rotation"])
    with np.errstate(invalid="ignore"):  # a quaternion of zeros holds nothing
        w, x, y, z = (quaternions / np.linalg.norm(quaternions, axis=1, keepdims=True)).T
    axes = np.array(
        [
            [w * w + x * x - y * y - z * z, 2 * (x * y + w * z), 2 * (x * z - w * y)],
            [2 * (x * y - w * z), w * w - x * x + y * y - z * z, 2 * (y * z + w * x)],
            [2 * (x * z + w * y), 2 * (y * z - w * x), w * w - x * x - y * y + z * z],
        ]
    )
    cuboids = np.asarray(racks.shapes[CUBOID])
    # Measured from a corner along its edges, so that a point on a face rounds as in the devkit.
    halves = axes * (cuboids[:, LENGTH:YAW].T / 2)[:, None]
    centre = cuboids[:, :LENGTH].T
    signs = np.array([[1, 1, 1], [-1, 1, 1], [1, -1, 1], [1, 1, -1]])
    corner, *neighbours = ((halves * sign[:, None, None]).sum(axis=0) + centre for sign in signs)
    edges = np.array(neighbours) - corner
    along = (edges * (points.T - corner)).sum(axis=1)
    return ((along >= 0) & (along <= (edges * edges).sum(axis=1))).all(axis=0)


# ---- Scoring -------------------------------------------------------------------------------------

ERRORS = {
    "ATE": "translation error, in metres",
    "ASE": "scale error: 1 - IoU when aligned",
    "AOE": "orientation error, in radians",
    "AVE": "velocity error, in metres a second",
    "AAE": "attribute error: 1 - accuracy",
}
UNDEFINED_ERRORS = {"traffic_cone": ("AOE", "AVE", "AAE"), "barrier": ("AVE", "AAE")}
FIRST_LEVEL = 11  # recalls up to 0.1 do not count
MIN_PRECISION = 0.1
MAP_WEIGHT = 5
NO_ATTRIBUTE = -1


class _Side(NamedTuple):
    by_sample: Groups
    label: Indices
    cuboids: FloatGrid


def _cuboids(table: Table) -> FloatGrid:
    return np.asarray(table.shapes[CUBOID])


def _match(
    dataset: Dataset, distances: Floats, by_sample: Groups, counted: Flags, is_scored: Flags
) -> np.ndarray:
    """Give the object that each detection takes at each distance."""
    objects, detections = dataset.objects, dataset.detections
    rows = np.flatnonzero(counted).astype(np.int32)
    gt = _Side(
        group_by(objects.image, len(dataset.images.ids), rows), objects.label, _cuboids(objects)
    )
    dt = _Side(by_sample, np.where(is_scored, detections.label, np.int32(-1)), _cuboids(detections))
    is_taken = np.zeros((len(distances), len(objects)), bool)
    matched = np.full((len(distances), len(detections)), NO_MATCH, np.int32)
    parallel_map(
        lambda samples: _take_nearest(dt, gt, distances, *samples, is_taken, matched),
        chunk_ranges(by_sample.starts),
        "matching",
    )
    return matched


@kernel
def _take_nearest(
    dt: _Side,
    gt: _Side,
    distances: Floats,
    first_sample: int,
    stop_sample: int,
    is_taken: Annotated[np.ndarray, array_of(np.bool_, 2)],
    matched: IndexGrid,
) -> None:
    for sample in range(first_sample, stop_sample):
        candidates = gt.by_sample.rows[
            gt.by_sample.starts[sample] : gt.by_sample.starts[sample + 1]
        ]
        for row in dt.by_sample.rows[dt.by_sample.starts[sample] : dt.by_sample.starts[sample + 1]]:
            for back in range(len(distances) if dt.label[row] >= 0 else 0):
                threshold = len(distances) - 1 - back
                nearest, least, is_any_near = NO_MATCH, distances[threshold], False
                for candidate in candidates:
                    if gt.label[candidate] == dt.label[row]:
                        across = gt.cuboids[candidate, X] - dt.cuboids[row, X]
                        ahead = gt.cuboids[candidate, Y] - dt.cuboids[row, Y]
                        distance = np.sqrt(across * across + ahead * ahead)
                        is_any_near |= distance < distances[threshold]
                        if distance < least and not is_taken[threshold, candidate]:
                            nearest, least = candidate, distance
                if not is_any_near:  # nor then at any shorter distance
                    break
                if nearest != NO_MATCH:
                    matched[threshold, row], is_taken[threshold, nearest] = nearest, True


def _curves(ranking: Ranking) -> Curves:
    """Sample precision and score along the raw curve, by linear interpolation, with no envelope."""
    protocol, totals = ranking.protocol, ranking.objects[0]
    curves = Curves.blank(protocol, totals > 0, with_precision=True, with_scores=True)

    def trace(threshold: int) -> None:
        starts, rows, is_tp = ranking.tp_fp(threshold)
        for column, label in enumerate(np.flatnonzero(totals)):
            own = slice(starts[label], starts[label + 1])
            tp_count = is_tp[own].cumsum()
            recall = tp_count / totals[label]
            curves.recall[threshold, column] = recall.max(initial=0)
            for sampled, values in (
                (curves.precision, tp_count / np.arange(1, len(tp_count) + 1)),
                (curves.scores, ranking.scores[rows[own]]),
            ):
                sampled[threshold, :, column] = (
                    np.interp(protocol.recall_levels, recall, values, right=0)
                    if recall.any()
                    else 0
                )

    parallel_map(trace, range(len(protocol.iou_thresholds)))
    return curves._replace(ap=_average_precision(curves.precision))


def _average_precision(precision: np.ndarray) -> np.ndarray:
    """Compute nuScenes' AP from precision as (thresholds, recall levels, classes)."""
    margins = np.maximum(precision[:, FIRST_LEVEL:] - MIN_PRECISION, 0)
    return margins.mean(axis=1) / (1 - MIN_PRECISION)


def _sampled(tp_ranks: np.ndarray, detections: int, objects: float, levels: Any) -> Floats:
    """Sample precision as `_curves` does, from only the points where the curve turns."""
    count = np.arange(1, len(tp_ranks) + 1)
    ranks = np.column_stack([tp_ranks, np.append(tp_ranks[1:] - 1, detections)]).ravel()
    count = count.repeat(2)
    if tp_ranks[0] > 1:
        count, ranks = np.append(0, count), np.append(1, ranks)
    return np.interp(levels, count / objects, count / ranks, right=0)


def _class_errors(
    dataset: Dataset, ranking: Ranking, curves: Curves, matched: np.ndarray, chosen: Flags
) -> dict[str, Floats]:
    threshold = ranking.protocol.operating_threshold
    starts, rows, is_tp = ranking.tp_fp(threshold)
    level_scores = np.nan_to_num(curves.for_all_classes(curves.scores[threshold]))
    errors = {name: np.where(chosen, 1.0, np.nan) for name in ERRORS}
    for label, class_name in enumerate(dataset.classes.display_names()):
        own = slice(starts[label], starts[label + 1])
        found = rows[own][is_tp[own]]
        last_level = np.flatnonzero(level_scores[:, label]).max(initial=0)
        if last_level >= FIRST_LEVEL:
            scores = level_scores[FIRST_LEVEL : last_level + 1, label]
            dt, gt = dataset.detections.take(found), dataset.objects.take(matched[threshold, found])
            for name, values in _pair_errors(dt, gt, class_name).items():
                running = _running_mean(values)[::-1]
                errors[name][label] = np.interp(scores, dataset.scores[found[::-1]], running).mean()
        for name in UNDEFINED_ERRORS.get(class_name, ()):
            errors[name][label] = np.nan
    return errors


def _pair_errors(dt: Table, gt: Table, class_name: str) -> dict[str, Floats]:
    ours, theirs = _cuboids(dt), _cuboids(gt)
    sizes = ours[:, LENGTH:YAW], theirs[:, LENGTH:YAW]
    shared = np.minimum(*sizes).prod(axis=1)
    union = sizes[0].prod(axis=1) + sizes[1].prod(axis=1) - shared
    period = np.pi if class_name == "barrier" else 2 * np.pi  # a barrier has no front
    attribute = np.asarray(gt.shapes["attribute"])
    is_wrong = attribute != dt.shapes.get("attribute", NO_ATTRIBUTE)
    drift = np.asarray(gt.shapes["velocity"]) - np.asarray(dt.shapes.get("velocity", np.nan))
    return {
        "ATE": np.hypot(*(ours - theirs)[:, [X, Y]].T),
        "ASE": 1 - np.divide(shared, union, out=np.zeros(len(union)), where=union > 0),
        "AOE": np.abs((theirs[:, YAW] - ours[:, YAW] + period / 2) % period - period / 2),
        "AVE": np.hypot(*drift.T),
        "AAE": np.where(attribute == NO_ATTRIBUTE, np.nan, is_wrong),
    }


def _running_mean(values: Floats) -> Floats:
    """Give the running mean without NaNs: 0 before the first number, and all 1 if there is none."""
    counts = (~np.isnan(values)).cumsum()
    return np.nancumsum(values) / np.maximum(counts, 1) if counts[-1] else np.ones(len(values))


def _warnings(dataset: Dataset, is_absent: Flags, is_scored: Flags) -> Iterator[InputWarning]:
    source, names = dataset.detection_origin.source, dataset.classes.display_names()
    if is_absent.any():
        yield InputWarning(
            "class-without-objects",
            f"These samples have no {' or '.join(names[n] for n in np.flatnonzero(is_absent))} "
            "in range. nuScenes counts such a class with an AP of 0 and errors of 1, which lowers "
            "mAP and NDS. Score a whole split, or name the other classes with "
            f"{option('only_classes')}.",
        )
    if len(is_scored) and not is_scored.any() and chosen_classes(dataset).all():
        yield InputWarning(
            "detections-out-of-range",
            f"None of the {len(is_scored):,} detections of {source} is within its class's range "
            "of the vehicle, so all were removed. Their translations must be in the map's frame, "
            "not the lidar's or the vehicle's.",
        )
    if count := np.count_nonzero(is_scored & (dataset.scores <= 0)):
        yield InputWarning(
            "scores-not-positive",
            f"{count:,} detections of {source} have a score of 0 or less. nuScenes takes a score "
            "of 0 for a recall that was not reached, and its devkit may fail on negative ones. "
            "Give scores above 0.",
        )


# ---- The challenge -------------------------------------------------------------------------------


class NuScenes(OwnRules):
    refusals: ClassVar[Mapping[str, str]] = {
        **OwnRules.refusals,
        **CLASSES_DIFFER,
        **dict.fromkeys(BY_OVERLAP, "it matches by distance, not by overlap"),
        **dict.fromkeys(("ignore", "ignore_regions"), "it removes boxes and ignores none"),
    }
    iou_types = ("3d",)
    meanings: ClassVar[Mapping[str, str]] = {
        "mAP": "centres within 0.5, 1, 2 and 4 m",
        "NDS": "detection score, from mAP and the five errors",
        **{f"m{name}": meaning for name, meaning in ERRORS.items()},
    }

    def scored_classes(self, names: Sequence[str]) -> set[str]:
        return RANGES.keys() & names

    @np.errstate(over="ignore", invalid="ignore")  # a diverged model's numbers may be huge
    def score(self, dataset: Dataset, protocol: Protocol) -> Scoring:
        objects, names = dataset.objects, dataset.classes.display_names()
        if "points" not in objects.shapes:
            raise InputError(
                f"{protocol.name} needs the data set's tables, and {dataset.object_origin.source} "
                "was not read as those. Name their folder, such as v1.0-trainval."
            )
        chosen = chosen_classes(dataset) & np.array([name in RANGES for name in names], bool)
        counted = stays(dataset, objects, chosen) & (np.asarray(objects.shapes["points"]) != 0)
        is_scored = stays(dataset, dataset.detections, chosen)

        later_first = np.arange(len(is_scored), dtype=np.int32)[::-1].copy()
        by_sample = group_best_first(
            dataset.detections.image, len(dataset.images.ids), dataset.scores, later_first
        )
        matched = _match(dataset, np.array(protocol.iou_thresholds), by_sample, counted, is_scored)
        outcomes = OwnMatches(
            counted, is_scored, matched != NO_MATCH, np.zeros(matched.shape, bool), matched
        )
        matches = as_matches(dataset, protocol, outcomes, by_sample)
        ranking = rank_in_order(dataset, protocol, matches, later_first)
        curves = _curves(ranking)

        # A class without objects counts, with an AP of 0 and errors of 1.
        ap = np.where(chosen, np.nan_to_num(curves.for_all_classes(curves.ap)), np.nan)
        errors = _class_errors(dataset, ranking, curves, matched, chosen)
        mean_ap, means = class_mean(ap.mean(axis=0)), {n: class_mean(e) for n, e in errors.items()}
        merits = [max(0.0, 1 - each) if each == each else 0.0 for each in means.values()]
        nds = (MAP_WEIGHT * mean_ap + sum(merits)) / (MAP_WEIGHT + len(merits))
        figures = {"mAP": mean_ap, "NDS": nds} | {f"m{name}": means[name] for name in ERRORS}
        by_distance = {
            f"AP_{metres:g}m": ap[at] for at, metres in enumerate(protocol.iou_thresholds)
        }
        summary = OwnSummary(figures, ap.mean(axis=0), chosen, by_distance | errors)
        warnings = _warnings(dataset, chosen & ~curves.defined, is_scored)
        return OwnScoring(dataset, matches, FinishedRanking(ranking, curves), summary, warnings)

    def resampler(self, scoring: Scoring) -> Resampler:
        """Give a function from flagged samples to each class's AP and the mAP.

        A class that has no object left keeps its AP. The benchmark's 0 would say nothing of the
        model.
        """
        dataset, whole = scoring.dataset, scoring.summary.class_ap
        levels, counted = scoring.protocol.recall_levels, scoring.matches.counted[0]
        labels, images = dataset.objects.label[counted], dataset.objects.image[counted]
        lists = [scoring.ranking.tp_fp(at) for at in range(len(scoring.protocol.iou_thresholds))]
        starts, ranked_images = lists[0].starts, dataset.detections.image[lists[0].rows]
        tp_places = [np.flatnonzero(each.is_tp) for each in lists]  # every list has the same rows

        def figures(kept: Flags) -> tuple[Floats, float]:
            totals, is_kept = np.bincount(labels, kept[images], len(whole)), kept[ranked_images]
            kept_before = np.append(0, is_kept.cumsum())
            precision = np.zeros((len(lists), len(levels), len(whole)))
            for threshold, places in enumerate(tp_places):
                places = places[is_kept[places]]
                for label, own in enumerate(np.split(places, places.searchsorted(starts[1:-1]))):
                    if len(own):
                        first, stop = kept_before[starts[label : label + 2]]
                        ranks = kept_before[own + 1] - first
                        precision[threshold, :, label] = _sampled(
                            ranks, stop - first, totals[label], levels
                        )
            ap = np.where(totals > 0, _average_precision(precision).mean(axis=0), whole)
            return ap, class_mean(ap)

        return figures

    def threshold_text(self, protocol: Protocol, threshold: float) -> str:
        return f"distance {threshold:g} m"

    def class_sections(
        self, protocol: Protocol, per_class: ClassRows, most_rows: int | None
    ) -> list[Section]:
        columns = ("objects", "AP", *ERRORS)
        rows = [(name, *map(row.get, columns)) for name, row in per_class.items()]
        return [TextTable(("class", *columns), rows)]


CHALLENGE = NuScenes()
