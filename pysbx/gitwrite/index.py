"""Merge the command's changes to the index into the real one. See gitformat-index(5).

The result is written afresh from checked entries. None of the command's extensions is kept, since
they can make git see other entries, or commit another tree, than the ones that were checked.
"""

import re
from bisect import bisect_left
from operator import itemgetter
from typing import NamedTuple

from pysbx.gitwrite import forms
from pysbx.gitwrite.forms import GITLINK, TREE
from pysbx.gitwrite.object_import import ObjectImport
from pysbx.gitwrite.objects import RefusedError, checksum

_MODE_AT, _HASH_AT = 24, 40
_EXTENDED = 0x40  # in the first byte of the flags
_STAGE = 0x30  # there too
_KNOWN_EXTENDED = 0x6000  # skip-worktree and intent-to-add
_MAX_PATH = 4096
_MAX_UNFOLDED = 2**29  # bytes in memory; in version 4, an entry of 64 can stand for 4,096
_BYTES_PER_ENTRY = 200  # that Python adds
_PADDING = [bytes(8 - length) for length in range(8)]

Stages = tuple[bytes, ...]  # one path's entries, each as versions 2 and 3 store it


class Index(NamedTuple):
    entries: dict[bytes, Stages]
    trees: bytes = b""  # the cache of trees


def parse_index(content: bytes | None, hash_size: int) -> Index:
    if content is None:
        return Index({})
    version, end = int.from_bytes(content[4:8]), len(content) - hash_size
    malformed = RefusedError("it is malformed")
    if not content.startswith(b"DIRC") or version not in (2, 3, 4):
        raise malformed
    entries: dict[bytes, Stages] = {}
    start, flags_at, name = 12, _HASH_AT + hash_size, b""
    room = _MAX_UNFOLDED
    for _ in range(int.from_bytes(content[8:12])):
        if (at := start + flags_at) + 4 > end:
            raise malformed
        at += 4 if content[at] & _EXTENDED else 2
        name_at, kept = at, b""
        if version == 4:  # the name is the previous one, less its last bytes, and then some more
            dropped, at = content[at], at + 1
            if dropped & 0x80:
                dropped, at = ((dropped & 0x7F) + 1 << 7) + content[at], at + 1
            kept = name[: max(len(name) - dropped, 0)]
        if (stop := content.find(0, at, at + _MAX_PATH - len(kept))) < 0:
            raise malformed
        name = kept + content[at:stop]
        entry = content[start:name_at] + name + _PADDING[name_at - start + len(name) & 7]
        if (room := room - 2 * len(name) - _BYTES_PER_ENTRY) < 0:
            raise RefusedError("it has too many entries")
        entries[name] = (*entries[name][:3], entry) if name in entries else (entry,)
        start = stop + 1 if version == 4 else start + len(entry)
    trees = b""
    while start + 8 <= end:
        signature, at = content[start : start + 4], start + 8
        start = at + int.from_bytes(content[at - 4 : at])
        if signature == b"TREE":
            trees = content[at:start]
        elif not (signature[:1].isupper() or signature == b"sdir"):
            raise RefusedError("it is split, or has another extension that pysbx cannot read")
    return Index(entries, trees)


def mode_and_object(entry: bytes, hash_size: int) -> tuple[int, bytes]:
    return int.from_bytes(entry[_MODE_AT : _MODE_AT + 4]), entry[_HASH_AT : _HASH_AT + hash_size]


def _meaning(stages: Stages) -> list[bytes]:
    """Return a path's entries without the times and sizes, which are only a cache."""
    return [entry[_MODE_AT : _MODE_AT + 4] + entry[_HASH_AT:] for entry in stages]


def checked_changes(
    base: Index, new: Index, importer: ObjectImport
) -> tuple[dict[bytes, Stages], list[str]]:
    """Return the entries that have changed and may come back, and why the others may not."""
    changes, refusals = {}, []
    touched = {path for path, _ in base.entries.items() ^ new.entries.items()}
    for path in sorted(touched):
        before, after = base.entries.get(path, ()), new.entries.get(path, ())
        try:
            if _meaning(before) != _meaning(after):
                _check(path, before, after, importer)
            changes[path] = after
        except RefusedError as refusal:
            refusals.append(refusal.why)
    return changes, refusals


def _check(path: bytes, before: Stages, after: Stages, importer: ObjectImport) -> None:
    size = importer.hash_size
    was_gitlink, is_gitlink = (
        any(mode_and_object(entry, size)[0] == GITLINK for entry in stages)
        for stages in (before, after)
    )
    if was_gitlink and not is_gitlink:  # the next launch would no longer protect its .git
        raise RefusedError("it removes a submodule")
    flags = [int.from_bytes(entry[_HASH_AT + size :][:2]) for entry in after]
    stages = [each >> 12 & 3 for each in flags]
    has_its_length = all(each & 0xFFF == len(path) for each in flags)
    if not has_its_length or stages != sorted(set(stages)) or (0 in stages and stages != [0]):
        raise RefusedError("an entry is malformed")
    for entry in after:
        mode, name = mode_and_object(entry, size)
        is_extended = entry[_HASH_AT + size] & _EXTENDED
        if is_extended and int.from_bytes(entry[_HASH_AT + size + 2 :][:2]) & ~_KNOWN_EXTENDED:
            raise RefusedError("an entry is malformed")
        *folders, last = path.split(b"/")
        for part in folders:
            forms.check_name(part, TREE)
        if mode == TREE and folders and not last:  # a folder that a sparse index has collapsed
            old = [mode_and_object(each, size)[1] for each in before]
            importer.take_tree(name, path, old, importer.hazards.check)
        else:
            forms.check_name(last, mode if mode != TREE else 0)
            importer.take_entry(path, mode, name, importer.hazards.check)


def merge_index(
    base: Index, real: Index, changes: dict[bytes, Stages], hash_size: int
) -> tuple[bytes, list[bytes]]:
    """Return the new real index, and the paths that both sides changed, where it keeps its own."""
    entries, conflicts, changed = dict(real.entries), [], set()
    for path, after in changes.items():
        old, now, new = map(_meaning, (base.entries.get(path, ()), entries.get(path, ()), after))
        if now in (old, new):
            entries[path] = after
            changed.update([path] * (now != new))
        elif old != new:
            conflicts.append(path)
    paths = sorted(filter(entries.get, entries))
    for path in filter(entries.get, changed):
        _refuse_file_in_file(path, entries, paths, hash_size)

    pieces = [entry for path in paths for entry in entries[path]]
    flags = set(map(itemgetter(_HASH_AT + hash_size), pieces))
    version = 3 if any(each & _EXTENDED for each in flags) else 2
    header = b"DIRC" + version.to_bytes(4) + len(pieces).to_bytes(4)
    if trees := _without_stale_trees(real.trees, sorted(changed), hash_size):
        pieces.append(b"TREE" + len(trees).to_bytes(4) + trees)
    if b"/\0" in b"\0".join([*paths, b""]):
        pieces.append(b"sdir" + bytes(4))
    content = header + b"".join(pieces)
    return content + checksum(hash_size, content), conflicts


def _folders_of(path: bytes) -> list[bytes]:
    return [path[: slash.start()] for slash in re.finditer(b"/", path)]


def _refuse_file_in_file(
    path: bytes, entries: dict[bytes, Stages], paths: list[bytes], hash_size: int
) -> None:
    """Refuse a path that is the folder of another, or lies below one. Only a conflict may."""

    def is_merged(other: bytes) -> bool:
        return any(not entry[_HASH_AT + hash_size] & _STAGE for entry in entries.get(other, ()))

    below = paths[bisect_left(paths, path + b"/") : bisect_left(paths, path + b"0")]
    if is_merged(path) and any(map(is_merged, [*_folders_of(path), *below])):
        raise RefusedError("it has a file where it also has a folder")


def _without_stale_trees(trees: bytes, changed: list[bytes], hash_size: int) -> bytes:
    """Return the real index's cache of trees, with the folders that have changed marked so."""
    pieces, at = [], 0
    pending = [b""]  # the path of the parent of each node that is still to come
    node = re.compile(rb"([^\0]*)\0(-?[0-9]+) ([0-9]{1,7})\n")
    while pending and (found := node.match(trees, at)):
        path = (pending.pop() + b"/" + found[1]).lstrip(b"/")
        end = found.end() + (0 if found[2].startswith(b"-") else hash_size)
        first = bisect_left(changed, prefix := path + b"/" if path else b"")
        is_stale = first < len(changed) and changed[first].startswith(prefix)
        pieces.append(b"%s\0-1 %s\n" % (found[1], found[3]) if is_stale else trees[at:end])
        pending += [path] * int(found[3])
        at = end
    return b"" if pending else b"".join(pieces)
