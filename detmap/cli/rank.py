"""`detmap rank`."""

import argparse

import detmap
from detmap import cli
from detmap.cli import DONE
from detmap.utils import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("gt", metavar="GT", help="the ground truth; it may be left out before saved results")
    add("models", metavar="DT", nargs="+", help="each model's detections, or its saved result")
    add("--markdown", action="store_true", help="print a table for a pull request")
    add("--csv", "-o", "--output", metavar="FILE", help="write the table: CSV, Parquet or JSON")
    add("--plot", metavar="FILE", help="draw the differences: PNG, SVG or PDF")
    add("--tags", metavar="FILE", help="image attributes for --group-by: CSV or JSON")
    cli.add_bootstrap(parser)
    cli.add_options(parser)


def run(args: argparse.Namespace) -> int:
    from detmap.api.saved_result import is_saved_result
    from detmap.utils.output import note_input, require_not_input

    if args.markdown and args.json:
        raise InputError("choose one of --markdown and --json")
    for model in args.models:
        note_input(model)
    for output in filter(None, (args.csv, args.plot)):
        require_not_input(output)
    gt, models = (
        (None, [args.gt, *args.models]) if is_saved_result(args.gt) else (args.gt, args.models)
    )
    leaderboard = detmap.rank(gt, models, **cli.bootstrap(args), **cli.keywords(args))
    if args.plot is not None:
        leaderboard.plot(args.plot)
    if args.csv is not None:
        leaderboard.save(args.csv)
    printout = leaderboard.to_markdown() if args.markdown else leaderboard
    cli.show(args, printout, leaderboard.to_dict(), leaderboard.warnings)
    return DONE
