"""`pysbx-linux-sandbox`: the command line of Codex's launcher."""

import os

from pysbx._startup import ban_imports
from pysbx.cli.commands import Command, option
from pysbx.cli.parser import parse
from pysbx.cli.run import run_command
from pysbx.plan.build import starting_directory
from pysbx.policy.codex import managed_network
from pysbx.policy.load import load_codex_profile
from pysbx.relay.foreground import Foreground

_INTERNAL = "it belongs to Codex's own second stage"
_REFUSED = {
    "--inherit-pid-namespace": "the command would see, and could signal, the host's processes",
    "--transparent-tcp": "only programs that use the proxy variables can get out",
    "--apply-seccomp-then-exec": _INTERNAL,
    "--proxy-route-spec": _INTERNAL,
    "--verify-fd-mount": _INTERNAL,
    "--inner-exe-fd": _INTERNAL,
}
_REQUIRED = (
    option("--sandbox-policy-cwd", "DIR", "the project's root"),
    option("--permission-profile", "JSON", "the policy"),
)
_OPTIONS = (
    *_REQUIRED,
    option("--command-cwd", "DIR", "where to start (default: the current folder)"),
    option("--managed-network", "JSON", "reach only the proxy that the environment names"),
    option("--no-proc", None, "leave /proc empty"),
    option("--use-legacy-landlock", None, "use the Landlock backend"),
    option("--no-protect-metadata", None, "let the command write .git and its kin"),
    # Stage two always starts from a descriptor, which is what this asks for.
    option("--pin-inner-helper-with-fallback", "PATH", ""),
)
_LAUNCHER = Command(
    "pysbx-linux-sandbox",
    "run a command under a Codex permission profile",
    {"options": _OPTIONS},
    ("COMMAND...",),
    required=_REQUIRED,
    refused=tuple(_REFUSED.items()),
)


def launch(words: list[str]) -> int:
    arguments = parse(words, _LAUNCHER)
    options = {
        "backend": "landlock" if arguments.use_legacy_landlock else "bwrap",
        "protect_metadata": not arguments.no_protect_metadata,
    }
    profile = load_codex_profile(
        arguments.permission_profile, arguments.sandbox_policy_cwd, options.items()
    )._replace(fresh_proc=not arguments.no_proc)
    if arguments.managed_network is not None:
        profile = profile._replace(network=managed_network(arguments.managed_network))
    with Foreground(profile) as foreground:
        wanted = os.path.realpath(arguments.command_cwd or ".")
        directory = starting_directory(foreground.instance.plan.files, wanted)
        ban_imports()
        run_command(foreground, arguments.command, directory, None)
    return foreground.exit_status
