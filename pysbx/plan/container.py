"""The Landlock ruleset of the container profile, which enforces the whole file policy."""

import os
from collections.abc import Iterator

from pysbx._errors import HostError, ProfileError
from pysbx.git.layout import folders_above
from pysbx.paths.resolve import is_within, parent_of
from pysbx.plan import landlock
from pysbx.plan.files.policy import DEVICES, Entry, FilePolicy
from pysbx.plan.gaps import Gap
from pysbx.plan.landlock import IOCTL_DEV, RANK, READ, READ_DIR, WRITE, Ruleset
from pysbx.policy.model import Profile

_GUARDED = ("signals", "truncation")  # stage two stands in, where the kernel is too old


def refuse_what_it_cannot_give(profile: Profile) -> None:
    if profile.backend == "bwrap":
        what, fix = "use bwrap", "drop --backend, or use -p agent"
    elif profile.protect_metadata:
        what, fix = "protect .git and its kin", "drop --protect-metadata"
    elif profile.globs:
        what, fix = f"apply the pattern {profile.globs[0].pattern}", "drop the pattern"
    elif profile.private_tmp:
        what, fix = "give a private /tmp", "drop --private-tmp, since $TMPDIR is private"
    else:
        return
    raise ProfileError(f"the container profile cannot {what}.", fix=fix)


def container_ruleset(
    profile: Profile, policy: FilePolicy, sockets: list[str] | None, abi: int
) -> Ruleset:
    if abi < 1:
        raise HostError(
            "the container profile needs Landlock, which this kernel or container does not offer.",
            fix="use Linux 5.15 or later with landlock in its lsm= list, and a current runtime",
        )
    if pinned := sorted(policy.pinned - {profile.workspace}):
        raise _cannot_take_back(pinned[0], Entry("read", "a rule on a path below it"))
    rights, scopes, grants = landlock.socket_rule(sockets, own_network=False)
    gaps = [Gap("landlock", code) for code in ("no-workspace-rules", "names-visible", "shared-ipc")]
    gaps += landlock.gaps_of_wide_grants(profile, policy)
    readable, holes = [], set(policy.awaited)
    for path, entry in policy.changes:
        around = policy.surrounding(path)
        if entry.access == "write":
            grants.append((path, READ | WRITE | IOCTL_DEV))
        elif RANK[entry.access] > RANK[around]:
            readable.append(path)
        elif entry.source == "own" and parent_of(path) == "/dev/shm":  # only bwrap's runs use it
            gaps.append(Gap("landlock", "own-files-writable", (path, entry.origin)))
        elif around == "write" or is_within(path, "/proc"):
            raise _cannot_take_back(path, entry)
        elif around == "read":
            holes.add(path)
    ways = {folder for hole in holes for folder in folders_above(hole)}
    for path in readable:
        grants += _read_grants(path, ways, holes)
    if sockets is not None and abi < landlock.SCOPES_ABI:
        gaps.append(Gap("landlock", "abstract-sockets-refused", (landlock.SCOPES_ABI,)))
    rights, scopes = rights | READ | WRITE | IOCTL_DEV, scopes | landlock.SCOPE_SIGNALS
    ruleset = landlock.downgrade(rights, scopes, grants, abi, tuple(gaps))
    return ruleset._replace(gaps=tuple([x for x in ruleset.gaps if x.code not in _GUARDED]))


def changeable_places(policy: FilePolicy) -> list[str]:
    """Return where modes, owners and times may change. A device that is granted is the host's."""
    return [
        path
        for path, entry in policy.changes
        if entry.access == "write" and path not in DEVICES
        if not is_within(path, "/dev") or is_within(path, "/dev/shm")
    ]


def _read_grants(path: str, ways: set[str], holes: set[str]) -> Iterator[tuple[str, int]]:
    """Grant all below a path but the holes. Landlock only grants, so it gets what lies beside."""
    if path not in ways:
        yield path, READ
        return
    yield path, READ_DIR
    try:
        entries = [entry.path for entry in os.scandir(path) if not entry.is_symlink()]
    except OSError:
        return
    for entry in entries:
        if entry not in holes:
            yield from _read_grants(entry, ways, holes)


def _cannot_take_back(path: str, entry: Entry) -> ProfileError:
    action = f"keep {path} read-only" if entry.access == "read" else f"deny {path}"
    is_asked_for = entry.source == "rule"
    return ProfileError(
        f"the container profile cannot {action} ({entry.origin}): it has no rules inside the "
        "workspace, or inside any writable folder.",
        fix="drop that rule" if is_asked_for else "keep that path outside the writable folders",
    )
