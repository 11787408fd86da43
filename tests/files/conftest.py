import subprocess
import tempfile
from pathlib import Path

import pytest
from support.driver import Driver

from pysbx.plan.files.view import MAX_MASKS_IN_BWRAP

pytest.register_assert_rewrite("files.probes")


def _leave_masks_to_stage_two(driver):
    for number in range(MAX_MASKS_IN_BWRAP + 1):
        driver.write(driver.outside / f"padding/{number}")
    driver.options = ["-r", driver.outside / "padding", "-d", driver.outside / "padding/*"]


@pytest.fixture(params=["bwrap", "stage-two"])
def masker(request):
    return request.param


@pytest.fixture
def either(sbx, masker):
    """`sbx`, with few enough masks for bwrap's arguments, and with too many."""
    if masker == "stage-two":
        _leave_masks_to_stage_two(sbx)
    return sbx


@pytest.fixture
def in_tmp(sbx):
    """`sbx`, with the workspace in /tmp, where its parents are writable too."""
    root = Path(tempfile.mkdtemp(prefix="pysbx-test-", dir="/tmp"))
    root.chmod(0o755)
    driver = Driver(sbx.install, root, sbx.is_root)
    yield driver
    driver.end_processes()
    subprocess.run(["rm", "-rf", root], check=True)


@pytest.fixture(params=["outside-tmp", "in-tmp"])
def anywhere(request, sbx, masker):
    """`either`, in /tmp and outside it."""
    driver = request.getfixturevalue("in_tmp") if request.param == "in-tmp" else sbx
    if masker == "stage-two":
        _leave_masks_to_stage_two(driver)
    return driver
