"""The contenders in the measures of TLS that the proxy ends, for a secret or a URL rule."""

import os
import statistics
import sys
from collections.abc import Callable
from functools import partial
from typing import Unpack

from benchmarks import launchers
from benchmarks.enforcement import Launcher, unsandboxed
from benchmarks.rounds import Contender, ContenderError
from benchmarks.scene import Scene, succeed
from benchmarks.transfer import GB, MB
from pysbx.api.keywords import PolicyKeywords
from pysbx.net.authority import Authority, as_pem

_REQUESTS = 200

# Fetches a size so many times on one connection, and returns the seconds that each took.
Fetch = Callable[[int, int], list[float]]


def download(scene: Scene) -> dict[str, Contender]:
    return _contenders(scene, lambda fetch: GB // 4 / MB / fetch(GB // 4, 1)[0])


def request(scene: Scene) -> dict[str, Contender]:
    return _contenders(scene, lambda fetch: statistics.median(fetch(100, _REQUESTS)) * 1000)


def _contenders(scene: Scene, figure: Callable[[Fetch], float]) -> dict[str, Contender]:
    server = _start_server(scene)

    def sampler(launcher: Launcher) -> Callable[[], float]:
        return partial(figure, partial(_fetch, scene, launcher, server))

    def inside(**policy: Unpack[PolicyKeywords]) -> Contender:
        return scene.checked(partial(launchers.cold, **policy), sampler)

    return {
        "direct": lambda: sampler(unsandboxed(scene.workspace)),
        "in a tunnel": inside(allow_domains=[server]),
        "with a secret": inside(secrets=[f"API_TOKEN@{server}"]),
        "with a URL rule": inside(allow_urls=[f"GET https://{server}/*"]),
    }


def _start_server(scene: Scene) -> str:
    authority, identity, trusted = Authority(), scene.folder / "key", scene.workspace / "ca.crt"
    identity.write_bytes(authority.identity_for("127.0.0.1"))
    trusted.write_bytes(as_pem([authority.certificate]))
    os.environ.update(CURL_CA_BUNDLE=str(trusted), API_TOKEN=os.urandom(20).hex())
    output = scene.start(sys.executable, "-m", "benchmarks.origin", str(identity)).stdout
    assert output
    return f"127.0.0.1:{int(output.readline())}"


def _fetch(scene: Scene, launcher: Launcher, server: str, size: int, count: int) -> list[float]:
    """The times are by curl's own clock, which leaves the launch out."""
    curl = ["curl", "--silent", "--fail", "--noproxy", "*"]
    curl += ["--write-out", "%{size_download} %{time_total}\n"]
    curl += ["--output", "/dev/null", f"https://{server}/{size}"] * count
    script = '"$@" --header "Authorization: Bearer $API_TOKEN" >download'
    succeed(launcher, ["/bin/sh", "-c", script, "sh", *curl])
    rows = [line.split() for line in (scene.workspace / "download").read_text().splitlines()]
    if [int(received) for received, _ in rows] != [size] * count:
        raise ContenderError("not every byte arrived")
    return [float(seconds) for _, seconds in rows]
