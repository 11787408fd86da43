"""Landlock rulesets, as pure functions of the policy and the kernel's ABI."""

from pysbx._errors import HostError, ProfileError
from pysbx._typing import NamedTuple
from pysbx.plan.files.policy import Entry, FilePolicy
from pysbx.profile.model import Profile

EXECUTE, WRITE_FILE, READ_FILE, READ_DIR = 1 << 0, 1 << 1, 1 << 2, 1 << 3
MAKE_AND_REMOVE = 0b111111111 << 4
REFER, TRUNCATE, IOCTL_DEV, RESOLVE_UNIX = 1 << 13, 1 << 14, 1 << 15, 1 << 16
SCOPE_ABSTRACT_SOCKETS, SCOPE_SIGNALS = 1 << 0, 1 << 1

READ = EXECUTE | READ_FILE | READ_DIR
WRITE = WRITE_FILE | MAKE_AND_REMOVE | REFER | TRUNCATE
ALL_THREADS_ABI = 8
UNIX_SOCKETS_ABI = 9
OR_BWRAP = ", or use --backend bwrap"


class Step(NamedTuple):
    abi: int
    rights: int
    scopes: int
    without_it: str


# fmt: off
ABI_STEPS = (
    Step(1, READ | WRITE_FILE | MAKE_AND_REMOVE, 0, "nothing is enforced"),
    Step(2, REFER, 0, "no file can be moved or linked to another folder"),
    Step(3, TRUNCATE, 0, "truncating files is not restricted"),
    Step(5, IOCTL_DEV, 0, "ioctl on readable devices is not restricted"),
    Step(6, 0, SCOPE_SIGNALS, "the command can signal the user's other processes"),
    Step(6, 0, SCOPE_ABSTRACT_SOCKETS, ""),  # seccomp stands in for these two
    Step(UNIX_SOCKETS_ABI, RESOLVE_UNIX, 0, ""),
)
# fmt: on

_BEYOND_LANDLOCK = (
    "modes, owners, times and extended attributes can be changed outside the writable paths",
    "the names of unreadable paths and the host's processes are visible",
    "the user's IPC objects can be changed and removed, and the user's processes slowed down",
)
_RANK = {"hidden": 0, "deny": 0, "private": 0, "read": 1, "write": 2}


class Ruleset(NamedTuple):
    handled: int
    scoped: int
    grants: tuple[tuple[str, int], ...]
    lacks: tuple[str, ...]


def downgrade(
    rights: int, scopes: int, grants: list[tuple[str, int]], abi: int, lacks: tuple[str, ...] = ()
) -> Ruleset:
    """What is left of the rights that were asked for, on a kernel with this ABI."""
    for step in ABI_STEPS:
        if step.abi > abi and (rights & step.rights or scopes & step.scopes):
            rights &= ~step.rights
            scopes &= ~step.scopes
            if step.without_it:
                lacks += (f"{step.without_it} (needs Landlock ABI {step.abi})",)
    kept = tuple((path, granted & rights) for path, granted in grants if granted & rights)
    return Ruleset(rights, scopes, kept, lacks)


def backing_ruleset(
    policy: FilePolicy, sockets: list[str] | None, own_network: bool, abi: int
) -> Ruleset | None:
    """What a view cannot do: stop writes through descriptors and FIFOs, and connects to sockets.

    `sockets` are the host's sockets to grant, or None for all of them.
    """
    if abi < 2:  # ABI 1 would forbid every rename between folders
        return None
    rights, scopes, grants = _socket_rule(sockets, own_network)
    grants.append(("/", REFER))
    if policy.unrestricted:  # any ruleset at all closes /proc/PID/mem of the host's processes
        return downgrade(rights | REFER, scopes, grants, abi)
    changes = policy.changes()
    grants += [(path, WRITE) for path, entry in changes if entry.access in ("write", "private")]
    return downgrade(rights | WRITE, scopes, grants, abi)


def backend_ruleset(
    profile: Profile, policy: FilePolicy, sockets: list[str] | None, abi: int
) -> Ruleset:
    """Landlock as the only wall around files. It can grant, but never take a grant back."""
    if abi < 1:
        raise HostError(
            "this kernel has no Landlock.\n"
            f"use Linux 5.13 or later with landlock in its lsm= list{OR_BWRAP}"
        )
    rights, scopes, grants = _socket_rule(sockets, own_network=False)
    lacks = _beyond_landlock(profile, policy)
    if pinned := sorted(policy.pinned - {profile.workspace}):
        raise ProfileError(
            f"the Landlock backend cannot keep {pinned[0]} from being replaced, which a rule on a "
            f"missing path below it needs.\ndrop that rule{OR_BWRAP}"
        )
    for path, entry in policy.changes():
        if _RANK[entry.access] > _RANK[policy.surrounding(path)]:
            grants.append((path, READ | WRITE | IOCTL_DEV if entry.access == "write" else READ))
        elif entry.source == "own" and not profile.protect_metadata:
            lacks += (f"{path} is writable ({entry.origin})",)
        elif policy.surrounding(path) != "hidden" or path == "/proc":  # stage two needs it
            raise _cannot_take_back(path, entry)
    rights |= READ | WRITE | IOCTL_DEV
    return downgrade(rights, scopes | SCOPE_SIGNALS, grants, abi, lacks)


def _beyond_landlock(profile: Profile, policy: FilePolicy) -> tuple[str, ...]:
    lacks: tuple[str, ...] = _BEYOND_LANDLOCK
    if policy.access("/dev/pts") in ("read", "write"):
        lacks += ("the user's terminals can be read through /dev/pts",)
    if policy.can_replace(profile.workspace):
        lacks += ("the workspace itself can be moved or replaced",)
    return lacks


def _socket_rule(
    sockets: list[str] | None, own_network: bool
) -> tuple[int, int, list[tuple[str, int]]]:
    if sockets is None:
        return 0, 0, []
    scopes = 0 if own_network else SCOPE_ABSTRACT_SOCKETS
    return RESOLVE_UNIX, scopes, [(path, RESOLVE_UNIX) for path in sockets]


def _cannot_take_back(path: str, entry: Entry) -> ProfileError:
    action = f"deny {path}" if entry.access == "deny" else f"keep {path} read-only"
    waiver = "pass --no-protect-metadata" if entry.source != "rule" else "drop that rule"
    return ProfileError(
        f"the Landlock backend cannot {action} ({entry.origin}): it lies inside a grant, "
        f"and Landlock only grants.\n{waiver}{OR_BWRAP}"
    )


def refuse_what_needs_a_view(profile: Profile) -> None:
    if profile.globs:
        glob = profile.globs[0]
        what, fix = f"deny the pattern {glob.pattern} ({glob.origin})", "drop the pattern"
    elif profile.network.mode in ("loopback", "proxy"):
        what, fix = f"give a private network ({profile.network.mode})", "use --network off or on"
    elif profile.private_tmp:
        what, fix = "give a private /tmp", "pass --no-private-tmp"
    else:
        return
    raise ProfileError(f"the Landlock backend cannot {what}.\n{fix}{OR_BWRAP}")
