"""File denials, inferred from what real tools print."""

import json
import shlex
import socket
import subprocess
import tempfile

import pytest
from support.driver import SYSTEM_PYTHON

import pysbx
from pysbx.plan.host import current_host

LANDLOCK = {"backend": "landlock", "protect_metadata": False}

# Runs each script, then again with the option that its first denial names.
PROGRAM = """
import json, sys
profile, policy, scripts = json.load(sys.stdin)
outcomes = {}
for script in scripts:
    done = pysbx.run(script, profile, shell=True, capture_output=True, **policy)
    denials = [denial for denial in done.denials if denial.inferred]
    retried = None
    if denials and denials[0].hint:
        [(key, more)] = denials[0].remedy.items()
        wider = {**policy, key: [*policy.get(key, []), *more]}
        retried = pysbx.run(script, profile, shell=True, capture_output=True, **wider).returncode
    outcomes[script] = [denials, retried, done.stderr.decode(errors="replace")]
print(json.dumps(outcomes))
"""


def python(code):
    return f"{SYSTEM_PYTHON} -ISc {shlex.quote(code)}"


def node(code):
    return f"node -e {shlex.quote(code)}"


def check(sbx, cases, profile="workspace", layer="view", **policy):
    """`cases` maps a script to its operation, target and hint, or to None. Each hint must work."""
    given = json.dumps([profile, policy, list(cases)])
    outcomes = json.loads(sbx.api(PROGRAM, input=given).stdout)
    found = {script: outcome[:2] for script, outcome in outcomes.items()}
    for script, case in cases.items():
        expected = [[], None]
        if case:
            operation, target, *option = case
            hint = shlex.join(map(str, option)) or None
            expected = [[[layer, operation, str(target), hint, True]], 0 if hint else None]
        assert found[script] == expected, f"{script}\n{outcomes[script][2]}"


def test_writes_outside(sbx):
    out = sbx.outside
    for name in ("old", "doomed", "leaving"):
        sbx.write(out / name, "a")
    sbx.write("main.c", "int main(void) { return 0; }\n")
    creations = {
        "by sh": "echo > {}",
        "by-bash": "bash -c 'echo > \"$0\"' {}",
        "it's": "touch {}",
        "folder é": "mkdir {}",
        "copy": "cp main.c {}",
        "link": "ln -s main.c {}",
        "tee": "tee {}",
        "python": python("import sys; open(sys.argv[1], 'w')") + " {}",
        "node": node("fs.writeFileSync(process.argv[1], '')") + " {}",
        "repository": "git init -q --bare {}",
        "a.out": "gcc main.c -o {}",
        "main.o": "gcc -c main.c -o {}",
    }
    cases = {
        script.format(shlex.quote(str(out / name))): ("write", out / name, "--write", out)
        for name, script in creations.items()
    }
    cases |= {
        "echo >> ../out/old": ("write", out / "old", "--write", out / "old"),
        "rm -f ../out/doomed": ("write", out / "doomed", "--write", out),
        "mv ../out/leaving here": ("write", out / "leaving", "--write", out),
        "git config --global a.b c": ("write", sbx.home / ".gitconfig", "--overlay", sbx.home),
    }
    check(sbx, cases)


def test_relative_names_in_a_read_only_workspace(user_sbx):
    ws = user_sbx.workspace
    user_sbx.write("main.c", "int main(void) { return 0; }\n")
    scripts = {
        "echo > 'a b'": "a b",
        "bash -c 'echo > c'": "c",
        "gcc main.c -o main": "main",
        node("fs.mkdirSync('d')"): "d",
        python("open(b'e', 'w')"): "e",
    }
    cases = {script: ("write", ws / name, "--write", ws) for script, name in scripts.items()}
    cases["echo 'fatal: Read-only file system' >&2"] = None
    cases["echo 'OSError: [Errno 30] Read-only file system' >&2"] = None
    check(user_sbx, cases, read=["."])


def test_protected_paths(sbx):
    hook, own = sbx.workspace / ".git/hooks/pre-commit", sbx.install.package / "new.py"
    sbx.git("init", "-q")
    cases = {f"touch {path}": ("write", path) for path in (hook, own)}
    check(sbx, cases, write=[str(sbx.install.folder)])


def test_a_placeholder_that_is_in_the_way(user_sbx):
    codex, aws, env = (user_sbx.workspace / name for name in (".codex", ".aws", ".env"))
    user_sbx.write("file")
    cases = {
        "mkdir -p .codex/a": ("write", codex),
        python("import os; os.mkdir('.aws')"): ("write", aws),
        "mkdir .env": ("write", env),
        **dict.fromkeys(("cat .codex/a", "mkdir file", "touch file/a")),
    }
    check(user_sbx, cases, deny=[".env"])


def test_denied_paths(sbx):
    env, key = sbx.write(".env"), sbx.write("secrets/key")
    sbx.write("main.c", '#include ".env"\n')
    (sbx.workspace / "alias").symlink_to(".env")
    readers = ["cat .env", "cat alias", "wc < .env", "bash -c '. ./.env'", "grep a .env 2>&1"]
    readers += [python("open('.env')"), node("fs.readFileSync('.env')")]
    readers += ["gcc -fdiagnostics-color=always -c main.c", "git hash-object .env"]
    cases = dict.fromkeys(readers, ("read", env))
    cases |= {
        "echo > .env": ("write", env),
        "ls secrets": ("read", key.parent),
        "cat secrets/key": ("read", key),
    }
    check(sbx, cases, deny=["**/.env", "secrets"])


def test_hidden_paths(sbx):
    file = sbx.write(sbx.outside / "file")
    readers = [f"cat {file}", f"wc < {file}", python(f"open('{file}')")]
    cases = dict.fromkeys(readers, ("read", file, "--read", file))
    cases |= {
        f"touch {sbx.outside}/new": ("write", sbx.outside / "new", "--write", sbx.outside),
        f"cat {sbx.outside}/missing": None,
        f"touch {sbx.outside}/missing/new": None,
    }
    check(sbx, cases, "minimal")


def test_a_file_under_a_private_tmp(workspace):
    with tempfile.NamedTemporaryFile(dir="/tmp") as file:
        done = pysbx.run(["cat", file.name], "workspace", private_tmp=True, capture_output=True)
        assert [denial.hint for denial in done.denials] == [f"--read {file.name}"]
        assert (
            pysbx.run(
                ["cat", file.name], "workspace", private_tmp=True, read=[file.name]
            ).returncode
            == 0
        )


def test_under_the_landlock_backend(sbx):
    new = sbx.outside / "new"
    cases = {f"touch {new}": ("write", new, "--write", sbx.outside), "cat missing": None}
    check(sbx, cases, layer="landlock", **LANDLOCK)


def test_a_socket_of_the_hosts(sbx):
    if current_host().landlock_abi < 9:
        pytest.skip("only Landlock ABI 9 can tell one Unix socket from another")
    path = sbx.outside / "socket"
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(path))
        server.listen()
        script = node(f"net.connect('{path}', () => process.exit())")
        check(sbx, {script: ("connect", path, "--allow-socket", path)}, layer="landlock")


def test_no_hint_where_the_host_would_refuse_too(user_sbx):
    check(user_sbx, {"touch /etc/new-file": ("write", "/etc/new-file")})


@pytest.mark.parametrize("policy", [{}, LANDLOCK])
def test_ordinary_failures_give_none(sbx, policy):
    sbx.write("locked").chmod(0)
    sbx.write("plain")
    sbx.write("bad.c", '#include "missing.h"\n')
    scripts = [
        *("false", "no-such-program", "./plain", "cat locked", "cat missing /missing"),
        *("touch missing/file /missing/file", "cd /missing", "bash -c 'echo > missing/file'"),
        *("gcc -c bad.c", "git status", python("open('/missing')"), node("require('./missing')")),
    ]
    check(sbx, dict.fromkeys(scripts), **policy)


def test_words_that_the_policy_does_not_bear_out_give_none(user_sbx):
    lines = [
        "touch: cannot touch 'file': Read-only file system",
        "cat: /etc/passwd: Permission denied",
        "cat: /etc/passwd: No such file or directory",
        "cat: /proc/self/exe: Read-only file system",
    ]
    cases = dict.fromkeys(f"echo {shlex.quote(line)} >&2; exit 1" for line in lines)
    cases["echo \"touch: cannot touch '/file': Read-only file system\""] = None  # a log, say
    check(user_sbx, cases)


def test_hostile_output_and_links_raise_nothing(live, workspace):
    for number in range(1500):
        (workspace / f"link{number}").symlink_to(f"link{number + 1}")
    (workspace / "loop").symlink_to("loop")
    names = [b"link0", b"loop", b"a\0b", b"x" * 900, b"'" * 900, b""]
    noise = b"".join(b"cat: %s: Read-only file system\n" % name for name in names)
    assert live.run("cat >&2", shell=True, input=noise, capture_output=True).denials == []


@pytest.mark.parametrize("max_output", [None, 0, 50])
def test_the_list_is_bounded_has_no_repeats_and_outlives_a_cap(workspace, max_output):
    box = pysbx.Sandbox("read-only")
    keywords = {"shell": True, "capture_output": True, "max_output": max_output}
    repeated = box.run("seq 100000 >&2; touch a; touch a ./a; mkdir a", **keywords)
    assert [denial.target for denial in repeated.denials] == [f"{workspace}/a"]
    assert len(box.run("touch $(seq 1000)", **keywords).denials) == 16


def test_popen_infers_from_what_communicate_read(workspace):
    process = pysbx.Sandbox("read-only").popen(["touch", "a"], stderr=subprocess.PIPE)
    process.communicate()
    assert [denial.target for denial in process.denials] == [f"{workspace}/a"]
