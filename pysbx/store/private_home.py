"""The plain folders in the store that stand in for a workspace's home. Parallel runs share them.

Commands write there at any time, so every path in one is reached through a Tree.
"""

import fcntl
import os
from _thread import allocate_lock
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from pysbx._errors import SandboxError
from pysbx._records import SET_ASIDE, Alert
from pysbx._text import printable
from pysbx._version import __version__
from pysbx.paths.resolve import parent_of
from pysbx.plan.files.policy import FilePolicy
from pysbx.plan.home.redaction import content_of
from pysbx.policy.home import STARTUP_FILES, TOOL_FOLDERS, home_folder
from pysbx.policy.model import Copy, Shared
from pysbx.store.fields import digest, read_fields, write_fields
from pysbx.store.layout import Store, hold_folder, new_name, try_lock, unlock
from pysbx.store.set_aside import set_aside
from pysbx.store.tree import CHANGE, Tree, join, make_folders, parent

if TYPE_CHECKING:
    from pysbx.store.sharing.keeper import Keeper

_WHY = "was written in the private home, where it is no tool's own state"
_MOUNT_POINT, _LINK = "a mount point", "a link to "


class PrivateHome:
    """`reals` are the host's folders that it stands in for: the home, and tools' moved folders.

    A profile with programs has a home of its own, by their `name`, since their logins lie in it.
    """

    def __init__(
        self, store: Store, workspace: str, reals: Sequence[str] = (), name: str = ""
    ) -> None:
        self._store = store
        self._workspace = workspace
        self._home = home_folder()
        # The lock is on the outer folder, which no command can see, and so cannot lock or chmod.
        self._outer = f"{store.shelf(workspace)}/home{f'-{name}' * bool(name)}"
        self.folders = {real: self._folder_for(real) for real in reals}
        self._lock = -1
        self._turn = allocate_lock()
        self._copies: dict[str, Copy] = {}
        self._fixtures: dict[str, str] = {}  # the links and mount points of this run, by path
        self._programs: dict[str, str] = {}  # each folder of programs, and where the host's is
        self._alerts: list[Alert] = []
        self._keeper: Keeper | None = None

    def _folder_for(self, real: str) -> str:
        return f"{self._outer}/{digest(os.fsencode(real))}"

    def hold(self, make: Callable[[str, str], None]) -> int:
        """Return a lock that keeps `remove` from the folders.

        `make(real, folder)` makes a missing one, with what runs have written over the real one.
        """
        self._lock = hold_folder(self._outer)
        try:
            for real, folder in self.folders.items():
                if not os.path.isdir(folder):
                    self._create(real, folder, make)
                os.chmod(folder, CHANGE)
        except BaseException:
            unlock(self._lock)
            raise
        return self._lock

    def _create(self, real: str, folder: str, make: Callable[[str, str], None]) -> None:
        guard = self._guard()
        try:
            if os.path.isdir(folder):
                return
            staged = f"{self._outer}/{new_name()}"
            make(real, staged)
            if real == self._home:
                # These were written over the real home, so each has the real lines already.
                self._alerts += self._set_aside(staged, set(), appends=())
            os.rename(staged, folder)
        finally:
            unlock(guard)

    def _guard(self) -> int:
        """Return an exclusive lock. It is on a folder, since on NFS a file's needs a server."""
        return hold_folder(f"{self._outer}/guard", fcntl.LOCK_EX)

    def furnish(self, copies: Sequence[Copy], policy: FilePolicy, has_mounts: bool = True) -> None:
        """Put the settings and the links in place that a policy expects to find here."""

        def is_here(path: str) -> bool:
            return policy.deciding(parent_of(path))[0] in self.folders

        self._fixtures = {path: _LINK + to for path, to in policy.links.items() if is_here(path)}
        if has_mounts:
            self._fixtures |= {path: _MOUNT_POINT for path, _ in policy.changes if is_here(path)}
        self._copies = {copy.path: copy for copy in copies if is_here(copy.path)}
        self._programs = {path: beside for beside, path in policy.moved.items()}
        self._refresh()

    def share(self, shared: Sequence[Shared], policy: FilePolicy) -> None:
        """Bring logins and history in, and keep them alike on both sides until `stop_sharing`."""
        from pysbx.plan.home import program_settings  # noqa: F401, while imports are allowed
        from pysbx.store.sharing.keeper import Keeper
        from pysbx.store.sharing.sides import Sides

        parts = []
        for path, real, part in shared:
            if policy.deciding(path)[0] in self.folders:
                state = f"{self._outer}/agreed-{digest(os.fsencode(part.path))}"
                parts.append((part, Sides(real, *self._place(path), state, self._workspace)))
        self._keeper = Keeper(self._outer, parts)
        self._keeper.start()

    def stop_sharing(self) -> None:
        if self._keeper:
            self._keeper.close()

    def before_command(self) -> None:
        # A process in the background may be changing the same paths. The next command tries again.
        with self._turn, suppress(OSError):
            self._refresh()

    def _refresh(self) -> None:
        """Write anew each settings file that the host has changed, or a command has removed."""
        stamps = {path: _stamp(copy.source, copy) for path, copy in self._copies.items()}
        stamps |= {path: _stamp(path, None) for path in self._programs}
        wanted = {path: stamp for path, stamp in stamps.items() if stamp} | self._fixtures
        gone = [
            path
            for path, stamp in wanted.items()
            if stamp != _MOUNT_POINT and not os.path.lexists("/".join(self._place(path)))
        ]
        if not gone and self._noted() == wanted:
            return
        guard = self._guard()
        try:
            noted = self._noted()
            left = [path for path in noted.keys() - wanted.keys() if not self._clear(path, noted)]
            for path, stamp in wanted.items():
                if stamp != _MOUNT_POINT and (path in gone or noted.get(path) != stamp):
                    self._write(path, stamp)
            wanted |= {path: noted[path] for path in left}
            write_fields(f"{self._outer}/noted", [x for pair in wanted.items() for x in pair])
        finally:
            unlock(guard)

    def _noted(self) -> dict[str, str]:
        fields = read_fields(f"{self._outer}/noted")
        return dict(zip(fields[::2], fields[1::2], strict=False))

    def _place(self, path: str) -> tuple[str, str]:
        """Return the folder in the store that holds a path, and the path from there."""
        real = path
        while (real := parent_of(real)) not in self.folders:
            if real == "/":
                raise FileNotFoundError(path)
        return self.folders[real], path[len(real) + 1 :]

    def _write(self, path: str, stamp: str) -> None:
        folder, below = self._place(path)
        with Tree(folder, widens=True) as tree:
            if path in self._programs:
                self._link_programs(tree, below, path)
            elif stamp.startswith(_LINK):
                self._put(tree, below, stamp.removeprefix(_LINK))
            else:
                self._put(tree, below, content_of(self._copies[path]))

    def _link_programs(self, tree: Tree, below: str, real: str) -> None:
        way, names = f"../{os.path.basename(self._programs[real])}/", os.listdir(real)
        make_folders(tree, below)
        for name in set(tree.names(below)).difference(names):
            node = tree.node(path := join(below, name))
            if node and node.is_link and tree.read_link(path) == os.fsencode(way + name):
                os.unlink(name, dir_fd=tree.folder(below, CHANGE))
        for name in names:
            self._put(tree, join(below, name), way + name)

    def _put(self, tree: Tree, path: str, content: bytes | str) -> None:
        """Replace whatever is at a path by a file, or by a link if `content` is a text."""
        staged = f"{self._outer}/{new_name()}"
        if isinstance(content, str):
            os.symlink(content, staged)
        else:
            with open(os.open(staged, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
                file.write(content)
        make_folders(tree, parent(path))
        if (node := tree.node(path)) and node.is_folder:
            tree.folder(path, CHANGE)
            tree.forget(path)
            fd, name = tree.place(path, CHANGE)
            os.rename(name, trash := f"{self._outer}/{new_name()}", src_dir_fd=fd)
            self._store.throw_away(trash)
        fd, name = tree.place(path, CHANGE)
        os.rename(staged, name, dst_dir_fd=fd)

    def _clear(self, path: str, noted: dict[str, str]) -> bool:
        """Remove what an earlier run needed, and say whether that is done.

        A link or a mount point must stay for as long as another run may be using it.
        """
        is_fixture = noted[path].startswith((_MOUNT_POINT, _LINK))
        try:
            if is_fixture and not try_lock(self._lock):
                return False
            folder, below = self._place(path)
            with Tree(folder, widens=True) as tree:
                node = tree.node(below)
                if node and (noted[path] != _MOUNT_POINT or tree.is_placeholder(below, node)):
                    fd, name = tree.place(below, CHANGE)
                    (os.rmdir if node.is_folder else os.unlink)(name, dir_fd=fd)
        except OSError:
            pass  # a command has made it its own
        finally:
            fcntl.flock(self._lock, fcntl.LOCK_SH)
        return True

    def new_alerts(self) -> list[Alert]:
        """Set aside what has been left at the top of the home folder. Any thread may ask."""
        with self._turn:
            alerts, self._alerts = self._alerts, []
            alerts += self._keeper.new_alerts() if self._keeper else []
            if folder := self.folders.get(self._home):
                top = len(self._home) + 1
                alerts += self._set_aside(folder, {path[top:] for path in self._fixtures})
            return alerts

    def _set_aside(
        self, folder: str, fixtures: set[str], appends: Collection[str] = STARTUP_FILES
    ) -> list[Alert]:
        try:
            if not os.access(folder, os.R_OK | os.X_OK):
                os.chmod(folder, CHANGE)
            names = [
                name
                for name in os.listdir(folder)
                if name in STARTUP_FILES or not (name[0] == "." or name in TOOL_FOLDERS)
                if name not in fixtures
            ]
            if names := names and self._written(folder, names):
                places = (self._workspace, self._home, folder)
                return set_aside(*places, sorted(names), _WHY, hides_root=True, appends=appends)
        except OSError as error:
            cause = f"what the command wrote in the private home cannot be set aside: {error}."
            return [Alert(SET_ASIDE, self._home, f"{cause} It is in {printable(folder)}.")]
        return []

    def _written(self, folder: str, names: list[str]) -> list[str]:
        """Return the names that hold a command's work, and are not another run's fixtures."""
        noted = self._noted()
        with Tree(folder, widens=True) as tree:
            return [
                name
                for name in names
                if (node := tree.node(name)) and (node.is_folder or node.is_file or node.is_link)
                if not (node.is_link and noted.get(f"{self._home}/{name}", "").startswith(_LINK))
                if not tree.is_placeholder(name, node) or (node.is_folder and tree.names(name))
            ]

    def remove(self) -> bool:
        """Remove it, after setting aside what a killed run has left. Say whether it was removed."""
        from pysbx.store.sharing.keeper import UNSENT

        lock = os.open(self._outer, os.O_RDONLY | os.O_DIRECTORY)
        try:
            if not try_lock(lock):
                return False
            if os.path.exists(f"{self._outer}/{UNSENT}"):
                raise SandboxError(
                    f"a run has left a login or history in {printable(self._outer)}, which may "
                    "be the only copy.",
                    fix="run any command under that profile to bring it out, or delete that folder",
                )
            folder = self._folder_for(self._home)
            alerts = self._set_aside(folder, set()) if os.path.isdir(folder) else []
            if any(alert.path == self._home for alert in alerts):
                raise SandboxError(alerts[0].message)
            # Whoever empties the trash locks the top folder, so that must not be this one.
            for entry in list(os.scandir(self._outer)):
                if entry.is_dir(follow_symlinks=False):
                    os.chmod(entry.path, CHANGE)
                    self._store.throw_away(entry.path)
                else:
                    os.unlink(entry.path)
            os.rmdir(self._outer)
            return True
        finally:
            unlock(lock)


def private_homes(store: Store, workspace: str) -> dict[str, PrivateHome]:
    shelf = store.shelf(workspace)
    parts = (each.partition("-") for each in (os.listdir(shelf) if os.path.isdir(shelf) else ()))
    return {
        f"~ (for {name})" if name else "~": PrivateHome(store, workspace, name=name)
        for kind, _, name in sorted(parts)
        if kind == "home"
    }


def _stamp(source: str, recipe: object) -> str:
    """Return a text that changes whenever what is made from a path would, or "" if it has gone."""
    try:
        status = os.lstat(source)
    except OSError:
        return ascii(recipe) if isinstance(recipe, Copy) and recipe.is_always_made else ""
    return ascii((status.st_ino, status.st_size, status.st_ctime_ns, recipe, __version__))
