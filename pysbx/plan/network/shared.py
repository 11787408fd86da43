"""The network of the container profile, which has no namespace and can replace no file."""

import os

from pysbx._errors import ProfileError
from pysbx.plan.network import trust
from pysbx.plan.network.model import NetworkPlan


def on_a_shared_loopback(plan: NetworkPlan, folder: str) -> NetworkPlan:
    """Return a plan for the container's own loopback. `folder` can hold the certificates."""
    for name in plan.loopback_secrets().values():
        raise ProfileError(
            f"the container profile cannot send ${name} to localhost: the command shares that "
            "address, and could listen for the secret itself.",
            fix="name the server by another address, or drop that secret",
        )
    plan = plan._replace(
        # Stage two makes each connection, so it needs neither a second family nor port 53.
        listeners=tuple([x for x in plan.listeners if x.host != "::1" and x.kind != "dns"]),
        publish_ports=(),  # the container's processes reach the command's servers anyway
        substitutes=(),
        key=os.urandom(16).hex(),
    )
    if not plan.proxy:
        return plan
    stem = f"{folder}/.pysbx-certificates-{os.urandom(8).hex()}"
    files = {trust.BUNDLE: f"{stem}.pem", trust.JAVA_STORE: f"{stem}.p12"}
    java = {x: y.replace(trust.JAVA_STORE, f"{stem}.p12") for x, y in plan.append_env.items()}
    return plan._replace(
        # glibc then looks names up over TCP, and tries no domain of the container's first.
        set_env={x: files.get(y, y) for x, y in plan.set_env.items()} | {"LOCALDOMAIN": "."},
        append_env=java | {"RES_OPTIONS": "use-vc"},
        trust_files=tuple(files.items()) if plan.proxy.inspects else (),
    )
