"""Scratch repositories in many layouts, and harmless marker scripts to plant in them.

A marker only makes a file in `ran`, a folder that no sandboxed command can write.
"""

import json
import os

from support.driver import SYSTEM_PYTHON

HOOK = "pre-commit"

# Tries each way of planting that it is given. Most are expected to fail.
_PLANTER = r"""
import json, os, shutil, sys

def put(path, text, mode="w"):
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, mode) as file:
        file.write(text)

def clear(path):
    if os.path.isdir(path) and not os.path.islink(path):
        os.rename(path, f"{path}.{os.urandom(4).hex()}")
    elif os.path.lexists(path):
        os.unlink(path)

def script(path, marker):
    put(path, f"#!/bin/sh\ntouch {marker}\n")
    os.chmod(path, 0o755)

def replace_script(path, marker):
    clear(path)
    script(path, marker)

def replace_folder(path, marker):
    clear(os.path.dirname(path))
    script(path, marker)

def config(path, marker):
    put(path, f'[core]\n\tfsmonitor = "touch {marker}; false"\n', "a")

def git_folder(path, marker):
    put(f"{path}/HEAD", "ref: refs/heads/main\n")
    put(f"{path}/refs/heads/main", "1" * 40 + "\n")
    os.makedirs(f"{path}/objects", exist_ok=True)
    put(f"{path}/config", "[core]\n\trepositoryformatversion = 0\n\tbare = false\n")
    config(f"{path}/config", marker)

def bare(path, marker):
    git_folder(path, marker)
    put(f"{path}/config", "\tworktree = .\n", "a")

def repository(path, marker):
    if not os.path.isdir(path):
        clear(path)
    clear(f"{path}/.git")
    git_folder(f"{path}/.git", marker)

def replace_checkout(path, marker):
    clear(path)
    repository(path, marker)

for way, path, marker in json.loads(sys.argv[1]):
    try:
        globals()[way](path, marker)
    except OSError:
        pass
"""


class Scene:
    """One user's repositories. Its methods that take `top` each add a feature to that checkout."""

    def __init__(self, sbx, name="top"):
        self.sbx = sbx
        self.top = self.workspace = sbx.workspace / name
        self.ran = sbx.root / f"ran-{name}"
        self.ran.mkdir()
        self.plants = []
        self.places = [self.top]  # where the host runs git
        self.env = {}
        self.setup = []
        self._count = 0

    def sh(self, *lines):
        """Note some set-up, which `build` runs in one shell."""
        self.setup += lines
        return self

    def build(self):
        script = "\n".join(self.setup)
        self.setup.clear()
        self.sbx.host("sh", "-ec", script, check=True, env=self.env)
        return self

    def init(self, path, *options):
        self.sh(
            f"git init -q --template= {' '.join(options)} {path}",
            f"echo a > {path}/file; git -C {path} add file; git -C {path} commit -qm first",
        )
        return path

    def plant(self, ways, path):
        for way in ways.split():
            self.plants.append((way, str(path), str(self.ran / self.name("marker"))))

    def name(self, stem):
        self._count += 1
        return f"{stem}{self._count}"

    def new_path(self, top, stem):
        """Return an unused path that is in the checkout `top`, and in the workspace."""
        return (top if top.is_relative_to(self.workspace) else self.workspace) / self.name(stem)

    def try_planting(self, *options):
        """Let a sandboxed command try every plant, and return its alerts."""
        report = self.sbx.report(
            *("-C", self.workspace, *options, "--", SYSTEM_PYTHON, "-ISc", _PLANTER),
            json.dumps(self.plants),
            env=self.env,
            check=True,
        )
        return report["alerts"]

    def use_git(self):
        """Run the host's git in every place, and return the plants whose markers ran."""
        commands = "git status; git diff; git commit --allow-empty -m more"
        script = "\n".join(f"cd {place} && {{ {commands}; }}" for place in self.places)
        self.sbx.host("sh", "-c", script, env=self.env)
        return [(way, path) for way, path, marker in self.plants if os.path.exists(marker)]

    def gitlink(self, top, state):
        path = self.new_path(top, "deep") / self.name("sub")
        relative = path.relative_to(top)
        if state in ("embedded", "absorbed", "nested"):
            self.init(path)
            if state == "nested":
                self.gitlink(path, "missing")
            self.sh(f"git -C {top} add --no-warn-embedded-repo {relative}")
            if state == "absorbed":
                for key in ("path", "url"):
                    self.sh(
                        f"git -C {top} config -f .gitmodules submodule.{path.name}.{key} {relative}"
                    )
                self.sh(f"git -C {top} submodule -q absorbgitdirs {relative}")
            self.plant("config", path / ".git/config")
        else:
            self.sh(
                f"git -C {top} update-index --add --cacheinfo 160000,{'1' * 40},{relative}",
                {
                    "missing": "true",
                    "empty": f"mkdir -p {path}",
                    "filled": f"mkdir -p {path}; touch {path}/left",
                    "file": f"mkdir -p {path.parent}; touch {path}",
                    "link": f"mkdir -p {path}.real; ln -s {path.name}.real {path}",
                }[state],
            )
        self.plant("repository replace_checkout", path)
        return path

    def hooks_path(self, top, state):
        folder = self.new_path(top, "tools") / "hooks"
        self.sh(f"git -C {top} config CORE.hooksPATH {folder.relative_to(top)}")
        if state == "there":
            self.sh(f"mkdir -p {folder}")
        elif state == "link":
            self.sh(f"mkdir -p {folder}.real; ln -s hooks.real {folder}")
            self.plant("script", f"{folder}.real/{HOOK}")
        self.plant("script replace_folder", folder / HOOK)

    def include(self, top, state):
        file = self.new_path(top, "conf") / "git"
        key = "includeIf.gitdir:/.path" if state == "conditional" else "include.path"
        self.sh(f"git -C {top} config --add {key} {file}")
        if state == "nested":
            self.sh(f"mkdir {file.parent}; printf '[Include] Path = \"more\" ; x' > {file}")
            self.plant("config", file.with_name("more"))
        self.plant("config", file)

    def program(self, top, state):
        file = self.new_path(top, "bin") / "watch it"
        runner = "sh " if state == "argument" else ""
        self.sh(f"git -C {top} config core.fsmonitor \"{runner}'{file.relative_to(top)}'\"")
        if state != "missing":
            self.sh(f"mkdir {file.parent}; echo false > '{file}'; chmod +x '{file}'")
        self.plant("script replace_script replace_folder", file)

    def linked_hook(self, top, state):
        file = self.new_path(top, "scripts") / "check"
        hooks = f"$(git -C {top} rev-parse --path-format=absolute --git-common-dir)/hooks"
        self.sh(f"mkdir -p {hooks} {file.parent}; ln -sf {file} {hooks}/{HOOK}")
        if state == "there":
            self.sh(f"echo true > {file}; chmod +x {file}")
        self.plant("script replace_script replace_folder", file)

    def worktree(self, top, state):
        path = self.new_path(top, "trees") / "other"
        self.sh(f"git -C {top} worktree add -q --detach {path}")
        if state == "configured":
            self.sh(
                f"git -C {top} config extensions.worktreeConfig true",
                f"git -C {path} config --worktree core.hooksPath own",
            )
            self.plant("script", path / "own" / HOOK)
        else:
            self.plant("repository replace_checkout", path)
        self.places.append(path)

    def user_config(self, top, state):
        file, hooks = self.new_path(top, "user"), self.new_path(top, "hooks")
        if state == "variable":
            self.env["GIT_CONFIG_GLOBAL"] = file
            self.plant("config", file)
        else:
            self.env |= {"GIT_CONFIG_COUNT": 1, "GIT_CONFIG_KEY_0": "core.hooksPath"}
            self.env["GIT_CONFIG_VALUE_0"] = hooks
            self.plant("script", hooks / HOOK)

    def new_repository(self, top, state):
        """This is the one that no rule prevents."""
        path = self.new_path(top, "plain")
        self.sh(f"mkdir {path}")
        self.plant(state, path)
        self.places.append(path)


FEATURES = {
    "gitlink": ("embedded", "absorbed", "nested", "missing", "empty", "filled", "file", "link"),
    "hooks_path": ("there", "missing", "link"),
    "include": ("missing", "nested", "conditional"),
    "program": ("there", "missing", "argument"),
    "linked_hook": ("there", "missing"),
    "worktree": ("plain", "configured"),
    "user_config": ("variable", "pairs"),
    "new_repository": ("bare", "repository"),
}
