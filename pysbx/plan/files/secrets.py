"""Hide the credential stores that exist, and the workspace's .env files."""

import os
from typing import NamedTuple

from pysbx._errors import ProfileError
from pysbx._text import printable
from pysbx.git import layout
from pysbx.git.config import parse_config
from pysbx.git.reading import Allowance, entries_of, read_start, real_path
from pysbx.git.sources import with_includes
from pysbx.git.tracked import Indexes
from pysbx.paths.resolve import Resolved, is_within, resolve
from pysbx.plan.files.matches import exception_test
from pysbx.plan.files.policy import Entry
from pysbx.plan.files.rules import PolicyBuilder
from pysbx.plan.files.scan import Match, changed_during_scan
from pysbx.plan.home.redaction import LARGEST_SETTINGS, read_settings, without_secrets
from pysbx.policy import secret_values
from pysbx.policy.git_write import GitCopy
from pysbx.policy.model import Profile
from pysbx.policy.secrets import (
    KEPT,
    LOCKED,
    Store,
    existing_stores,
    fits,
    home_folders,
    is_locked_by_us,
)

_ORIGIN = "--hide-secrets"
_NOT_SECRET = frozenset(
    (
        *("example", "examples", "sample", "template", "tmpl", "tpl", "dist", "defaults", "schema"),
        *("j2", "js", "mjs", "cjs", "ts", "py", "md"),
    )
)
_IN_THE_WORKSPACE = (
    Store(".npmrc", "npm", "flat"),
    Store(".yarnrc.yml", "npm", "text"),
    Store(".pypirc", "Python's registries", "hide"),
    Store(".netrc", "netrc", "hide"),
)
_IN_AN_INSTALLATION = (Store(".condarc", "conda", "text"), Store("pip.conf", "pip", "ini"))
_LARGEST_GIT_SETTINGS = 2**22
_MOST_ENTRIES = 4096
_EMPTY_JSON = b"{}\n"


class Found(NamedTuple):
    """The places that may hold secrets, whether or not a command could read them."""

    stores: list[Store]
    named: list[Store]  # by variables
    env_files: list[Match]
    repositories: list[str]

    @property
    def marks(self) -> frozenset[str]:
        """Texts that differ once a place has come, or a file that may be readable has changed."""
        stores = (*self.stores, *self.named)
        files = [store.path for store in stores if store.treatment not in ("hide", "json")]
        files += [path for path, kind, _ in self.env_files if kind in ("file", "link")]
        files += [f"{each}/.git/config" for each in self.repositories]
        places = [each.path for each in stores] + [each.path for each in self.env_files]
        return frozenset(places + [_version_of(path) for path in files])


def _version_of(path: str) -> str:
    try:
        status = os.stat(path)
    except OSError:
        return path
    return f"{path}\0{status.st_ino} {status.st_size} {status.st_ctime_ns}"


def find_secrets(
    profile: Profile, stores: list[Store], env_files: list[Match], repositories: list[str]
) -> Found:
    folders: dict[str, tuple[Store, ...]] = dict.fromkeys(
        (profile.workspace, profile.project), _IN_THE_WORKSPACE
    )
    for shown in profile.view.home.readable if profile.view.home else ():
        folders.setdefault(shown.path, _IN_AN_INSTALLATION)
    own = [
        Store(path, tool, treatment)
        for folder, known in folders.items()
        for name, tool, treatment in known
        if os.access(path := os.path.join(folder, name), os.F_OK, follow_symlinks=False)
    ]
    return Found(
        stores + own, _named_by_variables(profile), env_files, [profile.project, *repositories]
    )


def hide_secrets(builder: PolicyBuilder, env_files: list[Match], repositories: list[str]) -> None:
    stores = existing_stores(builder.profile.workspace)
    found = find_secrets(builder.profile, stores, env_files, repositories)
    builder.policy.secret_places = found.marks
    hider = _Hider(builder)
    for store in found.stores:
        hider.hide(store)
    for store in found.named:
        hider.hide(store, only_a_file=True)
    hider.hide_env_files(env_files)
    for path in _git_settings(builder.profile, found.stores, repositories):
        hider.hide(Store(path, "git", "git"), only_a_file=True)


def _git_settings(profile: Profile, stores: list[Store], repositories: list[str]) -> list[str]:
    """Return the settings files of the repositories, and all that any of git's files includes."""
    folders = (profile.workspace, *layout.folders_above(profile.workspace))
    own = [each for each in folders if layout.has(each, ".git")][:1]
    files = [store.path for store in stores if store.treatment == "git"]
    # The private copy of a git folder has no secrets. It cannot be mounted where a home cannot.
    is_copied = isinstance(profile.git, GitCopy) and not profile.view.why_no_lasting_home
    for checkout in (*own, *repositories):
        git_folder = layout.git_folder_of(checkout)
        files += [f"{layout.common_folder(git_folder)}/config", f"{git_folder}/config.worktree"]
        if not (is_copied and checkout in own):
            files += layout.module_settings(git_folder)
    files = [file for file in files if os.access(file, os.R_OK)]
    allowance = Allowance(_LARGEST_GIT_SETTINGS, "settings")
    for file in list(files):
        if b"include" in (content := read_start(file, _LARGEST_GIT_SETTINGS)).lower():
            files += with_includes(parse_config(content), file, allowance)[1]
    if is_copied and isinstance(git := profile.git, GitCopy):
        return [file for file in files if not is_within(real_path(file), git.common)]
    return files


def _named_by_variables(profile: Profile) -> list[Store]:
    """Return the files that secret variables point to, as GOOGLE_APPLICATION_CREDENTIALS does."""
    variables = secret_values.SecretVariables(profile.environment.keep)
    stores = []
    for name in variables.names():
        # Most values are no paths, and ~secret must not be looked up as a user's name.
        if (value := os.environ.get(name, "")).startswith("~/"):
            value = os.path.expanduser(value)
        if not _is_program(path := os.path.join(profile.workspace, value)):
            stores.append(Store(path, name, "hide"))
    return stores


def _is_program(path: str) -> bool:
    """The mode alone does not tell: on a disk that Windows shares, every file is executable."""
    return os.access(path, os.X_OK) and read_start(path, 4).startswith((b"#!", b"\x7fELF"))


class _Hider:
    def __init__(self, builder: PolicyBuilder) -> None:
        self._builder = builder
        self._policy = builder.policy
        self._indexes = Indexes()
        self._homes = [*map(os.path.realpath, home_folders())]

    def hide(self, store: Store, only_a_file: bool = False) -> None:
        try:
            place = resolve(store.path)
        except ProfileError:  # a loop of links, behind which nothing lies
            return
        origin = f"{_ORIGIN} ({store.tool})"
        if store.tool == LOCKED:
            self._refuse_grants_in(place.path)
        earlier = self._policy.entries.get(place.path)
        if earlier and earlier.source == "secret" and earlier.shown not in (None, _EMPTY_JSON):
            # A planted link may have passed this file off as another tool's settings.
            shown = earlier.shown and _redacted(earlier.shown, store)
            self._policy.entries[place.path] = earlier._replace(shown=shown)
            self._policy.pinned_links.update(link for link, _ in place.links)
        if not self._is_exposed(place) or (only_a_file and place.kind == "folder"):
            return
        if place.kind != "file":
            self._enter(place, origin, b"")
            self._keep_settings(place.path, store, origin)
            return
        is_gits = store.treatment == "git"
        content = read_settings(place.path, _LARGEST_GIT_SETTINGS if is_gits else LARGEST_SETTINGS)
        shown = _redacted(content, store)
        if shown != content:
            self._hide_file(place, origin, content, shown)

    def hide_env_files(self, matches: list[Match]) -> None:
        # A pattern of -r brings these back only if it speaks of them.
        is_spared = exception_test(
            glob._replace(effect="except")
            for glob in self._builder.profile.globs
            if glob.effect == "except" or (glob.effect == "read" and ".env" in glob.pattern)
        )
        for path, kind, _ in matches:
            if kind == "unreadable":
                if is_locked_by_us(path):
                    self.hide(Store(path, LOCKED, "hide"))
            elif kind != "folder" and not (_is_template(path) or is_spared(path)):
                if kind == "file" and not os.path.lexists(path):
                    raise changed_during_scan(path)
                self.hide(Store(path, ".env", "hide"), only_a_file=True)

    def _refuse_grants_in(self, locked: str) -> None:
        """A command can lock a folder so that no search finds its secrets, and still name them."""
        for path in (*self._builder.rules, *self._homes):
            if is_within(path, locked) and self._policy.access(path) in ("read", "write"):
                raise ProfileError(
                    f"cannot look for secrets in {printable(locked)}: its mode forbids that.",
                    fix="open it again with chmod u+rx",
                )

    def _is_exposed(self, place: Resolved) -> bool:
        """Say whether a command could read a place, which no rule names and no home lies in."""
        if place.kind in ("missing", "under a file") or place.path in self._builder.rules:
            return False
        is_needed = any(is_within(folder, place.path) for folder in self._homes)
        return not is_needed and self._policy.access(place.path) in ("read", "write")

    def _hide_file(self, place: Resolved, origin: str, content: bytes | None, shown: bytes) -> None:
        """Hide a file, in such a way that git cannot take the stand-in for a change."""
        tracking = "untracked"
        if is_within(place.path, self._builder.profile.project):
            tracking = self._indexes.tracking(place.path, content)
        if tracking == "same":
            self._builder.skip(place.path, origin, "git has its content anyway")
        elif tracking == "changed":
            self._enter(place, f"{origin}, changed since git last saw it", None)
        else:
            self._enter(place, origin, shown)

    def _enter(self, place: Resolved, origin: str, shown: bytes | None) -> None:
        self._builder.restrict(place, Entry("deny", origin, "secret", shown=shown))
        self._policy.may_vanish.add(place.path)
        if place.kind != "file":
            # A planted link or `.git` can lead a protection in here, which would show that path.
            entries = self._policy.entries
            for path in [*entries.keys() - self._builder.rules.keys()]:
                if entries[path].access == "read" and is_within(path, place.path):
                    del entries[path]
        # Without the link, the next launch would not find its target.
        self._policy.pinned_links.update(link for link, _ in place.links)

    def _keep_settings(self, folder: str, store: Store, origin: str) -> None:
        """Show the settings in a hidden folder again, and hide what its other symlinks lead to."""
        if store.tool not in KEPT or folder not in self._policy.entries:
            return
        for entry in entries_of(folder, _MOST_ENTRIES):
            is_kept = any(fits(entry.name, pattern) for pattern in KEPT[store.tool])
            if is_kept and store.tool == "AWS":  # its settings can hold keys too
                content = read_settings(os.path.realpath(entry.path))
                is_kept = _redacted(content, store._replace(treatment="ini")) == content
            if entry.path in self._policy.entries:
                continue
            if is_kept and entry.is_symlink():
                self._policy.links[entry.path] = os.readlink(entry.path)
            elif is_kept:
                kept = Entry("read", f"{origin} leaves settings", "secret", entry.is_dir())
                self._policy.entries[entry.path] = kept
                self._policy.may_vanish.add(entry.path)
            elif entry.is_symlink() and entry.is_file() and store.tool != "other agents":
                self.hide(store._replace(path=os.path.realpath(entry.path)))


def _is_template(path: str) -> bool:
    name = os.path.basename(path).lower().replace("-", ".").replace("_", ".")
    return not _NOT_SECRET.isdisjoint(name.split("."))


def _redacted(content: bytes | None, store: Store) -> bytes:
    if store.treatment == "json":
        return _EMPTY_JSON
    if store.treatment == "hide" or content is None or b"\0" in content:
        return b""
    return without_secrets(content, store.treatment)
