"""Confidence intervals for mAP, by drawing images with replacement."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from detmap.analysis.resampling import Resampler
from detmap.analysis.tide import mean_ap
from detmap.display import terminal
from detmap.display.printable import Printable
from detmap.engine.scoring import Scoring
from detmap.native import FloatGrid, Indices, chunk_ranges, parallel_map
from detmap.utils.output import jsonable
from detmap.utils.validation import positive_number, whole_number

MAX_RESAMPLES = 100_000
DRAWS_AT_ONCE = 1 << 20


class Interval(NamedTuple):
    """A figure, and the bounds of its confidence interval."""

    value: float
    low: float
    high: float


class Bootstrap(NamedTuple):
    resamples: int = 1000
    level: float = 0.95
    seed: int = 0

    def copies(self, resample: int, image_count: int) -> Indices:
        """How often one resample draws each image. It depends on no other, nor on the threads."""
        drawn = np.random.default_rng([self.seed, resample]).integers(
            image_count or 1, size=image_count
        )
        return np.bincount(drawn, minlength=image_count).astype(np.int32)

    def draw(self, scorings: Sequence[Scoring]) -> list[FloatGrid]:
        """Per scoring, (resamples, 1 + classes with an object): the mAP, then each AP.

        All the scorings see the same draws, over the images of any of them.
        """
        self._validate()
        image_ids = [scoring.dataset.images.ids for scoring in scorings]
        distinct = dict.fromkeys(image for ids in image_ids for image in ids)
        position = {image: index for index, image in enumerate(distinct)}
        positions = [np.array([position[image] for image in ids], np.intp) for ids in image_ids]
        resamplers = parallel_map(Resampler, scorings)
        defined = [scoring.ranking.objects[0] > 0 for scoring in scorings]
        draws = [np.empty((self.resamples, 1 + np.count_nonzero(each))) for each in defined]
        sides = list(zip(resamplers, positions, defined, draws, strict=True))

        def resample(index: int) -> None:
            copies = self.copies(index, len(position))
            for resampler, images, classes, drawn in sides:
                class_ap = drawn[index, 1:] = resampler.class_ap(copies[images])[classes]
                drawn[index, 0] = mean_ap(class_ap)

        parallel_map(resample, range(self.resamples), "resampling")
        return draws

    def intervals(self, values: np.ndarray, draws: FloatGrid) -> list[Interval]:
        """The percentile interval of each column, over the resamples in which it is defined."""
        tail = (1 - self.level) / 2
        blocks = chunk_ranges(draws.shape[1], DRAWS_AT_ONCE // len(draws))
        low, high = np.hstack(
            parallel_map(lambda span: _quantiles(draws[:, slice(*span)], [tail, 1 - tail]), blocks)
        )
        return [Interval(*row) for row in np.column_stack([values, low, high]).tolist()]

    def describe(self) -> str:
        return f"{self.level * 100:g}% intervals from {self.resamples:,} resamples of the images"

    def _validate(self) -> None:
        whole_number(self.resamples, "resamples", 2, MAX_RESAMPLES)
        positive_number(self.level, "level", below=1)
        whole_number(self.seed, "seed", 0)


def _quantiles(draws: FloatGrid, shares: list[float]) -> FloatGrid:
    """`np.nanquantile` down the columns, without its Python call for each of them."""
    ordered = np.sort(draws.T)  # with NaN last
    counts = np.count_nonzero(~np.isnan(ordered), axis=1)
    bounds = np.full((len(shares), len(ordered)), np.nan)
    for count in np.unique(counts[counts > 0]):
        alike = counts == count
        bounds[:, alike] = np.quantile(ordered[alike, :count], shares, axis=1)
    return bounds


def observed(scoring: Scoring) -> tuple[list[str], np.ndarray]:
    """The names of the classes with an object, and the values that `Bootstrap.draw` resamples."""
    labels = np.flatnonzero(scoring.ranking.objects[0])
    names = scoring.dataset.classes.display_names()
    values = np.append(scoring.summary.map, scoring.summary.class_ap[labels])
    return [names[label] for label in labels], values


@dataclass(frozen=True, repr=False)
class Intervals(Printable):
    """One model's mAP, and the AP of each class with an object, as intervals."""

    map: Interval
    per_class: dict[str, Interval]
    bootstrap: Bootstrap

    def to_dict(self) -> dict[str, Any]:
        per_class = [{"name": name, **each._asdict()} for name, each in self.per_class.items()]
        return jsonable({**self.map._asdict(), **self.bootstrap._asdict(), "per_class": per_class})

    def _sections(self, most_rows: int | None) -> list[terminal.Section]:
        rows = [(name, *each) for name, each in [("(mean)", self.map), *self.per_class.items()]]
        return [
            f"{self.bootstrap.describe()}:",
            *terminal.long_table(("class", "AP", "low", "high"), rows, most_rows),
        ]


def find_intervals(scoring: Scoring, bootstrap: Bootstrap) -> Intervals:
    names, values = observed(scoring)
    overall, *per_class = bootstrap.intervals(values, bootstrap.draw([scoring])[0])
    return Intervals(overall, dict(zip(names, per_class, strict=True)), bootstrap)
