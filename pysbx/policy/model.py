"""A profile with every tier applied and every value checked."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Literal, NamedTuple

from pysbx.policy.git_write import GitCopy, NoGitCopy

if TYPE_CHECKING:
    from pysbx.policy.program_model import Database, History, Login, Program, SettingsFile

# "hidden" is absent from the view; "private" is the sandbox's own, not the host's.
Access = Literal["read", "write", "deny", "hidden", "private"]
Effect = Literal["deny", "mask", "read", "except"]  # of a pattern
NetworkMode = Literal["off", "loopback", "proxy", "on"]
# Of a settings file. "flat" has one NAME=VALUE on each line, "text" is any other that may hold a
# secret, and "public" holds none.
Format = Literal["git", "ini", "flat", "properties", "toml", "xml", "text", "public"]

ALL_SOCKETS = "*"


class Rule(NamedTuple):
    path: str  # absolute, but with links and ".." still in it
    access: Access
    origin: str  # where the rule came from, in words for the user
    temporary: bool = False  # /tmp or $TMPDIR, which everybody shares
    if_present: bool = False  # a missing path gets no placeholder
    private: bool = False  # what is written there never reaches the host
    shown: bytes | None = None  # what a denied path reads as, unless reading it fails


class Glob(NamedTuple):
    base: str  # an absolute folder, taken literally
    pattern: str  # relative to the base
    origin: str
    effect: Effect = "deny"


class Network(NamedTuple):
    mode: NetworkMode = "off"
    allow_domains: tuple[str, ...] = ()
    deny_domains: tuple[str, ...] = ()
    allow_ports: tuple[int, ...] = ()
    publish_ports: tuple[int, ...] = ()
    allow_sockets: tuple[str, ...] = ()  # absolute paths, or ALL_SOCKETS
    # Codex's --managed-network: the only proxy ports that may be bridged. None means any.
    proxy_ports: tuple[int, ...] | None = None
    # Decides a host that no rule covers. It blocks, and is called on a thread of its own.
    on_connect: Callable[[str, int], object] | None = None
    allow_urls: tuple[str, ...] = ()
    secrets: tuple[str, ...] = ()  # NAME@PATTERN, and never a value

    @property
    def has_rules(self) -> bool:
        """Whether the built-in proxy decides what may be reached."""
        rules = (self.allow_domains, self.deny_domains, self.allow_urls, self.secrets)
        return any(rules) or self.on_connect is not None


class Environment(NamedTuple):
    set: tuple[tuple[str, str], ...] = ()
    unset: tuple[str, ...] = ()
    clear: bool = False
    keep: tuple[str, ...] = ()  # the patterns of the names that `hide_secrets` spares
    only: tuple[tuple[str, ...], ...] = ()  # a name passes if it matches a pattern of each list


class Limits(NamedTuple):
    max_process_memory: int | None = None
    max_cpu_seconds: int | None = None
    max_processes: int | None = None
    max_file_size: int | None = None
    max_memory: int | None = None
    max_cpus: float | None = None
    tmp_size: int | None = None

    @property
    def is_on_the_whole(self) -> bool:
        """Whether any of them counts all of a sandbox's processes together."""
        return bool(self.max_memory or self.max_cpus or self.max_processes)


class Bind(NamedTuple):
    source: str  # absolute, but with links still in it
    target: str
    read_only: bool
    origin: str


class Stack(NamedTuple):
    """The layers of one overlay, as folders in the store."""

    upper: str
    work: str
    lowers: tuple[str, ...]  # between the upper layer and the real folder, topmost first


class Shown(NamedTuple):
    path: str  # a real one
    origin: str
    is_folder: bool
    takes_programs: bool = False  # installers add to this folder, which should work privately


class Edits(NamedTuple):
    """How the copy of a program's settings differs from the real file."""

    file: "SettingsFile"
    workspace: str
    hides_secrets: bool
    secrets: tuple[str, ...]  # the variables whose values give way to their stand-ins


class Copy(NamedTuple):
    """A settings file, which the command finds without its secrets."""

    path: str
    source: str  # a real path
    format: Format
    renames: tuple[tuple[str, str], ...] = ()  # the files that it names, and their copies
    edits: Edits | None = None

    @property
    def is_always_made(self) -> bool:
        return bool(self.edits and self.edits.file.set)


class Shared(NamedTuple):
    """A part of a program's state, which is kept alike in the private home and the real one."""

    path: str
    real: str
    part: "Login | History | Database"


class Home(NamedTuple):
    """All that the agent profile shows besides the system and the workspace, by real paths."""

    private: tuple[str, ...]  # the folders that the workspace has its own of
    readable: tuple[Shown, ...]
    caches: tuple[str, ...]  # these may start with the host's content, but are written privately
    copies: tuple[Copy, ...]
    links: tuple[tuple[str, str], ...]  # the symlinks that lead to all these, with their texts
    project: str  # the top of the workspace's repository if that is shown, or else the workspace
    shared: tuple[Shared, ...] = ()
    added: tuple[str, ...] = ()  # the copies that need a place in a folder of the system


class PrivateView(NamedTuple):
    """Where the files that a command sees are not simply the host's."""

    draft: str | None = None
    ephemeral: bool = False
    overlays: tuple[str, ...] = ()  # real paths, as is the rootfs
    tmpfs: tuple[str, ...] = ()
    mounts: tuple[Bind, ...] = ()
    rootfs: str | None = None
    # The layers over each real folder. They are filled in for one launch, once it has leased them.
    stacks: tuple[tuple[str, Stack], ...] = ()
    # What the agent profile asks for. A host that cannot give these starts without, and says why.
    lasting_home: bool = False
    lasting_tmp: bool = False
    why_no_home_layer: str = ""
    why_no_lasting_home: str = ""
    why_no_lasting_tmp: str = ""
    # These are filled in for one launch.
    home: Home | None = None
    layered_caches: tuple[tuple[str, str], ...] = ()  # each, and the folder that its overlay is on
    kept_folders: tuple[tuple[str, str], ...] = ()  # each private folder, and its own in the store

    @property
    def private_folders(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys([*dict(self.layered_caches).values(), *self.overlays]))

    @property
    def private_homes(self) -> tuple[str, ...]:
        folders = self.home.private if self.home and self.lasting_home else ()
        return tuple([each for each in folders if each not in dict(self.layered_caches)])

    @property
    def has_draft(self) -> bool:
        return self.draft is not None or self.ephemeral

    @property
    def has_layers(self) -> bool:
        return self.has_draft or bool(self.private_folders or self.rootfs)

    @property
    def option(self) -> str | None:
        """The flag of the first of these that is in use, or None if the view is the host's."""
        flags = ("--draft", "--ephemeral", "--overlay", "--tmpfs", "--mount", "--rootfs")
        used = [flag for flag, value in zip(flags, self, strict=False) if value]
        used += ["--overlay"] * bool(self.layered_caches)
        used += ["[program]"] * bool(self.home and self.home.added)
        return used[0] if used else None


class Profile(NamedTuple):
    workspace: str  # a real path
    # The links that led to the workspace and the home folder when the caller named them.
    trusted_links: tuple[tuple[str, str], ...]
    full_disk: bool  # files are unrestricted, but for what the rules take away
    rules: tuple[Rule, ...]
    globs: tuple[Glob, ...]
    glob_depth: int | None
    protect_metadata: bool
    private_tmp: bool
    control_files: tuple[str, ...]  # pysbx reads or writes these, so the command must not
    network: Network
    allow_ptrace: bool
    environment: Environment
    limits: Limits
    backend: str
    bwrap: str
    fresh_proc: bool = True
    notes: tuple[str, ...] = ()
    fake_root: bool = False
    view: PrivateView = PrivateView()
    git_write: bool = False
    git: GitCopy | NoGitCopy | None = None  # filled in for one launch, with the stacks
    hide_secrets: bool = False
    checkpoint: bool = False
    # The keys that only a built-in profile asked for. A host that lacks one starts without it.
    optional: frozenset[str] = frozenset()
    is_agent: bool = False  # it is built on the agent profile
    is_container: bool = False  # and on the container profile, which needs no namespace
    protected: tuple[Rule, ...] = ()  # read-only where they would be writable; they show nothing
    serves_a_client: bool = False  # an MCP client, whose settings in the workspace name the policy
    programs: "tuple[Program, ...]" = ()

    @property
    def project(self) -> str:
        """The top of all that is shown of the workspace's repository."""
        return self.view.home.project if self.view.home else self.workspace

    store_folders: tuple[Bind, ...] = ()  # shown in /dev, to a program that pysbx itself runs
