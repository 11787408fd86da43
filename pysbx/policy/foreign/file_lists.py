"""The four lists of paths that sandbox-runtime and Claude Code share, settled into our rules.

They decide reading and writing apart: the deepest of `denyRead` and the two grants says whether a
path can be read, and `denyWrite` beats every grant. Our rules give one access to each path.
"""

import os
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from pysbx._errors import ProfileError
from pysbx.paths.resolve import is_within
from pysbx.paths.typed import absolute
from pysbx.policy.builtin import Base
from pysbx.policy.file_rules import deny_rules
from pysbx.policy.foreign.translation import Translation, cannot_enforce
from pysbx.policy.model import Access, Glob, Rule
from pysbx.policy.nodes import Node
from pysbx.policy.patterns import Pattern

# A "credential" is a denyRead that no allowRead of the same path lifts.
Kind = Literal["allowRead", "allowWrite", "denyRead", "denyWrite", "credential"]
LISTS: tuple[Kind, ...] = ("allowRead", "allowWrite", "denyRead", "denyWrite")

_DOUBLE_STAR_IN_A_NAME = re.compile(r"(?<=[^/*])\*\*+|\*\*+(?=[^/*])")


class _Listed(NamedTuple):
    kind: Kind
    path: str
    origin: str


class FileLists:
    def __init__(self, out: Translation) -> None:
        self._out = out
        self._listed: list[_Listed] = []
        self._globs: list[tuple[Glob, Node]] = []
        self._kinds: dict[str, set[Kind]] = {}  # by real path

    def add(self, kind: Kind, text: str, folder: str, node: Node) -> None:
        """Add one entry of a list. A relative one starts at `folder`."""
        if not self._out.is_of_this_host(text, node):
            return
        text = _without_ending(text)
        if kind.startswith("allow"):
            self._add_grant(kind, text, folder, node)
            return
        # There, ** crosses folders even when it touches other text.
        pattern = _DOUBLE_STAR_IN_A_NAME.sub("{*,*/**/*}", text)
        [literal], globs = deny_rules(pattern, folder, node.origin)
        # Beside a pattern, the literal spelling counts only where it exists, as in app/[id].
        if not globs or os.path.lexists(literal.path):
            self.add_path(kind, literal.path, node.origin)
        for glob in globs:
            self.add_glob(glob._replace(effect="read" if kind == "denyWrite" else "deny"), node)

    def _add_grant(self, kind: Kind, text: str, folder: str, node: Node) -> None:
        try:
            path = absolute(text, folder, node.origin)
        except ProfileError:  # a slip such as $HOME, which in a grant does no harm
            self._out.note(node, f"is skipped: {text} does not exist")
            return
        if not os.path.lexists(path) and any(mark in text for mark in "*?["):
            self._out.note(node, f"is skipped: {text} is a pattern, and a grant takes none")
        elif not is_within(path, "/dev/fd") and not path.startswith("/dev/std"):
            self.add_path(kind, path, node.origin)

    def add_path(self, kind: Kind, path: str, origin: str) -> None:
        self._listed.append(_Listed(kind, path, origin))

    def add_glob(self, glob: Glob, node: Node) -> None:
        self._globs.append((glob, node))

    def grants_writing_in(self, folder: str) -> bool:
        """Say whether an `allowWrite` names this folder or something below it."""
        grants = (each.path for each in self._listed if each.kind == "allowWrite")
        return any(is_within(os.path.realpath(path), folder) for path in grants)

    def settle(self, origin: str) -> Base:
        # By name and not by real path, or a symlink in place of a grant could lift any deny.
        lifted = {os.path.normpath(each.path) for each in self._listed if each.kind == "allowRead"}
        listed = [
            each
            for each in self._listed
            if each.kind != "denyRead" or os.path.normpath(each.path) not in lifted
        ]
        for kind, path, _ in listed:
            self._kinds.setdefault(os.path.realpath(path), set()).add(kind)
        read_only = [
            Pattern(os.path.realpath(glob.base), glob.pattern)
            for glob, _ in self._globs
            if glob.effect == "read"
        ]
        rules, protected = [Rule("/", "read", origin)], []
        for kind, path, named_by in listed:
            real = os.path.realpath(path)
            if kind == "denyWrite":
                protected.append(Rule(path, "read", named_by))
            elif kind in ("denyRead", "credential"):
                rules.append(Rule(path, "deny", named_by))
            elif kind == "allowWrite":
                is_held = self._is_under("denyWrite", real)
                is_held = is_held or any(pattern.covers(real) for pattern in read_only)
                rules.append(Rule(path, "read" if is_held else "write", named_by))
            elif self._nearest_rule(real) == "deny":
                rules.append(Rule(path, "read", named_by))
        self._refuse_patterns_that_would_show()
        return Base(
            tuple(rules),
            tuple(glob for glob, _ in self._globs),
            private_tmp=self._nearest_rule("/tmp") != "write",
            protected=tuple(protected),
        )

    def _is_under(self, kind: Kind, real: str) -> bool:
        return any(kind in self._kinds.get(folder, ()) for folder in _upwards(real))

    def _nearest_rule(self, real: str, *, reads_count: bool = False) -> Access:
        """Return what the deepest deny or write grant over a path says."""
        for folder in _upwards(real):
            kinds = self._kinds.get(folder, set())
            if kinds & {"denyRead", "credential"}:
                return "deny"
            if "allowWrite" in kinds:
                return "write"
            if reads_count and "allowRead" in kinds:
                break
        return "read"

    def _refuse_patterns_that_would_show(self) -> None:
        """Refuse a `denyWrite` pattern where nothing is in view, as its matches would be shown."""
        if self._nearest_rule("/") != "deny":
            return
        for glob, node in self._globs:
            access = self._nearest_rule(os.path.realpath(glob.base), reads_count=True)
            if glob.effect == "read" and access == "deny":
                why = f"denyRead hides {glob.base}, where its pattern starts"
                raise cannot_enforce(node, why, "allow that folder, or start the pattern deeper")


def _without_ending(text: str) -> str:
    """Return an entry without the slashes or the `/**` at its end, which mean the folder."""
    root = "/" if text.startswith("/") else ""
    rest = f"/{text.strip('/')}".removesuffix("/**").lstrip("/")
    return root + rest or "."


def _upwards(path: str) -> Iterator[str]:
    yield path
    while path != "/":
        yield (path := os.path.dirname(path))
