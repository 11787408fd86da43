"""What the command can see and change."""

import os
import tempfile

import pytest

from pysbx.plan.host import ABI_VARIABLE, current_host

needs_landlock = pytest.mark.skipif(current_host().landlock_abi < 3, reason="needs Landlock ABI 3")


def test_a_write_outside_the_workspace(sbx):
    writes = ["open('in', 'w')", f"open('{sbx.outside}/new', 'w')"]
    assert sbx.attempt(writes) == ["ok", "EROFS"]
    assert not (sbx.outside / "new").exists()
    assert sbx.attempt(writes, "-p", "read-only") == ["EROFS", "EROFS"]
    assert sbx.attempt(writes, "-w", sbx.outside) == ["ok", "ok"]


def test_existing_metadata_is_read_only(sbx):
    names = (".git", ".agents", ".codex", ".aws")
    for name in names:
        sbx.write(f"{name}/config", "kept")
    writes = [f"open('{name}/config', 'w')" for name in names]
    assert sbx.attempt([*writes, "os.rename('.git', 'moved')"]) == ["EROFS"] * 4 + ["EBUSY"]
    assert {(sbx.workspace / name / "config").read_text() for name in names} == {"kept"}
    assert sbx.attempt(writes, "--no-protect-metadata") == ["ok"] * 4


def test_a_denied_file(sbx):
    sbx.write("secret")
    calls = ["open('secret')", "open('secret', 'a')", "os.chmod('secret', 0o600)"]
    assert sbx.attempt(calls, "-d", "secret") == ["EACCES", "EACCES", "EROFS"]
    assert sbx.attempt(calls) == ["ok"] * 3


def test_a_path_outside_the_minimal_view(sbx):
    read = f"open('{sbx.write(sbx.outside / 'file')}')"
    calls = [read, "open('/etc/passwd')", "open('/stray', 'w')", "open('new', 'w')"]
    assert sbx.attempt(calls, "-p", "minimal") == ["ENOENT", "ok", "EROFS", "ok"]
    assert sbx.attempt(read, "-p", "minimal", "-r", sbx.outside) == "ok"


def test_a_private_tmp_is_empty_and_leaves_nothing(sbx):
    with tempfile.NamedTemporaryFile(dir="/tmp") as file:
        assert (
            sbx.sh(f"ls -A /tmp; touch {file.name}.new", "--private-tmp", check=True).stdout == ""
        )
        assert not os.path.exists(f"{file.name}.new")
        assert sbx.sh(f"test -e {file.name}").returncode == 0


@pytest.mark.parametrize("profile", ["workspace", "minimal"])
@pytest.mark.parametrize("tmpdir", [None, "", "/no/such/folder", "relative", "outside"])
def test_a_temporary_file_can_be_made_whatever_tmpdir_is(user_sbx, profile, tmpdir):
    env = {"TMPDIR": user_sbx.outside if tmpdir == "outside" else tmpdir}
    made = user_sbx.sh('f=$(mktemp) && rm "$f" && echo "$f"', "-p", profile, env=env, check=True)
    in_tmpdir = (profile, tmpdir) == ("workspace", "outside")
    assert made.stdout.startswith(f"{user_sbx.outside}/" if in_tmpdir else "/tmp/")


def test_it_starts_without_seeing_its_own_files(sbx):
    look = f"os.listdir('{sbx.install.package}')"
    assert sbx.attempt(look, "-d", sbx.install.folder) == "EACCES"
    assert sbx.attempt(look, "-p", "minimal") == "ENOENT"
    assert sbx.attempt(look) == "ok"


def test_the_kernels_settings_are_read_only(sbx):
    """By asking, never by writing."""
    code = """
        import os
        paths = [entry.path for entry in os.scandir("/proc") if not entry.is_symlink()]
        paths = [path for path in paths if not path[6:].isdigit()]
        paths += ["/proc/sys/kernel/core_pattern", "/proc/sys/vm/swappiness", "/sys/kernel"]
        print(any(os.access(path, os.W_OK) for path in paths))
        paths += ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"]
        owned = [path for path in paths if os.stat(path).st_uid == os.getuid()]
        print(any(not os.statvfs(path).f_flag & os.ST_RDONLY for path in owned))
    """
    assert sbx.python(code).stdout.split() == ["False", "False"]
    assert sbx.python(code, "-p", "full-access").stdout.split() == [str(sbx.is_root)] * 2


def test_a_process_can_still_write_to_its_own_proc_and_to_devices(sbx):
    writes = [f"open('{path}', 'w').write('x')" for path in ("/proc/self/comm", "/dev/null")]
    assert sbx.attempt([*writes, "open('/dev/shm/x', 'w')", "os.openpty()"]) == ["ok"] * 4


def test_namespaces(sbx):
    kinds = ("user", "pid", "ipc", "mnt", "net")
    command = ("readlink", *(f"/proc/self/ns/{kind}" for kind in kinds))
    host = set(sbx.host(*command).stdout.split())

    def shared(*options):
        inside = sbx.run(*options, "--", *command, check=True).stdout.split()
        return [link.partition(":")[0] for link in inside if link in host]

    assert shared() == []
    assert shared("--network", "on") == ["net"]
    assert shared("-p", "full-access") == list(kinds)


def test_only_the_sandboxs_processes_and_devices_show(sbx):
    done = sbx.sh("echo $$ /proc/[0-9]*; find /dev -type b -o -name kmsg -o -name mem")
    pid, *shown = done.stdout.split()
    assert set(shown) == {"/proc/1", f"/proc/{pid}"}


def test_two_sandboxes_do_not_give_out_the_same_pids(sbx):
    """Or `mkfifo /tmp/x.$$` would work in only one of them."""
    done = sbx.api("for _ in range(4): pysbx.run('echo $$', 'workspace', shell=True)")
    assert len(set(done.stdout.split())) > 1


def test_the_size_of_private_folders_can_be_bounded(sbx):
    fill = "for at in /tmp /dev/shm /dev; do head -c 2M /dev/zero > $at/f; echo $?; done"
    assert sbx.sh(fill, "--private-tmp").stdout.split() == ["0"] * 3
    assert sbx.sh(fill, "--private-tmp", "--tmp-size", "1M").stdout.split() == ["1", "1", "2"]


@needs_landlock
def test_a_file_given_as_stdin_cannot_be_reopened_for_writing(sbx):
    path = sbx.write(sbx.outside / "input", "kept")
    calls = ["open('/proc/self/fd/0', 'a')", "os.truncate('/proc/self/fd/0', 4)"]
    with path.open() as file:
        assert sbx.attempt([*calls, "open('/dev/stdin')"], stdin=file) == ["EACCES", "EACCES", "ok"]
        assert sbx.attempt(calls, stdin=file, env={ABI_VARIABLE: 0}) == ["ok", "ok"]
    assert "no Landlock" in sbx.report("true", env={ABI_VARIABLE: 0})["layers"]["view"]["lacks"][0]


@needs_landlock
def test_a_host_fifo_cannot_be_written(sbx):
    os.mkfifo(fifo := sbx.outside / "fifo")
    write = f"os.open('{fifo}', os.O_RDWR)"
    assert sbx.attempt(write) == "EACCES"
    assert sbx.attempt(write, "-w", sbx.outside) == "ok"


def test_a_file_given_as_stdout_can_be_reopened(sbx):
    with sbx.write(sbx.outside / "log").open("w") as file:
        sbx.sh("echo hi > /dev/stdout", stdout=file, check=True)
    assert (sbx.outside / "log").read_text() == "hi\n"


def test_a_folder_is_refused_as_a_stream(sbx):
    folder = os.open(sbx.outside, os.O_RDONLY)
    done = sbx.api(
        "pysbx.run('true', 'workspace', stdin=" + str(folder) + ")", pass_fds=[folder], check=False
    )
    os.close(folder)
    assert "SandboxError: stdin is a folder" in done.stderr


def test_root_cannot_change_the_hosts_proc_net(sbx):
    ask = "import os; print(bool(os.statvfs('/proc/self/net/dev').f_flag & os.ST_RDONLY))"
    assert sbx.python(ask, "--network", "on").stdout.strip() == str(sbx.is_root)
    assert sbx.python(ask).stdout.strip() == "False"  # in a namespace of its own
    view = sbx.report("--network", "on", "--allow-ptrace", "true")["layers"]["view"]
    assert ("/proc/net" in str(view["lacks"])) == sbx.is_root
