"""The text of `--help`."""

import textwrap

from pysbx.cli.commands import HELP, VERSION, Command
from pysbx.policy.options import Option

_WIDTH = 100
_WIDEST_LABEL = 30


def help_text(path: list[Command]) -> str:
    """Describe the last command of `path`, which starts with the program."""
    command = path[-1]
    inherited = [each for outer in path[:-1] for each in outer.options.get("options", ())]
    groups = {"options": (), **command.options}
    groups["options"] += (*(each for each in inherited if each is not VERSION), HELP)
    sections = {"commands": [(verb.name, verb.summary) for verb in command.verbs]}
    for heading, options in _with_most_used_first(groups, command.most_used).items():
        sections[heading] = [(_label(option), option.help) for option in options]

    listed = {heading: [row for row in rows if row[1]] for heading, rows in sections.items()}
    labels = [label for rows in listed.values() for label, _ in rows]
    width = min(_WIDEST_LABEL, max(map(len, labels)))
    parts = [f"usage: {_usage(path)}", f"{command.summary[0].upper()}{command.summary[1:]}."]
    for heading, rows in listed.items():
        if rows:
            parts.append("\n".join([f"{heading}:", *(_row(*row, width) for row in rows)]))
    return "\n\n".join([*parts, command.epilog]).rstrip()


def _with_most_used_first(
    groups: dict[str, tuple[Option, ...]], keys: tuple[str, ...]
) -> dict[str, list[Option]]:
    """Move the options with these keys out of their groups, into a first group of their own."""
    by_key = {each.key: each for options in groups.values() for each in options}
    others = {
        heading: [each for each in options if each.key not in keys]
        for heading, options in groups.items()
    }
    return {"most used": [by_key[key] for key in keys], **others}


def _usage(path: list[Command]) -> str:
    command = path[-1]
    spelt = {"COMMAND...": "-- COMMAND...", "PATH...": "[PATH...]"}
    words = [each.name for each in path]
    words += [*map(_label, command.required), "COMMAND ..." if command.verbs else "[OPTION...]"]
    return " ".join(words + [spelt.get(name, name) for name in command.operands])


def _label(option: Option) -> str:
    return f"{', '.join(option.flags)} {option.metavar or ''}".rstrip()


def _row(label: str, summary: str, width: int) -> str:
    indent = " " * (width + 4)
    text = textwrap.fill(
        summary, _WIDTH, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False
    )
    return f"  {label}\n{text}" if len(label) > width else f"  {label:{width}}  {text.lstrip()}"
