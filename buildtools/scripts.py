"""Builds what is installed into bin/: the two executables, and the script that starts Python."""

import os
import runpy
import shutil
from pathlib import Path

from setuptools import Command

from buildtools.toolchain import OWN_CODE_CFLAGS, Toolchain

BOOTSTRAP = Path("pysbx/_bootstrap.py")


class BuildScripts(Command):
    build_dir: str | None
    editable_mode = False  # setuptools sets it

    def initialize_options(self) -> None:
        self.build_dir = self.executable = self.force = None

    def finalize_options(self) -> None:
        self.set_undefined_options("build", ("build_scripts", "build_dir"))

    def get_source_files(self) -> list[str]:
        return [str(BOOTSTRAP)]

    def run(self) -> None:
        assert self.build_dir
        folder = Path(self.build_dir)
        folder.mkdir(parents=True, exist_ok=True)
        build_client(folder / "pysbx", Toolchain.from_environment())
        shutil.copy(folder / "pysbx", folder / "pysbx-linux-sandbox")
        checkout = os.getcwd() if self.editable_mode else ""
        source = BOOTSTRAP.read_text().replace('CHECKOUT = ""', f"CHECKOUT = {checkout!a}")
        # An installer replaces this first line by the path of its Python.
        (folder / "pysbx-python").write_text(f"#!python\n{source}")
        (folder / "pysbx-python").chmod(0o755)


def build_client(target: Path, toolchain: Toolchain) -> None:
    version = runpy.run_path("pysbx/_version.py")["__version__"]
    sources = sorted(Path("csrc/client").glob("*.c"))
    sources += (Path("csrc/core/descriptors.c"), Path("csrc/core/peers.c"))
    flags = [*OWN_CODE_CFLAGS, f'-DPYSBX_VERSION="{version}"']
    toolchain.build_executable(target, sources, flags, static=False)
