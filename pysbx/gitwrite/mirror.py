"""One private copy of a git folder, kept in step with the real one.

The copy has git's small files. It borrows the objects from a read-only view of the real folder, as
an alternate. A command may be at work in it at any moment, so it is reached only through a Tree.
"""

import errno
import os
import stat
from contextlib import suppress

from pysbx._records import Alert
from pysbx.gitwrite.from_copy import Changes, Transfer
from pysbx.gitwrite.listing import (
    ALTERNATES,
    Listing,
    Stamp,
    Watch,
    is_unchanged,
    list_folder,
    stamp_of,
)
from pysbx.gitwrite.memory import STALE, Memory, load, save
from pysbx.gitwrite.to_copy import MAX_FILE, Giver, is_log, remove_any
from pysbx.store.fields import read_fields, write_fields
from pysbx.store.layout import new_name
from pysbx.store.tree import CHANGE, Tree

_NOTES = ("copy", "memory", "watch", "about", "guarded")
_ATTEMPTS = 3
_MAX_CHANGED = 2**30  # bytes, of all files but the objects
# Bytes of one file. What is parsed from it takes many times as much.
_MAX_SIZES = {"index": MAX_FILE, "packed-refs": 2**27}
_MAX_SIZE = 2**25
# The next command finds the real one of these, whatever has become of the last one's change.
_ALWAYS_THE_REAL_ONE = ("HEAD", "refs", "packed-refs", "logs", "index", "config", "shallow")


class Mirror:
    """`folder` holds the copy and the notes on it. The caller holds its lock."""

    def __init__(self, folder: str, common: str, own: str) -> None:
        self.folder, self.copy = folder, f"{folder}/copy"
        self.alerts: list[Alert] = []
        self._common, self._own = common, own
        self._objects_left = 0  # that an alert has spoken of already
        self._copy_watch: Watch = []
        self._real_watch: Watch = []
        self._is_clean = False  # the copy has nothing of any command's
        if saved := load(f"{folder}/watch"):
            self._copy_watch, self._real_watch, self._is_clean, self._objects_left = saved

    def has_news(self) -> bool:
        """Say whether a command may have changed the copy since it was last transferred."""
        return not is_unchanged(self.copy, self._copy_watch)

    def transfer(self) -> None:
        """Bring what has changed in the copy to the real folder."""
        if not self.has_news():
            return
        with Tree(self.copy, widens=True) as tree:
            memory, listing = Memory(self.folder), list_folder(tree, self._own, is_copy=True)
            changed = memory.changed(listing)
            if changed or listing.has_loose_objects:
                self._transfer(tree, memory, listing, changed)
        self._copy_watch, self._is_clean = listing.watch(), False
        self._save_watch()

    def refresh(self, is_idle: bool) -> None:
        """Bring what has changed in the real folder to the copy, except over a command's change.

        `is_idle` says that no sandbox has the copy.
        """
        if not is_unchanged(self._common, self._real_watch):
            self._give(is_idle, resets=False)

    def reset(self) -> None:
        """Make the copy equal to the real folder. It holds nothing new, and no sandbox has it."""
        self._objects_left = 0
        if not os.path.lexists(f"{self._common}/HEAD"):
            if os.listdir(self.folder) != ["copy"] or os.listdir(self.copy):
                self.empty()
        elif not (self._is_clean and is_unchanged(self._common, self._real_watch)):
            for name in set(os.listdir(self.folder)).difference(_NOTES):
                remove_any(f"{self.folder}/{name}")
            self._give(is_idle=True, resets=True)

    def empty(self) -> None:
        """Start again. The copy goes first: notes without one cannot pass for changes."""
        os.rename(self.copy, f"{self.folder}/{new_name()}")
        os.mkdir(self.copy, CHANGE)
        for name in set(os.listdir(self.folder)) - {"copy"}:
            remove_any(f"{self.folder}/{name}")
        self._copy_watch, self._real_watch, self._is_clean = [], [], False

    def fork(self, folder: str) -> None:
        """Make another mirror in a new folder, with the same changes waiting in it."""
        from pysbx.store.copying import copy_layer

        os.mkdir(folder, CHANGE)
        memory = Memory(self.folder)
        with Tree(self.copy, widens=True) as ours:
            changed = memory.changed(list_folder(ours, self._own, is_copy=True))
            copy_layer(ours, f"{folder}/copy")
        with Tree(f"{folder}/copy", widens=True) as theirs:
            stamps = list_folder(theirs, self._own, is_copy=True).files
        memory.in_copy = {
            path: STALE if path in changed else stamps.get(path, STALE) for path in memory.in_copy
        }
        memory.save(folder)
        for name in ("about", "guarded"):
            write_fields(f"{folder}/{name}", read_fields(f"{self.folder}/{name}"))

    def _give(self, is_idle: bool, resets: bool) -> None:
        if not os.path.lexists(f"{self._common}/HEAD"):
            return
        memory = Memory(self.folder)
        with Tree(self.copy, widens=True) as copy, Tree(self._common) as real:
            wanted = list_folder(real, self._own, is_copy=False)
            found = list_folder(copy, self._own, is_copy=True)
            giver = Giver(self.folder, real, copy, self._own, memory, is_idle)
            giver.give(wanted, found, resets)
        if giver.has_given:
            memory.save(self.folder)
        self._real_watch = wanted.watch() if giver.is_done else []
        if resets:
            self._copy_watch, self._is_clean = found.watch(), giver.is_done
        self._save_watch()

    def _packs(self) -> list[Stamp]:
        folders = filter(os.path.lexists, [f"{e}/objects/pack" for e in (self._common, self.copy)])
        return [stamp_of(os.lstat(folder)) for folder in folders]

    def _save_watch(self) -> None:
        watches = [self._copy_watch, self._real_watch]
        save(f"{self.folder}/watch", [*watches, self._is_clean, self._objects_left])

    def _transfer(self, tree: Tree, memory: Memory, listing: Listing, changed: set[str]) -> None:
        if os.path.realpath(self._common) != self._common:  # a draft can wait for a long time
            raise OSError(errno.ELOOP, "A symlink has taken its place")
        # The notes of a warm sandbox also hold what its earlier commands have written.
        held = sum(len(memory.base.get(path, b"")) for path in memory.doubtful - changed)
        contents, odd = _read_changes(tree, listing, changed, self._own, _MAX_CHANGED - held)
        new = {path: each for path, each in contents.items() if each != memory.base.get(path)}
        if "packed-refs" in odd:  # a loose ref that has gone may have moved into it
            new = {path: each for path, each in new.items() if each or "refs/" not in path}
        log, stamp = "logs/refs/stash", None
        with suppress(OSError):
            stamp = stamp_of(os.lstat(f"{self._common}/{log}"))
        index_time = listing.files.get(f"{self._own}index", STALE)[3]
        changes = Changes(memory.base, new, odd, index_time, stamp == memory.in_real.get(log))
        guarded = read_fields(f"{self.folder}/guarded")
        # Otherwise `rm -rf .git` would count as the removal of every branch.
        vital = {ALTERNATES, "HEAD", "config"} & memory.in_copy.keys()
        is_whole = not vital or (vital <= listing.files.keys() and "refs" in listing.folders)
        for _ in range(_ATTEMPTS):
            transfer, packs = Transfer(self._common, self._own, guarded, changes), self._packs()
            if not is_whole:
                transfer.drop("", "the command has removed parts that every repository has")
                self.alerts += transfer.alerts
                return
            try:
                transfer.run(tree, self._objects_left)
            finally:
                self.alerts += [each for each in transfer.alerts if each.kind != "dropped"]
            # While git repacks, an object can be missed both where it was and where it goes.
            if not transfer.alerts or packs == self._packs():
                break
        self.alerts += [each for each in transfer.alerts if each.kind == "dropped"]
        self._objects_left = transfer.objects_left
        for path in [*contents, *odd]:
            base = contents[path] if path in contents else memory.base.get(path)
            memory.note(path, listing.files.get(path), None if is_log(path, self._own) else base)
            memory.doubtful.add(path)
            memory.cleaned.pop(path, None)
            if path.removeprefix(self._own).partition("/")[0] in _ALWAYS_THE_REAL_ONE:
                memory.in_real[path] = STALE
        memory.cleaned |= transfer.cleaned
        memory.save(self.folder)
        self._real_watch = []


def _read_changes(
    tree: Tree, listing: Listing, changed: set[str], own: str, room: int
) -> tuple[dict[str, bytes | None], list[str]]:
    """Return the content of each changed file, and the paths that have none that we can take."""
    contents: dict[str, bytes | None] = {}
    odd = []
    for path in sorted(changed):
        most = min(room, _MAX_SIZES.get(path.removeprefix(own), _MAX_SIZE))
        if (stamp := listing.files.get(path)) is None:
            contents[path] = None
        elif not stat.S_ISREG(stamp[0]) or stamp[2] > most:
            odd.append(path)
        else:
            # git may have replaced or removed it since. It then counts as changed next time, too.
            with suppress(FileNotFoundError), tree.open(path) as file:
                size = min(os.fstat(file.fd).st_size, most)
                contents[path], room = os.read(file.fd, size), room - size
    return contents, odd
