"""Why do two tools disagree? Change one rule at a time, and score after each."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from detmap import display
from detmap.display import Presentable
from detmap.engine import Scoring
from detmap.geometry import geometry, overlap_name
from detmap.protocols import ORDINARY, MetricSpec, Protocol, Role
from detmap.run import option
from detmap.utils import InputError, InputWarning
from detmap.utils.progress import track

# ---- Rules ---------------------------------------------------------------------------------------
#
# A protocol's fields, grouped into rules that can be said in a sentence.


class Rule(NamedTuple):
    name: str
    fields: tuple[str, ...]
    describe: Callable[[Protocol], str]


def _either(field: str, name: str, if_true: str, if_false: str) -> Rule:
    return Rule(name, (field,), lambda protocol: if_true if getattr(protocol, field) else if_false)


def _one_of(field: str, name: str, sentences: dict[str, str]) -> Rule:
    return Rule(name, (field,), lambda protocol: sentences[getattr(protocol, field)])


def _role(field: str, objects: str) -> Rule:
    def describe(protocol: Protocol) -> str:
        role: Role = getattr(protocol, field)
        if role == ORDINARY or not role.present:
            return f"{objects} are {'ordinary objects' if role.present else 'removed'}."
        traits = [
            "must be found" if role.counted else "need not be found",
            "are tried last" if role.fallback else "compete with other objects",
            "absorb any number of detections" if role.reusable else "absorb one detection",
        ]
        measure = ", by the share of the detection inside them" if role.by_detection_area else ""
        return f"{objects} {traits[0]}, {traits[1]} and {traits[2]}{measure}."

    return Rule(field.replace("_", "-"), (field,), describe)


def _cap(protocol: Protocol) -> str:
    if cap := protocol.cap_of(protocol.headline):
        return f"Only the best {cap:,} detections of each class in an image count."
    return "A class may have any number of detections in an image."


def _image_cap(protocol: Protocol) -> str:
    if protocol.max_per_image:
        return f"Only the best {protocol.max_per_image:,} detections of an image count."
    return "There is no cap on an image's detections across classes."


def _file_cap(protocol: Protocol) -> str:
    if protocol.max_per_class:
        return f"Only a class's best {protocol.max_per_class:,} detections over all images count."
    return "There is no cap on a class's detections over all images."


def _rotated_overlap(protocol: Protocol) -> str:
    if overlap_name(protocol) == "ProbIoU":
        return "Rotated boxes match by ProbIoU, the likeness of two Gaussians, which runs higher."
    return "Rotated boxes match by the exact overlap of their outlines."


def _mask_sizes(protocol: Protocol) -> str:
    if protocol.sizes_from_masks and geometry(protocol.iou_type).is_raster:
        return "A detection's size is its mask's area."
    return "A detection's size is its box's area, if the results have boxes."


def _min_score(protocol: Protocol) -> str:
    if math.isfinite(protocol.min_score):
        return f"Scores must be above {protocol.min_score:g}."
    return "Any score counts."


def _arithmetic(protocol: Protocol) -> str:
    numbers = "corners" if protocol.box_format == "xyxy" else "widths and heights"
    epsilon = f", adding {protocol.union_epsilon:g} to the union" if protocol.union_epsilon else ""
    return f"Overlap is computed from {numbers} in float{32 if protocol.float32 else 64}{epsilon}."


def _pose_scale(protocol: Protocol) -> str:
    if not geometry(protocol.iou_type).is_pose or protocol.oks_box_share is None:
        return "OKS is scaled by the object's stated area."
    return f"OKS is scaled by {protocol.oks_box_share:g} of the area of the object's box."


def _thresholds(protocol: Protocol) -> str:
    thresholds = protocol.iou_thresholds
    if len(thresholds) == 1:
        return f"A match needs an overlap of {thresholds[0]:g}."
    return (
        f"AP is the mean over {len(thresholds)} overlap thresholds, "
        f"from {min(thresholds):g} to {max(thresholds):g}."
    )


def _sizes(protocol: Protocol) -> str:
    _, low, high = protocol.size_ranges[0]
    if low <= 0 and high >= 1e10:
        return "Objects of any size count."
    return f"Only areas from {low:g} to {high:g} count."


def _curve_end(protocol: Protocol) -> str:
    if protocol.curve_end == "slope":
        return (
            "After the last detection, precision slopes down to 0 at full recall, "
            "which gives credit for objects that were never found."
        )
    return "After the last detection, precision drops to 0, so objects never found earn nothing."


def _integration(protocol: Protocol) -> str:
    levels = len(protocol.recall_levels)
    return {
        "samples": f"AP is the mean precision at {levels} recall levels.",
        "area": "AP is the exact area under the precision envelope.",
        "trapezoid": f"AP is the trapezoid area over {levels} recall levels, "
        "in which a perfect detector falls just short of 1.",
    }[protocol.integration]


# In the order in which they act on the data.
RULES = (
    Rule("geometry", ("iou_type",), lambda rules: f"Overlap is that of {rules.iou_type} shapes."),
    Rule("file-cap", ("max_per_class",), _file_cap),
    Rule("image-cap", ("max_per_image",), _image_cap),
    Rule("class-cap", ("max_dets", "summary"), _cap),
    Rule("min-score", ("min_score",), _min_score),
    _one_of(
        "drop_empty",
        "empty-boxes",
        {
            "never": "Boxes with no area are kept.",
            "area": "Objects and detections with no area are removed.",
            "sides": "Detections without a positive width and height are removed.",
        },
    ),
    _either(
        "drop_duplicates",
        "duplicate-labels",
        "An object that repeats another's image, class and shape is removed.",
        "An object that repeats another is kept, and needs a detection of its own.",
    ),
    _either(
        "verified_only",
        "unverified-classes",
        "A detection is dropped unless its class was checked for in that image.",
        "Every class is taken to be fully labelled in every image.",
    ),
    _either(
        "forgive_non_exhaustive",
        "partly-labelled-classes",
        "An unmatched detection is forgiven where its class is only partly labelled.",
        "An unmatched detection is false even where its class is only partly labelled.",
    ),
    _either(
        "inclusive_pixels",
        "extra-pixel",
        "A box's side is max - min + 1, which raises overlaps, most of all for small boxes.",
        "A box's side is max - min, with no pixel added.",
    ),
    Rule("arithmetic", ("box_format", "union_epsilon", "float32"), _arithmetic),
    Rule("pose-scale", ("oks_box_share",), _pose_scale),
    Rule("probiou", ("probiou",), _rotated_overlap),
    Rule("thresholds", ("iou_thresholds",), _thresholds),
    _either(
        "strict",
        "comparison",
        "An overlap exactly at the threshold fails.",
        "An overlap exactly at the threshold passes.",
    ),
    _one_of(
        "matching",
        "matching",
        {
            "best-free": "A detection takes the best object that is still unclaimed.",
            "best-overall": "A detection whose best object is claimed is a duplicate, "
            "even if another object would do.",
        },
    ),
    Rule("overlap-ties", ("ties",), lambda rules: f"Of equal overlaps, the {rules.ties} wins."),
    _role("crowd", "Crowds"),
    _role("difficult", "Difficult objects"),
    _role("ignore", "Objects marked ignore"),
    _role("group_of", "Group-of boxes"),
    Rule("sizes", ("size_ranges",), _sizes),
    Rule("mask-sizes", ("sizes_from_masks",), _mask_sizes),
    _one_of(
        "score_ties",
        "score-ties",
        {
            "image": "Equal scores rank in the order of their images.",
            "input": "Equal scores rank in the order in which they are listed.",
        },
    ),
    Rule("curve-end", ("curve_end",), _curve_end),
    Rule("integration", ("integration", "recall_levels", "precision_epsilon"), _integration),
)


# ---- The walk ------------------------------------------------------------------------------------

VISIBLE_CHANGE = 1e-9


class Standing(NamedTuple):
    """The figures under one protocol."""

    protocol: str
    map: float
    ap50: float


class Step(NamedTuple):
    """The figures after one more rule has changed."""

    rule: str
    map: float
    ap50: float
    change: float  # in mAP
    description: str


@dataclass(frozen=True, repr=False)
class Explanation(Presentable):
    """The rule changes that lead from one protocol's mAP to another's.

    `start` and `end` each have a `protocol`, a `map` and an `ap50`, which is undefined without
    that threshold. Each of `steps` has its `rule` and `description`, the `map` and `ap50` after
    it, and the `change` in mAP. `to_dict()` calls the two ends `from` and `to`.
    """

    _rows_key = "steps"

    start: Standing
    end: Standing
    steps: list[Step]
    warnings: list[InputWarning]

    def _document(self) -> dict[str, Any]:
        steps = [step._asdict() for step in self.steps]
        return {"from": self.start._asdict(), "to": self.end._asdict(), "steps": steps}

    def _sections(self, most_rows: int | None) -> list[display.Section]:
        start, end = self.start, self.end
        if not self.steps:
            return [f"{start.protocol} and {end.protocol} have the same rules: mAP {end.map:.3f}."]
        numbered = list(enumerate(self.steps, 1))
        rows = [
            (start.protocol, start.map, "", start.ap50),
            *((f"{n}. {s.rule}", s.map, _signed(s.change), s.ap50) for n, s in numbered),
            (end.protocol, end.map, _signed(end.map - start.map), end.ap50),
        ]
        number, largest = max(numbered, key=lambda each: abs(each[1].change))
        has_effect = abs(largest.change) > VISIBLE_CHANGE
        return [
            f"mAP is {display.cell(start.map)} under {start.protocol} and "
            f"{display.cell(end.map)} under {end.protocol}."
            + (f" The largest change is step {number}, {largest.rule}." if has_effect else ""),
            display.TextTable(("step", "mAP", "change", "AP50"), rows),
            [f"{number}. {step.description}" for number, step in numbered],
            "Rules interact, so the size of each change depends on this order. The ends do not.",
        ]


@dataclass(frozen=True, repr=False)
class Survey(Presentable):
    """The figures under every protocol that the input allows, and why not under the others.

    Each of `protocols` has a `protocol`, a `map` and an `ap50`. In `to_dict()`, `skipped` is a
    list, with `protocol` and `reason`.
    """

    _rows_key = "protocols"

    protocols: list[Standing]
    skipped: dict[str, str]
    warnings: list[InputWarning]

    def _document(self) -> dict[str, Any]:
        return {
            "protocols": [standing._asdict() for standing in self.protocols],
            "skipped": [{"protocol": name, "reason": why} for name, why in self.skipped.items()],
        }

    def _sections(self, most_rows: int | None) -> list[display.Section]:
        skipped = [f"Not under {name}: {reason}" for name, reason in self.skipped.items()]
        return [
            display.TextTable(("protocol", "mAP", "AP50"), self.protocols),
            *([skipped] if skipped else []),
            f"Name two of them, with {option('start')} and {option('end')}, to see which rules "
            "make the difference.",
        ]


def _signed(change: float) -> str:
    return f"{change:+.4f}" if abs(change) > VISIBLE_CHANGE else "0"


def _is_ap50(spec: MetricSpec) -> bool:
    return spec.measure == "AP" and spec.iou == 0.5 and spec.size is None


def _standing(scoring: Scoring) -> Standing:
    summary = scoring.summary
    defined = summary.class_ap50[~np.isnan(summary.class_ap50)]
    stated = (each.value for each in summary.metric_values if _is_ap50(each.spec))
    ap50 = next(stated, float(defined.mean()) if len(defined) else math.nan)
    return Standing(scoring.protocol.name, summary.map, ap50)


def change_rule_by_rule(
    score: Callable[[Protocol], Scoring], start: Protocol, end: Protocol
) -> Explanation:
    """Give `start` each of `end`'s rules in turn, and score after each."""
    first = before = _standing(score(start))
    protocol, steps = start, []
    for rule in track(RULES, "scoring"):
        changed = replace(protocol, **{field: getattr(end, field) for field in rule.fields})
        if changed == protocol:
            continue
        after = _standing(score(changed))
        # Skip a change that alters neither the description nor the mAP.
        is_same = np.array_equal(after.map, before.map, equal_nan=True)
        if rule.describe(changed) != rule.describe(protocol) or not is_same:
            change = after.map - before.map
            steps.append(Step(rule.name, after.map, after.ap50, change, rule.describe(changed)))
        protocol, before = changed, after
    return Explanation(first, before._replace(protocol=end.name), steps, [])


def score_under_each(score: Callable[[Protocol], Scoring], protocols: Iterable[Protocol]) -> Survey:
    """Score under each protocol. One that the input does not allow is skipped, with the reason."""
    standings, skipped = [], {}
    for protocol in track(protocols, "scoring"):
        try:
            scoring = score(protocol)
        except InputError as error:
            skipped[protocol.name] = str(error)
            continue
        if protocol.verified_only and scoring.dataset.verified is None:
            skipped[protocol.name] = "it needs the classes that were checked for in each image."
        else:
            standings.append(_standing(scoring))
    return Survey(standings, skipped, [])
