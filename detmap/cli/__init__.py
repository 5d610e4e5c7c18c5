"""The `detmap` command.

Each command is a module here with `add_arguments(parser)` and `run(args)`, and a row in
`COMMANDS`. It imports NumPy and the library only inside `run`, so that `--help` is instant.
"""

import argparse
import atexit
import contextlib
import errno
import functools
import gc
import importlib
import io
import os
import re
import signal
import sys
import threading
import time
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, TextIO

import detmap
from detmap.keywords import COMMON, GROUPS, OLD_NAMES, OPTIONS, Option, flag_of
from detmap.utils import InputError, InputWarning, MissingExtraError, progress
from detmap.utils.output import STANDARD_STREAM, note_input, require_not_input

if TYPE_CHECKING:
    from detmap.data.options import Options
    from detmap.display import Printable

COMMANDS = {
    "eval": "the figures, overall and per class",
    "check": "what is wrong with these files",
    "thresholds": "which confidence to deploy",
    "errors": "where mAP is lost",
    "matches": "every detection and object, with its outcome",
    "audit": "which labels are likely wrong",
    "compare": "is B really better than A",
    "rank": "many models or checkpoints in one table",
    "explain": "why two tools disagree",
    "report": "one HTML file that a colleague can open",
    "convert": "labels or detections in another format",
    "metrics": "segmentation, classification, generative, image and language metrics",
}

DONE, GATE_FAILED, BAD_INPUT, GATE_INCONCLUSIVE = 0, 1, 2, 3
CRASHED = 70  # not Python's usual 1, which a CI job would take for a failed gate
INTERRUPTED, PIPE_CLOSED = 130, 141  # as a shell reports those signals
SECONDS_TO_TIDY_UP = 1.0


def run() -> NoReturn:
    """The program: `main`, in a process that is ours to set up."""
    interrupts: list[int] = []
    statuses: list[int] = []
    atexit.register(_leave, statuses)

    def interrupt(number: int, _frame: object) -> NoReturn:
        interrupts.append(number)
        raise KeyboardInterrupt

    try:
        if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
            signal.signal(signal.SIGINT, interrupt)
        _set_up_process()
        status = main()
    except KeyboardInterrupt:
        status = INTERRUPTED
    except Exception:
        # Ctrl-C during an import can come out as any error, as it does inside NumPy's.
        if not interrupts:
            sys.excepthook(*sys.exc_info())
        status = CRASHED
    finally:
        _drain(sys.stdout)
        _drain(sys.stderr)
    statuses.append(INTERRUPTED if interrupts else status)
    sys.exit(statuses[0])


def _leave(statuses: list[int]) -> None:
    """End the process, after every other exit handler. Python would first free each object."""
    if statuses:
        _drain(sys.stdout)
        _drain(sys.stderr)
        os._exit(statuses[0])


def _set_up_process() -> None:
    if sys.argv[1:2] != ["metrics"]:  # nothing else multiplies matrices, and idle BLAS threads spin
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    vars(argparse)["_"] = lambda text: text  # or it would search for translations of its words
    gc.set_threshold(100_000)  # imports make many objects and no garbage
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # the shell closed it
            setattr(sys, name, io.StringIO())
    # Windows gives a pipe or a file the old code page, which lacks most names' letters.
    is_legacy = os.name == "nt" and "PYTHONIOENCODING" not in os.environ
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8" if is_legacy else None, errors="backslashreplace")
    if os.name == "posix":
        _enforce_interrupts()
    progress.show_on_terminal()


def _enforce_interrupts() -> None:
    """Ctrl-C unwinds as usual, but does not wait long for another thread or a library's loop."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer)

    def watch() -> None:
        while signal.SIGINT not in os.read(reader, 1):
            pass
        time.sleep(SECONDS_TO_TIDY_UP)
        os._exit(INTERRUPTED)

    threading.Thread(target=watch, daemon=True).start()


def _drain(stream: TextIO) -> None:
    """Discard what cannot be written. Python would try again at exit, and complain."""
    try:
        stream.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    try:
        try:
            parser = _parser(words)
            args = parser.parse_args(words)
            from detmap.api import command_line

            with command_line() as applied:
                args = complete(args, words, parser)
                args.applied = applied
                return int(args.run(args))
        finally:
            sys.stdout.flush()
    except (InputError, MissingExtraError) as error:
        return _fail(str(error))
    except MemoryError:
        return _fail("there is not enough memory for this input")
    except KeyboardInterrupt:
        return INTERRUPTED
    except OSError as error:
        if error.filename is not None:
            return _fail(f"{error.filename}: {error.strerror}")
        is_closed_on_windows = os.name == "nt" and error.errno == errno.EINVAL
        is_closed = isinstance(error, BrokenPipeError) or is_closed_on_windows
        return PIPE_CLOSED if is_closed else _fail(str(error))


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        """Each new argument makes a formatter, and one without a width imports much to find it."""
        any_width = functools.partial(argparse.HelpFormatter, width=80)
        super().__init__(formatter_class=any_width, **settings)

    def parse_known_args(self, *arguments: Any, **settings: Any) -> Any:
        self.formatter_class = argparse.HelpFormatter
        return super().parse_known_args(*arguments, **settings)

    def error(self, message: str) -> NoReturn:
        """The message may quote a file's name."""
        from detmap.display import escape_controls

        super().error(escape_controls(message))


def _parser(words: Sequence[str]) -> argparse.ArgumentParser:
    parser = _Parser(
        prog="detmap",
        description="Exact, fast mAP for object detection, from the files you have.",
        epilog="Exit status: 0 done, 1 a gate, a goal or --verify failed, 2 bad input or usage, "
        "3 a gate is inconclusive.",
        allow_abbrev=False,  # a later option must not break a command line that works now
    )
    parser.add_argument("--version", action="version", version=f"detmap {detmap.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    chosen = [name for name in COMMANDS if name in words[:1]]
    for name in chosen or COMMANDS:
        purpose = COMMANDS[name]
        command = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        if chosen:
            module = importlib.import_module(f"detmap.cli.{name}")
            command.set_defaults(run=module.run)
            module.add_arguments(command)
    return parser


def _fail(message: str) -> int:
    from detmap.display import escape_controls

    # Under --strict each warning has a line. Any other line break comes from a name.
    lines = re.split(r"\n(?=\[[a-z0-9-]+\] )", message)
    with contextlib.suppress(OSError):
        sys.stderr.write("".join(f"detmap: error: {escape_controls(line)}\n" for line in lines))
    return BAD_INPUT


# ---- What the commands have in common ------------------------------------------------------------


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
    from detmap.display import escape_controls

    sys.stdout.flush()
    sys.stderr.write(f"{escape_controls(message)}\n")


def screen(args: argparse.Namespace, warnings: Iterable[InputWarning]) -> list[InputWarning]:
    """The warnings that --allow leaves. Under --strict, any of them is an error."""
    from detmap.data.options import Options

    return Options(allow=args.allow, strict=args.strict).screen(warnings)


def text(*results: "Printable") -> str:
    """The results' printouts without their warnings, which go to standard error."""
    from detmap import display
    from detmap.display import sections_of

    return display.text(section for result in results for section in sections_of(result))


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
    from detmap import display
    from detmap.display import markdown
    from detmap.display.overview import option_sections

    render = markdown.markdown if getattr(args, "markdown", False) else display.text
    record = render(option_sections(args.applied))
    return printout if record in printout else f"{printout}\n\n{record}"


# ---- Arguments that stand in files, and an early check of the outputs ----------------------------

OUTPUTS = (
    "output",
    "csv",
    "save",
    "changes",
    "plot",
    "table",
    "coco",
)  # flags that name a file to write
INPUTS = ("gt", "dt", "dt2", "a", "b", "first", "second", "source")


def complete(
    args: argparse.Namespace, words: Sequence[str], parser: argparse.ArgumentParser
) -> argparse.Namespace:
    from detmap.api import expand_values

    if getattr(args, "config", None) is not None:
        args = _with_config(args, words, parser)
    args = argparse.Namespace(**expand_values(vars(args)))
    inputs, outputs = _paths(args, INPUTS), _paths(args, OUTPUTS)
    if list(inputs.values()).count(STANDARD_STREAM) > 1:
        raise InputError("only one input can be -, which is standard input")
    for path in [*inputs.values(), *getattr(args, "models", ())]:
        note_input(path)
    if getattr(args, "json", False) and STANDARD_STREAM in outputs.values():
        outputs["json"] = STANDARD_STREAM
    targets: dict[str, str] = {}
    for name, path in outputs.items():  # before any work, and before any of them is written
        require_not_input(path)
        if (other := targets.setdefault(os.path.realpath(path), name)) != name:
            place = "standard output" if path == STANDARD_STREAM else path
            raise InputError(f"{flag_of(other)} and {flag_of(name)} cannot both write to {place}")
    args.writes_stdout = STANDARD_STREAM in outputs.values()
    return args


def _paths(args: argparse.Namespace, names: Sequence[str]) -> dict[str, str]:
    return {name: path for name in names if isinstance(path := getattr(args, name, None), str)}


def _with_config(
    args: argparse.Namespace, words: Sequence[str], parser: argparse.ArgumentParser
) -> argparse.Namespace:
    """A flag wins over the file. The command's own keys go through its parser, as flags would."""
    from detmap.api.config import read_config

    stored = read_config(args.config)
    given = {word.partition("=")[0] for word in words}
    flags = [
        word
        for name, value in stored.items()
        if name not in OPTIONS and name in args and flag_of(name) not in given
        for word in _as_flags(flag_of(name), value)
    ]
    args = parser.parse_args([words[0], *flags, *words[1:]])
    for name in stored.keys() & OPTIONS.keys():
        if name in args and getattr(args, name) is None:
            setattr(args, name, stored[name])
    return args


def _as_flags(flag: str, value: Any) -> list[str]:
    if isinstance(value, bool):
        return [flag] * value
    if isinstance(value, dict):
        value = [f"{name}={each}" for name, each in value.items()]
    return [f"{flag}={','.join(map(str, value)) if isinstance(value, list) else value}"]
