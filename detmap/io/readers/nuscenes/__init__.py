"""nuScenes: the data set's own tables as the ground truth, and its JSON of results.

Boxes stay in the map's frame, whose z points up. A sample is an image.
"""

from typing import Any

from detmap.data import Annotations
from detmap.data.options import Options, Side
from detmap.geometry import geometry
from detmap.io.readers.layouts import SWAPPED
from detmap.io.readers.nuscenes.results import read_results
from detmap.io.readers.nuscenes.tables import read_tables
from detmap.parsing import as_path, is_folder
from detmap.utils import InputError


def read(source: Any, side: Side, options: Options) -> Annotations:
    path = as_path(source, "a source in nuScenes' format")
    if is_folder(path) != (side == "gt"):
        raise InputError(
            f"{path}: nuScenes' ground truth is a folder of tables, such as v1.0-trainval, and its "
            f"results are one JSON file. {SWAPPED}"
        )
    if not geometry(options.protocol.iou_type).is_ground_plan:
        raise InputError(
            f"{path} looks like nuScenes, whose boxes are 3D. Give --protocol nuscenes for the "
            "benchmark's figures, or --iou-type 3d or bev to score by overlap."
        )
    return read_tables(path, options) if side == "gt" else read_results(path, options)
