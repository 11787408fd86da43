"""What a profile means on this host. pysbx.plan.spec turns that into the steps of a launch."""

import os
import stat
from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from pysbx._errors import ProfileError
from pysbx.plan import landlock
from pysbx.plan.backends import FOR_UNRESTRICTED_FILES, Backend
from pysbx.plan.environment import GIT_IGNORE, EnvironmentPlan, plan_environment
from pysbx.plan.files.build import plan_files
from pysbx.plan.files.policy import FilePolicy
from pysbx.plan.host import Host
from pysbx.plan.landlock import Ruleset
from pysbx.plan.limits import Rlimit, plan_limits
from pysbx.plan.network.build import plan_network
from pysbx.plan.network.model import NetworkPlan
from pysbx.plan.seccomp.syscalls import FilterMode
from pysbx.policy.git_write import GitCopy, NoGitCopy
from pysbx.policy.model import ALL_SOCKETS, Profile
from pysbx.policy.private_view import APT_CONFIG

_FIRST_UNPRIVILEGED_PORT = 1024


class Plan(NamedTuple):
    profile: Profile
    host: Host
    backend: Backend
    files: FilePolicy
    ruleset: Ruleset | None
    filter: FilterMode | None
    network: NetworkPlan
    environment: EnvironmentPlan
    limits: tuple[Rlimit, ...]
    directory: str  # where a command starts, unless it names a place
    connector_grants: tuple[str, ...] = ()  # the granted sockets, if Landlock cannot grant them
    git: GitCopy | NoGitCopy | None = None  # for --git-write, unless git needs nothing
    git_ignore: bytes = b""  # what stands in for the user's ignore file, if anything must
    settings: Mapping[str, bytes] = MappingProxyType({})  # the copies that no private home holds

    @property
    def own_network(self) -> bool:
        return self.filter is not None and self.filter.own_network

    @property
    def has_loopback(self) -> bool:
        return self.profile.network.mode in ("loopback", "proxy")

    @property
    def substitutes(self) -> dict[str, bytes]:
        """The files that have content of ours, by their paths inside."""
        substitutes = {**dict(self.network.substitutes), **self.settings}
        if self.profile.fake_root and self.profile.view.rootfs:
            # apt downloads as another user, and stops when it finds that it has not become one.
            substitutes[APT_CONFIG] = b'APT::Sandbox::User "root";\n'
        if self.git_ignore:
            substitutes[GIT_IGNORE] = self.git_ignore
        return substitutes

    @property
    def binds_low_port(self) -> bool:
        ports = (each.port for each in self.network.listeners if each.kind == "tcp")
        return any(port < _FIRST_UNPRIVILEGED_PORT for port in ports)


def plan_launch(profile: Profile, host: Host, backend: Backend) -> Plan:
    """Work out what a profile means here, under the bwrap or the Landlock backend.

    A policy with unrestricted files gets a lighter backend than the one that was asked for.
    """
    if backend.has_guard:
        from pysbx.plan.container import refuse_what_it_cannot_give

        refuse_what_it_cannot_give(profile)
    elif not backend.has_view:
        landlock.refuse_what_needs_a_view(profile)
    files = plan_files(profile, backend.has_view)
    mode = profile.network.mode
    if files.unrestricted and mode in FOR_UNRESTRICTED_FILES:
        backend = FOR_UNRESTRICTED_FILES[mode]
        files = plan_files(profile, backend.has_view)

    ruleset = filter_mode = None
    connector_grants: tuple[str, ...] = ()
    if backend.has_filter:
        abi = host.landlock_abi
        sockets = _granted_sockets(profile, files)
        ruleset = backend.plan_ruleset(profile, files, sockets, abi)
        refuse_unix = sockets is not None and (backend.has_guard or abi < landlock.UNIX_SOCKETS_ABI)
        own_network = backend.has_view and mode != "on"
        filter_mode = FilterMode(mode, own_network, profile.allow_ptrace, refuse_unix)
        filter_mode = filter_mode._replace(fake_root=profile.fake_root, connector=refuse_unix)
        if backend.has_guard:
            filter_mode = filter_mode._replace(
                guard=True,
                guards_signals=abi < landlock.SCOPES_ABI,
                guards_lengths=abi < landlock.TRUNCATE_ABI,
            )
        connector_grants = tuple(sockets or ()) if refuse_unix else ()

    environ = {**os.environ, **dict(profile.environment.set)} if mode == "proxy" else {}
    network = plan_network(profile.network, environ)
    if backend.has_guard and mode in ("loopback", "proxy"):
        from pysbx.plan.network.shared import on_a_shared_loopback

        network = on_a_shared_loopback(network, dict(profile.view.kept_folders)["/tmp"])
    if filter_mode and network.redirect:
        filter_mode = filter_mode._replace(redirects=True)
    own_tasks = 2 if filter_mode else 1  # stage two and its listener thread
    git_ignore = b""
    if backend.has_view and any(entry.shown is not None for _, entry in files.changes):
        from pysbx.plan.files.repositories.ignoring import ignore_file

        git_ignore = ignore_file(profile, files)
    plan = Plan(
        profile,
        host,
        backend,
        files,
        ruleset,
        filter_mode,
        network,
        plan_environment(profile, network, files, bool(git_ignore)),
        plan_limits(profile.limits, host.real_root, backend.has_view, own_tasks),
        starting_directory(files, files.workspace),
        connector_grants,
        git_ignore=git_ignore,
    )
    if profile.git_write:
        from pysbx.plan.files.repositories.writing import plan_git_write

        plan = plan._replace(git=plan_git_write(profile, files, backend.has_view))
        if isinstance(plan.git, NoGitCopy) and isinstance(profile.git, GitCopy):
            # The real settings will be seen after all, so their secrets must be hidden.
            return plan_launch(profile._replace(git=plan.git), host, backend)
    if profile.view.home and backend.has_view:
        from pysbx.plan.home.entries import login_script, unwritten_copies

        plan = plan._replace(
            settings=unwritten_copies(profile.view.home, files) | login_script(files)
        )
    if backend.has_view and plan.binds_low_port and os.getuid() != 0:
        raise ProfileError(
            f"only root can show a port below {_FIRST_UNPRIVILEGED_PORT} inside the sandbox.",
            fix="forward the service to a higher port on the host, and allow that one",
        )
    return plan


def starting_directory(files: FilePolicy, wanted: str) -> str:
    return wanted if files.access(wanted) in ("read", "write") else "/"


def _granted_sockets(profile: Profile, files: FilePolicy) -> list[str] | None:
    named = profile.network.allow_sockets
    if ALL_SOCKETS in named:
        return None
    for path in named:
        refusal = f"cannot grant the socket {path}"
        if not (os.path.exists(path) and stat.S_ISSOCK(os.stat(path).st_mode)):
            raise ProfileError(
                f"{refusal}: there is no socket there.", fix="start its server first"
            )
        if (entry := files.deciding(os.path.realpath(path))[1]).access == "deny":
            raise ProfileError(
                f"{refusal}: it is denied ({entry.origin}).", fix="drop one of the two"
            )
    return [os.path.realpath(path) for path in named]
