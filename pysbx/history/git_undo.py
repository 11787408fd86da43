"""Put back the refs, the stash and the index entries that an operation has changed.

What the user has changed since stays as the user has it.
"""

import os
import time
from contextlib import suppress
from typing import NamedTuple

from pysbx._errors import SandboxError
from pysbx.git.program import finish
from pysbx.history.git_state import (
    OPERATIONS,
    STASH,
    Changes,
    Repository,
    by_path,
    index_lines,
    read_state,
)

_MESSAGE = ("-m", "pysbx undo")
_PATIENCE_SECONDS = 2


class RefStep(NamedTuple):
    name: str
    now: str | None
    wanted: str | None
    left_out: str = ""


class GitUndo:
    def __init__(self, repository: Repository, changes: Changes, force: bool = False) -> None:
        self._repository, self._git = repository, repository.git
        self._changes, self._force = changes, force
        self._state = state = read_state(repository)
        steps = {
            name: RefStep(name, now, old, "" if force or now == left else "it has moved since")
            for name, (old, left) in changes.refs.items()
            if (now := state.refs.get(name)) != old
        }
        head = steps.get("HEAD")
        branch = state.refs["HEAD"].removeprefix("ref: ")
        # HEAD goes back only together with its branch, and a branch only if that pulls the ground
        # from under no checkout.
        if head and not (force or head.left_out) and branch in steps and steps[branch].left_out:
            head = steps["HEAD"] = head._replace(left_out=f"{branch} has moved since")
        has_switched = head.left_out if head else "HEAD" in changes.refs
        is_deleted = branch in steps and not steps[branch].wanted and len(state.refs) > 2
        in_use = self._checked_out_elsewhere() | ({branch} if head and has_switched else set())
        in_use |= {branch} if is_deleted and not head else set()
        for name in () if force else in_use & steps.keys():
            steps[name] = steps[name]._replace(left_out=steps[name].left_out or "it is checked out")
        self._refs = [*steps.values()]
        before, after = changes.stash
        own = [each for each in state.stash if each not in before and each not in after]
        self._stash = own + [each for each in before if each in state.stash or each not in after]

    @property
    def steps(self) -> list[RefStep]:
        if not any(self._changes.stash) or self._stash == self._state.stash:
            return self._refs
        now, wanted = (each[0].partition(" ")[0] if each else None for each in self._stashes)
        return [*self._refs, RefStep(STASH, now, wanted)]

    @property
    def _stashes(self) -> tuple[list[str], list[str]]:
        return self._state.stash, self._stash

    def prepare(self, record: str) -> None:
        """Do what changes nothing that the user sees, and fail now if git is busy."""
        deadline, lock = (
            time.monotonic() + _PATIENCE_SECONDS,
            f"{self._repository.folder}/index.lock",
        )
        while os.path.exists(lock):
            if time.monotonic() > deadline:
                fix = "wait for the git that holds it, or remove it if none is running"
                raise SandboxError(
                    f"{lock} exists, so nothing was changed.", fix=fix, kind="changed"
                )
            time.sleep(0.02)
        with suppress(FileNotFoundError), open(f"{record}/pack", "rb") as pack:
            finish(self._git.start(["unpack-objects", "-q"], pack))

    def perform(self) -> None:
        steps = [each for each in self.steps if not each.left_out]
        refs = [each for each in steps if each.name not in ("HEAD", STASH)]
        # A ref cannot be made in the transaction that deletes one in the way of its name.
        self._update([f"delete {name} {now}" for name, now, wanted, _ in refs if not wanted])
        self._update(
            [
                f"update {name} {wanted} {now}" if now else f"create {name} {wanted}"
                for name, now, wanted, _ in refs
                if wanted
            ]
        )
        for name, _, wanted, _ in steps:
            if name == STASH:
                self._restore_stash()
            elif name == "HEAD" and wanted and wanted.startswith("ref: "):
                self._git.run("symbolic-ref", *_MESSAGE, name, wanted.removeprefix("ref: "))
            elif name == "HEAD":
                self._update([f"update {name} {wanted}"])
        self._restore_index()
        for name in self._changes.begun:  # or the next commit would conclude it, with nothing in it
            if os.path.exists(f"{self._repository.folder}/{name}"):
                self._git.run(OPERATIONS[name], "--quit")

    def _checked_out_elsewhere(self) -> set[str]:
        listed = self._git.run("for-each-ref", "--format=%(refname) %(HEAD)%(worktreepath)")
        rows = [line.partition(" ") for line in os.fsdecode(listed).split("\n")]
        return {name for name, _, where in rows if where.startswith(" /")}

    def _update(self, lines: list[str]) -> None:
        if lines:
            script = os.fsencode("".join(f"{line}\n" for line in lines))
            self._git.run("update-ref", *_MESSAGE, "--no-deref", "--stdin", input=script)

    def _restore_stash(self) -> None:
        self._update([f"delete {STASH}"])
        for name, _, message in (each.partition(" ") for each in reversed(self._stash)):
            self._git.run("update-ref", "--create-reflog", "-m", message or "stash", STASH, name)

    def _restore_index(self) -> None:
        if not self._changes.entries:
            return
        now = by_path(index_lines(self._git))
        removals, additions = [], []
        flagged: dict[str, list[str]] = {"--assume-unchanged": [], "--skip-worktree": []}
        for path, (old, left) in self._changes.entries.items():
            if now.get(path, []) != left and not self._force:
                continue
            removals += [f"0 {entry.split(' ')[2]}\t{path}" for entry in now.get(path, [])[:1]]
            additions += [f"{entry[2:]}\t{path}" for entry in old]
            flagged["--assume-unchanged"] += [path for entry in old if entry[0] in "hs"]
            flagged["--skip-worktree"] += [path for entry in old if entry[0] in "Ss"]
        self._update_index(["--index-info"], removals + additions)
        for option, paths in flagged.items():
            self._update_index([option, "--stdin"], paths)

    def _update_index(self, options: list[str], lines: list[str]) -> None:
        if lines:
            script = os.fsencode("".join(f"{line}\0" for line in lines))
            self._git.run("update-index", "-z", *options, input=script)
