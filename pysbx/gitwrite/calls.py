"""What a git command line is about to do. It comes from the sandbox, so it may be a lie.

No check depends on it. It only decides how the launcher helps, and who is told of a refusal.
"""

import os
import re

from pysbx.git.config import parse_config
from pysbx.git.reading import read_start
from pysbx.git.sources import user_files

_READING = {
    *("status", "log", "diff", "show", "rev-parse", "rev-list", "ls-files", "ls-tree", "cat-file"),
    *("grep", "blame", "describe", "shortlog", "for-each-ref", "show-ref", "diff-tree", "archive"),
    *("diff-index", "diff-files", "merge-base", "check-ignore", "check-attr", "ls-remote", "var"),
    *("version", "help", "upload-pack", "daemon", "name-rev", "cherry", "count-objects", ""),
}
_CHECKING_OUT = {
    *("switch", "checkout", "merge", "pull", "rebase", "cherry-pick", "revert", "am", "bisect"),
    *("stash", "reset"),
}
_OTHERS = {"add", "commit", "branch", "tag", "fetch", "push", "config", "worktree", "init", "rm"}
_WITH_A_VALUE = ("-C", "-c", "--git-dir", "--work-tree", "--namespace", "--config-env")
_MAX_CONFIG = 2**20


class Call:
    def __init__(self, folder: str, arguments: list[str], config: str) -> None:
        """`config` is the real file that may define aliases, as the user's own may."""
        program, *words = arguments or ["git"]
        self.folder = folder
        self.takes_options = not os.path.basename(program).startswith("git-")
        if not self.takes_options:
            words.insert(0, os.path.basename(program)[4:])
        while words and words[0].startswith("-"):
            if words[0] == "-C" and words[1:]:
                self.folder = os.path.normpath(os.path.join(self.folder, words[1]))
            words = words[2:] if words[0] in _WITH_A_VALUE else words[1:]
        self._is_script = False  # an alias that goes on to other commands
        if words and words[0] not in _READING | _CHECKING_OUT | _OTHERS:
            words[:1] = alias = _alias(words[0], config)
            self._is_script = any(re.search("[;&|]", word) for word in alias)
        self.words = words or [""]
        self.refusal = ""  # of changes that were taken while it ran

    @property
    def writes(self) -> bool:
        return self.words[0] not in _READING

    @property
    def checks_out(self) -> bool:
        """Whether it may replace working files by those of a commit."""
        verb, *rest = self.words
        if verb == "reset":
            return bool({"--hard", "--merge", "--keep"} & {*rest})
        is_listing = verb == "stash" and rest[:1] in (["list"], ["show"], ["drop"], ["clear"])
        return verb in _CHECKING_OUT and not is_listing

    @property
    def spares_untracked(self) -> bool:
        """Whether plain git would refuse it sooner than overwrite an untracked file."""
        verb, *rest = self.words
        if self._is_script:
            return self.checks_out
        if verb == "stash":
            return rest[:1] in (["pop"], ["apply"], ["branch"])
        is_forced = verb in ("switch", "checkout") and {"-f", "--force"} & {*rest}
        return self.checks_out and not (is_forced or (verb == "reset" and "--hard" in rest))

    @property
    def spares_ignored(self) -> bool:
        return "--no-overwrite-ignore" in self.words

    @property
    def merges(self) -> bool:
        """Whether it may meet conflicts, or go through several commits."""
        return self._is_script or self.words[0] not in ("switch", "checkout", "reset", "bisect")

    @property
    def revisions(self) -> list[str]:
        """The words that may name a commit to check out. A new branch can come from `origin`."""
        verb, *rest = self.words
        words = ["@{-1}" if word == "-" else word.removeprefix("--onto=") for word in rest]
        words = [end for word in words if word[:1] != "-" for end in re.split(r"\.{2,3}", word)]
        words = [word for word in words if word]
        if verb == "stash":
            words = [f"stash@{{{word}}}" if word.isdigit() else word for word in words]
        elif verb == "revert":
            words = [f"{word}^" for word in words]
        elif verb in ("merge", "rebase", "pull") and not words:
            words = ["@{upstream}"]
        guessed = [f"origin/{word}" for word in words if verb in ("switch", "checkout")]
        return [*words, *guessed, *["refs/stash"] * (verb == "stash")]

    @property
    def inits_in_place(self) -> bool:
        verb, *rest = self.words
        values = rest[rest.index("-b") + 1 :][:1] if "-b" in rest else []
        return verb == "init" and all(word[:1] == "-" or word in (".", *values) for word in rest)

    @property
    def new_checkouts(self) -> list[str]:
        """The folders in which it may add a worktree."""
        words = self.words[2:] if self.words[:2] == ["worktree", "add"] else []
        return [os.path.normpath(os.path.join(self.folder, word)) for word in words]

    @property
    def removes_worktree(self) -> bool:
        return self.words[:2] == ["worktree", "remove"]


def _alias(name: str, config: str) -> list[str]:
    files = (*user_files("/"), config)
    settings = [each for file in files for each in parse_config(read_start(file, _MAX_CONFIG))]
    values = [each.value for each in settings if each.key == f"alias.{name.lower()}"]
    if not values:
        return [name]
    words = values[-1].removeprefix("!git ").split()
    may_go_on_to_write = values[-1].startswith("!") and _READING & {*words[:1]}
    return [name] if may_go_on_to_write else words
