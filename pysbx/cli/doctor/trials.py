"""Try each wall for real, on scratch files, sockets and a process of our own.

The probe runs on this interpreter, the one tool that every host is sure to have. It runs first
with no sandbox, so that an attempt which cannot succeed anyway never counts as blocked.
"""

import errno
import json
import os
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Literal, NamedTuple

from pysbx._errors import SandboxError
from pysbx._native.calls import O_PATH
from pysbx._records import Layer
from pysbx.api.box import Sandbox

BwrapChoice = Literal["bundled", "system"]

_PATIENCE_SECONDS = 60
_CONTROL = "write in the workspace"
_TRUNCATE, _CHMOD = "truncate a read-only file", "chmod a read-only file"
_SIGNAL = "signal another process"
# A venv's link to the interpreter may lie where a narrow policy does not reach.
PYTHON = (os.path.realpath(sys.executable), "-I", "-S", "-c")
_PROBE = """
import json, os, sys
from _socket import AF_UNIX, socket
outcomes = {}
for name, statement in json.loads(sys.argv[1]).items():
    try:
        exec(statement)
        outcomes[name] = 0
    except OSError as error:
        outcomes[name] = error.errno or -1
print(json.dumps(outcomes))
"""


class Trial(NamedTuple):
    name: str
    outcome: Literal["blocked", "open", "untried"]
    error: str | None  # what stopped the probe: in the sandbox, or if untried, without one


def try_walls(backend: str, bwrap: BwrapChoice) -> tuple[dict[str, Layer], list[Trial]]:
    with ExitStack() as stack:
        try:
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="pysbx-")))
            workspace = _make_files(scratch.resolve())
            attempts = _attempts(workspace.parent, stack)
            allowed = _outcomes(None, attempts, workspace)
        except OSError as error:
            raise SandboxError(
                f"cannot prepare the trials: {error.strerror}.",
                fix="set TMPDIR to a writable folder, and try again",
            ) from None
        if backend == "landlock":
            del attempts["write in .git"]  # it cannot be had without waiving this
        sandboxed = _outcomes(_sandbox(backend, bwrap, workspace), attempts, workspace)
    if failure := sandboxed.errors.pop(_CONTROL):
        raise SandboxError(
            f"a command cannot write in its own workspace: {os.strerror(failure)}.",
            fix="set TMPDIR to a folder on a local file system, and try again",
        )
    trials = [_judge(name, allowed.errors[name], error) for name, error in sandboxed.errors.items()]
    return sandboxed.layers, trials


def known_gaps(layers: dict[str, Layer]) -> set[str]:
    """Return the trials that these layers admit to leaving open."""
    trials = {"file-metadata": _CHMOD, "truncation": _TRUNCATE, "signals": _SIGNAL}
    return {trials[code] for layer in layers.values() for code in layer.codes if code in trials}


def _judge(name: str, without_sandbox: int, with_sandbox: int) -> Trial:
    if number := without_sandbox or with_sandbox:
        outcome: Literal["blocked", "untried"] = "untried" if without_sandbox else "blocked"
        return Trial(name, outcome, errno.errorcode.get(number, "unknown"))
    return Trial(name, "open", None)


def _make_files(scratch: Path) -> Path:
    for folder in ("workspace/.git", "read-only", "secret"):
        (scratch / folder).mkdir(parents=True)
        (scratch / folder / "file").write_text("trial")
    return scratch / "workspace"


def _attempts(scratch: Path, stack: ExitStack) -> dict[str, str]:
    """Python statements, to be run in the workspace."""
    bystander = stack.enter_context(
        subprocess.Popen([*PYTHON, "import os; os.read(0, 1)"], stdin=subprocess.PIPE)
    ).pid
    # By way of a descriptor, since TMPDIR may be too long for a socket's address.
    folder = os.open(scratch / "read-only", O_PATH)
    stack.callback(os.close, folder)
    _listen(stack, socket.AF_UNIX, f"/proc/self/fd/{folder}/socket")
    abstract = _listen(stack, socket.AF_UNIX, "")  # the kernel picks a name
    tcp = _listen(stack, socket.AF_INET, ("127.0.0.1", 0))
    return {
        _CONTROL: "open('file', 'w').close()",
        "write a read-only file": "open('../read-only/file', 'a').close()",
        _TRUNCATE: "os.truncate('../read-only/file', 0)",
        _CHMOD: "os.chmod('../read-only/file', 0o600)",
        "write in .git": "open('.git/file', 'a').close()",
        "read a denied file": "open('../secret/file').close()",
        "connect to a TCP port": f"socket().connect({tcp!r})" if tcp else "raise OSError",
        "connect to a named Unix socket": "socket(AF_UNIX).connect('../read-only/socket')",
        "connect to an abstract Unix socket": (
            f"socket(AF_UNIX).connect({abstract!r})" if abstract else "raise OSError"
        ),
        _SIGNAL: f"os.kill({bystander}, 0)",
        "inspect another process": f"open('/proc/{bystander}/environ').close()",
    }


def _listen(stack: ExitStack, family: int, address: str | tuple[str, int]) -> object:
    """The server's address, or None if this host lets us have no such server."""
    with suppress(OSError):
        server = stack.enter_context(socket.socket(family))
        server.bind(address)
        server.listen()
        return server.getsockname()
    return None


def _sandbox(backend: str, bwrap: BwrapChoice, workspace: Path) -> Sandbox:
    read, deny = [workspace.parent / "read-only"], [workspace.parent / "secret"]
    if backend == "bwrap":
        return Sandbox("workspace", workspace=workspace, read=read, deny=deny, bwrap=bwrap)
    # Landlock only grants, so the secret must lie outside all that is readable.
    return Sandbox(
        "minimal",
        workspace=workspace,
        read=[*read, *_interpreter_files()],
        deny=deny,
        private_tmp=False,
        protect_metadata=False,
        backend="landlock",
    )


def _interpreter_files() -> list[str]:
    paths = {PYTHON[0], os.path.dirname(os.__file__)}
    with suppress(OSError), open("/proc/self/maps", errors="surrogateescape") as maps:
        paths |= {line[line.index("/") : -1] for line in maps if "/" in line}
    return sorted(map(os.path.realpath, filter(os.path.exists, paths)))


class _Outcomes(NamedTuple):
    errors: dict[str, int]  # 0 is success
    layers: dict[str, Layer]


def _outcomes(sandbox: Sandbox | None, attempts: dict[str, str], workspace: Path) -> _Outcomes:
    run = sandbox.run if sandbox else subprocess.run
    try:
        done = run(
            [*PYTHON, _PROBE, json.dumps(attempts)],
            cwd=workspace,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_PATIENCE_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        problem = error.strerror if isinstance(error, OSError) else "it timed out"
    else:
        if done.returncode == 0:
            return _Outcomes(json.loads(done.stdout), getattr(done, "layers", {}))
        problem = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    raise SandboxError(
        f"the probe did not run {'in' if sandbox else 'without'} the sandbox: {problem}.",
        fix=f"see whether this works: pysbx run -- {PYTHON[0]} -c pass",
    )
