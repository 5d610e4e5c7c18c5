"""Names and messages as the page shows them: printable, and with no path of the author's."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import PureWindowsPath

from detmap.display.terminal import escape_controls

ABSOLUTE = re.compile(r"[/\\]|[A-Za-z]:[/\\]|file:/")
FOLDERS_OF_A_PATH = re.compile(r"""(?<![^\s'"(=,])(?:[A-Za-z]:)?[/\\]+(?:[^\s/\\]+[/\\]+)+""")


def short_names(paths: Sequence[str]) -> list[str]:
    """Each path's last part, with as many folders as tell the different paths apart."""
    # A Windows path splits at either kind of slash.
    parts = [PureWindowsPath(path).parts or (path,) for path in paths]
    parts = [each[1:] if ABSOLUTE.match(each[0]) else each for each in parts]
    names: dict[tuple[str, ...], str] = {}
    pending, depth = set(parts), 0
    while pending:
        depth += 1
        tails = Counter(each[-depth:] for each in pending)
        names |= {each: "/".join(each[-depth:]) for each in pending if tails[each[-depth:]] == 1}
        pending -= names.keys()
    return [escape_controls(names[each]) for each in parts]


def shown_names(names: Sequence[str]) -> list[str]:
    """Names from the user's files. Those that are absolute paths lose their folders."""
    absolute = [name for name in names if ABSOLUTE.match(name)]
    short = dict(zip(absolute, short_names(absolute), strict=True))
    return [short.get(name) or escape_controls(name) for name in names]


def without_folders(message: str, paths: Iterable[str]) -> str:
    """A message with only the last part of each absolute path. `paths` may hold spaces."""
    folders = {os.path.dirname(path.rstrip("/\\")) for path in paths if ABSOLUTE.match(path)}
    for folder in sorted(folders, key=len, reverse=True):
        if len(folder) > 1:
            message = message.replace(folder + os.sep, "").replace(f"{folder}/", "")
    return escape_controls(FOLDERS_OF_A_PATH.sub("", message))
