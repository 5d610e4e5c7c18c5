"""Language models' answers: the sound boxes in text that may be chatty, cut short or malformed."""

import re
from collections.abc import Iterator
from typing import Any

from detmap.parsing.json_records import parse_literal
from detmap.parsing.table_columns import BOX_ROLES, find_roles
from detmap.utils import InputWarning, first_few

NO_BOX, CUT_SHORT, UNSOUND_BOX = "held no list of boxes", "were cut short", "had an unsound box"
BOX_KEY = r"""["']\w{0,20}box\w{0,20}["']\s{0,20}:"""
CORNER_KEY = r"""["']x_?(1|min)["']\s{0,20}:\s*[-\d]"""
HOLDS_BOX = re.compile(
    BOX_KEY + r"""\s*[\[{][\s\[]*[-\d"']|<loc_?\d|<\|box_start\|>|""" + CORNER_KEY
)
INNERMOST_OBJECT = re.compile(r"\{[^{}]*\}")
OBJECT = re.compile(r"\{[^{}]*(?:\{[^{}]*\}[^{}]*)*\}")  # its box may be an object too
NAMED_CORNERS = BOX_ROLES - {"bbox"}
EMPTY_LIST = re.compile(r"\[\s*\]")


class Faults:
    """The answers of which something could not be read."""

    def __init__(self) -> None:
        self._images: dict[str, dict[Any, None]] = {NO_BOX: {}, CUT_SHORT: {}, UNSOUND_BOX: {}}

    def add(self, fault: str | None, image: Any) -> None:
        if fault is not None:
            self._images[fault][image] = None

    def notes(self, source: str, answers: int) -> tuple[InputWarning, ...]:
        faulty = {image for images in self._images.values() for image in images}
        kinds = "; ".join(
            f"{len(images):,} {fault.replace('were', 'was') if len(images) == 1 else fault} "
            f"({first_few(images, 8)})"
            for fault, images in self._images.items()
            if images
        )
        message = (
            f"{source}: {len(faulty):,} of {answers:,} answers could not be read whole: {kinds}. "
            "Their sound boxes were taken, and the rest counts as no detections."
        )
        return (InputWarning("untidy-answers", message),) if faulty else ()


def objects_in(answer: Any) -> tuple[list[Any], str | None]:
    """Give the objects of an answer, and what was wrong with the rest of it."""
    if not isinstance(answer, str):  # it was parsed before it was saved, or the call failed
        values = [*answer.values()] if isinstance(answer, dict) else [answer]
        objects = [*_boxed(answer)]
        texts = [each for each in values if isinstance(each, str) and HOLDS_BOX.search(each)]
        if texts and not objects:  # it was saved as it came, since it did not parse
            return objects_in(texts[-1])
        return objects, None if objects or [] in values else NO_BOX
    text = answer.rpartition("</think>")[2]  # a model's reasoning has drafts of its boxes
    if "<think>" in text:
        return [], CUT_SHORT
    for mark, parse in TOKEN_FORMS.items():
        if re.search(mark, text):
            objects, leftovers = parse(text)
            return objects, UNSOUND_BOX if leftovers else None
    objects = [each for found in OBJECT.findall(text) for each in _objects_of_literal(found)]
    if text.count("[") > text.count("]") or text.count("{") > text.count("}"):
        return objects, CUT_SHORT
    if objects:
        boxed = (each for each in INNERMOST_OBJECT.findall(text) if re.search(BOX_KEY, each))
        return objects, UNSOUND_BOX if any(parse_literal(each) is None for each in boxed) else None
    if EMPTY_LIST.search(text):
        return [], None
    return [], UNSOUND_BOX if re.search(BOX_KEY, text) else NO_BOX


def _objects_of_literal(text: str) -> list[Any]:
    """Parse an object. If it is malformed, those inside it may still be sound."""
    if (value := parse_literal(text, object_pairs_hook=_split_at_repeats)) is None:
        value = [*map(parse_literal, INNERMOST_OBJECT.findall(text[1:]))]
    return [*_boxed(value)]


def _split_at_repeats(pairs: list[tuple[str, Any]]) -> Any:
    """Make an object, or several where a model ran on and repeated its keys."""
    objects: list[dict[str, Any]] = [{}]
    for key, value in pairs:
        if key in objects[-1]:
            objects.append({})
        objects[-1][key] = value
    return objects if len(objects) > 1 else objects[0]


def _boxed(value: Any) -> Iterator[dict[str, Any]]:
    """Find the objects that have a box, in whatever lists and objects wrap them."""
    pending = [value]
    while pending:
        value = pending.pop()
        if isinstance(value, list):
            pending += reversed(value)
        elif isinstance(value, dict):
            if box_key(value) or not NAMED_CORNERS.isdisjoint(find_roles([*value])):
                yield dict(value)
            else:
                pending += reversed(value.values())


def box_key(record: dict[str, Any]) -> str | None:
    """Give the key that is named as a box, or else the one that has four numbers."""

    def lists_objects(value: Any) -> bool:
        return isinstance(value, list) and (
            isinstance(value[0], dict) if value else len(record) == 1
        )

    def is_four_numbers(value: Any) -> bool:
        is_four = isinstance(value, list) and len(value) == 4
        return is_four and all(isinstance(each, int | float) for each in value)

    named = (key for key in record if "box" in key.lower() and not lists_objects(record[key]))
    return next(named, None) or next((key for key in record if is_four_numbers(record[key])), None)


# ---- Boxes as special tokens ---------------------------------------------------------------------
#
# Each parser gives objects as Gemini writes them, and whether anything was left over.

FLORENCE = re.compile(r"([^<>]{0,200})((?:<loc_\d{1,4}>)+)")
PALIGEMMA = re.compile(r"((?:<loc\d{4}>)+)(?:<seg\d+>)*([^<;]*)")
PALIGEMMA_SIDE = 1024
QWEN2 = re.compile(r"<\|object_ref_start\|>([^<]*)|<\|box_start\|>([^<]*)")


def _object(label: str, x1: float, y1: float, x2: float, y2: float) -> dict[str, Any]:
    return {"label": label.strip(), "box_2d": [y1, x1, y2, x2]}


def _numbers(text: str) -> list[int]:
    return [*map(int, re.findall(r"\d{1,9}", text))]


def _florence(text: str) -> tuple[list[Any], bool]:
    """Parse `cat<loc_1><loc_2><loc_3><loc_4>`. Each number is a bin, and stands for its middle."""
    groups = [(label, _numbers(tokens)) for label, tokens in FLORENCE.findall(text)]
    objects = [
        _object(label, *(each + 0.5 for each in numbers[start : start + 4]))
        for label, numbers in groups
        for start in range(0, len(numbers) - 3, 4)
    ]
    return objects, any(len(numbers) % 4 for _, numbers in groups)


def _paligemma(text: str) -> tuple[list[Any], bool]:
    """Parse `<loc0001><loc0002><loc0003><loc0004> cat ;`, where y comes first."""
    groups = [(label, _numbers(tokens)) for tokens, label in PALIGEMMA.findall(text)]
    objects = [
        _object(label, *(numbers[at] * 1000 / PALIGEMMA_SIDE for at in (1, 0, 3, 2)))
        for label, numbers in groups
        if len(numbers) == 4
    ]
    return objects, len(objects) < len(groups)


def _qwen2(text: str) -> tuple[list[Any], bool]:
    """Parse Qwen2-VL's names and `(x1,y1),(x2,y2)`, each between its own two tokens."""
    objects, label, has_leftovers = [], "", False
    for name, corners in QWEN2.findall(text):
        label = name or label
        if len(numbers := _numbers(corners)) == 4:
            objects.append(_object(label, *numbers))
        has_leftovers |= not name and len(numbers) != 4
    return objects, has_leftovers


TOKEN_FORMS = {r"<loc_\d": _florence, r"<loc\d": _paligemma, r"<\|box_start\|>": _qwen2}
