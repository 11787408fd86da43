"""Here pysbx runs in a default container, and `pysbx run` has the container profile."""

import pytest
from container.rig import contain
from network.conftest import _no_proxy_variables, closed_port, serve, world  # noqa: F401


def _contained(sbx):
    sbx.env["PYSBX_PROFILE"] = "container"
    return contain(sbx)


@pytest.fixture
def sbx(sbx):
    return _contained(sbx)


@pytest.fixture
def user_sbx(user_sbx):
    return _contained(user_sbx)
