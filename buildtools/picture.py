"""Make the README's picture: run a few commands on a real terminal, and draw it as SVG."""

import os
import subprocess
import sys
import tempfile
import termios
from contextlib import suppress
from pathlib import Path

from rich.console import Console
from rich.terminal_theme import MONOKAI
from rich.text import Text

COLUMNS = 84
FILES = {
    ".ssh/id_ed25519": "-----BEGIN OPENSSH PRIVATE KEY-----\n",
    "app/.env": "API_KEY=made-up-for-this-picture\n",
    "app/greet.py": 'def greet(name):\n    return f"Helo, {name}!"\n',
    "app/notes.txt": "A day of uncommitted work.\n",
}
COMMANDS = (
    "cat .env ../.ssh/id_ed25519",
    "pysbx run -p agent -- cat .env ../.ssh/id_ed25519",
    "pysbx run -p agent --draft fix -- sh -c 'sed -i s/Helo/Hello/ *.py; rm *.txt'",
    "pysbx draft diff fix",
    "pysbx draft apply fix greet.py",
)
# rich's own template loads a font from the web.
_TEMPLATE = """<svg viewBox="0 0 {width} {height}" xmlns="http://www.w3.org/2000/svg">
<style>
.{unique_id}-matrix {{ font-family: monospace; font-size: {char_height}px; white-space: pre; }}
{styles}
</style>
<defs>{lines}</defs>
{chrome}
<g transform="translate({terminal_x}, {terminal_y})">
{backgrounds}
<g class="{unique_id}-matrix">{matrix}</g>
</g>
</svg>
"""


def on_a_terminal(command: str, home: Path) -> str:
    master, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (40, COLUMNS))
    path = f"{Path(sys.executable).parent}:{os.defpath}"
    environment = {"HOME": str(home), "PATH": path, "TERM": "xterm-256color", "LANG": "C.UTF-8"}
    streams = {"stdin": terminal, "stdout": terminal, "stderr": terminal}
    output = b""
    with subprocess.Popen(command, shell=True, cwd=home / "app", env=environment, **streams):  # type: ignore[call-overload]
        os.close(terminal)
        with suppress(OSError):  # EIO, once the command has closed the terminal
            while chunk := os.read(master, 4096):
                output += chunk
    os.close(master)
    return output.decode().replace("\r\n", "\n").replace(str(home), "~")


def draw(target: Path) -> None:
    with open(os.devnull, "w") as nowhere, tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        console = Console(record=True, width=COLUMNS, file=nowhere)
        home = Path(folder)
        for name, content in FILES.items():
            (home / name).parent.mkdir(exist_ok=True)
            (home / name).write_text(content)
        for command in COMMANDS:
            console.print(Text.assemble(("$ ", "green"), (command, "bold")))
            if output := on_a_terminal(command, home).rstrip("\n"):
                console.print(Text.from_ansi(output))
    picture = console.export_svg(title="", theme=MONOKAI, code_format=_TEMPLATE, unique_id="t")
    target.write_text(picture)


if __name__ == "__main__":
    draw(Path(sys.argv[1]))
