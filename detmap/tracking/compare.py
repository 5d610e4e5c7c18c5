"""Two trackers on the same videos, from which one video at a time is left out for the intervals."""

import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from detmap.analysis.compare.contrast import Verdict, signed
from detmap.analysis.compare.gate import Gate, Measured, judge
from detmap.analysis.compare.pair import Change, left_out_interval
from detmap.analysis.intervals import Interval
from detmap.analysis.limits import Limit, Subject
from detmap.analysis.units import MIN_UNITS, VIDEO, UnitCount
from detmap.display import Presentable, Section, TextTable, long_table, sections_of
from detmap.protocols import Protocol
from detmap.tracking import figures
from detmap.tracking.result import (
    OF_ROWS,
    Tracking,
    counts_by_video,
    figure_of,
    heading,
    subjects_of,
)
from detmap.utils import InputWarning

# MOT17 has each video three times, with the boxes of three detectors.
DETECTOR = re.compile(r"-(DPM|FRCNN|SDP)\Z")
HEADLINE = "HOTA"


@dataclass(frozen=True, eq=False, repr=False)
class TrackerComparison(Presentable):
    """Whether tracker B is really better than A, with the videos as independent units.

    Attributes
    ----------
    a, b : Tracking
        Each tracker's own result.
    figures : dict
        For HOTA, DetA, AssA, MOTA, IDF1, IDSW and Frag: `a`, `b`, `difference` and `verdict`.
    groups : UnitCount
        The videos behind the intervals. With fewer than five there are none.
    gate : Gate or None
        The outcome of `fail_if_drop`.
    """

    _rows_key = "per_video"

    a: Tracking
    b: Tracking
    figures: dict[str, Change]
    groups: UnitCount
    level: float
    gate: Gate | None
    warnings: list[InputWarning]

    @property
    def protocol(self) -> Protocol:
        return self.a.protocol

    @property
    def iou(self) -> float:
        return self.a.iou

    @property
    def difference(self) -> Interval:
        """B's HOTA minus A's, with its interval."""
        return self.figures[HEADLINE].difference

    @property
    def verdict(self) -> Verdict:
        """What can be said of B's HOTA: "better", "worse" or "unclear"."""
        return self.figures[HEADLINE].verdict

    def _video_rows(self) -> list[dict[str, Any]]:
        """Give each video's HOTAs, with B's greatest losses first."""
        shared = (name for name in self.a.per_video if name in self.b.per_video)
        pairs = [
            (name, self.a.per_video[name][HEADLINE], self.b.per_video[name][HEADLINE])
            for name in shared
        ]
        rows = [{"name": name, "a": a, "b": b, "difference": b - a} for name, a, b in pairs]
        return sorted(rows, key=lambda row: row["difference"])

    def _document(self) -> dict[str, Any]:
        return {
            "level": self.level,
            "a": self.a._document(),
            "b": self.b._document(),
            "difference": self.difference._asdict(),
            "verdict": self.verdict,
            "figures": {name: each.to_dict() for name, each in self.figures.items()},
            "groups": self.groups._asdict(),
            **({"gate": self.gate._document()} if self.gate else {}),
            "per_video": self._video_rows(),
        }

    def _sections(self, most_rows: int | None) -> list[Section]:
        rows = [
            (
                name,
                a,
                b,
                *(_whole(difference) if isinstance(a, int) else signed(difference)),
                verdict,
            )
            for name, (a, b, difference, verdict) in self.figures.items()
        ]
        method = (
            f"{self.level * 100:g}% intervals, from leaving out each of {self.groups.counted()}."
        )
        if math.isnan(self.difference.low):
            least = self.groups.counted(MIN_UNITS)
            method = f"An interval needs objects in {least}, and they are in {self.groups.count}."
        videos = [
            (row["name"], row["a"], row["b"], f"{row['difference']:+.3f}")
            for row in self._video_rows()
        ]
        return [
            *(sections_of(self.gate) if self.gate else []),
            heading(self.a),
            TextTable(("", "A", "B", "B - A", "low", "high", "B is"), rows),
            method,
            *long_table(
                ("HOTA by video", "A", "B", "B - A"), videos * (len(videos) > 1), most_rows
            ),
        ]


def _whole(interval: Interval) -> list[str | None]:
    return [None if math.isnan(value) else f"{round(value):+,}" for value in interval]


def compare_trackers(
    a: Tracking, b: Tracking, level: float, limits: list[Limit] | None, prove: bool
) -> TrackerComparison:
    def measure(subject: Subject) -> Measured:
        values = figure_of(a, subject), figure_of(b, subject)
        groups = UnitCount(VIDEO, 1, "stated")  # for one video, which has no interval
        difference = Interval.around(values[1] - values[0], math.nan)
        if subject.slice is None:
            first, second = _counts_by_unit(a, b, subject.class_name)
            groups = groups._replace(count=int(np.count_nonzero(first["GT_Dets"])))
            if groups.count:
                difference = difference_interval(first, second, subject.figure, level)
        return Measured(subject, Change.of(subject.figure, *values, difference), groups, level)

    measured = {name: measure(Subject(name, name)) for name in OF_ROWS}
    gate = None
    if limits is not None:
        gate = judge(
            limits, lambda name: [*map(measure, subjects_of(a, name, "fail_if_drop"))], prove
        )
    changes = {name: each.change for name, each in measured.items()}
    warnings = [*dict.fromkeys([*a.warnings, *b.warnings])]
    return TrackerComparison(a, b, changes, measured[HEADLINE].groups, level, gate, warnings)


def _counts_by_unit(a: Tracking, b: Tracking, class_name: str | None) -> list[figures.Counts]:
    found, unit_of = [counts_by_video(each, class_name) for each in (a, b)], dict[str, int]()
    units = [
        [unit_of.setdefault(DETECTOR.sub("", name), len(unit_of)) for name in names]
        for names, _ in found
    ]
    return [
        figures.pooled(counts, np.array(own, np.int64), len(unit_of))
        for (_, counts), own in zip(found, units, strict=True)
    ]


def difference_interval(a: figures.Counts, b: figures.Counts, name: str, level: float) -> Interval:
    """Give B's figure minus A's, with its interval, from each one's counts by unit."""
    values, without = [], []
    for counts in (a, b):
        overall, units = figures.total(counts), len(counts["Dets"])
        values.append(figures.figures(overall)[name].item())
        rest = figures.figures({key: overall[key] - each for key, each in counts.items()})[name]
        # A count, unlike a ratio, must be scaled up to all the units again.
        without.append(rest if rest.dtype.kind == "f" else rest * units / max(units - 1, 1))
    # Counting uneven videos more nearly alike, as for detectors, covered only 94% in simulations.
    moved = without[1] - without[0]
    return left_out_interval(values[1] - values[0], moved, a["GT_Dets"], level)
