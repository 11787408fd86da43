"""Find and read profile files, and follow their `extends` chain."""

import os
import stat

from pysbx._errors import BadValueError, ProfileError
from pysbx._text import suggestion
from pysbx._typing import NamedTuple
from pysbx.paths.typed import absolute, file_name_text, from_current_folder
from pysbx.profile import builtin
from pysbx.profile.builtin import Base
from pysbx.profile.options import Setting, check_settings

MAX_PROFILE_BYTES = 2**20
MAX_KEY_PARTS = 16

# Each closing quote is optional, so that an unclosed string is passed over once and not retried.
_STRINGS_AND_COMMENTS = (
    r'''(?s)"""(?:\\.|[^"\\]|"(?!""))*"*|"(?:\\.|[^"\\\n])*"?'''
    r"""|'''(?:[^']|'(?!''))*'*|'[^'\n]*'?|#[^\n]*"""
)


class Chain(NamedTuple):
    base: Base
    tiers: list[list[Setting]]  # the furthest ancestor first
    files: list[str]


def profile_folder() -> str:
    config = os.environ.get("XDG_CONFIG_HOME", "")
    return os.path.join(config if config.startswith("/") else _default_config(), "pysbx")


def _default_config() -> str:
    return os.path.join("/", os.path.expanduser("~/.config"))


def read_chain(name: str, workspace: str) -> Chain:
    tiers: list[list[Setting]] = []
    files: list[str] = []
    while name not in builtin.NAMES:
        path = _locate(name, files[-1] if files else None)
        if os.path.realpath(path) in map(os.path.realpath, files):
            raise ProfileError(
                f"{files[-1]}: extends leads in a cycle: {' -> '.join([*files, path])}.",
                fix="end the chain at a built-in profile",
            )
        files.append(path)
        if path.lower().endswith(".json"):
            from pysbx.profile.codex import codex_base

            return Chain(codex_base(_read_text(path), workspace, path), tiers, files)
        name, settings = _parse_toml(path)
        tiers.insert(0, settings)
    return Chain(builtin.builtin_base(name, workspace), tiers, files)


def _locate(name: str, named_in: str | None) -> str:
    origin = f"extends in {named_in}" if named_in else "--profile"
    try:
        file_name_text(name)
    except BadValueError as problem:
        raise problem.from_origin(origin) from None
    if "/" in name or name.lower().endswith((".toml", ".json")):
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
    import glob

    stored = [file.removesuffix(".toml") for file in sorted(glob.glob("*.toml", root_dir=folder))]
    raise ProfileError(
        f"{origin}: {name!r:.100} is neither a built-in profile nor a file in {folder}.",
        fix=suggestion(name, [*builtin.NAMES, *stored]),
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


def _parse_toml(path: str) -> tuple[str, list[Setting]]:
    import tomllib

    text = _read_text(path)
    _refuse_long_keys(text, path)
    try:
        table = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise ProfileError(f"{path} is not valid TOML: {error}.") from None
    parent = table.pop("extends", "workspace")
    if not isinstance(parent, str):
        raise ProfileError(f"extends in {path}: it takes the name of one profile.")
    return parent.strip(), check_settings(table.items(), path)


def _refuse_long_keys(text: str, path: str) -> None:
    """Refuse a dotted key with many parts, since tomllib's time grows with their square."""
    import re

    keys = re.split(r"[=,\n]", re.sub(_STRINGS_AND_COMMENTS, "", text))
    if any(key.count(".") >= MAX_KEY_PARTS for key in keys):
        raise ProfileError(
            f"{path} has a dotted key of more than {MAX_KEY_PARTS} parts.",
            fix="put quotes around a name or a value that holds dots",
        )
