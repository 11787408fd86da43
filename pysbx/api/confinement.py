"""A program confines itself: in place with Landlock, or by running itself again under bwrap."""

import hashlib
import json
import os
import socket
import struct
import sys
import threading
from collections.abc import Iterator
from typing import NoReturn, Unpack

from pysbx import _native
from pysbx._errors import HostError, ProfileError, SandboxError
from pysbx._records import Layer
from pysbx.api.keywords import PolicyKeywords
from pysbx.launch.setup.in_place import require_all_threads, restrict_this_process
from pysbx.plan.backends import LANDLOCK
from pysbx.plan.build import Plan, plan_launch
from pysbx.plan.host import Traits, current_host
from pysbx.plan.spec import Needs, specify
from pysbx.policy.files import read_chain
from pysbx.policy.load import PathLike, load_profile
from pysbx.policy.model import Profile
from pysbx.policy.options import Setting, check_settings
from pysbx.relay.foreground import Foreground

_PROOF_VARIABLE = "PYSBX_CONFINED_FD"
_MAX_PROOF = 2**16


def confine(
    profile: PathLike = "agent",
    *,
    workspace: PathLike | None = None,
    reexec: bool = False,
    **policy: Unpack[PolicyKeywords],
) -> dict[str, Layer]:
    """Confine this process and all its descendants for good, and return what is enforced.

    With `reexec=True`, a policy that Landlock cannot enforce starts the program again under bwrap,
    where this call returns. All that ran before it then runs twice, so call it first in `main`.
    """
    # They are read twice, and a spent generator would be a rule that silently went missing.
    options = [
        (key, list(value) if isinstance(value, Iterator) else value)
        for key, value in policy.items()
    ]
    settings = check_settings(options)
    call = repr(
        (os.fspath(profile), workspace and os.fspath(workspace), sorted(map(repr, settings)))
    )
    fingerprint = hashlib.sha256(call.encode(errors="backslashreplace")).hexdigest()
    if reexec and (layers := _proven_layers(fingerprint)) is not None:
        return layers

    loaded = load_profile(profile, workspace, options)
    try:
        if loaded.limits.is_on_the_whole:
            raise ProfileError(
                "max_memory, max_cpus and max_processes need a sandbox of their own."
            )
        plan = plan_launch(loaded, current_host(), LANDLOCK)
        if plan.backend is LANDLOCK and _names_bwrap(profile, loaded, settings):
            raise ProfileError("backend='bwrap' asks for a view.")
        require_all_threads(plan)
    except (ProfileError, HostError) as error:
        if reexec and loaded.backend != "landlock":
            _run_again_inside(loaded._replace(backend="bwrap"), fingerprint)
        raise _naming_both_ways(error, loaded) from None
    # Nobody would serve a seccomp listener.
    return restrict_this_process(specify(plan, Needs(), None, Traits(listener=False)))


def _names_bwrap(name: PathLike, profile: Profile, settings: list[Setting]) -> bool:
    """Say whether the caller or a profile file chose bwrap, which is otherwise just the default."""
    tiers = [*read_chain(os.fspath(name), profile.workspace).tiers, settings]
    is_named = any(setting.key == "backend" for tier in tiers for setting in tier)
    return is_named and profile.backend == "bwrap"


def _naming_both_ways(error: SandboxError, profile: Profile) -> SandboxError:
    fix = error.fix
    if isinstance(error, ProfileError):
        fix = "use a policy that Landlock can enforce, such as 'read-only'"
        fix += " or 'workspace' with protect_metadata=False" * profile.protect_metadata
        fix = "drop that limit" if profile.limits.is_on_the_whole else fix
    restart = "pass reexec=True at the top of main to restart under bwrap"
    if profile.backend == "landlock":
        restart = f"drop backend='landlock' and {restart}"
    cause = f"cannot confine this process in place: {error.cause}"
    return error._reworded(cause, f"{restart}, or {fix}")


def _run_again_inside(profile: Profile, fingerprint: str) -> NoReturn:
    if sys.argv[0] in ("", "-") or not sys.executable:
        raise SandboxError(
            "cannot restart a program that is typed in or read from stdin.",
            fix="run it from a file",
        )
    if threading.current_thread() is not threading.main_thread():
        raise SandboxError(
            "cannot restart the program from another thread.", fix="call confine at the top of main"
        )
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    assigned = (*profile.environment.set, (_PROOF_VARIABLE, str(theirs.fileno())))
    profile = profile._replace(environment=profile.environment._replace(set=assigned))
    with ours, theirs, Foreground(profile, passed=[theirs.fileno()]) as foreground:
        _require_program_in_view(foreground.instance.plan)
        layers = {
            name: (each.lacks, each.codes) for name, each in foreground.instance.walls.items()
        }
        ours.send(json.dumps([fingerprint, layers]).encode())
        foreground.run([sys.executable, *sys.orig_argv[1:]], directory=os.getcwd())
    # The program's own exit handlers have run inside, and must not run again out here.
    os._exit(foreground.exit_status)


def _require_program_in_view(plan: Plan) -> None:
    # Without a PID namespace there is no proof, and the program would restart for ever.
    if not plan.backend.has_view:
        raise SandboxError("unrestricted files need no restart.", fix="drop reexec=True")
    needed = [sys.prefix, sys.executable, os.path.dirname(os.__file__), _native.PACKAGE]
    for path in (*needed, os.getcwd(), *filter(os.path.exists, sys.argv[:1])):
        if plan.files.access(os.path.realpath(path)) not in ("read", "write"):
            raise ProfileError(
                f"cannot restart the program: the policy does not let it read {path}.",
                fix=f"add it: read=[{path!r}]",
            )


def _proven_layers(fingerprint: str) -> dict[str, Layer] | None:
    """Return the layers around this process, if it is the one that this very call restarted.

    The variable only says where to look. The proof is a socket that was made outside our PID
    namespace, which the kernel shows as pid 0, and that carries the fingerprint of this call.
    """
    try:
        fd = int(os.environ.pop(_PROOF_VARIABLE))
        with socket.fromfd(fd, socket.AF_UNIX, socket.SOCK_SEQPACKET) as proof:
            peer = proof.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("3i"))
            pid, uid, _ = struct.unpack("iII", peer)
            if pid != 0 or uid != os.getuid():
                return None
            proven, layers = json.loads(proof.recv(_MAX_PROOF, socket.MSG_DONTWAIT))
    except (KeyError, ValueError, TypeError, OverflowError, OSError):
        return None
    os.close(fd)
    if proven != fingerprint:
        raise SandboxError(
            "the restarted program called confine with other arguments.",
            fix="give it the same ones each time, so not a fresh temporary folder",
        )
    return {name: Layer._lacking(lacks, codes) for name, (lacks, codes) in layers.items()}
