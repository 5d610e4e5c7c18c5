"""The role of each object in matching, from its flags and size under a protocol."""

from functools import cache, partial
from typing import NamedTuple

import numpy as np

from detmap.data.tables import (
    CROWD,
    DIFFICULT,
    EXCLUDED,
    GROUP_OF,
    IGNORE,
    IGNORE_REGION,
    UNLABELLED,
    Dataset,
)
from detmap.native import (
    Bytes,
    FlagGrid,
    Flags,
    FloatGrid,
    Floats,
    empty,
    kernel,
    parallel_for_rows,
    rows_of_task,
)
from detmap.protocols import COCO, ORDINARY, Protocol, Role

# The columns of a table that has a row for each value of `Table.flags`.
COUNTED, FALLBACK, REUSABLE, BY_DETECTION_AREA, PRESENT = range(5)


class Roles(NamedTuple):
    """The fields of `protocols.Role`, per object. The first two are also per size range."""

    counted: FlagGrid
    fallback: FlagGrid
    reusable: Flags
    by_detection_area: Flags
    present: Flags


def size_limits(dataset: Dataset, protocol: Protocol) -> FloatGrid:
    """The (low, high) area of each size range. Without pixels, all but the first are empty."""
    limits = np.array([(size.low, size.high) for size in protocol.size_ranges], float)
    if not dataset.in_pixels:
        limits[1:] = np.nan
    return limits


def object_roles(dataset: Dataset, protocol: Protocol) -> Roles:
    objects, limits = dataset.objects, size_limits(dataset, protocol)
    roles = Roles(*empty((2, len(limits), len(objects)), bool), *empty((3, len(objects)), bool))
    flags = np.zeros(len(objects), np.uint8) if objects.flags is None else objects.flags
    by_flags = _roles_by_flags(
        protocol.ignore, protocol.difficult, protocol.group_of, protocol.crowd
    )
    columns = np.ascontiguousarray(flags), np.ascontiguousarray(objects.areas())
    needs_area = protocol.drop_empty == "area"
    parallel_for_rows(
        len(objects), partial(_fill_roles, *columns, by_flags, limits, needs_area, roles)
    )
    return roles


@cache
def _roles_by_flags(ignore: Role, difficult: Role, group_of: Role, crowd: Role) -> FlagGrid:
    """The role for each value of an object's flags. Of several special roles, the last holds."""
    flags, table = np.arange(256), np.tile(ORDINARY, (256, 1))
    for flag, role in (
        (IGNORE, ignore),
        (DIFFICULT, difficult),
        (GROUP_OF, group_of),
        (CROWD, crowd),
        (IGNORE_REGION, COCO.crowd),
    ):
        if role != ORDINARY:
            table[flags & flag != 0] = role
    is_left_out = flags & (UNLABELLED | EXCLUDED) != 0
    table[is_left_out, COUNTED], table[is_left_out, FALLBACK] = False, True
    return table


@kernel
def _fill_roles(
    flags: Bytes,
    areas: Floats,
    by_flags: FlagGrid,
    limits: FloatGrid,
    needs_area: bool,
    roles: Roles,
    task: int,
) -> None:
    first, stop = rows_of_task(task, len(flags))
    for row in range(first, stop):
        role, area = by_flags[flags[row]], areas[row]
        present = roles.present[row] = role[PRESENT] & ((area > 0) | (not needs_area))
        roles.reusable[row], roles.by_detection_area[row] = role[REUSABLE], role[BY_DETECTION_AREA]
        for size in range(len(limits)):
            is_inside = (limits[size, 0] <= area) & (area <= limits[size, 1])
            roles.counted[size, row] = role[COUNTED] & present & is_inside
            roles.fallback[size, row] = role[FALLBACK] | (not is_inside)
