"""From the value of --read, --write, --deny, --mask or --except to rules and globs."""

import os

from pysbx._errors import ProfileError
from pysbx.paths.resolve import is_within
from pysbx.paths.typed import absolute
from pysbx.policy.model import Effect, Glob, Rule

FILE_KEYS = ("read", "write", "deny", "mask", "exceptions")

Found = tuple[list[Rule], list[Glob]]


def rules_for(key: str, text: str, workspace: str, origin: str) -> Found:
    """Return what one value of one of FILE_KEYS stands for."""
    if key == "deny":
        return deny_rules(text, workspace, origin)
    if key == "mask":
        rules, globs = deny_rules(text, workspace, origin)
        masks = [rule._replace(shown=b"") for rule in rules]
        return masks, [glob._replace(effect="mask") for glob in globs]
    literal = absolute(text, workspace, origin)
    if key == "exceptions":
        return [], [*_as_pattern(text, workspace, origin, "except"), _exact(literal, origin)]
    if key == "write":
        return [_write_rule(text, literal, origin)], []
    # Only these two make a pattern here, so that a path such as app/[id] stays a path.
    if any(mark in _relative(text, workspace) for mark in "*?"):
        globs = _as_pattern(text, workspace, origin, "read")
        return [Rule(literal, "read", origin, if_present=True)], globs
    return [Rule(literal, "read", origin)], []


def _write_rule(text: str, path: str, origin: str) -> Rule:
    if ("*" in text or "?" in text) and not os.path.lexists(path):
        raise ProfileError(
            f"{origin}: {text} is a pattern, and a write grant takes none.",
            fix="name the folder itself: a rule covers everything below it",
        )
    return Rule(path, "write", origin)


def deny_rules(text: str, workspace: str, origin: str) -> Found:
    literal = absolute(text, workspace, origin)
    globs = _as_pattern(text, workspace, origin, "deny")
    return [Rule(literal, "deny", origin, if_present=bool(globs))], globs


def _relative(text: str, workspace: str) -> str:
    """Return a text without the workspace's own name, which is never a pattern."""
    if is_within(spelt_out := os.path.expanduser(text), workspace) and workspace != "/":
        return "." + spelt_out[len(workspace) :]
    return text


def _as_pattern(text: str, workspace: str, origin: str, effect: Effect) -> list[Glob]:
    text = _relative(text, workspace)
    if not any(mark in text for mark in "*?[{"):
        return []
    from pysbx.policy.globs import is_pattern, split_pattern

    if not is_pattern(text):
        return []
    try:
        folders, pattern = split_pattern(text)
    except ProfileError as error:
        raise error._reworded(f"{origin}: {error.cause}") from None
    return [Glob(absolute(folders or ".", workspace, origin), pattern, origin, effect)]


def _exact(path: str, origin: str) -> Glob:
    """Return an exception that matches one path and no other."""
    folder, name = os.path.split(os.path.normpath(path))
    if not name:
        raise ProfileError(f"{origin}: / would leave nothing to match.", fix="drop the patterns")
    escaped = "".join(f"\\{letter}" if letter in "\\*?[]{},!" else letter for letter in name)
    return Glob(folder, escaped, origin, "except")
