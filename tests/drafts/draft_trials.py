"""The seeded trials of test_properties.py. Each raises if it finds a fault."""

import os
import random
import signal
import stat
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from draft_rig import Draft, host, run, same, sh, snapshot, upper
from random_operations import remove

from pysbx import SandboxError
from pysbx.store.layout import Store
from pysbx.store.leases import Leases
from pysbx.store.private import PrivateLayer
from pysbx.store.review import held

OPERATIONS = str(Path(__file__).with_name("random_operations.py"))
CHANGING_CALLS = {"mkdir", "rmdir", "unlink", "rename", "replace", "link", "symlink", "mkfifo"}
CHANGING_CALLS |= {"chmod", "fchmod", "sendfile", "write"}


def operate(folder, seed, count, draft=None, **options):
    words = ["/usr/bin/python3", "-IS", OPERATIONS, str(seed), str(count)]
    run(words, workspace=folder, draft=draft, protect_metadata=False, **options)


def two_equal_trees(seed, operations=100):
    folders = [os.path.abspath(f"{name}-{seed}") for name in ("direct", "real")]
    for folder in folders:
        os.mkdir(folder)
        operate(folder, f"start {seed}", operations)
    return folders


def apply_equals_a_direct_run(seed):
    """Three runs in a draft, with forks and partial applies between them."""
    chance = random.Random(seed)
    direct, real = two_equal_trees(seed)
    draft, is_whole = Draft("d", workspace=real), True
    for round_ in range(3):
        before = snapshot(real)
        operate(direct, f"{seed} {round_}", 50)
        operate(real, f"{seed} {round_}", 50, draft.name)
        paths = [each.path for each in draft.changes()]
        same(snapshot(real), before)
        if chance.random() < 0.4:
            draft, old = draft.fork(f"fork{round_}"), draft
            old.discard()
        if chance.random() < 0.5:
            chosen = chance.sample(paths, len(paths) // 3)
            same(draft.apply(chosen), [])
            same({each.path for each in draft.changes()} & set(chosen), set())
            is_whole = False
    same(draft.apply(), [])
    same(snapshot(real, with_links=is_whole), snapshot(direct, with_links=is_whole))
    same((draft.changes(), os.listdir(draft._folder.upper)), ([], []))


def what_git_keeps(folder):
    host(f"chmod -R u+rw {folder}")
    found = {path: (int(mode, 8), content) for path, (mode, content, _) in snapshot(folder).items()}
    return {path: (m & 0o170100, data) for path, (m, data) in found.items() if data is not None}


def patch_equals_a_direct_run(seed):
    direct, real = two_equal_trees(seed)
    for folder in (direct, real):
        host(f"chmod -R u+rwX {folder}; find {folder} -type p -delete")
    operate(direct, seed, 80)
    operate(real, seed, 80, "d")
    patch = Draft("d", workspace=real).diff()
    assert "\x1b" not in patch
    host(f"find {real} -depth -mindepth 1 -type d -empty -delete")
    words = ["git", "apply", "--whitespace=nowarn"]
    subprocess.run(words, input=patch.encode(), cwd=real, check=True)
    host(f"chmod -R u+rwX {direct} {real}")
    same(what_git_keeps(real), what_git_keeps(direct))


def private_layer_equals_direct_runs(seed):
    direct, real = two_equal_trees(seed)
    before = snapshot(real)
    look = "chmod -R u+rwX .; find . -printf '%y %m %p\\n' -type f -exec cksum {} + | sort | od -c"
    for round_ in range(4):
        operate(direct, f"{seed} {round_}", 50)
        operate(real, f"{seed} {round_}", 50, overlays=[real])
    options = {"draft": None, "protect_metadata": False}
    same(
        sh(look, workspace=real, overlays=[real], **options), sh(look, workspace=direct, **options)
    )
    same(snapshot(real), before)


def is_killed_at(step, action):
    """Run an action in a child that is killed just before its step-th change to a file."""
    if (pid := os.fork()) == 0:
        steps = iter(range(step + 1))

        def count(_, event, function):
            if event == "c_call" and function.__name__ in CHANGING_CALLS and next(steps) == step:
                os.kill(os.getpid(), signal.SIGKILL)

        try:
            sys.setprofile(count)
            action()
            os._exit(0)
        finally:
            sys.excepthook(*sys.exc_info())
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    assert status in (0, -signal.SIGKILL), status
    return status != 0


def plant(tree, source, folder):
    """Make a snapshot's tree again, of hard links, so that a draft's baseline still holds."""
    for path, (mode, _, _) in sorted(tree.items()):
        if stat.S_ISDIR(int(mode, 8)):
            os.mkdir(f"{folder}/{path}")
        else:
            os.link(f"{source}/{path}", f"{folder}/{path}", follow_symlinks=False)
    for path, (mode, _, _) in sorted(tree.items(), reverse=True):
        if stat.S_ISDIR(int(mode, 8)):
            os.chmod(f"{folder}/{path}", int(mode, 8))


def killed_apply_loses_nothing(seed):
    direct, real = two_equal_trees(seed, 30)
    before = snapshot(real)
    os.rename(real, source := f"{real}-files")
    host(f"find {source} -type d -exec chmod 700 {{}} \\;")
    plant(before, source, real)
    operate(direct, seed, 25)
    operate(real, seed, 25, "d")
    after, step = snapshot(direct), 0
    while is_killed_at(step, (draft := Draft("d", workspace=real).fork("try")).apply):
        for path, entry in snapshot(real).items():
            if entry[1] is not None and ".pysbx-apply-" not in path:
                assert entry[1] in [tree[path][1] for tree in (before, after) if path in tree]
        try:
            same(draft.apply(), [])
            same(snapshot(real), after)
            same(draft.changes(), [])
        except Exception as error:
            raise AssertionError(f"after a kill at step {step}") from error
        draft.discard()
        remove(real)
        plant(before, source, real)
        step += 1
    assert step > 20, step


def killed_merge_loses_nothing(seed):
    """Kill the merge of two layers at each step. No sandbox writes them, which saves time."""
    os.mkdir(real := os.path.abspath(f"real-{seed}"))
    chance = random.Random(seed)
    paths = sorted({"/".join(chance.choices("abc", k=chance.randint(1, 3))) for _ in range(12)})

    def lease(look_only=False):
        unused = {"draft": None, "ephemeral": False, "rootfs": None}
        return Leases(real, overlays=[real], look_only=look_only, **unused)

    def write(leases, text, chosen):
        for path in chosen:
            with suppress(OSError):
                (file := Path(leases.stacks[real].upper, path)).parent.mkdir(0o755, True, True)
                file.write_text(text)

    def merged_after(step):
        write(first := lease(), "first", paths)
        first.release()
        write(second := lease(), "second", paths[::-2])
        is_killed = is_killed_at(step, lambda: layer.end(second._run_name))
        second.release()
        [merged] = layer.finished()
        result = snapshot(merged)
        assert layer.remove()
        return is_killed, result

    layer = PrivateLayer(Store(), real, real)
    expected, step = merged_after(10**6)[1], 0
    while (outcome := merged_after(step))[0]:
        same(outcome[1], expected)
        step += 1
    assert step > 10, step


def hostile_draft_stays_inside(seed):
    """Plant links, devices, set-id bits and protected names straight into the upper layer."""
    chance = random.Random(seed)
    outside, real = Path(f"outside-{seed}").absolute(), Path(f"real-{seed}").absolute()
    for path in ("a/a", "a/key.pem", ".git/hooks/a", "secret/a", "b/secret", "b/a"):
        for root in (outside, real):
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).write_text("classified" if "secret" in path or "pem" in path else "host")
    (real / "out").symlink_to(outside)
    os.link(outside / "a/a", real / "shared")
    os.chdir(real)
    sh("true", deny=["secret", "b/secret", "**/*.pem"])
    names = ["a", "b", "out", "shared", ".git", ".GIT", ".codex", "hooks", "secret", "key.pem"]
    layer = upper()
    for _ in range(25):
        path = layer.joinpath(*chance.choices(names, k=chance.randint(1, 3)))
        if path.resolve() != path or os.path.lexists(path):
            continue
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            _plant_something(path, chance, outside)
        except (FileExistsError, NotADirectoryError, PermissionError):
            continue
    draft = Draft("d")
    draft._folder.note_start()  # as if a run had made all that
    os.utime(layer)

    def guarded():
        found = snapshot(real)
        is_guarded = lambda path: (  # noqa: E731
            ".git" in path.lower().split("/")
            or "key.pem" in path.split("/")
            or f"{path}/".startswith((".codex/", "secret/", "b/secret/"))
        )
        return snapshot(outside), {path: found[path] for path in filter(is_guarded, found)}

    before = guarded()
    assert "classified" not in draft.diff()
    left_out = draft.fork("copy").apply()
    same(guarded(), before)
    assert left_out
    for mode in [int(entry[0], 8) for entry in snapshot(real).values()]:
        same((mode & 0o6000, stat.S_ISCHR(mode)), (0, False))
    draft.discard()
    same(guarded(), before)
    os.chdir("..")


def _plant_something(path, chance, outside):
    kind = chance.choice(["file", "file", "folder", "opaque", "link", "whiteout", "device"])
    if kind == "file":
        path.write_text("planted")
        path.chmod(chance.choice([0o644, 0o4755, 0o2755, 0]))
    elif kind == "link":
        path.symlink_to(chance.choice([outside, outside / "a/a", "../" * 12, ".git"]))
    elif kind in ("whiteout", "device"):
        os.mknod(path, stat.S_IFCHR, os.makedev(1, 3) if kind == "device" else 0)
    else:
        path.mkdir()
        if kind == "opaque":
            os.setxattr(path, "user.overlay.opaque", b"y")
        path.chmod(chance.choice([0o755, 0o2755, 0o500]))


@contextmanager
def waiting_run(script, then="true", **options):
    """Run a script in a sandbox of another process, which stays until the block ends."""
    waits = f"{script}; echo ready >&2; read line || true; {then}"
    code = f"import draft_rig; draft_rig.sh({waits!r}, **{options!r})"
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    environment = {**os.environ, "PYTHONPATH": os.path.dirname(__file__)}
    with subprocess.Popen([sys.executable, "-c", code], env=environment, **pipes) as process:
        same(process.stderr.readline(), "ready\n")
        yield process
        rest = process.communicate()[1]
        assert process.returncode in (0, -signal.SIGKILL), rest
    # The sandbox of a killed launcher holds its draft until the kernel has taken it down.
    for _ in range(1000 * bool(process.returncode and "draft" in options)):
        with suppress(SandboxError), held(Draft(options["draft"])._folder, "apply"):
            break
        time.sleep(0.01)
