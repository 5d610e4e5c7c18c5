"""`detmap thresholds`."""

import argparse
from typing import Any

import detmap
from detmap.cli.shared import (
    DONE,
    GATE_FAILED,
    add_group_by,
    add_inputs,
    add_options,
    shared_keywords,
    show,
    tell,
)
from detmap.utils import as_list

GOALS: dict[str, dict[str, Any]] = {
    "--beta": {
        "metavar": "B",
        "default": 1.0,
        "help": "recall matters B times as much (default 1)",
    },
    "--min-precision": {"metavar": "P", "help": "the best recall with at least this precision"},
    "--min-recall": {"metavar": "R", "help": "the best precision with at least this recall"},
    "--max-fppi": {"metavar": "N", "help": "the best recall within N false positives per image"},
    "--assurance": {
        "metavar": "A",
        "help": "meet those limits this often on new images (default 0.95; 0.5 just fits these)",
    },
    "--confidence": {"metavar": "C", "help": "choose nothing: count at this confidence"},
}


def add_thresholds(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=_thresholds)
    add_inputs(parser)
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
    add_group_by(parser)
    parser.add_argument("--tags", metavar="FILE", help="image attributes for --group-by")
    add_options(parser)
    parser.add_argument_group("suppression", conflict_handler="resolve").add_argument(
        "--nms",
        type=overlaps,
        metavar="T,...",
        help="suppress within each class at this overlap; of several, choose the best",
    )


def overlaps(text: str) -> list[float]:
    return [float(each) for each in text.split(",")]


def _thresholds(args: argparse.Namespace) -> int:
    from detmap.run import current_run

    options = shared_keywords(args, strict=False)
    tried = as_list(options.pop("nms", []))
    if len(tried) == 1:
        options["nms"] = tried.pop()
    result = detmap.evaluate(args.gt, args.dt, **options)
    # A search among overlaps starts from unsuppressed detections.
    warnings = [each for each in result.warnings if not (tried and each.code == "no-nms")]
    current_run().warnings = dict.fromkeys(current_run().screen(warnings))
    thresholds = result.thresholds(
        beta=args.beta,
        min_precision=args.min_precision,
        min_recall=args.min_recall,
        max_fppi=args.max_fppi,
        break_even=args.break_even,
        confidence=args.confidence,
        assurance=args.assurance,
        nms=tried or None,
        folds=args.folds,
        seed=args.seed,
        group_by=args.group_by,
        tags=args.tags,
    )
    is_met = thresholds.overall.reached
    if args.output is not None and is_met:
        thresholds.save(args.output)
    show(args, thresholds)
    if not is_met:
        unsaved = "" if args.output is None else f", so {args.output} was not written"
        tell(f"failed: no threshold meets the goal{unsaved}")
    return DONE if is_met else GATE_FAILED
