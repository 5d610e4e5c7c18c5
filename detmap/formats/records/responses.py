"""Bring a language model's answers to one form: a record of each image, with its objects."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from detmap.formats.fields import Fields
from detmap.formats.records.answers import HOLDS_BOX, Faults, box_key, objects_in
from detmap.formats.records.descriptions import (
    BoxContext,
    are_pictures,
    field_keys,
    locate,
    named_boxes,
    usual_image,
)
from detmap.formats.records.files import RecordFile, Records
from detmap.parsing.json_records import KeyTree, Path, UnevenListsError, pick, unnest
from detmap.parsing.table_columns import plain
from detmap.run import option
from detmap.utils import InputError, UndescribedError, first_few

# Parts of the keys of a model's text. The first may also be a question's right answer.
ANSWER_WORDS = ("answer", "response", "output", "predict", "pred", "completion", "generat")
PROMPT_WORDS = ("prompt", "question", "instruction", "input", "query", "system")
OBJECTS = "objects"  # the key of those in each record that this module makes


def with_answers_parsed(records: Records, stated: Fields) -> tuple[Records, Fields]:
    """Give the records with any answers parsed, and the stated fields that still apply."""
    root, what = records.survey(), records.describing_option
    if "answer" in stated:
        answers: KeyTree | None = locate(root, stated["answer"][0], what)
    else:
        answers = None if "box" in stated else _only_answers(records, root)
    faults = records.faults or Faults()
    if answers is not None:
        image = locate(root, stated["image"][0], what) if "image" in stated else None
        image = image or _image_beside(root, answers, records.needs_image)
        paths = {"answer": answers.path, **({"image": image.path} if image else {})}
        # A prompt for one class gets an answer without it.
        if "class" in stated and (label := root.at(stated["class"][0])):
            paths["class"] = label.path
        files = [_of_responses(file, paths, faults) for file in records.files]
        stated = {name: each for name, each in stated.items() if name not in paths}
    elif records.are_answers and "box" not in stated and "image" not in stated:
        files = [_of_one_answer(file, records, faults) for file in records.files]
    else:
        return records, stated
    _spell_alike([each for file in files for record in file.records for each in record[OBJECTS]])
    files = [_gathered(file) for file in files]
    return records._replace(files=files, faults=faults, is_table=False), stated


# ---- Finding the answers -------------------------------------------------------------------------


def find_answers(root: KeyTree) -> list[KeyTree]:
    """Find the texts in some records that hold boxes, first those named as a model's output."""
    found = [
        tree
        for tree in root.walk()
        if tree.path
        and any(isinstance(each, str) and HOLDS_BOX.search(each) for each in tree.singles)
        and not any(word in plain(tree.path[-1]) for word in PROMPT_WORDS)
    ]
    return sorted(found, key=lambda tree: -_merit(tree))


def _merit(tree: KeyTree) -> int:
    named = [word in plain(str(tree)) for word in ANSWER_WORDS]
    return 2 if any(named[1:]) else int(named[0])


def _only_answers(records: Records, root: KeyTree) -> KeyTree | None:
    """Choose the model's text. A log may have labels beside it, as text or as boxes."""
    found = find_answers(root) if records.side == "dt" else []
    if not found:
        return None
    if boxes := named_boxes(root):
        has_scores = BoxContext(root, boxes[0]).named("score")
        is_everywhere = len(found[0].values) >= len(root.values)
        return found[0] if is_everywhere and _merit(found[0]) and not has_scores else None
    if len(found) > 1 and _merit(found[1]) == _merit(found[0]):
        raise UndescribedError(
            f"{records.source} has boxes in the texts of {first_few(map(str, found))}. One may be "
            f"the labels, so name the model's, as with {option('dt_fields', f'answer={found[0]}')}."
        )
    return found[0]


def _image_beside(root: KeyTree, answers: KeyTree, is_needed: bool) -> KeyTree | None:
    """Find an answer's image. A chat's log has a list of one."""
    listed = (tree for tree in root.walk() if tree.row_length == 1 and are_pictures(tree.singles))
    return usual_image(BoxContext(root, [answers]), is_needed) or next(listed, None)


# ---- A record of each answer ---------------------------------------------------------------------


def _of_responses(file: RecordFile, paths: dict[str, Path], faults: Faults) -> RecordFile:
    """Parse records such as `{image, response}`."""
    if "image" not in paths and len(file.records) > 1:
        raise UndescribedError(f"{file.path} has a model's answers, and no usual key for images.")
    columns = {"image": [file.image] * len(file.records)}
    columns |= {name: pick(file.records, path, name == "image") for name, path in paths.items()}
    columns["image"] = [_lone(each) for each in columns["image"]]
    try:
        unnest(columns, "image")
    except UnevenListsError:
        raise InputError(f"{file.path}: its answers and its images differ in number") from None
    records = []
    for values in zip(*columns.values(), strict=True):
        row = dict(zip(columns, values, strict=True))
        if not isinstance(image := row["image"], str | int):
            raise InputError(f"{file.path}: an answer has {image!r:.40} for its image")
        is_chat = (
            isinstance(answer := row["answer"], list) and answer and isinstance(answer[-1], str)
        )
        objects, fault = objects_in(answer[-1] if is_chat else answer)
        faults.add(fault, image)
        label = {"label": row["class"]} if "class" in row else {}
        records.append({"image": image, OBJECTS: [each | label for each in objects]})
    return file._replace(records=records)


def _lone(value: Any) -> Any:
    return value[0] if type(value) is list and len(value) == 1 else value


def _of_one_answer(file: RecordFile, records: Records, faults: Faults) -> RecordFile:
    """Find the objects in a file of one image, however the model wrapped them this time."""
    is_wrapped = len(file.records) == 1 and isinstance(file.records[0], dict) and not file.is_list
    record = file.records[0] if is_wrapped else {}
    image = next((record[key] for key in field_keys(record, "image")), file.image)
    hidden = records.hidden_keys([*record])
    own = {key: value for key, value in record.items() if key not in hidden}
    objects, fault = objects_in(own if is_wrapped else file.records)
    faults.add(fault, image)
    facts = {key: value for key, value in own.items() if not isinstance(value, list | dict)}
    facts = {} if box_key(own) else facts
    return file._replace(records=[facts | {"image": image, OBJECTS: objects}])


def _spell_alike(objects: list[dict[str, Any]]) -> None:
    """Give every object the commonest keys for its box, class and score, since a model varies."""
    for field in ("box", "class", "score"):
        keys = [
            box_key(each) if field == "box" else next(field_keys(each, field), None)
            for each in objects
        ]
        usual = next((key for key, _ in Counter(keys).most_common() if key), None)
        for each, key in zip(objects, keys, strict=True):
            if key and usual and usual not in each:
                each[usual] = each.pop(key)
            if field == "box" and usual and usual in each:
                each[usual] = _lone(each[usual])
            if field == "score" and usual and not _is_number(each.get(usual)):
                each.pop(usual, None)  # such as "high"


def _is_number(value: Any) -> bool:
    try:
        return isinstance(json.loads(value) if isinstance(value, str) else value, int | float)
    except ValueError:
        return False


def _gathered(file: RecordFile) -> RecordFile:
    """Join the answers about each image. It may have several, as with a prompt per class."""
    by_image: dict[Any, dict[str, Any]] = {}
    for record in file.records:
        if (earlier := by_image.setdefault(record["image"], record)) is record:
            continue
        if not {*_classes(earlier)}.isdisjoint(_classes(record)):
            raise InputError(
                f"{file.path}: the image {record['image']!r:.80} has two answers with the same "
                "class. Was a second run added to the first?"
            )
        earlier[OBJECTS] += record[OBJECTS]
    return file._replace(records=[*by_image.values()])


def _classes(record: dict[str, Any]) -> Iterator[str]:
    return (str(each.get(next(field_keys(each, "class"), ""))) for each in record[OBJECTS])
