"""The proxy's scheduler reports a fault of ours, and goes on."""

import threading

import pytest

from pysbx.net.loop import Loop


@pytest.mark.parametrize(("error", "reported"), [(KeyError, 1), (ConnectionResetError, 0)])
def test_only_an_unexpected_exception_is_reported(monkeypatch, error, reported):
    reports, finished, loop = [], [], Loop()
    monkeypatch.setattr(threading, "excepthook", reports.append)

    async def task(fails):
        await loop.wait({}, 0)
        if fails:
            raise error
        finished.append(True)

    loop.spawn(task(True))
    loop.spawn(task(False))
    loop.run()
    loop.close()
    assert ([report.exc_type for report in reports], finished) == ([error] * reported, [True])
