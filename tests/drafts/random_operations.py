"""Seeded file operations that have the same result on a real folder and on an overlay.

Usage: random_operations.py SEED COUNT. Many of them fail, in both places alike.
"""

import os
import random
import stat
import sys

NAMES = ["a", "b", "c d", os.fsdecode(b"\xff\n"), "é"]
FILE_MODES = [0o644, 0o755, 0o600, 0o444, 0o200, 0]
FOLDER_MODES = [0o755, 0o755, 0o700, 0o555, 0o1777, 0o300, 0]
# A file of this size has two names. An overlay parts them on a change, so none is made.
LINKED_SIZE = 7777


def content(chance):
    lines = [b"line %d\n" % chance.randrange(8) for _ in range(chance.randrange(12))]
    return b"".join(lines) + chance.choice([b"", b"", b"", b"end", b"\0\xfe", b"\x1b[2J\r\n"])


def write(path, data, mode="wb"):
    if not os.path.lexists(path) or is_plain_file(path):
        with open(path, mode) as file:
            file.write(data)


def is_plain_file(path):
    status = os.lstat(path)
    return stat.S_ISREG(status.st_mode) and status.st_size != LINKED_SIZE


def is_folder(path):
    return stat.S_ISDIR(os.lstat(path).st_mode)


def remove(path):
    if not os.path.lexists(path):
        return
    if not is_folder(path):
        os.unlink(path)
        return
    os.chmod(path, 0o700)
    for name in sorted(os.listdir(path)):
        remove(f"{path}/{name}")
    os.rmdir(path)


def move(old, new):
    """A folder goes piece by piece, as `mv` does it on an overlay."""
    if is_folder(old):
        os.mkdir(new)
        for name in sorted(os.listdir(old)):
            move(f"{old}/{name}", f"{new}/{name}")
        os.rmdir(old)
    elif os.lstat(old).st_size != LINKED_SIZE:
        os.rename(old, new)


def perform(kind, path, other, data, chance):
    if kind in ("new file", "new folder", "symlink", "fifo", "link", "swap in"):
        remove(path)
    if kind in ("write", "new file"):
        write(path, data)
    elif kind == "append":
        write(path, data, "ab")
    elif kind == "touch":
        write(path, b"", "ab")
    elif kind in ("mkdir", "new folder"):
        os.makedirs(path, exist_ok=True)
        write(f"{path}/{chance.choice(NAMES)}", data)
    elif kind == "swap in":
        remove("staged")
        os.makedirs("staged/a")
        write("staged/a/b", data)
        os.rename("staged", path)
    elif kind == "remove":
        remove(path)
    elif kind == "move" and not f"{other}/".startswith(f"{path}/"):
        move(path, other)
    elif kind == "symlink":
        os.symlink(chance.choice(["nowhere", "/no/where", "no\x1bwhere"]), path)
    elif kind == "fifo":
        os.mkfifo(path)
    elif kind == "link":
        write(path, data.ljust(LINKED_SIZE))
        os.link(path, other)
    elif kind == "chmod" and (is_folder(path) or is_plain_file(path)):
        os.chmod(path, chance.choice(FOLDER_MODES if is_folder(path) else FILE_MODES))


KINDS = [*["write", "mkdir", "chmod"] * 3, *["append", "remove", "move"] * 2, "touch", "link"]
KINDS += ["new file", "new folder", "symlink", "fifo", "swap in"]


def operate(seed, count):
    os.umask(0o022)
    for number in range(count):
        chance = random.Random(f"{seed} {number}")
        depths = chance.choices([1, 2, 3], [1, 5, 6], k=2)
        path, other = ("/".join(chance.choices(NAMES, k=depth)) for depth in depths)
        try:
            if chance.random() < 0.5:
                os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
            perform(chance.choice(KINDS), path, other, content(chance), chance)
        except OSError:
            continue


if __name__ == "__main__":
    operate(sys.argv[1], int(sys.argv[2]))
