"""Turn a program's services into network rules, by the user's variables and settings."""

import glob
import os
import re
import socket
from collections.abc import Iterator, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import urlsplit

from pysbx._errors import ProfileError
from pysbx.policy import documents
from pysbx.policy.agent_folders import may_be_planted
from pysbx.policy.domains import address_of, join_authority, normalise_host
from pysbx.policy.options import Setting
from pysbx.policy.program import format_of
from pysbx.policy.program_model import Program, Service, SettingsFile

# How settings name a variable in place of a value.
_REFERENCE = r"(?:\{env:|\$\{?)(\w+)\}?"
_SHORTEST_KEY = 8  # a shorter one is a dummy for a local server


def rules_for_services(program: Program, later: list[Setting]) -> list[Setting]:
    """Return one tier of settings. `later` are those that will follow it."""
    sources = _Sources(program, later)
    return [
        Setting(key, value, f"the services of {program.name}")
        for service in program.services
        for item in (sources.find(service.for_each) if service.for_each else [None])
        for key, value in dict.fromkeys(_rules(service, item, sources))
    ]


class _Sources:
    def __init__(self, program: Program, later: list[Setting]) -> None:
        self._program = program
        self._documents: dict[str, documents.Document] = {}
        self._assigned = dict(each.value for each in later if each.key == "set_env")
        self._decided = [each.value for each in later if each.key in ("keep_env", "unset_env")]
        self.variables: Mapping[str, str] = {**os.environ, **self._assigned}

    def is_decided(self, name: str) -> bool:
        """Say whether the user has said what becomes of a variable."""
        return name in self._assigned or any(fnmatchcase(name, each) for each in self._decided)

    def find(self, sources: tuple[str, ...], item: object = None) -> list[Any]:
        found: list[Any] = []
        for source in sources:
            file, mark, key = source.rpartition("#")
            if file:
                folder, name = os.path.split(file)
                paths = (f"{folder}/{each}" for each in sorted(glob.glob(name, root_dir=folder)))
                # A new file could otherwise name any variable, and a host to send it to.
                paths = (each for each in paths if each == file or not may_be_planted(each))
                found += [x for path in paths for x in documents.select(self._document(path), key)]
            elif mark:
                found += documents.select(item, key)
            else:
                found.append(self.variables.get(source[1:]) if source[:1] == "$" else source)
        return [each for each in found if each]

    def texts(self, sources: tuple[str, ...], item: object) -> list[str]:
        lists = (each if isinstance(each, list) else [each] for each in self.find(sources, item))
        return [each.strip("\"' ") for found in lists for each in found if isinstance(each, str)]

    def _document(self, path: str) -> documents.Document:
        if path not in self._documents:
            content = b""
            if os.path.isfile(path):
                with suppress(PermissionError), open(path, "rb") as file:
                    content = file.read(documents.LARGEST_DOCUMENT + 1)
            listed = (
                x for x in self._program.settings if x.path == path or fnmatchcase(path, x.path)
            )
            kind = format_of(next(listed, SettingsFile(path)), path)
            kind = kind if kind in documents.FORMATS else "json"
            self._documents[path] = documents.parse_settings(content, kind, path)
        return self._documents[path]


def _rules(service: Service, item: object, sources: _Sources) -> Iterator[tuple[str, str]]:
    variables = sources.variables
    names = [re.sub(_REFERENCE, r"\1", each) for each in sources.texts(service.keys, item)]
    names = [name for name in names if variables.get(name)]
    urls = [
        re.sub(_REFERENCE, lambda match: variables.get(match[1], ""), each)
        for each in sources.texts(service.urls, item)
    ]
    sites = [_site(url) for url in urls if url]
    if service.only_with and not (sites or sources.find(service.only_with, item)):
        return
    hosts = [join_authority(host, port) for host, port, _ in sites]
    yield from (("allow_domains", host) for host in (*service.hosts, *hosts))
    for host, port, _ in sites:
        yield from (("allow_domains", join_authority(each, port)) for each in _addresses(host))
    for name in names:
        if sources.is_decided(name):
            continue
        if len(variables[name]) < _SHORTEST_KEY:
            yield "keep_env", name
            continue
        for host, _, is_safe in sites:
            if not is_safe:
                raise ProfileError(
                    f"${name} would go to {host} in plain HTTP, which no secret may.",
                    fix=f"use https, or let the command have the key with --keep-env {name}",
                )
        # A key for another address must not go to the vendor.
        yield from (("secrets", f"{name}@{host}") for host in hosts or service.hosts)


def _site(url: str) -> tuple[str, int, bool]:
    """Return a base URL's host and port, and whether what is sent there stays private."""
    try:
        parts = urlsplit(url)
        port = parts.port or {"http": 80, "https": 443}[parts.scheme]
        host = normalise_host(parts.hostname or "")
    except (ValueError, KeyError):
        shown = re.sub(r"//.*@", "//", url.partition("?")[0])
        raise ProfileError(f"the base URL {shown!r:.100} is not an http or https URL.") from None
    address = address_of(host)
    is_loopback = address.is_loopback if address else f".{host}".endswith(".localhost")
    return host, port, parts.scheme == "https" or is_loopback


def _addresses(host: str) -> list[str]:
    """Return a name's local addresses. The proxy dials none that no rule spells out."""
    if address_of(host) or host == "localhost":
        return []
    try:
        found = {str(each[4][0]) for each in socket.getaddrinfo(host, None)}
    except OSError:  # another proxy may resolve it
        return []
    return sorted(each for each in found if (one := address_of(each)) and not one.is_global)
