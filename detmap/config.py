"""The `config` option: a TOML file with the keywords as its keys."""

import os
import sys
from collections.abc import Collection, Mapping
from typing import Any

from detmap.keywords import OPTIONS
from detmap.parsing import as_path, read_utf8
from detmap.protocols import Protocol, fields_from_document, resolve_protocol
from detmap.utils import InputError, did_you_mean

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

# Each belongs to some commands only. The others pass over it, so that one file can serve them all.
COMMAND_KEYS = (
    *("fail_under", "fail_over", "fail_if_drop", "prove", "ci", "verify", "lrp", "froc"),
    *("resamples", "level", "seed", "group_by", "by", "tags", "top", "confidence", "thresholds"),
    *("beta", "min_precision", "min_recall", "max_fppi", "assurance", "folds"),
    *("seqmap", "frame_offset", "labelled_frames", "figures", "percent"),
)
PATH_KEYS = (
    *("names", "dt_names", "class_map", "images", "image_sizes", "image_labels", "hierarchy"),
    *("sigmas", "tags", "thresholds", "seqmap", "fixes"),
)


RENAMED_KEYS = {"score": "score_position"}  # version 1 of the file allows either


def with_config(
    given: Mapping[str, Any], known: Collection[str], ignored: Collection[str] = ()
) -> dict[str, Any]:
    """Add to a function's keywords those of its config file that it takes and was not given."""
    stored = read_config(given["config"])
    if refused := [name for name in stored if name in OPTIONS and name not in (*known, *ignored)]:
        raise InputError(f"{given['config']}: {refused[0]} is for files, and does not apply here")
    taken = {name: each for name, each in stored.items() if name in known and name not in ignored}
    return taken | {name: value for name, value in given.items() if value is not None}


def read_config(source: Any) -> dict[str, Any]:
    """Read the file's keywords. Paths in it start from its own folder."""
    path = as_path(source, "config")
    try:
        document = tomllib.loads(read_utf8(path).decode())
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML ({error})") from error
    known = [*(name for name in OPTIONS if name != "config"), *COMMAND_KEYS]
    keywords = {}
    for key, value in document.items():
        name = RENAMED_KEYS.get(key, key.replace("-", "_"))
        if name not in known:
            hint = did_you_mean(name, known)
            raise InputError(f"{path}: {key!r:.60} is no option that a config file can set.{hint}")
        if name in OPTIONS and OPTIONS[name].default is False and not isinstance(value, bool):
            raise InputError(f"{path}: {key} must be true or false, not {value!r:.60}")
        is_path = name in PATH_KEYS or str(value).startswith("@")
        keywords[name] = _beside(path, value) if is_path else value
    if isinstance(keywords.get("protocol"), dict):
        keywords["protocol"] = _derived(keywords["protocol"], path)
    if isinstance(class_map := keywords.get("class_map"), dict):  # TOML has no null
        keywords["class_map"] = {
            old: None if new is False else new for old, new in class_map.items()
        }
    return keywords


def _beside(config: str, value: Any) -> Any:
    """Give the value as a path from the config's folder, if there is such a file."""
    if not isinstance(value, str):
        return value
    mark = "@" if value.startswith("@") else ""
    path = os.path.join(os.path.dirname(config), value.removeprefix(mark))
    return mark + path if os.path.exists(path) else value


def _derived(table: dict[str, Any], path: str) -> Protocol:
    """Derive a protocol from `[protocol]`, which has a `base`, a `name` and fields to change."""
    changes = {key.replace("-", "_"): value for key, value in table.items()}
    try:
        base = resolve_protocol(changes.pop("base", "coco"))
        return base.derive(changes.pop("name", "custom"), **fields_from_document(changes))
    except (InputError, TypeError) as error:
        raise InputError(f"{path}, [protocol]: {error}") from error
