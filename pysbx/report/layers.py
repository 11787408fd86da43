"""What a launch enforces, and what this host leaves out."""

from pysbx._records import Layer
from pysbx.plan.build import Plan
from pysbx.plan.files.view import View
from pysbx.profile.model import ALL_SOCKETS

BEST_EFFORT_ENDING = "no PID namespace: ending the whole tree is best effort"


def enforced_layers(
    plan: Plan, old_bwrap: str | None = None, view: View | None = None, reports: bool = True
) -> dict[str, Layer]:
    layers = {}
    if plan.backend == "bwrap":
        layers["view"] = Layer._lacking(_view_lacks(plan, old_bwrap, view))
    if plan.ruleset:
        layers["landlock"] = Layer._lacking(list(plan.ruleset.lacks))
    if plan.filter:
        layers["seccomp"] = Layer._lacking(_seccomp_lacks(plan, reports))
    if plan.profile.network.mode != "on":
        lacks = [] if plan.own_network else ["no network namespace: seccomp is the only barrier"]
        if ALL_SOCKETS in plan.profile.network.allow_sockets:
            lacks.append("the host's Unix sockets are open")
        layers["network"] = Layer._lacking(lacks)
    return layers


def _view_lacks(plan: Plan, old_bwrap: str | None, view: View | None) -> list[str]:
    lacks = []
    if old_bwrap:
        lacks.append(
            f"bwrap {old_bwrap} is older than 0.12, and can follow a symlink during set-up"
        )
    if view and view.loose_links:
        lacks.append(
            f"the symlink {view.loose_links[0]} can be replaced: this bwrap cannot pin symlinks"
        )
    if view and not view.fresh_proc:
        lacks.append("no fresh /proc: it is empty inside")
    elif plan.host.real_root and not plan.own_network and plan.profile.allow_ptrace:
        lacks.append("root can change the host's entries in /proc/net")
    if not plan.ruleset and not plan.files.unrestricted:
        lacks.append(
            "no Landlock behind it: the host's FIFOs, and a file given as stdin, can be written"
        )
    return lacks


def _seccomp_lacks(plan: Plan, reports: bool) -> list[str]:
    lacks = [] if reports and plan.backend == "bwrap" else ["denied calls are not reported"]
    if plan.backend != "bwrap":
        lacks.append(BEST_EFFORT_ENDING)
        if not plan.ruleset:
            lacks.append("no Landlock: the memory of the user's other processes may be writable")
    return lacks
