"""Changes, conflicts, partial applies, and what apply leaves out."""


def test_the_changes_are_those_that_matter(as_user):
    as_user("""
        host("mkdir -p gone/in kept empty swap; touch gone/in/f kept/f swap/f same mode type sock")
        sh('''rm -r gone empty swap type sock; mkdir -p swap type new/in hollow; touch new/in/f same
              chmod +x mode; echo x >>kept/f; touch brief; rm brief
              /usr/bin/python3 -c "import os; os.mknod('sock', 0o140600); os.mknod('s', 0o140600)"
        ''')
        same(changes(), {
            "gone/in/f": "deleted", "empty": "deleted", "swap/f": "deleted", "sock": "deleted",
            "new/in/f": "added", "hollow": "added",
            "kept/f": "modified", "mode": "modified", "type": "modified",
        })
    """)


def test_each_kind_of_conflict_stops_the_whole_apply(as_user):
    as_user("""
        host("mkdir tree moved; for f in edit del mode gone tree/f moved/f; do echo 1 >$f; done")
        sh("for f in edit mode gone new moved/f other; do echo 2 >$f; done; rm -r del tree")
        host('''cp -p edit was; echo 3 >edit; touch -r was edit; echo 3 >del
                rm gone; echo 3 >new; echo 3 >tree/f; mv moved ../out; ln -s ../out/moved''')
        sh("echo 4 >>edit")
        before = snapshot(), snapshot("../out")
        names = ["edit", "del", "gone", "new", "tree/f", "moved"]
        with refused(*[f"\\n  {name}" for name in names], kind="changed"):
            Draft("d").apply()
        same((snapshot(), snapshot("../out")), before)
        Draft("d").apply("other")
        same(Path("other").read_text(), "2\\n")
    """)


def test_host_changes_that_do_not_collide_are_kept(as_user):
    as_user("""
        host("mkdir d; for f in later resaved touched both d/f; do echo 1 >$f; done")
        sh("echo 2 >resaved; touch touched; echo 2 >both; echo 2 >d/f")
        host("echo 3 >later; sed -i s/x/y/ resaved; echo 3 >touched; echo 2 >both; chmod 700 d")
        sh("echo 4 >>later")
        same(changes(), dict.fromkeys(["later", "resaved", "d/f"], "modified"))
        Draft("d").apply()
        same(host("cat later resaved touched d/f; stat -c %a d").split(), [*"34232", "700"])
        host("echo 5 >resaved")
        same(sh("cat resaved"), "5\\n")
    """)


def test_a_host_change_during_the_run_is_a_conflict_even_if_the_launcher_is_killed(as_user):
    as_user("""
        from draft_trials import waiting_run
        for name, is_killed in (("ends", False), ("killed", True)):
            host("echo 1 >edited; echo 1 >removed")
            with waiting_run("echo 2 >>edited; echo 2 >>removed", draft=name) as process:
                host("sleep 0.03; echo 3 >edited; rm removed")
                same(set(changes(name)), {"edited", "removed"})
                draft = Draft(name)
                for action in (draft.apply, draft.discard, lambda: draft.fork("f")):
                    with refused("in use"):
                        action()
                with refused(name, "in use"):
                    sh("true", draft=name)
                if is_killed:
                    process.kill()
            with refused("edited", "removed", kind="changed"):
                draft.apply()
            same(sorted(os.listdir(upper(name))), ["edited", "removed"])
        same(os.listdir(STORE / "runs"), [])
    """)


def test_a_rename_is_no_conflict_when_the_host_works_in_the_same_folder(as_user):
    as_user("""
        from draft_trials import waiting_run
        host("echo 1 >old")
        with waiting_run("mv old new"):
            host("sleep 0.03; touch other")
        Draft("d").apply()
        same(sorted(os.listdir()), ["new", "other"])
    """)


def test_paths_choose_what_is_applied(as_user):
    as_user("""
        host("mkdir old; touch old/a old/b")
        sh("rm -r old; mkdir -p old new/in; touch old/c old/d new/in/a new/b new-too")
        draft = Draft("d")
        for bad in ("typo", "../out", "/etc", "", "a\\0b", 7):
            with refused(kind="profile"):
                draft.apply("new", bad)
        draft.apply([])
        same(set(snapshot()), {"", "old", "old/a", "old/b"})
        draft.apply("./new/in/", Path("old/a").absolute(), ["old/c"])
        same(set(snapshot()), {"", "old", "old/b", "old/c", "new", "new/in", "new/in/a"})
        same(set(changes()), {"old/b", "old/d", "new/b", "new-too"})
        host("echo host >old/c; echo host >new/in/a")
        draft.apply()
        same(host("cat old/c new/in/a; ls old").split(), ["host", "host", "c", "d"])
    """)


def test_what_is_denied_protected_or_set_id_is_left_out_and_named(as_each_user):
    as_each_user("""
        script = "mkdir -p sub/.git; touch sub/.git/config sub/.env sub/ok tool; chmod 4755 tool"
        sh(script, deny=["**/.env"])
        sh("true")
        done = cli("draft", "apply", "d")
        same((done.returncode, done.stderr.splitlines()), (123, [
            "pysbx: left out sub/.env: it matches --deny **/.env.",
            "pysbx: left out sub/.git/config: .git is protected.",
            "pysbx: left out tool: only its set-id bit, which is never applied.",
        ]))
        same(set(snapshot()), {"", "sub", "sub/ok", "tool"})
        same(snapshot()["tool"][0], "0o100755")
        same(set(changes()), {"sub/.env", "sub/.git/config"})

        sh(script, draft="allowed", protect_metadata=False)
        same([each.path for each in Draft("allowed").apply()], ["tool"])
        assert {"sub/.env", "sub/.git/config"} < set(snapshot())
    """)


def test_a_planted_repository_gets_a_warning_and_a_plain_one_does_not(as_user):
    as_user("""
        sh("for d in plain bad; do git init -q --bare $d; done; git -C bad config core.pager x")
        [warning] = cli("draft", "apply", "d").stderr.splitlines()
        assert "/bad/config sets core.pager" in warning, warning
    """)


def test_a_link_on_the_way_to_a_protected_path_stays_and_lost_rules_allow_nothing(as_user):
    as_user("""
        host("git init -q; mkdir -p real/h; ln -s real tools; git config core.hooksPath tools/h")
        sh("true")
        sh("rm tools; mkdir -p tools/h; touch tools/h/pre-commit", protect_metadata=False)
        same([each.path for each in Draft("d").apply()], ["tools", "tools/h/pre-commit"])
        same((os.readlink("tools"), os.listdir("real/h")), ("real", []))

        sh("touch plain", protect_metadata=False)
        next(upper().with_name("rules").iterdir()).write_text("")
        assert "plain" in [each.path for each in Draft("d").apply()]
        assert not os.path.exists("plain")
    """)


def test_a_replaced_file_keeps_its_access_list(as_user):
    as_user("""
        import struct
        entries = (1, 6, -1), (2, 6, os.getuid()), (4, 0, -1), (16, 6, -1), (32, 0, -1)
        access = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *each) for each in entries)
        Path("f").touch()
        os.setxattr("f", "system.posix_acl_access", access)
        sh("echo 1 >>f")
        Draft("d").apply()
        same((Path("f").read_text(), os.getxattr("f", "system.posix_acl_access")), ("1\\n", access))
    """)


def test_a_tree_deeper_than_any_path_can_be_forked_applied_and_removed(as_user):
    as_user("""
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
        dig = "import os\\nfor _ in range(%d): os.mkdir(%r); os.chdir(%r)\\nopen('f', 'w')"
        run(["/usr/bin/python3", "-ISc", dig % (1030, "deep", "deep")])
        same(changes(), {"deep/" * 1030 + "f": "added"})
        Draft("d").fork("copy").apply()
        same(host("find . -name f -printf %d"), "1031")
        sh("rm -r deep", draft="copy")
        Draft("copy").apply()
        same(os.listdir(), [])

        run(["/usr/bin/python3", "-ISc", dig % (100, "x" * 200, "x" * 200)])
        with refused("more than 16,384"):
            changes()
        Draft("d").discard()
        same(os.listdir(STORE / "trash"), [])
    """)


def test_a_failed_write_loses_nothing_and_holes_stay_holes(as_user):
    as_user("""
        import resource
        host("echo old >big")
        sh("echo 1 >a; head -c 100000 /dev/zero >big; echo 1 >sparse; truncate -s 1G sparse")
        resource.setrlimit(resource.RLIMIT_FSIZE, (50000, -1))
        with refused("cannot apply the draft d", "(big)"):
            Draft("d").apply()
        same((sorted(os.listdir()), Path("big").read_text()), (["a", "big"], "old\\n"))
        resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
        Draft("d").apply()
        same((os.stat("big").st_size, os.stat("sparse").st_size), (100000, 2**30))
        assert os.stat("sparse").st_blocks < 1000
        os.unlink("sparse")
    """)


def test_no_real_folder_is_listed_unless_the_draft_hides_it(as_user):
    as_user("""
        host("mkdir -p a/b c; touch a/b/f c/f")
        listed = []
        sys.addaudithook(lambda event, arguments: event in ("os.listdir", "os.scandir")
                         and listed.append(os.path.realpath(arguments[0] if
                         isinstance(arguments[0], str) else f"/proc/self/fd/{arguments[0]}")))
        sh("echo 1 >a/b/f; rm -r c", protect_metadata=False)
        Draft("d").fork("e").apply()
        same({path for path in listed if path.startswith(os.getcwd())}, {os.path.abspath("c")})
    """)
