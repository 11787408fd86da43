"""Share the files in which a program keeps one project's history.

They are copied and not mounted, so that no link gets out through which the program, run outside
later, would write to some other file.
"""

import errno
import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import partial

from pysbx._records import Alert
from pysbx.policy.documents import select
from pysbx.policy.program_model import History
from pysbx.store.copying import copy_content
from pysbx.store.fields import digest
from pysbx.store.set_aside import set_aside
from pysbx.store.sharing.sides import Agreed, Sides, remove, replacing
from pysbx.store.tree import Tree, join, make_folders, parent

_DEEPEST = 8
_LONGEST_LINE = 2**22
_WHY = "was changed both inside and outside"


def share_history(history: History, sides: Sides) -> list[Alert]:
    real, inside, alerts = sides.real, sides.inside, []
    is_ours = partial(_starts_as_ours, history, sides.workspace)
    with Tree(sides.home, widens=True) as home:
        if history.marker:
            real, inside = _marked_folders(history, sides, home)
        make_folders(home, inside)
        os.makedirs(real, 0o700, exist_ok=True)
        with Tree(real) as outside:
            agreed = Agreed(sides.state)
            there = dict(_files(outside, "", history, sides.workspace))
            here = dict(_files(home, inside, history, sides.workspace))
            try:
                for path, step in agreed.steps(there, here):
                    private = join(inside, path)
                    is_taken = step == "out" and path not in there and _is_taken(outside, path)
                    if is_refused := step == "conflict" or is_taken:
                        source = f"{home.handle(inside)}/."
                        alerts += set_aside(sides.workspace, real, source, [path], _WHY)
                    if step == "out" and not is_refused:
                        agreed[path] = (_copy(home, private, outside, path, is_ours), here[path])
                    elif path in there:
                        agreed[path] = (there[path], _copy(outside, path, home, private, is_ours))
                    else:
                        remove(home, private)
                        agreed.pop(path, None)
            finally:
                agreed.save()
    return alerts


def _is_taken(outside: Tree, path: str) -> bool:
    """Say whether a new file would replace what is not shared, such as another project's file."""
    if outside.node(path):
        return True
    while path := parent(path):
        if node := outside.node(path):
            return not node.is_folder
    return False


def _marked_folders(history: History, sides: Sides, home: Tree) -> tuple[str, str]:
    """Return the real folder and the one inside. A missing one is made, with its marker."""
    below, workspace = history.path.rpartition("/*/")[2], os.fsencode(sides.workspace)
    fresh = f"project-{digest(workspace)[:12]}"
    os.makedirs(sides.real, 0o700, exist_ok=True)
    with Tree(sides.real) as real:
        markers = {name: f"{name}/{history.marker}" for name in real.names("")}
        owned = (name for name in markers if _first_line(real, markers[name]) == workspace)
        name = next(owned, fresh)
        for tree, top in ((real, name), (home, join(sides.inside, fresh))):
            if _first_line(tree, marker := f"{top}/{history.marker}") != workspace:
                with replacing(tree, marker) as fd:
                    os.write(fd, workspace)
    return f"{sides.real}/{name}/{below}", f"{sides.inside}/{fresh}/{below}"


def _files(tree: Tree, top: str, history: History, workspace: str) -> Iterator[tuple[str, str]]:
    folders = [""]
    for folder in folders:
        for name in tree.names(join(top, folder).rstrip("/")):
            node = tree.node(whole := join(top, path := join(folder, name)))
            if node and node.is_folder and path.count("/") < _DEEPEST:
                folders.append(path)
            elif node and node.is_file and _is_ours(tree, whole, history, workspace):
                yield path, f"{node.inode} {node.size} {node.mtime}"


def _is_ours(tree: Tree, path: str, history: History, workspace: str) -> bool:
    if not any(fnmatchcase(os.path.basename(path), each) for each in history.names):
        return False
    if not history.first_line:
        return True
    with suppress(OSError), tree.open(path) as file:
        return _starts_as_ours(history, workspace, file.fd)
    return False


def _starts_as_ours(history: History, workspace: str, fd: int) -> bool:
    try:
        key = history.first_line
        return not key or workspace in select(json.loads(_line_at_start(fd)), key)
    except (ValueError, RecursionError):
        return False


def _first_line(tree: Tree, path: str) -> bytes:
    with suppress(OSError), tree.open(path) as file:
        return _line_at_start(file.fd)
    return b""


def _line_at_start(fd: int) -> bytes:
    with open(fd, "rb", closefd=False) as file:
        file.seek(0)
        return file.readline(_LONGEST_LINE).strip()


def _copy(source: Tree, path: str, target: Tree, to: str, is_ours: Callable[[int], bool]) -> str:
    """Copy a file with its time, by which programs find the latest, and return the copy's stamp."""
    with source.open(path) as file, replacing(target, to) as fd:
        copy_content(file.fd, fd)
        if not is_ours(fd):  # a command can rewrite the source after it was listed, but not this
            raise OSError(errno.ESTALE, "A file changed its project while it was being copied")
        changed = min(os.fstat(file.fd).st_mtime_ns, time.time_ns())
        os.utime(fd, ns=(changed, changed))
        status = os.fstat(fd)
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns}"
