"""Start a program with exactly the descriptors that it should have, and no Python in between."""

import fcntl
import os
import signal


def spawn(program: str, arguments: list[str], descriptors: list[int]) -> int:
    """Return the pid. Each descriptor gets its index as its number, and the environment is empty.

    The new session keeps the terminal's signals away, so that only the launcher passes them on.
    """
    count = len(descriptors)
    copies = []
    actions = []
    try:
        for target, source in enumerate(descriptors):
            # A lower number has been overwritten by now, and the same one would stay close-on-exec.
            if source <= target:
                copies.append(fcntl.fcntl(source, fcntl.F_DUPFD_CLOEXEC, count))
            actions.append(
                (os.POSIX_SPAWN_DUP2, copies[-1] if source <= target else source, target)
            )
        return os.posix_spawn(
            program, arguments, {}, file_actions=actions, setsid=True, setsigdef=[signal.SIGCHLD]
        )
    finally:
        for fd in copies:
            os.close(fd)


def reap(pid: int) -> int | None:
    """The wait status, or None if the host program has its children reaped for it."""
    try:
        return os.waitpid(pid, 0)[1]
    except ChildProcessError:
        return None


def read_all(fd: int) -> str:
    return os.pread(fd, 16384, 0).decode(errors="replace").strip()
