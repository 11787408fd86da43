"""How the executables are compiled, and when."""

import ctypes
import os
import re
import subprocess
from pathlib import Path

import pytest
from setuptools.errors import CompileError, LinkError

from buildtools.executables import build_stage_two
from buildtools.toolchain import Toolchain

STAGE_TWO = Path("out/stage-two")
MAIN = Path("csrc/stage_two/main.c")
HEADER = Path("csrc/core/status.h")


@pytest.fixture
def build(tmp_path, monkeypatch):
    """Builds a two-file stand-in for stage two, under the given environment variables."""
    monkeypatch.chdir(tmp_path)
    for name in ("CC", "CFLAGS", "LDFLAGS", "PYSBX_SANITIZE"):
        monkeypatch.delenv(name, raising=False)
    for path in (STAGE_TWO, MAIN, HEADER):
        path.parent.mkdir(parents=True)
    HEADER.write_text("#ifndef STATUS\n#define STATUS 3\n#endif\n")
    MAIN.write_text('#include "core/status.h"\nint main(void) { return STATUS; }\n')

    def build(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        build_stage_two(STAGE_TWO.parent, Toolchain.from_environment(), force=False)
        return subprocess.run([STAGE_TWO], capture_output=True, text=True)

    return build


def describe(executable):
    return subprocess.check_output(["readelf", "--all", "--wide", executable], text=True)


def test_an_executable_is_static_stripped_and_position_independent(build):
    assert build().returncode == 3
    description = describe(STAGE_TWO)
    assert "INTERP" not in description
    assert ".symtab" not in description
    assert re.search(r"Type: +DYN", description)


def test_only_a_changed_input_causes_a_rebuild(build):
    build()
    built_at = STAGE_TWO.stat().st_mtime_ns
    build()
    assert STAGE_TWO.stat().st_mtime_ns == built_at

    HEADER.write_text("#define STATUS 4\n")
    os.utime(HEADER, ns=(built_at + 10**9, built_at + 10**9))
    assert build().returncode == 4


def test_extra_flags_reach_the_compiler_and_the_linker(build):
    assert build(CFLAGS="-DSTATUS=5", LDFLAGS="-Wl,--build-id=0xfeedc0de").returncode == 5
    assert "feedc0de" in describe(STAGE_TWO)


@pytest.mark.parametrize(
    ("body", "report"),
    [
        ("char *volatile p = __builtin_malloc(1); __builtin_free(p); return *p;", "use-after-free"),
        ("volatile int n = __INT_MAX__; return n + 1;", "signed integer overflow"),
    ],
)
def test_a_sanitized_build_stops_at_an_error_and_keeps_its_symbols(build, body, report):
    MAIN.write_text(f"int main(void) {{ {body} }}\n")
    done = build(PYSBX_SANITIZE="1")
    assert done.returncode == 1
    assert report in done.stderr
    assert ".symtab" in describe(STAGE_TWO)


def test_a_missing_static_libc_names_the_package(build, tmp_path):
    compiler = tmp_path / "dynamic-only-cc"
    compiler.write_text(
        '#!/bin/sh\ncase "$*" in *-static*) echo "cannot find -lc" >&2; exit 1;; esac\ncc "$@"\n'
    )
    compiler.chmod(0o755)
    with pytest.raises(LinkError, match=r"(?s)glibc-static.*cannot find -lc"):
        build(CC=str(compiler))


def test_a_compile_error_leaves_no_executable(build):
    MAIN.write_text("not C")
    with pytest.raises(CompileError):
        build()
    assert not STAGE_TWO.exists()


def test_the_libcap_stand_in_agrees_with_the_kernels_header(checkout, tmp_path):
    glue = checkout / "csrc/bwrap"
    library = tmp_path / "capability.so"
    command = ["cc", "-shared", "-fPIC", f"-I{glue}", glue / "capability.c", "-o", library]
    subprocess.run(command, check=True)

    def look_up(name):
        value = ctypes.c_int()
        failed = ctypes.CDLL(library).cap_from_name(name.encode(), ctypes.byref(value))
        return None if failed else value.value

    header = Path("/usr/include/linux/capability.h").read_text()
    numbers = dict(re.findall(r"(?m)^#define (CAP_\w+)\s+(\d+)$", header))
    assert "CAP_SYS_ADMIN" in numbers
    for name, number in numbers.items():
        assert look_up(name) == look_up(name.lower()) == int(number)
    for name in ("", "CAP_", "SYS_ADMIN", "CAP_SYS_ADMINS"):
        assert look_up(name) is None
