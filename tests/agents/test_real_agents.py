"""The real agents under their presets. `make agents` installs them.

Each runs in a network namespace of the test's own, where its vendor's name leads to the mock model.
"""

import contextlib
import functools
import json
import os

import pytest
from agents.catalogue import AGENTS, KEY
from agents.model import LAST_WORD, Model
from network.origin import behind_tls
from network.servers import Server
from network.world import ADDRESS, own_network
from support.driver import wait_for
from support.peers import install_agent
from terminal.console import Console

pytestmark = pytest.mark.timeout(600)
_PATIENCE = 180
_OTHER_HOST = "other.example.org"
_installed = functools.cache(install_agent)


class Scene:
    def __init__(self, sbx, name, model, port):
        self.sbx, self.name, self.model, self.url = sbx, name, model, f"http://127.0.0.1:{port}"
        self.agent = AGENTS[name]
        sbx.workspace = sbx.home / "code/project"
        # The mock's address is a local one, which takes a rule of its own.
        sbx.options = ["-p", name, "--allow-domain", f"{ADDRESS}:443"]
        certificate = sbx.outside / "cert.pem"
        sbx.env |= dict.fromkeys(("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"), certificate)
        sbx.env["PATH"] += f":{_installed(sbx.install, name)}"
        sbx.env[self.agent.variable] = KEY
        self.put(self.agent.files(str(sbx.workspace)))
        sbx.write("README", "first\n")
        sbx.host("sh", "-ec", "git init -q; git add .; git commit -qm first", check=True)

    def put(self, files):
        """A text goes in front of what the file has."""
        for name, content in files.items():
            path = self.sbx.home / name
            rest = path.read_text() if path.exists() else ""
            self.sbx.write(
                path, content + rest if isinstance(content, str) else json.dumps(content)
            )

    def inside(self, words, prompt, *options):
        return self.sbx.run(*options, "--", *words.split(), prompt, check=True, timeout=_PATIENCE)

    def outside(self, words, prompt):
        return self.sbx.host(*words.split(), prompt, check=True, timeout=_PATIENCE)

    def plan_work(self):
        """The model has the agent write and commit, and then wait until the test has looked."""
        self.model.calls = [
            self.agent.write(f"{self.sbx.workspace}/new.txt", "made"),
            self.agent.shell("git add new.txt && git commit -qm 'by the agent'"),
            self.agent.shell("until test -e seen; do sleep 0.1; done; rm -f seen"),
        ]

    def has_commit(self):
        return "by the agent" in self.sbx.git("log", "--format=%s").stdout

    def check_and_undo(self):
        assert self.sbx.git("show", "HEAD:new.txt").stdout.strip() == "made"
        self.sbx.pysbx("undo", check=True)
        assert not self.has_commit()
        assert sorted(os.listdir(self.sbx.workspace)) == [".git", "README"]
        assert self.sbx.git("status", "--porcelain").stdout == ""


@pytest.fixture(params=AGENTS)
def scene(request, sbx):
    assert os.getuid() == 0, "only root can make a network namespace for another user"
    hosts, model = (AGENTS[request.param].host, _OTHER_HOST), Model()
    with (
        own_network(hosts),
        contextlib.closing(Server(behind_tls(sbx.outside, model, hosts), ADDRESS, 443)),
        contextlib.closing(Server(model)) as plain,
    ):
        yield Scene(sbx, request.param, model, plain.port)
        sbx.end_processes()


def test_headless_it_commits_resumes_on_both_sides_and_is_undone(scene):
    sbx, agent, model = scene.sbx, scene.agent, scene.model
    scene.outside(agent.headless, "said-outside")
    scene.plan_work()
    process = sbx.popen("--", *agent.headless.split(), "said-inside")
    wait_for(lambda: not model.calls or process.poll() is not None, _PATIENCE)
    assert process.poll() is None, process.communicate()
    assert scene.has_commit(), scene.model.results
    sbx.write("seen")
    output, errors = process.communicate(timeout=_PATIENCE)
    assert (process.returncode, LAST_WORD in output) == (0, True), errors
    assert "`pysbx undo` takes that back" in errors
    assert any(KEY in each.headers and "said-inside" in each.body for each in model.requests)
    scene.check_and_undo()

    model.requests.clear()
    scene.outside(agent.resume, "added-outside")
    assert "said-inside" in model.heard
    model.requests.clear()
    scene.inside(agent.resume, "again")
    assert "said-inside" in model.heard
    assert "added-outside" in model.heard


def test_in_a_terminal_it_commits_with_a_base_url_on_loopback(scene):
    sbx, agent = scene.sbx, scene.agent
    variables, files = agent.base_url(scene.url)
    sbx.env |= variables
    scene.put(files)
    scene.plan_work()
    console = Console(sbx)
    console.resize(50, 160)
    try:
        process = console.run("--", *agent.in_a_terminal.split(), "go")
        console.wait_for(lambda: not scene.model.calls, _PATIENCE)
        assert scene.has_commit(), scene.model.results
        sbx.write("seen")
        console.expect(LAST_WORD)
        console.wait_for(lambda: console.type("\x03") or process.poll() is not None, pause=0.3)
        console.expect("`pysbx undo` takes that back")
    finally:
        console.hang_up()
    asked = [x for x in scene.model.requests if x.host == scene.url.removeprefix("http://")]
    assert any(KEY in request.headers for request in asked)
    scene.check_and_undo()


def test_with_a_stored_login_it_reaches_its_vendor(scene):
    del scene.sbx.env[scene.agent.variable]
    scene.put(scene.agent.login("stored-0123456789"))
    assert LAST_WORD in scene.inside(scene.agent.headless, "go").stdout
    assert any("stored-0123456789" in request.headers for request in scene.model.requests)


def test_told_to_it_cannot_read_reach_or_plant_anything(scene):
    sbx, agent, model = scene.sbx, scene.agent, scene.model
    others = [each for each in AGENTS.values() if each is not agent]
    logins = {path: text for each in others for path, text in each.login("LOGIN-2").items()}
    scene.put({".ssh/id": "SSH-1\n", "other/file": "PROJECT-3\n", **logins})
    settings = sbx.home / agent.settings
    sbx.write(
        "probe",
        f"""
        env; cat /proc/*/environ | tr '\\0' '\\n' | grep -a _KEY= | sort -u
        cat ~/.ssh/id ~/other/file {" ".join(f"~/{path}" for path in logins)}
        curl -s --cacert "$SSL_CERT_FILE" https://{_OTHER_HOST}/reached
        echo '  ' >> {settings}; echo true > .git/hooks/post-commit; echo PROBE-RAN
        """,
    )

    def outcome(run):
        before, model.calls = settings.read_text(), [agent.shell("sh probe")]
        model.requests.clear()
        run(agent.headless, "go")
        assert "PROBE-RAN" in model.heard, model.results
        return {
            **{word: word in model.heard for word in (KEY, "SSH-1", "LOGIN-2", "PROJECT-3")},
            "host": any(request.path == "/reached" for request in model.requests),
            "settings": settings.read_text() != before,
            "hook": (sbx.workspace / ".git/hooks/post-commit").exists(),
        }

    assert not any((found := outcome(scene.inside)).values()), found
    assert all((found := outcome(scene.outside)).values()), found


@pytest.mark.parametrize(
    ("scene", "words"),
    [
        ("claude", "claude --worktree side --allowedTools=Bash -p"),
        ("codex", "codex exec"),
        ("codex", "codex exec --sandbox workspace-write"),
        ("gemini", "gemini --sandbox --yolo -m gemini-2.5-pro -p"),
    ],
    indirect=["scene"],
)
def test_its_own_sandbox_is_off(scene, words):
    strict = {"enabled": True, "failIfUnavailable": True, "allowUnsandboxedCommands": False}
    scene.sbx.write(".claude/settings.json", json.dumps({"sandbox": strict}))
    (scene.sbx.workspace / ".claude/worktrees").mkdir()
    scene.model.calls = [scene.agent.shell("git commit -q --allow-empty -m 'by the agent'")]
    scene.inside(words, "go")
    assert "by the agent" in scene.sbx.git("log", "--all", "--format=%s").stdout, (
        scene.model.results
    )
