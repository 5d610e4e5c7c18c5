"""Some images' targets and predictions, copied out of the caller's arrays."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from detmap.data import Id
from detmap.data.columns import Ragged, offsets
from detmap.data.ids import number_ids, sort_order
from detmap.formats import arrays
from detmap.formats.arrays import ATTRIBUTE, BatchColumns
from detmap.native import Flags, Ints
from detmap.options import Options
from detmap.utils import InputError, InputWarning

TARGETS, PREDICTIONS = "the targets", "the predictions"  # as messages name them


class Batch(NamedTuple):
    """Nothing changes a batch once it is made, so evaluators may share one."""

    ids: list[Id] | None  # None if images are known only by their order
    parts: Mapping[str, BatchColumns]  # as `per_image.stack` gives them, for both sides

    @classmethod
    def read(cls, predictions: Any, targets: Any, image_ids: Any, options: Options) -> "Batch":
        predictions = arrays.as_records(predictions, "dt", PREDICTIONS, options)
        targets = arrays.as_records(targets, "gt", TARGETS, options)
        arrays.require_pairs(targets, predictions)
        if image_ids is None:
            ids = arrays.paired_ids(targets, predictions)
        elif len(ids := arrays.as_ids(image_ids, "image_ids")) != len(targets):
            raise InputError(f"there are {len(ids)} image_ids for {len(targets)} images")
        dt = arrays.stack(predictions, "dt", PREDICTIONS, options)
        return cls(ids, arrays.stack(targets, "gt", TARGETS, options) | dt)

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
        """Keep one copy of each image.

        Which one depends on the copies' content, not on their order.
        """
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
        """Sort the images by id.

        Figures do not need this, but analyses list tied rows as they stand.
        """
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


# ---- A sampler's repeats -------------------------------------------------------------------------
#
# Find the images that a sampler repeated so that every rank has as many.
#
# Samplers deal the images to the ranks in turn, and start again from the first image until the last
# round is full. `DistributedSampler` deals them one at a time, and Accelerate a batch at a time. So
# in the order of dealing, the repeats are an end that copies the beginning. Copies anywhere else
# are distinct images that look alike, such as two with the same label and no prediction.
#
# Images are given as `contents`: a number each, rank after rank, which exact copies share.

LIKELY = 0.5  # from this chance on, an end that copies the beginning is taken for a coincidence


def find_padding(contents: Ints, sizes: list[int], has_predictions: Flags) -> Ints:
    """Give the positions of the repeats. `sizes` has the number of images on each rank."""
    if len(set(sizes)) > 1:
        return _copies_of_first_images(contents, sizes, has_predictions)
    positions = np.arange(len(contents))
    padding = positions[:0]
    for step in (each for each in range(1, sizes[0] + 1) if sizes[0] % each == 0):
        dealt = positions.reshape(len(sizes), -1, step).swapaxes(0, 1).ravel()
        length = _unpadded_length(contents[dealt], most=len(sizes) * step - 1)
        chance = _chance_of_coincidence(contents[dealt[:length]], contents[dealt[length:]])
        # Of the many batch sizes that are tried, one might fit by chance.
        if (chance < LIKELY if step == 1 else chance == 0) and len(dealt[length:]) > len(padding):
            padding = dealt[length:]
    return padding


def _unpadded_length(dealt: Ints, most: int) -> int:
    """Give the length without the longest end, of up to `most` images, that copies the start."""
    content = dealt.tobytes()
    view = memoryview(content)
    lengths = range(len(dealt) - most, len(dealt))
    fits = (each for each in lengths if content.startswith(view[each * dealt.itemsize :]))
    return next(fits, len(dealt))


def _chance_of_coincidence(images: Ints, repeats: Ints) -> float:
    """Estimate how often other images would look like these repeats. It is 0 if one is unique."""
    lookalikes = np.bincount(images)[repeats] - 1
    return float(np.prod(lookalikes / max(len(images) - 1, 1)))


def _copies_of_first_images(contents: Ints, sizes: list[int], has_predictions: Flags) -> Ints:
    """Find each rank's last image that is the only copy of another rank's first.

    A loop that skips some images leaves the ranks uneven. Without the whole pattern, it takes
    equal predictions to show a copy.
    """
    starts = offsets([size for size in sizes if size])
    firsts, lasts = starts[:-1], starts[1:] - 1
    is_pair = (np.bincount(contents)[contents[lasts]] == 2) & has_predictions[lasts]
    is_copy = (contents[lasts, None] == contents[firsts]) & ~np.eye(len(firsts), dtype=bool)
    copies = lasts[is_pair & is_copy.any(axis=1)][::-1]
    # Two ranks that hold nothing else are each other's copy, and one must stay.
    return copies[np.unique(contents[copies], return_index=True)[1]]
