"""The jobs, and the files that they start from, as read from the TOML files beside this one."""

import tomllib
from dataclasses import dataclass
from pathlib import Path

from support.install import REPOSITORY

RESULTS = REPOSITORY / "build/everyday"  # a file for each column and job, with all that it printed
_HERE = Path(__file__).parent


@dataclass(frozen=True)
class Job:
    """One piece of ordinary work. Every script is for `sh -e`."""

    name: str
    title: str
    steps: list[str]  # each is one sandboxed command
    project: str = "notes"  # the files of the workspace, which is a git repository with one commit
    folder: str = "."  # where the steps start
    hosts: tuple[str, ...] = ()  # all that the job may reach
    prepare: str = ""  # runs first, with no sandbox
    prints: str = ""  # must be in the last step's stdout
    verify: str = ""  # runs last, with no sandbox
    again: str = ""  # a second run, which must print the same and download no package

    def __post_init__(self):
        assert self.prints or self.verify, f"{self.name} checks no result"


FILES = tomllib.loads((_HERE / "projects.toml").read_text())
JOBS = {
    name: Job(name, **fields)
    for path in sorted(_HERE.glob("jobs/*.toml"))
    for name, fields in tomllib.loads(path.read_text()).items()
}


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
