"""pysbx with its Python work done beforehand, to show how much tuning that work could gain.

They skip what keeps a policy true to the disk and the environment, so they are not for real use.
"""

import os
from functools import cache
from pathlib import Path

from benchmarks.enforcement import Launcher
from pysbx._native._core import lib
from pysbx.launch.choice import open_session, preview
from pysbx.launch.instructions import Command, encode_command
from pysbx.launch.job import cold_job
from pysbx.launch.pool import Pool
from pysbx.launch.session import Needs, Session
from pysbx.plan.files.view import Traits
from pysbx.profile.load import load_profile

_STREAMS = {0: 0, 1: 1, 2: 2}


def planned_once(workspace: Path) -> Launcher:
    plan, _, bwrap, view = preview(load_profile("workspace", workspace))
    assert bwrap
    assert view
    traits = Traits(bwrap.binds_descriptors, view.fresh_proc)

    def launch(command: list[str]) -> int:
        job = cold_job(Session(plan, Needs(), bwrap, traits))
        job.start(Command(list(map(os.fsencode, command)), _STREAMS))
        job.wait()
        return job.returncode or 0

    return launch


def encoded_once(workspace: Path) -> Launcher:
    """One packet to a warm sandbox's keeper, and its answer."""
    job = Pool(open_session(load_profile("workspace", workspace), Needs(warm=True))).new_job()

    @cache
    def packet(*command: str) -> bytes:
        arguments = list(map(os.fsencode, command))
        return encode_command(job.session.plan, Command(arguments, _STREAMS), feed=False)

    def launch(command: list[str]) -> int:
        job.channel.send(lib.SBX_SPAWN, fds=list(_STREAMS), text=packet(*command))
        while (event := job.channel.receive()) and event.kind == lib.SBX_DENIED:
            pass
        assert event
        assert event.kind == lib.SBX_EXITED
        return os.waitstatus_to_exitcode(event.numbers[0])

    return launch
