"""Find the host's git."""

import os

from pysbx.git.reading import read_start, real_path


def gits_on_path() -> list[str]:
    """Return the real path of each git executable on PATH, and then the system's.

    The caller passes over those that a command can write. A link named git counts only if it leads
    to a file of that name: one to /bin/true, in a writable folder on PATH, would pass every check.
    """
    folders = dict.fromkeys([*os.environ.get("PATH", "").split(":"), "/usr/bin"])
    named = [f"{folder}/git" for folder in folders if folder.startswith("/")]
    found = dict.fromkeys(real_path(each) for each in named if os.access(each, os.X_OK))
    return [e for e in found if e.endswith("/git") and read_start(e, 4)[:4] == b"\x7fELF"]
