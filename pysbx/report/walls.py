"""Word each wall of a launch as a Layer: whether it is complete, and what it lacks."""

from pysbx._records import Layer
from pysbx.plan.gaps import Gap, Wall

_NEEDS_ABI = " (needs Landlock ABI {})"

SENTENCES = {
    # The view
    "old-bwrap": "bwrap {} is older than 0.12, and can follow a symlink during set-up",
    "loose-symlink": "the symlink {} can be replaced: this bwrap cannot pin symlinks",
    "set-up-race": (
        "bwrap makes the masks itself, so a path that the host moves during set-up can escape"
    ),
    "no-repair": (
        "a rule that the host knocks off its path cannot be put back, and a file system that it "
        "mounts later may arrive writable"
    ),
    "no-home-layer": "the host's package caches are not shown ({})",
    "no-private-home": "the home folder is read-only, and caches start empty in /tmp ({})",
    "no-lasting-tmp": "/tmp starts empty each time ({})",
    "no-git-write": "git cannot change the repository: {}",
    "empty-proc": "no fresh /proc: it is empty inside",
    "proc-net-writable": "root can change the host's entries in /proc/net",
    "view-without-landlock": (
        "no Landlock behind it: the host's FIFOs, and a file given as stdin, can be written"
    ),
    # Landlock
    "no-file-rules": "nothing is enforced" + _NEEDS_ABI,
    "no-moves-between-folders": "no file can be moved or linked to another folder" + _NEEDS_ABI,
    "truncation": "truncating files is not restricted" + _NEEDS_ABI,
    "device-ioctl": "ioctl on readable devices is not restricted" + _NEEDS_ABI,
    "signals": "the command can signal the user's other processes" + _NEEDS_ABI,
    "file-metadata": (
        "modes, owners, times and extended attributes can be changed outside the writable paths"
    ),
    "no-workspace-rules": (
        "nothing inside the workspace is protected: .git can be changed, and .env files read"
    ),
    "abstract-sockets-refused": "the command's own abstract Unix sockets do not work" + _NEEDS_ABI,
    "names-visible": "the names of unreadable paths and the host's processes are visible",
    "shared-ipc": (
        "the user's IPC objects can be changed and removed, and the user's processes slowed down"
    ),
    "terminals-readable": "the user's terminals can be read through /dev/pts",
    "workspace-movable": "the workspace itself can be moved or replaced",
    "store-reachable": "pysbx's drafts and private layers can be {}",
    "own-files-writable": "{} is writable ({})",
    # seccomp
    "calls-unreported": "denied calls are not reported",
    "unix-sockets-refused": (
        "the command's own named Unix sockets do not work (needs Linux 7.1, or {})"
    ),
    "no-pid-namespace": "no PID namespace: ending the whole tree is best effort",
    "memory-writable": "no Landlock: the memory of the user's other processes may be writable",
    "threads-keep-capabilities": "threads that were already running keep their capabilities",
    # The network
    "no-network-namespace": "no network namespace: seccomp is the only barrier",
    "shared-loopback": "the host's processes can reach the command's servers, and UDP is refused",
    "proxy-only": "only programs that obey proxy variables reach a host (the others need {})",
    "host-sockets-open": "the host's Unix sockets are open",
}


def describe_walls(walls: tuple[Wall, ...], gaps: tuple[Gap, ...]) -> dict[str, Layer]:
    layers: dict[str, Layer] = {}
    for wall in walls:
        own = [gap for gap in gaps if gap.wall == wall]
        lacks = [SENTENCES[gap.code].format(*gap.facts) for gap in own]
        layers[wall] = Layer._lacking(lacks, [gap.code for gap in own])
    return layers
