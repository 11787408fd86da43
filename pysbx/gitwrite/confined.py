"""Run the host's git in sandboxes of its own, which see little but one repository.

The checker parses what a command has written, and can write only a scratch folder. The writer can
change the real git folder, and is given only what has been checked. It is confined too, since an
earlier command may have made that repository, with its settings and its links.
"""

import os
import select
from collections.abc import Iterable, Mapping

from pysbx._interrupts import HeldInterrupts
from pysbx._native.calls import memory_file
from pysbx._text import printable
from pysbx.gitwrite import copy_files
from pysbx.gitwrite.errors import GitError
from pysbx.gitwrite.mirror import Mirror
from pysbx.gitwrite.rules import Rules
from pysbx.gitwrite.settings import Formats
from pysbx.launch.attempts import open_instance
from pysbx.launch.command import limit_watch  # noqa: F401, as nothing can be imported later
from pysbx.launch.command.blocking import seconds_until
from pysbx.launch.command.execution import NOTHING_ATTACHED
from pysbx.launch.command.instructions import Command
from pysbx.launch.command.pool import Pool
from pysbx.paths.resolve import parent_of
from pysbx.plan.files import batches  # noqa: F401, likewise
from pysbx.policy.model import Bind, Environment, Limits, Network, Profile, Rule
from pysbx.store.layout import new_name
from pysbx.store.tree import Tree

COPY, SCRATCH = "/dev/.pysbx-git/copy", "/dev/.pysbx-git/scratch"
MAX_MEMORY = 2**31  # bytes

_EMPTY_FOLDER = "/dev/shm"
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/nix/store", "/etc/ld.so.cache")
_BESIDE_BIN = ("lib", "lib64", "libexec", "opt", "Cellar")
_MAX_FILE = 2**34  # bytes
_MAX_OUTPUT = 2**28  # bytes
_PATIENCE = 600  # seconds
_VARIABLES = {
    **dict.fromkeys(("GIT_CONFIG_NOSYSTEM", "GIT_NO_REPLACE_OBJECTS", "GIT_NO_LAZY_FETCH"), "1"),
    "GIT_LITERAL_PATHSPECS": "1",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_WORK_TREE": _EMPTY_FOLDER,
    "HOME": _EMPTY_FOLDER,
    "LC_ALL": "C",
    "PATH": "/usr/bin:/bin",
}
_SETTINGS = (
    *("core.hookspath=/dev/null", "core.fsmonitor=", "core.commitgraph=false", "gc.auto=0"),
    *("core.untrackedcache=false", "core.splitindex=false", "index.threads=1"),
    *("core.bigfilethreshold=32m", "core.fsync=reference", "core.logallrefupdates=true"),
    *("core.filesreflocktimeout=1000", "reftable.locktimeout=1000", "log.showsignature=false"),
)


def profile_for(rules: Rules, readable: Iterable[str], binds: Iterable[Bind] = ()) -> Profile:
    """Return a policy that shows git with its libraries, and nothing of the user's."""
    program, bwrap = rules.programs
    prefix = parent_of(parent_of(program))
    prefixes = (prefix, prefix.partition("/Cellar/")[0])  # Homebrew has its libraries further up
    paths = [*_SYSTEM, program, *[f"{top}/{name}" for top in prefixes for name in _BESIDE_BIN]]
    return Profile(
        workspace=os.path.realpath("/bin"),
        trusted_links=(),
        full_disk=False,
        rules=tuple(
            Rule(path, "read", "git needs it", if_present=True)
            for path in dict.fromkeys([*paths, *readable])
            if os.path.exists(path)
        ),
        globs=(),
        glob_depth=None,
        protect_metadata=False,
        private_tmp=False,
        control_files=(),
        network=Network(),
        allow_ptrace=False,
        environment=Environment(),
        limits=Limits(max_process_memory=MAX_MEMORY, max_file_size=_MAX_FILE),
        backend="bwrap",
        bwrap=bwrap,
        store_folders=tuple(binds),
    )


class ConfinedGit:
    """One sandbox, which starts when it is first needed. `folder` takes git's output."""

    def __init__(self, program: str, profile: Profile, folder: str) -> None:
        self._program, self._profile, self._folder = program, profile, folder
        self._pool: Pool | None = None

    def start(self) -> Pool:
        if not self._pool or self._pool.has_ended():
            self.close()
            self._pool = Pool(open_instance(self._profile, warm=True))
        return self._pool

    def run(
        self,
        variables: Mapping[str, str],
        *words: str,
        given: bytes | int = b"",
        into: int | None = None,
        is_quoted: bool = False,
        must_be_quiet: bool = False,
    ) -> bytes:
        """Run git, and return its output unless that goes `into` a file.

        Its complaint is passed on only if `is_quoted`: a link in the copy can make git quote any
        file that it sees.
        """
        owned: list[int] = []
        try:
            owned.extend(scratch_file(self._folder) for _ in ("output", "errors"))
            if isinstance(given, bytes):
                owned.append(given := memory_file(given))
            streams = {0: given, 1: owned[0] if into is None else into, 2: owned[1]}
            settings = [word for each in _SETTINGS for word in ("-c", each)]
            command = Command(
                [*map(os.fsencode, (self._program, *settings, *words))],
                streams,
                {
                    os.fsencode(k): os.fsencode(v)
                    for k, v in (_VARIABLES | {**variables}).items()
                    if v
                },
                _EMPTY_FOLDER,
                _PATIENCE,
                private_stdin=True,
            )
            status, size = self._wait_for(command), os.fstat(owned[0]).st_size
            if status or size > _MAX_OUTPUT or (must_be_quiet and os.fstat(owned[1]).st_size):
                said = os.fsdecode(os.pread(owned[1], 500, 0)).partition("\n")[0] * is_quoted
                raise GitError(f"git {words[0]} fails on it" + f" ({printable(said)})" * bool(said))
            return os.pread(owned[0], size, 0)
        finally:
            for fd in owned:
                os.close(fd)

    def close(self) -> None:
        pool, self._pool = self._pool, None
        if pool:
            pool.close()

    def _wait_for(self, command: Command) -> int | None:
        """Run a command to its end. Ctrl-C must wait, or it would leave a transaction half done."""
        with HeldInterrupts():
            execution = self.start().new_execution()
            execution.takes_alerts = False
            try:
                execution.start(command)
                while not execution.job.finished:
                    interests, moment = execution.next_wait(NOTHING_ATTACHED)
                    poller, seconds = select.poll(), seconds_until(moment)
                    for fd, events in interests.items():
                        poller.register(fd, events)
                    ready = poller.poll(None if seconds is None else seconds * 1000)
                    execution.advance(dict(ready), NOTHING_ATTACHED)
            finally:
                execution.release()
        if execution.job.refusal:
            raise GitError(f"{printable(self._program)} cannot be started")
        return 1 if execution.job.returncode is None else execution.job.returncode


class Gits:
    """The checker and the writer of one mirror, with their files in `folder`."""

    def __init__(self, mirror: Mirror, rules: Rules, formats: Formats, folder: str) -> None:
        self.formats, self.rules, self._mirror = formats, rules, mirror
        self.folder, self.scratch = folder, f"{folder}/scratch"
        copy_files.remove_any(self.scratch)
        for part in ("git/objects/pack", "git/refs"):
            os.makedirs(f"{self.scratch}/{part}")
        self.put("git/config", formats._replace(has_tables=False).config)
        self.put("git/HEAD", b"ref: refs/heads/none\n")
        self.has_real = os.path.lexists(f"{mirror.common}/HEAD")
        real = Bind(mirror.common, mirror.shown_at, True, "")
        shown = [Bind(mirror.copy, COPY, True, ""), Bind(self.scratch, SCRATCH, False, "")]
        checking = profile_for(rules, rules.borrowed, shown + [real] * self.has_real)
        writing = profile_for(rules, rules.borrowed, [real._replace(read_only=False)])
        self.checker = ConfinedGit(rules.programs[0], checking, folder)
        self.writer = ConfinedGit(rules.programs[0], writing, folder)
        trusted = [f"{mirror.shown_at}/objects"] * self.has_real + [*rules.borrowed]
        # A git folder of our own making, with the real objects and those that have been checked.
        self.checked = {
            "GIT_DIR": f"{SCRATCH}/git",
            "GIT_ALTERNATE_OBJECT_DIRECTORIES": ":".join(map(_quoted, trusted)),
        }
        self.unchecked = {**self.checked, "GIT_OBJECT_DIRECTORY": f"{COPY}/objects"}

    def real(self, worktree: str = "") -> dict[str, str]:
        return {**self.checked, "GIT_DIR": f"{self._mirror.shown_at}/{worktree}".rstrip("/")}

    def real_with_arrivals(self) -> dict[str, str]:
        """The real refs, with the objects that have been checked beside the real ones."""
        own = {"GIT_OBJECT_DIRECTORY": f"{SCRATCH}/git/objects"}
        own["GIT_SHALLOW_FILE"] = f"{SCRATCH}/git/shallow"
        return {**self.real(), **own} if self.has_real else self.checked

    def put(self, path: str, content: bytes | None, mtime: int | None = None) -> None:
        """Write a file in the scratch folder, or remove what is there."""
        with Tree(self.scratch, widens=True) as tree:
            if content is None:
                copy_files.remove(tree, path, self.folder)
            else:
                copy_files.write_file(tree, path, content, mtime)

    def get(self, path: str) -> bytes:
        with Tree(self.scratch, widens=True) as tree:
            return copy_files.read_file(tree, path)[0]

    def close(self) -> None:
        try:
            self.checker.close()
        finally:
            self.writer.close()


def scratch_file(folder: str) -> int:
    """Return a file with no name. It is on disk, since what git writes there may be large."""
    fd = os.open(path := f"{folder}/{new_name()}", os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
    os.unlink(path)
    return fd


def as_lines(words: Iterable[str]) -> bytes:
    return os.fsencode("".join([f"{word}\n" for word in words]))


def _quoted(path: str) -> str:
    return '"' + path.replace("\\", "\\\\").replace('"', '\\"') + '"'
