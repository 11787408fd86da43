"""Take one measure in a process of its own, as one user, in a clean environment."""

import json
import os
import pwd
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from benchmarks.figures import Outcome, judge, summarise
from benchmarks.install import SYSTEM_BWRAP
from benchmarks.measures import MEASURES


def take(
    name: str,
    rounds: int,
    account: pwd.struct_passwd,
    prefix: Path,
    log: IO[bytes],
    on_progress: Callable[[float], None],
) -> Outcome:
    switch: dict[str, Any] = {}
    if account.pw_uid != os.getuid():
        switch = {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}
    report: dict[str, Any] = {}
    (shared := prefix.with_name(f"user-{account.pw_uid}")).mkdir(exist_ok=True)
    os.chown(shared, account.pw_uid, -1)
    with tempfile.TemporaryDirectory(dir=shared) as folder:
        os.chown(folder, account.pw_uid, -1)
        with subprocess.Popen(
            [prefix / "bin/python", "-m", "benchmarks.worker", name, str(rounds)],
            cwd=folder,
            env={"PATH": _short_path(prefix), "HOME": folder, "LANG": "C.UTF-8"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            **switch,
        ) as worker:
            for line in worker.stdout or ():
                report = json.loads(line)
                on_progress(report["done"])

    figures = {
        contender: summarise([round(sample, 4) for sample in samples])
        for contender, samples in report.get("samples", {}).items()
    }
    crash = {"every contender": f"failed: the measure ended with status {worker.returncode}"}
    measure = MEASURES[name]
    return Outcome(
        name,
        measure.title,
        measure.unit,
        "ordinary user" if account.pw_uid else "root",
        rounds,
        figures,
        report.get("problems", crash),
        [judge(target, figures) for target in measure.targets],
    )


def _short_path(prefix: Path) -> str:
    """A long PATH would add the same search to every contender, and flatter the ratios."""
    tools = filter(None, map(shutil.which, ("node", "rg", "socat", "curl", "cc")))
    first = [str(folder) for folder in [prefix / SYSTEM_BWRAP] if folder.exists()]
    return ":".join(dict.fromkeys([*first, "/usr/bin", "/bin", *map(os.path.dirname, tools)]))
