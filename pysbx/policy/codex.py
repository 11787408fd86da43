"""Codex's permission-profile JSON, and its --managed-network value."""

import os

from pysbx.policy.builtin import Base, system_rules, tmpdir_rules
from pysbx.policy.file_rules import deny_rules
from pysbx.policy.model import ALL_SOCKETS, Access, Glob, Network, Rule
from pysbx.policy.nodes import Node, parse_json

_ACCESS: dict[str, Access] = {"read": "read", "write": "write", "deny": "deny", "none": "deny"}
# On one path the later rule wins, and in Codex deny beats write, which beats read.
_PRECEDENCE = ("read", "write", "deny")
PLACES = ("root", "minimal", "tmpdir", "slash_tmp")
_KINDS = (*PLACES, "project_roots", "current_working_directory", "unknown")


def codex_base(text: str, workspace: str, source: str) -> Base:
    return launcher_base(parse_json(text, source), workspace)


def launcher_base(profile: Node, workspace: str) -> Base:
    if "type" not in profile.to(dict):
        return _untagged(profile, workspace)
    kind = profile["type"].one_of("managed", "external", "disabled")
    online = kind == "disabled" or profile["network"].one_of("restricted", "enabled") == "enabled"
    files = profile["file_system"]
    reader = EntryReader(workspace)
    if kind != "managed" or files["type"].one_of("restricted", "unrestricted") == "unrestricted":
        reader.add_root("write", profile.origin)
        return reader.finish(None, online)
    files["entries"].to(list)
    for entry in files["entries"].items():
        reader.add_entry(entry)
    return reader.finish(scan_depth(files["glob_scan_max_depth"]), online)


def _untagged(profile: Node, workspace: str) -> Base:
    profile.only_keys("file_system", "network")
    reader = EntryReader(workspace)
    depth = None
    if (files := profile["file_system"]).value is not None:
        files.only_keys("read", "write", "entries", "glob_scan_max_depth")
        for word in ("read", "write"):
            for path in files[word].items():
                reader.add_literal(path, _ACCESS[word], path.origin)
        for entry in files["entries"].items():
            reader.add_entry(entry)
        depth = scan_depth(files["glob_scan_max_depth"])
    network = profile["network"]
    return reader.finish(depth, network.value is not None and network["enabled"].to(bool, False))


def access_of(word: Node) -> Access:
    return _ACCESS[word.one_of(*_ACCESS)]


def scan_depth(depth: Node) -> int | None:
    if depth.value is None:
        return None
    if depth.to(int) < 1:
        raise depth.error("it takes a whole number, 1 or more")
    return min(depth.to(int), 2**31 - 1)


class EntryReader:
    """Collects file rules, and settles them by Codex's precedence."""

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

    def add_entry(self, entry: Node) -> None:
        access = access_of(entry["access"])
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

    def add_literal(self, path: Node, access: Access, origin: str) -> None:
        text = path.path_text()
        if text[:1].isalpha() and text[1:3] in (":\\", ":/"):
            self._notes.append(f"{origin} names a Windows path, which means nothing here")
        elif text.startswith("/"):
            self.add_path(text, access, origin)
        else:
            raise path.error(f"{text!r:.100} is not an absolute path")

    def add_path(self, path: str, access: Access, origin: str) -> None:
        self._rules.append(Rule(os.path.normpath(path), access, origin))

    def deny_matches(self, pattern: str, base: str, origin: str) -> None:
        rules, globs = deny_rules(pattern, base, origin)
        self._rules += rules
        self._globs += globs

    def add_place(self, kind: str, access: Access, origin: str) -> None:
        """Add one of the PLACES."""
        if kind == "root":
            self.add_root(access, origin)
        elif kind == "minimal" and access == "deny":
            self._rules += [rule._replace(access=access) for rule in system_rules(origin)]
        elif kind == "minimal":
            self._system_rules = system_rules(origin)
        elif kind == "tmpdir":
            self._rules += [rule._replace(access=access) for rule in tmpdir_rules(origin)]
        else:
            self._rules.append(Rule("/tmp", access, origin, temporary=True))

    def _add_pattern(self, pattern: Node, access: Access, origin: str) -> None:
        text = pattern.path_text()
        if access != "deny":
            self._notes.append(f"{origin} has no effect, as in Codex: only a deny takes patterns")
        elif not text or text.startswith("codex-project-roots://"):
            raise pattern.error(f"{text!r:.100} names no path", "write a path pattern")
        else:
            self.deny_matches(text, self._workspace, origin)

    def _add_special(self, value: Node, access: Access, origin: str) -> None:
        kind = value["kind"].one_of(*_KINDS)
        if kind in PLACES:
            self.add_place(kind, access, origin)
        elif kind != "unknown":
            below = "" if value["subpath"].value is None else value["subpath"].path_text()
            self.add_path(os.path.join(self._workspace, below), access, origin)
        elif access == "deny":
            name = value["path"].to(str)
            raise value.error(f"cannot deny the unknown place {name!r:.60}", "deny it by its path")
        else:
            self._notes.append(f"{origin} names an unknown place, so it grants nothing")


def managed_network(text: str) -> Network:
    settings = parse_json(text, "--managed-network")
    ports = tuple(port.to(int) for port in settings["loopbackPorts"].items())
    all_sockets = settings["dangerouslyAllowAllUnixSockets"].to(bool, False)
    return Network("proxy", allow_sockets=(ALL_SOCKETS,) if all_sockets else (), proxy_ports=ports)
