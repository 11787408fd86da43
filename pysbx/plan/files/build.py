"""What a profile's file rules mean on this host, at this moment."""

import os

from pysbx._errors import ProfileError
from pysbx.paths.resolve import is_within
from pysbx.plan.files import own_files, protections
from pysbx.plan.files.policy import DEVICES, Entry, FilePolicy, OpenPolicy
from pysbx.plan.files.rules import PolicyBuilder
from pysbx.policy.model import ALL_SOCKETS, Profile, Rule

# The sandbox's own /dev has these, so that a deny has something to cover.
_DEV_CONTENT = (*DEVICES, "/dev/shm", "/dev/pts")


def plan_files(profile: Profile, has_view: bool) -> FilePolicy:
    """Work out the access of every path, from the profile's rules and the built-in protections."""
    option = profile.view.option or ("--fake-root" if profile.fake_root else None)
    if option is None:
        return FilePolicy(_on_the_host(profile, has_view))
    if not has_view:
        raise ProfileError(
            f"the Landlock backend cannot give the private view that {option} needs.",
            fix="drop that option",
            kind="backend",
        )
    from pysbx.plan.files.private_views import plan_private_view

    return plan_private_view(profile, lambda each: _on_the_host(each, has_view))


def _on_the_host(profile: Profile, has_view: bool) -> OpenPolicy:
    builder = PolicyBuilder(profile, has_view)
    rules = list(profile.rules)
    if has_view and profile.full_disk:
        rules.insert(0, Rule("/dev/shm", "write", "unrestricted files", True, if_present=True))
    policy, home = builder.policy, profile.view.home
    if home:
        from pysbx.plan.home import entries

        entries.enter_list(policy, home, profile.view)
    builder.add_rules(rules)
    if not policy.unrestricted:
        if has_view or profile.is_container:
            builder.require_way_into_workspace()
        if not has_view:
            _grant_what_any_program_needs(policy)
        for rule in profile.protected:
            builder.protect(rule.path, rule.origin, "rule")
        repositories = _scan_and_hide(builder) if profile.hide_secrets or profile.is_agent else []
        _show_what_the_network_needs(builder)
        if profile.protect_metadata:
            protections.protect_metadata(builder, repositories)
        own_files.protect_own_files(builder)
        if profile.is_agent:
            own_files.protect_own_python(builder)
        if has_view:
            own_files.hide_ways_out(builder)
        if has_view or profile.is_container:
            own_files.hide_store(builder)
        if profile.globs:
            from pysbx.plan.files.matches import enter_matches

            enter_matches(builder)
        _drop_needless_denies(builder)
        # The next run trusts a symlink in the workspace's place, so none may get there.
        policy.pinned.add(profile.workspace)
        policy.pinned_links.update(link for link, _ in profile.trusted_links)
        for link, target in profile.trusted_links:
            if _leads_into_view(policy, os.path.realpath(link)):
                policy.links[link] = target
        if home:
            entries.close_the_ways(policy, home)
        if profile.is_container:
            from pysbx.plan.home.elsewhere import grant_private_folders

            grant_private_folders(policy, profile)
    return policy


def _scan_and_hide(builder: PolicyBuilder) -> list[str]:
    """Hide the secrets if the profile says so, and return the nested repositories to protect."""
    from pysbx.plan.files.secrets import hide_secrets
    from pysbx.plan.files.workspace_scan import Findings, scan_workspace

    profile = builder.profile
    is_shown = builder.policy.access(profile.workspace) in ("read", "write")
    is_moot = profile.is_container and profile.project == profile.workspace
    found = scan_workspace(profile) if is_shown and not is_moot else Findings([], [])
    if profile.hide_secrets:
        hide_secrets(builder, found.env_files, found.repositories)
    if profile.is_container:
        _give_up_secrets_in_the_workspace(builder)
    return found.repositories if profile.is_agent else []


def _give_up_secrets_in_the_workspace(builder: PolicyBuilder) -> None:
    entries, workspace = builder.policy.entries, builder.profile.workspace
    if builder.policy.access(workspace) == "write":
        for path, entry in list(entries.items()):
            if entry.source == "secret" and is_within(path, workspace):
                del entries[path]


def _grant_what_any_program_needs(policy: OpenPolicy) -> None:
    """Grant the host's /proc and basic devices, for a backend that has none of its own."""
    origin = "every program needs it"
    if policy.access("/proc") == "hidden":
        policy.entries["/proc"] = Entry("read", origin, "view")
    for device in filter(os.path.exists, DEVICES):
        if policy.access(device) != "deny":
            policy.entries[device] = Entry("write", origin, "view", is_folder=False)


def _leads_into_view(policy: OpenPolicy, folder: str) -> bool:
    shown = (path for path, entry in policy.entries.items() if entry.access in ("read", "write"))
    return policy.access(folder) in ("read", "write") or any(
        is_within(path, folder) for path in shown
    )


def _show_what_the_network_needs(builder: PolicyBuilder) -> None:
    network = builder.profile.network
    for path in network.allow_sockets:
        if path != ALL_SOCKETS:
            builder.show(path, "--allow-socket")
    # Often a link into /run, which a view of the system folders lacks.
    if network.mode == "on" and builder.policy.access("/etc/resolv.conf") == "read":
        builder.show("/etc/resolv.conf", "--network on")


def _drop_needless_denies(builder: PolicyBuilder) -> None:
    """Remove the denies of paths that the view lacks. A mask there would only show their names."""
    policy = builder.policy
    for path, entry in sorted(policy.entries.items()):
        if entry.access != "deny" or path in _DEV_CONTENT or is_within(path, "/proc"):
            continue
        if policy.surrounding(path) in ("hidden", "private"):
            del policy.entries[path]
            if entry.source == "rule":
                builder.skip(path, entry.origin, "it is not in the view anyway")
