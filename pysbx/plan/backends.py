"""The ways to enforce a policy, and all that differs between them, as one table."""

from collections.abc import Callable
from typing import NamedTuple

from pysbx.plan import landlock
from pysbx.plan.files.policy import FilePolicy
from pysbx.plan.gaps import Wall
from pysbx.policy.model import Profile


class Backend(NamedTuple):
    name: str
    # It takes the host's sockets to grant (None for all of them) and the kernel's Landlock ABI.
    plan_ruleset: Callable[[Profile, FilePolicy, list[str] | None, int], landlock.Ruleset | None]
    # bwrap builds a view of the files, in user, PID and IPC namespaces.
    has_view: bool = False
    # no_new_privs and the seccomp filter are applied.
    has_filter: bool = True
    # The wall that stops a forbidden read or write.
    file_wall: Wall = "landlock"
    # Stage two judges the calls that a namespace would have made harmless.
    has_guard: bool = False


def _container_ruleset(
    profile: Profile, policy: FilePolicy, sockets: list[str] | None, abi: int
) -> landlock.Ruleset:
    from pysbx.plan.container import container_ruleset

    return container_ruleset(profile, policy, sockets, abi)


BWRAP = Backend("bwrap", landlock.backing_ruleset, has_view=True, file_wall="view")
LANDLOCK = Backend("landlock", landlock.backend_ruleset)
CONTAINER = Backend("landlock", _container_ruleset, has_guard=True)
# Unrestricted files need neither of those: one of these closes the network, and one does nothing.
SECCOMP = Backend("seccomp", landlock.socket_ruleset)
NONE = Backend("none", lambda *_: None, has_filter=False)

FOR_UNRESTRICTED_FILES = {"off": SECCOMP, "on": NONE}
