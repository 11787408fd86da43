"""What the adapters share: the default sandbox, and the error for a missing extra."""

import contextlib
import fcntl
import functools
import glob
import os
import shutil
import stat
import tempfile
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import pysbx
from pysbx.policy.load import load_profile
from pysbx.store.layout import Store
from pysbx.store.tree import remove_tree

_PREFIX = "pysbx-scratch-"
_SYSTEM_PATH = (
    "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/run/current-system/sw/bin"
)


@contextlib.contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import in this block into an error that names the extra to install."""
    try:
        yield
    except ImportError as error:
        raise type(error)(
            f"{error}. This adapter needs the extra {extra}: pip install 'pysbx[{extra}]'",
            name=error.name,
        ) from error


class Scratch:
    """A throw-away workspace and home folder, for an adapter that was given no sandbox.

    Both go at `remove()`, or else when the program ends. If it is killed, the next program that
    makes a `Scratch` removes them.
    """

    def __init__(self) -> None:
        self.parent = parent = _parent_folder()
        _remove_abandoned(parent)
        folder = tempfile.mkdtemp(prefix=_PREFIX, dir=parent)
        lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        fcntl.flock(lock, fcntl.LOCK_SH)
        # Tied to the class, since a warm sandbox may go on after its adapter has been dropped.
        self._remove = weakref.finalize(Scratch, _remove, folder, lock, os.getpid())
        self.home = os.path.join(folder, "home")
        self.workspace = os.path.join(folder, "workspace")
        self._programs = os.path.join(self.home, ".local/bin")
        os.makedirs(self._programs)
        os.mkdir(self.workspace)
        # Models call `python`, which Debian and Ubuntu lack. The system's own comes first.
        if python := shutil.which("python3", path=_SYSTEM_PATH):
            os.symlink(python, os.path.join(self._programs, "python"))

    def sandbox(self, **policy: Any) -> pysbx.Sandbox:
        """Return the default policy, in which each keyword replaces the default of its name.

        It is an allow-list: the system's folders, these two, a private /tmp, a loopback of its own
        and three variables.
        """
        path = f"{_SYSTEM_PATH}:{self._programs}"
        defaults: dict[str, Any] = {
            "write": [self.home],
            "deny": [*_private_paths("/etc")],
            "protect_metadata": False,  # No program of the host will open this workspace.
            "network": "loopback",
            "clear_env": True,
            "set_env": {"HOME": self.home, "LANG": "C.UTF-8", "PATH": path},
        }
        return pysbx.Sandbox("minimal", workspace=self.workspace, **defaults | policy)

    def remove(self) -> None:
        """Remove both folders. Close every sandbox that uses them first."""
        self._remove()


class Running:
    """A warm sandbox of `sandbox`, or of what it returns for a new `Scratch`.

    It lasts until `close()` or the end of the program. Both calls block.
    """

    def __init__(
        self,
        sandbox: pysbx.Sandbox | Callable[[Scratch], pysbx.Sandbox] | None,
        session: str | None = None,
    ) -> None:
        with contextlib.ExitStack() as owned:
            if not isinstance(sandbox, pysbx.Sandbox):
                scratch = Scratch()
                owned.callback(scratch.remove)
                sandbox = sandbox(scratch) if sandbox else scratch.sandbox()
            self.live = owned.enter_context(sandbox.start(session=session))
            self._close = weakref.finalize(Running, owned.pop_all().close)

    def close(self) -> None:
        self._close()


def check_sandbox(sandbox: object) -> None:
    """Refuse an adapter's argument that is neither a policy nor None."""
    if sandbox is not None and not isinstance(sandbox, pysbx.Sandbox):
        raise TypeError(f"expected a pysbx.Sandbox or None, and got {sandbox!r:.100}")


def has_no_mounts(profile: str, workspace: str) -> bool:
    """Say whether a profile is built on `container`."""
    return load_profile(profile, workspace).is_container


def exit_status(returncode: int) -> int:
    """Return what a shell would report: 128 + N for a command that died of signal N."""
    return returncode if returncode >= 0 else 128 - returncode


def _parent_folder() -> str:
    """Return $TMPDIR, or else /var/tmp, which is on disk and which no built-in profile writes."""
    usable = "TMPDIR" not in os.environ and os.access("/var/tmp", os.W_OK)
    return os.path.realpath("/var/tmp" if usable else tempfile.gettempdir())


def _private_paths(folder: str) -> Iterator[str]:
    """Yield what this user may read below `folder` and others may not, such as root's keys."""
    with os.scandir(folder) as entries:
        for entry in entries:
            with contextlib.suppress(FileNotFoundError, PermissionError):
                mode = entry.stat(follow_symlinks=False).st_mode
                if not mode & stat.S_IROTH:
                    if os.access(entry.path, os.R_OK):
                        yield entry.path
                elif stat.S_ISDIR(mode):
                    yield from _private_paths(entry.path)


def _remove(folder: str, lock: int, owner: int) -> None:
    if os.getpid() == owner:
        _remove_with_layers(folder)
    os.close(lock)


def _remove_with_layers(folder: str) -> None:
    """Remove a folder, and the drafts and private layers that a profile made for its workspace."""
    with contextlib.suppress(OSError, pysbx.SandboxError):  # there are seldom any
        store = Store()
        store.throw_away(store.shelf(os.path.join(folder, "workspace")))
    with contextlib.suppress(FileNotFoundError):
        remove_tree(folder)


@functools.cache
def _remove_abandoned(parent: str) -> None:
    """Remove, once for each process, this user's folders whose programs have gone."""
    # A folder has its workspace only once it is locked, so a new one is never taken for abandoned.
    for workspace in glob.glob(f"{glob.escape(parent)}/{_PREFIX}*/workspace"):
        folder = os.path.dirname(workspace)
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            stack.callback(os.close, lock)
            if os.fstat(lock).st_uid == os.geteuid():
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                _remove_with_layers(folder)
