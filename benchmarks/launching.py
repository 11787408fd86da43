"""The contenders in the measures of launching a command."""

import shlex
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks import floors, launchers
from benchmarks.enforcement import Launcher, Probe, unsandboxed
from benchmarks.rounds import Contender, Sampler, timed
from benchmarks.scene import TRUE, Scene, succeed, timing

THREADS = 8
BATCH = 48


def launch(scene: Scene) -> dict[str, Contender]:
    checked = partial(scene.checked, probes=[Probe("write in .git", "touch .git")])
    scene.move_home()
    default = partial(launchers.cold, profile="agent")
    return {
        "pysbx": scene.checked(default, workspace=scene.new_checkout("default")),
        "pysbx, workspace": checked(launchers.cold),
        "bare bwrap": checked(launchers.bare_bwrap),
        "bwrap, .git writable": scene.checked(partial(launchers.bare_bwrap, protected=())),
        "Codex's launcher": checked(launchers.codex_launcher),
    }


def command_line(scene: Scene) -> dict[str, Contender]:
    def run(*options: str) -> Callable[[Path], Launcher]:
        return partial(launchers.command_line, options=options)

    def python(code: str) -> Contender:
        words = [sys.executable, "-c", f"{code}\nimport os; os._exit(0)"]
        return lambda: timing(words)(unsandboxed(scene.workspace))

    scene.move_home()
    stop = [f"{launchers.PREFIX}/bin/pysbx", "session", "stop", "bench"]
    scene.callback(lambda: subprocess.run(stop, stderr=subprocess.DEVNULL))
    checkout = scene.new_checkout("default")
    return {
        "pysbx run": scene.checked(run(), workspace=checkout),
        "with --allow-domain": scene.checked(
            run("--allow-domain", scene.server), probes=scene.domain_rules, workspace=checkout
        ),
        "with -p workspace": scene.checked(run("-p", "workspace")),
        # Apart, so that its placeholders do not spare the others their own.
        "with --session": scene.checked(
            run("--session", "bench"), workspace=scene.new_checkout("session")
        ),
        "codex sandbox": scene.checked(launchers.codex_sandbox),
        "floor: an empty Python": python(""),
        "floor: with the standard modules": python("import _cffi_backend, contextlib, re, shlex"),
    }


def warm(scene: Scene) -> dict[str, Contender]:
    scene.move_home()
    default = partial(launchers.warm, profile="agent")
    return {
        "pysbx": scene.checked(default, workspace=scene.new_checkout("default")),
        "pysbx, workspace": scene.checked(launchers.warm),
        "floor: encoded once": scene.checked(floors.encoded_once),
        "floor: with the rules checked": scene.checked(
            partial(floors.encoded_once, checks_rules=True)
        ),
        "subprocess.run": lambda: timing(TRUE)(unsandboxed(scene.workspace)),
    }


def warm_peers(scene: Scene) -> dict[str, Contender]:
    """These fork the measuring process, which slows whatever it does next. So they are apart."""
    return {
        "pysbx": scene.checked(launchers.warm),
        "sandlock": scene.checked(launchers.sandlock),
        "nono-py": scene.checked(launchers.nono),
    }


def container(scene: Scene) -> dict[str, Contender]:
    scene.move_home()
    return {
        "pysbx": scene.checked(partial(launchers.cold, profile="container")),
        "pysbx, warm": scene.checked(partial(launchers.warm, profile="container")),
        "sandlock": scene.checked(launchers.sandlock),
    }


def domains(scene: Scene) -> dict[str, Contender]:
    return {
        name: scene.checked(partial(make, allow_domains=[scene.server]), probes=scene.domain_rules)
        for name, make in (
            ("pysbx", launchers.cold),
            ("sandbox-runtime", launchers.sandbox_runtime),
        )
    }


def parallel(scene: Scene) -> dict[str, Contender]:
    pool = scene.enter_context(ThreadPoolExecutor(THREADS))

    def per_second(launcher: Launcher) -> Sampler:
        batch = timed(lambda: list(pool.map(partial(succeed, launcher), [TRUE] * BATCH)))
        return lambda: BATCH * 1000 / batch()

    return {
        "pysbx": scene.checked(launchers.cold, per_second),
        "pysbx, warm": scene.checked(launchers.warm, per_second),
        "bare bwrap": scene.checked(launchers.bare_bwrap, per_second),
        "Codex's launcher": scene.checked(launchers.codex_launcher, per_second),
    }


def build(scene: Scene) -> dict[str, Contender]:
    shutil.copytree(launchers.PREFIX / "job/simplejson", scene.workspace / "simplejson")
    headers = shlex.quote(sysconfig.get_path("include"))
    python = f"{shlex.quote(sys.executable)} -B"  # so that each round does the same work
    steps = (
        f"cc -O2 -shared -fPIC -I{headers} -o simplejson/_speedups.so simplejson/_speedups.c",
        f"{python} -c 'import simplejson._speedups'",  # or the tests would quietly do without
        f"{python} -m unittest discover --quiet --top-level-directory . simplejson/tests",
    )
    job = timing(["/bin/sh", "-c", " && ".join(steps)])
    return {
        "inside": scene.checked(launchers.cold, job),
        "in a draft": scene.checked(partial(launchers.cold, draft="build"), job),
        "-p container": scene.checked(partial(launchers.cold, profile="container"), job),
        "outside": lambda: job(unsandboxed(scene.workspace)),
    }
