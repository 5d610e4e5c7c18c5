"""`detmap agree`."""

import argparse

import detmap
from detmap.cli.shared import (
    add_bounds,
    add_options,
    add_page_options,
    bound_sections,
    check_table_outputs,
    exit_status,
    page_keywords,
    shared_keywords,
    show,
)
from detmap.keywords import NOT_FOR_AGREEMENT


def add_agree(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=_agree)
    add = parser.add_argument
    add("a", metavar="A", help="labels or detections, which the --gt- options describe")
    add("b", metavar="B", help="the same, for the --dt- options")
    add("--confidence", type=float, metavar="C", help="count boxes from this score (default: all)")
    add("--iou", type=float, metavar="T", help="the overlap that a pair needs (default: 0.5)")
    add_bounds(parser, "f1=0.98", "only_b=10", "car.f1=0.9 or *.f1=0.8")
    outputs = parser.add_argument_group("outputs")
    add = outputs.add_argument
    add("-o", "--output", metavar="FILE", help="write every disagreement: CSV, Parquet or JSON")
    add("--per-image", action="store_true", help="print and write a row per image instead")
    add("--csv", metavar="FILE", help="write the per-class table")
    add("--top", type=int, metavar="N", help="how many rows to print (default 10) and crop (50)")
    add("--crops", metavar="DIR", help="write pictures of the worst disagreements; needs --images")
    add("--report", metavar="FILE", help="write an HTML page that shows every disagreement")
    add_page_options(outputs)
    add_options(parser, omit=(*NOT_FOR_AGREEMENT, "iou"))


def _agree(args: argparse.Namespace) -> int:
    from detmap.analysis import showing
    from detmap.analysis.limits import parse_bounds
    from detmap.api.agreement import check_bounds
    from detmap.display import Part, sections_of, table_of

    check_table_outputs(args, "output", "csv")
    bounds = parse_bounds(args.fail_under, args.fail_over, "f1")
    keywords = shared_keywords(args)
    if args.confidence is not None:
        keywords["confidence"] = args.confidence
    agreement = detmap.agree(args.a, args.b, **keywords)
    checks = check_bounds(agreement, bounds)
    listing = agreement.per_image() if args.per_image else agreement.disagreements()
    parts = [Part({}, sections_of(listing if args.top is None else showing(listing, args.top)))]
    if args.crops is not None:
        agreement.crops(args.crops, top=args.top)
    if args.report is not None:
        parts.append(Part({}, sections_of(agreement.report(args.report, **page_keywords(args)))))
    if args.output is not None:
        listing.save(args.output)
    if args.csv is not None:
        table_of(agreement).save(args.csv)
    show(args, *([Part({}, bound_sections(checks))] if args.markdown else []), agreement, *parts)
    return exit_status([str(each) for each in checks if not each.passed])
