"""A protocol as plain values, for JSON and TOML."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from detmap.protocols import ROLES, MetricSpec, Protocol, Role, SizeRange


def to_document(protocol: Protocol) -> dict[str, Any]:
    return dataclasses.asdict(protocol)


def from_document(document: Mapping[str, Any]) -> Protocol:
    """Fields that came after the document was written take their defaults."""
    if missing := {"max_dets", "iou_thresholds", "summary", *ROLES} - document.keys():
        raise ValueError(f"its protocol has no {min(missing)}")
    return Protocol(**fields_from_document(document))


def fields_from_document(document: Mapping[str, Any]) -> dict[str, Any]:
    """Some or all of a protocol's fields. A record among them is a list, or a table by name."""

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
