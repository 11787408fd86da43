"""For random trees and nested rules, the kernel agrees with `explain` on every path."""

import random
from pathlib import Path
from typing import NamedTuple

import pytest
from files.probes import create, ls, read, rename, write

SEEDS = range(12)
ROOT_ACCESS = {"workspace": "r", "read-only": "r", "minimal": "d", "full-access": "w"}
READABLE = ("read", "write")


class Tree(NamedTuple):
    folders: list[Path]
    files: list[Path]
    links: list[Path]
    missing: list[Path]


def grow_tree(sbx, rng):
    folders = [sbx.workspace, sbx.outside]
    for number in range(14):
        # Names that start alike catch a comparison of paths as plain text.
        folder = rng.choice(folders[-5:]) / (rng.choice(["d", "d ", "d.", "d-"]) + str(number))
        folder.mkdir()
        folders.append(folder)
    files = [
        sbx.write(rng.choice(folders) / f"{number}.{rng.choice(['txt', 'key'])}")
        for number in range(40)
    ]
    links = [rng.choice(folders) / f"link{number}" for number in range(5)]
    for link in links:
        link.symlink_to(rng.choice(files))
    missing = [rng.choice(folders) / name for name in ("gone", "no/such", "no/such/path", ".git")]
    return Tree(folders, files, links, missing)


def choose_rules(rng, tree):
    paths = tree.folders * 4 + tree.files[:20] + tree.missing * 2
    return [(rng.choice("rwwd"), rng.choice(paths)) for _ in range(rng.randint(3, 14))]


def access_by_the_manual(path, rules):
    for candidate in (path, *path.parents):
        if letters := [letter for letter, named in rules if named == candidate]:
            return "d" if "d" in letters else letters[-1]
    return "d"


@pytest.mark.parametrize("seed", SEEDS)
def test_the_kernel_agrees_with_explain(sbx, seed):
    rng = random.Random(seed)
    tree = grow_tree(sbx, rng)
    rules = choose_rules(rng, tree)
    profile = list(ROOT_ACCESS)[seed % len(ROOT_ACCESS)]
    options = ["-p", profile, *(word for letter, path in rules for word in (f"-{letter}", path))]
    denies_keys = rng.random() < 0.5
    options += ["-d", f"{sbx.root}/**/*.key"] * denies_keys
    new_files = [folder / "new" for folder in tree.folders + tree.missing]
    answers = sbx.explain(*options, *tree.folders, *tree.files, *tree.links, *new_files)["paths"]
    access = {Path(answer["path"]): answer["access"] for answer in answers}

    base = [(ROOT_ACCESS[profile], Path("/"))]
    base += [("w", sbx.workspace)] * (profile in ("workspace", "minimal"))
    for file in tree.files:
        is_match = denies_keys and file.suffix == ".key"
        by_the_manual = "d" if is_match else access_by_the_manual(file, base + rules)
        assert access[file].replace("hidden", "deny")[0] == by_the_manual, file

    allowed = {}
    for file in tree.files + tree.links:
        allowed[read(file)] = access[file] in READABLE
        allowed[write(file)] = access[file] == "write"
    for folder in tree.folders:
        # A hidden folder on the way to a grant is there, and holds only that way.
        if access[folder] != "hidden":
            allowed[ls(folder)] = access[folder] in READABLE
    for file in new_files:
        make_way = f"os.makedirs({str(file.parent)!r}, exist_ok=True)"
        allowed[f"{make_way}; {create(file)}"] = access[file] == "write"
    renames = [rename(folder, f"{folder}-moved") for folder in reversed(tree.folders)]

    outcomes = sbx.attempt([*allowed, *renames], *options)
    succeeded = (outcome == "ok" for outcome in outcomes)
    assert dict(zip(allowed, succeeded, strict=False)) == allowed
    assert [file for file in tree.files if access[file] != "write" and not file.exists()] == []
