"""Find a feature's class among its properties, which every tool names in its own way."""

import contextlib
import functools
import json
import re
from collections.abc import Mapping
from typing import Any

from detmap.io.attributes import flatten
from detmap.parsing.table_columns import find_roles, plain
from detmap.utils import InputWarning, first_few

# QuPath has "classification", and xView "type_id" beside a "cat_id" that names the satellite image.
OTHER_CLASS_KEYS = ("classification", "typeid")
CLASS_WORDS = re.compile(r"class|type|kind|categ|label|species")
NOT_CLASSES = ("objecttype", "id")


def properties_of(feature: Mapping[str, Any], stated: Mapping[str, Any]) -> dict[str, Any]:
    """Flat, with the feature's own id. GDAL saves a nested object as the text of its JSON."""
    nested = {"id": feature.get("id"), **stated}
    for key, value in stated.items():
        if isinstance(value, str) and value.startswith("{"):
            with contextlib.suppress(ValueError, RecursionError):
                nested[key] = json.loads(value)
    return flatten(nested)


@functools.lru_cache(maxsize=256)
def keys_by_role(keys: tuple[str, ...]) -> dict[str, str]:
    """The property that plays each of a table's roles. Outer ones come before nested ones."""
    meanings = {}
    for key in sorted(keys, key=lambda key: key.count(".")):
        owner, _, leaf = key.rpartition(".")
        # In a map, "name" is the building's or the street's own, unless it is a class's.
        meaning = owner.rpartition(".")[2] if leaf.lower() == "name" else leaf
        meanings[key] = "class_name" if plain(meaning) in OTHER_CLASS_KEYS else meaning
    roles: dict[str, str] = {}
    outer = [key for key in meanings if "." not in key and key.lower() != "name"]
    for among, names in (([*meanings], [*meanings.values()]), (outer, outer)):
        roles |= {role: among[column] for role, column in find_roles(names).items()}
    return roles


def warn_of_unread_classes(
    attributes: Mapping[str, list[Any]], source: str
) -> tuple[InputWarning, ...]:
    """For features without a class: a property whose values recur, or whose name suggests one."""
    for key in sorted(attributes, key=lambda key: not CLASS_WORDS.search(key.lower())):
        values = [value for value in attributes[key] if value is not None]
        distinct = dict.fromkeys(values)
        is_text = all(isinstance(value, str) for value in distinct)
        is_likely = CLASS_WORDS.search(key.lower()) or (is_text and 1 < len(distinct) < len(values))
        if is_likely and plain(key) not in NOT_CLASSES:
            message = (
                f'{source}: no feature has a "class" or a "label", so all were scored as one '
                f"class, but the property {key!r:.60} holds {first_few(distinct)}. If that is the "
                'class, rename it "class". Otherwise confirm with --class-agnostic.'
            )
            return (InputWarning("class-property-not-read", message),)
    return ()
