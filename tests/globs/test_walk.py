import ctypes
import os
import pathlib
import pickle
import resource
import signal
import socket
import struct
import tempfile
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from pysbx._errors import ProfileError, SandboxError
from pysbx.plan.files.scan import MAX_MATCHES, find_matches
from pysbx.policy.model import Glob

NOBODY = 65534
IN_OPEN = 0x20
IN_CLOSE_NOWRITE = 0x10


def make(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def glob(base, pattern):
    return Glob(str(base), pattern, "test")


def scan(root, *globs, depth=None, skip=()):
    """The kind of each match by its relative path. A plain string is a pattern based at root."""
    globs = [glob(root, each) if isinstance(each, str) else each for each in globs]
    found = find_matches(globs, depth, [str(root / name) for name in skip])
    paths = [match.path for match in found]
    assert paths == sorted(set(paths))
    return {os.path.relpath(match.path, root): match.kind for match in found}


def in_child(function):
    reader, writer = os.pipe()
    pid = os.fork()
    if pid == 0:
        try:
            try:
                outcome = function()
            except Exception as error:
                outcome = error
            with open(writer, "wb") as pipe:
                pickle.dump(outcome, pipe)
        finally:
            os._exit(0)
    os.close(writer)
    with open(reader, "rb") as pipe:
        outcome = pickle.load(pipe)
    os.waitpid(pid, 0)
    return outcome


def folders_opened(folders, action):
    libc = ctypes.CDLL(None)
    with open(libc.inotify_init1(os.O_NONBLOCK), "rb", buffering=0) as events:
        # Closes are watched too, because inotify merges equal events that follow each other.
        mask = IN_OPEN | IN_CLOSE_NOWRITE
        watches = {libc.inotify_add_watch(events.fileno(), bytes(f), mask): f for f in folders}
        assert -1 not in watches
        action()
        data = events.read(1 << 20)
    opened = Counter()
    offset = 0
    while offset < len(data):
        watch, mask, _, name_length = struct.unpack_from("iIII", data, offset)
        offset += 16 + name_length
        if mask & IN_OPEN and not name_length:
            opened[watches[watch]] += 1
    return opened


@pytest.fixture(scope="module")
def large_tree(tmp_path_factory):
    """Large enough for the worker threads to start."""
    root = tmp_path_factory.mktemp("large")
    make(root, *(f"d{a}/e{b}/{name}" for a in range(20) for b in range(20) for name in "xyz"))
    return root


@pytest.fixture
def open_folder():
    """A folder that an ordinary user can reach, which tmp_path is not when root runs the tests."""
    with tempfile.TemporaryDirectory(dir="/tmp") as path:
        os.chmod(path, 0o755)
        yield pathlib.Path(path).resolve()


def test_kinds(tmp_path, monkeypatch):
    make(tmp_path, "s.file", "s.folder/s.inside")
    os.mkfifo(tmp_path / "s.fifo")
    (tmp_path / "s.link").symlink_to("s.folder")
    (tmp_path / "s.dangling").symlink_to("nowhere")
    monkeypatch.chdir(tmp_path)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("s.socket")
    assert scan(tmp_path, "**/s.*") == {
        "s.file": "file",
        "s.fifo": "file",
        "s.socket": "file",
        "s.folder": "folder",
        "s.link": "link",
        "s.dangling": "link",
    }


def test_links_are_not_followed(tmp_path):
    make(tmp_path, "outside/key", "base/key")
    (tmp_path / "base/out").symlink_to("../outside")
    (tmp_path / "base/loop").symlink_to(".")
    assert scan(tmp_path / "base", "**/key", "out/key") == {"key": "file"}


def test_a_link_swapped_in_during_the_walk_is_not_followed(tmp_path):
    make(tmp_path, "outside/inner/key", "base/folder/inner/other")
    (tmp_path / "base/link").symlink_to("../outside")
    names = bytes(tmp_path / "base/folder"), bytes(tmp_path / "base/link")
    at_fdcwd, rename_exchange = -100, 2
    rename = ctypes.CDLL(None).renameat2
    done = threading.Event()

    def swap():
        while not done.is_set():
            assert rename(at_fdcwd, names[0], at_fdcwd, names[1], rename_exchange) == 0

    def outcome():
        try:
            return scan(tmp_path / "base", "**/key")
        except SandboxError as error:
            return error.kind

    with ThreadPoolExecutor() as pool:
        swapping = pool.submit(swap)
        try:
            outcomes = [outcome() for _ in range(3000)]
        finally:
            done.set()
        swapping.result()
    assert {} in outcomes
    # A scan is refused if the folder moves under each of its attempts.
    assert [each for each in outcomes if each not in ({}, "changed")] == []


def test_a_base_that_became_a_link_is_an_error(tmp_path):
    make(tmp_path, "real/key")
    (tmp_path / "link").symlink_to("real")
    with pytest.raises(SandboxError, match="symlink"):
        scan(tmp_path / "link", "*")


def test_nothing_to_scan(tmp_path):
    assert scan(tmp_path) == {}
    assert scan(tmp_path / "vanished", "*") == {}


def test_the_root_folder_as_a_base():
    [match] = find_matches([glob("/", "pro[c]")], None, ["/proc"])
    assert match[:2] == ("/proc", "folder")


def test_a_match_names_the_first_glob(tmp_path):
    make(tmp_path, "a/x", "a/y")
    globs = [glob(tmp_path / "a", "x*"), glob(tmp_path, "*/*"), glob(tmp_path / "a", "*")]
    assert [match.glob for match in find_matches(globs, None, [])] == globs[:2]


def test_depth_counts_from_each_base(tmp_path):
    make(tmp_path, *(f"{'d/' * level}{name}" for level in range(5) for name in "xy"))
    globs = "**/x", glob(tmp_path / "d", "**/y")
    assert list(scan(tmp_path, *globs, depth=0)) == []
    assert list(scan(tmp_path, *globs, depth=1)) == ["d/y", "x"]
    assert list(scan(tmp_path, *globs, depth=2)) == ["d/d/y", "d/x", "d/y", "x"]
    assert len(scan(tmp_path, *globs, depth=10**30)) == 9
    assert list(scan(tmp_path, "d/*/x", depth=2)) == []
    assert list(scan(tmp_path, "d/*/x", depth=3)) == ["d/d/x"]
    assert list(scan(tmp_path, "**/d/x", depth=3)) == ["d/d/x", "d/x"]
    assert list(scan(tmp_path, "d/**/x", depth=3)) == ["d/d/x", "d/x"]


def test_a_base_inside_a_matching_folder_is_not_entered(tmp_path):
    make(tmp_path, "a/b/x")
    inner = glob(tmp_path / "a/b", "*")
    assert scan(tmp_path, "[a]", inner) == {"a": "folder"}
    assert scan(tmp_path, "a/[b]", inner) == {"a/b": "folder"}


def test_skip(tmp_path):
    make(tmp_path, "dev/x", "dev/shm/x", "dev/shm/y", "devices/x")
    assert list(scan(tmp_path, "**/x", skip=["dev"])) == ["devices/x"]
    assert list(scan(tmp_path, glob(tmp_path / "dev", "*"), skip=["dev"])) == []
    below = glob(tmp_path / "dev/shm", "y*")
    assert list(scan(tmp_path, "**/x", below, skip=["dev"])) == ["dev/shm/y", "devices/x"]


@pytest.mark.parametrize("mode", [0o000, 0o111, 0o444], ids=oct)
def test_unreadable_folders(open_folder, mode):
    root = open_folder
    make(root, "shut/key", "open/key")
    (root / "open").chmod(0o755)
    (root / "shut").chmod(mode)

    def scan_as_ordinary_user():
        if os.geteuid() == 0:
            os.setuid(NOBODY)
        return scan(root, "**/key"), scan(root, "open/k*"), scan(root, glob(root / "shut", "*"))

    assert in_child(scan_as_ordinary_user) == (
        {"open/key": "file", "shut": "unreadable"},
        {"open/key": "file"},
        {"shut": "unreadable"},
    )


@pytest.mark.parametrize("name", ["d", "d" * 255], ids=len)
def test_a_tree_too_deep_to_mount_on_needs_few_descriptors(tmp_path, monkeypatch, name):
    levels = 5000 // (len(name) + 1)
    monkeypatch.chdir(tmp_path)
    for _ in range(levels):
        os.mkdir(name)
        os.mkdir("sibling")
        os.chdir(name)

    def scan_with_few_descriptors():
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
        return find_matches([glob(tmp_path, "**/key")], None, [])

    try:
        [match] = in_child(scan_with_few_descriptors)
    finally:
        for _ in range(levels):  # shutil.rmtree would run out of stack
            os.chdir("..")
            os.rmdir(name)
            os.rmdir("sibling")
    assert match.kind == "unreadable"
    assert 3500 - 256 < len(match.path) <= 3500


def test_running_out_of_descriptors_is_an_error(tmp_path):
    def scan_without_descriptors():
        resource.setrlimit(resource.RLIMIT_NOFILE, (0, 0))
        return scan(tmp_path, "*")

    error = in_child(scan_without_descriptors)
    assert isinstance(error, SandboxError)
    assert "ulimit -n" in str(error)


@pytest.mark.parametrize("folders", [1, 200])
def test_the_limit(tmp_path, folders):
    make(tmp_path, "one.pem", *(f"{n % folders}/{n}.key" for n in range(MAX_MATCHES - 1)))
    assert len(scan(tmp_path, "*.pem", "**/*.key")) == 8192
    make(tmp_path, "two.pem")
    with pytest.raises(ProfileError, match=r"8,192.*/\*\*/\*\.key.*\n.*--glob-depth"):
        scan(tmp_path, "*.pem", "**/*.key")


def test_the_walk_stops_at_the_limit(large_tree, monkeypatch):
    monkeypatch.setattr("pysbx.plan.files.scan.MAX_MATCHES", 10)

    def overflow():
        with pytest.raises(ProfileError):
            scan(large_tree, "**/x")

    assert len(folders_opened(list(large_tree.glob("*/*")), overflow)) == 11


def test_ten_globs_with_nested_bases_open_each_folder_once(large_tree):
    folders = [large_tree, *large_tree.glob("*"), *large_tree.glob("*/*")]
    globs = [f"**/*.{number}" for number in range(7)]
    globs += ["**/x", glob(large_tree / "d1", "**/y"), glob(large_tree / "d1/e2", "z*")]
    found = {}
    opened = folders_opened(folders, lambda: found.update(scan(large_tree, *globs)))
    assert opened == dict.fromkeys(folders, 1)
    assert len(found) == 400 + 20 + 1


def test_folders_that_cannot_hold_a_match_are_not_opened(large_tree):
    folders = [large_tree, *large_tree.glob("*"), *large_tree.glob("*/*")]
    opened = folders_opened(folders, lambda: scan(large_tree, "d[3]/e4/*"))
    assert set(opened) == {large_tree, large_tree / "d3", large_tree / "d3/e4"}


def test_concurrent_scans(large_tree):
    names = "xyz" * 8
    with ThreadPoolExecutor(8) as pool:
        results = pool.map(lambda name: scan(large_tree, f"**/{name}"), names)
    for name, found in zip(names, results, strict=True):
        assert set(found) == {f"d{a}/e{b}/{name}" for a in range(20) for b in range(20)}


def test_a_scan_leaves_descriptors_and_the_signal_mask_alone(large_tree):
    def state():
        return os.listdir("/proc/self/fd"), signal.pthread_sigmask(signal.SIG_BLOCK, [])

    before = state()
    scan(large_tree, "**/x")
    assert state() == before
