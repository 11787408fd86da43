"""A launch in plain sentences."""

import os

from pysbx._text import printable
from pysbx.plan.build import Plan
from pysbx.plan.spec import LaunchSpec
from pysbx.policy.builtin import AGENT_ORIGIN
from pysbx.policy.git_write import GitCopy
from pysbx.policy.model import ALL_SOCKETS
from pysbx.report.walls import describe_walls

_MAX_LISTED = 12


def describe(spec: LaunchSpec) -> str:
    """Return what a launch enforces, in a few sentences for a model's prompt."""
    plan, layers = spec.plan, describe_walls(spec.walls, spec.gaps)
    if not spec.walls:
        return " ".join(["Files and the network are unrestricted.", *_limits(plan)])
    sentences = ["Commands run in a sandbox.", *_files(plan), *_layers(plan)]
    sentences += git_sentences(plan)
    sentences += [*network_sentences(plan), *_limits(plan)]
    if spec.needs.warm:
        sentences.append("Background processes keep running between commands.")
    else:
        sentences.append("Background processes end when the command does.")
    if lacks := [lack for layer in layers.values() for lack in layer.lacks]:
        sentences.append(f"On this host: {'; '.join(lacks)}.")
    return " ".join(sentences)


def git_sentences(plan: Plan) -> list[str]:
    if not isinstance(plan.git, GitCopy):
        return []
    when = (
        "once the draft is applied" if plan.profile.view.has_draft else "as each git command ends"
    )
    sentence = (
        f"git can commit, in a private copy of {printable(plan.git.target)}. Objects, refs, logs, "
        f"the index and harmless settings reach the real one {when}; hooks, other settings and "
        "new submodules do not."
    )
    return [sentence]


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - _MAX_LISTED} more" if len(names) > _MAX_LISTED else ""
    return ", ".join(map(printable, names[:_MAX_LISTED])) + more


def _files(plan: Plan) -> list[str]:
    policy = plan.files
    if policy.unrestricted:
        return ["Files are unrestricted."]
    paths: dict[str, list[str]] = {"read": [], "write": [], "deny": [], "private": [], "kept": []}
    masked = []
    reopened = []
    for path, entry in policy.changes:
        # A command chooses the names that a pattern matches, so they stay out of a prompt.
        if entry.source == "rule" and entry.shown is not None:
            masked.append(path)
        elif entry.source not in ("glob", "secret", "list", "view"):
            if isinstance(plan.git, GitCopy) and path == plan.git.target:
                continue
            is_kept = entry.access == "read" and policy.surrounding(path) == "write"
            paths["kept" if is_kept else entry.access].append(path)
            if policy.surrounding(path) == "deny":
                reopened.append(path)
    by_effect = {"deny": paths["deny"], "mask": masked, "read": paths["kept"], "except": reopened}
    for glob in plan.profile.globs:
        by_effect[glob.effect].append(os.path.join(os.path.normpath(glob.base), glob.pattern))
    if plan.profile.view.home and policy.access("/") == "hidden":
        system = {rule.path for rule in plan.profile.rules if rule.origin == AGENT_ORIGIN}
        granted = [path for path in paths["read"] if path not in system] + paths["write"]
        listed = "Only the system, installed tools, their settings and these paths can be read"
        sentences = [f"{listed}: {_listed(granted)}."]
    elif policy.access("/") == "hidden":
        sentences = [f"Only these paths can be read: {_listed(paths['read'] + paths['write'])}."]
    else:
        sentences = ["Files can be read anywhere" + (" except as below." if paths["deny"] else ".")]
    if plan.profile.is_container:
        paths["write"] += ["$HOME", "$TMPDIR"]
    if paths["write"]:
        sentences.append(f"Only these paths can be written: {_listed(paths['write'])}.")
    else:
        sentences.append("No file of the host can be written.")
    if paths["kept"]:
        sentences.append(f"Within them, these stay read-only: {_listed(paths['kept'])}.")
    if paths["deny"]:
        but = f", except {_listed(reopened)}" if reopened else ""
        sentences.append(f"These can be neither read nor written: {_listed(paths['deny'])}{but}.")
    if masked:
        sentences.append(f"These read as empty, and cannot be written: {_listed(masked)}.")
    if plan.profile.is_container:
        sentences += ["Use $TMPDIR, since /tmp is closed."] * (policy.access("/tmp") != "write")
        sentences += ["Secret variables are removed."] * plan.profile.hide_secrets
    elif plan.profile.hide_secrets:
        sentences.append(
            "Credential files and .env files read as empty, and secret variables are removed."
        )
    if plan.profile.view.lasting_tmp and "/tmp" in paths["private"]:
        paths["private"].remove("/tmp")
        sentences.append("/tmp is this workspace's own, and lasts from one command to the next.")
    if len(private := paths["private"]) == 1:
        sentences.append(f"{_listed(private)} is private, writable and starts empty.")
    elif private:
        sentences.append(f"These are private, writable and start empty: {_listed(private)}.")
    return sentences


def _layers(plan: Plan) -> list[str]:
    view, sentences = plan.profile.view, []
    if view.rootfs:
        sentences.append(
            "The root file system is a private copy of an image, and the workspace is at "
            f"{printable(plan.files.workspace)}."
        )
    if view.ephemeral:
        sentences.append("Changes to the workspace are thrown away at the end.")
    elif view.has_draft:
        sentences.append("Changes to the workspace go to a draft, and not to the real files.")
    if view.private_homes:
        sentences.append(
            "The home folder is this workspace's own, for tools' state; other files left there, "
            "and new ones that a shell, an editor or an agent would run, are set aside for review."
        )
    if folders := [*view.overlays]:
        sentences.append(f"Changes to these paths are kept privately: {_listed(folders)}.")
    return sentences


def network_sentences(plan: Plan) -> list[str]:
    network = plan.profile.network
    secret_hosts = [] if network.allow_urls else [x.partition("@")[2] for x in network.secrets]
    if network.allow_urls:
        hosts = _listed([*network.allow_domains, *network.allow_urls])
        proxy = f"These hosts and requests are let through a proxy: {hosts}."
    elif network.allow_domains or secret_hosts:
        hosts = _listed([*dict.fromkeys([*network.allow_domains, *secret_hosts])])
        proxy = f"Only these hosts can be reached, through a proxy: {hosts}."
    elif network.has_rules or network.proxy_ports == ():
        proxy = "No host can be reached."
    else:
        proxy = "The network can be reached only through the proxy that the environment names."
    sentences = {
        "off": ["There is no network, not even localhost."],
        "loopback": ["There is no network, apart from a private localhost."],
        "proxy": [proxy],
        "on": ["The network is open."],
    }[network.mode]
    for items, lead in (
        (network.secrets, "These variables hold stand-ins, which work only at the host named"),
        (network.deny_domains, "These hosts are refused"),
        (network.allow_ports, "These ports of the host's localhost are reachable"),
        (network.publish_ports, "The host can reach servers on these ports"),
    ):
        if items:
            sentences.append(f"{lead}: {_listed([str(item) for item in items])}.")
    if plan.network.key:
        sentences.append("UDP does not work.")
    if plan.filter is None or ALL_SOCKETS in network.allow_sockets:
        return [*sentences, "The host's Unix sockets are open."]
    if plan.filter.refuse_unix:
        sentences.append("Unix datagram sockets do not work.")
    granted = f", except {_listed([*network.allow_sockets])}" if network.allow_sockets else ""
    return [*sentences, f"The host's Unix sockets are closed{granted}."]


def _limits(plan: Plan) -> list[str]:
    limits = plan.profile.limits
    return [
        sentence.format(value)
        for value, sentence in (
            (limits.max_process_memory, "Each process may use {:,} bytes of memory."),
            (limits.max_cpu_seconds, "Each process may use {:,} seconds of CPU time."),
            (limits.max_processes, "At most {:,} processes and threads may run."),
            (limits.max_file_size, "A file may grow to {:,} bytes."),
            (limits.max_memory, "All processes together may use {:,} bytes of memory."),
            (limits.max_cpus, "All processes together may use {:g} processors."),
            (limits.tmp_size, "Each private temporary folder holds {:,} bytes."),
        )
        if value
    ]
