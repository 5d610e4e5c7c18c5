"""The `detmap` command.

Each command is a module here with `add_arguments(parser)` and `run(args)`, and a row in
`COMMANDS`. It imports NumPy and the library only inside `run`, so that `--help` is instant.
"""

import argparse
import contextlib
import errno
import gc
import importlib
import io
import os
import re
import signal
import sys
import threading
import time
from collections.abc import Sequence
from typing import NoReturn, TextIO

import detmap
from detmap.utils import progress
from detmap.utils.exceptions import InputError, MissingExtraError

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
    gc.freeze()  # spares the collection at exit
    sys.exit(INTERRUPTED if interrupts else status)


def _set_up_process() -> None:
    if sys.argv[1:2] != ["metrics"]:  # nothing else multiplies matrices, and idle BLAS threads spin
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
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
            from detmap.api.entry import command_line
            from detmap.cli.arguments import complete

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
    def error(self, message: str) -> NoReturn:
        """The message may quote a file's name."""
        from detmap.display.terminal import escape_controls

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
    for name, purpose in COMMANDS.items():
        command = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        if name in words[:1]:
            module = importlib.import_module(f"detmap.cli.{name}")
            command.set_defaults(run=module.run)
            module.add_arguments(command)
    return parser


def _fail(message: str) -> int:
    from detmap.display.terminal import escape_controls

    # Under --strict each warning has a line. Any other line break comes from a name.
    lines = re.split(r"\n(?=\[[a-z0-9-]+\] )", message)
    with contextlib.suppress(OSError):
        sys.stderr.write("".join(f"detmap: error: {escape_controls(line)}\n" for line in lines))
    return BAD_INPUT
