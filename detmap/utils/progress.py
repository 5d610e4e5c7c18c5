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


def show_on_terminal() -> None:
    """From now on, work that lasts draws a bar on standard error, if that is a terminal."""
    global _show_after
    _show_after = time.monotonic() + QUIET_SECONDS if sys.stderr.isatty() else None


@contextlib.contextmanager
def stage(label: str, total: int | None) -> Iterator[Callable[[], None]]:
    """Yield a function to call after each of `total` steps. Stages inside a stage are silent."""
    if _show_after is None or total == 1 or not _outermost.acquire(blocking=False):
        yield lambda: None
        return
    show_after, done, drawing = _show_after, 0, threading.Lock()
    bar: Any = None

    def advance() -> None:
        nonlocal bar, done
        with drawing:
            done += 1
            if bar is not None:
                bar.update()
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
