"""Compile the kernels while a wheel is built, so that its first run is at full speed."""

import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from packaging import tags

MACOS_TAGS = {
    "arm64": "macosx_11_0_arm64",
    "x86_64": "macosx_10_15_x86_64",
}  # see native/calling.py
OLDEST_GLIBC = 17  # the minor version of manylinux2014


def platform_tag(folder: Path) -> str:
    """The widest tag that is true of the code in the folder."""
    if sys.platform == "darwin":
        return MACOS_TAGS[platform.machine()]
    accepted = list(dict.fromkeys(tag.platform for tag in tags.sys_tags()))
    libraries = b"".join(path.read_bytes() for path in folder.glob("*.so"))
    glibc = max([OLDEST_GLIBC, *map(int, re.findall(rb"GLIBC_2\.(\d+)", libraries))])
    portable = [each for each in accepted if re.match(f"manylinux_2_{glibc}_|musllinux_", each)]
    return (portable or accepted)[0]


class CompileKernels(BuildHookInterface):
    def initialize(self, version: str, build_data: dict) -> None:
        self._folder = tempfile.mkdtemp()
        if version == "editable":  # the source will change, so the cache serves better
            return
        command = [sys.executable, "-m", "detmap.native.compiler", "--wheel", self._folder]
        environment = os.environ | {"DETMAP_BOUNDSCHECK": "0"}
        # A release sets this, so as never to ship a wheel without its machine code.
        is_required = os.environ.get("DETMAP_KERNELS") == "precompiled"
        if subprocess.run(command, cwd=self.root, env=environment, check=is_required).returncode:
            self.app.display_warning("The precompiler failed, so this wheel has no machine code.")
            return
        build_data["force_include"][self._folder] = "detmap/native/prebuilt"
        # The code suits one platform, but it calls nothing of Python's.
        build_data["tag"] = f"py3-none-{platform_tag(Path(self._folder))}"
        build_data["pure_python"] = False

    def finalize(self, version: str, build_data: dict, artifact_path: str) -> None:
        shutil.rmtree(self._folder)
