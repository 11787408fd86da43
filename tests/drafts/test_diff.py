"""The diff in each of its forms, and the rest of the command line."""

import io
import random
import subprocess

from pysbx.store import hunks


def test_hunks_turn_the_old_text_into_the_new_across_windows(tmp_path, monkeypatch):
    monkeypatch.setattr(hunks, "_WINDOW_LINES", 300)
    patch, expected = b"", {}
    for seed in range(40):
        chance = random.Random(seed)
        variety = chance.choice([2, 30, 10**9])
        old = [b"%60d\n" % chance.randrange(variety) for _ in range(chance.choice([1, 9, 1500]))]
        new = list(old)
        for _ in range(chance.randint(1, 12)):
            start = chance.randint(0, len(new))
            added = [b"new %d\n" % line for line in range(chance.choice([0, 1, 2, 700]))]
            new[start : start + chance.choice([0, 1, 3, 700])] = added
        before, after = (b"".join(lines)[: chance.choice([None, -1])] for lines in (old, new))
        (tmp_path / str(seed)).write_bytes(before)
        expected[str(seed)] = after
        patch += b"--- a/%d\n+++ b/%d\n" % (seed, seed) if before != after else b""
        for hunk in hunks.hunks(io.BytesIO(before), io.BytesIO(after)):
            patch += hunk.header.encode() + b"\n" + hunk.body.read()
    subprocess.run(["git", "apply", "--whitespace=nowarn"], input=patch, cwd=tmp_path, check=True)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == expected


def test_only_the_changed_lines_of_a_long_text_are_counted():
    old = [b"%d\n" % number for number in range(50_000)]
    new = [b"changed\n" if number % 2 else line for number, line in enumerate(old)]
    new[100:100] = [b"inserted\n"] * 3000
    assert hunks.count_lines(io.BytesIO(b"".join(old)), io.BytesIO(b"".join(new))) == (28000, 25000)


def test_a_large_binary_file_travels_as_a_delta_and_a_huge_one_is_refused(as_user):
    as_user("""
        import io
        Path("big").write_bytes(os.urandom(1_000_001))
        sh("printf change | dd of=big bs=1 seek=500000 conv=notrunc status=none")
        patch, expected = cli("draft", "diff", "d").stdout, sh("cksum big")
        assert len(patch) < 100_000
        Draft("d").diff(file := io.BytesIO())
        same(file.getvalue().decode(), patch)
        subprocess.run(["git", "apply"], input=patch, text=True, check=True)
        same(host("cksum big"), expected)
        sh("truncate -s 3G sparse")
        with refused("sparse is too large"):
            Draft("d").diff()
    """)


def test_no_form_of_the_diff_controls_the_terminal(as_user):
    as_user(r"""
        import json, pty, re
        host("printf 'one\\ntwo\\n' >text; printf '\\0' >binary; touch mode")
        sh(r'''printf '\033]0;x\007 [bold]\302\233\377\r\n' >"$(printf 'e\033[2J[red]\377')"
               printf 'one\n2\n' >text; printf '\0\0' >binary; chmod 600 mode
               ln -s "$(printf '\033c')" link''')

        def on_terminal(*words):
            ours, theirs = pty.openpty()
            program = Path(sys.executable).with_name("pysbx")
            environment = {**os.environ, "TERM": "xterm"}
            subprocess.run([program, *words], stdout=theirs, env=environment, check=True)
            os.write(theirs, b"END")
            output = b""
            while not output.endswith(b"END"):
                output += os.read(ours, 65536)
            return output.decode().replace("\r\n", "\n")

        drawn = on_terminal("draft", "diff", "d")
        assert "\x1b[32m+2" in drawn and "\x1b[31m-two" in drawn, drawn
        drawn = re.sub("\x1b\\[[0-9;]*m", "", drawn)
        for part in (r"e\x1b[2J[red]", r"\x1b]0;x\x07 [bold]", "mode 644 to 600", "binary, 1 byte"):
            assert part in drawn, (part, drawn)
        forms = [], ["--stat"], ["--json", "--stat"]
        patch, stat, listed = (cli("draft", "diff", "d", *form).stdout for form in forms)
        for output in (drawn, patch, stat, listed):
            assert re.sub("[\t\n]", "", output).isprintable(), output
        assert "text | 2 +-" in stat and "5 paths changed, 3 lines added, 1 removed" in stat, stat
        same(json.loads(listed)["changes"][-1], {
            "path": "text", "kind": "modified", "left_out": None, "conflict": None,
            "lines_added": 1,
            "lines_removed": 1, "old": {"type": "file", "mode": "644", "size": 8},
            "new": {"type": "file", "mode": "644", "size": 6},
        })
    """)


def test_list_fork_and_discard(as_user):
    as_user("""
        import json
        sh("echo 1 >f; ln f g")
        workspace = os.getcwd()
        same(cli("draft", "fork", "d", "e").returncode, 0)
        sh("echo 22 >>f", draft="e")
        same((sh("cat g"), sh("cat g", draft="e")), ("1\\n", "1\\n22\\n"))
        for words, message in (("fork d e", "already has"), ("discard dd", "did you mean d?")):
            done = cli("draft", *words.split())
            assert done.returncode == 125 and message in done.stderr, done
        assert "5 bytes" in cli("draft", "list").stdout

        os.chdir("..")
        os.rmdir(workspace)
        same(cli("draft", "-C", workspace, "discard", "d").returncode, 0)
        [left] = json.loads(cli("draft", "list", "--json", "-C", workspace).stdout)["drafts"]
        same((left["name"], left["size"], left["in_use"]), ("e", 5, False))
    """)
