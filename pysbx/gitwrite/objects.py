"""Have git check a copy's new objects, in a quarantine, and move them to the real repository.

No file of the command's is copied. git packs what the real repository lacks, and then unpacks it
strictly: each object gets its name from its content, is well formed, and lacks nothing below it.
"""

import os
import re
from collections.abc import Collection, Iterable, Iterator

from pysbx.gitwrite.confined import SCRATCH, Gits, as_lines, scratch_file
from pysbx.gitwrite.errors import GitError, RefusedError
from pysbx.gitwrite.real import RealFolder
from pysbx.gitwrite.refs import OBJECT
from pysbx.store.tree import Tree

_MOST_LOOSE = 100  # objects, as in git
_CHUNK = 2**20


def loose_names(paths: Iterable[str]) -> list[str]:
    """Return the names of the loose objects among the files below `objects`."""
    names = (path[8:10] + path[11:] for path in paths if path[10:11] == "/")
    return [name for name in names if re.fullmatch(OBJECT, name)]


class Quarantine:
    """`objects` are the files below the copy's `objects`, and `cut` the ends of its history."""

    def __init__(self, gits: Gits, objects: list[str], cut: Iterable[str]) -> None:
        self._gits = gits
        self._loose = loose_names(objects)
        self._has_packs = any(path.endswith(".pack") for path in objects)
        self._is_promised = any(path.endswith(".promisor") for path in objects)
        self._has_unsound = False
        self._kinds: dict[str, tuple[str, str]] = {}
        self._moved: set[str] = set()
        self.arrived: list[str] = []  # the loose objects that have been checked
        gits.put("git/objects", None)
        gits.put("git/objects/pack/.keep", b"")
        self.cut_at(cut)

    def cut_at(self, commits: Iterable[str]) -> None:
        self.cut = set(commits)
        self._gits.put("git/shallow", as_lines(sorted(self.cut)) or None)
        self._has_unsound = False  # they may only have lacked their parents

    def receive(self, wanted: Collection[str], known: Iterable[str]) -> None:
        """Check all that `wanted` leads to and `known` does not, and the loose objects too.

        Those that nothing names, such as `git hash-object -w` makes, stay behind if they are
        unsound. An interrupted fetch leaves such ones.
        """
        if self._loose and not (self.arrived or self._has_unsound):
            try:
                self._transfer(self._loose, walks=False)
                self.arrived = self._loose
            except GitError:
                self._has_unsound = True
        if wanted and (self._has_packs or self.arrived != self._loose):
            found = self.kinds(wanted)
            if missing := [name for name in wanted if name not in found]:
                self._transfer([*missing, *[f"^{name}" for name in self.kinds(known)]], walks=True)

    def deepen(self, ends: Collection[str]) -> None:
        """Check the history below commits at which the real one has ended so far."""
        if found := list(self.kinds(ends)):
            self._transfer(found, walks=True)
            words = ("rev-list", "--objects", "--quiet", "--stdin", *self._leniency)
            self._gits.checker.run(self._gits.checked, *words, given=as_lines(found))

    def kinds(self, names: Iterable[str], is_real: bool = False) -> dict[str, tuple[str, str]]:
        """Return the full name and the kind of each object that is real or checked."""
        asked = list(names)
        if is_real:  # with an empty folder in the quarantine's place
            return self._ask(asked, {"GIT_OBJECT_DIRECTORY": f"{SCRATCH}/git/refs"})
        if unknown := [name for name in asked if name not in self._kinds]:
            self._kinds |= self._ask(unknown + self.arrived[:_MOST_LOOSE], {})
        return {name: self._kinds[name] for name in asked if name in self._kinds}

    def move_to(self, real: RealFolder) -> None:
        with Tree(f"{self._gits.scratch}/git", widens=True) as tree:
            folders = [f"objects/{name}" for name in tree.names("objects")]
            paths = [f"{folder}/{name}" for folder in folders for name in tree.names(folder)]
            paths = [path for path in paths if path not in self._moved]
            packs = [path for path in paths if re.fullmatch(r".*/pack-[0-9a-f]+\.pack", path)]
            loose = [path for path in paths if loose_names([path])]
            marks = [f"{path[:-4]}promisor" for path in packs if self._is_promised]
            real.add((path, _pieces(tree, path)) for path in (*loose, *packs))
            real.add((path, ()) for path in marks if self._gits.formats.is_partial)
            # git finds a pack by its index.
            real.add((f"{path[:-4]}idx", _pieces(tree, f"{path[:-4]}idx")) for path in packs)
        self._moved.update(paths)

    @property
    def _leniency(self) -> list[str]:
        return ["--missing=allow-any"] * self._gits.formats.is_partial

    def _ask(self, names: list[str], variables: dict[str, str]) -> dict[str, tuple[str, str]]:
        if not names:
            return {}
        words = ("cat-file", "--buffer", "--batch-check=%(objectname) %(objecttype)")
        gits = self._gits
        lines = gits.checker.run(gits.checked | variables, *words, given=as_lines(names))
        answers = [os.fsdecode(line).rpartition(" ") for line in lines.split(b"\n")]
        return {
            name: (full, kind)
            for name, (full, _, kind) in zip(names, answers, strict=False)
            if kind in ("commit", "tree", "blob", "tag")
        }

    def _transfer(self, names: list[str], walks: bool) -> None:
        gits = self._gits
        words = ["pack-objects", "-q", "--stdout", "--local", "--window=0", "--compression=1"]
        words += ["--revs", *self._leniency] * walks
        fd = scratch_file(gits.folder)
        try:
            try:
                gits.checker.run(gits.unchecked, *words, given=as_lines(names), into=fd)
            except GitError:
                raise GitError("an object that it needs is missing or damaged") from None
            os.lseek(fd, 0, os.SEEK_SET)
            count = int.from_bytes(os.pread(fd, 4, 8))
            if gits.formats.is_partial:
                words = ["index-pack", "--stdin", "--fsck-objects"]
            elif count > _MOST_LOOSE:
                words = ["index-pack", "--stdin", "--strict"]
            else:
                words = ["unpack-objects", "-q", "--strict"]
            try:
                if count:
                    gits.checker.run(gits.checked, *words, given=fd, is_quoted=True)
            except RefusedError:
                # git may have written a part, which must not pass for checked.
                gits.put("git/objects", None)
                gits.put("git/objects/pack/.keep", b"")
                self.arrived, self._kinds = [], {}
                raise
        finally:
            os.close(fd)


def _pieces(tree: Tree, path: str) -> Iterator[bytes]:
    with tree.open(path) as file:
        while piece := os.read(file.fd, _CHUNK):
            yield piece
