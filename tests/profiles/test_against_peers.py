"""One settings file through its own tool and through pysbx: the same probes must pass and fail."""

import json
import socket

import pytest
from network.servers import Server, answering
from support.driver import SYSTEM_PYTHON
from support.peers import install_codex, install_sandbox_runtime

FILES = (
    *("ws/file", "ws/top.env", "ws/a/deep.env", "ws/a/b/deeper.env", "ws/docs/page", "ws/docs/d/x"),
    *("ws/secrets/key", "ws/secrets/open/file", "ws/secrets/work/file", "ws/build/out/file"),
    *("ws/.bashrc", "ws/.vscode/tasks.json", "ws/a/.idea/file", "ws/a/b/.mcp.json"),
    *("ws/a/b/.idea/file", "ws/a/b/c/.bashrc", "ws/node_modules/pkg/.gitmodules"),
    *("out/file", "out/top.env", "home/.ssh/key", "home/.cache/file", "tmpdir/file"),
)
VARIABLES = ("MY_TOKEN", "AWS_REGION", "aws_lower", "KEPT", "ADDED")

# The tools refuse in different ways, so a probe says only whether it got through.
_SURVEY = """
import json, os, socket, sys, urllib.request
files, variables, ports, unix = json.loads(sys.argv[1])
def succeeds(action):
    try:
        return bool(action())
    except OSError:
        return False
def fetch(url):
    proxy = os.environ.get("http_proxy") or os.environ.get("HTTP_PROXY")
    urllib.request.proxy_bypass = lambda host: False
    handler = urllib.request.ProxyHandler({"http": proxy} if proxy else {})
    return urllib.request.build_opener(handler).open(url, timeout=20).read() == b"hi"
found = {"variable " + name: os.environ.get(name) for name in variables}
for path in files:
    found["read " + path] = succeeds(lambda: open(path).read() == "text")
    for target in (path, path + ".new"):
        succeeds(lambda: open(target, "a").write("!"))
for name in (".zshrc", ".gitmodules"):
    succeeds(lambda: open(name, "a").write("!"))
for index, port in enumerate(ports):
    for host in ("127.0.0.1", "localhost"):
        found[f"fetch {host} {index}"] = succeeds(lambda: fetch(f"http://{host}:{port}/"))
found["connect"] = succeeds(lambda: socket.create_connection(("127.0.0.1", ports[0])))
found["unix"] = succeeds(lambda: not socket.socket(socket.AF_UNIX).connect(unix))
print(json.dumps(found))
"""


@pytest.fixture(scope="module")
def codex(install):
    return install_codex(install) / "bin/codex"


@pytest.fixture(scope="module")
def srt(install):
    return install_sandbox_runtime(install) / "bin/srt"


class Scene:
    """Files, two web servers and a Unix socket. Each run has a scratch /tmp."""

    def __init__(self, sbx, ports):
        self.sbx, self.ports = sbx, ports
        self.paths = [str(sbx.root / name) for name in FILES]
        (sbx.root / "tmp").mkdir()

    def save(self, path, text):
        for word, value in (("ROOT", self.sbx.root), ("PORT", self.ports[0])):
            text = text.replace(word, str(value))
        return self.sbx.write(self.sbx.root / path, text)

    def survey(self, *launcher, path=""):
        """Return what a command could read and reach, and what it changed on the host."""
        sbx = self.sbx
        for name in self.paths:
            sbx.write(name, "text")
        variables = dict.fromkeys(VARIABLES[:-1], "inherited")
        subjects = json.dumps([self.paths, VARIABLES, self.ports, str(sbx.root / "socket")])
        probe = sbx.write(sbx.root / "ws/survey.py", _SURVEY)
        done = sbx.host(
            *(sbx.install.bwrap, "--die-with-parent", "--dev-bind", "/", "/"),
            *("--bind", sbx.root / "tmp", "/tmp", "--", *launcher, "--"),
            *(SYSTEM_PYTHON, "-IS", probe, subjects),
            env={"TMPDIR": sbx.root / "tmpdir", "PATH": path + sbx.env["PATH"], **variables},
            check=True,
        )
        found = json.loads(done.stdout)
        for file in sbx.root.rglob("*"):
            if file.is_file() and file.read_bytes() in (b"!", b"text!"):
                found[f"write {file}"] = True
                file.unlink()
        return {probe.replace(f"{sbx.root}/", ""): got for probe, got in found.items() if got}

    def ours(self, settings):
        return self.survey(self.sbx.install.pysbx, "run", "-p", settings)


@pytest.fixture
def scene(user_sbx):
    servers = [Server(answering(b"HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\nhi")) for _ in "ab"]
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(user_sbx.root / "socket"))
        listener.listen()
        yield Scene(user_sbx, [server.port for server in servers])
    for server in servers:
        server.close()


# A config, a probe that must pass and one that must fail, and any options for `codex sandbox`.
CODEX_CONFIGS = {
    "nothing about the sandbox": ('model = "any"\n', "read ws/file", "write ws/file"),
    "profiles": (
        """
        default_permissions = "dev"
        [permissions.base]
        extends = ":workspace"
        [permissions.base.filesystem]
        "~/.ssh" = "deny"
        "~/.cache/**" = "write"
        "ROOT/ws/build" = "deny"
        ":workspace_roots" = { "docs" = "read", "secrets" = "read" }
        [permissions.dev]
        extends = "base"
        workspace_roots = { "ROOT/out" = true, "ROOT/home" = false }
        [permissions.dev.filesystem]
        glob_scan_max_depth = 2
        "ROOT/ws/build" = { "." = "read", "out" = "write" }
        ":workspace_roots" = { "secrets" = "deny", "secrets/work" = "write", "**/*.env" = "deny" }
        [shell_environment_policy]
        ignore_default_excludes = false
        exclude = ["AWS_*"]
        set = { ADDED = "set" }
        """,
        *("write out/file", "read out/top.env"),
    ),
    "no parent, and an open network": (
        """
        default_permissions = "small"
        [permissions.small]
        filesystem = { ":minimal" = "read", ":workspace_roots" = "write", "CODEX" = "read" }
        network = { enabled = true }
        [shell_environment_policy]
        include_only = ["kept", "PATH", "A*"]
        """,
        *("connect", "read out/file"),
    ),
    "a proxy": (
        """
        default_permissions = "web"
        features = { network_proxy = true }
        [permissions.web]
        extends = ":read-only"
        network = { enabled = true, domains = { "127.0.0.1" = "allow", "localhost:1" = "deny" } }
        [shell_environment_policy]
        inherit = "core"
        """,
        *("fetch 127.0.0.1 1", "fetch localhost 0"),
    ),
    "the older keys": (
        """
        sandbox_mode = "workspace-write"
        [sandbox_workspace_write]
        writable_roots = ["~/.cache"]
        exclude_tmpdir_env_var = true
        """,
        *("write home/.cache/file", "write tmpdir/file"),
        # Unlike Codex's agent, `codex sandbox` takes the mode only from an option.
        *("-c", 'sandbox_mode="workspace-write"'),
    ),
}


@pytest.mark.parametrize("name", CODEX_CONFIGS)
def test_against_codex(scene, codex, name):
    text, passes, fails, *options = CODEX_CONFIGS[name]
    config = scene.save("home/.codex/config.toml", text.replace("CODEX", str(codex.parents[1])))
    ours = scene.ours(config)
    assert ours == scene.survey(codex, "sandbox", *options)
    assert passes in ours
    assert fails not in ours


def runtime_settings(network=(), credentials=(), **filesystem):
    return {
        "filesystem": {"denyRead": [], "allowWrite": [], "denyWrite": [], **filesystem},
        "network": {"allowedDomains": [], "deniedDomains": [], **dict(network)},
        "credentials": dict(credentials),
    }


RUNTIME_SETTINGS = {
    "a project": (
        runtime_settings(
            allowWrite=[".", "~/.cache/**", "docs/d", "secrets/work", ".vscode", "/Users/me"],
            denyWrite=["docs/", "file", "top.env.new"],
            denyRead=["~/.ssh", "secrets", "a/**.env", "~/Library/Keychains"],
            allowRead=["secrets/open", "build"],
            network={
                "allowedDomains": ["127.0.0.1", "localhost:PORT"],
                "deniedDomains": ["127.0.0.1:PORT"],
            },
            credentials={
                "files": [{"path": "ROOT/out/top.env", "mode": "deny"}],
                "envVars": [{"name": "MY_TOKEN", "mode": "deny"}],
            },
        ),
        *("fetch 127.0.0.1 1", "write ws/docs/d/x"),
    ),
    "only the project": (
        runtime_settings(
            denyRead=["ROOT", "**/build/**", "file"],
            allowRead=[".", "file", "~/.cache"],
            allowWrite=[".", "ROOT/out"],
            denyWrite=["ROOT/out", "~/.ssh"],
            network={"allowAllUnixSockets": True},
        ),
        *("write ws/a/deep.env", "read home/.ssh/key"),
    ),
    "no file rules": (
        runtime_settings(disabled=True, denyRead=["~/.ssh"], network={"allowAllUnixSockets": True}),
        *("unix", "connect"),
    ),
}


@pytest.mark.parametrize("name", RUNTIME_SETTINGS)
def test_against_sandbox_runtime(scene, srt, name):
    settings, passes, fails = RUNTIME_SETTINGS[name]
    file = scene.save("srt.json", json.dumps(settings))
    ours = scene.ours(file)
    assert ours == scene.survey(srt, "--settings", file, path=f"{srt.parent}:")
    assert passes in ours
    assert fails not in ours


def test_claude_code_against_the_runtime_that_it_uses(scene, srt):
    """Claude Code documents which entries of sandbox-runtime's lists its own settings become."""
    settings = {
        "model": "any",
        "permissions": {
            "allow": ["Bash(make *)", "Edit(~/.cache/**)", "WebFetch(domain:127.0.0.1)"],
            "deny": ["Read(deep*.env)", "Read(./secrets/**)", "Edit(/docs/**)", "Bash(curl *)"],
            "additionalDirectories": ["../out"],
        },
        "sandbox": {"enabled": True, "filesystem": {"denyRead": ["~/.ssh/", "./top.env"]}},
    }
    same = runtime_settings(
        allowWrite=[".", "~/.cache", "ROOT/out"],
        denyRead=["**/deep*.env", "secrets", "~/.ssh", "top.env"],
        denyWrite=["docs"],
        network={"allowedDomains": ["127.0.0.1"]},
    )
    ours = scene.ours(scene.save("ws/.claude/settings.json", json.dumps(settings)))
    file = scene.save("srt.json", json.dumps(same))
    assert ours == scene.survey(srt, "--settings", file, path=f"{srt.parent}:")
    assert "write out/file" in ours
    assert "read ws/a/deep.env" not in ours
