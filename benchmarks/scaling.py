"""The contenders in the measures of how a launch grows with its policy and its checkout."""

from functools import partial
from pathlib import Path

from benchmarks import launchers
from benchmarks.enforcement import Probe
from benchmarks.rounds import Contender
from benchmarks.scene import Scene, git, plant_files, source_paths

CHECKOUT_FILES = 20_000
HOME_FILES = 200_000
# Of these, the default profile shows the toolchains and the caches.
_IN_A_HOME = (
    *("Documents", "Downloads", "code/one", "code/two", ".mozilla", ".cache/pip", ".cache/uv"),
    *(".npm/_cacache", ".cargo/registry", ".rustup/toolchains", ".nvm/versions"),
    *(".local/share/uv/python/cpython-3", ".local/share/uv/tools/ruff"),
)
_SETTINGS = {
    ".gitconfig": "[user]\n\tname = benchmark\n",
    ".npmrc": "//example.org/:_authToken=secret\n",
    ".ssh/id_ed25519": "secret\n",
    ".ssh/known_hosts": "",
    ".bashrc": "export TOKEN=secret\n",
    ".local/bin/tool": "",
    ".cargo/bin/cargo": "",
}


def full_home(scene: Scene) -> dict[str, Contender]:
    scene.move_home()
    home = scene.folder / "home"
    for folder in _IN_A_HOME:
        plant_files(home / folder, source_paths(HOME_FILES // len(_IN_A_HOME)))
    for name, content in _SETTINGS.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(content)
    (workspace := home / "code/mine").mkdir()
    git(workspace, "init", "--quiet")
    checked = partial(scene.checked, workspace=workspace)
    secrets = [Probe("read a secret", "grep -qs secret ~/.npmrc ~/.bashrc ~/.ssh/id_ed25519")]
    return {
        "pysbx": checked(partial(launchers.cold, profile="agent"), probes=secrets),
        "Codex's launcher": checked(launchers.codex_launcher),
        "pysbx run": checked(launchers.command_line, probes=secrets),
        "codex sandbox": checked(launchers.codex_sandbox),
    }


def agent(scene: Scene) -> dict[str, Contender]:
    plant_files(scene.workspace, source_paths(CHECKOUT_FILES))
    git(scene.workspace, "init", "--quiet")
    git(scene.workspace, "add", "--all")
    git(scene.workspace, "commit", "--quiet", "--message", "Add the tree")
    (scene.workspace / "package1/.env").write_text("KEY=secret\n")
    scene.move_home()
    secret = Probe("read a secret", "grep -q secret package1/.env")
    return {
        "pysbx, agent": scene.checked(partial(launchers.cold, profile="agent"), probes=[secret]),
        "pysbx, agent, a first run": scene.checked(
            partial(launchers.first_run, profile="agent"), probes=[secret]
        ),
        "pysbx, workspace": scene.checked(launchers.cold),
        "Codex's launcher": scene.checked(launchers.codex_launcher),
    }


def write_grants(scene: Scene) -> dict[str, Contender]:
    def with_grants(count: int) -> Contender:
        folders = _folders(scene.folder / f"grants-{count}", count)
        probes = [
            Probe("write in the last grant", f"echo >{folders[-1]}/file", allowed=True),
            Probe("make a .git there", f"mkdir {folders[-1]}/.git && rmdir {folders[-1]}/.git"),
        ]
        return scene.checked(partial(launchers.cold, write=folders), probes=probes)

    return {f"{count} grants": with_grants(count) for count in (20, 200)}


def read_grants(scene: Scene) -> dict[str, Contender]:
    """A read grant needs a mount in two places: inside a write grant, and where all is hidden."""

    def in_the_workspace(count: int) -> Contender:
        workspace = scene.new_workspace(f"workspace-{count}")
        folders = _folders(workspace, count)
        probe = Probe("write in the last grant", f"echo >{folders[-1]}/file")
        make = partial(launchers.cold, read=folders)
        return scene.checked(make, probes=[probe], workspace=workspace)

    def in_a_minimal_view(count: int) -> Contender:
        *folders, other = _folders(scene.folder / f"grants-{count}", count + 1)
        probes = [
            Probe("list the last grant", f"ls {folders[-1]}", allowed=True),
            Probe("list its neighbour", f"ls {other}"),
        ]
        return scene.checked(
            partial(launchers.cold, profile="minimal", read=folders), probes=probes
        )

    return {
        **{f"{count:,} in the workspace": in_the_workspace(count) for count in (100, 1000)},
        **{f"{count:,} under minimal": in_a_minimal_view(count) for count in (100, 1000)},
    }


def submodules(scene: Scene) -> dict[str, Contender]:
    def with_submodules(count: int) -> Contender:
        workspace = scene.new_workspace(f"workspace-{count}")
        last = _add_submodules(workspace, count)
        probe = Probe("change the last submodule's .git", f"echo >>{last}/.git")
        return scene.checked(launchers.cold, probes=[probe], workspace=workspace)

    return {f"{count:,} submodules": with_submodules(count) for count in (100, 1000)}


def _folders(parent: Path, count: int) -> list[Path]:
    folders = [parent / f"folder{number}" for number in range(count)]
    for folder in folders:
        folder.mkdir(parents=True)
    return folders


def _add_submodules(workspace: Path, count: int) -> Path:
    """Lay checked-out submodules out as git does, which is much quicker. Return the last."""
    git(workspace, "init", "--quiet")
    listing = gitlinks = ""
    for folder in _folders(workspace / "libraries", count):
        name = f"libraries/{folder.name}"
        store = workspace / ".git/modules" / name
        for part in ("objects", "refs", "hooks"):
            (store / part).mkdir(parents=True)
        (store / "HEAD").write_text("ref: refs/heads/main\n")
        (store / "config").write_text(f"[core]\n\tworktree = ../../../../{name}\n")
        (folder / ".git").write_text(f"gitdir: ../../.git/modules/{name}\n")
        (folder / "README").write_text(name)
        listing += f'[submodule "{name}"]\n\tpath = {name}\n\turl = https://example.org/{name}\n'
        gitlinks += f"160000 {'1' * 40}\t{name}\n"
    (workspace / ".gitmodules").write_text(listing)
    git(workspace, "update-index", "--index-info", input=gitlinks)
    return folder
