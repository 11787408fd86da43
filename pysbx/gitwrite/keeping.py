"""Keep the work in a change that cannot be made: commits under refs/pysbx, files in a draft."""

import os
from contextlib import suppress

from pysbx._errors import SandboxError
from pysbx._records import Alert
from pysbx._text import printable
from pysbx.gitwrite import copy_files
from pysbx.gitwrite.change import Change
from pysbx.gitwrite.checks import new_commits
from pysbx.gitwrite.confined import as_lines
from pysbx.gitwrite.errors import RefusedError
from pysbx.gitwrite.parts import SET_ASIDE_REFS, split
from pysbx.gitwrite.refs import is_object
from pysbx.gitwrite.sides import Sides
from pysbx.paths.state import store_folder
from pysbx.store.layout import new_name
from pysbx.store.set_aside import set_aside
from pysbx.store.tree import Tree

# What can go wrong in a transaction, short of a fault in pysbx. The command line refuses the
# imports that explain why a sandbox cannot start.
TROUBLE = (RefusedError, OSError, SandboxError, ImportError)

_MOST_TRIED_SINGLY = 64
_MOST_NAMED = 3
# A rebase that has stopped names the user's uncommitted changes only here.
_AUTOSTASHES = ("rebase-merge/autostash", "rebase-apply/autostash")


def tips_of(sides: Sides) -> dict[str, str]:
    """Return each object that a command has given a name to, with that name."""
    tips: dict[str, str] = {}
    with suppress(RefusedError):
        for name in sorted(sides.changed_names(), reverse=True):
            short, value = split(name)[1], sides.new.value(name)
            # What was fetched can be fetched again.
            is_work = short.endswith(("AUTOSTASH", "/stash")) or short == "HEAD"
            is_work |= short.startswith("refs/") and not short.startswith("refs/remotes/")
            if is_work and value and is_object(value) and value != sides.old.value(name):
                tips.setdefault(value, name)
        if sides.may_change_stashes:
            stashes = {e.new for e in sides.new.stashes()} - {e.new for e in sides.old.stashes()}
            tips |= dict.fromkeys(stashes, "refs/stash")
    for path in [f"{each}{name}" for each in sides.open_worktrees for name in _AUTOSTASHES]:
        value = os.fsdecode((sides.after(path) or b"").strip())
        if is_object(value) and sides.after(path) != sides.before(path):
            tips[value] = path
    return tips


def keep_commits(sides: Sides, objects: list[str]) -> str:
    """Give refs to the commits that the real repository's own lack. Return words for the user."""
    tips: dict[str, str] = {}
    try:
        if not (tips := tips_of(sides)):
            return ""
        kept, lacking = _bring_over(sides, list(tips))
        lines = [f"update {SET_ASIDE_REFS}/{tip[:12]} {tip}" for tip in kept]
        if lines:
            sides.gits.writer.run(sides.gits.real(), "update-ref", "--stdin", given=as_lines(lines))
    except TROUBLE:
        kept, lacking = [], list(tips) or ["unknown"]
    commands = [
        f"git {'stash apply' if tips[tip].lower().endswith('stash') else 'merge'} "
        f"{SET_ASIDE_REFS}/{tip[:12]}"
        for tip in kept[:_MOST_NAMED]
    ]
    words = ""
    if kept:
        more = f" (more are in {SET_ASIDE_REFS})" * (len(kept) > _MOST_NAMED)
        words += f" Its commits are set aside{more}. Review them, then bring them over with: "
        words += "; ".join(commands)
    if lacking and objects:
        words += _keep_unchecked(sides, [f"{tip} {tips.get(tip, '')}" for tip in lacking])
    return words


def _bring_over(sides: Sides, tips: list[str]) -> tuple[list[str], list[str]]:
    """Move the sound ones' objects. Return the tips that need a ref, and the unsound ones."""
    gits = sides.gits
    quarantine = sides.quarantine
    quarantine.cut_at(sides.real_cut)  # a ref must not lead to a history with a gap in it
    known = filter(None, [sides.old.resolved(f"{sides.own}HEAD")])
    try:
        quarantine.receive(tips, negatives := list(known))
    except RefusedError:
        for tip in tips[:_MOST_TRIED_SINGLY]:
            with suppress(RefusedError):
                quarantine.receive([tip], negatives)
                quarantine.move_to(sides.real)
    quarantine.move_to(sides.real)
    kinds = quarantine.kinds(tips)
    commits = new_commits(gits, [tip for tip in kinds if kinds[tip][1] == "commit"])
    inner = {parent for parents in commits.values() for parent in parents}
    kept = [tip for tip in kinds if kinds[tip][1] == "tag" or tip in commits.keys() - inner]
    return kept, [tip for tip in tips if tip not in kinds]


def _keep_unchecked(sides: Sides, tips: list[str]) -> str:
    """Move the copy's objects to the store as they are, since git cannot take them."""
    os.makedirs(folder := f"{store_folder()}/git/unchecked/{new_name()}")
    with open(f"{folder}/tips", "wb") as file:
        file.write(as_lines(tips))
    with Tree(sides.mirror.copy, widens=True) as copy:
        copy.folder("objects", 0o700)
        copy.forget("objects")
        top, name = copy.place("objects", 0o700)
        os.rename(name, f"{folder}/objects", src_dir_fd=top)
    return f" Objects that could not be checked are kept in {printable(folder)}."


def keep_strays(change: Change, workspace: str) -> list[Alert]:
    """Move the hooks and their kin that a command has written to a draft."""
    mirror, why = change.sides.mirror, "would be obeyed by git outside the sandbox"
    if not change.strays:
        return []
    return set_aside(workspace, mirror.common, mirror.copy, change.strays, why)


def keep_settings(change: Change, workspace: str) -> list[Alert]:
    """Put the settings that may not come back in a draft, as a change to the real file."""
    sides, alerts = change.sides, []
    for path, each in change.settings.items():
        if each.refused:
            os.makedirs(folder := f"{sides.place.work_folder}/{new_name()}")
            with Tree(folder) as tree, suppress(RefusedError):
                copy_files.write_file(
                    tree, path, each.with_the_refused(sides.real.read(path) or b"")
                )
            why = f"was changed, and {each.why_refused}"
            alerts += set_aside(workspace, sides.mirror.common, folder, [path], why)
            copy_files.remove_any(folder)
    return alerts
