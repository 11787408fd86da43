"""Look, when a command has ended, for code that it has left where the host would run it.

No rule can keep a folder from being made into a repository, and a walk of the whole workspace
would cost more than most commands. So a few folders near the top are checked for a change, with
one stat each, and only those that have changed are looked into.
"""

import os
from _thread import allocate_lock
from collections.abc import Iterator
from itertools import islice

from pysbx._errors import ProfileError
from pysbx._records import Alert
from pysbx._text import printable
from pysbx.git.hazards import Hazard, hazards_of
from pysbx.git.layout import folders_above, git_folder_of, has, is_git_folder
from pysbx.git.reading import entries_of, file_clock, is_since, real_path
from pysbx.paths.mount_table import remote_mounts
from pysbx.plan.files.policy import FilePolicy
from pysbx.plan.files.protections import PROTECTED_NAMES
from pysbx.policy.model import Profile

NEAREST_FOLDERS = 32  # checked after every command
MAX_CHANGED_FOLDERS = 256  # looked into below those, after a command that has changed them
_MAX_ENTRIES = 1024  # read from one folder


class PlantedCodeScan:
    """It is made before a sandbox's first command, for a policy that protects metadata."""

    def __init__(self, profile: Profile, policy: FilePolicy) -> None:
        self._policy = policy
        self._remote = set(remote_mounts())  # a look into one can hang
        self._lock = allocate_lock()
        self._since = file_clock()
        self._missing = dict(policy.watched)
        self._known: set[Hazard] = set()
        # Each folder that is checked, with the paths whose change would make it worth a look.
        self._checked: dict[str, list[str]] = {}
        shared = {rule.path for rule in profile.rules if rule.temporary} | {"/", "/tmp"}
        roots = [profile.workspace] + [
            path
            for path, entry in policy.changes
            if entry.access == "write" and entry.is_folder and path not in shared
            if entry.source != "list"
        ]
        # git looks in each folder above, too. What else lies in those is not this project's.
        self._above = {up for root in roots for up in folders_above(root) if self._is_open(up)}
        self._above.difference_update(roots)
        nearest = [root for root in dict.fromkeys(roots) if self._is_open(root)]
        for folder in nearest:
            if len(nearest) >= NEAREST_FOLDERS:
                break
            nearest += islice(self._subfolders(folder), NEAREST_FOLDERS - len(nearest))
        for folder in (*nearest, *self._above):
            hazards, self._checked[folder] = self._inspect(folder)
            self._known.update(hazards)
        self._paths = self._all_paths()

    def new_alerts(self) -> list[Alert]:
        """Return what has appeared since the last call. Any thread may ask."""
        with self._lock:
            since, self._since = self._since, file_clock()
            # This runs after every warm command, so the usual case calls no function of ours.
            for path in self._paths:
                try:
                    stamp = os.stat(path).st_ctime_ns
                except OSError:
                    continue
                if stamp >= since or (stamp % 10**9 == 0 and is_since(stamp, since)):
                    break
            else:
                return self._appeared() if self._missing else []
            alerts = self._appeared() + self._in_changed_folders(since)
            self._paths = self._all_paths()
            return alerts

    def _all_paths(self) -> list[str]:
        return [path for paths in self._checked.values() for path in paths]

    def _appeared(self) -> list[Alert]:
        paths = [path for path in self._missing if os.path.exists(path) and not is_hollow(path)]
        return [appearance(path, self._missing.pop(path)) for path in paths]

    def _in_changed_folders(self, since: int) -> list[Alert]:
        changed = [
            folder
            for folder, paths in self._checked.items()
            if any(_has_changed(path, since) for path in paths)
        ]
        most = len(changed) + MAX_CHANGED_FOLDERS
        alerts = []
        for folder in changed:
            hazards, paths = self._inspect(folder)
            is_repository = len(paths) > 1
            if folder in self._checked or (
                is_repository and len(self._checked) < MAX_CHANGED_FOLDERS
            ):
                self._checked[folder] = paths
            if new := [hazard for hazard in hazards if hazard not in self._known]:
                self._known.update(new)
                more = f" (and {len(new) - 1} more like it)" if new[1:] else ""
                alerts.append(_alert(new[0].path, new[0].what + more, folder))
            if folder not in self._above and len(changed) < most:
                below = (path for path in self._subfolders(folder) if path not in self._checked)
                changed += [path for path in below if _has_changed(path, since)]
                del changed[most:]
        return alerts

    def _inspect(self, folder: str) -> tuple[list[Hazard], list[str]]:
        """Return the hazards of a folder's repositories, and the paths to check from now on."""
        hazards: list[Hazard] = []
        paths = [folder]
        git_folders = []
        try:
            # What is protected changes only at its owner's hands.
            if has(folder, ".git"):
                dot_git, git_folder = os.path.join(folder, ".git"), git_folder_of(folder)
                if self._is_writable(dot_git) and dot_git not in self._policy.pinned_links:
                    paths.append(dot_git)
                    git_folders.append(git_folder)
                elif git_folder != dot_git and self._is_writable(real_path(git_folder)):
                    git_folders.append(git_folder)
            if is_git_folder(folder) and not self._is_protected_bare(folder):
                git_folders.append(folder)
            for git_folder in git_folders:
                found, parts = hazards_of(git_folder, folder)
                hazards += found
                paths += parts
        except ProfileError:
            hazards.append(Hazard(folder, "cannot be checked", None))
        return hazards, list(dict.fromkeys(paths))

    def _subfolders(self, folder: str) -> Iterator[str]:
        """Yield the writable folders in a folder, by name, with the hidden ones last."""
        entries = entries_of(folder, _MAX_ENTRIES) if os.access(folder, os.X_OK) else []
        found = [
            (entry.name[0] == ".", entry.path)
            for entry in entries
            if entry.path not in self._remote and entry.is_dir(follow_symlinks=False)
        ]
        return (path for _, path in sorted(found) if self._is_open(path))

    def _is_protected_bare(self, folder: str) -> bool:
        parts = (f"{folder}/config", f"{folder}/hooks")
        return not (has(folder, "commondir") or any(map(self._is_writable, parts)))

    def _is_writable(self, path: str) -> bool:
        return self._policy.access(path) == "write"

    def _is_open(self, folder: str) -> bool:
        """Say whether a command can write a folder in which a person might run git."""
        is_metadata = folder.rpartition("/")[2] in PROTECTED_NAMES or "/.git/" in folder
        return not (is_metadata or folder.startswith("/dev/")) and self._is_writable(folder)


def _has_changed(path: str, since: int) -> bool:
    """Go by the change time, which no command can set."""
    try:
        return is_since(os.stat(path).st_ctime_ns, since)
    except OSError:
        return False


def is_hollow(path: str) -> bool:
    """Say whether a path holds nothing that git could use, as another run's placeholder does."""
    if os.path.isdir(path):
        return not entries_of(path, 1) and os.access(path, os.R_OK)
    return not os.path.isfile(path)


def appearance(path: str, origin: str) -> Alert:
    message = f"{printable(path)} has appeared ({origin}), so the command's code may run outside"
    return Alert("planted", path, f"{message} the sandbox. Look at it before you go on.")


def _alert(path: str, what: str, folder: str = "") -> Alert:
    where = f" in {printable(folder)}" if folder else ""
    message = f"{printable(path)} {what}, so git{where} may run the command's code."
    return Alert("planted", path, f"{message} Look at it before you run git outside the sandbox.")
