"""Recognise a tool's records by their marks, and describe them by its layout."""

from collections.abc import Mapping

from detmap.formats.fields import Fields
from detmap.formats.folders import skipped
from detmap.formats.records.descriptions import (
    Description,
    anchors,
    box_parts,
    describe,
    stated_trees,
    tool_fields,
)
from detmap.formats.records.files import (
    RecordFile,
    Records,
)
from detmap.formats.records.layouts import TOOLS, Layout
from detmap.formats.records.reader import MALFORMED, malformed
from detmap.options import Side
from detmap.parsing.json_records import EVERY_KEY, KeyTree
from detmap.run import option
from detmap.utils import InputError


def _recognise(root: KeyTree, names: list[str]) -> tuple[str, Layout, list[KeyTree]] | None:
    """Find the first tool whose marks the records have, and the places that have them."""
    candidates = ((name, layout) for name in names for layout in TOOLS[name])
    found = ((name, layout, [*anchors(root, layout)]) for name, layout in candidates)
    return next((each for each in found if each[2]), None)


def as_tool(
    records: Records, root: KeyTree, stated: Fields, side: Side, named: str | None
) -> tuple[Records, Description] | None:
    """Describe the records as a tool's, with any fields that the caller states in its place."""
    is_named = named in TOOLS
    tool = _recognise(root, [str(named)] if is_named else [*TOOLS])
    if tool is None or (len(tool[2]) > 1 and "box" not in stated):
        return None
    name, layout, places = tool
    what = records.describing_option
    if layout.adapt and "box" in stated and not is_named:
        return None
    if layout.adapt:
        marked = {
            key for mark in layout.marks for path in mark.split() for key in _first_keys(path)
        }
        records = _adapted(_with_keys(records, marked, name), layout, name, side)
        root = records.survey()
    given = stated_trees(root, stated, what)
    for place in places:
        fields = tool_fields(root, place.path, layout)
        boxes = (box_parts(each["box"]) for each in (fields, fields | given))
        if is_named or _are_same_places(*boxes):
            if "class" in given:
                fields.pop("class_id", None)
            found = describe(root, name, layout, fields | given, records.needs_image)
            return records if layout.adapt else without_strays(records, found), found
    return None


def _first_keys(dotted: str) -> list[str]:
    return dotted.partition(".")[0].split("|")


def _are_same_places(first: list[KeyTree], second: list[KeyTree]) -> bool:
    return [each.values for each in first] == [each.values for each in second]


def _adapted(records: Records, layout: Layout, name: str, side: Side) -> Records:
    assert layout.adapt is not None
    files = []
    for file in records.files:
        adapted = []
        for position, record in enumerate(file.records):
            try:
                adapted.append(layout.adapt(record, side))
            except InputError as error:
                raise InputError(f"{file.place(position)}: {error}") from None
            except MALFORMED as error:
                raise malformed(file.place(position), name, error) from error
        files.append(file._replace(records=adapted))
    return records._replace(files=files)


def without_strays(records: Records, found: Description) -> Records:
    """Set aside files such as a run's settings, among those of the images."""
    paths = [*found.box, found.paths.get("image")]
    keys = {key for path in paths if path for key in path[0].split("|")}
    return records if EVERY_KEY in keys else _with_keys(records, keys, found.name)


def _with_keys(records: Records, keys: set[str], name: str) -> Records:
    """Leave out the files with one record that has none of these keys, with a warning."""

    def is_stray(file: RecordFile) -> bool:
        is_lone = len(file.records) == 1 and isinstance(file.records[0], Mapping)
        return is_lone and bool(file.records[0]) and keys.isdisjoint(file.records[0])

    kept = [file for file in records.files if not is_stray(file)]
    if len(kept) in (0, len(records.files)):
        return records
    strays = [file.path for file in records.files if is_stray(file)]
    which = "without the others' keys" if name == "json" else f"that are not {name} JSON"
    note = skipped(records.source, strays, which)
    return records._replace(files=kept, notes=(*records.notes, note))


def not_that_tool(records: Records, root: KeyTree, side: Side, named: str) -> InputError:
    other = _recognise(root, [*TOOLS])
    remedy = (
        f"It looks like {other[0]} JSON." if other else f"Try without {option(f'{side}_format')}."
    )
    return InputError(f"{records.source} is not {named} JSON. {remedy}")
