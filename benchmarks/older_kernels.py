"""What the connector costs: this kernel as it is, beside itself with Landlock lowered to ABI 6."""

import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks import launchers
from benchmarks.enforcement import Launcher
from benchmarks.rounds import Contender, ContenderError, Sampler
from benchmarks.scene import Scene, succeed
from pysbx.plan.host import ABI_VARIABLE, current_host
from pysbx.plan.landlock import UNIX_SOCKETS_ABI

# Each round makes a socket, connects, accepts and closes both ends.
_CONNECTING = """
import socket, time
server = socket.create_server(("127.0.0.1", 0))
address, start = server.getsockname(), time.perf_counter()
for _ in range(2000):
    with socket.socket() as client:
        client.connect(address)
        server.accept()[0].close()
print((time.perf_counter() - start) / 2000 * 1e6, file=open("microseconds", "w"))
"""


def _at_abi_6(make: Callable[[Path], Launcher], workspace: Path) -> Launcher:
    if current_host().landlock_abi < UNIX_SOCKETS_ABI:
        raise ContenderError("this kernel needs the connector too")
    launcher = make(workspace)

    def lowered(command: list[str]) -> int:
        os.environ[ABI_VARIABLE] = "6"
        try:
            return launcher(command)
        finally:
            del os.environ[ABI_VARIABLE]

    return lowered


def launch(scene: Scene) -> dict[str, Contender]:
    return {
        "ABI 6": scene.checked(partial(_at_abi_6, launchers.cold)),
        "this kernel": scene.checked(launchers.cold),
    }


def connect(scene: Scene) -> dict[str, Contender]:
    def per_connection(launcher: Launcher) -> Sampler:
        def microseconds() -> float:
            succeed(launcher, [sys.executable, "-ISc", _CONNECTING])
            return float((scene.workspace / "microseconds").read_text())

        return microseconds

    with_loopback = partial(launchers.cold, network="loopback")
    return {
        "ABI 6": scene.checked(partial(_at_abi_6, with_loopback), per_connection),
        "this kernel": scene.checked(with_loopback, per_connection),
    }
