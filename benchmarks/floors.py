"""A warm command with pysbx's Python work done beforehand, to show what tuning could gain.

It skips what keeps a command true to its arguments and environment, so it is not for real use.
"""

import os
from functools import cache
from pathlib import Path

from benchmarks.enforcement import Launcher
from pysbx._native._core import lib
from pysbx.launch import events
from pysbx.launch.attempts import open_instance
from pysbx.launch.command.instructions import Command, encode_command
from pysbx.launch.command.pool import Pool
from pysbx.policy.load import load_profile

_STREAMS = {0: 0, 1: 1, 2: 2}


def encoded_once(workspace: Path, checks_rules: bool = False) -> Launcher:
    """One packet to a warm sandbox's supervisor, and its answer.

    `checks_rules` asks the mount watcher before the command, and takes the alerts after it.
    """
    supervisor = Pool(
        open_instance(load_profile("workspace", workspace), warm=True)
    ).new_execution()

    @cache
    def packet(*command: str) -> bytes:
        arguments = list(map(os.fsencode, command))
        return encode_command(supervisor.instance.plan, Command(arguments, _STREAMS), feed=False)

    def launch(command: list[str]) -> int:
        if checks_rules:
            supervisor.instance.require_rules()
        supervisor.channel.send(lib.SBX_SPAWN, fds=list(_STREAMS), text=packet(*command))
        while isinstance(event := supervisor.channel.receive(), events.Denied):
            pass
        assert isinstance(event, events.Exited)
        if checks_rules:
            supervisor.instance.new_alerts()
        return os.waitstatus_to_exitcode(event.status)

    return launch
