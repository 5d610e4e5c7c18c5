"""Find where records keep their values: as stated, by a tool's layout, or by the keys' names."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from detmap.data.ids import image_name
from detmap.formats import most
from detmap.formats.fields import NAMED_BOXES, Fields, parse_fields
from detmap.formats.records.layouts import Layout
from detmap.parsing.json_records import EVERY_KEY, KeyTree, Path
from detmap.parsing.table_columns import SPELLINGS, find_roles, plain
from detmap.utils import InputError, first_few

OF_IMAGES = ("image", "width", "height", "video", "versions", "image_attributes")  # fields
MOST_KEYS_SHOWN = 16


class Description(NamedTuple):
    """A layout, with the paths that its fields have in some records."""

    name: str  # of the reader
    layout: Layout
    box: list[Path]  # one, or one for each number
    paths: dict[str, Path]  # of the other fields
    lists_boxes: bool  # where the box's one path ends, there is a list of boxes
    own_keys: list[str]  # of the objects at the path `attributes`, those that are no attributes


# ---- Usual names ---------------------------------------------------------------------------------

PREFIX = re.compile(r"^(pred(icted|iction)?|det(ected|ection)?|obj(ect)?|gt|text)(?=...)")
BOX_WORD = re.compile(r"(b|bounding|bnd)?box(es)?(xyxy|yxyx|cxcywh|xywh)?|xyxy|rect(angle)?s?")
WORDS = {
    "image": [*SPELLINGS["file"], *SPELLINGS["image_id"]],
    "class": [*SPELLINGS["class"], "displayname", "phrase"],
    "class_id": SPELLINGS["class_id"],
    "score": SPELLINGS["score"],
    "mask": ["mask", "segmentation", "segment", "rle", "polygon"],
    "crowd": SPELLINGS["crowd"],
    "track": ["trackid", "trackerid"],
    "video": SPELLINGS["video"],
    "width": [*SPELLINGS["image_width"], "width"],
    "height": [*SPELLINGS["image_height"], "height"],
}


def _key(tree: KeyTree) -> str:
    return tree.path[-1] if tree.path else ""


def _spellings(key: str) -> list[str]:
    """Give a key as written, without a prefix such as `pred_`, and each in the singular."""
    stems = plain(key), PREFIX.sub("", plain(key))
    endings = (("", ""), ("s$", ""), ("es$", ""), ("ies$", "y"))
    return [re.sub(ending, new, stem) for stem in stems for ending, new in endings]


def _rank(tree: KeyTree, field: str) -> int | None:
    """Give the place of a key among a field's usual names, or None if it is not one of them."""
    words = WORDS[field]
    return next((words.index(each) for each in _spellings(_key(tree)) if each in words), None)


def is_usual(tree: KeyTree) -> bool:
    """Tell whether a key is the usual name of something other than a box."""
    return any(
        _rank(tree, field) is not None for field in WORDS if field not in ("width", "height")
    )


def has_box_name(tree: KeyTree) -> bool:
    return any(map(BOX_WORD.fullmatch, _spellings(_key(tree))))


# ---- What the sampled values are -----------------------------------------------------------------


def are_numbers(values: Sequence[Any]) -> bool:
    return bool(values) and all(type(each) in (int, float) for each in values)


def are_pictures(values: Sequence[Any]) -> bool:
    are_texts = bool(values) and all(isinstance(each, str) for each in values)
    return are_texts and all(image_name(each) != each.replace("\\", "/") for each in values)


def depth(tree: KeyTree) -> int:
    """Count the lists between a record and one of the single values here."""
    return tree.lists + any(isinstance(each, list) for each in tree.values)


def holds_points(tree: KeyTree) -> bool:
    are_named = bool(tree.stated_keys) and set(tree.stated_keys) <= {"x", "y"}
    return tree.own_lists > 0 and (tree.row_length == 2 or are_named)


def named_numbers(tree: KeyTree) -> list[KeyTree] | None:
    """Give the numbers of a box, if the objects here have them under their usual names."""
    roles = find_roles(keys := tree.stated_keys)
    named = next((each for each, _ in NAMED_BOXES if roles.keys() >= set(each)), None)
    return named and [*filter(None, (tree.child(keys[roles[role]]) for role in named))]  # type: ignore[return-value]


def _is_four(value: Any) -> bool:
    return isinstance(value, list) and len(value) == 4


def named_boxes(root: KeyTree) -> list[list[KeyTree]]:
    """Find the boxes that have usual names."""
    found = []
    for tree in root.walk():
        if (parts := named_numbers(tree)) and parts[0].singles:
            found.append(parts)
        elif has_box_name(tree) and (most(map(_is_four, tree.values)) or holds_points(tree)):
            found.append([tree])
    return found


def keys_seen(root: KeyTree) -> str:
    """Say which keys the records have, as the paths that lead to their values."""
    ends = [str(tree) for tree in root.walk() if tree.path and not tree.keys]
    if ends:
        return f"the keys {first_few(ends, MOST_KEYS_SHOWN)}"
    return f"no keys, and values such as {next(iter(root.values), [])!r:.60}"


# ---- Fields around a box -------------------------------------------------------------------------


class BoxContext:
    """The values of some records that may belong to one box."""

    def __init__(self, root: KeyTree, box: list[KeyTree], with_rows: bool = False) -> None:
        """Gather them. `with_rows` adds the other places of a list that the box is part of."""
        self.box, first = box, box[0]
        self.depth = depth(first) if len(box) > 1 else first.lists - holds_points(first)
        taken = [part.path for part in box]
        trees = [*root.walk()]
        for row in [tree for tree in trees if with_rows and tree.path == first.path[:-1]]:
            places = filter(None, (row.child(str(at)) for at in range(row.row_length)))
            trees = [
                *places,
                *(
                    tree
                    for tree in trees
                    if tree is not row or not row.row_length or _key(row) == EVERY_KEY
                ),
            ]
        others = [
            tree
            for tree in trees
            if tree.path and not any(tree.path[: len(path)] == path for path in taken)
        ]
        self.others = sorted(others, key=lambda tree: -self._shared_steps(tree))
        self._single_valued = [
            tree for tree in self.others if tree.singles and _key(tree) != EVERY_KEY
        ]

    def _shared_steps(self, tree: KeyTree) -> int:
        pairs = zip(tree.path[:-1], self.box[0].path, strict=False)
        return next((at for at, (own, box) in enumerate(pairs) if own != box), len(tree.path) - 1)

    def of_objects(self) -> list[KeyTree]:
        """Give the single values of which there is one per box, the nearest first."""
        return [tree for tree in self._single_valued if depth(tree) == self.depth]

    def of_images(self) -> list[KeyTree]:
        """Give the single values of which a box has one, though it may share it with others."""
        return [
            tree
            for tree in self._single_valued
            if depth(tree) <= self.depth and (not tree.lists or self._shared_steps(tree))
        ]

    def keys(self) -> list[KeyTree]:
        """Give the places on the way to the box where the keys are data."""
        path = self.box[0].path
        on_way = [*self.others, *self.box]
        return [
            each
            for each in on_way
            if _key(each) == EVERY_KEY and path[: len(each.path)] == each.path
        ]

    def named(self, field: str) -> list[KeyTree]:
        """Give the values that have one of a field's usual names, the best first."""
        among = self.of_images() if field in OF_IMAGES else self.of_objects()
        if field == "mask":
            beside = (
                each for each in self.others if self._shared_steps(each) == len(each.path) - 1
            )
            among = [tree for tree in beside if tree.lists >= self.depth]
        elif field in ("width", "height"):  # beside a box, they are its own
            among = [each for each in among if depth(each) < self.depth or "im" in _key(each)]
        elif field == "class":
            among = [tree for tree in among if not are_pictures(tree.singles)]
        ranks = {tree: rank for tree in among if (rank := _rank(tree, field)) is not None}
        if field == "class":  # a name says more than a number
            return sorted(ranks, key=lambda tree: (are_numbers(tree.singles), ranks[tree]))
        return sorted(ranks, key=lambda tree: (len(tree.path), ranks[tree]))

    def pictures(self) -> list[KeyTree]:
        return [tree for tree in self.of_images() if are_pictures(tree.singles)]


def _usual_image(context: BoxContext, is_needed: bool) -> KeyTree | None:
    """Find the image by its key. Where a file's name cannot stand in, its values may tell."""
    named, pictures = context.named("image"), context.pictures() if is_needed else []
    files = [tree for tree in named if tree in pictures] or pictures * (len(pictures) == 1)
    return next(iter(files + named + context.keys()), None)


def _usual_fields(
    context: BoxContext, known: Mapping[str, Path], layout: Layout, needs_image: bool
) -> dict[str, KeyTree]:
    """Find by their usual names the fields that are not known."""
    found = {field: next(iter(context.named(field)), None) for field in WORDS}
    found["image"] = image = _usual_image(context, needs_image)
    if image and layout.objects and not needs_image and depth(image):
        found["image"] = None  # a tool may note a temporary copy's name in each object
    if "class" in known or "class_id" in known:
        found["class"] = found["class_id"] = None
    return {
        field: tree
        for field, tree in found.items()
        if tree and field not in known and tree.path not in known.values()
    }


# ---- Descriptions --------------------------------------------------------------------------------


def anchors(root: KeyTree, layout: Layout) -> Iterator[KeyTree]:
    """Find the places in the records that have a tool's marks."""
    for tree in [root] if layout.adapt else root.walk():
        has_mark = any(all(map(tree.at, mark.split())) for mark in layout.marks)
        if has_mark and (layout.test is None or layout.test(tree)):
            yield tree


def locate(root: KeyTree, dotted: str, what: str) -> KeyTree:
    """Find a caller's path. It may leave out its first steps, if that fits one place alone."""
    if tree := root.at(dotted):
        return tree
    found = [*filter(None, (each.at(dotted) for each in root.walk()))]
    if len(found) > 1:
        raise InputError(f"{what}: {dotted!r:.60} may be {first_few(map(str, found))}. Say which.")
    if found:
        return found[0]
    # Without objects, nothing shows what their keys would be.
    steps = tuple(dotted.split("."))
    for tree in root.walk():
        if tree.is_empty_list and tree.path == steps[: len(tree.path)]:
            return KeyTree([], 0, steps, tree.lists)
    raise InputError(f"{what}: there is no {dotted!r:.60}. The records have {keys_seen(root)}.")


def _at(root: KeyTree, start: Path, dotted: str) -> KeyTree:
    """Follow a tool's path, which the sample need not show."""
    path = (*start, *dotted.split("."))
    return root.at(".".join(path)) or KeyTree([], 0, path, len(path))


def tool_fields(root: KeyTree, anchor: Path, layout: Layout) -> dict[str, list[KeyTree]]:
    """Find a tool's fields. Those of an image may lie in any record around the anchor."""
    objects = (*anchor, *filter(None, layout.objects.split(".")))
    around = [anchor[:length] for length in range(len(anchor), -1, -1)]
    found = {}
    for field, paths in parse_fields(layout.fields).items():
        if field not in OF_IMAGES:
            found[field] = [_at(root, objects, path) for path in paths]
        elif there := [each for start in around if (each := _at(root, start, paths[0])).values]:
            found[field] = there[:1]
    return found


def describe(
    root: KeyTree,
    name: str,
    layout: Layout,
    fields: Mapping[str, list[KeyTree]],
    needs_image: bool,
) -> Description:
    """Complete the fields that are known, which include the box, by the keys' usual names."""
    box = box_parts(fields["box"])
    paths = {
        field: trees[0].path
        for field, trees in fields.items()
        if field != "box"
        and (trees[0].values or field not in ("class", "class_id", "score") or not box[0].values)
    }
    context = BoxContext(root, box)
    paths |= {
        field: tree.path
        for field, tree in _usual_fields(context, paths, layout, needs_image).items()
    }
    lists_boxes = box[0].own_lists > holds_points(box[0]) or box[0].is_empty_list
    own_keys: list[str] = []
    if not layout.adapt and not lists_boxes and (owner := _owner(root, context)):
        paths["attributes"] = owner.path
        used = (
            path[len(owner.path) :]
            for path in [box[0].path, *paths.values(), *(part.path for part in box)]
            if path[: len(owner.path)] == owner.path
        )
        own_keys = [key for path in used if path for key in path[0].split("|")]
        if not set(owner.stated_keys).difference(own_keys):
            del paths["attributes"]
    if not layout.adapt and context.depth and paths.get("image", (EVERY_KEY,))[-1] != EVERY_KEY:
        paths["image_attributes"] = paths["image"][:-1]
    return Description(name, layout, [part.path for part in box], paths, lists_boxes, own_keys)


def _owner(root: KeyTree, context: BoxContext) -> KeyTree | None:
    """Find the object that holds one box, whose other keys are attributes."""
    path = context.box[0].path
    around = (root.at(".".join(path[:length])) if length else root for length in range(len(path)))
    return next(
        (each for each in around if each and each.lists == context.depth and each.stated_keys), None
    )


def box_parts(box: list[KeyTree]) -> list[KeyTree]:
    """Give a box's own numbers in place of an object that has them under their usual names."""
    return (len(box) == 1 and named_numbers(box[0])) or box


def stated_trees(root: KeyTree, stated: Fields, what: str) -> dict[str, list[KeyTree]]:
    return {field: [locate(root, path, what) for path in paths] for field, paths in stated.items()}
