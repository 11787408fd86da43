"""Codex's permission-profile JSON, and its --managed-network value."""

from __future__ import annotations

import json
import os

from pysbx._errors import BadValueError, ProfileError
from pysbx._text import suggestion
from pysbx._typing import TYPE_CHECKING, Any
from pysbx.paths.typed import file_name_text
from pysbx.profile.builtin import Base, system_rules, tmpdir_rules
from pysbx.profile.file_rules import deny_rules
from pysbx.profile.model import ALL_SOCKETS, Access, Glob, Network, Rule

if TYPE_CHECKING:
    from typing import TypeVar

    _T = TypeVar("_T")

_ACCESS: dict[str, Access] = {"read": "read", "write": "write", "deny": "deny", "none": "deny"}
# On one path the later rule wins, and in Codex deny beats write, which beats read.
_PRECEDENCE = ("read", "write", "deny")
_KINDS = (
    *("root", "minimal", "project_roots", "current_working_directory"),
    *("tmpdir", "slash_tmp", "unknown"),
)
_JSON_TYPES = {
    dict: "an object",
    list: "a list",
    str: "text",
    bool: "true or false",
    int: "a number",
}


class _Node:
    """A JSON value that knows where it is, so that an error can name the field."""

    def __init__(self, value: Any, source: str, place: str = "") -> None:
        self.value = value
        self.source = source
        self.place = place

    def __getitem__(self, key: str) -> _Node:
        return _Node(self.to(dict).get(key), self.source, f"{self.place}.{key}".lstrip("."))

    @property
    def origin(self) -> str:
        return f"{self.place} in {self.source}" if self.place else self.source

    def error(self, cause: str, fix: str = "") -> ProfileError:
        return ProfileError(f"{self.origin}: {cause}.", fix=fix)

    def to(self, wanted: type[_T], default: _T | None = None) -> _T:
        value = default if self.value is None else self.value
        if type(value) is not wanted:
            raise self.error(
                "it is missing" if value is None else f"it takes {_JSON_TYPES[wanted]}"
            )
        return value

    def items(self) -> list[_Node]:
        values = enumerate(self.to(list, []))
        return [_Node(value, self.source, f"{self.place}[{index}]") for index, value in values]

    def one_of(self, *words: str) -> str:
        word = self.to(str)
        if word not in words:
            raise self.error(f"{word!r:.60} is not a valid value", suggestion(word, words))
        return word

    def only_keys(self, *keys: str) -> None:
        for key in self.to(dict, {}):
            if key not in keys:
                raise self.error(f"unknown key {key!r:.60}", suggestion(key, keys))

    def path_text(self) -> str:
        text = self.to(str)
        try:
            return file_name_text(text)
        except BadValueError as problem:
            raise self.error(str(problem), problem.fix) from None


def _parse(text: str, source: str) -> _Node:
    try:
        return _Node(json.loads(text, object_pairs_hook=_without_repeats), source)
    except (ValueError, RecursionError) as error:
        raise ProfileError(f"{source} is not valid JSON: {error}.") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """The later of two `entries` would silently drop the denies of the earlier."""
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members:
            raise ValueError(f"the key {key!r:.60} appears twice")
        members[key] = value
    return members


def codex_base(text: str, workspace: str, source: str) -> Base:
    profile = _parse(text, source)
    if "type" not in profile.to(dict):
        return _untagged(profile, workspace)
    kind = profile["type"].one_of("managed", "external", "disabled")
    online = kind == "disabled" or profile["network"].one_of("restricted", "enabled") == "enabled"
    files = profile["file_system"]
    reader = _EntryReader(workspace)
    if kind != "managed" or files["type"].one_of("restricted", "unrestricted") == "unrestricted":
        reader.add_root("write", source)
        return reader.finish(None, online)
    files["entries"].to(list)
    for entry in files["entries"].items():
        reader.add_entry(entry)
    return reader.finish(_depth(files), online)


def _untagged(profile: _Node, workspace: str) -> Base:
    profile.only_keys("file_system", "network")
    reader = _EntryReader(workspace)
    depth = None
    if (files := profile["file_system"]).value is not None:
        files.only_keys("read", "write", "entries", "glob_scan_max_depth")
        for word in ("read", "write"):
            for path in files[word].items():
                reader.add_literal(path, _ACCESS[word], path.origin)
        for entry in files["entries"].items():
            reader.add_entry(entry)
        depth = _depth(files)
    network = profile["network"]
    return reader.finish(depth, network.value is not None and network["enabled"].to(bool, False))


def _depth(files: _Node) -> int | None:
    depth = files["glob_scan_max_depth"]
    if depth.value is None:
        return None
    if depth.to(int) < 1:
        raise depth.error("it takes a whole number, 1 or more")
    return min(depth.to(int), 2**31 - 1)


class _EntryReader:
    def __init__(self, workspace: str) -> None:
        self._workspace = workspace
        self._rules: list[Rule] = []
        self._system_rules: list[Rule] = []  # alone, these do not narrow a writable root
        self._globs: list[Glob] = []
        self._notes: list[str] = []
        self._full_disk = False

    def finish(self, depth: int | None, online: bool) -> Base:
        is_open = self._full_disk and all(
            rule.access == "write" or (rule.path, rule.access) == ("/", "read")
            for rule in self._rules
        )
        rules = self._rules if is_open and not self._globs else [*self._system_rules, *self._rules]
        return Base(
            tuple(sorted(rules, key=lambda rule: _PRECEDENCE.index(rule.access))),
            tuple(self._globs),
            depth,
            self._full_disk,
            network="on" if online else "off",
            sockets_follow_network=True,
            notes=tuple(self._notes),
        )

    def add_entry(self, entry: _Node) -> None:
        access = _ACCESS[entry["access"].one_of(*_ACCESS)]
        if entry["missing_path_behavior"].value is not None:
            entry["missing_path_behavior"].one_of("skip")
        path = entry["path"]
        kind = path["type"].one_of("path", "glob_pattern", "special")
        if kind == "path":
            self.add_literal(path["path"], access, entry.origin)
        elif kind == "glob_pattern":
            self._add_pattern(path["pattern"], access, entry.origin)
        else:
            self._add_special(path["value"], access, entry.origin)

    def add_root(self, access: Access, origin: str) -> None:
        self._rules.append(Rule("/", access, origin))
        self._full_disk |= access == "write"

    def add_literal(self, path: _Node, access: Access, origin: str) -> None:
        text = path.path_text()
        if text[:1].isalpha() and text[1:3] in (":\\", ":/"):
            self._notes.append(f"{origin} names a Windows path, which means nothing here")
        elif text.startswith("/"):
            self._rules.append(Rule(os.path.normpath(text), access, origin))
        else:
            raise path.error(f"{text!r:.100} is not an absolute path")

    def _add_pattern(self, pattern: _Node, access: Access, origin: str) -> None:
        text = pattern.path_text()
        if access != "deny":
            self._notes.append(f"{origin} has no effect, as in Codex: only a deny takes patterns")
        elif not text or text.startswith("codex-project-roots://"):
            raise pattern.error(f"{text!r:.100} names no path", "write a path pattern")
        else:
            rules, globs = deny_rules(text, self._workspace, origin)
            self._rules += rules
            self._globs += globs

    def _add_special(self, value: _Node, access: Access, origin: str) -> None:
        kind = value["kind"].one_of(*_KINDS)
        if kind == "root":
            self.add_root(access, origin)
        elif kind == "minimal" and access == "deny":
            self._rules += [rule._replace(access=access) for rule in system_rules(origin)]
        elif kind == "minimal":
            self._system_rules = system_rules(origin)
        elif kind == "tmpdir":
            self._rules += [rule._replace(access=access) for rule in tmpdir_rules(origin)]
        elif kind == "slash_tmp":
            self._rules.append(Rule("/tmp", access, origin, temporary=True))
        elif kind != "unknown":
            below = "" if value["subpath"].value is None else value["subpath"].path_text()
            path = os.path.normpath(os.path.join(self._workspace, below))
            self._rules.append(Rule(path, access, origin))
        elif access == "deny":
            name = value["path"].to(str)
            raise value.error(f"cannot deny the unknown place {name!r:.60}", "deny it by its path")
        else:
            self._notes.append(f"{origin} names an unknown place, so it grants nothing")


def managed_network(text: str) -> Network:
    settings = _parse(text, "--managed-network")
    ports = tuple(port.to(int) for port in settings["loopbackPorts"].items())
    all_sockets = settings["dangerouslyAllowAllUnixSockets"].to(bool, False)
    return Network("proxy", allow_sockets=(ALL_SOCKETS,) if all_sockets else (), proxy_ports=ports)
