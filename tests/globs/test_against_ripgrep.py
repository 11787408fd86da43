"""Random trees and patterns, in the syntax that both tools read the same way."""

import os
import random
import shutil
import subprocess

import pytest

from pysbx.plan.files.scan import find_matches
from pysbx.policy.model import Glob

pytestmark = pytest.mark.skipif(not shutil.which("rg"), reason="ripgrep is not installed")

# No class admits a slash, because in ripgrep it would match one.
ATOMS = ["a", "b", ".", "A", "*", "*", "*", "?", "[ab]", "[A-a]", "[!a/]", "{a,b*}", "{.a,b/a}"]


def random_name(rng):
    # ripgrep overlooks some names that end in a dot.
    return "".join(rng.choices("aabb.A", k=rng.randint(0, 2))) + rng.choice("aabbA")


def grow(rng, folder, levels):
    for name in sorted({random_name(rng) for _ in range(7)}):
        if levels and rng.random() < 0.5:
            (folder / name).mkdir()
            grow(rng, folder / name, levels - 1)
        else:
            (folder / name).touch()


def random_pattern(rng):
    names = []
    for _ in range(rng.randint(1, 3)):
        name = "".join(rng.choices(ATOMS, k=rng.randint(1, 3)))
        if "**" in name.replace("}", "") or not name.strip("."):
            name = "*"
        names += ["**", name] if rng.random() < 0.3 else [name]
    return "/".join(names + ["**"] * (rng.random() < 0.1))


def ripgrep(glob):
    # ripgrep lists only files, so the contents of a matching folder need a second pattern.
    command = ["rg", "--files", "--hidden", "--no-ignore", "--no-config", "--null"]
    command += ["--glob", f"/{glob.pattern}"]
    if not glob.pattern.endswith("**"):
        command += ["--glob", f"/{glob.pattern}/**"]
    done = subprocess.run(command, cwd=glob.base, capture_output=True, text=True)
    assert done.returncode in (0, 1) or "No files were searched" in done.stderr, done.stderr
    return {os.path.join(glob.base, path) for path in done.stdout.split("\0") if path}


def denied_files(globs):
    files = []
    for path, kind, _ in find_matches(globs, None, []):
        if kind == "folder":
            files += [f"{folder}/{name}" for folder, _, names in os.walk(path) for name in names]
        else:
            files.append(path)
    return sorted(files)


@pytest.mark.parametrize("seed", range(8))
def test_the_same_files_as_ripgrep(tmp_path, seed):
    rng = random.Random(seed)
    grow(rng, tmp_path, levels=4)
    bases = [tmp_path, *sorted(path for path in tmp_path.glob("*") if path.is_dir())]
    globs = [Glob(str(rng.choice(bases)), random_pattern(rng), "test") for _ in range(24)]
    expected = {glob: ripgrep(glob) for glob in globs}
    assert any(expected.values())
    for glob in globs:
        assert denied_files([glob]) == sorted(expected[glob]), glob
    for _ in range(20):
        together = rng.sample(globs, 4)
        union = set().union(*(expected[glob] for glob in together))
        assert denied_files(together) == sorted(union), together
