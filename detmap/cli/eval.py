"""`detmap eval`."""

import argparse
from typing import TYPE_CHECKING, Any

import detmap
from detmap import cli
from detmap.cli import DONE, GATE_FAILED
from detmap.utils import InputError, InputWarning

if TYPE_CHECKING:
    from detmap.api.result import BaseResult
    from detmap.cli.gates import Outcome

ONE_PROCESS_OPTIONS = ("thresholds", "verify", "ci", "lrp", "froc", "by", "tags", "plots", "save")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    cli.add_inputs(parser)
    parser.add_argument("--csv", metavar="FILE", help="write the per-class table")
    parser.add_argument("--markdown", action="store_true", help="print tables for a pull request")
    parser.add_argument("--save", metavar="FILE", help="keep the result, for compare and rank")
    parser.add_argument("--plots", metavar="DIR", help="draw the plots into this folder")
    parser.add_argument(
        "--plot-format", choices=("png", "svg", "pdf"), default="png", help="default: png"
    )
    parser.add_argument(
        "--fail-under",
        metavar="AP=0.4",
        action="append",
        default=[],
        help="exit with 1 if a figure is lower; or one of a class or a slice, as in car.AP=0.6, "
        "*.AP=0.2 or lighting=night.AP=0.3",
    )
    parser.add_argument(
        "--fail-over",
        metavar="fppi=0.1",
        action="append",
        default=[],
        help="likewise, if a figure is higher",
    )
    parser.add_argument(
        "--by",
        metavar="A[,B]",
        help="add figures for each value of these attributes, such as video",
    )
    parser.add_argument("--tags", metavar="FILE", help="more image attributes: CSV or JSON")
    parser.add_argument(
        "--thresholds", metavar="FILE", help="add precision, recall and F1 at saved thresholds"
    )
    parser.add_argument("--verify", action="store_true", help="compare with pycocotools")
    parser.add_argument("--lrp", action="store_true", help="add the optimal LRP error")
    parser.add_argument("--froc", action="store_true", help="add the FROC's mean sensitivity")
    parser.add_argument("--ci", action="store_true", help="add confidence intervals")
    cli.add_bootstrap(parser)
    parser.add_argument(
        "--scheduler",
        metavar="ADDRESS",
        help="score a folder of shards on this Dask cluster, or with `local` on a new one here",
    )
    cli.add_options(parser)


def run(args: argparse.Namespace) -> int:
    from detmap.api.evaluate import evaluate_model

    if args.markdown and args.json:
        raise InputError("choose one of --markdown and --json")
    if args.group_by is not None and not args.ci and args.config is None:
        raise InputError("--group-by sets the unit of intervals: give --ci too, or slice with --by")
    bounds = []
    if args.fail_under or args.fail_over:
        from detmap.cli.gates import Gates, parse_bounds

        bounds = parse_bounds(args)
    evaluation: Any = None
    result: Any
    if args.scheduler is None:
        evaluation = evaluate_model(args.gt, args.dt, cli.options(args))
        result = detmap.Result(evaluation)
    else:
        result = _evaluate_on_cluster(args)
    additions: dict[str, Any] = {}  # by their keys in the JSON
    if args.thresholds is not None:
        additions["thresholds"] = result.thresholds(saved=args.thresholds)
    if args.lrp:
        additions["lrp"] = result.lrp()
    if args.froc:
        additions["froc"] = result.froc()
    if args.by is not None or args.tags is not None:
        additions |= _slices(args, result, evaluation, additions.get("thresholds"))
    if args.ci:
        additions["ci"] = result.intervals(**cli.bootstrap(args))
    warnings = [
        warning
        for each in (result, *additions.values())
        for warning in getattr(each, "warnings", ())
    ]
    warnings = cli.screen(args, dict.fromkeys(warnings))
    gates = []
    if bounds:
        figures = Gates(args, result, evaluation, additions)
        gates = [outcome for bound in bounds for outcome in figures.check(bound)]
    failures = [str(gate) for gate in gates if not gate.passed]
    if args.verify:
        from detmap.api.verification import verify

        additions["verify"] = verification = verify(evaluation, args.gt, args.dt)
        failures += [] if verification.passed else ["pycocotools does not confirm these figures"]
    _write_files(args, result)

    printout, document = "", {}
    if args.json:
        document = result.to_dict() | {key: each.to_dict() for key, each in additions.items()}
        if "slices" in document:  # as `detmap errors` has them
            document |= {key: document["slices"][key] for key in ("score", "slices")}
    elif args.markdown:
        printout = _markdown(args, [result, *additions.values()], gates, warnings)
    else:
        printout = cli.text(result, *additions.values())
    cli.show(args, printout, document, warnings)
    for failure in failures:
        cli.tell(f"failed: {failure}")
    return GATE_FAILED if failures else DONE


def _evaluate_on_cluster(args: argparse.Namespace) -> "BaseResult":
    for name in ONE_PROCESS_OPTIONS:
        if getattr(args, name) not in (None, False):
            raise InputError(
                f"--{name} needs every detection in one process: leave out --scheduler"
            )
    from detmap.api.cluster.connection import connect
    from detmap.protocols import require_support

    require_support(cli.options(args).protocol, "--scheduler")  # before a cluster is started

    with connect(args.scheduler, args.threads) as client:
        return detmap.evaluate_on_cluster(args.gt, args.dt, client, **cli.keywords(args))


def _slices(
    args: argparse.Namespace, result: Any, evaluation: Any, thresholds: Any
) -> dict[str, Any]:
    """The addition for --by, whose rates are at the saved threshold if there is one."""
    from detmap.analysis.slices import slices_to_make

    if (by := slices_to_make(args.by, args.tags, args.group_by, evaluation.scoring.dataset)) == []:
        return {}
    is_saved = thresholds is not None and thresholds.overall.reached
    saved = {"confidence": thresholds.overall.threshold, "iou": thresholds.iou} if is_saved else {}
    return {"slices": result.slices(by, tags=args.tags, **saved)}


def _write_files(args: argparse.Namespace, result: Any) -> None:
    if args.csv is not None:
        from detmap.engine.summary import CLASS_COLUMNS
        from detmap.utils.output import csv_text, write_atomically

        columns = next(iter(result.per_class.values()), CLASS_COLUMNS)
        rows = [(name, *row.values()) for name, row in result.per_class.items()]
        write_atomically(args.csv, csv_text(("name", *columns), rows))
    if args.save is not None:
        result.save(args.save)
    if args.plots is not None:
        from detmap.display import charts
        from detmap.report import plots

        figures = {kind: result.plot(kind) for kind in plots.kinds_under(result.protocol)}
        charts.save_all(figures, args.plots, args.plot_format)


def _markdown(
    args: argparse.Namespace, parts: list[Any], gates: list["Outcome"], warnings: list[InputWarning]
) -> str:
    from detmap.display import sections_of
    from detmap.display.markdown import markdown, warning_sections

    sections: list[Any] = [f"{args.dt} against {args.gt}"]
    if gates:
        verdict = "passed" if all(gate.passed for gate in gates) else "FAILED"
        items = [f"{'passed' if gate.passed else 'failed'}: {gate}" for gate in gates]
        sections += [f"The gate {verdict}.", items]
    sections += [section for part in parts for section in sections_of(part)]
    return markdown([*sections, *warning_sections(warnings)])
