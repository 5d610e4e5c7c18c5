"""`detmap compare`."""

import argparse
from dataclasses import replace

import detmap
from detmap.cli import DONE, GATE_FAILED, shared
from detmap.utils.exceptions import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("gt", metavar="GT", help="the ground truth; it may be left out before two saved results")
    add("a", metavar="A", help="the baseline's detections, or its saved result")
    # Optional in fact, though not by nargs="?", which would refuse a flag before it.
    add("b", metavar="B", help="the candidate's").required = False
    add(
        "--fail-if-drop",
        type=float,
        metavar="DROP",
        help="exit with 1 if B's mAP is lower by more than this, and the interval excludes zero",
    )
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
        help="count those changes at this confidence (default: each model's best F1)",
    )
    shared.add_bootstrap(parser)
    shared.add_options(parser)


def run(args: argparse.Namespace) -> int:
    from detmap.analysis.compare import describe_gate, lost_classes
    from detmap.api.saved_result import is_saved_result
    from detmap.display import markdown, terminal

    allowed = args.fail_if_drop
    if allowed is not None and not 0 <= allowed <= 1:
        raise InputError(f"--fail-if-drop must be from 0 to 1, such as 0.005; got {allowed}")
    if args.markdown and args.json:
        raise InputError("choose one of --markdown and --json")
    inputs = (args.gt, args.a, args.b) if args.b is not None else (None, args.gt, args.a)
    if args.b is None and not all(map(is_saved_result, inputs[1:])):
        raise InputError("give the ground truth and two models, GT A B, or two saved results")
    options = shared.bootstrap(args) | shared.keywords(args)
    comparison = detmap.compare(*inputs, by=args.by, tags=args.tags, **options)
    if allowed is not None and args.shared_classes:
        lost = shared.screen(args, lost_classes(comparison))
        comparison = replace(comparison, warnings=[*comparison.warnings, *lost])
    document, printout = {}, ""
    if args.json:  # with many classes, each of these takes a while
        document = comparison.to_dict()
    else:
        printout = (
            comparison.to_markdown(fail_if_drop=allowed)
            if args.markdown
            else shared.text(comparison)
        )
    if args.changes is not None or args.confidence is not None:
        changes = comparison.changes(args.confidence)
        if args.changes is not None:
            changes.save(args.changes)
        confidences = {"confidence_a": changes.confidence_a, "confidence_b": changes.confidence_b}
        document["changes"] = {"iou": changes.iou, **confidences, "counts": changes.counts}
        render = markdown.markdown if args.markdown else terminal.text
        printout += f"\n\n{render([changes.summary()])}"
    if allowed is not None:
        document["gate"] = {"allowed_drop": allowed, "passed": comparison.passes(allowed)}
    shared.show(args, printout, document, comparison.warnings)
    if allowed is None or comparison.passes(allowed):
        return DONE
    shared.tell(describe_gate(comparison, allowed))
    return GATE_FAILED
