"""`detmap thresholds`."""

import argparse
from typing import Any

import detmap
from detmap.cli import DONE, shared
from detmap.utils.exceptions import raise_on_warnings

GOALS: dict[str, dict[str, Any]] = {
    "--beta": {
        "metavar": "B",
        "default": 1.0,
        "help": "recall matters B times as much (default 1)",
    },
    "--min-precision": {"metavar": "P", "help": "the best recall with at least this precision"},
    "--min-recall": {"metavar": "R", "help": "the best precision with at least this recall"},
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


def run(args: argparse.Namespace) -> int:
    result = detmap.evaluate(args.gt, args.dt, **shared.keywords(args))
    thresholds = result.thresholds(
        beta=args.beta,
        min_precision=args.min_precision,
        min_recall=args.min_recall,
        break_even=args.break_even,
        confidence=args.confidence,
        folds=args.folds,
        seed=args.seed,
    )
    warnings = [*result.warnings, *thresholds.warnings]
    if args.strict:
        raise_on_warnings(warnings)
    if args.output is not None:
        thresholds.save(args.output)
    shared.show(args, thresholds, thresholds.to_dict(), warnings)
    return DONE
