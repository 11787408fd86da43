"""Measure pysbx beside its peers. A run of every measure rewrites the figures in docs/."""

import argparse
import os
import pwd
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import IO

from rich.console import Console
from rich.progress import Progress, TaskID, TimeElapsedColumn

from benchmarks import install, report
from benchmarks.figures import Outcome
from benchmarks.machine import describe_machine
from benchmarks.measures import MEASURES, QUICK
from benchmarks.runner import take

# The measured policy can write /tmp, so the probes would find no wall around a folder there.
_SCRATCH = "/var/tmp"
_LOG = install.TOOLS / "bench/log"


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        epilog="measures:\n" + "\n".join(f"  {name:15}{m.title}" for name, m in MEASURES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("measures", nargs="*", metavar="MEASURE", help="default: all")
    parser.add_argument("--quick", action="store_true", help=f"measure {', '.join(QUICK)}")
    parser.add_argument("--rounds", type=int, metavar="N", help="default: each measure's own")
    parser.add_argument("--user", metavar="NAME", help="whom root measures as (default: daemon)")
    parser.add_argument("--output", type=Path, metavar="FOLDER", help="where the results go")
    parser.add_argument("--bwrap", type=Path, metavar="FILE", help="put this bwrap on PATH")
    parser.add_argument("--wheel", type=Path, metavar="FILE", help="default: one built now")
    options = parser.parse_intermixed_args()
    options.measures += QUICK * options.quick
    if unknown := [name for name in options.measures if name not in MEASURES]:
        parser.error(f"there is no measure {unknown[0]!r}; choose from {', '.join(MEASURES)}")
    if options.rounds is not None and options.rounds < 1:
        parser.error("--rounds takes 1 or more")
    if options.output and options.output.exists() and not options.output.is_dir():
        parser.error(f"{options.output} is a file; --output takes a folder")
    for file in filter(None, (options.bwrap, options.wheel)):
        if not file.is_file():
            parser.error(f"there is no file {file}")
    if options.user and os.getuid():
        parser.error("only root can measure as another user; drop --user")
    try:
        # Not `nobody`, whose uid is what a user namespace shows for every unmapped owner.
        name = options.user or "daemon"
        options.account = pwd.getpwuid(os.getuid()) if os.getuid() else pwd.getpwnam(name)
    except KeyError:
        parser.error("that user has no account here; name another with --user")
    return options


def _measure(options: argparse.Namespace, console: Console, log: IO[bytes]) -> list[Outcome]:
    jobs = []
    for name in dict.fromkeys(options.measures or MEASURES):
        jobs.append((name, options.account))
        if MEASURES[name].also_as_root and os.getuid() == 0 and not (options.user or options.quick):
            jobs.append((name, pwd.getpwuid(0)))

    outcomes = []
    columns = (*Progress.get_default_columns()[:-1], TimeElapsedColumn())
    with (
        tempfile.TemporaryDirectory(prefix="pysbx-bench-", dir=_SCRATCH) as scratch,
        Progress(*columns, console=console, refresh_per_second=1) as progress,
    ):
        os.chmod(scratch, 0o755)
        prefix = Path(scratch).resolve() / "env"
        wheel = options.wheel or install.build_wheel(prefix.with_name("wheel"), log)
        install.lay_out(prefix, wheel, options.bwrap, log)
        for name, account in jobs:
            task = progress.add_task(f"{name} as {account.pw_name}", total=1)
            rounds = options.rounds or MEASURES[name].rounds
            log.write(f"== {name} as {account.pw_name}\n".encode())
            outcomes.append(
                take(name, rounds, account, prefix, log, partial(_advance, progress, task))
            )
    return outcomes


def _advance(progress: Progress, task: TaskID, share: float) -> None:
    progress.update(task, completed=share)


def main() -> int:
    options = _parse()
    console = Console(markup=False, highlight=False)
    _LOG.parent.mkdir(parents=True, exist_ok=True)
    with _LOG.open("wb", buffering=0) as log:
        with console.status("Installing the peers"):
            failures = [f"cannot install {name}" for name in install.fetch(log)]
        machine = describe_machine(options.bwrap)
        try:
            outcomes = _measure(options, console, log)
        except subprocess.CalledProcessError:
            sys.exit(f"cannot set the measuring environment up. The output is in {_LOG}.")

    report.show(console, outcomes)
    default = "build/benchmarks" if options.measures else "docs"
    folder = options.output or install.REPOSITORY / default
    report.write(folder, machine, outcomes)
    console.print(f"The results are in {folder}.")
    for outcome in outcomes:
        failures += [f"{outcome.measure}: {name}: {why}" for name, why in outcome.problems.items()]
    if failures:
        print(*failures, f"Their output is in {_LOG}.", sep="\n", file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
