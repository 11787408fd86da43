"""Turn what the deny patterns match into entries of the policy."""

import os

from pysbx._errors import ProfileError
from pysbx._text import as_option
from pysbx.paths.resolve import Resolved, is_placeholder_at, is_within, resolve
from pysbx.plan.files.policy import Entry
from pysbx.plan.files.rules import PolicyBuilder, link_error
from pysbx.plan.files.scan import changed_during_scan, find_matches
from pysbx.profile.model import Glob

_MOST_TO_LOOK_AT = 256


def deny_matches(builder: PolicyBuilder) -> None:
    policy, workspace = builder.policy, builder.profile.workspace
    globs = [real for glob in builder.profile.globs if (real := _with_real_base(builder, glob))]
    shows_host_dev = any(path.startswith("/dev/") for path in policy.entries)
    skip = ["/proc"] if shows_host_dev else ["/proc", "/dev"]
    origins = {glob: f"{glob.origin} {glob.pattern}" for glob in globs}
    file_entries = {glob: Entry("deny", origins[glob], "glob", is_folder=False) for glob in globs}
    folders = set()
    named = set(policy.entries)
    matches = find_matches(globs, builder.profile.glob_depth, skip)
    is_few = len(matches) <= _MOST_TO_LOOK_AT
    for path, kind, glob in matches:
        if kind == "file" and is_few and is_placeholder_at(path):
            continue  # it is another run's, and its going would look like a lapse
        if kind == "file" and not builder.closed_folder_above(path):
            policy.entries[path] = file_entries[glob]
            continue
        place = _what_it_leads_to(path)
        if place is None and kind != "link" and not is_placeholder_at(path):
            raise changed_during_scan(path)
        if place is None or policy.access(place.path) == "private":
            continue
        if place.path == "/" or (kind == "link" and is_within(workspace, place.path)):
            raise ProfileError(
                f"cannot deny {path} ({origins[glob]}): it leads to {place.path}, which holds "
                "the workspace.",
                fix="remove that symlink, or narrow the pattern",
            )
        why = {"link": f", through {path}", "unreadable": ", which cannot be scanned here"}
        builder.restrict(place, Entry("deny", origins[glob] + why.get(kind, ""), "glob"))
        folders.add(place.path)
        # Without the link, the next scan would not find its target.
        policy.pinned_links.update(link for link, _ in place.links)
    policy.may_vanish = policy.entries.keys() - named
    builder.drop_grants_within(folders, "a deny pattern covers it", only_writes=False)


def _what_it_leads_to(path: str) -> Resolved | None:
    try:
        place = resolve(path)
    except ProfileError:  # a loop of links, or too long a name
        return None
    return None if place.kind in ("missing", "under a file") else place


def _with_real_base(builder: PolicyBuilder, glob: Glob) -> Glob | None:
    place = resolve(glob.base)
    spelt = os.path.join(glob.base, glob.pattern)
    if link := builder.replaceable_link(place):
        option = as_option("--deny", os.path.join(place.path, glob.pattern))
        raise link_error(
            f"deny {spelt} ({glob.origin})", link, f"deny its target instead: {option}"
        )
    if place.path == "/dev" or is_within(place.path, "/proc"):
        raise ProfileError(
            f"cannot deny {spelt} ({glob.origin}): the sandbox has its own /dev and /proc.",
            fix="deny single paths there, or drop the rule",
        )
    if place.kind == "unsearchable":
        builder.restrict(place, Entry("deny", glob.origin, "glob"))
    elif place.kind != "folder":
        builder.skip(spelt, glob.origin, "its folder does not exist")
    return glob._replace(base=place.path) if place.kind == "folder" else None
