"""What the commands that read ground truth and detections have in common."""

import argparse
import sys
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, Any

from detmap.data.keywords import COMMON, GROUPS, OLD_NAMES, OPTIONS, Option, flag_of
from detmap.utils.exceptions import InputWarning

if TYPE_CHECKING:
    from detmap.data.options import Options
    from detmap.display.printable import Printable


def add_inputs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("gt", metavar="GT", help="the ground truth: a file or a folder")
    parser.add_argument("dt", metavar="DT", help="the detections: a file or a folder")


def add_options(parser: argparse.ArgumentParser, omit: Collection[str] = ()) -> None:
    """Add `--json` and the shared options. Call it last, so that a command's own come first."""
    groups = {title: parser.add_argument_group(title) for title in GROUPS}
    groups[COMMON].add_argument("--json", action="store_true", help="print one JSON object instead")
    for name, option in OPTIONS.items():
        if name in omit:
            continue
        spellings = [name, *(old for old, new in OLD_NAMES.items() if new == name)]
        groups[option.group].add_argument(*map(flag_of, spellings), **_settings(option))


def _settings(option: Option) -> dict[str, Any]:
    """A flag that is not given is None, so that the keyword's default applies."""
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


def add_bootstrap(parser: argparse.ArgumentParser, resamples: int | None = 1000) -> None:
    group = parser.add_argument_group("intervals")
    usual = f"default: {resamples or '1000, or 200 for a large set'}"
    group.add_argument("--resamples", type=int, default=resamples, metavar="N", help=usual)
    group.add_argument("--level", type=float, default=0.95, metavar="P", help="default: 0.95")
    group.add_argument("--seed", type=int, default=0, metavar="N", help="default: 0")
    add_group_by(group)


def add_group_by(parser: Any) -> None:
    parser.add_argument(
        "--group-by",
        metavar="ATTRIBUTE",
        help="the independent unit: an attribute, or image, folder or block (default: found)",
    )


def bootstrap(args: argparse.Namespace) -> dict[str, Any]:
    """The keywords of resampling. The unit may be a column of the tags."""
    return {
        name: getattr(args, name) for name in ("resamples", "level", "seed", "group_by", "tags")
    }


def keywords(args: argparse.Namespace) -> dict[str, Any]:
    """The shared options that were given, as keywords of `detmap.evaluate`."""
    values = {name: getattr(args, name, None) for name in OPTIONS if name != "config"}
    return {name: value for name, value in values.items() if value is not None}


def options(args: argparse.Namespace) -> "Options":
    from detmap.data.options import Options

    return Options.of(keywords(args))


def tell(message: str) -> None:
    """Write a line on standard error."""
    from detmap.display.terminal import escape_controls

    sys.stdout.flush()
    sys.stderr.write(f"{escape_controls(message)}\n")


def screen(args: argparse.Namespace, warnings: Iterable[InputWarning]) -> list[InputWarning]:
    """The warnings that --allow leaves. Under --strict, any of them is an error."""
    from detmap.data.options import Options

    return Options(allow=args.allow, strict=args.strict).screen(warnings)


def text(*results: "Printable") -> str:
    """The results' printouts without their warnings, which go to standard error."""
    from detmap.display import terminal
    from detmap.display.printable import sections_of

    return terminal.text(section for result in results for section in sections_of(result))


def show(
    args: argparse.Namespace,
    printout: "str | Printable",
    document: Any,
    warnings: Collection[InputWarning],
) -> None:
    """Print `printout`, or under `--json` the document. Warnings come last, where they are seen.

    Both record the options that were applied. An output named "-" takes the printout's place.
    """
    from detmap.data.options import values_of
    from detmap.utils.output import json_text

    allowed = values_of(getattr(args, "allow", None))
    warnings = [warning for warning in warnings if warning.code not in allowed]
    if args.json:
        options = {"options": args.applied} if args.applied else {}
        sys.stdout.write(f"{json_text({**document, **options, 'warnings': warnings})}\n")
    elif not args.writes_stdout:
        printout = printout if isinstance(printout, str) else text(printout)
        sys.stdout.write(f"{_with_options(printout, args)}\n")
    for warning in warnings:
        tell(str(warning))


def _with_options(printout: str, args: argparse.Namespace) -> str:
    if not args.applied:
        return printout
    from detmap.display import markdown, terminal
    from detmap.display.options import option_sections

    render = markdown.markdown if getattr(args, "markdown", False) else terminal.text
    record = render(option_sections(args.applied))
    return printout if record in printout else f"{printout}\n\n{record}"
