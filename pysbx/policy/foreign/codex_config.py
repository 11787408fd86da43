"""Codex's config.toml: which permissions it chooses, and their file rules."""

import os

from pysbx._text import suggestion
from pysbx.paths.typed import absolute
from pysbx.policy.builtin import Base
from pysbx.policy.codex import PLACES, EntryReader, access_of, scan_depth
from pysbx.policy.foreign.codex_environment import read_environment
from pysbx.policy.foreign.codex_network import read_network
from pysbx.policy.foreign.codex_tables import Layers
from pysbx.policy.foreign.translation import Translation, cannot_enforce, refuse_unknown_keys
from pysbx.policy.model import Access
from pysbx.policy.nodes import Node
from pysbx.policy.options import Setting

_FULL_ACCESS = ":danger-full-access"
_BUILT_IN: dict[str, dict[str, object]] = {
    ":read-only": {":root": "read"},
    ":workspace": {
        ":root": "read",
        ":workspace_roots": {".": "write"},
        ":tmpdir": "write",
        ":slash_tmp": "write",
    },
    _FULL_ACCESS: {":root": "write"},
}
_MODES = {
    "read-only": ":read-only",
    "workspace-write": ":workspace",
    "danger-full-access": _FULL_ACCESS,
}
_LEFT_OUT_BY = {"exclude_slash_tmp": ":slash_tmp", "exclude_tmpdir_env_var": ":tmpdir"}


def read_codex_config(config: Node, workspace: str) -> tuple[Base, list[Setting]]:
    if config["profile"].value is not None:
        raise cannot_enforce(
            config["profile"],
            "Codex itself no longer reads [profiles]",
            "move that profile's keys to the top of a file of their own",
        )
    out = Translation(workspace)
    chosen = config["default_permissions"]
    is_named = chosen.value is not None or config["permissions"].value is not None
    profile = Layers(_named_profile(config) if is_named else _older_profile(config, out))
    files = _FileReader(out, profile["workspace_roots"])
    places = profile["filesystem"].members()
    depth = places.pop("glob_scan_max_depth", None)
    for place, value in places.items():
        files.add_place(place, value)
    base = files.entries.finish(scan_depth(depth.last) if depth else None, online=False)
    is_open = _FULL_ACCESS in (chosen.value, _MODES.get(config["sandbox_mode"].to(str, "")))
    base = read_network(base, config, profile["network"], is_open, out)
    only_env = read_environment(config.section("shell_environment_policy"), out)
    return base._replace(only_env=only_env, notes=tuple(out.notes)), out.settings


def _named_profile(config: Node) -> list[Node]:
    """Return the profile that `default_permissions` names, after all that it extends."""
    for key in ("sandbox_mode", "sandbox_workspace_write"):
        if config[key].value is not None:
            raise config[key].error(
                "the file also has permission profiles, and it is unclear which should win",
                "keep either default_permissions and [permissions], or the older sandbox_ keys",
            )
    defined = config["permissions"].members()
    chain: dict[str, Node] = {}
    named = config["default_permissions"]
    while (name := named.to(str)) not in _BUILT_IN:
        if name in chain:
            raise named.error(f"it leads in a cycle, back to {name!r:.60}")
        if name not in defined or name.startswith(":"):
            valid = [*(each for each in defined if not each.startswith(":")), *_BUILT_IN]
            raise named.error(f"no profile is named {name!r:.60}", suggestion(name, valid))
        chain[name] = profile = defined[name]
        refuse_unknown_keys(
            profile, "description", "extends", "workspace_roots", "filesystem", "network"
        )
        if (named := profile["extends"]).value is None:
            return [*reversed(chain.values())]
    if chain and name == _FULL_ACCESS:
        raise named.error(f"{name} cannot be extended", "extend :workspace or :read-only")
    return [_built_in(name, config), *reversed(chain.values())]


def _built_in(name: str, config: Node, without: tuple[str, ...] = ()) -> Node:
    places = {place: value for place, value in _BUILT_IN[name].items() if place not in without}
    profile = {"filesystem": places, "network": {"enabled": name == _FULL_ACCESS}}
    return Node(profile, config.source, name)


def _older_profile(config: Node, out: Translation) -> list[Node]:
    """Return what `sandbox_mode` and its table mean, in the form of a profile."""
    mode, table = config["sandbox_mode"], config.section("sandbox_workspace_write")
    refuse_unknown_keys(table, "writable_roots", "network_access", *_LEFT_OUT_BY)
    if mode.value is None:
        name = ":workspace" if _is_known_project(config, out.workspace) else ":read-only"
        out.note(mode, f"is not set, so Codex's default for this folder applies, {name}")
    else:
        name = _MODES[mode.one_of(*_MODES)]
    if name != ":workspace":
        return [_built_in(name, config)]
    without = tuple(place for key, place in _LEFT_OUT_BY.items() if table[key].to(bool, False))
    folder = os.path.dirname(os.path.abspath(config.source))  # as in Codex
    roots = [
        root for root in table["writable_roots"].items() if out.is_of_this_host(root.to(str), root)
    ]
    added = {
        "workspace_roots": {absolute(root.to(str), folder, root.origin): True for root in roots},
        "network": {"enabled": table["network_access"].to(bool, False)},
    }
    return [_built_in(name, config, without), Node(added, config.source, table.place)]


def _is_known_project(config: Node, workspace: str) -> bool:
    """Say whether the user has marked the workspace, or its repository, as trusted or not."""
    top = workspace
    while top != "/" and not os.path.exists(f"{top}/.git"):
        top = os.path.dirname(top)
    folders = {workspace, top} - {"/"}
    return any(
        os.path.normpath(path) in folders and project["trust_level"].value is not None
        for path, project in config["projects"].members().items()
    )


class _FileReader:
    def __init__(self, out: Translation, roots: Layers) -> None:
        self._out = out
        self.entries = EntryReader(out.workspace)
        self._roots = [out.workspace]
        for text, root in roots.members().items():
            if root.last.to(bool) and out.is_of_this_host(text, root.last):
                self._roots.append(absolute(text, out.workspace, root.last.origin))

    def add_place(self, place: str, value: Layers) -> None:
        below = value.members() if type(value.last.value) is dict else {".": value}
        for subpath, word in below.items():
            self._add(place, subpath, word.last)

    def _add(self, place: str, subpath: str, node: Node) -> None:
        access, origin = access_of(node), node.origin
        if not self._out.is_of_this_host(place, node):
            return
        if subpath != "." and not self._out.is_of_this_host(subpath, node):
            return
        if subpath != "." and (subpath.startswith("/") or {".", ".."} & {*subpath.split("/")}):
            raise node.error("a subpath is relative, and has no . or .. in it")
        if place in (":workspace_roots", ":project_roots"):
            for root in self._roots:
                self._add_path(root, subpath, access, node)
        elif place.startswith(("/", "~/")) or place == "~":
            path = place if subpath == "." else f"{place.rstrip('/')}/{subpath}"
            folder = "/" if place.startswith("/") else absolute("~", "/", origin)
            self._add_path(folder, path.removeprefix("~").lstrip("/"), access, node)
        elif not place.startswith(":"):
            raise node.error("the path is not absolute", 'put it under ":workspace_roots"')
        elif place[1:] in PLACES:
            if subpath != ".":
                raise node.error(f"{place} takes no subpaths", "write the whole path")
            self.entries.add_place(place[1:], access, origin)
        elif access == "deny":
            raise cannot_enforce(node, "pysbx does not know this place", "deny it by its path")
        else:
            self._out.note(node, "names an unknown place, so it grants nothing")

    def _add_path(self, folder: str, below: str, access: Access, node: Node) -> None:
        if access != "deny":
            below = f"/{below}".removesuffix("/**").lstrip("/")
        if not any(mark in below for mark in "*?[]"):
            self.entries.add_path(absolute(f"./{below}", folder, node.origin), access, node.origin)
        elif access == "deny":
            self.entries.deny_matches(f"./{below}", folder, node.origin)
        else:
            raise node.error("in Codex only a deny takes patterns", "name the folder itself")
