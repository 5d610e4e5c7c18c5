"""Tell classes that are named "7", as dice, digits and speed signs are, from class number 7.

Readers give every class that is written as a whole number as that number, and say in
`Origin.class_numbers` what their format means by it. The question arises only where the given list
of names, or the other side, has numerals for names.
"""

import itertools
from collections.abc import Mapping
from typing import NamedTuple

from detmap.data import Annotations, Id
from detmap.data.options import Options
from detmap.io.ids import Link, canonical_ids, has_indices
from detmap.io.joining.overlaps import CLEAR_MAJORITY, overlapping_labels
from detmap.io.names import INDEX, as_index
from detmap.utils import InputWarning

Names = Mapping[Id, str]


class _Reading(NamedTuple):
    names: list[str | None]  # of each class; None where the list has none for it
    are_numerals: bool = False  # the numbers are themselves the names

    @property
    def named(self) -> int:
        return len(self.names) - self.names.count(None)


def settle_numerals(
    sides: tuple[Annotations, Annotations],
    given: tuple[Names | None, Names | None],
    images: Link,
    options: Options,
) -> tuple[Annotations, Annotations]:
    """The ground truth and the detections, with names where their numbers are names."""
    gt, dt = sides
    own = [names or _own_names(side) for side, names in zip(sides, given, strict=True)]
    readings = _readings(gt, own[0] or own[1]), _readings(dt, own[1] or own[0])
    choices = list(itertools.product(*readings))
    best = choices[0]
    if len(choices) > 1:
        pairs = overlapping_labels(gt, dt, images, options).tolist()
        votes = [
            sum(labels.names[near] == predicted.names[row] is not None for row, near in pairs)
            for labels, predicted in choices
        ]
        best = choices[votes.index(max(votes))]
        rivals = [
            count
            for count, choice in zip(votes, choices, strict=True)
            if _pairing(*choice) != _pairing(*best)
        ]
        if rivals and max(votes) <= CLEAR_MAJORITY * max(rivals):
            doubtful = 1 if len(readings[1]) > 1 else 0
            dt = dt._replace(notes=(*dt.notes, _ambiguity(sides[doubtful], best[doubtful])))
    # Beside names, numbers that were read by the other side's list must take that list's names.
    has_numerals = any(reading.are_numerals for reading in best)
    gt, dt = (
        _named(side, reading) if reading.are_numerals or (has_numerals and not names) else side
        for side, reading, names in zip((gt, dt), best, own, strict=True)
    )
    return gt, dt


def _own_names(side: Annotations) -> Names:
    return dict(zip(canonical_ids(side.classes.ids), side.classes.names or (), strict=False))


def _readings(side: Annotations, reference: Names) -> list[_Reading]:
    """What a side's classes may be called. With two readings, the first is the likelier."""
    if side.classes.names or not has_indices(side):
        return [_Reading([*side.classes.display_names()])]
    numbers = canonical_ids(side.classes.ids)
    spellings = {as_index(name): name for name in reference.values() if INDEX.fullmatch(name)}
    as_numbers = _Reading([reference.get(each) for each in numbers])
    as_names = _Reading([spellings.get(int(each)) for each in numbers], are_numerals=True)
    kind = side.origin.class_numbers
    if kind not in ("name", "any") or not as_names.named:
        return [as_numbers]
    if as_names.names == as_numbers.names or (
        kind == "name" and as_names.named >= as_numbers.named
    ):
        return [as_names]
    complete = [each for each in (as_numbers, as_names) if each.named == len(numbers)]
    if len(complete) == 1:
        return complete
    return sorted([as_numbers, as_names], key=lambda each: -each.named)


def _pairing(labels: _Reading, predicted: _Reading) -> list[int | None]:
    label_of = {name: label for label, name in enumerate(labels.names) if name is not None}
    return [None if name is None else label_of.get(name) for name in predicted.names]


def _named(side: Annotations, reading: _Reading) -> Annotations:
    names = [name or str(each) for name, each in zip(reading.names, side.classes.ids, strict=True)]
    return side._replace(classes=side.classes._replace(names=names))


def _ambiguity(side: Annotations, reading: _Reading) -> InputWarning:
    chosen, other = ("names", "numbers") if reading.are_numerals else ("numbers", "names")
    message = (
        f"{side.origin.source}: some classes are named by numerals, so its own may be the classes' "
        f"{other}. They were read as their {chosen}, and the boxes do not show which is right. In "
        "a table, call the column class_name or class_id."
    )
    return InputWarning("class-numerals-ambiguous", message)
