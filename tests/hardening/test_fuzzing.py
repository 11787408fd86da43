"""A short seeded run of each target in tests/fuzz. `make fuzz` makes it a long and random one."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from fuzz.seeds import INPUTS, WORDS
from support.install import REPOSITORY

from buildtools.extensions import LIMITED_API
from buildtools.toolchain import SANITIZER_FLAGS

CLANG = ["clang", "-D_GNU_SOURCE=1", *SANITIZER_FLAGS]
TARGETS = REPOSITORY / "tests/fuzz"
SECONDS = int(os.environ.get("PYSBX_FUZZ_SECONDS", "0"))

pytestmark = pytest.mark.timeout(300 + SECONDS)


@pytest.fixture
def fuzz(tmp_path):
    def fuzz(name, program, runs, **variables):
        corpus = tmp_path / "corpus"
        corpus.mkdir()
        for number, content in enumerate(INPUTS[name]):
            (corpus / str(number)).write_bytes(content)
        options = ["-max_len=1200", "-timeout=60", "-reload=0"]
        options += [f"-max_total_time={SECONDS}"] if SECONDS else ["-seed=1", f"-runs={runs}"]
        if name in WORDS:
            escaped = ("".join(f"\\x{byte:02x}" for byte in word.encode()) for word in WORDS[name])
            (tmp_path / "words").write_text("".join(f'"{word}"\n' for word in escaped))
            options.append("-dict=words")
        done = subprocess.run(
            [*program, *options, corpus],
            cwd=tmp_path,
            env={"HOME": str(tmp_path), "PYTHONHASHSEED": "0", "PATH": os.defpath, **variables},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        assert done.returncode == 0, f"{done.stdout[-6000:]}\nThe input is in {tmp_path}"
        # A target that had stopped reaching our code would find nothing new.
        first, last = map(int, re.findall(r"(?:INITED|DONE) .*?ft: (\d+)", done.stdout))
        assert last > first
        print(name, done.stdout.splitlines()[-1])

    return fuzz


@pytest.mark.parametrize("source", ["stage_two/records.c", "core/assembler.c"])
def test_a_parser_in_c(fuzz, tmp_path, source):
    name = Path(source).stem
    sources = [f"csrc/{source}", TARGETS / f"{name}.c"]
    command = [*CLANG, "-O1", "-fsanitize=fuzzer", "-Icsrc", *sources]
    subprocess.run([*command, "-o", tmp_path / name], cwd=REPOSITORY, check=True)
    fuzz(name, [tmp_path / name], runs=10_000)


PYTHON_RUNS = {"profiles": 3000, "proxy": 3000, "git_files": 3000}
PYTHON_RUNS |= {"foreign": 600, "sessions": 2000, "drafts": 60}


@pytest.mark.parametrize("name", PYTHON_RUNS)
def test_a_parser_in_python(fuzz, name):
    program = [sys.executable, TARGETS / f"{name}.py"]
    fuzz(name, program, runs=PYTHON_RUNS[name], PYTHONPATH=str(REPOSITORY))


def test_what_comes_back_from_a_copy_of_the_git_folder(fuzz):
    program = [sys.executable, TARGETS / "git_writes.py"]
    fuzz("git_writes", program, runs=600, PYTHONPATH=str(REPOSITORY))


def test_patterns_and_the_scanner(fuzz, tmp_path):
    package = shutil.copytree(REPOSITORY / "pysbx", tmp_path / "pysbx")
    scanner = package / "_native/_glob"
    subprocess.run([sys.executable, "-m", "cython", f"{scanner}.pyx"], check=True)
    command = [*CLANG, "-O0", "-fsanitize=fuzzer-no-link", f"-I{sysconfig.get_path('include')}"]
    command += [f"-DPy_LIMITED_API={LIMITED_API}", "-shared", "-fPIC", f"{scanner}.c"]
    subprocess.run([*command, "-o", f"{scanner}.abi3.so"], check=True)
    fuzz(
        "globs",
        [sys.executable, TARGETS / "globs.py"],
        runs=3000,
        PYTHONPATH=str(tmp_path),
        LD_PRELOAD=f"{sysconfig.get_path('platlib')}/asan_with_fuzzer.so",
        ASAN_OPTIONS="detect_leaks=0:malloc_context_size=0",
        PYTHONMALLOC="malloc",
    )
