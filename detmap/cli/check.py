"""`detmap check`."""

import argparse

import detmap
from detmap import cli
from detmap.cli import BAD_INPUT, DONE


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("gt", metavar="GT", help="the ground truth: a file or a folder")
    parser.add_argument("dt", metavar="DT", nargs="?", help="the detections, if you have them")
    cli.add_options(parser)


def run(args: argparse.Namespace) -> int:
    # The counts help with the warnings, so --strict shows both before it fails.
    keywords = cli.keywords(args)
    keywords["strict"] = False
    inspection = detmap.check(args.gt, args.dt, **keywords)
    cli.show(args, inspection, inspection.to_dict(), inspection.warnings)
    if args.strict and inspection.warnings:
        cli.tell("detmap: error: --strict allows no warnings")
        return BAD_INPUT
    return DONE
