"""What `explain` and `doctor` draw with. Only they import rich."""

from rich.console import Console
from rich.text import Text

from pysbx._records import Layer
from pysbx._text import printable


def new_console() -> Console:
    return Console(markup=False, emoji=False, highlight=False)


def plain(text: str, style: str = "") -> Text:
    """Text that stays text, whatever markup or control codes a path holds."""
    return Text(printable(text), style, overflow="fold")


def layer_line(name: str, layer: Layer) -> Text:
    if layer.complete:
        return plain(f"{name}: ") + plain("complete", "green")
    return plain(f"{name}: ") + plain("partial", "yellow") + plain(f" ({'; '.join(layer.lacks)})")
