"""The one vocabulary of the command line, `Sandbox(...)` and profile files."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from pysbx._errors import BadValueError, ProfileError
from pysbx._text import suggestion
from pysbx.paths.typed import file_name_text

_LARGEST = 2**62
_UNITS = {"": 1, "K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40}


class Option(NamedTuple):
    key: str
    flags: tuple[str, ...]
    check: Callable[[object], Any]  # raises BadValueError
    metavar: str | None  # None for a switch
    help: str
    repeats: bool = False

    @property
    def long_flag(self) -> str:
        return next(flag for flag in self.flags if flag.startswith("--"))


def _shown(value: object) -> str:
    try:
        return f"{value!r:.60}"
    except ValueError:  # Python refuses to print an integer of thousands of digits
        return "so long a number"


def _text(value: object) -> str:
    if not isinstance(value, str | bytes | os.PathLike):
        raise BadValueError(f"it takes text, not {_shown(value)}")
    text = os.fsdecode(value)
    if not text:
        raise BadValueError("it is empty")
    return file_name_text(text)


def _switch(value: object) -> bool:
    if not isinstance(value, bool):
        raise BadValueError(f"it takes true or false, not {_shown(value)}")
    return value


def _count(value: object, largest: int = _LARGEST) -> int:
    if isinstance(value, str) and value.strip().isdecimal() and len(value) < 30:
        value = int(value)
    if type(value) is not int or not 0 < value <= largest:
        bounds = "1 or more" if largest == _LARGEST else f"1 to {largest}"
        raise BadValueError(f"it takes a whole number, {bounds}, not {_shown(value)}")
    return value


def _port(value: object) -> int:
    return _count(value, 65535)


def _size(value: object) -> int:
    if not isinstance(value, str):
        return _count(value)
    import re

    size = re.fullmatch(r"\s*(\d{1,20}(?:\.\d+)?)\s*(?:([KMGT])I?)?B?\s*", value.upper())
    if not size:
        raise BadValueError(
            f"{value!r:.60} is not a size", "write bytes, or a size such as 512M or 2G"
        )
    return _count(int(float(size[1]) * _UNITS[size[2] or ""]))


def _cpus(value: object) -> float:
    try:
        if (
            isinstance(value, str | int | float)
            and value is not True
            and 0.01 <= float(value) < 1e6
        ):
            return float(value)
    except (ValueError, OverflowError):
        pass
    raise BadValueError(f"it takes a number of processors, 0.01 or more, not {_shown(value)}")


def one_of(*words: str) -> Callable[[object], str]:
    def check(value: object) -> str:
        word = value.strip() if isinstance(value, str) else _shown(value)
        if word not in words:
            raise BadValueError(f"{_shown(value)} is not a valid value", suggestion(word, words))
        return word

    return check


def _mount(value: object) -> tuple[str, str, bool]:
    parts = _text(value).split(":")
    mode = parts.pop() if len(parts) == 3 and parts[2] in ("ro", "rw") else "rw"
    if len(parts) != 2 or not all(parts):
        raise BadValueError(
            f"{_shown(value)} does not name two paths",
            "write SOURCE:TARGET or SOURCE:TARGET:ro, with no colon in either path",
        )
    return parts[0], parts[1], mode == "ro"


def _variable_name(value: object) -> str:
    name = _text(value).strip()
    if not name or "=" in name:
        raise BadValueError(f"{name!r:.60} is not the name of a variable")
    return name


def _assignment(value: object) -> tuple[str, str]:
    name, equals, content = _text(value).partition("=")
    if not equals:
        raise BadValueError(f"{name!r:.60} has no value", "write NAME=VALUE")
    return _variable_name(name), content


# fmt: off
_FILES = (
    Option("read", ("-r", "--read"), _text, "PATH|GLOB", "allow reading, and not writing", True),
    Option("write", ("-w", "--write"), _text, "PATH", "make a path writable", True),
    Option("deny", ("-d", "--deny"), _text, "PATH|GLOB", "forbid reading and writing", True),
    Option("mask", ("--mask",), _text, "PATH|GLOB", "show as empty, and forbid writing", True),
    Option("exceptions", ("--except",), _text, "GLOB",
           "leave paths out of what deny and mask patterns match", True),
    Option("hide_secrets", ("--hide-secrets", "--no-hide-secrets"), _switch, None,
           "hide credential files, .env files and secret variables, or do not"),
    Option("glob_depth", ("--glob-depth",), _count, "N", "scan at most N levels for each glob"),
    Option("protect_metadata", ("--no-protect-metadata",), _switch, None,
           "let the command write .git, .agents, .codex and .aws"),
    Option("git_write", ("--git-write", "--no-git-write"), _switch, None,
           "let git change the repository, without planting code in it, or do not"),
)
_VIEWS = (
    Option("draft", ("--draft",), _text, "NAME", "keep changes to the workspace in a draft"),
    Option("ephemeral", ("--ephemeral", "--no-ephemeral"), _switch, None,
           "throw changes to the workspace away at the end, or do not"),
    Option("checkpoint", ("--checkpoint", "--no-checkpoint"), _switch, None,
           "remember the workspace first, for `pysbx undo`, or do not"),
    Option("overlays", ("--overlay",), _text, "PATH", "keep changes to a folder privately", True),
    Option("private_tmp", ("--private-tmp", "--no-private-tmp"), _switch, None,
           "give the command an empty /tmp of its own, or do not"),
    Option("tmpfs", ("--tmpfs",), _text, "PATH", "give the command an empty folder here", True),
    Option("mounts", ("--mount",), _mount, "SOURCE:TARGET[:ro]",
           "show a path of the host at another path", True),
    Option("rootfs", ("--rootfs",), _text, "FOLDER", "run in an unpacked image, privately"),
    Option("fake_root", ("--fake-root", "--no-fake-root"), _switch, None,
           "be uid 0 inside, with no privilege, or do not"),
)
_NETWORK = (
    Option("network", ("--network",), one_of("off", "loopback", "proxy", "on"),
           "off|loopback|proxy|on", "what the command can reach"),
    Option("allow_domains", ("--allow-domain",), _text, "DOMAIN",
           "let a host through the built-in proxy", True),
    Option("deny_domains", ("--deny-domain",), _text, "DOMAIN",
           "refuse a host, even an allowed one", True),
    Option("allow_urls", ("--allow-url",), _text, "'[METHOD] URL'",
           "let only such requests through to a host", True),
    Option("secrets", ("--secret",), _text, "NAME@HOST",
           "hide a variable's value, and send it to this host alone", True),
    Option("allow_ports", ("--allow-port",), _port, "PORT",
           "show a port of the host's loopback inside", True),
    Option("publish_ports", ("--publish-port",), _port, "PORT",
           "show an inside port on the host's loopback", True),
    Option("allow_sockets", ("--allow-socket",), _text, "PATH",
           "grant a Unix socket of the host, or '*' for all", True),
    Option("allow_ssh_agent", ("--allow-ssh-agent", "--no-allow-ssh-agent"), _switch, None,
           "let ssh use the keys of your ssh-agent, or do not"),
)
_ENVIRONMENT = (
    Option("set_env", ("--set-env",), _assignment, "NAME=VALUE", "set a variable", True),
    Option("unset_env", ("--unset-env",), _variable_name, "NAME|PATTERN",
           "remove variables", True),
    Option("keep_env", ("--keep-env",), _variable_name, "NAME|PATTERN",
           "spare variables from --hide-secrets", True),
    Option("clear_env", ("--clear-env",), _switch, None, "inherit no variables"),
)
_LIMITS = (
    Option("max_memory", ("--max-memory",), _size, "SIZE", "memory of the whole sandbox"),
    Option("max_cpus", ("--max-cpus",), _cpus, "N", "processors for the whole sandbox"),
    Option("max_processes", ("--max-processes",), _count, "N", "processes and threads at once"),
    Option("tmp_size", ("--tmp-size",), _size, "SIZE", "size of each private temporary folder"),
    Option("max_process_memory", ("--max-process-memory",), _size, "SIZE",
           "private memory of each process, such as 512M"),
    Option("max_cpu_seconds", ("--max-cpu-seconds",), _count, "N", "CPU time of each process"),
    Option("max_file_size", ("--max-file-size",), _size, "SIZE", "size of each written file"),
)
_HOST = (
    Option("allow_ptrace", ("--allow-ptrace",), _switch, None, "let debuggers work"),
    Option("gpu", ("--gpu", "--no-gpu"), _switch, None, "grant this host's GPUs, or do not"),
    Option("backend", ("--backend",), one_of("bwrap", "landlock", "auto"), "bwrap|landlock|auto",
           "what enforces the file rules (default: bwrap)"),
    Option("bwrap", ("--bwrap",), one_of("auto", "system", "bundled"), "auto|system|bundled",
           "which bwrap to use (default: auto)"),
)
# fmt: on

# Each task is a heading of `--help`.
BY_TASK = {
    "choose what the command can read and write": _FILES,
    "keep its changes away from the real files": _VIEWS,
    "let it reach the network": _NETWORK,
    "change its environment": _ENVIRONMENT,
    "limit what it can use": _LIMITS,
    "fit a tool or a host": _HOST,
}
OPTIONS = tuple(option for options in BY_TASK.values() for option in options)
BY_KEY = {option.key: option for option in OPTIONS}


class Setting(NamedTuple):
    """One checked value. A list gives one setting for each of its items."""

    key: str
    value: Any
    origin: str


def check_settings(pairs: Iterable[tuple[str, object]], file: str | None = None) -> list[Setting]:
    """Check one tier's keys and values, keeping their order."""
    settings = []
    for key, value in pairs:
        option = BY_KEY.get(key)
        if option is None:
            raise _unknown_key(key, file)
        if value is None:
            continue
        origin = f"{key} in {file}" if file else option.long_flag
        try:
            settings += [Setting(key, option.check(item), origin) for item in _items(option, value)]
        except BadValueError as problem:
            raise problem.from_origin(origin) from None
    return settings


def _items(option: Option, value: object) -> Iterable[object]:
    if option.key == "set_env" and isinstance(value, Mapping):
        return [_spell_assignment(name, content) for name, content in value.items()]
    is_list = isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)
    return value if option.repeats and is_list else [value]  # type: ignore[return-value]


def _spell_assignment(name: object, content: object) -> str:
    is_number = type(content) is int and abs(content) < 10**100
    value = content if is_number or content == "" else _text(content)
    return f"{_variable_name(name)}={value}"


def _unknown_key(key: str, file: str | None) -> ProfileError:
    if file is None:
        return ProfileError(f"unknown option {key!r}.", fix=suggestion(key, [*BY_KEY, "workspace"]))
    fix = suggestion(key, [*BY_KEY, "extends", "program"])
    if key == "workspace":
        fix = "the caller chooses the workspace: pass -C or workspace="
    return ProfileError(f"{file}: unknown key {key!r:.100}.", fix=fix)
