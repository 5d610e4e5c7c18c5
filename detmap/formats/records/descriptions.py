"""Find where records keep their values: as stated, by a tool's layout, or by the keys' names."""

import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from detmap.data.ids import image_name
from detmap.formats import most
from detmap.formats.fields import NAMED_BOXES, Fields, parse_fields
from detmap.formats.records.layouts import Layout
from detmap.parsing.json_records import EVERY_KEY, KeyTree, Path, Sampling, pick
from detmap.parsing.table_columns import FLAG_ROLES, SPELLINGS, find_roles, plain
from detmap.utils import InputError, first_few

OF_IMAGES = ("image", "width", "height", "video", "versions", "image_attributes")  # fields
MOST_KEYS_SHOWN, RECORDS_COMPARED = 16, 50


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
BOX_WORD = re.compile(r"(b|bounding|bnd)?box(es)?(2d|xyxy|yxyx|cxcywh|xywh)?|xyxy|rect(angle)?s?")
ROTATED_WORDS = ("obb", "rbox", "poly", "rbbox", "rotatedbox", "rotatedbbox", "corners", "quad")
WORDS = {
    "image": [*SPELLINGS["file"], *SPELLINGS["image_id"]],
    "class": [*SPELLINGS["class"], "displayname", "phrase"],
    "class_id": SPELLINGS["class_id"],
    "score": SPELLINGS["score"],
    "mask": ["mask", "segmentation", "segment", "rle", "polygon", *ROTATED_WORDS],
    **{role: SPELLINGS[role] for role in FLAG_ROLES},
    "track": ["trackid", "trackerid"],
    "video": SPELLINGS["video"],
    "width": [*SPELLINGS["image_width"], "width"],
    "height": [*SPELLINGS["image_height"], "height"],
}


def _key(tree: KeyTree) -> str:
    return tree.path[-1] if tree.path else ""


@functools.lru_cache(maxsize=1024)
def _spellings(key: str) -> list[str]:
    """Give a key as written, without a prefix such as `pred_`, and each in the singular."""
    stems = plain(key), PREFIX.sub("", plain(key))
    endings = (("", ""), ("s$", ""), ("es$", ""), ("ies$", "y"))
    return [re.sub(ending, new, stem) for stem in stems for ending, new in endings]


def _rank(key: str, field: str) -> int | None:
    """Give the place of a key among a field's usual names, or None if it is not one of them."""
    return next(
        (WORDS[field].index(each) for each in _spellings(key) if each in WORDS[field]), None
    )


def field_keys(record: Mapping[str, Any], field: str) -> Iterator[str]:
    """Give the keys of an object that are a field's usual names, the best first."""
    ranks = {key: rank for key in record if (rank := _rank(key, field)) is not None}
    return iter(sorted(ranks, key=ranks.__getitem__))


def is_usual(tree: KeyTree) -> bool:
    """Tell whether a key is the usual name of something other than a box."""
    return any(
        _rank(_key(tree), field) is not None for field in WORDS if field not in ("width", "height")
    )


def has_box_name(tree: KeyTree) -> bool:
    return any(map(BOX_WORD.fullmatch, _spellings(_key(tree))))


# ---- What the sampled values are -----------------------------------------------------------------


def are_numbers(values: Sequence[Any]) -> bool:
    return bool(values) and all(type(each) in (int, float) for each in values)


def are_labels(values: Sequence[Any]) -> bool:
    """Tell whether values may be classes or images: texts, or whole numbers."""
    return all(isinstance(each, str) or each % 1 == 0 for each in values)


def are_pictures(values: Sequence[Any]) -> bool:
    are_texts = bool(values) and all(isinstance(each, str) for each in values)
    return are_texts and all(image_name(each) != each.replace("\\", "/") for each in values)


def depth(tree: KeyTree) -> int:
    """Count the lists between a record and one of the single values here."""
    return tree.lists + any(isinstance(each, list) for each in tree.values)


def holds_points(tree: KeyTree) -> bool:
    are_named = bool(tree.stated_keys) and set(tree.stated_keys) <= {"x", "y"}
    return tree.own_lists > 0 and (tree.row_length == 2 or are_named)


def named_numbers(tree: KeyTree) -> list[KeyTree]:
    """Give the numbers of a box, with any angle, if the objects here have their usual names."""
    roles = find_roles(keys := tree.keys)
    named = next((each for each, _ in NAMED_BOXES if roles.keys() >= set(each)), [])
    parts = [tree.child(keys[roles[role]]) for role in [*named, "angle"] if role in roles]
    is_turned = len(named) == 4 and len(parts) == 5 and any(parts[-1].singles if parts[-1] else ())
    return [*filter(None, parts[: len(named) + is_turned])]


def named_boxes(root: KeyTree) -> list[list[KeyTree]]:
    """Find the boxes that have usual names. Rotated ones count where there are no others."""
    upright, rotated = [], []
    for tree in root.walk():
        lengths = (len(each) if isinstance(each, list) else 0 for each in tree.values)
        is_shape = most(length in (4, 5, 8) for length in lengths) or holds_points(tree)
        if (parts := named_numbers(tree)) and parts[0].singles:
            upright.append(parts)
        elif is_shape and has_box_name(tree):
            upright.append([tree])
        elif is_shape and not set(_spellings(_key(tree))).isdisjoint(ROTATED_WORDS):
            rotated.append([tree])
    return upright or rotated


def keys_seen(root: KeyTree) -> str:
    """Say which keys the records have, as the paths that lead to their values."""
    ends = [str(tree) for tree in root.walk() if tree.path and not tree.keys]
    if root.keys == [EVERY_KEY]:
        examples = first_few(root.stated_keys, 2)
        return f"the keys {first_few(ends, MOST_KEYS_SHOWN)}, where * is {examples}"
    if ends := ends + [key for key in root.stated_keys if key not in root.keys]:
        return f"the keys {first_few(ends, MOST_KEYS_SHOWN)}"
    return f"no keys, and values such as {next(iter(root.values), [])!r:.60}"


# ---- Fields around a box -------------------------------------------------------------------------


class BoxContext:
    """The values of some records that may belong to one box."""

    def __init__(self, root: KeyTree, box: list[KeyTree], trees: Iterable[KeyTree] = ()) -> None:
        """Gather them from `trees`, or by default from all the keys."""
        self._root, self.box, first = root, box, box[0]
        self.depth = depth(first) if len(box) > 1 else first.lists - holds_points(first)
        taken = [part.path for part in box]
        others = (
            tree
            for tree in trees or root.walk()
            if tree.path and not any(tree.path[: len(path)] == path for path in taken)
        )
        self.others = sorted(others, key=lambda tree: -self._shared_steps(tree))
        self._single_valued = [
            tree
            for tree in self.others
            if tree.singles and _key(tree) != EVERY_KEY and self._runs_alongside(tree)
        ]

    def _runs_alongside(self, tree: KeyTree) -> bool:
        """Tell whether a value's lists are the box's own, or as long, unlike one of all classes."""
        if not (levels := min(depth(tree), self.depth) - self._root.lists):
            return True
        records = self._root.values
        both = zip(pick(records, tree.path), pick(records, self.box[0].path), strict=True)
        pairs = [*itertools.islice((pair for pair in both if pair[1]), RECORDS_COMPARED)]
        shared = self._lists_at(tree.path[: self._shared_steps(tree)])
        is_in_other_list = tree.lists - tree.own_lists > shared
        return not is_in_other_list and (
            not pairs or most(_are_as_long(*pair, levels) for pair in pairs)
        )

    def _lists_at(self, path: Path) -> int:
        return next((tree.lists for tree in self._root.walk() if tree.path == path), self.depth)

    def _shared_steps(self, tree: KeyTree) -> int:
        pairs = zip(tree.path[:-1], self.box[0].path, strict=False)
        return next((at for at, (own, box) in enumerate(pairs) if own != box), len(tree.path) - 1)

    def of_objects(self) -> list[KeyTree]:
        """Give the single values of which there is one per box, the nearest first."""
        return [tree for tree in self._single_valued if depth(tree) == self.depth]

    def of_images(self) -> list[KeyTree]:
        """Give the single values of which a box has one, though it may share it with others."""
        return [tree for tree in self._single_valued if depth(tree) <= self.depth]

    def data_keys(self) -> list[KeyTree]:
        """Give the places on the way to the box where the keys are data, with pictures first."""

        def has_pictures(tree: KeyTree) -> bool:
            owner = next(each for each in self._root.walk() if each.path == tree.path[:-1])
            return are_pictures(owner.stated_keys)

        path = self.box[0].path
        on_way = [
            each
            for each in (*self.others, *self.box)
            if _key(each) == EVERY_KEY and path[: len(each.path)] == each.path
        ]
        return sorted(on_way, key=has_pictures, reverse=True)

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
        ranks = {tree: rank for tree in among if (rank := _rank(_key(tree), field)) is not None}
        if field == "class":  # a name says more than a number
            return sorted(ranks, key=lambda tree: (are_numbers(tree.singles), ranks[tree]))
        return sorted(ranks, key=lambda tree: (len(tree.path), ranks[tree]))

    def identifiers(self) -> list[KeyTree]:
        """Give the values outside the objects that differ in every record, as images' ids do."""
        outside = (tree for tree in self.of_images() if depth(tree) < self.depth)
        return [
            tree
            for tree in outside
            if are_labels(values := tree.singles) and len(set(values)) == len(values) > 1
        ]

    def pictures(self) -> list[KeyTree]:
        return [tree for tree in self.of_images() if are_pictures(tree.singles)]


def _are_as_long(first: Any, second: Any, levels: int) -> bool:
    if not (levels and isinstance(first, list) and isinstance(second, list)):
        return True
    pairs = zip(first, second, strict=False)
    return len(first) == len(second) and all(_are_as_long(*pair, levels - 1) for pair in pairs)


def usual_image(context: BoxContext, is_needed: bool) -> KeyTree | None:
    """Find the image by its key. Where a file's name cannot stand in, its values may tell."""
    named, pictures = context.named("image"), context.pictures() if is_needed else []
    if not is_needed:  # such as "frame": 0 in every file
        named = [tree for tree in named if len(tree.singles) == 1 or len(set(tree.singles)) > 1]
    files = [tree for tree in named if tree in pictures] or pictures * (len(pictures) == 1)
    return next(iter(files + named + context.data_keys()), None)


def _usual_fields(
    context: BoxContext, known: Mapping[str, Path], layout: Layout, needs_image: bool
) -> dict[str, KeyTree]:
    """Find by their usual names the fields that are not known."""
    found = {field: next(iter(context.named(field)), None) for field in WORDS}
    found["image"] = image = usual_image(context, needs_image)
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
            return KeyTree([], Sampling(), steps, tree.lists)
    raise InputError(f"{what}: there is no {dotted!r:.60}. The records have {keys_seen(root)}.")


def _at(root: KeyTree, start: Path, dotted: str) -> KeyTree:
    """Follow a tool's path, which the sample need not show."""
    path = (*start, *dotted.split("."))
    return root.at(".".join(path)) or KeyTree([], Sampling(), path, len(path))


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
