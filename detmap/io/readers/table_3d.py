"""The columns of a table that hold 3D boxes."""

import numpy as np

from detmap.native import FloatGrid
from detmap.parsing.sheets import Sheet
from detmap.parsing.table_columns import plain
from detmap.utils import InputError

# In the order of the geometry's seven numbers. Each has its other names, best first.
SPELLINGS = (
    "cx centerx centrex xcenter xcentre x",
    "cy centery centrey ycenter ycentre y",
    "cz centerz centrez zcenter zcentre z",
    "length dx sizex l",
    "width dy sizey w",
    "height dz sizez h",
    "yaw heading rz rotz rotationz angle theta",
)


def find_columns(columns: list[str]) -> list[int] | None:
    headings = [plain(name) for name in columns]
    found = [[name for name in names.split() if name in headings] for names in SPELLINGS]
    return [headings.index(names[0]) for names in found] if all(found) else None


def cuboid_columns(sheet: Sheet, source: str) -> tuple[list[int], FloatGrid]:
    """The positions of the seven columns, and their numbers."""
    if (columns := find_columns(sheet.names)) is None:
        raise InputError(
            f"{source} has no 3D box. Its columns are {', '.join(sheet.names)[:300]}; name "
            "seven of them x, y, z, length, width, height and yaw."
        )
    return columns, np.column_stack([sheet.numbers(column) for column in columns])


def refuse_3d_boxes(sheet: Sheet, source: str) -> None:
    """Their x, y, width and height would pass for a box in a picture."""
    if find_columns(sheet.names) is not None:
        raise InputError(
            f"{source} holds 3D boxes. Give --iou-type 3d, or bev to score from above."
        )
