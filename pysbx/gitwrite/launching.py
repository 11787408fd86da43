"""Start a sandbox with the copy of the git folder that its profile asks for."""

from collections.abc import Sequence

from pysbx.launch import attempts
from pysbx.launch.setup.instance import Instance
from pysbx.policy.model import Profile


def open_instance(
    profile: Profile, streams: Sequence[int] = (), warm: bool = False, pty: bool = False
) -> Instance:
    if not profile.git_write:
        return attempts.open_instance(profile, streams, warm, pty)
    from pysbx.gitwrite.lease import lend

    return attempts.open_instance(profile, streams, warm, pty, lend)
