"""What the command line loads. Its own importer is invisible to `python -X importtime`."""

_WATCHED = """
import os, sys

def note(event, arguments):
    if event == "import":
        os.write(2, f"\\nloads {arguments[0]}\\n".encode())
    elif event == "exec" and (path := arguments[0].co_filename).endswith(".py"):
        name = path.rpartition("/site-packages/")[2].removesuffix(".py").replace("/", ".")
        os.write(2, f"\\nloads {name}\\n".encode())

sys.addaudithook(note)
from pysbx._startup import main
main()
"""


def watch_imports(sbx, *options, script="", **keywords):
    """Run a script in a sandbox. Return its result, and the modules loaded before and after."""
    words = ("run", *options, "--", "sh", "-c", f"echo has started >&2; {script}")
    done = sbx.host(sbx.install.python, "-Ic", _WATCHED, *words, **keywords)
    before, after = (
        {line.removeprefix("loads ") for line in part.splitlines() if line.startswith("loads ")}
        for part in done.stderr.split("has started\n")
    )
    return done, before, after
