"""Each job starts under the workspace profile with no option, and does what the hints say."""

import json
from pathlib import Path

import pytest
from everyday.running import run_job
from everyday.servers import ADDRESS

pytestmark = pytest.mark.timeout(0)  # each step has a limit

MOST_ROUNDS = 4
# No option is offered for these, and the last that the user reads is this.
DEAD_ENDS = {
    "chromium": "give Chromium --no-sandbox\n[exit status 1]",
    "git-stash": "git stash\n[exit status 1]",  # git fails without a word, so nothing shows why
}


def is_safe(option, job, project):
    """Say whether an option gives a job nothing of the host's but its project and its hosts."""
    match option:
        case ["--git-write"] | ["--network", "loopback"] | ["--overlay" | "--tmpfs", _]:
            return True
        case ["--allow-domain", host]:
            return host.removesuffix(":80") in (*job.hosts, ADDRESS)
        case ["--write", path]:
            return Path(path).is_relative_to(project) and ".git" not in Path(path).parts
    return False


def offered(report, job):
    """Return the options that a report's hints offer, each as a tuple of words."""
    options = []
    for hint in json.loads(report.read_text())["hints"]:
        # This hint offers a choice, and the user knows which hosts the job is meant to reach.
        if job.hosts and "or reach a host with --allow-domain" in hint["message"]:
            options += [("--allow-domain", host) for host in job.hosts]
        elif hint["options"] and hint["options"][0] != "--session":  # that one is for later runs
            options.append(tuple(hint["options"]))
    return options


def test_following_the_hints_is_safe_and_fixes_the_job(machine, record, job):
    report = machine.root / "reports/last.json"
    machine.write(report.parent, {})
    followed, rounds = [], 0
    while True:
        machine.start_afresh()
        before = machine.home_contents()
        words = [word for option in followed for word in option]
        # `git push` exits with 0 although it could not note the upstream.
        sandbox = [machine.install.pysbx, "run", "-p", "workspace", "--hints=always"]
        sandbox += ["--report", report, *words, "--"]
        outcome = run_job(machine, job, sandbox)
        record("hints", job, passed=outcome.passed, options=followed, log=outcome.log)
        assert machine.home_contents() == before
        if outcome.passed:
            return
        options = offered(report, job)
        project = machine.home / "code" / job.name
        assert [each for each in options if not is_safe(each, job, project)] == [], outcome.log
        if not options and job.name in DEAD_ENDS:
            assert outcome.log.endswith(DEAD_ENDS[job.name])
            return
        assert options, f"no hint after {followed}:\n{outcome.log}"
        assert not set(options) & set(followed), f"a hint did not help:\n{outcome.log}"
        assert rounds < MOST_ROUNDS, f"too many hints: {followed}"
        followed, rounds = [*followed, *options], rounds + 1
