"""Transfer a command's changes to the real git folder. What no step here accepts is dropped.

Each step can be done again, so a transfer that is killed, or that meets a lock, is finished later.
Objects come before all that names them.
"""

import errno
import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from pysbx._records import Alert
from pysbx._text import printable
from pysbx.gitwrite import forms, index, progress, refs, settings
from pysbx.gitwrite.large_files import transfer_large_files
from pysbx.gitwrite.object_import import Hazards, ObjectImport
from pysbx.gitwrite.objects import Objects, RefusedError
from pysbx.gitwrite.real import RealFolder, RealObjects
from pysbx.gitwrite.refs import RealRefs, Refs
from pysbx.plan.files.repositories.writing import unsupported_format
from pysbx.store.tree import Tree

_MAX_ALERTS = 20
_BECAUSE_OF_THE_NAME = (errno.ENAMETOOLONG, errno.ENOTDIR, errno.EISDIR)  # no use in trying again
_MAX_CONFIG = 2**22
# Caches and leftovers of git's own, which nobody misses.
_UNMISSED = (
    r".*\.lock|hooks/[^/]*\.sample|gc\.(?:log|pid)|info/refs|branches|description|rr-cache"
    r"|MERGE_RR|modules|lfs|packed-refs\.new|index\.stash\.[0-9]+|next-index-.*|[A-Z_]+_EDITMSG"
    r"|EDIT_DESCRIPTION|BISECT_RUN|logs/.*|refs/prefetch/.*"
)
_CHECK_REMOTE = "Your own pushes and pulls may now go there."
_NOT_LISTED = "only objects, refs, logs, the index and harmless settings come back"


class Changes(NamedTuple):
    """What a command has done to its copy. Paths count from the common git folder."""

    base: Mapping[str, bytes]  # the files as they were given, or last transferred, but for the logs
    new: Mapping[str, bytes | None]  # the files that differ. None stands for a removal
    odd: list[str]  # what is no regular file, or is too large
    index_time: int  # git trusts the times in an index only if they are earlier than this
    is_stash_log_current: bool  # the host has not changed it since it was given


class Transfer:
    """`own` leads to the worktree's own files. For `guarded`, see Hazards."""

    def __init__(self, common: str, own: str, guarded: list[str], changes: Changes) -> None:
        self.alerts: list[Alert] = []
        self.objects_left = 0  # that nothing names, and that cannot come back
        self.cleaned: dict[str, bytes] = {}  # the real content of files that came back in part
        self._real, self._own, self._guarded = RealFolder(common), own, guarded
        self._changes = changes
        self._left = dict(changes.new)  # what no step has seen to yet
        self._indexes: dict[bytes | None, index.Index] = {}
        self._real_index: index.Index | None = None  # as it was before this transfer

    def run(self, copy: Tree, objects_left_before: int) -> None:
        has_repository = self._real.read("HEAD") is not None
        with self._or_drop(""):
            has_repository = has_repository or self._create()
        if not has_repository:
            return
        self._hash_size = size = settings.hash_size_of(self._real.read("config") or b"")
        with ExitStack() as owner:
            owner.callback((theirs := Objects(copy, "objects", size)).close)
            real, cut = RealObjects(self._real, size, owner), self._cut(self._after("shallow"))
            self._importer = ObjectImport(
                theirs, real, size, Hazards(self._guarded, self._staged), cut
            )
            self._importer.on_cut = lambda name: self._change_shallow(name, is_cut=True)
            self._refs = RealRefs(self._real, self._own, self._importer)
            self._transfer_shallow()
            self._transfer_refs()
            self._transfer_progress()
            self._transfer_settings()
            self._transfer_index()
            self.objects_left = self._importer.take_loose() + transfer_large_files(copy, self._real)
        if self.objects_left > objects_left_before and not self.alerts:
            self.drop("objects", "some are damaged, or are not safe to check out", in_part=True)
        for path in sorted([*self._left, *self._changes.odd]):
            if not re.fullmatch(_UNMISSED, path.removeprefix(self._own)):
                self.drop(path, _NOT_LISTED)

    def drop(self, path: str, why: str, in_part: bool = False) -> None:
        whole = f"{self._real.path}/{path[:300]}".rstrip("/")
        what = "a change to" if in_part else "the change to"
        self._alert("dropped", whole, f"{what} {printable(whole)} was dropped: {why}.")

    def _alert(self, kind: str, path: str, message: str) -> None:
        alert = Alert(kind, path, message)
        if len(self.alerts) == _MAX_ALERTS and kind == "dropped":
            alert = Alert(kind, self._real.path, "more changes to the git folder were dropped.")
        if (len(self.alerts) <= _MAX_ALERTS or kind != "dropped") and alert not in self.alerts:
            self.alerts.append(alert)

    @contextmanager
    def _or_drop(self, path: str) -> Iterator[None]:
        try:
            yield
        except RefusedError as refusal:
            self.drop(path, refusal.why)
        except OSError as error:
            if error.errno not in _BECAUSE_OF_THE_NAME:
                raise
            self.drop(path, "its name is too long, or another file is in the way")

    def _after(self, path: str) -> bytes | None:
        return self._changes.new.get(path, self._changes.base.get(path))

    def _create(self) -> bool:
        """Make the repository, if the command has run `git init`. Say whether there is one now."""
        config, head = self._after("config") or b"", self._after("HEAD") or b""
        if "HEAD" in self._changes.base:
            self.drop("", "the real repository has gone")
        elif not head:
            self.drop("", "it is no repository")
        elif what := unsupported_format(config[:_MAX_CONFIG]):
            self.drop("", f"--git-write cannot read {what}")
        else:
            branch = refs.target_of(head.rstrip()) or ""
            is_fit = branch.startswith("refs/heads/") and forms.is_ref_name(branch)
            first = {
                "config": settings.first_config(settings.hash_size_of(config[:_MAX_CONFIG])),
                "HEAD": os.fsencode(f"ref: {branch if is_fit else 'refs/heads/main'}\n"),
            }
            self._real.create(first["config"], first["HEAD"])
            self._changes = self._changes._replace(base=first)
            return True
        return False

    def _transfer_refs(self) -> None:
        before, after = Refs(self._changes.base.get, self._own), Refs(self._after, self._own)
        names: set[str] = set()
        for path in list(self._left):
            name = path.removeprefix(self._own)
            if path == "packed-refs":
                names.update(name for name, _ in before.packed().items() ^ after.packed().items())
            elif (name == "HEAD" or name.startswith("refs/")) and before.path_of(name) == path:
                names.add(name)
            else:
                continue
            del self._left[path]
        moves = {name: (before.value(name), after.value(name)) for name in names}
        real_head = self._refs.value("HEAD")
        checked_out = {"HEAD", refs.target_of(real_head)}
        old_commit = self._refs.object_of(real_head)
        lacks_a_branch = not all(
            self._refs.is_fit(name, new)
            for name, (old, new) in moves.items()
            if new and not old and name.startswith("refs/heads/")
        )
        # Removals make room for new names, and each HEAD must find its branch there.
        last = {name for name in moves if name.rpartition("/")[2] == "HEAD"}
        for name in sorted(moves, key=lambda name: (name in last, bool(moves[name][1]), name)):
            old, new = moves[name]
            if old == new or re.fullmatch(_UNMISSED, name):
                continue
            with self._or_drop(before.path_of(name)):
                if not refs.is_allowed(name) or (name == "HEAD" and new is None):
                    raise RefusedError("no such ref comes back")
                if new is None and lacks_a_branch and name.startswith("refs/heads/"):
                    raise RefusedError("it may have been renamed to a branch that was dropped")
                if new is not None:
                    self._refs.check(name, new)
                    commit = self._refs.object_of(new)
                    if name == "HEAD" and not commit and after.object_of(new):
                        raise RefusedError("its branch did not come back")
                    if commit and name in checked_out:
                        self._importer.check_switch(old_commit, commit)
                if not self._refs.move(name, old, new):
                    self._note_conflict(name, new)
        for path, log in self._changes.new.items():
            name = path.removeprefix(self._own).removeprefix("logs/")
            if log and refs.is_allowed(name) and path == after.log_of(name):
                with self._or_drop(path):
                    self._transfer_log(name, log, after)

    def _note_conflict(self, name: str, new: bytes | None) -> None:
        is_contained = name != "HEAD" and self._refs.leads_on(new, self._refs.value(name))
        if is_contained:
            return
        message = f"{printable(name)} was also changed outside the sandbox, and keeps that value."
        if new and not refs.target_of(new):
            message += f" The command's version is kept as {self._refs.keep(new)}."
        self._alert("conflict", f"{self._real.path}/{self._refs.path_of(name)}", message)

    def _transfer_log(self, name: str, log: bytes, after: Refs) -> None:
        """Add to a real log. Only the stash's can lose lines, as it is the list of stashes."""
        path, value = after.log_of(name), self._refs.value(name)
        is_in_step = name == "HEAD" or (value is not None and value == after.value(name))
        if is_in_step and name == "refs/stash" and self._changes.is_stash_log_current:
            lines = self._refs.sound_lines(log.split(b"\n"))
            with self._real.locked(name), self._real.locked(path) as lock:
                if self._refs.value(name) == value:
                    lock.commit(b"".join(lines))
        elif is_in_step and (lines := self._refs.new_log_lines(name, log)):
            self._real.append(path, b"".join(lines))
        elif name == "refs/stash" and not is_in_step:
            for line in self._refs.new_log_lines(name, log):
                if any(forms.from_hex(stash := line.split()[1])):
                    self._refs.keep(stash)

    def _transfer_progress(self) -> None:
        for path, new in list(self._left.items()):
            name = path.removeprefix(self._own)
            place = name if name.startswith("info/") else self._own + name
            if not progress.is_listed(name) or path != place:
                continue
            del self._left[path]
            with self._or_drop(path):
                content = None if new is None else progress.checked(name, new, self._importer)
                if content is not None and content != new:
                    self.cleaned[path] = content
                    self.drop(path, "no step that runs a program comes back", in_part=True)
                # As with two gits in one folder, the last to write such a file wins.
                if content != (now := self._real.read(path)):
                    if name.lower().endswith("autostash") and now != self._changes.base.get(path):
                        self._keep_autostash(path, now)
                    with self._real.locked(path) as lock:
                        lock.commit(content)

    def _keep_autostash(self, path: str, value: bytes | None) -> None:
        """Nothing else names the host's uncommitted work."""
        if commit := self._refs.object_of(value and value.rstrip()):
            kept = self._refs.keep(commit.hex().encode())
            message = f"an autostash from outside the sandbox was replaced, and is kept as {kept}."
            self._alert("conflict", f"{self._real.path}/{path}", message)

    def _transfer_settings(self) -> None:
        if (new := self._left.pop("config", None)) is None:
            return
        with self._or_drop("config"):
            if len(new) > _MAX_CONFIG:
                raise RefusedError("it has more than 4 MiB")
            with self._real.locked("config") as lock:
                base, now = self._changes.base.get("config", b""), self._real.read("config") or b""
                merged, dropped, remotes = settings.merge_settings(base, new, now)
                if len(merged) > max(len(now), _MAX_CONFIG // 4):  # or no launch could read it
                    raise RefusedError("it would have more than 1 MiB")
                if len(remotes) > _MAX_ALERTS:
                    raise RefusedError("it adds too many remotes")
                if merged != now:
                    lock.commit(merged)
            for name, url in remotes:
                message = f"the command has added the remote {printable(name)}, {printable(url)}."
                self._alert("remote", f"{self._real.path}/config", f"{message} {_CHECK_REMOTE}")
            for key, name in dropped:
                shown = printable((key.replace(".", f".{name}.", 1) if name else key)[:100])
                self.drop("config", f"{shown} is not known to be harmless", in_part=True)

    def _transfer_index(self) -> None:
        path = f"{self._own}index"
        if (new := self._left.pop(path, None)) is None:
            return
        with self._or_drop(path):
            base = self._index(self._changes.base.get(path))
            changes, refusals = index.checked_changes(base, self._index(new), self._importer)
            for why in refusals:
                self.drop(path, why, in_part=True)
            if not changes:
                return
            with self._real.locked(path) as lock:
                real = self._index(self._real.read(path))
                content, conflicts = index.merge_index(base, real, changes, self._hash_size)
                times = [self._changes.index_time, time.time_ns()]
                if real is not base and real.entries:
                    times.append(os.stat(f"{self._real.path}/{path}").st_mtime_ns)
                lock.commit(content, max(min(times), 10**9))
            if conflicts:
                shown = printable(os.fsdecode(conflicts[0][:200]))
                message = f"{shown} was also staged outside the sandbox, and that version stays."
                self._alert("conflict", f"{self._real.path}/{path}", message)

    def _index(self, content: bytes | None) -> index.Index:
        if content not in self._indexes:
            self._indexes[content] = index.parse_index(content, self._hash_size)
        return self._indexes[content]

    def _staged(self, path: bytes) -> tuple[int, bytes] | None:
        if self._real_index is None:
            self._real_index = self._index(self._real.read(f"{self._own}index"))
        stages = self._real_index.entries.get(path)
        return index.mode_and_object(stages[0], self._hash_size) if stages else None

    def _cut(self, shallow: bytes | None) -> set[bytes]:
        return set(
            map(forms.from_hex, re.findall(forms.hex_pattern(self._hash_size), shallow or b""))
        )

    def _transfer_shallow(self) -> None:
        """A history may grow deeper. Only new commits are ever marked as its end."""
        if "shallow" in self._left:
            deepened = self._cut(self._changes.base.get("shallow"))
            for name in deepened - self._cut(self._left.pop("shallow")):
                with self._or_drop("shallow"):
                    for each in self._importer.commit(name).parents:
                        self._importer.take(each, "commit")
                    self._change_shallow(name, is_cut=False)

    def _change_shallow(self, name: bytes, is_cut: bool) -> None:
        with self._real.locked("shallow") as lock:
            now = self._cut(self._real.read("shallow"))
            lines = [f"{each.hex()}\n" for each in sorted(now | {name} if is_cut else now - {name})]
            lock.commit("".join(lines).encode() or None)
