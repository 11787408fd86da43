"""Find and read profile files, and follow their `extends` chain."""

import os
import stat
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from pysbx._errors import BadValueError, ProfileError
from pysbx._text import suggestion
from pysbx.paths.typed import absolute, file_name_text, from_current_folder
from pysbx.policy import builtin
from pysbx.policy.builtin import Base
from pysbx.policy.options import BY_KEY, Setting, check_settings

if TYPE_CHECKING:
    from pysbx.policy.program_model import Program

DEFAULT_VARIABLE = "PYSBX_PROFILE"
MAX_PROFILE_BYTES = 2**20
MAX_KEY_PARTS = 16
PRESET_FOLDER = os.path.join(os.path.dirname(os.path.dirname(__file__)), "presets")

# Each closing quote is optional, so that an unclosed string is passed over once and not retried.
_STRINGS_AND_COMMENTS = (
    r'''(?s)"""(?:\\.|[^"\\]|"(?!""))*"*|"(?:\\.|[^"\\\n])*"?'''
    r"""|'''(?:[^']|'(?!''))*'*|'[^'\n]*'?|#[^\n]*"""
)


class Chain(NamedTuple):
    base: Base
    tiers: list[list[Setting]]  # the furthest ancestor first
    files: list[str]
    programs: "tuple[Program, ...]" = ()


def profile_folder() -> str:
    config = os.environ.get("XDG_CONFIG_HOME", "")
    return os.path.join(config if config.startswith("/") else _default_config(), "pysbx")


def stored_names() -> list[str]:
    """Return the names of the presets, and of the user's own profiles."""
    import glob

    folders = (PRESET_FOLDER, profile_folder())
    files = {file for folder in folders for file in glob.glob("*.toml", root_dir=folder)}
    return [file.removesuffix(".toml") for file in sorted(files)]


def is_preset(name: str) -> bool:
    return "\0" not in name and os.path.isfile(f"{PRESET_FOLDER}/{name}.toml")


def _default_config() -> str:
    return os.path.join("/", os.path.expanduser("~/.config"))


def read_chain(name: str, workspace: str) -> Chain:
    """Read the profile that `name` stands for, and all that it extends."""
    return _Ancestry(workspace).read(name, "--profile")


def read_default_chain(workspace: str) -> Chain:
    """Read the profile for a command line that names none."""
    name = os.environ.get(DEFAULT_VARIABLE, "").strip() or builtin.DEFAULT
    if _is_path(name) and not os.path.expanduser(name).startswith("/"):
        raise ProfileError(
            f"{DEFAULT_VARIABLE}: {name!r:.100} is a relative path, so each workspace could "
            "bring rules of its own.",
            fix="give an absolute path, or the name of a stored profile",
        )
    try:
        return _Ancestry(workspace).read(name, DEFAULT_VARIABLE)
    except ProfileError as error:
        cause = error.cause.removeprefix(f"{DEFAULT_VARIABLE}: ")
        raise error._reworded(f"{DEFAULT_VARIABLE}: {cause}") from None


class _OpenFile(NamedTuple):
    """A file whose parents are still being read."""

    path: str
    parents: Iterator[str]
    settings: list[Setting]


class _Ancestry:
    """Walks `extends` depth first, so that a file applies once, after all that it extends."""

    def __init__(self, workspace: str) -> None:
        self._workspace = workspace
        self._open: dict[str, _OpenFile] = {}  # by real path, the innermost last
        self._seen: set[str] = set()
        self._bases: dict[str, Base] = {}  # by the name of a built-in, or the path of a file
        self._tiers: list[list[Setting]] = []
        self._files: list[str] = []
        self._programs: dict[str, Program] = {}

    def read(self, name: str, origin: str) -> Chain:
        self._enter(name, origin, None)
        while self._open:
            file = next(reversed(self._open.values()))
            if (parent := next(file.parents, None)) is not None:
                self._enter(parent, f"extends in {file.path}", file.path)
            else:
                self._tiers.append(self._open.popitem()[1].settings)
        return Chain(self._one_base(), self._tiers, self._files, (*self._programs.values(),))

    def _enter(self, name: str, origin: str, named_in: str | None) -> None:
        if name in builtin.NAMES and not self._is_stored_instead(name):
            self._bases[name] = builtin.builtin_base(name, self._workspace)
            return
        if not _is_path(name) and is_preset(name) and not self._is_stored_instead(name):
            path = f"{PRESET_FOLDER}/{name}.toml"
        else:
            path = _locate(name, origin, named_in)
        real = os.path.realpath(path)
        if real in self._open:
            cycle = " -> ".join([*(file.path for file in self._open.values()), path])
            raise ProfileError(
                f"{named_in}: extends leads in a cycle: {cycle}.",
                fix="end the chain at a built-in profile",
            )
        if path not in self._files:
            self._files.append(path)
        if real not in self._seen:
            self._seen.add(real)
            self._read_file(path, real)

    def _is_stored_instead(self, name: str) -> bool:
        """Say whether the user's own profile takes the place of `agent` or of a preset.

        From within such a profile, the name still means the one that comes with pysbx.
        """
        if name not in ("agent", "container") and not is_preset(name):
            return False
        path = f"{profile_folder()}/{name}.toml"
        return os.path.lexists(path) and os.path.realpath(path) not in self._open

    def _read_file(self, path: str, real: str) -> None:
        text = _read_text(path)
        if path.lower().endswith(".json"):
            from pysbx.policy.foreign.formats import read_json

            self._add_foreign(path, *read_json(text, self._workspace, path))
            return
        table = _parse_toml(text, path)
        if table and table.keys().isdisjoint(("extends", "program", *BY_KEY)):
            from pysbx.policy.foreign.formats import read_toml

            if foreign := read_toml(table, self._workspace, path):
                self._add_foreign(path, *foreign)
                return
        if "program" in table:
            from pysbx.policy.program import read_program

            program = read_program(table.pop("program"), path, self._workspace)
            earlier = self._programs.get(program.name)
            self._programs[program.name] = program.then(earlier) if earlier else program
        parents = _parents(table.pop("extends", builtin.DEFAULT), path)
        self._open[real] = _OpenFile(path, iter(parents), check_settings(table.items(), path))

    def _add_foreign(self, path: str, base: Base, settings: list[Setting]) -> None:
        self._bases[path] = base
        self._tiers.append(settings)

    def _one_base(self) -> Base:
        if "agent" in self._bases:
            self._bases.pop("workspace", None)  # `agent` holds all of it
        if "container" in self._bases:
            self._bases.pop("agent", None)  # it is what a container allows of that
        if len(self._bases) > 1:
            first, second, *_ = self._bases
            raise ProfileError(
                f"extends in {self._files[0]}: it leads to two bases, {first} and {second}.",
                fix="choose one; a file that only adds rules can say extends = [], "
                f"since it otherwise extends {builtin.DEFAULT}",
            )
        default = builtin.builtin_base(builtin.DEFAULT, self._workspace)
        return next(iter(self._bases.values()), default)


def _is_path(name: str) -> bool:
    return "/" in name or name.lower().endswith((".toml", ".json"))


def _locate(name: str, origin: str, named_in: str | None) -> str:
    try:
        file_name_text(name)
    except BadValueError as problem:
        raise problem.from_origin(origin) from None
    if _is_path(name):
        if named_in is None:
            return from_current_folder(name, origin)
        path = absolute(name, os.path.dirname(os.path.realpath(named_in)), origin)
        if not os.path.lexists(path):
            raise ProfileError(
                f"{origin}: {path} does not exist.",
                fix="write it relative to the file that extends it",
            )
        return path
    folder = profile_folder()
    path = f"{folder}/{name}.toml"
    if os.path.lexists(path):
        return path
    raise ProfileError(
        f"{origin}: {name!r:.100} is neither a built-in profile nor a file in {folder}.",
        fix=suggestion(name, [*builtin.NAMES, *stored_names()]),
    )


def _read_text(path: str) -> str:
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise ProfileError(f"the profile {path} is not a regular file.")
        with open(path, "rb") as file:
            content = file.read(MAX_PROFILE_BYTES + 1)
    except OSError as error:
        raise ProfileError(f"cannot read the profile {path}: {error.strerror}.") from None
    if len(content) > MAX_PROFILE_BYTES:
        raise ProfileError(
            f"the profile {path} is larger than 1 MiB.",
            fix="use patterns or folders for long lists",
        )
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ProfileError(
            f"the profile {path} is not UTF-8 (see byte {error.start}).", fix="save it as UTF-8"
        ) from None


def _parse_toml(text: str, path: str) -> dict[str, Any]:
    import tomllib

    _refuse_long_keys(text, path)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise ProfileError(f"{path} is not valid TOML: {error}.") from None


def _parents(extends: object, path: str) -> list[str]:
    names: list[Any] = extends if isinstance(extends, list) else [extends]
    if not all(isinstance(name, str) for name in names):
        raise ProfileError(f"extends in {path}: it takes the name of a profile, or a list of them.")
    return [name.strip() for name in names]


def _refuse_long_keys(text: str, path: str) -> None:
    """Refuse a dotted key with many parts, since tomllib's time grows with their square."""
    import re

    keys = re.split(r"[=,\n]", re.sub(_STRINGS_AND_COMMENTS, "", text))
    if any(key.count(".") >= MAX_KEY_PARTS for key in keys):
        raise ProfileError(
            f"{path} has a dotted key of more than {MAX_KEY_PARTS} parts.",
            fix="put quotes around a name or a value that holds dots",
        )
