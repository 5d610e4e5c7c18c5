"""`detmap matches`."""

import argparse

import detmap
from detmap import cli
from detmap.cli import DONE, listing

FILTERS = {
    "classes": (("--class", "--classes"), "names or ids"),
    "outcome": (("--outcome",), "tp, fp, fn or ignored"),
    "error": (("--error",), "cls, loc, both, dupe, bkg or miss"),
    "image": (("--image",), "names or ids"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    cli.add_inputs(parser)
    parser.add_argument(
        "--confidence",
        type=float,
        metavar="C",
        help="list the detections with at least this score (default: that of the best F1)",
    )
    parser.add_argument(
        "--per-image", action="store_true", help="a row per image instead, with counts and F1"
    )
    listing.add_outputs(parser)
    filters = parser.add_argument_group("filters")
    for name, (flags, values) in FILTERS.items():
        filters.add_argument(*flags, dest=name, action="append", metavar="A[,B]", help=values)
    cli.add_options(parser)


def run(args: argparse.Namespace) -> int:
    listing.check_outputs(args)
    result = detmap.evaluate(args.gt, args.dt, **cli.keywords(args))
    filters = {name: ",".join(given) for name in FILTERS if (given := getattr(args, name))}
    table = result.matches(confidence=args.confidence).filter(**filters)
    warnings = list(result.warnings)
    if args.crops is not None:
        warnings += cli.screen(args, result.crops(table, args.crops, top=args.top))
    listing.show(args, table.per_image() if args.per_image else table, warnings)
    return DONE
