"""Plan the network. Every launch imports this, so what only `proxy` needs is in proxy.py."""

from collections.abc import Mapping

from pysbx._errors import ProfileError
from pysbx.plan.network import host_files
from pysbx.plan.network.model import LOOPBACK_ADDRESSES, Endpoint, Listener, NetworkPlan
from pysbx.policy.model import Network


def plan_network(network: Network, environ: Mapping[str, str]) -> NetworkPlan:
    """Plan the network from the profile and the launcher's environment."""
    plan = NetworkPlan((), (), {}, (), {}).substituting(host_files.ssh_files_of_root())
    if network.mode in ("off", "on"):
        return plan
    for port in network.allow_ports:
        if port in network.publish_ports:
            raise ProfileError(
                f"port {port} is both allowed and published, so it would lead back to itself.",
                fix=f"keep --allow-port {port} for a server on the host, "
                f"or --publish-port {port} for one inside",
            )
    listeners = tuple(
        Listener(host, port, host == "::1", Endpoint(LOOPBACK_ADDRESSES, port))
        for port in dict.fromkeys(network.allow_ports)
        for host in LOOPBACK_ADDRESSES
    )
    plan = plan._replace(
        listeners=listeners, publish_ports=tuple(dict.fromkeys(network.publish_ports))
    ).substituting(host_files.hosts_for_own_network())
    if network.mode == "loopback":
        return plan

    from pysbx.plan.network.proxy import add_proxy

    plan = add_proxy(plan, network, environ)
    for port in plan.publish_ports:
        plan.refuse_a_secret_for(port)
    return plan
