"""The variables that make ordinary clients find the proxy."""

import os
from collections.abc import Callable, Mapping, Sequence
from urllib.parse import urlsplit

from pysbx import _native
from pysbx.plan.network.model import NetworkPlan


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

NODE_PRELOAD = f"{_native.PACKAGE}/net/node_proxy.cjs"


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
    plan: NetworkPlan, environ: Mapping[str, str], is_readable: Callable[[str], bool]
) -> NetworkPlan:
    """Add what Java and Node need, since neither reads the proxy variables by itself."""
    appended = {}
    notes = plan.notes
    no_proxy = plan.set_env.get("no_proxy", environ.get("no_proxy") or environ.get("NO_PROXY", ""))
    if java_options := _java_options(plan.set_env, no_proxy):
        appended["JAVA_TOOL_OPTIONS"] = java_options
    preload = os.path.realpath(NODE_PRELOAD)
    if is_readable(preload):
        quoted = preload.replace("\\", "\\\\").replace('"', '\\"')
        appended["NODE_OPTIONS"] = f'--require "{quoted}"'
    else:
        notes += (
            f"A Node without --use-env-proxy will not use the proxy, as it cannot read {preload}.",
        )
    return plan._replace(
        set_env={**plan.set_env, "NODE_USE_ENV_PROXY": "1"}, append_env=appended, notes=notes
    )


def _java_options(variables: Mapping[str, str], no_proxy: str) -> str:
    options = []
    for scheme in ("http", "https"):
        names = (f"{scheme}_proxy", f"{scheme.upper()}_PROXY", "all_proxy", "ALL_PROXY")
        value = next((variables[name] for name in names if name in variables), None)
        if value is None:
            continue
        url = urlsplit(value if "://" in value else f"http://{value}")
        if url.scheme == "http":
            options += [f"-D{scheme}.proxyHost={url.hostname}", f"-D{scheme}.proxyPort={url.port}"]
    if not options:
        return ""
    # Java exempts every loopback name unless the list is empty, so it is all of them or none.
    direct_hosts = {entry.strip() for entry in no_proxy.split(",")}
    exempt = "localhost" if {"localhost", "127.0.0.1"} <= direct_hosts else ""
    return " ".join([*options, f"-Dhttp.nonProxyHosts={exempt}"])
