"""What this host offers, as data."""

import os
from typing import NamedTuple

from pysbx import _native
from pysbx._errors import DigestError, HostError, SandboxError
from pysbx._records import Layer
from pysbx.cli.doctor.trials import BwrapChoice, Trial, known_gaps, try_walls
from pysbx.launch.attempts import open_instance, preview
from pysbx.launch.host.diagnosis import try_namespaces
from pysbx.launch.setup.bundled_bwrap import open_bundled, recorded_digest
from pysbx.plan.host import Bwrap, current_host
from pysbx.policy.load import load_profile


class Bundle(NamedTuple):
    state: str  # "verified", "mismatch", "unreadable" or "absent"
    sha256: str | None  # as the build recorded it


class Verdict(NamedTuple):
    """Whether one backend works."""

    error: SandboxError | None
    layers: dict[str, Layer]
    trials: list[Trial]


class Findings(NamedTuple):
    kernel: str
    machine: str
    user_namespaces: bool | None  # None if there was no way to try
    seccomp: bool
    landlock_abi: int
    bundle: Bundle
    bwrap: Bwrap | None
    passed_over: list[str]
    backends: dict[str, Verdict]

    @property
    def healthy(self) -> bool:
        return self.backends["bwrap"].error is None


def examine() -> Findings:
    # What a run in this folder would choose. Its .git is no matter for the host.
    profile = load_profile("workspace", None, [("protect_metadata", False)])
    passed_over: list[str] = []
    try:
        bwrap = preview(profile, passed_over).bwrap
    except SandboxError as error:
        bwrap, default = None, Verdict(error, {}, [])
    else:
        default = _try("bwrap", "bundled" if bwrap and bwrap.bundled else "system")
    host = current_host()
    return Findings(
        os.uname().release,
        host.machine,
        True if bwrap else _has_user_namespaces(),
        bwrap is not None or _has_seccomp(),
        host.landlock_abi,
        _bundle(),
        bwrap,
        passed_over,
        {"bwrap": default, "landlock": _try("landlock", "bundled")},
    )


def _try(backend: str, bwrap: BwrapChoice) -> Verdict:
    try:
        layers, trials = try_walls(backend, bwrap)
    except SandboxError as error:
        return Verdict(error, {}, [])
    gaps = known_gaps(layers)
    if holes := [each.name for each in trials if each.outcome == "open" and each.name not in gaps]:
        cause = f"a sandboxed command could {', '.join(holes)}."
        fix = "do not rely on this backend here, and report this output as a bug"
        if bwrap == "system":
            fix = "pass --bwrap bundled, or take that bwrap off PATH"
        return Verdict(HostError(cause, fix=fix), layers, trials)
    return Verdict(None, layers, trials)


def _has_user_namespaces() -> bool | None:
    found = try_namespaces()
    return None if found == "unknown" else found == "work"


def _has_seccomp() -> bool:
    try:
        open_instance(load_profile("full-access", "/", [("network", "off")])).close()
    except SandboxError:
        return False
    return True


def _bundle() -> Bundle:
    if not os.path.exists(_native.BWRAP):
        return Bundle("absent", None)
    try:
        os.close(open_bundled())
    except DigestError:
        return Bundle("mismatch", recorded_digest())
    except OSError:
        return Bundle("unreadable", None)
    return Bundle("verified", recorded_digest())
