"""What pysbx knows of one private copy. No sandbox can reach these notes."""

import marshal
import os
from typing import Any

from pysbx.gitwrite.listing import Listing, Stamp

STALE: Stamp = (0, 0, 0, 0, 0)  # no file has it

_MARSHAL_VERSION = 4


class Memory:
    """It is saved in one step, so it always agrees with itself."""

    def __init__(self, folder: str) -> None:
        self.base: dict[
            str, bytes
        ] = {}  # each file as it was last given or transferred, but for logs
        self.in_copy: dict[str, Stamp] = {}  # its stamp at that moment
        self.in_real: dict[str, Stamp] = {}  # the real file's stamp when it was last given
        self.doubtful: set[str] = set()  # to be given again before another sandbox has the copy
        self.cleaned: dict[str, bytes] = {}  # the real content of files that came back in part
        if saved := load(f"{folder}/memory"):
            self.base, self.in_copy, self.in_real, self.doubtful, self.cleaned = saved

    def save(self, folder: str) -> None:
        tables = [self.base, self.in_copy, self.in_real, self.doubtful, self.cleaned]
        save(f"{folder}/memory", tables)

    def changed(self, copy: Listing) -> set[str]:
        return {path for path, _ in copy.files.items() ^ self.in_copy.items()}

    def note(self, path: str, stamp: Stamp | None, content: bytes | None) -> None:
        self.in_copy.pop(path, None)
        self.base.pop(path, None)
        if stamp:
            self.in_copy[path] = stamp
        if content is not None:
            self.base[path] = content


def load(file: str) -> Any:
    """Return what was saved. A file that is missing, or that a crash has cut short, has None."""
    try:
        with open(file, "rb", buffering=0) as saved:
            return marshal.loads(saved.read())
    except (FileNotFoundError, EOFError, ValueError):
        return None


def save(file: str, value: list[Any]) -> None:
    with open(f"{file}.new", "wb") as new:
        new.write(marshal.dumps(value, _MARSHAL_VERSION))
    os.replace(f"{file}.new", file)
