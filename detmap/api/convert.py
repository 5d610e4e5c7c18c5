"""`detmap.convert`."""

import functools
import gzip
import importlib
import os
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from detmap.api.sides import DETECTIONS_ONLY, read_as_described
from detmap.challenges import challenge_of, require_support
from detmap.data import Annotations, AppliedFixes, Dataset, Table
from detmap.display import Presentable, Section
from detmap.formats.export import (
    CLASS_LISTS,
    Export,
    Shapes,
    Written,
    find_shapes,
    image_attributes,
    object_attributes,
    without_shape_columns,
)
from detmap.geometry import geometry
from detmap.geometry.rotated import BOX_KEYS
from detmap.joining import join
from detmap.joining.coordinates import known_sizes
from detmap.keywords import SCORING_ONLY, WRITERS, Keywords, PathLike
from detmap.options import Options, Side, public_function
from detmap.output import as_bytes, as_zip, write_atomically, write_folder
from detmap.parsing import gc_paused
from detmap.pipeline import (
    apply_selection,
    load_ground_truth,
    merge_classes,
    post_process,
    prepare,
    read_detections,
    read_side,
    recorded_options,
    require_scores,
    resolve_options,
    select,
    without_rows,
)
from detmap.protocols import COCO
from detmap.run import current_run, either_size_option, option
from detmap.utils import InputError, InputWarning, pluralize

if TYPE_CHECKING:
    from typing_extensions import Unpack


SHAPE_KEYS = ("segmentation", "keypoints", "num_keypoints", "bbox3d", *BOX_KEYS)  # of COCO records
HOLD_3D = ("coco", "csv")


@dataclass(frozen=True, repr=False)
class Conversion(Presentable):
    """What `detmap.convert` wrote. The warnings say what the format could not hold."""

    _rows_key = None

    path: str
    format: str
    side: Side
    counts: dict[str, int]  # of `images`, `classes`, and `objects` or `detections`
    warnings: list[InputWarning]

    def _document(self) -> dict[str, Any]:
        return {"path": self.path, "format": self.format, "side": self.side, "counts": self.counts}

    def _sections(self, most_rows: int | None) -> list[Section]:
        nouns = ("image", "class", "object" if self.side == "gt" else "detection")
        counts = ", ".join(map(pluralize, self.counts.values(), nouns))
        return [f"Wrote {self.path} ({self.format}): {counts}."]


@public_function(Keywords, ignored_config_keys=SCORING_ONLY)
def convert(
    source: Any,
    to: Literal["coco", "yolo", "voc", "csv"],
    output: PathLike,
    *,
    side: Side | None = None,
    gt: Any = None,
    **options: "Unpack[Keywords]",
) -> Conversion:
    """Write labels or detections, in any format that detmap reads, in another.

    Parameters
    ----------
    source
        The labels or the detections, as `evaluate` takes them.
    to, output
        "coco" and "csv" write a file. "yolo" and "voc" write a folder, which must be new or empty.
        Either is packed into a zip if the name ends in .zip.
    side
        "gt" for labels or "dt" for detections. By default, whatever has scores is detections.
    gt
        For detections: the ground truth, whose ids, names and image sizes they are to take.
    **options
        Those of `detmap.evaluate` that choose and read the input.

    Examples
    --------
    >>> import detmap, os, tempfile
    >>> folder = os.path.join(tempfile.mkdtemp(), "voc")
    >>> detmap.convert("fixtures/sample/gt.json", to="voc", output=folder).counts["classes"]
    6
    """
    resolved = resolve_options(options)
    _check_arguments(to, side, resolved)
    with gc_paused():
        if side is None:
            has_scores = (
                gt is not None or read_as_described(source, resolved).table.scores is not None
            )
            side = "dt" if has_scores else "gt"
        if side == "gt":  # so that one config can serve both sides
            resolved = resolved._replace(**dict.fromkeys(DETECTIONS_ONLY))
        elif resolved.fixes is not None:
            if resolved.config is None:
                raise InputError(f"{option('fixes')} changes labels, and these are detections")
            resolved = resolved._replace(fixes=None)
        export, notes, fixes = gather(source, side, gt, to, resolved)
        written = importlib.import_module(f"detmap.formats.{WRITERS[to]}.writer").write(export)
        misread = differences(export, written)
        counts = {"images": len(export.images.ids), "classes": len(export.classes.ids)}
        counts["objects" if side == "gt" else "detections"] = len(export.table)
        del export
    losses = [f"{to} cannot hold {each}." for each in written.losses]
    losses += [f"detmap would read this {to} back {each}." for each in misread]
    notes += [InputWarning(NOT_CONVERTED, each) for each in losses]
    warnings = current_run().screen(notes)
    _write(written, output)
    current_run().record(recorded_options(resolved, fixes))
    return Conversion(os.fspath(output), to, side, counts, warnings)


def _write(written: Written, output: PathLike) -> None:
    """Write a file or a folder, packed if its name ends in .zip or .gz.

    A zip holds a file under its own name, since servers read the challenge from that.
    """
    content, (stem, ending) = written.content, os.path.splitext(os.path.basename(output))
    if ending.lower() == ".zip":
        if isinstance(content, str):
            content = {stem.removesuffix(written.suffix) + written.suffix: content}
        write_atomically(output, as_zip(content))
    elif isinstance(content, str):
        is_packed = ending.lower() == ".gz"
        write_atomically(
            output, gzip.compress(as_bytes(content), 6, mtime=0) if is_packed else content
        )
    elif ending.lower() == ".gz":
        raise InputError(f"{output}: this format is a folder, which can be packed as a .zip")
    else:
        write_folder(output, content)


def _check_arguments(to: str, side: str | None, options: Options) -> None:
    if to not in WRITERS:
        raise InputError(f"cannot convert to {to!r}; choose from {', '.join(WRITERS)}")
    if side not in (None, "gt", "dt"):
        raise InputError(f'side must be "gt" or "dt"; got {side!r}')
    if refused := [name for name in SCORING_ONLY if getattr(options, name) not in (None, False)]:
        raise InputError(f"{option(refused[0])} is for scoring, and does not apply to convert")
    if options.protocol.iou_type == "boundary":
        raise InputError(
            f"convert does not write boundary shapes. Give {option('iou_type', 'segm')}."
        )
    if geometry(options.protocol.iou_type).is_ground_plan and to not in HOLD_3D:
        raise InputError(f"{to} cannot hold 3D boxes. Convert them to {' or '.join(HOLD_3D)}.")


# ---- Gathering the export ------------------------------------------------------------------------
#
# Gather all that `detmap.convert` is to write: the rows, their shapes and their attributes.

NOT_CONVERTED = "not-converted"


class _Original:
    """What is being converted. It can be read under any geometry, in pixels and with its names."""

    def __init__(self, source: Any, side: Side, gt: Any, options: Options) -> None:
        self._source, self._side, self._gt = source, side, gt if side == "dt" else None
        self._options = options
        self._reads: dict[str, Dataset | None] = {}
        self.field = "objects" if self._gt is None else "detections"  # of a dataset that it gives
        self.dataset, self.own, self.sigmas = self._read(options.protocol.iou_type)

    def _read(self, iou_type: str) -> tuple[Dataset, Annotations, Any]:
        """Give the joined dataset, the source's own side, and the sigmas that apply."""
        # Readers take LVIS's lists of classes only under rules that use them.
        is_first = iou_type == self._options.protocol.iou_type
        protocol = replace(self._options.protocol, iou_type=iou_type, verified_only=is_first)
        fixes = self._options.fixes if is_first else None
        options = self._options._replace(
            protocol=protocol, fixes=fixes, needs_labels=self._gt is None
        )
        if self._gt is not None:
            labels = read_side(self._gt, "gt", options)
            require_scores(own := read_detections(self._source, labels, options))
            return join(labels, own, options), own, labels.sigmas
        own = read_side(self._source, self._side, options)
        if self._side == "dt":
            require_scores(own)
            options = options._replace(
                names=options.dt_names or options.names, dt_names=None, gt_units=options.dt_units
            )
        return join(own, without_rows(own), options), own, own.sigmas

    def rows_as(self, table: Table, iou_type: str) -> Table | None:
        """Give the same rows as the reader gives them under a geometry, if it can."""
        if iou_type not in self._reads:
            self._reads[iou_type] = self._read_other(iou_type)
        if (found := self._reads[iou_type]) is None:
            return None
        read = getattr(found, self.field)
        held, wanted = read.positions(), table.positions()
        if np.array_equal(held, wanted):
            return read
        if self.dataset.fixes and found is not self.dataset:  # any row can stand in for a new one
            wanted = np.where(wanted < self.dataset.fixes.first_added, wanted, held[:1].sum())
        row_of = np.full(max(held.max(initial=0), wanted.max(initial=0)) + 1, -1)
        row_of[held] = np.arange(len(read))
        return None if ((rows := row_of[wanted]) < 0).any() else read.take(rows)

    def _read_other(self, iou_type: str) -> Dataset | None:
        if iou_type == self.dataset.iou_type:
            return self.dataset
        try:
            dataset, own, _ = self._read(iou_type)
        except InputError:
            return None
        # A line of numbers can be read as a pose or an outline, but then has another box.
        ours, theirs = (each.table.boxes_as("xyxy") for each in (self.own, own))
        is_same = ours.shape == theirs.shape and not (np.abs(ours - theirs) > 1e-9).any()
        return dataset if is_same else None


def gather(
    given: Any, side: Side, gt: Any, to: str, options: Options
) -> tuple[Export, list[InputWarning], AppliedFixes | None]:
    """Read the source as the writers take it, with the warnings about it so far."""
    require_support(options.protocol, "convert")
    source = _Original(given, side, gt, options)
    if options.sigmas is None:
        options = options._replace(sigmas=source.sigmas)
    dataset, own = prepare(source.dataset, options), challenge_of(options.protocol).own_warnings
    notes = [note for note in source.dataset.notes if note.code not in own]
    origin = dataset.object_origin if source.field == "objects" else dataset.detection_origin
    if not source.dataset.in_pixels and origin.in_pixels and to != "yolo":
        raise InputError(
            f"{origin.source} is in fractions of the image, and {to} needs pixels. Give "
            f"{either_size_option()}."
        )
    if dataset.in_pixels and options.images is not None:  # scoring measures only what it needs
        every = np.ones(len(dataset.images.ids), bool)
        sizes = known_sizes(dataset.images, origin.source, every, options)[0]
        dataset = replace(dataset, images=dataset.images._replace(sizes=sizes))
    if source.field == "detections":
        dataset = _known_to(
            load_ground_truth(gt, options._replace(needs_labels=False)), dataset, to, options, notes
        )
    elif side == "dt":
        dataset = replace(dataset, objects=dataset.detections, detections=dataset.objects)
    dataset = apply_selection(post_process(dataset, options) if side == "dt" else dataset, options)
    table = dataset.objects if side == "gt" else dataset.detections

    read_as = functools.partial(source.rows_as, table)
    document = source.own.document() if source.own.document and to == "coco" else None
    keeps_records = document is not None
    shapes = find_shapes(table, dataset.iou_type, read_as, is_coco=source.own.document is not None)
    if dataset.fixes is not None:
        shapes, document = _as_fixed(dataset.fixes, table, shapes, document, notes)
    if keeps_records or geometry(dataset.iou_type).is_ground_plan:
        table = _with_stated_boxes(table, read_as(dataset.iou_type), dataset.iou_type)
    attributes = (
        {} if keeps_records else object_attributes(origin, table, dataset.images, dataset.classes)
    )
    if shapes.cuboids and origin.format == "table":
        attributes = without_shape_columns(attributes)
    lists = zip(CLASS_LISTS, (dataset.verified, dataset.non_exhaustive), strict=True)
    # YOLO's class numbers must be those that the ground truth converts to.
    numbered_as = dataset.object_origin if to == "yolo" and gt is not None else origin
    is_alone = source.field == "objects"
    export = Export(
        origin=numbered_as._replace(in_pixels=dataset.in_pixels),
        images=dataset.images,
        classes=dataset.classes if is_alone else dataset.classes._replace(frequencies=None),
        table=table,
        iou_type=dataset.iou_type,
        shapes=shapes,
        attributes=attributes,
        image_attributes=image_attributes(origin, dataset.images, attributes) if is_alone else {},
        class_lists={key: pairs for key, pairs in lists if pairs is not None and is_alone},
        document=document,
        sigmas=_own_sigmas(options),
        follows_gt=gt is not None,
    )
    if to == "coco" and not keeps_records and dataset.iou_type == "bbox" and shapes.masks:
        notes += _areas_of_boxes(dataset, table, read_as("segm"), options)
    return export, notes, dataset.fixes


def _as_fixed(
    fixes: AppliedFixes,
    table: Table,
    shapes: Shapes,
    document: Mapping[str, Any] | None,
    notes: list[InputWarning],
) -> tuple[Shapes, Mapping[str, Any] | None]:
    """Leave the added and moved labels nothing but their boxes, since old shapes would not fit."""
    redrawn = set(np.flatnonzero(np.isin(table.positions(), fixes.redrawn)).tolist())
    columns: dict[str, Any] = {
        kind: [None if row in redrawn else value for row, value in enumerate(column)]
        for kind in ("masks", "keypoints", "cuboids")
        if redrawn and (column := getattr(shapes, kind))
    }
    if redrawn and (columns or shapes.has_rotated_boxes):
        message = (
            f"The other labels have shapes beside their boxes, but a fix has only a box. So "
            f"{pluralize(len(redrawn), 'label')} that the fixes added or moved can have none."
        )
        notes.append(InputWarning(NOT_CONVERTED, message))
    if shapes.keypoint_counts is not None:
        counts = enumerate(shapes.keypoint_counts)
        columns["keypoint_counts"] = [0.0 if row in redrawn else each for row, each in counts]
    if document is not None:
        records = list(document["annotations"][: fixes.first_added])
        records += [{}] * fixes.summary["add"]
        # pycocotools needs these two keys in every record of poses.
        width = next((len(pose) for pose in shapes.keypoints or () if pose), 0)
        no_pose = {"keypoints": [0] * width, "num_keypoints": 0} if width else {}
        for at in fixes.redrawn.tolist():
            kept = {key: each for key, each in records[at].items() if key not in SHAPE_KEYS}
            records[at] = kept | no_pose
        document = {**document, "annotations": records}
    return shapes._replace(**columns), document


def _with_stated_boxes(table: Table, stated: Table | None, iou_type: str) -> Table:
    """Restore the source's boxes, where a geometry has put its shapes' extents in their place."""
    if stated is None:
        return table
    if geometry(iou_type).is_ground_plan:
        return replace(table, boxes=stated.boxes, box_format=stated.box_format, area=stated.area)
    boxes = np.where(np.isnan(stated.boxes), table.boxes_as(stated.box_format), stated.boxes)
    return replace(table, boxes=boxes, box_format=stated.box_format)


def _own_sigmas(options: Options) -> list[float] | None:
    if options.sigmas is None:
        return None
    from detmap.geometry.keypoints import COCO_SIGMAS, read_sigmas

    sigmas = read_sigmas(options.sigmas).tolist()
    return None if sigmas == COCO_SIGMAS.tolist() else sigmas


def _areas_of_boxes(
    dataset: Dataset, table: Table, masked: Table | None, options: Options
) -> list[InputWarning]:
    """Warn if an object's mask lies in another size range than its box, as COCO holds one area."""
    if masked is None or table.area is not None:
        return []
    no_rows = replace(masked.take(np.empty(0, np.intp)), scores=np.empty(0))
    try:
        as_masks = replace(dataset, objects=masked, detections=no_rows)
        areas = geometry("segm").prepare(as_masks, options).objects.areas()
    except InputError:
        return []
    edges = [size.high for size in COCO.size_ranges[1:-1]]
    if not (
        moved := np.count_nonzero(np.digitize(areas, edges) != np.digitize(table.areas(), edges))
    ):
        return []
    message = (
        f"coco cannot hold two areas, and {moved:,} masks lie in another size range than their "
        f"boxes. These are the boxes' areas: for the masks' give {option('iou_type', 'segm')}."
    )
    return [InputWarning(NOT_CONVERTED, message)]


def _known_to(
    gt: Dataset, dataset: Dataset, to: str, options: Options, notes: list[InputWarning]
) -> Dataset:
    """Keep only the ground truth's images and classes, so that both convert to the same numbers."""
    from detmap.checks.submission import class_numbering

    # Leaving out the unknown classes would remove the only sign of this.
    for code, message in current_run().screen(class_numbering(dataset)):
        raise InputError(f"{message} If the ids are right, give {option('allow', code)}.")
    image_ids = set(gt.images.ids)
    images = np.array([each in image_ids for each in dataset.images.ids], bool)
    images |= to != "coco"  # an image without labels has a name, but no id
    if options.class_agnostic:
        gt, dataset = merge_classes(gt), merge_classes(dataset)
    # By name, since a class map may give a merged class the id and place of a detected one.
    keys = [
        each.display_names() if gt.classes.names else each.ids
        for each in (gt.classes, dataset.classes)
    ]
    label_of = {key: label for label, key in enumerate(keys[0])}
    labels = [label_of.get(key, -1) for key in keys[1]]
    known = select(dataset, options.protocol, images)
    same_images = np.arange(len(known.images.ids), dtype=np.int32)
    known = known.renumber(same_images, np.array(labels, np.int32), classes=gt.classes)
    if count := len(dataset.detections) - len(known.detections):
        left_out = pluralize(count, "detection")
        message = f"Left out {left_out} of images or classes that the ground truth lacks."
        notes.append(InputWarning(NOT_CONVERTED, message))
    return known


# ---- Reading it back -----------------------------------------------------------------------------
#
# Read what a writer made before it is saved, so that no loss goes unnamed.
#
# The writers name the losses that they know of. This finds those that depend on the data, such as a
# box of four zeros, which in a table means no box.


def differences(export: Export, written: Written) -> list[str]:
    """Say how the output would be misread, as phrases that complete "detmap would read it"."""
    rows = np.arange(len(export.table)) if written.rows is None else written.rows
    if not len(rows):
        return []
    side: Side = "gt" if export.table.scores is None else "dt"
    options = Options.of({"iou_type": written.iou_type})._replace(sigmas=export.sigmas)
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, f"output{written.suffix}")
        _save(written.content, path)
        try:
            read = read_side(path, side, options)
        except InputError as error:
            return [f"with an error: {str(error).replace(path, 'the output').rstrip('.')}"]
    return [*_differences(export, written, rows, read)]


def _save(content: str | Mapping[str, str], path: str) -> None:
    with open(path, "wb") as file:
        if isinstance(content, str):
            file.write(as_bytes(content))
        else:  # a zip is read as a folder, and is far quicker to write
            file.write(as_zip({f"output/{name}": text for name, text in content.items()}, level=0))


def _differences(
    export: Export, written: Written, rows: np.ndarray, read: Annotations
) -> Iterator[str]:
    table, is_dt = export.table.take(rows), export.table.scores is not None
    counts = {
        "detections" if is_dt else "objects": (len(table), len(read.table)),
        "classes": (len(np.unique(table.label)), len(np.unique(read.table.label))),
        "images": (len(np.unique(table.image)), len(np.unique(read.table.image)))
        if is_dt
        else (len(export.images.ids), len(read.images.ids)),
    }
    for noun, (meant, found) in counts.items():
        if found != meant:
            yield f"with {found:,} {noun} rather than {meant:,}"
    if read.normalized != written.in_fractions:
        yield f"in {'fractions of the image' if read.normalized else 'pixels'}"
    elif written.keeps_boxes and len(table) == len(read.table):
        ours, theirs = (np.sort(each.boxes_as("xyxy"), axis=0) for each in (table, read.table))
        if not np.allclose(ours, theirs, rtol=1e-9, atol=0):
            yield "with other boxes"
