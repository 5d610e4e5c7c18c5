"""A protocol's fields, grouped into rules that can be said in a sentence."""

import math
from collections.abc import Callable
from typing import NamedTuple

from detmap.geometry import geometry
from detmap.protocols import ORDINARY, Protocol, Role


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
