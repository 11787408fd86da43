"""What --git-write reads. Any bytes are refused, or leave a repository with nothing to run in it.

An input is a list of files for the command's copy, each a path, a line end and the content.
The path `OBJECT` stores a loose object, and later files name it as `@N`, or in binary as `#N`.
"""

import os
import re
import shutil
import sys
import tempfile
import zlib
from hashlib import sha1
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["pysbx.gitwrite"]):
    from pysbx.git.config import parse_config
    from pysbx.git.index import gitlinks
    from pysbx.gitwrite.from_copy import Changes, Transfer
    from pysbx.gitwrite.index import parse_index
    from pysbx.store.tree import Tree

BASE = {"HEAD": b"ref: refs/heads/main\n", "config": b"[core]\n\tbare = false\n"}
SECTIONS = ("user", "branch", "remote", "pull", "push", "commit", "tag", "rebase", "init", "gc")
PACKED = b"\x11" * 20  # the name that the pack's index gives the pack's second entry


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def put_pack(folder, content):
    """The first two pieces are one entry's header and data, and the next two the other's."""
    pieces = [*content.split(b"|"), b"", b"", b""]
    first, second = (pieces[at] + zlib.compress(pieces[at + 1]) for at in (0, 2))
    fan = b"".join(int(byte >= PACKED[0]).to_bytes(4) for byte in range(256))
    offset = (12 + len(first)).to_bytes(4)
    put(folder / "objects/pack/a.idx", b"\xfftOc\0\0\0\2" + fan + PACKED + bytes(4) + offset)
    put(folder / "objects/pack/a.pack", b"PACK\0\0\0\2\0\0\0\2" + first + second)


def files_of(data, copy):
    files, names = {}, [PACKED]
    for template in data.split(b"~~"):
        part = template
        for number, name in enumerate(names):
            part = part.replace(b"@%d" % number, name.hex().encode()).replace(b"#%d" % number, name)
        path, _, content = part.partition(b"\n")
        if path == b"PACK":
            put_pack(copy, content)
        elif path == b"OBJECT":
            kind, _, content = content.partition(b" ")
            names.append(sha1(raw := b"%s %d\0%s" % (kind, len(content), content)).digest())
            put(copy / "objects" / names[-1].hex()[:2] / names[-1].hex()[2:], zlib.compress(raw))
        elif b"\0" not in path:
            files[os.fsdecode(path)] = content
    return files


def check(real):
    assert os.listdir(real.parent) == ["real"]
    assert not {"hooks", "commondir", "modules", "worktrees"} & set(os.listdir(real))
    for key, _, value in parse_config((real / "config").read_bytes()):
        is_plain = key.partition(".")[0] in SECTIONS and not re.search("prog|command|pack$", key)
        assert is_plain or re.fullmatch(r"[\w]+", value), key
    if (todo := real / "rebase-merge/git-rebase-todo").exists():
        assert not re.search(rb"(?m)^\s*(x|exec)\s", todo.read_bytes())
    if (index := real / "index").exists():
        parse_index(index.read_bytes(), 20)
        assert not list(gitlinks(index.read_bytes(), 20))
    for path in real.glob("objects/??/*"):
        assert sha1(zlib.decompress(path.read_bytes())).hexdigest() == path.parent.name + path.name


def test_one_input(data):
    scratch = Path(tempfile.mkdtemp(dir="."))
    real, copy = scratch / "host/real", scratch / "copy"
    for folder in (real / "objects", real / "refs", copy):
        folder.mkdir(parents=True)
    for path, content in BASE.items():
        put(real / path, content)
    with Tree(str(copy)) as tree:
        changes = Changes(BASE, files_of(data, copy), [], 0, True)
        Transfer(str(real), "", ["hooks"], changes).run(tree, 0)
    check(real)
    shutil.rmtree(scratch)


atheris.Setup(sys.argv, test_one_input)
atheris.Fuzz()
