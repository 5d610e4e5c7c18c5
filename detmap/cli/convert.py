"""`detmap convert`."""

import argparse

import detmap
from detmap import cli
from detmap.cli import DONE
from detmap.keywords import SCORING_ONLY, WRITERS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="SOURCE", help="labels or detections: a file or a folder")
    add("--to", choices=tuple(WRITERS), required=True, help="the format to write")
    add(
        "-o",
        "--output",
        metavar="PATH",
        required=True,
        help="a file for coco and csv, or a new folder for yolo and voc",
    )
    add("--side", choices=("gt", "dt"), help="labels or detections (default: dt if it has scores)")
    add("--gt", metavar="GT", help="give detections the ids, names and sizes of this ground truth")
    cli.add_options(parser, omit=SCORING_ONLY)


def run(args: argparse.Namespace) -> int:
    keywords = cli.keywords(args)
    done = detmap.convert(args.source, args.to, args.output, side=args.side, gt=args.gt, **keywords)
    cli.show(args, done, done.to_dict(), done.warnings)
    return DONE
