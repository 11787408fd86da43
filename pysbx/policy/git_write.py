"""What a launch finds out for --git-write, before it is planned."""

from typing import NamedTuple


class GitCopy(NamedTuple):
    """A repository, and the private copy that stands in for its git folder."""

    common: str  # the real git folder, or that of the main checkout
    own: str  # from there to a linked worktree's own files, with its last slash; or empty
    checkout: str
    is_new: bool = False  # there is no repository yet, and `git init` may make one
    copy: str = ""  # in the store, once a launch has leased one
    target: str = ""  # where the command sees it, once that is planned


class NoGitCopy(NamedTuple):
    why: str
    fix: str = "run git outside the sandbox"
