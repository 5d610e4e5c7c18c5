"""`detmap.convert`."""

import importlib
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from detmap.api.entry import public, record_applied, spell_warnings
from detmap.api.options import recorded_options
from detmap.data.keywords import Keywords, PathLike, flag_of
from detmap.data.options import Options, Side
from detmap.data.tables import Dataset, Table
from detmap.display.overview import pluralize
from detmap.display.printable import Printable
from detmap.display.terminal import Section
from detmap.engine.edits import post_process
from detmap.engine.selection import apply_selection, select
from detmap.geometry import geometry
from detmap.io import readers
from detmap.io.joining import join
from detmap.io.joining.pixels import known_sizes
from detmap.io.loading import (
    load_ground_truth,
    prepare,
    read_detections,
    require_scores,
    without_rows,
)
from detmap.io.writers import SCORING_ONLY, WRITERS
from detmap.io.writers.export import Export
from detmap.io.writers.shapes import coco_keypoints, coco_masks
from detmap.native import use_threads
from detmap.utils.exceptions import InputError, InputWarning
from detmap.utils.output import JSON_FORMAT_VERSION, jsonable, write_atomically, write_folder

if TYPE_CHECKING:
    from typing_extensions import Unpack

DETECTION_LAYOUT = ("dt_format", "dt_boxes", "score_position")
DETECTIONS_ONLY = (*DETECTION_LAYOUT, "dt_names", "min_score", "nms")
IOU_TYPES = ("bbox", "segm", "keypoints", "obb", "polygon")


@dataclass(frozen=True, repr=False)
class Conversion(Printable):
    """What `detmap.convert` wrote. The warnings say what the format could not hold."""

    path: str
    format: str
    side: Side
    counts: dict[str, int]  # of `images`, `classes`, and `objects` or `detections`
    warnings: list[InputWarning]

    def to_dict(self) -> dict[str, Any]:
        """What `detmap convert --json` prints."""
        return jsonable({"format_version": JSON_FORMAT_VERSION, **vars(self)})

    def _sections(self, most_rows: int | None) -> list[Section]:
        nouns = ("image", "class", "object" if self.side == "gt" else "detection")
        counts = ", ".join(map(pluralize, self.counts.values(), nouns))
        return [
            f"Wrote {self.path} ({self.format}): {counts}.",
            *map(str, self.warnings if most_rows else []),
        ]


@public(Keywords, passes_over=SCORING_ONLY)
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
    resolved = Options.of(options)
    _check_arguments(to, side, resolved)
    with use_threads(resolved.threads):
        side = side or ("dt" if gt is not None else _guess_side(source, resolved))
        if side == "gt":  # so that one config can serve both sides
            resolved = resolved._replace(**dict.fromkeys(DETECTIONS_ONLY))
        export, notes = _export(source, side, gt, to, resolved)
        written = importlib.import_module(f"detmap.io.writers.{WRITERS[to]}").write(export)
    losses = [InputWarning("not-converted", f"{to} cannot hold {each}.") for each in written.losses]
    warnings = resolved.screen(spell_warnings([*notes, *losses]))
    if isinstance(written.content, Mapping):
        write_folder(output, written.content)
    else:
        write_atomically(output, written.content)
    record_applied(recorded_options(resolved))
    counts = {"images": len(export.images.ids), "classes": len(export.classes.ids)}
    counts["objects" if side == "gt" else "detections"] = len(export.table)
    return Conversion(os.fspath(output), to, side, counts, warnings)


def _check_arguments(to: str, side: str | None, options: Options) -> None:
    if to not in WRITERS:
        raise InputError(f"cannot convert to {to!r}; choose from {', '.join(WRITERS)}")
    if side not in (None, "gt", "dt"):
        raise InputError(f'side must be "gt" or "dt"; got {side!r}')
    if refused := [name for name in SCORING_ONLY if getattr(options, name) not in (None, False)]:
        raise InputError(f"{flag_of(refused[0])} is for scoring, and does not apply to convert")
    if options.protocol.iou_type not in IOU_TYPES:
        raise InputError(f"convert does not write {options.protocol.iou_type} shapes")


def _guess_side(source: Any, options: Options) -> Side:
    """If the source is neither, the error is that of the side which the options describe."""
    has_layout = any(getattr(options, name) is not None for name in DETECTION_LAYOUT)
    if has_layout and _has_scores(source, options):
        return "dt"
    try:
        labels = readers.read(source, "gt", options)
    except InputError as as_labels:
        try:
            require_scores(readers.read(source, "dt", options))
        except InputError:
            if any(getattr(options, name) is not None for name in DETECTIONS_ONLY):
                raise
            raise as_labels from None
        return "dt"
    if labels.origin.is_per_image and len(labels.table) and _has_scores(source, options):
        return "dt"  # arrays' reader passes over the scores of labels without a note
    return "dt" if "ground-truth-has-scores" in dict(labels.notes) else "gt"


def _has_scores(source: Any, options: Options) -> bool:
    try:
        require_scores(readers.read(source, "dt", options))
    except InputError:
        return False
    return True


def _joined(source: Any, side: Side, gt: Any, options: Options) -> tuple[Dataset, str]:
    """The source in pixels and with its names, and the table of the dataset that holds it."""
    if side == "dt" and gt is not None:
        labels = readers.read(gt, "gt", options)
        require_scores(own := read_detections(source, labels, options))
        return join(labels, own, options), "detections"
    own = readers.read(source, side, options)
    if side == "dt":
        require_scores(own)
        options = options._replace(names=options.dt_names or options.names, dt_names=None)
    return join(own, without_rows(own), options), "objects"


def _export(
    source: Any, side: Side, gt: Any, to: str, options: Options
) -> tuple[Export, list[InputWarning]]:
    joined, field = _joined(source, side, gt, options)
    dataset, notes = prepare(joined, options), list(joined.notes)
    origin = dataset.object_origin if field == "objects" else dataset.detection_origin
    if not dataset.in_pixels and origin.in_pixels and to != "yolo":
        raise InputError(
            f"{origin.source} is in fractions of the image, and {to} needs pixels. "
            "Give --images or --image-sizes."
        )
    if dataset.in_pixels and options.images is not None:  # scoring measures only what it needs
        every = np.ones(len(dataset.images.ids), bool)
        sizes = known_sizes(dataset.images, origin.source, every, options)[0]
        dataset = replace(dataset, images=dataset.images._replace(sizes=sizes))
    if field == "detections":
        dataset = _known_to(load_ground_truth(gt, options), dataset, options, notes)
    elif side == "dt":
        dataset = replace(dataset, objects=dataset.detections, detections=dataset.objects)
    dataset = apply_selection(post_process(dataset, options) if side == "dt" else dataset, options)
    table = dataset.objects if side == "gt" else dataset.detections

    def read_as(iou_type: str) -> Table | None:
        """The rows as they were read under another geometry, if the source can be read so."""
        under = options._replace(protocol=replace(options.protocol, iou_type=iou_type))
        try:
            read = getattr(_joined(source, side, gt, under)[0], field)
        except InputError:
            return None
        row_of = dict(zip(read.positions().tolist(), range(len(read)), strict=True))
        rows = [row_of.get(position) for position in table.positions().tolist()]
        return None if None in rows else read.take(np.array(rows, np.intp))

    masks, poses = _masks(table, dataset.iou_type, read_as), read_as("keypoints")
    keypoints = coco_keypoints(poses) if poses else []
    counts = poses.shapes.get("num_keypoints") if poses else None
    # YOLO's class numbers must be those that the ground truth converts to.
    numbered_as = dataset.object_origin if to == "yolo" and gt is not None else origin
    export = Export(
        origin=numbered_as._replace(attributes=origin.attributes, in_pixels=dataset.in_pixels),
        images=dataset.images,
        classes=dataset.classes,
        table=table,
        iou_type=dataset.iou_type,
        masks=masks if any(masks) else None,
        keypoints=keypoints if any(keypoints) else None,
        keypoint_counts=None if counts is None else np.asarray(counts).tolist(),
        follows_gt=gt is not None,
    )
    return export, notes


def _masks(table: Table, iou_type: str, read_as: Callable[[str], Table | None]) -> list[Any]:
    """The outlines that were asked for, or else any masks that the source holds."""
    shape = geometry(iou_type)
    if shape.is_box or shape.is_pose or shape.is_raster:
        masked = read_as("segm")
        return coco_masks(masked) if masked else []
    outlines = (shape.outlines(table, row) for row in range(len(table)))
    return [[ring.ravel().tolist() for ring in rings] for rings in outlines]


def _known_to(
    gt: Dataset, dataset: Dataset, options: Options, notes: list[InputWarning]
) -> Dataset:
    """Only the ground truth's own images and classes, so that both convert to the same numbers."""
    image_ids = set(gt.images.ids)
    images = np.array([each in image_ids for each in dataset.images.ids], bool)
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
        notes.append(InputWarning("not-converted", message))
    return known
