"""`detmap table`."""

import argparse

import detmap
from detmap.cli.shared import (
    DONE,
    add_options,
    add_resampling,
    resampling_keywords,
    shared_keywords,
    show,
)


def add_table(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(run=_table)
    parser.epilog = "An option's path may hold {set} too, as in --names 'sets/{set}/classes.txt'."
    add = parser.add_argument
    add("gt", metavar="GT_PATTERN", help="such as 'sets/{set}/gt.json', or one file for all sets")
    add("dt", metavar="DT_PATTERN", help="such as 'runs/{model}/seed{seed}/{set}.json'")
    add("--figures", metavar="A[,B]", help="such as AP,AP50 (default: the mAP)")
    add("--percent", action="store_true", help="show 41.2 rather than 0.412")
    add("--csv", metavar="FILE", help="write the table: CSV, Parquet or JSON")
    add("--latex", metavar="FILE", help="write it as LaTeX, for booktabs; - is standard output")
    add("--tags", metavar="FILE", help="image attributes for --group-by: CSV or JSON")
    add_resampling(parser, resamples=40)
    add_options(parser, omit=["fixes"])


def _table(args: argparse.Namespace) -> int:
    from detmap.display.rows import file_type
    from detmap.output import require_not_input, write_atomically

    if args.csv is not None:
        file_type(args.csv)
    options = resampling_keywords(args) | shared_keywords(args)
    table = detmap.table(args.gt, args.dt, figures=args.figures, percent=args.percent, **options)
    if args.latex is not None:
        require_not_input(args.csv or args.latex)  # before either is written
        write_atomically(args.latex, table.to_latex())
    if args.csv is not None:
        table.save(args.csv)
    show(args, table)
    return DONE
