"""Mounts as data. A `source` is a path on the host, and a `target` is a path inside the sandbox."""

from pysbx._typing import Literal, NamedTuple

MountKind = Literal[
    "read",  # the source, read-only
    "write",  # the source, writable
    "device",  # the source, writable, with its device nodes working
    "beneath",  # the source, only to carry pins; a later mount covers it
    "pin",  # keeps the target from being renamed, and is never seen
    "tmpfs",  # an empty folder that anybody can write
    "dev",  # the sandbox's own /dev
    "proc",  # the sandbox's own /proc
    "empty",  # an empty, read-only folder
    "mask-file",  # a file that can be neither read nor written
    "mask-folder",  # the same for a folder
    "mask-passage",  # a masked folder that can still be walked through, to a grant below it
    "passage",  # a folder inside a masked one, on the way to a grant
    "link",  # a symlink, whose text is the source
    "seal",  # what is at the target already, made read-only
    "seal-entries",  # the same for all of /proc but the processes' own folders
]

BINDS = ("read", "write", "device", "beneath")
MASKS = ("mask-file", "mask-folder", "mask-passage")


class Mount(NamedTuple):
    kind: MountKind
    source: str | None
    target: str


class View(NamedTuple):
    """The mounts that show a file policy, in the order in which they are made."""

    by_bwrap: tuple[Mount, ...]
    by_stage_two: tuple[Mount, ...]
    read_only_root: bool  # no mount covers /, so bwrap's own empty root shows
    fresh_proc: bool
    loose_links: tuple[str, ...]  # the symlinks that should be pinned, and cannot be
