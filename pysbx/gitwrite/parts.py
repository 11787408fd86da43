"""What each file of a git folder is. Paths count from the common folder, as refs' names do."""

import re
from typing import Literal

from pysbx.git.redaction import without_secrets

Kind = Literal[
    "ref",
    "packed",
    "table",  # of the reftable format
    "log",
    "index",
    "half",  # the shared part of a split index
    "settings",
    "progress",  # of a merge, a rebase or the like, and git's other notes
    "shallow",
    "large",  # a file of Git LFS
    "worktree",  # what ties a linked worktree to its checkout
    "alternates",
    "stray",  # git would obey it, and it may not come back
    "lock",
    "private",  # git does not read it, or only as a cache
]

ALTERNATES = "objects/info/alternates"
SET_ASIDE_REFS, FORMER_REFS = "refs/pysbx/set-aside", "refs/pysbx/former"
HIDDEN_REFS = (FORMER_REFS, "refs/pysbx/undo")  # no copy is given these
ROOT_REFS = (
    *("HEAD", "ORIG_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "REBASE_HEAD", "AUTO_MERGE"),
    *("MERGE_AUTOSTASH", "BISECT_HEAD", "BISECT_EXPECTED_REV"),
)
PER_WORKTREE = ("refs/bisect/", "refs/rewritten/", "refs/worktree/")
LISTED_FOLDERS = (
    *("refs", "logs", "reftable", "info", "rebase-merge", "rebase-apply", "sequencer"),
    *("remotes", "branches"),
)
STARTS_EMPTY = ("lfs", "rr-cache")  # git writes in these, so a read-only one would stop it

_NOTES = (
    *("MERGE_HEAD", "MERGE_MODE", "MERGE_MSG", "SQUASH_MSG", "FETCH_HEAD", "COMMIT_EDITMSG"),
    *("BISECT_START", "BISECT_TERMS", "BISECT_LOG", "BISECT_NAMES", "BISECT_ANCESTORS_OK"),
    *("BISECT_FIRST_PARENT", "TAG_EDITMSG", "info/sparse-checkout"),
)
_IN_ANY_WORKTREE: dict[str, Kind] = {
    **dict.fromkeys((*ROOT_REFS, "refs"), "ref"),
    **dict.fromkeys((*_NOTES, "rebase-merge", "rebase-apply", "sequencer"), "progress"),
    "reftable": "table",
    "logs": "log",
    "index": "index",
    "config.worktree": "settings",
}
_IN_THE_MAIN: dict[str, Kind] = {
    **_IN_ANY_WORKTREE,
    **dict.fromkeys(("hooks", "remotes", "branches", "commondir", "worktrees"), "stray"),
    **dict.fromkeys(("info/attributes", "info/grafts"), "stray"),
    **dict.fromkeys((ALTERNATES, "objects"), "alternates"),
    "config": "settings",
    "packed-refs": "packed",
    "shallow": "shallow",
    "info/exclude": "progress",
}
_IN_A_LINKED: dict[str, Kind] = {
    **_IN_ANY_WORKTREE,
    **dict.fromkeys(("gitdir", "commondir", "locked"), "worktree"),
}


def split(path: str) -> tuple[str, str]:
    """Return the way to a path's worktree, which is empty for the main one, and the rest."""
    if path.startswith("worktrees/") and (end := path.find("/", 10) + 1):
        return path[:end], path[end:]
    return "", path


def kind_of(path: str) -> Kind:
    worktree, name = split(path)
    if name.endswith(".lock"):
        return "lock"
    if name.startswith("sharedindex."):
        return "half"
    if path.startswith("lfs/objects/"):
        return "large"
    if path.startswith("hooks/") and path.endswith(".sample"):
        return "private"
    if name == "info":  # something else in the folder's place
        return "stray"
    kinds = _IN_A_LINKED if worktree else _IN_THE_MAIN
    return kinds.get(name) or kinds.get(name.partition("/")[0], "private")


def is_shared(ref: str) -> bool:
    """Say whether a ref belongs to the whole repository, and not to one worktree."""
    return ref.startswith("refs/") and not ref.startswith(PER_WORKTREE)


def log_of(ref: str) -> str:
    worktree, name = split(ref)
    return f"{worktree}logs/{name}"


def as_handed_in(path: str, content: bytes) -> bytes:
    """Return what a copy is given of a real file."""
    if path == "packed-refs" and b" refs/pysbx/" in content:
        hidden = "|".join(HIDDEN_REFS).encode()
        return re.sub(rb"(?m)^[0-9a-f]+ (?:%s)/.*\n(?:\^.*\n)?" % hidden, b"", content)
    return without_secrets(content) if kind_of(path) == "settings" else content
