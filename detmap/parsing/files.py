"""Read a user's file, compressed or not."""

import codecs
import contextlib
import contextvars
import io
import os
import sys
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

from detmap.utils.exceptions import InputError
from detmap.utils.output import STANDARD_STREAM

GZIP_MAGIC = b"\x1f\x8b"
MAX_EXPANSION = 200  # annotations shrink about 5 to 40 times
ALWAYS_ALLOWED_BYTES = 1 << 26
MAX_EXPANDED_BYTES = 1 << 33
NO_BREAK_SPACE = "\N{NO-BREAK SPACE}".encode()

_streams: contextvars.ContextVar[dict[str, bytes] | None] = contextvars.ContextVar(
    "streams", default=None
)


@contextlib.contextmanager
def remember_streams() -> Iterator[None]:
    """Inside, a pipe may be opened again and again, since its bytes are kept."""
    outer = _streams.get()
    token = _streams.set({} if outer is None else outer)
    try:
        yield
    finally:
        _streams.reset(token)


def is_stream(path: str | os.PathLike[str]) -> bool:
    """Whether this is standard input, a pipe or a device."""
    if path == STANDARD_STREAM:
        return True
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


@contextlib.contextmanager
def opened(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    try:
        if is_stream(path):
            streams, name = _streams.get(), os.fspath(path)
            streams = {} if streams is None else streams
            if name not in streams:
                is_stdin = name == STANDARD_STREAM
                with (
                    contextlib.nullcontext(sys.stdin.buffer)
                    if is_stdin
                    else open(name, "rb") as file
                ):
                    streams[name] = file.read()
            yield io.BytesIO(streams[name])
        else:
            with open(path, "rb") as file:
                yield file
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from error


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    with opened(path) as file:
        return read_stream(file, str(path))


def read_json(path: str) -> Any:
    import json

    content = read_bytes(path)
    try:
        return json.loads(content)
    except RecursionError:
        raise InputError(f"{path}: the JSON nests deeper than Python's recursion limit") from None
    except ValueError as error:
        is_open = sum(map(content.count, b"[{")) > sum(map(content.count, b"]}"))
        remedy = (
            "Is it truncated?"
            if is_open or not content.strip()
            else "Write it with a JSON library."
        )
        raise InputError(f"{path} is not valid JSON ({error}). {remedy}") from error


def read_head(path: str, size: int) -> bytes:
    """The first bytes. Damage is left for the reader to report."""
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
    """The limit applies to the part read so far, so that a refusal comes early."""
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
    """A text file's bytes, checked, and without a byte order mark."""
    content = read_bytes(path).removeprefix(codecs.BOM_UTF8)
    if content.isascii() and b"\0" not in content:
        return content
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
    """The extension in lower case, looking past ".gz"."""
    name = path.lower().removesuffix(".gz")
    return name[name.rfind(".") :] if "." in name else ""


def as_path(source: Any, what: str) -> str:
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"{what} must be a path, got {type(source).__name__}")
    if not os.path.exists(source) and not is_stream(source):
        raise InputError(f"cannot read {source}: No such file or directory")
    return os.fspath(source)


def is_file(path: str | os.PathLike[str]) -> bool:
    return os.path.isfile(path)


def is_folder(path: str | os.PathLike[str]) -> bool:
    return os.path.isdir(path)


def exists(path: str | os.PathLike[str]) -> bool:
    return os.path.exists(path)
