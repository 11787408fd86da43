"""Share a file of JSON that holds a login. Of a command's changes, only the listed keys get out.

Other keys can name a server to take settings from, or a program to run.
"""

import errno
import json
import os
from contextlib import suppress

from pysbx._records import Alert
from pysbx._text import printable
from pysbx.policy import documents
from pysbx.policy.program_model import Login
from pysbx.store.fields import digest
from pysbx.store.sharing.sides import Agreed, Sides, remove, replacing
from pysbx.store.tree import Tree

_LARGEST = 2**20
_KEY = "login"


def share_login(login: Login, sides: Sides, is_running: bool) -> list[Alert]:
    """While a program `is_running`, it may be half way through saving the file."""
    alerts: list[Alert] = []
    with Tree(sides.home, widens=True) as home:
        there, real_time = _read_real(sides.real)
        here, inside_time = _read(home, sides.inside)
        agreed = Agreed(sides.state)
        if not (step := dict(agreed.steps(_stamps(there), _stamps(here))).get(_KEY)):
            return []
        real, inside = _parsed(there), _parsed(here)
        has_news = agreed.get(_KEY, ("", ""))[0] != _stamps(there).get(_KEY, "")
        if real is None or (is_running and not inside and not has_news):
            return []
        if inside and step in ("out", "conflict"):
            # A file can hold several logins, and each side may have refreshed a different one.
            steps = dict(agreed.steps(_entries(real), _entries(inside)))
            sent = ("out", "conflict") if inside_time > real_time else ("out",)
            news = {x: inside[x] for x in inside if not real or steps.get(_key_of(x)) in sent}
            alerts = _merge(real, news, login, sides.real)
            if real != _parsed(there):
                if len(there := documents.unparse(real, "json")) > _LARGEST:
                    raise OSError(errno.EFBIG, os.strerror(errno.EFBIG))
                _write_real(sides.real, there)
        if step != "out" or inside is None:
            if here := there:
                _write(home, sides.inside, here)
            else:
                remove(home, sides.inside)
        ours, theirs = (_stamps(x) | _entries(_parsed(x) or {}) for x in (there, here))
        agreed.clear()
        agreed.update({key: (ours.get(key, ""), theirs.get(key, "")) for key in ours | theirs})
        agreed.save()
    return alerts


def withdraw_login(sides: Sides) -> None:
    """Remove the copy, so that none outlasts a logout. One with news in it stays."""
    with Tree(sides.home, widens=True) as home:
        agreed = Agreed(sides.state)
        if _stamps(_read(home, sides.inside)[0]).get(_KEY) == agreed.get(_KEY, ("", ""))[1]:
            remove(home, sides.inside)
            agreed.clear()
            agreed.save()


def _merge(
    real: documents.Document, inside: documents.Document, login: Login, path: str
) -> list[Alert]:
    known = dict(documents.leaves(real))
    changed = {k: value for k, value in documents.leaves(inside) if known.get(k, ...) != value}
    refused = []
    for keys, value in changed.items():
        if documents.is_among(keys, login.keys):
            documents.assign(real, keys, value)
        else:
            refused.append(printable(".".join(keys))[:100])
    message = f"the command's change to {printable(path)} stays inside, as it is no part of a login"
    return [Alert("dropped", path, f"{message}: {', '.join(refused[:5])}.")] if refused else []


def _parsed(content: bytes) -> documents.Document | None:
    try:
        document = documents.parse(content, "json")
        json.dumps(document, allow_nan=False)  # Python reads numbers that no other program would
        return document
    except ValueError:
        return None


def _stamps(content: bytes) -> dict[str, str]:
    return {_KEY: digest(content)} if content else {}


def _entries(document: documents.Document) -> dict[str, str]:
    return {_key_of(name): digest(ascii(value).encode()) for name, value in document.items()}


def _key_of(name: str) -> str:
    return json.dumps(name)  # which has no NUL, and is never _KEY


def _read_real(path: str) -> tuple[bytes, int]:
    with suppress(FileNotFoundError), Tree(os.path.dirname(path)) as tree:
        return _read(tree, os.path.basename(path))
    return b"", 0


def _read(tree: Tree, path: str) -> tuple[bytes, int]:
    if not ((node := tree.node(path)) and node.is_file):
        return b"", 0
    with tree.open(path) as file:
        return os.read(file.fd, _LARGEST), node.mtime


def _write_real(path: str, content: bytes) -> None:
    os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
    with Tree(os.path.dirname(path)) as tree:
        _write(tree, os.path.basename(path), content)


def _write(tree: Tree, path: str, content: bytes) -> None:
    with replacing(tree, path) as fd, open(fd, "wb", closefd=False) as file:
        file.write(content)
        file.flush()
        os.fsync(fd)  # the token that it replaces may already be void
