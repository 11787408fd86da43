"""Lets a launch with a timeout hear of each path before pysbx looks at it."""

from _thread import get_ident
from collections.abc import Callable

# By thread. pysbx.launch.stalls enters a function here, which raises if the look would hang.
lookouts: dict[int, Callable[[str], None]] = {}


def before_looking_at(path: str) -> None:
    """Tell this thread's lookout, if it has one. No folder above `path` may be a symlink."""
    if lookouts and (lookout := lookouts.get(get_ident())):
        lookout(path)
