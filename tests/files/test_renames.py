"""No path can be carried out from under its rule, and other renames still work."""

import pytest
from files.probes import create, expect, mkdir, read, rename, write
from support.install import OLD_BWRAP


def test_each_masker_is_the_one_in_use(anywhere, masker):
    anywhere.write("a/key")
    plan = anywhere.explain(*anywhere.options, "-d", "a/key")["plan"]
    key, parent = str(anywhere.workspace / "a/key"), str(anywhere.workspace / "a")
    in_bwrap = masker == "bwrap"
    assert (key in plan["bwrap_arguments"], parent in plan["bwrap_arguments"]) == (in_bwrap,) * 2
    left = {(mount["kind"], mount["target"]) for mount in plan["mounts"]["stage_two"]}
    assert (("mask-file", key) in left) != in_bwrap
    assert (("pin", parent) in left) != in_bwrap


def test_no_parent_of_a_protected_path_can_be_renamed(anywhere):
    for path in ("a/b/key", "kept/docs/page", "glob/x.pem", "free/file", "empty/file"):
        anywhere.write(path, "content")
    options = ["-d", "a/b/key", "-r", "kept/docs", "-d", "**/*.pem", "-d", "empty/missing"]
    parents = ("a/b", "a", "kept", "glob", "empty")
    outcomes = {rename(parent, f"{parent}2"): "EBUSY" for parent in parents}
    expect(anywhere, options, {**outcomes, rename("free", "free2"): "ok"})
    expect(anywhere, options, {read("a/b/key"): "EACCES", read("a2/b/key"): "ENOENT"})


def test_files_still_move_into_and_out_of_a_pinned_folder(anywhere):
    for path in ("a/b/key", "a/b/file", "a/folder/file"):
        anywhere.write(path)
    moves = [rename("a/b/file", "file"), rename("file", "a/file"), rename("a/folder", "a/b/folder")]
    moves += ["os.link('a/file', 'link')", create("a/b/new"), mkdir("a/b/c/d")]
    expect(anywhere, ["-d", "a/b/key"], dict.fromkeys(moves, "ok"))
    assert (anywhere.workspace / "a/b/folder/file").exists()


def test_the_workspace_and_its_parents_keep_their_place(anywhere):
    root, workspace = anywhere.root, anywhere.workspace
    (root / "free").mkdir()
    expect(
        anywhere,
        ["-w", root, "--no-protect-metadata"],
        {
            rename(workspace, root / "moved"): "EBUSY",
            rename(root, f"{root}-moved"): "EBUSY" if root.parent.samefile("/tmp") else "EROFS",
            rename(root / "free", root / "moved"): "ok",
        },
    )


@pytest.mark.parametrize("around", ["-r", "-d"])
def test_pins_hold_in_a_reopened_folder(either, around):
    either.write("a/open/b/key")
    either.write("a/open/b/file")
    expect(
        either,
        [around, "a", "-w", "a/open", "-d", "a/open/b/key", "--no-protect-metadata"],
        {
            rename("a/open/b", "a/open/c"): "EBUSY",
            rename("a/open/b/file", "a/open/file"): "ok",
            read("a/open/b/key"): "EACCES",
        },
    )


def test_pins_hold_in_a_restricted_view(either):
    either.write("a/key")
    either.write("a/file")
    outcomes = {rename("a", "b"): "EBUSY", rename("a/file", "file"): "ok", read("a/key"): "EACCES"}
    expect(either, ["-p", "minimal", "-d", "a/key"], outcomes)


@pytest.mark.parametrize("profile", ["workspace", "full-access"])
def test_pins_and_masks_hold_with_an_old_bwrap(sbx, profile):
    sbx.write("a/key")
    sbx.write("a/file")
    copy = sbx.write(sbx.root / "old/bwrap", OLD_BWRAP.read_bytes())
    copy.chmod(0o755)
    expect(
        sbx,
        ["-p", profile, "--bwrap", "system", "-r", copy.parent, "-d", "a/key"],
        {
            rename("a", "b"): "EBUSY",
            rename("a/file", "file"): "ok",
            read("a/key"): "EACCES",
        },
        env={"PATH": f"{copy.parent}:{sbx.env['PATH']}"},
    )


def test_a_file_cannot_give_way_to_a_folder_that_holds_a_denied_path(sbx):
    sbx.write("notes")
    expect(sbx, ["-d", "notes/key"], {rename("notes", "old"): "EBUSY", read("notes"): "ok"})
    expect(sbx, [], {write("notes"): "ok", rename("notes", "old"): "ok"})
