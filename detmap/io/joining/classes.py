"""Link classes by name, and give names to indices."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from detmap.data import Annotations, Id
from detmap.data.options import Options
from detmap.io.ids import (
    UNKNOWN,
    Link,
    canonical_ids,
    folded_name,
    has_indices,
    has_numerals,
    link_ids,
    look_up,
)
from detmap.io.joining.ultralytics import choose_numbering
from detmap.io.names import read_names, with_names
from detmap.io.readers import NO_CLASS
from detmap.utils import InputError, first_few


def link_classes(
    gt: Annotations, dt: Annotations, images: Link, options: Options
) -> tuple[Annotations, Annotations, Link]:
    """Both sides with their classes named, and the link between those."""
    option = "--names" if options.dt_names is None else "--dt-names"
    gt_names = None if options.names is None else read_names(options.names)
    names = gt_names if options.dt_names is None else read_names(options.dt_names)
    if options.dt_names is not None and has_indices(dt):
        dt = dt._replace(classes=dt.classes._replace(names=None))
    lists = (gt.classes.names, dt.classes.names, (gt_names or {}).values(), (names or {}).values())
    if any(map(has_numerals, lists)):
        from detmap.io.joining.numerals import settle_numerals

        given = None if gt.classes.names else gt_names, None if dt.classes.names else names
        gt, dt = settle_numerals((gt, dt), given, images, options)
    if gt_names is not None and _accepts_names(gt, gt_names):
        gt = with_names(gt, gt_names, "--names")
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
        dt = with_names(dt, names, option)
    if [NO_CLASS] in (gt.classes.ids, dt.classes.ids):
        gt, dt = _with_one_class(gt, dt, options), _with_one_class(dt, gt, options)
        return gt, dt, link_ids(gt.classes.ids, dt.classes.ids)
    return gt, dt, _link(gt, dt, options)


def _with_one_class(side: Annotations, other: Annotations, options: Options) -> Annotations:
    """A side that states no classes takes the other's, if that has rows of only one."""
    if side.classes.ids != [NO_CLASS] or not len(other.table):
        return side
    labels = np.unique(other.table.label)
    if len(labels) > 1 and len(side.table) and not options.class_agnostic:
        names = first_few(other.classes.take(labels).display_names())
        raise InputError(
            f"{side.origin.source} states no classes, and {other.origin.source} has {names}. Give "
            "its rows a class, in a table as a `label` column, or give --class-agnostic."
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
    """COCO results whose class ids cannot have been taken from the ground truth's file."""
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
        raise _needs_names(*((gt, dt, "--names") if has_indices(gt) else (dt, gt, "--dt-names")))
    if gt.origin.class_numbers == "category_id" and known.names and not dt.origin.has_ids:
        return _indices_as_ids(gt, dt, by_id)
    for named, numbered, option in ((gt, dt, "--dt-names"), (dt, gt, "--names")):
        if _may_be_counted_otherwise(named, numbered):
            numerals, numbers = (first_few(sorted(each.classes.ids)) for each in (named, numbered))
            message = (
                f"{named.origin.source} names its classes {numerals}, and {numbered.origin.source} "
                f"has the class numbers {numbers}. Equal numbers were taken for one class. If "
                f"those are indices, name them with {option}."
            )
            return by_id.with_warning("class-numbers-read-as-names", message)
    return by_id


def _is_mapped(gt: Annotations, dt: Annotations, options: Options) -> bool:
    """A class map is applied after the join, and may pair classes that have nothing in common."""
    if options.class_map is None:
        return False
    from detmap.io.class_map import mentions

    return any(mentions(options.class_map, side.classes) for side in (gt, dt))


def _are_own_indices(names: list[str]) -> bool:
    """Whether each class is named by its place in the list, so that both readings agree."""
    return canonical_ids(names) == list(range(len(names)))


def _may_be_counted_otherwise(named: Annotations, numbered: Annotations) -> bool:
    """Names that are numerals may be converted indices, but dice and speed signs lie higher."""
    numerals, numbers = named.classes.ids, numbered.classes.ids
    if named.origin.class_numbers != "name" or numbered.origin.class_numbers == "name":
        return False
    if named.classes.names or numbered.classes.names or {*map(type, numerals + numbers)} != {int}:
        return False
    lowest, highest = (int(end(numerals)) - int(end(numbers)) for end in (min, max))
    return lowest > 0 and highest > 0


def _needs_names(numbered: Annotations, named: Annotations, option: str) -> InputError:
    return InputError(
        f"{numbered.origin.source} gives classes as numbers, such as {numbered.classes.ids[0]}, "
        f"and {named.origin.source} has names, such as {named.classes.display_names()[0]!r}. "
        f"Say which number is which with {option}: a file with a name per line, or a data.yaml."
    )


def _indices_as_ids(gt: Annotations, dt: Annotations, by_id: Link) -> Link:
    """A model's indices start at 0 and have no gaps, which COCO's ids need not."""
    if not by_id.is_complete:
        raise _needs_names(dt, gt, "--dt-names")
    if set(canonical_ids(gt.classes.ids)) == set(range(len(gt.classes.ids))):
        return by_id
    message = (
        f"{dt.origin.source}: the class numbers were read as the category ids of "
        f"{gt.origin.source}. If they are a model's indices from 0, name them with --dt-names."
    )
    return by_id.with_warning("class-numbers-read-as-ids", message)


def _link_names(gt: Annotations, dt: Annotations, wanted: list[str]) -> Link:
    """Of classes with one name, take that with the same id, or else that with the most objects."""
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
