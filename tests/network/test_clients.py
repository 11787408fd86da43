"""Real clients that obey proxy variables. They are told only which certificate to trust."""

import contextlib
import json
import shutil

import pytest
from network.origin import make_site
from network.servers import HttpProxy, Server, mirror, read_exactly
from support.driver import SYSTEM_PYTHON

# Each prints "hello" once it has fetched from $SITE.
CLIENTS = {
    "curl": "curl -fsS $SITE/hello",
    "curl with SOCKS": "curl -fsS -x socks5h${all_proxy#http} $SITE/hello",
    "wget": "wget -qO- --ca-certificate cert.pem $SITE/hello",
    # What axios does: it asks the proxy for the https:// URL, and leaves TLS to it.
    "curl without a tunnel": "curl -fsS --request-target $SITE/hello $https_proxy",
    "git": "git clone -q $SITE/hello.git && cat hello/hello",
    "pip": f"{SYSTEM_PYTHON} -m pip download -q --retries 0 -i $SITE/simple hello && echo hello",
    "npm": "npm pack --registry $SITE --cafile cert.pem $SITE/hello.tgz | cut -d- -f1",
}
TOKEN = "CODEX_NETWORK_PROXY_ATTRIBUTION"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    with contextlib.closing(Server(make_site(folder))) as server:
        server.certificate = (folder / "cert.pem").read_text()
        yield server


def fetch(sbx, site, client, host, *options):
    """Return what the client printed, and the denials, when only localhost is allowed."""
    certificate = sbx.write("cert.pem", site.certificate)
    trust = ("CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT", "NODE_EXTRA_CA_CERTS")
    environ = {
        **dict.fromkeys(trust, certificate),
        "SITE": f"https://{host}:{site.port}",
        "PIP_CONFIG_FILE": "/dev/null",
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "npm_config_cache": sbx.workspace / "cache",
        "npm_config_update_notifier": "false",
    }
    report = sbx.root / "report.json"
    options = ("--allow-domain", f"localhost:{site.port}", "--report", report, *options)
    done = sbx.sh(CLIENTS[client], *options, env=environ)
    denials = json.loads(report.read_text())["denials"]
    return done, [denial for denial in denials if denial["layer"] == "network"]


@pytest.mark.parametrize("client", CLIENTS)
def test_a_client_fetches_from_the_allowed_host_and_no_other(user_sbx, site, client):
    program = client.split()[0]
    if program == "npm" and not shutil.which(program, path=user_sbx.env["PATH"]):
        pytest.skip(f"{program} is not installed")
    before = len(site.connections)
    done, denials = fetch(user_sbx, site, client, "other.localhost")
    assert "hello" not in done.stdout
    assert len(site.connections) == before
    assert (
        denials[0].items()
        >= {
            "layer": "network",
            "operation": "connect",
            "target": f"other.localhost:{site.port}",
            "hint": "--allow-domain other.localhost",
            "inferred": False,
            "remedy": {"allow_domains": ["other.localhost"]},
        }.items()
    )
    done, denials = fetch(user_sbx, site, client, "localhost")
    assert (done.stdout, denials) == ("hello\n", []), done.stderr


@pytest.mark.parametrize("profile", ["read-only", "minimal", "full-access"])
def test_the_proxy_works_under_every_profile(sbx, site, profile):
    done, _ = fetch(sbx, site, "curl", "localhost", "-p", profile)
    assert (done.stdout, done.stderr) == ("hello\n", "")


def test_a_client_still_reaches_a_server_inside(user_sbx):
    program = """
        import http.server, subprocess, threading
        server = http.server.HTTPServer(("127.0.0.1", 8000), http.server.SimpleHTTPRequestHandler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        subprocess.run(["curl", "-fsS", "http://localhost:8000/file"], check=True)
    """
    user_sbx.write("file", "inside")
    assert user_sbx.python(program, "--allow-domain", "example.org", check=True).stdout == "inside"


def test_the_api_lists_each_commands_own_denials(user_sbx, closed_port):
    targets = [f"{name}.localhost:{closed_port}" for name in "ab"]
    program = f"""
        with pysbx.Sandbox("workspace", allow_domains=["example.org"]).start() as live:
            for target in {targets}:
                done = live.run(["curl", "-so/dev/null", "--noproxy", "", target])
                print(*(denial.target for denial in done.denials if denial.layer == "network"))
    """
    assert user_sbx.api(program).stdout.splitlines() == targets


def test_the_upstream_is_used_but_neither_seen_nor_reachable(sbx, serve):
    port = serve(upstream := HttpProxy()).port
    url = f"http://me:hunter2@127.0.0.1:{port}"
    environ = dict.fromkeys(("http_proxy", "HTTPS_PROXY", "PIP_PROXY", "CARGO_HTTP_PROXY"), url)
    script = """
        curl -s http://site.example.org/; echo
        curl -s http://127.0.0.1:$(cat port)/; echo $?
        cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline > seen
    """
    sbx.write("port", str(port))
    done = sbx.sh(script, "--allow-domain", "site.example.org", env=environ)
    assert done.stdout == "upstream\n7\n"
    assert len(upstream.heads) == 1
    seen = (sbx.workspace / "seen").read_text()
    assert "https_proxy=" in seen
    assert "hunter2" not in seen
    assert f"127.0.0.1:{port}" not in seen


def test_explain_says_what_an_upstream_leaves_unchecked(user_sbx, closed_port):
    environ = {"https_proxy": f"http://me:hunter2@127.0.0.1:{closed_port}"}
    for form in ([], ["--json"]):
        done = user_sbx.pysbx("explain", "--allow-domain", "example.org", *form, env=environ)
        assert "only names and literal addresses" in " ".join(done.stdout.split())
        assert "hunter2" not in done.stdout


@pytest.fixture
def own_proxy(serve):
    """A proxy like Codex's, which wants the attribution frame."""

    def handle(connection):
        if read_exactly(connection, 17) == b"\0CDXPXY1\0\7hunter2":
            mirror(connection)

    server = serve(handle)
    server.environ = {"http_proxy": f"http://127.0.0.1:{server.port}", TOKEN: "hunter2"}
    return server


THROUGH_THE_BRIDGE = """
    curl -s http://site.example.org/a | grep -o 'http://site.example.org/a'
    cat /proc/[0-9]*/environ 2>/dev/null | grep -ac hunter[2]
"""


def test_the_bridge_sends_the_token_and_hides_it(sbx, own_proxy):
    done = sbx.sh(THROUGH_THE_BRIDGE, "--network", "proxy", env=own_proxy.environ)
    assert done.stdout == "http://site.example.org/a\n0\n"


def managed(sbx, ports, environ):
    root = {"path": {"type": "special", "value": {"kind": "root"}}, "access": "read"}
    files = {"type": "restricted", "entries": [root]}
    profile = {"type": "managed", "file_system": files, "network": "enabled"}
    return sbx.host(
        sbx.install.launcher,
        *("--sandbox-policy-cwd", sbx.workspace, "--permission-profile", json.dumps(profile)),
        *("--managed-network", json.dumps({"loopbackPorts": ports})),
        *("--", "sh", "-c", THROUGH_THE_BRIDGE),
        env=environ,
    )


def test_codexs_managed_network_bridges_only_its_ports(sbx, own_proxy, closed_port):
    nowhere = managed(sbx, [], own_proxy.environ)
    assert nowhere.stdout == "0\n"
    refused = managed(sbx, [closed_port], own_proxy.environ)
    assert (refused.stdout, own_proxy.connections) == ("", [])
    assert "loopbackPorts" in refused.stderr
    bridged = managed(sbx, [own_proxy.port], own_proxy.environ)
    assert bridged.stdout == "http://site.example.org/a\n0\n"
