"""`live.files`: a command's view of the files, and no more."""

import errno
import json
import os
import random
import stat
from pathlib import Path

import anyio
import pytest
from files.test_random_policies import ROOT_ACCESS, choose_rules, grow_tree

import pysbx

OUTCOME = """
import errno, os, subprocess, sys
def outcome(action, *arguments, **keywords):
    try:
        action(*arguments, **keywords)
        return "ok"
    except OSError as error:
        return errno.errorcode[error.errno]
"""


def number_of(action, *arguments, **keywords):
    with pytest.raises(OSError) as caught:  # noqa: PT011
        action(*arguments, **keywords)
    return caught.value.errno


def test_each_operation(live, workspace):
    files, content = live.files, random.Random(0).randbytes(5_000_000)
    files.write_bytes("a/b/big", content, parents=True)
    files.write_text(Path("a/\udcff é"), "é\r\n")
    assert files.read_bytes(workspace / "a/b/big") == Path("a/b/big").read_bytes() == content
    assert files.read_text("a/\udcff é") == "é\r\n"
    assert files.listdir("a") == ["b", "\udcff é"]
    inside, outside = files.stat("a/b/big"), os.stat("a/b/big")
    assert (inside[:4], inside[6:]) == (outside[:4], outside[6:])
    assert (inside.st_mtime, inside.st_mtime_ns) == (outside.st_mtime, outside.st_mtime_ns)
    files.mkdir("c/d", parents=True)
    files.mkdir("c/d", exist_ok=True)
    files.rename("a", "c/d/a")
    Path("kept").mkdir()
    Path("kept/file").touch()
    Path("c/link").symlink_to("../kept")
    assert stat.S_ISLNK(files.stat("c/link", follow_symlinks=False).st_mode)
    assert number_of(files.remove, "c") == errno.ENOTEMPTY
    files.remove("c", recursive=True)
    assert (Path("c").exists(), Path("kept/file").exists()) == (False, True)


def test_a_long_listing(live):
    names = sorted(f"{number:0200}" for number in range(1000))
    Path("many").mkdir()
    for name in names:
        Path("many", name).touch()
    assert live.files.listdir("many") == names


def test_errors_are_the_built_in_ones(live):
    files = live.files
    files.write_bytes("five", b"12345")
    os.mkfifo("fifo")
    with pytest.raises(FileNotFoundError) as caught:
        files.read_bytes("no/such")
    assert caught.value.filename == "no/such"
    assert files.read_bytes("five", max_size=5) == b"12345"
    assert number_of(files.read_bytes, "five", max_size=4) == errno.EFBIG
    os.truncate("five", 2**40)
    assert number_of(files.read_bytes, "five") == errno.EFBIG
    assert number_of(files.read_bytes, ".") == errno.EISDIR
    assert number_of(files.mkdir, "five", exist_ok=True) == errno.EEXIST
    assert number_of(files.listdir, "fifo") == errno.ENOTDIR
    assert number_of(files.stat, "a" * 100_000) == errno.ENAMETOOLONG
    assert number_of(files.stat, "") == errno.ENOENT
    for path in ("fifo", "/dev/zero"):
        assert number_of(files.read_bytes, path) == errno.ENXIO
        assert number_of(files.write_bytes, path, b"x") == errno.ENXIO
    with pytest.raises(ValueError, match="null"):
        files.rename("five\0six", "seven")
    live.close()
    with pytest.raises(pysbx.SandboxClosedError):
        files.stat("five")


@pytest.mark.parametrize("backend", ["bwrap", "landlock"])
def test_a_planted_link_and_proc_give_nothing(sbx, backend):
    secret = sbx.write(sbx.outside / "secret", "hunter2")
    program = f"""
for grant in ([], [{str(sbx.outside)!r}]):
    options = dict(backend="{backend}", protect_metadata=False, private_tmp=False)
    box = pysbx.Sandbox("minimal", write=grant, **options)
    with box.start() as live:
        live.run(["ln", "-sf", {str(secret)!r}, "link"], check=True)
        attempts = outcome(live.files.read_text, "link"), outcome(live.files.write_text, "link", "")
        print(*[each == "ok" for each in attempts], os.path.getsize("link"))
with pysbx.Sandbox("workspace", backend="{backend}", protect_metadata=False).start() as live:
    own = "mem maps environ exe fd/0 fdinfo/0 task/../stat cwd/etc/passwd".split()
    paths = [f"/proc/{{me}}/{{name}}" for name in own for me in ("self", "thread-self")]
    print([path for path in paths if outcome(live.files.read_bytes, path) == "ok"])
    print("MemTotal" in live.files.read_text("/proc/meminfo"))
"""
    assert sbx.api(OUTCOME + program).stdout == "False False 7\nTrue True 0\n[]\nTrue\n"


def test_private_files_and_limits(workspace):
    with pysbx.Sandbox("workspace", private_tmp=True, max_file_size=10).start() as live:
        name = f"/tmp/{os.urandom(8).hex()}"
        live.files.write_text(name, "private")
        assert live.run(["cat", name], capture_output=True).stdout == b"private"
        assert (Path(name).exists(), live.access(name)) == (False, "private")
        assert number_of(live.files.write_bytes, name, bytes(11)) == errno.EFBIG
        assert live.files.read_bytes(name) == b"private"


def test_a_command_that_stops_or_kills_the_server_breaks_no_call(live):
    live.files.write_text("file", "text")
    newest_of_ours = "$(pgrep -x .pysbx-stage-tw | grep -vx $PPID | tail -1)"
    for name in ("STOP", "KILL"):
        live.run(f"kill -{name} {newest_of_ours}", shell=True, check=True)
        assert live.files.read_text("file") == "text"


def test_a_denied_file_that_the_host_replaces_is_not_read(workspace):
    Path("key").write_text("old")
    with pysbx.Sandbox("workspace", deny=["key"]).start() as live:
        assert number_of(live.files.read_text, "key") == errno.EACCES
        Path("new").write_text("new")
        Path("new").replace("key")
        assert number_of(live.files.read_text, "key") == errno.EACCES
        assert [alert.kind for alert in live.run("true").alerts] == ["lapse"]


def test_a_tree_goes_in_and_out(workspace):
    Path("tree/sub/empty").mkdir(parents=True)
    Path("tree/sub/tool").write_text("#!/bin/sh")
    Path("tree/sub/tool").chmod(0o4755)
    links = {"near": "sub/tool", "sub/up": "..", "far": "/etc/passwd", "out": "sub/up/.."}
    for name, text in links.items():
        Path("tree", name).symlink_to(text)
    os.mkfifo("tree/fifo")
    with pysbx.Sandbox("workspace", private_tmp=True).start() as live:
        assert live.files.upload("tree", "/tmp/deep/tree") == ["fifo"]
        assert live.files.listdir("/tmp/deep/tree") == ["far", "near", "out", "sub"]
        assert live.files.download("/tmp/deep/tree", "back/tree") == ["far", "out"]
        assert number_of(live.files.download, "/tmp/deep", "small", max_size=8) == errno.EFBIG
        live.files.upload("tree/sub/tool", "tree/sub/tool")
        live.files.download("tree/sub/tool", "tree/sub/tool")
    found = sorted(str(path.relative_to("back/tree")) for path in Path("back/tree").rglob("*"))
    assert found == ["near", "sub", "sub/empty", "sub/tool", "sub/up"]
    assert Path("back/tree/near").read_text() == Path("tree/near").read_text() == "#!/bin/sh"
    assert Path("back/tree/sub/tool").stat().st_mode & 0o4100 == 0o100


def test_a_transfer_follows_no_link_that_a_command_planted_on_the_hosts_side(live):
    script = "mkdir -p tree/sub dest victim; echo new | tee tree/file > tree/sub/file"
    live.run(f"{script}; ln -s ../victim/file dest; ln -s ../victim dest/sub", shell=True)
    Path("victim/file").write_text("old")
    assert number_of(live.files.download, "tree", "dest") == errno.ELOOP
    assert number_of(live.files.download, "tree/file", "dest/sub/file") == errno.ELOOP
    assert number_of(live.files.upload, "dest/sub/file", "stolen") == errno.ELOOP
    Path("dest/sub").unlink()
    live.files.download("tree", "dest")
    assert (Path("victim/file").read_text(), Path("dest/file").read_text()) == ("old", "new\n")


def test_a_download_writes_no_name_that_the_policy_protects(workspace):
    Path(".git/hooks").mkdir(parents=True)
    Path(".env").write_text("mine")
    with pysbx.Sandbox("workspace", deny=[".env"]).start() as live:
        for name in (".git/hooks/pre-commit", ".env", "sub/.GIT", "plain"):
            live.files.write_text(f"out/{name}", "theirs", parents=True)
        left_out = live.files.download("out", ".")
    assert left_out == [".env", ".git", ".git/hooks", ".git/hooks/pre-commit", "sub/.GIT"]
    assert (Path(".env").read_text(), os.listdir(".git/hooks")) == ("mine", [])
    assert Path("plain").read_text() == "theirs"


def test_many_tasks_share_a_few_servers(live, run):
    async def round_trip(name):
        await live.afiles.write_text(name, name)
        assert await live.afiles.read_text(name) == name

    async def main():
        async with anyio.create_task_group() as group:
            for number in range(100):
                group.start_soon(round_trip, str(number))
        with anyio.move_on_after(0.005):
            await live.afiles.write_bytes("big", bytes(2**26))
        await round_trip("after")

    run(main)
    assert int(live.run("pgrep -c pysbx", shell=True, capture_output=True).stdout) <= 10


COMPARISON = """
import json
profile, rules, paths = json.load(sys.stdin)
probes = {
    "open(path, 'rb').close()": lambda files, path: files.read_bytes(path),
    "open(path, 'wb').close()": lambda files, path: files.write_bytes(path, b""),
    "os.stat(path)": lambda files, path: files.stat(path),
    "os.listdir(path)": lambda files, path: files.listdir(path),
    "os.mkdir(path + '+'); os.rmdir(path + '+')":
        lambda files, path: (files.mkdir(path + "+"), files.remove(path + "+")),
    "os.rename(path, path + '+'); os.rename(path + '+', path)":
        lambda files, path: (files.rename(path, path + "+"), files.rename(path + "+", path)),
}
probe_all = '''
for statement in sys.argv[1:]:
    for path in paths:
        print(outcome(exec, statement, globals()))
'''
with pysbx.Sandbox(profile, **rules).start() as live:
    command = ["/usr/bin/python3", "-ISc", f"{OUTCOME}\\npaths = {paths!r}{probe_all}", *probes]
    for _ in range(2):  # the first round makes the files that can be made
        by_command = live.run(command, capture_output=True, text=True, check=True).stdout.split()
    asked = [(statement, path) for statement in probes for path in paths]
    by_files = [outcome(probes[statement], live.files, path) for statement, path in asked]
    assert len(set(by_files)) > 2
    print([each for each in zip(asked, by_command, by_files, strict=True) if each[1] != each[2]])
"""


@pytest.mark.parametrize("seed", range(int(os.environ.get("PYSBX_TEST_SEEDS", "4"))))
def test_under_a_random_policy_it_can_do_what_a_command_can(sbx, seed):
    rng = random.Random(seed)
    tree = grow_tree(sbx, rng)
    chosen = choose_rules(rng, tree)
    keys = {"read": "r", "write": "w", "deny": "d"}
    rules = {key: [str(path) for kind, path in chosen if kind == keys[key]] for key in keys}
    rules["deny"] += [f"{sbx.root}/**/*.key"] * (rng.random() < 0.5)
    paths = [*tree.files, *tree.links, *(folder / "new" for folder in tree.folders + tree.missing)]
    question = [list(ROOT_ACCESS)[seed % 4], rules, list(map(str, paths + tree.folders))]
    program = f"{OUTCOME}\nOUTCOME = {OUTCOME!r}\n{COMPARISON}"
    assert sbx.api(program, input=json.dumps(question)).stdout == "[]\n"


def test_realpath_agrees_with_python(live, workspace):
    os.makedirs("a/b")
    Path("file").touch()
    links = {"a/in": "b", "a/up": "../gone", "top": workspace / "a/in", "loop": "loop"}
    for link, text in links.items():
        os.symlink(text, link)
    for path in ("", "/", "//..", "top/", "top/..", "a/up/x/../y", "file/x", "gone/../top/x"):
        assert live.files.realpath(path) == os.path.realpath(path)
    assert number_of(live.files.realpath, "loop/x") == errno.ELOOP
