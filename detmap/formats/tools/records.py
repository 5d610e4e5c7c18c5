"""Turn the records of one tool's JSON into annotations."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from detmap.data import CROWD, Annotations, Id, Table, convert_boxes
from detmap.data.ids import folded_name, image_name
from detmap.formats import NO_CLASS, SWAPPED
from detmap.formats.collector import Collector
from detmap.formats.names import normalized_name
from detmap.formats.table import in_fractions
from detmap.formats.table.columns import as_id
from detmap.formats.tools.layouts import TOOLS, Record, Size, Tool
from detmap.geometry import geometry
from detmap.options import Options, Side
from detmap.parsing.json_records import lookup
from detmap.run import option
from detmap.utils import InputError, InputWarning

MALFORMED = (AttributeError, IndexError, KeyError, OverflowError, TypeError, ValueError)


class RecordFile(NamedTuple):
    path: str
    image: str  # that of the records which name none
    records: list[Any]
    is_lines: bool = False

    def place(self, position: int) -> str:
        return f"{self.path}, record {position + 1}" if len(self.records) > 1 else self.path


class _Entry(NamedTuple):
    """Some or all of the objects of one image."""

    image: Id
    place: str
    record: Record
    objects: list[Any]
    size: Size

    @property
    def is_flat(self) -> bool:
        return bool(self.objects) and self.objects[0] is self.record


def objects_of(tool: Tool, record: Any) -> list[Any] | None:
    for key in tool.objects.split("|") if isinstance(record, dict) else ():
        if isinstance(found := record.get(key) if key else [record], list):
            return found
    return None


class ToolReader:
    def __init__(self, name: str, source: str, side: Side, options: Options) -> None:
        self._name, self._tool, self._source = name, TOOLS[name], source
        self._side, self._options = side, options
        self._collector = Collector(source, name)
        self._needs_outlines = not geometry(options.protocol.iou_type).is_box
        self._has_numbers = False  # where the class's name should be
        self._has_outline: list[bool] = []
        self._names_by_index: dict[str, Any] = {}

    def read(self, files: list[RecordFile], notes: tuple[InputWarning, ...]) -> Annotations:
        entries = [
            # Frames are counted anew in each video's file.
            entry._replace(image=f"{file.image}/{entry.image}")
            if isinstance(entry.image, int) and len(files) > 1 and len(file.records) > 1
            else entry
            for file in files
            for entry in self._entries(file)
        ]
        notes += self._version_notes(entries)
        last = {entry.image: entry for entry in entries if self._has_versions(entry)}
        entries = [entry for entry in entries if last.get(entry.image, entry) is entry]
        has_sizes = all(entry.size[0] > 0 for entry in entries if entry.objects)
        number_of: dict[Id, int] = {}
        for entry in entries:
            if entry.image not in number_of:
                number_of[entry.image] = self._add_image(entry)
            elif entry.is_flat:
                self._collector.return_to(number_of[entry.image])
            else:
                raise InputError(
                    f"{entry.place}: the image {entry.image!r:.80} has an earlier record too. "
                    "Give each image one record, and each frame of a video a name."
                )
            for each in entry.objects:
                self._add_object(each, entry.size, entry.size if has_sizes else (1, 1))
        return self._finish(notes, has_sizes, [*number_of])

    def _entries(self, file: RecordFile) -> Iterator[_Entry]:
        tool = self._tool
        if not file.records:
            yield _Entry(file.image, file.path, {}, [], (math.nan, math.nan))
        for position, record in enumerate(file.records):
            place = file.place(position)
            try:
                record = tool.adapt(record, self._side) if tool.adapt else record
                width, height = (float(lookup(record, each) or "nan") for each in tool.size.split())
            except InputError as error:
                raise InputError(f"{place}: {error}") from None
            except MALFORMED as error:
                raise self._malformed(place, error) from error
            if (found := objects_of(tool, record)) is None:
                raise self._malformed(place, KeyError(tool.objects.partition("|")[0]))
            entry = _Entry(
                lookup(record, tool.image, str | int), place, record, found, (width, height)
            )
            if entry.image is None and len(file.records) > 1 and not entry.is_flat:
                raise self._malformed(place, KeyError(tool.image.partition("|")[0]))
            if entry.image is None:
                entry = entry._replace(image=file.image, place=file.path)
            elif entry.is_flat:
                entry = entry._replace(place=f"{file.path}, image {entry.image!r:.80}")
            yield entry

    def _malformed(self, place: str, error: Exception) -> InputError:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else f"{error!s:.80}"
        return InputError(f"{place} is not as in {self._name} JSON: {cause}")

    def _has_versions(self, entry: _Entry) -> bool:
        return self._tool.lists_images and "versions" in entry.record

    def _version_notes(self, entries: list[_Entry]) -> tuple[InputWarning, ...]:
        """Warn of images for which a labelling tool holds no set of objects, or several."""
        counts: dict[Id, int] = {}
        for entry in entries:
            if self._has_versions(entry):
                counts[entry.image] = counts.get(entry.image, 0) + entry.record["versions"]
        what = "annotation" if self._side == "gt" else "prediction"
        if counts and not any(counts.values()):
            raise InputError(f"{self._source}: no image has any {what}. {SWAPPED}")
        notes: tuple[InputWarning, ...] = ()
        if several := [image for image, count in counts.items() if count > 1]:
            message = (
                f"{self._source}: {len(several):,} images have more than one {what}, such as "
                f"{several[0]!r:.80}, and the last of each was read. Export one per image."
            )
            notes += (InputWarning("several-annotations", message),)
        if self._side == "gt" and (none := [image for image in counts if not counts[image]]):
            message = (
                f"{self._source}: {len(none):,} images were skipped or not labelled yet, such as "
                f"{none[0]!r:.80}, so their detections count as false. Leave them out with "
                f"{option('only_images')}."
            )
            notes += (InputWarning("images-not-annotated", message),)
        return notes

    def _add_image(self, entry: _Entry) -> int:
        name = str(entry.image)
        facts = None if entry.is_flat else lookup(entry.record, self._tool.image_attributes, dict)
        return self._collector.add_image(image_name(name), name, *entry.size, entry.place, facts)

    def _add_object(self, record: Any, size: Size, target: Size) -> None:
        """Add one object.

        `target` is what the image's far corner becomes, if the tool has a unit of its own.
        """
        tool, collector = self._tool, self._collector
        try:
            outline = tool.outline(record, size, self._needs_outlines) if tool.outline else None
            numbers = outline or self._box(record)
        except MALFORMED as error:
            raise self._malformed(collector.place, error) from error
        if tool.kind and not outline and numbers[-1] is None:
            collector.skip(f"{lookup(record, tool.kind)!s:.40}")
            return
        numbers = [collector.number(each, "a coordinate") for each in numbers]
        if tool.full_side:
            numbers = [each * target[at % 2] / tool.full_side for at, each in enumerate(numbers)]
        score = None if self._side == "gt" and tool.scores_labels else lookup(record, tool.score)
        attributes = lookup(record, tool.attributes, dict)
        if (track := record.get("track_id")) is not None:
            attributes = {**(attributes or {}), "track_id": track}
        is_crowd = collector.is_set(lookup(record, tool.crowd), "the crowd flag")
        shape: dict[str, Any] = {"outline" if outline else "box": numbers}
        label = self._label(record)
        collector.add(label, **shape, score=score, flags=CROWD * is_crowd, attributes=attributes)
        self._has_outline.append(bool(outline))

    def _box(self, record: Any) -> list[Any]:
        if " " in self._tool.box:
            return [lookup(record, path) for path in self._tool.box.split()]
        if len(numbers := lookup(record, self._tool.box, list | tuple) or ()) != 4:
            raise ValueError(f"{self._tool.box.partition('|')[0]} must hold four numbers")
        return list(numbers)

    def _label(self, record: Any) -> Any:
        """Give the class's number if it has one, whose name is noted."""
        paths = self._tool.label, self._tool.class_id
        name, index = (
            as_id(each) if isinstance(each, float) else each
            for each in (lookup(record, path) for path in paths)
        )
        if name is None and isinstance(index, str):
            name, index = index, None
        if isinstance(name, list) and name:
            raise InputError(
                f"{self._collector.place} has several classes, {name!r:.80}. Keep one."
            )
        if index is None:
            self._has_numbers |= isinstance(name, int)
            return name
        earlier = self._names_by_index[str(index)] = self._names_by_index.get(str(index)) or name
        if name and name != earlier and folded_name(str(name)) != folded_name(str(earlier)):
            raise InputError(
                f"{self._collector.place}: class {index!r:.40} is {name!r:.60} here and "
                f"{earlier!r:.60} earlier. Are these two models' results?"
            )
        return index

    def _finish(
        self, notes: tuple[InputWarning, ...], has_sizes: bool, images: list[Id]
    ) -> Annotations:
        tool, side = self._tool, self._side
        names_corners = tool.box_format == "xyxy" and " " in tool.box
        options = (
            self._options if names_corners else self._options._replace(**{f"{side}_boxes": None})
        )
        found = self._collector.finish(side, options, notes, listed=tool.lists_images)
        table = self._with_box_format(found.table)
        has_no_scores = table.scores is not None and len(table) and np.isnan(table.scores).all()
        if tool.is_unscored and has_no_scores:
            table = replace(table, scores=np.ones(len(table)))
            message = (
                f"{self._source} has no scores, so each is 1 and AP depends on the order of the "
                "boxes. Precision, recall and F1 do not: see `detmap thresholds`."
            )
            found = found._replace(notes=(*found.notes, InputWarning("no-scores", message)))
        classes, names = found.classes, self._names_by_index
        if any(name is not None for name in names.values()):
            classes = classes._replace(
                names=[normalized_name(str(names.get(str(each)) or each)) for each in classes.ids]
            )
        if NO_CLASS in classes.ids and len(classes.ids) > 1:
            row = (table.label == classes.ids.index(NO_CLASS)).argmax()
            raise InputError(
                f"{found.origin.locate(table.positions()[row])}: the class name is missing"
            )
        are_frames = all(str(each).rpartition("/")[2].isdecimal() for each in images)
        return found._replace(
            origin=found.origin._replace(
                class_numbers="index" if names else "number" if self._has_numbers else "name",
                names_corners=names_corners,
            ),
            images=found.images._replace(names=None) if are_frames else found.images,
            classes=classes,
            table=table,
            normalized=not has_sizes if tool.full_side else in_fractions(table.boxes),
        )

    def _with_box_format(self, table: Table) -> Table:
        """Give the boxes the tool's layout.

        The collector took them for corners, which those around outlines are.
        """
        box_format = self._options.boxes(self._side) or self._tool.box_format
        if not any(self._has_outline):
            return replace(table, box_format=box_format)
        corners = convert_boxes(table.boxes, box_format, "xyxy")
        return replace(
            table, boxes=np.where(np.array(self._has_outline)[:, None], table.boxes, corners)
        )
