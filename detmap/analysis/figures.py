"""Find the figures that a gate names: overall, of a class as `car.AP`, or of a slice."""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple, TypeVar

import numpy as np

from detmap.engine import Scoring, score
from detmap.engine.selection import select
from detmap.utils import InputError

EVERY = "*"
Value = TypeVar("Value")
# The values of one attribute, or for None those of each attribute that the caller slices by.
SliceValues = Callable[[str | None], Mapping[str, Collection[str]]]


class Subject(NamedTuple):
    """One figure that a limit applies to."""

    name: str
    figure: str
    class_name: str | None = None
    slice: tuple[str, str] | None = None  # an attribute and its value


def find_subjects(
    name: str, flag: str, figures: Collection[str], objects: Mapping[str, int], slices: SliceValues
) -> list[Subject]:
    """Expand a limit's name. `objects` counts each class's, and `figures` are the overall ones."""
    if "." not in name or name.lower() in map(str.lower, figures):
        return [Subject(name, name)]
    # Both a class's name and a figure's may hold dots.
    for dot in [at for at, letter in enumerate(name) if letter == "."][::-1]:
        scope, figure = name[:dot], name[dot + 1 :]
        if scope in objects or scope == EVERY:
            names = [scope] if scope in objects else [each for each in objects if objects[each]]
            return [Subject(f"{each}.{figure}", figure, class_name=each) for each in names]
        attribute, is_stated, value = scope.partition("=")
        if found := [
            Subject(f"{key}={each}.{figure}", figure, slice=(key, each))
            for key, values in slices(attribute if is_stated else None).items()
            for each in values
            if (value in (each, EVERY) if is_stated else each == scope)
        ]:
            return found
    raise InputError(
        f"{flag}: no class {name.rpartition('.')[0]!r:.80} was scored, nor such a slice. The first "
        f"classes are: {', '.join(list(objects)[:10])}. A slice is named as in lighting=night.AP."
    )


def figures_of(scoring: Scoring, class_name: str | None = None) -> dict[str, float]:
    """The protocol's figures by name, for all classes or for one alone."""
    summary = scoring.summary
    if class_name is None:
        return {"AP": summary.map, "mAP": summary.map, **summary.by_name()}
    dataset, protocol = scoring.dataset, scoring.protocol
    is_class = np.array(dataset.classes.display_names()) == class_name
    alone = score(select(dataset, protocol, classes=is_class), protocol).summary
    row = summary.class_rows(scoring.counts())[class_name]
    return {**alone.by_name(), "mAP": row["AP"], **row}


def look_up(name: str, figures: Mapping[str, Value], flag: str, hint: str = "") -> Value:
    """Find a figure whatever its case."""
    by_lower_case = {key.lower(): each for key, each in figures.items()}
    if name.lower() not in by_lower_case:
        raise InputError(
            f"{flag}: there is no figure {name!r:.60}; choose from {', '.join(figures)}.{hint}"
        )
    return by_lower_case[name.lower()]
