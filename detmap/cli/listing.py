"""What the commands whose result is a long table have in common."""

import argparse
from typing import TYPE_CHECKING

from detmap import cli

if TYPE_CHECKING:
    from detmap.analysis.base import Listing
    from detmap.utils import InputWarning


def add_outputs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        help="write every row as .csv, .parquet or .json; - is CSV on standard output",
    )
    parser.add_argument(
        "--top", type=int, metavar="N", help="how many rows to print (default 10) and crop (50)"
    )
    parser.add_argument(
        "--crops", metavar="DIR", help="write a picture of each of the first rows; needs --images"
    )


def check_outputs(args: argparse.Namespace) -> None:
    """Refuse before the work, and before anything is written."""
    from detmap.display.rows import file_type
    from detmap.utils import whole_number

    if args.output is not None:
        file_type(args.output)
    if args.top is not None:
        whole_number(args.top, "--top", 0)


def show(args: argparse.Namespace, listing: "Listing", warnings: "list[InputWarning]") -> None:
    if args.output is not None:
        listing.save(args.output)
    if args.json:
        cli.show(args, "", listing.to_dict(), warnings)
    else:
        cli.show(args, listing if args.top is None else listing.text(args.top), {}, warnings)
