"""CityPersons: the log-average miss rate of pedestrians, by their height and how much is seen."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import ClassVar, NamedTuple

import numpy as np

from detmap.challenges.base import Resampler
from detmap.challenges.common import (
    CLASSES_DIFFER,
    FALSE_POSITIVES_PER_IMAGE,
    OwnRules,
    OwnScoring,
    OwnSummary,
    as_matches,
    chosen_classes,
    match_rows,
    rank_in_order,
    with_attribute_columns,
)
from detmap.data import CROWD, IGNORE, Dataset
from detmap.data.columns import among_best
from detmap.engine import Scoring
from detmap.engine.matching import Matches
from detmap.engine.ranking import CurveSpec, Ranking
from detmap.engine.summary import class_mean
from detmap.native import Flags, Floats
from detmap.protocols import Protocol
from detmap.run import option
from detmap.utils import InputError, InputWarning, first_few


class Setup(NamedTuple):
    """The pedestrians that count. Both ends of each range are included."""

    heights: tuple[float, float]
    visible: tuple[float, float]


SETUPS = {
    "MR_reasonable": Setup((50, math.inf), (0.65, math.inf)),
    "MR_reasonable_small": Setup((50, 75), (0.65, math.inf)),
    "MR_heavy": Setup((50, math.inf), (0.2, 0.65)),
    "MR_all": Setup((20, math.inf), (0.2, math.inf)),
}
HEADLINE = next(iter(SETUPS))
PEDESTRIAN = ("1", "pedestrian", "person")  # the category's id, or else its name
CAP, HEIGHT_MARGIN = 1000, 1.25  # for detections


def _pedestrians(dataset: Dataset) -> Flags:
    """Flag the one class that is scored."""
    classes = dataset.classes
    by_id = classes.ids if dataset.object_origin.has_ids else ()
    for keys, wanted in ((by_id, PEDESTRIAN), (classes.display_names(), PEDESTRIAN[1:])):
        if found := [label for label, key in enumerate(keys) if str(key).lower() in wanted]:
            return (np.arange(len(classes.ids)) == found[0]) & chosen_classes(dataset)
    raise InputError(
        f"CityPersons scores category 1, the pedestrians, and {dataset.object_origin.source} has "
        f"only {first_few(classes.display_names()) or 'no class'}. Rename the class with "
        f"{option('class_map')}."
    )


def _in_setup(dataset: Dataset, setup: Setup) -> Dataset:
    """Make crowds of the objects that the setup ignores, and of no others."""
    objects = dataset.objects
    is_counted = ~objects.flagged(IGNORE)
    for key, (low, high) in zip(("height", "vis_ratio"), setup, strict=True):
        values = np.asarray(objects.shapes[key])
        is_counted &= (low <= values) & (values <= high)
    flags = None if objects.flags is None else objects.flags & ~np.uint8(CROWD)
    return replace(dataset, objects=replace(objects, flags=flags).with_flag(CROWD, ~is_counted))


def _rank(
    dataset: Dataset, protocol: Protocol, setup: Setup, is_class: Flags, takes_part: Flags
) -> tuple[Matches, Ranking]:
    heights, (low, high) = dataset.detections.boxes_as("xywh")[:, 3], setup.heights
    is_scored = takes_part & (heights >= low / HEIGHT_MARGIN) & (heights < high * HEIGHT_MARGIN)
    outcomes = match_rows(dataset, protocol, is_class[dataset.objects.label], is_scored)
    matches = as_matches(dataset, protocol, outcomes)
    return matches, rank_in_order(dataset, protocol, matches)


def _within_cap(dataset: Dataset, is_class: Flags) -> Flags:
    is_kept = is_class[dataset.detections.label]
    best = among_best(dataset.detections.image[is_kept], dataset.scores[is_kept], CAP)
    if best is not None:
        is_kept[np.flatnonzero(is_kept)] = best
    return is_kept


def miss_rate(is_tp: Flags, objects: int, images: int) -> float:
    """Give the geometric mean of the miss rates at nine rates of false positives.

    Each is read at the last point within that rate. Where there is none, the tool's index of -1
    wraps round to the curve's end, and so does this one.
    """
    if not objects or not len(is_tp):
        return 1.0 if objects else math.nan
    points = ((~is_tp).cumsum() / images).searchsorted(FALSE_POSITIVES_PER_IMAGE, "right") - 1
    missed = 1 - is_tp.cumsum()[points] / objects
    return float(np.exp(np.log(missed).mean())) if missed.all() else 0.0


def _warnings(wrapped: list[str], images: int) -> Iterator[InputWarning]:
    if wrapped:
        yield InputWarning(
            "miss-rate-too-low",
            f"A false positive ranks first for {', '.join(wrapped)}, and on {images} images that "
            "is past the lowest rate already. CityPersons' tool then reads the final recall, so "
            "the miss rate is too low. Score 100 images or more.",
        )


class CityPersons(OwnRules):
    needs_attributes = True
    refusals: ClassVar[Mapping[str, str]] = {**OwnRules.refusals, **CLASSES_DIFFER}
    meanings: ClassVar[Mapping[str, str]] = {
        "MR_reasonable": "miss rate, so lower is better: 50+ px, 65%+ seen",
        "MR_reasonable_small": "the same for 50 to 75 px, 65%+ seen",
        "MR_heavy": "50+ px, 20% to 65% seen",
        "MR_all": "20+ px, 20%+ seen",
        "AP": "of the first setup, for the analyses",
    }
    own_warnings = ("looks-like-citypersons",)
    needs_every_image = False
    ap_moves_in_steps = True
    loss = HEADLINE

    def score(self, dataset: Dataset, protocol: Protocol) -> Scoring:
        is_class, images = _pedestrians(dataset), len(dataset.images.ids)
        dataset = with_attribute_columns(
            dataset,
            ("height", "vis_ratio"),
            is_class[dataset.objects.label] & ~dataset.objects.flagged(IGNORE),
            "CityPersons' val_gt.json has it, and the setups go by it.",
        )
        takes_part, figures, wrapped = _within_cap(dataset, is_class), {}, []
        for name, setup in SETUPS.items():
            own = _in_setup(dataset, setup)
            matches, ranking = _rank(own, protocol, setup, is_class, takes_part)
            is_tp, objects = ranking.tp_fp().is_tp, int(ranking.objects[0].sum())
            figures[name] = miss_rate(is_tp, objects, images)
            if objects and (~is_tp[:1]).any() and 1 / images > FALSE_POSITIVES_PER_IMAGE[0]:
                wrapped.append(name)
            if name == HEADLINE:  # the analyses take this one
                analysed = own, matches, ranking

        dataset, matches, ranking = analysed
        (curves,) = ranking.curves([CurveSpec(0, None)])
        ap = curves.for_all_classes(curves.ap[0])
        columns = {name: np.where(is_class, value, np.nan) for name, value in figures.items()}
        figures["AP"] = class_mean(ap)
        summary = OwnSummary(figures, ap, is_class, columns | {"AP50": ap}, map_name="AP")
        return OwnScoring(dataset, matches, ranking, summary, _warnings(wrapped, images))

    def resampler(self, scoring: Scoring) -> Resampler:
        (_, rows, is_tp), dataset = scoring.ranking.tp_fp(), scoring.dataset
        image = dataset.detections.image[rows]
        object_image = dataset.objects.image[scoring.matches.counted[0]]
        is_class = scoring.ranking.objects[0] > 0

        def figures(kept: Flags) -> tuple[Floats, float]:
            counts = np.count_nonzero(kept[object_image]), np.count_nonzero(kept)
            found = 1 - miss_rate(is_tp[kept[image]], *map(int, counts))
            return np.where(is_class, found, np.nan), found

        return figures

    def unseen_step(self, scoring: Scoring) -> float:
        """Add a pedestrian who is missed. If none is, the mean is 0 on every subset too."""
        is_tp, objects = scoring.ranking.tp_fp().is_tp, int(scoring.ranking.objects[0].sum())
        images = len(scoring.dataset.images.ids)
        return miss_rate(is_tp, objects + 1, images) - miss_rate(is_tp, objects, images)


CHALLENGE = CityPersons()
