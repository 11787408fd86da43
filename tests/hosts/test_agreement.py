"""`explain`, `describe()` and a real run report the same layers, on any host."""

import errno
import json
import random

import pytest
from hosts import simulated
from hosts.simulated import inject_abi, needs_abi, put_on_path, without_capabilities

# Installs a filter that has a listener, which leaves none for a sandbox below it.
TAKES_THE_LISTENER = """
import os, struct, sys
from pysbx._native._core import lib
assert lib.sbx_no_new_privs() == 0
os.set_inheritable(lib.sbx_seccomp_install(struct.pack("HBBI", 6, 0, 0, 0x7FFF0000), 1, 8), True)
os.execv(sys.argv[1], sys.argv[1:])
"""
HOSTS = {
    "healthy": lambda sbx: None,
    "no capabilities": without_capabilities,
    "masked proc": simulated.with_masked_proc,
    "both": lambda sbx: (without_capabilities(sbx), simulated.with_masked_proc(sbx)),
    "old bwrap": put_on_path,
    "no user namespaces": simulated.without_user_namespaces,
    "no listener": lambda sbx: sbx.prefix.extend([sbx.install.python, "-Ic", TAKES_THE_LISTENER]),
    "no seccomp": lambda sbx: simulated.refusing(sbx, seccomp=errno.ENOSYS),
    "old landlock": lambda sbx: inject_abi(sbx, 2),
    "no landlock": lambda sbx: inject_abi(sbx, 0),
}
CHOICES = {
    "profile": ["workspace", "workspace", "read-only", "minimal", "full-access"],
    "deny": [[], [], ["**/.env"], ["**/*.key"], ["real"]],
    "network": ["off", "off", "on", "loopback"],
    "backend": ["bwrap", "bwrap", "auto", "landlock"],
    "bwrap": ["auto", "auto", "system"],
    "protect_metadata": [True, False],
    "allow_ptrace": [False, True],
    "allow_sockets": [[], ["*"]],
}
# Each question is asked in a fork of its own, so that none profits from what another has learnt.
PROGRAM = """
import io, json, os, sys
from pysbx.cli.explain.command import explain

def ask(question):
    if os.fork() == 0:
        try:
            print(json.dumps(question(pysbx.Sandbox(**policy))))
        except pysbx.SandboxError:
            print("null")
        sys.stdout.flush()
        os._exit(0)
    os.wait()

def explained(box):
    sys.stdout, real = io.StringIO(), sys.stdout
    try:
        explain(box._profile, [], as_json=True)
        return json.loads(sys.stdout.getvalue())["layers"]
    finally:
        sys.stdout = real

def warm(box):
    with box.start() as live:
        return {name: layer._asdict() for name, layer in live.layers.items()}

for policy in json.load(sys.stdin):
    ask(lambda box: {name: each._asdict() for name, each in box.run("true").layers.items()})
    ask(explained), ask(warm), ask(pysbx.Sandbox.describe)
"""


def answers(sbx, policies):
    sbx.write("real")
    (sbx.workspace / ".env").symlink_to("real")
    for number in range(20):
        sbx.write(f"keys/{number}.key")
    lines = sbx.api(PROGRAM, input=json.dumps(policies)).stdout.splitlines()
    found = list(zip(*[map(json.loads, lines)] * 4, strict=True))
    for policy, (ran, explained, warm, described) in zip(policies, found, strict=True):
        assert ran == explained == warm, policy
        assert (described is None) == (ran is None), policy
        lacks = [lack for layer in (ran or {}).values() for lack in layer["lacks"]]
        said = (described or "").partition(" On this host: ")[2]
        assert said == "; ".join(lacks) + "." * bool(lacks), policy
    return [ran for ran, *_ in found]


@needs_abi(1)
@pytest.mark.parametrize("host", HOSTS)
def test_on_random_policies(sbx, host):
    HOSTS[host](sbx)
    choose = random.Random(f"{host} {sbx.is_root}").choice
    policies = [{key: choose(values) for key, values in CHOICES.items()} for _ in range(12)]
    policies.append({"profile": "full-access"})
    assert any(ran is not None for ran in answers(sbx, policies))


def test_a_symlink_that_this_bwrap_cannot_pin(user_sbx):
    without_capabilities(user_sbx)
    (ran,) = answers(user_sbx, [{"deny": ["**/.env"]}])
    assert ".env can be replaced" in ran["view"]["lacks"][0]


def test_a_host_whose_seccomp_listener_is_taken(user_sbx):
    HOSTS["no listener"](user_sbx)
    (ran,) = answers(user_sbx, [{}])
    assert "denied calls are not reported" in ran["seccomp"]["lacks"]
