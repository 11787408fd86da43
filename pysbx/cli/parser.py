"""Read a command line by the tables of `commands.py`.

Completion must read half a line and ask what comes next, which argparse cannot do. argparse and
its imports would also be a fifth of the time of `pysbx run`.
"""

from typing import TYPE_CHECKING, Any

from pysbx._errors import BadValueError, ProfileError
from pysbx._text import suggestion
from pysbx._version import __version__
from pysbx.cli.commands import HELP, PYSBX, VERSION, Command
from pysbx.policy.options import BY_KEY, Option

_LISTS = {"PATH...": "paths", "COMMAND...": "command"}


class Arguments:
    """The value of each option and operand, as an attribute with its name."""

    action: str | None
    verb: str | None
    # The policy's options are kept in one list, since on one path the later rule wins.
    settings: list[tuple[str, object]]

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


class Reader:
    """Takes the words of a command line one at a time."""

    def __init__(self, program: Command) -> None:
        self.path: list[Command] = []  # the program, and then the action and verb chosen so far
        self.values: dict[str, Any] = {"settings": []}
        self.operands: list[str] = []
        self.flags: dict[str, Option] = {}
        self.waiting: Option | None = None  # for its value
        self.takes_options = True
        self._enter(program)

    @property
    def name(self) -> str:
        return " ".join(command.name for command in self.path)

    @property
    def next_operand(self) -> str | None:
        names, given = self.path[-1].operands, len(self.operands)
        if given < len(names):
            return names[given]
        return names[-1] if names and names[-1] in _LISTS else None

    def read(self, word: str) -> None:
        if self.waiting:
            if _looks_like_a_flag(word):
                raise self._no_value(self.waiting)
            self._store(self.waiting, word)
        elif self.takes_options and word == "--":
            self.takes_options = False
        elif self.takes_options and (
            _looks_like_a_flag(word) or self._split(word)[0] in self.flags
        ):
            self._read_option(*self._split(word))
        elif verbs := {verb.name: verb for verb in self.path[-1].verbs}:
            if word not in verbs:
                fix = suggestion(word, [name for name in verbs if verbs[name].summary])
                raise ProfileError(f"{self.name} has no command {word!r:.100}.", fix=fix)
            self._enter(verbs[word])
        elif self.next_operand:
            self.takes_options &= self.next_operand != "COMMAND..."
            self.operands.append(word)
        else:
            raise self._error(f"{word!r:.100} is one argument too many")

    def finish(self) -> Arguments:
        command = self.path[-1]
        if self.waiting:
            raise self._no_value(self.waiting)
        if command.verbs:
            names = ", ".join(verb.name for verb in command.verbs if verb.summary)
            raise self._error(f"one of these commands is required: {names}")
        if absent := [each.long_flag for each in command.required if self.values[each.key] is None]:
            raise self._error(f"these options are required: {', '.join(absent)}")
        for index, name in enumerate(command.operands):
            rest = self.operands[index:]
            if not rest and name != "PATH...":
                raise self._error(f"{'the command' if name in _LISTS else name} is missing")
            self.values[_LISTS.get(name, name.lower())] = rest if name in _LISTS else rest[0]
        arguments = Arguments()
        vars(arguments).update(self.values)
        arguments.action, arguments.verb = [*(each.name for each in self.path[1:]), None, None][:2]
        return arguments

    def _enter(self, command: Command) -> None:
        self.path.append(command)
        self.flags.pop(VERSION.long_flag, None)
        for options in (*command.options.values(), (HELP,)):
            for option in options:
                self.flags |= dict.fromkeys(option.flags, option)
                if option.key not in BY_KEY:
                    self.values.setdefault(option.key, None if option.metavar else False)

    def _split(self, word: str) -> tuple[str, str | None]:
        """Return the flag and the value of `--flag`, `--flag=value`, `-f=value` or `-fvalue`."""
        flag, equals, value = word.partition("=")
        if flag in self.flags or word[:2] not in self.flags:
            return flag, value if equals else None
        return word[:2], word[2:]

    def _read_option(self, flag: str, value: str | None) -> None:
        if reason := dict(self.path[-1].refused).get(flag):
            raise ProfileError(f"{flag} is not implemented: {reason}.", fix="drop the flag")
        if not (option := self.flags.get(flag)):
            fix = suggestion(flag, self.flags)
            raise self._error(f"unknown option {flag:.100}", fix if fix.endswith("?") else "")
        if not option.metavar:
            if value is not None:
                raise self._error(f"{flag} takes no value")
            self._store(option, not (option.key in BY_KEY and flag.startswith("--no-")))
        elif value is None:
            self.waiting = option
        else:
            self._store(option, value)

    def _store(self, option: Option, value: object) -> None:
        self.waiting = None
        if option.key in BY_KEY:
            self.values["settings"].append((option.key, value))
            return
        try:
            value = option.check(value)
        except BadValueError as problem:
            raise problem.from_origin(option.long_flag) from None
        earlier = self.values[option.key] or []
        self.values[option.key] = [*earlier, value] if option.repeats else value

    def _no_value(self, option: Option) -> ProfileError:
        return self._error(f"{option.long_flag} needs a value: {option.metavar}")

    def _error(self, cause: str, fix: str = "") -> ProfileError:
        return ProfileError(f"{cause}.", fix=fix or f"see {self.name} --help")


def parse(words: list[str], program: Command = PYSBX) -> Arguments:
    """Return what a command line says. For `--help` and `--version`, print the answer and exit."""
    reader = Reader(program)
    for word in words:
        reader.read(word)
        if reader.values["help"]:
            from pysbx.cli.help import help_text

            print(help_text(reader.path))
            raise SystemExit
        if reader.values.get("version"):
            print(f"pysbx {__version__}")
            raise SystemExit
    return reader.finish()


def _looks_like_a_flag(word: str) -> bool:
    return word.startswith("-") and " " not in word and word[1:2] not in "0123456789."
