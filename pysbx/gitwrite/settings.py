"""The settings that may come back to the real repository, and how they are written there."""

import os
import re
from typing import NamedTuple

from pysbx._text import printable
from pysbx.git.config import Setting, parse_config
from pysbx.git.redaction import without_secrets
from pysbx.gitwrite.errors import ConflictError, RefusedError
from pysbx.gitwrite.refs import is_ref_name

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
    **dict.fromkeys(("core.sparsecheckout", "core.sparsecheckoutcone", "index.sparse"), _SWITCH),
    **dict.fromkeys(("extensions.worktreeconfig", "core.splitindex", "rerere.enabled"), _SWITCH),
    **dict.fromkeys(("core.ignorecase", "core.quotepath", "core.untrackedcache"), _SWITCH),
    **dict.fromkeys(("extensions.relativeworktrees", "maintenance.auto"), _SWITCH),
    "lfs.repositoryformatversion": "0",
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

_MAX_SIZE = 2**20  # bytes
_MAX_REMOTES = 20

Key = tuple[str, str]  # as a Setting's first two fields


class Formats(NamedTuple):
    hash_name: str = "sha1"
    has_tables: bool = False  # its refs are in the reftable format
    is_partial: bool = False  # a remote promises the objects that it lacks

    @property
    def config(self) -> bytes:
        """What `git init` writes."""
        extensions = b"\tobjectformat = sha256\n" * (self.hash_name == "sha256")
        extensions += b"\trefstorage = reftable\n" * self.has_tables
        core = b"[core]\n\trepositoryformatversion = %d\n" % bool(extensions)
        core += b"\tfilemode = true\n\tbare = false\n\tlogallrefupdates = true\n"
        return core + (extensions and b"[extensions]\n" + extensions)

    @property
    def zero(self) -> str:
        return "0" * (64 if self.hash_name == "sha256" else 40)


def formats_of(config: bytes) -> Formats:
    values = {each.key: each.value for each in parse_config(config[:_MAX_SIZE])}
    return Formats(
        "sha256" if values.get("extensions.objectformat") == "sha256" else "sha1",
        values.get("extensions.refstorage") == "reftable",
        "remote.promisor" in values or "extensions.partialclone" in values,
    )


class SettingsChange:
    """What a command has done to one file of settings.

    `inherited` is a file whose settings git copies into this one, as for a new worktree.
    """

    def __init__(self, base: bytes, new: bytes, inherited: bytes = b"") -> None:
        if len(new) > _MAX_SIZE:
            raise RefusedError("its settings have more than 1 MiB")
        self._before = before = _by_key(parse_config(base))
        after, known = _by_key(parse_config(new)), _by_key(parse_config(inherited))
        changed = [key for key in {**before, **after} if before.get(key) != after.get(key)]
        remotes = {name for key, name in before if key == "remote.url"}
        # git takes the name of a remote with no address for a folder's, so an address never goes.
        self.new_remotes = [
            (name, url)
            for key, name in changed
            if key == "remote.url" and name not in remotes and re.fullmatch(_NAME, name)
            if _all_match(_URL, after[key, name])
            for url in after[key, name]
        ]
        if len(self.new_remotes) > _MAX_REMOTES:
            raise RefusedError("it adds too many remotes")
        added = {name for name, _ in self.new_remotes}
        of_branches = [(key, each) for (key, _), each in before.items() if key[:7] == "branch."]
        self.harmless: dict[Key, list[str]] = {}
        self.refused: dict[Key, list[str]] = {}
        for key, name in changed:
            values = after.get((key, name), [])
            is_harmless = (
                (key == "remote.url" and name in added)
                or _is_harmless(key, name, values, remotes | added)
                or known.get((key, name)) == values
                # git raises it to turn an extension on.
                or (key == "core.repositoryformatversion" and values == ["1"])
                # A branch's settings go with it, and move when it is renamed.
                or (key[:7] == "branch." and (not values or (key, values) in of_branches))
            )
            (self.harmless if is_harmless else self.refused)[key, name] = values

    @property
    def why_refused(self) -> str:
        key, name = next(iter(self.refused))
        shown = printable((key.replace(".", f".{name}.", 1) if name else key)[:100])
        return f"the setting {shown} is not known to be harmless"

    def applied_to(self, real: bytes) -> bytes:
        """Return the real file with the harmless changes. The host must not have made others."""
        now = _by_key(parse_config(without_secrets(real)))
        for key, values in self.harmless.items():
            if now.get(key, []) not in (self._before.get(key, []), values):
                raise ConflictError(f"the setting {printable(key[0])} has been changed outside")
        due = {key: values for key, values in self.harmless.items() if now.get(key, []) != values}
        if len(edited := _edited(real, due) if due else real) > max(len(real), _MAX_SIZE):
            raise RefusedError("its settings have more than 1 MiB")  # no launch could read them
        return edited

    def with_the_refused(self, real: bytes) -> bytes:
        return _edited(real, self.refused)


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
