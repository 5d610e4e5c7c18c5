"""What the challenges share: their refusals, and the forms that the analyses start from.

A challenge keeps every row of the dataset. What its rules remove is marked as not scored, and a
class that the caller left out stays as an unlisted one, since it can still bear on the others.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from detmap.challenges.base import Challenge
from detmap.data import Dataset, Id
from detmap.data.columns import Groups, group_best_first
from detmap.display import TextTable
from detmap.engine import Scoring
from detmap.engine.curves import Curves
from detmap.engine.matching import NOT_SCORED, BitLayout, Matches, Matching, match
from detmap.engine.ranking import CurveSpec, Ranking, count_objects, rank
from detmap.engine.summary import DatasetCounts, MetricValue, Summary, class_mean
from detmap.keywords import OPTIONS
from detmap.native import Flags, Floats, Indices, Ints
from detmap.options import Options
from detmap.protocols import PROTOCOLS, MetricSpec, Protocol
from detmap.run import option
from detmap.utils import InputError, InputWarning

BY_OVERLAP = ("errors", "confusion", "audit")  # the analyses that need matching by overlap
RULES_BEYOND_FIELDS = {
    "explain": "its rules cannot be changed one at a time",
    "cluster": "the cluster has only the rules that a Protocol's fields state",
    "verify": "pycocotools does not have its rules",
}
CLASSES_DIFFER = {"class_agnostic": "its rules differ by class"}
# Where a log-average miss rate is read, rounded as the tools write it.
FALSE_POSITIVES_PER_IMAGE = (0.01, 0.0178, 0.0316, 0.0562, 0.1, 0.1778, 0.3162, 0.5623, 1.0)
KEYWORD_OF_FIELD = {
    "iou_thresholds": "iou",
    "max_dets": "max_dets",
    "max_per_image": "max_dets",
    "size_ranges": "sizes",
}


class OwnRules(Challenge):
    """A challenge with a scorer of its own, which follows few of a protocol's fields."""

    refusals: ClassVar[Mapping[str, str]] = {
        **RULES_BEYOND_FIELDS,
        "Evaluator": (
            "it needs more than a batch of arrays holds, so save the files and evaluate those"
        ),
        "sizes": "it has no size ranges",
        "lrp": "its matches are not those that LRP is defined for",
    }
    can_be_narrowed = False
    keeps_other_classes = reads_flags_itself = needs_every_image = needs_image_sizes = True

    iou_types: tuple[str, ...] = ("bbox",)
    adjustable: tuple[str, ...] = ()  # the fields of its preset that a caller may change
    meanings: ClassVar[Mapping[str, str]] = {}  # of its figures, by name

    def require_options(self, options: Options) -> None:
        protocol = options.protocol
        for keyword in filter(OPTIONS.__contains__, self.refusals):
            if (value := getattr(options, keyword)) is not None and value is not False:
                self.require_support(protocol, keyword, option(keyword, value is True or None))
        if protocol.iou_type not in self.iou_types:
            raise InputError(
                f"{protocol.name} scores {' or '.join(self.iou_types)}, "
                f"not {option('iou_type', protocol.iou_type)}"
            )
        preset = PROTOCOLS[str(protocol.benchmark)]
        for name in (field.name for field in fields(protocol)):
            is_fixed = name != "name" and name not in self.adjustable
            if is_fixed and getattr(protocol, name) != getattr(preset, name):
                given = option(KEYWORD_OF_FIELD[name]) if name in KEYWORD_OF_FIELD else name
                raise InputError(
                    f"{given} cannot be changed under {protocol.name}, whose own rules settle it. "
                    "Leave it out, or choose another protocol."
                )

    def meaning(self, protocol: Protocol, figure: str) -> str:
        """Say in a few words what one of the figures is."""
        return self.meanings[figure]

    def summary_table(self, protocol: Protocol, values: Sequence[MetricValue]) -> TextTable:
        rows = [(each.name, each.value, self.meaning(protocol, each.name)) for each in values]
        return TextTable(("figure", "value", "meaning"), rows)


class OwnSummary(Summary):
    """A challenge's figures. The mAP is that named `map_name`, or else the first.

    `is_scored` flags the classes that count, and `weights` are theirs in the mean. `columns` are
    further figures per class.
    """

    def __init__(
        self,
        figures: Mapping[str, float],
        class_ap: Floats,
        is_scored: Flags,
        columns: Mapping[str, Floats],
        weights: Ints | None = None,
        map_name: str | None = None,
    ) -> None:
        values = [
            MetricValue(name, MetricSpec(name), None, float(figures[name])) for name in figures
        ]
        stats = np.nan_to_num([each.value for each in values], nan=-1.0)
        class_ap50 = columns.get("AP50", np.full(len(class_ap), np.nan))
        mean = figures[map_name] if map_name else values[0].value
        super().__init__(values, mean, stats, class_ap, class_ap50)
        self._is_scored, self._columns, self._weights = is_scored, columns, weights

    def mean_of(self, class_ap: Floats) -> float:
        return class_mean(class_ap, self._weights)

    def class_columns(self) -> dict[str, Floats]:
        return {**super().class_columns(), **self._columns}

    def class_rows(self, counts: DatasetCounts) -> dict[str, dict[str, Any]]:
        return dict(itertools.compress(super().class_rows(counts).items(), self._is_scored))


class OwnScoring(Scoring):
    """A challenge's scoring, whose matches already record the objects.

    `own_ap` gives each class's AP from where each class starts among ranked detections, which of
    those are true, and the counts of objects. It is None where the ranking's curves give the AP.
    """

    def __init__(
        self,
        dataset: Dataset,
        matches: Matches,
        ranking: Ranking,
        summary: Summary,
        warnings: Iterable[InputWarning],
        own_ap: Callable[[Ints, Flags, Ints], Floats] | None = None,
    ) -> None:
        super().__init__(dataset, ranking.protocol, matches, ranking, summary)
        self.warnings, self._own_ap = list(warnings), own_ap

    def matches_under(self, narrow: Protocol) -> Matches:
        threshold = self.protocol.iou_thresholds.index(narrow.iou_thresholds[0])
        matches, layout = self.matches, BitLayout.of(narrow)
        assert matches.matched_object is not None
        return matches._replace(
            bit_layout=layout,
            hit=layout.pack([matches.hits(threshold)]),
            ignored=layout.pack([matches.ignores(threshold)]),
            matched_object=matches.matched_object[:, threshold : threshold + 1],
        )

    def class_ap_of(self, ranking: Ranking) -> Floats:
        if self._own_ap is None:
            return super().class_ap_of(ranking)
        starts, _, is_tp = ranking.tp_fp(0, cap=None)
        return self._own_ap(starts, is_tp, ranking.objects[0])


# ---- From a challenge's own matching to `Matches` ------------------------------------------------

NO_MATCH = -1


class OwnMatches(NamedTuple):
    """A detection that is scored, and neither true nor ignored, is false."""

    counted: Flags  # per object
    is_scored: Flags  # per detection
    is_tp: np.ndarray  # (thresholds, detections), like the next two
    is_ignored: np.ndarray
    matched_object: np.ndarray

    @classmethod
    def blank(cls, dataset: Dataset, threshold_count: int) -> "OwnMatches":
        shape = (threshold_count, len(dataset.detections))
        return cls(
            counted=np.zeros(len(dataset.objects), bool),
            is_scored=np.zeros(len(dataset.detections), bool),
            is_tp=np.zeros(shape, bool),
            is_ignored=np.zeros(shape, bool),
            matched_object=np.full(shape, NO_MATCH, np.int32),
        )


class FinishedRanking(Ranking):
    """A ranking whose curves a challenge has computed, for its one size range and cap."""

    def __init__(self, ranking: Ranking, curves: Curves) -> None:
        super().__init__(ranking.protocol, ranking.ranked, ranking.scores, ranking.objects)
        self._finished: dict[tuple[int, int | None], Curves] = {(0, None): curves}

    def curves(self, specs: Sequence[CurveSpec]) -> list[Curves]:
        return [self._finished[spec.size, spec.cap] for spec in specs]

    def curves_in_turn(
        self, specs: Sequence[CurveSpec], pending: Matching | None = None
    ) -> Iterator[Curves]:
        return iter(self.curves(specs))


def with_own_ap(ranking: Ranking, ap: Floats) -> FinishedRanking:
    """Keep the engine's curves, with each class's AP as a challenge has computed it."""
    (curves,) = ranking.curves([CurveSpec(0, None, with_scores=True)])
    return FinishedRanking(ranking, curves._replace(ap=ap[None, curves.defined]))


def locate_in_image(
    path: str, ids: list[Id], starts: Ints, row: int, image: str = "image", box: str = "box"
) -> str:
    """Say where a row stands in a file that lists boxes by image, in that file's words for both."""
    at = int(starts.searchsorted(row, "right")) - 1
    return f"{path}, {image} {ids[at]!r}, {box} {row - starts[at] + 1}"


def chosen_classes(dataset: Dataset) -> Flags:
    listed = dataset.classes.listed
    return np.ones(len(dataset.classes.ids), bool) if listed is None else listed


def with_attribute_columns(
    dataset: Dataset, keys: Sequence[str], is_needed: Flags, remedy: str
) -> Dataset:
    """Copy attributes of the objects into `Table.shapes` as numbers, which scoring again reuses.

    The objects that `is_needed` flags must have them.
    """
    objects, origin = dataset.objects, dataset.object_origin
    if all(key in objects.shapes for key in keys):
        return dataset
    attributes, shapes = origin.attributes(), dict(objects.shapes)
    for key in keys:
        values = attributes.get(key)
        own = (values and values[position] for position in objects.positions().tolist())
        shapes[key] = numbers = np.array([*map(_as_number, own)], float)
        if (lacks := np.isnan(numbers) & is_needed).any():
            place = origin.locate(objects.position_of(int(lacks.argmax())))
            raise InputError(f'{place}: "{key}" is missing, or is not a number. {remedy}')
    return replace(dataset, objects=replace(objects, shapes=shapes))


def _as_number(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return np.nan


def match_rows(
    dataset: Dataset, protocol: Protocol, takes_part: Flags, is_scored: Flags
) -> OwnMatches:
    """Run the shared matcher on only the flagged objects and detections."""
    objects, rows = np.flatnonzero(takes_part), np.flatnonzero(is_scored)
    part = replace(
        dataset, objects=dataset.objects.take(objects), detections=dataset.detections.take(rows)
    )
    matches = match(part, protocol, with_matched_objects=True)
    assert matches.matched_object is not None
    outcomes = OwnMatches.blank(dataset, len(protocol.iou_thresholds))._replace(is_scored=is_scored)
    outcomes.counted[objects] = matches.counted[0]
    object_row = np.append(objects, NO_MATCH)
    for threshold, matched in enumerate(matches.matched_object[0]):
        outcomes.is_tp[threshold, rows] = matches.hits(threshold)
        outcomes.is_ignored[threshold, rows] = matches.ignores(threshold)
        outcomes.matched_object[threshold, rows] = object_row[matched]
    return outcomes


def as_matches(
    dataset: Dataset, protocol: Protocol, outcomes: OwnMatches, by_image: Groups | None = None
) -> Matches:
    detections, layout = dataset.detections, BitLayout.of(protocol)
    if by_image is None:
        by_image = group_best_first(detections.image, len(dataset.images.ids), dataset.scores)
    return Matches(
        bit_layout=layout,
        image=detections.image,
        label=detections.label,
        scores=dataset.scores,
        # No cap applies after a benchmark's own, so the rank says only whether a row was scored.
        rank_in_image=np.where(outcomes.is_scored, np.int32(0), np.int32(NOT_SCORED)),
        hit=layout.pack(outcomes.is_tp),
        ignored=layout.pack(outcomes.is_ignored | ~outcomes.is_scored),
        counted=outcomes.counted[None],
        by_image=by_image,
        matched_object=outcomes.matched_object[None],
    )


def rank_in_order(
    dataset: Dataset, protocol: Protocol, matches: Matches, tie_order: Indices | None = None
) -> Ranking:
    """Rank the matches. Equal scores follow the rows in `tie_order`, or by default their images."""
    objects = count_objects(dataset.objects.label, matches.counted, len(dataset.classes.ids))
    if tie_order is not None:
        matches = matches._replace(by_image=matches.by_image._replace(rows=tie_order))
    return rank(matches, objects, protocol)


# ---- A challenge's files under other rules -------------------------------------------------------
#
# The warning for a benchmark's own labels under rules that treat some of them differently.


def other_rules_warning(
    title: str, source: str, protocol: Protocol, count: int | np.integer, objects: str
) -> tuple[InputWarning, ...]:
    """Warn that a challenge's labels are scored under other rules, if that matters.

    `count` is how many `objects` the challenge has rules of its own for.
    """
    preset = title.lower()
    if not count or (protocol.benchmark or "").startswith(preset):
        return ()
    message = (
        f"{source} looks like {title}, which has its own rules for {objects} ({count:,} here). "
        f"The figures under {protocol.name} are not comparable with the benchmark's. For those, "
        f"give {option('protocol', preset)}."
    )
    return (InputWarning(f"looks-like-{preset}", message),)
