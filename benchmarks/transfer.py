"""The contenders in the measures of moving a gigabyte: its speed, and its cost in memory."""

import multiprocessing
import re
import subprocess
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Unpack

import pysbx
from benchmarks import launchers
from benchmarks.enforcement import Launcher, unsandboxed
from benchmarks.rounds import Contender, ContenderError, Sampler
from benchmarks.scene import Scene, succeed
from pysbx.api.keywords import PolicyKeywords

MB = 10**6
GB = 10**9
CAP = 100_000


def _download(launcher: Launcher, workspace: Path, server: str, size: int, *options: str) -> float:
    """Return MB/s by curl's own clock, which leaves the launch out."""
    curl = ["curl", "--silent", "--fail", "--noproxy", "", "--output", "/dev/null", *options]
    curl += ["--write-out", "%{size_download} %{time_total}", f"http://{server}/{size}"]
    succeed(launcher, ["/bin/sh", "-c", '"$@" >download', "sh", *curl])
    received, seconds = (workspace / "download").read_text().split()
    if int(received) != size:
        raise ContenderError(f"{received} of {size} bytes arrived")
    return size / MB / float(seconds)


def _bridged_to(server: str) -> PolicyKeywords:
    return {"network": "proxy", "set_env": {"http_proxy": f"http://{server}"}}


def _inside(scene: Scene, size: int, *options: str, **policy: Unpack[PolicyKeywords]) -> Contender:
    return scene.checked(
        partial(launchers.cold, **policy),
        lambda box: partial(_download, box, scene.workspace, scene.server, size, *options),
        probes=scene.domain_rules if "allow_domains" in policy else (),
    )


def proxy(scene: Scene) -> dict[str, Contender]:
    proxied = partial(_inside, scene, GB // 4, allow_domains=[scene.server])
    return {
        "CONNECT": proxied("--proxytunnel"),
        "redirected": proxied("--noproxy", "*"),
        "plain HTTP": proxied(),
        "plain HTTP in chunks": proxied("--header", "Chunks: yes"),
    }


def bridge(scene: Scene) -> dict[str, Contender]:
    outside = unsandboxed(scene.workspace)

    def through_socat(*options: str) -> float:
        ends = ("TCP-LISTEN:0,bind=127.0.0.1", f"TCP:{scene.server}")
        log = scene.start("socat", "-d", "-d", "-lf", "/dev/stdout", *options, *ends).stdout
        for line in log or ():
            if "listening on" in line:
                return _download(outside, scene.workspace, line.split()[-1], GB)
        raise ContenderError("socat did not listen")

    return {
        "pysbx's bridge": _inside(scene, GB, **_bridged_to(scene.server)),
        "socat": lambda: through_socat,
        "socat with a 256 KiB buffer": lambda: partial(through_socat, "-b", str(256 * 1024)),
        "no relay": lambda: partial(_download, outside, scene.workspace, scene.server, GB),
    }


def memory(scene: Scene) -> dict[str, Contender]:
    def in_fresh_process(work: Callable[[], None], **policy: Unpack[PolicyKeywords]) -> Contender:
        return scene.checked(partial(launchers.cold, **policy), lambda _: _fresh_peak(work))

    capture = partial(_capture, scene.workspace)
    relay = partial(_relay, scene.workspace, scene.server)
    bridged = _bridged_to(scene.server)
    return {
        "capturing nothing": in_fresh_process(partial(capture, 0)),
        "capturing 1 GB": in_fresh_process(partial(capture, GB)),
        "relaying 1 MB": in_fresh_process(partial(relay, MB), **bridged),
        "relaying 1 GB": in_fresh_process(partial(relay, GB), **bridged),
    }


def _capture(workspace: Path, size: int) -> None:
    command = ["head", "--bytes", str(size), "/dev/zero"]
    box = pysbx.Sandbox("workspace", workspace=workspace)
    done = box.run(command, stdout=subprocess.PIPE, max_output=CAP, check=True)
    if done.truncated != (size > CAP) or bool(done.stdout) != bool(size):
        raise ContenderError("the output was not captured under the cap")


def _relay(workspace: Path, server: str, size: int) -> None:
    _download(launchers.cold(workspace, **_bridged_to(server)), workspace, server, size)


def _fresh_peak(work: Callable[[], None]) -> Sampler:
    def megabytes() -> float:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            return process.submit(_peak_after, work).result()

    return megabytes


def _peak_after(work: Callable[[], None]) -> float:
    work()
    # Not getrusage, whose peak starts at that of the parent and survives exec.
    [kibibytes] = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kibibytes) * 1024 / MB
