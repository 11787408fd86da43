"""What the readers of all foreign formats share."""

import os
import stat

from pysbx._errors import BadValueError, ProfileError
from pysbx._text import suggestion
from pysbx.paths.typed import absolute, file_name_text
from pysbx.policy.nodes import Node
from pysbx.policy.options import BY_KEY, Setting

_MACOS_FOLDERS = (
    *("/Users", "/Library", "/System", "/Applications", "/Volumes", "/private"),
    *("/var/folders", "/opt/homebrew", "~/Library"),
)
_COMMENT_STARTS = ("$", "_", "//", "#", "comment")  # JSON has none, so people make keys of them


class Translation:
    """The options that a foreign file comes to, and notes on what it says in vain."""

    def __init__(self, workspace: str) -> None:
        self.workspace = workspace
        self.settings: list[Setting] = []
        self.notes: list[str] = []

    def add(self, key: str, value: object, node: Node) -> None:
        try:
            self.settings.append(Setting(key, BY_KEY[key].check(value), node.origin))
        except BadValueError as problem:
            raise problem.from_origin(node.origin) from None

    def note(self, node: Node, words: str) -> None:
        self.notes.append(f"{node.origin} {words}")

    def is_of_this_host(self, text: str, node: Node) -> bool:
        """Say whether a path can mean something here, and leave a note if it cannot."""
        try:
            file_name_text(text)
        except BadValueError as problem:
            raise problem.from_origin(node.origin) from None
        if not text:
            raise node.error("it is empty")
        system = _other_system(text)
        if system:
            self.note(node, f"is skipped: {text} is a path of {system}")
        return not system

    def allow_socket(self, text: str, node: Node) -> None:
        if not self.is_of_this_host(text, node):
            return
        path = absolute(text, self.workspace, node.origin)
        if _is_socket(path):
            self.add("allow_sockets", path, node)
        else:
            self.note(node, f"is skipped: there is no socket at {path}")


def cannot_enforce(node: Node, why: str, fix: str) -> ProfileError:
    return ProfileError(f"cannot enforce {node.origin}: {why}.", fix=fix)


def refuse_unknown_keys(table: Node, *known: str) -> None:
    """Refuse what a table of sandbox settings has besides `known`, since it may restrict."""
    for key, node in table.members().items():
        if key not in known and not is_comment(key):
            why = "pysbx does not know this key, and it may be a restriction"
            raise cannot_enforce(node, why, suggestion(key, known))


def refuse_an_upstream_proxy(node: Node, why: str) -> None:
    """Refuse a key that cannot hold if the built-in proxy chains to another."""
    for name, value in os.environ.items():
        if value and name.lower() in ("http_proxy", "https_proxy", "all_proxy"):
            raise cannot_enforce(node, f"{why} the one in ${name}", f"unset {name} for pysbx")


def is_comment(key: str) -> bool:
    return key.startswith(_COMMENT_STARTS)


def _other_system(text: str) -> str | None:
    if text[0].isalpha() and text[1:3] in (":\\", ":/"):
        return "Windows"
    for folder in _MACOS_FOLDERS:
        if f"{text}/".startswith(f"{folder}/") and not os.path.lexists(os.path.expanduser(folder)):
            return "macOS"
    return None


def _is_socket(path: str) -> bool:
    try:
        return stat.S_ISSOCK(os.stat(path).st_mode)
    except OSError:
        return False
