"""What a run was made on."""

import datetime
import os
import platform
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pysbx
from benchmarks.install import VERSIONS
from pysbx.plan.host import current_host


def describe_machine(bwrap: Path | None) -> dict[str, str]:
    """Call it before the run, which adds its own load."""
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    system = bwrap.resolve() if bwrap else shutil.which("bwrap", path="/usr/bin:/bin")
    versions = {
        "pysbx": pysbx.__version__,
        "Python": platform.python_version(),
        "system bwrap": _version_of(shlex.join([str(system), "--version"])) if system else "none",
        **VERSIONS,
        "ripgrep": _version_of("rg --version"),
        "socat": _version_of("socat -V"),
    }
    return {
        "date": datetime.date.today().isoformat(),
        "processor": f"{models[0] if models else platform.machine()}, "
        f"{len(os.sched_getaffinity(0))} cores",
        "kernel": f"Linux {platform.release()}, Landlock ABI {current_host().landlock_abi}",
        "load average before": f"{os.getloadavg()[0]:.2f}",
        "versions": ", ".join(f"{name} {version}" for name, version in versions.items()),
    }


def _version_of(command: str) -> str:
    found = re.search(r"\d+(\.\d+)+", subprocess.getoutput(command))
    return found[0] if found else "missing"
