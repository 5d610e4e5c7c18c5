"""`detmap thresholds`."""

import argparse
from typing import Any

import detmap
from detmap.cli import DONE, shared

GOALS: dict[str, dict[str, Any]] = {
    "--beta": {
        "metavar": "B",
        "default": 1.0,
        "help": "recall matters B times as much (default 1)",
    },
    "--min-precision": {"metavar": "P", "help": "the best recall with at least this precision"},
    "--min-recall": {"metavar": "R", "help": "the best precision with at least this recall"},
    "--assurance": {"metavar": "A", "help": "meet those minimums this often on new images: 0.95"},
    "--confidence": {"metavar": "C", "help": "choose nothing: count at this confidence"},
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_inputs(parser)
    goal = parser.add_argument_group("goal (by default, the best F1)")
    for flag, settings in GOALS.items():
        goal.add_argument(flag, type=float, **settings)
    goal.add_argument("--break-even", action="store_true", help="where precision meets recall")
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="save them, for detmap eval --thresholds"
    )
    parser.add_argument(
        "--folds", type=int, default=5, metavar="N", help="to cross-validate (default 5; 0 skips)"
    )
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="for the folds")
    shared.add_options(parser)
    parser.add_argument_group("suppression", conflict_handler="resolve").add_argument(
        "--nms",
        type=overlaps,
        metavar="T,...",
        help="suppress within each class at this overlap; of several, choose the best",
    )


def overlaps(text: str) -> list[float]:
    return [float(each) for each in text.split(",")]


def run(args: argparse.Namespace) -> int:
    from detmap.utils.validation import as_list

    options = shared.keywords(args)
    tried = as_list(options.pop("nms", []))
    if len(tried) == 1:
        options["nms"] = tried.pop()
    options.pop("strict", None)  # applied below
    result = detmap.evaluate(args.gt, args.dt, **options)
    # A search among overlaps starts from unsuppressed detections.
    warnings = [each for each in result.warnings if not (tried and each.code == "no-nms")]
    thresholds = result.thresholds(
        beta=args.beta,
        min_precision=args.min_precision,
        min_recall=args.min_recall,
        break_even=args.break_even,
        confidence=args.confidence,
        assurance=args.assurance,
        nms=tried or None,
        folds=args.folds,
        seed=args.seed,
    )
    warnings = shared.screen(args, [*warnings, *thresholds.warnings])
    if args.output is not None:
        thresholds.save(args.output)
    shared.show(args, thresholds, thresholds.to_dict(), warnings)
    return DONE
