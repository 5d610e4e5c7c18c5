"""The `sizes` option: size ranges of the user's own, beside the protocol's."""

import math
from collections.abc import Mapping
from typing import Any

from detmap.protocols import MetricSpec, Protocol, SizeRange
from detmap.utils.exceptions import InputError
from detmap.utils.validation import as_list


def with_sizes(protocol: Protocol, sizes: Any) -> Protocol:
    """The protocol with an `AP_<name>` and an `AR_<name>` for each range of `sizes`."""
    if sizes is None:
        return protocol
    taken = [size.name for size in protocol.size_ranges]
    ranges, precisions, recalls = [], [], []
    for name, (low, high) in read_sizes(sizes).items():
        # The protocol's own "small" must stay as it is, for APs.
        title = f"{name} ({low:g}:{high:g})" if name in taken else name
        ranges.append(SizeRange(title, low**2, high**2))
        precisions.append(MetricSpec(f"AP_{name}", "AP", size=title))
        recalls.append(MetricSpec(f"AR_{name}", "AR", size=title))
    return protocol.derive(
        protocol.name,
        size_ranges=(*protocol.size_ranges, *ranges),
        summary=(*protocol.summary, *precisions, *recalls),
    )


def read_sizes(sizes: Any) -> dict[str, tuple[float, float]]:
    """Each range's lowest and highest root of the area, from text or from a mapping."""
    if isinstance(sizes, Mapping):
        entries = list(sizes.items())
    else:
        entries = [str(each).partition("=")[::2] for each in as_list(sizes)]
    ranges = {str(name).strip(): _limits(name, limits) for name, limits in entries}
    if len(ranges) < len(entries):
        raise InputError(f"--sizes names a range twice: {sizes!r:.80}")
    return ranges


def sizes_text(sizes: Any) -> str:
    """The ranges as the command line takes them."""
    return ",".join(
        f"{name}={low:.15g}:{high:.15g}".removesuffix("inf")
        for name, (low, high) in read_sizes(sizes).items()
    )


def _limits(name: Any, given: Any) -> tuple[float, float]:
    try:
        low, high = given.replace(" ", "").split(":") if isinstance(given, str) else given
        low, high = float(low or 0), math.inf if high in (None, "") else float(high)
        if 0 <= low < high and low**2 <= high**2 and str(name).strip():
            return low, high
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(
        "each of --sizes is a name and two sizes in pixels, low to high, as in tiny=0:20 or "
        f"huge=300: but {name!r:.40} has {given!r:.40}"
    )
