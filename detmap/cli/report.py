"""`detmap report`."""

import argparse

from detmap.cli.shared import (
    DONE,
    add_inputs,
    add_options,
    add_page_options,
    add_resampling,
    page_keywords,
    resampling_keywords,
    shared_keywords,
    show,
)


def add_report(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=_report)
    parser.epilog = "Give --images to see each error on its picture, unless a data.yaml names them."
    add_inputs(parser)
    parser.add_argument("dt2", metavar="DT2", nargs="?", help="a second model, to compare")
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        default="report.html",
        help="the page (default: report.html)",
    )
    add_page_options(parser)
    parser.add_argument(
        "--by", metavar="A[,B]", help="image attributes to slice by (default: up to 3 of GT's own)"
    )
    parser.add_argument("--tags", metavar="FILE", help="more image attributes: CSV or JSON")
    add_resampling(parser, resamples=None)
    add_options(parser)


def _report(args: argparse.Namespace) -> int:
    from detmap.api.models import evaluate_together

    models = [dt for dt in (args.dt, args.dt2) if dt is not None]
    first, *others = evaluate_together(args.gt, models, **shared_keywords(args))
    page = page_keywords(args) | resampling_keywords(args) | {"by": args.by}
    show(args, first.report(args.output, other=others[0] if others else None, **page))
    return DONE
