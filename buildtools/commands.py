"""The setuptools commands that run the build steps."""

import filecmp
import shutil
from pathlib import Path

from setuptools import Extension
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py
from setuptools.command.sdist import sdist

from buildtools import executables
from buildtools.bubblewrap_source import obtain_tarball
from buildtools.extensions import ready_to_compile
from buildtools.toolchain import Toolchain
from buildtools.upstream import read_upstream

NATIVE_PACKAGE = Path("pysbx/_native")


class BuildNative(build_ext):
    """Builds the executables as well as the extension modules, skipping what is up to date."""

    def run(self) -> None:
        self.toolchain = Toolchain.from_environment()
        settings = repr((self.toolchain, self.toolchain.cflags, self.toolchain.ldflags))
        # Timestamps cannot show that the flags changed, so the last ones are recorded.
        record = Path(self.build_temp, "toolchain.txt")
        if not record.exists() or record.read_text() != settings:
            record.unlink(missing_ok=True)
            self.force = True

        built = Path(self.build_lib, NATIVE_PACKAGE)
        built.mkdir(parents=True, exist_ok=True)
        record.parent.mkdir(parents=True, exist_ok=True)
        executables.build_bundle(built, self.toolchain, force=bool(self.force))
        executables.build_git_front(built, self.toolchain, force=bool(self.force))
        executables.build_stage_two(built, self.toolchain, force=bool(self.force))
        super().run()
        record.write_text(settings)

        if self.inplace:
            for name in executables.ALL_FILES:
                _mirror(built / name, NATIVE_PACKAGE / name)

    def build_extension(self, ext: Extension) -> None:
        super().build_extension(ready_to_compile(ext, Path(self.build_temp), self.toolchain))


class FreshModules(build_py):
    """Keeps the modules of an earlier build, which may since have been deleted, out of a wheel."""

    def run(self) -> None:
        for module in Path(self.build_lib).glob("pysbx/**/*.py"):
            module.unlink()
        super().run()


class SdistWithBubblewrap(sdist):
    """Puts bubblewrap's tarball in vendor/ first, so that the sdist builds offline."""

    def run(self) -> None:
        obtain_tarball(read_upstream())
        super().run()


def _mirror(source: Path, target: Path) -> None:
    """Makes `target` the same as `source`, absence included."""
    if source.exists() and target.exists() and filecmp.cmp(source, target, shallow=False):
        return
    # Unlinked first, because an executable that is running cannot be overwritten.
    target.unlink(missing_ok=True)
    if source.exists():
        shutil.copy(source, target)
