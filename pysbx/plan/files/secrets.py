"""Hide the credential stores that exist, and the workspace's .env files."""

import os
import stat

from pysbx._errors import ProfileError
from pysbx._native.calls import open_exact
from pysbx._text import printable
from pysbx.git.reading import entries_of, read_start
from pysbx.git.tracked import Indexes
from pysbx.paths.resolve import Resolved, is_within, resolve
from pysbx.plan.files.matches import exception_test
from pysbx.plan.files.policy import Entry
from pysbx.plan.files.rules import PolicyBuilder
from pysbx.plan.files.scan import Match, changed_during_scan
from pysbx.policy import secret_values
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
    Store(".npmrc", "npm", "text"),
    Store(".yarnrc.yml", "npm", "text"),
    Store(".pypirc", "Python's registries", "hide"),
    Store(".netrc", "netrc", "hide"),
)
_LARGEST_SETTINGS = 2**16  # bytes; a larger file is hidden whole
_MOST_ENTRIES = 4096
_EMPTY_JSON = b"{}\n"


def hide_secrets(builder: PolicyBuilder, env_files: list[Match]) -> None:
    workspace = builder.profile.workspace
    hider = _Hider(builder)
    for store in existing_stores(workspace):
        hider.hide(store)
    for store in _named_by_variables(builder):
        hider.hide(store, only_a_file=True)
    own = [each._replace(path=os.path.join(workspace, each.path)) for each in _IN_THE_WORKSPACE]
    for store in [each for each in own if os.path.lexists(each.path)]:
        hider.hide(store)
    hider.hide_env_files(env_files)


def _named_by_variables(builder: PolicyBuilder) -> list[Store]:
    """Return the files that secret variables point to, as GOOGLE_APPLICATION_CREDENTIALS does."""
    variables = secret_values.SecretVariables(builder.profile.environment.keep)
    stores = []
    for name in variables.names():
        # Most values are no paths, and ~secret must not be looked up as a user's name.
        if (value := os.environ.get(name, "")).startswith("~/"):
            value = os.path.expanduser(value)
        if not _is_program(path := os.path.join(builder.profile.workspace, value)):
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
        content = _content(place.path)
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
        if is_within(place.path, self._builder.profile.workspace):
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
                content = _content(os.path.realpath(entry.path))
                is_kept = _redacted(content, store._replace(treatment="text")) == content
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


def _content(path: str) -> bytes | None:
    """Return what a real path holds, or None for a large file, a locked one or a FIFO."""
    try:
        fd = open_exact(path)  # a running command may have swapped in a link to another secret
    except OSError:
        return None
    try:
        content = read_start(opened := f"/proc/self/fd/{fd}", _LARGEST_SETTINGS + 1)
        is_known = os.access(opened, os.R_OK) and not stat.S_ISFIFO(os.fstat(fd).st_mode)
    finally:
        os.close(fd)
    return content if is_known and len(content) <= _LARGEST_SETTINGS else None


def _redacted(content: bytes | None, store: Store) -> bytes:
    if store.treatment == "json":
        return _EMPTY_JSON
    if store.treatment == "hide" or content is None or b"\0" in content:
        return b""
    text = os.fsdecode(content)
    if store.treatment == "xml":
        return os.fsencode(secret_values.xml_without_secrets(text))
    # For git that names a public key.
    harmless = ("signingkey",) if store.tool == "git" else ()
    return os.fsencode(secret_values.without_secrets(text, harmless))
