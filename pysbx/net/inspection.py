"""What the proxy needs to look inside TLS. Only the launcher holds it: it is no part of a plan."""

import os
from collections.abc import Iterator
from contextlib import suppress

from pysbx.net.authority import Authority, as_java_store, as_pem, certificates_in
from pysbx.plan.network.model import NetworkPlan
from pysbx.plan.network.trust import BUNDLE, JAVA_STORE, system_bundle

_MAX_BUNDLE_BYTES = 2**24


class Inspection:
    """Make it before the command starts, since the command may rewrite the files that it reads."""

    def __init__(self, plan: NetworkPlan) -> None:
        assert plan.proxy
        self.authority = Authority()
        self.values = {each.name: each.real_value() for each in plan.proxy.secrets}
        system = system_bundle()
        paths = dict.fromkeys([*system, *plan.proxy.certificate_files])
        roots = list(dict.fromkeys(certificates_in(b"\n".join(_contents(*paths)))))
        self.roots = as_pem(roots).decode()  # what the real servers are verified against
        trusted = [self.authority.certificate, *roots]
        bundle = as_pem(trusted[:1]) + self.roots.encode()
        # The content of each file that makes the command trust the authority.
        self.files = dict.fromkeys([BUNDLE, *system], bundle)
        self.files[JAVA_STORE] = as_java_store(trusted)


def _contents(*paths: str) -> Iterator[bytes]:
    for path in filter(os.path.isfile, paths):
        with suppress(OSError), open(path, "rb") as file:
            yield file.read(_MAX_BUNDLE_BYTES)
