"""Which image or class of the ground truth each of the detections' is."""

import itertools
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from detmap.data.tables import Id
from detmap.io.ids import canonical_ids
from detmap.native import Indices
from detmap.utils.exceptions import InputWarning

# Their ids may be other than names and indices.
NUMBERED_FORMATS = ("coco", "arrays", "table", "shards")
UNKNOWN = -1
UNLABELLED_IMAGES = "labels-cover-few-images"


class Link(NamedTuple):
    positions: Indices  # in the ground truth, or UNKNOWN
    by_name: bool = False
    notes: tuple[InputWarning, ...] = ()

    @property
    def is_whole(self) -> bool:
        return bool((self.positions != UNKNOWN).all())

    @property
    def linked(self) -> int:
        return int(np.count_nonzero(self.positions != UNKNOWN))

    def noting(self, code: str, message: str) -> "Link":
        return self._replace(notes=(*self.notes, InputWarning(code, message)))


def look_up(known: Sequence[Hashable], wanted: Sequence[Hashable]) -> Indices:
    position = dict(zip(known, itertools.count()))
    return np.fromiter(map(position.get, wanted, itertools.repeat(UNKNOWN)), np.int32, len(wanted))


def link_ids(known: Sequence[Id], wanted: Sequence[Id]) -> Link:
    if known == wanted:
        return Link(np.arange(len(known), dtype=np.int32))
    return Link(look_up(canonical_ids(known), canonical_ids(wanted)))
