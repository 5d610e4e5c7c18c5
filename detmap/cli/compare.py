"""`detmap compare`."""

import argparse

import detmap
from detmap import cli
from detmap.cli import DONE, GATE_FAILED, GATE_INCONCLUSIVE
from detmap.utils import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("gt", metavar="GT", help="the ground truth; it may be left out before two saved results")
    add("a", metavar="A", help="the baseline's detections, or its saved result")
    # Optional in fact, though not by nargs="?", which would refuse a flag before it.
    add("b", metavar="B", help="the candidate's").required = False
    add(
        "--fail-if-drop",
        metavar="[NAME=]DROP",
        action="append",
        help="exit with 1 if B's mAP is lower by more than this, or with 3 if that may be chance. "
        "NAME is another figure, as in AP50, car.AP, *.AP, lighting=night.AP or recall",
    )
    add("--prove", action="store_true", help="pass only if the interval excludes such a drop")
    add("--thresholds", metavar="FILE", help="take precision and recall at saved thresholds")
    add("--markdown", action="store_true", help="print tables for a pull request")
    add("--by", metavar="A,B", help="also compare each value of these attributes, as errors does")
    add("--tags", metavar="FILE", help="image attributes to slice by: CSV or JSON")
    add(
        "--changes",
        metavar="FILE",
        help="write the objects lost and gained, and the false alarms added and removed",
    )
    add(
        "--confidence",
        type=float,
        metavar="C",
        help="for those changes (default: each model's best F1), and for the rates (A's)",
    )
    cli.add_bootstrap(parser)
    cli.add_options(parser)


def run(args: argparse.Namespace) -> int:
    from detmap import display
    from detmap.api.saved_result import is_saved_result
    from detmap.display import markdown

    if args.markdown and args.json:
        raise InputError("choose one of --markdown and --json")
    inputs = (args.gt, args.a, args.b) if args.b is not None else (None, args.gt, args.a)
    if args.b is None and not all(map(is_saved_result, inputs[1:])):
        raise InputError("give the ground truth and two models, GT A B, or two saved results")
    options = cli.bootstrap(args) | cli.keywords(args)
    for name in ("by", "thresholds", "confidence", "fail_if_drop", "prove"):
        options[name] = getattr(args, name)
    comparison = detmap.compare(*inputs, **options)
    document, printout = {}, ""
    if args.json:  # with many classes, each of these takes a while
        document = comparison.to_dict()
    else:
        printout = comparison.to_markdown() if args.markdown else cli.text(comparison)
    if args.changes is not None or args.confidence is not None:
        changes = comparison.changes(args.confidence)
        if args.changes is not None:
            changes.save(args.changes)
        confidences = {"confidence_a": changes.confidence_a, "confidence_b": changes.confidence_b}
        document["changes"] = {"iou": changes.iou, **confidences, "counts": changes.counts}
        render = markdown.markdown if args.markdown else display.text
        printout += f"\n\n{render([changes.summary()])}"
    cli.show(args, printout, document, comparison.warnings)
    if (gate := comparison.gate) is None or gate.passed:
        return DONE
    for check in gate.checks:
        if check.outcome != "passed":
            cli.tell(f"{check.outcome}: {check}")
    return GATE_FAILED if gate.outcome == "failed" else GATE_INCONCLUSIVE
