"""A mirror's stamps on disk. They only spare it a comparison of contents."""

import marshal
import os

from pysbx.gitwrite import copy_files
from pysbx.gitwrite.listing import UNKNOWN, Stamp
from pysbx.gitwrite.parts import kind_of
from pysbx.gitwrite.real import RealFolder
from pysbx.store.fields import as_number, is_inside, read_fields, remove_file, write_fields
from pysbx.store.tree import Tree

_TABLES = 4  # of the real files and the copy's, and then of the folders of each


def load_stamps(folder: str) -> list[dict[str, Stamp]]:
    fields, tables, at = read_fields(f"{folder}/stamps"), [], 0
    for _ in range(_TABLES):
        count = as_number(fields[at]) if at < len(fields) else 0
        end = at + 1 + 2 * (count or 0)
        tables.append(dict(zip(fields[at + 1 : end : 2], fields[at + 2 : end : 2], strict=False)))
        at = end
    return tables


def save_stamps(folder: str, tables: list[dict[str, Stamp]]) -> None:
    fields: list[str] = []
    for table in tables:
        fields += (str(len(table)), *[field for item in table.items() for field in item])
    write_fields(f"{folder}/stamps", fields)


def forget_stamps(folder: str, common: str) -> None:
    """Have a mirror compare each file by its content, as it must after a kill or a fork."""
    if os.path.exists(f"{folder}/memory"):
        _convert_from_0_2(folder, RealFolder(common))
    base = f"{folder}/base"
    paths = [f"{top}/{name}"[len(base) + 1 :] for top, _, names in os.walk(base) for name in names]
    in_copy = dict.fromkeys(paths, UNKNOWN)
    in_real = {path: UNKNOWN for path in paths if kind_of(path) != "large"}
    save_stamps(folder, [in_real, in_copy, {}, {}])


def _convert_from_0_2(folder: str, real: RealFolder) -> None:
    """pysbx 0.2 kept what it had handed in as one marshalled table, which lacked the logs."""
    try:
        with open(f"{folder}/memory", "rb") as file:
            base, in_copy, *_ = marshal.loads(file.read())
    except (EOFError, ValueError):  # a crash has cut it short
        base, in_copy = {}, {}
    copy = RealFolder(f"{folder}/copy")
    for path in in_copy:
        if kind_of(path) == "log":
            known = set((real.read(path) or b"").splitlines(keepends=True))
            lines = (copy.read(path) or b"".join(known)).splitlines(keepends=True)
            base[path] = b"".join([line for line in lines if line in known])
    # It handed folders in as links, which would now look like a command's work.
    with Tree(f"{folder}/copy", widens=True) as tree:
        for path in filter(is_inside, in_copy):
            if (node := tree.node(path)) and node.is_link and node.inode == in_copy[path][1]:
                copy_files.remove(tree, path, folder)
    os.makedirs(f"{folder}/base", exist_ok=True)
    with Tree(f"{folder}/base") as tree:
        for path, content in base.items():
            if is_inside(path) and kind_of(path) != "private":
                copy_files.write_file(tree, path, content)
    for name in ("watch", "memory"):
        remove_file(f"{folder}/{name}")
