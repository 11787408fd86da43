"""The state of every entry of a tree at one moment. csrc/core/api.h gives the format."""

import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from pysbx._native._core import ffi, lib
from pysbx._native.calls import checked

NEVER = 2**63 - 1


class Entry(NamedTuple):
    mode: int
    size: int
    changed: int  # its ctime


class Listing:
    """It stays as bytes, so that Python's work follows the changes and not the tree."""

    def __init__(self, file: str) -> None:
        with open(file, "rb") as listed:
            self._content = b"\0" + listed.read()

    @classmethod
    def take(cls, root: str, skipped: Iterable[str], since: int, most: int, file: str) -> "Listing":
        paths = [ffi.new("char[]", each) for each in sorted(map(os.fsencode, skipped))]
        output = os.fsencode(file)
        checked(lib.sbx_list_tree(os.fsencode(root), paths, len(paths), since, most, output), root)
        return cls(file)

    def entries(self) -> dict[str, Entry]:
        return _parsed(self._content.split(b"\0"))

    def recent(self) -> list[str]:
        """Return the files that had changed since the given moment."""
        return self._marked(b"!")

    def unopened(self) -> list[str]:
        """Return the folders whose content is not listed."""
        return self._marked(rb"\?")

    def has_name(self, name: bytes) -> bool:
        return b" %s\0" % name in self._content or b"/%s\0" % name in self._content

    def differences(self, later: "Listing") -> tuple[dict[str, Entry], dict[str, Entry]]:
        """Return the entries that only this listing has, and those that only the later one has."""
        ours, theirs = (set(each._content.split(b"\0")) for each in (self, later))
        return _parsed(ours - theirs), _parsed(theirs - ours)

    def _marked(self, mark: bytes) -> list[str]:
        return [*_parsed(re.findall(b"\0(%s[^\0]*)" % mark, self._content))]


def _parsed(lines: Iterable[bytes]) -> dict[str, Entry]:
    rows = (line[1:].split(b" ", 4) for line in lines if line)
    return {
        os.fsdecode(path): Entry(int(mode, 8), int(size, 16), int(changed, 16))
        for mode, size, _, changed, path in rows
    }
