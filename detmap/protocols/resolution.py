"""From a caller's options to the protocol that they describe."""

from dataclasses import replace
from typing import Any

from detmap.protocols.presets import PROTOCOLS, VARIANTS
from detmap.protocols.rules import Protocol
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
