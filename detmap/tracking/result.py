"""What `detmap.track` gives for one tracker."""

import math
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from detmap.analysis.limits import Bound, BoundCheck, Subject, find_subjects, look_up
from detmap.analysis.units import VIDEO
from detmap.display import Presentable, Section, TextTable, long_table
from detmap.keywords import PathLike
from detmap.protocols import Protocol
from detmap.run import option, public_method
from detmap.tracking import figures
from detmap.tracking.events import (
    TrackEvents,
    WorstTracks,
    draw_timeline,
    find_moments,
    worst_first,
)
from detmap.tracking.figures import Counts
from detmap.tracking.hota import LEVELS
from detmap.tracking.scoring import TrackScoring
from detmap.utils import InputError, InputWarning, first_few, pluralize, whole_number

if TYPE_CHECKING:
    from matplotlib.figure import Figure

RATIOS = ("HOTA", "DetA", "AssA", "LocA", "MOTA", "MOTP", "IDF1")
COUNTS = ("IDSW", "Frag", "MT", "ML", "CLR_FP", "CLR_FN")
OF_ROWS = ("HOTA", "DetA", "AssA", "MOTA", "IDF1", "IDSW", "Frag")
LEAST_LEAD = 0.005  # of HOTA, for one kind of error to be called the costlier
TIMELINE_ROWS, MOST_TIMELINE_ROWS = 40, 300


class Tracking(Presentable):
    """One tracker's figures, under TrackEval's names.

    Attributes
    ----------
    summary : dict
        HOTA with its parts, CLEAR and Identity, from the counts of all videos and classes together.
    per_video, per_class : dict
        The same figures, by name.
    class_mean : dict
        The mean of each ratio over the classes that have objects.
    per_level : dict
        HOTA and its parts at each of the 19 overlaps under "alpha".
    hota_with_right_boxes, hota_with_right_ids : float
        HOTA without the errors of detection, and without those of association.
    protocol : Protocol
        Its `name` is that of the rules, and its `iou_type` the geometry.
    iou : float
        The overlap that CLEAR and Identity ask for.
    """

    _rows_key = "per_video"

    def __init__(
        self, scoring: TrackScoring, protocol: Protocol, warnings: list[InputWarning], images: Any
    ) -> None:
        self._scoring, self._images = scoring, images
        self.protocol, self.iou, self.warnings = protocol, protocol.iou_thresholds[0], warnings
        names, class_names = scoring.data.videos.names, scoring.data.dataset.classes.display_names()
        by_video = figures.pooled(scoring.counts, scoring.video, len(names))
        by_video["CLR_Frames"] = scoring.data.videos.lengths() * figures.has_both_sides(by_video)
        self._by_video, self._label_of = by_video, {name: at for at, name in enumerate(class_names)}
        self.per_video = dict(
            zip(names, figures.as_rows(figures.video_figures(by_video)), strict=True)
        )
        overall = figures.total(by_video)
        self.summary = figures.as_rows(figures.figures(overall))[0]
        levels = {name: each[0].tolist() for name, each in figures.by_level(overall).items()}
        self.per_level = {"alpha": LEVELS.tolist(), **levels}
        self.hota_with_right_boxes, self.hota_with_right_ids = figures.hota_without_errors(overall)
        by_class = figures.figures(figures.pooled(scoring.counts, scoring.label, len(class_names)))
        rows = zip(class_names, figures.as_rows(by_class), strict=True)
        self.per_class = {name: row for name, row in rows if row["GT_Dets"] or row["Dets"]}
        has_objects = by_class["GT_Dets"] > 0
        self.class_mean = {
            name: float(each[has_objects].mean()) if has_objects.any() else math.nan
            for name, each in by_class.items()
            if each.dtype.kind == "f"
        }

    @property
    def hota(self) -> float:
        return self.summary["HOTA"]

    @property
    def costlier(self) -> str | None:
        """Which errors cost more HOTA: "detection", "association", or None if they are alike."""
        lead = self.hota_with_right_boxes - self.hota_with_right_ids
        if not self.summary["CLR_TP"]:
            return "detection"
        return None if abs(lead) < LEAST_LEAD else "detection" if lead > 0 else "association"

    @public_method
    def events(self) -> TrackEvents:
        """List every switch, break, lost object and missed object, with its frames and boxes."""
        return TrackEvents(self.protocol, self.iou, self._scoring, find_moments(self._scoring))

    @public_method
    def worst_tracks(self) -> WorstTracks:
        """List every true track with its counts, starting with those that cost IDF1 most."""
        return WorstTracks(self.protocol, self.iou, self._scoring, worst_first(self._scoring))

    @public_method
    def crops(
        self, folder: PathLike, *, images: PathLike | None = None, top: int | None = None
    ) -> list[InputWarning]:
        """Write a picture from before and after each of the first `top` events, by default 50.

        `images` is the folder of frames, by default the one given to `track`, or MOTChallenge's
        own. Returns warnings about those that could not be read.
        """
        from detmap.analysis.crops import write_crops

        return write_crops(self.events(), folder, images or self._images, top)

    @public_method
    def plot(
        self, path: PathLike | None = None, *, video: str | None = None, top: int | None = None
    ) -> "Figure":
        """Draw a timeline of a video's `top` worst objects, by default 40.

        By default the video is the one with the most boxes that are not identified. `path` is a
        PNG, SVG or PDF file to write. It needs the `plot` extra.
        """
        from detmap.display import charts

        names = [*self.per_video]
        chosen = (
            max(names, key=lambda name: self.per_video[name]["IDFN"])
            if video is None
            else str(video)
        )
        if chosen not in names:
            raise InputError(
                f"{option('video')}: there is no {video!r:.60} among {first_few(names, 8)}"
            )
        rows = TIMELINE_ROWS if top is None else min(whole_number(top, "top"), MOST_TIMELINE_ROWS)
        figure = draw_timeline(self._scoring, names.index(chosen), rows)
        if path is not None:
            charts.save(figure, os.fspath(path))
        return figure

    def _document(self) -> dict[str, Any]:
        def rows(by_name: Mapping[str, Any]) -> list[dict[str, Any]]:
            return [{"name": name, **row} for name, row in by_name.items()]

        costs = ("costlier", "hota_with_right_boxes", "hota_with_right_ids")
        return {
            "summary": self.summary,
            "per_video": rows(self.per_video),
            "per_class": rows(self.per_class),
            "class_mean": self.class_mean,
            "per_level": self.per_level,
            **{name: getattr(self, name) for name in costs},
        }

    def _sections(self, most_rows: int | None) -> list[Section]:
        summary = self.summary
        sections: list[Section] = [
            f"{heading(self)}, {pluralize(summary['GT_IDs'], 'object')} ({summary['GT_Dets']:,} "
            f"boxes), {pluralize(summary['IDs'], 'track')} ({summary['Dets']:,} boxes)",
            *(TextTable(names, [[summary[name] for name in names]]) for names in (RATIOS, COUNTS)),
        ]
        if len(self.per_video) > 1:
            sections += long_table((VIDEO, *OF_ROWS), _table_rows(self.per_video), most_rows)
        if len(self.per_class) > 1:
            rows = _table_rows({"mean of classes": self.class_mean}) + _table_rows(self.per_class)
            sections += long_table(("class", *OF_ROWS), rows, most_rows)
        if summary["CLR_TP"] and self.hota < 1 - LEAST_LEAD:
            verdict = (
                f"{self.costlier.capitalize()} costs more"
                if self.costlier
                else "Detection and association cost alike"
            )
            sections.append(
                f"{verdict}: HOTA would be {self.hota_with_right_boxes:.3f} with every box right, "
                f"and {self.hota_with_right_ids:.3f} with every id right."
            )
        return sections


def heading(result: Tracking) -> str:
    protocol = result.protocol
    return f"{protocol.name}, {protocol.iou_type}: {pluralize(len(result.per_video), VIDEO)}"


def _table_rows(by_name: Mapping[str, Mapping[str, Any]]) -> list[Sequence[Any]]:
    return [[name, *map(row.get, OF_ROWS)] for name, row in by_name.items()]


# ---- For gates -----------------------------------------------------------------------------------


def counts_by_video(result: Tracking, class_name: str | None) -> tuple[list[str], Counts]:
    """Give the videos and each one's counts: all of them, or those in which one class has boxes."""
    scoring = result._scoring
    if class_name is None:
        return scoring.data.videos.names, result._by_video
    label = result._label_of.get(class_name, -1)
    rows = slice(*scoring.label.searchsorted(np.array([label, label + 1], np.int32)))
    names = [scoring.data.videos.names[video] for video in scoring.video[rows].tolist()]
    return names, {name: each[rows] for name, each in scoring.counts.items()}


def subjects_of(result: Tracking, name: str, keyword: str) -> list[Subject]:
    """Expand a limit's name, such as HOTA, car.IDF1 or video=*.MOTA, with the figure's own case."""
    objects = {name: row["GT_Dets"] for name, row in result.per_class.items()}
    videos = {VIDEO: [name for name, row in result.per_video.items() if row["GT_Dets"]]}
    found = find_subjects(
        name, keyword, result.summary, objects, lambda key: videos if key in (None, VIDEO) else {}
    )
    spelled = {figure: figure for figure in result.summary}
    return [each._replace(figure=look_up(each.figure, spelled, keyword)) for each in found]


def figure_of(result: Tracking, subject: Subject) -> float:
    row = (
        result.summary
        if subject.class_name is None
        else result.per_class.get(subject.class_name, {})
    )
    row = row if subject.slice is None else result.per_video.get(subject.slice[1], {})
    return row[subject.figure] if row.get("GT_Dets") else math.nan


def check_bounds(result: Tracking, bounds: list[Bound]) -> list[BoundCheck]:
    return [
        BoundCheck(bound._replace(name=subject.name), figure_of(result, subject))
        for bound in bounds
        for subject in subjects_of(result, bound.name, bound.keyword)
    ]
