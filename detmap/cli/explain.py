"""`detmap explain`."""

import argparse

import detmap
from detmap import cli
from detmap.cli import DONE


def add_arguments(parser: argparse.ArgumentParser) -> None:
    cli.add_inputs(parser)
    parser.add_argument(
        "--from",
        dest="start",
        metavar="PROTOCOL",
        help="where the walk starts; with neither this nor --to, every protocol is listed",
    )
    parser.add_argument("--to", dest="end", metavar="PROTOCOL", help="where it ends")
    cli.add_options(parser)


def run(args: argparse.Namespace) -> int:
    explanation = detmap.explain(args.gt, args.dt, args.start, args.end, **cli.keywords(args))
    cli.show(args, explanation, explanation.to_dict(), explanation.warnings)
    return DONE
