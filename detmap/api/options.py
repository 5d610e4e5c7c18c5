"""Options that stand in files, and the record of the options that were applied."""

import json
import os
from collections.abc import Mapping
from typing import Any

from detmap.data.keywords import OPTIONS, RECORDED, flag_of
from detmap.data.options import Options, values_of
from detmap.engine.selection import plain_ids
from detmap.parsing.files import is_stream, read_utf8
from detmap.utils.exceptions import InputError

MAPPINGS = ("names", "dt_names", "class_map")
LISTS = ("only_images", "only_classes")


def expand_values(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords, with the lines of the file in place of each `@list.txt`.

    A mapping may be written in place as JSON, so that a warning can give the very option to use.
    """
    expanded = dict(keywords)
    for name in LISTS:
        text = keywords.get(name)
        path = text[1:] if isinstance(text, str) and text.startswith("@") else ""
        # The name of an image or a class may itself begin with @.
        if os.path.exists(path) or path.endswith(".txt") or is_stream(path):
            lines = read_utf8(path).decode().splitlines()
            expanded[name] = [line.strip() for line in lines if line.strip()]
    for name in MAPPINGS:
        text = keywords.get(name)
        if isinstance(text, str) and text.startswith("{") and not os.path.exists(text):
            try:
                expanded[name] = json.loads(text)
            except (ValueError, RecursionError) as error:
                raise InputError(f"{flag_of(name)} is neither a file nor JSON ({error})") from error
    return expanded


def recorded_options(options: Options) -> dict[str, Any]:
    """Those of `RECORDED` that were given, as plain values that can be given again."""
    given = {name: getattr(options, name) for name in RECORDED}
    record = {
        name: value
        for name, value in given.items()
        if value is not None and (OPTIONS[name].default is None or value)
    }
    for name, value in record.items():
        if name == "class_map":
            from detmap.io.class_map import read_class_map

            record[name] = read_class_map(value)
        elif name == "sizes":
            from detmap.data.size_ranges import sizes_text

            record[name] = sizes_text(value)
        elif name in LISTS:
            record[name] = plain_ids(value)
        elif name == "ignore":
            record[name] = list(value) if isinstance(value, list | tuple) else [value]
        elif name in ("ignore_regions", "allow"):
            record[name] = [str(each) for each in values_of(value)]
        else:
            record[name] = True if OPTIONS[name].default is False else float(value)
    return record
