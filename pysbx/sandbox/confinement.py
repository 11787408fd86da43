"""A program confines itself: in place with Landlock, or by running itself again under bwrap."""

import hashlib
import json
import os
import socket
import struct
import sys
from typing import NoReturn, Unpack

from pysbx._errors import HostError, ProfileError, SandboxError
from pysbx._records import Layer
from pysbx.launch.foreground import Foreground, exit_status
from pysbx.launch.in_place import restrict_this_process
from pysbx.plan.host import current_host
from pysbx.plan.launch import plan_launch
from pysbx.profile.load import PathLike, load_profile
from pysbx.profile.model import Profile
from pysbx.profile.options import check_settings
from pysbx.sandbox.keywords import PolicyKeywords

_PROOF_VARIABLE = "PYSBX_CONFINED_FD"
_MAX_PROOF = 2**16


def confine(
    profile: PathLike = "workspace",
    *,
    workspace: PathLike | None = None,
    reexec: bool = False,
    **policy: Unpack[PolicyKeywords],
) -> dict[str, Layer]:
    """Confine this process and all its descendants for good, and return what is enforced.

    With `reexec=True`, a policy that Landlock cannot enforce starts the program again under bwrap,
    where this call returns. All that ran before it then runs twice, so call it first in `main`.
    """
    settings = check_settings(policy.items())
    call = repr(
        (os.fspath(profile), workspace and os.fspath(workspace), sorted(map(repr, settings)))
    )
    fingerprint = hashlib.sha256(call.encode(errors="backslashreplace")).hexdigest()
    if reexec and (layers := _proven_layers(fingerprint)) is not None:
        return layers

    loaded = load_profile(profile, workspace, policy.items())
    try:
        if policy.get("backend") == "bwrap":
            raise ProfileError("backend='bwrap' asks for a view.")
        plan = plan_launch(loaded, current_host(), use_landlock=True)
    except (ProfileError, HostError) as error:
        if reexec and loaded.backend != "landlock":
            _run_again_inside(loaded, fingerprint)
        raise type(error)(
            f"cannot confine this process in place: {str(error).splitlines()[0]}\n"
            "pass reexec=True at the top of main to restart under bwrap, or use a policy that "
            "Landlock can enforce, such as 'read-only' or one with protect_metadata=False"
        ) from None
    return restrict_this_process(plan)


def _run_again_inside(profile: Profile, fingerprint: str) -> NoReturn:
    if sys.argv[0] in ("", "-") or not sys.executable:
        raise SandboxError(
            "cannot restart a program that is typed in or read from stdin.\nrun it from a file"
        )
    for stream in (sys.stdout, sys.stderr):
        stream.flush()
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    assigned = (*profile.environment.set, (_PROOF_VARIABLE, str(theirs.fileno())))
    profile = profile._replace(environment=profile.environment._replace(set=assigned))
    with ours, theirs, Foreground(profile, passed=[theirs.fileno()]) as foreground:
        ours.send(json.dumps([fingerprint, foreground.session.layers]).encode())
        job = foreground.run([sys.executable, *sys.orig_argv[1:]], directory=os.getcwd())
    # The program's own exit handlers have run inside, and must not run again out here.
    os._exit(exit_status(job))


def _proven_layers(fingerprint: str) -> dict[str, Layer] | None:
    """The variable only says where to look. The proof is a socket that was made outside our PID
    namespace, which the kernel shows as pid 0, and that carries the fingerprint of this call."""
    try:
        with socket.socket(fileno=os.dup(fd := int(os.environ.pop(_PROOF_VARIABLE)))) as proof:
            peer = proof.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("3i"))
            pid, uid, _ = struct.unpack("iII", peer)
            if proof.family != socket.AF_UNIX or pid != 0 or uid != os.getuid():
                return None
            proven, layers = json.loads(proof.recv(_MAX_PROOF, socket.MSG_DONTWAIT))
    except (KeyError, ValueError, TypeError, OverflowError, OSError):
        return None
    os.close(fd)
    if proven != fingerprint:
        raise SandboxError(
            "the restarted program called confine with other arguments.\n"
            "give it the same ones each time, so not a fresh temporary folder"
        )
    return {name: Layer(complete, tuple(lacks)) for name, (complete, lacks) in layers.items()}
