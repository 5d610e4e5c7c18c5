"""`detmap report`."""

import argparse

from detmap import cli
from detmap.cli import DONE


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Give --images, so that each error is shown on its picture."
    cli.add_inputs(parser)
    parser.add_argument("dt2", metavar="DT2", nargs="?", help="a second model, to compare")
    parser.add_argument(
        "-o", "--output", metavar="FILE", default="report.html", help="default: report.html"
    )
    parser.add_argument("--title", metavar="TEXT", help="the page's heading")
    parser.add_argument(
        "--picture-budget",
        type=float,
        default=20,
        metavar="MB",
        help="how much of the page copies of pictures may take (default: 20)",
    )
    parser.add_argument(
        "--link-images",
        action="store_true",
        help="link to the folder of --images instead, so that every image can be seen",
    )
    parser.add_argument(
        "--by", metavar="A[,B]", help="image attributes to slice by (default: up to 3 of GT's own)"
    )
    parser.add_argument("--tags", metavar="FILE", help="more image attributes: CSV or JSON")
    cli.add_bootstrap(parser, resamples=None)
    cli.add_options(parser)


def run(args: argparse.Namespace) -> int:
    from detmap.api.models import evaluate_models
    from detmap.native import use_threads
    from detmap.report.html import write_report

    options = cli.options(args)
    models = [dt for dt in (args.dt, args.dt2) if dt is not None]
    evaluations = list(evaluate_models(args.gt, models, options))
    names = ("title", "picture_budget", "link_images", "by")
    page = {name: getattr(args, name) for name in names} | {"images": options.images}
    with use_threads(options.threads):
        report = write_report(args.output, evaluations, **page, **cli.bootstrap(args))
    cli.show(args, report, report.to_dict(), report.warnings)
    return DONE
