"""CPython's own regression tests, inside the sandbox and outside it. `make cpython` runs this."""

import os
import subprocess
from collections import Counter
from xml.etree import ElementTree

import pytest
from support.driver import SYSTEM_PYTHON

from pysbx.plan.host import ABI_VARIABLE, current_host
from pysbx.plan.landlock import UNIX_SOCKETS_ABI

SUITES = ("os", "subprocess", "signal", "selectors", "asyncio", "concurrent_futures")
SECONDS_PER_SUITE = 1200

# docs/security.md explains each of these.
CONSEQUENCES = {
    "test.test_os.ChownFileTests.test_chown_with_root",
    "test.test_os.ChownFileTests.test_chown_without_permission",
    "test.test_subprocess.POSIXProcessTestCase.test_group",
    "test.test_subprocess.POSIXProcessTestCase.test_user",
}
# These make a Unix datagram socket, which the connector cannot guard.
_LOOP_TESTS = "test.test_asyncio.test_base_events.BaseEventLoopWithSelectorTests"
_UNIX_TESTS = "test.test_asyncio.test_unix_events.SelectorEventLoopUnixSocketTests"
DATAGRAM_TESTS = {
    f"{_LOOP_TESTS}.test_create_datagram_endpoint_sock_unix",
    f"{_LOOP_TESTS}.test_create_datagram_endpoint_existing_sock_unix",
    f"{_UNIX_TESTS}.test_create_unix_server_path_dgram",
}
UNRECORDED = ("failed", "regrtest records no name when a subtest or a class's set-up fails")


def regrtest(suite, results):
    # regrtest names its folder after its pid, which is the same in every sandbox.
    options = ["--tempdir", results.with_suffix(""), "--junit-xml", results]
    # A background job ignores SIGINT, and the tests of signals need it.
    return ["env", "--default-signal", SYSTEM_PYTHON, "-m", "test", *options, f"test_{suite}"]


def start_unsandboxed(sbx, command, **streams):
    """With nothing changed but the network, which is a loopback of its own."""
    assert os.getuid() == 0, "a network namespace with no user namespace needs root"
    namespace = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
    user = ["setpriv", f"--reuid={sbx.uid}", f"--regid={sbx.gid}", "--clear-groups"]
    return sbx.spawn(*namespace, *user, *command, user=0, group=0, **streams)


def outcomes(results):
    found = {}
    for case in ElementTree.parse(results).iterfind(".//testcase[@name]"):
        problem = next((each for each in case if each.tag in ("failure", "error", "skipped")), None)
        name = case.get("name")
        if problem is None:
            found[name] = ("passed", "")
        else:
            found[name] = ("skipped" if problem.tag == "skipped" else "failed", problem.text)
    return found


@pytest.mark.timeout(SECONDS_PER_SUITE)
@pytest.mark.parametrize("suite", SUITES)
def test_only_the_walls_make_a_difference(sbx, suite):
    abi = current_host().landlock_abi  # which PYSBX_TEST_LANDLOCK_ABI may have lowered
    sbx.env[ABI_VARIABLE] = abi
    explained = CONSEQUENCES | (DATAGRAM_TESTS if abi < UNIX_SOCKETS_ABI else set())
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    results = [sbx.workspace / name for name in ("outside.xml", "inside.xml")]
    runs = [
        start_unsandboxed(sbx, regrtest(suite, results[0]), **streams),
        sbx.popen("--network", "loopback", "--", *regrtest(suite, results[1]), **streams),
    ]
    for run, path in zip(runs, results, strict=True):
        log, _ = run.communicate()
        assert path.exists(), log
    outside, inside = map(outcomes, results)

    print(f"\n{suite}, as {'root' if sbx.is_root else 'an ordinary user'}: {len(outside)} tests")
    names = sorted(outside.keys() | inside.keys())
    for place, found in (("outside", outside), ("inside", inside)):
        print(f"  {place}:", dict(Counter(found.get(name, UNRECORDED)[0] for name in names)))
    assert any(outcome == "passed" for outcome, _ in outside.values())
    unexplained = []
    for name in names:
        before, after = (found.get(name, UNRECORDED) for found in (outside, inside))
        if before[0] != after[0]:
            print(f"  {name}: {before[0]} outside, {after[0]} inside")
            if name not in explained:
                unexplained.append(f"{name}\n{before[1]}{after[1]}")
    assert not unexplained, "\n".join(unexplained)
