"""The options of one run, checked and with their defaults. `keywords` declares each."""

import collections
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal

from detmap.keywords import OLD_NAMES, OPTIONS, BoxFormat
from detmap.protocols import (
    COCO,
    MetricSpec,
    Protocol,
    SizeRange,
    require_supported_options,
    resolve_protocol,
)
from detmap.utils import (
    InputError,
    InputWarning,
    as_list,
    finite_number,
    fraction,
    raise_on_warnings,
    whole_number,
)

# ---- Size ranges of the user's own ---------------------------------------------------------------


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


# ---- Options -------------------------------------------------------------------------------------

Side = Literal["gt", "dt"]

_DEFAULTS = {name: option.default for name, option in OPTIONS.items()} | {"protocol": COCO}
_DEFAULTS["is_protocol_given"] = False  # if not, a saved result keeps its own
_named_tuple: Any = collections.namedtuple  # mypy cannot follow fields that are computed
_Fields: Any = _named_tuple("_Fields", _DEFAULTS, defaults=_DEFAULTS.values())


class Options(_Fields):
    """A field per keyword."""

    __slots__ = ()
    protocol: Protocol  # resolved: `iou_type`, `iou`, `max_dets` and `sizes` are applied to it

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> "Options":
        """From a caller's keywords."""
        # A generator, say of classes, would be spent by its first use.
        given = {
            name: list(value) if isinstance(value, Iterator) else value
            for name, value in keywords.items()
        }
        for old, new in OLD_NAMES.items():
            given[new] = either(new, given.get(new), old, given.pop(old, None))
        options = cls(**given | {"is_protocol_given": "protocol" in given})
        options._validate()
        return options.under(options.protocol)

    def under(self, protocol: str | Protocol) -> "Options":
        """The same options, applied to another protocol."""
        resolved = resolve_protocol(protocol, self.iou_type, self.iou, self.max_dets)
        require_supported_options(self._replace(protocol=resolved))
        return self._replace(protocol=with_sizes(resolved, self.sizes))

    def screen(self, warnings: Iterable[InputWarning]) -> list[InputWarning]:
        """The warnings that `allow` leaves. With `strict`, any of them is an error."""
        allowed = values_of(self.allow)
        kept = [warning for warning in warnings if warning.code not in allowed]
        if self.strict:
            raise_on_warnings(kept)
        return kept

    def format(self, side: Side) -> str | None:
        """The reader that the caller named for one side."""
        return self.gt_format if side == "gt" else self.dt_format

    def boxes(self, side: Side) -> BoxFormat | None:
        """The box format that the caller stated for one side."""
        return self.gt_boxes if side == "gt" else self.dt_boxes

    def _validate(self) -> None:
        for name, option in OPTIONS.items():
            if option.choices and (value := getattr(self, name)) not in (None, *option.choices):
                choices = ", ".join(option.choices)
                raise InputError(f"{name} must be one of {choices}; got {value!r}")
        for name in ("gt_format", "dt_format"):
            if not isinstance(value := getattr(self, name), str | None):
                raise InputError(f"{name} must be a reader's name; got {value!r:.80}")
        if self.threads is not None:
            whole_number(self.threads, "threads")
        if self.min_score is not None:
            finite_number(self.min_score, "min_score")
        if self.nms is not None:
            fraction(self.nms, "nms")


def values_of(option: Any) -> list[Any]:
    """The values of an option that may be repeated, where each may also hold several."""
    return [] if option is None else [value for each in as_list(option) for value in as_list(each)]


def either(name: str, value: Any, old_name: str, old_value: Any) -> Any:
    """The value of an argument that has two names."""
    if value is not None and old_value is not None:
        raise InputError(f"{old_name} is another name for {name}, so give only {name}")
    return old_value if value is None else value


def plain_ids(wanted: Any) -> list[Any] | None:
    return None if wanted is None else [_plain_id(key) for key in as_list(wanted)]


def _plain_id(key: Any) -> Any:
    """Ids that were picked out of tensors and data frames come as 0-d arrays and floats."""
    key = key.tolist() if hasattr(key, "tolist") else key
    return int(key) if isinstance(key, float) and key.is_integer() else key
