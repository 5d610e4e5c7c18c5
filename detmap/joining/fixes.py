"""`--fixes`: apply the accepted findings of an audit to the labels, as they are read.

A finding names its label by its place in the source, and repeats that label's image, class and
box. All of these must fit in every row, accepted or not. That is how decisions on other labels,
or on these before they were fixed, are told from decisions on these.
"""

import functools
import math
import os
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from detmap.challenges import challenge_of, require_support
from detmap.challenges.base import GENERAL
from detmap.data import (
    MERGED_CLASS,
    Annotations,
    AppliedFixes,
    Dataset,
    ImageClassPairs,
    Images,
    Origin,
    Table,
    convert_boxes,
)
from detmap.data.coordinates import NOMINAL_SIDE
from detmap.data.ids import canonical_ids, image_name
from detmap.formats.decisions import (
    ACCEPTED,
    ADD,
    CHANGE_CLASS,
    FIXES,
    MOVE,
    REJECTED,
    REMOVE,
    UNDECIDED,
    Decision,
    Decisions,
)
from detmap.geometry import geometry
from detmap.joining.class_map import mapped_names
from detmap.native import FloatGrid, Floats
from detmap.options import Options
from detmap.run import either_size_option, option
from detmap.utils import InputError, escape_controls, first_few

ROUNDING = 0.51  # pixels, since a spreadsheet may save only the digits that it shows
ROUNDING_ON_A_MAP = 0.01  # of a box's longer side
DECIMALS = 9  # fewer than the noise of turning corners back into a size
LONG_ID = 1e11  # from here, a spreadsheet keeps only the first digits
NUMERAL = re.compile(r"\d+(\.\d*)?")


# ---- Finding what a decision names ---------------------------------------------------------------


def _loosely(text: str) -> str:
    """Spell a name as it is after a spreadsheet has taken 007 for 7, or true for TRUE."""
    if NUMERAL.fullmatch(text):
        whole, _, fraction = text.partition(".")
        return f"{whole.lstrip('0')}.{fraction.rstrip('0')}"
    return text.upper() if text.lower() in ("true", "false") else escape_controls(text).strip()


def _path_parts(name: str) -> list[str]:
    return [*map(_loosely, image_name(name).split("/"))]


class _ImageFinder:
    """Finds images by the end of their path, since the report shortens absolute ones."""

    def __init__(self, images: Images) -> None:
        self._ids, self._paths = images.ids, [*map(_path_parts, images.display_names())]
        self._by_stem: dict[str, list[int]] = {}
        for image, parts in enumerate(self._paths):
            self._by_stem.setdefault(parts[-1], []).append(image)

    def find(self, row: Decision) -> list[int]:
        parts, own_id = _path_parts(row.image), _loosely(row.image_id)
        found = self._by_stem.get(parts[-1], [])
        found = [each for each in found if self._paths[each][-len(parts) :] == parts]
        found = [each for each in found if self._paths[each] == parts] or found
        return [each for each in found if _loosely(str(self._ids[each])) == own_id] or found


def with_fixed_images(gt: Annotations, decisions: Decisions) -> Annotations:
    """Add the images that get their first label, to a ground truth that omits empty ones."""
    if gt.images.listed is not None:
        return gt
    images, finder = gt.images, _ImageFinder(gt.images)
    unknown = [row for row in decisions.rows if not finder.find(row)]
    additions = (row for row in unknown if row.decision == ACCEPTED and row.fix == ADD)
    added = {row.image_id or row.image: row.image for row in additions}
    if not added or len(unknown) == len(decisions.rows):
        return gt
    sizes = images.sizes
    wider = images._replace(
        ids=[*images.ids, *(canonical_ids([*added]) if gt.origin.has_ids else added)],
        names=images.names and [*images.names, *added.values()],
        sizes=None if sizes is None else np.vstack([sizes, np.full((len(added), 2), np.nan)]),
    )
    return gt._replace(images=wider)


class _Reading(NamedTuple):
    """How the audit saw the labels, which depends on the options that it was given."""

    class_names: Sequence[str | None]
    scales: FloatGrid  # per image, what takes the table's four corners to the labels' own


def _readings(dataset: Dataset, decisions: Decisions, options: Options) -> list[_Reading]:
    """List the ways in which the audit may have seen these labels, the likeliest first."""
    names: list[Sequence[str | None]] = [dataset.classes.display_names()]
    if options.class_map is not None:
        names.append(mapped_names(dataset.classes, options.class_map))
    if options.class_agnostic:
        names.append([MERGED_CLASS] * len(names[0]))
    scales, sizes = [np.ones((len(dataset.images.ids), 4))], dataset.images.sizes
    if dataset.object_origin.in_fractions and sizes is not None:
        nominal = np.tile(sizes, 2) / NOMINAL_SIDE
        scales = [nominal] if decisions.says_nominal else [*scales, nominal]
    return [_Reading(each, scale) for each in names for scale in scales]


class _Labels:
    """The labels before any fix."""

    def __init__(self, dataset: Dataset, options: Options) -> None:
        self.dataset, self.table = dataset, dataset.objects
        self.source = dataset.object_origin.source
        self.boxes, self.images = self.table.boxes_as("xyxy"), _ImageFinder(dataset.images)
        positions = self.table.positions().tolist()
        self.row_of: dict[float, int] = {position: row for row, position in enumerate(positions)}
        # Otherwise the audit has boxes that were cut at the border, or drawn around shapes.
        self._keeps_boxes = (
            geometry(dataset.iou_type).is_box and challenge_of(options.protocol) is GENERAL
        )

    def misfit(self, decision: Decision, reading: _Reading) -> str | None:
        """Say how these labels differ from those that a decision was made on, if they do."""
        if decision.fix == ADD or math.isnan(decision.object_index):
            is_listed = self.dataset.images.listed is not None or decision.decision == ACCEPTED
            is_lacking = is_listed and not self.images.find(decision)
            return f"has no image {decision.image!r:.80}" if is_lacking else None
        label = f"label {decision.object_index:.0f}"
        if (row := self.row_of.get(decision.object_index)) is None:
            return f"has no {label}"
        table, image = self.table, self.table.image[row]
        name, box = (
            reading.class_names[table.label[row]],
            decision.object_box * reading.scales[image],
        )
        if image not in self.images.find(decision):
            own = self.dataset.images.display_names()[image]
            return f"has {label} in {own!r:.80}, and not in {decision.image!r:.80}"
        if name is None or _loosely(name) != _loosely(decision.object_class):
            return f"has {label} as {name!r:.60}, and not as {decision.object_class!r:.60}"
        if not (self.is_at(row, box) if self._keeps_boxes else _may_be(self.boxes[row], box)):
            return f"has {label} at {_box_text(self.boxes[row])}, and not at {_box_text(box)}"
        own_id = math.nan if table.ids is None else float(table.ids[row])
        if abs(own_id) < LONG_ID and abs(own_id - decision.object_id) > 0:
            return f"has {label} with the id {own_id:.0f}, and not {decision.object_id:.0f}"
        twin = self.row_of.get(decision.duplicate_of)
        if not math.isnan(decision.duplicate_of) and not self._repeats(row, twin):
            return f"has no label {decision.duplicate_of:.0f} that {label} repeats"
        return None

    def is_at(self, row: int, box: Floats) -> bool:
        own = self.boxes[row]
        on_map = ROUNDING_ON_A_MAP * (own[2:] - own[:2]).max()
        limit = ROUNDING if self.dataset.object_origin.in_pixels else on_map
        return bool((np.abs(own - box) <= limit).all())

    def _repeats(self, row: int, twin: int | None) -> bool:
        if twin is None or self.table.image[twin] != self.table.image[row]:
            return False
        return not _are_apart(self.boxes[row], self.boxes[twin])

    def label_named(self, decision: Decision, reading: _Reading) -> int:
        """Find a suggested class, which must be one of the labels' own."""
        listed = self.dataset.classes.listed
        wanted, names = decision.suggested_class, reading.class_names
        known = [
            label for label, name in enumerate(names) if name and (listed is None or listed[label])
        ]
        found = [label for label in known if names[label] == wanted]
        found = found or [
            label for label in known if _loosely(str(names[label])) == _loosely(wanted)
        ]
        if not found:
            classes = first_few(dict.fromkeys(names[label] for label in known), 8)
            raise InputError(
                f"{decision.place}: {self.source} has no class {wanted!r:.60}. It has {classes}."
            )
        own = self.dataset.classes.display_names()
        return next((label for label in found if own[label] == wanted), found[0])


def _may_be(box: Floats, other: Floats) -> bool:
    """Tell whether `other` may be this box, cut at the border or drawn around its shape."""
    return bool((other[2:] <= other[:2]).any()) or not _are_apart(box, other)


def _are_apart(box: Floats, other: Floats) -> bool:
    return bool((box[:2] > other[2:]).any() or (other[:2] > box[2:]).any())


def _box_text(box: Floats) -> str:
    return " ".join(f"{each:.6g}" for each in box)


def _fitting_reading(labels: _Labels, decisions: Decisions, options: Options) -> _Reading:
    """Give the reading under which every decision fits, or refuse them."""
    misfits = []
    for reading in _readings(labels.dataset, decisions, options):
        causes = ((row, labels.misfit(row, reading)) for row in decisions.rows)
        if not (found := [(row, cause) for row, cause in causes if cause]):
            return reading
        misfits.append(found)
    (row, cause), *others = min(misfits, key=len)
    hint = ""
    if options.hierarchy is not None:
        hint = f" Audit without {option('hierarchy')}, whose parent classes are not labels."
    elif all(each.fix == ADD for each in decisions.rows):
        hint = " Keep the audit's other rows too, since they show which labels it was of."
    elif labels.dataset.has_nominal_sizes and not decisions.says_nominal:
        hint = f" Did the audit have {either_size_option()}?"
    count = f"{len(others) + 1:,} of {len(decisions.rows):,} rows do not fit"
    raise _other_labels(f"{row.place}: {labels.source} {cause} ({count})", hint)


def _other_labels(fact: str, hint: str = "") -> InputError:
    return InputError(
        f"{fact}. These decisions were made on other labels, or have been applied already. Give "
        f"the labels that were audited, with the same options.{hint}"
    )


# ---- Applying them -------------------------------------------------------------------------------


class _Addition(NamedTuple):
    image: int
    label: int
    box: tuple[float, ...]


class _Edits:
    """The accepted fixes. One that several rows ask for is made once."""

    def __init__(self, labels: _Labels, reading: _Reading, needs_attributes: bool) -> None:
        self._needs_attributes = needs_attributes
        self._labels, self._reading = labels, reading
        self.added: dict[_Addition, str] = {}  # each with its place among the decisions
        self.by_row: dict[str, dict[int, Any]] = {CHANGE_CLASS: {}, MOVE: {}, REMOVE: {}}

    def accept(self, decision: Decision) -> None:
        labels = self._labels
        if decision.fix in (ADD, MOVE):
            self._require_plain_boxes(decision)
        if decision.fix == ADD:
            self.added.setdefault(self._addition(decision), decision.place)
            return
        is_renamed = _loosely(decision.suggested_class) not in ("", _loosely(decision.object_class))
        if decision.fix == MOVE and is_renamed:  # the reviewer has corrected the class too
            self.accept(decision._replace(fix=CHANGE_CLASS))
        row = labels.row_of[decision.object_index]
        value: Any = None
        if decision.fix == CHANGE_CLASS:
            value = labels.label_named(decision, self._reading)
        elif decision.fix == MOVE:
            value = self._suggested_box(decision, labels.table.image[row])
        agrees = self.by_row[decision.fix].setdefault(row, value) == value
        fixes = [fix for fix, rows in self.by_row.items() if row in rows]
        if not agrees or (REMOVE in fixes and len(fixes) > 1):
            raise InputError(
                f"{decision.place}: an earlier row accepts another fix for label "
                f"{decision.object_index:.0f}. Accept one of them."
            )

    def _suggested_box(self, decision: Decision, image: int) -> tuple[float, ...]:
        box = decision.suggested_box * self._reading.scales[image]
        if np.isnan(box).any():
            raise InputError(
                f"{decision.place}: the size of {decision.image!r:.80} is not known. Give "
                f"{either_size_option()}."
            )
        return tuple(box.tolist())

    def _addition(self, decision: Decision) -> _Addition:
        labels = self._labels
        image, *others = labels.images.find(decision)
        if others:
            raise InputError(
                f"{decision.place}: {len(others) + 1:,} images of {labels.source} are called "
                f"{decision.image!r:.80}. Write the whole path."
            )
        label = labels.label_named(decision, self._reading)
        box = self._suggested_box(decision, image)
        if any(labels.is_at(row, np.array(box)) for row in self._rows_of.get((image, label), ())):
            raise _other_labels(f"{decision.place}: {labels.source} has the label to add")
        return _Addition(image, label, box)

    @functools.cached_property
    def _rows_of(self) -> dict[tuple[int, int], list[int]]:
        """The labels of each image and class."""
        table = self._labels.table
        rows: dict[tuple[int, int], list[int]] = {}
        for row, key in enumerate(zip(table.image.tolist(), table.label.tolist(), strict=True)):
            rows.setdefault(key, []).append(row)
        return rows

    def _require_plain_boxes(self, decision: Decision) -> None:
        dataset = self._labels.dataset
        if (
            self._needs_attributes
            or dataset.objects.shapes
            or not geometry(dataset.iou_type).is_box
        ):
            raise InputError(
                f"{decision.place}: the fix `{decision.fix}` has only a box, and these labels need "
                "more to be scored. Make it in a labelling tool and clear its decision, or score "
                f"plain boxes with {option('iou_type', 'bbox')} {option('protocol', 'coco')}."
            )

    def counts(self) -> dict[str, int]:
        return {fix: len(self.added if fix == ADD else self.by_row[fix]) for fix in FIXES}


def with_fixes(dataset: Dataset, decisions: Decisions, options: Options) -> Dataset:
    """Apply the accepted fixes to a dataset that is in pixels and still has its own classes."""
    require_support(options.protocol, "audit", option("fixes"))
    labels = _Labels(dataset, options)
    reading = _fitting_reading(labels, decisions, options)
    edits = _Edits(labels, reading, challenge_of(options.protocol).needs_attributes)
    for decision in decisions.rows:
        if decision.decision == ACCEPTED:
            edits.accept(decision)
    first_new = int(max(labels.row_of, default=-1)) + 1
    table = _edited(labels.table, edits, first_new)
    moved, changed = ([*edits.by_row[fix]] for fix in (MOVE, CHANGE_CLASS))
    added = [*range(len(labels.table), len(table))]
    others = Counter(each.decision for each in decisions.rows)
    applied = AppliedFixes(
        summary={"file": os.path.basename(decisions.source)}
        | edits.counts()
        | {each: others[each] for each in (REJECTED, UNDECIDED)},
        first_added=first_new,
        redrawn=table.positions()[moved + added],
    )
    return replace(
        dataset,
        objects=table.take(np.setdiff1d(np.arange(len(table)), [*edits.by_row[REMOVE]])),
        object_origin=_with_additions(dataset.object_origin, first_new, [*edits.added.values()]),
        verified=_without_pairs(dataset.verified, table.take(np.array(changed + added, np.intp))),
        fixes=applied,
    )


def _edited(table: Table, edits: _Edits, first_new: int) -> Table:
    """Give a copy of the table with the new classes and boxes, and the added labels at its end."""
    count, added, moves = len(table), [*edits.added], edits.by_row[MOVE]
    columns: dict[str, Any] = {
        name: np.concatenate([column, np.zeros((len(added), *column.shape[1:]), column.dtype)])
        for name, column in (table.columns() | {"position": table.positions()}).items()
    }
    columns["image"][count:] = [each.image for each in added]
    columns["label"][count:] = [each.label for each in added]
    columns["label"][[*edits.by_row[CHANGE_CLASS]]] = [*edits.by_row[CHANGE_CLASS].values()]
    columns["position"][count:] = first_new + np.arange(len(added))
    if table.ids is not None:
        columns["ids"][count:] = table.ids.max(initial=0) + 1 + np.arange(len(added))
    redrawn = [*moves, *range(count, count + len(added))]
    corners = np.array([*moves.values(), *(each.box for each in added)], float).reshape(-1, 4)
    columns["boxes"][redrawn] = convert_boxes(corners, "xyxy", table.box_format).round(DECIMALS)
    if table.area is not None:
        columns["area"][redrawn] = (corners[:, 2:] - corners[:, :2]).prod(axis=1).round(DECIMALS)
    return replace(table, **columns)


def _with_additions(origin: Origin, first_new: int, places: list[str]) -> Origin:
    """Give the origin of a table whose records from `first_new` on stand among the decisions."""
    if not places:
        return origin
    return origin._replace(
        place=lambda at: origin.locate(at) if at < first_new else places[at - first_new],
        attributes=functools.partial(_padded, origin.attributes, first_new, len(places)),
    )


def _padded(
    attributes: Callable[[], Mapping[str, Sequence[Any]]], kept: int, added: int
) -> dict[str, list[Any]]:
    return {name: [*values[:kept], *[None] * added] for name, values in attributes().items()}


def _without_pairs(absent: ImageClassPairs | None, present: Table) -> ImageClassPairs | None:
    """Take the classes that now have a label in an image off LVIS's list of those absent there."""
    if absent is None:
        return None
    keys = [each.image.astype(np.int64) << 32 | each.label for each in (absent, present)]
    is_kept = ~np.isin(*keys)
    return ImageClassPairs(absent.image[is_kept], absent.label[is_kept])
