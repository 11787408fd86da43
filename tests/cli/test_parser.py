"""The command line's grammar, as data."""

import pytest

from pysbx import ProfileError
from pysbx.cli.commands import PYSBX
from pysbx.cli.parser import parse


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["run", "-wa", "-r=b", "-d", "c", "x"], [("write", "a"), ("read", "b"), ("deny", "c")]),
        (["run", "-wa=b", "--set-env=A=b c", "x"], [("write", "a=b"), ("set_env", "A=b c")]),
        (["run", "--write=", "--write=-x", "x"], [("write", ""), ("write", "-x")]),
        (["run", "-w", "-", "-w", "-a b", "x"], [("write", "-"), ("write", "-a b")]),
        (
            ["run", "--ephemeral", "--no-ephemeral", "x"],
            [("ephemeral", True), ("ephemeral", False)],
        ),
    ],
)
def test_the_policy_keeps_its_order_in_every_spelling(words, expected):
    arguments = parse(words)
    assert (arguments.settings, arguments.command) == (expected, ["x"])


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("run ls -w / --help", {"command": ["ls", "-w", "/", "--help"], "settings": []}),
        ("run -- -- -w", {"command": ["--", "-w"], "timeout": None, "profiles": None}),
        ("run -p a --timeout 1 -p b --timeout 2.5 x", {"profiles": ["a", "b"], "timeout": 2.5}),
        ("explain a --json b -- --json", {"paths": ["a", "b", "--json"], "json": True}),
        (
            "draft -C a diff b --stat",
            {"verb": "diff", "workspace": "a", "name": "b", "json": False},
        ),
        ("draft apply a -C b", {"action": "draft", "workspace": "b", "name": "a", "paths": []}),
        ("draft fork a b", {"name": "a", "new": "b", "workspace": None}),
    ],
)
def test_options_and_operands(line, expected):
    assert vars(parse(line.split())).items() >= expected.items()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run -w -- true", "--write needs a value"),
        ("run --timeout", "--timeout needs a value"),
        ("run --timeout -1 true", "'-1' is not a number of seconds"),
        ("run --clear-env=no true", "--clear-env takes no value"),
        ("run --netw on true", "unknown option --netw.\ndid you mean --network"),
        ("run --version", "unknown option --version"),
        ("doctor -w a", "unknown option -w"),
        ("doctor now", "'now' is one argument too many.\nsee pysbx doctor --help"),
        ("draft", "required: list, diff"),
        ("draft dif a", "did you mean diff"),
        ("draft fork a", "is missing"),
    ],
)
def test_mistakes(line, message):
    with pytest.raises(ProfileError, match=message):
        parse(line.split())


def every_command(command=PYSBX, words=()):
    yield pytest.param(command, words, id=" ".join(["pysbx", *words]))
    for verb in command.verbs:
        if verb.summary:
            yield from every_command(verb, (*words, verb.name))


@pytest.mark.parametrize(("command", "words"), list(every_command()))
def test_help_lists_every_option_within_100_columns(command, words, capsys):
    with pytest.raises(SystemExit):
        parse([*words, "--help"])
    text = capsys.readouterr().out
    assert text.startswith(" ".join(["usage: pysbx", *words]))
    flags = {flag for group in command.options.values() for each in group for flag in each.flags}
    assert {"--help", *flags} <= set(text.replace(",", " ").split())
    assert max(map(len, text.splitlines())) <= 100
