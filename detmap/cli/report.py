"""`detmap report`."""

import argparse

from detmap.cli import DONE, shared


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "With --images, the report has a gallery of the worst images and of errors."
    shared.add_inputs(parser)
    parser.add_argument("dt2", metavar="DT2", nargs="?", help="a second model, to compare")
    parser.add_argument(
        "-o", "--output", metavar="FILE", default="report.html", help="default: report.html"
    )
    parser.add_argument("--title", metavar="TEXT", help="the page's heading")
    shared.add_bootstrap(parser, resamples=None)
    shared.add_options(parser)


def run(args: argparse.Namespace) -> int:
    from detmap.api.evaluate import evaluate_models
    from detmap.native import use_threads
    from detmap.report.html import write_report

    options = shared.options(args)
    models = [dt for dt in (args.dt, args.dt2) if dt is not None]
    evaluations = list(evaluate_models(args.gt, models, options))
    page = {"images": options.images, "title": args.title, "strict": options.strict}
    with use_threads(options.threads):
        report = write_report(args.output, evaluations, **page, **shared.bootstrap(args))
    shared.show(args, report, report.to_dict(), report.warnings)
    return DONE
