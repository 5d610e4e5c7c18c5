"""Find videos that no file states, from neighbours that hold nearly the same boxes.

Images are put in order, series by series. A series counts as video if its neighbours are far more
alike than random pairs, or clearly more alike than images a little further apart, or if many are
nearly the same. The constants were set on the simulated sets of `benchmarks.coverage`, and on
MOT17.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from detmap.analysis.units.names import VIDEO_WORD, by_pattern, natural_key, series_of
from detmap.data import IGNORE_REGION, Dataset
from detmap.data.columns import offsets
from detmap.data.ids import number_ids
from detmap.formats.attributes import TRACK_FIELDS, find_attribute
from detmap.native import Flags, FloatGrid, Floats, Ints, helper, kernel
from detmap.utils import InputError

# ---- Neighbours ----------------------------------------------------------------------------------
#
# Measure how nearly two images hold the same boxes, and how long objects last.
#
# Classes play no part. Photos are often filed by class, and that must not make them look related.

MOST_BOXES = 128  # of an image, the largest first, since every pair of boxes is tried
# A box is no longer like another once it has moved by twice its size, or its side has changed by
# a factor of exp(0.5).
MOST_SHIFT, MOST_LOG_GROWTH = 2.0, 0.5
SAME_LOG_SIDE = 0.001  # a flip, a quarter turn or an overlapping tile keeps the sides this well
COMMON_SIZES = 0.2  # if unrelated images share the sizes of more boxes, size is no evidence
SAME_OBJECT = 0.3  # the likeness at which a box is taken for one in the frame before
RANDOM_PAIRS = 1000
X, Y, WIDTH, HEIGHT, LOG_WIDTH, LOG_HEIGHT = range(6)


class Boxes(NamedTuple):
    starts: Ints  # per image
    values: FloatGrid  # by the columns above


class Partners(NamedTuple):
    """For each box of some images, the most alike box of another image."""

    starts: Ints  # per pair of images
    place: Ints  # among the other image's boxes
    likeness: Floats  # from 0 to 1
    has_same_size: Floats  # 1 if any of them has


class Neighbours:
    """The labels' boxes by image. Images are given by position, and must be among `labelled`."""

    def __init__(self, dataset: Dataset) -> None:
        objects = dataset.objects
        with np.errstate(all="ignore"):
            boxes = objects.boxes_as("cxcywh")
            values = np.hstack([boxes, np.log(boxes[:, 2:])]).astype(float)
        # A region is copied to the classes that a model detects, so the copies differ by model.
        rows = np.flatnonzero(np.isfinite(values).all(axis=1) & ~objects.flagged(IGNORE_REGION))
        log_area = values[rows, LOG_WIDTH] + values[rows, LOG_HEIGHT]
        rows = rows[np.lexsort((values[rows, X], -log_area, objects.image[rows]))]
        image = objects.image[rows]
        rows = rows[np.arange(len(rows)) - image.searchsorted(image) < MOST_BOXES]
        self.counts = np.bincount(objects.image[rows], minlength=len(dataset.images.ids))
        self.labelled = self.counts > 0
        self._boxes = Boxes(offsets(self.counts), values[rows])
        self._trusts_sizes = True

    def unrelated(self, images: Ints) -> Floats:
        """Measure random pairs of these images, and learn from them if sizes are evidence."""
        rng = np.random.default_rng(0)
        first = rng.integers(len(images), size=RANDOM_PAIRS)
        second = (first + rng.integers(1, len(images), size=RANDOM_PAIRS)) % len(images)
        pairs = images[first], images[second]
        self._trusts_sizes = bool(self._partners(*pairs).has_same_size.mean() < COMMON_SIZES)
        return self.likeness(*pairs)

    def likeness(self, first: Ints, second: Ints) -> Floats:
        """Give each pair of images the mean likeness of their boxes to those of the other."""
        total = np.zeros(len(first))
        for own, other in ((first, second), (second, first)) if len(first) else ():
            found = self._partners(own, other)
            best = np.maximum(found.likeness, found.has_same_size * self._trusts_sizes)
            total += np.add.reduceat(best, found.starts[:-1])
        return total / (self.counts[first] + self.counts[second])

    def lifetime(self, frames: Ints) -> float:
        """Follow boxes from frame to frame, and give the length of the average box's track."""
        found = self._partners(frames[1:], frames[:-1])
        frame = np.arange(len(frames) - 1).repeat(np.diff(found.starts))
        starts = offsets(self.counts[frames])
        before = starts[frame] + found.place
        # Of the boxes that follow one box, the most alike goes on with its track.
        order = np.lexsort((-found.likeness, before))
        heirs = order[np.diff(before[order], prepend=-1) > 0]
        heirs = heirs[found.likeness[heirs] >= SAME_OBJECT]
        first_box = np.arange(starts[-1])
        first_box[starts[1] + heirs] = before[heirs]
        for _ in range(len(frames).bit_length()):  # each round looks twice as far back
            first_box = first_box[first_box]
        return float(np.bincount(first_box)[first_box].mean())

    def _partners(self, own: Ints, other: Ints) -> Partners:
        starts = offsets(self.counts[own])
        found = Partners(starts, np.zeros(starts[-1], np.int64), *np.zeros((2, starts[-1])))
        _find_partners(self._boxes, own.astype(np.int64), other.astype(np.int64), found)
        return found


@helper
def _box_likeness(boxes: FloatGrid, one: int, two: int) -> float:
    across = 2 * (boxes[one, X] - boxes[two, X]) / (boxes[one, WIDTH] + boxes[two, WIDTH])
    down = 2 * (boxes[one, Y] - boxes[two, Y]) / (boxes[one, HEIGHT] + boxes[two, HEIGHT])
    wider = boxes[one, LOG_WIDTH] - boxes[two, LOG_WIDTH]
    taller = boxes[one, LOG_HEIGHT] - boxes[two, LOG_HEIGHT]
    shift = (across * across + down * down) / (MOST_SHIFT * MOST_SHIFT)
    growth = (wider * wider + taller * taller) / (MOST_LOG_GROWTH * MOST_LOG_GROWTH)
    return 1 - np.sqrt(shift + growth)


@helper
def _has_sides(boxes: FloatGrid, row: int, log_width: float, log_height: float) -> bool:
    misfit = max(abs(boxes[row, LOG_WIDTH] - log_width), abs(boxes[row, LOG_HEIGHT] - log_height))
    return misfit < SAME_LOG_SIDE


@kernel
def _find_partners(boxes: Boxes, own: Ints, other: Ints, found: Partners) -> None:
    values = boxes.values
    for pair in range(len(own)):
        first, others = boxes.starts[own[pair]], boxes.starts[other[pair]]
        for row in range(first, boxes.starts[own[pair] + 1]):
            slot = found.starts[pair] + row - first
            width, height = values[row, LOG_WIDTH], values[row, LOG_HEIGHT]
            for partner in range(others, boxes.starts[other[pair] + 1]):
                likeness = _box_likeness(values, row, partner)
                if likeness > found.likeness[slot]:
                    found.likeness[slot], found.place[slot] = likeness, partner - others
                is_turned = _has_sides(values, partner, height, width)
                if is_turned or _has_sides(values, partner, width, height):
                    found.has_same_size[slot] = 1


# ---- Videos --------------------------------------------------------------------------------------

FEWEST_PAIRS, PAIRS_OF_A_PATTERN, MOST_PAIRS = 8, 30, 2000
FURTHER = 10  # frames
# Likeness is rescaled, so that random pairs have 0 on average and equal images have 1.
ALIKE, CLEARLY_MORE = 0.5, 0.06
NEARLY_THE_SAME, SOME = 0.75, 0.03  # with this share of such pairs, there are clips among photos
STANDARD_ERRORS = 5  # unrelated photos must hardly ever pass, with several orders tried
STILL = 0.9  # the likeness, before rescaling, at which nothing is left to compare with
STRICT_CUT, CUT, NEAR_CUT = 0.15, 0.4, 0.6  # of the usual likeness of frames
MANY_VIDEOS = 5  # so many named series are taken whole, without a search for cuts
BOXES_AT_A_SURE_CUT = 4
BETTER_ORDER = 0.1  # the gain in likeness at which ids outrank names


class _Succession(NamedTuple):
    """Each labelled image with the next, in one order."""

    images: Ints
    series: Ints  # per image
    has_gap: Flags  # unlabelled images lie between the two

    @property
    def in_one_series(self) -> Flags:
        return self.series[1:] == self.series[:-1]


class _Found(NamedTuple):
    videos: list[str] | None  # per image
    likeness: float  # of neighbours in the order that gave those


def infer_videos(
    neighbours: Neighbours, images: Ints, names: Sequence[str], ids: Sequence[str]
) -> list[str] | None:
    """Name the video of each of these images, or give None if they show no videos.

    An image that is no frame keeps its own name. Ids give the order if it is clearly better.
    """
    if np.count_nonzero(neighbours.labelled[images]) <= FEWEST_PAIRS:
        return None
    tried = [_in_order(neighbours, images, names, series, names) for series in series_of(names)]
    best = min(tried, key=lambda each: len(set(each.videos or names)))
    if ids != names:
        by_id = _in_order(neighbours, images, names, [""] * len(names), ids)
        if by_id.videos and (not best.videos or by_id.likeness > best.likeness + BETTER_ORDER):
            return by_id.videos
    return best.videos


def _in_order(
    neighbours: Neighbours,
    images: Ints,
    names: Sequence[str],
    series: Sequence[str],
    sort_by: Sequence[str],
) -> _Found:
    rank = {name: at for at, name in enumerate(sorted(set(series), key=natural_key))}
    order = np.array(
        sorted(range(len(images)), key=lambda at: (rank[series[at]], natural_key(sort_by[at])))
    )
    places = np.flatnonzero(neighbours.labelled[images[order]])
    labelled = order[places]
    own_series = [series[at] for at in labelled.tolist()]
    pairs = _Succession(
        images[labelled], number_ids([*map(repr, own_series)])[0], np.diff(places) > 1
    )
    is_joined, is_frame = _join(neighbours, pairs, own_series)
    if not is_joined.any():
        return _Found(None, 0.0)

    starts = np.flatnonzero(np.append(True, ~is_joined))
    videos = [*names]
    for first, stop in zip(starts.tolist(), [*starts[1:].tolist(), len(labelled)], strict=True):
        before, after = (own_series[at] if at < len(labelled) else None for at in (first - 1, stop))
        is_whole = own_series[first] == own_series[stop - 1] != after and (
            not first or before != own_series[first]
        )
        video = is_whole and is_frame[first] and _plain(own_series[first])
        for at in labelled[first:stop].tolist():
            videos[at] = video or names[labelled[first]]
    # An unlabelled frame goes with the labelled one before it in its series, or else after it.
    for at, place in zip(order.tolist(), places.searchsorted(np.arange(len(order))), strict=True):
        if not neighbours.labelled[images[at]]:
            near = [each for each in (place - 1, place) if 0 <= each < len(labelled)]
            own = [each for each in near if own_series[each] == series[at]]
            if own and is_frame[own[0]]:
                videos[at] = videos[labelled[own[0]]]
            elif not own and all(is_frame[each] for each in near):
                videos[at] = _plain(series[at]) or videos[at]
    sample = np.arange(len(is_joined))[:: -(-len(is_joined) // MOST_PAIRS)]
    return _Found(videos, float(_rescaled(neighbours, pairs.images, sample, base=0).mean()))


def _plain(series: str) -> str:
    """Name a video by its series, as `clip03` for `clip03_#`."""
    return series.removesuffix("#").rstrip("_-./ ")


def _join(neighbours: Neighbours, pairs: _Succession, series: list[str]) -> tuple[Flags, Flags]:
    """Flag the pairs that are in one video, and the images of series that are mostly frames."""
    unrelated = neighbours.unrelated(pairs.images)
    base, is_inner = unrelated.mean(), pairs.in_one_series
    is_joined, is_frame = np.zeros(len(is_inner), bool), np.zeros(len(series), bool)
    pools = [np.array(pool) for pool in by_pattern(series, PAIRS_OF_A_PATTERN)]
    for pool in pools:
        before = pool[pool < len(is_inner)]
        inner, borders = before[is_inner[before]], before[~is_inner[before]]
        series_count = len(pool) - len(inner)
        if base >= STILL:  # the boxes are the same everywhere, so only the names can tell
            is_named = bool(VIDEO_WORD.search(series[pool[0]]))
            is_joined[inner] = is_frame[pool] = is_named and series_count >= MANY_VIDEOS
            continue
        if not _shows_video(neighbours, pairs.images, inner, unrelated):
            continue
        likeness = _rescaled(neighbours, pairs.images, inner, base)
        # The likeness of the pairs that are frames, where there may be photos among them.
        usual = np.average(likeness, weights=likeness.clip(0))
        is_alike = likeness >= CUT * usual
        # Frames that are only a little alike hide their cuts, so such a series stays whole.
        is_frame[pool] = is_mostly_video = usual < ALIKE or is_alike.mean() >= 0.5
        # If pairs just above that line are as common as those below, it runs through the frames.
        is_blurred = np.sum(is_alike & (likeness < NEAR_CUT * usual)) >= np.sum(~is_alike)
        least = usual * (STRICT_CUT if is_blurred else CUT)
        is_cut = _cuts(neighbours, pairs.images, inner, likeness < least, least, base)
        if is_mostly_video:
            is_cut &= usual >= ALIKE
            is_cut = _between_videos(neighbours, pairs, inner, is_cut, series_count)
        is_joined[inner] = ~is_cut
        # Where names hold the time of day, one video runs on from one minute to the next.
        runs_on = _rescaled(neighbours, pairs.images, borders, base) >= CUT * usual
        if len(borders) > 1 and runs_on.mean() > 0.5 and usual >= ALIKE:
            is_joined[borders] = runs_on
    return is_joined, is_frame


def _rescaled(
    neighbours: Neighbours, images: Ints, first: Ints, base: float, apart: int = 1
) -> Floats:
    """Give the likeness of the images at `first` to those `apart` later, or to the last one."""
    second = (first + apart).clip(max=len(images) - 1)
    return (neighbours.likeness(images[first], images[second]) - base) / (1 - base)


def _shows_video(neighbours: Neighbours, images: Ints, inner: Ints, unrelated: Floats) -> bool:
    if len(inner) < FEWEST_PAIRS:
        return False
    sample = inner[:: -(-len(inner) // MOST_PAIRS)]
    base = unrelated.mean()
    near = _rescaled(neighbours, images, sample, base)

    def exceeds(others: np.ndarray, by: float, own: np.ndarray = near) -> bool:
        variance = (own.var() + others.var()) / len(own)
        return own.mean() - others.mean() >= max(by, STANDARD_ERRORS * np.sqrt(variance))

    # Photos of one kind of thing are somewhat alike too, but no more so for being neighbours.
    random = (unrelated - base) / (1 - base)
    reaching = sample[sample + FURTHER < len(images)]
    has_some_frames = exceeds(random >= NEARLY_THE_SAME, SOME, near >= NEARLY_THE_SAME)
    return (
        has_some_frames
        or exceeds(random, ALIKE)
        or (
            len(reaching) >= FEWEST_PAIRS
            and exceeds(random, CLEARLY_MORE)
            and exceeds(_rescaled(neighbours, images, reaching, base, FURTHER), CLEARLY_MORE)
        )
    )


def _cuts(
    neighbours: Neighbours, images: Ints, inner: Ints, is_unlike: Flags, least: float, base: float
) -> Flags:
    """Flag the unlike pairs that no wider pair bridges, as one would a badly labelled frame."""
    is_cut, at = is_unlike.copy(), inner[is_unlike]
    for first in (at, (at - 1).clip(0)):
        is_cut[is_unlike] &= _rescaled(neighbours, images, first, base, apart=2) < least
    return is_cut


def _between_videos(
    neighbours: Neighbours, pairs: _Succession, inner: Ints, is_cut: Flags, series: int
) -> Flags:
    """Keep the cuts that start another video.

    Within one video too, the objects may all leave for a while, or a few be replaced at once.
    """
    is_abrupt = is_cut & ~pairs.has_gap[inner]
    boxes = neighbours.counts[pairs.images[inner]] + neighbours.counts[pairs.images[inner + 1]]
    is_sure = is_abrupt & (boxes >= BOXES_AT_A_SURE_CUT)
    if series == 1:
        return is_abrupt if is_abrupt.sum() + 1 >= MANY_VIDEOS else is_sure
    # Each named series may be one video, so it takes many cuts to show that it is not.
    return is_sure & (series < MANY_VIDEOS and is_sure.sum() >= 2 * series)


# ---- Blocks --------------------------------------------------------------------------------------
#
# Cut a long video into blocks that outlast its objects.

# Objects that straddle two blocks make the variance too small, by a sixth at this length.
LIFETIMES_PER_BLOCK = 2
MOST_BLOCKS = 30  # more would hardly narrow an interval, and longer blocks allow for slow changes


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
        """Give the span of the average object's track, which goes on while the object is hidden."""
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
    if (key := find_attribute(attributes, TRACK_FIELDS)) is None:
        return np.full(len(dataset.objects), -1)
    values = attributes[key]
    texts = [str(values[position]) for position in dataset.objects.positions().tolist()]
    return np.where(np.isin(texts, ("None", "-1")), -1, number_ids(texts)[0])
