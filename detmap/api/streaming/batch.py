"""Some images' targets and predictions, copied out of the caller's arrays."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from detmap.api.streaming.padding import find_padding
from detmap.data import Id
from detmap.data.columns import Ragged, offsets
from detmap.data.options import Options
from detmap.io.ids import number_ids, sort_order
from detmap.io.readers import per_image
from detmap.io.readers.array_attributes import ATTRIBUTE
from detmap.io.readers.per_image import BatchColumns
from detmap.utils import InputError, InputWarning

TARGETS, PREDICTIONS = "the targets", "the predictions"  # as messages name them


class Batch(NamedTuple):
    """Nothing changes a batch once it is made, so evaluators may share one."""

    ids: list[Id] | None  # None if images are known only by their order
    parts: Mapping[str, BatchColumns]  # as `per_image.stack` gives them, for both sides

    @classmethod
    def read(cls, predictions: Any, targets: Any, image_ids: Any, options: Options) -> "Batch":
        predictions = per_image.as_records(predictions, "dt", PREDICTIONS, options)
        targets = per_image.as_records(targets, "gt", TARGETS, options)
        per_image.require_pairs(targets, predictions)
        if image_ids is None:
            ids = per_image.paired_ids(targets, predictions)
        elif len(ids := per_image.as_ids(image_ids, "image_ids")) != len(targets):
            raise InputError(f"there are {len(ids)} image_ids for {len(targets)} images")
        dt = per_image.stack(predictions, "dt", PREDICTIONS, options)
        return cls(ids, per_image.stack(targets, "gt", TARGETS, options) | dt)

    @classmethod
    def empty(cls, options: Options) -> "Batch":
        return cls.read([], [], None, options)

    @classmethod
    def concatenate(cls, batches: Sequence["Batch"]) -> "Batch":
        if len(batches) == 1:
            return batches[0]
        ids = [each for batch in batches for each in batch.ids or ()]
        keys = batches[0].parts
        parts = {
            key: BatchColumns.concatenate([batch.parts[key] for batch in batches]) for key in keys
        }
        return cls(ids or None, parts)

    @property
    def size(self) -> int:
        return len(self.parts["gt"].counts)

    def without_repeats(self) -> tuple["Batch", list[InputWarning]]:
        """One copy of each image. Which one depends on the copies' content, not on their order."""
        numbers, distinct = number_ids(self.ids or [])
        if self.ids is None or len(distinct) == self.size:
            return self, []
        is_kept = np.bincount(numbers)[numbers] == 1
        repeats = np.flatnonzero(~is_kept)
        copies: dict[int, dict[bytes, int]] = {}
        # Attributes are padded to suit the other batches, which must not sway the choice.
        digests = self._digests(repeats, with_attributes=False)
        for position, digest in zip(repeats.tolist(), digests, strict=True):
            copies.setdefault(int(numbers[position]), {})[digest] = position
        is_kept[[versions[min(versions)] for versions in copies.values()]] = True
        unlike = [distinct[number] for number, versions in copies.items() if len(versions) > 1]
        return self._take(np.flatnonzero(is_kept)), [_repeats_differ(unlike)] if unlike else []

    def without_padding(self, sizes: list[int]) -> "Batch":
        """Leave out a sampler's repeats, from images that stand in ranks of these sizes."""
        if self.ids is not None or np.count_nonzero(sizes) < 2:
            return self
        positions = np.arange(self.size)
        digests = np.array(self._digests(positions, with_attributes=True))
        contents = np.unique(digests, return_inverse=True)[1]
        padding = find_padding(contents, sizes, self.parts["dt"].counts > 0)
        return self._take(np.delete(positions, padding)) if len(padding) else self

    def in_order_of_ids(self) -> "Batch":
        """Figures do not need this, but analyses list tied rows as they stand."""
        if self.ids is None:
            return self
        order = sort_order(self.ids)
        return self if (order[1:] > order[:-1]).all() else self._take(order)

    def _take(self, positions: np.ndarray) -> "Batch":
        ids = self.ids and [self.ids[position] for position in positions.tolist()]
        return Batch(ids, {key: rows.take(positions) for key, rows in self.parts.items()})

    def _digests(self, positions: np.ndarray, with_attributes: bool) -> list[bytes]:
        digests = [hashlib.sha256() for _ in positions]
        for _, rows in sorted(self.parts.items()):
            starts = offsets(rows.counts)
            for digest, position in zip(digests, positions, strict=True):
                first, stop = starts[position : position + 2]
                for key, column in sorted(rows.columns.items()):
                    if key.startswith(ATTRIBUTE) and not with_attributes:
                        continue
                    if isinstance(column, Ragged):
                        values = column.values[column.starts[first] : column.starts[stop]]
                    else:
                        values = column[first:stop]
                    digest.update(values.tobytes())
        return [digest.digest() for digest in digests]


def _repeats_differ(ids: list[Id]) -> InputWarning:
    return InputWarning(
        "repeated-images-differ",
        f"{len(ids):,} image ids, such as {min(ids, key=str)!r}, came more than once with "
        "different targets or predictions, and one copy of each was scored. Give every image an "
        "id of its own, and call reset() between epochs.",
    )
