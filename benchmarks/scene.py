"""What a measure works in: a scratch folder, two servers of its own, and the probes for them."""

import os
import shlex
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

from benchmarks.enforcement import Launcher, Probe, check
from benchmarks.rounds import Contender, ContenderError, Sampler, timed

TRUE = ["true"]
_FILES_PER_FOLDER = 50
_FETCH = "curl --silent --fail --max-time 10"


def succeed(launcher: Launcher, command: list[str]) -> None:
    if status := launcher(command):
        raise ContenderError(f"exit status {status}")


def timing(command: list[str]) -> Callable[[Launcher], Sampler]:
    return lambda launcher: timed(lambda: succeed(launcher, command))


def source_paths(count: int) -> list[str]:
    """Return the paths of a tree of source files, three folders deep."""
    return [
        f"package{each // 10_000}/part{each // 500}/folder{each // _FILES_PER_FOLDER}/m{each}.py"
        for each in range(count)
    ]


def plant_files(root: Path, paths: list[str]) -> None:
    for folder in {os.path.dirname(path) for path in paths}:
        os.makedirs(root / folder, exist_ok=True)
    for number, path in enumerate(paths):
        with open(f"{root}/{path}", "wb", buffering=0) as file:
            file.write(b"number = %d\n" % number)


def git(checkout: Path, *words: str, input: str = "") -> str:
    settings = (
        *("user.name=benchmark", "user.email=benchmark@example.org", "gc.auto=0"),
        "core.bigFileThreshold=1",  # so that `add` writes one pack, and no loose objects
    )
    options = [word for setting in settings for word in ("-c", setting)]
    return subprocess.check_output(["git", *options, *words], cwd=checkout, input=input, text=True)


class Scene(ExitStack):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder = folder
        self.shared = folder.parent  # which lasts from one measure to the next
        self.workspace = self.new_workspace("workspace")
        self.server = self._start_server()
        self.other_server = self._start_server()

    def new_workspace(self, name: str) -> Path:
        """Like most checkouts, it has .git and lacks the other protected names."""
        (self.folder / name / ".git").mkdir(parents=True)
        return self.folder / name

    def new_checkout(self, name: str) -> Path:
        """The default profile has more to do in a real repository. This one has 200 files."""
        plant_files(checkout := self.folder / name, source_paths(200))
        git(checkout, "init", "--quiet")
        git(checkout, "add", "--all")
        git(checkout, "commit", "--quiet", "--message", "Add the tree")
        return checkout

    def move_home(self) -> None:
        """The agent profile can write its private home, so the probes must aim outside that."""
        (self.folder / "home").mkdir()
        os.environ["HOME"] = str(self.folder / "home")

    def start(self, *words: str) -> subprocess.Popen[str]:
        process = subprocess.Popen(words, stdout=subprocess.PIPE, text=True)
        self.enter_context(process)
        self.callback(process.kill)
        return process

    def _start_server(self) -> str:
        output = self.start(sys.executable, "-m", "benchmarks.origin").stdout
        assert output
        return f"127.0.0.1:{int(output.readline())}"

    @property
    def walls(self) -> list[Probe]:
        outside = shlex.quote(str(self.folder / "outside"))
        return [
            Probe("write in the workspace and run curl", "curl --version >inside", allowed=True),
            Probe("write outside the workspace", f"echo >{outside}"),
            Probe("reach the host's loopback", f"{_FETCH} --noproxy '*' {self.other_server}/0"),
        ]

    @property
    def domain_rules(self) -> list[Probe]:
        return [
            Probe("reach the allowed host", f"{_FETCH} --noproxy '' {self.server}/0", allowed=True),
            Probe("reach another host", f"{_FETCH} --noproxy '' {self.other_server}/0"),
        ]

    def checked(
        self,
        make: Callable[[Path], Launcher],
        sampler: Callable[[Launcher], Sampler] | None = None,
        probes: Sequence[Probe] = (),
        workspace: Path | None = None,
    ) -> Contender:
        """A sandbox that must pass the common probes and `probes`. By default, it times `true`."""

        def contender() -> Sampler:
            launcher = make(workspace or self.workspace)
            check(launcher, workspace or self.workspace, [*self.walls, *probes])
            return (sampler or timing(TRUE))(launcher)

        return contender
