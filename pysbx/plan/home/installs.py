"""Tell what must be shown for a program to run, from the folder that it lies in."""

import os

from pysbx.git.layout import has
from pysbx.paths.resolve import is_within, parent_of

# One of these marks a whole folder as an installation of Python, conda, Java, Go, Maven or Rust.
_MARKS = ("pyvenv.cfg", "conda-meta", "lib/jvm.cfg", "pkg/tool", "bin/m2.conf", "lib/rustlib")
_LIBRARIES = ("lib", "lib64", "libexec")
_DATA = ("include", "share")
_PROGRAM_FOLDERS = ("bin", "sbin", "condabin")


def installation_around(folder: str, home: str) -> list[str]:
    """Return what the programs in a real folder need besides themselves. It may not all exist."""
    if "/node_modules/" in folder:
        return [folder[: folder.index("/node_modules/") + len("/node_modules")]]
    prefix, _, name = folder.rpartition("/")
    if name not in _PROGRAM_FOLDERS or is_within(home, prefix or "/"):
        return []
    # The user's own data lies in ~/.local/share, and another project's beside its `bin`.
    is_shared = prefix == f"{home}/.local" or has(prefix, ".git")
    if not is_shared and any(has(prefix, mark) for mark in _MARKS):
        return [prefix]
    names = (*_LIBRARIES, *_DATA) if has(prefix, "lib") and not is_shared else _LIBRARIES
    return [f"{prefix}/{each}" for each in names]


def needed_by(program: str, home: str) -> list[str]:
    """Return what to show for the real path of a program that a symlink on PATH leads to."""
    folder = parent_of(program)
    around = installation_around(folder, home)
    return [*around, folder if around else program]


def links_in(folder: str) -> list[tuple[str, str]]:
    """Return each symlink of a folder that leads out of it, and where its first step leads."""
    try:
        with os.scandir(folder) as entries:
            texts = [(each.path, os.readlink(each)) for each in entries if each.is_symlink()]
    except OSError:
        return []
    return [(at, os.path.normpath(os.path.join(folder, text))) for at, text in texts if "/" in text]
