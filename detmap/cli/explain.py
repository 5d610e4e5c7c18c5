"""`detmap explain`."""

import argparse

import detmap
from detmap.cli import DONE, shared


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_inputs(parser)
    parser.add_argument(
        "--from",
        dest="start",
        metavar="PROTOCOL",
        help="where the walk starts; with neither this nor --to, every protocol is listed",
    )
    parser.add_argument("--to", dest="end", metavar="PROTOCOL", help="where it ends")
    shared.add_options(parser)


def run(args: argparse.Namespace) -> int:
    explanation = detmap.explain(args.gt, args.dt, args.start, args.end, **shared.keywords(args))
    shared.show(args, explanation, explanation.to_dict(), explanation.warnings)
    return DONE
