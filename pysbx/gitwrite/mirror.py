"""One private copy of a git folder, and the record of what it was handed.

The copy has git's small files, and borrows the objects from a read-only view of the real folder.
`base` has each file as it was handed in, so the difference is what the commands have done.
"""

import errno
import os
import stat
from collections.abc import Iterable
from contextlib import suppress

from pysbx.gitwrite import copy_files
from pysbx.gitwrite.copy_files import FOLDER_MODE, read_file, remove_any, write_file
from pysbx.gitwrite.errors import RefusedError
from pysbx.gitwrite.listing import FOLDER, UNKNOWN, Listing, Stamp, list_folder, stamp_at, stamp_of
from pysbx.gitwrite.parts import ALTERNATES, STARTS_EMPTY, as_handed_in, kind_of, split
from pysbx.gitwrite.real import RealFolder
from pysbx.gitwrite.stamps import load_stamps, save_stamps
from pysbx.store.layout import new_name
from pysbx.store.tree import Tree, parent

_SKELETON = ("objects/info", "objects/pack", "refs/heads", "refs/tags", "info", "hooks")
_ATTEMPTS = 5
_MOST_SHOWN = 32  # folders
_MAX_CHANGED = 2**30  # bytes
_START, _END = b"\n# pysbx adds these lines for now\n", b"# end of pysbx's lines\n"
_NOT_COMPARED = ("private", "half")


class Edits:
    """The files of a copy that differ from what was handed in."""

    def __init__(self, listing: Listing) -> None:
        self.listing = listing
        self.contents: dict[str, bytes | None] = {}  # None stands for a removal
        self.stamps: dict[str, Stamp | None] = {}  # also of files that only look changed
        self.times: dict[str, int] = {}
        self.odd: list[str] = []  # what is no regular file, or is too large


class Mirror:
    """`folder` holds the copy and the notes on it. A sandbox sees `common` at `shown_at`."""

    def __init__(self, folder: str, common: str, shown_at: str) -> None:
        self.folder, self.common, self.shown_at = folder, common, shown_at
        self.copy, self.base = f"{folder}/copy", RealFolder(f"{folder}/base")
        self.lender = f"{shown_at}/objects"  # what the copy's alternates call the real objects
        # Files that stand for the real ones though they differ, for this sandbox only.
        self.diverged: set[str] = set()
        self._mount_points: tuple[str, ...] = ()
        self._in_real, self._in_copy, real_folders, copy_folders = tables = load_stamps(folder)
        self._real = Listing(dict(self._in_real), real_folders)
        self._listed = self._first_listed = Listing(dict(self._in_copy), copy_folders)
        self._saved = [dict(table) for table in tables]
        self._followed = self._real if real_folders else None
        self._accepted = self._listed if copy_folders else None

    @property
    def is_filled(self) -> bool:
        return "HEAD" in self._in_copy

    @property
    def was_used(self) -> bool:
        return self._listed is not self._first_listed

    @property
    def had_locks(self) -> bool:
        return bool(self._listed.locks)

    @property
    def linked_worktrees(self) -> list[str]:
        """The way to each linked worktree that was handed in."""
        with suppress(OSError):
            ways = [f"worktrees/{name}/" for name in os.listdir(f"{self.base.path}/worktrees")]
            return sorted(way for way in ways if f"{way}commondir" in self._in_copy)
        return []

    def make_mount_points(self, own: str, objects_at: str) -> tuple[str, ...]:
        """Return the real folders to show read-only in the copy, after making room for them."""
        found = {path for path, stamp in self._real.files.items() if stamp == FOLDER}
        found = {path for path in found if split(path)[0] in ("", own)}
        shown = sorted(found - {"objects", *STARTS_EMPTY, *[own + name for name in STARTS_EMPTY]})
        shown = sorted(shown, key=lambda path: path != "hooks")[:_MOST_SHOWN]
        self._mount_points = (*shown, objects_at)
        for path in self._mount_points:
            if os.path.islink(whole := f"{self.copy}/{path}") or not os.path.isdir(whole):
                with Tree(self.copy, widens=True) as copy:
                    copy_files.remove(copy, path, self.folder)
                    copy_files.make_folders(copy, path)
        return tuple(shown)

    def list_copy(self) -> Listing:
        self._listed = list_folder(self.copy, True, self._listed)
        return self._listed

    def look_at_each_file(self) -> None:
        """Notice refs that were written in place, as go-git does. Their folders do not show it."""
        if not self._listed.has_same_files(self.copy):
            self._listed = Listing({}, {})
            self.list_copy()

    def list_real(self) -> Listing:
        self._real = list_folder(self.common, False, self._real)
        return self._real

    def is_behind(self) -> bool:
        return os.path.lexists(f"{self.common}/HEAD") and self.list_real() is not self._followed

    def edits(self) -> Edits | None:
        """Return what the commands have changed, or None if that is certainly nothing."""
        if self.list_copy() is self._accepted:
            return None
        for _ in range(_ATTEMPTS):
            edits = self._read_edits(self._listed)
            # Another git may be at work, such as one that moves refs from file to file.
            if not edits.stamps or self.list_copy().files == edits.listing.files:
                return edits
        raise RefusedError("the git folder keeps changing")

    def accept(self, edits: Edits, except_for: Iterable[str] = ()) -> None:
        """Count edits as seen to. The next `follow` puts the real files in their place."""
        for path in edits.stamps.keys() - set(except_for):
            self._note(path, edits.stamps[path])
            if path in edits.contents or path in edits.odd:
                self._set_base(path, edits.contents.get(path))
                if kind_of(path) != "large":
                    self._in_real[path], self._followed = UNKNOWN, None
        self._accepted = edits.listing

    def let_stand(self, path: str, base: bytes | None, real: Stamp | None) -> None:
        """Leave an accepted file in the copy until the real one changes from this stamp."""
        self._set_base(path, base)
        self.diverged.add(path)
        self._in_real.pop(path, None)
        if real:
            self._in_real[path] = real

    def hand_in_again(self, path: str) -> None:
        self._in_real[path], self._followed = UNKNOWN, None
        self.diverged.add(path)

    def rewrite(self, path: str, content: bytes | None, status: os.stat_result | None) -> bool:
        """Replace a file of the copy that still has `status`. That is no edit of a command's."""
        old = status and stamp_of(status)
        staged = None if content is None else self._stage(content, status)
        with Tree(self.copy, widens=True) as copy:
            if (stamp := copy_files.replace(copy, path, staged, old, self.folder)) is not None:
                if old == self._in_copy.get(path):
                    self._note(path, stamp)
                self.diverged.add(path)
            elif staged:
                os.unlink(staged)
        return stamp is not None

    def add_lines(self, path: str, lines: bytes) -> bool:
        """Put lines of ours in a file of the copy, in place of any earlier ones."""
        old, status = b"", None
        with Tree(self.copy, widens=True) as copy, suppress(FileNotFoundError):
            old, status = read_file(copy, path)
        new = _without_our_lines(old) + (lines and _START + lines + _END)
        return new == old or self.rewrite(path, new or self.base.read(path), status)

    def follow(self) -> None:
        """Hand in what has changed in the real folder. A file that is in use stays as it is."""
        if not self.is_behind():
            return
        due = self._stage_news()
        is_done = True
        with Tree(self.copy, widens=True) as copy:
            for path in sorted(due, key=lambda path: _turn(path, path in self._real.files)):
                is_done &= self._hand_in(copy, path, *due[path])
            if due:
                for folder in _SKELETON:
                    if not {folder, parent(folder)} & self._in_copy.keys():
                        with suppress(NotADirectoryError):
                            copy_files.make_folders(copy, folder)
        self._followed = self._real if is_done else None

    def discard_edits(self) -> None:
        """Give up all that the commands have done since the last `accept`."""
        try:
            listing = self.list_copy()
        except OSError as error:
            if error.errno != errno.E2BIG:
                raise
            self.empty()
            return
        with Tree(self.copy, widens=True) as copy:
            for path in self._changed(listing):
                if path not in self._in_copy or not self.base.read(path):
                    copy_files.remove(copy, path, self.folder)
                    copy_files.prune(copy, parent(path))
                self._note(path, stamp_at(copy, path))
                self.hand_in_again(path)

    def tidy(self, keeps: Iterable[str]) -> None:
        """Rid a copy that no sandbox has of all but the real folder's files and the private ones.

        `keeps` are the ways to the worktrees that only sandboxes have.
        """
        listing, kept = self.list_copy(), tuple(keeps)
        with Tree(self.copy, widens=True) as copy:
            halves = [path for path in listing.files if kind_of(path) == "half"]
            for path in (*listing.locks, *listing.objects, *halves):
                if path not in self._in_real and not path.startswith(kept):
                    copy_files.remove(copy, path, self.folder)
            for folder in sorted(listing.folders, reverse=True):
                if (node := copy.node(folder)) and stat.S_IMODE(node.mode) != FOLDER_MODE:
                    copy.set_folder_mode(folder, FOLDER_MODE)
                is_needed = folder in _SKELETON or self._in_real.get(folder) == FOLDER
                if not (is_needed or f"{folder}/".startswith(kept)):
                    copy_files.prune(copy, folder)
        for path in {*self.diverged, ALTERNATES}:
            if not path.startswith("rebase-apply/") or path in self._in_real:
                self._in_real[path], self._followed = UNKNOWN, None
        self.follow()

    def empty(self) -> None:
        """Remove all but the private files, so that the next `follow` starts afresh."""
        with Tree(self.copy, widens=True) as copy:
            for name in copy.names(""):
                # Removing a mount point would take the mount from a sandbox that has it.
                if name not in self._mount_points and kind_of(name) != "private":
                    copy_files.remove(copy, name, self.folder)
        remove_any(self.base.path)
        self._in_real, self._in_copy, self._followed = {}, {}, None
        self._listed = Listing({}, {})

    def save(self) -> None:
        """Write the notes for the copy's next user. Call it once no sandbox has the copy."""
        listed = self._listed
        is_whole = listed.files == self._in_copy and not (listed.objects or listed.locks)
        tables = [
            self._in_real,
            self._in_copy,
            self._real.folders if self._followed is self._real and not self._real.locks else {},
            listed.folders if is_whole else {},
        ]
        if tables != self._saved:
            save_stamps(self.folder, tables)
            self._saved = [dict(table) for table in tables]

    def _changed(self, listing: Listing) -> list[str]:
        paths = {path for path, _ in listing.files.items() ^ self._in_copy.items()}
        return sorted(path for path in paths if kind_of(path) not in _NOT_COMPARED)

    def _read_edits(self, listing: Listing) -> Edits:
        edits, room = Edits(listing), _MAX_CHANGED
        if not (changed := self._changed(listing)):
            return edits
        with Tree(self.copy, widens=True) as copy:
            for path in changed:
                content = None
                if (stamp := listing.files.get(path)) and kind_of(path) == "large":
                    content = b""  # it is read when it is checked
                elif stamp:
                    try:
                        content, status = read_file(copy, path)
                        stamp, edits.times[path] = stamp_of(status), status.st_mtime_ns
                    except FileNotFoundError:
                        stamp = None
                    except OSError:
                        edits.odd.append(path)
                if (room := room - len(content or b"")) < 0:
                    raise RefusedError("the changed files come to more than 1 GiB")
                edits.stamps[path] = stamp
                if content and kind_of(path) == "progress" and _START in content:
                    content = _without_our_lines(content) or (self.base.read(path) and b"")
                is_gone = not stamp and path in self._in_copy
                if path not in edits.odd and (content != self.base.read(path) or is_gone):
                    edits.contents[path] = content
        return edits

    def _note(self, path: str, stamp: Stamp | None) -> None:
        if stamp:
            self._in_copy[path] = stamp
        else:
            self._in_copy.pop(path, None)

    def _set_base(self, path: str, content: bytes | None) -> None:
        os.makedirs(self.base.path, exist_ok=True)
        with Tree(self.base.path) as base:
            above = path
            while content is not None and (above := parent(above)):
                if (node := base.node(above)) and not node.is_folder:
                    copy_files.remove(base, above, self.folder)
            copy_files.remove(base, path, self.folder)
            if content is not None:
                write_file(base, path, content)

    def _stage_news(self) -> dict[str, tuple[bytes | str | None, os.stat_result | None]]:
        """Read the real files that are due, until they are all from one moment."""
        due: dict[str, tuple[bytes | str | None, os.stat_result | None]] = {}
        for _ in range(_ATTEMPTS):
            listing = self._real
            paths = {path for path, _ in listing.files.items() ^ self._in_real.items()}
            paths.update(path for path, stamp in listing.files.items() if stamp == UNKNOWN)
            paths.update([ALTERNATES] * (ALTERNATES not in self._in_copy))
            if any(kind_of(path) == "index" for path in paths):  # git inside may have expired them
                paths.update(path for path in listing.files if kind_of(path) == "half")
            with Tree(self.common) as real:
                due = {path: self._read_real(real, path) for path in sorted(paths)}
                read = {path: each and stamp_of(each) for path, (_, each) in due.items()}
                now = self.list_real().files if paths else {}
                moved = {path for path, _ in now.items() ^ listing.files.items()}
                if all(path in read and stamp_at(real, path) == read[path] for path in moved):
                    break
        return due

    def _read_real(self, real: Tree, path: str) -> tuple[bytes | str | None, os.stat_result | None]:
        """Return a file's content for the copy, or a link's text, or None for anything else."""
        if path == ALTERNATES:
            borrowed = RealFolder(self.common).object_folders()[1:]
            lines = [f"{folder}\n" for folder in (self.lender, *borrowed)]
            return os.fsencode("".join(lines)), None
        try:
            folder, name = real.place(path)
            if stat.S_ISLNK((status := os.lstat(name, dir_fd=folder)).st_mode):
                return os.fsdecode(real.read_link(path)), status
            if not stat.S_ISREG(status.st_mode):
                return None, status
            content, status = read_file(real, path)
        except (FileNotFoundError, NotADirectoryError):
            return None, None
        except OSError as error:
            if kind_of(path) != "private" or error.errno not in (errno.EFBIG, errno.EACCES):
                raise
            return None, status
        return as_handed_in(path, content), status

    def _hand_in(
        self, copy: Tree, path: str, content: bytes | str | None, status: os.stat_result | None
    ) -> bool:
        wanted, kind = self._real.files.get(path), kind_of(path)
        if wanted == FOLDER:
            if (node := copy.node(path)) and not node.is_folder:
                copy_files.remove(copy, path, self.folder)
            copy_files.make_folders(copy, path)
            self._note(path, None)
        elif kind in _NOT_COMPARED or not self._has_already(path, content, kind):
            worktree = split(path)[0]
            # A worktree that only sandboxes have must yield its name to the host's.
            is_overruled = kind in _NOT_COMPARED or (worktree and path not in self._in_copy)
            expected = stamp_at(copy, path) if is_overruled else self._in_copy.get(path)
            staged = None if content is None else self._stage(content, status)
            if (stamp := copy_files.replace(copy, path, staged, expected, self.folder)) is None:
                if staged:
                    os.unlink(staged)
                return False
            if not staged:
                copy_files.prune(copy, parent(path))
            if kind != "private":
                self._note(path, stamp)
                self._set_base(path, content if isinstance(content, bytes) else None)
        self.diverged.discard(path)
        self._in_real.pop(path, None)
        if wanted is not None:
            is_the_one_read = wanted == FOLDER or (status and stamp_of(status) == wanted)
            self._in_real[path] = wanted if is_the_one_read else UNKNOWN
        return True

    def _has_already(self, path: str, content: bytes | str | None, kind: str) -> bool:
        # git goes by the time of an index, too.
        is_plain = kind != "index" and path in self._in_copy and isinstance(content, bytes)
        return is_plain and path not in self.diverged and content == self.base.read(path)

    def _stage(self, content: bytes | str, like: os.stat_result | None) -> str:
        staged = f"{self.folder}/{new_name()}"
        if isinstance(content, str):
            os.symlink(content, staged)
            return staged
        with open(staged, "xb") as file:
            os.fchmod(file.fileno(), like.st_mode & 0o777 | 0o600 if like else 0o644)
            file.write(content)
        os.utime(staged, ns=(like.st_mtime_ns,) * 2 if like else (10**9, 10**9))
        return staged


def _turn(path: str, is_wanted: bool) -> tuple[int, str]:
    """Order the files so that a git which reads them meanwhile finds each ref, old or new."""
    if is_wanted and kind_of(path) in ("packed", "table", "half"):
        return path.endswith("tables.list"), path
    return 3 if is_wanted else 2, path


def _without_our_lines(content: bytes) -> bytes:
    before, _, rest = content.partition(_START)
    return before + rest.partition(_END)[2]
