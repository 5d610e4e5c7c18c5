"""A zip file as a folder. Nothing is unpacked to disk."""

import contextlib
import io
import zipfile
import zlib
from typing import BinaryIO

from detmap.utils import InputError

ENCRYPTED, UTF8_NAME = 0x1, 0x800  # bits of a member's flags
DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError, OSError)


class Archive:
    def __init__(self, file: BinaryIO, name: str) -> None:
        self.name, self.size = name, file.seek(0, io.SEEK_END)
        try:
            self._zip = zipfile.ZipFile(file)
        except DAMAGE as error:
            raise InputError(f"{name}: the zip is truncated or damaged ({error})") from error
        self.files: dict[str, zipfile.ZipInfo] = {}
        self.folders = {""}
        for member in self._zip.infolist():
            path = _path_of(member)
            if not member.filename.endswith(("/", "\\")):
                if self.files.setdefault(path, member) is not member:
                    raise InputError(f"{name} holds {path} twice. Zip the folder again.")
                path = path.rpartition("/")[0]
            while path not in self.folders:
                self.folders.add(path)
                path = path.rpartition("/")[0]
        self._counted: set[str] = set()
        self._packed = self._expanded = 0

    def sizes_with(self, path: str) -> tuple[int, int]:
        """Give the packed and the expanded size of the members read so far and this one.

        Members that hardly shrink, such as pictures, add only what they grow by.
        """
        if path not in self._counted:
            self._counted.add(path)
            member = self.files[path]
            self._packed += member.compress_size
            self._expanded += member.file_size
        packed = min(self._packed, self.size)  # members may overlap
        return packed, self._expanded - packed

    def read(self, path: str, size: int | None = None) -> bytes:
        """Read a member, and no more than its stated size, whatever its data would expand to."""
        member = self.files[path]
        if member.flag_bits & ENCRYPTED:
            raise InputError(f"{self.name} has a password. Unpack it first.")
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise InputError(f"{self.name} is not compressed with deflate. Unpack it first.")
        try:
            with self._zip.open(member) as file:
                return file.read(member.file_size if size is None else size)
        except DAMAGE as error:
            raise InputError(f"{self.name}: {path} is truncated or damaged ({error})") from error


def _path_of(member: zipfile.ZipInfo) -> str:
    name = member.filename
    if not member.flag_bits & UTF8_NAME:  # macOS writes UTF-8 without saying so
        with contextlib.suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return "/".join(part for part in name.replace("\\", "/").split("/") if part not in ("", "."))
