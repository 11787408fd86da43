"""The results as tables for the terminal and the manual, and as JSON."""

import json
import re
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text

from benchmarks.chart import draw_chart
from benchmarks.figures import Outcome, spell

_BETWEEN_MARKERS = re.compile(r"(?<=<!-- figures -->\n).*(?=<!-- end of figures -->)", re.DOTALL)
_COLOURS = {"met": "green", "missed": "red", "not measured": "yellow"}

_Rows = Iterator[tuple[str, ...]]  # the heading comes first


def _label(outcome: Outcome) -> str:
    return outcome.measure + " (root)" * (outcome.user == "root")


def _target_rows(outcomes: list[Outcome]) -> _Rows:
    yield "Measure", "Comparison", "Result", "Target", "Verdict"
    for outcome in outcomes:
        for verdict in outcome.verdicts:
            value = "" if verdict.value is None else f"{verdict.value:.3f}"
            yield _label(outcome), verdict.comparison, value, verdict.target, verdict.status


def _figure_rows(outcomes: list[Outcome]) -> _Rows:
    yield "Measure", "Contender", "Median", "Quartiles", "Rounds"
    for outcome in outcomes:
        for name, figure in outcome.figures.items():
            median = f"{spell(figure.median)} {outcome.unit}"
            spread = f"{spell(figure.low)} to {spell(figure.high)}"
            yield _label(outcome), name, median, spread, str(len(figure.samples))
        for name, problem in outcome.problems.items():
            yield _label(outcome), name, problem, "", ""


def show(console: Console, outcomes: list[Outcome]) -> None:
    for heading, *rows in (_figure_rows(outcomes), _target_rows(outcomes)):
        table = Table(*heading)
        previous = None
        for label, *cells in rows:
            if label != previous:
                table.add_section()
            texts = [Text(cell, _COLOURS.get(cell, "")) for cell in cells]
            table.add_row(label if label != previous else "", *texts)
            previous = label
        if rows:
            console.print(table)


def _markdown(rows: _Rows) -> str:
    lines = [[cell.replace("|", r"\|") for cell in row] for row in rows]
    lines.insert(1, ["---"] * len(lines[0]))
    return "".join(f"| {' | '.join(cells)} |\n" for cells in lines)


def write(folder: Path, machine: dict[str, str], outcomes: list[Outcome]) -> None:
    """Write the JSON and the chart, and the figures of the manual's page if it is there."""
    folder.mkdir(parents=True, exist_ok=True)
    results = {"machine": machine, "outcomes": list(map(asdict, outcomes))}
    # Line breaks between the samples would make thousands of lines.
    text = re.sub(r"\n\s+(?=[\d\]])", " ", json.dumps(results, indent=1, ensure_ascii=False))
    (folder / "benchmarks.json").write_text(text + "\n", "utf-8")
    (folder / "benchmarks.svg").write_text(draw_chart(machine, outcomes), "utf-8")
    page = folder / "benchmarks.md"
    if page.exists():
        facts = "".join(f"- {name.capitalize()}: {fact}\n" for name, fact in machine.items())
        parts = [
            "",
            facts,
            _markdown(_target_rows(outcomes)),
            _markdown(_figure_rows(outcomes)),
            "",
        ]
        text = _BETWEEN_MARKERS.sub(lambda _: "\n".join(parts), page.read_text("utf-8"))
        page.write_text(text, "utf-8")
