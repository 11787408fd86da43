"""Where git keeps a checkout's metadata. A command may have written anything read here."""

import os
import stat

_MAX_BYTES = 2**20
_MAX_MODULE_FOLDERS = 4096


def read_pointer(path: str, prefix: str = "") -> str | None:
    """Return the path in a `.git` or `commondir` file."""
    text = _read(path).rstrip("\r\n").partition("\0")[0]
    if not text.startswith(prefix) or not 0 < len(text) - len(prefix) < 4096:
        return None
    return os.path.join(os.path.dirname(path), text[len(prefix) :])


def submodule_folders(checkout: str, git_folder: str) -> list[str]:
    """Return the folders that may be submodules.

    `.gitmodules` alone would not do, since a command can edit it to free one for the next run.
    """
    listed = _values(f"{checkout}/.gitmodules", "path") + _section_names(f"{git_folder}/config")
    folders = [os.path.join(checkout, name) for name in listed]
    pending = [f"{git_folder}/modules"]
    for module in pending:
        if os.path.isfile(f"{module}/HEAD"):
            worktrees = _values(f"{module}/config", "worktree")
            folders += [os.path.join(module, worktree) for worktree in worktrees]
        elif len(pending) < _MAX_MODULE_FOLDERS:
            pending += _subfolders(module)
    return list(dict.fromkeys(map(os.path.normpath, folders)))


def _values(path: str, key: str) -> list[str]:
    return _find(path, key, rf'^\s*{key}\s*=[ \t]*(?:"(.+)"|([^#;\r\n]+))')


def _section_names(path: str) -> list[str]:
    return _find(path, "[submodule", r'^\s*\[submodule\s+"(.+)"()\]')


def _find(path: str, word: str, pattern: str) -> list[str]:
    text = _read(path)
    if word not in text:
        return []
    import re

    lines = (line for line in text.split("\n") if len(line) < 4096 and "\0" not in line)
    matches = filter(None, (re.match(pattern, line) for line in lines))
    return [re.sub(r"\\(.)", r"\1", match[1] or match[2].rstrip()) for match in matches]


def _subfolders(path: str) -> list[str]:
    try:
        with os.scandir(path) as entries:
            return [entry.path for entry in entries if entry.is_dir(follow_symlinks=False)]
    except OSError:
        return []


def _read(path: str) -> str:
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            return ""
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    except OSError:
        return ""
    try:
        return os.fsdecode(os.read(fd, min(status.st_size, _MAX_BYTES)))
    finally:
        os.close(fd)
