"""A repository's refs, stash and index at one moment, and what has changed in them since."""

import json
import os
import shutil
import subprocess
from contextlib import suppress
from typing import NamedTuple

from pysbx._errors import SandboxError
from pysbx.git.layout import folders_above, has
from pysbx.git.program import Git, finish
from pysbx.store.fields import remove_file

STASH = "refs/stash"
UNKNOWN = "?"  # in place of what an operation left in a ref, if the user has moved it since
# What shows that one is in progress, and the command that forgets it.
OPERATIONS = {
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "sequencer": "cherry-pick",
    "rebase-merge": "rebase",
    "rebase-apply": "am",
}

Entries = dict[str, list[str]]  # from a path to its lines in the index: "TAG MODE OBJECT STAGE"


class Repository(NamedTuple):
    git: Git  # at the top of the working tree
    folder: str
    prefix: str  # the workspace's path in the working tree, with a slash after each name


class State(NamedTuple):
    refs: dict[str, str]  # HEAD too. A value is an object's name, or "ref: NAME"
    stash: list[str]  # each as "OBJECT MESSAGE", newest first
    operations: list[str]


class Changes(NamedTuple):
    """Each pair has what was there before an operation, and what that left."""

    refs: dict[str, tuple[str | None, str | None]]
    stash: tuple[list[str], list[str]]
    entries: dict[str, tuple[list[str], list[str]]]  # of the index
    begun: list[str]  # of the OPERATIONS

    @property
    def ref_count(self) -> int:
        return len(self.refs) + (self.stash[0] != self.stash[1])


NO_CHANGES = Changes({}, ([], []), {}, [])


def find_repository(workspace: str) -> Repository | None:
    git = Git(workspace)
    if not (
        git.program and any(has(each, ".git") for each in (workspace, *folders_above(workspace)))
    ):
        return None
    try:
        top, folder = (
            os.fsdecode(git.run("rev-parse", option)).removesuffix("\n")
            for option in ("--show-toplevel", "--absolute-git-dir")
        )
    except SandboxError:
        if os.path.isfile(f"{workspace}/.git/HEAD"):
            raise
        return None  # as for a placeholder, or another user's repository further up
    git.folder = top
    git.turn_off_drivers()
    return Repository(git, folder, f"{workspace}/"[len(top.rstrip("/")) + 1 :])


def read_state(repository: Repository) -> State:
    git = repository.git
    listed = git.run("for-each-ref", "--format=%(refname) %(objectname) %(symref)")
    rows = [line.split(" ") for line in os.fsdecode(listed).split("\n")[:-1]]
    refs = {name: value for name, value, target in rows if not target}
    refs = {name: value for name, value in refs.items() if not name.startswith("refs/pysbx/")}
    if branch := git.run("symbolic-ref", "--quiet", "HEAD", may_fail=True):
        refs["HEAD"] = f"ref: {os.fsdecode(branch[:-1])}"
    else:
        refs["HEAD"] = git.run("rev-parse", "HEAD").decode().strip()
    stash = []
    if refs.pop(STASH, None):
        log = git.run("log", "--no-show-signature", "-g", "-z", "--format=%H %gs", STASH, "--")
        stash = os.fsdecode(log).split("\0")[:-1]
    begun = [name for name in OPERATIONS if os.path.exists(f"{repository.folder}/{name}")]
    return State(refs, stash, begun)


def index_lines(git: Git, file: str | None = None) -> set[bytes]:
    variables = {"GIT_INDEX_FILE": file} if file else {}
    return set(git.run("ls-files", "-z", "--stage", "-v", variables=variables).split(b"\0")[:-1])


def by_path(lines: set[bytes]) -> Entries:
    entries: Entries = {}
    for line in sorted(lines):
        entry, _, path = os.fsdecode(line).partition("\t")
        entries.setdefault(path, []).append(entry)
    return entries


def save_state(repository: Repository, record: str) -> None:
    """Keep the state before an operation in its record."""
    with suppress(FileNotFoundError):
        shutil.copyfile(f"{repository.folder}/index", f"{record}/index")
    _write(f"{record}/git-before", read_state(repository))


def record_changes(repository: Repository, record: str, ended: int | None = None) -> Changes:
    """Keep what has changed since `save_state`. `ended` is when the operation was killed."""
    with open(f"{record}/git-before") as file:
        before, after = State(*json.load(file)), read_state(repository)
    refs = {
        name: (before.refs.get(name), after.refs.get(name))
        for name in sorted(before.refs.keys() | after.refs.keys())
        if before.refs.get(name) != after.refs.get(name)
    }
    index = _index_changes(repository, f"{record}/index")
    if ended and (moved := [name for name in refs if _changed_at(repository, name) > ended]):
        refs |= {name: (refs[name][0], UNKNOWN) for name in moved}
        index = {}
    stash = (before.stash, after.stash) if before.stash != after.stash else NO_CHANGES.stash
    if ended and _changed_at(repository, STASH) > ended:  # whose the new entries are is not known
        stash = stash[0], [each for each in stash[1] if each in stash[0]]
    begun = [each for each in after.operations if each not in before.operations]
    changes = Changes(refs, stash, index, begun)
    if changes != NO_CHANGES:
        _keep_objects(repository.git, changes, after, f"{record}/pack")
        _write(f"{record}/git-changes", changes)
    return changes


def forget_state(record: str) -> None:
    for name in ("git-before", "index"):
        remove_file(f"{record}/{name}")


def read_changes(record: str) -> Changes | None:
    try:
        with open(f"{record}/git-changes") as file:
            return Changes(*json.load(file))
    except FileNotFoundError:
        return None


def _index_changes(repository: Repository, saved: str) -> dict[str, tuple[list[str], list[str]]]:
    if _last_bytes(saved) == _last_bytes(f"{repository.folder}/index"):
        return {}
    before, after = index_lines(repository.git, saved), index_lines(repository.git)
    paths = {line.partition(b"\t")[2] for line in before ^ after}
    old, new = (
        by_path({line for line in lines if line.partition(b"\t")[2] in paths})
        for lines in (before, after)
    )
    return {path: (old.get(path, []), new.get(path, [])) for path in sorted({*old, *new})}


def _last_bytes(index: str) -> object:
    """Return the checksum that ends an index. git can be told to write zeros in its place."""
    try:
        with open(index, "rb") as file:
            file.seek(-20, os.SEEK_END)
            return end if any(end := file.read()) else object()
    except OSError:
        return None


def _changed_at(repository: Repository, name: str) -> int:
    """Return when a ref was last written, as far as its files show."""
    places = ["--git-path", name, "--git-path", "reftable/tables.list"]
    times = [0]
    for path in os.fsdecode(repository.git.run("rev-parse", *places)).splitlines():
        with suppress(OSError):
            times.append(os.stat(os.path.join(repository.git.folder, path)).st_mtime_ns)
    return max(times)


def _keep_objects(git: Git, changes: Changes, after: State, pack: str) -> None:
    """Pack what only the old state leads to, so that no `git gc` takes it from the record."""
    old = [value for value, _ in changes.refs.values() if value and not value.startswith("ref: ")]
    old += [each.partition(" ")[0] for each in changes.stash[0]]
    entries = (entry.split(" ") for before, _ in changes.entries.values() for entry in before)
    old += [name for _, mode, name, _ in entries if mode != "160000"]
    kept = [f"^{value}" for value in after.refs.values() if not value.startswith("ref: ")]
    # If the operation has pruned them itself, the undo will say so.
    with open(pack, "wb") as file, suppress(SandboxError):
        process = git.start(["pack-objects", "-q", "--revs", "--stdout"], subprocess.PIPE, file)
        finish(process, "".join(f"{line}\n" for line in (*old, *kept)).encode())
        return
    remove_file(pack)


def _write(path: str, value: object) -> None:
    with open(f"{path}.new", "w") as file:
        json.dump(value, file)
    os.replace(f"{path}.new", path)
