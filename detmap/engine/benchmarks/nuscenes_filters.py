"""The boxes that nuScenes removes from both sides: far ones, and cycles in a rack."""

import numpy as np

from detmap.data import Dataset, Table
from detmap.data.columns import Ragged, group_by
from detmap.geometry import CUBOID
from detmap.geometry.cuboids import LENGTH, YAW
from detmap.native import Flags, FloatGrid, chunk_ranges, parallel_map

RANGES = {  # metres from the vehicle
    **dict.fromkeys(("car", "truck", "bus", "trailer", "construction_vehicle"), 50),
    **dict.fromkeys(("pedestrian", "motorcycle", "bicycle"), 40),
    **dict.fromkeys(("traffic_cone", "barrier"), 30),
}
CYCLES, RACK = ("motorcycle", "bicycle"), "bicycle_rack"


def stays(dataset: Dataset, table: Table, chosen: Flags) -> Flags:
    """`table` is one of the dataset's. Boxes of classes that are not `chosen` go too."""
    objects, names = dataset.objects, dataset.classes.display_names()
    attributes = dataset.images.attributes()
    ego = np.array(
        [[attributes[each][key] for key in ("ego_x", "ego_y")] for each in dataset.images.ids]
    )
    ranges = np.array([RANGES.get(name, 0) for name in names]) * chosen
    is_cycle = np.array([name in CYCLES for name in names], bool)
    rack_rows = np.flatnonzero(np.array([name == RACK for name in names], bool)[objects.label])
    racks = objects.take(rack_rows)
    racks_by_sample = Ragged(*group_by(racks.image, len(ego)))
    rack_boxes = np.asarray(racks.shapes[CUBOID])
    reach = np.linalg.norm(rack_boxes[:, LENGTH:YAW], axis=1) * 0.51  # a little past a corner
    kept = np.empty(len(table), bool)

    def judge(span: tuple[int, int]) -> None:
        part = slice(*span)
        centre = np.asarray(table.shapes[CUBOID])[part, :LENGTH]
        image, label = table.image[part], table.label[part]
        across, ahead = (centre[:, :2] - ego.take(image, axis=0)).T
        kept[part] = np.sqrt(across * across + ahead * ahead) < ranges[label]
        cycles = np.flatnonzero(kept[part] & is_cycle[label])
        there = racks_by_sample.take(image[cycles])
        cycles, rack = cycles.repeat(there.lengths), there.values
        apart = centre[cycles, :2] - rack_boxes[rack, :2]
        near = np.flatnonzero(np.hypot(*apart.T) <= reach[rack])
        kept[part][cycles[near][_is_inside(centre[cycles[near]], racks.take(rack[near]))]] = False

    parallel_map(judge, chunk_ranges(len(table)))
    return kept


def _is_inside(points: FloatGrid, racks: Table) -> Flags:
    """Whether each point is in or on the rack beside it, which may be tilted."""
    quaternions = np.asarray(racks.shapes["rotation"])
    with np.errstate(invalid="ignore"):  # a quaternion of zeros holds nothing
        w, x, y, z = (quaternions / np.linalg.norm(quaternions, axis=1, keepdims=True)).T
    axes = np.array(
        [
            [w * w + x * x - y * y - z * z, 2 * (x * y + w * z), 2 * (x * z - w * y)],
            [2 * (x * y - w * z), w * w - x * x + y * y - z * z, 2 * (y * z + w * x)],
            [2 * (x * z + w * y), 2 * (y * z - w * x), w * w - x * x - y * y + z * z],
        ]
    )
    cuboids = np.asarray(racks.shapes[CUBOID])
    # Measured from a corner along its edges, so that a point on a face rounds as in the devkit.
    halves = axes * (cuboids[:, LENGTH:YAW].T / 2)[:, None]
    centre = cuboids[:, :LENGTH].T
    signs = np.array([[1, 1, 1], [-1, 1, 1], [1, -1, 1], [1, 1, -1]])
    corner, *neighbours = ((halves * sign[:, None, None]).sum(axis=0) + centre for sign in signs)
    edges = np.array(neighbours) - corner
    along = (edges * (points.T - corner)).sum(axis=1)
    return ((along >= 0) & (along <= (edges * edges).sum(axis=1))).all(axis=0)
