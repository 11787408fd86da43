"""`pysbx-linux-sandbox`: the command line of Codex's launcher."""

import argparse
import os

from pysbx._errors import ProfileError
from pysbx.cli.parser import Parser
from pysbx.cli.run import run_command
from pysbx.plan.build import starting_directory
from pysbx.profile.codex import managed_network
from pysbx.profile.load import load_codex_profile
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


class _Refuse(argparse.Action):
    def __call__(
        self, parser: object, namespace: object, _: object, flag: str | None = None
    ) -> None:
        raise ProfileError(
            f"{flag} is not implemented: {_REFUSED[str(flag)]}.", fix="drop the flag"
        )


def launch(words: list[str]) -> int:
    parser = _parser()
    arguments = parser.parse_args(words)
    command = parser.command_from(arguments.command)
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
        directory = starting_directory(foreground.session.plan.files, wanted)
        run_command(foreground, command, directory, None)
    return foreground.exit_status


def _parser() -> Parser:
    parser = Parser(
        prog="pysbx-linux-sandbox",
        usage="%(prog)s --sandbox-policy-cwd DIR --permission-profile JSON [FLAG...] -- COMMAND...",
        description="Run a command under a Codex permission profile.",
    )
    add = parser.add_argument
    add("--sandbox-policy-cwd", required=True, metavar="DIR", help="the project's root")
    add("--permission-profile", required=True, metavar="JSON", help="the policy")
    add("--command-cwd", metavar="DIR", help="where to start (default: the current folder)")
    add("--managed-network", metavar="JSON", help="reach only the proxy that the environment names")
    add("--no-proc", action="store_true", help="leave /proc empty")
    add("--use-legacy-landlock", action="store_true", help="use the Landlock backend")
    add("--no-protect-metadata", action="store_true", help="let the command write .git and its kin")
    # Stage two always starts from a descriptor, which is what this asks for.
    add("--pin-inner-helper-with-fallback", help=argparse.SUPPRESS)
    add(*_REFUSED, action=_Refuse, nargs="?", help=argparse.SUPPRESS)
    add("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    return parser
