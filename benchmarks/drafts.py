"""The contenders in the measures of drafts."""

import itertools
import os
import shutil
import subprocess
import time
from functools import partial
from pathlib import Path

import pysbx
from benchmarks import launchers
from benchmarks.rounds import Contender, ContenderError, Sampler, timed
from benchmarks.scene import Scene, git, plant_files, source_paths, succeed
from benchmarks.transfer import GB, MB, _fresh_peak
from pysbx import Draft
from pysbx.history.checkpoint import Checkpoint

FILES = 100_000
CHANGED = 100

_NAME = "benchmark"


def _tree_with_draft(scene: Scene) -> list[str]:
    """Make a large tree the workspace, change files all over it in a draft, and return those."""
    paths, scene.workspace = source_paths(FILES), scene.shared / "tree"
    if not scene.workspace.exists():
        (scene.workspace / ".git").mkdir(parents=True)
        plant_files(scene.workspace, paths)
    changed = sorted(paths[:: FILES // CHANGED])
    succeed(launchers.cold(scene.workspace, draft=_NAME), _appending(changed))
    _require_listed(Draft(_NAME, workspace=scene.workspace), changed)
    return changed


def _appending(paths: list[str]) -> list[str]:
    return ["sh", "-ec", 'for path; do echo "# changed" >>"$path"; done', "sh", *paths]


def _require_listed(draft: Draft, paths: list[str]) -> None:
    if [change.path for change in draft.changes()] != paths:
        raise ContenderError("it did not list exactly the changed files")


def start(scene: Scene) -> dict[str, Contender]:
    _tree_with_draft(scene)
    return {
        "with a draft": scene.checked(partial(launchers.cold, draft=_NAME)),
        "ephemeral": scene.checked(partial(launchers.cold, ephemeral=True)),
        "plain": scene.checked(launchers.cold),
    }


def fork(scene: Scene) -> dict[str, Contender]:
    changed = _tree_with_draft(scene)
    draft = Draft(_NAME, workspace=scene.workspace)
    names = (f"fork{number}" for number in itertools.count())
    copy = scene.folder / "copy"

    def forking() -> Sampler:
        _require_listed(draft.fork(next(names)), changed)
        return timed(lambda: draft.fork(next(names)))

    def copy_and_remove() -> float:
        elapsed = timed(lambda: subprocess.run(["cp", "-a", scene.workspace, copy], check=True))()
        shutil.rmtree(copy)
        os.sync()  # or the next fork would wait for this copy's journal
        return elapsed

    return {"fork": forking, "cp -a": lambda: copy_and_remove}


def changes(scene: Scene) -> dict[str, Contender]:
    changed = _tree_with_draft(scene)

    # git gets the same tree, and a commit that differs from it in the same files. It needs only
    # the names of the objects, and to write 100,000 of them would take longer than the measure.
    in_tree = partial(git, scene.workspace, f"--git-dir={scene.folder}/git", "--work-tree=.")
    in_tree("init", "--quiet")
    listing = "\n".join(source_paths(FILES))
    in_tree("update-index", "--add", "--info-only", "--stdin", input=listing)
    others = "".join(f"100644 {'1' * 40}\t{path}\n" for path in changed)
    in_tree("update-index", "--index-info", input=others)
    tree = in_tree("write-tree", "--missing-ok").strip()
    in_tree("update-ref", "HEAD", in_tree("commit-tree", "-m", "Add the tree", tree).strip())

    def status() -> Sampler:
        ask = partial(in_tree, "status", "--porcelain")
        if sorted(line[3:] for line in ask().splitlines() if line[:2] != "??") != changed:
            raise ContenderError("it did not list exactly the changed files")
        return timed(ask)

    draft = Draft(_NAME, workspace=scene.workspace)
    return {"Draft.changes": lambda: timed(draft.changes), "git status": status}


def memory(scene: Scene) -> dict[str, Contender]:
    def with_file_of(size: int) -> Sampler:
        workspace = scene.new_workspace(f"memory-{size}")
        script = f"head --bytes {size} /dev/urandom >file"
        subprocess.run(["sh", "-c", script], cwd=workspace, check=True)
        return _fresh_peak(partial(_diff_and_apply, workspace))

    return {"a 1 GB file": partial(with_file_of, GB), "a 1 MB file": partial(with_file_of, MB)}


def _diff_and_apply(workspace: Path) -> None:
    mark = os.urandom(100)
    words = ["dd", "of=file", "bs=100", "seek=5000", "conv=notrunc", "status=none"]
    pysbx.Sandbox("workspace", workspace=workspace, draft=_NAME).run(words, input=mark, check=True)
    draft = Draft(_NAME, workspace=workspace)
    with open(workspace.with_suffix(".patch"), "wb") as patch:
        draft.diff(patch)
        has_patch = patch.tell() > 0
    draft.apply()
    with open(workspace / "file", "rb") as file:
        if not has_patch or os.pread(file.fileno(), 100, 500_000) != mark:
            raise ContenderError("the change was not diffed and applied")


def checkpoint(scene: Scene) -> dict[str, Contender]:
    """The tree has 100 changed files. The taking is what delays the command."""
    paths, workspace = source_paths(FILES), scene.new_workspace("checkpoint")
    plant_files(workspace, paths)
    for words in (("init", "--quiet"), ("add", "--all"), ("commit", "--quiet", "-m", "Add all")):
        git(workspace, *words)
    subprocess.run(_appending(paths[:: FILES // CHANGED]), cwd=workspace, check=True)
    time.sleep(1)  # git reads each file that is as new as the index
    git(workspace, "status")

    def take() -> float:
        taken = []
        elapsed = timed(lambda: taken.append(Checkpoint(str(workspace))))()
        taken[0].finish()
        return elapsed

    def whole() -> None:
        Checkpoint(str(workspace)).finish()

    return {
        "a checkpoint": lambda: take,
        "with the comparison afterwards": lambda: timed(whole),
        "git status": lambda: timed(partial(git, workspace, "status", "--porcelain")),
    }


def apply_and_undo(scene: Scene) -> dict[str, Contender]:
    def among(files: int) -> Sampler:
        paths, workspace = source_paths(files), scene.new_workspace(f"undo-{files}")
        plant_files(workspace, paths)
        changed = sorted(paths[:: files // CHANGED])
        draft = Draft(_NAME, workspace=workspace)

        def sample() -> float:
            succeed(launchers.cold(workspace, draft=_NAME), _appending(changed))
            _require_listed(draft, changed)
            return timed(lambda: (draft.apply(), pysbx.undo(workspace=workspace)))()

        return sample

    return {"100,000 files": partial(among, FILES), "1,000 files": partial(among, 1000)}
