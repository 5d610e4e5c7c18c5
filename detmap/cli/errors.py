"""`detmap errors`, `matches` and `audit`, which lead from the figure to the objects behind it."""

import argparse
from typing import TYPE_CHECKING, Any

import detmap
from detmap.cli.shared import (
    DONE,
    add_inputs,
    add_options,
    check_table_outputs,
    shared_keywords,
    show,
)

if TYPE_CHECKING:
    from detmap.analysis import Listing


def add_errors(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=_errors)
    add_inputs(parser)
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
    add_options(parser)


def _errors(args: argparse.Namespace) -> int:
    from detmap.challenges import supports

    result = detmap.evaluate(args.gt, args.dt, **shared_keywords(args))
    with_slices = args.by is not None or args.tags is not None
    found: list[Any] = []
    if supports(result.protocol, "errors") or not with_slices:
        found.append(result.errors(confidence=args.confidence, top=args.top))
    if with_slices:
        found.append(result.slices(args.by, tags=args.tags, confidence=args.confidence))
    show(args, *found)
    return DONE


# ---- Commands whose result is a long table -------------------------------------------------------


def _add_outputs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        help="write every row as .csv, .parquet or .json; - is CSV on standard output",
    )
    parser.add_argument(
        "--top", type=int, metavar="N", help="how many rows to print (default 10) and crop (50)"
    )
    parser.add_argument(
        "--crops", metavar="DIR", help="write a picture of each of the first rows; needs --images"
    )


def _save_and_show(args: argparse.Namespace, listing: "Listing") -> None:
    from detmap.analysis import showing

    if args.output is not None:
        listing.save(args.output)
    show(args, listing if args.top is None else showing(listing, args.top))


FILTERS = {
    "classes": ("--class", "names or ids"),
    "outcome": ("--outcome", "tp, fp, fn or ignored"),
    "error": ("--error", "cls, loc, both, dupe, bkg or miss"),
    "image": ("--image", "names or ids"),
}


def add_matches(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=_matches)
    add_inputs(parser)
    parser.add_argument(
        "--confidence",
        type=float,
        metavar="C",
        help="list the detections with at least this score (default: that of the best F1)",
    )
    parser.add_argument(
        "--per-image", action="store_true", help="a row per image instead, with counts and F1"
    )
    _add_outputs(parser)
    filters = parser.add_argument_group("filters")
    for name, (flag, values) in FILTERS.items():
        filters.add_argument(flag, dest=name, action="append", metavar="A[,B]", help=values)
    add_options(parser)


def _matches(args: argparse.Namespace) -> int:
    check_table_outputs(args, "output")
    result = detmap.evaluate(args.gt, args.dt, **shared_keywords(args))
    filters = {name: ",".join(given) for name in FILTERS if (given := getattr(args, name))}
    table = result.matches(confidence=args.confidence).filter(**filters)
    if args.crops is not None:
        result.crops(table, args.crops, top=args.top)
    _save_and_show(args, table.per_image() if args.per_image else table)
    return DONE


def add_audit(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=_audit)
    add_inputs(parser)
    _add_outputs(parser)
    parser.add_argument(
        "--coco",
        metavar="FILE",
        help="write the images with findings as COCO, with the suggestions, for a labelling tool",
    )
    add_options(parser)


def _audit(args: argparse.Namespace) -> int:
    check_table_outputs(args, "output")
    result = detmap.evaluate(args.gt, args.dt, **shared_keywords(args))
    audit = result.audit()
    if args.crops is not None:
        result.crops(audit, args.crops, top=args.top)
    if args.coco is not None:
        audit.save_coco(args.coco)
    _save_and_show(args, audit)
    return DONE
