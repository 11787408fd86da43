"""A named draft, to review, apply, fork or discard."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import chain
from typing import IO, overload

from pysbx._errors import BadValueError, ProfileError, SandboxError
from pysbx._text import printable
from pysbx.api.applying import Outcome, Request, apply_draft, ref_changes, require_complete
from pysbx.gitwrite.drafts import RefChange, fork_repository
from pysbx.paths.resolve import is_within, resolve
from pysbx.paths.typed import file_name_text, from_current_folder
from pysbx.store.changes import Kind
from pysbx.store.copying import copy_layer
from pysbx.store.draft_folder import DraftFolder
from pysbx.store.layout import Run, Store, failure
from pysbx.store.review import Review, held, opened
from pysbx.store.writer import Progress

_Path = str | os.PathLike[str]


@dataclass(frozen=True, order=True)
class Change:
    """One path that differs between a draft and the real workspace.

    `path` is relative to the workspace. `left_out` says why `apply` does not bring the change over,
    and is empty if it does. `conflict` says why it cannot be merged with a change of the host's.
    A change to a ref has a path such as `.git/refs/heads/main`.
    """

    path: str
    kind: Kind
    left_out: str = ""
    conflict: str = ""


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
        with self._reviewing() as review:
            return _changes_in(review)

    @overload
    def diff(self, file: None = None) -> str: ...
    @overload
    def diff(self, file: IO[bytes]) -> None: ...
    def diff(self, file: IO[bytes] | None = None) -> str | None:
        """Return a patch that `git apply` takes, or write it piece by piece to a binary file."""
        from pysbx.store.patch import patch

        with self._reviewing() as review:
            pieces = chain([as_comments(ref_changes(self._folder))], patch(review))
            if file is None:
                return b"".join(pieces).decode()
            for piece in pieces:
                file.write(piece)
        return None

    def apply(self, *paths: _Path | Iterable[_Path], force: bool = False) -> list[Change]:
        """Bring the changes over to the real workspace, and return those that were left out.

        With `paths`, only the changes at or below them are applied. The host's own changes are
        kept, by a three-way merge. On a conflict nothing is applied, and a SandboxError of the kind
        "changed" names the paths. With `force` the draft wins each conflict.
        """
        named = [
            path
            for each in paths
            for path in (each if isinstance(each, Iterable) and not _is_text(each) else [each])
        ]
        return left_out_of(self._apply(named if paths else ["."], force, None, log_warning))

    def _apply(
        self,
        paths: Iterable[object],
        force: bool,
        progress: Progress | None,
        warn: Callable[[str], None],
    ) -> Outcome:
        relative, what = [self._relative(path) for path in paths], f"the apply of {self.name}"
        return apply_draft(self._folder, Request(relative, force, progress, warn, what, what))

    @contextmanager
    def _reviewing(self) -> Iterator[Review]:
        """Open the draft for reading, even if a sandbox is using it."""
        with held(self._folder, "read", may_be_mounted=True) as has_lease:
            require_complete(self._folder, has_lease)
            with opened(self._folder, has_lease) as review:
                yield review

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
            require_complete(source)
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
                if os.path.exists(f"{source.path}/bases"):
                    shutil.copytree(f"{source.path}/bases", f"{staged}/bases")
                fork_repository(source, staged)
                if not target.publish(staged):
                    raise taken
        return fork

    def discard(self) -> list[Change]:
        """Remove the draft, and return the changes that are thrown away with it."""
        return self._discard(log_warning)[0]

    def _discard(self, warn: Callable[[str], None]) -> tuple[list[Change], list[RefChange]]:
        changes: list[Change] = []
        refs: list[RefChange] = []
        with held(self._folder, "discard"):
            try:
                refs = ref_changes(self._folder)
                with opened(self._folder, has_lease=True) as review:
                    changes = _changes_in(review)
            except (OSError, SandboxError) as error:
                why = error.cause if isinstance(error, SandboxError) else f"{error.strerror}."
                warn(f"cannot list all that the draft {self.name} held: {why}")
            with suppress(OSError):  # the workspace may be gone, or the disk full
                self._folder.tidy_workspace()
            self._folder.store.throw_away(self._folder.path)
            self._folder.store.reclaim()
        return changes, refs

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


def _changes_in(review: Review) -> list[Change]:
    files = [
        Change(e.path, e.kind, review.left_out.get(e.path, ""), review.conflicts.get(e.path, ""))
        for e in review.listed()
    ]
    return [*map(_of_ref, ref_changes(review.draft)), *files]


def _of_ref(ref: RefChange) -> Change:
    kind: Kind = "deleted" if ref.old and not ref.new else "modified" if ref.old else "added"
    return Change(f".git/{ref.name}", kind, ref.left_out)


def left_out_of(outcome: Outcome) -> list[Change]:
    files = [Change(each.path, each.kind, why) for each, why in outcome.left_out.items()]
    return sorted([*files, *(_of_ref(each) for each in outcome.refs if each.left_out)])


def describe_refs(refs: list[RefChange]) -> list[str]:
    """Return a line for each ref, with its commits on indented lines below it."""
    lines = []
    for each in refs:
        outcome = f"left out: {each.left_out}" if each.left_out else each.outcome
        lines += [f"{each.name}: {outcome}", *(f"  {commit}" for commit in each.commits)]
    return lines


def as_comments(refs: list[RefChange]) -> bytes:
    """Return the changes to refs as the start of a patch, where `git apply` passes over them."""
    return "".join(f"# {printable(line)}\n" for line in describe_refs(refs)).encode()


def log_warning(message: str) -> None:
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
