"""Let the proxy, which asks from a thread of its own, wait for an async `on_connect`."""

import sys
from collections.abc import Awaitable, Callable
from typing import Any

from pysbx.launch.command.event_loops import Asyncio, Trio, running_loop
from pysbx.policy.model import Profile

OnConnect = Callable[[str, int], object]


class Approver:
    """Calls `on_connect`, and awaits an awaitable answer on the loop that last used the sandbox."""

    def __init__(self, on_connect: OnConnect) -> None:
        self.on_connect = on_connect
        self.loop: Asyncio | Trio | None = None

    def __call__(self, host: str, port: int) -> object:
        answer = self.on_connect(host, port)
        if not isinstance(answer, Awaitable):
            return answer

        async def ask() -> object:
            return await answer

        if (loop := self.loop) and loop.is_running():
            return loop.run_from_thread(ask)
        return _run_on_a_new_loop(ask)


def with_own_approver(profile: Profile) -> Profile:
    """Return the profile for one sandbox, whose `on_connect` can then be tied to a loop."""
    approver = profile.network.on_connect
    if not isinstance(approver, Approver):
        return profile
    own = Approver(approver.on_connect)
    return profile._replace(network=profile.network._replace(on_connect=own))


def tie_to_this_loop(profile: Profile) -> None:
    if isinstance(approver := profile.network.on_connect, Approver):
        approver.loop = running_loop()


def _run_on_a_new_loop(ask: Callable[[], Any]) -> object:
    if "trio" in sys.modules and "asyncio" not in sys.modules:
        return sys.modules["trio"].run(ask)
    import asyncio

    return asyncio.run(ask())
