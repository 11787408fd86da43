"""What the host had at each path when the draft first touched it.

It is recorded when a run ends, from the paths in the upper layer, so the real tree is never
walked. A real file whose ctime lies after the run's start may have changed after the command read
it, and is recorded as changed.
"""

import os
import stat

from pysbx.store.fields import digest, read_fields, write_fields
from pysbx.store.tree import CHANGE, OPAQUE, ORIGIN, Node, Tree, attribute, join, parent

ABSENT = "absent"  # also for each path that is not recorded
CHANGED = "changed"
CHANGED_FOLDER = "folder changed"
MAX_PATH = 16384  # the longest path that a draft can show or apply

_MAX_HASHED = 1 << 20
_CLOCK_TICK = 20_000_000  # nanoseconds by which a file's times may lag behind the clock


class Baseline:
    def __init__(self, file: str) -> None:
        self._file = file
        fields = read_fields(file)
        # The key "PATH/" says that the draft hides that folder, and all below it is recorded.
        self.states = dict(zip(fields[::2], fields[1::2], strict=False))

    def save(self) -> None:
        write_fields(self._file, [field for item in sorted(self.states.items()) for field in item])

    def matches(self, real: Tree, path: str, node: Node | None) -> bool:
        """Say whether the host still has what it had. A file may have been saved unchanged."""
        states = self.states.get(path, ABSENT).split("|")
        if _stamp(node) in states:
            return True
        if node is None:
            return False
        return _loose_stamp(node) in states or self.had(path, real, node)

    def had(self, path: str, tree: Tree, node: Node) -> bool:
        """Say whether the host is known to have had the mode and content that `tree` has."""
        states = self.states.get(path, ABSENT).split("|")
        if node.is_folder:
            return _stamp(node) in states
        prefix = f"content {node.mode:o} {node.size} "
        is_known = any(state.startswith(prefix) for state in states)
        return is_known and _content(tree, path, node) in states

    def expect(self, real: Tree, path: str) -> None:
        self.states[path] = _state(real, path, real.node(path))

    def expect_way_to(self, real: Tree, path: str) -> None:
        while path:
            self.expect(real, path)
            path = parent(path)

    def pin_absent(self, paths: set[str]) -> None:
        """Record the absence of paths that had it only from their folder, which now exists."""
        self.states = dict.fromkeys(paths, ABSENT) | self.states

    def accept_absence(self, path: str) -> None:
        """Let a path be missing too, as it is for a moment while `apply` changes its type."""
        if ABSENT not in (states := self.states.get(path, ABSENT)).split("|"):
            self.states[path] = f"{states}|{ABSENT}"

    def may_lack_paths(self, upper: str, start: int) -> bool:
        """Say whether a run may have touched a new path. Only changed folders are listed."""
        names: dict[str, set[str]] = {"": set()}  # in each folder that shows the real one
        for path, state in self.states.items():  # parents come first
            folder, _, name = path.rpartition("/")
            if folder in names:
                names[folder].add(name)
                if state.startswith("folder") and f"{path}/" not in self.states:
                    names[path] = set()
        try:
            return not all(_has_only(f"{upper}/{path}", names[path], start) for path in names)
        except OSError:
            return True

    def update(self, upper: Tree, real: Tree, start: int) -> None:
        """Record the paths that a run has touched, and drop those that have left the draft."""
        found: dict[str, str] = {}
        pending = [("", start)]
        while pending:
            here, since = pending.pop()
            for name in upper.names(here):
                path = join(here, name)
                if path not in self.states and _remove_placeholder(upper, real, path):
                    continue
                found[path] = self.states.get(path) or _first_state(real, path, since)
                if not found[path].startswith("folder") or len(path) > MAX_PATH:
                    continue
                inner = 0 if _was_put_there(_look(real, path), since) else since
                node = upper.node(path)
                if node and node.is_folder and not upper.is_opaque(path):
                    pending.append((path, inner))
                    continue
                found[f"{path}/"] = "hidden"
                if f"{path}/" not in self.states:
                    self._record_hidden(real, path, inner)
        absent = [path for path in found if found[path] == ABSENT and path not in self.states]
        found |= dict.fromkeys(_removed_by_host(upper, real, found, absent, start), CHANGED)
        for path, state in sorted(self.states.items()):
            if f"{parent(path.rstrip('/'))}/" in found:
                found[path] = state
                if state.startswith("folder"):
                    found[f"{path}/"] = "hidden"
        if found != self.states:
            self.states = found
            self.save()

    def _record_hidden(self, real: Tree, folder: str, start: int) -> None:
        pending = [(folder, start)]
        while pending:
            here, since = pending.pop()
            try:
                nodes = {join(here, name): real.node(join(here, name)) for name in real.names(here)}
            except (FileNotFoundError, NotADirectoryError, PermissionError):
                continue
            for path, node in nodes.items():
                self.states.setdefault(path, _changed_since(node, since) or _cheap_state(node))
                if node and node.is_folder:
                    pending.append((path, 0 if _was_put_there(node, since) else since))


def _has_only(folder: str, names: set[str], start: int) -> bool:
    """Say whether a folder of the upper layer is still one, with the same names and not opaque."""
    status = os.lstat(folder)
    if not stat.S_ISDIR(status.st_mode):
        return False
    has_whole_seconds = status.st_ctime_ns % 10**9 == 0
    if status.st_ctime_ns + _CLOCK_TICK + has_whole_seconds * 10**9 < start:
        return True
    return set(os.listdir(folder)) == names and attribute(folder, OPAQUE) is None


def _remove_placeholder(upper: Tree, real: Tree, path: str) -> bool:
    """Remove what a killed sandbox has left at a missing path, and say whether there was any."""
    node = upper.node(path)
    if not node or node.is_folder or not upper.is_placeholder(path, node) or _look(real, path):
        return False
    folder, name = upper.place(path, CHANGE)
    os.unlink(name, dir_fd=folder)
    return True


def _first_state(real: Tree, path: str, since: int) -> str:
    node = _look(real, path)
    return _changed_since(node, since) or _state(real, path, node)


def _removed_by_host(
    upper: Tree, real: Tree, states: dict[str, str], absent: list[str], start: int
) -> list[str]:
    """Return those of the absent paths that the host must have removed after they were copied up.

    A file that the command has renamed or linked looks the same, so files count only in a draft
    that has moved no real file from its place.
    """
    copies = [
        (path, node)
        for path in absent
        if (folder := _look(real, parent(path))) and folder.ctime > start
        if (node := upper.node(path)) and _was_copied_up(upper, path)
    ]
    has_moved = bool(copies) and any(
        state == "hidden" or (state.startswith("file") and not _was_copied_up(upper, path))
        for path, state in states.items()
    )
    return [path for path, node in copies if node.is_folder or not (has_moved or node.links > 1)]


def _look(real: Tree, path: str) -> Node | None:
    try:
        return real.node(path)
    except PermissionError:
        return None


def _was_copied_up(upper: Tree, path: str) -> bool:
    node = upper.node(path)
    if node and node.is_folder:
        return attribute(upper.handle(path), ORIGIN) is not None
    if node and node.is_file and node.mode & 0o400:
        with upper.open(path) as file:
            return attribute(file.fd, ORIGIN) is not None
    return False


def _changed_since(node: Node | None, since: int) -> str | None:
    if node and node.is_folder:
        return CHANGED_FOLDER if _was_put_there(node, since) else None
    return CHANGED if node and node.ctime > since else None


def _was_put_there(folder: Node | None, since: int) -> bool:
    """Say whether a folder was renamed or given a mode. A new entry would move its mtime too."""
    return folder is not None and folder.ctime > since and folder.ctime != folder.mtime


def _state(real: Tree, path: str, node: Node | None) -> str:
    content = node and _content(real, path, node)
    is_steady = content and real.node(path) == node
    return f"{_cheap_state(node)}|{content}" if is_steady else _cheap_state(node)


def _cheap_state(node: Node | None) -> str:
    """Return a stamp, without the ctime where `apply` itself may move that.

    It does so when it removes another name of the file, or has to make the file readable.
    """
    if node and not node.is_folder and (node.links > 1 or not node.mode & 0o400):
        return _loose_stamp(node)
    return _stamp(node)


def _stamp(node: Node | None) -> str:
    if node is None:
        return ABSENT
    if node.is_folder:
        return f"folder {node.mode & 0o1777:o}"
    return f"{_loose_stamp(node)} {node.ctime}"


def _loose_stamp(node: Node) -> str:
    return f"file {node.mode:o} {node.size} {node.inode} {node.mtime}"


def _content(tree: Tree, path: str, node: Node) -> str | None:
    try:
        if node.is_link:
            content = tree.read_link(path)
        elif node.is_file and node.size <= _MAX_HASHED and node.mode & 0o400:
            with tree.open(path) as file:
                content = os.read(file.fd, _MAX_HASHED + 1)
        else:
            return None
    except (FileNotFoundError, PermissionError):
        return None
    return f"content {node.mode:o} {node.size} {digest(content)}"
