"""The role of each object in matching, from its flags and size under a protocol."""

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
from detmap.native import Flags, FloatGrid
from detmap.protocols import COCO, ORDINARY, Protocol


class Roles(NamedTuple):
    """The fields of `protocols.Role`, per object. The first two are also per size range."""

    counted: Flags
    fallback: Flags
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
    objects = dataset.objects
    roles = Roles(*(np.full(len(objects), default) for default in ORDINARY))
    for flag, role in (
        (IGNORE, protocol.ignore),
        (DIFFICULT, protocol.difficult),
        (GROUP_OF, protocol.group_of),
        (CROWD, protocol.crowd),
        (IGNORE_REGION, COCO.crowd),
    ):
        if role != ORDINARY and (flagged := objects.flagged(flag)).any():
            for column, value in zip(roles, role, strict=True):
                column[flagged] = value

    area = objects.areas()
    present = roles.present & (area > 0) if protocol.drop_empty == "area" else roles.present
    low, high = size_limits(dataset, protocol).T[:, :, None]
    scorable = (low <= area) & (area <= high) & ~objects.flagged(UNLABELLED | EXCLUDED)
    return roles._replace(
        counted=roles.counted & present & scorable,
        fallback=roles.fallback | ~scorable,
        present=present,
    )
