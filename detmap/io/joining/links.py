"""A link gives each image, or each class, of the detections its position in the ground truth."""

import itertools
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from detmap.data.tables import Annotations, Id
from detmap.io.ids import canonical_ids
from detmap.native import Indices
from detmap.utils.exceptions import InputWarning

UNKNOWN = -1
UNLABELLED_IMAGES = "labels-cover-few-images"


class Link(NamedTuple):
    positions: Indices  # in the ground truth, or UNKNOWN
    by_name: bool = False
    notes: tuple[InputWarning, ...] = ()

    @property
    def is_complete(self) -> bool:
        return bool((self.positions != UNKNOWN).all())

    @property
    def linked(self) -> int:
        return int(np.count_nonzero(self.positions != UNKNOWN))

    def with_warning(self, code: str, message: str) -> "Link":
        return self._replace(notes=(*self.notes, InputWarning(code, message)))


def both_have_ids(gt: Annotations, dt: Annotations) -> bool:
    return gt.origin.has_ids and dt.origin.has_ids


def has_indices(side: Annotations) -> bool:
    return all(isinstance(each, int) for each in canonical_ids(side.classes.ids))


def look_up(known: Sequence[Hashable], wanted: Sequence[Hashable]) -> Indices:
    """The position in `known` of each key in `wanted`, or UNKNOWN."""
    position = dict(zip(known, itertools.count()))
    return np.fromiter(map(position.get, wanted, itertools.repeat(UNKNOWN)), np.int32, len(wanted))


def link_ids(known: Sequence[Id], wanted: Sequence[Id]) -> Link:
    if known == wanted:
        return Link(np.arange(len(known), dtype=np.int32))
    return Link(look_up(canonical_ids(known), canonical_ids(wanted)))
