"""The one walk of the workspace that finds both its .env files and its nested repositories."""

from typing import NamedTuple

from pysbx.paths.resolve import is_within
from pysbx.plan.files.scan import Match, find_matches
from pysbx.policy.model import Glob, Profile

_ENV_FILES = "**/{.env,.env[._-]*,*.env,.dev.vars,.flaskenv}"
# A scan does not enter what it matches. These hold most of a workspace's files, none the user's.
_NOT_ENTERED = "**/{node_modules,site-packages,.git,.cache}"
_DEEPEST_REPOSITORY = 2  # levels below the workspace


class Findings(NamedTuple):
    env_files: list[Match]  # and the folders that cannot be searched
    repositories: list[str]  # the folders near the top that have a .git


def scan_workspace(profile: Profile) -> Findings:
    workspace = profile.workspace
    patterns = [_ENV_FILES] * profile.hide_secrets + [_NOT_ENTERED]
    depth = profile.glob_depth if profile.hide_secrets else _DEEPEST_REPOSITORY + 1
    matches: list[Match] = []
    folders = [profile.project if profile.hide_secrets else workspace]
    while folders:  # a folder such as .env.d is a match too, and may hold more
        globs = [Glob(folder, each, "--hide-secrets") for folder in folders for each in patterns]
        matches += (found := find_matches(globs, depth, ["/proc", "/dev"]))
        folders = [at for at, kind, by in found if kind == "folder" and by.pattern == _ENV_FILES]
    levels = range(top := workspace.rstrip("/").count("/") + 2, top + _DEEPEST_REPOSITORY)
    dot_gits = [
        path for path, _, _ in matches if path[-5:] == "/.git" and is_within(path, workspace)
    ]
    return Findings(
        [match for match in matches if match.glob.pattern == _ENV_FILES],
        [path[:-5] for path in dot_gits if path.count("/") in levels],
    )
