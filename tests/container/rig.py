"""The driver, with each pysbx started in a container of its own."""

import os
from pathlib import Path

from support.driver import SYSTEM_PYTHON

STOCK = Path(__file__).with_name("stock.py")


def in_a_container(uid, gid, profile="-", overlaid="-"):
    """Return the words that go before a program. Root starts them, if the tests run as root."""
    return [SYSTEM_PYTHON, "-IS", STOCK, str(uid), str(gid), profile, overlaid]


def contain(sbx, *settings):
    """Have a driver start pysbx in a container, and any other program as before."""
    spawn = type(sbx).spawn

    def spawn_as_the_runtime(*words, **keywords):
        if STOCK in words and os.getuid() == 0:
            keywords |= {"user": 0, "group": 0}
        return spawn(sbx, *words, **keywords)

    sbx.prefix = in_a_container(sbx.uid, sbx.gid, *settings)
    sbx.spawn = spawn_as_the_runtime
    return sbx
