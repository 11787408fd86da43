"""Say which places no hint may offer to open. People paste hints without reading them."""

import os
import re

from pysbx.git.reading import entries_of, read_start
from pysbx.paths.resolve import is_within, parent_of
from pysbx.policy.home import home_folder
from pysbx.policy.secret_values import holds_a_secret, may_hold_a_secret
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
_NAMES_OF_SETTINGS = r"/\.|/[^./]*$|\.(json|toml|ya?ml|ini|cfg|conf|properties|xml|sh|txt)$"
_MAX_CHILDREN = 2000
_BYTES_OF_A_FILE = 2**16
_MOST_BYTES = 2**21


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


def holds_secrets(path: str) -> bool:
    """Say whether a look at a file, or into a folder, finds what may be a secret.

    A folder that is too large to look through counts as one that does.
    """
    pending, budget = [path], _MOST_BYTES
    for each in pending:
        if re.search(_NAMES_OF_SECRETS, each[len(parent_of(path)) :]) or each.endswith(".env"):
            return True
        if os.path.isdir(each):
            entries = entries_of(each, _MAX_CHILDREN)
            is_history = each.endswith("/.git")
            pending += [x.path for x in entries if not x.is_symlink() and not is_history]
            pending += [f"{each}/config"] * is_history
        elif b"\0" not in (content := read_start(each, _BYTES_OF_A_FILE)):
            budget -= len(content)
            if _looks_secret(each, os.fsdecode(content)):
                return True
        if len(pending) > _MAX_CHILDREN or budget < 0:
            return True
    return False


def _looks_secret(path: str, text: str) -> bool:
    """Code is full of names such as `token`, so only in settings do names count."""
    if re.search(_NAMES_OF_SETTINGS, path):
        return may_hold_a_secret(text) or bool(re.search(r"(?i)\bpass(word|wd)\b", text))
    return any(map(holds_a_secret, text.splitlines()))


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
