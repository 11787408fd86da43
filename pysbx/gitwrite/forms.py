"""What a well-formed object, path and ref name look like: what `git fsck` has no word against."""

import os
import re
from itertools import pairwise
from typing import NamedTuple

from pysbx.git.config import parse_config
from pysbx.gitwrite.objects import RefusedError

TREE, LINK, GITLINK = 0o040000, 0o120000, 0o160000
MODES = (0o100644, 0o100755, TREE, LINK, GITLINK)

PERSON = rb"[^<>\n\0]* <[^<>\n\0]*> (?:0|[1-9][0-9]{0,17}) [+-][0-9]{4}"
# Other systems take these for `.git`, and so does git everywhere.
_IGNORED_LETTERS = rb"\xe2\x80[\x8c-\x8f\xaa-\xae]|\xe2\x81[\xaa-\xaf]|\xef\xbb\xbf"
_NO_LETTER = rb"(?:[\x80-\xff].*)?"  # for git, bytes that are no UTF-8 end a name
_SPELLINGS = rb"(?is)(?:.*\\)?(?:%%s)(?:[. ]*(?:[:\\].*)?|%s)" % _NO_LETTER
_DOT_GIT = _SPELLINGS % rb"\.git|git~1"
_SHORT_NAME = rb"(?=[\w~]{8})(?:g(?:i\w{0,4})?)?~[1-9][0-9]{0,6}"  # NTFS makes these by a hash
_GITMODULES = _SPELLINGS % (rb"\.gitmodules|gitmod~[1-4]|" + _SHORT_NAME)
_ATTRIBUTES = _SPELLINGS % (rb"\.gitattributes|gitatt~[1-4]|" + _SHORT_NAME)
_READ_BY_GIT = _SPELLINGS % rb"\.gitattributes|\.gitignore|\.mailmap"
_BAD_IN_A_REF = r"[\0- \x7f~^:?*\[\\]|\.\.|@\{|//|/\.|\.lock(?:/|\Z)|[/.]\Z"
_MAX_REF_NAME = 1024
_MAX_REF_PARTS = 32  # a deeper ref would keep pysbx from listing the real folder
_MAX_REF_PART = 250  # bytes, which leaves room for ".lock"
_MAX_PARENTS = 256
_MAX_GITMODULES = 2**20  # bytes
_MAX_ATTRIBUTES = 100 * 2**20  # bytes, as in git
_BAD_URL = (
    r"(?is)-.*|.*(?:\n|%0a).*|(?:\.[/\\])*\.\.[/\\](?:\.\.?[/\\])*[:/].*"
    r"|(?:http|ftp)s?::.*|(?:http|ftp)s?://(?:[^/?#@]*@)?(?:[/?#].*)?"
)


class Commit(NamedTuple):
    tree: bytes
    parents: tuple[bytes, ...]


def hex_pattern(hash_size: int) -> bytes:
    return rb"[0-9a-f]{%d}" % (2 * hash_size)


def from_hex(text: bytes) -> bytes:
    return bytes.fromhex(text.decode())


def commit_of(content: bytes, hash_size: int, is_new: bool = False) -> Commit:
    name = hex_pattern(hash_size)
    people = rb"author %s\ncommitter %s\n" % (PERSON, PERSON) if is_new else b""
    form = rb"tree (%s)\n((?:parent %s\n){0,%d})%s" % (name, name, _MAX_PARENTS, people)
    found = re.match(form, content)
    if not found or (is_new and not _is_whole_text(content)):
        raise RefusedError("a commit is malformed")
    return Commit(from_hex(found[1]), tuple(map(from_hex, found[2].split()[1::2])))


def target_of_tag(content: bytes, hash_size: int) -> tuple[bytes, str]:
    pattern = rb"object (%s)\ntype (commit|tree|blob|tag)\ntag (.+)\ntagger %s\n"
    found = re.match(pattern % (hex_pattern(hash_size), PERSON), content)
    if not (found and _is_whole_text(content) and is_ref_name(f"refs/{os.fsdecode(found[3])}")):
        raise RefusedError("a tag is malformed")
    return from_hex(found[1]), found[2].decode()


def _is_whole_text(content: bytes) -> bool:
    return b"\0" not in content and (b"\n\n" in content or content.endswith(b"\n"))


def entries_of(content: bytes, hash_size: int) -> list[tuple[bytes, bytes, bytes]]:
    """Return the mode, the name and the object of each entry of a tree."""
    pattern = rb"(?s)([0-7]{5,6}) ([^\0]{1,4096})\0(.{%d})|.+" % hash_size
    entries = re.findall(pattern, content)
    if entries and not entries[-1][0]:
        raise RefusedError("a tree is malformed")
    return entries


def check_order(entries: list[tuple[bytes, bytes, bytes]]) -> None:
    keys = [name + b"/" if mode == b"40000" else name for mode, name, _ in entries]
    is_sorted = all(one < other for one, other in pairwise(keys))
    if not is_sorted or len({name for _, name, _ in entries}) < len(entries):
        raise RefusedError("a tree is out of order")


def check_name(name: bytes, mode: int) -> None:
    """Refuse one part of a path that git must never check out."""
    is_fit = name not in (b"", b".", b"..") and b"/" not in name and mode in MODES
    if is_fit and _may_be_special(name):
        plain = re.sub(_IGNORED_LETTERS, b"", name)
        is_fit = not (
            re.fullmatch(_DOT_GIT, plain)
            or (mode in (TREE, LINK, GITLINK) and re.fullmatch(_GITMODULES, plain))
            or (mode in (TREE, LINK, GITLINK) and re.fullmatch(_READ_BY_GIT, plain))
        )
    if not is_fit:
        raise RefusedError("it holds a name or a mode that git does not allow")


def is_checked_by_git(name: bytes) -> bool:
    """Say whether `git fsck` looks into a file of this name."""
    return _is_spelled(_GITMODULES, name) or _is_spelled(_ATTRIBUTES, name)


def _is_spelled(form: bytes, name: bytes) -> bool:
    return _may_be_special(name) and bool(re.fullmatch(form, re.sub(_IGNORED_LETTERS, b"", name)))


def _may_be_special(name: bytes) -> bool:
    return name[0] == ord(".") or b"~" in name or b"\\" in name or not name.isascii()


def check_content(name: bytes, content: bytes) -> None:
    if _is_spelled(_GITMODULES, name) and not _is_fit_for_submodules(content):
        raise RefusedError("it holds a .gitmodules that git does not allow")
    if _is_spelled(_ATTRIBUTES, name) and (
        len(content) > _MAX_ATTRIBUTES or re.search(rb"(?m)^.{2048}", content)
    ):
        raise RefusedError("it holds a .gitattributes that is too long for git")


def _is_fit_for_submodules(content: bytes) -> bool:
    return len(content) <= _MAX_GITMODULES and not any(
        (key == "submodule.update" and value.startswith("!"))
        or (key == "submodule.path" and value.startswith("-"))
        or (key == "submodule.url" and re.fullmatch(_BAD_URL, value))
        or (key.startswith("submodule.") and not name)
        or ".." in re.split(r"[/\\]", name)
        for key, name, value in parse_config(content)
    )


def is_ref_name(name: str) -> bool:
    """Say whether a name below `refs/` passes git-check-ref-format(1)."""
    parts = os.fsencode(name).split(b"/") if len(name) <= _MAX_REF_NAME else []
    is_short = 0 < len(parts) <= _MAX_REF_PARTS and max(map(len, parts)) <= _MAX_REF_PART
    return name.startswith("refs/") and is_short and not re.search(_BAD_IN_A_REF, name)
