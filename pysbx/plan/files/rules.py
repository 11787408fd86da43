"""Enter rules into the policy's table, refusing those that cannot mean what they say."""

import os
import stat

from pysbx._errors import ProfileError
from pysbx._text import as_option
from pysbx.paths.placeholder_kinds import PlaceholderKind
from pysbx.paths.resolve import Resolved, is_within, parent_of, resolve
from pysbx.plan.files.policy import (
    DEVICES,
    NOTHING_GRANTED,
    Entry,
    OpenPolicy,
    Skipped,
    Source,
    may_change,
)
from pysbx.policy.model import Profile, Rule

_VERBS = {"read": "grant", "write": "grant", "deny": "deny", "private": "replace"}


class PolicyBuilder:
    """A policy that is being built, with what the later steps need to know of the rules."""

    def __init__(self, profile: Profile, has_view: bool) -> None:
        self.profile = profile
        self.policy = OpenPolicy()
        self.policy.workspace = profile.workspace
        self.rules: dict[str, tuple[Rule, Resolved]] = {}  # the winning rule on each real path
        self._has_view = has_view
        self._is_root = os.getuid() == 0
        self._keeps_root_out: dict[str, bool] = {}

    def add_rules(self, rules: list[Rule]) -> None:
        """Enter the profile's rules. On one path a deny wins, and otherwise the last rule does."""
        found = [(rule, resolve(rule.path)) for rule in rules]
        found = [(rule, place) for rule, place in found if _applies(rule, place)]
        self.policy.worst_case = _worst_case(found)
        for rule, place in found:
            earlier = self.rules.get(place.path)
            is_tighter = rule.access == "deny" and earlier and earlier[0].shown is not None
            if earlier is None or earlier[0].access != "deny" or is_tighter:
                self.rules[place.path] = (rule, place)
        if self._has_view:
            self.policy.entries["/dev"] = Entry("private", "the sandbox's own /dev", "view")
            self.policy.entries["/proc"] = Entry("private", "the sandbox's own /proc", "view")
        for path in sorted(self.rules):
            self._add_rule(*self.rules[path])
        narrowed = any(rule.access != "write" for rule, _ in self.rules.values())
        narrowed |= self.profile.hide_secrets or bool(self.profile.globs)
        self.policy.unrestricted = self.profile.full_disk and not narrowed
        # A planted link could be the very reason why a read rule has lost to a write rule.
        has_walls = not self.policy.unrestricted or any(rule.access != "write" for rule in rules)
        for rule, place in found:
            if place.links and has_walls:
                self._check_rule_links(rule, place)

    def _check_rule_links(self, rule: Rule, place: Resolved) -> None:
        verb = _VERBS[rule.access]
        if link := self.replaceable_link(place, widens=rule.access == "write"):
            flag = f"--{rule.access}" if rule.shown is None else "--mask"
            fix = f"{verb} its target instead: {as_option(flag, place.path)}"
            if rule.temporary:
                fix = f"set TMPDIR to its target, {place.path}"
            raise link_error(f"{verb} {rule.path} ({rule.origin})", link, fix)
        if rule.access != "deny" and place.kind in ("file", "folder"):
            self.policy.links.update(place.links)

    def replaceable_link(self, place: Resolved, widens: bool = False) -> str | None:
        """Return the first symlink on the way to `place` that a command could have put there.

        For a write grant (`widens`), every link in the workspace counts: an earlier run under a
        wider policy may have left one there, to send this grant somewhere else.
        """
        workspace = self.profile.workspace
        for link, target in place.links:
            if (link, target) in self.profile.trusted_links:
                continue
            if self.policy.worst_case.can_replace(link):
                return link
            if widens and workspace != "/" and is_within(link, workspace):
                return link
        return None

    def _add_rule(self, rule: Rule, place: Resolved) -> None:
        path = place.path
        if self._has_view and not self._fits_the_view(rule, path):
            self.skip(path, rule.origin, "the sandbox has its own")
        elif path == "/" and rule.access == "deny":
            self.policy.entries[path] = NOTHING_GRANTED._replace(origin=rule.origin)
        elif rule.access in ("read", "deny"):
            self.restrict(place, Entry(rule.access, rule.origin, shown=rule.shown))
        elif place.kind in ("file", "folder") or rule.access == "private":
            self.policy.entries[path] = Entry(
                rule.access, rule.origin, "rule", place.kind != "file"
            )
        else:
            self.skip(path, rule.origin, _why_absent(place))

    def _fits_the_view(self, rule: Rule, path: str) -> bool:
        """Say whether a rule needs a mount, and refuse one that no mount could enforce.

        /dev and /proc are the sandbox's own, so most rules about the host's cannot apply to them.
        """
        if path in DEVICES:
            return rule.access == "deny"
        if rule.access == "read" and path.startswith("/dev/") and _is_device(path):
            raise ProfileError(
                f"cannot grant {rule.path} ({rule.origin}): no mount makes a device read-only.",
                fix=f"grant it in full: {as_option('--write', path)}",
            )
        if rule.access == "deny" and (path == "/dev/ptmx" or path.startswith("/dev/pts/")):
            raise ProfileError(
                f"cannot deny {rule.path} ({rule.origin}): the sandbox has terminals of its own.",
                fix="deny all of them with --deny /dev/pts, or drop the rule",
            )
        if path != "/dev" and not is_within(path, "/proc"):
            return True
        if rule.access == "read":
            return False
        is_process = path.removeprefix("/proc/").partition("/")[0].isdigit()
        if rule.access == "deny" and path != "/dev" and not is_process:
            return True
        raise ProfileError(
            f"cannot {_VERBS[rule.access]} {rule.path} ({rule.origin}): "
            f"the sandbox has its own {'/dev' if path == '/dev' else '/proc'}.",
            fix=("name single paths below /dev" if path == "/dev" else "drop the rule"),
        )

    def restrict(self, place: Resolved, entry: Entry) -> None:
        """Enter a read or a deny, and see to it that a path which is not there stays so."""
        entries = self.policy.entries
        if place.named and entry.access == "deny":
            self.policy.aliases[place.named] = ("deny", place.path)
        if closed := self.closed_folder_above(place.path):
            self._deny_on_the_way(closed, place, entry)
        elif place.kind in ("file", "folder"):
            is_folder = place.kind == "folder"
            entries[place.path] = entry._replace(is_folder=is_folder, placeholders=place.absent)
        elif place.kind == "unsearchable" and self._could_open_up(place, entry):
            # Its owner could chmod the folder in the way, so that folder takes the rule.
            self._deny_on_the_way(place.reached, place, entry)
        elif self.policy.access(place.path) != "write":
            if entry.access == "deny" and self.policy.access(place.path) == "read":
                self.policy.awaited.add(place.path)
            if entry.source != "view":
                self.skip(place.path, entry.origin, _why_absent(place))
        elif place.kind == "under a file":
            # The file could give way to a folder, unless it is a mount point.
            entries[place.reached] = entry._replace(access="read", is_folder=False)
        elif place.kind == "missing" and (
            place.reached in place.absent or may_change(place.reached)
        ):
            entries[place.path] = entry._replace(placeholders=place.absent)
        else:
            # Nothing can be made in that folder, but another folder could take its place.
            self.policy.pinned.add(place.reached)
            self.skip(place.path, entry.origin, _why_absent(place))

    def _deny_on_the_way(self, folder: str, place: Resolved, entry: Entry) -> None:
        """Deny a folder above `place`, because nothing can be mounted below that folder.

        The folder may itself be another run's placeholder. It is then held too, since the mask
        would fall off when that run removed it.
        """
        held = tuple(path for path in place.absent if is_within(folder, path))
        self.policy.entries[folder] = entry._replace(access="deny", placeholders=held)

    def closed_folder_above(self, path: str) -> str | None:
        """Return the topmost folder above `path` that root cannot enter inside the sandbox.

        Out here root passes through any folder. Inside it has no capabilities, so nothing can be
        mounted below a folder whose mode keeps it out.
        """
        if not self._is_root:
            return None
        closed = None
        while (path := parent_of(path)) != "/":
            if self._is_closed(path) and self.policy.access(path) in ("read", "write"):
                closed = path
            if path in self.policy.entries:
                break
        return closed

    def require_way_into_workspace(self) -> None:
        """Refuse a workspace that root could not enter without its capabilities."""
        folder = self.profile.workspace
        if not self._is_root or self.policy.access(folder) not in ("read", "write"):
            return
        while folder != "/":
            if self._is_closed(folder):
                raise ProfileError(
                    f"cannot enter the workspace: root has no capabilities in the sandbox, and "
                    f"the mode of {folder} keeps it out.",
                    fix="run pysbx as the owner of that folder",
                )
            folder = parent_of(folder)

    def _is_closed(self, folder: str) -> bool:
        if folder not in self._keeps_root_out:
            self._keeps_root_out[folder] = _keeps_root_out(folder)
        return self._keeps_root_out[folder]

    def _could_open_up(self, place: Resolved, entry: Entry) -> bool:
        if self.policy.access(place.reached) == "write":
            return True
        return entry.access == "deny" and self.policy.access(place.reached) == "read"

    def protect(
        self,
        path: str,
        origin: str,
        source: Source,
        fix: str = "",
        placeholder: PlaceholderKind = "socket",
    ) -> Resolved:
        """Make a path read-only wherever it would be writable, and pin the symlinks on the way.

        pysbx's own files are refused behind such a link instead, with `fix`: an earlier command
        may have planted it, and pysbx has read through it already.
        """
        place = resolve(path)
        if source != "own" and self._has_view:
            self.policy.pinned_links.update(link for link, _ in place.links)
        elif link := self.replaceable_link(place):
            raise link_error(f"protect {path}", link, fix or "pass --no-protect-metadata")
        if place.named and source != "own":
            self.policy.aliases.setdefault(place.named, ("read", place.path))
        if self.policy.access(place.path) == "write":
            self.restrict(place, Entry("read", origin, source, placeholder=placeholder))
        return place

    def show(self, path: str, origin: str) -> None:
        """Make a path readable if it would be missing from the view, but not if it is denied."""
        place = resolve(path)
        if link := self.replaceable_link(place):
            raise link_error(f"grant {path} ({origin})", link, f"name its target: {place.path}")
        if place.kind == "file":
            self.policy.links.update(place.links)
            entry = self.policy.deciding(place.path)[1]
            if entry.access in ("hidden", "private") or entry.source == "secret":
                self.policy.entries[place.path] = Entry("read", origin, is_folder=False)

    def skip(self, path: str, origin: str, reason: str) -> None:
        self.policy.skipped.append(Skipped(path, origin, reason))

    def drop_grants_within(self, folders: set[str], reason: str, only_writes: bool) -> None:
        """Remove the grants that lie below any of `folders`, and note each as skipped."""
        for path, entry in list(self.policy.entries.items()):
            if entry.access == "write" or (entry.access == "read" and not only_writes):
                above = parent_of(path)
                while above != "/" and above not in folders:
                    above = parent_of(above)
                if above in folders and path != "/":
                    del self.policy.entries[path]
                    self.skip(path, entry.origin, reason)


def _applies(rule: Rule, place: Resolved) -> bool:
    """Say whether a rule takes effect. One marked `if_present` does only if its path exists.

    A deny behind a locked folder counts as present, since the folder's owner can unlock it.
    """
    may_be_there = place.kind == "unsearchable" and rule.access == "deny"
    return not rule.if_present or place.kind in ("file", "folder") or may_be_there


def _worst_case(found: list[tuple[Rule, Resolved]]) -> OpenPolicy:
    """Return a table of every place where an earlier command under these rules may have written.

    It has all the write rules, but only those restrictions that cross no symlink and do not depend
    on a path being there. A command could have steered any other one.
    """
    policy = OpenPolicy()
    for rule, place in found:
        earlier = policy.entries.get(place.path)
        is_firm = not place.links and not rule.if_present
        if rule.private:
            continue
        if (rule.access == "write" or is_firm) and not (earlier and earlier.access == "deny"):
            policy.entries[place.path] = Entry(rule.access, rule.origin)
    return policy


def link_error(action: str, link: str, fix: str) -> ProfileError:
    return ProfileError(
        f"cannot {action}: {link} is a symlink that the command could replace.", fix=fix
    )


def _is_device(path: str) -> bool:
    mode = os.stat(path).st_mode if os.path.exists(path) else 0
    return stat.S_ISCHR(mode) or stat.S_ISBLK(mode)


def _keeps_root_out(folder: str) -> bool:
    try:
        status = os.lstat(folder)
    except OSError:
        return False
    is_member = status.st_gid == os.getgid() or status.st_gid in os.getgroups()
    search = stat.S_IXUSR if status.st_uid == 0 else stat.S_IXGRP if is_member else stat.S_IXOTH
    return stat.S_ISDIR(status.st_mode) and not status.st_mode & search


def _why_absent(place: Resolved) -> str:
    return "it cannot be reached" if place.kind == "unsearchable" else "it does not exist"
