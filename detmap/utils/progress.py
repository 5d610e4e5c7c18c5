"""Progress of long work. It is silent unless the command line turns it on."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any, TypeVar

Item = TypeVar("Item")

QUIET_SECONDS = 2.0

_show_after: float | None = None
_outermost = threading.Lock()
_SILENT = contextlib.nullcontext(lambda steps=1: None)


def show_on_terminal() -> None:
    """Let work that lasts draw a bar on standard error from now on, if that is a terminal."""
    global _show_after
    _show_after = time.monotonic() + QUIET_SECONDS if sys.stderr.isatty() else None


def stage(label: str, total: int | None) -> contextlib.AbstractContextManager[Callable[..., None]]:
    """Give a function to call after one, or so many, of `total` steps. Inner stages are silent."""
    return _SILENT if _show_after is None or total == 1 else _shown(label, total, _show_after)


@contextlib.contextmanager
def _shown(label: str, total: int | None, show_after: float) -> Iterator[Callable[..., None]]:
    if not _outermost.acquire(blocking=False):
        yield _SILENT.enter_result
        return
    done, drawing = 0, threading.Lock()
    bar: Any = None

    def advance(steps: int = 1) -> None:
        nonlocal bar, done
        with drawing:
            done += steps
            if bar is not None:
                bar.update(steps)
            elif time.monotonic() > show_after:
                from tqdm import tqdm

                layout = "{l_bar}{bar}| {remaining} left" if total else None
                bar = tqdm(desc=label, total=total, initial=done, leave=False, bar_format=layout)

    try:
        yield advance
    finally:
        if bar is not None:
            bar.close()
        _outermost.release()


def track(items: Iterable[Item], label: str, total: int | None = None) -> Iterator[Item]:
    """Yield the items, as one stage."""
    with stage(label, len(items) if isinstance(items, Sized) else total) as advance:
        for item in items:
            yield item
            advance()
