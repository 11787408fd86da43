import json
from xml.etree import ElementTree

import pytest
from rich.console import Console

from benchmarks import report
from benchmarks.figures import Outcome, Target, judge, summarise


def test_an_outlier_moves_neither_the_median_nor_the_quartiles():
    figure = summarise([4, 1, 900, 3, 2])
    assert (figure.low, figure.median, figure.high) == (2, 3, 4)


def test_one_sample_is_its_own_spread():
    figure = summarise([7])
    assert (figure.low, figure.median, figure.high) == (7, 7, 7)


@pytest.mark.parametrize(
    ("target", "value", "status"),
    [
        (Target("a", "÷", "b", "at most", 1.5), 1.5, "met"),
        (Target("a", "÷", "b", "at most", 1.4), 1.5, "missed"),
        (Target("a", "÷", "b", "below", 1.5), 1.5, "missed"),
        (Target("a", "÷", "b", "at least", 1.4), 1.5, "met"),
        (Target("a", "÷", "b", "at least", 2), 1.5, "missed"),
        (Target("a", "-", "b", "below", 5), 4, "met"),
        (Target("a", "÷", "absent", "at most", 9), None, "not measured"),
    ],
)
def test_a_target_is_judged_by_the_medians(target, value, status):
    verdict = judge(target, {"a": summarise([11, 12, 99]), "b": summarise([8])})
    assert (verdict.value, verdict.status) == (value, status)


def _outcome(milliseconds):
    figures = {"pysbx": summarise([milliseconds, milliseconds])}
    verdicts = [judge(Target("pysbx", "÷", "peer", "at most", 1), figures)]
    problems = {"peer": r"missing: [/a|b] <c> \1"}
    return Outcome("launch", "A & B", "ms", "root", 2, figures, problems, verdicts)


def test_every_output_has_the_figure_and_names_the_missing_peer(tmp_path):
    page = tmp_path / "benchmarks.md"
    page.write_text("before\n<!-- figures -->\n<!-- end of figures -->\nafter\n")
    for milliseconds in (45.6, 12.3):
        report.write(tmp_path, {"processor": "a test's"}, [_outcome(milliseconds)])

    text = page.read_text()
    assert text.startswith("before\n")
    assert text.endswith("\nafter\n")
    assert "45.6" not in text
    assert "| launch (root) | pysbx | 12.3 ms |" in text
    assert r"| peer | missing: [/a\|b] <c> \1 |" in text
    assert "| not measured |" in text

    [outcome] = json.loads((tmp_path / "benchmarks.json").read_text())["outcomes"]
    assert outcome["figures"]["pysbx"]["samples"] == [12.3, 12.3]
    assert (outcome["user"], list(outcome["problems"])) == ("root", ["peer"])

    labels = set(ElementTree.parse(tmp_path / "benchmarks.svg").getroot().itertext())
    assert {"A & B", "12.3 ms", "peer", "missing"} <= labels

    console = Console(width=200, record=True)
    report.show(console, [_outcome(12.3)])
    assert r"missing: [/a|b] <c> \1" in console.export_text()
