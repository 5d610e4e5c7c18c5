"""Benchmarks that a module of their own scores, and what else has a meaning under each."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any, NamedTuple

from detmap.protocols.presets import PROTOCOLS
from detmap.protocols.rules import Protocol
from detmap.utils.exceptions import InputError


class Benchmark(NamedTuple):
    iou_types: tuple[str, ...]
    adjustable: tuple[str, ...]  # the fields of its preset that its module lets a caller change
    refusals: Mapping[str, str]  # why each of these features has no meaning under it


_OWN_RULES = {
    "explain": "its rules cannot be changed one at a time",
    "Evaluator": "it needs more than a batch of arrays holds, so save the files and evaluate those",
    "--scheduler": "the cluster has only the rules that a Protocol's fields state",
    "--verify": "pycocotools does not have its rules",
    "--sizes": "it has no size ranges",
}
_BY_OVERLAP = ("errors", "confusion", "audit")
_OWN_CLASSES = {"--class-agnostic": "its rules differ by class"}
_PER_CLASS = "it matches by object, at each class's own threshold"
_BY_DISTANCE = "it matches by distance, not by overlap"

_KITTI = Benchmark(
    ("bbox", "bev", "3d"),
    ("iou_type", "class_thresholds"),
    _OWN_RULES | _OWN_CLASSES | dict.fromkeys(_BY_OVERLAP, _PER_CLASS),
)
_CROWDHUMAN = Benchmark(("bbox",), ("iou_thresholds",), _OWN_RULES)
BENCHMARKS = {
    "kitti": _KITTI,
    "kitti-r11": _KITTI,
    "nuscenes": Benchmark(
        ("3d",),
        (),
        _OWN_RULES
        | _OWN_CLASSES
        | dict.fromkeys(_BY_OVERLAP, _BY_DISTANCE)
        | dict.fromkeys(("--ignore", "--ignore-regions"), "it removes boxes and ignores none"),
    ),
    "crowdhuman": _CROWDHUMAN,
    "crowdhuman-head": _CROWDHUMAN,
    "visdrone": Benchmark(("bbox",), (), _OWN_RULES | _OWN_CLASSES),
}
_FLAG_OF_FIELD = {
    "iou_thresholds": "--iou",
    "max_dets": "--max-dets",
    "max_per_image": "--max-dets",
    "size_ranges": "--sizes",
}


def supports(protocol: Protocol, feature: str) -> bool:
    """Whether an analysis, an entry point or an option has a meaning under the protocol."""
    return protocol.benchmark is None or feature not in BENCHMARKS[protocol.benchmark].refusals


def require_support(protocol: Protocol, feature: str, called: str | None = None) -> None:
    """Refuse a feature by name. `called` is what the caller asked for, if it needs the feature."""
    if protocol.benchmark is not None and not supports(protocol, feature):
        raise InputError(
            f"{called or feature} is not available under {protocol.name}: "
            f"{BENCHMARKS[protocol.benchmark].refusals[feature]}. The same files can be scored "
            f"under other rules, as with --protocol coco and --iou-type {protocol.iou_type}."
        )


def require_supported_options(options: Any) -> None:
    for keyword in ("sizes", "class_agnostic", "ignore", "ignore_regions"):
        if (value := getattr(options, keyword)) is not None and value is not False:
            require_support(options.protocol, f"--{keyword.replace('_', '-')}")


def require_own_rules(protocol: Protocol) -> None:
    """Refuse a change to a field that the benchmark's module would not follow."""
    if protocol.benchmark is None:
        return
    benchmark, preset = BENCHMARKS[protocol.benchmark], PROTOCOLS[protocol.benchmark]
    if protocol.iou_type not in benchmark.iou_types:
        raise InputError(
            f"{protocol.name} scores {' or '.join(benchmark.iou_types)}, "
            f"not --iou-type {protocol.iou_type}"
        )
    for name in (field.name for field in fields(protocol)):
        is_fixed = name != "name" and name not in benchmark.adjustable
        if is_fixed and getattr(protocol, name) != getattr(preset, name):
            raise InputError(
                f"{_FLAG_OF_FIELD.get(name, name)} cannot be changed under {protocol.name}, "
                "whose own rules settle it. Leave it out, or choose another protocol."
            )
