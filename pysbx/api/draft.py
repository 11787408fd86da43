"""A named draft, to review, apply, fork or discard."""

import os
import shutil
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import IO, overload

from pysbx._errors import BadValueError, ProfileError
from pysbx._text import printable
from pysbx.gitwrite.lease import apply_to_repository, fork_repository
from pysbx.paths.resolve import is_within, resolve
from pysbx.paths.typed import file_name_text, from_current_folder
from pysbx.store.apply import apply
from pysbx.store.changes import Kind
from pysbx.store.copying import copy_layer
from pysbx.store.draft_folder import DraftFolder
from pysbx.store.layout import Run, Store, failure, lock_file, unlock
from pysbx.store.review import held, opened, reviewing
from pysbx.store.tree import parent
from pysbx.store.writer import Progress

_Path = str | os.PathLike[str]


@dataclass(frozen=True, order=True)
class Change:
    """One path that differs between a draft and the real workspace.

    `path` is relative to the workspace. `left_out` says why `apply` does not bring the change over,
    and is empty if it does.
    """

    path: str
    kind: Kind
    left_out: str = ""


class Draft:
    """The changes that sandboxes with `draft=name` have made in a workspace.

    The first such sandbox makes the draft. Until then, each method raises SandboxError.
    """

    def __init__(self, name: str, *, workspace: _Path | None = None) -> None:
        if not isinstance(name, str):
            raise ProfileError(f"the name of a draft must be a str, not {type(name).__name__}.")
        self._folder = DraftFolder(open_store(), find_workspace(workspace), name)

    @property
    def name(self) -> str:
        return self._folder.name

    @property
    def workspace(self) -> str:
        return self._folder.workspace

    def __repr__(self) -> str:
        return f"<pysbx.Draft {self.name!r} of {self.workspace!r}>"

    def changes(self) -> list[Change]:
        """Return the changes, by path. An added or deleted folder is listed only if it is empty."""
        with reviewing(self._folder) as review:
            return [
                Change(e.path, e.kind, review.left_out.get(e.path, "")) for e in review.listed()
            ]

    @overload
    def diff(self, file: None = None) -> str: ...
    @overload
    def diff(self, file: IO[bytes]) -> None: ...
    def diff(self, file: IO[bytes] | None = None) -> str | None:
        """Return a patch that `git apply` takes, or write it piece by piece to a binary file."""
        from pysbx.store.patch import patch

        with reviewing(self._folder) as review:
            if file is None:
                return b"".join(patch(review)).decode()
            for piece in patch(review):
                file.write(piece)
        return None

    def apply(self, *paths: _Path | Iterable[_Path]) -> list[Change]:
        """Bring the changes over to the real workspace, and return those that were left out.

        With `paths`, only the changes at or below them are applied. If the host has changed one of
        the same paths, nothing is applied, and a SandboxError of the kind "changed" names them.
        """
        named = [
            path
            for each in paths
            for path in (each if isinstance(each, Iterable) and not _is_text(each) else [each])
        ]
        return self._apply(named if paths else ["."], None, _log_warning)

    def _apply(
        self, paths: Iterable[object], progress: Progress | None, warn: Callable[[str], None]
    ) -> list[Change]:
        relative = [self._relative(path) for path in paths]
        draft = self._folder
        with ExitStack() as stack:
            stack.enter_context(held(draft, "apply"))
            # Two drafts of one workspace must not both find it unchanged.
            if (turn := lock_file(f"{draft.store.shelf(draft.workspace)}/turn")) is not None:
                stack.callback(unlock, turn)
            draft.store.prepare()
            draft.store.reclaim()
            with opened(draft, has_lease=True) as review:
                left_out = apply(review, relative, progress, warn)
            if "" in relative:
                apply_to_repository(draft, warn)
            draft.settle()
        folders = {parent(each.path) for each in left_out if each.path in review.left_out}
        return sorted(
            Change(each.path, each.kind, reason)
            for each, reason in left_out.items()
            if each.kind == "modified" or each.path not in folders
        )

    def fork(self, name: str) -> "Draft":
        """Make an independent draft that starts with this one's changes, and return it."""
        fork = Draft(name, workspace=self.workspace)
        source, target = self._folder, fork._folder
        taken = ProfileError(
            f"the workspace already has a draft named {name}.",
            fix="discard it, or use another name",
        )
        with held(source, "fork"):
            if os.path.exists(target.path):
                raise taken
            source.settle()
            target.store.prepare()
            with Run(target.store) as run:
                staged = target.stage(run)
                for part in ("files", "image"):
                    if os.path.exists(f"{source.path}/{part}"):
                        with source.upper_tree(part) as layer:
                            copy_layer(layer, f"{staged}/{part}")
                rules = [f"rules/{each}" for each in os.listdir(f"{source.path}/rules")]
                for part in ("baseline", "root", "rootfs", *rules):
                    if os.path.exists(f"{source.path}/{part}"):
                        shutil.copyfile(f"{source.path}/{part}", f"{staged}/{part}")
                fork_repository(source, staged)
                if not target.publish(staged):
                    raise taken
        return fork

    def discard(self) -> None:
        """Remove the draft with all its changes."""
        with held(self._folder, "discard"):
            with suppress(OSError):  # the workspace may be gone, or the disk full
                self._folder.tidy_workspace()
            self._folder.store.throw_away(self._folder.path)
            self._folder.store.reclaim()

    def _relative(self, path: object) -> str:
        """Return a path from the top of the workspace. No link inside the workspace is followed."""
        text = _path_text(path, "the path to apply")
        root = self._folder.root
        whole = os.path.normpath(os.path.join(root, text))
        if not is_within(whole, root):
            whole = os.path.join(os.path.realpath(os.path.dirname(whole)), os.path.basename(whole))
        if not is_within(whole, root):
            raise ProfileError(
                f"{printable(text)} is outside the workspace {root}.",
                fix="give paths from the top of the workspace, as the diff shows them",
            )
        return whole[len(root) :].lstrip("/")


def _log_warning(message: str) -> None:
    import logging

    logging.getLogger("pysbx").warning("%s", message)


def _is_text(value: object) -> bool:
    return isinstance(value, str | bytes)


def _path_text(path: object, role: str) -> str:
    if not isinstance(path, str | bytes | os.PathLike) or not os.fspath(path):
        raise ProfileError(f"{role}, {path!r}, is not a path.")
    try:
        return file_name_text(os.fsdecode(path))
    except BadValueError as error:
        raise error.from_origin(role) from None


def find_workspace(named: _Path | None) -> str:
    """Return a workspace's real path. It may be gone, since its drafts can still be discarded."""
    text = "." if named is None else _path_text(named, "the workspace")
    return resolve(from_current_folder(text, "--workspace")).path


def open_store() -> Store:
    try:
        return Store()
    except OSError as error:
        raise failure("read the store", error) from None
