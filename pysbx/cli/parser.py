"""The options of `pysbx`."""

import argparse

from pysbx._errors import ProfileError
from pysbx._typing import Any, NoReturn
from pysbx._version import __version__
from pysbx.profile.options import BY_TASK

_EXAMPLES = """\
examples:
  pysbx run -- make test                      write only here and in /tmp; no network
  pysbx run -d '**/.env' -d ~/.ssh -- pytest  and keep these unreadable
  pysbx run --allow-domain example.org -- curl https://example.org
  pysbx run -p read-only -- git log
  pysbx explain -d ~/.ssh ~/.ssh/config       what would a command be allowed?
  pysbx doctor                                does the sandbox work on this host?

exit status of run:
  the command's own; 128+N for signal N; 124 timed out; 125 pysbx failed;
  126 not executable; 127 not found; 8 the bundled bwrap failed its digest"""


# Our messages are English, and the search for translations of argparse's takes 2 ms at each start.
argparse._ = lambda message: message  # type: ignore[attr-defined]


class _Formatter(argparse.RawDescriptionHelpFormatter):
    def __init__(self, prog: str) -> None:
        # With a width given, argparse does not import shutil and three compression libraries.
        super().__init__(prog, max_help_position=34, width=100)


class Parser(argparse.ArgumentParser):
    def __init__(self, **keywords: Any) -> None:
        super().__init__(formatter_class=_Formatter, allow_abbrev=False, **keywords)

    def error(self, message: str) -> NoReturn:
        raise ProfileError(f"{message}.", fix=f"see {self.prog} --help")

    def command_from(self, words: list[str]) -> list[str]:
        command = words[1:] if words[:1] == ["--"] else words
        if not command:
            self.error("the command is missing")
        return command


class _AddSetting(argparse.Action):
    """Keeps all policy options in one list, since on one path the later rule wins."""

    def __call__(
        self, parser: object, namespace: argparse.Namespace, values: Any, flag: str | None = None
    ) -> None:
        value = not str(flag).startswith("--no-") if self.nargs == 0 else values
        namespace.settings = [*namespace.settings, (self.const, value)]


def parse(words: list[str]) -> argparse.Namespace:
    parser = Parser(
        prog="pysbx", description="Run a command in a sandbox on Linux.", epilog=_EXAMPLES
    )
    parser.add_argument("--version", action="version", version=f"pysbx {__version__}")
    actions = parser.add_subparsers(dest="action", required=True, prog="pysbx")
    for name, summary, add_options in (
        ("run", "run a command under a policy", _add_run),
        ("explain", "show what a policy allows, without running anything", _add_explain),
        ("doctor", "check this host, and try each wall", _add_json),
        ("mcp", "serve a shell and file tools to an MCP client, on stdio", _add_policy),
        ("session", "list or stop the sandboxes of `run --session`", _add_session),
        ("draft", "review, apply or discard the changes kept in a draft", _add_draft),
        ("clean", "remove this workspace's private layers", _add_clean),
    ):
        action = actions.add_parser(name, help=summary, description=summary, epilog=_EXAMPLES)
        if name in words[:1]:
            add_options(action)
    arguments = parser.parse_args(words)
    if arguments.action == "run":
        arguments.command = actions.choices["run"].command_from(arguments.command)
    return arguments


def _add_run(parser: Parser) -> None:
    parser.usage = "pysbx run [OPTION...] -- COMMAND..."
    parser.add_argument(
        "--timeout", type=_seconds, metavar="SECONDS", help="then send TERM, and KILL 2 s later"
    )
    parser.add_argument("--report", metavar="FILE", help="write the result as JSON")
    parser.add_argument(
        "--hints",
        choices=("failure", "always", "never"),
        default="failure",
        help="when to say what was blocked (default: failure)",
    )
    parser.add_argument(
        "--session", metavar="NAME", help="run in this warm sandbox, which starts on first use"
    )
    _add_policy(parser)
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def _add_explain(parser: Parser) -> None:
    parser.usage = "pysbx explain [OPTION...] [PATH...]"
    _add_json(parser)
    _add_policy(parser)
    parser.add_argument("paths", nargs="*", metavar="PATH", help="answer for these paths")


def _add_session(parser: Parser) -> None:
    verbs = parser.add_subparsers(dest="verb", required=True, prog="pysbx session")
    _add_json(verbs.add_parser("list", help="show the sessions that are running"))
    verbs.add_parser("stop", help="end a session and all in it").add_argument(
        "name", metavar="NAME"
    )


def _add_draft(parser: Parser) -> None:
    from pysbx.cli.drafts.command import add_draft_arguments

    add_draft_arguments(parser)


def _add_clean(parser: Parser) -> None:
    from pysbx.cli.drafts.command import add_clean_arguments

    add_clean_arguments(parser)


def _add_json(parser: Parser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def _add_policy(parser: Parser) -> None:
    parser.set_defaults(settings=[])
    policy = parser.add_argument_group("start from a profile")
    policy.add_argument(
        "-p",
        "--profile",
        action="append",
        dest="profiles",
        metavar="NAME|FILE",
        help="workspace (default), read-only, minimal, full-access, a stored name, or a file",
    )
    policy.add_argument(
        "-C", "--workspace", metavar="FOLDER", help="where to start, and the base of relative rules"
    )
    for task, options in BY_TASK.items():
        group = parser.add_argument_group(task)
        for option in options:
            group.add_argument(
                *option.flags,
                action=_AddSetting,
                const=option.key,
                nargs=None if option.metavar else 0,
                metavar=option.metavar,
                help=option.help,
            )


def _seconds(text: str) -> float:
    try:
        if 0 < (seconds := float(text)) < float("inf"):
            return seconds
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds above 0")
