"""The columns of the table. Each function returns the words that go before a job's command."""

import json
import shutil

from container.rig import STOCK
from everyday.servers import ADDRESS
from support.driver import SYSTEM_PYTHON

from pysbx.plan.host import ABI_VARIABLE


def _allowed(job):
    """All three sandboxes refuse a name with a local address, unless that is allowed too."""
    return [*job.hosts, ADDRESS] if job.hosts else []


def control(machine, job):
    return []


def agent(machine, job):
    hosts = [f"--allow-domain={host}" for host in _allowed(job)]
    return [machine.install.pysbx, "run", *hosts, "--"]


def agent_abi6(machine, job):
    return ["env", f"{ABI_VARIABLE}=6", *agent(machine, job)]


def agent_at_home(machine, job):
    """The same, on a machine whose tools are installed in the home folder."""
    return agent(machine, job)


def container(machine, job):
    """The container profile, under a default container's seccomp filter."""
    stock = shutil.copy(STOCK, machine.root)
    pysbx, run, *rest = agent(machine, job)
    return [SYSTEM_PYTHON, "-IS", stock, *"----", pysbx, run, "-p", "container", *rest]


def codex(machine, job):
    domains = ", ".join(f'"{host}" = "allow"' for host in _allowed(job))
    settings = f"""
        default_permissions = "job"
        features.network_proxy = true
        [permissions.job]
        extends = ":workspace"
        network = {{ enabled = true, allow_local_binding = true, domains = {{ {domains} }} }}
    """
    folder = machine.root / "codex"
    machine.write(folder, {"config.toml": settings})
    program = machine.tools / "npm/node_modules/.bin/codex"
    return ["env", f"CODEX_HOME={folder}", program, "sandbox", "--"]


def sandbox_runtime(machine, job):
    settings = {
        "network": {
            "allowedDomains": _allowed(job),
            "deniedDomains": [],
            "allowLocalBinding": True,
        },
        "filesystem": {"allowWrite": [".", "/tmp"], "denyRead": [], "denyWrite": []},
    }
    folder = machine.root / "srt"
    machine.write(folder, {"settings.json": json.dumps(settings)})
    return [
        *("env", f"PATH={machine.env['PATH']}:{machine.tools}/old-bwrap/usr/bin"),
        "CLAUDE_CODE_TMPDIR=/tmp",  # its own default for TMPDIR is a folder that it does not make
        *(
            machine.tools / "npm/node_modules/.bin/srt",
            "--settings",
            folder / "settings.json",
            "--",
        ),
    ]


SANDBOXES = {
    each.__name__: each
    for each in (control, agent, agent_abi6, agent_at_home, container, codex, sandbox_runtime)
}
