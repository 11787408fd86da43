"""Deal with the files that appear in the workspace after a launch was planned.

A new file that another program would run is set aside when its command ends. In a warm sandbox, a
new secret is hidden before the next command starts.
"""

import os
from _thread import allocate_lock

from pysbx import _startup
from pysbx._errors import SandboxError
from pysbx._records import SET_ASIDE, Alert
from pysbx._text import printable
from pysbx.launch.setup.mount_watcher import MountWatcher
from pysbx.launch.setup.view_records import late_records
from pysbx.paths.resolve import is_within, parent_of
from pysbx.plan.files.planted import appearance, is_hollow
from pysbx.plan.files.policy import Entry
from pysbx.plan.files.run_by_others import obeyed_in
from pysbx.plan.home.redaction import import_parsers
from pysbx.plan.late_secrets import KnownStores, late_secrets
from pysbx.plan.spec import LaunchSpec
from pysbx.policy.home import home_folder
from pysbx.store.set_aside import set_aside


class Newcomers:
    """Any thread may use it."""

    def __init__(self, spec: LaunchSpec, watcher: MountWatcher | None) -> None:
        self._plan = plan = spec.plan
        self._watcher = watcher if spec.view and spec.view.is_repairable else None
        self._has_view = bool(spec.view)
        self._home = home_folder()
        self._lock = allocate_lock()
        # A draft's writes are reviewed anyway, so what appears beneath one is the user's own.
        projects = {} if plan.profile.view.has_draft else plan.files.host.projects
        self._known = {folder: set(paths) for folder, paths in projects.items()}
        self._granted = {rule.path for rule in plan.profile.rules if rule.access == "write"}
        self._is_idle = True
        self._alerts: list[Alert] = []
        self._places = plan.files.host.secret_places
        self._stores = KnownStores(plan.profile.workspace)
        self._hidden = set(plan.files.entries)
        if spec.needs.warm and _startup.is_in_use():
            import_parsers()

    def before_command(self, may_write: bool) -> None:
        """Bring a warm sandbox's rules up to date."""
        with self._lock:
            rules = self._new_secrets()
            if self._is_idle:  # so these are the user's, unless a background process made them
                for folder, known in self._known.items():
                    for path, origin in self._new_in(folder).items():
                        known.add(path)
                        if not self._has_come_back(folder, path):
                            self._alerts.append(appearance(path, origin))
                        rules[self._inside(path)] = Entry("read", origin)
            self._is_idle &= not may_write
            if rules and self._watcher:
                self._watcher.add_rules(late_records(self._plan.files, rules))

    def new_alerts(self) -> list[Alert]:
        with self._lock:
            self._is_idle = True
            alerts, self._alerts = self._alerts, []
            for folder in self._known:
                for path, origin in self._new_in(folder).items():
                    alerts += self._set_aside(path, origin)
            return alerts

    def _has_come_back(self, folder: str, path: str) -> bool:
        """Say whether a path was protected in a nested checkout, which has been made again.

        The mount watcher tells of that, unless git's own check has seen to it.
        """
        is_nested = folder not in (self._plan.profile.workspace, self._home)
        return is_nested and bool(self._watcher) and self._plan.files.host.access(path) == "read"

    def _new_in(self, folder: str) -> dict[str, str]:
        found, known = obeyed_in(folder, self._home), self._known[folder]
        known.intersection_update(found)
        return {
            path: origin
            for path, origin in found.items()
            if path not in known and path not in self._granted
            if os.path.islink(path) or not is_hollow(path)
        }

    def _set_aside(self, path: str, origin: str) -> list[Alert]:
        workspace = self._plan.profile.workspace
        folder = parent_of(path)
        real = os.path.join(os.path.realpath(folder), os.path.basename(path))
        # Where its folder is a symlink to something that stays, the link is what must go.
        is_movable = is_within(real, workspace) and self._plan.files.host.access(real) == "write"
        if not (is_movable or os.path.islink(folder)):
            return []
        below = os.path.relpath(real if is_movable else folder, workspace)
        try:
            return set_aside(workspace, workspace, workspace, [below], f"is new, and {origin}")
        except (OSError, SandboxError):
            for known in self._known.values():
                known.add(path)
            return [appearance(path, origin)._replace(kind=SET_ASIDE)]

    def _new_secrets(self) -> dict[str, Entry]:
        if not (self._plan.profile.hide_secrets and self._has_view):
            return {}
        places, masks = late_secrets(self._plan, self._stores, self._places)
        masks = {path: entry for path, entry in masks.items() if path not in self._hidden}
        if masks and not self._watcher:
            raise SandboxError(
                f"{printable(min(masks))} has appeared, and this sandbox cannot hide it.",
                fix="start a new one",
                kind="changed",
            )
        self._places = places
        self._hidden.update(masks)
        return masks

    def _inside(self, path: str) -> str:
        return self._plan.files.workspace + path[len(self._plan.profile.workspace) :]
