"""The contenders in the measure of what --git-write costs."""

from functools import partial

from benchmarks import launchers
from benchmarks.rounds import Contender, Sampler
from benchmarks.scaling import CHECKOUT_FILES
from benchmarks.scene import Scene, git, plant_files, source_paths, timing

LOOSE_REFS = 200


def commands(scene: Scene) -> dict[str, Contender]:
    plant_files(scene.workspace, paths := source_paths(CHECKOUT_FILES))
    git(scene.workspace, "init", "--quiet")
    git(scene.workspace, "add", "--all")
    git(scene.workspace, "commit", "--quiet", "--message", "Add the tree")
    refs = "".join(f"create refs/remotes/origin/{number} HEAD\n" for number in range(LOOSE_REFS))
    commit = f"echo >>{paths[0]}; git -c user.name=a -c user.email=a@example.org commit -qam more"

    def contender(command: list[str], is_copy: bool) -> Sampler:
        # Each has a checkout of its own, so that none must catch up with another's commits.
        own = scene.folder / f"{command[0]}-{is_copy}"
        git(scene.folder, "clone", "--quiet", "--no-local", str(scene.workspace), str(own))
        git(own, "update-ref", "--stdin", input=refs)
        grants = [] if is_copy else [own / ".git"]
        return timing(command)(launchers.cold(own, git_write=is_copy, write=grants))

    jobs = {"true": ["true"], "status": ["git", "status"], "commit": ["sh", "-ec", commit]}
    return {
        f"{name}, {option}": partial(contender, command, option == "--git-write")
        for name, command in jobs.items()
        for option in ("--git-write", "-w .git")
    }
