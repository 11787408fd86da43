"""Find the read grants that are so many that bwrap should not mount them one by one.

bwrap reads the whole mount table again after each mount, so a thousand grants take it seconds. For
a batch it mounts only the folder that holds them all, read-only, in the staging folder. Stage two
mounts each grant from there, and then masks the staging folder.
"""

import os

from pysbx.paths.resolve import parent_of
from pysbx.plan.files.policy import FilePolicy

SMALLEST_BATCH = 32

# The host's /dev and /proc must never be in the view, and bwrap mounts substitutes inside /etc.
_NEVER = ("dev", "proc", "etc")


def batch_folders(policy: FilePolicy) -> dict[str, str]:
    """Return each grant that is part of a batch, with the folder that holds that batch.

    The policy must hide /. A grant can be in a batch if no other lies around it and nothing
    writable lies inside it. A batch stays within one top-level folder.
    """
    if len(policy.changes) < SMALLEST_BATCH or policy.boundaries:
        return {}
    above_writable = {"/"}
    for path, entry in policy.changes:
        if entry.access in ("write", "private"):
            while (path := parent_of(path)) not in above_writable:
                above_writable.add(path)
    by_top: dict[str, list[str]] = {}
    for path, entry in policy.changes:
        is_in_the_root = entry.access == "read" and policy.deciding(parent_of(path))[0] == "/"
        if is_in_the_root and path not in above_writable:
            by_top.setdefault(path.split("/")[1], []).append(path)
    folders: dict[str, str] = {}
    for top, paths in by_top.items():
        if len(paths) >= SMALLEST_BATCH and top not in _NEVER:
            folders |= dict.fromkeys(paths, os.path.commonpath(paths))
    return folders
