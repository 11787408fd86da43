"""The variables that name a proxy."""

from collections.abc import Sequence


def _in_both_cases(*names: str) -> tuple[str, ...]:
    return (*names, *map(str.lower, names))


_COMMON = _in_both_cases("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")
_YARN = ("YARN_HTTP_PROXY", "YARN_HTTPS_PROXY")
PROXY_VARIABLES = (
    *_COMMON,
    *_in_both_cases("WS_PROXY", "WSS_PROXY", "FTP_PROXY"),
    *_YARN,
    *_in_both_cases("NPM_CONFIG_PROXY", "NPM_CONFIG_HTTP_PROXY", "NPM_CONFIG_HTTPS_PROXY"),
    "BUNDLE_HTTP_PROXY",
    "BUNDLE_HTTPS_PROXY",
    "DOCKER_HTTP_PROXY",
    "DOCKER_HTTPS_PROXY",
    "PIP_PROXY",
)
BYPASS_VARIABLES = (*_in_both_cases("NO_PROXY", "NPM_CONFIG_NOPROXY"), "BUNDLE_NO_PROXY")


def variables_for(port: int, direct_hosts: Sequence[str]) -> dict[str, str]:
    """Return the variables that point at the built-in proxy.

    No program needs them, but one that obeys them is told in words why it was refused.
    """
    # ALL_PROXY gets the HTTP form too: httpx refuses to start on a SOCKS one without an extra.
    # npm's and Yarn's own variables are set because they beat a proxy named in their settings.
    names = (*_COMMON, *_YARN, "npm_config_proxy", "npm_config_https_proxy")
    return {
        **dict.fromkeys(names, f"http://127.0.0.1:{port}"),
        **dict.fromkeys(("NO_PROXY", "no_proxy", "npm_config_noproxy"), ",".join(direct_hosts)),
    }
