"""Find the images that a sampler repeated so that every rank has as many.

Samplers deal the images to the ranks in turn, and start again from the first image until the last
round is full. `DistributedSampler` deals them one at a time, and Accelerate a batch at a time. So
in the order of dealing, the repeats are an end that copies the beginning. Copies anywhere else are
distinct images that look alike, such as two with the same label and no prediction.

Images are given as `contents`: a number each, rank after rank, which exact copies share.
"""

import numpy as np

from detmap.data.columns import offsets
from detmap.native import Flags, Ints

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
