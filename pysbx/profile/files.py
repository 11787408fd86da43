"""Find and read profile files, and follow their `extends` chain."""

import os
import stat

from pysbx._errors import ProfileError
from pysbx._text import suggestion
from pysbx._typing import NamedTuple
from pysbx.paths.typed import absolute, file_name_text, from_current_folder
from pysbx.profile import builtin
from pysbx.profile.builtin import Base
from pysbx.profile.options import Setting, check_settings

MAX_PROFILE_BYTES = 2**20


class Chain(NamedTuple):
    base: Base
    layers: list[list[Setting]]  # the furthest ancestor first
    files: list[str]


def profile_folder() -> str:
    config = os.environ.get("XDG_CONFIG_HOME", "")
    return os.path.join(config if config.startswith("/") else _default_config(), "pysbx")


def _default_config() -> str:
    return os.path.join("/", os.path.expanduser("~/.config"))


def read_chain(name: str, workspace: str) -> Chain:
    layers: list[list[Setting]] = []
    files: list[str] = []
    while name not in builtin.NAMES:
        path = _locate(name, files[-1] if files else None)
        if os.path.realpath(path) in map(os.path.realpath, files):
            raise ProfileError(
                f"{files[-1]}: extends leads in a cycle: {' -> '.join([*files, path])}.\n"
                "end the chain at a built-in profile"
            )
        files.append(path)
        if path.lower().endswith(".json"):
            from pysbx.profile.codex import codex_base

            return Chain(codex_base(_read_text(path), workspace, path), layers, files)
        name, settings = _parse_toml(path)
        layers.insert(0, settings)
    return Chain(builtin.builtin_base(name, workspace), layers, files)


def _locate(name: str, named_in: str | None) -> str:
    origin = f"extends in {named_in}" if named_in else "--profile"
    try:
        file_name_text(name)
    except ValueError as problem:
        raise ProfileError(f"{origin}: {problem}") from None
    if "/" in name or name.lower().endswith((".toml", ".json")):
        if named_in is None:
            return from_current_folder(name, origin)
        path = absolute(name, os.path.dirname(os.path.realpath(named_in)), origin)
        if not os.path.lexists(path):
            raise ProfileError(
                f"{origin}: {path} does not exist.\nwrite it relative to the file that extends it"
            )
        return path
    folder = profile_folder()
    path = f"{folder}/{name}.toml"
    if os.path.lexists(path):
        return path
    import glob

    stored = [file.removesuffix(".toml") for file in sorted(glob.glob("*.toml", root_dir=folder))]
    raise ProfileError(
        f"{origin}: {name!r:.100} is neither a built-in profile nor a file in {folder}.\n"
        + suggestion(name, [*builtin.NAMES, *stored])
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
            f"the profile {path} is larger than 1 MiB.\nuse patterns or folders for long lists"
        )
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ProfileError(
            f"the profile {path} is not UTF-8 (see byte {error.start}).\nsave it as UTF-8"
        ) from None


def _parse_toml(path: str) -> tuple[str, list[Setting]]:
    import tomllib

    try:
        table = tomllib.loads(_read_text(path))
    except (ValueError, RecursionError) as error:
        raise ProfileError(f"{path} is not valid TOML: {error}.") from None
    parent = table.pop("extends", "workspace")
    if not isinstance(parent, str):
        raise ProfileError(f"extends in {path}: it takes the name of one profile.")
    return parent.strip(), check_settings(table.items(), path)
