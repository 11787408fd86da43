"""Where the command finds the authority that the proxy signs with, for hosts that it inspects."""

import os

from pysbx.plan.network.model import NetworkPlan

BUNDLE = "/dev/.pysbx-certificates.pem"
JAVA_STORE = "/dev/.pysbx-certificates.p12"
_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)
VARIABLES = (
    *("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"),
    *("GIT_SSL_CAINFO", "PIP_CERT", "CARGO_HTTP_CAINFO", "AWS_CA_BUNDLE", "DENO_CERT"),
    "CODEX_CA_CERTIFICATE",
)


def with_trust(plan: NetworkPlan) -> NetworkPlan:
    """Point programs at the two files. Those get their content at the launch, with a new key."""
    java = f"-Djavax.net.ssl.trustStore={JAVA_STORE} -Djavax.net.ssl.trustStoreType=PKCS12"
    return plan.substituting(dict.fromkeys((BUNDLE, JAVA_STORE, *system_bundle()), b""))._replace(
        set_env={**plan.set_env, **dict.fromkeys(VARIABLES, BUNDLE)},
        append_env={"JAVA_TOOL_OPTIONS": java},
    )


def system_bundle() -> list[str]:
    """Return the real path of the host's own list of authorities, if it has one."""
    return [os.path.realpath(path) for path in _SYSTEM_BUNDLES if os.path.isfile(path)][:1]
