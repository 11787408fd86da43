"""Run a batch of untrusted tasks on Dask's worker processes. It needs dask[distributed].

Each line of TASKS is a JSON object with a "name" and a shell "command". Every task gets its own
draft of the workspace, and of the image if there is one, so no task sees another's changes and the
real files stay as they are. The exit status is 0 if all tasks pass, and otherwise 1.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import uuid
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import distributed
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Table
from rich.text import Text

import pysbx


class Task(NamedTuple):
    name: str
    command: str
    draft: pysbx.Draft
    box: pysbx.Sandbox  # It holds only a policy, so Dask can send it to any worker.


class Outcome(NamedTuple):
    verdict: str
    detail: str
    seconds: float = 0
    changes: int = 0


def read_tasks(options: argparse.Namespace) -> Iterator[Task]:
    batch = uuid.uuid4().hex[:8]
    for number, line in enumerate(options.tasks, 1):
        if not line.strip():
            continue
        try:
            fields = json.loads(line)
        except ValueError:
            fields = None
        match fields:
            case {"name": str(name), "command": str(command)}:
                draft = pysbx.Draft(f"batch-{batch}-{number}", workspace=options.workspace)
                yield Task(name, command, draft, sandbox_for(draft, options))
            case _:
                raise ValueError(f'line {number} is no JSON object with a "name" and a "command"')


def sandbox_for(draft: pysbx.Draft, options: argparse.Namespace) -> pysbx.Sandbox:
    image: dict[str, Any] = {}
    if options.rootfs:
        image = {"rootfs": os.path.abspath(options.rootfs), "fake_root": True}
    return pysbx.Sandbox(
        options.profile, workspace=draft.workspace, draft=draft.name, private_tmp=True, **image
    )


def attempt(task: Task, timeout: float, keep: bool) -> Outcome:
    """Run one task. This is what a worker does."""
    discard(task.draft)  # Dask starts a task again if its worker has died.
    try:
        verdict, done = run_command(task, timeout)
        changes = len(task.draft.changes())
    except (pysbx.SandboxError, OSError, ValueError) as error:
        return Outcome("error", str(error))
    finally:
        if not keep:
            discard(task.draft)
    if verdict == "failed" and done.denials:
        verdict, detail = "blocked", f"{done.denials[0].operation} {done.denials[0].target}"
    else:
        detail = done.stdout.strip().rpartition("\n")[2]
    return Outcome(verdict, detail, done.usage.wall_seconds, changes)


def run_command(task: Task, timeout: float) -> tuple[str, pysbx.Result]:
    try:
        done = task.box.run(
            task.command,
            shell=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            timeout=timeout,
            max_output=10_000,
        )
    except subprocess.TimeoutExpired as error:
        return "timed out", error.result  # type: ignore[attr-defined]
    return "failed" if done.returncode else "passed", done


def discard(draft: pysbx.Draft) -> None:
    with contextlib.suppress(pysbx.SandboxError):  # It may never have been made.
        draft.discard()


def run_batch(tasks: list[Task], options: argparse.Namespace) -> list[Outcome]:
    dask: Any = distributed  # which is only partly annotated
    size = {"n_workers": options.workers, "threads_per_worker": 1}
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    try:
        with (
            dask.LocalCluster(host="127.0.0.1", dashboard_address=None, **size) as cluster,
            dask.Client(cluster) as client,
            Progress(*columns, console=Console(stderr=True)) as progress,
        ):
            futures = client.map(
                attempt, tasks, timeout=options.timeout, keep=options.keep, pure=False
            )
            for _ in progress.track(dask.as_completed(futures), len(tasks), description="Tasks"):
                pass
            return [future.result() for future in futures]
    except BaseException:
        for task in () if options.keep else tasks:
            discard(task.draft)
        raise


def print_results(tasks: list[Task], outcomes: list[Outcome], keep: bool) -> None:
    headings = ["Task", "Verdict", "Seconds", "Changes", "Detail", *["Draft"] * keep]
    table = Table(*headings, box=None)
    for column in table.columns:
        column.overflow = "fold"
    for task, (verdict, detail, seconds, changes) in zip(tasks, outcomes, strict=True):
        cells = [task.name, verdict, f"{seconds:.2f}", str(changes), detail[:200], task.draft.name]
        # A command chooses its output, so none of it may act as markup or on the terminal.
        table.add_row(*(Text(repr(cell)[1:-1]) for cell in cells[: len(headings)]))
    Console().print(table)
    counts = Counter(outcome.verdict for outcome in outcomes)
    print(", ".join(f"{count} {verdict}" for verdict, count in counts.most_common()))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", metavar="TASKS", type=argparse.FileType(encoding="utf-8-sig"))
    parser.add_argument("-C", "--workspace", default=".", help="the repository")
    parser.add_argument("-p", "--profile", default="workspace", help="the policy of every task")
    parser.add_argument("--rootfs", help="an unpacked image to run in, as its root user")
    parser.add_argument("--workers", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--timeout", type=float, default=600, help="seconds for each task")
    parser.add_argument("--keep", action="store_true", help="keep the drafts, for `pysbx draft`")
    options = parser.parse_args()
    if not (options.workers > 0 and options.timeout > 0):
        parser.error("--workers and --timeout must be above 0")
    try:
        tasks = list(read_tasks(options))
    except (pysbx.SandboxError, ValueError) as error:
        parser.error(str(error))
    if not tasks:
        parser.error("there are no tasks")
    try:
        outcomes = run_batch(tasks, options)
    except KeyboardInterrupt:
        return 130
    print_results(tasks, outcomes, options.keep)
    return int(any(outcome.verdict != "passed" for outcome in outcomes))


if __name__ == "__main__":
    sys.exit(main())
