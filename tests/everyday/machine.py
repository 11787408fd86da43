"""A developer's machine, in namespaces of the suite's own, so that the real one stays as it is."""

import ctypes
import os
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from everyday.catalogue import FILES, write_files
from everyday.servers import ADDRESS, HOSTS, Servers
from support.install import REPOSITORY

_CLONE_NEWNS, _CLONE_NEWNET = 0x20000, 0x40000000
_UID = 61234
_STEP_SECONDS = 100
# Where the usual installers put each group of tools, its programs, and the links to those.
_AT_HOME = {
    "uv": (".local/share/uv/tools/uv", "bin", ".local/bin"),
    "python": (".local/share/pipx/venvs/tools", "bin", ".local/bin"),
    "node": (".nvm/versions/node/v1/lib", "node_modules/.bin", ".nvm/versions/node/v1/bin"),
    "rust": (".rustup/toolchains/stable", "bin", ".cargo/bin"),
}
_STORE = ".local/state/pysbx"


class Machine:
    """One ordinary user, the tools, and a network that has nothing but loopback and the servers.

    Creating one moves this process into the namespaces for good, and needs root.
    """

    def __init__(self, install, root):
        self.install = install
        self.root = root
        self.home = root / "home"
        self.tools = root / "tools"
        self._mounted = []  # in the home folder
        self._enter_namespaces()
        self.servers = Servers(root / "served", self.tools / "everyday/wheels")
        self.env = {"HOME": str(self.home), "LANG": "C.UTF-8"}

    def _enter_namespaces(self):
        assert ctypes.CDLL(None).unshare(_CLONE_NEWNS | _CLONE_NEWNET) == 0, "this needs root"
        subprocess.run(["mount", "--make-rprivate", "/"], check=True)
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
        # Java and PostgreSQL ask the user database, and not the environment, who the user is.
        added = {
            "passwd": f"everyday:x:{_UID}:{_UID}::{self.home}:/bin/sh\n",
            "group": f"everyday:x:{_UID}:\n",
            "hosts": f"{ADDRESS} {' '.join(HOSTS)}\n",
        }
        for name, line in added.items():
            (self.root / name).write_text(line + Path("/etc", name).read_text())
            _bind(self.root / name, f"/etc/{name}")
        self.tools.mkdir()
        _bind(REPOSITORY / ".tools", self.tools, "-o", "ro")  # the checkout may be private to root
        (self.root / "tmp").mkdir()
        (self.root / "tmp").chmod(0o1777)
        _bind(self.root / "tmp", "/tmp")

    def close(self):
        self.start_afresh()
        self.servers.shutdown()
        self.servers.server_close()
        subprocess.run(["umount", "--lazy", self.tools, "/tmp"], check=True)

    def start_afresh(self, tools_at_home=False):
        """Give the user a new home folder, with settings and no cache, and an empty /tmp."""
        while self._mounted:
            subprocess.run(["umount", self._mounted.pop()], check=True)
        subprocess.run(["rm", "-rf", self.home, *(self.root / "tmp").iterdir()], check=True)
        self.write(self.home, FILES["home"])
        self.write(self.home / "code", {})
        path = [self.tools / "everyday" / group / at[1] for group, at in _AT_HOME.items()]
        if tools_at_home:
            path = self._install_at_home()
        path += [*Path("/usr/lib/postgresql").glob("*/bin"), "/usr/bin", "/bin"]
        self.env["PATH"] = ":".join(map(str, path))

    def _install_at_home(self):
        """Return the folders for PATH."""
        # A slice of the jobs fetches only the tools that it needs.
        groups = {k: v for k, v in _AT_HOME.items() if (self.tools / "everyday" / k).is_dir()}
        for group, (place, programs, links) in groups.items():
            for folder in (place, links):
                (self.home / folder).mkdir(parents=True, exist_ok=True)
            for program in (self.tools / "everyday" / group / programs).iterdir():
                if not program.name.startswith(("python", "activate")):
                    target = self.home / place / programs / program.name
                    (self.home / links / program.name).symlink_to(target)
        subprocess.run(["chown", "-hR", f"{_UID}:{_UID}", self.home], check=True)
        for group, (place, _, _) in groups.items():
            _bind(self.tools / "everyday" / group, self.home / place, "-o", "ro")
            self._mounted.append(self.home / place)
        python = self.home / _AT_HOME["python"][0] / "bin"
        return [*dict.fromkeys(self.home / links for _, _, links in _AT_HOME.values()), python]

    def write(self, folder, files):
        """Make a folder of the user's anew, with just these files."""
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        write_files(folder, files)
        subprocess.run(["chown", "-R", f"{_UID}:{_UID}", folder], check=True)

    def run(self, words, folder):
        """Run a program as the user, and then end whatever it left in its process group."""
        process = subprocess.Popen(
            ["timeout", "--kill-after=5", str(_STEP_SECONDS), *words],
            cwd=folder,
            env=self.env,
            user=_UID,
            group=_UID,
            extra_groups=[],
            start_new_session=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            errors="replace",
        )
        with process, ThreadPoolExecutor() as readers:
            outputs = [readers.submit(pipe.read) for pipe in (process.stdout, process.stderr)]
            os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
            os.killpg(process.pid, signal.SIGKILL)
            stdout, stderr = (each.result() for each in outputs)
        return subprocess.CompletedProcess(words, process.returncode, stdout, stderr)

    def home_contents(self):
        """Return the mode and content of all in the home folder but projects and pysbx's store."""
        found, skipped = {}, ("code", _STORE, *(place for place, _, _ in _AT_HOME.values()))
        for folder, folders, files in os.walk(self.home):
            here = Path(folder).relative_to(self.home)
            folders[:] = [each for each in folders if str(here / each) not in skipped]
            for name in folders + files:
                path = Path(folder, name)
                content = path.read_bytes() if path.is_file() else None
                found[str(here / name)] = (path.lstat().st_mode, content)
        return found


def _bind(source, target, *options):
    subprocess.run(["mount", "--bind", *options, source, target], check=True)
