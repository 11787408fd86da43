"""Each contender under one policy: read all, write the workspace and /tmp, no network."""

import errno
import importlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

import pysbx
from benchmarks.enforcement import Launcher
from pysbx._native.calls import spawn
from pysbx.api.keywords import PolicyKeywords
from pysbx.launch.attempts import preview
from pysbx.plan.bwrap_arguments import namespace_arguments
from pysbx.plan.files.protections import PROTECTED_NAMES
from pysbx.policy.load import load_profile

# The measuring environment holds the peers too: see benchmarks.install.
PREFIX = Path(sys.prefix)


def _program(workspace: Path, *words: str | Path, env: dict[str, str] | None = None) -> Launcher:
    return lambda command: subprocess.run([*words, *command], cwd=workspace, env=env).returncode


def cold(workspace: Path, profile: str = "workspace", **policy: Unpack[PolicyKeywords]) -> Launcher:
    box = pysbx.Sandbox(profile, workspace=workspace, **policy)
    return lambda command: box.run(command).returncode


def first_run(workspace: Path, profile: str = "workspace") -> Launcher:
    """A new Sandbox each time, which has no earlier launch to take a head start from."""
    return lambda command: pysbx.run(command, profile, workspace=workspace).returncode


def warm(workspace: Path, profile: str = "workspace", **policy: Unpack[PolicyKeywords]) -> Launcher:
    """The sandbox ends with this process."""
    live = pysbx.Sandbox(profile, workspace=workspace, **policy).start()
    return lambda command: live.run(command).returncode


def command_line(workspace: Path, options: Sequence[str] = ()) -> Launcher:
    return _program(workspace, PREFIX / "bin/pysbx", "run", *options, "--")


def bare_bwrap(workspace: Path, protected: Sequence[str] = PROTECTED_NAMES) -> Launcher:
    """The bwrap that pysbx uses, with the same namespaces and the same view, and nothing else."""
    # It needs real folders where pysbx makes placeholders. They go in a workspace of its own,
    # or pysbx would be spared that work.
    twin = Path(tempfile.mkdtemp(prefix="bare-", dir=workspace.parent))
    bwrap = preview(load_profile("workspace", twin)).bwrap
    assert bwrap
    options = namespace_arguments(own_network=True, capabilities=())
    options += ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--bind", "/tmp", "/tmp"]
    options += ["--bind", str(twin), str(twin), "--chdir", str(twin)]
    for name in protected:
        (twin / name).mkdir()
        options += ["--ro-bind", str(twin / name), str(twin / name)]

    def launch(command: list[str]) -> int:
        pid = spawn(bwrap.path, ["bwrap", *options, "--", *command], [0, 1, 2])
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

    return launch


def codex_launcher(workspace: Path, deny: Sequence[str] = ()) -> Launcher:
    grants = {"root": "read", "project_roots": "write", "slash_tmp": "write"}
    entries: list[object] = [
        {"path": {"type": "special", "value": {"kind": kind}}, "access": access}
        for kind, access in grants.items()
    ]
    entries += [{"path": {"type": "glob_pattern", "pattern": p}, "access": "deny"} for p in deny]
    files = {"type": "restricted", "entries": entries}
    profile = json.dumps({"type": "managed", "network": "restricted", "file_system": files})
    options = ("--sandbox-policy-cwd", str(workspace), "--permission-profile", profile)
    return _program(workspace, PREFIX / "codex/bin/codex-linux-sandbox", *options, "--")


def codex_sandbox(workspace: Path) -> Launcher:
    return _program(workspace, PREFIX / "codex/bin/codex", "sandbox", "-P", ":workspace", "--")


def sandbox_runtime(workspace: Path, allow_domains: Sequence[str]) -> Launcher:
    files = {"denyRead": [], "allowWrite": [str(workspace), "/tmp"], "denyWrite": []}
    network = {"allowedDomains": allow_domains, "deniedDomains": []}
    settings = workspace.with_name("srt.json")
    settings.write_text(json.dumps({"filesystem": files, "network": network}))
    # It alone brings no bwrap, so it alone sees Debian's.
    path = f"{PREFIX}/debian-bwrap:{os.environ['PATH']}"
    for needed in ("node", "bwrap", "rg", "socat"):
        if not shutil.which(needed, path=path):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), needed)
    program = PREFIX / "node_modules/.bin/srt"
    env = {**os.environ, "PATH": path}
    return _program(workspace, program, "--settings", settings, "--", env=env)


def sandlock(workspace: Path) -> Launcher:
    box = importlib.import_module("sandlock").Sandbox(
        fs_readable=["/"], fs_writable=[str(workspace), "/tmp"], cwd=str(workspace)
    )
    return lambda command: int(box.run(command).exit_code)


def nono(workspace: Path) -> Launcher:
    module = importlib.import_module("nono_py")
    grants = module.CapabilitySet()
    grants.allow_path("/", module.AccessMode.READ)
    for folder in (str(workspace), "/tmp"):
        grants.allow_path(folder, module.AccessMode.READ_WRITE)
    grants.block_network()
    return lambda command: int(
        module.sandboxed_exec(grants, command, cwd=str(workspace), inherit_env=True).exit_code
    )
