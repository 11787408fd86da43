"""Landlock rulesets, as pure functions of the policy and the kernel's ABI."""

import os
from typing import NamedTuple

from pysbx._errors import HostError, ProfileError
from pysbx.paths.state import store_folder
from pysbx.plan.files.policy import Entry, FilePolicy
from pysbx.plan.gaps import Gap
from pysbx.policy.model import Profile

EXECUTE, WRITE_FILE, READ_FILE, READ_DIR = 1 << 0, 1 << 1, 1 << 2, 1 << 3
MAKE_AND_REMOVE = 0b111111111 << 4
REFER, TRUNCATE, IOCTL_DEV, RESOLVE_UNIX = 1 << 13, 1 << 14, 1 << 15, 1 << 16
SCOPE_ABSTRACT_SOCKETS, SCOPE_SIGNALS = 1 << 0, 1 << 1

READ = EXECUTE | READ_FILE | READ_DIR
WRITE = WRITE_FILE | MAKE_AND_REMOVE | REFER | TRUNCATE
TRUNCATE_ABI = 3
SCOPES_ABI = 6
ALL_THREADS_ABI = 8
UNIX_SOCKETS_ABI = 9


class Step(NamedTuple):
    abi: int
    rights: int
    scopes: int
    gap: str | None  # what an older kernel leaves open


# fmt: off
ABI_STEPS = (
    Step(1, READ | WRITE_FILE | MAKE_AND_REMOVE, 0, "no-file-rules"),
    Step(2, REFER, 0, "no-moves-between-folders"),
    Step(TRUNCATE_ABI, TRUNCATE, 0, "truncation"),
    Step(5, IOCTL_DEV, 0, "device-ioctl"),
    Step(SCOPES_ABI, 0, SCOPE_SIGNALS, "signals"),
    Step(SCOPES_ABI, 0, SCOPE_ABSTRACT_SOCKETS, None),  # the connector stands in for these two
    Step(UNIX_SOCKETS_ABI, RESOLVE_UNIX, 0, None),
)
# fmt: on

_STREAM_RIGHTS = {
    os.O_RDONLY: READ_FILE,
    os.O_WRONLY: WRITE_FILE | TRUNCATE,
    os.O_RDWR: READ_FILE | WRITE_FILE | TRUNCATE | IOCTL_DEV,
}
RANK = {"hidden": 0, "deny": 0, "private": 0, "read": 1, "write": 2}


class Ruleset(NamedTuple):
    handled: int
    scoped: int
    grants: tuple[tuple[str, int], ...]
    gaps: tuple[Gap, ...]


def downgrade(
    rights: int, scopes: int, grants: list[tuple[str, int]], abi: int, gaps: tuple[Gap, ...] = ()
) -> Ruleset:
    """Return what is left of the rights that were asked for, on a kernel with this ABI."""
    for step in ABI_STEPS:
        if step.abi > abi and (rights & step.rights or scopes & step.scopes):
            rights &= ~step.rights
            scopes &= ~step.scopes
            if step.gap:
                gaps += (Gap("landlock", step.gap, (step.abi,)),)
    kept = tuple((path, granted & rights) for path, granted in grants if granted & rights)
    return Ruleset(rights, scopes, kept, gaps)


def with_writable(ruleset: Ruleset | None, path: str) -> Ruleset | None:
    return ruleset and ruleset._replace(grants=(*ruleset.grants, (path, WRITE & ruleset.handled)))


def stream_rights(ruleset: Ruleset | None, access_mode: int) -> int:
    """Return what Landlock must grant, for /dev/stdout and its kin to open as a descriptor did."""
    return _STREAM_RIGHTS.get(access_mode, 0) & ruleset.handled if ruleset else 0


def backing_ruleset(
    profile: Profile, policy: FilePolicy, sockets: list[str] | None, abi: int
) -> Ruleset | None:
    """Return the ruleset that stands behind a view, or None if this kernel cannot have one.

    It stops what read-only mounts let through: writes to FIFOs and through inherited descriptors,
    and connections to the host's sockets. `sockets` are the ones to grant, or None for all.
    """
    return _behind_other_walls(policy, sockets, profile.network.mode != "on", abi)


def socket_ruleset(
    profile: Profile, policy: FilePolicy, sockets: list[str] | None, abi: int
) -> Ruleset | None:
    """Return the ruleset that closes the host's sockets while files are unrestricted."""
    return _behind_other_walls(policy, sockets, False, abi)


def _behind_other_walls(
    policy: FilePolicy, sockets: list[str] | None, own_network: bool, abi: int
) -> Ruleset | None:
    if abi < 2:  # ABI 1 would forbid every rename between folders
        return None
    rights, scopes, grants = socket_rule(sockets, own_network)
    grants.append(("/", REFER))
    if policy.unrestricted:  # any ruleset at all closes /proc/PID/mem of the host's processes
        return downgrade(rights | REFER, scopes, grants, abi)
    writable = [path for path, entry in policy.changes if entry.access in ("write", "private")]
    grants += [(path, WRITE) for path in writable]
    return downgrade(rights | WRITE, scopes, grants, abi)


def backend_ruleset(
    profile: Profile, policy: FilePolicy, sockets: list[str] | None, abi: int
) -> Ruleset:
    """Return the ruleset that enforces the whole file policy, with no view.

    Landlock can grant, but never take a grant back, so a rule inside a grant is refused.
    """
    if abi < 1:
        raise HostError(
            "this kernel has no Landlock.",
            fix="use Linux 5.13 or later with landlock in its lsm= list",
            kind="backend",
        )
    rights, scopes, grants = socket_rule(sockets, own_network=False)
    gaps = _beyond_landlock(profile, policy)
    if pinned := sorted(policy.pinned - {profile.workspace}):
        raise ProfileError(
            f"the Landlock backend cannot keep {pinned[0]} from being replaced, which a rule on a "
            f"missing path below it needs.",
            fix="drop that rule",
            kind="backend",
        )
    for path, entry in policy.changes:
        if RANK[entry.access] > RANK[policy.surrounding(path)]:
            grants.append((path, READ | WRITE | IOCTL_DEV if entry.access == "write" else READ))
        elif entry.source == "own" and not profile.protect_metadata:
            gaps += (Gap("landlock", "own-files-writable", (path, entry.origin)),)
        elif policy.surrounding(path) != "hidden" or path == "/proc":  # stage two needs it
            raise _cannot_take_back(path, entry)
    rights |= READ | WRITE | IOCTL_DEV
    return downgrade(rights, scopes | SCOPE_SIGNALS, grants, abi, gaps)


def _beyond_landlock(profile: Profile, policy: FilePolicy) -> tuple[Gap, ...]:
    gaps = [Gap("landlock", code) for code in ("file-metadata", "names-visible", "shared-ipc")]
    gaps += gaps_of_wide_grants(profile, policy)
    store = os.path.realpath(store_folder())
    if (access := policy.access(store)) in ("read", "write") and os.path.isdir(store):
        reach = "read and changed" if access == "write" else "read"
        gaps.append(Gap("landlock", "store-reachable", (reach,)))
    return tuple(gaps)


def gaps_of_wide_grants(profile: Profile, policy: FilePolicy) -> list[Gap]:
    codes = []
    if policy.access("/dev/pts") in ("read", "write"):
        codes.append("terminals-readable")
    if policy.can_replace(profile.workspace):
        codes.append("workspace-movable")
    return [Gap("landlock", code) for code in codes]


def socket_rule(
    sockets: list[str] | None, own_network: bool
) -> tuple[int, int, list[tuple[str, int]]]:
    if sockets is None:
        return 0, 0, []
    scopes = 0 if own_network else SCOPE_ABSTRACT_SOCKETS
    return RESOLVE_UNIX, scopes, [(path, RESOLVE_UNIX) for path in sockets]


def _cannot_take_back(path: str, entry: Entry) -> ProfileError:
    action = f"deny {path}" if entry.access == "deny" else f"keep {path} read-only"
    waivers = {"rule": "drop that rule", "secret": "pass --no-hide-secrets"}
    waiver = waivers.get(entry.source, "pass --no-protect-metadata")
    return ProfileError(
        f"the Landlock backend cannot {action} ({entry.origin}): it lies inside a grant, "
        f"and Landlock only grants.",
        fix=waiver,
        kind="backend",
    )


def refuse_what_needs_a_view(profile: Profile) -> None:
    if profile.is_container:
        what, fix = "enforce the container profile without a supervisor", "use `pysbx run`"
    elif profile.is_agent:
        what = "enforce the agent profile"
        fix = "pass -p container, or -p workspace --no-protect-metadata"
    elif profile.globs:
        glob = profile.globs[0]
        verb = "deny" if glob.effect == "deny" else "apply"
        what, fix = f"{verb} the pattern {glob.pattern} ({glob.origin})", "drop the pattern"
    elif profile.network.mode in ("loopback", "proxy"):
        what, fix = f"give a private network ({profile.network.mode})", "use --network off or on"
    elif profile.private_tmp:
        what, fix = "give a private /tmp", "pass --no-private-tmp"
    else:
        return
    raise ProfileError(f"the Landlock backend cannot {what}.", fix=fix, kind="backend")
