"""`detmap eval`."""

import argparse
import math
from typing import TYPE_CHECKING, Any

import detmap
from detmap.cli import DONE, GATE_FAILED, shared
from detmap.utils.exceptions import InputError, raise_on_warnings

if TYPE_CHECKING:
    from detmap.api.base_result import BaseResult

HEADLINE_NAMES = ("ap", "map")
ONE_PROCESS_OPTIONS = ("thresholds", "verify", "ci", "plots")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_inputs(parser)
    parser.add_argument("--csv", metavar="FILE", help="write the per-class table")
    parser.add_argument("--plots", metavar="DIR", help="draw the five plots into this folder")
    parser.add_argument(
        "--plot-format", choices=("png", "svg", "pdf"), default="png", help="default: png"
    )
    parser.add_argument(
        "--fail-under",
        metavar="AP=0.4",
        type=_gates,
        action="extend",
        default=[],
        help="exit with 1 if a summary figure is lower; may be repeated",
    )
    parser.add_argument(
        "--thresholds", metavar="FILE", help="add precision, recall and F1 at saved thresholds"
    )
    parser.add_argument("--verify", action="store_true", help="compare with pycocotools")
    parser.add_argument("--ci", action="store_true", help="add bootstrap confidence intervals")
    shared.add_bootstrap(parser)
    parser.add_argument(
        "--scheduler",
        metavar="ADDRESS",
        help="score a folder of shards on this Dask cluster, or with `local` on a new one here",
    )
    shared.add_options(parser)


def run(args: argparse.Namespace) -> int:
    from detmap.api.evaluate import evaluate_model

    result: Any
    if args.scheduler is None:
        evaluation = evaluate_model(args.gt, args.dt, shared.options(args))
        result = detmap.Result(evaluation)
    else:
        result = _evaluate_on_cluster(args)
    failures = _failed_gates(result, args.fail_under)
    printouts: list[object] = [result]
    document = result.to_dict() if args.json else {}
    warnings = list(result.warnings)
    if args.thresholds is not None:
        applied = result.thresholds(saved=args.thresholds)
        printouts.append(applied)
        document["thresholds"] = applied.to_dict()
        warnings += applied.warnings
    if args.strict:
        raise_on_warnings(warnings)
    if args.ci:
        intervals = result.intervals(**shared.bootstrap(args))
        printouts.append(intervals)
        document["ci"] = intervals.to_dict()
    if args.verify:
        from detmap.api.verification import verify

        verification = verify(evaluation, args.gt, args.dt)
        printouts.append(verification)
        document["verify"] = verification.to_dict()
        failures += [] if verification.passed else ["pycocotools does not confirm these figures"]
    if args.csv is not None:
        _write_csv(args.csv, result)
    if args.plots is not None:
        from detmap.display import charts
        from detmap.report import plots

        figures = {kind: result.plot(kind) for kind in plots.PLOTS}
        charts.save_all(figures, args.plots, args.plot_format)
    printout = "" if args.json else "\n\n".join(map(str, printouts))
    shared.show(args, printout, document, warnings)
    for failure in failures:
        shared.tell(f"failed: {failure}")
    return GATE_FAILED if failures else DONE


def _evaluate_on_cluster(args: argparse.Namespace) -> "BaseResult":
    for name in ONE_PROCESS_OPTIONS:
        if getattr(args, name) not in (None, False):
            raise InputError(
                f"--{name} needs every detection in one process: leave out --scheduler"
            )
    from detmap.api.cluster.connection import connect

    with connect(args.scheduler, args.threads) as client:
        return detmap.evaluate_on_cluster(args.gt, args.dt, client, **shared.keywords(args))


def _gates(text: str) -> list[tuple[str, float]]:
    gates = []
    for gate in text.split(","):
        name, _, number = gate.rpartition("=")
        try:
            floor = float(number)
        except ValueError:
            floor = math.nan
        if not 0 <= floor <= 1:
            raise argparse.ArgumentTypeError(f"expected NAME=0..1, such as AP=0.4; got {gate!r}")
        gates.append((name.strip() or "AP", floor))
    return gates


def _failed_gates(result: "BaseResult", gates: list[tuple[str, float]]) -> list[str]:
    values = dict.fromkeys(HEADLINE_NAMES, result.map)
    values |= {name.lower(): value for name, value in result.summary.items()}
    failures = []
    for name, floor in gates:
        if (value := values.get(name.lower())) is None:
            choices = ", ".join(result.summary)
            raise InputError(f"--fail-under: there is no figure {name!r}; choose from {choices}")
        if not value >= floor:
            state = "undefined" if math.isnan(value) else f"{value:.6g}"
            failures.append(f"{name} is {state}, and must be at least {floor:g}")
    return failures


def _write_csv(path: str, result: "BaseResult") -> None:
    from detmap.engine.summary import CLASS_COLUMNS
    from detmap.utils.output import csv_text, write_atomically

    rows = [(name, *row.values()) for name, row in result.per_class.items()]
    write_atomically(path, csv_text(("name", *CLASS_COLUMNS), rows))
