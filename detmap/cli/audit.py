"""`detmap audit`."""

import argparse

import detmap
from detmap import cli
from detmap.cli import DONE, listing


def add_arguments(parser: argparse.ArgumentParser) -> None:
    cli.add_inputs(parser)
    listing.add_outputs(parser)
    parser.add_argument(
        "--coco",
        metavar="FILE",
        help="write the images with findings as COCO, with the suggestions, for a labelling tool",
    )
    cli.add_options(parser)


def run(args: argparse.Namespace) -> int:
    listing.check_outputs(args)
    result = detmap.evaluate(args.gt, args.dt, **cli.keywords(args))
    audit, warnings = result.audit(), list(result.warnings)
    if args.crops is not None:
        warnings += cli.screen(args, result.crops(audit, args.crops, top=args.top))
    if args.coco is not None:
        audit.save_coco(args.coco)
    listing.show(args, audit, warnings)
    return DONE
