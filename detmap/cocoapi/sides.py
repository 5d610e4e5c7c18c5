"""From two `COCO` objects to a dataset of the chosen images and classes."""

from collections import defaultdict
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from detmap.cocoapi.coco import unedited_columns
from detmap.cocoapi.files import SideColumns, numbered
from detmap.cocoapi.params import Params, protocol_of
from detmap.cocoapi.results import Record
from detmap.data import CROWD, Annotations, Dataset, Origin, Table
from detmap.native import Floats, use_threads
from detmap.options import Options, Side
from detmap.pipeline import merge_classes, prepare, require_scores
from detmap.utils import DetmapWarning, warn_caller

RecordsByCell = defaultdict[tuple[Any, Any], list[Record]]

ORIGINS = {
    side: Origin(f"the {name} chosen by params", "coco", class_numbers="category_id", has_ids=True)
    for side, name in (("gt", "ground truth"), ("dt", "detections"))
}


class ChosenRows(NamedTuple):
    """The chosen rows of one side."""

    annotations: Annotations
    ids: np.ndarray
    area: Floats | None = None  # what the detections' records state, NaN where they do not


class PairedSides(NamedTuple):
    """Both sides, with images and classes numbered as `params` orders them."""

    dataset: Dataset
    object_ids: np.ndarray
    detection_ids: np.ndarray


def chosen_records(coco: Any, params: Params) -> list[Record]:
    classes = params.catIds if params.useCats else []
    return coco.loadAnns(coco.getAnnIds(imgIds=params.imgIds, catIds=classes))


def records_by_cell(coco: Any, side: Side, params: Params) -> RecordsByCell:
    """Make `_gts` or `_dts`.

    Records are edited as pycocotools does, since subclasses rely on that.
    """
    cells: RecordsByCell = defaultdict(list)
    for record in chosen_records(coco, params):
        if params.iouType == "segm":
            record["segmentation"] = coco.annToRLE(record)
        if side == "gt":
            is_unlabelled = params.iouType == "keypoints" and record["num_keypoints"] == 0
            record["ignore"] = is_unlabelled or record.get("iscrowd", False)
        cells[record["image_id"], record["category_id"]].append(record)
    return cells


def pair_sides(gt: Any, dt: Any, params: Params) -> PairedSides:
    image_ids = np.array(params.imgIds).tolist()
    objects = _choose(gt, "gt", image_ids, params)
    _warn_of_misread_ids(objects.ids)
    return _pair(objects, _choose(dt, "dt", image_ids, params), params)


def pair_records(objects: list[Record], detections: list[Record], params: Params) -> PairedSides:
    """Pair one image's records, whatever their classes, as one cell."""
    image_ids = [objects[0]["image_id"]]
    classes = list({record["category_id"]: None for record in objects + detections})
    sides: dict[Side, list[Record]] = {"gt": objects, "dt": detections}
    gt, dt = (
        _in_one_class(_from_records(records, [], side, image_ids, classes, params.iouType))
        for side, records in sides.items()
    )
    return _pair(gt, dt, params)


def _in_one_class(chosen: ChosenRows) -> ChosenRows:
    table = chosen.annotations.table
    table = replace(table, label=np.zeros_like(table.label))
    return chosen._replace(annotations=chosen.annotations._replace(table=table))


def _pair(gt: ChosenRows, dt: ChosenRows, params: Params) -> PairedSides:
    sigmas = params.kpt_oks_sigmas if params.iouType == "keypoints" else None
    options = Options(protocol_of(params), sigmas=sigmas)
    # Both sides are in the numbering of `params` already, so there is nothing to join.
    objects, detections = gt.annotations, dt.annotations
    require_scores(detections)
    images = objects.images
    if (stated := detections.images.sizes) is not None:
        sizes = (
            stated
            if images.sizes is None
            else np.where(np.isnan(images.sizes), stated, images.sizes)
        )
        images = images._replace(sizes=sizes)
    tables, origins = (objects.table, detections.table), (objects.origin, detections.origin)
    dataset = prepare(Dataset(images, objects.classes, *tables, *origins, params.iouType), options)
    if dt.area is not None:
        area = np.where(np.isnan(dt.area), dataset.detections.areas(), dt.area)
        dataset = replace(dataset, detections=replace(dataset.detections, area=area))
    if params.useCats:
        return PairedSides(dataset, gt.ids, dt.ids)
    merged = merge_classes(dataset)  # which reorders the rows
    gt_rows, dt_rows = merged.objects.positions(), merged.detections.positions()
    return PairedSides(merged, gt.ids[gt_rows], dt.ids[dt_rows])


def _choose(coco: Any, side: Side, image_ids: list[Any], params: Params) -> ChosenRows:
    iou_type, classes = params.iouType, list(dict.fromkeys(params.catIds))
    columns = unedited_columns(coco, iou_type)
    if columns and _can_use_columns(columns, side):
        annotations, rows = columns.select(image_ids, classes)
        ids = annotations.table.ids
        return ChosenRows(annotations, rows + 1 if ids is None else ids)  # as `loadRes` numbers
    records = chosen_records(coco, params) if image_ids else []
    images = []
    if side == "gt" and iou_type == "segm":
        images = [coco.imgs[image] for image in image_ids if image in coco.imgs]
    return _from_records(records, images, side, image_ids, classes, iou_type)


def _can_use_columns(columns: SideColumns, side: Side) -> bool:
    """Tell whether columns will do.

    A file read as the other side, or that repeats an id, needs records.
    """
    if columns.table.scores is not None:
        return side == "dt"
    return side == "gt" and columns.has_distinct_ids


def _from_records(
    records: list[Record],
    images: list[Record],
    side: Side,
    image_ids: list[Any],
    classes: list[Any],
    iou_type: str,
) -> ChosenRows:
    ids = np.fromiter([record["id"] for record in records], object, len(records))
    area = None if side == "gt" else np.array([each.get("area") for each in records], float)
    table = _plain_boxes(records, side, image_ids, classes) if iou_type == "bbox" else None
    if table is not None:
        return ChosenRows(numbered(ORIGINS[side], table, image_ids, len(classes)), ids, area)
    with use_threads(1):  # reading dicts holds the GIL, so waking threads would only cost time
        columns = SideColumns({"images": images, "annotations": records}, side, iou_type)
    columns.origin = columns.origin._replace(source=ORIGINS[side].source)
    annotations, rows = columns.select(image_ids, classes)
    return ChosenRows(annotations, ids[rows], None if area is None else area[rows])


def _plain_boxes(
    records: list[Record], side: Side, image_ids: list[Any], classes: list[Any]
) -> Table | None:
    """Read a batch's usual records directly: the COCO reader's setup would cost more than its work.

    None for any others, which that reader interprets or refuses.
    """
    image_of, label_of = ({each: n for n, each in enumerate(ids)} for ids in (image_ids, classes))
    keys = ("area", "iscrowd") if side == "gt" else ("score",)
    try:
        image = np.array([image_of[record["image_id"]] for record in records], np.int32)
        label = np.array([label_of[record["category_id"]] for record in records], np.int32)
        boxes = np.array([record["bbox"] for record in records], float)
        numbers = [np.array([record[key] for record in records], float) for key in keys]
    except (KeyError, TypeError, ValueError, OverflowError, RuntimeError):
        return None
    are_columns = boxes.shape == (len(records), 4) and all(each.ndim == 1 for each in numbers)
    if not (are_columns and all(np.isfinite(each).all() for each in (boxes, *numbers))):
        return None
    if side == "dt":
        return Table(image, label, boxes, "xywh", scores=numbers[0])
    flags = np.where(numbers[1] != 0, CROWD, 0).astype(np.uint8)
    return Table(image, label, boxes, "xywh", area=numbers[0], flags=flags)


def _warn_of_misread_ids(ids: np.ndarray) -> None:
    remedy = (
        "These figures keep that fault, so as to equal pycocotools'. Number the annotations "
        "from 1, or use detmap.evaluate, which does not go by their ids."
    )
    if ids.dtype != object and (np.diff(ids, prepend=0) > 0).all():
        return
    distinct = set(ids.tolist())
    if 0 in distinct:
        fault = "An object has id 0, and pycocotools counts a match with it as a false positive."
        warn_caller(DetmapWarning(f"{fault} {remedy}", "annotation-id-zero"))
    if len(distinct) < len(ids):
        fault = "Objects share an id, and pycocotools reads each as the last one with that id."
        warn_caller(DetmapWarning(f"{fault} {remedy}", "repeated-annotation-ids"))
