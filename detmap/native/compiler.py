"""The precompiler: `python -m detmap.native.compiler FOLDER [MODULE ...]`.

With no module named, it compiles every kernel in the package. Modules whose current code is in
the folder already are left as they are.
"""

import argparse
import functools
import importlib
import os
import subprocess
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from detmap.native.arguments import BOUNDS_CHECKED
from detmap.native.calling import (
    OBJECT_FILE,
    OLDEST_MACOS,
    SHARED_LIBRARY,
    Target,
    file_name,
    file_stem,
    this_target,
)
from detmap.native.threads import thread_count

MOST_PROCESSES = 4  # each holds its own Numba, of some 300 MB


def kernel_modules() -> list[str]:
    package = Path(__file__).parents[1]
    return [
        ".".join(path.relative_to(package.parent).with_suffix("").parts).removesuffix(".__init__")
        for path in sorted(package.rglob("*.py"))
        if b"\n@kernel" in path.read_bytes()
    ]


def compile_module(folder: Path, targets: list[Target], module: str) -> None:
    importlib.import_module(module)
    targets = [each for each in targets if not any(folder.glob(f"{file_stem(module, each)}-*"))]
    if not targets:
        return
    from detmap.native import codegen

    code = codegen.module_ir(module)
    for target in targets:
        optimized = codegen.optimize(code, target)
        files = {OBJECT_FILE: codegen.object_file(optimized, target, for_linker=False)}
        if target == this_target() and (linker := linker_command()):
            files[SHARED_LIBRARY] = link(linker, codegen.object_file(optimized, target, True))
        for suffix, content in files.items():
            if content:
                name = file_name(file_stem(module, target), content, suffix)
                (folder / name).write_bytes(content)


@functools.cache
def linker_command() -> list[str] | None:
    system, machine, _ = this_target()
    if system == "darwin":
        # Without Xcode's tools, `cc` is a stub that opens a dialog to offer them.
        if not succeeds(["xcode-select", "--print-path"]):
            return None
        return ["cc", "-arch", machine, f"-mmacosx-version-min={OLDEST_MACOS[machine]}"]
    return ["cc"] if system != "win32" and succeeds(["cc", "--version"]) else None


def link(linker: list[str], code: bytes) -> bytes:
    """Link a shared library. Gives no bytes if the linker fails, as without a C library's files."""
    with tempfile.TemporaryDirectory() as scratch:
        source, library = Path(scratch, "kernels.o"), Path(scratch, "kernels.so")
        source.write_bytes(code)
        is_linked = succeeds([*linker, "-shared", "-o", str(library), str(source), "-lm"])
        return library.read_bytes() if is_linked else b""


def succeeds(command: list[str]) -> bool:
    try:
        return subprocess.run(command, capture_output=True).returncode == 0
    except OSError:
        return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("modules", nargs="*")
    parser.add_argument("--wheel", action="store_true", help="for every processor of this platform")
    parser.add_argument("--target", help="for another platform instead, such as linux-aarch64")
    args = parser.parse_args()
    target = Target(*args.target.split("-", 2)) if args.target else this_target()
    targets = target.variants() if args.wheel else [target]

    # Numba reads its settings when it is imported, and the user's own must not apply.
    for setting in [name for name in os.environ if name.startswith("NUMBA_")]:
        del os.environ[setting]
    os.environ.update(NUMBA_CPU_NAME=this_target().cpu, NUMBA_CPU_FEATURES="")
    if BOUNDS_CHECKED:  # for tests, where `codegen.optimize` is enough and a quick start counts
        os.environ["NUMBA_OPT"] = "0"

    args.folder.mkdir(parents=True, exist_ok=True)
    compile_into_folder = functools.partial(compile_module, args.folder, targets)
    if len(modules := args.modules or kernel_modules()) == 1:
        compile_into_folder(*modules)
        return
    with ProcessPoolExecutor(min(thread_count(), MOST_PROCESSES)) as pool:
        list(pool.map(compile_into_folder, reversed(modules)))  # so the slow scanner starts early


if __name__ == "__main__":
    main()
