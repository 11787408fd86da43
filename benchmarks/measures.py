"""Every measure, with its targets."""

from collections.abc import Callable
from typing import NamedTuple

from benchmarks import (
    drafts,
    execution_layer,
    git_write,
    globs,
    inspection,
    launching,
    older_kernels,
    scaling,
    transfer,
)
from benchmarks.figures import Target
from benchmarks.rounds import Contender
from benchmarks.scene import Scene


class Measure(NamedTuple):
    title: str
    unit: str
    rounds: int
    contenders: Callable[[Scene], dict[str, Contender]]
    targets: tuple[Target, ...] = ()
    also_as_root: bool = False  # root's launch has more to mount


# fmt: off
MEASURES = {
    "launch": Measure('Sandbox.run(["true"])', "ms", 100, launching.launch, (
        Target("pysbx", "÷", "Codex's launcher", "at most", 0.35),
        Target("pysbx, workspace", "÷", "bare bwrap", "at most", 1.5),
    ), also_as_root=True),
    "cli": Measure("pysbx run -- true, the whole process", "ms", 60, launching.command_line, (
        Target("pysbx run", "÷", "codex sandbox", "at most", 1.0),
        Target("with -p workspace", "÷", "codex sandbox", "at most", 0.85),
        Target("with --allow-domain", "÷", "pysbx run", "at most", 1.3),
        Target("with --session", "÷", "codex sandbox", "at most", 0.1),
    ), also_as_root=True),
    "agent": Measure("The agent profile on 20,000 files", "ms", 40, scaling.agent, (
        Target("pysbx, agent", "÷", "Codex's launcher", "at most", 0.8),
    )),
    "home": Measure("The default profile in a home of 200,000 files", "ms", 60, scaling.full_home, (
        Target("pysbx", "÷", "Codex's launcher", "at most", 0.4),
        Target("pysbx run", "÷", "codex sandbox", "at most", 1.1),
    )),
    "git-write": Measure("git on 10,000 files, in a sandbox", "ms", 21, git_write.commands, (
        Target("status, warm", "÷", "status, plain", "at most", 1.5),
        Target("commit, warm", "-", "commit, plain", "at most", 60),
    )),
    "git-sizes": Measure("A commit in a larger repository", "ms", 7, git_write.sizes, (
        Target("30,000 files", "÷", "3,000 files", "at most", 12),
        Target("10,000 refs", "÷", "1,000 refs", "at most", 12),
    )),
    "warm": Measure('run(["true"]) in a warm sandbox', "ms", 300, launching.warm, (
        Target("pysbx", "÷", "subprocess.run", "at most", 1.25),
        Target("pysbx, workspace", "÷", "subprocess.run", "at most", 1.25),
    )),
    "warm-peers": Measure("The same, beside Landlock libraries", "ms", 300, launching.warm_peers, (
        Target("pysbx", "÷", "sandlock", "below", 1),
        Target("pysbx", "÷", "nono-py", "below", 1),
    )),
    "container": Measure("A launch under -p container", "ms", 100, launching.container, (
        Target("pysbx", "÷", "sandlock", "at most", 1),
    ), also_as_root=True),
    "warm-masks": Measure("The same with many denied files", "ms", 300, globs.warm_masks, (
        Target("8,192 matches", "÷", "no match", "at most", 1.2),
    )),
    "write-grants": Measure("A launch with many write grants", "ms", 7, scaling.write_grants, (
        Target("200 grants", "÷", "20 grants", "at most", 12),
    )),
    "read-grants": Measure("A launch with many read grants", "ms", 7, scaling.read_grants, (
        Target("1,000 in the workspace", "÷", "100 in the workspace", "at most", 12),
        Target("1,000 under minimal", "÷", "100 under minimal", "at most", 12),
    )),
    "submodules": Measure("A launch with many submodules", "ms", 7, scaling.submodules, (
        Target("1,000 submodules", "÷", "100 submodules", "at most", 12),
    )),
    "old-launch": Measure(
        'Sandbox.run(["true"]) before Linux 7.1', "ms", 100, older_kernels.launch,
        (Target("ABI 6", "÷", "this kernel", "at most", 1.1),),
    ),
    "old-connect": Measure(
        "A loopback connection before Linux 7.1", "µs", 15, older_kernels.connect,
        (Target("ABI 6", "÷", "this kernel", "at most", 3),),
    ),
    "domains": Measure("A launch with a domain rule", "ms", 20, launching.domains, (
        Target("sandbox-runtime", "÷", "pysbx", "at least", 5),
    )),
    "parallel": Measure(
        f"Launches from {launching.THREADS} threads", "per second", 7, launching.parallel,
    ),
    "build": Measure("A compile-and-test job", "ms", 21, launching.build, (
        Target("inside", "÷", "outside", "at most", 1.03),
        Target("in a draft", "÷", "outside", "at most", 1.1),
        Target("-p container", "÷", "outside", "at most", 1.05),
    )),
    "masks": Measure("A launch with many denied files", "ms", 5, globs.masks, (
        Target("Codex's launcher with 1,500", "÷", "pysbx with 1,500", "at least", 40),
        Target("pysbx with 8,192", "÷", "pysbx with 819", "at most", 12),
    )),
    "scan": Measure("Scanning 200,000 files", "ms", 20, globs.scan, (
        Target("pysbx, one pattern", "÷", "ripgrep", "at most", 0.7),
        Target("pysbx, ten patterns", "÷", "pysbx, one pattern", "at most", 1.3),
    )),
    "bridge": Measure("Downloading 1 GB", "MB/s", 5, transfer.bridge, (
        Target("pysbx's bridge", "÷", "socat", "at least", 1),
    )),
    "proxy": Measure("Downloading 250 MB through the proxy", "MB/s", 7, transfer.proxy, (
        Target("plain HTTP", "÷", "CONNECT", "at least", 0.7),
        Target("redirected", "÷", "CONNECT", "at least", 0.9),
    )),
    "inspected": Measure("Downloading 250 MB over TLS", "MB/s", 7, inspection.download, (
        Target("with a secret", "÷", "direct", "at least", 0.4),
        Target("with a URL rule", "÷", "direct", "at least", 0.4),
    )),
    "kept-request": Measure("A request on a kept TLS connection", "ms", 7, inspection.request, (
        Target("with a secret", "-", "direct", "at most", 2),
        Target("with a URL rule", "-", "direct", "at most", 2),
    )),
    "memory": Measure("Peak memory of the calling process", "MB", 3, transfer.memory, (
        Target("capturing 1 GB", "-", "capturing nothing", "below", 32),
        Target("relaying 1 GB", "-", "relaying 1 MB", "below", 2),
    )),
    "draft-start": Measure("A launch on 100,000 files, 100 changed", "ms", 100, drafts.start, (
        Target("with a draft", "÷", "plain", "at most", 1.5),
    )),
    "draft-fork": Measure("Copying that tree's state", "ms", 5, drafts.fork, (
        Target("cp -a", "÷", "fork", "at least", 50),
    )),
    "draft-changes": Measure("Listing its 100 changes", "ms", 20, drafts.changes, (
        Target("Draft.changes", "÷", "git status", "below", 1),
    )),
    "draft-memory": Measure("Peak memory of diff and apply", "MB", 2, drafts.memory, (
        Target("a 1 GB file", "-", "a 1 MB file", "below", 32),
    )),
    "checkpoint": Measure("A checkpoint of 100,000 files", "ms", 7, drafts.checkpoint, (
        Target("a checkpoint", "÷", "git status", "at most", 3),
    )),
    "undo": Measure("Apply and undo of 100 changes", "ms", 7, drafts.apply_and_undo, (
        Target("100,000 files", "÷", "1,000 files", "at most", 2),
    )),
    "small-file": Measure("Reading a 4 KB file", "ms", 300, execution_layer.small_file, (
        Target("files.read_bytes", "÷", "a warm cat", "at most", 0.25),
    )),
    "large-file": Measure("Moving a 100 MB file", "MB/s", 9, execution_layer.large_file, (
        Target("files.read_bytes", "÷", "a plain read", "at least", 0.5),
    )),
    "shell": Measure("A shell's true", "ms", 300, execution_layer.shell, (
        Target("shell.run", "÷", "a warm run", "at most", 1),
    )),
    "upload": Measure("Peak memory while uploading", "MB", 3, execution_layer.upload, (
        Target("uploading 1 GB", "-", "uploading nothing", "below", 32),
    )),
    "idle": Measure("Memory of an idle warm sandbox", "MB", 3, execution_layer.idle, (
        Target("each of 200", "-", "with none started", "below", 3),
    )),
}
# fmt: on

# The cost of a launch and how it grows, in about two minutes.
QUICK = [
    *("launch", "cli", "agent", "warm", "warm-masks"),
    *("write-grants", "read-grants", "submodules", "proxy"),
]
