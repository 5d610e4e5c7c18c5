"""Propose the options that would read a refused source, and try them against the other side."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from detmap.data import Annotations, Classes, in_box_format
from detmap.data.coordinates import FAR_EDGES, in_stated_units
from detmap.formats import NO_CLASS, records
from detmap.formats.fields import Fields, are_in_order, fields_text, in_fractions, stated_fields
from detmap.formats.records.descriptions import (
    BoxContext,
    are_labels,
    are_numbers,
    holds_points,
    is_usual,
    named_boxes,
)
from detmap.formats.records.files import load_records
from detmap.formats.records.responses import find_answers
from detmap.keywords import BoxLayout, choices_of
from detmap.options import Options, Side
from detmap.parsing.json_records import KeyTree
from detmap.run import option
from detmap.utils import InputError

# Gives the mAP of one side against the other, under these options.
Scorer: TypeAlias = Callable[[Annotations, Options], float]
Guesses: TypeAlias = dict[str, list[list[str]]]  # for each field, its likeliest paths in order

MOST_BOXES, MOST_GUESSES = 6, 3  # that are tried
CHANCE_AP, CLEAR_AP = 0.01, 0.1  # below the first, nothing fits; above the second, the search ends


class _Trial(NamedTuple):
    figure: float
    fields: Fields
    layout: BoxLayout = "xyxy"
    units: str | None = None  # None where the numbers show it


def propose(source: Any, side: Side, options: Options, scorer: Scorer | None) -> str:
    """Say which options would read a source. With a scorer, they are those that fit best."""
    candidates: list[Guesses] = []
    with contextlib.suppress(InputError):
        candidates = [*_candidates(source, side, options)][:MOST_BOXES]
    search, best = _Search(source, side, options, scorer), _Trial(0, {})
    scores = candidates[0].get("score") if candidates else None
    if side == "gt":
        candidates = [guesses | {"score": []} for guesses in candidates]
    for guesses in candidates if scorer else ():
        best = max(best, search.best_for(guesses), key=lambda trial: trial.figure)
        if best.figure >= CLEAR_AP:
            break
    if best.figure >= CHANCE_AP:
        return search.verdict(best)
    readable = (fields for fields in map(_first, candidates) if search.read(fields) is not None)
    if (fields := next(readable, None)) is None:
        example = "image=PATH,class=PATH,box=PATH" + ",score=PATH" * (side == "dt")
        return f"Say where its values lie with {option(f'{side}_fields', example)}."
    proposal = f"It may be read with {option(f'{side}_fields', fields_text(fields))}"
    if side == "gt" and scorer is None and scores:
        scored = option("dt_fields", fields_text(fields | {"score": scores[0]}))
        proposal += f", or as detections with {scored}"
    return (
        f"{proposal}. If need be, say what the numbers of a box are with "
        f"{option(f'{side}_boxes')} and {option(f'{side}_units')}."
    )


def _first(guesses: Guesses) -> Fields:
    return {field: paths[0] for field, paths in guesses.items() if paths}


# ---- Guesses from the keys and the values --------------------------------------------------------


def _candidates(source: Any, side: Side, options: Options) -> Iterator[Guesses]:
    """Guess the fields around each thing that may be the box. What the caller stated stays."""
    stated = stated_fields(options, side)
    loaded = load_records(source, side)
    root = loaded.survey()
    needs_image = loaded.needs_image
    keyed = [*root.walk()]
    rows = [tree for tree in keyed if tree.row_length > 4 or (tree.row_length and not tree.singles)]
    in_rows = (row.child(str(at)) for row in rows for at in range(row.row_length))
    trees = [*keyed, *filter(None, in_rows)]
    for answers in find_answers(root)[:1] if side == "dt" and not named_boxes(root) else ():
        images = _guesses(BoxContext(root, [answers]), True)["image"]
        yield {"image": images, "answer": [[str(answers)]]}
    for box in _boxes(root, trees):
        row = box[0].path[:-1]
        places = [tree for tree in trees if tree.path[:-1] == row and tree not in keyed]
        guesses = _guesses(BoxContext(root, box, [*places, *keyed]), needs_image)
        yield guesses | {field: [paths] for field, paths in stated.items() if field != "box"}


def _boxes(root: KeyTree, trees: list[KeyTree]) -> Iterator[list[KeyTree]]:
    """Find what may be a box: by its name, as a list, or as four numbers in a row."""
    named = [box for box in named_boxes(root) if box[0].row_length != 5]
    yield from named
    taken = {part.path for box in named for part in box}
    others = [tree for tree in trees if tree.path not in taken and not is_usual(tree)]
    for tree in others:
        is_list = tree.row_length in (4, 8) and are_numbers(tree.singles)
        if tree.path and (is_list or holds_points(tree)):
            yield [tree]
    numbers = [
        tree
        for tree in others
        if tree.path and are_numbers(tree.singles) and not tree.row_length > 4
    ]
    by_owner = itertools.groupby(numbers, lambda tree: tree.path[:-1])
    rows = [[*group] for _, group in by_owner]
    windows = [row[start : start + 4] for row in rows for start in range(len(row) - 3)]
    yield from sorted(windows, key=_unevenness)


def _unevenness(parts: list[KeyTree]) -> float:
    """Measure how unlike four columns are. A score or a class has a smaller range than a box."""
    largest = [max(map(abs, part.singles)) + 1e-9 for part in parts]
    are_whole = {all(each % 1 == 0 for each in part.singles) for part in parts}
    return math.log(max(largest) / min(largest)) + len(are_whole)


def _guesses(context: BoxContext, needs_image: bool) -> Guesses:
    """Rank the values around a box for each field, by their names and then by their kind."""
    own, shared = context.of_objects(), context.of_images()

    def of_kind(trees: list[KeyTree], is_kind: Callable[[list[Any]], bool]) -> list[KeyTree]:
        return [tree for tree in trees if not is_usual(tree) and is_kind(tree.singles)]

    keys = context.data_keys()
    pictures = context.pictures()
    scores = context.named("score") + sorted(
        of_kind(own, lambda values: are_numbers(values) and not are_labels(values)),
        key=lambda tree: max(tree.singles) > 1,
    )
    labels = [tree for tree in of_kind(shared, are_labels) if tree not in pictures]
    labels.sort(key=lambda tree: (tree not in own, are_numbers(tree.singles), _variety(tree)))
    classes = context.named("class") + context.named("class_id") + labels + keys
    images = pictures + context.named("image") if needs_image else []
    if needs_image:
        images += keys + context.identifiers()
        images += sorted(labels, key=lambda tree: (tree in own, -_variety(tree)))
    images, classes = [*dict.fromkeys(images)], [*dict.fromkeys(classes)]
    if images and len(classes) > 1:
        classes = [tree for tree in classes if tree is not images[0]]
    elif classes and len(images) > 1:
        images = [tree for tree in images if tree is not classes[0]]
    if not scores and classes:  # they may be in per cent
        scores = [tree for tree in of_kind(own, are_numbers) if tree is not classes[0]]
    ranked = {"image": images, "class": classes, "score": scores}
    guesses = {
        field: [[path] for path in map(str, trees)][:MOST_GUESSES]
        for field, trees in ranked.items()
    }
    return guesses | {"box": [[*map(str, context.box)]]}


def _variety(tree: KeyTree) -> float:
    """Give the number of distinct values. A constant is seldom a class, and so comes last."""
    count = len(set(tree.singles))
    return count if count > 1 else math.inf if tree.lists else 0


# ---- Trials against the other side ---------------------------------------------------------------


class _Search:
    def __init__(self, source: Any, side: Side, options: Options, scorer: Scorer | None) -> None:
        self._source, self._side, self._options, self._scorer = source, side, options, scorer
        self._sides: dict[str, Annotations | None] = {}

    def best_for(self, guesses: Guesses) -> _Trial:
        """Find the layout and the units with all classes as one, and then each other field."""
        best = _Trial(0, _first(guesses))
        for image in guesses["image"] or [[]]:
            fields = _first(guesses | {"image": [image] if image else []})
            if fields.get("class") == image:
                del fields["class"]
            for trial in self._layouts(fields):
                best = self._better(best, trial, class_agnostic=True)
            if best.figure >= CHANCE_AP:
                break
        for paths in guesses.get("score", [])[1:]:
            best = self._better(best, best._replace(fields=best.fields | {"score": paths}), True)
        with_classes = best._replace(figure=0)
        for paths in guesses.get("class", []):
            trial = best._replace(fields=best.fields | {"class": paths})
            with_classes = self._better(with_classes, trial, class_agnostic=False)
        return with_classes._replace(figure=best.figure)

    def verdict(self, best: _Trial) -> str:
        side = self._side
        stated = {f"{side}_fields": fields_text(best.fields), f"{side}_units": best.units}
        stated[f"{side}_boxes"] = None if "answer" in best.fields else best.layout
        options = [
            option(name, stated[name]) for name in sorted(stated, key=_place) if stated[name]
        ]
        joined = (" " if options[0].startswith("-") else ", ").join(options)
        other = "labels" if side == "dt" else "detections"
        name = self._options.protocol.headline.name
        figure = self._figure(best, bool(self._options.class_agnostic))
        if figure >= best.figure / 4:
            return f"The {other} fit best with {joined}, which gives {name} {figure:.3f}."
        return (
            f"The {other} fit best with {joined}, which gives {name} {best.figure:.3f} with all "
            f"classes as one. The classes do not pair yet: see {option('dt_names')}."
        )

    def _better(self, best: _Trial, trial: _Trial, class_agnostic: bool) -> _Trial:
        figure = self._figure(trial, class_agnostic)
        return trial._replace(figure=figure) if figure > best.figure else best

    def read(self, fields: Fields) -> Annotations | None:
        """Read the source with its numbers as they stand, or give None if that fails."""
        side, text = self._side, fields_text(fields)
        raw = {f"{side}_boxes": "xyxy", f"{side}_units": "pixels"} if "box" in fields else {}
        options = self._options._replace(
            **{f"{side}_fields": text, f"{side}_format": "json"}, **raw
        )
        if text not in self._sides:
            self._sides = {text: None}  # only one is kept, since each is as large as the source
            with contextlib.suppress(InputError):
                self._sides[text] = records.read(self._source, side, options)
        return self._sides[text]

    def _layouts(self, fields: Fields) -> Iterator[_Trial]:
        """List the layouts and units that the numbers allow."""
        if (found := self.read(fields)) is None:
            return
        if "box" not in fields:
            yield _Trial(0, fields)
            return
        boxes, stated = found.table.boxes, self._options.boxes(self._side)
        reach = np.nanmax(boxes, initial=0)
        others = [
            name for name, edge in FAR_EDGES.items() if edge > 1 and edge / 10 < reach <= edge
        ]
        given = self._options.units(self._side)
        for units in [given] if given else [None, *others]:
            for layout in [stated] if stated else choices_of(BoxLayout):
                corners, box_format = in_box_format(boxes, layout)  # type: ignore[arg-type]
                if box_format != "xyxy" or are_in_order(corners):
                    yield _Trial(0, fields, layout, units)  # type: ignore[arg-type]

    def _figure(self, trial: _Trial, class_agnostic: bool) -> float:
        if (found := self.read(trial.fields)) is None or self._scorer is None:
            return 0
        options = self._options._replace(class_agnostic=class_agnostic)
        if class_agnostic:  # also where the join would leave out unknown classes
            table = replace(found.table, label=np.zeros_like(found.table.label))
            found = found._replace(table=table, classes=Classes([NO_CLASS], [NO_CLASS]))
        try:
            if "box" in trial.fields:
                boxes, box_format = in_box_format(found.table.boxes, trial.layout)
                found = found._replace(
                    table=replace(found.table, boxes=boxes, box_format=box_format)
                )
                units = trial.units or ("fractions" if in_fractions(boxes) else "pixels")
                found = in_stated_units(found, units, "")
            return float(np.nan_to_num(self._scorer(found, options)))
        except InputError:
            return 0


def _place(keyword: str) -> int:
    return ["fields", "boxes", "units"].index(keyword.partition("_")[2])
