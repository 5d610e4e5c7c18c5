"""Link classes by name, and give names to indices."""

import itertools
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from detmap.data import Annotations, Id
from detmap.data.ids import (
    UNKNOWN,
    Link,
    canonical_ids,
    folded_name,
    has_indices,
    has_numerals,
    link_ids,
    look_up,
)
from detmap.formats import NO_CLASS
from detmap.formats.names import INDEX, as_index, read_names, with_names
from detmap.joining.evidence import CLEAR_MAJORITY, choose_numbering, overlapping_labels
from detmap.options import Options
from detmap.run import option
from detmap.utils import InputError, InputWarning, first_few


def link_classes(
    gt: Annotations, dt: Annotations, images: Link, options: Options
) -> tuple[Annotations, Annotations, Link]:
    """Name both sides' classes, and link them."""
    remedy = option("names") if options.dt_names is None else option("dt_names")
    gt_names = None if options.names is None else read_names(options.names)
    names = gt_names if options.dt_names is None else read_names(options.dt_names)
    if options.dt_names is not None and has_indices(dt):
        dt = dt._replace(classes=dt.classes._replace(names=None))
    lists = (gt.classes.names, dt.classes.names, (gt_names or {}).values(), (names or {}).values())
    if any(map(has_numerals, lists)):
        given = None if gt.classes.names else gt_names, None if dt.classes.names else names
        gt, dt = settle_numerals((gt, dt), given, images, options)
    if gt_names is not None and _accepts_names(gt, gt_names):
        gt = with_names(gt, gt_names, option("names"))
    if names is not None and not _accepts_names(dt, names):
        names = None
    if [NO_CLASS] not in (gt.classes.ids, dt.classes.ids) and _may_be_ultralytics(
        gt, dt, images, options, names
    ):

        def link_as(ids: list[Id]) -> Link:
            if names is None or not gt.classes.names:
                return link_ids(gt.classes.ids, ids)
            return _link_names(gt, dt, [names.get(each, "") for each in ids])

        dt = choose_numbering(gt, dt, images, link_as, names, options)
    if names is not None:
        dt = with_names(dt, names, remedy)
    if [NO_CLASS] in (gt.classes.ids, dt.classes.ids):
        gt, dt = _with_one_class(gt, dt, options), _with_one_class(dt, gt, options)
        return gt, dt, link_ids(gt.classes.ids, dt.classes.ids)
    if gt.class_aliases and dt.class_aliases and gt.classes.names and dt.classes.names:
        dt = _with_aliases(dt, set(gt.classes.names))
    try:
        return gt, dt, _link(gt, dt, options)
    except _NeedsNamesError:
        if not options.class_agnostic or options.only_classes is not None:
            raise
    return gt, dt, Link(np.full(len(dt.classes.ids), UNKNOWN, np.int32), by_name=True)


class _NeedsNamesError(InputError):
    """One side has class numbers and the other names, and nothing pairs them."""


def _with_aliases(dt: Annotations, known: set[str]) -> Annotations:
    """Give the classes that the ground truth knows by another release's names those names."""
    names = [
        alias
        if name not in known and (alias := dt.class_aliases.get(name, name)) in known
        else name
        for name in dt.classes.names or ()
    ]
    return dt._replace(classes=dt.classes._replace(names=names))


def _with_one_class(side: Annotations, other: Annotations, options: Options) -> Annotations:
    """Give a side that states no classes the other's, if that has rows of only one."""
    if side.classes.ids != [NO_CLASS] or not len(other.table):
        return side
    labels = np.unique(other.table.label)
    if len(labels) > 1 and len(side.table) and not options.class_agnostic:
        names = first_few(other.classes.take(labels).display_names())
        keyword = "gt_fields" if side.table.scores is None else "dt_fields"
        raise InputError(
            f"{side.origin.source} states no classes, and {other.origin.source} has {names}. Give "
            "its rows a class, in a table as a `label` column, or name its key with "
            f"{option(keyword, 'class=KEY')}, or give {option('class_agnostic', True)}."
        )
    table = replace(side.table, label=np.full(len(side.table), labels[0], np.int32))
    return side._replace(classes=other.classes._replace(listed=None), table=table)


def _accepts_names(side: Annotations, names: Mapping[Id, str]) -> bool:
    if has_indices(side):
        return side.classes.names is None
    return not _has_own_ids(side) and any(each in names for each in side.classes.ids)


def _has_own_ids(side: Annotations) -> bool:
    return side.classes.names not in (None, side.classes.ids)


def _may_be_ultralytics(
    gt: Annotations,
    dt: Annotations,
    images: Link,
    options: Options,
    names: Mapping[Id, str] | None,
) -> bool:
    """Tell whether COCO results have class ids that cannot be from the ground truth's file."""
    if dt.origin.class_numbers != "category_id" or options.dt_format == "coco" or dt.classes.names:
        return False
    if not len(dt.table) or not has_indices(dt):
        return False
    if names is not None:
        return 0 in names
    return has_indices(gt) and (images.by_name or not gt.origin.has_ids)


def _link(gt: Annotations, dt: Annotations, options: Options) -> Link:
    known, wanted = gt.classes, dt.classes
    by_id = link_ids(known.ids, wanted.ids)
    if not known.ids or not wanted.ids:
        return by_id
    if wanted.names and not known.names and gt.origin.is_per_image and not has_indices(gt):
        known = known._replace(names=[*map(str, known.ids)])  # arrays whose labels are names
        gt = gt._replace(classes=known)
    if known.names and wanted.names:
        by_name = _link_names(gt, dt, wanted.names)
        if not by_name.linked and by_id.is_complete and not _is_mapped(gt, dt, options):
            message = (
                f"{gt.origin.source} and {dt.origin.source} have no class name in common, "
                "so their classes were joined by id."
            )
            return by_id.with_warning("classes-joined-by-id", message)
        return by_name
    if known.names:
        by_name = _link_names(gt, dt, [str(each) for each in wanted.ids])
        if not has_indices(dt):
            return by_id if by_id.linked >= by_name.linked else by_name
        if not dt.origin.has_ids and by_name.is_complete and _are_own_indices(known.names):
            return by_name
    if not by_id.linked and _is_mapped(gt, dt, options):
        return by_id
    if has_indices(gt) != has_indices(dt) and not by_id.linked:
        raise _needs_names(
            *((gt, dt, option("names")) if has_indices(gt) else (dt, gt, option("dt_names")))
        )
    if gt.origin.class_numbers == "category_id" and known.names and not dt.origin.has_ids:
        return _indices_as_ids(gt, dt, by_id)
    for named, numbered, remedy in ((gt, dt, option("dt_names")), (dt, gt, option("names"))):
        if _may_be_counted_otherwise(named, numbered):
            numerals, numbers = (first_few(sorted(each.classes.ids)) for each in (named, numbered))
            message = (
                f"{named.origin.source} names its classes {numerals}, and {numbered.origin.source} "
                f"has the class numbers {numbers}. Equal numbers were taken for one class. If "
                f"those are indices, name them with {remedy}."
            )
            return by_id.with_warning("class-numbers-read-as-names", message)
    return by_id


def _is_mapped(gt: Annotations, dt: Annotations, options: Options) -> bool:
    """Tell whether a class map names a class of either side.

    It is applied after the join, and may pair classes that have nothing in common.
    """
    if options.class_map is None:
        return False
    from detmap.joining.class_map import mentions

    return any(mentions(options.class_map, side.classes) for side in (gt, dt))


def _are_own_indices(names: list[str]) -> bool:
    """Tell whether the names are "0", "1", "2" and so on, in order."""
    return canonical_ids(names) == list(range(len(names)))


def _may_be_counted_otherwise(named: Annotations, numbered: Annotations) -> bool:
    """Tell whether numeric class names may be the other side's indices, counted from another start.

    Real names, as of dice or speed signs, lie higher at both ends.
    """
    numerals, numbers = named.classes.ids, numbered.classes.ids
    if named.origin.class_numbers != "name" or numbered.origin.class_numbers == "name":
        return False
    if named.classes.names or numbered.classes.names or {*map(type, numerals + numbers)} != {int}:
        return False
    lowest, highest = (int(end(numerals)) - int(end(numbers)) for end in (min, max))
    return lowest > 0 and highest > 0


def _needs_names(numbered: Annotations, named: Annotations, remedy: str) -> InputError:
    return _NeedsNamesError(
        f"{numbered.origin.source} gives classes as numbers, such as {numbered.classes.ids[0]}, "
        f"and {named.origin.source} has names, such as {named.classes.display_names()[0]!r}. "
        f"Say which number is which with {remedy}: a file with a name per line, or a data.yaml."
    )


def _indices_as_ids(gt: Annotations, dt: Annotations, by_id: Link) -> Link:
    """Link a model's indices as category ids. Warn unless those too start at 0 and have no gaps."""
    if not by_id.is_complete:
        raise _needs_names(dt, gt, option("dt_names"))
    if set(canonical_ids(gt.classes.ids)) == set(range(len(gt.classes.ids))):
        return by_id
    message = (
        f"{dt.origin.source}: the class numbers were read as the category ids of "
        f"{gt.origin.source}. If they are a model's indices from 0, name them with "
        f"{option('dt_names')}."
    )
    return by_id.with_warning("class-numbers-read-as-ids", message)


def _link_names(gt: Annotations, dt: Annotations, wanted: list[str]) -> Link:
    """Link classes by name.

    Of classes with one name, take that with the same id, or else that with the most objects.
    """
    known = gt.classes.names or []
    order = np.bincount(gt.table.label, minlength=len(known)).argsort(kind="stable")
    ranked = [known[label] for label in order.tolist()]
    label_of = np.append(order, UNKNOWN).astype(np.int32)
    exact = label_of[look_up(ranked, wanted)]
    loose = label_of[look_up([*map(folded_name, ranked)], [*map(folded_name, wanted)])]
    positions = np.where(exact == UNKNOWN, loose, exact)
    is_same_kind = gt.origin.class_numbers == dt.origin.class_numbers
    if is_same_kind or has_indices(gt) == has_indices(dt):
        pairs = [
            list(zip(canonical_ids(side.classes.ids), names, strict=True))
            for side, names in ((gt, known), (dt, wanted))
        ]
        same = look_up(*pairs)
        # Where both sides use one list of names, two indices with the same name stay apart.
        repeats_names = gt.classes.listed is not None and len(set(known)) < len(known)
        has_objects = np.isin(same, gt.table.label) if repeats_names else True
        positions = np.where((same != UNKNOWN) & has_objects, same, positions)
    link = Link(positions, by_name=True)
    if len(respelled := np.flatnonzero((exact == UNKNOWN) & (loose != UNKNOWN))):
        examples = ", ".join(f"{wanted[at]!r} as {known[loose[at]]!r}" for at in respelled[:3])
        message = f"{dt.origin.source}: read {examples}, as {gt.origin.source} spells them."
        return link.with_warning("class-names-respelled", message)
    return link


# ---- Names that are numerals ---------------------------------------------------------------------
#
# Tell classes that are named "7", as dice, digits and speed signs are, from class number 7.
#
# Readers give every class that is written as a whole number as that number, and say in
# `Origin.class_numbers` what their format means by it. The question arises only where the given
# list of names, or the other side, has numerals for names.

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
    """Give the ground truth and the detections, with names where their numbers are names."""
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
    """List what a side's classes may be called. With two readings, the first is the likelier."""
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
