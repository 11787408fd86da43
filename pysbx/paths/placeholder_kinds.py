"""What placeholders look like. csrc/stage_two/view.c knows them by the same signs.

A placeholder is known by its type and mode alone, so that unrelated runs agree on it.
"""

import stat
from typing import Literal

# git passes over a socket, and a write to one fails loudly. Tools that look for the top of a
# repository pass over only a `.git` that is a dangling symlink. The other two are for paths that
# git itself opens, and for file systems that have neither sockets nor symlinks.
PlaceholderKind = Literal["socket", "folder", "link", "file"]
KINDS = ("socket", "folder", "link", "file")

LINK_TEXT = "/proc/pysbx-placeholder"  # nobody can create this
FILE_MODE = 0o1600  # of a socket too. The sticky bit means nothing on either
FOLDER_MODE = 0o1754
NEW_FOLDER_MODE = 0o1700  # which it has for a moment, since no umask changes this one


def is_placeholder(mode: int, size: int) -> bool:
    """Say whether something other than a symlink is a placeholder, or about to become one."""
    if stat.S_ISDIR(mode):
        return mode & 0o1777 in (FOLDER_MODE, NEW_FOLDER_MODE)
    return bool(mode & stat.S_ISVTX) and (stat.S_ISSOCK(mode) or (stat.S_ISREG(mode) and not size))
