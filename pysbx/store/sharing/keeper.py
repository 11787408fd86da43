"""When each shared thing is exchanged: a login all the time, and history around each command."""

import fcntl
import os
import threading
from collections.abc import Sequence
from contextlib import suppress

from pysbx._records import SET_ASIDE, Alert
from pysbx._text import printable
from pysbx.policy.program_model import Database, History, Login
from pysbx.store.fields import remove_file, write_fields
from pysbx.store.layout import hold_folder, try_lock, unlock
from pysbx.store.sharing.databases import share_rows
from pysbx.store.sharing.logins import share_login, withdraw_login
from pysbx.store.sharing.sides import Sides
from pysbx.store.sharing.transcripts import share_history

# A refresh voids the old token, so the other side must learn of it soon.
_POLL_SECONDS = 0.25

UNSENT = "unsent"  # a file that is there while the home may hold the only copy of something

Part = Login | History | Database


class Keeper:
    """`folder` holds the locks and the state that parallel runs with one private home share."""

    def __init__(self, folder: str, parts: Sequence[tuple[Part, Sides]]) -> None:
        self._folder = folder
        self._parts = parts
        self._alerts: list[Alert] = []
        self._ending = threading.Event()
        self._thread = threading.Thread(target=self._poll, name="pysbx-logins", daemon=True)
        self._in_use = hold_folder(f"{folder}/users")

    def start(self) -> None:
        self._exchange(self._parts, may_be_idle=True)
        try:
            self._thread.start()
        except RuntimeError as error:
            raise OSError(str(error)) from None

    def new_alerts(self) -> list[Alert]:
        if not self._ending.is_set():
            self._exchange(self._parts)
        count = len(self._alerts)
        alerts, self._alerts[:count] = self._alerts[:count], []
        return list(dict.fromkeys(alerts))

    def close(self) -> None:
        """Call this once the sandbox's processes have ended."""
        self._ending.set()
        try:
            if self._thread.is_alive():
                self._thread.join()
            is_all_sent = self._exchange(self._parts)
            if try_lock(self._in_use):
                if is_all_sent:
                    remove_file(f"{self._folder}/{UNSENT}")
                for sides in (sides for part, sides in self._parts if isinstance(part, Login)):
                    withdraw_login(sides)
        finally:
            unlock(self._in_use)

    def _poll(self) -> None:
        logins = [each for each in self._parts if isinstance(each[0], Login)]
        while logins and not self._ending.wait(_POLL_SECONDS):
            with suppress(OSError):
                self._exchange(logins, is_polling=True)

    def _exchange(
        self,
        parts: Sequence[tuple[Part, Sides]],
        may_be_idle: bool = False,
        is_polling: bool = False,
    ) -> bool:
        """Say whether every part could be exchanged."""
        is_done = True
        guard = hold_folder(f"{self._folder}/turn", fcntl.LOCK_EX)
        try:
            is_idle = may_be_idle and try_lock(self._in_use)
            fcntl.flock(self._in_use, fcntl.LOCK_SH)
            if may_be_idle:
                write_fields(f"{self._folder}/{UNSENT}", [])
            for part, sides in parts:
                try:
                    if isinstance(part, Login):
                        self._alerts += share_login(part, sides, is_running=not is_idle)
                    elif isinstance(part, History):
                        self._alerts += share_history(part, sides)
                    else:
                        share_rows(part, sides, is_idle)
                except OSError as error:
                    is_done = False
                    self._alerts += [] if is_polling else [_failure(sides, error)]
        finally:
            unlock(guard)
        return is_done


def _failure(sides: Sides, error: OSError) -> Alert:
    why = printable(error.strerror or str(error))
    cause = f"{printable(sides.real)} cannot be kept up to date: {why}"
    kept = printable(os.path.join(sides.home, sides.inside))
    return Alert(SET_ASIDE, sides.real, f"{cause}. The next run tries again, from {kept}.")
