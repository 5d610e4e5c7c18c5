"""The `detmap` program: it sets up the process, reads the arguments and runs one command."""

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
from collections.abc import Collection, Sequence
from typing import Any, NoReturn, TextIO

import detmap
from detmap.cli.shared import (
    BAD_INPUT,
    DONE,
)
from detmap.keywords import OPTIONS, flag_of
from detmap.utils import (
    STANDARD_STREAM,
    InputError,
    MissingExtraError,
    escape_controls,
    progress,
)

# Each command's module in this folder, and its purpose. The module's `add_<command>` declares the
# arguments, and sets `run` to the function that takes them.
COMMANDS = {
    "eval": ("eval", "the figures, overall and per class"),
    "check": ("files", "what is wrong with these files"),
    "thresholds": ("thresholds", "which confidence to deploy"),
    "errors": ("errors", "where mAP is lost"),
    "matches": ("errors", "every detection and object, with its outcome"),
    "audit": ("errors", "which labels are likely wrong"),
    "compare": ("compare", "is B really better than A"),
    "rank": ("compare", "many models or checkpoints in one table"),
    "explain": ("compare", "why two tools disagree"),
    "report": ("report", "one HTML file that a colleague can open"),
    "table": ("table", "models by test sets by seeds, for a paper"),
    "agree": ("agree", "how far two sets of boxes agree, if neither is the truth"),
    "track": ("track", "HOTA, MOTA and IDF1 of a tracker, or of two"),
    "convert": ("files", "labels or detections in another format"),
    "metrics": ("metrics", "segmentation, classification, generative and other metrics"),
}

SHELLS = ("bash", "zsh", "fish", "tcsh", "powershell")

CRASHED = 70  # not Python's usual 1, which a CI job would take for a failed gate
INTERRUPTED, PIPE_CLOSED = 130, 141  # as a shell reports those signals
SECONDS_TO_TIDY_UP = 1.0


def run() -> NoReturn:
    """Run `main` as the program, in a process that is ours to set up."""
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
    """End the process soon after Ctrl-C, if another thread or a library's loop holds it up."""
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
            if words[:1] == ["help"]:
                words = [*words[1:], "-h"]
            if words in ([], ["-h"]):
                from detmap.cli.help import overview

                sys.stdout.write(overview({name: each[1] for name, each in COMMANDS.items()}))
                return DONE
            parser = _parser(words)
            args = parser.parse_args(words)
            from detmap.run import Run

            with Run(is_command=True) as command:
                args = complete(args, words, parser)
                command.configure(*map(vars(args).get, ("threads", "allow", "strict")))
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
        """Set the formatters' width.

        Each argument makes one, which would import much to find it.
        """
        any_width = functools.partial(argparse.HelpFormatter, width=80)
        super().__init__(formatter_class=any_width, **settings)

    def parse_known_args(self, *arguments: Any, **settings: Any) -> Any:
        """Refuse what is left over here, where the command's own options are known."""
        self.formatter_class = argparse.HelpFormatter
        args, others = super().parse_known_args(*arguments, **settings)
        if others:
            from detmap.cli.help import unknown_arguments

            self.error(unknown_arguments(others, self))
        return args, others

    def error(self, message: str) -> NoReturn:
        from detmap.cli.help import usage_error

        self.exit(BAD_INPUT, usage_error(self, message))


class _Summary(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_given: Any) -> NoReturn:
        from detmap.cli.help import summary

        sys.stdout.write(summary(self.const, parser))
        parser.exit()


class _Completion(argparse.Action):
    def __call__(
        self, parser: argparse.ArgumentParser, _args: Any, shell: Any, *_flag: Any
    ) -> NoReturn:
        from detmap.cli.help import completion_script

        sys.stdout.write(completion_script(_parser([], COMMANDS), shell))
        parser.exit()


def _parser(words: Sequence[str], in_full: Collection[str] = ()) -> argparse.ArgumentParser:
    """Declare the arguments of the command that `words` begin with, or of those `in_full`."""
    parser = _Parser(
        prog="detmap",
        description="Exact, fast mAP for object detection, from the files you have.",
        epilog="Exit status: 0 done, 1 a gate, a goal or --verify failed, 2 bad input or usage, "
        "3 a gate is inconclusive.",
        allow_abbrev=False,  # a later option must not break a command line that works now
    )
    parser.add_argument("--version", action="version", version=f"detmap {detmap.__version__}")
    text = "print the script that lets this shell complete commands and options"
    parser.add_argument("--completion", action=_Completion, choices=SHELLS, help=text)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    if words and words[0] not in COMMANDS and not words[0].startswith("-"):
        from detmap.cli.help import unknown_command

        parser.error(unknown_command(words[0], [*COMMANDS]))
    chosen = in_full or [name for name in COMMANDS if name in words[:1]]
    for name in chosen or COMMANDS:
        module, purpose = COMMANDS[name]
        command = commands.add_parser(
            name, help=purpose, description=purpose, allow_abbrev=False, add_help=False
        )
        if chosen:
            add, hidden = command.add_argument, argparse.SUPPRESS
            add("-h", action=_Summary, nargs=0, const=name, default=hidden, help="show examples")
            add("--help", action="help", help="show every option")
            getattr(importlib.import_module(f"detmap.cli.{module}"), f"add_{name}")(command)
    return parser


def _fail(message: str) -> int:
    # Under --strict each warning has a line. Any other line break comes from a name.
    lines = re.split(r"\n(?=\[[a-z0-9-]+\] )", message)
    with contextlib.suppress(OSError):
        sys.stderr.write("".join(f"detmap: error: {escape_controls(line)}\n" for line in lines))
    return BAD_INPUT


# ---- Arguments that stand in files, and an early check of the outputs ----------------------------

# Flags that name a file to write.
OUTPUTS = ("output", "csv", "save", "changes", "plot", "coco", "worst", "report", "latex")
INPUTS = ("gt", "dt", "dt2", "a", "b", "first", "second", "source", "seqmap", "fixes")


def complete(
    args: argparse.Namespace, words: Sequence[str], parser: argparse.ArgumentParser
) -> argparse.Namespace:
    from detmap.options import expand_values
    from detmap.run import note_input

    as_typed = args
    if getattr(args, "config", None) is not None:
        args = _with_config(args, words, parser)
    args = argparse.Namespace(**expand_values(vars(args)), as_typed=as_typed)
    inputs, outputs = _paths(args, INPUTS), _paths(args, OUTPUTS)
    if list(inputs.values()).count(STANDARD_STREAM) > 1:
        raise InputError("only one input can be -, which is standard input")
    for path in [*inputs.values(), *getattr(args, "models", ())]:
        note_input(path)
    for form in ("json", "markdown"):
        if getattr(args, form) and STANDARD_STREAM in outputs.values():
            outputs[form] = STANDARD_STREAM
    targets: dict[str, str] = {}
    for name, path in outputs.items():  # before any work, and before any of them is written
        from detmap.output import require_not_input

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
    """Add the config file's keys, where no flag is given.

    The command's own go through its parser, as flags would.
    """
    from detmap.config import read_config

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
