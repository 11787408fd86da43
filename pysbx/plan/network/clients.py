"""The variables and settings that make ordinary clients find the proxy."""

import os
from collections.abc import Callable, Mapping, Sequence

from pysbx import _native
from pysbx.plan.network import host_files
from pysbx.plan.network.model import LOOPBACK_ADDRESSES, NetworkPlan


def _in_both_cases(*names: str) -> tuple[str, ...]:
    return (*names, *map(str.lower, names))


_COMMON = _in_both_cases("HTTP_PROXY", "HTTPS_PROXY", "WS_PROXY", "WSS_PROXY", "ALL_PROXY")
_FTP = _in_both_cases("FTP_PROXY")
_YARN = ("YARN_HTTP_PROXY", "YARN_HTTPS_PROXY")
PROXY_VARIABLES = (
    *_COMMON,
    *_FTP,
    *_YARN,
    *_in_both_cases("NPM_CONFIG_PROXY", "NPM_CONFIG_HTTP_PROXY", "NPM_CONFIG_HTTPS_PROXY"),
    "BUNDLE_HTTP_PROXY",
    "BUNDLE_HTTPS_PROXY",
    "DOCKER_HTTP_PROXY",
    "DOCKER_HTTPS_PROXY",
    "PIP_PROXY",
)
BYPASS_VARIABLES = (*_in_both_cases("NO_PROXY", "NPM_CONFIG_NOPROXY"), "BUNDLE_NO_PROXY")

# From 3.9 on, Maven ignores Java's proxy properties without this one.
_MAVEN_FOLLOWS_JAVA = "-Daether.connector.http.useSystemProperties=true"


def variables_for(port: int, direct_hosts: Sequence[str]) -> dict[str, str]:
    """Return the variables that point at the built-in proxy."""
    # ALL_PROXY gets the HTTP form too: httpx refuses to start on a SOCKS one without an extra.
    # npm's own variables are set because they beat a proxy named in .npmrc.
    http_names = (*_COMMON, *_YARN, "npm_config_proxy", "npm_config_https_proxy")
    return {
        **dict.fromkeys(http_names, f"http://127.0.0.1:{port}"),
        **dict.fromkeys(_FTP, f"socks5h://127.0.0.1:{port}"),
        **dict.fromkeys(("NO_PROXY", "no_proxy", "npm_config_noproxy"), ",".join(direct_hosts)),
        "ELECTRON_GET_USE_PROXY": "true",
    }


def add_runtime_settings(
    plan: NetworkPlan,
    http_ports: Mapping[str, int | None],
    environ: Mapping[str, str],
    is_readable: Callable[[str], bool],
) -> NetworkPlan:
    """Add what Java, Node and ssh need, since none of them reads the proxy variables by itself.

    `http_ports` has the inside port that each of those names, or None if that is no HTTP proxy.
    """
    appended = {}
    notes = plan.notes
    no_proxy = plan.set_env.get("no_proxy", environ.get("no_proxy") or environ.get("NO_PROXY", ""))
    direct_hosts = {entry.strip() for entry in no_proxy.split(",")}
    if java_options := _java_options(http_ports, direct_hosts):
        appended["JAVA_TOOL_OPTIONS"] = java_options
    preload = os.path.realpath(_native.NODE_PRELOAD)
    if is_readable(preload):
        quoted = preload.replace("\\", "\\\\").replace('"', '\\"')
        appended["NODE_OPTIONS"] = f'--require "{quoted}"'
    else:
        notes += (
            f"A Node without --use-env-proxy will not use the proxy, as it cannot read {preload}.",
        )
    helper = _native.PROXY_CONNECT
    if not (is_readable(helper) and helper.isprintable()):
        notes += (f"ssh will not use the proxy, as it cannot run {helper}.",)
    elif port := _port_for("https", http_ports):
        # The built-in proxy has made its choice of these. The caller's never gets them.
        direct = [
            x for x in ("localhost", *LOOPBACK_ADDRESSES) if x in direct_hosts or not plan.proxy
        ]
        settings = _ssh_settings(helper, port, direct)
        plan = plan.substituting(host_files.system_ssh_config_with(settings))
    return plan._replace(
        set_env={**plan.set_env, "NODE_USE_ENV_PROXY": "1"}, append_env=appended, notes=notes
    )


def _ssh_settings(helper: str, port: int, direct_hosts: Sequence[str]) -> bytes:
    # ssh replaces its % tokens, and then gives the line to a shell.
    program = "'" + helper.replace("%", "%%").replace("'", "'\\''") + "'"
    hosts = ",".join(["*", *(f"!{host}" for host in direct_hosts)])
    return os.fsencode(
        "# Added by pysbx: the way out of the sandbox is its proxy.\n"
        f"Match host {hosts}\n"
        f"    ProxyCommand {program} {port} '%h' %p\n"
    )


def _port_for(scheme: str, http_ports: Mapping[str, int | None]) -> int | None:
    names = (f"{scheme}_proxy", f"{scheme.upper()}_PROXY", "all_proxy", "ALL_PROXY")
    return next((http_ports[name] for name in names if name in http_ports), None)


def _java_options(http_ports: Mapping[str, int | None], direct_hosts: set[str]) -> str:
    options = []
    for scheme in ("http", "https"):
        if port := _port_for(scheme, http_ports):
            options += [f"-D{scheme}.proxyHost=127.0.0.1", f"-D{scheme}.proxyPort={port}"]
    if not options:
        return ""
    # Java exempts every loopback name unless the list is empty, so it is all of them or none.
    exempt = "localhost" if {"localhost", "127.0.0.1"} <= direct_hosts else ""
    return " ".join([*options, _MAVEN_FOLLOWS_JAVA, f"-Dhttp.nonProxyHosts={exempt}"])
