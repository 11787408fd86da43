"""The rules that keep a command from pysbx's own files, and from known ways out."""

import os
import sys
from contextlib import suppress
from stat import S_ISDIR

from pysbx import _native
from pysbx.paths.resolve import is_within, resolve
from pysbx.paths.state import store_folder
from pysbx.plan.files.policy import Entry
from pysbx.plan.files.rules import PolicyBuilder

OWN_PYTHON = "pysbx runs from this Python environment"


def journal_folder() -> str:
    """Return the folder where runs note their placeholders. No caller's setting affects it.

    Anybody can take a name in /dev/shm, so it is the first of a series that is free or ours.
    """
    folder = first = f"/dev/shm/pysbx-{os.getuid()}"
    taken = 0
    with suppress(OSError):
        while (status := os.lstat(folder)).st_uid != os.getuid() or not S_ISDIR(status.st_mode):
            taken += 1
            folder = f"{first}-{taken}"
    return folder


def protect_own_files(builder: PolicyBuilder) -> None:
    """Protect what the next launch runs or reads outside the walls. No grant lifts this."""
    fix = "name it by its real path (XDG_CONFIG_HOME, for the profile folder), or grant less"
    own = {_native.PACKAGE: "pysbx's own package"}
    own |= dict.fromkeys(builder.profile.control_files, "pysbx reads or writes it")
    if builder.policy.access(journals := journal_folder()) == "write":
        own[journals] = "pysbx's own journal"
    if builder.profile.limits.is_on_the_whole:
        own["/sys/fs/cgroup"] = "the sandbox's limits are kept there"
    folders = {
        builder.protect(path, origin, "own", fix, "folder").path for path, origin in own.items()
    }
    builder.drop_grants_within(folders, "pysbx's own files stay read-only", only_writes=True)


def protect_own_python(builder: PolicyBuilder) -> None:
    """Protect the Python that the next launch runs outside the walls, unless a rule names it."""
    workspace = builder.profile.workspace
    for prefix in dict.fromkeys((sys.prefix, sys.base_prefix)):
        real = resolve(prefix).path
        is_the_project = is_within(workspace, real)
        if real in builder.rules and not is_the_project:
            continue
        parts = ("bin", "lib", "lib64", "pyvenv.cfg") if is_the_project else ("",)
        for path in [f"{prefix}/{part}" for part in parts]:
            place = resolve(path)
            if place.kind in ("file", "folder") and place.path not in builder.rules:
                builder.protect(path, OWN_PYTHON, "metadata")


def hide_ways_out(builder: PolicyBuilder) -> None:
    """Deny the sockets behind which a program waits to run commands outside the sandbox."""
    for path, origin in (
        (f"/tmp/codex-daemon-{os.getuid()}", "Codex's control sockets are hidden"),
        ("/run/WSL", "WSL's way to Windows is hidden"),
        ("/mnt/wslg/distro", "WSL's second view of the files is hidden"),
    ):
        if os.path.isdir(path) and not os.path.islink(path):
            place = resolve(path)
            builder.restrict(place, Entry("deny", origin, "view"))


def hide_store(builder: PolicyBuilder) -> None:
    """Deny the drafts, the private layers and the sessions. No grant lifts this."""
    place = resolve(store_folder())
    builder.drop_grants_within({place.path}, "pysbx's store stays hidden", only_writes=False)
    builder.policy.pinned_links.update(link for link, _ in place.links)
    builder.restrict(place, Entry("deny", "pysbx's store is hidden", "view", placeholder="folder"))
