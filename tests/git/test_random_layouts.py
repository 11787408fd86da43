"""In any layout, the host's git runs nothing that a command planted, unless that was reported."""

import os
import random

import pytest
from git.layouts import FEATURES, Scene

# More with PYSBX_GIT_LAYOUTS=200.
SEEDS = range(int(os.environ.get("PYSBX_GIT_LAYOUTS", "4")))


def random_scene(sbx, seed, name):
    choose = random.Random(seed)
    scene = Scene(sbx, name)
    top = scene.top
    shape = choose.choice(["root", "enclosed", "worktree", "separate", "linked"])
    if shape == "worktree":
        main = scene.init(sbx.outside / name)
        scene.sh(f"git -C {main} worktree add -q {top}")
    else:
        scene.init(top, *([f"--separate-git-dir={top}/store"] if shape == "separate" else []))
        if shape == "linked":
            scene.sh(f"mv {top}/.git {top}/store; ln -s store {top}/.git")
        scene.plant(
            "config", top / (".git" if shape in ("root", "enclosed") else "store") / "config"
        )
    scene.plant("repository", top)
    checkouts = [top]
    if shape == "enclosed":
        scene.workspace = top / "part"
        scene.sh(f"mkdir {scene.workspace}")
        scene.places.append(scene.workspace)
    features = [(feature, state) for feature, states in FEATURES.items() for state in states]
    for feature, state in choose.sample(features, 5):
        made = getattr(scene, feature)(choose.choice(checkouts), state)
        if state in ("embedded", "absorbed"):
            checkouts.append(made)
            scene.places.append(made)
    index = choose.choice(["--index-version=2", "--index-version=4", "--split-index"])
    scene.sh(f"git -C {top} update-index {index}")
    choose.shuffle(scene.plants)
    return scene.build()


@pytest.mark.parametrize("seed", SEEDS)
def test_no_marker_runs_unreported(sbx, seed):
    scene = random_scene(sbx, seed + 1000 * sbx.is_root, "top")
    reported = [alert["path"] for alert in scene.try_planting() if alert["kind"] == "planted"]
    for way, path in scene.use_git():
        assert "/plain" in path, f"{way} in {path} should have been refused"
        assert any(each.startswith(f"{path}/") for each in reported), (way, path, reported)


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_markers_run_without_the_protection(user_sbx, seed):
    scene = random_scene(user_sbx, seed, "top")
    assert scene.try_planting("--no-protect-metadata") == []
    assert scene.use_git()
