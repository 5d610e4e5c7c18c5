"""The columns of a table that hold 3D boxes."""

import numpy as np

from detmap.native import FloatGrid
from detmap.parsing.sheets import Sheet
from detmap.parsing.table_columns import plain
from detmap.utils.exceptions import InputError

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


def cuboid_columns(sheet: Sheet, source: str) -> tuple[list[int], FloatGrid]:
    """The positions of the seven columns, and their numbers."""
    headings = [plain(name) for name in sheet.names]
    columns = []
    for spellings in map(str.split, SPELLINGS):
        if not (found := [name for name in spellings if name in headings]):
            raise InputError(
                f"{source} has no 3D box. Its columns are {', '.join(sheet.names)[:300]}; name "
                "seven of them x, y, z, length, width, height and yaw."
            )
        columns.append(headings.index(found[0]))
    return columns, np.column_stack([sheet.numbers(column) for column in columns])
