import os
import subprocess
import tempfile
from pathlib import Path

import pytest
from hosts.simulated import without_capabilities
from support.driver import Driver

USERS = ("root", "user") if os.getuid() == 0 else ("user",)
ROUTES = [*((user, "stage-two") for user in USERS), ("user", "bwrap")]


@pytest.fixture(params=ROUTES, ids="-".join)
def route(request):
    """Who runs pysbx, and who makes the masks. Root's seals need stage two to mount."""
    return request.param


@pytest.fixture
def masker(route):
    return route[1]


def _driver_in(folder, install, route):
    root = Path(tempfile.mkdtemp(prefix="pysbx-test-", dir=folder))
    root.chmod(0o755)
    driver = Driver(install, root, route[0] == "root")
    if route[1] == "bwrap":
        # In /tmp a command could have planted it, so it lies with the installation.
        driver.root, scratch = install.folder / "no-capabilities", driver.root
        without_capabilities(driver)
        driver.root = scratch
        driver.options = ["--bwrap", "system"]
    yield driver
    driver.end_processes()
    subprocess.run(["chmod", "-R", "u+rwX", root], capture_output=True)
    subprocess.run(["rm", "-rf", root], check=True)


@pytest.fixture
def either(install, route):
    """`sbx`, with a bwrap that lets stage two make the masks, and with one that does not."""
    yield from _driver_in("/var/tmp", install, route)


@pytest.fixture
def in_tmp(sbx):
    """`sbx`, with the workspace in /tmp, where its parents are writable too."""
    yield from _driver_in("/tmp", sbx.install, ("root" if sbx.is_root else "user", "stage-two"))


@pytest.fixture(params=["/var/tmp", "/tmp"], ids=["outside-tmp", "in-tmp"])
def anywhere(request, install, route):
    """`either`, in /tmp and outside it."""
    yield from _driver_in(request.param, install, route)
