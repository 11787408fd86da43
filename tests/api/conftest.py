import os
import secrets
import subprocess
from types import SimpleNamespace

import anyio
import pytest

import pysbx


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"/usr/bin:/bin:{os.environ['PATH']}")
    return tmp_path


def _runner(kind):
    if kind == "subprocess":
        yield SimpleNamespace(run=subprocess.run, popen=subprocess.Popen)
    elif kind == "cold":
        yield pysbx.Sandbox("workspace")
    else:
        with pysbx.Sandbox("workspace").start() as live:
            yield live


@pytest.fixture(params=["subprocess", "cold", "warm"])
def runner(request, workspace):
    """For what pysbx and the standard library must agree on."""
    yield from _runner(request.param)


@pytest.fixture(params=["cold", "warm"])
def box(request, workspace):
    yield from _runner(request.param)


@pytest.fixture
def live(workspace):
    yield from _runner("warm")


@pytest.fixture(params=["asyncio", "trio"])
def run(request):
    return lambda main: anyio.run(main, backend=request.param)


@pytest.fixture
def nap():
    """A number of seconds that outlasts the test, and that no other process has as an argument."""
    return f"300.{secrets.randbelow(10**12):012}"
