"""--checkpoint: remember a workspace before a run, and afterwards keep the way back to that."""

import os
from contextlib import ExitStack, suppress

from pysbx._errors import SandboxError
from pysbx._records import Alert
from pysbx._text import counted
from pysbx.history import git_state, records
from pysbx.history.records import Record
from pysbx.history.run_changes import reverse_the_run
from pysbx.history.snapshot import take_snapshot
from pysbx.store.fields import read_fields, remove_file, write_fields
from pysbx.store.layout import Run, Store, failure, try_lock, unlock
from pysbx.store.review import held, opened
from pysbx.store.tree import remove_tree

OF_A_RUN = "a run"


class Checkpoint:
    """The sandbox holds `locks` too, and stamps the second with the time of its end."""

    summary = ""  # what has changed, once it is finished

    def __init__(self, workspace: str) -> None:
        self._alerts: list[Alert] = []
        self._owner = os.getpid()
        try:
            with ExitStack() as owned:
                self._record = self._take(Store(), workspace, owned)
                self._owned: ExitStack | None = owned.pop_all()
        except OSError as error:
            raise failure("take a checkpoint", error, "or pass --no-checkpoint") from None

    def finish(self) -> None:
        """Work out the changes, once the sandbox's processes have ended. It may be called again."""
        owned, self._owned = self._owned, None
        if not owned or os.getpid() != self._owner:
            return
        draft = self._record.draft
        try:
            with owned:
                self.summary = complete(self._record, was_killed=False)
            records.prune(draft.store, draft.workspace)
        except (OSError, SandboxError) as error:
            why = error.cause if isinstance(error, SandboxError) else f"{error.strerror}."
            message = f"cannot finish the checkpoint: {why} `pysbx undo` will try again."
            self._alerts.append(Alert("checkpoint", draft.workspace, message))

    def new_alerts(self) -> list[Alert]:
        alerts, self._alerts = self._alerts, []
        return alerts

    def _take(self, store: Store, workspace: str, owned: ExitStack) -> Record:
        store.make_folders()
        complete_abandoned(store, workspace)
        with Run(store) as run:
            staged = records.stage(run, store, workspace, workspace)
            take_snapshot(workspace, store.path, git_state.find_repository(workspace), staged)
            write_fields(f"{staged}/pending", [])
            lease = os.open(f"{staged}/lease", os.O_RDONLY)
            owned.callback(unlock, lease)
            try_lock(lease)
            ended = os.open(f"{staged}/ended", os.O_WRONLY | os.O_CREAT, 0o600)
            owned.callback(os.close, ended)
            os.utime(ended, (0, 0))
            self.locks = [lease, ended]
            return records.publish(staged, store, workspace, OF_A_RUN)


def complete(record: Record, was_killed: bool) -> str:
    """Work out what a record's operation has changed, and say that in words.

    The caller holds its lease. The record of a run that has changed nothing is removed.
    """
    is_a_run = record.has("listing")
    ended = os.stat(f"{record.path}/ended").st_mtime_ns if was_killed and is_a_run else None
    repository = git_state.find_repository(record.draft.root) if record.has("git-before") else None
    if is_a_run:
        reverse_the_run(record, repository, ended)
    changes = git_state.NO_CHANGES
    if repository:
        changes = git_state.record_changes(repository, record.path, ended)
    remove_file(f"{record.path}/pending")
    git_state.forget_state(record.path)
    if not is_a_run:
        return ""
    for name in ("listing", "later", "skipped", "ended"):
        remove_file(f"{record.path}/{name}")
    remove_tree(f"{record.path}/saved")
    with opened(record.draft, has_lease=True) as review:
        paths = len(review.listed()) + len(read_fields(f"{record.path}/lost"))
    parts = [counted(paths, "path")] * bool(paths)
    parts += [counted(changes.ref_count, "ref")] * bool(changes.ref_count)
    parts += ["the index"] * bool(changes.entries or changes.begun)
    if not parts:
        record.remove()
    return " and ".join(filter(None, (", ".join(parts[:-1]), *parts[-1:])))


def complete_abandoned(store: Store, workspace: str) -> None:
    """Complete the records of operations that were killed."""
    for record in records.list_records(store, workspace):
        if record.has("pending"):
            # One that is in use is left alone. If another fails, using it says why.
            with suppress(SandboxError), held(record.draft, "complete", patience=0):
                if record.has("pending"):
                    complete(record, was_killed=True)
