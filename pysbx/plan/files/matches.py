"""Turn what the patterns match into entries of the policy."""

import os
from collections.abc import Callable, Iterable

from pysbx._errors import ProfileError
from pysbx._text import as_option
from pysbx.paths.resolve import Resolved, is_placeholder_at, is_within, resolve
from pysbx.plan.files.policy import Entry
from pysbx.plan.files.rules import PolicyBuilder, link_error
from pysbx.plan.files.scan import Match, changed_during_scan, find_matches
from pysbx.policy.model import Glob

EFFECTS = ("read", "mask", "deny")

_MOST_TO_LOOK_AT = 256


def enter_matches(builder: PolicyBuilder) -> None:
    """Scan once for each effect, since a scan stops at a match. The tightest comes last."""
    policy, profile = builder.policy, builder.profile
    shows_host_dev = any(path.startswith("/dev/") for path in policy.entries)
    skip = ["/proc"] if shows_host_dev else ["/proc", "/dev"]
    is_excepted = exception_test(profile.globs)
    named = set(policy.entries)
    for effect in EFFECTS:
        wanted = [glob for glob in profile.globs if glob.effect == effect]
        if globs := [real for glob in wanted if (real := _with_real_base(builder, glob))]:
            matches = find_matches(globs, profile.glob_depth, skip)
            if effect == "read":
                _make_read_only(builder, matches)
            else:
                _deny(builder, globs, [each for each in matches if not is_excepted(each.path)])
    policy.may_vanish |= policy.entries.keys() - named


def exception_test(globs: Iterable[Glob]) -> Callable[[str], bool]:
    """Return a function that says whether `--except` spares a real path."""
    exceptions = [glob for glob in globs if glob.effect == "except"]
    if not exceptions:
        return lambda _: False
    from pysbx.policy.patterns import Pattern

    patterns = [Pattern(os.path.realpath(glob.base), glob.pattern) for glob in exceptions]
    return lambda path: any(pattern.covers(path) for pattern in patterns)


def entry_for(glob: Glob, why: str = "") -> Entry:
    origin = f"{glob.origin} {glob.pattern}{why}"
    if glob.effect == "read":
        return Entry("read", origin, "glob")
    return Entry("deny", origin, "glob", shown=b"" if glob.effect == "mask" else None)


def _make_read_only(builder: PolicyBuilder, matches: list[Match]) -> None:
    """Enter the matches of `-r`. They lift no deny, and a symlink grants nothing."""
    policy = builder.policy
    for path, kind, glob in matches:
        if (place := _what_it_leads_to(path)) is None:
            if kind != "link" and not is_placeholder_at(path):
                raise changed_during_scan(path)
            continue
        access = policy.access(place.path)
        if access == "write" or (access == "hidden" and kind in ("file", "folder")):
            builder.restrict(place, entry_for(glob))
        policy.pinned_links.update(link for link, _ in place.links)


def _deny(builder: PolicyBuilder, globs: list[Glob], matches: list[Match]) -> None:
    policy, workspace = builder.policy, builder.profile.workspace
    file_entries = {glob: entry_for(glob)._replace(is_folder=False) for glob in globs}
    folders = set()
    is_few = len(matches) <= _MOST_TO_LOOK_AT
    for path, kind, glob in matches:
        if glob.effect == "mask" and _is_unreadable(policy.entries.get(path)):
            continue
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
                f"cannot deny {path} ({file_entries[glob].origin}): it leads to {place.path}, "
                "which holds the workspace.",
                fix="remove that symlink, or narrow the pattern",
            )
        why = {"link": f", through {path}", "unreadable": ", which cannot be scanned here"}
        builder.restrict(place, entry_for(glob, why.get(kind, "")))
        folders.add(place.path)
        # Without the link, the next scan would not find its target.
        policy.pinned_links.update(link for link, _ in place.links)
    builder.drop_grants_within(folders, "a deny pattern covers it", only_writes=False)


def _is_unreadable(entry: Entry | None) -> bool:
    return entry is not None and entry.access == "deny" and entry.shown is None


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
        option = as_option(f"--{glob.effect}", os.path.join(place.path, glob.pattern))
        raise link_error(
            f"deny {spelt} ({glob.origin})", link, f"deny its target instead: {option}"
        )
    if place.path == "/dev" or is_within(place.path, "/proc"):
        raise ProfileError(
            f"cannot deny {spelt} ({glob.origin}): the sandbox has its own /dev and /proc.",
            fix="deny single paths there, or drop the rule",
        )
    if place.kind == "unsearchable":
        builder.restrict(place, entry_for(glob)._replace(origin=glob.origin))
    elif place.kind != "folder":
        builder.skip(spelt, glob.origin, "its folder does not exist")
    return glob._replace(base=place.path) if place.kind == "folder" else None
