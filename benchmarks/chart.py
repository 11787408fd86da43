"""The README's chart: a panel of bars for each headline measure."""

from collections.abc import Iterator
from html import escape

from benchmarks.figures import Outcome, spell

HEADLINES = ("launch", "cli", "warm", "domains", "masks")

_WIDTH = 760
_ROW = 22
_MARGIN = 16
_BARS_START = 220
_LONGEST_BAR = 440


def draw_chart(machine: dict[str, str], outcomes: list[Outcome]) -> str:
    shown = [each for each in outcomes if each.measure in HEADLINES]
    shown = [each for each in shown if each.user == shown[0].user]
    rows = [row for outcome in shown for row in (*_panel(outcome), "")]
    user = f"; {shown[0].user}" if shown else ""
    caption = f"Medians and quartiles; shorter is better. {machine['processor']}{user}."
    rows.append(_text(_MARGIN, caption, 'font-size="11"'))
    height = _ROW * len(rows) + 2 * _MARGIN
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}"',
        f' viewBox="0 0 {_WIDTH} {height}" font-family="sans-serif" font-size="13" fill="#1f2328">',
        "<title>The time that pysbx and its peers take to run a command</title>",
        '<rect width="100%" height="100%" rx="6" fill="white"/>',
        *(
            f'<g transform="translate(0 {_MARGIN + _ROW * index})">{row}</g>'
            for index, row in enumerate(rows)
            if row
        ),
        "</svg>\n",
    ]
    return "\n".join(lines)


def _panel(outcome: Outcome) -> Iterator[str]:
    yield _text(_MARGIN, outcome.title, 'font-weight="bold"')
    scale = _LONGEST_BAR / max((figure.high for figure in outcome.figures.values()), default=1)
    for name, figure in sorted(outcome.figures.items(), key=lambda item: item[1].median):
        if name.startswith("floor:"):
            continue
        colour = "#0969da" if name.startswith("pysbx") else "#afb8c1"
        low, high = (_BARS_START + scale * value for value in (figure.low, figure.high))
        yield (
            _name(name) + f'<rect x="{_BARS_START}" y="3" width="{scale * figure.median:.1f}" '
            f'height="16" fill="{colour}"/><path d="M{low:.1f} 11H{high:.1f}" stroke="#1f2328"/>'
            + _text(high + 6, f"{spell(figure.median)} {outcome.unit}")
        )
    for name, problem in outcome.problems.items():
        yield _name(name) + _text(_BARS_START, problem.partition(":")[0])


def _name(name: str) -> str:
    return _text(_BARS_START - 8, name, 'text-anchor="end"')


def _text(x: float, content: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="15" {attributes}>{escape(content)}</text>'
