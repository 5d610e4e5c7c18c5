"""Load compiled code into this process.

An object file loads anywhere, through llvmlite. A shared library needs a linker to make it, but
loads without the cost of starting LLVM.
"""

import ctypes
import functools
import os
import sys
from pathlib import Path
from typing import Any

from detmap.native.fingerprint import checksum

SHARED_LIBRARY, OBJECT_FILE = ".so", ".o"
# The C functions whose last bit depends on the library that supplies them.
ROUNDING_FUNCTIONS = ("strtod", "exp", "log", "pow", "sin", "cos", "tan", "atan2")


def file_name(stem: str, content: bytes, suffix: str) -> str:
    return f"{stem}-{checksum(content)}{suffix}"


def open_code(folder: Path, stem: str) -> Any:
    """An object whose attributes are kernels, from an undamaged file with this stem, or None."""
    try:
        names = [name for name in os.listdir(folder) if name.startswith(stem)]
    except OSError:
        return None
    for name in sorted(names, key=lambda name: not name.endswith(SHARED_LIBRARY)):
        path = folder / name
        try:
            code = path.read_bytes()
            if path.stem.endswith(checksum(code)):
                is_linked = path.suffix == SHARED_LIBRARY
                return ctypes.CDLL(str(path.absolute())) if is_linked else _ObjectFile(code)
        except OSError:
            continue  # such as a library on a file system that forbids execution
    return None


@functools.cache
def use_pythons_c_library() -> None:
    """On Windows, LLVM would find the old msvcrt first, whose `strtod` may misround."""
    if sys.platform == "win32":
        from llvmlite.binding import add_symbol

        library = ctypes.CDLL("ucrtbase")
        for name in ROUNDING_FUNCTIONS:
            add_symbol(name, ctypes.cast(library[name], ctypes.c_void_p).value)


class _ObjectFile:
    def __init__(self, code: bytes) -> None:
        import llvmlite.binding as llvm

        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        use_pythons_c_library()
        machine = llvm.Target.from_default_triple().create_target_machine()
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()

    def __getattr__(self, name: str) -> Any:
        signature = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 3)
        setattr(self, name, signature(self._engine.get_function_address(name)))
        return getattr(self, name)
