"""From the figures to the frames: each switch, break and loss, the worst tracks, and a timeline."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from detmap.analysis import Listing
from detmap.analysis.matches import CORNERS, Subjects, at_rows
from detmap.data import Table
from detmap.data.columns import number_distinct
from detmap.display import Section, TextTable
from detmap.display.rows import Lookup, RowTable
from detmap.engine.assignment import NONE
from detmap.native import Ints
from detmap.tracking.frames import ID_BITS
from detmap.tracking.scoring import TrackScoring
from detmap.utils import pluralize

if TYPE_CHECKING:
    from matplotlib.figure import Figure

KINDS = ("switch", "lost", "break", "missed")
SWITCH, LOST, BREAK, MISSED = range(len(KINDS))


def _object_columns(scoring: TrackScoring, objects: np.ndarray) -> dict[str, Any]:
    """Give the video, the class and the id of these objects."""
    data, sequence = scoring.data, scoring.objects.sequence[objects]
    return {
        "video": Lookup(data.videos.names, scoring.video[sequence]),
        "class": Lookup(data.dataset.classes.display_names(), scoring.label[sequence]),
        "object": data.object_ids.spelled(scoring.objects.stated[objects]),
    }


def _track_column(scoring: TrackScoring, tracks: np.ndarray) -> Lookup:
    return Lookup(scoring.data.track_ids.spelled(scoring.tracks.stated), tracks)


def _frames(scoring: TrackScoring, object_rows: np.ndarray) -> Ints:
    return scoring.data.videos.frame[scoring.data.dataset.objects.image[object_rows]]


def _text_table(scoring: TrackScoring, table: RowTable, titles: dict[str, str]) -> TextTable:
    """Show some columns under titles. Ids and frames are names, so they get no separators."""
    sizes = {
        "video": len(scoring.data.videos.names),
        "class": len(scoring.data.dataset.classes.ids),
    }
    shown = [name for name in titles if sizes.get(name) != 1]
    columns = [
        [each if each is None else str(each) for each in table.column(name)]
        if name.endswith(("object", "track", "frame"))
        else table.column(name)
        for name in shown
    ]
    return TextTable([titles[name] for name in shown], [*zip(*columns, strict=True)])


# ---- Events --------------------------------------------------------------------------------------


class Moments(NamedTuple):
    """Events, each at the start of a run."""

    kind: np.ndarray
    run: np.ndarray
    length: np.ndarray


def find_moments(scoring: TrackScoring) -> Moments:
    """List the events by kind, and within a kind the longest first."""
    runs, count = scoring.runs, len(scoring.objects.stated)
    is_switch, is_found = runs.switches(), runs.track != NONE
    # A stint is all that one track covers of an object, until another takes over.
    by_object = runs.object.argsort(kind="stable")
    stint = np.empty(len(by_object), np.int64)
    stint[by_object] = (
        is_switch[by_object] | (np.diff(runs.object[by_object], prepend=NONE) != 0)
    ).cumsum()
    switches, breaks = np.flatnonzero(is_switch), np.flatnonzero(runs.is_break)
    videos = scoring.data.videos
    time = np.empty(len(videos.order), np.int64)
    time[videos.order] = np.arange(len(time))
    ends = runs.first_object_row[breaks], runs.last_object_row[runs.earlier[breaks]]
    after, before = (time[scoring.data.dataset.objects.image[rows]] for rows in ends)
    last_found = np.full(count, NONE)
    np.maximum.at(last_found, runs.object[is_found], np.flatnonzero(is_found))
    tails = np.flatnonzero(np.arange(len(is_found)) > last_found[runs.object])
    objects, firsts = np.unique(runs.object[tails], return_index=True)
    kinds = (
        np.full(len(switches), SWITCH),
        np.full(len(breaks), BREAK),
        np.where(last_found[objects] == NONE, MISSED, LOST),
    )
    lengths = (
        np.bincount(stint, runs.length * is_found)[stint[switches]],
        after - before - 1,
        np.bincount(runs.object[tails], runs.length[tails])[objects],
    )
    kind, run, length = (
        np.concatenate(each).astype(np.int64)
        for each in (kinds, (switches, breaks, tails[firsts]), lengths)
    )
    order = np.lexsort((run, -length, kind))
    return Moments(kind[order], run[order], length[order])


@dataclass(frozen=True, eq=False, repr=False)
class TrackEvents(Listing):
    """A row for each switch, lost object, break and missed object, the longest of each kind first.

    docs/tracking.md has the columns. `counts` has the number of each kind, of which "switch" is
    IDSW and "break" is Frag.
    """

    _scoring: TrackScoring
    _moments: Moments

    def __len__(self) -> int:
        return len(self._moments.run)

    @property
    def counts(self) -> dict[str, int]:
        return dict(
            zip(KINDS, np.bincount(self._moments.kind, minlength=len(KINDS)).tolist(), strict=True)
        )

    def _sides(self, count: int | None = None) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Give the object's row, the track's row and the track, at each event and before it."""
        runs, run = self._scoring.runs, self._moments.run[:count]
        now = runs.first_object_row[run], runs.first_track_row[run], runs.track[run]
        rows, track_rows, tracks = (
            at_rows(each, runs.earlier[run])
            for each in (runs.last_object_row, runs.last_track_row, runs.track)
        )
        return [now, (rows, track_rows, tracks)]

    def _build_table(self) -> RowTable:
        scoring, (kind, run, length) = self._scoring, self._moments
        dataset, videos = scoring.data.dataset, scoring.data.videos
        columns = {
            "event": Lookup(KINDS, kind),
            **_object_columns(scoring, scoring.runs.object[run]),
        }
        columns["length"] = length
        for prefix, (object_rows, track_rows, tracks) in zip(
            ("", "previous_"), self._sides(), strict=True
        ):
            image = at_rows(dataset.objects.image, object_rows)
            columns |= {
                f"{prefix}frame": Lookup(videos.frame, image),
                f"{prefix}image": Lookup(dataset.images.display_names(), image),
                f"{prefix}track": _track_column(scoring, tracks),
                **_box_columns(f"{prefix}object", dataset.objects, object_rows),
                **_box_columns(f"{prefix}track", dataset.detections, track_rows),
            }
        return RowTable(columns)

    def _document(self) -> dict[str, Any]:
        return {"counts": self.counts}

    def _summary(self) -> list[Section]:
        counts = self.counts
        switches = f"{counts['switch']:,} switch{'es' * (counts['switch'] != 1)}"
        return [
            f"Events: {switches}, {pluralize(counts['break'], 'break')}, "
            f"{pluralize(counts['lost'], 'object')} lost for good, and "
            f"{counts['missed']:,} never found."
        ]

    def _first_rows(self, count: int) -> TextTable:
        titles = {name: name for name in ("event", "video", "class", "frame", "object")}
        titles |= {"previous_track": "from", "track": "to", "length": "length"}
        return _text_table(self._scoring, self.table.take(slice(count)), titles)

    def subjects(self, count: int) -> Subjects:
        """Give the first rows to draw, each beside the object's last match before it."""
        rows, dataset = self.table.take(slice(count)).to_list(), self._scoring.data.dataset
        captions = [f"{row['event']}-{row['video']}-object-{row['object']}" for row in rows]
        now, before = (
            Subjects(
                dataset,
                captions,
                at_rows(dataset.objects.image, object_rows),
                track_rows,
                object_rows,
                titles=[_title(row[f"{prefix}frame"], row[f"{prefix}track"]) for row in rows],
            )
            for prefix, (object_rows, track_rows, _) in zip(
                ("", "previous_"), self._sides(count), strict=True
            )
        )
        return now._replace(before=before)


def _title(frame: int | None, track: Any) -> str:
    return f"frame {frame}: {'no track' if track is None else f'track {track}'}"


def _box_columns(name: str, table: Table, rows: np.ndarray) -> dict[str, Any]:
    corners = np.full((len(rows), 4), math.nan)
    corners[rows != NONE] = table.take(rows[rows != NONE]).boxes_as("xyxy")
    return {f"{name}_{corner}": corners[:, at] for at, corner in enumerate(CORNERS)}


# ---- The worst tracks ----------------------------------------------------------------------------


def worst_first(scoring: TrackScoring) -> np.ndarray:
    """Order the objects by the boxes that their own track misses, which is their part of IDFN."""
    counts = scoring.per_object
    counted = np.flatnonzero(counts["GT_Dets"])
    keys = counts["Frag"], counts["IDSW"], counts["GT_Dets"] - counts["IDTP"]
    return counted[np.lexsort([-each[counted] for each in keys])]


@dataclass(frozen=True, eq=False, repr=False)
class WorstTracks(Listing):
    """A row for each true track, with those that cost IDF1 most first.

    docs/tracking.md has the columns.
    """

    _scoring: TrackScoring
    _objects: np.ndarray

    def __len__(self) -> int:
        return len(self._objects)

    def _build_table(self) -> RowTable:
        scoring, objects, runs = self._scoring, self._objects, self._scoring.runs
        count = len(scoring.objects.stated)
        first, last = np.full(count, len(runs.object)), np.zeros(count, np.int64)
        np.minimum.at(first, runs.object, np.arange(len(runs.object)))
        np.maximum.at(last, runs.object, np.arange(len(runs.object)))
        couples = (runs.object.astype(np.int64) << ID_BITS | runs.track)[runs.track != NONE]
        couples = couples[number_distinct(couples).first_rows]
        own = {name: each[objects] for name, each in scoring.per_object.items()}
        return RowTable(
            {
                **_object_columns(scoring, objects),
                "first_frame": _frames(scoring, runs.first_object_row[first[objects]]),
                "last_frame": _frames(scoring, runs.last_object_row[last[objects]]),
                "boxes": own["GT_Dets"],
                "found": own["CLR_TP"],
                "identified": own["IDTP"],
                "ids": np.bincount(couples >> ID_BITS, minlength=count)[objects],
                "switches": own["IDSW"],
                "breaks": own["Frag"],
            }
        )

    def _document(self) -> dict[str, Any]:
        return {}

    def _summary(self) -> list[Section]:
        return []

    def _sections(self, most_rows: int | None) -> list[Section]:
        count = min(self._rows_shown, len(self))
        title = f"The {count:,} worst of {len(self):,} true tracks, by boxes not identified:"
        return [title, self._first_rows(count)] if count else ["There are no true tracks to show."]

    def _first_rows(self, count: int) -> TextTable:
        names = ("video", "class", "object", "boxes", "found", "identified", "switches", "breaks")
        return _text_table(
            self._scoring, self.table.take(slice(count)), {name: name for name in names}
        )


# ---- The timeline --------------------------------------------------------------------------------


def draw_timeline(scoring: TrackScoring, video: int, top: int) -> "Figure":
    """Draw a row for each of a video's `top` worst objects, in the order in which they enter."""
    from detmap.display import charts

    runs, objects = scoring.runs, worst_first(scoring)
    in_video = objects[scoring.video[scoring.objects.sequence[objects]] == video]
    shown = np.flatnonzero(np.isin(runs.object, in_video[:top]))
    firsts, lasts = (
        _frames(scoring, rows[shown]) for rows in (runs.first_object_row, runs.last_object_row)
    )
    tracks = RowTable({"id": _track_column(scoring, runs.track[shown])}).column("id")
    spans: dict[int, list[charts.Span]] = {}
    is_switch = runs.switches()[shown].tolist()
    for own, *span in zip(
        runs.object[shown].tolist(), firsts.tolist(), lasts.tolist(), tracks, is_switch, strict=True
    ):
        spans.setdefault(own, []).append(charts.Span(*span))
    entered = sorted(spans, key=lambda own: spans[own][0].first)
    named = RowTable(_object_columns(scoring, np.array(entered, np.int64))).to_list()
    has_classes = len(scoring.data.dataset.classes.ids) > 1
    part = (
        f"the {top:,} worst of {len(in_video):,} objects"
        if len(in_video) > top
        else pluralize(len(in_video), "object")
    )
    return charts.timeline(
        [f"{row['class']} " * has_classes + str(row["object"]) for row in named],
        [spans[own] for own in entered],
        title=f"{scoring.data.videos.names[video]}: {part}",
    )
