"""The rules of each benchmark, as data. Nothing downstream knows a protocol by its name."""

import dataclasses
import functools
import math
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, fields, replace
from numbers import Integral, Real
from types import MappingProxyType, UnionType
from typing import Any, Literal, NamedTuple

import numpy as np

from detmap.utils import InputError, as_list, did_you_mean

__all__ = ["PROTOCOLS", "MetricSpec", "Protocol", "Role", "SizeRange"]

# ---- `Protocol`, and the checks on each field ----------------------------------------------------

MAX_SIZE_RANGES = 64  # the matcher keeps one bit for each range in a 64-bit integer
KITTI_CLASS_COUNT = 3
USUAL_IOU, USUAL_DISTANCE = 0.5, 2.0
MAX_LENGTHS = {"iou_thresholds": 1000, "max_dets": 1000, "recall_levels": 100_001}


class Role(NamedTuple):
    """How a kind of object takes part in matching.

    Recall counts it if it is `counted`. A `fallback` is tried only when no other object
    matches, and a `reusable` one absorbs any number of detections. With `by_detection_area`,
    overlap is the share of the detection inside it. Unless it is `present`, it is left out.
    """

    counted: bool = True  # missing it lowers recall; otherwise its matches are ignored
    fallback: bool = False  # tried only when no other object matches
    reusable: bool = False  # absorbs any number of detections
    by_detection_area: bool = False  # overlap is intersection over the detection's area
    present: bool = True


ORDINARY = Role()
DISCARDED = Role(counted=False, present=False)


class SizeRange(NamedTuple):
    """Areas from `low` to `high`, both included."""

    name: str
    low: float
    high: float


class MetricSpec(NamedTuple):
    """One entry of the summary.

    It has a `name` and a `measure` ("AP", "AR", "P" or "R"), and may narrow to one `iou`,
    `size`, LVIS `frequency` or `cap`. "{cap}" in its name gives a figure per cap.
    """

    name: str  # "{cap}" in it gives one figure per cap
    measure: Literal["AP", "AR", "P", "R"] = "AP"
    iou: float | None = None  # None averages over the thresholds
    size: str | None = None  # None is the first size range
    frequency: str | None = None  # only the classes with this LVIS letter
    cap: int | None = None  # this cap if the protocol has it, and otherwise its main cap


def even_grid(first: float, last: float, count: int) -> tuple[float, ...]:
    return tuple(np.linspace(first, last, count).tolist())


ANY_SIZE = (SizeRange("all", -math.inf, math.inf),)
CHOICES = {
    "drop_empty": ("never", "area", "sides"),
    "box_format": ("xywh", "xyxy"),
    "matching": ("best-free", "best-overall"),
    "ties": ("first", "last"),
    "score_ties": ("image", "input"),
    "integration": ("samples", "area", "trapezoid"),
    "curve_end": ("drop", "slope"),
    "benchmark": (
        None,
        "kitti",
        "kitti-r11",
        "nuscenes",
        "crowdhuman",
        "crowdhuman-head",
        "visdrone",
        "widerface",
        "widerface-python",
        "citypersons",
        "crowdpose",
        "wholebody",
    ),
}
ROLES = ("crowd", "difficult", "ignore", "group_of")
FRACTIONS = ("union_epsilon", "precision_epsilon", "oks_box_share")
FIELD_TYPES: dict[Any, tuple[Any, str]] = {
    str: (str, "text"),
    bool: (bool | np.bool_, "True or False"),
    int: (Integral, "a whole number"),
    float: (Real, "a number"),
    Role: (Role, "a Role"),
}
MEASURES = ("AP", "AR", "P", "R")


@dataclass(frozen=True)
class Protocol:
    """The rules that turn detections into figures. docs/protocols.md describes the presets.

    Attributes
    ----------
    max_dets, max_per_image
        Caps per image and class, and one per image. None is no cap. Most figures use the third
        of `max_dets`, or the largest of fewer.
    max_per_class
        A cap on each class over all images, which comes before any other rule.
    sizes_from_masks
        A detection's size is its mask's area, even if the results have boxes too.
    min_score
        Scores must be above it.
    drop_empty
        "area" leaves out objects and detections without area, "sides" detections without width
        or height, and "never" nothing.
    drop_duplicates
        Leave out an object that repeats another's image, class and shape.
    verified_only, forgive_non_exhaustive
        LVIS's two rules: score only the classes that were verified in an image, and count no
        false positive where a class is not fully labelled.
    iou_type
        The geometry when the caller names none.
    box_format, union_epsilon, float32
        The arithmetic of box overlap: from "xywh" or "xyxy", what is added to the union, and
        the precision.
    inclusive_pixels
        A box's side is max - min + 1.
    oks_box_share
        OKS is scaled by this share of the box's area. None uses the stated area.
    probiou
        Rotated boxes match by ProbIoU, in place of their exact overlap.
    iou_thresholds, strict
        The thresholds, and whether an overlap must be above them.
    matching, ties
        "best-free" or "best-overall"; of equal overlaps, the "first" or the "last" object.
    crowd, difficult, ignore, group_of
        A `Role` for objects with that flag. `Role()` is an ordinary object.
    size_ranges
        1 to 64 of `SizeRange`, in square pixels. The first is the default.
    score_ties
        Equal scores rank by "image", or by line of the "input".
    integration, recall_levels
        "samples" or "trapezoid" at these levels, or the exact "area".
    curve_end
        A trapezoid's path after the last recall: "drop" or "slope".
    precision_epsilon
        Added to the denominator of precision.
    benchmark, class_thresholds
        Set by the presets with their own scoring, which refuse changes to most other fields.
    summary
        A `MetricSpec` for each figure. The first AP over all thresholds is the mAP.

    Examples
    --------
    >>> from detmap import PROTOCOLS
    >>> strict = PROTOCOLS["voc12"].derive("voc-strict", iou_thresholds=(0.75,))
    >>> strict.inclusive_pixels
    True
    """

    name: str
    _: KW_ONLY  # so that new fields can go anywhere without breaking callers

    benchmark: str | None = None  # the challenge that scores it, in place of the engine

    # Which detections take part
    max_dets: tuple[int | None, ...] = (None,)  # caps per image and class; None is no cap
    max_per_image: int | None = None
    max_per_class: int | None = None
    min_score: float = -math.inf  # scores must be above it
    drop_empty: Literal["never", "area", "sides"] = "never"
    verified_only: bool = False
    forgive_non_exhaustive: bool = False

    # Overlap
    iou_type: str = "bbox"  # the geometry when the caller names none
    box_format: Literal["xywh", "xyxy"] = "xyxy"  # the numbers that the reference computes with
    inclusive_pixels: bool = False  # a side is max - min + 1
    union_epsilon: float = 0.0
    float32: bool = False
    oks_box_share: float | None = None  # OKS scales by this share of the box, not the stated area
    probiou: bool = False

    # Matching
    iou_thresholds: tuple[float, ...] = (0.5,)
    strict: bool = False  # > rather than >=
    matching: Literal["best-free", "best-overall"] = "best-overall"
    ties: Literal["first", "last"] = "first"
    class_thresholds: tuple[float, ...] = ()  # KITTI's, for Car, Pedestrian and Cyclist
    drop_duplicates: bool = False  # objects that repeat an earlier one's image, class and shape
    crowd: Role = ORDINARY
    difficult: Role = ORDINARY
    ignore: Role = ORDINARY
    group_of: Role = ORDINARY
    size_ranges: tuple[SizeRange, ...] = ANY_SIZE
    sizes_from_masks: bool = False

    # Ranking
    score_ties: Literal["image", "input"] = "image"  # the order of detections with equal scores
    recall_levels: tuple[float, ...] = even_grid(0, 1, 101)
    precision_epsilon: float = 0.0
    integration: Literal["samples", "area", "trapezoid"] = "area"
    curve_end: Literal["drop", "slope"] = "drop"  # a trapezoid's path after the final recall
    summary: tuple[MetricSpec, ...] = (MetricSpec("AP"),)

    def __post_init__(self) -> None:
        def store(name: str, values: Iterable[Any]) -> None:
            object.__setattr__(self, name, tuple(values))

        _require_types(self)
        for name, choices in CHOICES.items():
            if getattr(self, name) not in choices:
                raise InputError(f"{name} must be one of {choices}, got {getattr(self, name)!r}")
        for name in FRACTIONS:
            _fractions([getattr(self, name) or 0], f"the values of {name}")
        store("max_dets", as_list(self.max_dets))
        caps = [*self.max_dets, self.max_per_image, self.max_per_class]
        caps = [cap for cap in caps if cap is not None]
        if not len(self.max_dets) or not all(_is_count(cap) for cap in caps):
            raise InputError(f"caps must be whole numbers from 1, or all; got {caps}")
        distinct_caps = {cap and int(cap) for cap in self.max_dets}
        store("max_dets", sorted(distinct_caps, key=lambda cap: cap or math.inf))
        highest = math.inf if self.by_distance else 1
        store("iou_thresholds", _fractions(self.iou_thresholds, "IoU thresholds", highest))
        by_class = as_list(self.class_thresholds)
        store("class_thresholds", by_class and _fractions(by_class, "IoU thresholds"))
        if len(by_class) != (KITTI_CLASS_COUNT if self.benchmark in ("kitti", "kitti-r11") else 0):
            raise InputError(
                "only kitti has thresholds by class, and it takes three: for Car, Pedestrian and "
                f"Cyclist. Got {len(by_class)} for {self.name}."
            )
        store("recall_levels", sorted(_fractions(self.recall_levels, "recall levels")))
        store("size_ranges", map(_size_range, as_list(self.size_ranges)))
        store("summary", map(_metric_spec, as_list(self.summary)))
        for name, limit in MAX_LENGTHS.items():
            if len(getattr(self, name)) > limit:
                raise InputError(f"{name} may have at most {limit:,} values")
        if not 1 <= len(self.size_ranges) <= MAX_SIZE_RANGES:
            raise InputError(f"a protocol needs 1 to {MAX_SIZE_RANGES} size ranges")
        if not any(spec.measure == "AP" and spec.iou is None for spec in self.summary):
            raise InputError("a protocol's summary needs an AP over all thresholds")

    def derive(self, name: str, **changes: Any) -> "Protocol":
        """Make a protocol of your own: this one, with another name and some fields changed.

        Without a `summary`, each new size range gets an `AP_<name>` and an `AR_<name>`.
        """
        known = [field.name for field in fields(self)]
        if unknown := [key for key in changes if key not in known]:
            raise InputError(f"a protocol has no field {unknown[0]!r}; it has {', '.join(known)}")
        derived = replace(self, name=name, **changes)
        if "size_ranges" in changes and "summary" not in changes:
            derived = replace(derived, summary=_summary_for(derived.size_ranges, self))
        require_known_sizes(derived)
        return derived

    @property
    def main_cap(self) -> int | None:
        """The cap of most figures: the third, as in pycocotools, or the largest of fewer."""
        return self.max_dets[:3][-1]

    @property
    def headline(self) -> MetricSpec:
        """The figure that is the mAP."""
        return next(each for each in self.summary if each.measure == "AP" and each.iou is None)

    @property
    def by_distance(self) -> bool:
        """Whether `iou_thresholds` are metres between centres, rather than overlaps."""
        return self.benchmark == "nuscenes"

    @property
    def operating_threshold(self) -> int:
        """The index of the threshold for single curves and counts: 0.5 or 2 m, else the first."""
        return self.threshold_index(USUAL_DISTANCE if self.by_distance else USUAL_IOU) or 0

    def cap_of(self, spec: MetricSpec) -> int | None:
        return spec.cap if spec.cap and spec.cap in self.max_dets else self.main_cap

    def threshold_index(self, iou: float) -> int | None:
        near = (math.isclose(iou, each, abs_tol=1e-7) for each in self.iou_thresholds)
        return next((index for index, is_near in enumerate(near) if is_near), None)


def chosen_threshold(protocol: Protocol, iou: Any) -> int:
    """Give the index of the threshold that a caller names, by default the operating one."""
    if iou is None:
        return protocol.operating_threshold
    if not isinstance(iou, Real) or (index := protocol.threshold_index(float(iou))) is None:
        choices = ", ".join(f"{each:g}" for each in protocol.iou_thresholds)
        raise InputError(f"iou must be one of the thresholds scored: {choices}")
    return index


def _summary_for(size_ranges: tuple[SizeRange, ...], base: Protocol) -> tuple[MetricSpec, ...]:
    """Give the base's summary, less the size ranges that went and plus those that came."""
    names, old = ([size.name for size in sizes] for sizes in (size_ranges, base.size_ranges))
    kept = [spec for spec in base.summary if spec.size in (None, *names)]
    added = [name for name in names[1:] if name not in old]
    precisions = [MetricSpec(f"AP_{name}", "AP", size=name) for name in added]
    return (*kept, *precisions, *(MetricSpec(f"AR_{name}", "AR", size=name) for name in added))


def require_known_sizes(protocol: Protocol) -> None:
    names = [size.name for size in protocol.size_ranges]
    for spec in protocol.summary:
        if spec.size not in (None, *names):
            raise InputError(
                f"the figure {spec.name} is for the size {spec.size!r}, but the size ranges of "
                f"{protocol.name} are {', '.join(names)}"
            )


def _require_types(record: Any) -> None:
    """Check each scalar field against its annotation, since kernels receive them unconverted."""
    for name, kind, is_optional in _scalar_fields(record.__class__):
        value = getattr(record, name)
        if (type(value) is kind and kind in (str, bool)) or (is_optional and value is None):
            continue
        allowed, description = FIELD_TYPES[kind]
        is_huge = isinstance(value, int) and abs(value) >= 2**63
        if not isinstance(value, allowed) or is_huge or value != value:
            raise InputError(f"{name} must be {description}, got {value!r:.80}")
        if kind is Role and value is not ORDINARY:
            _require_types(value)


@functools.cache
def _scalar_fields(record_type: Any) -> list[tuple[str, Any, bool]]:
    """Give the name and the type of each field in `FIELD_TYPES`, and whether it may be None."""
    kinds = [
        (name, kind.__args__[0], True) if isinstance(kind, UnionType) else (name, kind, False)
        for name, kind in record_type.__annotations__.items()
    ]
    return [each for each in kinds if each[1] in FIELD_TYPES]


def _is_count(value: Any) -> bool:
    return isinstance(value, int | np.integer) and bool(1 <= value < 2**63)


def _fractions(values: Iterable[float], what: str, highest: float = 1) -> list[float]:
    try:
        numbers = [float(value) for value in as_list(values)]
    except (TypeError, ValueError, OverflowError):
        numbers = []
    # np.arange(0.5, 1.01, 0.05) ends a rounding error above 1.
    numbers = [1.0 if 1 < number < 1 + 1e-9 else number for number in numbers]
    if not numbers or not all(0 <= number <= highest for number in numbers):
        raise InputError(f"{what} must be numbers from 0 to 1, such as 0.5; got {values!r:.80}")
    return numbers


def _size_range(given: Any) -> SizeRange:
    try:
        size = SizeRange(*given)
        _require_types(size)
        if size.low <= size.high:
            return size
    except (TypeError, ValueError):
        pass
    raise InputError(f"a size range is a name and two areas, low to high; got {given!r:.80}")


def _metric_spec(given: Any) -> MetricSpec:
    if not isinstance(given, MetricSpec) or given.measure not in MEASURES:
        raise InputError(
            f"each summary entry must be a MetricSpec of {MEASURES}; got {given!r:.80}"
        )
    _require_types(given)
    if {"{", "}"} & set(given.name.replace("{cap}", "").replace("{max_per_image}", "")):
        raise InputError(f"braces in a figure's name hold cap or max_per_image; got {given.name!r}")
    return given


# ---- Presets -------------------------------------------------------------------------------------


def _by_size(measure: Any, sizes: Iterable[str], suffix: str = "") -> list[MetricSpec]:
    return [MetricSpec(f"{measure}{size[0]}{suffix}", measure, size=size) for size in sizes]


SIZES = ("small", "medium", "large")
AP50_AND_AP75 = (MetricSpec("AP50", iou=0.5), MetricSpec("AP75", iou=0.75))

COCO = Protocol(
    "coco",
    max_dets=(1, 10, 100),
    box_format="xywh",
    iou_thresholds=even_grid(0.5, 0.95, 10),
    matching="best-free",
    ties="last",
    crowd=Role(counted=False, fallback=True, reusable=True, by_detection_area=True),
    size_ranges=(
        SizeRange("all", 0, 1e10),
        SizeRange("small", 0, 32**2),
        SizeRange("medium", 32**2, 96**2),
        SizeRange("large", 96**2, 1e10),
    ),
    precision_epsilon=2**-52,
    integration="samples",
    summary=(
        MetricSpec("AP", cap=100),
        *AP50_AND_AP75,
        *_by_size("AP", SIZES),
        MetricSpec("AR{cap}", "AR"),
        *_by_size("AR", SIZES),
    ),
)
COCO_KEYPOINTS = COCO.derive(
    "coco",
    iou_type="keypoints",
    max_dets=(20,),
    size_ranges=(COCO.size_ranges[0], *COCO.size_ranges[2:]),
    summary=(
        MetricSpec("AP", cap=20),
        *AP50_AND_AP75,
        *_by_size("AP", SIZES[1:]),
        MetricSpec("AR", "AR"),
        MetricSpec("AR50", "AR", iou=0.5),
        MetricSpec("AR75", "AR", iou=0.75),
        *_by_size("AR", SIZES[1:]),
    ),
)
VOC12 = Protocol(
    "voc12", inclusive_pixels=True, difficult=Role(counted=False, reusable=True), score_ties="input"
)
VOC07 = VOC12.derive(
    "voc07", recall_levels=tuple(step * 0.1 for step in range(11)), integration="samples"
)
LVIS = COCO.derive(
    "lvis",
    max_dets=(None,),
    max_per_image=300,
    drop_empty="area",
    verified_only=True,
    forgive_non_exhaustive=True,
    crowd=ORDINARY,
    ignore=Role(counted=False, fallback=True),
    summary=(
        MetricSpec("AP"),
        *AP50_AND_AP75,
        *_by_size("AP", SIZES),
        *(MetricSpec(f"AP{letter}", frequency=letter) for letter in "rcf"),
        MetricSpec("AR@{max_per_image}", "AR"),
        *_by_size("AR", SIZES, "@{max_per_image}"),
    ),
)
LVIS_FIXED = LVIS.derive(
    "lvis-fixed", max_per_image=None, max_per_class=10_000, sizes_from_masks=True
)
OPEN_IMAGES = Protocol(
    "openimages",
    max_dets=(10_000,),
    min_score=-10.0,
    drop_empty="sides",
    verified_only=True,
    group_of=Role(fallback=True, reusable=True, by_detection_area=True),
)
DOTA = VOC07.derive("dota", iou_type="obb", strict=True)
ULTRALYTICS = Protocol(
    "ultralytics-8.0",
    max_per_image=300,
    union_epsilon=1e-7,
    float32=True,
    oks_box_share=0.53,
    probiou=True,
    iou_thresholds=COCO.iou_thresholds,
    crowd=DISCARDED,
    drop_duplicates=True,
    integration="trapezoid",
    curve_end="slope",
    summary=(
        MetricSpec("P", "P"),
        MetricSpec("R", "R"),
        MetricSpec("mAP50", iou=0.5),
        MetricSpec("mAP50-95"),
    ),
)

# These are challenges, and the rest of their rules is in `challenges`.
KITTI = Protocol(
    "kitti",
    benchmark="kitti",
    class_thresholds=(0.7, 0.5, 0.5),
    strict=True,
    recall_levels=even_grid(0, 1, 41),
)
NUSCENES = Protocol(
    "nuscenes",
    benchmark="nuscenes",
    iou_type="3d",
    iou_thresholds=(0.5, 1, 2, 4),
    strict=True,
    summary=(MetricSpec("mAP"),),
)
CROWDHUMAN = Protocol(
    "crowdhuman",
    benchmark="crowdhuman",
    union_epsilon=1e-6,
    strict=True,
    matching="best-free",
    crowd=COCO.crowd,
    ignore=COCO.crowd,
)
VISDRONE = Protocol(
    "visdrone",
    benchmark="visdrone",
    box_format="xywh",
    iou_thresholds=tuple(0.5 + step * 0.05 for step in range(10)),  # rounded as Octave does
    matching="best-free",
    ties="last",
    crowd=COCO.crowd,
    ignore=COCO.crowd,
)
WIDER_FACE = VOC12.derive("widerface", benchmark="widerface", score_ties="image")
CITYPERSONS = Protocol(
    "citypersons",
    benchmark="citypersons",
    box_format="xywh",
    matching="best-free",
    ties="last",
    crowd=COCO.crowd,
)
CROWDPOSE = COCO_KEYPOINTS.derive(
    "crowdpose", benchmark="crowdpose", oks_box_share=0.53, size_ranges=COCO.size_ranges[:1]
)
WHOLE_BODY = COCO_KEYPOINTS.derive("wholebody", benchmark="wholebody")

PROTOCOLS = MappingProxyType(
    {
        preset.name: preset
        for preset in (
            COCO,
            VOC07,
            VOC12,
            LVIS,
            LVIS_FIXED,
            OPEN_IMAGES,
            DOTA,
            ULTRALYTICS,
            ULTRALYTICS.derive("ultralytics-8.4.37", curve_end="drop"),
            ULTRALYTICS.derive("ultralytics-8.4.176", curve_end="drop", matching="best-free"),
            KITTI,
            KITTI.derive("kitti-r11", benchmark="kitti-r11"),
            NUSCENES,
            CROWDHUMAN,
            CROWDHUMAN.derive("crowdhuman-head", benchmark="crowdhuman-head"),
            VISDRONE,
            WIDER_FACE,
            WIDER_FACE.derive("widerface-python", benchmark="widerface-python"),
            CITYPERSONS,
            CROWDPOSE,
            WHOLE_BODY,
        )
    }
)

# The presets whose fields state all their rules, so that any input and any entry point has them.
GENERAL_PRESETS = tuple(name for name, preset in PROTOCOLS.items() if preset.benchmark is None)

# What a preset becomes for a geometry that its reference treats differently.
VARIANTS = {(COCO, "keypoints"): COCO_KEYPOINTS}


# ---- From a caller's options to a protocol -------------------------------------------------------


YOLO_NAMES = ("yolo", "ultralytics", "yolov5", "yolov8", "yolo11", "yolov11", "yolo26")
OTHER_NAMES = dict.fromkeys(YOLO_NAMES, ("ultralytics-8.4.176",)) | dict.fromkeys(
    ("voc", "pascal"), ("voc12",)
)


def resolve_protocol(
    protocol: str | Protocol, iou_type: str | None = None, iou: Any = None, max_dets: Any = None
) -> Protocol:
    """Give a preset or the caller's own protocol, with any other geometry, thresholds and caps."""
    if not isinstance(protocol, Protocol):
        if str(protocol).lower() not in PROTOCOLS:
            hint = did_you_mean(protocol, PROTOCOLS, OTHER_NAMES)
            raise InputError(
                f"unknown protocol {protocol!r}; choose from {', '.join(PROTOCOLS)}.{hint}"
            )
        protocol = PROTOCOLS[protocol.lower()]
    iou_type = protocol.iou_type if iou_type is None else iou_type
    require_known_sizes(protocol)
    protocol = _variant(protocol, iou_type)
    changes: dict[str, Any] = {} if iou_type is protocol.iou_type else {"iou_type": iou_type}
    if iou is not None and protocol.class_thresholds:
        given = as_list(iou)
        changes["class_thresholds"] = given * (KITTI_CLASS_COUNT if len(given) == 1 else 1)
    elif iou is not None:
        changes["iou_thresholds"] = as_list(iou)
    if max_dets is not None:
        caps = [_cap(cap) for cap in as_list(max_dets)]
        scope = "class" if protocol.max_per_class else "image" if protocol.max_per_image else None
        if scope is None:
            changes["max_dets"] = caps
        elif len(caps) == 1:
            changes[f"max_per_{scope}"] = caps[0]
        else:
            raise InputError(f"{protocol.name} has one cap, per {scope}; got max_dets {max_dets}")
    return replace(protocol, **changes) if changes else protocol


def _variant(protocol: Protocol, iou_type: str) -> Protocol:
    """Give a protocol's variant for a geometry.

    One derived from a preset follows that preset's variant, in what it left unchanged.
    """
    for (preset, variant_type), variant in VARIANTS.items():
        if variant_type != iou_type or protocol.max_dets != preset.max_dets:
            continue
        protocol = replace(protocol, max_dets=variant.max_dets)
        if (protocol.size_ranges, protocol.summary) == (preset.size_ranges, preset.summary):
            protocol = replace(protocol, size_ranges=variant.size_ranges, summary=variant.summary)
    return protocol


def _cap(value: Any) -> Any:
    if value == "all":
        return None
    return int(value) if isinstance(value, str) and value.isdecimal() else value


# ---- A protocol as plain values, for JSON and TOML -----------------------------------------------


def protocol_to_document(protocol: Protocol) -> dict[str, Any]:
    return dataclasses.asdict(protocol)


def protocol_from_document(document: Mapping[str, Any]) -> Protocol:
    """Rebuild a stored protocol. Fields that came after it was written take their defaults."""
    if missing := {"max_dets", "iou_thresholds", "summary", *ROLES} - document.keys():
        raise ValueError(f"its protocol has no {min(missing)}")
    stored = Protocol(**fields_from_document(document))
    if "probiou" not in document and stored.iou_type != "obb" and stored.name in PROTOCOLS:
        # It has no effect on these shapes, and keeps the protocol equal to today's preset.
        return replace(stored, probiou=PROTOCOLS[stored.name].probiou)
    return stored


def fields_from_document(document: Mapping[str, Any]) -> dict[str, Any]:
    """Read some or all of a protocol's fields.

    A record among them is a list, or a table by name.
    """

    def record(kind: Any, given: Any) -> Any:
        return kind(**given) if isinstance(given, Mapping) else kind(*given)

    fields = dict(document)
    for name, value in document.items():
        if name in ROLES:
            fields[name] = record(Role, value)
        elif name in ("summary", "size_ranges"):
            kind = MetricSpec if name == "summary" else SizeRange
            fields[name] = [record(kind, each) for each in value]
    return fields
