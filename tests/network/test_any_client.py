"""Programs that know nothing of proxies reach an allowed host, and no other."""

import base64
import json
import re
import shutil
import socket
import subprocess

import pytest
from files.test_images import add_programs
from hosts.simulated import with_masked_proc
from network.origin import behind_tls
from network.servers import HttpProxy, echo, mirror, read_exactly, read_head
from network.test_ssh import LOG_IN, sshd  # noqa: F401
from network.world import ADDRESS
from support.driver import SYSTEM_PYTHON

SITE, OTHER = "site.example.org", "other.example.org"
VALUE = "real-0123456789/abcdefghij+klmnopqrstuv"
NO_VARIABLES = "unset $(env | grep -io '^[a-z_]*proxy'); "
ALLOW = ("--allow-domain", SITE, "--allow-domain", ADDRESS)
SOURCES = {
    "Fetch.java": """class Fetch { public static void main(String[] words) throws Exception {
        var request = java.net.URI.create(words[0]).toURL().openConnection();
        request.setRequestProperty("Authorization", "Bearer " + System.getenv("TOKEN"));
        request.getInputStream().transferTo(System.out); } }""",
    "fetch.go": """package main
        import ("io"; "net/http"; "os")
        func main() {
            request, _ := http.NewRequest("GET", os.Args[1], nil)
            request.Header.Set("Authorization", "Bearer " + os.Getenv("TOKEN"))
            answer, err := http.DefaultClient.Do(request)
            if err != nil { println(err.Error()); os.Exit(1) }
            io.Copy(os.Stdout, answer.Body) }""",
}
BUILD = {
    "java": "javac Fetch.java",
    # Without cgo it would be static too, but the standard library would be compiled anew.
    "go": "go build -ldflags '-linkmode external -extldflags -static' -o fetch fetch.go",
}
# Each asks $URL, with $TOKEN in its Authorization.
WEB_CLIENTS = {
    "curl": 'curl -fsS -H "Authorization: Bearer $TOKEN" $URL',
    "git": 'git ls-remote "${URL%%//*}//me:$TOKEN@${URL#*//}"',
    "python": SYSTEM_PYTHON
    + """ -c 'import os, urllib.request as r; e = os.environ
print(r.urlopen(r.Request(e["URL"], None, {"Authorization": "Bearer " + e["TOKEN"]})).read())'""",
    "node": """node -e 'const {URL, TOKEN} = process.env, web = require(URL.split(":")[0]);
        web.get(URL, {agent: new web.Agent(), auth: "me:" + TOKEN},
            r => r.pipe(process.stdout))'""",
    "java": "java -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -cp $BUILT Fetch $URL",
    "go": "GODEBUG=netdns=go $BUILT/fetch $URL",
}


@pytest.fixture
def built(install, client):
    """The folder of a client that has to be compiled."""
    if not shutil.which(client.replace("python", "python3")):
        pytest.skip(f"{client} is not installed")
    folder = install.folder / f"client-{client}"
    if client in BUILD and not folder.exists():
        folder.mkdir()
        for name, text in SOURCES.items():
            (folder / name).write_text(text)
        subprocess.run(BUILD[client], shell=True, cwd=folder, check=True)
    return folder


class Login:
    """Asks for a login, and notes the requests that have one."""

    def __init__(self):
        self.logins = []

    def __call__(self, connection):
        while True:
            login = re.findall(rb"(?im)^authorization: (.*)\r", read_head(connection))
            self.logins += login
            status = b"200 OK" if login else b"401 No\r\nWWW-Authenticate: Basic realm=x"
            connection.sendall(b"HTTP/1.1 %s\r\nContent-Length: 0\r\n\r\n" % status)


def run(sbx, script, *options, **environ):
    report = sbx.root / "report.json"
    environ = {"TOKEN": VALUE, **environ}
    done = sbx.sh(NO_VARIABLES + script, "--report", report, *options, env=environ, timeout=110)
    return done, json.loads(report.read_text())


@pytest.mark.parametrize(
    "client",
    # The others take minutes on an emulated machine.
    [pytest.param(x, marks=[pytest.mark.kernels("6.1")] * (x == "curl")) for x in WEB_CLIENTS],
)
def test_a_web_client_reaches_the_allowed_host_and_no_other(world, user_sbx, serve, built, client):
    server = serve(site := Login(), ADDRESS, 80)
    script = f"""export TOKEN=t URL=http://{OTHER}/; {WEB_CLIENTS[client]} && exit 9
        URL=http://{SITE}/; {WEB_CLIENTS[client]}"""
    done, report = run(user_sbx, script, *ALLOW, BUILT=built)
    assert done.returncode == 0, done.stderr
    assert site.logins
    assert report["connections"] == {f"{SITE}:80": len(server.connections)}
    denial = next(each for each in report["denials"] if each["layer"] == "network")
    assert (denial["target"], denial["hint"]) == (OTHER, f"--allow-domain {OTHER}")
    assert world == {SITE}


@pytest.mark.parametrize("client", WEB_CLIENTS)
def test_a_web_client_uses_a_secret_with_no_option(world, user_sbx, serve, built, client):
    serve(behind_tls(user_sbx.outside, site := Login(), [SITE]), ADDRESS, 443)
    options = ("--secret", f"TOKEN@{SITE}", "--allow-domain", ADDRESS)
    trust = {"SSL_CERT_FILE": user_sbx.outside / "cert.pem", "URL": f"https://{SITE}/"}
    done, _ = run(user_sbx, WEB_CLIENTS[client], *options, BUILT=built, **trust)
    assert done.returncode == 0, done.stderr
    basic = "Basic " + base64.b64encode(f"me:{VALUE}".encode()).decode()
    assert site.logins[0].decode() in (f"Bearer {VALUE}", basic)


@pytest.mark.parametrize("profile", ["workspace", "full-access"])
def test_the_systems_list_of_authorities_has_ours(world, sbx, serve, profile):
    serve(behind_tls(sbx.outside, site := Login(), [SITE]), ADDRESS, 443)
    options = ("-p", profile, "--secret", f"TOKEN@{SITE}", "--allow-domain", ADDRESS)
    trust = {"SSL_CERT_FILE": sbx.outside / "cert.pem", "URL": f"https://{SITE}/"}
    # As wget does, this goes by no variable.
    script = f"unset SSL_CERT_FILE CURL_CA_BUNDLE; {WEB_CLIENTS['curl']}"
    done, _ = run(sbx, script, *options, **trust)
    assert site.logins == [f"Bearer {VALUE}".encode()], done.stderr


def test_psql_reaches_the_allowed_port_and_no_other(world, sbx, serve):
    def database(connection):
        read_exactly(connection, int.from_bytes(read_exactly(connection, 4)) - 4)
        said = b"SFATAL\0Mgreetings from the database\0\0"
        connection.sendall(b"E" + (len(said) + 4).to_bytes(4) + said)

    servers = [serve(database, ADDRESS, port) for port in (5432, 5433)]
    login = "sslmode=disable gssencmode=disable user=me"
    script = f"psql '{login} host={SITE}'; psql '{login} host={SITE} port=5433'"
    done, _ = run(
        sbx, script, "--allow-domain", f"{SITE}:5432", "--allow-domain", f"{ADDRESS}:5432"
    )
    assert done.stderr.count("greetings from the database") == 1
    assert f"blocked connect: {SITE}:5433; allow it with --allow-domain {SITE}" in done.stderr
    assert [len(each.connections) for each in servers] == [1, 0]


def test_ssh_reaches_a_host_that_also_has_a_secret(sshd, world, user_sbx, serve):  # noqa: F811
    serve(sshd._handle, ADDRESS, 22)
    script = f"ssh {LOG_IN} me@{OTHER} true; ssh {LOG_IN} me@{SITE} true"
    done, _ = run(user_sbx, script, "--secret", f"TOKEN@{SITE}", "--allow-domain", ADDRESS)
    assert f"Could not resolve hostname {OTHER}" in done.stderr
    assert f"me@{SITE}: Permission denied (publickey" in done.stderr  # the server's own answer


@pytest.mark.kernels("6.1")
@pytest.mark.parametrize("profile", ["agent", "minimal", "full-access"])
def test_a_refused_connect_fails_and_every_port_stays_free(world, sbx, serve, profile):
    serve(echo, ADDRESS, 5432)
    talk = "c = socket.create_connection(({!r}, {})); c.send(b'x'); assert c.recv(1) == b'x'".format
    statements = {
        "own = socket.create_server(('0.0.0.0', 5432))": "ok",
        talk(SITE, 5432): "ok",
        talk(ADDRESS, 5432): "ok",
        "socket.create_connection(('127.0.0.1', 5432)); own.accept()": "ok",
        "socket.create_connection(('127.0.0.1', 5433))": "ECONNREFUSED",
        "socket.create_connection(('192.0.2.11', 5432))": "ENETUNREACH",
        "socket.create_connection(('198.18.0.99', 5432))": "ENETUNREACH",
    }
    assert sbx.attempt([*statements], "-p", profile, *ALLOW) == [*statements.values()]


def test_a_name_that_resolves_to_a_local_address_is_still_refused(world, user_sbx, serve):
    server = serve(mirror, ADDRESS, 80)
    done, report = run(user_sbx, f"curl -s http://{SITE}/", "--allow-domain", SITE)
    assert (done.stdout, server.connections, report["connections"]) == ("", [], {})
    assert f"--allow-domain {ADDRESS}:80" in done.stderr


def test_the_rule_for_its_address_does_not_undo_a_hosts_url_rules(world, user_sbx, serve):
    serve(mirror, ADDRESS, 80)
    script = f"""for words in {SITE}/a {SITE}/b '-H Host:{SITE} {ADDRESS}/b'; do
        curl -so /dev/null -w '%{{http_code}} ' $words; done"""
    done, _ = run(user_sbx, script, "--allow-url", f"http://{SITE}/a", "--allow-domain", ADDRESS)
    assert done.stdout == "200 403 000 "


def test_a_bridged_proxy_gets_the_connections_too(world, user_sbx, serve):
    environ = {"https_proxy": f"http://127.0.0.1:{serve(upstream := HttpProxy()).port}"}
    talk = f"c = socket.create_connection(('{SITE}', 22)); c.send(b'x'); assert c.recv(1) == b'x'"
    assert user_sbx.attempt(talk, "--network", "proxy", env=environ) == "ok"
    assert upstream.heads[0].startswith(f"CONNECT {SITE}:22 ".encode())
    assert not world


def test_each_result_counts_its_own_connections(world, user_sbx, serve):
    serve(mirror, ADDRESS, 80)
    fetch = f"curl -so /dev/null --noproxy '*' {SITE}"
    done = user_sbx.api(f"""
        box = pysbx.Sandbox(allow_domains={[SITE, ADDRESS]})
        print(box.run({fetch!r}, shell=True).connections)
        with box.start() as live, live.shell() as shell:
            print(live.run({f"{fetch}; {fetch}"!r}, shell=True).connections)
            print(shell.run({fetch!r}).connections, live.run("true").connections)
    """)
    once, twice = ({f"{SITE}:80": count} for count in (1, 2))
    assert done.stdout == f"{once}\n{twice}\n{once} {{}}\n"


def test_500_connections_and_stalled_clients_leave_memory_bounded(world, user_sbx, serve):
    def flood(connection):
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2**16)
        connection.recv(2**16)
        connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 8000000\r\n\r\n" + block)
        connection.recv(1)

    block = bytes(2**19)
    serve(flood, ADDRESS, 80)
    inside = f"""
import socket, sys, time
held = []
for _ in range(500):
    held.append(client := socket.socket())
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    client.connect(("{SITE}", 80))
    client.send(b"GET / HTTP/1.1\\r\\nHost: {SITE}\\r\\n\\r\\n")
print(sum(each.recv(12) == b"HTTP/1.1 200" for each in held))
"""
    done = user_sbx.api(
        f"""
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (4096, 4096))
        peak = lambda: int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) // 1024
        box = pysbx.Sandbox(secrets=["TOKEN@{SITE}"], allow_domains=["{ADDRESS}"])
        box.run("true")
        before = peak()
        box.run([{SYSTEM_PYTHON!r}, "-c", {inside!r}], check=True)
        print(peak() - before)
        """,
        env={"TOKEN": VALUE},
    )
    served, megabytes = map(int, done.stdout.split())
    assert served == 500
    assert megabytes < 250


def test_git_pushes_and_npm_logs_in_with_a_secret(world, user_sbx, serve):
    def host(connection):
        while True:
            head = read_head(connection).decode()
            logins.extend(login := re.findall(r"(?im)^authorization: (.*)\r", head))
            length = re.findall(r"(?im)^content-length: (\d+)", head)
            sent = read_exactly(connection, int(length[0]) if length else 0)
            kind, body = "json", b'{"username": "me"}'
            if login and "receive-pack" in head:
                is_greeting = head.startswith("GET")
                words = [
                    "git",
                    "receive-pack",
                    "--stateless-rpc",
                    *["--advertise-refs"] * is_greeting,
                ]
                body = b"001f# service=git-receive-pack\n0000" * is_greeting
                body += subprocess.check_output([*words, remote], input=sent)
                kind = "x-git-receive-pack-" + ("advertisement" if is_greeting else "result")
            status = "200 OK" if login else "401 No\r\nWWW-Authenticate: Basic realm=x"
            fields = f"Content-Type: application/{kind}\r\nContent-Length: {len(body)}"
            connection.sendall(f"HTTP/1.1 {status}\r\n{fields}\r\n\r\n".encode() + body)

    logins, remote = [], user_sbx.install.folder / "pushed.git"
    subprocess.run(["git", "init", "-q", "--bare", remote], check=True)
    serve(behind_tls(user_sbx.outside, host, [SITE]), ADDRESS, 443)
    script = f"""set -e; git init -q /tmp/r; cd /tmp/r; git commit -qm pushed --allow-empty
        git push -q https://me:$TOKEN@{SITE}/r HEAD:refs/heads/new
        npm whoami --cache /tmp/npm --no-update-notifier \
            --registry https://{SITE}/ --//{SITE}/:_authToken=$TOKEN"""
    options = ("--private-tmp", "--secret", f"TOKEN@{SITE}", "--allow-domain", ADDRESS)
    done, _ = run(user_sbx, script, *options, SSL_CERT_FILE=user_sbx.outside / "cert.pem")
    assert done.stdout == "me\n", done.stderr
    assert f"Bearer {VALUE}" in logins
    assert (
        subprocess.check_output(["git", "-C", remote, "log", "--format=%s", "new"]) == b"pushed\n"
    )


def test_without_a_connector_the_variables_still_work_and_the_gap_is_named(world, user_sbx, serve):
    serve(mirror, ADDRESS, 80)
    with_masked_proc(user_sbx)
    script = f"curl -s --noproxy '*' {SITE}/direct; curl -s {SITE}/proxied"
    report = user_sbx.report(*ALLOW, "--", "sh", "-c", script)
    assert report["connections"] == {f"{SITE}:80": 1}
    assert "only programs that obey proxy variables" in report["layers"]["network"]["lacks"][0]


def test_names_resolve_in_an_image(world, user_sbx, serve):
    serve(echo, ADDRESS, 7)
    add_programs(image := user_sbx.root / "image", "bash")
    script = f"exec 3<>/dev/tcp/{SITE}/7; echo hello >&3; read word <&3; echo $word"
    done = user_sbx.run("--rootfs", image, *ALLOW, "--", "bash", "-c", script)
    assert done.stdout == "hello\n", done.stderr
