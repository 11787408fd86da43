"""List the settings, logins and history of the programs that a profile describes."""

import glob
import os
from typing import TYPE_CHECKING, Protocol

from pysbx._errors import ProfileError
from pysbx.paths.resolve import Resolved, is_within, parent_of, resolve
from pysbx.policy import documents
from pysbx.policy.home import home_folder
from pysbx.policy.model import Copy, Edits, Profile, Shared
from pysbx.policy.program import format_of
from pysbx.policy.program_model import Database, History, Login, Program, SettingsFile

if TYPE_CHECKING:
    from pysbx.policy.model import Format


class Listing(Protocol):
    def follow(self, path: str) -> Resolved | None: ...
    def make_private(self, folder: str) -> None: ...
    def show(self, path: str, origin: str) -> str | None: ...
    def is_shown(self, path: str) -> bool: ...
    def is_denied(self, place: Resolved) -> bool: ...


def list_programs(profile: Profile, listing: Listing) -> tuple[list[Copy], list[Shared]]:
    copies: dict[str, Copy] = {}
    shared: list[Shared] = []
    for program in profile.programs:
        _require_a_private_folder(program, profile, listing)
        for file in program.settings:
            folder, name = os.path.split(file.path)
            names = sorted(glob.glob(name, root_dir=folder)) if "*" in name else [name]
            for path in (f"{folder}/{each}" for each in names):
                if copy := _copy_of(path, file, program, profile, listing):
                    copies.setdefault(copy.path, copy)
        parts: tuple[Login | History | Database, ...]
        parts = (*program.logins, *program.history, *program.databases)
        shared += filter(None, (_shared(part, listing) for part in parts))
    return list(copies.values()), shared


def _require_a_private_folder(program: Program, profile: Profile, listing: Listing) -> None:
    listing.make_private(program.folder)
    real = resolve(program.folder).path
    is_granted = any(resolve(rule.path).path == real for rule in profile.rules)
    if not (listing.follow(program.folder) or is_granted):
        is_in_workspace = is_within(real, profile.workspace)
        raise ProfileError(
            f"{program.name} needs a private {program.folder}, but "
            f"{'the workspace' if is_in_workspace else 'a rule'} covers that.",
            fix="start it in a project's folder" if is_in_workspace else "grant smaller folders",
        )


def _copy_of(
    path: str, file: SettingsFile, program: Program, profile: Profile, listing: Listing
) -> Copy | None:
    place, folder = listing.follow(path), listing.follow(parent_of(path))
    if not (place and folder) or listing.is_denied(place):
        return None
    if place.kind == "folder":
        listing.show(path, f"the settings of {program.name}")
    if place.kind != "file" and not (place.kind == "missing" and file.set):
        return None
    if listing.is_shown(folder.path) and not is_within(folder.path, home_folder()):
        target = place.path  # it is the system's, and is covered where it lies
    else:
        listing.make_private(parent_of(path))
        target = f"{folder.path}/{os.path.basename(path)}"
    kind = format_of(file, path)
    if kind not in documents.FORMATS:
        plain: Format = "text" if kind == "text" and profile.hide_secrets else "public"
        return Copy(target, place.path, plain)
    secrets = tuple(dict.fromkeys(each.partition("@")[0] for each in profile.network.secrets))
    edits = Edits(file._replace(format=kind), profile.workspace, profile.hide_secrets, secrets)
    return Copy(target, place.path, "public", edits=edits)


def _shared(part: Login | History | Database, listing: Listing) -> Shared | None:
    path = (
        part.path.rpartition("/*/")[0] if isinstance(part, History) and part.marker else part.path
    )
    place, folder = listing.follow(path), listing.follow(parent_of(path))
    if not (place and folder) or listing.is_denied(place):
        return None
    listing.make_private(parent_of(path))
    return Shared(f"{folder.path}/{os.path.basename(path)}", place.path, part)
