"""One repository's transactions: take what has changed in its copy, and hand in what is new."""

import os
import time
from contextlib import suppress

from pysbx._errors import SandboxError
from pysbx._records import SET_ASIDE, Alert
from pysbx._text import printable
from pysbx.gitwrite import copy_files, keeping, worktrees
from pysbx.gitwrite.change import Change
from pysbx.gitwrite.checks import Check
from pysbx.gitwrite.errors import ConflictError, RefusedError
from pysbx.gitwrite.keeping import TROUBLE
from pysbx.gitwrite.listing import stamp_of
from pysbx.gitwrite.mirror import Edits
from pysbx.gitwrite.objects import loose_names
from pysbx.gitwrite.parts import ALTERNATES
from pysbx.gitwrite.protected import ProtectedFiles
from pysbx.gitwrite.publish import Publication, make_repository
from pysbx.gitwrite.remotes import tips_of_remotes
from pysbx.gitwrite.sides import Place, Sides
from pysbx.policy.model import Profile
from pysbx.store.tree import Tree, parent

_STALE_AFTER = 2  # seconds, for a lock in the copy that no git command is there to hold
_PATIENCE = 10  # seconds, for a copy that keeps changing while its state cannot be taken
_MOMENT = 0.05  # seconds


class Repository:
    """`outer` is the policy of the sandbox that has the copy, if one has."""

    def __init__(self, place: Place, workspace: str, outer: Profile | None = None) -> None:
        self.place, self.mirror = place, place.mirror
        self.protected = ProtectedFiles(place, workspace)
        self.alerts: list[Alert] = []
        self.is_resumed = False  # the change is one that a killed run had begun to make
        self.has_removed_checkout = False
        self._workspace, self._outer = workspace, outer
        self._passed_over: set[str] = set()  # the loose objects that have been tried
        self._unprotected: dict[str, str] = {}  # the worktrees that this sandbox has added or moved
        self._private: list[str] = []
        self._is_frozen = False

    def worktree_at(self, folder: str) -> tuple[str, str] | None:
        """Return the worktree that git finds from a folder, with its checkout."""
        place = self.place
        known = self.mirror.linked_worktrees
        checkouts = {place.checkout_of(each, self.mirror.base.read): each for each in ("", *known)}
        while folder.startswith("/") and folder not in checkouts:
            folder = "" if os.path.lexists(f"{folder}/.git") else parent(folder)
        return (checkouts[folder], folder) if folder in checkouts else None

    def has_fallen_behind(self) -> bool:
        """Say whether the host may have news for the copy, or a killed git has left it a lock."""
        try:
            return self.mirror.had_locks or self.mirror.is_behind()
        except OSError:
            return True

    def catch_up(self) -> None:
        """Take what was changed outside any git command, and then hand in the host's changes."""
        if self.place.is_draft:
            self._follow_in_a_draft()
        else:
            self.take(is_told=False)
            self._follow()

    def follow_if_untouched(self) -> None:
        """Hand in the host's changes beside a git command that has changed nothing so far."""
        with suppress(*TROUBLE):
            if not self.place.is_draft and not ((edits := self.mirror.edits()) and edits.contents):
                self.mirror.follow()

    def take(self, is_told: bool, may_remove_checkout: bool = False) -> str:
        """Make the copy's changes in the real repository. Return why not, if they are refused.

        `is_told` says that a git command is waiting to fail with that answer.
        """
        self.has_removed_checkout = False
        if self.place.is_draft:
            return ""
        deadline = None
        while True:
            edits = sides = change = None
            try:
                if (edits := self.mirror.edits()) and self._has_news(edits):
                    self._require_real(sides := Sides(self.place, edits))
                    self._private = sides.private
                    change = Change(sides, edits)
                    self._make(change, edits, may_remove_checkout)
                return ""
            except TROUBLE as error:
                # Another git may be half way through a step. A refusal would throw its work away.
                deadline = deadline or time.monotonic() + _PATIENCE
                if time.monotonic() > deadline or not self._is_being_changed(edits):
                    return self._refuse(error, edits, sides, change, is_told)

    def take_all(self) -> None:
        """Take what programs other than git have changed, however they have written it."""
        with suppress(OSError):  # `take` meets it too
            self.mirror.look_at_each_file()
        self.take(is_told=False)

    def look_into_new_worktrees(self) -> None:
        for worktree, checkout in self._unprotected.items():
            with suppress(*TROUBLE):
                self.alerts += worktrees.set_aside_planted(
                    self.place, worktree, checkout, self._workspace, self.protected.withhold
                )

    def remove_stale_locks(self, was_killed: bool) -> None:
        """Remove the copy's locks that a killed git has left, which the host cannot see."""
        with suppress(OSError):
            for path in self.mirror.list_copy().locks:
                with Tree(self.mirror.copy, widens=True) as copy:
                    age = time.time() - node.ctime / 1e9 if (node := copy.node(path)) else 0
                    if was_killed or age > _STALE_AFTER:
                        copy_files.remove(copy, path, self.mirror.folder)

    def release(self) -> None:
        """Take the last changes, and ready the copy for its next sandbox."""
        try:
            self.take_all()
            with suppress(*TROUBLE):
                self.alerts += self.protected.finish()
            self.look_into_new_worktrees()
            with suppress(*TROUBLE):
                self.alerts += self.protected.release()
        finally:
            self.place.close()
        if not self.place.is_draft and self.mirror.is_filled and self.mirror.was_used:
            self.mirror.tidy(self._private)
        self.mirror.save()

    def _has_news(self, edits: Edits) -> bool:
        """Say whether edits need a transaction. Those that only look like changes are accepted."""
        if not (self.mirror.is_filled or {"HEAD", "config"} <= edits.contents.keys()):
            return False  # `git init` is at work
        loose = set(loose_names(edits.listing.objects))
        if edits.contents or edits.odd or loose - self._passed_over:
            self._passed_over = loose
            return True
        self.mirror.accept(edits)
        return False

    def _is_being_changed(self, edits: Edits | None) -> bool:
        """Say whether the copy has changed since some edits were read, or does within a moment."""
        with suppress(OSError):
            files = (edits.listing if edits else self.mirror.list_copy()).files
            time.sleep(_MOMENT)
            self.mirror.look_at_each_file()
            return self.mirror.list_copy().files != files
        return False

    def _require_real(self, sides: Sides) -> None:
        has_real = self.place.real.read("HEAD") is not None
        if self.mirror.is_filled and not has_real:
            raise RefusedError("the real repository has gone")
        if not self.mirror.is_filled and has_real and not self.is_resumed:
            raise ConflictError("a repository has been made outside the sandbox")
        if not has_real:
            make_repository(self.place.real, sides.formats)

    def _make(self, change: Change, edits: Edits, may_remove_checkout: bool) -> None:
        sides, place = change.sides, self.place
        for each in change.settings.values():
            if each.refused:
                raise RefusedError(each.why_refused)
        left = worktrees.left_by_git(sides) if may_remove_checkout else []
        arrived, stamps = [], {}
        if not change.is_refresh or change.indexes or self._passed_over:
            check = Check(change, lambda: tips_of_remotes(place, self._outer))
            check.run()
            (publication := Publication(change, check)).run()
            arrived, stamps = check.quarantine.arrived, publication.index_stamps

        # The change has been made, so nothing that fails from here on may count as a refusal.
        with suppress(*TROUBLE):
            self.alerts += keeping.keep_strays(change, self._workspace)
        self._note_taken(change, edits, stamps)
        for worktree, checkout in change.worktrees.items():
            if f"{worktree}gitdir" in change.notes and worktree != place.own:
                self._unprotected[worktree] = checkout
        try:
            for worktree, index in change.indexes.items():
                if self.protected.is_following(worktree) and not index.is_refresh:
                    self.alerts += self.protected.follow(change.worktrees[worktree], index, True)
            for checkout in left:
                if alerts := worktrees.still_obeyed(checkout, self._outer):
                    self.alerts += alerts
                    continue
                place.removed_checkouts.append(checkout)
                worktrees.remove_checkout(checkout)
                self.has_removed_checkout = True
        except TROUBLE as error:
            message = f"some working files may not match git's index: {_why(error)}."
            self.alerts.append(Alert(SET_ASIDE, place.checkout, f"{message} See: git status"))
        self._follow()
        self._remove_objects(arrived)

    def _note_taken(self, change: Change, edits: Edits, index_stamps: dict[str, str]) -> None:
        mirror, private = self.mirror, tuple(change.sides.private)
        for path in change.strays:
            edits.stamps[path], edits.contents[path] = None, None
        mirror.accept(edits, [path for path in edits.stamps if path.startswith(private)])
        for worktree, index in change.indexes.items():
            if stamp := index_stamps.get(worktree):
                mirror.let_stand(f"{worktree}index", index.checked, stamp)
        for path in change.left_in_copy:
            real = None
            with suppress(OSError):
                real = stamp_of(os.lstat(f"{mirror.common}/{path}"))
            mirror.let_stand(path, edits.contents[path], real)
        if change.left_in_copy:
            whole = f"{mirror.common}/{parent(change.left_in_copy[0])}"
            message = "has steps that could run a program outside, so it lacks them there."
            self.alerts.append(Alert("dropped", whole, f"{printable(whole)} {message}"))
        for name, url in [pair for each in change.settings.values() for pair in each.new_remotes]:
            message = f"the command has added the remote {printable(name)}, {printable(url)}."
            message += " Your own pushes and pulls may now go there."
            self.alerts.append(Alert("remote", f"{mirror.common}/config", message))

    def _refuse(
        self,
        error: BaseException,
        edits: Edits | None,
        sides: Sides | None,
        change: Change | None,
        is_told: bool,
    ) -> str:
        """Set the work aside, put the host's state back in the copy, and return the message."""
        common, is_conflict = self.mirror.common, isinstance(error, ConflictError)
        kept, alerts = "", []
        with suppress(*TROUBLE):
            kept = keeping.keep_commits(sides, edits.listing.objects) if sides and edits else ""
            if change:
                alerts += keeping.keep_strays(change, self._workspace)
                alerts += [] if is_told else keeping.keep_settings(change, self._workspace)
        with suppress(*TROUBLE):
            self.mirror.discard_edits()
            self.mirror.follow()
            self._remove_objects(loose_names(edits.listing.objects) if edits else [])
        if is_told:
            message = f"this git command has not changed the repository, since {_why(error)}."
            message += (
                " Run it again." if is_conflict else " Run it outside the sandbox if need be."
            )
            message += " What it did to working files stays."
        else:
            message = f"a change to {printable(common)} was refused, since {_why(error)}."
        if kept or not (is_told or alerts):
            kind = SET_ASIDE if not is_told else "conflict" if is_conflict else "dropped"
            summary = f"a change to {printable(common)} was refused, since {_why(error)}."
            alerts.append(Alert(kind, common, summary + kept))
        self.alerts += alerts
        return message + kept

    def _follow(self) -> None:
        with suppress(
            *TROUBLE
        ):  # the command then sees an older state, and cannot overwrite a newer
            self.mirror.follow()

    def _follow_in_a_draft(self) -> None:
        """A draft follows the host until it has changes of its own, and then keeps its base."""
        with suppress(*TROUBLE):
            if self._is_frozen or not self.mirror.is_behind():
                return
            if (edits := self.mirror.edits()) and (edits.contents or edits.odd):
                self._is_frozen = True
                change = Change(sides := Sides(self.place, edits), edits)
                if not change.is_refresh or change.strays or change.left_in_copy or sides.private:
                    return
                self._is_frozen = False
            if edits:
                self.mirror.accept(edits)
            self.mirror.follow()

    def _remove_objects(self, names: list[str]) -> None:
        """Remove loose objects from the copy, which now borrows them."""
        if names and self.mirror.base.read(ALTERNATES):
            with suppress(OSError), Tree(self.mirror.copy, widens=True) as copy:
                for name in names:
                    copy_files.remove(copy, f"objects/{name[:2]}/{name[2:]}", self.mirror.folder)
                for folder in {name[:2] for name in names}:
                    copy_files.prune(copy, f"objects/{folder}")


def _why(error: BaseException) -> str:
    if isinstance(error, RefusedError):
        return error.why
    cause = error.cause.rstrip(".") if isinstance(error, SandboxError) else None
    return f"pysbx met an error ({cause or getattr(error, 'strerror', None) or error})"
