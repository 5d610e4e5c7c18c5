"""Language models' answers: the sound boxes in text that may be chatty, cut short or malformed."""

import ast
import json
import re
import warnings
from collections.abc import Iterator
from typing import Any

from detmap.parsing.json_records import KeyTree
from detmap.parsing.table_columns import BOX_ROLES, find_roles, plain
from detmap.utils import InputWarning, first_few

NO_BOX, CUT_SHORT, UNSOUND_BOX = "held no list of boxes", "were cut short", "had an unsound box"
BOX_KEY = r"""["']\w{0,20}box\w{0,20}["']\s{0,20}:"""
HOLDS_BOX = re.compile(BOX_KEY + r"\s*[\[{][\s\[]*[-\d\"']|<loc_?\d|<\|box_start\|>")
USUAL_KEYS = ("response", "answer", "output", "prediction", "completion", "content", "text")
INNERMOST_OBJECT = re.compile(r"\{[^{}]*\}")
OBJECT = re.compile(r"\{[^{}]*(?:\{[^{}]*\}[^{}]*)*\}")  # its box may be an object too
EMPTY_LIST = re.compile(r"\[\s*\]")
LONGEST_LITERAL = 10_000  # characters that Python's own parser is given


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


def find_answers(root: KeyTree) -> KeyTree | None:
    """Find the text in some records that holds boxes. A prompt may too, but is always the same."""
    found = [
        tree
        for tree in root.walk()
        if any(isinstance(each, str) and HOLDS_BOX.search(each) for each in tree.values)
    ]

    def merit(tree: KeyTree) -> tuple[int, bool]:
        is_usual = any(word in plain(str(tree)) for word in USUAL_KEYS)
        return len(set(map(str, tree.values))), is_usual

    return max((tree for tree in found if tree.path), key=merit, default=None)


def objects_in(answer: Any) -> tuple[list[Any], str | None]:
    """Give the objects of an answer, and what was wrong with the rest of it."""
    if not isinstance(answer, str):  # it was parsed before it was saved, or the call failed
        objects = [*_boxed(answer)]
        return objects, None if objects or answer == [] else NO_BOX
    text = answer.rpartition("</think>")[2]  # a model's reasoning has drafts of its boxes
    for mark, parse in TOKEN_FORMS.items():
        if re.search(mark, text):
            objects, leftovers = parse(text)
            return objects, UNSOUND_BOX if leftovers else None
    objects = [each for found in OBJECT.findall(text) for each in _objects_of_literal(found)]
    if text.count("[") > text.count("]") or text.count("{") > text.count("}"):
        return objects, CUT_SHORT
    if not objects and EMPTY_LIST.search(text):
        return [], None
    if objects:
        return objects, UNSOUND_BOX if _has_unparsed_box(text) else None
    return [], UNSOUND_BOX if re.search(BOX_KEY, text) else NO_BOX


def _has_unparsed_box(text: str) -> bool:
    innermost = INNERMOST_OBJECT.findall(text)
    return any(re.search(BOX_KEY, each) and _parsed(each) is None for each in innermost)


def _objects_of_literal(text: str) -> list[Any]:
    """Parse an object. If it is malformed, those inside it may still be sound."""
    if (value := _parsed(text)) is None:
        value = [*map(_parsed, INNERMOST_OBJECT.findall(text[1:]))]
    return [*_boxed(value)]


def _parsed(text: str) -> Any:
    """Parse JSON, or else Python's spelling of it, with single quotes or a last comma."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        pass
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of unknown escapes
            return json.loads(json.dumps(ast.literal_eval(text[:LONGEST_LITERAL])))
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return None


def _boxed(value: Any) -> Iterator[dict[str, Any]]:
    """Find the objects that have a box, in whatever lists and objects wrap them."""
    pending = [value]
    while pending:
        value = pending.pop()
        if isinstance(value, dict) and _has_box(value):
            yield value
        elif isinstance(value, dict | list):
            pending += reversed([*value.values()] if isinstance(value, dict) else value)


def _has_box(record: dict[str, Any]) -> bool:
    def is_box(key: str, value: Any) -> bool:
        is_wrapper = isinstance(value, list) and (not value or isinstance(value[0], dict))
        return "box" in key.lower() and not (is_wrapper and len(record) == 1)

    is_named = not (BOX_ROLES - {"bbox"}).isdisjoint(find_roles([*record]))
    return is_named or any(is_box(*each) for each in record.items())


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
