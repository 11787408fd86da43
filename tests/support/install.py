"""A copy of pysbx that any user can run, wherever the checkout lies."""

import compileall
import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
PROGRAMS = REPOSITORY / ".venv/bin"
OLD_BWRAP = REPOSITORY / ".tools/old-bwrap/usr/bin/bwrap"

_MODULES = (
    *("pysbx", "_cffi_backend", "h11", "idna", "rich", "markdown_it", "mdurl", "pygments"),
    *("cryptography", "dnslib", "wsproto", "json5", "tomli_w"),
    *("pytest", "_pytest", "pluggy", "iniconfig", "packaging", "py"),
)


class Install:
    """A virtual environment, on the interpreter that the tests' own is built on."""

    def __init__(self, folder):
        self.folder = folder
        self.python = folder / "bin/python"
        self.pysbx = folder / "bin/pysbx"
        self.launcher = folder / "bin/pysbx-linux-sandbox"
        version = f"python{sys.version_info.major}.{sys.version_info.minor}"
        self.site_packages = folder / "lib" / version / "site-packages"
        self.package = self.site_packages / "pysbx"
        self.bwrap = self.package / "_native/bwrap"

    def create(self):
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", self.folder], check=True)
        for name in _MODULES:
            origin = Path(importlib.util.find_spec(name).origin)
            if origin.name == "__init__.py":
                shutil.copytree(origin.parent, self.site_packages / name)
            else:
                shutil.copy2(origin, self.site_packages)
        compileall.compile_dir(self.package, quiet=1)
        for program in (self.pysbx, self.launcher):
            shutil.copy(PROGRAMS / program.name, program)
        shutil.copy(self.package / "_bootstrap.py", self.folder / "bin/pysbx-python")
        os.chmod(self.folder, 0o755)
        return self

    def without_bwrap(self, folder):
        """A folder of PATH, or if the host's bwrap is in it, one with links to all the rest."""
        if not (folder / "bwrap").exists() or "pysbx-test-" in str(folder):
            return folder
        copy = self.folder / "without-bwrap" / str(folder.resolve()).replace("/", "-")
        if not copy.exists():
            copy.mkdir(parents=True)
            for name in set(os.listdir(folder)) - {"bwrap"}:
                (copy / name).symlink_to(folder / name)
        return copy
