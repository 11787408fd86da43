"""The command's environment. It goes straight to the command, and never to bwrap."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from pysbx.plan.files.policy import FilePolicy
from pysbx.plan.limits import java_options
from pysbx.plan.network.model import NetworkPlan
from pysbx.policy.model import Profile

if TYPE_CHECKING:
    from pysbx.policy.secret_values import SecretVariables

Variables = dict[bytes, bytes]

GIT_IGNORE = "/dev/.gitignore"


class EnvironmentPlan(NamedTuple):
    inherit: bool
    only_patterns: tuple[tuple[bytes, ...], ...]
    unset_patterns: tuple[bytes, ...]
    unset: tuple[bytes, ...]
    assign: Mapping[bytes, bytes]
    append: Mapping[bytes, bytes]
    unusable_tmpdir: bytes | None
    secrets: "SecretVariables | None"

    def apply(self, given: Variables | None, directory: str) -> Variables:
        """Return the variables for one command. `given` stands in for the launcher's own."""
        if given is not None:
            variables = dict(given)
        else:
            # dict(os.environb) is slow, and fails if another thread removes a variable.
            variables = os.environb._data.copy() if self.inherit else {}  # type: ignore[attr-defined]
            if b"PWD" in variables:
                variables[b"PWD"] = os.fsencode(directory)
        if self.secrets:
            self.secrets.remove_from(variables)
        for patterns in self.only_patterns:
            import fnmatch

            passing = {name for each in patterns for name in fnmatch.filter(variables, each)}
            variables = {name: value for name, value in variables.items() if name in passing}
        for pattern in self.unset_patterns:
            import fnmatch

            for name in fnmatch.filter(variables, pattern):
                del variables[name]
        for name in self.unset:
            variables.pop(name, None)
        if variables.get(b"TMPDIR", ...) == self.unusable_tmpdir:
            del variables[b"TMPDIR"]
        variables.update(self.assign)
        for name, value in self.append.items():
            variables[name] = variables[name] + b" " + value if variables.get(name) else value
        return variables


def plan_environment(
    profile: Profile, network: NetworkPlan, policy: FilePolicy, hides_from_git: bool = False
) -> EnvironmentPlan:
    wanted = profile.environment
    append = dict(network.append_env)
    if options := java_options(profile.limits):
        append["JAVA_TOOL_OPTIONS"] = f"{append.get('JAVA_TOOL_OPTIONS', '')} {options}".lstrip()
    assign = {name: value for name, value in wanted.set if name not in network.unset_env}
    if hides_from_git:
        append["GIT_CONFIG_PARAMETERS"] = f"'core.excludesfile={GIT_IGNORE}'"
    # A layer is another file system, at whose edge git would stop looking for the repository.
    if profile.view.has_layers and not os.path.exists(f"{profile.workspace}/.git/HEAD"):
        assign.setdefault("GIT_DISCOVERY_ACROSS_FILESYSTEM", "1")
    if profile.is_container:
        from pysbx.plan.home.elsewhere import private_variables

        variables, options = private_variables(profile)
        assign |= variables
        append["JAVA_TOOL_OPTIONS"] = f"{append.get('JAVA_TOOL_OPTIONS', '')} {options}".lstrip()
    elif profile.is_agent and not profile.view.rootfs:
        from pysbx.policy import home

        if policy.access(home.cache_folder()) not in ("write", "private"):
            assign = home.moved_caches() | assign
            append["MAVEN_OPTS"] = f"{append.get('MAVEN_OPTS', '')} {home.MAVEN_CACHE}".lstrip()
    return EnvironmentPlan(
        not wanted.clear,
        tuple(tuple(map(os.fsencode, patterns)) for patterns in wanted.only),
        tuple(map(os.fsencode, wanted.unset)),
        tuple(map(os.fsencode, network.unset_env)),
        _encoded({**assign, **network.set_env, "PYSBX_SANDBOX": "1"}),
        _encoded(append),
        _unusable_tmpdir(policy),
        _secret_variables(profile),
    )


def _secret_variables(profile: Profile) -> "SecretVariables | None":
    if not profile.hide_secrets:
        return None
    from pysbx.policy.secret_values import SecretVariables

    return SecretVariables(profile.environment.keep)


def _encoded(variables: Mapping[str, str]) -> Variables:
    return {os.fsencode(name): os.fsencode(value) for name, value in variables.items()}


def _unusable_tmpdir(policy: FilePolicy) -> bytes | None:
    """Return the caller's TMPDIR if the command could not write there.

    It is then removed: without the variable programs use /tmp, and with a bad one `mktemp` fails.
    """
    folder = os.environ.get("TMPDIR")
    if folder is None:
        return None
    if "/" in policy.layered:  # an image has none of the host's folders
        return os.fsencode(folder)
    usable = os.path.isdir(folder) and policy.access(os.path.realpath(folder)) == "write"
    return None if usable else os.fsencode(folder)
