"""--mask, --except and the patterns of -r."""

import pytest
from support.driver import wait_for


def test_a_mask_reads_as_empty_and_cannot_be_changed(sbx):
    for name in ("a.key", "deep/b.key", "vault/inner", "vault/public/note", "plain"):
        sbx.write(name, "content\n")
    masks = ("--mask", "**/*.key", "--mask", "vault/", "-r", "vault/public", "--mask", "missing")
    script = "cat a.key deep/b.key missing; ls vault; cat vault/public/note plain"
    assert sbx.sh(script, *masks, check=True).stdout == "public\ncontent\ncontent\n"
    changes = ["open('a.key', 'w')", "open('vault/x', 'w')", "open('missing', 'w')"]
    changes += ["os.rename('deep/b.key', 'b')"]
    assert sbx.attempt(changes, *masks) == ["EROFS", "EROFS", "EROFS", "EBUSY"]
    assert (sbx.workspace / "a.key").read_text() == "content\n"
    assert not (sbx.workspace / "missing").exists()
    assert sbx.attempt(changes) == ["ok"] * 4


def test_a_deny_wins_over_a_mask_in_either_order(user_sbx):
    for name in "abcd":
        user_sbx.write(f"{name}.key", "content")
    options = ["-d", "a.key", "--mask", "a.key", "--mask", "b.key", "-d", "b.key"]
    options += ["-d", "c.*", "--mask", "*.key"]
    reads = [f"assert not open('{name}.key').read()" for name in "abcd"]
    assert user_sbx.attempt(reads, *options) == ["EACCES", "EACCES", "EACCES", "ok"]


def test_a_mask_comes_back_when_the_host_replaces_its_file(user_sbx):
    secret = user_sbx.write("a.key", "old")
    script = "touch started; until test -e go; do sleep 0.02; done; sleep 0.3; cat a.key"
    process = user_sbx.popen("--mask", "a.key", "--", "sh", "-c", script)
    wait_for((user_sbx.workspace / "started").exists)
    user_sbx.write("next", "new").replace(secret)
    user_sbx.write("go")
    assert (process.communicate()[0], process.returncode) == ("", 0)


@pytest.mark.parametrize("view", [(), ("--draft", "d")])
def test_exceptions_are_left_out_of_patterns_but_not_of_named_paths(user_sbx, view):
    names = ("a.key", "public.key", "tests/b.key", "[id].key", "named.key", "c.pem", "public.pem")
    for name in names:
        user_sbx.write(name, "x")
    options = [*view, "-d", "**/*.key", "--mask", "*.pem", "-d", "named.key"]
    for exception in ("public.*", "tests/", "[id].key", "named.key"):
        options += ["--except", exception]
    writes = [f"open({name!r}, 'w').write('new')" for name in names]
    expected = ["EROFS", "ok", "ok", "ok", "EROFS", "EROFS", "ok"]
    for _ in range(2):  # in a draft, the second run finds them in the layer too
        outcomes = user_sbx.attempt(writes, *options)
        assert [each.replace("EACCES", "EROFS") for each in outcomes] == expected
    if view:
        user_sbx.pysbx("draft", "apply", "d", check=True)
    assert (user_sbx.workspace / "tests/b.key").read_text() == "new"


def test_a_read_pattern_protects_its_matches_and_brackets_stay_a_path(sbx):
    names = ("a.lock", "deep/b.lock", "app/[id]/page", "app/i/page", "c.txt")
    for name in names:
        sbx.write(name, "x")
    options = ("-r", "**/*.lock", "-r", "app/[id]")
    writes = [f"open({name!r}, 'a')" for name in names]
    assert sbx.attempt(writes, *options) == ["EROFS", "EROFS", "EROFS", "ok", "ok"]
    assert sbx.sh("cat a.lock", *options).stdout == "x"


def test_a_read_pattern_grants_its_matches_but_no_symlinks_target_and_no_denied_path(user_sbx):
    shown, other = (user_sbx.write(user_sbx.outside / name, "x") for name in ("a.txt", "b.key"))
    denied = user_sbx.write("denied.txt", "x")
    (user_sbx.workspace / "link.txt").symlink_to(other)
    options = ("-p", "minimal", "-d", denied, "-r", "*.txt", "-r", f"{user_sbx.outside}/*.txt")
    reads = [f"open('{path}')" for path in (shown, other, denied)]
    assert user_sbx.attempt(reads, *options) == ["ok", "ENOENT", "EACCES"]
