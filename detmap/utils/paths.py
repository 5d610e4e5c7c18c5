"""Paths: replace a file in one step, and shorten those that a shared file would give away."""

import contextlib
import os
import re
import stat
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

ABSOLUTE = re.compile(r"[/\\]|[A-Za-z]:[/\\]|file:/")
# A drive, a user's folder, four levels, or a file's extension.
ON_A_DISK = re.compile(r"^[^/]|^/(home|Users|mnt|media|root)/|(/[^/]+){4}|\.[A-Za-z]\w{1,4}$")
# Open Images has classes such as /m/02wbm.
FOLDERS_OF_A_PATH = re.compile(
    r"""(?<![^\s'"(=,])(?!/[mg]/\w+(?![\w/.]))(?:[A-Za-z]:)?[/\\]+(?:[^\s/\\]+[/\\]+)+"""
)


def is_absolute(value: Any) -> bool:
    return isinstance(value, str) and ABSOLUTE.match(value) is not None


def is_on_a_disk(value: Any) -> bool:
    """Tell whether a value that need not be a path is surely an absolute one."""
    return is_absolute(value) and (bool(ON_A_DISK.search(value)) or os.path.exists(value))


def short_names(paths: Sequence[str]) -> list[str]:
    """Give each path's last part, with as many folders as tell the different paths apart."""
    # A Windows path splits at either kind of slash.
    parts = [PureWindowsPath(path).parts or (path,) for path in paths]
    parts = [each[1:] if is_absolute(each[0]) else each for each in parts]
    names: dict[tuple[str, ...], str] = {}
    pending, depth = set(parts), 0
    while pending:
        depth += 1
        tails = Counter(each[-depth:] for each in pending)
        names |= {each: "/".join(each[-depth:]) for each in pending if tails[each[-depth:]] == 1}
        pending -= names.keys()
    return [names[each] for each in parts]


def shorten_paths(values: Sequence[Any]) -> list[Any]:
    """Give the values, with `short_names` in place of absolute paths. Different values stay so."""
    if not any(map(is_absolute, values)):
        return list(values)
    texts = [each for each in values if isinstance(each, str)]
    short = dict(zip(texts, short_names(texts), strict=True))
    return [short[each] if is_absolute(each) else each for each in values]


def without_folders(message: str, paths: Iterable[str]) -> str:
    """Give a message with only the last part of each absolute path. `paths` may hold spaces."""
    folders = {os.path.dirname(path.rstrip("/\\")) for path in paths if is_absolute(path)}
    for folder in sorted(folders, key=len, reverse=True):
        if len(folder) > 1:
            message = message.replace(folder + os.sep, "").replace(f"{folder}/", "")
    return FOLDERS_OF_A_PATH.sub("", message)


def replace_file(path: str | os.PathLike[str], content: bytes) -> None:
    """Put content in a file's place in one step, so that a failure leaves what was there."""
    target = Path(os.path.realpath(path))
    partial = target.parent / f".detmap-{os.urandom(6).hex()}.partial"
    try:
        partial.write_bytes(content)
        with contextlib.suppress(OSError):  # a private file stays private
            partial.chmod(stat.S_IMODE(target.stat().st_mode))
        partial.replace(target)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()
