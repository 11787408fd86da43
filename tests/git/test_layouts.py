"""Each place that git takes code from is closed, and git itself still works."""

import os

import pytest
from files.probes import Waiting, create, expect, mkdir, refusal, remove, write
from git.layouts import FEATURES, HOOK, Scene

STATES = [(feature, state) for feature, states in FEATURES.items() for state in states]
PREVENTED = [(feature, state) for feature, state in STATES if feature != "new_repository"]


def enclosed(sbx):
    """Return a scene whose workspace is a folder inside a repository."""
    scene = Scene(sbx)
    scene.init(scene.top)
    scene.workspace = scene.top / "part"
    scene.sh(f"mkdir {scene.workspace}")
    return scene


def assert_only_protection_stops_it(scene, *options):
    scene.build()
    assert scene.try_planting(*options) == []
    assert scene.use_git() == []
    scene.try_planting(*options, "--no-protect-metadata")
    assert scene.use_git()


@pytest.mark.parametrize("state", ["absorbed", "missing"])
def test_a_submodule_of_the_enclosing_repository(sbx, state):
    scene = enclosed(sbx)
    scene.gitlink(scene.top, state)
    assert_only_protection_stops_it(scene)


def test_every_feature_is_closed_and_is_a_way_in_without_protection(user_sbx):
    """Each has a repository of its own, which one launch grants."""
    pairs = [pair for pair in PREVENTED if pair[0] != "user_config"]
    scenes = {Scene(user_sbx, "-".join(pair)): pair for pair in pairs}
    whole = Scene(user_sbx)
    whole.sh(f"mkdir {whole.top}")
    for scene, (feature, state) in scenes.items():
        getattr(scene, feature)(scene.init(scene.top), state)
        whole.sh(*scene.setup)
        whole.plants += scene.plants
        whole.places += scene.places
    grants = [word for scene in scenes for word in ("-w", scene.top)]
    assert whole.build().try_planting(*grants) == []
    assert whole.use_git() == []
    whole.try_planting(*grants, "--no-protect-metadata")
    ran = [path for _, path in whole.use_git()]
    assert [pair for scene, pair in scenes.items() if f"{scene.top}/" not in str(ran)] == []


@pytest.mark.parametrize("state", FEATURES["user_config"])
def test_what_the_environment_names(user_sbx, state):
    scene = enclosed(user_sbx)
    scene.user_config(scene.top, state)
    assert_only_protection_stops_it(scene)


def test_husky(sbx):
    scene = Scene(sbx)
    top = scene.init(scene.top)
    scene.sh(f"git -C {top} config core.hooksPath .husky/_; mkdir -p {top}/.husky/_")
    scene.plant("script", top / ".husky/_" / HOOK)
    scene.plant("script", top / ".husky" / HOOK)
    scene.build()
    expect(sbx, ["-C", top], {create(top / ".husky" / HOOK): "EROFS"})
    expect(sbx, ["-C", top, "-w", top / ".husky"], {create(top / ".husky/x"): "ok"})
    assert_only_protection_stops_it(scene)


def test_a_hooks_path_that_enters_a_folder_and_leaves_it(user_sbx):
    """Were `tools` a link, the path would lead to other hooks."""
    user_sbx.host(
        "sh", "-ec", "git init; mkdir tools hooks; git config core.hooksPath tools/../hooks"
    )
    swap = "mkdir -p a/b && rmdir tools && ln -s a/b tools"
    assert user_sbx.sh(swap).returncode != 0
    assert user_sbx.sh(swap, "--no-protect-metadata").returncode == 0


def test_the_users_configuration_in_a_writable_home(user_sbx):
    scene = enclosed(user_sbx)
    scene.plant("config", user_sbx.home / ".gitconfig")
    scene.plant("config", user_sbx.home / ".config/git/config")
    assert_only_protection_stops_it(scene, "-w", "~")


def test_a_dot_git_that_is_a_symlink(sbx):
    scene = Scene(sbx)
    top = scene.init(scene.top)
    scene.sh(f"mv {top}/.git {top}/store; ln -s store {top}/.git").build()
    expect(sbx, ["-C", top], {remove(top / ".git"): "EBUSY", write(top / "store/config"): "EROFS"})
    scene.plant("config", top / "store/config")
    assert_only_protection_stops_it(scene)


def test_an_enclosing_repository_that_is_writable(user_sbx):
    scene = enclosed(user_sbx)
    scene.plant("config", scene.top / ".git/config")
    assert_only_protection_stops_it(scene, "-w", user_sbx.workspace)


def test_a_checkout_that_core_worktree_names(user_sbx):
    scene = enclosed(user_sbx)
    moved = user_sbx.outside / "moved"
    scene.sh(f"mkdir {moved}; git -C {scene.top} config core.worktree {moved}")
    scene.sh(f"git -C {scene.top} config core.hooksPath hooks")
    scene.plant("script", moved / "hooks" / HOOK)
    scene.places = [moved]
    scene.build().try_planting("-w", moved)
    assert not (moved / "hooks").exists()
    scene.try_planting("-w", moved, "--no-protect-metadata")
    scene.env["GIT_DIR"] = scene.top / ".git"
    assert scene.use_git()


def test_a_bare_workspace_takes_commits_but_no_code(sbx):
    source = Scene(sbx)
    source.init(sbx.outside / "source")
    source.sh(f"git clone -q --bare {sbx.outside}/source .; git worktree add -q tree").build()
    outcomes = dict.fromkeys([write("config"), create("hooks/update"), write("tree/.git")], "EROFS")
    outcomes[create("worktrees/tree/config.worktree")] = "EROFS"
    expect(sbx, [], outcomes)
    done = sbx.sh("git branch new $(git commit-tree -m x HEAD^{tree})", check=True)
    assert done.stderr == ""
    assert "commondir has appeared" in sbx.sh("echo . > commondir").stderr
    expect(sbx, ["--no-protect-metadata"], dict.fromkeys(outcomes, "ok"))


def test_a_remote_that_is_a_folder(user_sbx):
    user_sbx.host("sh", "-ec", "git init; git init --bare r.git; git remote add r ./r", check=True)
    expect(user_sbx, [], {create("r.git/hooks/update"): "EROFS"})
    expect(user_sbx, ["-w", ".git"], {create("r.git/hooks/update"): "ok"})


def test_a_sparse_checkout_stays_as_it_was(sbx):
    scene = Scene(sbx)
    top = scene.init(scene.top)
    scene.gitlink(top, "empty")
    scene.sh(f"cd {top}; git commit -qm more; git sparse-checkout set --sparse-index other").build()
    assert sorted(os.listdir(top)) == [".git", "file"]
    run = Waiting(sbx, "-C", top).ready()
    sbx.git("-C", top, "status")
    run.end()
    assert sbx.git("-C", top, "status", "--porcelain").stdout == ""
    assert_only_protection_stops_it(scene)


def test_the_hosts_git_works_during_a_run(user_sbx):
    scene = Scene(user_sbx)
    top = scene.init(scene.top)
    for feature, state in (("gitlink", "filled"), *(p for p in PREVENTED if p[1] == "missing")):
        getattr(scene, feature)(top, state)
    # Unless it is ignored, `stash -u` takes an included file's placeholder, and `pop` then fails.
    user_sbx.write(user_sbx.home / ".config/git/ignore", "conf*/\n")
    scene.sh(f"cd {top}; git commit -qm more; echo b > file; touch new").build()
    run = Waiting(user_sbx, "-C", top).ready()
    script = "git status; git diff; git stash -u; git stash pop; git commit -am x; git clean -fdx"
    user_sbx.host("sh", "-ec", script, cwd=top, check=True)
    run.end()


def test_settings_that_name_no_place_of_their_own_close_nothing(user_sbx):
    user_sbx.git("init", "-q")
    user_sbx.write("notes.txt")
    user_sbx.write(
        user_sbx.home / ".gitconfig",
        "[core]\nhooksPath = /dev/null\nhooksPath = .\nhooksPath = ..\n"
        f"[alias]\nn = !cat notes.txt\nb = !./build\n[include]\npath = {'x' * 300}",
    )
    probes = [write("/dev/null"), write("notes.txt"), mkdir("new")]
    expect(user_sbx, [], dict.fromkeys(probes, "ok"))
    alerts = user_sbx.report("touch", HOOK, "build")["alerts"]
    assert sorted(os.path.basename(alert["path"]) for alert in alerts) == ["build", HOOK]


def test_configuration_past_the_limit_is_refused(user_sbx):
    user_sbx.git("init", "-q")
    os.truncate(user_sbx.workspace / ".git/config", 2**32)
    assert "past the limit" in refusal(user_sbx)


def test_a_planted_repository_frees_nothing_for_the_next_run(user_sbx):
    scene = Scene(user_sbx)
    top = scene.init(scene.top)
    sub = scene.init(top / "sub", f"--separate-git-dir={top}/store")
    scene.sh(f"git -C {top} add --no-warn-embedded-repo sub; git -C {sub} config core.hooksPath h")
    scene.build()
    decoy = "mkdir x; echo gitdir: .. > x/.git; echo store > commondir; echo path = x > .gitmodules"
    user_sbx.sh(decoy, "-C", top, check=True)
    scene.places = [sub]
    scene.plant("script", sub / "h" / HOOK)
    assert_only_protection_stops_it(scene)
