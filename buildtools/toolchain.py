"""The C compiler and its flags, as the environment adjusts them."""

import logging
import os
import shlex
import subprocess
import sysconfig
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from setuptools.errors import CompileError, LinkError

log = logging.getLogger(__name__)

COMMON_CFLAGS = (
    "-O2",
    "-D_GNU_SOURCE=1",
    "-ffunction-sections",
    "-fdata-sections",
    "-fstack-protector-strong",
    "-fstack-clash-protection",
    "-U_FORTIFY_SOURCE",
)
COMMON_LDFLAGS = ("-Wl,--gc-sections,-z,relro,-z,now,-z,noexecstack",)
OWN_CODE_CFLAGS = ("-std=c11", "-Icsrc")
STATIC_FLAGS = ("-fPIE", "-static-pie")
DYNAMIC_FLAGS = ("-fPIE", "-pie")
SANITIZER_FLAGS = (
    "-g",
    "-fsanitize=address,undefined",
    "-fno-sanitize-recover=all",
    "-fno-omit-frame-pointer",
)

NO_STATIC_LIBC = (
    "the C toolchain cannot link a static executable, and pysbx needs that for stage two. "
    "Install the static C library: libc6-dev on Debian and Ubuntu, glibc-static on Fedora and RHEL."
)


@dataclass(frozen=True)
class Toolchain:
    compiler: tuple[str, ...]
    static_compiler: tuple[str, ...]
    stripper: tuple[str, ...]
    extra_cflags: tuple[str, ...]
    extra_ldflags: tuple[str, ...]
    sanitize: bool

    @classmethod
    def from_environment(cls) -> "Toolchain":
        compiler = _words("CC", default=sysconfig.get_config_var("CC"))
        return cls(
            compiler=compiler,
            static_compiler=_words("PYSBX_STATIC_CC") or compiler,
            stripper=_words("STRIP", default="strip"),
            extra_cflags=_words("CPPFLAGS") + _words("CFLAGS"),
            extra_ldflags=_words("LDFLAGS"),
            sanitize=os.environ.get("PYSBX_SANITIZE") == "1",
        )

    @property
    def cflags(self) -> list[str]:
        # Fortified libc calls bypass the sanitizers' checks.
        checks = SANITIZER_FLAGS if self.sanitize else ("-D_FORTIFY_SOURCE=2",)
        return [*COMMON_CFLAGS, *checks, *self.extra_cflags]

    @property
    def ldflags(self) -> list[str]:
        return [*COMMON_LDFLAGS, *(SANITIZER_FLAGS if self.sanitize else ()), *self.extra_ldflags]

    def build_executable(
        self, target: Path, sources: Sequence[Path], flags: Sequence[str], *, static: bool = True
    ) -> None:
        """Under the sanitizers, whose run-time is dynamic, it is neither static nor stripped."""
        command = [*flags, *self.cflags, *map(str, sources), *self.ldflags]
        if static and not self.sanitize:
            self._require_static_libc(target.with_suffix(".probe"))
            command = [*self.static_compiler, *command, *STATIC_FLAGS]
        else:
            command = [*self.compiler, *command, *DYNAMIC_FLAGS]
        # Only a finished file gets the target's name, and with it the look of being up to date.
        unfinished = target.with_suffix(".unfinished")
        _run([*command, "-o", str(unfinished)])
        if not self.sanitize:
            self._strip_until_stable(unfinished)
        unfinished.replace(target)

    def _require_static_libc(self, probe: Path) -> None:
        command = [
            *self.static_compiler,
            "-xc",
            "-",
            *STATIC_FLAGS,
            *self.ldflags,
            "-o",
            str(probe),
        ]
        done = subprocess.run(command, input="int main(void) {}", capture_output=True, text=True)
        probe.unlink(missing_ok=True)
        if done.returncode != 0:
            raise LinkError(f"{NO_STATIC_LIBC}\n{done.stderr}")

    def _strip_until_stable(self, executable: Path) -> None:
        """A packager's later `strip` then changes nothing, and a recorded digest still holds."""
        previous = b""
        while (current := executable.read_bytes()) != previous:
            previous = current
            _run([*self.stripper, "--strip-all", str(executable)])


def _words(variable: str, default: str = "") -> tuple[str, ...]:
    return tuple(shlex.split(os.environ.get(variable, default)))


def _run(command: list[str]) -> None:
    log.info("%s", shlex.join(command))
    if status := subprocess.run(command).returncode:
        raise CompileError(f"{command[0]} failed with exit status {status}")
