"""What a geometry supplies: prepared shapes, their outlines and their overlaps."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from detmap.data import NOT_FINITE_BOX, Dataset, Origin, Table
from detmap.data.columns import Column
from detmap.native import (
    Flags,
    FloatGrid,
    Floats,
    Indices,
)
from detmap.options import Options
from detmap.utils import InputError

# The column of `Table.shapes` that holds x1, y1, x2, y2 around each shape. Only pairs whose
# extents overlap are measured. A geometry with neither it nor `reach` has every pair measured.
EXTENT = "extent"
CUBOID = "cuboid"  # the column of 3D boxes: x, y, z, length, width, height and yaw
FAINT_OVERLAP = 0.05


class Geometry(NamedTuple):
    prepare: Callable[[Dataset, Options], Dataset]
    """Validate the shapes that readers gave, put them in working form, and fill in boxes and
    areas. Rows keep their numbers, so errors can use the dataset's origins."""

    outlines: Callable[[Table, int], list[np.ndarray]]
    """One row as (points, 2) arrays for drawing: closed rings, or keypoints."""

    measure: Callable[[Dataset, Indices, Indices, Flags], Floats] | None = None
    """The overlap of each detection row with the object row beside it. The flags, one per object
    of the dataset, ask for intersection over the detection's area. None for plain boxes, which
    the search for pairs measures itself."""

    coco_keys: tuple[str, ...] = ()
    """Keys of COCO records that arrive in `Table.shapes`, as `Ragged` JSON text. Plain lists of
    keypoints arrive as numbers."""

    from_arrays: Callable[[Mapping[str, Any], str], Mapping[str, Column]] | None = None
    """The shape columns of one image's dict of arrays. The string names the dict in errors."""

    ceiling: Callable[[Dataset, Indices, Indices, Flags], Floats] | None = None
    """A cheap upper bound on `measure`, so that pairs that cannot match are skipped."""

    reach: Callable[[Dataset], tuple[FloatGrid, FloatGrid]] | None = None
    """Replaces `EXTENT` for shapes that can overlap without touching, such as poses. It gives a
    box for each object and each detection. The boxes of a pair intersect whenever the pair's
    overlap is `FAINT_OVERLAP` or more."""

    overlap_name: str = "IoU"
    is_pose: bool = False  # points rather than a region
    is_ground_plan: bool = False  # outlines and `Table.boxes` are metres seen from above, y up
    is_raster: bool = False  # measured in whole pixels, so that images need a size

    @property
    def is_box(self) -> bool:
        """Whether `Table.boxes` are themselves what is scored."""
        return self.measure is None


def require_finite_boxes(table: Table, origin: Origin) -> None:
    if table.oddities & NOT_FINITE_BOX:
        row = int(np.isfinite(table.boxes).all(axis=1).argmin())
        raise InputError(
            f"{origin.locate(row)}: the bbox is missing or not finite "
            f"({table.boxes[row].tolist()}). Give every record four finite numbers; "
            "NaN or Infinity usually means that the model diverged."
        )
