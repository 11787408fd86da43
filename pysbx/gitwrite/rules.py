"""What a sandbox's policy means for its git transactions. A draft keeps it for `apply`."""

import os
from typing import NamedTuple

from pysbx import _native
from pysbx.git.config import parse_config
from pysbx.git.finding import gits_on_path
from pysbx.git.reading import read_start, real_path
from pysbx.gitwrite.real import RealFolder
from pysbx.paths.resolve import is_within, parent_of
from pysbx.plan.files.repositories.writing import guarded_paths
from pysbx.plan.spec import LaunchSpec
from pysbx.policy.git_write import GitCopy
from pysbx.store.fields import read_fields, write_fields


class Rules(NamedTuple):
    """Paths are the host's, but for `guarded` and `watched`, which count from a checkout's top."""

    programs: tuple[str, ...]  # git, and the choice of bwrap
    guarded: tuple[str, ...] = ()  # no commit of a command's may change these
    watched: tuple[str, ...] = ()  # missing, and obeyed outside the sandbox if they appear
    metadata: tuple[str, ...] = ()  # what pysbx has made read-only by itself
    read_only: tuple[str, ...] = ()  # what else is read-only inside something writable
    denied: tuple[str, ...] = ()
    writable: tuple[str, ...] = ()
    borrowed: tuple[str, ...] = ()  # other repositories' objects that the command can read
    remotes: tuple[str, ...] = ()  # the folders among the remotes that it can read, and not write

    def can_write(self, path: str) -> bool:
        rules = (*self.metadata, *self.read_only, *self.denied, *self.writable)
        deepest = max([each for each in rules if is_within(path, each)], key=len, default="")
        return deepest in self.writable

    def is_ruled_by_the_user(self, path: str) -> bool:
        """Say whether a rule other than pysbx's own protections keeps commands from a path.

        A grant lifts what is closed around it, as the workspace does in the home folder.
        """
        grant = max([each for each in self.writable if is_within(path, each)], key=len, default="/")
        rules = self.read_only + self.denied
        return any(is_within(path, each) and is_within(each, grant) for each in rules)

    def restricts_part_of(self, folder: str) -> bool:
        return any(is_within(e, folder) for e in (*self.metadata, *self.read_only, *self.denied))

    def protected_in(self, checkout: str) -> list[str]:
        """Return the read-only paths of a checkout, counted from its top."""
        paths = [each for each in self.metadata + self.read_only if is_within(each, checkout)]
        relative = [path[len(checkout) :].lstrip("/") for path in paths]
        return [path for path in relative if path and "/.git/" not in f"/{path}/"]


def rules_of(spec: LaunchSpec, git: GitCopy) -> Rules:
    files, profile = spec.plan.files.host, spec.plan.profile
    groups: dict[str, list[str]] = {"metadata": [], "read": [], "deny": [], "write": []}
    for path, entry in files.changes:
        is_private = path in profile.view.private_folders or entry.access in ("private", "hidden")
        if entry.access == "read" and files.surrounding(path) == "write":
            groups["metadata" if entry.source == "metadata" else "read"].append(path)
        elif entry.access != "read":
            groups["deny" if is_private else entry.access].append(path)

    def relative(paths: list[str]) -> list[str]:
        return [path[len(git.checkout) + 1 :] for path in paths if is_within(path, git.checkout)]

    rules = Rules(
        (git.program, spec.bwrap.path if spec.bwrap and not spec.bwrap.bundled else "bundled"),
        watched=tuple(sorted(filter(None, relative([*files.watched])))),
        metadata=tuple(groups["metadata"]),
        read_only=tuple(groups["read"]),
        denied=tuple(groups["deny"]),
        writable=tuple(groups["write"]),
        borrowed=tuple(
            folder
            for folder in RealFolder(git.common).object_folders()[1:]
            if files.access(folder) in ("read", "write")
        ),
        remotes=tuple(
            folder
            for url in remote_urls(git.common)
            if (folder := folder_of(url, git.checkout))
            and files.access(f"{folder}/.git" if os.path.isdir(f"{folder}/.git") else folder)
            == "read"
        ),
    )
    own = rules._replace(read_only=()).protected_in(git.checkout)
    return rules._replace(guarded=tuple(sorted({*guarded_paths(git, files), *own})))


def record_rules(folder: str, rules: Rules, is_draft: bool) -> Rules:
    """Save rules in a mirror's folder, and return them. A draft is held to all its runs'."""
    if is_draft:
        earlier = recorded_rules(folder, "").guarded
        rules = rules._replace(guarded=tuple(sorted({*rules.guarded, *earlier})))
    fields = [field for paths in rules for field in (*paths, "")]
    if fields != read_fields(f"{folder}/rules"):
        write_fields(f"{folder}/rules", fields)
    return rules


def recorded_rules(folder: str, checkout: str) -> Rules:
    """Return the rules that were saved in a mirror's folder, or else the strictest that fit."""
    groups: list[list[str]] = [[]]
    for field in read_fields(f"{folder}/rules"):
        if field:
            groups[-1].append(field)
        else:
            groups.append([])
    if len(groups) > len(Rules._fields) and os.path.exists(groups[0][0]):
        return Rules(*map(tuple, groups[: len(Rules._fields)]))
    # With no policy to ask, only a git that is the system's cannot have been planted.
    found = [path for path in gits_on_path() if path.startswith(("/usr/", "/nix/store/"))]
    programs = (
        found[0] if found else "git",
        "bundled" if os.path.exists(_native.BWRAP) else "auto",
    )
    if len(groups) > len(Rules._fields):
        return Rules(*map(tuple, groups[: len(Rules._fields)]))._replace(programs=programs)
    return Rules(programs, tuple(read_fields(f"{folder}/guarded")), writable=(checkout,))


def remote_urls(common: str) -> list[str]:
    settings = parse_config(read_start(f"{common}/config", 2**22))
    return [each.value for each in settings if each.key == "remote.url"]


def folder_of(url: str, checkout: str) -> str | None:
    """Return the folder that a remote's address names, or None if it is a network address."""
    path = url.removeprefix("file://")
    if ":" in path.partition("/")[0]:
        return None
    folder = real_path(os.path.join(checkout, path))
    return parent_of(folder) if folder.endswith("/.git") else folder
