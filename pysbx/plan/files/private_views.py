"""From the policy on the host's paths to the one on the paths that a command sees.

The rules are always worked out on the host's paths first. They are then copied to every other
place where such a path is shown, so that each rule holds there too.
"""

import os
from collections.abc import Callable

from pysbx._errors import ProfileError
from pysbx.paths.placeholder_kinds import PlaceholderKind
from pysbx.paths.resolve import is_within, parent_of, resolve
from pysbx.plan.files.layer_matches import deny_matches_in_layers
from pysbx.plan.files.policy import Entry, FilePolicy, Layered, OpenPolicy, rebase
from pysbx.policy.model import Bind, Profile, Rule
from pysbx.policy.private_view import IMAGE_WORKSPACE

# An image brings no usable copy of these.
_NETWORK_FILES = ("/etc/hosts", "/etc/resolv.conf")
_SHOWN = ("read", "write")


def plan_private_view(profile: Profile, plan_host: Callable[[Profile], OpenPolicy]) -> FilePolicy:
    view = profile.view
    origins = dict.fromkeys(view.overlays, "--overlay")
    for cache, _ in view.layered_caches:
        if is_within(cache, profile.workspace):
            origins[cache] = "a tool writes it anew, so its changes stay private"
    private = [Rule(path, "write", origin, True, private=True) for path, origin in origins.items()]
    profile = _by_host_paths(profile)
    profile = profile._replace(full_disk=False, rules=(*private, *profile.rules))
    host = plan_host(profile)
    inside = _Projection(profile, host)
    if view.rootfs:
        inside.show_image(view.rootfs)
    else:
        inside.show(host, "/", "/")
        inside.policy.moved.update(host.moved)
    places: list[tuple[str, Bind | None]] = [(path, None) for path in view.tmpfs]
    for target, bind in sorted([*places, *((bind.target, bind) for bind in view.mounts)]):
        if bind:
            inside.show_bind(bind, plan_host)
        else:
            inside.show_tmpfs(target)
    for path in view.home.added if view.home else ():
        inside.make_room_for(path)
    for path in profile.network.allow_sockets:
        inside.show_socket(os.path.realpath(path))
    deny_matches_in_layers(profile, inside.policy, inside.layer_of)
    return FilePolicy(inside.policy, FilePolicy(host))


def _by_host_paths(profile: Profile) -> Profile:
    """Return the profile with each rule on a second path turned into one on the host's path."""
    view = profile.view
    moves = sorted((bind.target, bind.source) for bind in view.mounts)
    if view.rootfs:
        moves.insert(0, (IMAGE_WORKSPACE, profile.workspace))

    def on_the_host(path: str) -> str:
        if is_within(path, profile.workspace):
            return path
        found = (rebase(path, target, to) for target, to in moves[::-1] if is_within(path, target))
        return next(found, path)

    return profile._replace(
        rules=tuple(
            rule
            if rule.if_present or rule.temporary
            else rule._replace(path=on_the_host(rule.path))
            for rule in profile.rules
        ),
        globs=tuple(glob._replace(base=on_the_host(glob.base)) for glob in profile.globs),
    )


class _Projection:
    def __init__(self, profile: Profile, host: OpenPolicy) -> None:
        self.policy = OpenPolicy()
        self.policy.workspace = profile.workspace
        self.policy.skipped, self.policy.worst_case = host.skipped, host.worst_case
        self._profile = profile
        self._host = host
        view = profile.view
        whole = (*view.overlays, *[profile.workspace] * view.has_draft)
        # Each layered folder, with the one that its overlay lies on.
        self._layered = dict(view.layered_caches) | {folder: folder for folder in whole}

    def layer_of(self, path: str) -> str | None:
        """Return the folder whose layers take the writes to a path of the host, if any does."""
        workspace = self._profile.workspace
        if self._profile.view.has_draft and is_within(path, workspace):
            return workspace
        while path not in self._layered:
            entry = self._host.entries.get(path)
            if path == "/" or (entry and entry.access in ("write", "private")):
                return None
            path = parent_of(path)
        return self._layered[path]

    def show(self, host: OpenPolicy, source: str, target: str, read_only: bool = False) -> None:
        """Copy all that a policy says of `source`, and of what is below it, to `target`."""
        policy = self.policy

        def move(path: str) -> str:
            return rebase(path, source, target)

        def below(paths: "set[str] | dict[str, str]") -> list[str]:
            return [path for path in paths if is_within(path, source) and path != source]

        for path in [path for path in policy.entries if is_within(path, target) and path != "/"]:
            del policy.entries[path]
        shown = {*below(host.entries.keys() | self._layered.keys()), source}
        for path in sorted(shown):
            entry = host.deciding(path)[1]
            missing = [move(each) for each in entry.placeholders if is_within(each, source)]
            entry = entry._replace(placeholders=tuple(missing) if path in host.entries else ())
            if entry.access == "private" and source != target:  # the host's would show here
                entry = entry._replace(access="deny")
            elif entry.access == "write" and read_only:
                entry = entry._replace(access="read")
            policy.entries[move(path)] = entry
            if entry.access in _SHOWN:
                self._note_backing(path, move(path), is_top=path == source)
        if source != target:
            policy.moved[target] = source
        if not read_only:
            policy.pinned.update(map(move, below(host.pinned)))
            policy.pinned_links.update(map(move, below(host.pinned_links)))
        policy.may_vanish.update(map(move, below(host.may_vanish)))
        policy.awaited.update(map(move, below(host.awaited)))
        policy.links.update({move(link): host.links[link] for link in below(host.links)})
        for named, (access, real) in host.aliases.items():
            if is_within(named, source) and is_within(real, source):
                policy.aliases[move(named)] = (access, move(real))

    def show_image(self, image: str) -> None:
        host, policy, workspace = self._host, self.policy, self._profile.workspace
        policy.entries = {path: host.entries[path] for path in ("/dev", "/proc")}
        policy.entries["/"] = Entry("write", "--rootfs", "view")
        policy.layered["/"], policy.boundaries = Layered(image, ""), {"/"}
        for path, entry in sorted(host.entries.items()):
            is_top = host.surrounding(path) in ("hidden", "private") and entry.access != "hidden"
            if is_top and path not in policy.entries and not is_within(path, workspace):
                self.show(host, path, self._inside(path))
        for path in _NETWORK_FILES if self._profile.network.mode != "off" else ():
            # With no such file, or an image's empty one, a resolver asks the proxy's address.
            is_unwanted = path == "/etc/resolv.conf" and self._profile.network.mode == "proxy"
            if os.path.isfile(path) and not is_unwanted:
                policy.entries[target := self._inside(path)] = Entry(
                    "read", "--rootfs", "view", False
                )
                policy.moved[target] = os.path.realpath(path)
                policy.boundaries.add(target)
        if host.access(workspace) == "hidden":
            raise ProfileError("the profile does not grant the workspace.", fix="add --write .")
        policy.workspace = IMAGE_WORKSPACE
        self.show(host, workspace, IMAGE_WORKSPACE)
        for rule in self._profile.rules:
            place = resolve(rule.path, image) if rule.access == "deny" else None
            if place and place.kind in ("file", "folder") and policy.deciding(place.path)[0] == "/":
                policy.entries[place.path] = Entry(
                    "deny", rule.origin, "rule", place.kind == "folder"
                )

    def show_socket(self, path: str) -> None:
        """Mount a granted socket by itself, since nothing can connect to one through an overlay."""
        policy = self.policy
        if policy.is_layered(path) and policy.access(path) != "deny" and os.path.exists(path):
            policy.entries[path] = Entry("read", "--allow-socket", is_folder=False)
            policy.boundaries.add(path)

    def make_room_for(self, path: str) -> None:
        """Let a file of ours be mounted at a path that a read-only folder lacks."""
        if self.policy.access(path) == "read" and (missing := resolve(path).absent):
            self._frame(parent_of(missing[0]))

    def show_tmpfs(self, named: str) -> None:
        target = self._mount_point(named, "--tmpfs", is_folder=True)
        policy = self.policy
        held = policy.entries[target].placeholders
        # A grant below it stays. A restriction right below it has nothing left to cover.
        policy.entries[target] = Entry("private", "--tmpfs", "rule", True, held, "folder")
        for path, entry in sorted(policy.entries.items()):
            is_covered = path != target and is_within(path, target)
            is_restriction = entry.access == "deny" or entry.source != "rule" or entry.placeholders
            if is_covered and is_restriction and policy.surrounding(path) == "private":
                del policy.entries[path]
        # So does the workspace, even if it had its access only from a rule further up.
        workspace = policy.workspace
        if policy.deciding(workspace)[0] == target and self._host.access(workspace) in _SHOWN:
            self.show(self._host, workspace, workspace)

    def show_bind(self, bind: Bind, plan_host: Callable[[Profile], OpenPolicy]) -> None:
        place = resolve(bind.source)
        refusal = f"{bind.origin}: cannot show {place.path}"
        rule_path, entry = self._host.deciding(place.path)
        if place.kind not in ("file", "folder"):
            raise ProfileError(f"{refusal}: it does not exist.", fix="create it first")
        if entry.access == "deny" or (entry.access == "private" and entry.source == "view"):
            raise ProfileError(f"{refusal} ({entry.origin}).", fix="drop one of the two")
        is_kept = entry.access == "read" and rule_path != "/" and not self._is_the_base(rule_path)
        read_only = bind.read_only or is_kept
        # This plan finds the protections and the matches, also where the host's own view has none.
        rule = Rule(bind.source, "read" if read_only else "write", bind.origin)
        host = plan_host(self._profile._replace(rules=(*self._profile.rules, rule)))
        if not read_only and self.layer_of(place.path) is None:
            self._host.worst_case.entries = {
                **self._host.worst_case.entries,
                place.path: Entry("write", bind.origin),
            }
        target = self._mount_point(bind.target, bind.origin, place.kind == "folder")
        held = self.policy.entries[target]
        self.show(host, place.path, target, read_only)
        self.policy.entries[target] = self.policy.entries[target]._replace(
            placeholders=held.placeholders, placeholder=held.placeholder
        )

    def _is_the_base(self, path: str) -> bool:
        """Say whether a path is readable only as one of the system's folders."""
        return any(
            rule.if_present and os.path.realpath(rule.path) == path for rule in self._profile.rules
        )

    def _note_backing(self, path: str, shown_at: str, is_top: bool) -> None:
        """Note where a path's content comes from, if that differs from the folder around it."""
        layer = self.layer_of(path)
        if is_top or layer != self.layer_of(parent_of(path)):
            self.policy.boundaries.add(shown_at)
            if layer:
                self.policy.layered[shown_at] = Layered(layer, path[len(layer) :])

    def _inside(self, path: str) -> str:
        """Return the real path of a mount point in the image. Its last part is not followed."""
        folder = resolve(parent_of(path), self._profile.view.rootfs or "").path
        return os.path.join(folder, os.path.basename(path))

    def _mount_point(self, named: str, origin: str, is_folder: bool) -> str:
        """Enter what a mount at a path needs to be there, and return the path without symlinks."""
        policy = self.policy
        if self._profile.view.rootfs and policy.deciding(named)[0] == "/":
            target = self._inside(named)
            place = None
        elif policy.is_the_sandboxs_own(named) or policy.host_path(named) != named:
            target = named
            place = None if policy.is_the_sandboxs_own(named) else resolve(policy.host_path(named))
        else:
            place = resolve(named)
            target = place.path
        missing: tuple[str, ...] = ()
        if place:
            for link, _ in place.links:
                if policy.worst_case.can_replace(link) or target == named:
                    raise ProfileError(
                        f"{origin}: {link} is a symlink that the command could replace.",
                        fix=f"name its target instead: {place.path}",
                    )
            if place.kind not in ("missing", "folder" if is_folder else "file"):
                raise ProfileError(
                    f"{origin}: {named} cannot be a {'folder' if is_folder else 'file'}.",
                    fix="choose another path",
                )
            missing = tuple(
                target[: len(target) - len(place.path) + len(each)] for each in place.absent
            )
        if missing and not (policy.is_in_a_writable_mount(target) and self._can_make(missing[0])):
            self._frame(parent_of(missing[0]))
            missing = ()
        kind: PlaceholderKind = "folder" if is_folder else "socket"
        policy.entries[target] = Entry("private", origin, "rule", is_folder, missing, kind)
        policy.boundaries.add(target)
        policy.layered.pop(target, None)
        return target

    def _can_make(self, path: str) -> bool:
        """Say whether a mount point could be made in place. If not, nothing above it can move."""
        policy = self.policy
        is_the_hosts = not policy.is_layered(path) and policy.host_path(path) == path
        return not is_the_hosts or policy.surrounding(path) != "write" or policy.can_replace(path)

    def _frame(self, folder: str) -> None:
        """Plan a read-only folder as the sandbox's own, with the host's entries inside it."""
        policy = self.policy
        if folder in policy.frames:
            return
        with os.scandir(policy.host_path(folder)) as listing:
            entries = sorted(listing, key=lambda each: each.name)
        policy.frames[folder] = tuple(
            (each.name, os.readlink(each) if each.is_symlink() else "") for each in entries
        )
        # The host may refuse a folder that the policy lets the command write, but not all in it.
        for each in entries:
            child = os.path.join(folder, each.name)
            if policy.access(child) == "write" and not each.is_symlink():
                grant = policy.deciding(child)[1]
                policy.entries[child] = grant._replace(is_folder=each.is_dir())
                policy.boundaries.add(child)
