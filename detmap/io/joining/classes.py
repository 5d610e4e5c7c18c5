"""Link classes by name, and give names to indices."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from detmap.data.options import Options
from detmap.data.tables import Annotations, Id
from detmap.io.ids import canonical_ids, folded_name
from detmap.io.joining.links import NUMBERED_FORMATS, UNKNOWN, Link, link_ids, look_up
from detmap.io.joining.ultralytics import settle_numbering
from detmap.io.names import read_names, with_names
from detmap.utils.exceptions import InputError


def name_classes(side: Annotations, given: Any, option: str) -> Annotations:
    """Name a side's indices, or the ids that `given` has names for, such as Open Images'."""
    if given is None:
        return side
    names = read_names(given)
    return with_names(side, names, option) if _takes(side, names) else side


def _takes(side: Annotations, names: Mapping[Id, str]) -> bool:
    if _has_indices(side):
        return side.classes.names is None
    return not _has_own_ids(side) and any(each in names for each in side.classes.ids)


def _has_indices(side: Annotations) -> bool:
    return all(isinstance(each, int) for each in canonical_ids(side.classes.ids))


def _has_own_ids(side: Annotations) -> bool:
    return side.classes.names not in (None, side.classes.ids)


def link_classes(
    truth: Annotations, found: Annotations, images: Link, options: Options
) -> tuple[Link, Annotations]:
    """The link, and the detections with the classes that it refers to."""
    option = "--names" if options.dt_names is None else "--dt-names"
    given = options.names if options.dt_names is None else options.dt_names
    names = None if given is None else read_names(given)
    if options.dt_names is not None and _has_indices(found):
        found = found._replace(classes=found.classes._replace(names=None))
    if names is not None and not _takes(found, names):
        names = None
    if _may_be_ultralytics(truth, found, images, options, names):

        def link_as(ids: list[Id]) -> Link:
            if names is None or not truth.classes.names:
                return link_ids(truth.classes.ids, ids)
            return _link_names(truth, found, [names.get(each, "") for each in ids])

        found = settle_numbering(truth, found, images, link_as, names, options)
    if names is not None:
        found = with_names(found, names, option)
    return _link(truth, found), found


def _may_be_ultralytics(
    truth: Annotations,
    found: Annotations,
    images: Link,
    options: Options,
    names: Mapping[Id, str] | None,
) -> bool:
    """COCO results whose class ids cannot have been taken from the ground truth's file."""
    if found.origin.format != "coco" or options.dt_format == "coco" or found.classes.names:
        return False
    if not len(found.table) or not _has_indices(found):
        return False
    if names is not None:
        return 0 in names
    return _has_indices(truth) and (images.by_name or truth.origin.format not in NUMBERED_FORMATS)


def _link(truth: Annotations, found: Annotations) -> Link:
    known, wanted = truth.classes, found.classes
    by_id = link_ids(known.ids, wanted.ids)
    if not known.ids or not wanted.ids:
        return by_id
    if known.names and wanted.names:
        by_name = _link_names(truth, found, wanted.names)
        if not by_name.linked and by_id.is_whole:
            message = (
                f"{truth.origin.source} and {found.origin.source} have no class name in common, "
                "so their classes were joined by id."
            )
            return by_id.noting("classes-joined-by-id", message)
        return by_name
    if known.names:
        by_name = _link_names(truth, found, [str(each) for each in wanted.ids])
        if not _has_indices(found):
            return by_id if by_id.linked >= by_name.linked else by_name
        if found.origin.format not in NUMBERED_FORMATS and by_name.is_whole:
            return by_name
    if _has_indices(truth) != _has_indices(found) and not by_id.linked:
        raise _needs_names(
            *((truth, found, "--names") if _has_indices(truth) else (found, truth, "--dt-names"))
        )
    if (
        truth.origin.format == "coco"
        and known.names
        and found.origin.format not in NUMBERED_FORMATS
    ):
        return _indices_as_ids(truth, found, by_id)
    return by_id


def _needs_names(numbered: Annotations, named: Annotations, option: str) -> InputError:
    return InputError(
        f"{numbered.origin.source} gives classes as numbers, such as {numbered.classes.ids[0]}, "
        f"and {named.origin.source} has names, such as {named.classes.display_names()[0]!r}. "
        f"Say which number is which with {option}: a file with a name per line, or a data.yaml."
    )


def _indices_as_ids(truth: Annotations, found: Annotations, by_id: Link) -> Link:
    """A model's indices start at 0 and have no gaps, which COCO's ids need not."""
    if not by_id.is_whole:
        raise _needs_names(found, truth, "--dt-names")
    if set(canonical_ids(truth.classes.ids)) == set(range(len(truth.classes.ids))):
        return by_id
    message = (
        f"{found.origin.source}: the class numbers were read as the category ids of "
        f"{truth.origin.source}. If they are a model's indices from 0, name them with --dt-names."
    )
    return by_id.noting("class-numbers-read-as-ids", message)


def _link_names(truth: Annotations, found: Annotations, wanted: list[str]) -> Link:
    """Of classes with one name, take that with the same id, or else that with the most objects."""
    known = truth.classes.names or []
    order = np.bincount(truth.table.label, minlength=len(known)).argsort(kind="stable")
    ranked = [known[label] for label in order.tolist()]
    label_of = np.append(order, UNKNOWN).astype(np.int32)
    exact = label_of[look_up(ranked, wanted)]
    loose = label_of[look_up([*map(folded_name, ranked)], [*map(folded_name, wanted)])]
    positions = np.where(exact == UNKNOWN, loose, exact)
    if truth.origin.format == found.origin.format or _has_indices(truth) == _has_indices(found):
        pairs = [
            list(zip(canonical_ids(side.classes.ids), names, strict=True))
            for side, names in ((truth, known), (found, wanted))
        ]
        same = look_up(*pairs)
        # Indices that one list of names serves stay apart, even where it repeats a name.
        lists_twins = truth.classes.listed is not None and len(set(known)) < len(known)
        is_peopled = np.isin(same, truth.table.label) if lists_twins else True
        positions = np.where((same != UNKNOWN) & is_peopled, same, positions)
    link = Link(positions, by_name=True)
    if len(respelled := np.flatnonzero((exact == UNKNOWN) & (loose != UNKNOWN))):
        examples = ", ".join(f"{wanted[at]!r} as {known[loose[at]]!r}" for at in respelled[:3])
        message = f"{found.origin.source}: read {examples}, as {truth.origin.source} spells them."
        return link.noting("class-names-respelled", message)
    return link
