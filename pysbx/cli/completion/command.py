"""`pysbx completion`: print a shell's script, or answer that script when Tab is pressed.

The first line of an answer says what the shell should offer if no candidate fits: `nothing`,
`files`, `folders`, or `command N` for a command line of its own that starts at word N. Each further
line is a candidate, which may be followed by a tab and its description.
"""

import os
import shlex
from collections.abc import Iterable
from contextlib import suppress

from pysbx._errors import SandboxError
from pysbx.cli.commands import PYSBX
from pysbx.cli.parser import Arguments, Reader
from pysbx.policy import builtin
from pysbx.policy.files import stored_names
from pysbx.policy.options import Option

_Answer = tuple[str, dict[str, str]]

_PATHS = {"FOLDER": "folders", "FILE": "files", "PATH": "files", "SOURCE": "files"}
_BASH_SEPARATORS = "=:"


def completion(arguments: Arguments) -> int:
    if arguments.verb == "answer":
        print(*answer(arguments.shell, arguments.command), sep="\n")
    else:
        with open(f"{os.path.dirname(__file__)}/pysbx.{arguments.verb}") as script:
            print(script.read(), end="")
    return 0


def answer(shell: str, typed: list[str]) -> list[str]:
    """Return the lines of an answer. `typed` has the words up to the cursor, `pysbx` first."""
    words = _from_bash(typed) if shell == "bash" else dict(enumerate(typed))
    position, current = words.popitem()
    words.pop(0, None)
    reader, command_at = Reader(PYSBX), position
    for index, word in words.items():
        command_at = command_at if reader.operands else index
        with suppress(SandboxError):  # a mistake in one word need not spoil the next
            reader.read(word)
    flag, equals, value = current.partition("=")
    is_flag = reader.takes_options and current.startswith("-")

    fallback = "nothing"
    candidates: dict[str, str] = {}
    if reader.waiting:
        fallback, candidates = _for_option(reader.waiting, reader)
    elif is_flag and equals and flag in reader.flags:
        current = value
        fallback, candidates = _for_option(reader.flags[flag], reader)
    elif is_flag:
        candidates = {flag: option.help for flag, option in reader.flags.items() if option.help}
    elif verbs := reader.path[-1].verbs:
        candidates = {verb.name: verb.summary for verb in verbs if verb.summary}
    elif reader.next_operand == "COMMAND...":
        fallback = f"command {command_at if reader.operands else position}"
    elif reader.next_operand == "PATH...":
        fallback = "files"
    elif reader.next_operand == "NAME":
        candidates = _names(reader.path[1].name, reader)

    fitting = [word for word in candidates if word.startswith(current) and word.isprintable()]
    return [fallback, *(f"{word}\t{candidates[word]}".rstrip("\t") for word in fitting)]


def _for_option(option: Option, reader: Reader) -> _Answer:
    metavar = option.metavar or ""
    if metavar.islower():
        return "nothing", dict.fromkeys(metavar.split("|"), "")
    fallback = next((kind for word, kind in _PATHS.items() if word in metavar), "nothing")
    return fallback, _names(option.key, reader)


def _names(kind: str, reader: Reader) -> dict[str, str]:
    """Return the names that exist for an option's key, or for the operand of an action."""
    names: Iterable[str] = ()
    with suppress(SandboxError, OSError):
        if kind == "profiles":
            names = (*builtin.NAMES, *stored_names())
        elif kind == "draft":
            from pysbx.api.draft import find_workspace, open_store
            from pysbx.store.draft_folder import draft_names

            names = draft_names(open_store(), find_workspace(reader.values["workspace"]))
        elif kind == "session":
            from pysbx.server import registry

            names = registry.names()
        elif kind in ("unset_env", "keep_env"):
            names = sorted(os.environ)
    return dict.fromkeys(names, "")


def _from_bash(pieces: list[str]) -> dict[int, str]:
    """Return whole, unquoted words by the index of their first piece.

    bash leaves the quotes in, and cuts `--network=on` into three pieces.
    """
    words: dict[int, str] = {}
    start, previous = 0, ""
    for index, piece in enumerate(pieces):
        if not (_is_separator(piece) or _is_separator(previous)):
            start = index
        words[start], previous = words.get(start, "") + piece, piece
    return {index: _unquoted(word) for index, word in words.items()}


def _is_separator(piece: str) -> bool:
    return bool(piece) and not piece.strip(_BASH_SEPARATORS)


def _unquoted(word: str) -> str:
    for closing_quote in ("", "'", '"'):
        with suppress(ValueError):
            return "".join(shlex.split(word + closing_quote))
    return word
