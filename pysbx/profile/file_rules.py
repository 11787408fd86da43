"""From the value of --read, --write or --deny to rules and globs."""

import os

from pysbx._errors import ProfileError
from pysbx.paths.resolve import is_within
from pysbx.paths.typed import absolute
from pysbx.profile.model import Access, Glob, Rule


def grant_rule(text: str, access: Access, workspace: str, origin: str) -> Rule:
    path = absolute(text, workspace, origin)
    if ("*" in text or "?" in text) and not os.path.lexists(path):
        raise ProfileError(
            f"{origin}: {text} is a pattern, and only a deny takes patterns.",
            fix="name the folder itself: a rule covers everything below it",
        )
    return Rule(path, access, origin)


def deny_rules(text: str, workspace: str, origin: str) -> tuple[list[Rule], list[Glob]]:
    literal = absolute(text, workspace, origin)
    # The workspace's own name is never a pattern, even when it is spelt out.
    if is_within(spelt_out := os.path.expanduser(text), workspace) and workspace != "/":
        text = "." + spelt_out[len(workspace) :]
    if any(mark in text for mark in "*?[{"):
        from pysbx.profile.globs import is_pattern, split_pattern

        if is_pattern(text):
            try:
                folders, pattern = split_pattern(text)
            except ProfileError as error:
                raise error._reworded(f"{origin}: {error.cause}") from None
            glob = Glob(absolute(folders or ".", workspace, origin), pattern, origin)
            return [Rule(literal, "deny", origin, if_present=True)], [glob]
    return [Rule(literal, "deny", origin)], []
