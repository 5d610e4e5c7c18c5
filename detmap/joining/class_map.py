"""`--class-map`: merge, rename and drop classes."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import numpy as np

from detmap.challenges import challenge_of
from detmap.data import Classes, Dataset, Id, Table
from detmap.data.ids import canonical_ids, folded_name, sort_order
from detmap.formats.names import (
    normalized_name,
    read_class_map,
)
from detmap.native import Indices
from detmap.protocols import Protocol
from detmap.run import option
from detmap.utils import InputWarning, did_you_mean, first_few

DROPPED = -1
FREQUENCIES = "fcr"  # LVIS's letters, commonest first. A merged class has its commonest member's.


class MappedClasses(NamedTuple):
    classes: Classes
    label_of: Indices  # the new label of each old one, or DROPPED
    notes: tuple[InputWarning, ...]


def map_dataset(dataset: Dataset, given: Any, protocol: Protocol) -> Dataset:
    """Apply a class map to both sides. Rows keep their order and their positions."""
    is_labelled = np.bincount(dataset.objects.label, minlength=len(dataset.classes.ids)) > 0
    if dataset.classes.listed is not None:
        is_labelled |= dataset.classes.listed
    classes, label_of, notes = _map_classes(
        dataset.classes, given, set(np.flatnonzero(is_labelled).tolist())
    )
    notes += _lost_to_challenge(dataset.classes, classes, protocol)
    images = np.arange(len(dataset.images.ids), dtype=np.int32)
    mapped = dataset.renumber(images, label_of, classes=classes, notes=dataset.notes + notes)
    return replace(mapped, objects=_without_copies(mapped.objects))


def _lost_to_challenge(
    before: Classes, after: Classes, protocol: Protocol
) -> tuple[InputWarning, ...]:
    """Warn of a class that a challenge knows by its name, and that the map has renamed."""
    old, new = (
        challenge_of(protocol).scored_classes(each.display_names()) for each in (before, after)
    )
    if not (lost := sorted(old - new)):
        return ()
    message = (
        f"{option('class_map')} leaves no class called {' or '.join(lost)}. {protocol.name} "
        "scores only its own classes, by their names, so the mAP is the mean of the rest. Keep "
        f"the names, and to score fewer classes give {option('only_classes')}."
    )
    return (InputWarning("class-not-scored", message),)


def _without_copies(objects: Table) -> Table:
    """Drop the copies that a hierarchy made, where a class is now merged with its parent."""
    positions = objects.positions()
    if not (positions[1:] == positions[:-1]).any():
        return objects
    pairs = np.column_stack([positions, objects.label])
    return objects.take(np.sort(np.unique(pairs, axis=0, return_index=True)[1]))


def mapped_names(classes: Classes, given: Any) -> list[str | None]:
    """Give what each class is called under a class map, or None if it is dropped."""
    mapped = _map_classes(classes, given, ())
    names = mapped.classes.display_names()
    return [None if label == DROPPED else names[label] for label in mapped.label_of.tolist()]


def mentions(given: Any, classes: Classes) -> bool:
    """Tell whether a class map has an entry for any of these classes."""
    index = _ClassIndex(classes)
    return any(index.find(old) for old in read_class_map(given))


class _ClassIndex:
    """Finds classes by name, or else by id, a slightly different spelling or a pattern."""

    def __init__(self, classes: Classes) -> None:
        ids = [str(each) for each in classes.ids]
        self.names = [normalized_name(name) for name in classes.names or ids]
        self.by_name, self.by_id, self._by_folded_name = (
            _labels_by(keys) for keys in (self.names, ids, [*map(folded_name, self.names)])
        )

    def find(self, key: str) -> list[int]:
        loosely = self._by_folded_name.get(folded_name(key), [])
        return self.by_name.get(key) or self.by_id.get(key) or loosely or self._fitting(key)

    def is_pattern(self, key: str) -> bool:
        return key not in self.by_name and not set("*?[").isdisjoint(key)

    def _fitting(self, key: str) -> list[int]:
        names = enumerate(self.names if self.is_pattern(key) else ())
        return [label for label, name in names if fnmatchcase(name.casefold(), key.casefold())]


def _labels_by(keys: list[str]) -> dict[str, list[int]]:
    labels: dict[str, list[int]] = {}
    for label, key in enumerate(keys):
        labels.setdefault(key, []).append(label)
    return labels


def _map_classes(classes: Classes, given: Any, labelled: Collection[int]) -> MappedClasses:
    """Apply a class map. All entries apply at once, so two classes may swap their names.

    `labelled` are the ground truth's classes.
    """
    class_map, index = read_class_map(given), _ClassIndex(classes)
    new_names: dict[int, str | None] = {}
    class_map = {
        old: index.names[index.by_id[new][0]]
        if new not in index.by_name and new in index.by_id
        else new
        for old, new in class_map.items()
    }
    patterns = [old for old in class_map if index.is_pattern(old)]
    for old in reversed(patterns):  # the first that fits wins, and none moves the map's own targets
        fitting = (
            label for label in index.find(old) if index.names[label] not in class_map.values()
        )
        new_names |= dict.fromkeys(fitting, class_map[old])
    for old in sorted(class_map, key=lambda old: old in index.by_name):  # an exact name wins
        if old not in patterns:
            new_names |= dict.fromkeys(index.find(old), class_map[old])
    targets = set(new_names.values())
    groups: dict[str | int, list[int]] = {}  # by new name, or by label if the map leaves it alone
    for label, name in enumerate(index.names):
        if (key := new_names.get(label, name if name in targets else label)) is not None:
            groups.setdefault(key, []).append(label)

    merged = _merged(classes, index.names, groups)
    order = np.arange(len(groups)) if merged.names else sort_order(canonical_ids(merged.ids))
    label_of, members = np.full(len(classes.ids), DROPPED, np.int32), [*groups.values()]
    for label, group in enumerate(order.tolist()):
        label_of[members[group]] = label
    unmatched = [old for old in class_map if not index.find(old)]
    unlabelled = [
        key
        for key, group in groups.items()
        if isinstance(key, str) and labelled and not any(label in labelled for label in group)
    ]
    return MappedClasses(
        merged.take(order), label_of, _warnings(unmatched, unlabelled, index.names)
    )


def _merged(classes: Classes, names: list[str], groups: Mapping[str | int, list[int]]) -> Classes:
    """Give a class for each group.

    It has the id of the member with its name, or else of the first.
    """
    is_listed = np.ones(len(names), bool) if classes.listed is None else classes.listed
    ids: list[Id] = []
    for key, group in groups.items():
        first = min(group, key=lambda label: (not is_listed[label], names[label] != key))
        has_own_id = isinstance(key, int) or str(classes.ids[first]) != names[first]
        ids.append(
            classes.ids[first] if has_own_id or names[first] == key else canonical_ids([key])[0]
        )
    new_names = [key if isinstance(key, str) else (classes.names or names)[key] for key in groups]
    frequencies = classes.frequencies and [
        next(
            (each for each in FREQUENCIES if each in {classes.frequencies[at] for at in group}), ""
        )
        for group in groups.values()
    ]
    listed = np.array([is_listed[group].any() for group in groups.values()], bool)
    are_numbers = classes.names is None and all(isinstance(each, int) for each in ids)
    return Classes(
        ids,
        None if are_numbers else new_names,
        None if classes.listed is None else listed,
        frequencies,
    )


def _warnings(
    unmatched: list[str], unlabelled: list[str], names: list[str]
) -> tuple[InputWarning, ...]:
    notes = []
    if unmatched:
        hint = did_you_mean(unmatched[0], names) or f" The classes are {first_few(names, 8)}."
        message = (
            f"{option('class_map')} names {first_few(unmatched)}, which no class is called.{hint}"
        )
        notes.append(InputWarning("class-map-unmatched", message))
    if unlabelled:
        message = (
            f"{option('class_map')} turns detections into {first_few(unlabelled)}, which the "
            "ground truth does not have. Check the spelling, or drop them with null."
        )
        notes.append(InputWarning("class-map-unlabelled", message))
    return tuple(notes)
