import shutil
import textwrap
from pathlib import Path

import pytest

_PRELUDE = """\
import os, sys, subprocess, pysbx
from pathlib import Path
sys.path.insert(0, {folder!r})
from draft_rig import *
"""


def _runner(sbx):
    for name in ("draft_rig.py", "draft_trials.py", "random_operations.py"):
        shutil.copy(Path(__file__).with_name(name), sbx.outside)

    def run(code, **keywords):
        program = _PRELUDE.format(folder=str(sbx.outside)) + textwrap.dedent(code)
        return sbx.api(program, **{"timeout": 3000, **keywords}).stdout

    return run


@pytest.fixture
def as_each_user(sbx):
    """Runs Python on the host, in the workspace, with the names of draft_rig.py."""
    return _runner(sbx)


@pytest.fixture
def as_user(user_sbx):
    """The same as an ordinary user only, whom modes hold back."""
    return _runner(user_sbx)
