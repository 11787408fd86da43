"""What the command line takes, as tables. The parser, `--help` and completion all read them."""

from typing import NamedTuple

from pysbx._errors import BadValueError
from pysbx.policy.options import BY_TASK, Option, one_of


class Command(NamedTuple):
    name: str
    summary: str  # a command without one is not listed
    options: dict[str, tuple[Option, ...]]  # by their heading in `--help`
    operands: tuple[str, ...] = ()  # the last may be "PATH..." or "COMMAND..."
    verbs: tuple["Command", ...] = ()  # which take its options too
    epilog: str = ""
    required: tuple[Option, ...] = ()
    refused: tuple[tuple[str, str], ...] = ()  # flags that we know of, and why they are not here
    most_used: tuple[str, ...] = ()  # the keys of the options that `--help` lists first


def option(flags: str, metavar: str | None, summary: str) -> Option:
    """Return an option whose key is its last flag. One without a summary is not listed."""
    key = flags.rpartition("--")[2].replace("-", "_")
    return Option(key, tuple(flags.split()), lambda value: value, metavar, summary)


def _seconds(text: object) -> float:
    try:
        if 0 < (seconds := float(str(text))) < float("inf"):
            return seconds
    except ValueError:
        pass
    raise BadValueError(f"{text!r} is not a number of seconds above 0")


HELP = option("-h --help", None, "show this help")
VERSION = option("--version", None, "show the version")
_JSON = option("--json", None, "print JSON")
_STAT = option("--stat", None, "count the changed lines of each file")
_SECCOMP_PROFILE = option(
    "--seccomp-profile", None, "only print a profile with which a container lets pysbx work"
)
_WORKSPACE = option("-C --workspace", "FOLDER", "the workspace, if it is not the current folder")

# fmt: off
_POLICY = {
    "start from a profile": (
        Option("profiles", ("-p", "--profile"), str, "NAME|FILE",
               "agent (default); claude, codex, gemini or opencode to run that program; container, "
               "workspace, read-only, minimal, full-access, a stored name, or a file", True),
        option("-C --workspace", "FOLDER", "where to start, and the base of relative rules"),
    ),
    **BY_TASK,
}
_OF_RUN = (
    Option("timeout", ("--timeout",), _seconds, "SECONDS", "end the command after this long"),
    option("--report", "FILE", "write the result as JSON"),
    Option("hints", ("--hints",), one_of("failure", "always", "never"), "failure|always|never",
           "when to say what was blocked (default: failure)"),
    option("--session", "NAME",
           "run in this warm sandbox, which starts on first use (default: $PYSBX_SESSION)"),
)
_MOST_USED = (
    "profiles", "workspace", "read", "write", "deny", "allow_domains", "secrets", "publish_ports",
    "draft", "checkpoint", "session", "timeout",
)

_EXAMPLES = """\
examples:
  pysbx run -- make test                      only this project and your tools; no network
  pysbx run -r ~/data -d build -- pytest      show one more folder, and deny another
  pysbx run --allow-domain example.org -- curl https://example.org
  pysbx run -p claude -- claude               a whole agent; `pysbx undo` takes its work back
  pysbx explain ~/.ssh/id_ed25519             what would a command be allowed?
  pysbx doctor                                does the sandbox work on this host?

exit status of run:
  the command's own; 128+N for signal N; 123 work was set aside; 124 timed out;
  125 pysbx failed; 126 not executable; 127 not found;
  8 the bundled bwrap failed its digest"""

_DRAFT_EXAMPLES = """\
examples:
  pysbx run --draft try -- make fix    the real files stay as they are
  pysbx draft diff try                 what did it change?
  pysbx draft apply try src            bring over the changes in src
  pysbx draft discard try"""

_DRAFT_VERBS = (
    Command("list", "show this workspace's drafts, with their age and size", {"options": (_JSON,)}),
    Command("diff", "show a draft's changes; when piped, as a patch for git apply",
            {"options": (_JSON, _STAT)}, ("NAME",)),
    Command("apply", "bring a draft's changes, or those at these paths, over to the real files",
            {"options": (option("--force", None, "let the draft win each conflict"),)},
            ("NAME", "PATH...")),
    Command("fork", "copy a draft", {}, ("NAME", "NEW")),
    Command("discard", "remove a draft with its changes", {}, ("NAME",)),
)
_SESSION_VERBS = (
    Command("list", "show the sessions that are running", {"options": (_JSON,)}),
    Command("stop", "end a session and all in it", {}, ("NAME",)),
)
_COMPLETION_VERBS = (
    Command("bash", 'in ~/.bashrc: eval "$(pysbx completion bash)"', {}),
    Command("zsh", 'in ~/.zshrc, after compinit: eval "$(pysbx completion zsh)"', {}),
    Command("answer", "", {}, ("SHELL", "COMMAND...")),
)
_ACTIONS = (
    Command("run", "run a command under a policy",
            {"options": _OF_RUN, **_POLICY}, ("COMMAND...",), epilog=_EXAMPLES,
            most_used=_MOST_USED),
    Command("explain", "show what a policy allows, or allows at these paths, and run nothing",
            {"options": (_JSON,), **_POLICY}, ("PATH...",), epilog=_EXAMPLES),
    Command("doctor", "check this host, and try each wall",
            {"options": (_JSON, _SECCOMP_PROFILE)}, epilog=_EXAMPLES),
    Command("mcp", "serve a shell and file tools to an MCP client, on stdio", _POLICY),
    Command("session", "list or stop the sandboxes of `run --session`", {}, verbs=_SESSION_VERBS),
    Command("draft", "review, apply or discard the changes kept in a draft",
            {"options": (_WORKSPACE,)}, verbs=_DRAFT_VERBS, epilog=_DRAFT_EXAMPLES),
    Command("undo", "take back the last `draft apply`, or the last run with --checkpoint",
            {"options": (option("--list", None, "show what can be taken back"), _WORKSPACE)}),
    Command("clean", "remove this workspace's private files", {"options": (_WORKSPACE,)}),
    Command("completion", "print a script with which a shell completes pysbx's options",
            {}, verbs=_COMPLETION_VERBS),
)
PYSBX = Command("pysbx", "run a command in a sandbox on Linux",
                {"options": (VERSION,)}, verbs=_ACTIONS, epilog=_EXAMPLES)
# fmt: on
