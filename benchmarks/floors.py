"""A warm command with pysbx's Python work done beforehand, to show what tuning could gain.

It skips what keeps a command true to its arguments and environment, so it is not for real use.
"""

import os
from functools import cache
from pathlib import Path

from benchmarks.enforcement import Launcher
from pysbx._native._core import lib
from pysbx.launch import events
from pysbx.launch.choice import open_session
from pysbx.launch.instructions import Command, encode_command
from pysbx.launch.pool import Pool
from pysbx.profile.load import load_profile

_STREAMS = {0: 0, 1: 1, 2: 2}


def encoded_once(workspace: Path, checks_rules: bool = False) -> Launcher:
    """One packet to a warm sandbox's keeper, and its answer.

    `checks_rules` adds the question to the mender before the command, and the alerts after it.
    """
    keeper = Pool(open_session(load_profile("workspace", workspace), warm=True)).new_execution()

    @cache
    def packet(*command: str) -> bytes:
        arguments = list(map(os.fsencode, command))
        return encode_command(keeper.session.plan, Command(arguments, _STREAMS), feed=False)

    def launch(command: list[str]) -> int:
        if checks_rules:
            keeper.session.require_rules()
        keeper.channel.send(lib.SBX_SPAWN, fds=list(_STREAMS), text=packet(*command))
        while isinstance(event := keeper.channel.receive(), events.Denied):
            pass
        assert isinstance(event, events.Exited)
        if checks_rules:
            keeper.session.new_alerts()
        return os.waitstatus_to_exitcode(event.status)

    return launch
