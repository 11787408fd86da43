"""Draw the effective policy."""

import io
import sys
from collections import Counter

from rich.text import Text
from rich.tree import Tree

from pysbx.cli.drawing import layer_line, new_console, plain
from pysbx.paths.resolve import parent_of
from pysbx.plan.files.policy import FilePolicy
from pysbx.plan.spec import LaunchSpec
from pysbx.report.access import Answer
from pysbx.report.walls import describe_walls

_STYLES = {"read": "cyan", "write": "green", "deny": "red", "hidden": "dim", "private": "magenta"}
_MAX_MATCHES_SHOWN = 20


def draw(spec: LaunchSpec, answers: list[Answer], notes: list[str], warnings: list[str]) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a path need not fit the locale
    console = new_console()
    plan = spec.plan
    for answer in answers:
        place = f"; on the host it is {answer.kept_at}" if answer.kept_at else ""
        line = _line(answer.path, answer.access, f"{answer.rule_path}: {answer.rule}{place}")
        console.print(line, soft_wrap=True)
    if not answers:
        console.print(_tree(plan.files))
        for copy in plan.profile.view.home.copies if plan.profile.view.home else ():
            console.print(plain(f"copied without its secrets: {copy.source}"), soft_wrap=True)
        for path, origin, reason in plan.files.skipped:
            console.print(plain(f"skipped {path} ({origin}): {reason}", "yellow"), soft_wrap=True)
        backend = plan.backend.name + (f" ({spec.bwrap.path})" if spec.bwrap else "")
        lines = [
            plain(f"network: {plan.profile.network.mode}", "bold"),
            *(plain(f"  {note}") for note in notes),
            plain(f"backend: {backend}", "bold"),
            *(
                plain("  ") + layer_line(*layer)
                for layer in describe_walls(spec.walls, spec.gaps).items()
            ),
        ]
        console.print()
        console.print(*lines, sep="\n", soft_wrap=True)
    for warning in warnings:
        console.print(plain(f"warning: {warning}", "yellow"), soft_wrap=True)


def _line(name: str, access: str, rule: str) -> Text:
    return plain(f"{name}  ") + plain(access, _STYLES[access]) + plain(f"  {rule}", "dim")


def _tree(policy: FilePolicy) -> Tree:
    root = Tree(_line("/", policy.entries["/"].access, policy.entries["/"].origin))
    nodes = {"/": root}
    matches: Counter[tuple[str, str]] = Counter()
    for path, entry in sorted(policy.entries.items())[1:]:
        if entry.source == "glob":
            matches[entry.access, entry.origin] += 1
            if matches[entry.access, entry.origin] > _MAX_MATCHES_SHOWN:
                continue
        above = parent_of(path)
        while above not in nodes:
            above = parent_of(above)
        name = path if above == "/" else path[len(above) + 1 :]
        origin = entry.origin + (", and cannot be created" if path in entry.placeholders else "")
        if entry.shown is not None:
            origin += "; it reads " + ("without its secrets" if entry.shown else "as empty")
        nodes[path] = nodes[above].add(_line(name, entry.access, origin))
    for (access, origin), count in matches.items():
        if count > _MAX_MATCHES_SHOWN:
            root.add(_line(f"{count - _MAX_MATCHES_SHOWN:,} more", access, origin))
    return root
