"""The contenders in the measures of a warm sandbox's files, its shell and its memory."""

import os
import re
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pysbx
from benchmarks.enforcement import check
from benchmarks.rounds import Contender, ContenderError, Sampler, timed
from benchmarks.scene import TRUE, Scene
from benchmarks.transfer import GB, MB, _fresh_peak
from pysbx.launch.setup.processes import ProcessTable

IDLE_SANDBOXES = 200


def _checked_sandbox(scene: Scene) -> pysbx.LiveSandbox:
    live = scene.enter_context(pysbx.Sandbox("workspace", workspace=scene.workspace).start())
    check(lambda command: live.run(command).returncode, scene.workspace, scene.walls)
    return live


def _reading(read: Callable[[], bytes], content: bytes) -> Contender:
    def contender() -> Sampler:
        if read() != content:
            raise ContenderError("it read something else")
        return timed(read)

    return contender


def small_file(scene: Scene) -> dict[str, Contender]:
    live, path, content = _checked_sandbox(scene), scene.workspace / "small", os.urandom(4096)
    path.write_bytes(content)
    return {
        "files.read_bytes": _reading(partial(live.files.read_bytes, path), content),
        "a warm cat": _reading(
            lambda: live.run(["cat", path], capture_output=True).stdout, content
        ),
    }


def large_file(scene: Scene) -> dict[str, Contender]:
    live, path, content = _checked_sandbox(scene), scene.workspace / "large", os.urandom(100 * MB)
    path.write_bytes(content)

    def writing(write: Callable[[Path, bytes], object]) -> Sampler:
        copy = path.with_name("copy")
        milliseconds = timed(partial(write, copy, content))

        def sample() -> float:
            taken = milliseconds()
            if copy.stat().st_size != len(content):
                raise ContenderError("it wrote something else")
            copy.unlink()  # before the disk is waited for
            return taken

        return sample

    def as_speed(contender: Contender) -> Sampler:
        milliseconds = contender()
        return lambda: len(content) / MB * 1000 / milliseconds()

    contenders: dict[str, Contender] = {
        "files.read_bytes": _reading(partial(live.files.read_bytes, path), content),
        "a plain read": _reading(path.read_bytes, content),
        "files.write_bytes": partial(writing, live.files.write_bytes),
        "a plain write": partial(writing, Path.write_bytes),
    }
    return {name: partial(as_speed, each) for name, each in contenders.items()}


def shell(scene: Scene) -> dict[str, Contender]:
    live = _checked_sandbox(scene)

    def in_a_shell() -> Sampler:
        run = live.shell().run
        check(lambda command: run(f"({command[-1]})").returncode, scene.workspace, scene.walls)
        return timed(partial(run, "true", check=True))

    return {
        "shell.run": in_a_shell,
        "a warm run": lambda: timed(partial(live.run, TRUE, check=True)),
    }


def upload(scene: Scene) -> dict[str, Contender]:
    _checked_sandbox(scene)
    return {
        "uploading nothing": lambda: _fresh_peak(partial(_upload, scene.workspace, 0)),
        "uploading 1 GB": lambda: _fresh_peak(partial(_upload, scene.workspace, GB)),
    }


def _upload(workspace: Path, size: int) -> None:
    source, copy = workspace.with_name("source"), workspace / "copy"
    source.touch()
    os.truncate(source, size)
    with pysbx.Sandbox("workspace", workspace=workspace).start() as live:
        live.files.upload(source, copy)
    if copy.stat().st_size != size:
        raise ContenderError("the file did not arrive whole")
    copy.unlink()


def idle(scene: Scene) -> dict[str, Contender]:
    _checked_sandbox(scene)

    def per_sandbox(count: int) -> float:
        before = _megabytes_in_use()
        with ExitStack() as sandboxes:
            for _ in range(count):
                live = sandboxes.enter_context(
                    pysbx.Sandbox("workspace", workspace=scene.workspace).start()
                )
                live.run(TRUE, check=True)
            return (_megabytes_in_use() - before) / IDLE_SANDBOXES

    return {
        f"each of {IDLE_SANDBOXES}": lambda: partial(per_sandbox, IDLE_SANDBOXES),
        "with none started": lambda: partial(per_sandbox, 0),
    }


def _megabytes_in_use() -> float:
    """Return the anonymous memory of this process and its descendants, plus the kernel's own.

    Namespaces, mounts, page tables and tmpfs files belong to no process, so those are read for the
    whole machine, which must be quiet.
    """
    table = ProcessTable()
    below = table.with_descendants(table.children(os.getpid()))
    pids = [os.getpid(), *(each.pid for each in below)]
    texts = [Path(f"/proc/{pid}/status").read_text() for pid in pids]
    texts.append(Path("/proc/meminfo").read_text())
    fields = r"^(?:RssAnon|Shmem|SUnreclaim|KernelStack|PageTables|Percpu):\s*(\d+)"
    return sum(map(int, re.findall(fields, "".join(texts), re.MULTILINE))) * 1024 / MB
