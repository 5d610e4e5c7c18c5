"""`detmap track`."""

import argparse
from typing import TYPE_CHECKING, Any

import detmap
from detmap.cli.shared import (
    add_bounds,
    add_level,
    add_options,
    bound_sections,
    check_table_outputs,
    exit_status,
    shared_keywords,
    show,
)
from detmap.keywords import NOT_FOR_TRACKS, TrackingProtocol, choices_of
from detmap.utils import InputError

if TYPE_CHECKING:
    from detmap.display import Presentable
    from detmap.tracking.result import Tracking

WORST_SHOWN = 5


def add_track(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=_track)
    add = parser.add_argument
    add("gt", metavar="GT", help="the ground truth: MOTChallenge's folder, or any labels with ids")
    add("dt", metavar="TRACKS", help="a tracker's output: a file or a folder")
    # Optional in fact, though not by nargs="?", which would refuse a flag before it.
    add(
        "b", metavar="[TRACKS]", help="a second tracker, B, to compare with the first"
    ).required = False
    names = ", ".join(choices_of(TrackingProtocol))
    add("--protocol", metavar="NAME", help=f"one of {names} (default: what the labels show)")
    add("--seqmap", metavar="FILE", help="score the videos that this file lists")
    add(
        "--frame-offset",
        type=int,
        default=0,
        metavar="N",
        help="add this to the tracks' frame numbers",
    )
    add("--labelled-frames", action="store_true", help="score only the frames that have a label")
    add(
        "--iou",
        type=float,
        metavar="T",
        help="the overlap that CLEAR and Identity ask for (default: 0.5)",
    )
    add = parser.add_argument_group("outputs, which with two trackers are B's").add_argument
    add("--csv", metavar="FILE", help="write every figure of each video: CSV, Parquet or JSON")
    add(
        "-o", "--output", metavar="FILE", help="write every switch, break and lost object, likewise"
    )
    add("--worst", metavar="FILE", help="write every true track, the worst first, likewise")
    add("--crops", metavar="DIR", help="write pictures from before and after the first events")
    add("--plot", metavar="FILE", help="draw a timeline of a video's objects: PNG, SVG or PDF")
    add("--video", metavar="NAME", help="the video to draw (default: the one with most errors)")
    add("--top", type=int, metavar="N", help="how many tracks and events to print, crop and draw")
    gates = parser.add_argument_group("gates")
    add_bounds(gates, "HOTA=0.6", "IDSW=100", "car.IDF1=0.7 or video=*.MOTA=0.3")
    gates.add_argument(
        "--fail-if-drop",
        metavar="[NAME=]DROP",
        action="append",
        help="exit with 1 if B's HOTA is lower by more than this, or with 3 if that may be chance",
    )
    gates.add_argument(
        "--prove", action="store_true", help="pass only if the interval excludes such a drop"
    )
    add_level(gates)
    add_options(parser, omit=(*NOT_FOR_TRACKS, "protocol", "iou"))


def _track(args: argparse.Namespace) -> int:
    from detmap.analysis.limits import parse_bounds
    from detmap.display import Part, table_of
    from detmap.tracking.result import check_bounds

    check_table_outputs(args, "output", "csv", "worst")
    if args.video is not None and args.plot is None:
        raise InputError("--video chooses what --plot draws. To score some videos, give --seqmap.")
    bounds = parse_bounds(args.fail_under, args.fail_over, "HOTA")
    own: dict[str, Any] = {
        name: getattr(args, name) for name in ("seqmap", "frame_offset", "labelled_frames", "level")
    }
    if args.b is not None or args.config is None:  # a config file's gate is for two trackers
        own |= {"fail_if_drop": args.fail_if_drop, "prove": args.prove}
    result: Any = detmap.track(args.gt, args.dt, args.b, **own, **shared_keywords(args))
    last = result if args.b is None else result.b
    checks = check_bounds(last, bounds)
    if args.plot is not None:
        last.plot(args.plot, video=args.video, top=args.top or None)
    if args.crops is not None:
        last.crops(args.crops, top=args.top)
    for path, table in (
        (args.csv, lambda: last),
        (args.output, last.events),
        (args.worst, last.worst_tracks),
    ):
        if path is not None:
            table_of(table()).save(path)
    heading = [Part({}, bound_sections(checks))] if args.markdown else []
    is_listed = args.b is None or args.top is not None
    show(args, *heading, result, *([_details(last, args.top)] if is_listed else []))
    return exit_status(
        [str(each) for each in checks if not each.passed], getattr(result, "gate", None)
    )


def _details(result: "Tracking", top: int | None) -> "Presentable":
    """Give the worst tracks and the counts of events, and with `top` the first events too."""
    from detmap.analysis import showing
    from detmap.display import Part, sections_of, table_of

    count = WORST_SHOWN if top is None else top
    events, worst = showing(result.events(), top or 0), showing(result.worst_tracks(), count)
    members = {
        "events": events.counts,
        "worst_tracks": table_of(worst).take(slice(count)).to_list(),
    }
    has_errors = count and result.summary["IDFN"]
    return Part(members, [*(sections_of(worst) if has_errors else []), *sections_of(events)])
