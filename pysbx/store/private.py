"""Private layers: what the runs of one workspace have written over a real folder.

The kernel allows one mount for each upper layer, and no change to a layer that is mounted. So each
run writes to a new layer, over those that earlier runs have finished. When it ends, its layer
joins them, and layers that no run has mounted are merged into one.
"""

import os
import stat

from pysbx.store.copying import copy_layer
from pysbx.store.fields import digest, read_fields, remove_file, write_fields
from pysbx.store.layout import Store, lock_file, new_name, unlock
from pysbx.store.tree import CHANGE, OPAQUE, ORIGIN, Node, Tree, join, remove_tree

MAX_LAYERS = 8


class PrivateLayer:
    def __init__(self, store: Store, workspace: str, real: str) -> None:
        self._store = store
        self._real = real
        self.folder = f"{store.shelf(workspace)}/layers/{digest(os.fsencode(real))}"

    def finished(self) -> tuple[str, ...]:
        """Return the finished layers, topmost first."""
        return tuple([f"{self.folder}/{name}" for name in self._stack()])

    def _stack(self) -> list[str]:
        names = dict.fromkeys(read_fields(f"{self.folder}/stack"))
        return [name for name in names if name.isalnum() and os.path.isdir(f"{self.folder}/{name}")]

    def begin(self, run: str) -> tuple[str, tuple[str, ...]]:
        """Make a run's upper layer, and return it with the layers to mount beneath it."""
        guard = self._guard()
        try:
            if not os.path.exists(f"{self.folder}/path"):
                write_fields(f"{self.folder}/path", [self._real])
            write_fields(f"{self.folder}/{run}.uses", self._settle(None))
            os.mkdir(upper := f"{self.folder}/{run}", CHANGE)
            return upper, self.finished()
        finally:
            unlock(guard)

    def end(self, run: str) -> None:
        guard = self._guard()
        try:
            self._settle(run)
        finally:
            unlock(guard)

    def remove(self) -> bool:
        """Remove every layer, unless a run is using them. Say whether they were removed."""
        guard = self._guard()
        try:
            if any(map(self._store.is_live, self._runs())):
                return False
            self._store.throw_away(self.folder)
            return True
        finally:
            unlock(guard)

    def copy_files_to(self, folder: str) -> None:
        """Make a plain folder of what the finished layers add. It shares their files."""
        if not self._stack():
            os.mkdir(folder, CHANGE)
            return
        guard = self._guard()
        try:
            os.rename(f"{self.folder}/{self._merged_copy(self._settle(None))}", folder)
        finally:
            unlock(guard)
        with Tree(folder, widens=True) as tree:
            pending = [""]
            while pending:
                for name in os.listxattr(handle := tree.handle(here := pending.pop(), CHANGE)):
                    if name.startswith("user.overlay."):
                        os.removexattr(handle, name)
                for name in tree.names(here):
                    node = tree.node(path := join(here, name))
                    if node and node.is_folder:
                        pending.append(path)
                    elif node and (node.is_whiteout or tree.is_placeholder(path, node)):
                        self._drop(tree, path, node)

    def _guard(self) -> int:
        while True:
            os.makedirs(self.folder, CHANGE, exist_ok=True)
            try:
                if (fd := lock_file(f"{self.folder}/guard")) is not None:
                    return fd
            except FileNotFoundError:
                continue  # `pysbx clean` has just removed the folder

    def _runs(self) -> list[str]:
        return [name[:-5] for name in os.listdir(self.folder) if name.endswith(".uses")]

    def _settle(self, ending: str | None) -> list[str]:
        """Take in the layers of the runs that have ended or died, and return the stack.

        After any one step the stack shows the same files, so a kill loses nothing.
        """
        stack = self._stack()
        mounted: set[str] = set()
        for run in self._runs():
            uses = f"{self.folder}/{run}.uses"
            if run != ending and self._store.is_live(run):
                mounted.update((run, *read_fields(uses)))
                continue
            if run not in stack and _has_content(f"{self.folder}/{run}"):
                stack = self._publish([run, *stack])
            remove_file(uses)
        while len(stack) > 1 and mounted.isdisjoint(stack[:2]):
            self._merge(stack[0], stack[1], is_lowest=len(stack) == 2)
            stack = self._publish(stack[1:])
        if len(stack) > MAX_LAYERS:
            stack = self._publish([self._merged_copy(stack[:-1]), stack[-1]])
        for name in set(os.listdir(self.folder)) - mounted - {*stack, "guard", "path", "stack"}:
            if "." not in name:
                remove_tree(f"{self.folder}/{name}")
        return stack

    def _publish(self, stack: list[str]) -> list[str]:
        write_fields(f"{self.folder}/stack", stack)
        return stack

    def _merged_copy(self, layers: list[str]) -> str:
        """Merge copies of mounted layers. Runs that always overlap leave no moment without one."""
        copies = [new_name() for _ in layers]
        for layer, copy in zip(reversed(layers), copies, strict=True):
            with Tree(f"{self.folder}/{layer}", widens=True) as source:
                copy_layer(source, f"{self.folder}/{copy}", shares_files=True)
            if copy != copies[0]:
                self._merge(copy, copies[0], is_lowest=False)
        return copies[0]

    def _merge(self, top: str, below: str, is_lowest: bool) -> None:
        """Move everything from one layer into the layer below it."""
        with (
            Tree(f"{self.folder}/{top}", widens=True) as source,
            Tree(f"{self.folder}/{below}", widens=True) as target,
        ):
            pending = [""]
            while pending:
                here = pending.pop()
                for name in source.names(here):
                    new, old = source.node(path := join(here, name)), target.node(path)
                    assert new
                    if new.is_folder and old and old.is_folder and not source.is_opaque(path):
                        # The kernel shows the whiteouts of a lone folder that lacks this mark.
                        os.setxattr(target.handle(path, CHANGE), ORIGIN, b"")
                        target.set_folder_mode(path, stat.S_IMODE(new.mode))
                        pending.append(path)
                        continue
                    if old and new.is_folder:
                        os.setxattr(source.handle(path, CHANGE), OPAQUE, b"y")
                    if old:
                        self._drop(target, path, old)
                    if not (new.is_whiteout and is_lowest and self._host_lacks(path)):
                        _move(source, target, path, new)

    def _host_lacks(self, path: str) -> bool:
        try:
            os.lstat(f"{self._real}/{path}")
        except OSError as error:
            return isinstance(error, FileNotFoundError)
        return False

    def _drop(self, tree: Tree, path: str, node: Node) -> None:
        if node.is_folder:
            tree.folder(path, CHANGE)
            tree.forget(path)
        folder, name = tree.place(path, CHANGE)
        if node.is_folder:
            os.rename(name, f"{self.folder}/{new_name()}", src_dir_fd=folder)
        else:
            os.unlink(name, dir_fd=folder)


def _move(source: Tree, target: Tree, path: str, node: Node) -> None:
    if node.is_folder:
        source.folder(path, CHANGE)  # a folder must be writable to get another parent
    (old, name), (new, _) = source.place(path, CHANGE), target.place(path, CHANGE)
    os.rename(name, name, src_dir_fd=old, dst_dir_fd=new)
    if node.is_folder and node.mode & CHANGE != CHANGE:
        target.set_folder_mode(path, stat.S_IMODE(node.mode))


def _has_content(upper: str) -> bool:
    if not os.path.exists(upper):
        return False
    os.chmod(upper, CHANGE)
    return bool(os.listdir(upper))


def private_layers(store: Store, workspace: str) -> dict[str, PrivateLayer]:
    """Return a workspace's private layers, by the folder that each covers."""
    shelf = f"{store.shelf(workspace)}/layers"
    names = os.listdir(shelf) if os.path.isdir(shelf) else []
    paths = sorted([path for name in names for path in read_fields(f"{shelf}/{name}/path")])
    return {path: PrivateLayer(store, workspace, path) for path in paths}
