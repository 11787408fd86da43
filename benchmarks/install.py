"""Fetch the peers into .tools, and lay out an environment that any user can measure in."""

import compileall
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
from collections.abc import Iterator
from pathlib import Path
from typing import IO

REPOSITORY = Path(__file__).resolve().parents[1]
TOOLS = REPOSITORY / ".tools"
VERSIONS = {
    "@openai/codex": "0.177.3",
    "@anthropic-ai/sandbox-runtime": "0.0.78",
    "sandlock": "0.9.0",
    "nono-py": "0.16.0",
    "simplejson": "3.20.1",
}
SYSTEM_BWRAP = "system-bwrap"  # a folder of the measuring environment, which leads PATH

_CODEX = TOOLS / "npm"
_SANDBOX_RUNTIME = TOOLS / "bench/npm"
_DEBIAN_BWRAP = TOOLS / "old-bwrap"
_LIBRARIES = TOOLS / "bench" / sys.implementation.cache_tag
_JOB = TOOLS / f"bench/simplejson-{VERSIONS['simplejson']}.tar.gz"

_Command = list[str | Path]
_PIP: _Command = [sys.executable, "-m", "pip", "--quiet"]


def _downloads() -> Iterator[tuple[str, Path | None, _Command]]:
    """A name, the path that shows it to be there already, and the command that fetches it."""
    debian = ["ripgrep:rg", "socat:socat", "curl:curl", "nodejs:node", "npm:npm"]
    yield "Debian's packages", None, ["bash", ".ci/install-packages", *debian]
    yield "bubblewrap", _DEBIAN_BWRAP / "usr", ["bash", ".ci/fetch-old-bwrap", _DEBIAN_BWRAP]

    npm = ["npm", "install", "--no-audit", "--no-fund", "--prefix"]
    for name, to in ("@openai/codex", _CODEX), ("@anthropic-ai/sandbox-runtime", _SANDBOX_RUNTIME):
        yield name, to / "node_modules" / name, [*npm, to, f"{name}@{VERSIONS[name]}"]

    for requirement in _requirements():
        folder = _LIBRARIES / requirement
        yield requirement, folder, [*_PIP, "install", "--target", folder, requirement]
    source = ["--no-deps", "--no-binary", "simplejson", f"simplejson=={VERSIONS['simplejson']}"]
    yield "simplejson", _JOB, [*_PIP, "download", "--dest", _JOB.parent, *source]


def _requirements() -> list[str]:
    settings = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())
    peers = [f"{name}=={VERSIONS[name]}" for name in ("sandlock", "nono-py")]
    return [*peers, *settings["project"]["dependencies"]]


def fetch(log: IO[bytes]) -> list[str]:
    """Return the names of what could not be fetched."""
    failed = []
    for name, proof, command in _downloads():
        if proof and proof.exists():
            continue
        # Through a shell, so that a missing npm is one more failure in the log.
        line = shlex.join(map(str, command))
        if subprocess.run(line, shell=True, cwd=REPOSITORY, stdout=log, stderr=log).returncode:
            failed.append(name)
    return failed


def build_wheel(folder: Path, log: IO[bytes]) -> Path:
    options: _Command = ["--no-deps", "--no-build-isolation", "--wheel-dir", folder]
    subprocess.run([*_PIP, "wheel", *options, REPOSITORY], stdout=log, stderr=log, check=True)
    [wheel] = folder.glob("*.whl")
    return wheel


def lay_out(prefix: Path, wheel: Path, bwrap: Path | None, log: IO[bytes]) -> None:
    """Make an environment with the wheel installed by pip, and whichever peers were fetched."""
    venv.create(prefix, symlinks=True)
    command = [*_PIP, "--python", prefix / "bin/python", "install", "--no-deps", wheel]
    subprocess.run(command, stdout=log, stderr=log, check=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(prefix)}))
    copies = [
        *((_LIBRARIES / requirement, packages) for requirement in _requirements()),
        (REPOSITORY / "benchmarks", packages / "benchmarks"),
        (_SANDBOX_RUNTIME / "node_modules", prefix / "node_modules"),
        (_DEBIAN_BWRAP / "usr/bin", prefix / "debian-bwrap"),
        *((codex, prefix / "codex") for codex in _CODEX.glob("node_modules/@openai/*/vendor/*")),
    ]
    for source, target in copies:
        if source.exists():
            # pip makes no hard links, and with them pysbx would load its proxy early.
            copy = shutil.copy2 if target == packages else _link
            shutil.copytree(source, target, symlinks=True, dirs_exist_ok=True, copy_function=copy)
    if bwrap:
        (prefix / SYSTEM_BWRAP).mkdir()
        shutil.copy(bwrap, prefix / SYSTEM_BWRAP / "bwrap")
    compileall.compile_dir(packages, quiet=2)
    if (prefix / "codex").exists():
        (prefix / "codex/bin/codex-linux-sandbox").symlink_to("codex")
    if _JOB.exists():
        (prefix / "job").mkdir()
        subprocess.run(["tar", "-xf", _JOB, "--strip-components=1"], cwd=prefix / "job", check=True)
    subprocess.run(["chmod", "-R", "a+rX", prefix], check=True)


def _link(source: str, target: str) -> None:
    """Copy a file, as a hard link if the file systems allow it. The peers are half a gigabyte."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)
