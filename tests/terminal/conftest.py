import pytest
from terminal.console import Console

LANDLOCK = ["--backend", "landlock", "--no-protect-metadata"]


def _console(sbx):
    console = Console(sbx)
    yield console
    console.hang_up()


@pytest.fixture
def console(user_sbx):
    """For the relay, which is the same for every user and backend."""
    yield from _console(user_sbx)


@pytest.fixture(params=[[], LANDLOCK], ids=["bwrap", "landlock"])
def any_console(request, sbx):
    """For what depends on the walls around the pty."""
    sbx.options = request.param
    yield from _console(sbx)


@pytest.fixture
def shell(console):
    return console.start_shell()
