"""Keep shapes that lie across 180° of longitude together with those that they overlap."""

from dataclasses import replace

import numpy as np

from detmap.data import Dataset, Table
from detmap.data.columns import Ragged
from detmap.geometry.regions import WKB, ragged
from detmap.native import Flags

HALF_TURN, FULL_TURN = 180.0, 360.0


def across_antimeridian(dataset: Dataset) -> Dataset:
    """The reader lets such shapes run on past 180°. Those that they reach in the west follow."""
    boxes = np.vstack([table.boxes_as("xyxy") for table in (dataset.objects, dataset.detections)])
    west, east = boxes[:, 0], boxes[:, 2]
    crosses = (west < HALF_TURN) & (east > HALF_TURN)
    are_degrees = (np.abs(boxes[:, 1::2]) <= HALF_TURN / 2).all() and (west >= -HALF_TURN).all()
    if not are_degrees or not crosses.any():
        return dataset
    reach, moves = east[crosses].max() - FULL_TURN, np.zeros(len(boxes), bool)
    for row in np.argsort(west, kind="stable").tolist():
        if west[row] > reach or west[row] >= 0:
            break
        moves[row], reach = True, max(reach, east[row])
    objects, detections = np.split(moves, [len(dataset.objects)])
    return replace(
        dataset,
        objects=_moved_east(dataset.objects, objects),
        detections=_moved_east(dataset.detections, detections),
    )


def _moved_east(table: Table, moves: Flags) -> Table:
    if not moves.any():
        return table
    boxes = table.boxes_as("xyxy") + np.outer(moves, [FULL_TURN, 0, FULL_TURN, 0])
    shapes = dict(table.shapes)
    if WKB in shapes:
        import shapely

        blobs = [ragged(table, WKB)[row].tobytes() for row in range(len(table))]
        for row in np.flatnonzero(moves).tolist():
            shape = shapely.from_wkb(blobs[row])
            blobs[row] = shapely.transform(shape, lambda points: points + (FULL_TURN, 0)).wkb  # noqa: RUF005
        shapes[WKB] = Ragged.from_rows(blobs, np.uint8)
    return replace(table, boxes=boxes, box_format="xyxy", shapes=shapes)
