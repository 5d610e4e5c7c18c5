"""Records that keep their values anywhere: a tool's JSON, a model's own, or a described table.

files         a source as plain records
layouts       the tools' descriptions, with `label_studio` for the most involved
descriptions  the paths of the fields in some records
answers       a language model's text
reader        described records as annotations
proposals     the options that would read a source which was refused
"""

import os
from collections.abc import Mapping
from typing import Any

from detmap.data import Annotations
from detmap.formats import arrays, coco
from detmap.formats.fields import Fields, in_fractions, stated_fields
from detmap.formats.folders import skipped
from detmap.formats.recognition import unread_kind
from detmap.formats.records.answers import Faults, find_answers, objects_in
from detmap.formats.records.descriptions import (
    BoxContext,
    Description,
    anchors,
    are_numbers,
    box_parts,
    describe,
    has_box_name,
    keys_seen,
    locate,
    named_boxes,
    single_values,
    stated_trees,
    tool_fields,
)
from detmap.formats.records.files import (
    ANY_TABLE,
    RecordFile,
    Records,
    is_table,
    load_records,
    unwrapped,
)
from detmap.formats.records.layouts import DESCRIBED, TOOLS, Layout
from detmap.formats.records.reader import MALFORMED, RecordReader, malformed
from detmap.formats.table import read_columns, read_sheet
from detmap.geometry import geometry
from detmap.options import Options, Side
from detmap.parsing import gc_paused
from detmap.parsing.frames import FrameSheet, objects
from detmap.parsing.json_records import KeyTree, UnevenListsError, pick, unnest
from detmap.parsing.table_columns import find_roles, is_header
from detmap.run import option
from detmap.utils import InputError, UndescribedError

COCO_KEYS = {"annotations", "categories", "info", "licenses"}
LISTS_OF_OBJECTS = ("detections", "predictions", "objects", "results", "annotations")
EMPTY_TABLE = ["label", "score", "x1", "y1", "x2", "y2"]
MOST_KEYS = 200  # each is a column as long as the table
SAMPLED_VALUES = 2000  # at each path


@gc_paused()
def read(source: Any, side: Side, options: Options) -> Annotations:
    stated = stated_fields(options, side)
    if stated and is_table(source) and (table := read_columns(source, side, options, ANY_TABLE)):
        return table
    records = load_records(source, side)
    records = with_answers_parsed(records if "box" in stated else unwrapped(records), stated, side)
    if records.faults is not None and records.files[0].is_answer_list:
        stated = {name: paths for name, paths in stated.items() if name not in ("image", "answer")}
    root, named = survey(records), options.format(side)
    is_dataset = records.is_one_file and not stated and _is_coco_dataset(root)
    if not is_dataset and (found := _as_tool(records, root, stated, side, named)):
        return RecordReader(*found, side, options).read()
    if named != "json" and named in TOOLS and root.values:
        raise _not_that_tool(records, root, side, named)
    if not stated and (plain := _read_plain(source, records, root, side, options)):
        return plain
    return RecordReader(records, _described(records, root, stated, side), side, options).read()


def survey(records: Records) -> KeyTree:
    """Sample the records. If none of the first has a box, take them all."""
    every = records.every_record()
    root = KeyTree(every, SAMPLED_VALUES)
    has_numbers = any(are_numbers(single_values(tree)) for tree in root.walk() if tree.lists)
    is_enough = has_numbers or not any(tree.is_empty_list for tree in root.walk())
    return root if is_enough or len(every) <= SAMPLED_VALUES else KeyTree(every, len(every))


def needs_image(records: Records) -> bool:
    """Tell whether records must name their images, since no file is one image's."""
    return records.is_one_file or any(file.is_lines for file in records.files)


# ---- Answers -------------------------------------------------------------------------------------


def with_answers_parsed(records: Records, stated: Fields, side: Side) -> Records:
    """Replace records such as `{image, response}` by a record of each image's objects."""
    root, what = survey(records), option(f"{side}_fields")
    if "answer" in stated:
        answers = locate(root, stated["answer"][0], what)
    elif side == "gt" or named_boxes(root) or (answers := find_answers(root)) is None:  # type: ignore[assignment]
        return records
    if "image" in stated:
        image = locate(root, stated["image"][0], what).path
    else:
        found = describe(root, "json", DESCRIBED, {"box": [answers]}, needs_image(records))
        image = found.paths.get("image", ())
    faults = Faults()
    files = [_parsed_answers(file, image, answers.path, faults) for file in records.files]
    return records._replace(files=files, faults=faults, is_table=False)


def _parsed_answers(file: RecordFile, image: Any, answer: Any, faults: Faults) -> RecordFile:
    """Gather each image's objects. It may have several answers, as with a prompt per class."""
    if not image and len(file.records) > 1:
        raise UndescribedError(
            f"{file.path} has a model's answers, and no usual key for their images."
        )
    columns = {"answer": pick(file.records, answer)}
    columns["image"] = (
        pick(file.records, image, keys=True) if image else [file.image] * len(file.records)
    )
    try:
        unnest(columns, "image", lambda value: isinstance(value, list))
    except UnevenListsError:
        raise InputError(f"{file.path}: its answers and its images differ in number") from None
    by_image: dict[Any, list[Any]] = {}
    for name, given in zip(columns["image"], columns["answer"], strict=True):
        if not isinstance(name, str | int):
            raise InputError(f"{file.path}: an answer has {name!r:.40} for {'.'.join(image)}")
        is_wrapped = isinstance(given, list) and len(given) == 1 and isinstance(given[0], str)
        found, fault = objects_in(given[0] if is_wrapped else given)
        faults.add(fault, name)
        earlier = by_image.setdefault(name, [])
        if earlier and not _labels(earlier).isdisjoint(_labels(found)):
            raise InputError(
                f"{file.path}: the image {name!r:.80} has two answers with the same class. Was a "
                "second run added to the first?"
            )
        earlier += found
    parsed = [{"image": name, "objects": found} for name, found in by_image.items()]
    return file._replace(records=parsed, is_answer_list=True)


def _labels(found: list[Any]) -> set[str]:
    texts = (value for each in found for value in each.values())
    return {each for each in texts if isinstance(each, str)}


# ---- Tools ---------------------------------------------------------------------------------------


def _recognise(root: KeyTree, names: list[str]) -> tuple[str, Layout, list[KeyTree]] | None:
    """Find the first tool whose marks the records have, and the places that have them."""
    candidates = ((name, layout) for name in names for layout in TOOLS[name])
    found = ((name, layout, [*anchors(root, layout)]) for name, layout in candidates)
    return next((each for each in found if each[2]), None)


def _as_tool(
    records: Records, root: KeyTree, stated: Fields, side: Side, named: str | None
) -> tuple[Records, Description] | None:
    """Describe the records as a tool's, with any fields that the caller states in its place."""
    is_named = named in TOOLS
    tool = _recognise(root, [str(named)] if is_named else [*TOOLS])
    if tool is None or (len(tool[2]) > 1 and "box" not in stated):
        return None
    name, layout, places = tool
    what = option(f"{side}_fields")
    if layout.adapt and "box" in stated and not is_named:
        return None
    if layout.adapt:
        marked = {
            key for mark in layout.marks for path in mark.split() for key in _first_keys(path)
        }
        records = _adapted(_without_strays(records, marked, name), layout, name, side)
        root = survey(records)
    given = stated_trees(root, stated, what)
    for place in places:
        fields = tool_fields(root, place.path, layout)
        boxes = (box_parts(each["box"]) for each in (fields, fields | given))
        if is_named or _are_same_places(*boxes):
            if "class" in given:
                fields.pop("class_id", None)
            found = describe(root, name, layout, fields | given, needs_image(records))
            own = {
                key
                for path in [*found.box, *found.paths.values()]
                if path
                for key in _first_keys(path[0])
            }
            return records if layout.adapt else _without_strays(records, own, name), found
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


def _without_strays(records: Records, keys: set[str], name: str) -> Records:
    """Set aside files with one record that has none of these keys, such as a run's settings."""

    def is_stray(file: RecordFile) -> bool:
        is_lone = len(file.records) == 1 and isinstance(file.records[0], Mapping)
        return is_lone and bool(file.records[0]) and keys.isdisjoint([*file.records[0], "*"])

    kept = [file for file in records.files if not is_stray(file)]
    if len(kept) in (0, len(records.files)):
        return records
    strays = [file.path for file in records.files if is_stray(file)]
    which = "without the others' keys" if name == "json" else f"that are not {name} JSON"
    note = skipped(records.source, strays, which)
    return records._replace(files=kept, notes=(*records.notes, note))


def _not_that_tool(records: Records, root: KeyTree, side: Side, named: str) -> InputError:
    other = _recognise(root, [*TOOLS])
    remedy = (
        f"It looks like {other[0]} JSON." if other else f"Try without {option(f'{side}_format')}."
    )
    return InputError(f"{records.source} is not {named} JSON. {remedy}")


# ---- Records that another reader takes -----------------------------------------------------------


def _read_plain(
    source: Any, records: Records, root: KeyTree, side: Side, options: Options
) -> Annotations | None:
    """Read COCO, the dicts that `evaluate` takes, and flat rows. Give None for other records."""
    every = records.every_record()
    first = every[0] if every else {}
    if not isinstance(first, Mapping) or records.faults is not None:
        return None
    boxes = named_boxes(root)
    context = BoxContext(root, boxes[0]) if boxes else None
    is_flat = context is None or context.depth == 0
    if records.is_one_file and (not every or _is_coco(root, first, is_flat)):
        return coco.read(source, side, options)
    if records.is_one_file and _are_arrays(records.files[0], first, context):
        found = arrays.read(every, side, options, records.source)
        return found._replace(normalized=in_fractions(found.table.boxes))
    has_other_image = context and context.pictures() and not context.named("image")
    has_masks = context and context.named("mask") and not geometry(options.protocol.iou_type).is_box
    is_table_row = is_header([*first]) and is_flat and not has_masks
    if not every or (is_table_row and not (has_other_image and needs_image(records))):
        return _read_rows(records, side, options)
    return None


def _is_coco_dataset(root: KeyTree) -> bool:
    return bool(root.at("images") and root.at("annotations.image_id") and root.at("categories"))


def _is_coco(root: KeyTree, record: Mapping[str, Any], is_flat: bool) -> bool:
    """Tell whether a record is a COCO dataset or result, perhaps with a key missing.

    COCO's reader will name that.
    """
    if "annotations" in record:
        return record.keys() <= COCO_KEYS or bool(
            root.at("images") or root.at("annotations.image_id")
        )
    roles = find_roles([*record])
    is_other_table = "bbox" not in record or ("class" in roles and "category_id" not in record)
    has_ids = "image_id" in record or "category_id" in record
    is_listed = (
        any(tree.is_empty_list for tree in root.walk() if has_box_name(tree)) or "labels" in record
    )
    return has_ids and is_flat and not is_listed and not (is_header([*record]) and is_other_table)


def _are_arrays(file: RecordFile, first: Mapping[str, Any], context: BoxContext | None) -> bool:
    """Tell whether a file is a saved list of the dicts that `evaluate` takes."""
    others = (context.named("image") + context.pictures()) if context else []
    has_keys = isinstance(first.get("labels"), list) and not arrays.SHAPE_KEYS.isdisjoint(first)
    is_list = file.is_list or file.is_lines or "image_id" in first
    return has_keys and is_list and all(tree.path == ("image_id",) for tree in others)


def _read_rows(records: Records, side: Side, options: Options) -> Annotations:
    """Read flat records, such as supervision's JSONSink and pandas write, as a table."""
    files, source = records.files, records.source
    first: Any = next((file.records[0] for file in files if file.records), {})
    is_per_image = {"image_id", "file"}.isdisjoint(find_roles(list(first)))
    if is_per_image and records.is_one_file and _may_name_images(files[0].records):
        raise UndescribedError(f"{source} has no usual key for the image.")
    rows, places = [], []
    for file in files:
        for position, record in enumerate(file.records or [{}] * is_per_image):
            if not isinstance(record, Mapping):
                raise InputError(
                    f"{file.place(position)}: expected a JSON object, got {record!r:.40}"
                )
            rows.append(record)
            places.append((file, position))
    keys = [*dict.fromkeys(key for row in rows for key in row)] or EMPTY_TABLE
    if len(keys) > MOST_KEYS:
        raise InputError(f"{source}: the records have more than {MOST_KEYS} keys, the limit")
    columns = {key: objects([_cell(row.get(key)) for row in rows]) for key in keys}
    roles, file_names = find_roles(keys), objects([file.image for file, _ in places])
    if (image := roles.get("image_id", roles.get("file"))) is None:
        columns["file"] = file_names
    elif "frame" in keys[image].lower() and "video" not in roles and len(files) > 1:
        columns["video"] = file_names
    locate_row = [file.place(position) for file, position in places].__getitem__
    annotations = read_sheet(FrameSheet(columns, source, locate_row), source, side, options, "json")
    return annotations._replace(notes=records.notes + annotations.notes)


def _may_name_images(rows: list[Any]) -> bool:
    """Tell whether the rows of a lone file have a key that sounds like an image's, and varies."""
    first, last = rows[0], rows[-1]
    words = ("im", "pic", "photo", "file", "frame", "page", "scene", "sample")
    keys = (key for key in first if key.lower().startswith(words) and key not in find_keys(first))
    return isinstance(last, Mapping) and any(first[key] != last.get(key) for key in keys)


def find_keys(record: Mapping[str, Any]) -> list[str]:
    keys = [*record]
    return [keys[at] for at in find_roles(keys).values()]


def _cell(value: Any) -> Any:
    return None if isinstance(value, str) and not value else value


# ---- Records of no tool --------------------------------------------------------------------------


def _described(records: Records, root: KeyTree, stated: Fields, side: Side) -> Description:
    """Describe the records as the caller does, and by usual names. Refuse them if in doubt."""
    fields = stated_trees(root, stated, option(f"{side}_fields"))
    if not stated and (kind := unread_kind(root.stated_keys)):
        raise UndescribedError(f"{records.source} is not read as it is: it looks like {kind}")
    if "box" not in fields:
        boxes = named_boxes(root) or _lists_without_objects(root)[:1]
        if len(boxes) != 1:
            raise _undescribed(records, root, "is not under one usual name", "box")
        fields["box"] = boxes[0]
    found = describe(root, "json", DESCRIBED, fields, needs_image(records))
    if "box" not in stated and (
        field := _doubtful_field(records, root, found, fields["box"], side)
    ):
        raise _undescribed(records, root, "is not under a usual name", field)
    return found


def _lists_without_objects(root: KeyTree) -> list[list[KeyTree]]:
    """Find the list that would hold the objects, where no image has any."""
    empty = (tree for tree in root.walk() if tree.is_empty_list and tree.path)
    return [[each] for each in empty if has_box_name(each) or each.path[-1] in LISTS_OF_OBJECTS]


def _doubtful_field(
    records: Records, root: KeyTree, found: Description, box: list[KeyTree], side: Side
) -> str | None:
    """Name a field that was not found, though a value of another name may be it."""
    context, paths = BoxContext(root, box_parts(box)), found.paths
    own, shared = (
        [single_values(tree) for tree in trees if tree.path not in paths.values()]
        for trees in (context.of_objects(), context.of_images())
    )
    is_one_image = len(records.every_record()) == 1 and context.depth < 2
    may_go_by_position = len(shared) == len(own) and context.depth == 1
    if "image" not in paths and needs_image(records) and not (is_one_image or may_go_by_position):
        return "image"
    are_fractions = [any(isinstance(each, float) and each % 1 for each in values) for values in own]
    has_spare_keys = any(tree.path != paths.get("image") for tree in context.keys())  # noqa: SIM118
    if paths.keys().isdisjoint(("class", "class_id")) and (
        has_spare_keys or not all(are_fractions)
    ):
        return "class"
    return "score" if side == "dt" and "score" not in paths and any(are_fractions) else None


def _undescribed(records: Records, root: KeyTree, cause: str, field: str) -> InputError:
    first = next((file for file in records.files if file.records), records.files[0])
    kind = "a table" if records.is_table else f"valid JSON{' Lines' * first.is_lines}"
    is_path = os.path.splitext(first.path)[1] != ""
    return UndescribedError(
        f"{first.path} is {kind if is_path else 'not COCO'}, but its {field} {cause}. It has "
        f"{keys_seen(root)}."
    )
