"""Keep writes that may not take effect by themselves in a new draft, for the user to review."""

import errno
import os
import shlex
import stat
from collections.abc import Collection, Sequence
from itertools import count

from pysbx._records import SET_ASIDE, Alert
from pysbx._text import printable
from pysbx.store import recorded_rules
from pysbx.store.baseline import MAX_MERGED
from pysbx.store.copying import copy_entry, copy_layer
from pysbx.store.draft_folder import DraftFolder
from pysbx.store.fields import write_fields
from pysbx.store.layout import Run, Store, new_name, unlock
from pysbx.store.tree import CHANGE, Tree, join, parent, remove_tree


def set_aside(
    workspace: str,
    root: str,
    source: str,
    paths: Sequence[str],
    why: str,
    *,
    hides_root: bool = False,
    appends: Collection[str] = (),
) -> list[Alert]:
    """Move `paths` out of the folder `source`, into a new draft that applies them below `root`.

    `root` is a real folder, and may be `source` itself. The draft is listed with those of
    `workspace`. `why` follows a path in each alert, as in "is a file that an editor runs". No link
    below `source` is followed. An OSError leaves each path in `source` or in the draft.

    `hides_root` says that the writer could not see the real files, so that replacing one is a
    conflict. Those named in `appends` get the new lines at their end instead.
    """
    draft, guard = _new_draft(workspace, root)
    try:
        baseline = draft.baseline()
        with Tree(source, widens=True) as made, draft.upper_tree() as upper, Tree(root) as real:
            kept = [path for path in paths if _move(made, upper, real, path)]
            for path in kept:
                is_added_to = path in appends and _put_after_real(upper, real, path)
                is_unseen = hides_root and not (is_added_to or _are_folders(upper, real, path))
                baseline.expect_way_to(real, parent(path) if is_unseen else path)
        baseline.save()
        if not kept:
            draft.store.throw_away(draft.path)
    finally:
        unlock(guard)
    option = "" if _is_current(workspace) else f" -C {shlex.quote(workspace)}"
    advice = f"Review it, then bring it over with: pysbx draft apply{option} {draft.name}"
    return [
        Alert(SET_ASIDE, whole, f"{printable(whole)} {why}, so it is set aside. {advice}")
        for whole in (os.path.join(root, path) for path in kept)
    ]


def _new_draft(workspace: str, root: str) -> tuple[DraftFolder, int]:
    """Return an empty draft and its guard. It has its name before it is filled, so a kill loses
    nothing."""
    store = Store()
    store.make_folders()
    with Run(store) as run:
        staged = DraftFolder(store, workspace, "new").stage(run)
        os.mkdir(f"{staged}/files", CHANGE)
        write_fields(f"{staged}/root", [root])
        recorded_rules.record_all_writable(f"{staged}/rules", root)
        for number in count(1):
            if (draft := DraftFolder(store, workspace, f"set-aside-{number}")).publish(staged):
                break
    guard = draft.guard()
    if guard is None:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), draft.path)
    return draft, guard


def _move(made: Tree, upper: Tree, real: Tree, path: str) -> bool:
    """Move one path into the draft, and say whether it was still there."""
    if not (node := made.node(path)):
        return False
    here = ""
    for name in path.split("/")[:-1]:
        above, here = here, join(here, name)
        if not upper.node(here):
            model = old if (old := real.node(here)) and old.is_folder else made.node(here)
            os.mkdir(name, CHANGE, dir_fd=upper.folder(above, CHANGE))
            upper.set_folder_mode(here, stat.S_IMODE(model.mode) if model else CHANGE)
    if node.is_folder:
        made.folder(path, CHANGE)  # a folder must be writable to get another parent
    (folder, name), (target, _) = made.place(path, CHANGE), upper.place(path, CHANGE)
    try:
        os.rename(name, name, src_dir_fd=folder, dst_dir_fd=target)
        return True
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
    if node.is_folder:
        with Tree(f"/proc/self/fd/{folder}/{name}", widens=True) as inner:
            copy_layer(inner, f"/proc/self/fd/{target}/{name}")
        os.chmod(name, stat.S_IMODE(node.mode), dir_fd=target)
        remove_tree(f"/proc/self/fd/{folder}/{name}")
    else:
        copy_entry(made, path, node, target, name)
        os.unlink(name, dir_fd=made.place(path, CHANGE)[0])
    return True


def _are_folders(upper: Tree, real: Tree, path: str) -> bool:
    return all(node and node.is_folder for node in (upper.node(path), real.node(path)))


def _put_after_real(upper: Tree, real: Tree, path: str) -> bool:
    """Give a draft's file the real one's lines before its own. Say whether both are such files."""
    contents, mode = [], 0
    for tree in (upper, real):
        node = tree.node(path)
        if not (node and node.is_file and node.mode & 0o400 and node.size <= MAX_MERGED):
            return False
        with tree.open(path) as file:
            contents.append(os.read(file.fd, MAX_MERGED))
        mode = stat.S_IMODE(node.mode)
    added, old = contents
    # A new file, since the command may still have its own open, and must not read the real one.
    folder, name = upper.place(path, CHANGE)
    fd = os.open(staged := new_name(), os.O_WRONLY | os.O_CREAT | os.O_EXCL, dir_fd=folder)
    with open(fd, "wb") as whole:
        os.fchmod(fd, mode)
        whole.write(old + b"\n" * (old[-1:] not in b"\n") + added)
    os.rename(staged, name, src_dir_fd=folder, dst_dir_fd=folder)
    return True


def _is_current(workspace: str) -> bool:
    try:
        return os.getcwd() == workspace
    except OSError:
        return False
