"""Rulesets as data, for every Landlock ABI."""

import pytest

from pysbx._errors import HostError
from pysbx.plan.backends import BWRAP, LANDLOCK
from pysbx.plan.build import plan_launch
from pysbx.plan.host import ABI_VARIABLE, Bwrap, Host, Traits, current_host
from pysbx.plan.spec import Needs, specify
from pysbx.policy.load import load_profile
from pysbx.report.walls import describe_walls

# The kernel's own numbers: the file rights and the scopes that each ABI knows.
KNOWN = {
    1: (0x1FFF, 0),
    2: (0x3FFF, 0),
    3: (0x7FFF, 0),
    4: (0x7FFF, 0),
    5: (0xFFFF, 0),
    6: (0xFFFF, 3),
    7: (0xFFFF, 3),
    8: (0xFFFF, 3),
    9: (0x1FFFF, 3),
    10: (0x1FFFF, 3),
    99: (0x1FFFF, 3),
}
READING = 0b1101


def enforced_layers(plan):
    bwrap = Bwrap("bwrap", bundled=True) if plan.backend.has_view else None
    spec = specify(plan, Needs(), bwrap, Traits())
    return describe_walls(spec.walls, spec.gaps)


def lacks_of(plan):
    return enforced_layers(plan)["landlock"].lacks


@pytest.fixture
def plan(tmp_path):
    def make(abi, name="workspace", use_landlock=True, **options):
        profile = load_profile(name, tmp_path, {"protect_metadata": False, **options}.items())
        return plan_launch(profile, Host("x86_64", abi, False), LANDLOCK if use_landlock else BWRAP)

    return make


@pytest.mark.parametrize("abi", KNOWN)
def test_the_backend_handles_all_that_the_abi_knows_and_nothing_else(plan, abi):
    ruleset = plan(abi).ruleset
    assert (ruleset.handled, ruleset.scoped) == KNOWN[abi]
    assert all(rights and not rights & ~ruleset.handled for _, rights in ruleset.grants)


@pytest.mark.parametrize("abi", KNOWN)
def test_each_missing_right_is_reported_with_the_abi_that_brings_it(plan, abi):
    lacks = lacks_of(plan(abi))
    for word, needed in (("moved or linked", 2), ("truncating", 3), ("ioctl", 5), ("signal", 6)):
        endings = [lack.rpartition("(")[2] for lack in lacks if word in lack]
        assert endings == ([f"needs Landlock ABI {needed})"] if abi < needed else [])
    assert any("modes" in lack for lack in lacks)


@pytest.mark.parametrize("use_landlock", [True, False])
@pytest.mark.parametrize("abi", KNOWN)
def test_seccomp_stands_in_for_the_socket_rights(plan, abi, use_landlock):
    assert plan(abi, use_landlock=use_landlock).filter.refuse_unix == (abi < 9)
    opened = plan(abi, use_landlock=use_landlock, allow_sockets=["*"])
    assert not opened.filter.refuse_unix
    assert not (opened.ruleset and (opened.ruleset.handled >> 16 or opened.ruleset.scoped & 1))


def test_a_read_only_policy_can_write_only_harmless_devices(plan):
    writable = {path for path, rights in plan(9, "read-only").ruleset.grants if rights & ~READING}
    assert "/dev/null" in writable
    assert writable <= {
        f"/dev/{name}" for name in ["null", "zero", "full", "random", "urandom", "tty"]
    }


def test_readable_terminals_are_reported(plan):
    def mentions_them(**options):
        return any("/dev/pts" in lack for lack in lacks_of(plan(9, **options)))

    assert mentions_them(name="read-only")
    assert not mentions_them(name="minimal", private_tmp=False)


def test_a_workspace_that_can_be_replaced_is_reported(plan, tmp_path):
    def mentions_it(**options):
        lacks = lacks_of(plan(9, "read-only", **options))
        return any("workspace itself" in lack for lack in lacks)

    assert mentions_it(write=[tmp_path.parent])
    assert not mentions_it(write=[tmp_path])


def test_no_landlock_is_an_error_for_the_backend(plan):
    with pytest.raises(HostError, match="no Landlock"):
        plan(0)


@pytest.mark.parametrize(
    ("abi", "complete"),
    [
        (0, {"view": False}),
        (1, {"view": False}),
        (2, {"view": True, "landlock": False}),
        (3, {"view": True, "landlock": True}),
        (9, {"view": True, "landlock": True}),
    ],
)
def test_what_stands_behind_a_view(plan, abi, complete):
    layers = enforced_layers(plan(abi, use_landlock=False))
    found = {name: layer.complete for name, layer in layers.items()}
    assert found == {**complete, "seccomp": True, "network": True}


def test_the_injected_abi_can_only_be_lower(monkeypatch):
    real = current_host().landlock_abi
    for value, expected in (("0", 0), ("1", min(real, 1)), ("999", real), ("-1", real), ("", real)):
        monkeypatch.setenv(ABI_VARIABLE, value)
        assert current_host().landlock_abi == expected
