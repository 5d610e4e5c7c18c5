"""The rows of one model or two in the page's numbering, where the worst of each kind is first."""

import enum
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from detmap.analysis.at_iou import MatchesAtIou
from detmap.analysis.compare.changes import align_objects, pair_false_alarms
from detmap.analysis.errors.confusion import match_leftovers
from detmap.analysis.errors.tide import Diagnosis, Kind
from detmap.analysis.matches import NO_ROW
from detmap.data import Table
from detmap.native import Bytes, Floats, Indices
from detmap.report.model import Model

# ---- Confusions ----------------------------------------------------------------------------------
#
# Which detection is confused with which object, at every confidence at once.
#
# The confusion matrix matches false positives to missed objects. As the confidence falls, new
# detections come last and so disturb no pair, but objects are found and stop being missed. So an
# image's pairs hold until one of its paired objects is found, and then it is matched again.


class Confusions(NamedTuple):
    """Each pair holds at the confidences above `low` and up to `high`."""

    detection: Indices
    object: Indices
    low: Floats
    high: Floats


def confusions(at_iou: MatchesAtIou, diagnosis: Diagnosis) -> Confusions:
    dataset, kinds = at_iou.dataset, diagnosis.detection_kinds
    detections, objects, scores = dataset.detections, dataset.objects, dataset.scores
    found_at = np.append(scores, -np.inf)[at_iou.found_by]
    # Only these overlap an object enough. A duplicate overlaps none of another class, but it can
    # hold one of its own where the protocol's matching has left that free.
    can_pair = [Kind.CLS, Kind.LOC, *[Kind.DUPE] * (at_iou.protocol.matching != "best-free")]
    dt_rows = np.flatnonzero(np.isin(kinds, can_pair)).astype(np.int32)
    gt_rows = np.flatnonzero(at_iou.counted).astype(np.int32)
    high = np.full(at_iou.image_count, np.inf)
    parts = [Confusions(dt_rows[:0], gt_rows[:0], np.empty(0), np.empty(0))]
    while len(dt_rows):
        paired, partners = match_leftovers(at_iou, dt_rows, gt_rows)
        dt_rows, partners = dt_rows[paired], gt_rows[partners]  # the rest can never be paired
        image = detections.image[dt_rows]
        low = np.full(at_iou.image_count, -np.inf)
        np.maximum.at(low, image, np.minimum(scores[dt_rows], found_at[partners]))
        pairs = Confusions(dt_rows, partners, low[image], np.minimum(high[image], scores[dt_rows]))
        holds = (pairs.low < pairs.high) & (detections.label[dt_rows] != objects.label[partners])
        parts.append(Confusions(*(column[holds] for column in pairs)))

        goes_on = np.zeros(at_iou.image_count, bool)
        goes_on[image[(kinds[dt_rows] != Kind.DUPE) & (pairs.low > -np.inf)]] = True
        dt_rows, gt_image, high = dt_rows[goes_on[image]], objects.image[gt_rows], low
        gt_rows = gt_rows[goes_on[gt_image] & (found_at[gt_rows] < low[gt_image])]
    return _joined(Confusions(*map(np.concatenate, zip(*parts, strict=True))))


def _joined(pairs: Confusions) -> Confusions:
    """Make one entry of a pair that lasted through several rounds."""
    order = np.argsort(pairs.detection, kind="stable")
    detection, partner, low, high = (column[order] for column in pairs)
    is_first = np.ones(len(order), bool)
    is_first[1:] = (np.diff(detection) != 0) | (np.diff(partner) != 0)
    is_last = np.roll(is_first, -1)
    return Confusions(detection[is_first], partner[is_first], low[is_last], high[is_first])


# ---- Rows ----------------------------------------------------------------------------------------


class Status(enum.IntEnum):
    """What becomes of an object. The numbers are apart from those of a detection's `Kind`."""

    UNDETECTED = Kind.MISS
    NEARLY_FOUND = 8
    FOUND = 9
    UNCOUNTED = 10


class Rows(NamedTuple):
    """A table's rows in the page's order."""

    table: Table
    order: Indices  # the table's row for each of the page's
    image: Indices
    label: Indices
    sizes: Indices  # a bit for each size range


class ModelRows(NamedTuple):
    """explorer/src/model/data.ts describes the columns."""

    detections: Rows
    score: Floats
    status: Bytes
    object: Indices
    overlap: Floats
    curve_bits: Bytes
    object_status: Bytes
    object_detection: Indices
    confusions: Confusions
    # The page's number for each of the model's own, and `NO_ROW` for `NO_ROW`.
    image_of: Indices
    label_of: Indices
    object_of: Indices
    detection_of: Indices


class PageRows:
    """The objects are A's. Images and classes are those of either model."""

    def __init__(self, models: Sequence[Model]) -> None:
        datasets = [model.dataset for model in models]
        image_ids, images_of = _merged([each.images.portable_ids() for each in datasets])
        names: dict[Hashable, str] = {}
        for each in reversed(datasets):
            names.update(zip(each.images.portable_ids(), each.images.display_names(), strict=True))
        self.image_names = [names[each] for each in image_ids]
        self.classes, labels_of = _merged([model.rows.class_names for model in models])

        first, table = models[0], datasets[0].objects
        order = np.argsort(-table.areas(), kind="stable").astype(np.int32)
        sizes = _size_bits(first, table.areas()[order])
        self.objects = Rows(table, order, table.image[order], table.label[order], sizes)
        objects_of = [places_of(order, len(table))]
        if len(models) == 2:
            in_a, in_b = align_objects(first.rows, models[1].rows)
            objects_of.append(np.full(len(datasets[1].objects) + 1, NO_ROW, np.int32))
            objects_of[1][in_b] = objects_of[0][in_a]
        numberings = zip(models, images_of, labels_of, objects_of, strict=True)
        self.models = [self._model_rows(*each) for each in numberings]
        self.twins = _twins(models, self.models) if len(models) == 2 else [None]

    def _model_rows(
        self, model: Model, image_of: Indices, label_of: Indices, object_of: Indices
    ) -> ModelRows:
        at_iou, diagnosis, table = model.rows, model.diagnosis, model.dataset.detections
        order = np.argsort(-model.dataset.scores, kind="stable").astype(np.int32)
        detection_of = places_of(order, len(table))
        status, related = diagnosis.detection_kinds[order], diagnosis.related_object[order]
        status[status == Kind.UNTYPED] = Kind.BKG  # the page then calls it only false
        objects = object_of[related]
        sizes = _size_bits(model, table.areas()[order])
        is_correct = (status == Kind.CORRECT) & (objects != NO_ROW)
        sizes[is_correct] = self.objects.sizes[objects[is_correct]]

        closest = at_iou.found_by.copy()
        closest[diagnosis.related_object[diagnosis.nearly_found]] = diagnosis.nearly_found
        own_status = np.select(
            [at_iou.found_by >= 0, np.isin(diagnosis.object_kinds, (Kind.MISS, Kind.UNTYPED))],
            [Status.FOUND, Status.UNDETECTED],
            Status.NEARLY_FOUND,
        )
        counted = np.flatnonzero(at_iou.counted)
        object_status = np.full(len(self.objects.order), Status.UNCOUNTED, np.uint8)
        object_detection = np.full(len(self.objects.order), NO_ROW, np.int32)
        object_status[object_of[counted]] = own_status[counted]
        object_detection[object_of[counted]] = detection_of[closest[counted]]

        pairs = confusions(at_iou, diagnosis)
        image, label = image_of[table.image[order]], label_of[table.label[order]]
        return ModelRows(
            detections=Rows(table, order, image, label, sizes),
            score=model.dataset.scores[order],
            status=status,
            object=objects,
            overlap=at_iou.overlaps(np.arange(len(table)), diagnosis.related_object)[order],
            curve_bits=_curve_bits(model)[order],
            object_status=object_status,
            object_detection=object_detection,
            confusions=pairs._replace(
                detection=detection_of[pairs.detection], object=object_of[pairs.object]
            ),
            image_of=image_of,
            label_of=label_of,
            object_of=object_of,
            detection_of=detection_of,
        )


def _merged(lists: Sequence[Sequence[Hashable]]) -> tuple[list, list[Indices]]:
    """Give the entries of all the lists once each, and the places there of each list's own."""
    merged = list(dict.fromkeys(entry for entries in lists for entry in entries))
    place = {entry: index for index, entry in enumerate(merged)}
    return merged, [np.array([place[entry] for entry in each], np.int32) for each in lists]


def places_of(order: Indices, count: int) -> Indices:
    """Give the inverse of an order, with one more entry so that `NO_ROW` gives `NO_ROW`."""
    places = np.full(count + 1, NO_ROW, np.int32)
    places[order] = np.arange(len(order))
    return places


def _size_bits(model: Model, areas: Floats) -> Indices:
    bits = np.zeros(len(areas), np.int32)
    for bit, (_, low, high) in enumerate(model.size_ranges):
        bits |= ((low <= areas) & (areas <= high)).astype(np.int32) << bit
    return bits


def _curve_bits(model: Model) -> Bytes:
    bits = np.zeros(len(model.dataset.detections), np.uint8)
    for curve in range(len(model.curve_ious)):
        _, rows, is_tp = model.curve_ranking.tp_fp(curve, cap=model.protocol.main_cap)
        bits[rows] |= (1 + 2 * is_tp.astype(np.uint8)) << 2 * curve
    return bits


def _twins(models: Sequence[Model], rows: Sequence[ModelRows]) -> list[Indices | None]:
    """Find, for each model's detections, the other's that is the same false alarm, or `NO_ROW`."""
    a, b = (model.rows for model in models)
    false_a, false_b = (np.sort(each.rows[~each.is_tp]) for each in (a, b))
    in_a, in_b = pair_false_alarms(a, false_a, b, false_b)
    paired_a, paired_b = rows[0].detection_of[false_a[in_a]], rows[1].detection_of[false_b[in_b]]
    twin_a, twin_b = (np.full(len(each.score), NO_ROW, np.int32) for each in rows)
    twin_a[paired_a], twin_b[paired_b] = paired_b, paired_a
    return [twin_a, twin_b]
