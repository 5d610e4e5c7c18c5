"""`detmap eval`."""

import argparse
import sys
from typing import TYPE_CHECKING, Any

import detmap
from detmap.cli.shared import (
    add_bounds,
    add_inputs,
    add_options,
    add_plot_format,
    add_resampling,
    bound_sections,
    exit_status,
    resampling_keywords,
    shared_keywords,
    show,
)
from detmap.utils import InputError

if TYPE_CHECKING:
    from detmap.analysis.limits import Bound, BoundCheck
    from detmap.api.result import BaseResult, Result

ONE_PROCESS_OPTIONS = ("thresholds", "verify", "ci", "lrp", "froc", "by", "tags", "plots", "save")


def add_eval(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=_eval)
    add_inputs(parser)
    parser.add_argument("--csv", metavar="FILE", help="write the per-class table")
    parser.add_argument("--save", metavar="FILE", help="keep the result, for compare and rank")
    parser.add_argument("--plots", metavar="DIR", help="draw the plots into this folder")
    add_plot_format(parser)
    add_bounds(parser, "AP=0.4", "fppi=0.1", "car.AP=0.6, *.AP=0.2 or lighting=night.AP=0.3")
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
    add_resampling(parser)
    parser.add_argument(
        "--scheduler",
        metavar="ADDRESS",
        help="score a folder of shards on this Dask cluster, or with `local` on a new one here",
    )
    add_options(parser)


def _eval(args: argparse.Namespace) -> int:
    from detmap.display import Part

    if args.group_by is not None and not args.ci and args.config is None:
        raise InputError("--group-by sets the unit of intervals: give --ci too, or slice with --by")
    bounds = []
    if args.fail_under or args.fail_over:
        from detmap.analysis.limits import parse_bounds
        from detmap.challenges import challenge_of
        from detmap.protocols import resolve_protocol

        loss = challenge_of(resolve_protocol(shared_keywords(args).get("protocol", "coco"))).loss
        bounds = parse_bounds(args.fail_under, args.fail_over, loss or "AP")  # before any work
    if args.scheduler is None:
        result: Any = detmap.evaluate(args.gt, args.dt, **shared_keywords(args))
    else:
        result = _evaluate_on_cluster(args)
    analyses = _analyses(args, result)
    checks = _check_bounds(bounds, result, analyses, args.tags) if bounds else []
    failures = [str(check) for check in checks if not check.passed]
    if args.verify:
        from detmap.api.result import evaluation_of
        from detmap.verification import verify

        analyses["verify"] = verification = verify(evaluation_of(result), args.gt, args.dt)
        failures += [] if verification.passed else ["pycocotools does not confirm these figures"]
    _write_files(args, result)
    heading = (
        [Part({}, [f"{args.dt} against {args.gt}", *bound_sections(checks)])]
        if args.markdown
        else []
    )
    # Slices stand at the top of the JSON, as `detmap errors` has them.
    parts = [each if key == "slices" else Part.under(key, each) for key, each in analyses.items()]
    is_for_a_person = sys.stdout.isatty() and not (args.json or args.markdown or args.scheduler)
    closing = []
    if is_for_a_person:
        from detmap.api.result import evaluation_of
        from detmap.cli.guidance import guidance

        closing = guidance(result, evaluation_of(result).scoring, args)
    show(args, *heading, result, *parts, closing=closing)
    return exit_status(failures)


def _analyses(args: argparse.Namespace, result: "Result") -> dict[str, Any]:
    """Run the analyses that the flags ask for. Their keys are those of the JSON."""
    analyses: dict[str, Any] = {}
    if args.thresholds is not None:
        analyses["thresholds"] = result.thresholds(saved=args.thresholds)
    if args.lrp:
        analyses["lrp"] = result.lrp()
    if args.froc:
        analyses["froc"] = result.froc()
    if args.by is not None or args.tags is not None:
        analyses |= _slices(args, result, analyses.get("thresholds"))
    if args.ci:
        analyses["ci"] = result.intervals(**resampling_keywords(args))
    return analyses


def _check_bounds(
    bounds: list["Bound"], result: "BaseResult", analyses: dict[str, Any], tags: Any
) -> list["BoundCheck"]:
    from detmap.analysis.limits import FigureFinder
    from detmap.api.result import Result, evaluation_of

    overall = {"AP": result.map, "mAP": result.map, **result.summary}
    scoring = evaluation_of(result).scoring if isinstance(result, Result) else None
    figures = FigureFinder(overall, result.per_class, scoring, analyses, tags)
    return [check for bound in bounds for check in figures.check(bound)]


def _evaluate_on_cluster(args: argparse.Namespace) -> "BaseResult":
    for name in ONE_PROCESS_OPTIONS:
        if getattr(args, name) not in (None, False):
            raise InputError(
                f"--{name} needs every detection in one process: leave out --scheduler"
            )
    from detmap.challenges import require_support
    from detmap.cluster import connect
    from detmap.pipeline import resolve_options

    keywords = shared_keywords(args)
    # Refuse before a cluster is started.
    require_support(resolve_options(keywords).protocol, "cluster", "--scheduler")
    with connect(args.scheduler) as client:
        return detmap.evaluate_on_cluster(args.gt, args.dt, client, **keywords)


def _slices(args: argparse.Namespace, result: "Result", thresholds: Any) -> dict[str, Any]:
    """Make the slices of --by, whose rates are at the saved threshold if there is one."""
    from detmap.analysis.slices import slices_to_make
    from detmap.api.result import evaluation_of

    dataset = evaluation_of(result).scoring.dataset
    if (by := slices_to_make(args.by, args.tags, args.group_by, dataset)) == []:
        return {}
    is_saved = thresholds is not None and thresholds.overall.reached
    saved = {"confidence": thresholds.overall.threshold, "iou": thresholds.iou} if is_saved else {}
    return {"slices": result.slices(by, tags=args.tags, **saved)}


def _write_files(args: argparse.Namespace, result: Any) -> None:
    if args.csv is not None:
        from detmap.display import table_of
        from detmap.output import write_atomically

        write_atomically(args.csv, table_of(result).to_csv())
    if args.save is not None:
        result.save(args.save)
    if args.plots is not None:
        from detmap.analysis import plots
        from detmap.display import charts

        figures = {kind: result.plot(kind) for kind in plots.kinds_under(result.protocol)}
        charts.save_all(figures, args.plots, args.plot_format)
