"""Find out whether git tracks a file, without running git."""

import os
from typing import Literal

from pysbx.git.index import entry_of
from pysbx.git.layout import all_entries, folders_above, git_folder_of, has
from pysbx.git.reading import Allowance

# "unseen": git would find no change if the file were empty. "same": git has its very content.
Tracking = Literal["untracked", "unseen", "same", "changed"]

_MOST_BYTES = 2**29
_ASSUME_UNCHANGED, _SKIP_WORKTREE = 0x80000000, 0x4000


class Indexes:
    """Reads each repository's index once."""

    def __init__(self) -> None:
        self._allowance = Allowance(_MOST_BYTES, "indexes")
        self._by_checkout: dict[str, list[bytes]] = {}

    def tracking(self, path: str, content: bytes | None) -> Tracking:
        """Say how git sees a real path. `content` is None for a file that is too large to read."""
        checkout = next((folder for folder in folders_above(path) if has(folder, ".git")), None)
        if checkout is None:
            return "untracked"
        indexes = self._read(checkout)
        name = os.fsencode(os.path.relpath(path, checkout))
        found = [entry for index in indexes if (entry := entry_of(index, name))]
        if not found:
            return "untracked"
        # No command can put this hash there, since none knows the content of a hidden file.
        if content is not None and any(
            digest in index
            for spelling in {content, content.replace(b"\r\n", b"\n")}
            for digest in _blob_digests(spelling)
            for index in indexes
        ):
            return "same"
        digest, flags = found[0]
        is_passed_over = flags & (_ASSUME_UNCHANGED | _SKIP_WORKTREE)
        return "unseen" if is_passed_over or digest.endswith(_blob_digests(b"")) else "changed"

    def _read(self, checkout: str) -> list[bytes]:
        if checkout not in self._by_checkout:
            folder = git_folder_of(checkout)
            halves = [e.path for e in all_entries(folder) if e.name.startswith("sharedindex.")]
            self._by_checkout[checkout] = [*map(self._allowance.read, [f"{folder}/index", *halves])]
        return self._by_checkout[checkout]


def _blob_digests(content: bytes) -> tuple[bytes, bytes]:
    import hashlib

    blob = b"blob %d\0%b" % (len(content), content)
    return hashlib.sha1(blob, usedforsecurity=False).digest(), hashlib.sha256(blob).digest()
