"""From a caller's options to the protocol that they describe."""

from dataclasses import replace
from typing import Any

from detmap.protocols.benchmarks import require_own_rules
from detmap.protocols.presets import PROTOCOLS, VARIANTS
from detmap.protocols.rules import KITTI_CLASS_COUNT, Protocol, require_known_sizes
from detmap.utils.exceptions import InputError
from detmap.utils.validation import as_list


def resolve_protocol(
    protocol: str | Protocol, iou_type: str | None = None, iou: Any = None, max_dets: Any = None
) -> Protocol:
    """A preset or the caller's own protocol, with any other geometry, thresholds and caps."""
    if not isinstance(protocol, Protocol):
        if str(protocol).lower() not in PROTOCOLS:
            raise InputError(f"unknown protocol {protocol!r}; choose from {', '.join(PROTOCOLS)}")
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
        if protocol.max_per_image is None:
            changes["max_dets"] = caps
        elif len(caps) == 1:
            changes["max_per_image"] = caps[0]
        else:
            raise InputError(f"{protocol.name} has one cap, per image; got max_dets {max_dets}")
    protocol = replace(protocol, **changes) if changes else protocol
    require_own_rules(protocol)
    return protocol


def _variant(protocol: Protocol, iou_type: str) -> Protocol:
    """A protocol derived from a preset follows that preset's variant, in what it left unchanged."""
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
