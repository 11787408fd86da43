"""A draft whose upper layer a command has made, or whose small files have been damaged.

Each line of the input is a letter, a path and perhaps a value, with tabs between them. Reviewing
and applying gives a result or a SandboxError, and changes nothing but the writable workspace.
"""

import os
import stat
import sys
from contextlib import suppress
from pathlib import Path

import atheris

from pysbx import SandboxError
from pysbx.plan.files.build import plan_files
from pysbx.policy.load import load_profile

with atheris.instrument_imports(include=["pysbx.store"]):
    import pysbx.store.patch  # noqa: F401
    from pysbx.api.draft import Draft
    from pysbx.store.inventory import list_drafts
    from pysbx.store.layout import Store
    from pysbx.store.leases import Leases
    from pysbx.store.tree import OPAQUE, remove_tree

# Whatever a fault makes of ".." in the input, it stays inside the scratch folder.
MAX_STEPS_UP = 2
TOP = Path("top/a/b").resolve()
WORKSPACE, OUTSIDE = TOP / "ws", TOP / "out"
OPEN = ("ws/file", "ws/folder/inner")
KEPT = ("out/file", "ws/.git/config", "ws/denied/key", "ws/read/page", "ws/folder/a.env")
LINK_TARGETS = (OUTSIDE, OUTSIDE / "file", "../out", ".git", "denied", "file", "gone")
SMALL_FILES = ("about", "baseline", "started", "applying", "files.modes", "real.modes", "stack")

os.environ["XDG_STATE_HOME"] = str(TOP / "state")


def reset():
    if TOP.exists():
        remove_tree(str(TOP))
    for name in (*OPEN, *KEPT):
        (TOP / name).parent.mkdir(parents=True, exist_ok=True)
        (TOP / name).write_text("one\ntwo\n")


reset()
OPTIONS = {"deny": ["denied", "**/*.env"], "read": "read"}
PROFILE = load_profile("minimal", WORKSPACE, OPTIONS.items())
POLICY = plan_files(PROFILE, has_view=True)


def lease():
    view = {"draft": "d", "ephemeral": False, "overlays": [str(OUTSIDE)], "rootfs": None}
    return Leases(str(WORKSPACE), **view, look_only=False)


def put(upper, letter, name, value):
    """Make one entry as the kernel would: below real folders, and never through a link."""
    path = upper
    for part in name.split("/"):
        if part in ("", ".", "..") or "\0" in part or path.is_symlink():
            return
        path.mkdir(exist_ok=True)
        path /= part
    if letter == b"f" and not os.path.lexists(path):
        path.write_bytes(value.replace(b"|", b"\n"))
    elif letter == b"l":
        path.symlink_to(LINK_TARGETS[sum(value) % len(LINK_TARGETS)])
    elif letter in (b"d", b"o"):
        path.mkdir()
        if letter == b"o":
            os.setxattr(path, OPAQUE, b"y")
    elif letter == b"m" and not path.is_symlink():
        path.chmod(int(value, 8) & 0o7777)
    elif kind := {b"w": stat.S_IFCHR, b"p": stat.S_IFIFO, b"s": stat.S_IFSOCK}.get(letter):
        os.mknod(path, kind | 0o600)


def kept():
    paths = [TOP / name for name in KEPT]
    folders = [OUTSIDE, *(WORKSPACE / name for name in (".git", "denied", "read"))]
    files = [(path.lstat().st_ctime_ns, path.lstat().st_ino) for path in (*paths, *folders)]
    return files, sorted(set(os.listdir(TOP)) - {"state"})


def test_one_input(data):
    if data.count(b"..") > MAX_STEPS_UP:
        return
    reset()
    before = kept()
    lines = [[*line.split(b"\t", 2), b"", b""][:3] for line in data.split(b"\n")]
    leases = lease()
    leases.record_rules(PROFILE, POLICY)
    uppers = [Path(stack.upper) for stack in leases.stacks.values()]
    for letter, name, value in lines:
        with suppress(OSError, ValueError):
            put(uppers[letter.isupper()], letter.lower(), os.fsdecode(name), value)
    leases.release()
    damaged = {os.fsdecode(name): value for letter, name, value in lines if letter == b"!"}
    for name in damaged.keys() & SMALL_FILES:
        uppers[name == "stack"].with_name(name).write_bytes(damaged[name])

    draft = Draft("d", workspace=WORKSPACE)
    assert [each.name for each in list_drafts(Store(), str(WORKSPACE))] == ["d"]
    draft.diff()
    assert draft.fork("e").changes() == draft.changes()
    try:
        left_out = draft.apply()
        assert {each.path for each in draft.changes()} <= {each.path for each in left_out}
    except SandboxError as error:
        if error.kind != "changed":
            raise
    lease().release()
    draft.discard()
    if "real.modes" not in damaged:  # which says what modes to give back to the workspace
        assert kept() == before
    assert kept()[0][0] == before[0][0]


atheris.Setup(sys.argv, test_one_input)
atheris.Fuzz()
