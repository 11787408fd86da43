"""pysbx with its Python work done beforehand, to show how much tuning that work could gain.

They skip what keeps a policy true to the disk and the environment, so they are not for real use.
"""

import os
from functools import cache
from pathlib import Path

from benchmarks.enforcement import Launcher
from pysbx._native._core import lib
from pysbx.launch import events
from pysbx.launch.blocking import drive
from pysbx.launch.choice import open_session, preview
from pysbx.launch.execution import cold_execution
from pysbx.launch.instructions import Command, encode_command
from pysbx.launch.pool import Pool
from pysbx.launch.session import Session
from pysbx.profile.load import load_profile

_STREAMS = {0: 0, 1: 1, 2: 2}


def planned_once(workspace: Path) -> Launcher:
    spec = preview(load_profile("workspace", workspace))

    def launch(command: list[str]) -> int:
        execution = cold_execution(Session(spec))
        execution.start(Command(list(map(os.fsencode, command)), _STREAMS))
        drive(execution)
        return execution.job.returncode or 0

    return launch


def encoded_once(workspace: Path) -> Launcher:
    """One packet to a warm sandbox's keeper, and its answer."""
    keeper = Pool(open_session(load_profile("workspace", workspace), warm=True)).new_execution()

    @cache
    def packet(*command: str) -> bytes:
        arguments = list(map(os.fsencode, command))
        return encode_command(keeper.session.plan, Command(arguments, _STREAMS), feed=False)

    def launch(command: list[str]) -> int:
        keeper.channel.send(lib.SBX_SPAWN, fds=list(_STREAMS), text=packet(*command))
        while isinstance(event := keeper.channel.receive(), events.Denied):
            pass
        assert isinstance(event, events.Exited)
        return os.waitstatus_to_exitcode(event.status)

    return launch
