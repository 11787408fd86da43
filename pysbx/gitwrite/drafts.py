"""The git half of a draft: what its commands did to the refs, and bringing that over."""

from collections.abc import Callable
from typing import NamedTuple

from pysbx._errors import SandboxError
from pysbx.gitwrite.lease import apply_to_repository, clean_git_copies, fork_repository
from pysbx.gitwrite.listing import list_folder
from pysbx.gitwrite.memory import Memory
from pysbx.gitwrite.real import RealFolder
from pysbx.gitwrite.refs import Refs
from pysbx.store.draft_folder import DraftFolder
from pysbx.store.fields import read_fields
from pysbx.store.tree import Tree

__all__ = ["RefChange", "apply_refs", "clean_git_copies", "fork_repository", "ref_changes"]


class RefChange(NamedTuple):
    name: str
    old: str | None
    new: str | None
    commits: tuple[str, ...]  # each as "abbreviation subject"
    outcome: str  # what `apply` will do, in words
    left_out: str  # why it will not, or nothing


def ref_changes(draft: DraftFolder) -> list[RefChange]:
    """Return what `apply_refs` would do now."""
    if not (about := read_fields(f"{draft.path}/git/about")):
        return []
    copy, own = f"{draft.path}/git/copy", about[1]
    memory = Memory(f"{draft.path}/git")
    before, after = Refs(memory.base.get, own), Refs(RealFolder(copy).read, own)
    with Tree(copy, widens=True) as tree:
        paths = {*memory.base, *list_folder(tree, own, is_copy=True).files}
    names = {path for path in paths if path.startswith("refs/")}
    changes = []
    for name in sorted(names | before.packed().keys() | after.packed().keys()):
        old, new = (v.decode() if (v := side.value(name)) else None for side in (before, after))
        if old != new:
            outcome = "moved" if old and new else "created" if new else "deleted"
            changes.append(RefChange(name, old, new, (), outcome, ""))
    return changes


def apply_refs(draft: DraftFolder, force: bool, write_files: Callable[[], None]) -> list[RefChange]:
    """Have the files written, then move the refs and the index. Return what was left out.

    The caller holds the draft's lease.
    """
    if (about := read_fields(f"{draft.path}/git/about")) and not force:
        real = Refs(RealFolder(about[0]).read, about[1])
        for change in ref_changes(draft):
            if (real.value(change.name) or b"").decode() not in (change.old or "", change.new):
                message = f"{change.name} has changed since the draft began."
                raise SandboxError(message, kind="changed")
    write_files()
    warnings: list[str] = []
    apply_to_repository(draft, warnings.append)
    return [RefChange(".git", None, None, (), "left out", warning) for warning in warnings]
