"""Deny what the patterns match in private layers: the files that earlier commands have added."""

import os
from collections.abc import Callable

from pysbx.paths.resolve import is_within, resolve
from pysbx.plan.files.policy import Entry, OpenPolicy, rebase
from pysbx.profile.model import Profile


def deny_matches_in_layers(
    profile: Profile, policy: OpenPolicy, layer_of: Callable[[str], str | None]
) -> None:
    """Enter each match wherever its layer is shown. It may be a deletion, or lie under one."""
    if not profile.globs:
        return
    from pysbx.plan.files.scan import find_matches_below

    image = profile.view.rootfs
    for real, stack in profile.view.stacks:
        # The patterns speak of an image's files as they are seen inside.
        top, extra = ("/", [real]) if real == image else (real, [])
        globs = [glob._replace(base=resolve(glob.base).path) for glob in profile.globs]
        shown = [(path, at) for path, at in policy.layered.items() if at.real == real]
        for folder in filter(os.path.isdir, [stack.upper, *stack.lowers, *extra]):
            for path, kind, glob in find_matches_below(globs, profile.glob_depth, top, folder):
                if real != image and layer_of(path) != real:
                    continue
                entry = Entry("deny", f"{glob.origin} {glob.pattern}", "glob", kind != "file")
                for place, at in shown:
                    if is_within(path, source := top + at.below):
                        _deny(policy, rebase(path, source, place), place, entry)


def _deny(policy: OpenPolicy, path: str, place: str, entry: Entry) -> None:
    is_shown = policy.boundary_of(path) == place and path != place
    if is_shown and policy.access(path) != "deny":
        policy.entries[path] = entry
        policy.may_vanish.add(path)
