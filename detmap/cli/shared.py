"""What the commands have in common: their exit statuses, their shared flags and their output.

Like the commands, it imports NumPy and the library only inside functions, so that `--help` is
instant.
"""

import argparse
import json
import sys
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

from detmap.keywords import COMMON, GROUPS, OPTIONS, Option, flag_of
from detmap.utils import (
    escape_controls,
    whole_number,
)

if TYPE_CHECKING:
    from detmap.analysis.compare.gate import Gate
    from detmap.analysis.limits import BoundCheck
    from detmap.display import Presentable, Section


DONE, GATE_FAILED, BAD_INPUT, GATE_INCONCLUSIVE = 0, 1, 2, 3

DECIMALS = 4  # of the measures beside mAP, as their papers give them


def add_inputs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("gt", metavar="GT", help="the ground truth: a file or a folder")
    parser.add_argument("dt", metavar="DT", help="the detections: a file or a folder")


def add_options(parser: argparse.ArgumentParser, omit: Collection[str] = ()) -> None:
    """Add the shared options. Call it last, so that a command's own come first."""
    groups = {title: parser.add_argument_group(title) for title in GROUPS}
    add_output_forms(groups[COMMON])
    for name, declared in OPTIONS.items():
        if name not in omit:
            groups[declared.group].add_argument(flag_of(name), **_settings(declared))


def add_output_forms(parser: Any) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("--json", action="store_true", help="print one JSON object instead")
    add("--markdown", action="store_true", help="print tables for a pull request")


def _settings(option: Option) -> dict[str, Any]:
    """Give argparse's settings for an option.

    A flag that is not given is None, so that the keyword's default applies.
    """
    if option.default is False:
        return {"action": "store_true", "default": None, "help": option.help}
    default = "" if option.default is None else f" (default: {option.default})"
    return {
        "action": "append" if option.repeats else "store",
        "choices": option.choices or None,
        "help": option.help + default,
        "metavar": option.metavar,
        "type": option.parse,
    }


def add_resampling(parser: argparse.ArgumentParser, resamples: int | None = 1000) -> None:
    group = parser.add_argument_group("intervals")
    usual = f"more give steadier bounds (default: {resamples or '1000, or 200 for a large set'})"
    group.add_argument("--resamples", type=int, default=resamples, metavar="N", help=usual)
    add_level(group)
    group.add_argument(
        "--seed", type=int, default=0, metavar="N", help="of the resamples (default: 0)"
    )
    add_group_by(group)


def add_level(parser: Any) -> None:
    text = "how often an interval holds (default: 0.95)"
    parser.add_argument("--level", type=float, default=0.95, metavar="P", help=text)


def add_plot_format(parser: argparse.ArgumentParser) -> None:
    text = "of the plots (default: png)"
    parser.add_argument("--plot-format", choices=("png", "svg", "pdf"), default="png", help=text)


def add_page_options(parser: Any) -> None:
    parser.add_argument("--title", metavar="TEXT", help="the page's heading")
    parser.add_argument(
        "--picture-budget",
        type=float,
        default=20,
        metavar="MB",
        help="how much of the page copies of pictures may take (default: 20)",
    )
    parser.add_argument(
        "--link-images",
        action="store_true",
        help="link to the folder of --images instead, so that every image can be seen",
    )


def page_keywords(args: argparse.Namespace) -> dict[str, Any]:
    return {
        name: getattr(args, name) for name in ("title", "images", "picture_budget", "link_images")
    }


def add_group_by(parser: Any) -> None:
    parser.add_argument(
        "--group-by",
        metavar="ATTRIBUTE",
        help="the independent unit: an attribute, or image, folder or block (default: found)",
    )


def resampling_keywords(args: argparse.Namespace) -> dict[str, Any]:
    """Give the keywords of resampling. The unit may be a column of the tags."""
    return {
        name: getattr(args, name) for name in ("resamples", "level", "seed", "group_by", "tags")
    }


def shared_keywords(args: argparse.Namespace, **overrides: Any) -> dict[str, Any]:
    """Give the shared options that were given, as keywords of `detmap.evaluate`."""
    values = {name: getattr(args, name, None) for name in OPTIONS if name != "config"}
    return {name: value for name, value in values.items() if value is not None} | overrides


def tell(message: str) -> None:
    """Write a line on standard error."""
    sys.stdout.flush()
    sys.stderr.write(f"{escape_controls(message)}\n")


def show(
    args: argparse.Namespace,
    result: "Presentable",
    *more: "Presentable",
    closing: Sequence["Section"] = (),
) -> None:
    """Print results as one, in the form that was asked for, with the warnings of the whole run.

    Warnings come last, where they are seen. An output named "-" takes the printout's place. Only
    the plain printout has the `closing` sections.
    """
    from detmap import display
    from detmap.run import current_run

    output = display.Combined([result, *more], list(current_run().warnings))
    if args.json:
        sys.stdout.write(f"{json.dumps(output.to_dict(), allow_nan=False)}\n")
    elif args.markdown:
        sys.stdout.write(f"{output.to_markdown()}\n")
    elif not args.writes_stdout:
        sections = [*display.sections_of(output), *display.option_sections(output.options)]
        sys.stdout.write(f"{display.text([*sections, *closing])}\n")
    for warning in output.warnings:
        tell(str(warning))


def check_table_outputs(args: argparse.Namespace, *names: str) -> None:
    """Refuse a table's file name, or a count of rows, before the work and before any is written."""
    from detmap.display.rows import file_type

    for name in names:
        if (path := getattr(args, name)) is not None:
            file_type(path)
    if args.top is not None:
        whole_number(args.top, "--top", 0)


# ---- Gates ---------------------------------------------------------------------------------------


def add_bounds(parser: Any, under: str, over: str, of_parts: str) -> None:
    """Add --fail-under and --fail-over, with an example of each and of a limit on a part."""
    text = f"exit with 1 if a figure is lower; or one of a class or a slice, as in {of_parts}"
    parser.add_argument("--fail-under", metavar=under, action="append", default=[], help=text)
    text = "likewise, if a figure is higher"
    parser.add_argument("--fail-over", metavar=over, action="append", default=[], help=text)


def bound_sections(checks: list["BoundCheck"]) -> list["Section"]:
    """Give the outcome of those limits, to head Markdown."""
    verdict = "passed" if all(check.passed for check in checks) else "FAILED"
    items = [f"{'passed' if check.passed else 'failed'}: {check}" for check in checks]
    return [f"The gate {verdict}.", items] if checks else []


def exit_status(failures: list[str], gate: "Gate | None" = None) -> int:
    """Tell of each failure, and of each check of a gate that does not pass, and give the status."""
    for failure in failures:
        tell(f"failed: {failure}")
    if gate is None or gate.passed:
        return GATE_FAILED if failures else DONE
    for check in gate.checks:
        if check.outcome != "passed":
            tell(f"{check.outcome}: {check}")
    return GATE_FAILED if failures or gate.outcome == "failed" else GATE_INCONCLUSIVE
