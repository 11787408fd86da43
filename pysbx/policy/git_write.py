"""What a launch finds out for --git-write, before it is planned."""

from typing import NamedTuple


class GitCopy(NamedTuple):
    """A repository, and the private copy that stands in for its git folder."""

    common: str  # the real git folder, or that of the main checkout
    own: str  # from there to a linked worktree's own files, with its last slash; or empty
    checkout: str
    is_new: bool = False  # there is no repository yet, and `git init` may make one
    # These are filled in once a launch has leased a copy.
    copy: str = ""  # in the store
    shown: tuple[str, ...] = ()  # the real folders that are shown in it, read-only
    objects_at: str = ""  # the folder in it that shows the real objects
    submodules: "tuple[GitCopy, ...]" = ()
    # And these once it is planned.
    target: str = ""  # where the command sees the copy
    program: str = ""  # the git that pysbx runs
    fronted: tuple[str, ...] = ()  # the gits whose commands become transactions
    # Submodules' settings that no copy stands in for, by their paths inside, without their secrets.
    redacted: tuple[tuple[str, str], ...] = ()


class NoGitCopy(NamedTuple):
    why: str
    fix: str = "run git outside the sandbox"
