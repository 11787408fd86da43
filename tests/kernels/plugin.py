"""What pytest does differently in a guest."""

import functools
import os

import pytest


@pytest.fixture(autouse=True)
def _patience(monkeypatch):
    """An emulated command on a busy host can take many times the driver's usual limit."""
    from support.driver import Driver

    monkeypatch.setattr(Driver, "host", functools.partialmethod(Driver.host, timeout=600))


def pytest_collection_modifyitems(config, items):
    """Leave out the tests that are marked for other kernels."""

    def is_for_others(item):
        mark = item.get_closest_marker("kernels")
        return bool(mark and mark.args and os.environ["PYSBX_GUEST"] not in mark.args)

    config.hook.pytest_deselected(items=[item for item in items if is_for_others(item)])
    items[:] = [item for item in items if not is_for_others(item)]
