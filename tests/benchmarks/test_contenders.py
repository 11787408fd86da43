import importlib
import tempfile
from functools import partial
from pathlib import Path

import pytest

from benchmarks import launchers
from benchmarks.enforcement import Probe, unsandboxed
from benchmarks.rounds import ContenderError, interleave
from benchmarks.scene import Scene


@pytest.fixture(scope="module")
def scene():
    # Not in /tmp, which the measured policy can write.
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder, Scene(Path(folder)) as scene:
        yield scene


@pytest.mark.parametrize("make", [launchers.cold, launchers.bare_bwrap, launchers.first_run])
def test_a_real_sandbox_passes_the_check_and_is_sampled(scene, make):
    assert scene.checked(make)()() > 0


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (unsandboxed, "it let the command write outside the workspace"),
        (partial(launchers.cold, network="on"), "it let the command reach the host's loopback"),
        (partial(launchers.cold, read=["."]), "it did not let the command write in the workspace"),
        (lambda _: lambda _: 0, "it did not run the probes"),
        (lambda _: lambda _: 1, "it did not run the probes"),
    ],
)
def test_a_contender_with_another_policy_is_caught(scene, make, complaint):
    with pytest.raises(ContenderError, match=complaint):
        scene.checked(make)()


def test_a_probe_that_never_works_proves_nothing(scene):
    with pytest.raises(ContenderError, match="cannot fly even without a sandbox"):
        scene.checked(launchers.cold, probes=[Probe("fly", "false")])()


def test_missing_and_failing_peers_are_named_and_the_rest_go_on(scene, monkeypatch):
    monkeypatch.setattr(launchers, "PREFIX", scene.folder)
    contenders = {
        "program": scene.checked(launchers.codex_sandbox),
        "library": lambda: importlib.import_module("no_such_peer"),
        "fails later": lambda: map(float, ["1", "bad"]).__next__,
        "healthy": lambda: iter([1, 2, 3]).__next__,
    }
    samples, problems = interleave(contenders, 3, lambda _: None)
    assert samples == {"healthy": [1, 2, 3]}
    assert problems == {
        "program": f"missing: {scene.folder}/codex/bin/codex was not found",
        "library": "missing: no_such_peer is not installed",
        "fails later": "failed: could not convert string to float: 'bad'",
    }


def test_each_round_has_every_contender_once_and_the_order_varies():
    calls = []

    def contender(name):
        return lambda: calls.append(name) or 0

    interleave({name: partial(contender, name) for name in "abc"}, 10, lambda _: None)
    orders = ["".join(calls[start : start + 3]) for start in range(0, len(calls), 3)]
    assert [sorted(order) for order in orders] == [["a", "b", "c"]] * 10
    assert len(set(orders)) > 1
