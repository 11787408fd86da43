"""Fixtures for the adapters' tests, which run as an ordinary user with the frameworks installed."""

import os
import re
import sys
from pathlib import Path

import pytest

MANUAL = Path(__file__).resolve().parents[2] / "docs/agents.md"

os.environ |= {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "INSPECT_DISPLAY": "none",
    "HOST_SECRET": "the host's secret",
}

_looked_up = []


def _refuse_outside_names(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] not in (
        None,
        "localhost",
        "127.0.0.1",
        "::1",
    ):
        _looked_up.append(arguments[0])
        raise OSError(f"no test may look up {arguments[0]}")


sys.addaudithook(_refuse_outside_names)


@pytest.fixture(autouse=True)
def _contacts_no_outside_host():
    """Fails a test also where its framework swallows the error."""
    _looked_up.clear()
    yield
    assert _looked_up == []


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param


@pytest.fixture(autouse=True)
def _starts_in_an_empty_folder(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")


@pytest.fixture
def scratch_parent(tmp_path, monkeypatch):
    """The folder in which this test's throw-away workspaces are made."""
    folder = tmp_path / "scratch"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr("tempfile.tempdir", None)
    return folder


@pytest.fixture
def examples():
    """Gives the code blocks under a heading of the manual's page. Each must be short."""

    def under(heading, language="python"):
        section = MANUAL.read_text().split(f"## {heading}\n")[1].split("\n##")[0]
        blocks = re.findall(rf"^```{language}\n(.*?)^```", section, re.MULTILINE | re.DOTALL)
        assert blocks
        assert all(len([*filter(None, block.splitlines())]) < 10 for block in blocks)
        return blocks

    return under
