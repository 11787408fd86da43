"""What the tests of --git-write share."""

import json
import textwrap

OPTION = "--git-write"
FIRST_COMMIT = """
git init -q -b main .
mkdir sub; echo one >a; echo one >sub/b
git add .; git commit -qm first
"""


def shell(sbx, script, **keywords):
    """Run a script on the host. It must succeed."""
    return sbx.host("sh", "-ec", textwrap.dedent(script), check=True, **keywords).stdout


def inside(sbx, script, *options, **keywords):
    """Run a script under --git-write. It must succeed."""
    words = (OPTION, *options, "--", "sh", "-ec", textwrap.dedent(script))
    return sbx.run(*words, check=True, **keywords)


def subjects(sbx, *words, **keywords):
    return sbx.git("log", "--format=%s", *words, **keywords).stdout.split()


def assert_sound(sbx, **keywords):
    checked = sbx.git("fsck", "--strict", "--no-dangling", "--no-progress", **keywords)
    assert checked.stdout + checked.stderr == ""


def warm(sbx, steps, profile="workspace", **keywords):
    """Run ("in", script) in one warm sandbox and ("host", script) outside it, in order.

    Return each step's output and the kinds of its alerts.
    """
    program = f"""
        import json, subprocess
        outcomes = []
        with pysbx.Sandbox({profile!r}, git_write=True).start() as live:
            for where, script in {steps!r}:
                run = live.run if where == "in" else subprocess.run
                done = run(["sh", "-ec", script], capture_output=True, text=True)
                assert done.returncode in (0, 123), (script, done.stdout, done.stderr)
                outcomes.append([done.stdout, [each.kind for each in getattr(done, "alerts", [])]])
        print(json.dumps(outcomes))
    """
    return json.loads(sbx.api(program, **keywords).stdout)


def paused(sbx, before, after="true", *options):
    """Start a command that runs one script, waits for a line on its stdin, and runs another."""
    script = f"{before}\necho ready; read _\n{after}"
    process = sbx.popen(OPTION, *options, "--", "sh", "-ec", script, stdin=-1)
    assert process.stdout.readline() == "ready\n", process.communicate()
    return process


def resumed(process, status=0):
    """Let a paused command go on to its end, and return its two outputs."""
    stdout, stderr = process.communicate("\n", timeout=60)
    assert process.returncode == status, stderr
    return stdout, stderr


def meanwhile(sbx, target, host, script):
    """Run a script inside, and one on the host just before pysbx first calls `target`.

    Return the status of the one inside.
    """
    program = f"""
        import subprocess
        from pysbx.gitwrite import publish, real, repository, worktrees
        original, pending = {target}, [{host!r}]
        def late(*words, **named):
            while pending:
                subprocess.run(pending.pop(), shell=True, check=True)
            return original(*words, **named)
        {target} = late
        print(pysbx.Sandbox("workspace", git_write=True).run(["sh", "-c", {script!r}]).returncode)
    """
    return int(sbx.api(program).stdout)


def refs_below(sbx, folder):
    return shell(sbx, f"git for-each-ref --format='%(refname)' refs/pysbx/{folder}").split()
