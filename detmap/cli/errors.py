"""`detmap errors`."""

import argparse

import detmap
from detmap import cli
from detmap.cli import DONE


def add_arguments(parser: argparse.ArgumentParser) -> None:
    cli.add_inputs(parser)
    parser.add_argument(
        "--confidence",
        type=float,
        metavar="C",
        help="for the confusion matrix, the lists and slices (default: that of the best F1)",
    )
    parser.add_argument(
        "--top", type=int, default=10, metavar="N", help="the length of the lists (default 10)"
    )
    parser.add_argument(
        "--by",
        metavar="A[,B]",
        help="add figures for each value of these attributes: NAME of images, or object.NAME",
    )
    parser.add_argument("--tags", metavar="FILE", help="image attributes to slice by: CSV or JSON")
    cli.add_options(parser)


def run(args: argparse.Namespace) -> int:
    from detmap.display import Printable
    from detmap.protocols import supports

    result = detmap.evaluate(args.gt, args.dt, **cli.keywords(args))
    with_slices, warnings = args.by is not None or args.tags is not None, list(result.warnings)
    printouts: list[Printable] = []
    document = {}
    if supports(result.protocol, "errors") or not with_slices:
        errors = result.errors(confidence=args.confidence, top=args.top)
        printouts.append(errors)
        document = errors.to_dict() if args.json else {}
    if with_slices:
        slices = result.slices(args.by, tags=args.tags, confidence=args.confidence)
        printouts.append(slices)
        document = slices.to_dict() | document
        warnings += slices.warnings
    warnings = cli.screen(args, warnings)
    cli.show(args, "" if args.json else cli.text(*printouts), document, warnings)
    return DONE
