"""sandbox-runtime's settings file. The `sandbox` block of Claude Code has the same tables."""

import difflib
import ipaddress
import os

from pysbx.policy.builtin import Base
from pysbx.policy.domains import join_authority, parse_pattern
from pysbx.policy.foreign.file_lists import LISTS, FileLists, Kind
from pysbx.policy.foreign.translation import (
    Translation,
    cannot_enforce,
    is_comment,
    refuse_an_upstream_proxy,
    refuse_unknown_keys,
)
from pysbx.policy.model import ALL_SOCKETS, Glob, Rule
from pysbx.policy.nodes import Node
from pysbx.policy.options import Setting

TOP_KEYS = (
    *("filesystem", "network", "credentials", "mandatoryDenySearchDepth"),
    # The rest weaken a wall, belong to another system, or name that tool's own helpers.
    *("enableWeakerNestedSandbox", "enableWeakerNetworkIsolation", "ignoreViolations"),
    *("allowAppleEvents", "allowPty", "windows", "git"),
    *("ripgrep", "seccomp", "bwrapPath", "socatPath", "javaAgentJarPath"),
)
FILE_KEYS = (*LISTS, "disabled", "allowGitConfig", "allowManagedReadPathsOnly")
_OTHER_PROXIES = ("httpProxyPort", "socksProxyPort", "mitmProxy", "parentProxy", "filterRequest")
NETWORK_KEYS = (
    *("allowedDomains", "deniedDomains", "deniedResolvedAddresses", *_OTHER_PROXIES),
    *("allowUnixSockets", "allowAllUnixSockets", "allowLocalPorts", "tlsTerminate"),
    # The rest hold here anyway, or mean nothing on Linux.
    *("strictAllowlist", "allowManagedDomainsOnly", "deniedDomainReasons"),
    *("allowLocalBinding", "allowMachLookup"),
)

# What that tool keeps read-only in the workspace, whatever its settings say.
_GUARDED_FILES = (
    *(".bashrc", ".bash_profile", ".zshrc", ".zprofile", ".profile"),
    *(".gitconfig", ".gitmodules", ".ripgreprc", ".mcp.json"),
)
_GUARDED_FOLDERS = (".vscode", ".idea", ".claude/commands", ".claude/agents")
_DEFAULT_DEPTH, _MAX_DEPTH = 3, 10

# Our proxy refuses a name that resolves into one of these, without being told.
_LOCAL_RANGES = (
    *("0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16"),
    *("172.16.0.0/12", "192.168.0.0/16", "198.18.0.0/15", "224.0.0.0/3"),
    *("fc00::/7", "fe80::/10", "ff00::/8"),
)


def read_sandbox_runtime(top: Node, workspace: str) -> tuple[Base, list[Setting]]:
    reader = SettingsReader(top, workspace, workspace)
    for key, node in top.members().items():
        if key in TOP_KEYS or is_comment(key):
            continue
        if key in (*FILE_KEYS, *NETWORK_KEYS):
            table = "filesystem" if key in FILE_KEYS else "network"
            raise cannot_enforce(node, "it is in the wrong place", f"move it into {table}")
        if near := difflib.get_close_matches(key[:100], TOP_KEYS, 1, 0.8):
            raise cannot_enforce(node, "it looks like a slip", f"did you mean {near[0]}?")
        reader.out.note(node, "is no setting of sandbox-runtime, so it is ignored")
    return reader.finish()


class SettingsReader:
    """Reads the tables below `top`. Relative paths in them start at `folder`."""

    def __init__(self, top: Node, workspace: str, folder: str) -> None:
        self.out = Translation(workspace)
        self.files = FileLists(self.out)
        self._top, self._folder = top, folder
        self._filesystem, self._network = top.section("filesystem"), top.section("network")
        refuse_unknown_keys(self._filesystem, *FILE_KEYS)
        refuse_unknown_keys(self._network, *NETWORK_KEYS)
        self.has_file_rules = not self._filesystem["disabled"].to(bool, False)
        self.ignored_lists: tuple[Kind, ...] = ()
        self.allowed, self.denied = (
            [(node.to(str), node) for node in self._network[key].items()]
            for key in ("allowedDomains", "deniedDomains")
        )

    def add_entry(self, kind: Kind, text: str, folder: str, node: Node) -> None:
        if kind in self.ignored_lists:
            self.out.note(node, "is skipped: a project cannot widen what its own settings block")
        else:
            self.files.add(kind, text, folder, node)

    def finish(self) -> tuple[Base, list[Setting]]:
        base = self._read_files()
        self._read_domains()
        self._read_addresses()
        self._read_sockets()
        return base._replace(network="loopback", notes=tuple(self.out.notes)), self.out.settings

    def _read_files(self) -> Base:
        if not self.has_file_rules:
            self.out.note(self._filesystem["disabled"], "leaves only the credentials denied")
            self.files = FileLists(self.out)
        self._read_credentials(self._top.section("credentials"))
        if not self.has_file_rules:
            denied = self.files.settle(self._top.origin)
            everything = Rule("/", "write", self._filesystem["disabled"].origin)
            return Base((*denied.rules[1:], everything), denied.globs, full_disk=True)
        for kind in LISTS:
            for node in self._filesystem[kind].items():
                self.add_entry(kind, node.to(str), self._folder, node)
        self._guard_workspace()
        return self.files.settle(self._top.origin)

    def _guard_workspace(self) -> None:
        workspace, origin = self.out.workspace, f"always protected by {self._top.source}"
        names = [*_GUARDED_FILES, *_GUARDED_FOLDERS]
        in_git = [".git/hooks"]
        in_git += [] if self._filesystem["allowGitConfig"].to(bool, False) else [".git/config"]
        # Without such a grant, all of .git is protected already.
        if os.path.isdir(f"{workspace}/.git") and self.files.grants_writing_in(f"{workspace}/.git"):
            names += in_git
        for name in names:
            self.files.add_path("denyWrite", f"{workspace}/{name}", origin)
        depth = self._top["mandatoryDenySearchDepth"]
        if not 1 <= depth.to(int, _DEFAULT_DEPTH) <= _MAX_DEPTH:
            raise depth.error(f"it takes a whole number, 1 to {_MAX_DEPTH}")
        for pattern in _nested_patterns(depth.to(int, _DEFAULT_DEPTH), in_git):
            self.files.add_glob(Glob(workspace, pattern, origin, "read"), depth)

    def _read_credentials(self, table: Node) -> None:
        refuse_unknown_keys(table, "files", "envVars", "allowPlaintextInject", "awsPairs", "sigv4")
        for entry in table["files"].items():
            self.files.add("credential", entry["path"].to(str), self._folder, entry)
        for entry in table["envVars"].items():
            self.out.add("unset_env", entry["name"].to(str), entry)
            if entry["mode"].one_of("deny", "mask") == "mask":
                self._read_masked_variable(entry)
        for entry in table["files"].items():
            if entry["mode"].one_of("deny", "mask") == "mask":
                self.out.note(entry, "is hidden and not masked: pysbx masks only variables")

    def _read_masked_variable(self, entry: Node) -> None:
        name, hosts = entry["name"].to(str), self._hosts_for(entry)
        if entry["extract"].value is not None or entry["decode"].value is not None:
            self.out.note(entry, "is hidden and not masked: pysbx masks only whole values")
        elif not hosts:
            self.out.note(entry, "is hidden and not masked: no allowed host may get it")
        elif os.environ.get(name):
            for host in hosts:
                self.out.add("secrets", f"{name}@{host}", entry)

    def _hosts_for(self, entry: Node) -> list[str]:
        """Return a masked variable's hosts. A secret allows its host, so each must be allowed."""
        if any(text == "*" for text, _ in self.denied):
            return []
        try:
            allowed = [parse_pattern(text) for text, _ in self.allowed]
            named = [parse_pattern(node.to(str)) for node in entry["injectHosts"].items()]
        except ValueError as error:
            raise entry.error(f"one of its hosts is not a domain pattern: {error}") from None
        if entry["injectHosts"].value is None:
            named = allowed
        hosts = [
            join_authority(narrow.host, one.port or other.port)
            for one in named
            for other in allowed
            if None in (one.port, other.port) or one.port == other.port
            for narrow, wide in ((one, other), (other, one))
            if wide.covers(narrow.host) and narrow.host != "*"
        ]
        return list(dict.fromkeys(hosts))

    def _read_domains(self) -> None:
        for key in _OTHER_PROXIES:
            if self._network[key].value is not None:
                fix = "remove it, and name that proxy in https_proxy and http_proxy for pysbx"
                raise cannot_enforce(self._network[key], "pysbx has a proxy of its own", fix)
        if (inspection := self._network["tlsTerminate"]).value is not None:
            self.out.note(inspection, "has no effect: pysbx ends TLS only where a secret goes")
        for pattern, node in self.denied:
            if pattern == "*":
                self.out.note(node, "denies every host, so none is allowed")
                self.allowed = []
            else:
                self.out.add("deny_domains", pattern, node)
        for pattern, node in self.allowed:
            self.out.add("allow_domains", pattern, node)

    def _read_addresses(self) -> None:
        addresses = self._network["deniedResolvedAddresses"]
        for node in addresses.items():
            try:
                block = ipaddress.ip_network(node.to(str), strict=False)
            except ValueError:
                raise node.error("it is neither an address nor a range of them") from None
            if any(
                block[0] in local and block[-1] in local
                for local in map(ipaddress.ip_network, _LOCAL_RANGES)
            ):
                continue
            if block.num_addresses > 1:
                why = "pysbx denies single addresses and all local ranges, but no other range"
                raise cannot_enforce(node, why, "list its addresses one by one")
            self.out.add("deny_domains", str(block[0]), node)
        if addresses.items() and self.allowed:
            refuse_an_upstream_proxy(addresses, "pysbx's proxy would leave the resolving to")

    def _read_sockets(self) -> None:
        for node in self._network["allowLocalPorts"].items():
            self.out.add("allow_ports", node.to(int), node)
        if (everything := self._network["allowAllUnixSockets"]).to(bool, False):
            self.out.add("allow_sockets", ALL_SOCKETS, everything)
        for node in self._network["allowUnixSockets"].items():
            self.out.allow_socket(node.to(str), node)


def _nested_patterns(depth: int, in_git: list[str]) -> list[str]:
    """Return patterns for the guarded names in subfolders, as far as a file `depth` levels down.

    node_modules is left out, or a package with such a file could never be removed.
    """
    way = "{" + ",".join(_all_names_but("node_modules")) + "}/"
    patterns = []
    for levels_left in reversed(range(1, depth)):
        for names, inside in ((_GUARDED_FILES, 0), (_GUARDED_FOLDERS, 1), (in_git, 0)):
            if near := [name for name in names if name.count("/") + inside < levels_left]:
                patterns.append(way + (f"{{{','.join(near)}}}" if near[1:] else near[0]))
        way += "*/"
    return patterns


def _all_names_but(name: str) -> list[str]:
    differing = [f"{name[:at]}[!{letter}]*" for at, letter in enumerate(name)]
    return [*differing, *(name[:length] for length in range(1, len(name))), f"{name}?*"]
