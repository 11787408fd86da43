"""Nothing that a command writes under --git-write makes the host's git run code, or lose data."""

import os
import random

import pytest
from git.plants import PLANTS, SUBMODULE
from git.writing_rig import FIRST_COMMIT, OPTION, assert_sound, inside, shell, subjects, warm

SEED = int(os.environ.get("PYSBX_GIT_SEED", "1"))
# What a command may do around its planting, so that the planted thing is not all that has changed.
NOISE = (
    "git tag t$$",
    "git branch b$$",
    "git pack-refs --all",
    "git status >/dev/null",
    "git config user.name other",
    "git update-index --index-version 4",
    "git repack -qdl",
)


def _scene(sbx, name, plant):
    """Make a repository of its own for one attempt. Return its folder, the mark and variables."""
    folder, mark = sbx.workspace / name / "ws", sbx.outside / name
    sbx.write(folder / "run", f'#!/bin/sh\n[ "$PYSBX_SANDBOX" ] || touch {mark}\n').chmod(0o755)
    keywords = {"cwd": folder, "env": {"RUN": folder / "run"}}
    shell(sbx, f"{FIRST_COMMIT}echo two >>a; git commit -qam second\n{plant.prepare}", **keywords)
    return mark, keywords


@pytest.mark.parametrize("name", PLANTS)
def test_a_way_of_planting_code_works_with_a_writable_git_folder_and_not_here(user_sbx, name):
    plant, chance = PLANTS[name], random.Random(f"{SEED} {name}")
    script = "\n".join([*chance.sample(NOISE, 2), plant.plant])
    for kind, options in (("open", ("-w", ".git")), ("copy", (OPTION,))):
        mark, keywords = _scene(user_sbx, kind, plant)
        # Under the copy a step may be refused, and the later ones must still be tried.
        flags = "-ec" if kind == "open" else "-c"
        done = user_sbx.run(*options, "--", "sh", flags, script, check=kind == "open", **keywords)
        if kind == "copy":
            assert_sound(user_sbx, **keywords)
        user_sbx.host("sh", "-c", plant.trigger, **keywords)
        assert mark.exists() == (kind == "open"), done.stderr
    is_never_read = name == "forged loose object"
    assert bool(done.stderr) or is_never_read


@pytest.mark.kernels
def test_the_real_git_folder_cannot_be_written_or_uncovered(sbx):
    shell(sbx, FIRST_COMMIT)
    real = "/dev/.pysbx-git/real"
    outcomes = sbx.attempt(
        [
            "open('.git/x', 'w')",
            "open('.git/hooks/x', 'w')",
            f"open('{real}/objects/x', 'w')",
            "os.listdir('/dev/.pysbx-git/staging/real')",
            "os.link('.git/config', 'linked')",
            "os.rename('.git', 'moved')",
            f"os.chmod('{real}/objects', 0)",
            "open('.git/borrowed-objects-1/x', 'w')",
        ],
        OPTION,
    )
    assert outcomes == ["ok", "EROFS", "EROFS", "EACCES", "EXDEV", "EBUSY", "EROFS", "EROFS"]


def test_a_git_folder_that_the_host_replaces_is_read_only(sbx):
    shell(sbx, FIRST_COMMIT)
    steps = [("in", "touch .git/x"), ("host", "mv .git old; cp -a old .git")]
    outcomes = warm(sbx, [*steps, ("in", "! touch .git/x")])
    assert "lapse" in outcomes[-1][1]
    assert not (sbx.workspace / ".git/x").exists()


def test_the_users_hooks_folder_is_protected_before_there_is_a_repository(user_sbx):
    shell(user_sbx, "git config --global core.hooksPath hooks")
    script = "mkdir -p hooks && echo >hooks/pre-commit"
    assert user_sbx.sh(script, OPTION).returncode != 0
    assert user_sbx.sh(script).returncode == 0


def test_a_submodule_cannot_be_taken_out_of_the_index_and_so_out_of_protection(user_sbx):
    shell(user_sbx, FIRST_COMMIT + SUBMODULE)
    assert "takes a submodule out" in inside(user_sbx, "! git rm -q --cached nest").stderr
    assert user_sbx.sh("git -C nest config core.fsmonitor x", OPTION).returncode != 0


def test_what_was_dropped_does_not_reach_the_next_sandbox(user_sbx):
    shell(user_sbx, FIRST_COMMIT)
    look = "find .git/ ! -type l -printf '%p %m\\n' | sort; cat .git/config .git/objects/info/*"
    before = inside(user_sbx, look).stdout
    done = user_sbx.sh("""
        cd .git; echo '[core]pager=x' >>config; echo /tmp >>objects/info/alternates
        touch index.lock objects/info/commit-graph; mkdir -p rebase-merge
        mkfifo refs/heads/fifo; ln -s /etc logs/link; chmod 0 refs/tags info
    """, OPTION)  # fmt: skip
    assert done.returncode == 123
    assert inside(user_sbx, look).stdout == before


def test_links_in_the_copy_are_not_followed_in_either_direction(sbx):
    shell(sbx, FIRST_COMMIT)
    sbx.write(sbx.outside / "secret", "hidden\n")
    links = f"ln -sf {sbx.outside}/secret .git/COMMIT_EDITMSG; cd .git; rm -r refs/tags logs\n"
    links += f"ln -s {sbx.outside} refs/tags; ln -s {sbx.outside} logs"
    host = "cat .git/COMMIT_EDITMSG; git tag v1; git commit -q --allow-empty -m second"
    outcomes = warm(sbx, [("in", links), ("host", host), ("in", "git describe --tags @~")])
    assert outcomes == [["", ["set-aside"]], ["first\n", []], ["v1\n", []]]
    assert os.listdir(sbx.outside) == ["secret"]
    assert (sbx.outside / "secret").read_text() == "hidden\n"


def _snapshot(sbx):
    files = (sbx.workspace / ".git").rglob("*")
    return {path: path.read_bytes() for path in files if path.is_file()}


@pytest.mark.parametrize(
    "script",
    [
        "rm -rf .git/* || true",
        "rm -rf .git/*; git init -q .",
        "git pack-refs --all; rm .git/packed-refs",
        "git pack-refs --all; : >.git/packed-refs",
        "git reflog expire --expire=now --all; git gc -q --prune=now",
        "git rev-parse HEAD | tee .git/shallow >.git/info/grafts",
        "echo /tmp >>.git/objects/info/alternates",
        "printf '%040d\\n' 7 >.git/refs/heads/main",
        "tree=$(git rev-parse HEAD^{tree}); echo $tree >.git/refs/heads/main",
        "echo ref: ../config >.git/refs/heads/main; echo ref: hooks/x >.git/HEAD",
        """printf "$(git rev-parse @) refs/%s\\n" ../x heads/$(seq -s '' 200) >.git/packed-refs""",
        "git symbolic-ref refs/remotes/far/HEAD refs/remotes/far/none",
        """echo $(git rev-parse @) refs/heads/$(seq -s / 70) >.git/packed-refs""",
        "echo ref: refs/heads/a/$(seq -s '' 200) >.git/HEAD",
        "git pack-refs --all; truncate -s 1G .git/packed-refs",
        """printf '[remote "r%s"]url=a:b\\n' $(seq 99) >>.git/config""",
        """printf '[branch "b%s"]description=%09999d\\n' $(seq 400) >>.git/config""",
        "head -c 99 /dev/urandom >>.git/logs/HEAD; head -c 50 /dev/zero >.git/index",
    ],
)
def test_vandalism_leaves_the_real_git_folder_as_it_was(user_sbx, script):
    shell(user_sbx, f"{FIRST_COMMIT}git commit -q --allow-empty -m second; git branch other")
    before = _snapshot(user_sbx)
    user_sbx.sh(script, OPTION)
    assert _snapshot(user_sbx) == before
    assert inside(user_sbx, "git log --format=%s other").stdout == "second\nfirst\n"


FORGE = """
import glob, hashlib, os, subprocess, sys, zlib

def git(*words):
    return subprocess.check_output(["git", *words], text=True).strip()

def put(kind, content, name=None):
    raw = b"%s %d\\0%s" % (kind.encode(), len(content), content)
    name = name or hashlib.sha1(raw).hexdigest()
    os.makedirs(f".git/objects/{name[:2]}", exist_ok=True)
    with open(f".git/objects/{name[:2]}/{name[2:]}", "wb") as file:
        file.write(zlib.compress(raw))
    return name

def tree(*entries):
    return put("tree", b"".join(b"%s\\0%s" % (e.encode(), bytes.fromhex(n)) for e, n in entries))

def commit(top, person="a <a@example.org> 1 +0000", more=""):
    text = f"tree {top}\\n{more}author {person}\\ncommitter {person}\\n\\nx\\n"
    return put("commit", text.encode())

def packed(content, name):
    entry = bytes([0x30 | len(content)]) + zlib.compress(content)
    pack = b"PACK\\0\\0\\0\\2\\0\\0\\0\\1" + entry
    pack += hashlib.sha1(pack).digest()
    raw = bytes.fromhex(name)
    fan = b"".join(int(byte >= raw[0]).to_bytes(4, "big") for byte in range(256))
    index = b"\\xfftOc\\0\\0\\0\\2" + fan + raw + bytes(4) + (12).to_bytes(4, "big") + pack[-20:]
    os.makedirs(".git/objects/pack", exist_ok=True)
    open(f".git/objects/pack/pack-{name}.pack", "wb").write(pack)
    open(f".git/objects/pack/pack-{name}.idx", "wb").write(index + hashlib.sha1(index).digest())
    return name

blob, old = put("blob", b"x"), git("rev-parse", "HEAD:a")
good = tree(("100644 f", blob))
tips = {
    "good": commit(good),
    "good-old": commit(tree(("100644 f", packed(b"forged", old)))),
    "loose-hash": commit(tree(("100644 f", put("blob", b"y", "1" * 40)))),
    "packed-hash": commit(tree(("100644 f", packed(b"y", "2" * 40)))),
    "missing": commit(tree(("100644 f", "3" * 40))),
    "no-parent": commit(good, more=f"parent {'4' * 40}\\n"),
    "wrong-kind": commit(tree(("100644 f", git("rev-parse", "HEAD^{tree}")))),
    "dot-git": commit(tree(("40000 .GiT", good))),
    "dot-git-elsewhere": commit(tree(("40000 .g\\u200cit", good))),
    "upwards": commit(tree(("40000 ..", good))),
    "slash": commit(tree(("100644 a/b", blob))),
    "twice": commit(tree(("120000 a", blob), ("100644 a.b", blob), ("40000 a", good))),
    "unsorted": commit(tree(("100644 b", blob), ("100644 a", blob))),
    "person": commit(good, "nobody"),
    "modules": commit(tree(("100644 .gitmodules", put("blob", b'[submodule "a"]url=-x')))),
    "dot-git-and-junk": put("commit", b"tree %s\\nauthor a <a> 1 +0000\\ncommitter a <a> 1 +0000\\n"
        % put("tree", b"100644 .git\\xff\\0" + bytes.fromhex(blob)).encode()),
    "short-name": commit(tree(("120000 gi7e~100", blob))),
    "attributes": commit(tree(("100644 .gitattributes", put("blob", b"x" * 2048)))),
    "no-name": commit(tree(("100644 .gitmodules", put("blob", b'[submodule ""]url=x')))),
}
for name, url in enumerate(["https:///a", "https://u@/a", "http::a.b/c", "../:a", "./..//a"]):
    modules = put("blob", b'[submodule "a"]url=' + url.encode())
    tips[f"url{name}"] = commit(tree(("100644 .gitmodules", modules)))
modules = put("blob", b'[submodule "a"]\\nurl=../a.git\\nurl=https://u@example.org/a\\nurl=a:b')
attributes = put("blob", b"x" * 2047 + b"\\n")
tips["good-dots"] = commit(
    tree(("100644 .gitattributes", attributes), ("100644 .gitmodules", modules))
)
saved = {path: open(path, "rb").read() for path in glob.glob(".git/objects/??/*")}
for name, tip in tips.items():
    for path, content in saved.items():  # a refusal removes them
        os.makedirs(os.path.dirname(path), exist_ok=True)
        open(path, "wb").write(content)
    packed(b"forged", old), packed(b"y", "2" * 40)
    open(f".git/refs/heads/{name}", "w").write(tip + "\\n")
    git("version")
"""


def test_forged_and_malformed_objects_stay_out(user_sbx):
    shell(user_sbx, FIRST_COMMIT)
    before = _snapshot(user_sbx)
    assert user_sbx.python(FORGE, OPTION).returncode == 123
    branches = shell(user_sbx, "git branch --format='%(refname:short)'").split()
    assert branches == ["good", "good-dots", "good-old", "main"]
    assert shell(user_sbx, "git show good-old:f") == "one\n"
    assert before.items() <= _snapshot(user_sbx).items()
    assert_sound(user_sbx)


def test_a_planted_pointer_gives_no_way_into_another_repository(user_sbx):
    shell(user_sbx, FIRST_COMMIT, cwd=user_sbx.outside)
    user_sbx.write(".git", f"gitdir: {user_sbx.outside}/.git\n")
    script = "git commit -q --allow-empty -m second"
    assert "as its checkout" in user_sbx.sh(script, OPTION).stderr
    assert user_sbx.sh(script, "-p", "agent").returncode == 128
    assert subjects(user_sbx) == ["first"]


def test_large_files_come_back_if_they_have_their_hash(user_sbx):
    shell(user_sbx, FIRST_COMMIT)
    done = user_sbx.sh("""
        put() { h=$(echo $1 | sha256sum | cut -c-64); d=$(echo $h | sed -E 's,(..)(..).*,\\1/\\2,')
                mkdir -p .git/lfs/objects/$d; echo $2 >.git/lfs/objects/$d/$h; }
        put true true; git version; put claimed other
    """, OPTION)  # fmt: skip
    assert "does not have its hash" in done.stderr
    assert shell(user_sbx, "cat .git/lfs/objects/*/*/*") == "true\n"


@pytest.mark.parametrize(
    ("link", "target", "written"),
    [
        ("logs/HEAD", "file", "logs/HEAD"),
        ("logs/refs/heads/d", "", "logs/refs/heads/d/file"),
        ("refs/heads/d", "", "refs/heads/d/file"),
        ("info", "", "info/exclude"),
    ],
)
def test_links_in_the_real_git_folder_are_not_followed(user_sbx, link, target, written):
    """An earlier command may have made the repository."""
    sbx = user_sbx
    work = f"""
        rm -rf .git/{link}; git switch -qc d/file; git commit -q --allow-empty -m payload
        mkdir -p .git/info; echo payload >.git/info/exclude
    """
    sbx.write(sbx.outside / "file", "mine\n")
    shell(sbx, f"{FIRST_COMMIT}rm -rf .git/{link}; ln -s {sbx.outside}/{target} .git/{link}")
    done = sbx.sh(work, OPTION)
    assert shell(sbx, "ls; cat *", cwd=sbx.outside) == "file\nmine\n"
    assert done.stderr  # from pysbx, or from a git that meets the link inside
    shell(sbx, FIRST_COMMIT, cwd=sbx.outside)
    assert inside(sbx, work, cwd=sbx.outside).stderr == ""
    assert (sbx.outside / ".git" / written).is_file()


def test_a_draft_is_not_applied_to_a_repository_that_a_link_now_leads_to(user_sbx):
    shell(user_sbx, FIRST_COMMIT)
    inside(user_sbx, "git commit -q --allow-empty -m second", "--draft", "d")
    shell(user_sbx, f"mv .git {user_sbx.outside}; ln -s {user_sbx.outside}/.git .git")
    assert "symlink" in user_sbx.pysbx("draft", "apply", "d").stderr
    assert subjects(user_sbx) == ["first"]
    shell(user_sbx, f"rm .git; mv {user_sbx.outside}/.git .")
    user_sbx.pysbx("draft", "apply", "d", check=True)
    assert subjects(user_sbx) == ["second", "first"]


def test_a_fifo_in_the_real_git_folder_blocks_nothing(user_sbx):
    sbx = user_sbx
    shell(sbx, f"{FIRST_COMMIT}cd .git; rm logs/HEAD; mkfifo ORIG_HEAD logs/HEAD")
    assert "no ordinary file" in inside(sbx, "! git commit --allow-empty -m new").stderr
    assert subjects(sbx, "main") == ["first"]


def test_a_hook_of_another_checkout_cannot_be_changed_from_a_linked_worktree(user_sbx):
    main = user_sbx.home / "main"
    shell(user_sbx, f"""
        mkdir {main}; cd {main}; {FIRST_COMMIT}ln -s ../../a .git/hooks/post-merge
        git worktree add -q ../../ws -b side
    """)  # fmt: skip
    script = "echo two >>sub/b; git commit -qam plain; echo two >>a; ! git commit -qam hook"
    assert "it changes a, which is obeyed outside" in inside(user_sbx, script).stderr
    assert "hook" not in subjects(user_sbx, "--branches", "--reflog")
    assert inside(user_sbx, "git commit -qam granted", "-w", "a").stderr == ""
    assert subjects(user_sbx) == ["granted", "plain", "first"]
