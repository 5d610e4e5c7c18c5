"""`detmap compare`."""

import argparse

import detmap
from detmap.cli import DONE, GATE_FAILED, shared
from detmap.utils.exceptions import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("gt", metavar="GT", help="the ground truth: a file or a folder")
    parser.add_argument("a", metavar="A", help="the baseline's detections")
    parser.add_argument("b", metavar="B", help="the candidate's detections")
    parser.add_argument(
        "--fail-if-drop",
        type=float,
        metavar="DROP",
        help="exit with 1 if B's mAP is lower by more than this, and the interval excludes zero",
    )
    parser.add_argument("--markdown", action="store_true", help="print tables for a pull request")
    shared.add_bootstrap(parser)
    shared.add_options(parser)


def run(args: argparse.Namespace) -> int:
    allowed = args.fail_if_drop
    if allowed is not None and not 0 <= allowed <= 1:
        raise InputError(f"--fail-if-drop must be from 0 to 1, such as 0.005; got {allowed}")
    if args.markdown and args.json:
        raise InputError("choose one of --markdown and --json")
    options = shared.bootstrap(args) | shared.keywords(args)
    comparison = detmap.compare(args.gt, args.a, args.b, **options)
    printout = comparison.to_markdown() if args.markdown else comparison
    shared.show(args, printout, comparison.to_dict(), comparison.warnings)
    drop = -comparison.difference.value
    if allowed is not None and drop > allowed and comparison.overall.verdict == "worse":
        shared.tell(f"failed: B's mAP is lower by {drop:.4f}, and {allowed:g} is allowed")
        return GATE_FAILED
    return DONE
