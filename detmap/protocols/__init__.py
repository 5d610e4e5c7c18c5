"""The rules of each benchmark, as data. Nothing downstream knows a protocol by its name."""

import math
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, fields, replace
from numbers import Integral, Real
from types import MappingProxyType, UnionType
from typing import Any, Literal, NamedTuple

import numpy as np

from detmap.utils.exceptions import InputError
from detmap.utils.validation import as_list

__all__ = ["PROTOCOLS", "Figure", "MetricSpec", "Protocol", "Role", "SizeRange"]

MAX_SIZE_RANGES = 64  # the matcher holds every range of one threshold in a word
MAX_LENGTHS = {"iou_thresholds": 1000, "max_dets": 1000, "recall_levels": 100_001}


class Role(NamedTuple):
    """How a kind of object takes part in matching."""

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
    """One entry of the summary."""

    name: str  # "{cap}" in it gives one figure per cap
    measure: Literal["AP", "AR", "P", "R"] = "AP"
    iou: float | None = None  # None averages over the thresholds
    size: str | None = None  # None is the first size range
    frequency: str | None = None  # only the classes with this LVIS letter
    cap: int | None = None  # this cap if the protocol has it, and otherwise its main cap


Figure = MetricSpec  # its name in 0.1.0


def _grid(first: float, last: float, count: int) -> tuple[float, ...]:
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
    """The rules that turn detections into figures. docs/protocols.md explains each field.

    Examples
    --------
    >>> from detmap import PROTOCOLS
    >>> strict = PROTOCOLS["voc12"].derive("voc-strict", iou_thresholds=(0.75,))
    >>> strict.inclusive_pixels
    True
    """

    name: str
    _: KW_ONLY  # so that a later field may stand anywhere

    # Which detections take part
    max_dets: tuple[int | None, ...] = (None,)  # caps per image and class; None is no cap
    max_per_image: int | None = None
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

    # Matching
    iou_thresholds: tuple[float, ...] = (0.5,)
    strict: bool = False  # > rather than >=
    matching: Literal["best-free", "best-overall"] = "best-overall"
    ties: Literal["first", "last"] = "first"
    crowd: Role = ORDINARY
    difficult: Role = ORDINARY
    ignore: Role = ORDINARY
    group_of: Role = ORDINARY
    size_ranges: tuple[SizeRange, ...] = ANY_SIZE

    # Ranking
    score_ties: Literal["image", "input"] = "image"  # which order equal scores keep
    recall_levels: tuple[float, ...] = _grid(0, 1, 101)
    precision_epsilon: float = 0.0
    integration: Literal["samples", "area", "trapezoid"] = "area"
    curve_end: Literal["drop", "slope"] = "drop"  # a trapezoid's path after the final recall
    summary: tuple[MetricSpec, ...] = (MetricSpec("AP"),)

    def __post_init__(self) -> None:
        def settle(name: str, values: Iterable[Any]) -> None:
            object.__setattr__(self, name, tuple(values))

        _require_types(self)
        for name, choices in CHOICES.items():
            if getattr(self, name) not in choices:
                raise InputError(f"{name} must be one of {choices}, got {getattr(self, name)!r}")
        for name in FRACTIONS:
            _fractions([getattr(self, name) or 0], f"the values of {name}")
        settle("max_dets", as_list(self.max_dets))
        caps = [cap for cap in (*self.max_dets, self.max_per_image) if cap is not None]
        if not len(self.max_dets) or not all(_is_count(cap) for cap in caps):
            raise InputError(f"caps must be whole numbers from 1, or all; got {caps}")
        distinct_caps = {cap and int(cap) for cap in self.max_dets}
        settle("max_dets", sorted(distinct_caps, key=lambda cap: cap or math.inf))
        settle("iou_thresholds", _fractions(self.iou_thresholds, "IoU thresholds"))
        settle("recall_levels", sorted(_fractions(self.recall_levels, "recall levels")))
        settle("size_ranges", map(_size_range, as_list(self.size_ranges)))
        settle("summary", map(_figure, as_list(self.summary)))
        for name, most in MAX_LENGTHS.items():
            if len(getattr(self, name)) > most:
                raise InputError(f"{name} may have at most {most:,} values")
        if not 1 <= len(self.size_ranges) <= MAX_SIZE_RANGES:
            raise InputError(f"a protocol needs 1 to {MAX_SIZE_RANGES} size ranges")
        if not any(figure.measure == "AP" and figure.iou is None for figure in self.summary):
            raise InputError("a protocol's summary needs an AP over all thresholds")

    def derive(self, name: str, **changes: Any) -> "Protocol":
        """A protocol of your own: this one, with another name and some fields changed."""
        known = [field.name for field in fields(self)]
        if unknown := [key for key in changes if key not in known]:
            raise InputError(f"a protocol has no field {unknown[0]!r}; it has {', '.join(known)}")
        return replace(self, name=name, **changes)

    @property
    def main_cap(self) -> int | None:
        """The cap of most figures: the third, as in pycocotools, or the largest of fewer."""
        return self.max_dets[:3][-1]

    @property
    def headline(self) -> MetricSpec:
        """The figure that is the mAP."""
        return next(each for each in self.summary if each.measure == "AP" and each.iou is None)

    @property
    def operating_threshold(self) -> int:
        """The index of the threshold for single curves and counts: 0.5, or else the first."""
        return self.threshold_index(0.5) or 0

    def cap_of(self, figure: MetricSpec) -> int | None:
        return figure.cap if figure.cap and figure.cap in self.max_dets else self.main_cap

    def threshold_index(self, iou: float) -> int | None:
        near = (math.isclose(iou, each, abs_tol=1e-7) for each in self.iou_thresholds)
        return next((index for index, is_near in enumerate(near) if is_near), None)


def _require_types(record: Any) -> None:
    """Hold each single-valued field to its annotation, since kernels take them as they are."""
    for name, kind in type(record).__annotations__.items():
        value = getattr(record, name, None)
        if isinstance(kind, UnionType) and value is not None:
            kind = kind.__args__[0]
        if kind in FIELD_TYPES:
            allowed, words = FIELD_TYPES[kind]
            is_huge = isinstance(value, int) and abs(value) >= 2**63
            if not isinstance(value, allowed) or is_huge or value != value:
                raise InputError(f"{name} must be {words}, got {value!r:.80}")
            if kind is Role:
                _require_types(value)


def _is_count(value: Any) -> bool:
    return isinstance(value, int | np.integer) and bool(1 <= value < 2**63)


def _fractions(values: Iterable[float], what: str) -> list[float]:
    try:
        numbers = [float(value) for value in as_list(values)]
    except (TypeError, ValueError, OverflowError):
        numbers = []
    if not numbers or not all(0 <= number <= 1 for number in numbers):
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


def _figure(given: Any) -> MetricSpec:
    if not isinstance(given, MetricSpec) or given.measure not in MEASURES:
        raise InputError(f"each summary entry must be a Figure of {MEASURES}; got {given!r:.80}")
    _require_types(given)
    if {"{", "}"} & set(given.name.replace("{cap}", "").replace("{max_per_image}", "")):
        raise InputError(f"braces in a figure's name hold cap or max_per_image; got {given.name!r}")
    return given


def _by_size(measure: Any, sizes: Iterable[str], suffix: str = "") -> list[MetricSpec]:
    return [MetricSpec(f"{measure}{size[0]}{suffix}", measure, size=size) for size in sizes]


SIZES = ("small", "medium", "large")
AP50_AND_AP75 = (MetricSpec("AP50", iou=0.5), MetricSpec("AP75", iou=0.75))

COCO = Protocol(
    "coco",
    max_dets=(1, 10, 100),
    box_format="xywh",
    iou_thresholds=_grid(0.5, 0.95, 10),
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
    iou_thresholds=COCO.iou_thresholds,
    crowd=DISCARDED,
    integration="trapezoid",
    curve_end="slope",
    summary=(
        MetricSpec("P", "P"),
        MetricSpec("R", "R"),
        MetricSpec("mAP50", iou=0.5),
        MetricSpec("mAP50-95"),
    ),
)

PROTOCOLS = MappingProxyType(
    {
        preset.name: preset
        for preset in (
            COCO,
            VOC07,
            VOC12,
            LVIS,
            OPEN_IMAGES,
            DOTA,
            ULTRALYTICS,
            ULTRALYTICS.derive("ultralytics-8.4.37", curve_end="drop"),
            ULTRALYTICS.derive("ultralytics-8.4.176", curve_end="drop", matching="best-free"),
        )
    }
)

# What a preset becomes for a geometry that its reference treats differently.
VARIANTS = {(COCO, "keypoints"): COCO_KEYPOINTS}


def resolve_protocol(
    protocol: str | Protocol, iou_type: str | None = None, iou: Any = None, max_dets: Any = None
) -> Protocol:
    """The protocol that the caller's options describe."""
    if not isinstance(protocol, Protocol):
        if str(protocol).lower() not in PROTOCOLS:
            raise InputError(f"unknown protocol {protocol!r}; choose from {', '.join(PROTOCOLS)}")
        protocol = PROTOCOLS[protocol.lower()]
    iou_type = protocol.iou_type if iou_type is None else iou_type
    protocol = VARIANTS.get((protocol, str(iou_type)), protocol)
    changes: dict[str, Any] = {} if iou_type is protocol.iou_type else {"iou_type": iou_type}
    if iou is not None:
        changes["iou_thresholds"] = as_list(iou)
    if max_dets is not None:
        caps = [_cap(cap) for cap in as_list(max_dets)]
        if protocol.max_per_image is None:
            changes["max_dets"] = caps
        elif len(caps) == 1:
            changes["max_per_image"] = caps[0]
        else:
            raise InputError(f"{protocol.name} has one cap, per image; got max_dets {max_dets}")
    return replace(protocol, **changes) if changes else protocol


def _cap(value: Any) -> Any:
    if value == "all":
        return None
    return int(value) if isinstance(value, str) and value.isdecimal() else value
