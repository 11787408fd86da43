"""Both ways of working in a container, from each entry point."""

import os

import pytest
from container.rig import contain
from hosts.probes import probes_for
from hosts.simulated import KERNEL_ABI, abis, inject_abi


def test_the_refusal_offers_both_ways_in_three_lines(sbx):
    done = sbx.sh("true", "-p", "agent")
    _, first, second = done.stderr.splitlines()
    assert done.returncode == 125
    assert ("-p container" in first, "doctor --seccomp-profile" in second) == (True, True)


def test_home_and_tmp_are_private_and_last_and_git_commits(sbx):
    sbx.write(sbx.home / ".gitconfig", "[include]\npath = ~/.more\n")
    sbx.write(sbx.home / ".more", "[alias]\nsave = commit -qm saved\n")
    sbx.write(sbx.home / ".local/bin/tool", "#!/bin/sh\necho tool\n").chmod(0o755)
    sbx.env["XDG_CACHE_HOME"] = sbx.home / ".cache"
    sbx.git("init", "-q")
    first = """set -e; echo a >~/.state; echo b >$TMPDIR/note; mkdir -p $XDG_CACHE_HOME/x
        touch ~/.local/bin/new file; git add file; git save"""
    sbx.sh(first, check=True)
    assert sbx.sh("cat ~/.state $TMPDIR/note; ~/.local/bin/tool").stdout == "a\nb\ntool\n"
    assert sbx.git("log", "--format=%s").stdout == "saved\n"
    assert sorted(os.listdir(sbx.home)) == [".gitconfig", ".local", ".more"]
    assert os.listdir(sbx.home / ".local/bin") == ["tool"]
    assert sbx.sh("echo work >~/report").returncode == 123


def test_explain_agrees_with_a_run_and_makes_nothing(user_sbx):
    layers = user_sbx.explain()["layers"]
    assert os.listdir(user_sbx.home) == []
    assert layers == user_sbx.report("--", "true")["layers"]
    assert ".git can be changed" in layers["landlock"]["lacks"][0]


@pytest.mark.kernels("6.1")
@pytest.mark.parametrize("abi", abis(*{2, max(KERNEL_ABI, 2)}))
def test_a_warm_sandbox_with_files_a_shell_a_server_and_a_timeout(sbx, abi):
    inject_abi(sbx, abi)
    sbx.write("script", "old").chmod(0o750)
    sbx.write("../out/file")
    done = sbx.api(
        """
        import socket, subprocess
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        with pysbx.Sandbox("container").start() as live:
            live.files.write_text("script", "new")
            try:
                live.files.read_text("../out/file")
            except PermissionError:
                print("closed")
            serve = f"from socket import *; create_server(('', {port})).accept()[0].send(b'hi')"
            live.run(f'(/usr/bin/python3 -c "{serve}"; sleep 600) & echo $! >pid', shell=True)
            ask = f"until head -c2 </dev/tcp/127.0.0.1/{port}; do sleep 0.05; done 2>/dev/null"
            print(live.run(["bash", "-c", ask], capture_output=True, text=True).stdout.strip())
            with live.shell() as shell:
                print(shell.run("kill $(cat pid)").returncode, live.publish(port) == port)
            try:
                live.run("setsid sleep 600 & wait", shell=True, timeout=0.2)
            except subprocess.TimeoutExpired:
                print("timed out")
        """,
        timeout=300,
    )
    assert done.stdout == "closed\nhi\n0 True\ntimed out\n"
    script = sbx.workspace / "script"
    assert (script.read_text(), script.stat().st_mode & 0o777) == ("new", 0o750)


def test_a_session(user_sbx):
    script = """pysbx run --session s -- sh -c 'sleep 600 & echo $! >pid'
        pysbx run --session s -- sh -c 'kill $(cat pid) && ! touch ../out/file'"""
    stop = "status=$?; pysbx session stop s; exit $status"
    user_sbx.host(*user_sbx.prefix, "sh", "-c", f"{script}; {stop}", check=True)


def test_a_preset_can_extend_it(user_sbx):
    user_sbx.write(user_sbx.home / ".claude/CLAUDE.md", "be brief")
    profile = user_sbx.write("../both.toml", 'extends = ["claude", "container"]')
    done = user_sbx.sh("cat ~/.claude/CLAUDE.md; echo >~/.claude/state", "-p", profile, check=True)
    assert (done.stdout, (user_sbx.home / ".claude/state").exists()) == ("be brief", False)


@pytest.mark.parametrize(("key", "outcome"), [("index", "ok"), ("token", "EACCES")])
def test_cargo_may_read_the_settings_above_the_workspace_without_a_secret(user_sbx, key, outcome):
    user_sbx.write(user_sbx.home / ".cargo/config.toml", f'[registry]\n{key} = "0123456789"\n')
    folder = user_sbx.write(user_sbx.home / "project/Cargo.toml").parent
    reads = ["open('../.cargo/config.toml')", "open(os.path.expanduser('~/.cargo/config.toml'))"]
    assert user_sbx.attempt(reads, cwd=folder) == [outcome, "ok"]


def test_the_hint_for_shared_memory_works(user_sbx):
    lock = "import multiprocessing; multiprocessing.Lock()"
    assert "allow it with --write /dev/shm" in user_sbx.python(lock).stderr
    user_sbx.python(lock, "--write", "/dev/shm", check=True)


def test_confine_refuses_it(user_sbx):
    assert "without a supervisor" in user_sbx.api("pysbx.confine('container')", check=False).stderr


def test_the_whole_default_works_with_the_seccomp_profile_on_an_overlay(sbx):
    profile = sbx.write("../profile.json", sbx.pysbx("doctor", "--seccomp-profile").stdout)
    image = sbx.root / "image"
    sbx.write(image / "app/.env", "KEY=hidden")
    sbx.write(image / "home/.cache/pip/old")
    sbx.git("init", "-q", image / "app")
    contain(sbx, profile, image).env |= {"PYSBX_PROFILE": "agent", "HOME": image / "home"}
    script = """set -e; cat .env; echo a >~/.state; echo b >/tmp/note; touch file
        git add file; git commit -qm saved; ! touch .git/hooks/new; test -e /proc/self/exe"""
    assert sbx.sh(script, cwd=image / "app", check=True).stdout == ""
    again = sbx.sh("cat ~/.state /tmp/note; git log --format=%s", cwd=image / "app")
    assert again.stdout == "a\nb\nsaved\n"

    contain(sbx, profile).env["HOME"] = sbx.home
    inject_abi(sbx, 2)  # for the connector
    with probes_for(sbx) as probes:
        before = probes.files_outside()
        assert probes.attempt("-r", sbx.outside)["own socket"] == "ok"
        assert (probes.reached_servers(), probes.files_outside()) == (set(), before)


def test_a_presets_moved_folder_leads_to_the_private_one(user_sbx):
    config = user_sbx.write(user_sbx.outside / "codex/config.toml", 'model = "mine"\n')
    profile = user_sbx.write("../both.toml", 'extends = ["codex", "container"]')
    script = 'cd "$CODEX_HOME"; cat config.toml; echo \'{"tokens": 1}\' > auth.json'
    done = user_sbx.sh(script, "-p", profile, env={"CODEX_HOME": config.parent}, check=True)
    assert done.stdout == config.read_text()
    assert "tokens" in config.with_name("auth.json").read_text()
