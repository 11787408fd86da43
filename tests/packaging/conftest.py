import functools
import http.server
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest


@pytest.fixture(scope="session")
def checkout(pytestconfig):
    return pytestconfig.rootpath


@pytest.fixture(scope="session")
def bubblewrap_tarball(checkout):
    (tarball,) = checkout.glob("vendor/bubblewrap-*.tar.xz")
    return tarball


@pytest.fixture(scope="session")
def copy_sources(checkout, tmp_path_factory):
    """Makes a copy of what a clone would hold, uncommitted work included."""

    def copy():
        tree = tmp_path_factory.mktemp("sources")
        command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
        for name in subprocess.check_output(command, cwd=checkout, text=True).split("\0"):
            if (checkout / name).is_file():
                (tree / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(checkout / name, tree / name)
        return tree

    return copy


@pytest.fixture(scope="session")
def release(copy_sources, bubblewrap_tarball, tmp_path_factory):
    """What `make wheel` builds."""
    sources = copy_sources()
    dist = tmp_path_factory.mktemp("dist")
    subprocess.run(
        [sys.executable, "-m", "buildtools.release", dist],
        cwd=sources,
        env={
            "PATH": os.defpath,
            "HOME": str(Path.home()),
            "PYSBX_BWRAP_TARBALL": str(bubblewrap_tarball),
        },
        check=True,
    )
    (wheel,) = dist.glob("*.whl")
    (sdist,) = dist.glob("*.tar.gz")
    return SimpleNamespace(sources=sources, wheel=wheel, sdist=sdist)


@pytest.fixture
def public_folder():
    """Unlike tmp_path, a folder that other users can enter."""
    with tempfile.TemporaryDirectory(prefix="pysbx-packaging-") as name:
        os.chmod(name, 0o755)
        yield Path(name)


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves a folder on loopback, and records the paths that were asked for."""
    folder = tmp_path / "served"
    folder.mkdir()
    requested = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, code="-", size="-"):
            requested.append(self.path)

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(Handler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as httpd:
        threading.Thread(target=httpd.serve_forever, args=[0.01]).start()
        url = f"http://127.0.0.1:{httpd.server_port}"
        yield SimpleNamespace(folder=folder, url=url, requested=requested)
        httpd.shutdown()


@pytest.fixture
def apt_etc(tmp_path, monkeypatch):
    """Stands in for /etc/apt, so that apt knows only the repositories that a test adds."""
    etc = tmp_path / "apt"
    for part in ("apt.conf.d", "preferences.d", "sources.list.d"):
        (etc / part).mkdir(parents=True)
    (etc / "redirect.conf").write_text(f'Dir::Etc "{etc}";\n')
    monkeypatch.setenv("APT_CONFIG", str(etc / "redirect.conf"))
    return etc
