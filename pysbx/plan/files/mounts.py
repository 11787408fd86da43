"""Mounts as data. A `source` is a path on the host, and a `target` is a path inside the sandbox."""

from typing import Literal, NamedTuple

from pysbx.paths.resolve import is_within
from pysbx.plan.files.policy import Entry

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
    "mask-file",  # a read-only file that is unreadable too, or has its entry's `shown` in it
    "mask-folder",  # the same for a folder
    "mask-passage",  # a masked folder that can still be walked through, to a grant below it
    "passage",  # a folder inside a masked one, on the way to a grant
    "passage-file",  # a file there, for a grant to be mounted on
    "spot",  # a folder in bwrap's own empty root, for stage two to mount a grant on
    "spot-file",  # a file there
    "link",  # a symlink, whose text is the source
    "protect",  # the target, read-only, inside something writable
    "reopen",  # a grant inside a mask or a protected path. Its source is inside the sandbox too
    "substitute",  # a read-only file with content of ours
    "text-mask",  # the same, made by stage two. Its source is that content
    "overlay",  # private layers over the source, which is inside the sandbox
    "overlay-around-store",  # the same, where the layers lie inside the source
    "move",  # something that is staged, at its place. Its source is inside the sandbox
    "staging-mask",  # what hides the staging folder afterwards
    "seal",  # what is at the target already, made read-only
    "seal-entries",  # the same for all of /proc but the processes' own folders
]

STAGING = "/dev/.pysbx-staging"
STORE = f"{STAGING}/store"

BINDS = ("read", "write", "device", "beneath")
WITH_DESCRIPTOR = (*BINDS, "mask-file", "substitute", "spot-file")
MASKS = ("mask-file", "mask-folder", "mask-passage")


class Mount(NamedTuple):
    kind: MountKind
    source: str | None
    target: str
    is_covered: bool = False  # it is only the mount point for another


class View(NamedTuple):
    """The mounts that show a file policy, in the order in which they are made."""

    by_bwrap: tuple[Mount, ...]
    by_stage_two: tuple[Mount, ...]
    read_only_root: bool  # no mount covers /, so bwrap's own empty root shows
    fresh_proc: bool
    is_repairable: bool  # stage two makes every restriction, and so can the mount watcher
    loose_links: tuple[str, ...]  # the symlinks that should be pinned, and cannot be
    readable_masks: frozenset[str] = frozenset()


def grant_mount(path: str, entry: Entry, fresh_proc: bool) -> Mount:
    """Return the mount that shows a path: the host's, or the sandbox's own."""
    if path == "/proc":
        return Mount("proc" if fresh_proc else "empty", None, path)
    if entry.access == "private":
        return Mount("dev" if path == "/dev" else "tmpfs", None, path)
    if entry.access == "hidden":
        return Mount("empty", None, path)
    if entry.access == "read":
        return Mount("read", path, path)
    is_device = is_within(path, "/dev") and not is_within(path, "/dev/shm")
    return Mount("device" if is_device else "write", path, path)


def mask_mount(path: str, entry: Entry, leads_to_a_grant: bool) -> Mount:
    folder: MountKind = "mask-passage" if leads_to_a_grant else "mask-folder"
    return Mount(folder if entry.is_folder else "mask-file", None, path)
