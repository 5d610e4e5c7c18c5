"""Turn described records into annotations."""

import bisect
import contextlib
import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from detmap.data import CORNER_ORDERS, Annotations, Id, convert_boxes, in_box_format
from detmap.data.coordinates import FAR_EDGES
from detmap.data.ids import folded_name, image_name
from detmap.formats import NO_CLASS, NO_SCORES, SWAPPED, with_equal_scores
from detmap.formats.attributes import flatten
from detmap.formats.collector import Collector, PlainBoxes
from detmap.formats.fields import box_layout, in_fractions, layout_by_names
from detmap.formats.names import normalized_name
from detmap.formats.outlines import rotated_corners
from detmap.formats.records.answers import UNSOUND_BOX, Faults
from detmap.formats.records.descriptions import OF_IMAGES, Description
from detmap.formats.records.files import RecordFile, Records
from detmap.formats.table.columns import as_id
from detmap.geometry import geometry
from detmap.options import Options, Side
from detmap.parsing.json_records import Each, UnevenListsError, pick, unnest
from detmap.parsing.table_columns import FLAG_ROLES
from detmap.run import option
from detmap.utils import InputError, InputWarning, UndescribedError

MALFORMED = (AttributeError, IndexError, KeyError, OverflowError, TypeError, ValueError)
Columns = dict[str, list[Any]]
OWNER = "owner"  # the column that says which record, or which entry, a row came from
NUMBERS = {int, float}
UPRIGHT, CENTRED, CORNERED = 4, 5, 8  # how many numbers each form of box has


def malformed(place: str, name: str, error: Exception) -> InputError:
    cause = f"it lacks {error}" if isinstance(error, KeyError) else f"{error!s:.80}"
    return InputError(f"{place} is not as in {name} JSON: {cause}")


class _Entry(NamedTuple):
    """One mention of an image, with some or all of its objects."""

    image: Id
    record: int  # among those of all the files
    is_flat: bool  # it is itself one object
    values: dict[str, Any]  # of the image's other fields


def _is_point(value: Any) -> bool:
    if isinstance(value, dict):
        return value.keys() <= {"x", "y"}
    return isinstance(value, list) and len(value) == 2 and not isinstance(value[0], list | dict)


def _rings(shape: Any) -> list[list[Any]]:
    """Give an outline's rings as x, y, x, y and so on, from any usual way to write points.

    Google's services leave out a coordinate that is 0.
    """
    if isinstance(shape, dict):
        shape = [[*point] for point in zip(shape["x"], shape["y"], strict=True)]
    if not isinstance(shape, list):
        raise TypeError(f"expected a list of points, got {shape!r:.40}")
    if shape and _is_point(shape[0]):
        points = ((p.get("x", 0), p.get("y", 0)) if isinstance(p, dict) else p for p in shape)
        return [[number for x, y in points for number in (x, y)]]
    if shape and isinstance(shape[0], list | dict):
        return [ring for part in shape for ring in _rings(part)]
    return [shape]


class RecordReader:
    def __init__(self, records: Records, found: Description, side: Side, options: Options) -> None:
        self._records, self._found, self._layout = records, found, found.layout
        self._side, self._options = side, options
        self._collector = Collector(records.source, found.name)
        self._starts = [0, *itertools.accumulate(len(file.records) for file in records.files)]
        self._scored = geometry(options.protocol.iou_type)
        self._parts = [f"box {at}" for at in range(len(found.box))]  # the box's columns
        self._faults = records.faults
        is_unscored = found.name == "json" and "score" not in found.paths  # so likely an answer
        is_unscored &= not options.is_tracking
        if side == "dt" and (found.layout.is_answer or is_unscored):
            self._faults = self._faults or Faults()
        units = found.layout.units if options.units(side) is None else None
        self._far_edge = FAR_EDGES.get(units or "")  # None for pixels, or fractions that look so
        self._has_file_per_image = "image" not in found.paths and not records.is_one_file
        self._first_fault: InputError | None = None
        self._has_numbers = False  # where the class's name should be
        self._goes_by_position = False
        self._has_outline: list[bool] = []
        self._names_by_index: dict[str, Any] = {}

    def read(self) -> Annotations:
        entries, rows = self._entries_and_rows()
        notes = self._records.notes + self._version_notes(entries)
        numbers = self._add_images(entries)
        sizes = [self._size(entry) for entry in entries] if self._far_edge else []
        has_sizes = bool(sizes) and all(sizes[entry][0] > 0 for entry in set(rows[OWNER]))
        # What the image's far corner becomes, if the tool has a unit of its own.
        corners = sizes if has_sizes else [(1.0, 1.0)] * len(entries)
        if unnamed := [entries[at] for at in set(rows[OWNER]) if entries[at].image == ""]:
            place = self._place(min(entry.record for entry in unnamed))
            raise InputError(f"{place} lacks {'.'.join(self._found.paths['image'])!r:.60}")
        if None in numbers:
            rows = _where(rows, [numbers[entry] is not None for entry in rows[OWNER]])
        if not self._add_plain_boxes(rows, numbers, corners):
            for values in zip(*rows.values(), strict=True):
                row = dict(zip(rows, values, strict=True))
                self._collector.return_to(numbers[row[OWNER]])
                self._add_if_sound(row, entries[row[OWNER]].image, corners[row[OWNER]])
            # No model is wrong in most of its boxes. Rather, these are not the boxes.
            if self._first_fault and 2 * len(self._has_outline) < len(rows[OWNER]):
                raise self._first_fault
        found = self._finish(notes)
        is_fraction = not has_sizes if self._far_edge else in_fractions(found.table.boxes)
        return found._replace(normalized=is_fraction)

    # ---- From nested records to columns ----------------------------------------------------------

    def _entries_and_rows(self) -> tuple[list[_Entry], Columns]:
        """Give an entry for each mention of an image, and the columns of all their objects."""
        records, paths = self._records.every_record(), dict(self._found.paths)
        if self._scored.is_box:
            paths.pop("mask", None)
        if self._side == "gt" and self._layout.scores_labels:
            paths.pop("score", None)
        paths |= zip(self._parts, self._found.box, strict=True)
        rows = {
            name: pick(records, path, name in ("image", "class")) for name, path in paths.items()
        }
        rows[OWNER] = [*range(len(records))]
        if "image" in rows:
            with self._explaining_uneven_lists(rows, "image", range(len(records))):
                unnest(rows, "image")
        of_images = {name: rows.pop(name) for name in OF_IMAGES if name in rows}
        if "class" in rows:  # a record may hold one class's objects
            of_images["class"] = rows["class"]
        record_of, lead = rows[OWNER], self._parts[0]
        are_flat = [box is not None and not self._holds_boxes(box) for box in rows[lead]]
        entries = [*self._entries(of_images, record_of, are_flat)]
        rows[OWNER] = [*range(len(record_of))]
        if None in rows[lead]:  # where a record has nothing of an object, its image has none
            own = [rows[name] for name in (lead, "score", "skipped") if name in rows]
            own += [rows["class"]] if "class" in rows and "*" not in paths["class"] else []
            rows = _where(
                rows,
                [any(each not in (None, []) for each in row) for row in zip(*own, strict=True)],
            )
        with self._explaining_uneven_lists(rows, lead, record_of):
            unnest(rows, lead, self._find_lists_of_boxes)
        if self._layout.omits_boxes:
            rows = _where(rows, [box is not None for box in rows[lead]])
        return entries, _without_padding(rows) if "count" in rows else rows

    def _holds_boxes(self, value: Any) -> bool:
        """Tell a list of boxes, or of one of their numbers, from one box."""
        if not isinstance(value, list):
            return False
        if type(value) is Each or len(self._parts) > 1:
            return True
        if not value:
            return self._found.lists_boxes
        return isinstance(value[0], list | dict) and not _is_point(value[0])

    def _find_lists_of_boxes(self, values: list[Any]) -> list[bool]:
        """Apply `_holds_boxes`, or give no flags if a glance shows that each value is one box."""
        types = {*map(type, values)}
        with contextlib.suppress(IndexError):
            is_single = types == {list} and len(self._parts) == 1
            if (
                is_single and {*map(type, map(itemgetter(0), values))} <= NUMBERS
            ) or types <= NUMBERS:
                return []
        return [*map(self._holds_boxes, values)]

    @contextlib.contextmanager
    def _explaining_uneven_lists(
        self, rows: Columns, lead: str, record_of: Sequence[int]
    ) -> Iterator[None]:
        try:
            yield
        except UnevenListsError as error:
            paths = self._found.paths | dict(zip(self._parts, self._found.box, strict=True))
            place = self._place(record_of[rows[OWNER][error.row]])
            raise InputError(
                f"{place}: {'.'.join(paths[error.name]):.60} has {error.length:,} values, but "
                f"{'.'.join(paths[lead]):.60} has {error.expected:,}. They must go together."
            ) from None

    def _file_of(self, record: int) -> tuple[RecordFile, int]:
        """Give a record's file, and its position there."""
        number = bisect.bisect_right(self._starts, record) - 1
        return self._records.files[number], record - self._starts[number]

    def _place(self, record: int) -> str:
        file, position = self._file_of(record)
        return file.place(position)

    def _entries(
        self, columns: Columns, record_of: list[int], are_flat: list[bool]
    ) -> Iterator[_Entry]:
        images = columns.pop("image", None) or [None] * len(record_of)
        images = self._told_apart(images, columns.get("video"), record_of)
        values = zip(*columns.values(), strict=True) if columns else [()] * len(images)
        for image, record, is_flat, own in zip(images, record_of, are_flat, values, strict=True):
            if type(image) is not str:
                image = self._unnamed_image(record, is_flat) if image is None else as_id(image)
            yield _Entry(
                image, record, is_flat, dict(zip(columns, own, strict=True)) if own else {}
            )

    def _told_apart(self, images: list[Any], videos: Any, record_of: list[int]) -> list[Any]:
        """Put each frame in its video's folder, since every video counts its frames anew."""
        are_frames = "frame" in ".".join(self._found.paths.get("image", ())).lower()
        if videos is None and are_frames and len(self._records.files) > 1:
            files = [self._file_of(record)[0] for record in record_of]
            return [
                f"{file.image}/{image}"
                if isinstance(image, int) and len(file.records) > 1
                else image
                for image, file in zip(images, files, strict=True)
            ]
        pairs = [*zip(map(str, videos or ()), map(str, images), strict=False)]
        recur = len(set(pairs)) > len({image for _, image in pairs})
        recur |= bool(pairs) and are_frames and self._options.is_tracking
        return [f"{video}/{image}" for video, image in pairs] if recur else images

    def _unnamed_image(self, record: int, is_flat: bool) -> Id:
        """Name the image of a record that does not: after its file, or its position in a list.

        Where others name theirs, it gets "", which is refused only if it has objects.
        """
        file, position = self._file_of(record)
        others_have_names = "image" in self._found.paths and self._records.is_one_file
        if (
            len(file.records) == 1
            or self._has_file_per_image
            or (is_flat and not others_have_names)
        ):
            return file.image
        if others_have_names:
            return ""
        is_list_of_images = self._found.name == "json" or isinstance(file.records[position], list)
        if not (self._records.is_one_file and is_list_of_images):
            raise UndescribedError(f"{file.place(position)} lacks 'image', or another key for it.")
        self._goes_by_position = True
        return position

    # ---- Images ----------------------------------------------------------------------------------

    def _add_images(self, entries: list[_Entry]) -> list[Any]:
        """Add the images, and give each entry's number, or None if a later one replaces it."""
        last = {each.image: at for at, each in enumerate(entries) if "versions" in each.values}
        number_of: dict[Id, int] = {}
        numbers: list[int | None] = []
        seen: set[tuple[Id, Any]] = set()
        for at, entry in enumerate(entries):
            if entry.image == "" or last.get(entry.image, at) != at:
                numbers.append(None)
                continue
            if entry.image not in number_of:
                number_of[entry.image] = self._add_image(entry)
            elif not (entry.is_flat or self._records.is_table or self._may_recur(entry, seen)):
                raise InputError(
                    f"{self._place(entry.record)}: the image {entry.image!r:.80} has an earlier "
                    "record too. Give each image one record, and each frame of a video a name."
                )
            numbers.append(number_of[entry.image])
            if not entry.is_flat and _is_class(label := entry.values.get("class")):
                seen.add((entry.image, label))
        for file in self._records.files:
            if not file.records and file.image not in number_of:
                self._collector.add_image(file.image, file.image, None, None, file.path)
        return numbers

    def _may_recur(self, entry: _Entry, seen: set[tuple[Id, Any]]) -> bool:
        """Tell whether an entry is more of its file's image, or another of its image's classes."""
        label = entry.values.get("class")
        return self._has_file_per_image or (_is_class(label) and (entry.image, label) not in seen)

    def _add_image(self, entry: _Entry) -> int:
        name, file = str(entry.image), self._file_of(entry.record)[0]
        place = file.path if name == file.image else self._place(entry.record)
        if entry.is_flat and name != file.image:
            place = f"{file.path}, image {entry.image!r:.80}"
        facts = entry.values.get("image_attributes")
        facts = facts if isinstance(facts, dict) and not entry.is_flat else {}
        if not self._layout.adapt:  # they are the whole record
            own = self._found.paths.get("image", ("",))[-1].split("|")
            facts = {key: value for key, value in flatten(facts).items() if key not in own}
        if (video := entry.values.get("video")) is not None:
            facts = {**facts, "video": video}
        return self._collector.add_image(image_name(name), name, *self._size(entry), place, facts)

    def _size(self, entry: _Entry) -> tuple[float, float]:
        try:
            return float(entry.values["width"]), float(entry.values["height"])
        except MALFORMED:
            return math.nan, math.nan

    def _version_notes(self, entries: list[_Entry]) -> tuple[InputWarning, ...]:
        """Warn of images for which a labelling tool holds no set of objects, or several."""
        counts: Counter[Id] = Counter()
        for entry in entries if "versions" in self._found.paths else ():
            counts[entry.image] += entry.values["versions"]
        source, what = self._records.source, "annotation" if self._side == "gt" else "prediction"
        if counts and not any(counts.values()):
            raise InputError(
                f"{source}: no image has any {what}. {SWAPPED} Two sets of labels are compared by "
                "`detmap agree`."
            )
        notes: tuple[InputWarning, ...] = ()
        if several := [image for image, count in counts.items() if count > 1]:
            message = (
                f"{source}: {len(several):,} images have more than one {what}, such as "
                f"{several[0]!r:.80}, and the last of each was read. Export one per image."
            )
            notes += (InputWarning("several-annotations", message),)
        if self._side == "gt" and (none := [image for image in counts if not counts[image]]):
            message = (
                f"{source}: {len(none):,} images were skipped or not labelled yet, such as "
                f"{none[0]!r:.80}, so their detections count as false. Leave them out with "
                f"{option('only_images')}."
            )
            notes += (InputWarning("images-not-annotated", message),)
        return notes

    # ---- Objects ---------------------------------------------------------------------------------

    def _add_plain_boxes(self, rows: Columns, numbers: list[Any], corners: list[Any]) -> bool:
        """Add all the objects at once, as `_add_object` would, if they are sound upright boxes."""
        owners = rows[OWNER]
        if any(any(rows.get(name, ())) for name in ("skipped", *FLAG_ROLES)) or "mask" in rows:
            return False
        try:
            parts = [rows[name] for name in self._parts]
            boxes = np.array(parts[0], float) if len(parts) == 1 else np.array(parts, float).T
            has_scores = any(each is not None for each in rows.get("score", ()))
            scores = np.array(rows["score"] if has_scores else np.zeros(len(owners)), float)
            pairs = [*zip(*self._class_columns(rows), strict=True)]
            label_of = {pair: self._label(*pair) for pair in dict.fromkeys(pairs)}
        except MALFORMED:
            return False
        is_sound = boxes.shape == (len(owners), UPRIGHT) and scores.shape == (len(owners),)
        is_sound = is_sound and np.isfinite(boxes).all() and np.isfinite(scores).all()
        if not is_sound or not all(map(_is_class, label_of.values())):
            return False
        if self._far_edge:
            boxes = boxes * self._in_order(np.array(corners).T).T[owners] / self._far_edge
        label_of = {pair: str(label) for pair, label in label_of.items()}
        plain = PlainBoxes(
            labels=[*map(label_of.__getitem__, pairs)],
            corners=np.ascontiguousarray(boxes),
            scores=scores.tolist() if has_scores else None,
            flags=[0] * len(owners),
        )
        counts = Counter(owners)
        attributes = None
        if "attributes" in rows or "track" in rows:
            own = (rows.get(name) or [None] * len(owners) for name in ("attributes", "track"))
            attributes = [*map(_attributes, *own)]
        images = [numbers[entry] for entry in counts]
        self._collector.add_boxes(images, [*counts.values()], plain, attributes)
        return True

    def _in_order(self, corner: Any) -> Any:
        """Give an x and a y twice, in the order of the box's four numbers."""
        layout = self._options.boxes(self._side) or self._layout.boxes
        axes = {"yxyx": [1, 0, 1, 0], "xxyy": [0, 0, 1, 1]}.get(layout or "", [0, 1, 0, 1])
        return np.asarray(corner)[axes]

    def _class_columns(self, rows: Columns) -> tuple[list[Any], list[Any]]:
        is_classless = "class" not in rows and "class_id" not in rows
        is_classless |= "class_id" not in rows and all(each == "" for each in rows.get("class", ()))
        blank = [None] * len(rows[OWNER])
        if is_classless:
            rows["class"] = [NO_CLASS] * len(blank)
        return rows.get("class", blank), rows.get("class_id", blank)

    def _add_if_sound(self, row: dict[str, Any], image: Id, corner: tuple[float, float]) -> None:
        """Add one object. A faulty one is an error, unless a language model wrote it."""
        try:
            try:
                self._add_object(row, corner)
            except InputError:
                raise
            except MALFORMED as error:
                raise malformed(self._collector.place, self._found.name, error) from error
        except InputError as error:
            if self._faults is None:
                raise
            self._first_fault = self._first_fault or error
            self._faults.add(UNSOUND_BOX, image)
            self._collector.pass_over()

    def _add_object(self, row: dict[str, Any], corner: tuple[float, float]) -> None:
        collector = self._collector
        if row.get("skipped"):
            collector.skip(f"{row['skipped']!s:.40}")
            return
        box, rings = self._shape([row[name] for name in self._parts])
        rle = None
        if isinstance(mask := row.get("mask"), dict) and "counts" in mask:
            rle = mask
        elif (
            isinstance(mask, list) and len(mask) == CENTRED and not isinstance(mask[0], list | dict)
        ):
            rings = [self._turned(self._numbers(mask))]
        elif mask is not None and not (len(rings) == 1 and len(rings[0]) == CORNERED):
            rings = [self._numbers(ring) for ring in _rings(mask) if len(ring) >= 6]
            rings = rings or [[0.0] * 6]  # an empty mask covers nothing, whatever its box
        if self._far_edge:
            box = (np.array(box) * self._in_order(corner) / self._far_edge).tolist() if box else box
            rings = [
                [each * corner[at % 2] / self._far_edge for at, each in enumerate(ring)]
                for ring in rings
            ]
        flags = (
            flag
            for name, flag in FLAG_ROLES.items()
            if name in row and collector.is_set(row[name], f"the {name} flag")
        )
        is_classless = "class" not in row and "class_id" not in row
        collector.add(
            NO_CLASS if is_classless else self._label(row.get("class"), row.get("class_id")),
            **({"outline": rings[0], "more_outlines": rings[1:]} if rings else {"box": box}),
            rle=rle,
            score=row.get("score"),
            flags=sum(flags),
            attributes=_attributes(row.get("attributes"), row.get("track")),
        )
        self._has_outline.append(bool(rings))

    def _numbers(self, values: list[Any]) -> list[float]:
        return [self._collector.number(each, "a coordinate") for each in values]

    def _shape(self, parts: list[Any]) -> tuple[list[float], list[list[float]]]:
        """Give a box's four numbers, or else the outline of a rotated box or of points."""
        value = parts[0] if len(parts) == 1 else parts
        if len(parts) == CORNERED and parts[UPRIGHT:] == [None] * UPRIGHT:
            value = parts[:UPRIGHT]
        if value is None:
            raise InputError(f"{self._collector.place}: the box is missing")
        if isinstance(value, dict) or (isinstance(value, list) and value and _is_point(value[0])):
            numbers = self._numbers(_rings(value)[0])
            return (numbers, []) if len(numbers) == UPRIGHT else ([], [numbers])
        is_rotated = len(parts) == CENTRED or not (self._scored.is_box or self._scored.is_raster)
        counts = (UPRIGHT, CORNERED, *[CENTRED] * is_rotated)
        if not isinstance(value, list) or len(value) not in counts:
            raise UndescribedError(
                f"{self._collector.place}: {'.'.join(self._found.box[0]):.60} must hold four "
                f"numbers, but is {value!r:.60}."
            )
        numbers = self._numbers(value)
        if len(numbers) == UPRIGHT:
            return numbers, []
        return [], [self._turned(numbers) if len(numbers) == CENTRED else numbers]

    def _turned(self, numbers: list[float]) -> list[float]:
        """Give the corners of a centre, a size and an angle."""
        keys = [path[-1] for path in self._found.box[:UPRIGHT]] * (len(self._parts) == CENTRED)
        if abs(numbers[4]) > 2 * math.pi + 1e-3 or layout_by_names(keys) in ("xyxy", "xywh"):
            raise InputError(
                f"{self._collector.place}: a rotated box needs cx, cy, w and h, and then its "
                "angle in radians, clockwise."
            )
        return rotated_corners(np.array([numbers])).ravel().tolist()

    def _label(self, name: Any, index: Any) -> Any:
        """Give the class's number if it has one, whose name is noted."""
        name, index = (as_id(each) if isinstance(each, float) else each for each in (name, index))
        if name is None and isinstance(index, str):
            name, index = index, None
        if isinstance(name, list) and len(name) > 1:
            raise InputError(
                f"{self._collector.place} has several classes, {name!r:.80}. Keep one."
            )
        name = name[0] if isinstance(name, list) and name else name
        if index is None:
            self._has_numbers |= isinstance(name, int)
            return name
        earlier = self._names_by_index[str(index)] = self._names_by_index.get(str(index)) or name
        if name and name != earlier and folded_name(str(name)) != folded_name(str(earlier)):
            raise InputError(
                f"{self._collector.place}: class {index!r:.40} is {name!r:.60} here and "
                f"{earlier!r:.60} earlier. Are these two models' results? To go by the names "
                f"alone, give {option(f'{self._side}_fields', 'class=' + self._class_path())}."
            )
        return index

    def _class_path(self) -> str:
        return ".".join(step.partition("|")[0] for step in self._found.paths.get("class", ()))

    # ---- The whole side --------------------------------------------------------------------------

    def _finish(self, notes: tuple[InputWarning, ...]) -> Annotations:
        layout, side, source = self._layout, self._side, self._records.source
        names_corners = layout.boxes == "xyxy" and len(self._parts) > 1
        options = (
            self._options if names_corners else self._options._replace(**{f"{side}_boxes": None})
        )
        found = self._collector.finish(
            side, options, notes, layout.lists_images, own_keys=self._found.own_keys
        )
        if self._faults is not None:
            found = found._replace(
                notes=self._faults.notes(source, len(found.images.ids)) + found.notes
            )
        found = self._with_scores(self._with_box_format(found))
        classes, names, images = found.classes, self._names_by_index, found.images
        if any(name is not None for name in names.values()):
            classes = classes._replace(
                names=[normalized_name(str(names.get(str(each)) or each)) for each in classes.ids]
            )
        if NO_CLASS in classes.ids and len(classes.ids) > 1:
            row = (found.table.label == classes.ids.index(NO_CLASS)).argmax()
            place = found.origin.locate(found.table.positions()[row])
            raise InputError(f"{place}: the class name is missing")
        if self._goes_by_position:
            images = images._replace(ids=[*range(len(images.ids))], names=None)
        elif all(each.rpartition("/")[2].isdecimal() for each in images.display_names()):
            images = images._replace(names=None)
        has_numbers = self._has_numbers or (bool(names) and layout.has_ids)
        origin = found.origin._replace(
            class_numbers="number" if has_numbers else "index" if names else "name",
            names_corners=names_corners,
            has_ids=layout.has_ids or self._goes_by_position,
            is_answer=self._faults is not None,
            is_per_image=self._goes_by_position,
        )
        return found._replace(
            origin=origin, images=images, classes=classes, class_aliases=layout.class_aliases
        )

    def _with_scores(self, found: Annotations) -> Annotations:
        """Bring the scores to 1 at most. Where a layout may have none, make each 1."""
        if found.table.scores is None or not len(found.table):
            return found
        table = replace(found.table, scores=found.table.scores / self._layout.top_score)
        is_missing = np.isnan(found.table.scores)
        lacks_scores = is_missing.all() or (self._faults is not None and is_missing.any())
        if not (self._layout.is_unscored and lacks_scores) or self._options.is_tracking:
            return found._replace(table=table)
        if is_missing.all():
            return with_equal_scores(found)
        message = (
            f"{self._records.source}: there are {is_missing.sum():,} boxes without a score, so "
            "they rank last, with 0."
        )
        table = replace(table, scores=np.nan_to_num(found.table.scores))
        return found._replace(table=table, notes=(*found.notes, InputWarning(NO_SCORES, message)))

    def _with_box_format(self, found: Annotations) -> Annotations:
        """Give the boxes their layout.

        The collector took them for corners, which those around outlines are.
        """
        table = found.table
        has_outline = np.array(self._has_outline or [False] * len(table), bool)
        layout = self._options.boxes(self._side) or self._layout.boxes
        if layout is None:
            keys = [path[-1] if path else "" for path in self._found.box]
            numbers = table.boxes[~has_outline]
            layout = box_layout(numbers, keys, self._records.source, self._side, self._options)
        boxes, box_format = in_box_format(table.boxes, layout)
        if has_outline.any():
            corners, box_format = convert_boxes(boxes, box_format, "xyxy"), "xyxy"
            boxes = np.where(has_outline[:, None], table.boxes, corners)
        origin = found.origin._replace(corner_order=layout if layout in CORNER_ORDERS else None)
        return found._replace(
            origin=origin, table=replace(table, boxes=boxes, box_format=box_format)
        )


def _where(rows: Columns, kept: list[bool]) -> Columns:
    return {name: [*itertools.compress(values, kept)] for name, values in rows.items()}


def _without_padding(rows: Columns) -> Columns:
    """Keep as many of each image's rows as its count says."""
    seen: Counter[int] = Counter()
    kept = []
    for owner, count in zip(rows[OWNER], rows["count"], strict=True):
        seen[owner] += 1
        kept.append(not isinstance(count, int | float) or seen[owner] <= count)
    return _where(rows, kept)


def _is_class(label: Any) -> bool:
    return isinstance(label, str | int) and bool(str(label).strip())


def _attributes(stated: Any, track: Any) -> dict[str, Any] | None:
    attributes = stated if isinstance(stated, dict) else None
    return attributes if track is None else {**(attributes or {}), "track_id": track}
