"""The settings that may come back to the real repository, and how they are written there."""

import os
import re
from typing import NamedTuple

from pysbx.git.config import Setting, parse_config
from pysbx.gitwrite.forms import is_ref_name
from pysbx.gitwrite.objects import RefusedError

_SWITCH = r"true|false|yes|no|on|off|0|1"
_TEXT = r"[^\0-\x1f\x7f]{0,1000}"
_NAME = r"\w[\w.-]{0,99}"
_REF = r"\w[\w./*+@-]{0,500}"
_HOST = r"(?:\w[\w.+~-]{0,99}@)?\w[\w.-]{0,252}"
# A folder is no remote to bring back: the host's next push would run that folder's hooks.
_URL = rf"(?:(?:https?|ssh|git)://{_HOST}(?::[0-9]+)?/|{_HOST}:(?!//|-))[\w./~%+@-]{{1,1000}}"

# Each key with the values that it may have.
_PLAIN = {
    **dict.fromkeys(("user.name", "user.email"), _TEXT),
    **dict.fromkeys(("commit.gpgsign", "tag.gpgsign", "core.filemode", "fetch.prune"), _SWITCH),
    **dict.fromkeys(("push.autosetupremote", "rebase.autostash", "rebase.autosquash"), _SWITCH),
    "core.autocrlf": f"{_SWITCH}|input",
    "pull.rebase": f"{_SWITCH}|merges",
    "pull.ff": f"{_SWITCH}|only",
    "push.default": "nothing|current|upstream|simple",
    "init.defaultbranch": _REF,
    "merge.conflictstyle": "merge|diff3|zdiff3",
    "gc.auto": "[0-9]{1,9}",
}
_OF_A_BRANCH = {
    "branch.merge": f"refs/{_REF}",
    "branch.rebase": f"{_SWITCH}|merges",
    "branch.description": r"[^\0-\x09\x0b-\x1f\x7f]{0,10000}",
    "branch.vscode-merge-base": _REF,
}

Key = tuple[str, str]  # as a Setting's first two fields


class Merged(NamedTuple):
    config: bytes
    dropped: list[Key]
    new_remotes: list[tuple[str, str]]  # each name and address


def merge_settings(base: bytes, new: bytes, real: bytes) -> Merged:
    """Return the real configuration with the command's harmless changes.

    Where both sides have changed a key, the real value stays.
    """
    before, after, now = (_by_key(parse_config(each)) for each in (base, new, real))
    wanted = {
        key: after.get(key, [])
        for key in {**before, **after}
        if before.get(key) != after.get(key) != now.get(key)
    }
    changes = {key: wanted[key] for key in wanted if now.get(key) == before.get(key)}
    remotes = {name for key, name in now if key == "remote.url"}
    # git takes the name of a remote that has no address for a folder's, so an address never goes.
    added = {
        name
        for (key, name), urls in changes.items()
        if key == "remote.url" and name not in remotes and urls
        if re.fullmatch(_NAME, name) and _all_match(_URL, urls)
    }
    accepted = {
        (key, name): values
        for (key, name), values in changes.items()
        if (key == "remote.url" and name in added)
        or _is_harmless(key, name, values, remotes | added)
    }
    return Merged(
        _edited(real, accepted) if accepted else real,
        [key for key in wanted if key not in accepted],
        [(name, url) for name in sorted(added) for url in changes["remote.url", name]],
    )


def _is_harmless(key: str, name: str, values: list[str], remotes: set[str]) -> bool:
    if not name:
        return key in _PLAIN and _all_match(_PLAIN[key], values)
    if key.startswith("branch.") and is_ref_name(f"refs/heads/{name}"):
        if key in ("branch.remote", "branch.pushremote"):
            return set(values) <= {".", *remotes}
        return key in _OF_A_BRANCH and _all_match(_OF_A_BRANCH[key], values)
    if name not in remotes or not re.fullmatch(_NAME, name):
        return False
    if key == "remote.fetch":
        own = f"refs/remotes/{re.escape(name)}"
        return bool(values) and _all_match(rf"\+?refs/{_REF}:{own}/[\w./*+@-]{{1,500}}", values)
    return key == "remote.tagopt" and _all_match("--tags|--no-tags", values)


def _all_match(pattern: str, values: list[str]) -> bool:
    return len(values) <= 100 and all(re.fullmatch(pattern, value) for value in values)


def _by_key(settings: list[Setting]) -> dict[Key, list[str]]:
    values: dict[Key, list[str]] = {}
    for key, name, value in settings:
        values.setdefault((key, name), []).append(value)
    return values


def _edited(config: bytes, changes: dict[Key, list[str]]) -> bytes:
    """Remove the lines of some keys, and add their new values. All else stays as it was typed."""
    lines: list[bytes] = []
    for section in re.split(rb"(?m)^(?=[ \t]*\[)", config):
        header, *body = section.splitlines(keepends=True) or [b""]
        kept = [
            line
            for line in body
            if not any(each[:2] in changes for each in parse_config(header + line)[-1:])
        ]
        if kept or not body or parse_config(header):
            lines += [header, *kept]
    edited, last_header = b"".join(lines), ""
    edited += b"\n" * (edited[-1:] not in (b"", b"\n"))
    added = [Setting(*key, value) for key, values in changes.items() for value in values]
    for key, name, value in added:
        group, _, last = key.partition(".")
        title = f"[{group} {_quoted(name)}]\n" if name else f"[{group}]\n"
        shown = value if re.fullmatch(r"[\w./:*+@-]+", value) else _quoted(value)
        edited += os.fsencode(f"{title * (title != last_header)}\t{last} = {shown}\n")
        last_header = title
    others = [each for each in parse_config(config) if each[:2] not in changes]
    if parse_config(edited) != others + added:
        raise RefusedError("the real file has a layout that pysbx cannot edit")
    return edited


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def hash_size_of(config: bytes) -> int:
    formats = [each.value for each in parse_config(config) if each.key == "extensions.objectformat"]
    return 32 if formats[-1:] == ["sha256"] else 20


def first_config(hash_size: int) -> bytes:
    """Return what `git init` writes."""
    core = b"[core]\n\trepositoryformatversion = %d\n" % (hash_size != 20)
    core += b"\tfilemode = true\n\tbare = false\n\tlogallrefupdates = true\n"
    return core + b"[extensions]\n\tobjectformat = sha256\n" * (hash_size != 20)
