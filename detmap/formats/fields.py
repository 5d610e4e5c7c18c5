"""`--gt-fields` and `--dt-fields`: where a file keeps its values, and the layout of its boxes."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from detmap.keywords import BoxFormat, BoxLayout
from detmap.native import FloatGrid
from detmap.options import Options, Side
from detmap.parsing.table_columns import find_roles, plain
from detmap.run import option
from detmap.utils import InputError, UndescribedError

Fields: TypeAlias = dict[str, list[str]]  # a dotted path for each field, or several for the box
FIELD_NAMES = (
    *("image", "class", "box", "score", "class_id", "mask"),
    *("width", "height", "crowd", "difficult", "track", "video", "answer"),
)
BOX_PARTS = (1, 4, 5, 8)  # a list; four numbers; a centre, a size and an angle; four corners
EXAMPLE = "image=file,class=objects.label,box=objects.bbox,score=objects.conf"


def parse_fields(text: str) -> Fields:
    """Parse `image=file,box=x,y,w,h`. An entry without a name continues the one before it."""
    fields: Fields = {}
    name = ""
    for entry in text.split(","):
        head, equals, path = entry.partition("=")
        name = head.strip() if equals else name
        fields.setdefault(name, []).append((path if equals else head).strip())
    return fields


def fields_text(fields: Mapping[str, Sequence[str]]) -> str:
    return ",".join(f"{name}={','.join(fields[name])}" for name in FIELD_NAMES if name in fields)


def stated_fields(options: Options, side: Side) -> Fields:
    """Check and give the fields that the caller stated for one side."""
    given, what = options.fields(side), option(f"{side}_fields")
    if given is None:
        return {}
    if isinstance(given, Mapping):
        fields = {str(name): _paths(paths) for name, paths in given.items()}
    else:
        fields = parse_fields(given) if isinstance(given, str) else {}
    if not fields or "" in fields or not all(map(all, fields.values())):
        raise InputError(f"{what} takes names and paths, as in {EXAMPLE}; got {given!r:.100}")
    for name, paths in fields.items():
        if name not in FIELD_NAMES:
            raise InputError(
                f"{what}: there is no field {name!r:.40}. The fields are {', '.join(FIELD_NAMES)}."
            )
        if len(paths) not in (BOX_PARTS if name == "box" else (1,)):
            expected = "one path, or four as in box=x,y,w,h" if name == "box" else "one path"
            raise InputError(f"{what}: {name} takes {expected}; got {','.join(paths)!r:.80}")
    return fields


def _paths(given: Any) -> list[str]:
    return [*map(str, given)] if isinstance(given, list | tuple) else [str(given)]


def require_fields(fields: Fields, known: Collection[str], side: Side, kind: str) -> None:
    """Refuse a field that this kind of source does not take."""
    if others := [name for name in fields if name not in known]:
        raise InputError(
            f"{option(f'{side}_fields')}: {kind} takes only {', '.join(known)}, not {others[0]}."
        )


# ---- The layout of a box -------------------------------------------------------------------------

QUADRILATERAL = ["x1", "y1", "x2", "y2", "x3", "y3", "x4", "y4"]
# The roles of a box's numbers, in the order in which they are looked for.
NAMED_BOXES: list[tuple[list[str], BoxFormat]] = [
    (QUADRILATERAL, "xyxy"),
    (["x0", "y0", "x1", "y1"], "xyxy"),
    (["x1", "y1", "x2", "y2"], "xyxy"),
    (["cx", "cy", "w", "h"], "cxcywh"),
    (["x1", "y1", "w", "h"], "xywh"),
    (["x0", "y0", "w", "h"], "xywh"),
    (["x", "y", "w", "h"], "xywh"),
    (["cx", "cy", "width", "height"], "cxcywh"),
    (["x1", "y1", "width", "height"], "xywh"),
    (["x0", "y0", "width", "height"], "xywh"),
    (["x", "y", "width", "height"], "xywh"),
]
OTHER_ORDERS: list[tuple[list[str], BoxLayout]] = [
    (["y1", "x1", "y2", "x2"], "yxyx"),
    (["y0", "x0", "y1", "x1"], "yxyx"),
    (["x1", "x2", "y1", "y2"], "xxyy"),
    (["x0", "x1", "y0", "y1"], "xxyy"),
]
LAYOUT_WORDS: tuple[BoxLayout, ...] = ("cxcywh", "xyxy", "yxyx", "xxyy")  # "xywh" may be a centre
LARGEST_FRACTION = 2.0  # a box may reach past the edge of its image
IN_ORDER = 0.98  # the share of corners that a sound model writes in order


def in_fractions(boxes: FloatGrid) -> bool:
    """Tell whether boxes are fractions of the image. Whole numbers, however small, are pixels."""
    if not len(boxes) or (boxes > LARGEST_FRACTION).any():
        return False
    return bool((boxes > np.floor(boxes)).any())


def layout_by_names(keys: Sequence[str]) -> BoxLayout | None:
    """Give the layout that a box's keys spell out. A plain x and y may be a corner or a centre."""
    if len(keys) == 1:
        return next((each for each in LAYOUT_WORDS if each in plain(keys[0])), None)
    role_at = {place: role for role, place in find_roles(keys).items()}
    roles = [role_at.get(place) for place in range(len(keys))]
    known: list[tuple[list[str], Any]] = [*NAMED_BOXES, *OTHER_ORDERS]
    return next((layout for each, layout in known if each == roles and roles[0] != "x"), None)


def are_in_order(corners: FloatGrid) -> bool:
    return bool((corners[:, 2:] >= corners[:, :2]).all(axis=1).sum() >= IN_ORDER * len(corners))


def layout_by_numbers(numbers: FloatGrid, keys: Sequence[str]) -> BoxLayout | None:
    """Choose between corners and sizes, or give None for fractions that are not corners.

    Only corners are always in order, unless objects are large and near the top left. Then a
    start seldom passes half its "end", and COCO's word `bbox` still means sizes.
    """
    numbers = numbers[np.isfinite(numbers).all(axis=1)]
    has_sizes = not {"w", "width"}.isdisjoint(find_roles(keys))
    if are_in_order(numbers) and not has_sizes:
        starts_late = (2 * numbers[:, :2] > numbers[:, 2:]).any()
        if starts_late or [*map(plain, keys)] != ["bbox"]:
            return "xyxy"
    return None if in_fractions(numbers) else "xywh"


def box_layout(
    numbers: FloatGrid, keys: Sequence[str], source: str, side: Side, options: Options
) -> BoxLayout:
    """Give the layout of a described box: as stated, or else by its keys, or by its numbers."""
    layout = options.boxes(side) or layout_by_names(keys) or layout_by_numbers(numbers, keys)
    if layout is None:
        raise centre_or_corner(source, side)
    return layout


def centre_or_corner(source: str, side: Side) -> InputError:
    return UndescribedError(
        f"{source}: the layout is ambiguous. The boxes are fractions, and x and y may be a centre "
        f"or a corner. Say which with {option(f'{side}_boxes', 'cxcywh')} or "
        f"{option(f'{side}_boxes', 'xywh')}."
    )
