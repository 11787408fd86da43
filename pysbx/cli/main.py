"""The two programs."""

import os
import sys
from collections.abc import Callable
from typing import NoReturn

from pysbx.cli.output import mount_timeout, say, status_of_call
from pysbx.cli.parser import parse


def main() -> NoReturn:
    _exit_with(_pysbx)


def launcher_main() -> NoReturn:
    _exit_with(_launcher)


def _pysbx(words: list[str]) -> int:
    arguments = parse(words)
    if arguments.action in ("draft", "undo", "clean"):
        from pysbx.cli.drafts.command import main

        return main(arguments)
    if arguments.action == "session":
        from pysbx.cli.sessions import list_sessions, stop_session

        is_listing = arguments.verb == "list"
        return list_sessions(arguments.json) if is_listing else stop_session(arguments.name)
    if arguments.action == "doctor" and arguments.seccomp_profile:
        from pysbx.cli.doctor.seccomp_profile import print_profile

        return print_profile()
    if arguments.action == "doctor":
        from pysbx.cli.doctor.command import doctor

        return doctor(arguments.json)
    if arguments.action == "completion":
        from pysbx.cli.completion.command import completion

        return completion(arguments)

    from pysbx.policy.load import load_default_profile, load_profile

    *earlier, name = arguments.profiles or [None]
    if dropped := [each for each in dict.fromkeys(earlier) if each != name]:
        say(
            f"only the last --profile applies, so the rules of {', '.join(dropped)} are dropped.",
            "to combine profiles, have one name the other in its `extends`",
        )
    with mount_timeout(getattr(arguments, "timeout", None)):
        if name is None:
            profile = load_default_profile(arguments.workspace, arguments.settings)
        else:
            profile = load_profile(name, arguments.workspace, arguments.settings)
    if arguments.action == "explain":
        from pysbx.cli.explain.command import explain

        return explain(profile, arguments.paths, arguments.json)
    if arguments.action == "mcp":
        from pysbx.cli.mcp.command import serve

        return serve(profile)

    from pysbx.cli.run import run

    return run(profile, arguments)


def _launcher(words: list[str]) -> int:
    from pysbx.cli.codex_launcher import launch

    return launch(words)


def _exit_with(action: Callable[[list[str]], int]) -> NoReturn:
    _fill_closed_streams()
    # Python's own shutdown takes milliseconds, and may import what the command has written.
    os._exit(status_of_call(lambda: action(sys.argv[1:])))


def _fill_closed_streams() -> None:
    """Open /dev/null on each closed standard stream, so that no file of ours takes its number."""
    while (fd := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.close(fd)
