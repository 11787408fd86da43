"""What the host had at each path when the draft first touched it.

It is recorded when a run ends, from the paths in the upper layer, so the real tree is never
walked. A real file whose ctime lies after the run's start may have changed after the command read
it, and is recorded as changed. The content of text files is kept too, as the base of a merge.
"""

import os
import stat
from contextlib import suppress

from pysbx.store.fields import digest, read_fields, sha256, write_fields
from pysbx.store.tree import CHANGE, OPAQUE, ORIGIN, Node, Tree, attribute, join, parent

ABSENT = "absent"  # also for each path that is not recorded
CHANGED = "changed"
CHANGED_FOLDER = "folder changed"
MAX_PATH = 16384  # the longest path that a draft can show or apply
MAX_MERGED = 8 << 20  # the largest file whose content is kept

_CHUNK = 1 << 18
CLOCK_TICK = 20_000_000  # nanoseconds by which a file's times may lag behind the clock


class Baseline:
    def __init__(self, file: str, *, is_saved: bool = True) -> None:
        """One that is not saved changes nothing on disk."""
        self._file = file
        self._bases = f"{os.path.dirname(file)}/bases"
        self._is_saved = is_saved
        fields = read_fields(file)
        # The key "PATH/" says that the draft hides that folder, and all below it is recorded.
        self.states = dict(zip(fields[::2], fields[1::2], strict=False))

    def save(self) -> None:
        if not self._is_saved:
            return
        write_fields(self._file, [field for item in sorted(self.states.items()) for field in item])
        with suppress(FileNotFoundError):
            unused = set(os.listdir(self._bases))
            for name in unused - {state.rpartition(" ")[2] for state in self.states.values()}:
                os.unlink(f"{self._bases}/{name}")

    def matches(self, real: Tree, path: str, node: Node | None) -> bool:
        """Say whether the host still has what it had. A file may have been saved unchanged."""
        states = self.states.get(path, ABSENT).split("|")
        if _stamp(node) in states:
            return True
        if node is None:
            return False
        is_stamped = _loose_stamp(node) in states or _stamp_of_a_copy(node) in states
        return is_stamped or self.had(path, real, node)

    def was_absent(self, path: str) -> bool:
        return self.states.get(path, ABSENT) == ABSENT

    def was_folder(self, path: str) -> bool:
        return self.states.get(path, ABSENT).startswith("folder")

    def had_folder(self, path: str, node: Node) -> bool:
        return _stamp(node) in self.states.get(path, ABSENT).split("|")

    def is_hosts_addition(self, path: str) -> bool:
        """Say whether a real path is newer than the draft's removal or making of its folder."""
        folder = parent(path)
        if f"{folder}/" in self.states:
            return self.was_absent(path)
        return path not in self.states and self.states.get(folder) == ABSENT

    def base(self, path: str) -> tuple[int, bytes] | None:
        """Return the mode and the content that the host had, if they were kept."""
        for state in self.states.get(path, ABSENT).split("|"):
            with suppress(OSError, ValueError):
                word, mode, _, name = state.split(" ")
                if word == "content" and name.isalnum():
                    with open(f"{self._bases}/{name}", "rb") as file:
                        content = file.read(MAX_MERGED + 1)
                    return (int(mode, 8), content) if digest(content) == name else None
        return None

    def had(self, path: str, tree: Tree, node: Node) -> bool:
        """Say whether the host is known to have had the mode and content that `tree` has."""
        if node.is_folder:
            return self.had_folder(path, node)
        states = self.states.get(path, ABSENT).split("|")
        prefix = f"content {node.mode:o} {node.size} "
        is_known = any(state.startswith(prefix) for state in states)
        return is_known and _content(tree, path, node)[0] in states

    def expect(self, real: Tree, path: str) -> None:
        self.states[path] = self._state(real, path, real.node(path))

    def expect_copy(self, upper: Tree, path: str, node: Node | None) -> None:
        """Record what the host will have once `apply` has copied a path from an upper layer."""
        if node is None or node.is_folder:
            self.states[path] = _stamp(node)
            return
        node = node._replace(mode=node.mode & ~(stat.S_ISUID | stat.S_ISGID))
        content = self._keep(upper, path, node) if node.size <= MAX_MERGED else None
        self.states[path] = content or _stamp_of_a_copy(node)

    def stale_copies(self, upper: Tree, real: Tree) -> list[str]:
        """Return the files that the draft has only touched, and that the host has changed since."""
        return [
            path
            for path, state in self.states.items()
            if "|content " in state and not self.matches(real, path, _look(real, path))
            if (node := upper.node(path)) and node.links == 1 and self.had(path, upper, node)
        ]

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

    def update(self, upper: Tree, real: Tree, start: int, is_mounted: bool = False) -> None:
        """Record the paths that a run has touched, and drop those that have left the draft."""
        found: dict[str, str] = {}
        pending = [("", start)]
        while pending:
            here, since = pending.pop()
            for name in upper.names(here):
                path = join(here, name)
                if path not in self.states and _is_placeholder(upper, real, path):
                    if not is_mounted:  # so a killed sandbox has left it
                        folder, _ = upper.place(path, CHANGE)
                        os.unlink(name, dir_fd=folder)
                    continue
                found[path] = self.states.get(path) or self._first_state(upper, real, path, since)
                if not found[path].startswith("folder") or len(path) > MAX_PATH:
                    continue
                inner = 0 if _was_put_there(_look(real, path), since) else since
                node = upper.node(path)
                if node and node.is_folder and not upper.is_opaque(path):
                    pending.append((path, inner))
                    continue
                found[f"{path}/"] = "hidden"
                if f"{path}/" not in self.states:
                    self._record_hidden(upper, real, path, inner)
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

    def _record_hidden(self, upper: Tree, real: Tree, folder: str, start: int) -> None:
        pending = [(folder, start)]
        while pending:
            here, since = pending.pop()
            try:
                nodes = {join(here, name): real.node(join(here, name)) for name in real.names(here)}
            except (FileNotFoundError, NotADirectoryError, PermissionError):
                continue
            for path, node in nodes.items():
                if path not in self.states:
                    is_replaced = upper.node(path) is not None
                    self.states[path] = (
                        self._first_state(upper, real, path, since)
                        if is_replaced
                        else _changed_since(node, since) or _cheap_state(node)
                    )
                if node and node.is_folder:
                    pending.append((path, 0 if _was_put_there(node, since) else since))

    def _first_state(self, upper: Tree, real: Tree, path: str, since: int) -> str:
        node = _look(real, path)
        # A large file is read only to know a mere copy of it again.
        is_large = node is not None and node.size > MAX_MERGED
        is_copy = is_large and is_same_file(upper, real, path)
        return _changed_since(node, since) or self._state(real, path, node, is_copy)

    def _state(self, real: Tree, path: str, node: Node | None, any_size: bool = False) -> str:
        content = node and (any_size or node.size <= MAX_MERGED) and self._keep(real, path, node)
        is_steady = content and real.node(path) == node
        return f"{_cheap_state(node)}|{content}" if is_steady else _cheap_state(node)

    def _keep(self, tree: Tree, path: str, node: Node) -> str | None:
        """Return a file's state by content, and keep the content if it could be merged."""
        state, content = _content(tree, path, node)
        if state and self._is_saved and node.size <= MAX_MERGED and b"\0" not in content:
            with suppress(OSError):  # without it, two changes to the file are a conflict
                os.makedirs(self._bases, CHANGE, exist_ok=True)
                with open(f"{self._bases}/{state.rpartition(' ')[2]}", "wb") as file:
                    file.write(content)
        return state


def _has_only(folder: str, names: set[str], start: int) -> bool:
    """Say whether a folder of the upper layer is still one, with the same names and not opaque."""
    status = os.lstat(folder)
    if not stat.S_ISDIR(status.st_mode):
        return False
    has_whole_seconds = status.st_ctime_ns % 10**9 == 0
    if status.st_ctime_ns + CLOCK_TICK + has_whole_seconds * 10**9 < start:
        return True
    return set(os.listdir(folder)) == names and attribute(folder, OPAQUE) is None


def _is_placeholder(upper: Tree, real: Tree, path: str) -> bool:
    node = upper.node(path)
    if not node or node.is_folder or not upper.is_placeholder(path, node):
        return False
    return not _look(real, path)


def is_same_file(upper: Tree, real: Tree, path: str) -> bool:
    """Say whether both trees have a regular file with the same content."""
    new, old = upper.node(path), real.node(path)
    if not (new and old and new.is_file and old.is_file and new.size == old.size):
        return False
    with upper.open(path) as ours, real.open(path) as theirs:
        offset = 0
        while (chunk := os.pread(ours.fd, _CHUNK, offset)) == os.pread(theirs.fd, _CHUNK, offset):
            if not chunk:
                return True
            offset += len(chunk)
    return False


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
        if (node := upper.node(path)) and was_copied_up(upper, path)
    ]
    has_moved = bool(copies) and any(
        state == "hidden" or (state.startswith("file") and not was_copied_up(upper, path))
        for path, state in states.items()
    )
    return [path for path, node in copies if node.is_folder or not (has_moved or node.links > 1)]


def _look(real: Tree, path: str) -> Node | None:
    try:
        return real.node(path)
    except PermissionError:
        return None


def was_copied_up(upper: Tree, path: str) -> bool:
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


def _stamp_of_a_copy(node: Node) -> str:
    return f"copy {node.mode:o} {node.size} {node.mtime}"


def _content(tree: Tree, path: str, node: Node) -> tuple[str | None, bytes]:
    """Return a state by content, or None if there can be none, and the start of the content."""
    try:
        if node.is_link:
            hashed = sha256(start := tree.read_link(path))
        elif node.is_file and node.mode & 0o400:
            with tree.open(path) as file:
                hashed = sha256(start := os.read(file.fd, min(node.size, MAX_MERGED) + 1))
                while node.size > MAX_MERGED and (chunk := os.read(file.fd, _CHUNK)):
                    hashed.update(chunk)
        else:
            return None, b""
    except (FileNotFoundError, PermissionError):
        return None, b""
    return f"content {node.mode:o} {node.size} {hashed.hexdigest()[:32]}", start
