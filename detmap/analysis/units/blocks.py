"""Cut a long video into blocks that outlast its objects."""

import numpy as np

from detmap.analysis.units.names import natural_key
from detmap.analysis.units.neighbours import Neighbours
from detmap.data import Dataset
from detmap.io.ids import number_ids
from detmap.native import Ints
from detmap.parsing.table_columns import plain
from detmap.utils import InputError

# Objects that straddle two blocks make the variance too small, by a sixth at this length.
LIFETIMES_PER_BLOCK = 2
MOST_BLOCKS = 30  # more would hardly narrow an interval, and longer blocks allow for slow changes
TRACK_ATTRIBUTES = ("trackid", "track", "instanceid")


class BlockCutter:
    def __init__(self, dataset: Dataset) -> None:
        self._dataset, self._neighbours = dataset, Neighbours(dataset)
        self._tracks = _track_numbers(dataset)
        images = dataset.images
        self._orders = [images.display_names(), [*map(str, images.ids)]]

    def cut(self, frames: Ints) -> Ints:
        """Give the block of each frame of one video.

        Only labelled frames are counted, since a model's detections may add others.
        """
        labelled = self._neighbours.labelled
        if np.count_nonzero(labelled[frames]) < 2:
            return np.zeros(len(frames), np.int64)
        orders = [
            np.array(sorted(range(len(frames)), key=lambda at: natural_key(names[frames[at]])))
            for names in self._orders
        ]
        in_turn = [each[labelled[each]] for each in (frames[order] for order in orders)]
        lifetimes = [self._neighbours.lifetime(each) for each in in_turn]
        best = int(np.argmax(lifetimes))  # in a wrong order, no object would seem to last
        order, length = orders[best], len(in_turn[best])
        lifetime = max(lifetimes[best], self._stated_lifetime(in_turn[best]))
        count = int(np.clip(length // (LIFETIMES_PER_BLOCK * lifetime), 1, MOST_BLOCKS))
        block = np.empty(len(frames), np.int64)
        block[order] = (labelled[frames[order]].cumsum() - 1).clip(0) * count // length
        return block

    def _stated_lifetime(self, frames: Ints) -> float:
        """The span of the average object's track, which goes on while the object is hidden."""
        time_of = np.full(len(self._dataset.images.ids), -1)
        time_of[frames] = np.arange(len(frames))
        time = time_of[self._dataset.objects.image]
        rows = np.flatnonzero((time >= 0) & (self._tracks >= 0))
        if not len(rows):
            return 0
        track, time = self._tracks[rows], time[rows]
        if 2 * len(np.unique(track.astype(np.int64) * len(frames) + time)) <= len(rows):
            return 0  # objects of one frame share the number, so it is a placeholder
        first, last = np.full(track.max() + 1, len(frames)), np.zeros(track.max() + 1, np.int64)
        np.minimum.at(first, track, time)
        np.maximum.at(last, track, time)
        return float((last - first + 1)[track].mean())


def _track_numbers(dataset: Dataset) -> np.ndarray:
    """Number each object's track, with -1 where none is stated."""
    try:
        attributes = dataset.object_origin.attributes()
    except InputError:  # a result that was saved without them
        attributes = {}
    values = next((own for key, own in attributes.items() if plain(key) in TRACK_ATTRIBUTES), None)
    if values is None:
        return np.full(len(dataset.objects), -1)
    texts = [str(values[position]) for position in dataset.objects.positions().tolist()]
    return np.where(np.isin(texts, ("None", "-1")), -1, number_ids(texts)[0])
