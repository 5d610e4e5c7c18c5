"""Read a user's file: plain, gzipped, piped, or in a zip, as in `export.zip/labels/a.txt`."""

import codecs
import contextlib
import gc
import io
import os
import re
import stat
import sys
import zlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, BinaryIO

from detmap.run import Run, note_input, streams_read
from detmap.utils import STANDARD_STREAM, InputError

if TYPE_CHECKING:
    from detmap.parsing.archives import Archive

SUFFIX_BY_START = {
    ".parquet": rb"\APAR1",
    ".xml": rb"\A\s*<",
    ".json": rb"\A\s*(\Z|[\[{]|```)|\A.{0,3}\0",  # of all text, only JSON may be UTF-16
    ".yaml": rb"(?m)^(names|val|train):",
    ".csv": rb"\A[A-Za-z_ ]+([,;\t])[A-Za-z_ ,;\t]+\r?\n(\d+\1|[^\n]*\1\d)",
}
GZIP_MAGIC = b"\x1f\x8b"
MAX_EXPANSION = 200  # annotations shrink about 5 to 40 times
ALWAYS_ALLOWED_BYTES = 1 << 26
MAX_EXPANDED_BYTES = 1 << 33
SMALL_FILE_BYTES = 1 << 20
NO_BREAK_SPACE = "\N{NO-BREAK SPACE}".encode()

ZIP_MAGIC = b"PK\x03\x04"
ZIP_ENDING = re.compile(r"\.zip(?=[/\\]|$)", re.IGNORECASE)


def is_stream(path: str | os.PathLike[str]) -> bool:
    """Tell whether this is standard input, a pipe or a device."""
    if path == STANDARD_STREAM:
        return True
    try:
        mode = os.stat(path).st_mode
    except (OSError, ValueError):
        return False
    return not stat.S_ISREG(mode) and not stat.S_ISDIR(mode)


def is_file(path: str | os.PathLike[str]) -> bool:
    with in_archive(path) as (archive, member):
        return member in archive.files if archive else os.path.isfile(path)


def is_folder(path: str | os.PathLike[str]) -> bool:
    """Tell whether a path is a folder. A zip counts as one."""
    with in_archive(path) as (archive, member):
        return member in archive.folders if archive else os.path.isdir(path)


def exists(path: str | os.PathLike[str]) -> bool:
    return os.path.exists(path) or is_file(path) or is_folder(path)


@contextlib.contextmanager
def in_archive(path: str | os.PathLike[str]) -> Iterator[tuple["Archive | None", str]]:
    """Give the zip that a path leads into, if any, and the rest of the path."""
    if (place := _split_at_zip(os.fspath(path))) is None:
        yield None, ""
        return
    from detmap.parsing.archives import Archive

    name, member = place
    with Run() as run:
        if (key := os.path.abspath(name)) not in run.archives:
            file = run.open_files.enter_context(_opened_outside_archives(name))
            run.archives[key] = Archive(file, name)
        yield run.archives[key], os.path.normpath(f"/{member}").replace("\\", "/").strip("/")


def _split_at_zip(path: str) -> tuple[str, str] | None:
    for ending in ZIP_ENDING.finditer(path):
        if os.path.isfile(path[: ending.end()]):
            return path[: ending.end()], path[ending.end() + 1 :]
    for name, content in streams_read().items():
        if content.startswith(ZIP_MAGIC):
            inner, outer = (os.path.join(os.path.abspath(each), "") for each in (path, name))
            if inner.startswith(outer):
                return name, inner.removeprefix(outer)
    return None


@contextlib.contextmanager
def opened(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    content = _read_member(os.fspath(path))
    with _opened_outside_archives(path) if content is None else io.BytesIO(content) as file:
        yield file


def _read_member(path: str, size: int | None = None) -> bytes | None:
    """Give the bytes of a file in a zip, or None if the path leads into no zip."""
    if (place := _split_at_zip(path)) is None or not place[1]:
        return None
    with in_archive(path) as (archive, member):
        if archive is None or member not in archive.files:
            raise InputError(f"cannot read {path}: the zip has no such file")
        if size is None:
            limit_expansion(*archive.sizes_with(member), archive.name, "a zip")
        content = archive.read(member, size)
    if content.startswith(GZIP_MAGIC):  # the two limits on expansion would multiply
        raise InputError(f"{path} is gzipped inside a zip. Unpack the zip first.")
    return content


@contextlib.contextmanager
def _opened_outside_archives(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    try:
        if is_stream(path):
            yield io.BytesIO(_stream_content(os.fspath(path)))
        else:
            with open(path, "rb") as file:
                note_input(path)
                yield file
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error


def _stream_content(name: str) -> bytes:
    streams = streams_read()
    if name == STANDARD_STREAM and name not in streams:
        streams[name] = sys.stdin.buffer.read()
    elif name not in streams:
        with open(name, "rb") as file:
            streams[name] = file.read()
    return streams[name]


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    if (content := _small_file(path)) is not None and not content.startswith(GZIP_MAGIC):
        note_input(path)
        return content
    with opened(path) as file:
        return read_stream(file, str(path))


def _small_file(path: str | os.PathLike[str]) -> bytes | None:
    """Read a small regular file with half the system calls of `open`. None for any other path.

    A folder may hold a million small files, and at each call a thread may have to wait its turn.
    """
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode) or status.st_size > SMALL_FILE_BYTES:
            return None
        descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
        try:
            content = os.read(descriptor, status.st_size + 1)
        finally:
            os.close(descriptor)
    except (OSError, ValueError):
        return None
    return content if len(content) == status.st_size else None


@contextlib.contextmanager
def gc_paused() -> Iterator[None]:
    """Pause the search for garbage cycles, which would walk millions of new objects many times."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def read_json(path: str) -> Any:
    import json

    content = read_bytes(path)
    try:
        return json.loads(content)
    except RecursionError:
        raise InputError(f"{path}: the JSON nests deeper than Python's recursion limit") from None
    except ValueError as error:
        if str(error).startswith("Extra data") and content.count(b"\n{") and content[:1] == b"{":
            raise InputError(f"{path} is JSON Lines, where one JSON value was expected") from None
        is_open = sum(map(content.count, b"[{")) > sum(map(content.count, b"]}"))
        remedy = (
            "Is it truncated?"
            if is_open or not content.strip()
            else "Write it with a JSON library."
        )
        raise InputError(f"{path} is not valid JSON ({error}). {remedy}") from error


def read_head(path: str, size: int) -> bytes:
    """Read the first bytes. Damage is left for the reader to report."""
    if (head := _read_member(path, size)) is None:
        with opened(path) as file:
            head = file.read(size)
    if not head.startswith(GZIP_MAGIC):
        return head
    try:
        return zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(head, size)
    except zlib.error:
        return b""


def read_stream(file: BinaryIO, name: str) -> bytes:
    content = file.read()
    return _expand(content, name) if content.startswith(GZIP_MAGIC) else content


def _expand(compressed: bytes, name: str) -> bytes:
    """Expand gzip data.

    The limit applies to the part read so far, so that a refusal comes early.
    """
    import gzip

    source, expanded = io.BytesIO(compressed), io.BytesIO()
    try:
        with gzip.GzipFile(fileobj=source) as stream:
            while block := stream.read(1 << 22):
                expanded.write(block)
                limit_expansion(source.tell(), expanded.tell(), name, "gzip")
    except (EOFError, OSError, zlib.error) as error:
        raise InputError(f"{name}: the gzip data is truncated or damaged ({error})") from error
    return expanded.getvalue()


def limit_expansion(compressed: int, expanded: int, name: str, kind: str) -> None:
    if expanded > min(max(MAX_EXPANSION * compressed, ALWAYS_ALLOWED_BYTES), MAX_EXPANDED_BYTES):
        raise InputError(
            f"{name} expands past the limit for {kind}, of {MAX_EXPANSION} times its size or "
            f"{MAX_EXPANDED_BYTES >> 30} GiB. If it is sound, save it without compression."
        )


def read_utf8(path: str) -> bytes:
    """Read a text file's bytes, checked, and without a byte order mark."""
    content = read_bytes(path).removeprefix(codecs.BOM_UTF8)
    if content.isascii() and b"\0" not in content:
        return content
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise InputError(
            f"{path} is UTF-16, which is what PowerShell's > writes. Save the file as UTF-8."
        )
    try:
        content.decode()
    except UnicodeDecodeError as error:
        fault = error.start
    else:
        fault = content.find(b"\0")
    if fault >= 0:
        line = len(content[: fault + 1].splitlines())
        raise InputError(f"{path}, line {line}: this is not UTF-8 text. Save the file as UTF-8.")
    return content.replace(NO_BREAK_SPACE, b" ")


def suffix(path: str) -> str:
    """Give the extension in lower case, looking past ".gz"."""
    name = path.lower().removesuffix(".gz")
    if name.endswith((".jpg.out", ".jpeg.out", ".png.out")):  # as SageMaker names its answers
        return ".json"
    return name[name.rfind(".") :] if "." in name else ""


def input_suffix(path: str) -> str:
    """Give a file's `suffix`. A pipe has none, so its content decides."""
    return suffix_by_content(read_head(path, 1 << 16)) if is_stream(path) else suffix(path)


def suffix_by_content(head: bytes) -> str:
    head = head.removeprefix(codecs.BOM_UTF8)
    return next((each for each, start in SUFFIX_BY_START.items() if re.search(start, head)), ".txt")


def as_path(source: Any, what: str) -> str:
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"{what} must be a path, got {type(source).__name__}")
    if not is_stream(source) and not exists(source):
        raise InputError(f"cannot read {source}: No such file or directory")
    return os.fspath(source)
