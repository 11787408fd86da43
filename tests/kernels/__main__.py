import argparse
import sys

from .guest import PYTHON, run_in_guest
from .packages import KERNELS, REPOSITORY

# Other plug-ins take long to import under emulation.
PYTEST = (
    *("env", "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1", PYTHON, "-m", "pytest", "--timeout=900"),
    *("-p", "xdist.plugin", "-p", "pytest_timeout", "-p", "tests.kernels.plugin"),
)


def marked_tests():
    """Return pytest's arguments for the marked tests, which spare it from importing the rest."""
    files = sorted(REPOSITORY.glob("tests/**/test_*.py"))
    marked = [path for path in files if "mark.kernels" in path.read_text()]
    return ["-m", "kernels", *(path.relative_to(REPOSITORY) for path in marked)]


def main():
    parser = argparse.ArgumentParser(
        prog="python -m tests.kernels",
        usage="%(prog)s [--command] KERNEL... [-- PYTEST_ARGUMENT...]",
        description="Run tests as root in a guest. The default is those marked `kernels`.",
    )
    parser.add_argument("kernels", nargs="+", choices=KERNELS)
    parser.add_argument("--command", action="store_true", help="run what follows -- as it is")
    words = sys.argv[1:]
    split = words.index("--") if "--" in words else len(words)
    options, rest = parser.parse_args(words[:split]), words[split + 1 :]
    names_tests = any(word.startswith("tests") for word in rest)
    command = (
        rest if options.command else [*PYTEST, *([] if names_tests else marked_tests()), *rest]
    )
    failed = [name for name in options.kernels if run_in_guest(KERNELS[name], command) != 0]
    if failed:
        sys.exit(f"Failed on: {', '.join(failed)}")


main()
