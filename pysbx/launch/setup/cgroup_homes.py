"""Find a cgroup v2 folder in which this user may make a cgroup with limits."""

import fcntl
import os
import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

# A cgroup that hands controllers to its children can hold no process itself. So while a sandbox
# needs that, the processes wait in a child of this name.
WAITING_ROOM = "pysbx-launcher"

_PATIENCE_SECONDS = 10


def read(folder: str, name: str) -> str:
    with open(f"{folder}/{name}", "rb") as file:
        return os.fsdecode(file.read())


def write(folder: str, name: str, value: object) -> None:
    with open(f"{folder}/{name}", "r+b", buffering=0) as file:
        file.write(str(value).encode())


def mounts() -> list[tuple[str, str]]:
    """Return each mount of cgroup v2, newest first: the cgroup that it shows, and where."""
    lines = [line for line in read("/proc/self", "mountinfo").split("\n") if " - cgroup2 " in line]
    fields = [line.split(" ") for line in reversed(lines)]
    return [(_unescaped(each[3]), _unescaped(each[4])) for each in fields]


def folder_of(pid: int | str) -> str | None:
    """Return the folder of a process's cgroup, or None if no cgroup v2 is mounted for it."""
    found = re.search(r"^0::(/.*)$", read(f"/proc/{pid}", "cgroup"), re.MULTILINE)
    if not found or "/../" in f"{found[1]}/":
        return None
    for root, point in mounts():
        if not (below := os.path.relpath(found[1], root)).startswith(".."):
            return os.path.normpath(f"{point}/{below}").removesuffix(f"/{WAITING_ROOM}")
    return None


def homes(pids: list[int], owned: ExitStack) -> Iterator[tuple[str, bool]]:
    """Yield the folders to try, best first, and whether the processes in each may be moved."""
    own = folder_of("self")
    if own is None:
        return
    is_systemds = os.path.isdir("/run/systemd/system") and not _is_delegated(own)
    if is_systemds and (scope := _new_scope(pids, owned)):
        yield scope, True
    folder = own
    while os.path.exists(f"{folder}/cgroup.procs"):
        if all(os.access(each, os.W_OK) for each in (folder, f"{folder}/cgroup.procs")):
            yield folder, folder == own
        folder = os.path.dirname(folder)


@contextmanager
def locked(home: str) -> Iterator[None]:
    """Keep other launchers from taking the controllers away while a cgroup is being made."""
    fd, deadline = os.open(home, os.O_RDONLY), time.monotonic() + _PATIENCE_SECONDS
    try:
        while not _lock_now(fd):
            if time.monotonic() > deadline:
                raise TimeoutError("another program keeps it locked")
            time.sleep(0.005)
        yield
    finally:
        fcntl.flock(fd, fcntl.LOCK_UN)  # a fork may hold the descriptor too
        os.close(fd)


def hand_down(home: str, controllers: set[str], may_move: bool) -> None:
    """Make these controllers available to the cgroups below `home`."""
    if missing := controllers - set(read(home, "cgroup.subtree_control").split()):
        is_the_root = not os.path.exists(f"{home}/cgroup.type")
        if not is_the_root and read(home, "cgroup.procs"):
            if not may_move:
                raise OSError("it holds other processes")
            os.makedirs(f"{home}/{WAITING_ROOM}", exist_ok=True)
            _move_all(home, f"{home}/{WAITING_ROOM}")
        write(home, "cgroup.subtree_control", " ".join(f"+{name}" for name in missing))


def put_back(home: str) -> None:
    """Undo `hand_down`'s move, if no other cgroup below `home` may rely on the controllers."""
    if [entry.name for entry in os.scandir(home) if entry.is_dir()] == [WAITING_ROOM]:
        if controllers := read(home, "cgroup.subtree_control").split():
            write(home, "cgroup.subtree_control", " ".join(f"-{name}" for name in controllers))
        _move_all(f"{home}/{WAITING_ROOM}", home)
        os.rmdir(f"{home}/{WAITING_ROOM}")


def _move_all(source: str, target: str) -> None:
    for _ in range(10):  # they may be forking
        for pid in read(source, "cgroup.procs").split():
            with suppress(ProcessLookupError):
                write(target, "cgroup.procs", pid)


def _lock_now(fd: int) -> bool:
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _is_delegated(folder: str) -> bool:
    return bool({"user.delegate", "trusted.delegate"} & set(os.listxattr(folder)))


def _new_scope(pids: list[int], owned: ExitStack) -> str | None:
    """Ask systemd for a delegated scope around these processes, and return its folder."""
    import subprocess

    unit, manager = f"pysbx-{os.urandom(8).hex()}.scope", "--user" if os.getuid() else "--system"
    try:
        # systemd removes an empty scope at once, and with it the record of which limit was met.
        holder = owned.enter_context(
            subprocess.Popen(
                "/bin/cat",
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                env={},
                start_new_session=True,
            )
        )
        owned.callback(holder.kill)
        members = [str(pid) for pid in (holder.pid, *pids)]
        subprocess.run(
            [
                *("/usr/bin/busctl", manager, "call", "org.freedesktop.systemd1"),
                *("/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager"),
                *("StartTransientUnit", "ssa(sv)a(sa(sv))", unit, "fail", "3"),
                *("Delegate", "b", "true", "CollectMode", "s", "inactive-or-failed"),
                *("PIDs", "au", str(len(members)), *members, "0"),
            ],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=True,
            timeout=_PATIENCE_SECONDS,
        )
    except (OSError, subprocess.SubprocessError):
        return None
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        folders = {folder_of(pid) or "" for pid in members}
        if all(folder.endswith(f"/{unit}") for folder in folders):
            return folders.pop()
        time.sleep(0.002)
    return None


def _unescaped(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)
