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
from detmap.analysis.units.neighbours import Neighbours
from detmap.io.ids import number_ids
from detmap.native import Flags, Floats, Ints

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


class _Pairs(NamedTuple):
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
    pairs = _Pairs(images[labelled], number_ids([*map(repr, own_series)])[0], np.diff(places) > 1)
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


def _join(neighbours: Neighbours, pairs: _Pairs, series: list[str]) -> tuple[Flags, Flags]:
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
    """The likeness of the images at `first` to those `apart` later, or to the last one."""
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
    neighbours: Neighbours, pairs: _Pairs, inner: Ints, is_cut: Flags, series: int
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
