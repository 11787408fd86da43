"""A draft and the host change the same files."""

LINES = """
        host("seq 50 >f")
        def edit(line, text): return f"sed -i '{line}s/.*/{text}/' f"
        def lines(*numbers): return [Path("f").read_text().split()[n - 1] for n in numbers]
"""


def test_edits_of_different_lines_merge_and_the_diff_has_only_the_drafts(as_each_user):
    as_each_user(
        LINES
        + """
        sh(edit(2, "draft") + "; chmod +x f")
        host(edit(49, "host"))
        patch = Draft("d").diff()
        assert "+draft" in patch and "host" not in patch, patch
        subprocess.run(["git", "apply", "--check"], input=patch, text=True, check=True)
        same(Draft("d").fork("copy").apply(), [])
        same((lines(2, 49), os.access("f", os.X_OK)), (["draft", "host"], True))
        same((changes("copy"), changes()), ({}, {}))
        """
    )


def test_a_conflict_changes_nothing_and_force_lets_the_draft_win_only_there(as_user):
    as_user(
        LINES
        + """
        sh(edit(2, "draft") + "; touch other")
        host(edit(2, "host") + ";" + edit(49, "kept"))
        before = snapshot()
        same([each.conflict for each in Draft("d").changes()], ["both changed it", ""])
        done = cli("draft", "diff", "d")
        assert "conflict in f" in done.stderr and "-2\\\\n+draft" in repr(done.stdout), done
        assert subprocess.run(["git", "apply"], input=done.stdout, text=True).returncode
        done = cli("draft", "apply", "d")
        assert done.returncode == 125 and "f: both changed it" in done.stderr, done
        same(snapshot(), before)
        same(cli("draft", "apply", "d", "--force").returncode, 0)
        same(lines(2, 49), ["draft", "kept"])
        same(pysbx.undo(), [])
        same(snapshot(), before)
        """
    )


def test_a_warm_draft_merges_with_what_the_host_does_between_its_commands(as_user):
    as_user(
        LINES
        + """
        host("sleep 0.03")
        with pysbx.Sandbox("workspace", draft="d").start() as live:
            live.run(edit(2, "draft"), shell=True, check=True)
            host(edit(49, "host"))
            assert "host" not in Draft("d").diff()
        Draft("d").apply()
        same(lines(2, 49), ["draft", "host"])
        """
    )


def test_a_file_that_was_only_touched_hides_no_later_change(as_user):
    as_user("""
        host("mkdir again; for f in small gone again/f; do echo 1 >$f; done; truncate -s 9M large")
        sh("touch small gone large; rm -r again; mkdir again; echo 1 >again/f")
        host("for f in small large again/f; do echo 2 >$f; done; rm gone")
        same(changes(), {})
        same(sh("cat small large again/f; ls").split(), [*"222", "again", "large", "small"])
        same(changes(), {})
    """)


def test_the_hosts_changes_to_folders_are_kept(as_user):
    as_user("""
        host("mkdir -p deleted/in passed filled; touch deleted/in/f passed/f")
        sh("rm -r deleted; touch passed/f filled/new; mkdir both; touch both/draft")
        host("touch deleted/in/host; rm -r passed filled; mkdir both; touch both/host")
        same(changes(), {"deleted/in/f": "deleted", "filled/new": "added", "both/draft": "added"})
        Draft("d").apply()
        files = ["both/draft", "both/host", "deleted/in/host", "filled/new"]
        same(host("find * -type f | sort; ls -d passed 2>/dev/null || :").split(), files)
    """)


def test_the_removing_half_of_a_move_is_never_applied_alone(as_user):
    as_user("""
        host("git init -q lib; echo code >lib/f; seq 9 >a; echo other >b")
        before = snapshot()
        sh("mv lib lib2")
        with refused("lib/.git/HEAD to lib2/.git/HEAD: .git is protected", kind="changed"):
            Draft("d").apply()
        sh("mv a .env; echo more >>.env", draft="edited")
        with refused("a to .env: that path is not named"):
            Draft("edited").apply("a")
        sh("mv b c; rm a", draft="named")
        with refused("b to c"):
            Draft("named").apply("b")
        same(snapshot(), before)
        Draft("named").apply("a")
        Draft("named").apply("b", "c")
        same(sorted(os.listdir()), ["c", "lib"])
    """)


def test_discard_says_what_it_throws_away(as_user):
    as_user("""
        sh("touch new")
        same([each.path for each in Draft("d").fork("copy").discard()], ["new"])
        assert "added new" in cli("draft", "discard", "d").stderr
    """)


def test_the_drafts_of_a_renamed_workspace_can_be_had_as_the_message_says(as_user):
    as_user("""
        sh("touch new")
        os.rename(old := os.getcwd(), f"{old} é")
        assert "mv -T" in cli("draft", "list").stderr
        host(cli("draft", "apply", "d").stderr.rpartition(": ")[2])
        same((Draft("d").apply(), os.listdir(old)), ([], ["new"]))
    """)


def test_a_draft_of_0_2_0_diffs_runs_and_applies(as_user):
    """That release kept no content, and had no inode in `about`."""
    as_user("""
        import shutil
        host("echo 1 >f; echo 1 >g")
        sh("echo 2 >f; echo 2 >g")
        shutil.rmtree((folder := upper().parent) / "bases")
        (folder / "about").write_bytes(b"".join(
            each + b"\\0" for each in (folder / "about").read_bytes().split(b"\\0")[:2]))
        host("echo 3 >g")
        patch = Draft("d").diff()
        assert "+2" in patch and "-3" not in patch
        same(sh("cat f"), "2\\n")
        with refused("g: both changed it"):
            Draft("d").apply()
        Draft("d").apply("f")
        same(host("cat f g").split(), ["2", "3"])
    """)
