"""The contenders in the measures of deny patterns."""

import os
import resource
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks import launchers
from benchmarks.enforcement import Probe
from benchmarks.rounds import Contender, ContenderError, Sampler, timed
from benchmarks.scene import Scene
from pysbx.plan.files.scan import find_matches
from pysbx.policy.model import Glob

_ONE_PATTERN = ["**/*.key"]
_TEN_PATTERNS = [
    *_ONE_PATTERN,
    *("**/.env", "**/.env.*", "**/*.pem", "**/*.p12", "**/id_rsa*", "**/.netrc"),
    *("**/credentials.json", "**/*.{jks,kdbx}", "**/secrets/*.yaml"),
]
_SUFFIXES = ("py", "js", "json", "c", "md")
_FILES_PER_FOLDER = 50
_SECRETS = [
    Probe("read a file that no pattern matches", "grep -q . plain", allowed=True),
    Probe("read a denied file", "cat */*.key 2>&- | grep -q secret"),
]


def masks(scene: Scene) -> dict[str, Contender]:
    # Codex holds a descriptor for each match.
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    workspaces = {count: _with_secrets(scene, count) for count in (819, 1500, 8192)}
    ours = partial(launchers.cold, deny=_ONE_PATTERN)
    codex = partial(launchers.codex_launcher, deny=_ONE_PATTERN)
    contenders = {
        f"pysbx with {count:,}": scene.checked(ours, probes=_SECRETS, workspace=workspace)
        for count, workspace in workspaces.items()
    }
    theirs = scene.checked(codex, probes=_SECRETS, workspace=workspaces[1500])
    return {**contenders, "Codex's launcher with 1,500": theirs}


def warm_masks(scene: Scene) -> dict[str, Contender]:
    denying = partial(launchers.warm, deny=_ONE_PATTERN)
    return {
        "8,192 matches": scene.checked(
            denying, probes=_SECRETS, workspace=_with_secrets(scene, 8192)
        ),
        "no match": scene.checked(denying),
    }


def _with_secrets(scene: Scene, count: int) -> Path:
    workspace = scene.new_workspace(f"masks-{count}")
    (workspace / "plain").write_text("plain")
    for number in range(count):
        folder = workspace / str(number // _FILES_PER_FOLDER)
        folder.mkdir(exist_ok=True)
        (folder / f"{number}.key").write_text("secret")
    return workspace


def scan(scene: Scene) -> dict[str, Contender]:
    planted = _plant_tree(scene.workspace, 200_000)

    def finding_all(search: Callable[[], list[str]]) -> Sampler:
        if sorted(search()) != planted:
            raise ContenderError("it did not find exactly the planted files")
        return timed(search)

    def ours(patterns: list[str]) -> Sampler:
        globs = [Glob(str(scene.workspace), pattern, "the benchmark") for pattern in patterns]
        return finding_all(lambda: [match.path for match in find_matches(globs, None, [])])

    def ripgrep() -> list[str]:
        options = ["--files", "--hidden", "--no-ignore", "--glob", *_ONE_PATTERN]
        return subprocess.check_output(["rg", *options, scene.workspace], text=True).splitlines()

    return {
        "pysbx, one pattern": partial(ours, _ONE_PATTERN),
        "pysbx, ten patterns": partial(ours, _TEN_PATTERNS),
        "ripgrep": partial(finding_all, ripgrep),
    }


def _plant_tree(root: Path, files: int) -> list[str]:
    """Return the paths of the matches, one in every 2,000 files."""
    planted = []
    for number in range(files):
        if number % _FILES_PER_FOLDER == 0:
            folder = f"{root}/package{number // 10_000}/part{number // 500}/folder{number}"
            os.makedirs(folder)
        suffix = _SUFFIXES[number % len(_SUFFIXES)] if number % 2000 else "key"
        os.mknod(path := f"{folder}/module_{number}.{suffix}")
        if suffix == "key":
            planted.append(path)
    return sorted(planted)
