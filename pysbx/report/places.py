"""Say which places no hint may offer to open. People paste hints without reading them."""

import os
import re

from pysbx.paths.resolve import is_within, parent_of
from pysbx.policy.home import home_folder
from pysbx.policy.secrets import is_secret_store

_SYSTEM_FOLDERS = (
    r"/(s?bin|boot|etc|gnu|lib\w*|nix|opt|proc|run|snap|sys|usr)(/|$)"
    r"|/var(/(lib|run|spool|www)(/|$)|$)|/(dev|root|home(/[^/]+)?)$"
)
# Settings, caches, programs, libraries and bare repositories, by the name of any part of a path.
_NAMES_OF_CODE = r"/\.|(?i:cache)|(/s?bin|/(site|dist)-packages|/node_modules|\.git)(/|$)"
_TOOL_FOLDERS_AT_HOME = ("go", "snap", "R", "perl5", "sdk", "Applications")
_VARIABLES_OF_CODE = r"(?i)CACHE|(PATH|_HOME|_PREFIX|_ROOT|GOROOT|_ENV|_STORE\w*)$"
_MARKS_OF_AN_INSTALLATION = ("pyvenv.cfg", "conda-meta")
_NAMES_OF_SECRETS = (
    r"(?i)/(\.env(\.(?!example|sample|template)[^/]*)?|id_(rsa|dsa|ecdsa|ed25519)\w*"
    r"|[^/]*\.(pem|key|p12|pfx|jks|kdbx)|g?shadow-?|krb5cc\w*)$|/\.?(secrets?|credentials?)\b"
)
_MAX_CHILDREN = 2000


def is_too_wide(folder: str) -> bool:
    """Say whether a folder is /, a home folder, or one that holds a home folder."""
    return is_within(home_folder(), folder) or bool(re.fullmatch(r"/root|/home(/[^/]+)?", folder))


def is_only_data(path: str, workspace: str) -> bool:
    """Say whether a path outside the workspace shows no sign that the host runs or obeys it."""
    if is_too_wide(path) or is_within(workspace, path) or may_be_secret(path):
        return False
    if re.match(_SYSTEM_FOLDERS, path) or re.search(_NAMES_OF_CODE, path):
        return False
    for folder in _folders_of_tools(workspace):
        if is_within(path, folder) or is_within(folder, path):
            return False
    return not (_is_in_an_installation(path) or _holds_repositories(path))


def may_be_secret(path: str) -> bool:
    """Say whether a path is named like a secret, or is or holds a store of credentials."""
    return is_too_wide(path) or bool(re.search(_NAMES_OF_SECRETS, path)) or is_secret_store(path)


def _folders_of_tools(workspace: str) -> set[str]:
    named = [os.path.join(home_folder(), name) for name in _TOOL_FOLDERS_AT_HOME]
    for name, value in os.environ.items():
        if re.search(_VARIABLES_OF_CODE, name):
            named += [each for each in value.split(":") if each.startswith("/")]
    folders = set(map(os.path.realpath, named))
    # A program's libraries lie beside its `bin`.
    folders |= {parent_of(each) for each in folders if each.endswith("/bin")}
    return {each for each in folders if not (is_too_wide(each) or is_within(workspace, each))}


def _is_in_an_installation(path: str) -> bool:
    while path != "/":
        if any(os.path.lexists(f"{path}/{mark}") for mark in _MARKS_OF_AN_INSTALLATION):
            return True
        path = parent_of(path)
    return False


def _holds_repositories(folder: str) -> bool:
    """Say whether a folder's children are checkouts. A grant protects only the .git at its top."""
    try:
        with os.scandir(folder) as children:
            some = zip(range(_MAX_CHILDREN), children, strict=False)
            return any(os.path.lexists(f"{child.path}/.git") for _, child in some)
    except OSError:
        return False
