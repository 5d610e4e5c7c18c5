"""Write results out: files whole or not at all, JSON with null for undefined, inert CSV."""

import contextlib
import contextvars
import functools
import io
import json
import math
import os
import re
import stat
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from detmap.utils import InputError, InputWarning

if TYPE_CHECKING:
    from pathlib import Path

JSON_FORMAT_VERSION = 1  # of everything that `--json` prints
STANDARD_STREAM = "-"  # in place of a path, standard input or output
UNFINISHED = ".detmap-unfinished"  # in a folder while files are being moved into it
NUMBER_TYPES = frozenset({int, float, type(None)})  # of a column of numbers, with gaps
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


# Terminal escapes, and the marks that reverse the direction of text.
CONTROLS = r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"
STDOUT, STDERR = 1, 2

_inputs: contextvars.ContextVar[set[str] | None] = contextvars.ContextVar("inputs", default=None)


@contextlib.contextmanager
def guard_inputs(paths: Iterable[str] = ()) -> Iterator[None]:
    """Inside, no output may replace one of these files, or one given to `note_input`."""
    inputs = _inputs.get()
    token = _inputs.set(inputs := set() if inputs is None else inputs)
    inputs.update(paths)
    try:
        yield
    finally:
        _inputs.reset(token)


def note_input(path: str | os.PathLike[str]) -> None:
    if (inputs := _inputs.get()) is not None:
        inputs.add(os.fspath(path))


def files_read() -> frozenset[str]:
    """The inputs so far, as paths that hold from any working folder."""
    folder = os.getcwd()
    return frozenset(os.path.join(folder, path) for path in _inputs.get() or ())


def require_not_input(path: str | os.PathLike[str]) -> None:
    """Links and other spellings of an input's path are caught too."""
    if os.path.isfile(path):
        status = os.stat(path)
        if any(_is_file(status, each) for each in _inputs.get() or ()):
            raise InputError(f"cannot write {path}: it is one of the inputs. Choose another name.")


def _is_file(status: os.stat_result, path_or_descriptor: str | int) -> bool:
    try:
        return os.path.samestat(status, os.stat(path_or_descriptor))
    except OSError:
        return False


def write_atomically(path: str | os.PathLike[str], data: bytes | str) -> None:
    """Replace the file in one step, so that a failure leaves what was there.

    "-" is standard output. Streams and devices are appended to, and an input is never replaced.
    """
    content = as_bytes(data)
    if path == STANDARD_STREAM:
        sys.stdout.flush()
        sys.stdout.buffer.write(content)
        return
    require_not_input(path)
    try:
        if _is_stream(path):
            _append(path, content)
        else:
            _replace(_real_path(path), content)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error


def write_folder(path: str | os.PathLike[str], files: Mapping[str, bytes | str]) -> None:
    """Make a folder of these files, by relative path, whole or not at all. It must be new or empty.

    They are written in a hidden folder, which then takes its place in one step if it can.
    """
    import shutil

    if path == STANDARD_STREAM:
        raise InputError("a folder cannot be written to standard output. Give it a name.")
    target, name = _real_path(path), f".detmap-{os.urandom(6).hex()}.partial"
    inside, beside = target / name, target.parent / name
    try:
        if (exists := target.exists()) and not (target.is_dir() and _is_empty(target)):
            raise InputError(f"{path} exists and is not an empty folder. Choose a new one.")
        partial = inside if exists else beside  # a mount point is on another disk than its parent
        partial.mkdir(parents=True)
        for folder in set(map(os.path.dirname, files)):
            (partial / folder).mkdir(parents=True, exist_ok=True)
        for file, data in files.items():
            with open(os.path.join(partial, file), "wb") as stream:
                stream.write(as_bytes(data))
        if not exists:
            beside.rename(target)
        elif not _replace_folder(target, inside, beside):
            _move_into(target, inside)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
    finally:
        for each in (inside, beside):
            shutil.rmtree(each, ignore_errors=True)


def _real_path(path: str | os.PathLike[str]) -> "Path":
    from pathlib import Path  # which a command that writes no file does without

    return Path(os.path.realpath(path))


def _is_empty(folder: "Path") -> bool:
    """A new disk has lost+found, and a run that was killed leaves its hidden folder."""
    return all(
        each.name == "lost+found" or each.match(".detmap-*.partial") for each in folder.iterdir()
    )


def _replace_folder(target: "Path", inside: "Path", beside: "Path") -> bool:
    """Whether the new folder has taken the place of the empty one, which it lies in.

    That is not for the working folder, nor for one with another owner. A mount point refuses.
    """
    old, new = target.stat(), inside.stat()
    if _is_file(old, os.curdir) or (old.st_uid, old.st_gid) != (new.st_uid, new.st_gid):
        return False
    try:
        inside.chmod(stat.S_IMODE(old.st_mode))
        inside.rename(beside)
        beside.rename(target)
    except OSError:
        if beside.exists():
            beside.rename(inside)
        return False
    return True


def _move_into(target: "Path", partial: "Path") -> None:
    """Move the files one by one, and back if that is interrupted.

    If the process is killed meanwhile, the name `UNFINISHED` remains, which the readers refuse.
    """
    unfinished = partial.rename(target / UNFINISHED)
    names = sorted(os.listdir(unfinished), reverse=True)  # so data.yaml follows its labels
    try:
        for name in names:
            (unfinished / name).rename(target / name)
    except BaseException:
        for name in set(names).intersection(os.listdir(target)):
            (target / name).rename(unfinished / name)
        unfinished.rename(partial)
        raise
    unfinished.rmdir()


def as_bytes(data: bytes | str) -> bytes:
    return data.encode(errors="backslashreplace") if isinstance(data, str) else data


def _is_stream(path: str | os.PathLike[str]) -> bool:
    """A pipe or a device, or a file that the shell has opened for us, as /dev/stdout may be."""
    if not os.path.exists(path):
        return False
    is_ours = any(_is_file(os.stat(path), descriptor) for descriptor in (STDOUT, STDERR))
    folder = os.path.realpath(os.path.dirname(path))
    return is_ours or not os.path.isfile(path) or folder == os.path.realpath("/dev/fd")


def _append(path: str | os.PathLike[str], content: bytes) -> None:
    """Through our own descriptor if we have one, or what we print later would overwrite this."""
    sys.stdout.flush()
    ours = [each for each in (STDOUT, STDERR) if _is_file(os.stat(path), each)]
    with open(os.dup(ours[0]) if ours else path, "ab") as stream:
        stream.write(content)


def _replace(target: "Path", content: bytes) -> None:
    partial = target.parent / f".detmap-{os.urandom(6).hex()}.partial"
    try:
        partial.write_bytes(content)
        with contextlib.suppress(OSError):  # a private file stays private
            partial.chmod(stat.S_IMODE(target.stat().st_mode))
        partial.replace(target)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def jsonable(value: Any) -> Any:
    """Plain Python values, with None in place of NaN and infinities."""
    if type(value) in (str, int):
        return value
    if hasattr(value, "tolist"):  # of NumPy
        value = value.tolist()
    if isinstance(value, InputWarning):
        return value._asdict()
    if isinstance(value, Mapping):
        return {key: jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def json_text(document: Any) -> str:
    return json.dumps(jsonable(document), allow_nan=False)


def csv_cell(value: Any) -> Any:
    """Text that neither a spreadsheet runs as a formula nor a terminal takes for a command."""
    if not isinstance(value, str):
        return jsonable(value)
    text = (
        value if value.isprintable() else re.sub(CONTROLS, lambda mark: ascii(mark[0])[1:-1], value)
    )
    return f"'{text}" if text.lstrip(" ").startswith(FORMULA_STARTS) else text


def csv_text(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    return csv_of_columns(header, [*zip(*rows, strict=True)])


def csv_of_columns(header: Sequence[str], columns: Iterable[Sequence[Any]]) -> str:
    import csv

    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(csv_cell, header))
    writer.writerows(zip(*map(_csv_cells, columns), strict=True))
    return text.getvalue()


def _csv_cells(column: Sequence[Any]) -> Iterable[Any]:
    """`csv_cell` of each value, without a call for each number or each repeat of a text."""
    types = set(map(type, column))
    if types <= {int, type(None)} or (types <= NUMBER_TYPES and _are_finite(column)):
        return column
    return map(functools.cache(csv_cell) if types <= {str, type(None)} else csv_cell, column)


def _are_finite(numbers: Iterable[float | None]) -> bool:
    return all(map(math.inf.__gt__, map(abs, filter(None, numbers))))
