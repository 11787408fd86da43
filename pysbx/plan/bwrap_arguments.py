"""Spell a view as bwrap's command line."""

from collections.abc import Callable

from pysbx.plan.files.mounts import BINDS, MASKS, Mount, View
from pysbx.plan.host import Bwrap

MAX_ARGUMENTS = 9000
AS_ROOT = ("--uid", "0", "--gid", "0")
LAST_PID = "/proc/sys/kernel/ns_last_pid"  # each PID namespace has its own

_NAMESPACES = ("--new-session", "--as-pid-1", "--unshare-user", "--unshare-ipc", "--unshare-pid")
_WITHOUT_SOURCE = {
    "pin": ("--tmpfs",),
    "tmpfs": ("--perms", "1777", "--tmpfs"),
    "dev": ("--dev",),
    "proc": ("--proc",),
    "empty": ("--tmpfs",),
    "mask-folder": ("--perms", "0000", "--tmpfs"),
    "mask-passage": ("--perms", "0111", "--tmpfs"),
    "spot": ("--dir",),
    "passage": ("--perms", "0111", "--dir"),
}
_READABLE_FILE, _READABLE_FOLDER = "1444", "1555"  # csrc/stage_two/view.h has the same
# bwrap makes mount points inside these, so they become read-only only at the end.
_READ_ONLY_AT_THE_END = ("empty", "mask-folder", "mask-passage")


def namespace_arguments(own_network: bool, capabilities: tuple[str, ...]) -> list[str]:
    arguments = [*_NAMESPACES, *["--unshare-net"] * own_network, "--cap-drop", "ALL"]
    return arguments + [word for name in capabilities for word in ("--cap-add", name)]


def mount_arguments(
    view: View, bwrap: Bwrap, number_of: Callable[[Mount], int], tmp_size: int | None
) -> list[str]:
    """Return the arguments for bwrap's mounts. `number_of` gives the descriptor of a source."""
    arguments: list[str] = []
    for mount in view.by_bwrap:
        if mount.kind in BINDS:
            arguments += _bind(mount, bwrap, number_of(mount))
        elif mount.kind in ("mask-file", "substitute"):
            mask_mode = _READABLE_FILE if mount.target in view.readable_masks else "0000"
            mode = mask_mode if mount.kind == "mask-file" else "0644"
            arguments += ["--perms", mode, "--ro-bind-data", str(number_of(mount))]
        elif mount.kind in MASKS and mount.target in view.readable_masks:
            arguments += ["--perms", _READABLE_FOLDER, "--tmpfs"]
        elif mount.kind == "spot-file":
            arguments += ["--file", str(number_of(mount))]
        elif mount.kind == "link":
            arguments += ["--symlink", str(mount.source)]
        else:
            is_bounded = tmp_size and mount.kind == "tmpfs"
            arguments += [
                *["--size", str(tmp_size)] * bool(is_bounded),
                *_WITHOUT_SOURCE[mount.kind],
            ]
        arguments.append(mount.target)
    last = [mount.target for mount in view.by_bwrap if mount.kind in _READ_ONLY_AT_THE_END]
    for target in ["/"] * view.read_only_root + last:
        arguments += ["--remount-ro", target]
    return arguments


def first_pid_arguments(fd: int) -> list[str]:
    return ["--file", str(fd), LAST_PID]


def stage_two_arguments(fd: int, copy: str | None) -> list[str]:
    """Return the arguments that start stage two from a descriptor, or from a copy at `copy`."""
    copying = ["--perms", "0555", "--file", str(fd), copy] if copy else []
    return [*copying, "--chdir", "/", "--", copy or f"/proc/self/fd/{fd}"]


def _bind(mount: Mount, bwrap: Bwrap, fd: int) -> list[str]:
    option = {"write": "--bind", "device": "--dev-bind"}.get(mount.kind, "--ro-bind")
    if bwrap.binds_descriptors and mount.kind != "device":
        return [f"{option}-fd", str(fd)]
    return [option, f"/proc/self/fd/{fd}"]
