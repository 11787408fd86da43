"""Enter what the patterns match in private layers: the files that earlier commands have added."""

import os
from collections.abc import Callable
from itertools import product

from pysbx.paths.resolve import is_within, resolve
from pysbx.plan.files.policy import Entry, OpenPolicy, rebase
from pysbx.policy.model import Profile


def deny_matches_in_layers(
    profile: Profile, policy: OpenPolicy, layer_of: Callable[[str], str | None]
) -> None:
    """Enter each match wherever its layer is shown. It may be a deletion, or lie under one."""
    if not profile.globs:
        return
    from pysbx.plan.files.matches import EFFECTS, entry_for, exception_test
    from pysbx.plan.files.scan import find_matches_below

    globs = [glob._replace(base=resolve(glob.base).path) for glob in profile.globs]
    by_effect = [[glob for glob in globs if glob.effect == effect] for effect in EFFECTS]
    is_excepted = exception_test(globs)
    image = profile.view.rootfs
    for real, stack in profile.view.stacks:
        # The patterns speak of an image's files as they are seen inside.
        top, extra = ("/", [real]) if real == image else (real, [])
        shown = [(path, at) for path, at in policy.layered.items() if at.real == real]
        folders = list(filter(os.path.isdir, [stack.upper, *stack.lowers, *extra]))
        for kin, folder in product(by_effect, folders):
            for path, kind, glob in find_matches_below(kin, profile.glob_depth, top, folder):
                if real != image and layer_of(path) != real:
                    continue
                if glob.effect != "read" and is_excepted(path):
                    continue
                entry = entry_for(glob)._replace(is_folder=kind != "file")
                for place, at in shown:
                    if is_within(path, source := top + at.below):
                        _restrict(policy, rebase(path, source, place), place, entry)


def _restrict(policy: OpenPolicy, path: str, place: str, entry: Entry) -> None:
    is_shown = policy.boundary_of(path) == place and path != place
    if is_shown and policy.access(path) not in ("deny", entry.access):
        policy.entries[path] = entry
        policy.may_vanish.add(path)
