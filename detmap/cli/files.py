"""`detmap check` and `convert`, which work on the files themselves."""

import argparse

import detmap
from detmap.cli.shared import BAD_INPUT, DONE, add_options, shared_keywords, show, tell
from detmap.keywords import SCORING_ONLY, WRITERS


def add_check(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=_check)
    text = "the ground truth; before an upload, the list of test images, or the results alone"
    parser.add_argument("gt", metavar="GT", help=text)
    parser.add_argument("dt", metavar="DT", nargs="?", help="the detections, if you have them")
    add_options(parser)


def _check(args: argparse.Namespace) -> int:
    # The counts help with the warnings, so --strict shows both before it fails.
    inspection = detmap.check(args.gt, args.dt, **shared_keywords(args, strict=False))
    show(args, inspection)
    if args.strict and inspection.warnings:
        tell("detmap: error: --strict allows no warnings")
        return BAD_INPUT
    return BAD_INPUT if getattr(inspection, "rejected", False) else DONE


def add_convert(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=_convert)
    add = parser.add_argument
    add("source", metavar="SOURCE", help="labels or detections: a file or a folder")
    add("--to", choices=tuple(WRITERS), required=True, help="the format to write")
    add(
        "-o",
        "--output",
        metavar="PATH",
        required=True,
        help="a file for coco and csv, or a new folder for yolo and voc; or a .zip of either",
    )
    add("--side", choices=("gt", "dt"), help="labels or detections (default: dt if it has scores)")
    add("--gt", metavar="GT", help="give detections the ids, names and sizes of this ground truth")
    add_options(parser, omit=SCORING_ONLY)


def _convert(args: argparse.Namespace) -> int:
    keywords = shared_keywords(args)
    done = detmap.convert(args.source, args.to, args.output, side=args.side, gt=args.gt, **keywords)
    show(args, done)
    return DONE
