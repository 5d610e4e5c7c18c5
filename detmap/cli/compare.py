"""`detmap compare`, `rank` and `explain`, which set models or protocols side by side."""

import argparse

import detmap
from detmap.cli.shared import (
    DONE,
    add_inputs,
    add_options,
    add_resampling,
    exit_status,
    resampling_keywords,
    shared_keywords,
    show,
)
from detmap.utils import InputError


def add_compare(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=_compare)
    add = parser.add_argument
    add("gt", metavar="GT", help="the ground truth; it may be left out before two saved results")
    add("a", metavar="A", help="the baseline's detections, or its saved result")
    # Optional in fact, though not by nargs="?", which would refuse a flag before it.
    add("b", metavar="B", help="the candidate's").required = False
    add(
        "--fail-if-drop",
        metavar="[NAME=]DROP",
        action="append",
        help="exit with 1 if B's mAP is lower by more than this, or with 3 if that may be chance. "
        "NAME is another figure, as in AP50, car.AP, *.AP, lighting=night.AP or recall",
    )
    add("--prove", action="store_true", help="pass only if the interval excludes such a drop")
    add("--thresholds", metavar="FILE", help="take precision and recall at saved thresholds")
    add("--by", metavar="A,B", help="also compare each value of these attributes, as errors does")
    add("--tags", metavar="FILE", help="image attributes to slice by: CSV or JSON")
    add(
        "--changes",
        metavar="FILE",
        help="write the objects lost and gained, and the false alarms added and removed",
    )
    add(
        "--confidence",
        type=float,
        metavar="C",
        help="for those changes (default: each model's best F1), and for the rates (A's)",
    )
    add_resampling(parser)
    add_options(parser)


def _compare(args: argparse.Namespace) -> int:
    from detmap.display import Part
    from detmap.storage.results import is_saved_result

    inputs = (args.gt, args.a, args.b) if args.b is not None else (None, args.gt, args.a)
    if args.b is None and not all(map(is_saved_result, inputs[1:])):
        raise InputError("give the ground truth and two models, GT A B, or two saved results")
    options = resampling_keywords(args) | shared_keywords(args)
    for name in ("by", "thresholds", "confidence", "fail_if_drop", "prove"):
        options[name] = getattr(args, name)
    comparison = detmap.compare(*inputs, **options)
    parts = []
    if args.changes is not None or args.confidence is not None:
        changes = comparison.changes(args.confidence)
        if args.changes is not None:
            changes.save(args.changes)
        names = ("iou", "confidence_a", "confidence_b", "counts")
        counts = {name: getattr(changes, name) for name in names}
        parts.append(Part({"changes": counts}, [changes.summary()]))
    show(args, comparison, *parts)
    return exit_status([], comparison.gate)


def add_rank(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=_rank)
    add = parser.add_argument
    add("gt", metavar="GT", help="the ground truth; it may be left out before saved results")
    add("models", metavar="DT", nargs="+", help="each model's detections, or its saved result")
    add("--csv", metavar="FILE", help="write the table: CSV, Parquet or JSON")
    add("--plot", metavar="FILE", help="draw the differences: PNG, SVG or PDF")
    add("--tags", metavar="FILE", help="image attributes for --group-by: CSV or JSON")
    add_resampling(parser)
    add_options(parser)


def _rank(args: argparse.Namespace) -> int:
    from detmap.storage.results import is_saved_result

    gt, models = (
        (None, [args.gt, *args.models]) if is_saved_result(args.gt) else (args.gt, args.models)
    )
    leaderboard = detmap.rank(gt, models, **resampling_keywords(args), **shared_keywords(args))
    if args.plot is not None:
        leaderboard.plot(args.plot)
    if args.csv is not None:
        leaderboard.save(args.csv)
    show(args, leaderboard)
    return DONE


def add_explain(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=_explain)
    add_inputs(parser)
    parser.add_argument(
        "--from",
        dest="start",
        metavar="PROTOCOL",
        help="where the walk starts; with neither this nor --to, every protocol is listed",
    )
    parser.add_argument("--to", dest="end", metavar="PROTOCOL", help="where it ends")
    add_options(parser)


def _explain(args: argparse.Namespace) -> int:
    explanation = detmap.explain(args.gt, args.dt, args.start, args.end, **shared_keywords(args))
    show(args, explanation)
    return DONE
