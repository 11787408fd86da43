"""The contenders in the measures of what --git-write costs."""

import subprocess
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks import launchers
from benchmarks.enforcement import Launcher
from benchmarks.rounds import Contender, Sampler
from benchmarks.scene import Scene, git, plant_files, source_paths, succeed, timing

FILES, LOOSE_REFS = 10_000, 200

_STATUS = ["git", "status", "--short"]
_EDIT = f"echo >>{source_paths(1)[0]}"
_COMMIT = ["sh", "-ec", f"{_EDIT}; git -c user.name=a -c user.email=a@example.org commit -qam more"]


def _checkout(scene: Scene, name: str, files: int, refs: int) -> Path:
    """Each contender has a checkout of its own, so none must catch up with another's commits."""
    plant_files(top := scene.folder / name, source_paths(files))
    git(top, "init", "--quiet")
    git(top, "config", "gc.auto", "0")
    git(top, "add", "--all")
    git(top, "commit", "--quiet", "--message", "Add the tree")
    lines = [f"create refs/remotes/origin/{number} HEAD\n" for number in range(refs)]
    git(top, "update-ref", "--stdin", input="".join(lines))
    time.sleep(1)  # git reads each file again that is as new as the index
    git(top, "status")
    return top


def _plain(checkout: Path) -> Launcher:
    return lambda command: subprocess.run(command, cwd=checkout).returncode


def _contender(
    scene: Scene, command: list[str], where: str, files: int = FILES, refs: int = LOOSE_REFS
) -> Sampler:
    top = _checkout(scene, f"{command[0]}-{where}-{files}-{refs}", files, refs)
    makers: dict[str, Callable[[Path], Launcher]] = {
        "plain": _plain,
        "warm": partial(launchers.warm, git_write=True),
        "cold": partial(launchers.cold, git_write=True),
        "read-only": launchers.cold,
    }
    succeed(launcher := makers[where](top), command)
    return timing(command)(launcher)


def commands(scene: Scene) -> dict[str, Contender]:
    jobs = {"status": _STATUS, "commit": _COMMIT}
    return {
        "true, --git-write": partial(_contender, scene, ["true"], "cold"),
        "true, --no-git-write": partial(_contender, scene, ["true"], "read-only"),
        **{
            f"{name}, {where}": partial(_contender, scene, command, where)
            for name, command in jobs.items()
            for where in ("plain", "warm", "cold")
        },
    }


def sizes(scene: Scene) -> dict[str, Contender]:
    commit = partial(_contender, scene, _COMMIT, "warm")
    return {
        **{f"{count:,} files": partial(commit, files=count) for count in (3_000, 30_000)},
        **{f"{count:,} refs": partial(commit, files=100, refs=count) for count in (1_000, 10_000)},
    }
