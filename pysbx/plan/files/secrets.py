"""Hide the credential stores that exist, and the workspace's .env files."""

import os

from pysbx._errors import ProfileError
from pysbx.paths.resolve import Resolved, is_within, resolve
from pysbx.plan.files.git.reading import entries_of, read_start
from pysbx.plan.files.git.tracked import Indexes
from pysbx.plan.files.matches import exception_test
from pysbx.plan.files.policy import Entry
from pysbx.plan.files.rules import PolicyBuilder
from pysbx.plan.files.scan import Match, changed_during_scan
from pysbx.profile import secret_values
from pysbx.profile.secrets import KEPT, Store, existing_stores, fits, home_folders, is_locked_by_us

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


def hide_secrets(builder: PolicyBuilder, env_files: list[Match]) -> None:
    workspace = builder.profile.workspace
    hider = _Hider(builder)
    stores = [*existing_stores(), *_named_by_variables(builder)]
    own = [each._replace(path=os.path.join(workspace, each.path)) for each in _IN_THE_WORKSPACE]
    stores += [store for store in own if os.path.lexists(store.path)]
    for store in stores:
        hider.hide(store)
    hider.hide_env_files(env_files)


def _named_by_variables(builder: PolicyBuilder) -> list[Store]:
    """Return the files that secret variables point to, as GOOGLE_APPLICATION_CREDENTIALS does."""
    variables = secret_values.SecretVariables(builder.profile.environment.keep)
    paths = {name: os.environ.get(name, "") for name in variables.names()}
    return [
        Store(path, name, "hide")
        for name, path in paths.items()
        if path.startswith("/") and os.path.isfile(path) and not os.access(path, os.X_OK)
    ]


class _Hider:
    def __init__(self, builder: PolicyBuilder) -> None:
        self._builder = builder
        self._policy = builder.policy
        self._indexes = Indexes()
        self._homes = [*map(os.path.realpath, home_folders())]

    def hide(self, store: Store) -> None:
        try:
            place = resolve(store.path)
        except ProfileError:  # a loop of links, behind which nothing lies
            return
        origin = f"{_ORIGIN} ({store.tool})"
        if not self._is_exposed(place):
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
                    self.hide(Store(path, "a folder that cannot be searched", "hide"))
            elif kind != "folder" and not (_is_template(path) or is_spared(path)):
                if kind == "file" and not os.path.lexists(path):
                    raise changed_during_scan(path)
                if os.path.isfile(path):
                    self.hide(Store(path, ".env", "hide"))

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
        # Without the link, the next launch would not find its target.
        self._policy.pinned_links.update(link for link, _ in place.links)

    def _keep_settings(self, folder: str, store: Store, origin: str) -> None:
        """Show the settings in a hidden folder again, and hide what its other symlinks lead to."""
        if store.tool not in KEPT or folder not in self._policy.entries:
            return
        for entry in entries_of(folder, _MOST_ENTRIES):
            is_kept = any(fits(entry.name, pattern) for pattern in KEPT[store.tool])
            if is_kept and store.tool == "AWS":  # its settings can hold keys too
                content = _content(entry.path)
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
    """Return a small regular file's content. A locked one may be unlocked, so it is unknown too."""
    content = read_start(path, _LARGEST_SETTINGS + 1)
    is_known = len(content) <= _LARGEST_SETTINGS and os.access(path, os.R_OK)
    return content if is_known else None


def _redacted(content: bytes | None, store: Store) -> bytes:
    if store.treatment == "json":
        return b"{}\n"
    if store.treatment == "hide" or content is None or b"\0" in content:
        return b""
    text = os.fsdecode(content)
    if store.treatment == "xml":
        return os.fsencode(secret_values.xml_without_secrets(text))
    # For git that names a public key.
    harmless = ("signingkey",) if store.tool == "git" else ()
    return os.fsencode(secret_values.without_secrets(text, harmless))
