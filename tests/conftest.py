import os
import subprocess
import tempfile
from pathlib import Path

import pytest
from support.driver import Driver
from support.install import Install

pytest.register_assert_rewrite("files.probes")

# The default profile can write /tmp, so scratch folders lie elsewhere.
SCRATCH = "/var/tmp"
USERS = ("root", "user") if os.getuid() == 0 else ("user",)


def _scratch_folder():
    folder = Path(tempfile.mkdtemp(prefix="pysbx-test-", dir=SCRATCH)).resolve()
    folder.chmod(0o755)
    return folder


def _remove(folder):
    subprocess.run(["chmod", "-R", "u+rwX", folder], capture_output=True)
    subprocess.run(["rm", "-rf", folder], check=True)


@pytest.fixture(scope="session")
def install():
    folder = _scratch_folder()
    yield Install(folder).create()
    _remove(folder)


def _driver(install, user):
    folder = _scratch_folder()
    driver = Driver(install, folder, as_root=user == "root")
    yield driver
    driver.end_processes()
    _remove(folder)


@pytest.fixture(params=USERS)
def sbx(request, install):
    """The real pysbx, once as root and once as an ordinary user. For anything about a wall."""
    yield from _driver(install, request.param)


@pytest.fixture
def user_sbx(install):
    """The real pysbx as an ordinary user only, for what cannot depend on the user."""
    yield from _driver(install, "user")


# A test that uses none of these, and is not marked, must not start a sandbox.
KERNEL_FIXTURES = {"install", "workspace", "checkout", "scene"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if KERNEL_FIXTURES & set(item.fixturenames):
            item.add_marker("kernel")


@pytest.fixture(autouse=True)
def _pure_tests_start_no_sandbox(request, monkeypatch):
    def refuse(*_):
        pytest.fail("this test starts a sandbox, so give it the mark `kernel`")

    if not request.node.get_closest_marker("kernel"):
        monkeypatch.setattr("pysbx.launch.setup.stage_one.spawn", refuse)
