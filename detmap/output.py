"""Write files and folders whole or not at all, and never over an input."""

import io
import os
import stat
import sys
from collections.abc import Mapping
from pathlib import Path

from detmap.run import current_run
from detmap.utils import STANDARD_STREAM, UNFINISHED, InputError
from detmap.utils.paths import replace_file

STDOUT, STDERR = 1, 2


def require_not_input(path: str | os.PathLike[str]) -> None:
    """Refuse to write to an input, or to a link or another spelling of its path."""
    if os.path.isfile(path):
        status = os.stat(path)
        if any(_is_file(status, each) for each in current_run().files_read()):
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
            replace_file(path, content)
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
    target, name = Path(os.path.realpath(path)), f".detmap-{os.urandom(6).hex()}.partial"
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


def _is_empty(folder: Path) -> bool:
    """Tell whether a folder has nothing but lost+found and the hidden folders of killed runs."""
    return all(
        each.name == "lost+found" or each.match(".detmap-*.partial") for each in folder.iterdir()
    )


def _replace_folder(target: Path, inside: Path, beside: Path) -> bool:
    """Tell whether the new folder has taken the place of the empty one, which it lies in.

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


def _move_into(target: Path, partial: Path) -> None:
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


def as_zip(files: Mapping[str, bytes | str], level: int = 6) -> bytes:
    """Pack files, by relative path. The same files always give the same bytes."""
    import zipfile

    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, data in files.items():
            member = zipfile.ZipInfo(as_bytes(name).decode())
            member.external_attr = (stat.S_IFREG | 0o644) << 16
            method = zipfile.ZIP_DEFLATED if level else zipfile.ZIP_STORED
            archive.writestr(member, as_bytes(data), method, level)
    return packed.getvalue()


def as_bytes(data: bytes | str) -> bytes:
    return data.encode(errors="backslashreplace") if isinstance(data, str) else data


def _is_stream(path: str | os.PathLike[str]) -> bool:
    """Tell whether a path is a pipe, a device, or a file opened by the shell, like /dev/stdout."""
    if not os.path.exists(path):
        return False
    is_ours = any(_is_file(os.stat(path), descriptor) for descriptor in (STDOUT, STDERR))
    folder = os.path.realpath(os.path.dirname(path))
    return is_ours or not os.path.isfile(path) or folder == os.path.realpath("/dev/fd")


def _append(path: str | os.PathLike[str], content: bytes) -> None:
    """Append to a stream.

    Our own descriptor is used if we have one, or what we print later would overwrite this.
    """
    sys.stdout.flush()
    ours = [each for each in (STDOUT, STDERR) if _is_file(os.stat(path), each)]
    with open(os.dup(ours[0]) if ours else path, "ab") as stream:
        stream.write(content)
