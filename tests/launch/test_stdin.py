"""The command reads its stdin, and cannot use it to write to the caller."""

import hashlib
import os
import tempfile

import pytest

BACKENDS = pytest.mark.parametrize("backend", ["bwrap", "landlock"])


@BACKENDS
def test_it_cannot_add_lines_to_a_script_that_a_shell_reads(sbx, backend):
    inject = f"sh -c 'echo touch {sbx.outside}/ran > /proc/self/fd/0'"
    for wrapper in (f"pysbx run -p read-only --backend {backend} --", ""):
        sbx.write("script", f"{wrapper} {inject}\n")
        sbx.host("sh", "-c", "cat script | bash", check=True)
        assert (sbx.outside / "ran").exists() == (not wrapper)


@pytest.mark.parametrize("warm", [False, True])
def test_it_cannot_forge_input_for_a_program_that_embeds_pysbx(sbx, warm):
    sbx.write(
        "server.py",
        f"import pysbx, sys\nbox = pysbx.Sandbox('workspace'){'.start()' * warm}\n"
        "box.run('cat; echo forged > /dev/stdin', shell=True)\nprint(sys.stdin.read(), end='')\n",
    )
    assert sbx.host("sh", "-c", "echo real | python server.py", check=True).stdout == "real\n"


@BACKENDS
def test_what_it_does_not_read_is_left_for_the_next_reader(user_sbx, backend):
    run = f"pysbx run -p read-only --backend {backend} --"
    script = f"{run} true; {run} missing; {run} sh -c 'read line; echo got $line'; cat"
    assert user_sbx.host("sh", "-c", script, input="one\ntwo\n").stdout == "got one\ntwo\n"


@pytest.mark.parametrize("first", ["pass", "fcntl.fcntl(0, fcntl.F_SETPIPE_SZ, 2**18)"])
def test_a_long_input_arrives_whole(user_sbx, first):
    content = os.urandom(5_000_001)
    digest = "hashlib.sha1(sys.stdin.buffer.read()).hexdigest()"
    code = f"import fcntl, hashlib, sys; {first}; print({digest})"
    done = user_sbx.python(code, input=content, text=False)
    assert done.stdout.decode().strip() == hashlib.sha1(content).hexdigest()


def test_a_writer_gets_sigpipe_when_the_command_ends(user_sbx):
    assert user_sbx.host("sh", "-c", "yes | pysbx run -- head -n 1").stdout == "y\n"


@pytest.mark.parametrize("options", [["-r", "input"], ["-d", "input"], []])
def test_a_protected_file_in_the_workspace_is_read_but_not_changed(sbx, options):
    path = sbx.write("input", "kept\n")
    with path.open() as file:
        done = sbx.sh("cat; echo changed >> /proc/self/fd/0", *options, stdin=file)
    assert done.stdout == "kept\n"
    assert path.read_text() == ("kept\n" if options else "kept\nchanged\n")


@BACKENDS
@pytest.mark.parametrize(
    "make", ["os.memfd_create('script')", "os.open('/tmp', os.O_TMPFILE | os.O_RDWR, 0o600)"]
)
def test_a_file_with_no_name_is_read_but_not_changed(sbx, backend, make):
    """Such as the here-document from which a shell reads its script."""
    done = sbx.api(f"""
        import os, subprocess
        box = pysbx.Sandbox("workspace", backend="{backend}", protect_metadata=False)
        for run in (box.run, subprocess.run):
            os.write(file := {make}, b"one two")
            stdin = os.open(f"/proc/self/fd/{{file}}", os.O_RDONLY)
            run("head -c 4; printf ' added' >> /proc/self/fd/0", shell=True, stdin=stdin)
            print("and then", os.read(stdin, 100).decode(), flush=True)
    """)
    assert done.stdout == "one and then two\none and then two added\n"


def test_a_file_behind_the_private_tmp_is_not_changed(sbx):
    options = ("-w", "/", "--no-protect-metadata")
    with tempfile.NamedTemporaryFile("r", dir="/tmp") as file:
        os.chown(file.name, sbx.uid, sbx.gid)
        for extra, content in (("--private-tmp", ""), ("--no-private-tmp", "added\n")):
            with open(file.name) as stdin:
                sbx.sh("echo added >> /proc/self/fd/0", *options, extra, stdin=stdin, check=True)
            assert file.read() == content


def test_a_protected_file_that_is_too_large_to_copy_is_refused(user_sbx):
    path = user_sbx.write("input")
    for size, status in ((64 * 2**20, 0), (64 * 2**20 + 1, 125)):
        os.truncate(path, size)
        with path.open() as file:
            done = user_sbx.run("-r", "input", "true", stdin=file)
        assert (done.returncode, "larger than 64 MiB" in done.stderr) == (status, status != 0)


@BACKENDS
@pytest.mark.parametrize("opened", ["tempfile.TemporaryFile()", "open('../out/file', 'w+b')"])
def test_stdin_that_is_open_for_writing_is_not_changed(sbx, backend, opened):
    done = sbx.api(f"""
        import subprocess, tempfile
        box = pysbx.Sandbox("workspace", backend="{backend}", protect_metadata=False)
        for run in (box.run, subprocess.run):
            with {opened} as file:
                file.write(b"one "), file.seek(0)
                run("cat; printf added >&0", shell=True, stdin=file)
                print(file.seek(0), file.read(), flush=True)
    """)
    assert done.stdout == "one 0 b'one '\none 0 b'one added'\n"


@pytest.mark.parametrize(("name", "content"), [(".git/config", "a"), ("plain", "ab")])
def test_stdin_that_is_open_for_writing_follows_the_policy(sbx, name, content):
    with sbx.write(name, "a").open("r+") as file:
        assert sbx.sh("cat; printf b >&0", stdin=file).stdout == "a"
    assert (sbx.workspace / name).read_text() == content


def test_a_passed_descriptor_is_the_callers_own_unless_a_warning_says_otherwise(sbx):
    sbx.write(".git/config", "kept")
    done = sbx.api("""
        import os, warnings
        nameless = os.open(f"/proc/self/fd/{os.memfd_create('shared')}", os.O_RDONLY)
        for fd in (nameless, os.open(".git/config", os.O_RDONLY)):
            with warnings.catch_warnings(record=True) as said:
                script = f"stat -Lc %i /proc/self/fd/{fd}; echo >> /proc/self/fd/{fd}"
                done = pysbx.run(script, "workspace", shell=True, pass_fds=[fd],
                                 capture_output=True)
            is_the_same = int(done.stdout) == os.fstat(fd).st_ino
            print(is_the_same, ["a copy" in str(each.message) for each in said])
    """)
    assert done.stdout == "True []\nFalse [True]\n"
    assert (sbx.workspace / ".git/config").read_text() == "kept"
