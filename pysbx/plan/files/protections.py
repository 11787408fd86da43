"""The rules that nobody has to write: .git and its kin stay read-only."""

import os

from pysbx.paths.placeholder_kinds import PlaceholderKind
from pysbx.plan.files.repositories.guard import Guard, has_content
from pysbx.plan.files.repositories.walk import protect_repositories
from pysbx.plan.files.rules import PolicyBuilder
from pysbx.policy.git_write import GitCopy

# Programs outside the sandbox take hooks, instructions or credential helpers from these.
PROTECTED_NAMES = (".git", ".agents", ".codex", ".aws")


def protect_metadata(builder: PolicyBuilder, repositories: list[str]) -> None:
    """Make .git and its kin read-only at the top of each writable folder, and all that git runs."""
    guard = Guard(builder)
    workspace, tmpdir = builder.profile.workspace, os.environ.get("TMPDIR", "")
    shared = {"/", "/tmp"}
    if tmpdir.startswith("/"):
        shared |= {os.path.realpath(tmpdir)} - {workspace}
    # Even a read-only workspace can take code from a writable place, such as /tmp.
    projects = [workspace]
    for root, (rule, place) in builder.rules.items():
        if rule.access != "write" or rule.private:
            continue
        # Placeholders would be litter in a shared folder, and noise inside the metadata itself.
        is_shared = root in shared or (rule.temporary and root != workspace)
        is_project = not (is_shared or _is_metadata(root))
        if place.kind not in ("folder", "unsearchable"):
            continue
        for name in PROTECTED_NAMES:
            path = os.path.join(root, name)
            if path not in guard.grants and (is_project or has_content(path)):
                _protect_name(guard, path, f"{name} is protected")
        if is_project and root != workspace:
            projects.append(root)
    if builder.profile.is_agent or builder.profile.serves_a_client:
        from pysbx.plan.files.run_by_others import protect_what_others_run

        protect_what_others_run(guard, repositories)
    # The workspace may be an agent's folder that the user wants worked on.
    if grants := guard.grants - {workspace} - shared:
        from pysbx.policy.agent_folders import obeyed_in_agent_folders

        for path in obeyed_in_agent_folders(grants):
            is_folder = "." not in os.path.basename(path)[1:]
            guard.protect(path, "an agent obeys it", "folder" if is_folder else "socket")
    if guard.grants or builder.profile.git_write:
        protect_repositories(guard, projects + repositories)


def _protect_name(guard: Guard, path: str, origin: str) -> None:
    if os.path.islink(path):
        guard.protect(path, origin)  # a link to the workspace must not make that read-only
    else:
        profile = guard.builder.profile
        # `git init` needs a folder, on which --git-write can mount its copy.
        is_mount_point = isinstance(profile.git, GitCopy) and path == profile.git.common
        kind: PlaceholderKind = "folder" if is_mount_point else "socket"
        guard.builder.protect(path, origin, "metadata", placeholder=kind)


def _is_metadata(path: str) -> bool:
    return "/.git/" in path or os.path.basename(path) in PROTECTED_NAMES
