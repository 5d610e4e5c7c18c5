"""Records that keep their values anywhere: a tool's JSON, a model's own, or a described table.

files         a source as plain records
responses     a language model's, with `answers` for their text
descriptions  the paths of the fields in some records
layouts       the tools' descriptions, with `label_studio` for the most involved
tools         which of those some records have
plain         records that another reader takes
reader        described records as annotations
proposals     the options that would read a source which was refused
"""

from collections.abc import Mapping
from typing import Any

from detmap.data import Annotations
from detmap.formats.fields import Fields, stated_fields
from detmap.formats.recognition import unread_kind
from detmap.formats.records.descriptions import (
    BoxContext,
    Description,
    are_labels,
    are_numbers,
    box_parts,
    describe,
    has_box_name,
    keys_seen,
    named_boxes,
    stated_trees,
)
from detmap.formats.records.files import (
    ANY_TABLE,
    Records,
    is_table,
    load_records,
    unwrapped,
)
from detmap.formats.records.layouts import DESCRIBED, TOOLS
from detmap.formats.records.plain import is_coco_dataset, read_plain
from detmap.formats.records.reader import RecordReader
from detmap.formats.records.responses import with_answers_parsed
from detmap.formats.records.tools import as_tool, not_that_tool, without_strays
from detmap.formats.table import read_columns
from detmap.options import SIDE_NAMES, Options, Side
from detmap.parsing import gc_paused
from detmap.parsing.json_records import KeyTree, Path
from detmap.utils import InputError, UndescribedError

LISTS_OF_OBJECTS = ("detections", "predictions", "objects", "results", "annotations")


@gc_paused()
def read(source: Any, side: Side, options: Options) -> Annotations:
    stated = stated_fields(options, side)
    if stated and is_table(source) and (table := read_columns(source, side, options, ANY_TABLE)):
        return table
    records = load_records(source, side)
    stated = stated if records.every_record() else {}
    records, stated = with_answers_parsed(
        records if "box" in stated else unwrapped(records), stated
    )
    root, named = records.survey(), options.format(side)
    is_dataset = records.is_one_file and not stated and is_coco_dataset(root)
    if not is_dataset and (found := as_tool(records, root, stated, side, named)):
        return RecordReader(*found, side, options).read()
    if named != "json" and named in TOOLS and root.values:
        raise not_that_tool(records, root, side, named)
    if not stated and (plain := read_plain(source, records, root, side, options)):
        return plain
    described = _described(records, root, stated)
    return RecordReader(without_strays(records, described), described, side, options).read()


def _described(records: Records, root: KeyTree, stated: Fields) -> Description:
    """Describe the records as the caller does, and by usual names. Refuse them if in doubt."""
    fields = stated_trees(root, stated, records.describing_option)
    if not stated and (kind := unread_kind(root.stated_keys)):
        raise UndescribedError(f"{records.source} is not read as it is: it looks like {kind}")
    if "box" not in fields:
        boxes = named_boxes(root) or _lists_without_objects(root)[:1]
        if len(boxes) != 1:
            raise _undescribed(records, root, "is not under one usual name", "box")
        fields["box"] = boxes[0]
    found = describe(root, "json", DESCRIBED, fields, records.needs_image)
    context = BoxContext(root, box_parts(fields["box"]))
    if "box" not in stated and (field := _doubtful_field(records, context, found.paths)):
        raise _undescribed(records, root, "is not under a usual name", field)
    return found


def _lists_without_objects(root: KeyTree) -> list[list[KeyTree]]:
    """Find the list that would hold the objects, where no image has any."""
    empty = (tree for tree in root.walk() if tree.is_empty_list and tree.path)
    return [[each] for each in empty if has_box_name(each) or each.path[-1] in LISTS_OF_OBJECTS]


def _doubtful_field(records: Records, context: BoxContext, paths: Mapping[str, Path]) -> str | None:
    """Name a field that was not found, though a value that has no other use may be it."""
    of_objects = [tree for tree in context.of_objects() if tree.path not in paths.values()]
    is_one_image = len(records.every_record()) == 1 and context.depth < 2
    may_go_by_position = context.depth == 1 and not context.identifiers()
    if "image" not in paths and records.needs_image and not (is_one_image or may_go_by_position):
        return "image"
    keys = [tree for tree in context.data_keys() if tree.path != paths.get("image")]
    has_labels = keys or any(are_labels(tree.singles) for tree in of_objects)
    if has_labels and "class" not in paths and "class_id" not in paths:
        return "class"
    numbers = [
        each for each in of_objects if are_numbers(each.singles) and not str(each).endswith("id")
    ]
    return "score" if numbers and records.side == "dt" and "score" not in paths else None


def _undescribed(records: Records, root: KeyTree, cause: str, field: str) -> InputError:
    first = next((file for file in records.files if file.records), records.files[0])
    kind = "a table" if records.is_table else f"valid JSON{' Lines' * first.is_lines}"
    is_value = records.source in SIDE_NAMES.values()
    start = f"{first.path}: the" if is_value else f"{first.path} is {kind}, but its"
    return UndescribedError(f"{start} {field} {cause}. The records have {keys_seen(root)}.")
