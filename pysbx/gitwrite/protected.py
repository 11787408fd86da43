"""Let git switch, merge and rebase across changes to tracked files that it cannot write.

For the length of such a command the copy is a sparse checkout that leaves those files out, so git
changes only their entries. Then the launcher writes each file if its new content is the user's own,
and sets that content aside if it is not.
"""

import os
import re
from contextlib import suppress

from pysbx._records import SET_ASIDE, Alert
from pysbx._text import printable
from pysbx.git.config import is_on, parse_config
from pysbx.git.programs import HOOK_NAMES
from pysbx.git.reading import real_path
from pysbx.gitwrite import copy_files, unreviewed
from pysbx.gitwrite.change import IndexChange
from pysbx.gitwrite.index import GITLINK, LINK, Entry, entries_below, entries_with
from pysbx.gitwrite.sides import Place, index_in
from pysbx.gitwrite.spares import Spares
from pysbx.gitwrite.untracked import blocked, folders_of
from pysbx.gitwrite.working_files import WorkingFiles, held_folder
from pysbx.paths.resolve import is_placeholder_at, is_within
from pysbx.store.fields import read_fields, write_fields
from pysbx.store.layout import new_name
from pysbx.store.set_aside import set_aside
from pysbx.store.tree import Tree, parent

_SPARSE = (
    *("core.sparsecheckout=true", "core.sparsecheckoutcone=false", "index.sparse=false"),
    "sparse.expectfilesoutsideofpatterns=true",
)


class ProtectedFiles:
    def __init__(self, place: Place, workspace: str) -> None:
        self._place, self._mirror, self._workspace = place, place.mirror, workspace
        self._following: set[str] = set()  # the worktrees in which git is checking out
        # Changes that would take a mount from the sandbox, or meet a placeholder, and so wait for
        # its end. By checkout and path: the entry that the file has, and the one that it lacks.
        self._waiting: dict[tuple[str, str], tuple[Entry | None, Entry | None]] = {}
        # Lists the files that lag behind their entries until the user applies a draft.
        self._held_file = f"{parent(place.mirror.folder)}/held"
        self._spares: list[Spares] = []

    def are_in(self, checkout: str) -> bool:
        return self._mirror.is_filled and bool(self._place.rules.protected_in(checkout))

    def keep_spares(self, worktree: str, checkout: str, untracked: list[str]) -> bool:
        """Say whether some untracked files are safe from a merge, until `finish`."""
        if self._place.is_draft or not untracked:  # a draft leaves the real files alone
            return True
        if is_kept := (spares := Spares(self._place, worktree, checkout)).keep(untracked):
            self._spares.append(spares)
        return is_kept

    def withhold(self, checkout: str, entries: list[Entry]) -> None:
        """Note files that were taken out of a new worktree, so that no commit removes them."""
        self._place.withheld.setdefault(checkout, set()).update(each.path for each in entries)
        self._hold(self._held() | {f"{checkout}/{each.path}": each.name for each in entries})

    def prepare(
        self, worktree: str, checkout: str, checks_out: bool, untracked: list[str] | None
    ) -> list[str]:
        """Ready the copy for one git command, and return the options that it needs.

        With None for the `untracked` files, no sparse checkout would be safe.
        """
        held = self._held()
        tops = (
            self._place.rules.protected_in(checkout) if checks_out or held or self._waiting else []
        )
        if not tops:
            tops, checks_out = [*self._place.withheld.get(checkout, ())], False
        if not (tops and self._mirror.is_filled):
            return []
        self._following.update([worktree] * checks_out)
        checks_out &= untracked is not None
        gits, indexes = self._place.tools()
        path, content, status = f"{worktree}index", None, None
        with Tree(self._mirror.copy, widens=True) as copy, suppress(FileNotFoundError):
            content, status = copy_files.read_file(copy, path)
        file = index_in(self._mirror.copy, worktree, content)
        listing = indexes.listing(file)
        entries = entries_below(listing, tops)
        plain = [each for each in entries if not (each.stage or each.is_skipped)]
        clean = set(WorkingFiles(gits).matching(checkout, plain))
        if caught_up := held.keys() & {f"{checkout}/{each.path}" for each in clean}:
            self._hold({path: name for path, name in held.items() if path not in caught_up})
        lagging = {each for each in plain if self._lags(checkout, each, held)} - clean
        if marked := lagging | (clean if checks_out else set()):
            file = file._replace(mtime=status and status.st_mtime_ns)
            file = indexes.with_marks(file, [each.path for each in marked], is_skipped=True)
            self._mirror.rewrite(path, file.content, status)
        if not checks_out or untracked is None:
            return []
        settings = [
            self._mirror.base.read(e) or b"" for e in ("config", f"{worktree}config.worktree")
        ]
        lines = []
        if not is_on(parse_config(b"\n".join(settings)), "core.sparsecheckout"):
            lines = ["*", *[f"!/{_literal(each.path)}" for each in entries_with(listing, b"[Ss] ")]]
            # A folder's name alone leaves out only a file that would replace that folder.
            lines += [f"!/{_literal(folder)}" for folder in folders_of(untracked)]
            lines += [f"!/{_literal(path)}{rest}" for path in untracked for rest in ("", "/**")]
            self._place.untracked[checkout] = untracked
        lines += [f"!/{_literal(top)}{rest}" for top in tops for rest in ("", "/**")]
        # What the user has edited stays in, so that git keeps it safe as it always does.
        lines += [f"/{_literal(each.path)}" for each in plain if each not in marked]
        patterns = os.fsencode("".join([f"{line}\n" for line in lines]))
        if not self._mirror.add_lines(f"{worktree}info/sparse-checkout", patterns):
            return []
        return [word for each in _SPARSE for word in ("-c", each)]

    def is_following(self, worktree: str) -> bool:
        return worktree in self._following

    def finish(self) -> list[Alert]:
        """Undo `prepare`, once no command checks anything out. A draft's marks must stay."""
        self._place.untracked.clear()
        while self._following:
            worktree = self._following.pop()
            self._mirror.add_lines(f"{worktree}info/sparse-checkout", b"")
            if not self._place.is_draft and f"{worktree}index" in self._mirror.diverged:
                self._mirror.hand_in_again(f"{worktree}index")
        spares, self._spares = self._spares, []
        return [alert for each in spares for alert in each.settle(self._workspace)]

    def follow(self, checkout: str, index: IndexChange, may_wait: bool) -> list[Alert]:
        """Bring the protected files in line with their entries, which a checkout has changed."""
        tops = self._place.rules.protected_in(checkout)
        old, new = (
            {e.path: e for e in entries_below(listing, tops) if not e.stage and e.mode != GITLINK}
            for listing in (index.old, index.new)
        )
        due = {}
        for path in old.keys() | new.keys():
            had, wanted = old.get(path), new.get(path)
            is_left_out = wanted and wanted.is_skipped
            if (had and had[:3]) != (wanted and wanted[:3]) and not is_left_out:
                due[path] = self._waiting.pop((checkout, path), (had,))[0], wanted
        alerts = self._write(checkout, due, may_wait) if due else []
        if due and may_wait:
            # Otherwise `git add -A` would take a file that waits to be removed for a new one.
            gone = [path for (_, path), (_, wanted) in self._waiting.items() if not wanted]
            lines = "".join([f"/{_literal(path)}\n" for path in gone])
            self._mirror.add_lines("info/exclude", os.fsencode(lines))
        return alerts + self._about_untracked(checkout, index, tops)

    def _about_untracked(self, checkout: str, index: IndexChange, tops: list[str]) -> list[Alert]:
        """Tell of new entries whose files git did not write, as happens after a fetch."""
        added = {each.path for each in index.added} - {each.path for each in index.removed}
        left_out, written = blocked(self._place, checkout, added), set()
        for spares in self._spares if left_out else ():
            written |= spares.note_entries(left_out) if spares.checkout == checkout else set()
        paths = [
            f"{checkout}/{path}"
            for path in sorted(left_out - written)
            if not any(is_within(path, top) for top in tops)
        ]
        why = "was not checked out, since an untracked file is in its way. See: git diff"
        return [Alert(SET_ASIDE, path, f"{printable(path)} {why}") for path in paths]

    def release(self) -> list[Alert]:
        """Make the changes that have waited for the sandbox's end."""
        waiting, self._waiting, alerts = self._waiting, {}, []
        for checkout in {checkout for checkout, _ in waiting}:
            due = {path: each for (top, path), each in waiting.items() if top == checkout}
            alerts += self._write(checkout, due, may_wait=False)
        return alerts

    def _write(
        self, checkout: str, due: dict[str, tuple[Entry | None, Entry | None]], may_wait: bool
    ) -> list[Alert]:
        rules, files = self._place.rules, WorkingFiles(self._place.tools()[0])
        known = files.matching(checkout, [each for pair in due.values() for each in pair if each])
        aside, alerts = [], []
        with held_folder(checkout) as held, Tree(held) as tree:
            for path, (had, wanted) in sorted(due.items(), key=lambda each: bool(each[1][1])):
                whole, node = f"{checkout}/{path}", tree.node(path)
                if wanted in known or not (wanted or node):
                    continue
                top = next((each for each in rules.metadata if is_within(whole, each)), None)
                is_held = top and is_placeholder_at(top)
                is_ours = top and not rules.is_ruled_by_the_user(whole)
                is_unread = wanted and (unreviewed.has(wanted.name) or self._is_open(whole, wanted))
                is_mounted = whole == top and not (had and wanted and had.mode[1] == wanted.mode[1])
                if is_ours and not is_unread and may_wait and (is_held or is_mounted):
                    self._waiting[checkout, path] = had, wanted
                elif is_ours and not (is_unread or is_held) and (had in known or not node):
                    if had and had in known:
                        unreviewed.forget(had.name)  # the user had brought it over
                    try:
                        if wanted:
                            files.write(tree, wanted)
                        else:
                            _remove(tree, path, str(top)[len(checkout) + 1 :])
                    except OSError:
                        aside += [wanted] if wanted else []
                elif wanted:
                    aside.append(wanted)
                elif had in known:
                    message = f"{printable(whole)} is read-only in the sandbox, so git left it."
                    alerts.append(
                        Alert(SET_ASIDE, whole, f"{message} Remove it with: git clean -i")
                    )
        return alerts + self._set_aside(checkout, aside, files)

    def _is_open(self, whole: str, entry: Entry) -> bool:
        """Say whether an entry would make a hook a link to a file that the command can write."""
        if entry.mode != LINK or os.path.basename(whole) not in HOOK_NAMES:
            return False
        gits = self._place.tools()[0]
        text = os.fsdecode(gits.checker.run(gits.checked, "cat-file", "blob", entry.name))
        target = os.path.join(parent(whole), text.partition("\0")[0])
        return self._place.rules.can_write(real_path(target))

    def _set_aside(self, checkout: str, entries: list[Entry], files: WorkingFiles) -> list[Alert]:
        if not entries:
            return []
        os.makedirs(folder := f"{self._place.work_folder}/{new_name()}")
        with Tree(folder) as tree:
            for entry in entries:
                files.write(tree, entry)
        if not self._place.is_draft:
            self._hold(self._held() | {f"{checkout}/{each.path}": each.name for each in entries})
        why = "is protected, and git has checked out a version that you have not seen"
        alerts = set_aside(self._workspace, checkout, folder, [each.path for each in entries], why)
        copy_files.remove_any(folder)
        return alerts

    def _lags(self, checkout: str, entry: Entry, held: dict[str, str]) -> bool:
        """Say whether a file has yet to get an entry's content. `commit -a` would revert that."""
        return (checkout, entry.path) in self._waiting or (
            held.get(f"{checkout}/{entry.path}") == entry.name
        )

    def _held(self) -> dict[str, str]:
        fields = read_fields(self._held_file)
        return dict(zip(fields[::2], fields[1::2], strict=False))

    def _hold(self, held: dict[str, str]) -> None:
        write_fields(self._held_file, [field for item in held.items() for field in item])


def _remove(tree: Tree, path: str, top: str) -> None:
    """Remove a file, and the folders that it leaves empty below `top`, which may be mounted on."""
    folder, name = tree.place(path)
    os.unlink(name, dir_fd=folder)
    with suppress(OSError):
        while (path := parent(path)).startswith(f"{top}/"):
            folder, name = tree.place(path)
            os.rmdir(name, dir_fd=folder)


def _literal(path: str) -> str:
    return re.sub(r"[\\*?\[ ]", r"\\\g<0>", path).replace("\n", "?").replace("\r", "?")
