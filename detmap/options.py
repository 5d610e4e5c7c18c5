"""The shared options of one run, from a caller's keywords to checked values.

`keywords` declares each option.
"""

import collections
import contextlib
import functools
import json
import math
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from inspect import Parameter, signature
from typing import Any, Literal

from detmap.keywords import (
    OPTIONS,
    SET_PLACEHOLDER,
    BoxLayout,
)
from detmap.parsing import is_stream, read_utf8
from detmap.protocols import COCO, MetricSpec, Protocol, SizeRange, resolve_protocol
from detmap.run import Function, Run, current_run, option, require_known_keywords
from detmap.utils import (
    InputError,
    as_list,
    did_you_mean,
    finite_number,
    fraction,
    whole_number,
)

# ---- Size ranges of the user's own ---------------------------------------------------------------


def with_sizes(protocol: Protocol, sizes: Any) -> Protocol:
    """Give the protocol with an `AP_<name>` and an `AR_<name>` for each range of `sizes`."""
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
    """Read each range's lowest and highest root of the area, from text or from a mapping."""
    if isinstance(sizes, Mapping):
        entries = list(sizes.items())
    else:
        entries = [str(each).partition("=")[::2] for each in as_list(sizes)]
    ranges = {str(name).strip(): _limits(name, limits) for name, limits in entries}
    if len(ranges) < len(entries):
        raise InputError(f"{option('sizes')} names a range twice: {sizes!r:.80}")
    return ranges


def sizes_text(sizes: Any) -> str:
    """Give the ranges as the command line takes them."""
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
        f"each of {option('sizes')} is a name and two sizes in pixels, low to high, as in "
        f"tiny=0:20 or huge=300: but {name!r:.40} has {given!r:.40}"
    )


# ---- Options -------------------------------------------------------------------------------------

Side = Literal["gt", "dt"]
SIDE_NAMES = {"gt": "the ground truth", "dt": "the detections"}  # of sources that have no path
OF_EACH_SIDE = ("format", "fields", "boxes", "units")  # after gt_ or dt_

_DEFAULTS = {name: each.default for name, each in OPTIONS.items()} | {"protocol": COCO}
_DEFAULTS["is_protocol_given"] = False  # if not, a saved result keeps its own
_DEFAULTS["is_tracking"] = False  # then detections need no scores, and their attributes are read
_DEFAULTS["needs_labels"] = True  # if not, a list of images and classes will do as ground truth
_DEFAULTS["text_keys"] = ()  # further keys of COCO records, which arrive in `Table.shapes` as JSON
_DEFAULTS["number_keys"] = ()  # and as numbers
_named_tuple: Any = collections.namedtuple  # mypy cannot follow fields that are computed
_Fields: Any = _named_tuple("_Fields", _DEFAULTS, defaults=_DEFAULTS.values())


class Options(_Fields):
    """A field per keyword."""

    __slots__ = ()
    protocol: Protocol  # resolved: `iou_type`, `iou`, `max_dets` and `sizes` are applied to it

    @classmethod
    def of(cls, keywords: Mapping[str, Any]) -> "Options":
        """Check a caller's keywords, and apply those that change the protocol."""
        options = cls(**keywords, is_protocol_given="protocol" in keywords)
        options.validate()
        return options.under(options.protocol)

    def under(self, protocol: str | Protocol) -> "Options":
        """Give the same options, applied to another protocol."""
        resolved = resolve_protocol(protocol, self.iou_type, self.iou, self.max_dets)
        return self._replace(protocol=with_sizes(resolved, self.sizes))

    def format(self, side: Side) -> str | None:
        """Give the reader that the caller named for one side."""
        return self.gt_format if side == "gt" else self.dt_format

    def boxes(self, side: Side) -> BoxLayout | None:
        """Give the box layout that the caller stated for one side."""
        return self.gt_boxes if side == "gt" else self.dt_boxes

    def fields(self, side: Side) -> Any:
        """Give the paths to one side's values, as the caller wrote them."""
        return self.gt_fields if side == "gt" else self.dt_fields

    def units(self, side: Side) -> str | None:
        """Give the units that the caller stated for one side's coordinates."""
        return self.gt_units if side == "gt" else self.dt_units

    @contextlib.contextmanager
    def describing(self, gt: Side, dt: Side) -> Iterator["Options"]:
        """Give options in which each side is described as the caller described the one named.

        That lets detections be read as labels, or the reverse. Meanwhile, messages name the
        options that the caller would give.
        """
        roles = {"gt": gt, "dt": dt}.items()
        aliases = {f"{new}_{key}": f"{old}_{key}" for new, old in roles for key in OF_EACH_SIDE}
        values = {name: getattr(self, given) for name, given in aliases.items()}
        if gt == "dt" and self.dt_names is not None:
            values["names"], aliases["names"] = self.dt_names, "dt_names"
        if dt == "gt":
            values["dt_names"], aliases["dt_names"] = None, "names"
        with Run(aliases=aliases) as run:
            yield self._replace(**values)
        current_run().record(run.applied)

    def validate(self) -> None:
        for name, declared in OPTIONS.items():
            if declared.choices and (value := getattr(self, name)) not in (None, *declared.choices):
                choices = ", ".join(declared.choices)
                hint = did_you_mean(value, declared.choices)
                raise InputError(f"{name} must be one of {choices}; got {value!r}.{hint}")
        for name in ("gt_format", "dt_format"):
            if not isinstance(value := getattr(self, name), str | None):
                raise InputError(f"{name} must be a reader's name; got {value!r:.80}")
        for name in ("gt_units", "dt_units"):
            if (value := getattr(self, name)) is not None:
                from detmap.data.coordinates import CoordinateUnits

                CoordinateUnits.parse(value, option(name))
        if self.threads is not None:
            whole_number(self.threads, "threads")
        if self.min_score is not None:
            finite_number(self.min_score, "min_score")
        if self.nms is not None:
            fraction(self.nms, "nms")


def plain_ids(wanted: Any) -> list[Any] | None:
    return None if wanted is None else [_plain_id(key) for key in as_list(wanted)]


def _plain_id(key: Any) -> Any:
    """Make an id plain.

    Those picked out of tensors and data frames come as 0-d arrays and floats.
    """
    key = key.tolist() if hasattr(key, "tolist") else key
    return int(key) if isinstance(key, float) and key.is_integer() else key


# ---- Values that stand in files ------------------------------------------------------------------


MAPPINGS = ("names", "dt_names", "class_map")
LISTS = ("only_images", "only_classes")


def expand_values(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Give the keywords, with the lines of the file in place of each `@list.txt`.

    A mapping may be written in place as JSON, so that a warning can give the very option to use.
    """
    # A generator, say of classes, would be spent by its first use.
    expanded = {
        name: list(value) if isinstance(value, Iterator) else value
        for name, value in keywords.items()
    }
    for name in LISTS:
        text = keywords.get(name)
        path = text[1:] if isinstance(text, str) and text.startswith("@") else ""
        # The name of an image or a class may itself begin with @.
        is_file = os.path.exists(path) or path.endswith(".txt") or is_stream(path)
        if is_file and SET_PLACEHOLDER not in path:
            lines = read_utf8(path).decode().splitlines()
            expanded[name] = [line.strip() for line in lines if line.strip()]
    for name in MAPPINGS:
        text = keywords.get(name)
        if isinstance(text, str) and re.match(r"\{(?!set\})", text) and not os.path.exists(text):
            try:
                expanded[name] = json.loads(text)
            except (ValueError, RecursionError) as error:
                raise InputError(f"{option(name)} is neither a file nor JSON ({error})") from error
    return expanded


# ---- Functions that take the options -------------------------------------------------------------


def public_function(
    keywords: type, ignored_config_keys: Collection[str] = (), omit: Collection[str] = ()
) -> Callable[[Function], Function]:
    """Make a function take the shared options in the TypedDict `keywords`, and give it a run.

    The function receives them with any config file merged in, and with files' values read.
    `ignored_config_keys` are options that a config file may hold for other functions. Those in
    `omit` are not taken, unless the function declares its own of that name.
    """
    shared = [name for name in keywords.__annotations__ if name not in omit]

    def decorate(function: Function) -> Function:
        declared = signature(function)
        parameters = [p for p in declared.parameters.values() if p.kind != Parameter.VAR_KEYWORD]
        for name in shared:
            default = OPTIONS[name].default
            parameters.append(Parameter(name, Parameter.KEYWORD_ONLY, default=default))
        known = {parameter.name for parameter in parameters}

        @functools.wraps(function)
        def call(*arguments: Any, **given: Any) -> Any:
            require_known_keywords(function, given, known)
            with Run() as run:
                if given.get("config") is not None:
                    from detmap.config import with_config

                    given = with_config(given, known, ignored_config_keys)
                given = expand_values(given)
                run.configure(given.get("threads"), given.get("allow"), given.get("strict"))
                if given.get("allow") is not None:
                    from detmap.codes import require_known_codes

                    require_known_codes(run.allow, option("allow"))
                return run.finish(function(*arguments, **given))

        call.__signature__ = declared.replace(parameters=parameters)  # type: ignore[attr-defined]
        if call.__doc__:
            describe = functools.partial(_describe, shared)
            call.__doc__ = re.sub(r"( *)\*\*options\n +.*\n", describe, call.__doc__)
        return call  # type: ignore[return-value]

    return decorate


def _describe(names: Iterable[str], placeholder: re.Match[str]) -> str:
    """Write a docstring's entry for each shared option, in place of its entry for `**options`."""
    indent, helps = placeholder[1], {name: OPTIONS[name].help for name in names}
    return "".join(
        f"{indent}{name}\n{indent}    {text[0].upper()}{text[1:]}.\n"
        for name, text in helps.items()
    )
