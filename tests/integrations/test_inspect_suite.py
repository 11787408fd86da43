"""Inspect's own checks of a sandbox, on asyncio and trio."""

import pytest
from inspect_ai.util import SandboxUserUnsupportedError
from inspect_ai.util._sandbox.self_check import *  # noqa: F403

from pysbx.integrations.inspect_ai import PysbxEnvironment

pytestmark = pytest.mark.anyio

NEED_A_SECOND_USER = {"test_exec_as_user", "test_read_file_as_user", "test_write_file_as_user"}


@pytest.fixture
async def sandbox_env(request, scratch_parent):
    if request.node.originalname in NEED_A_SECOND_USER:
        refused = pytest.mark.xfail(raises=SandboxUserUnsupportedError, strict=True)
        request.applymarker(refused)
    environments = await PysbxEnvironment.sample_init("task", None, {})
    yield environments["default"]
    await PysbxEnvironment.sample_cleanup("task", None, environments, False)
    assert list(scratch_parent.iterdir()) == []
