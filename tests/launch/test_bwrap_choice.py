"""Which bwrap runs, and that the bundled one is verified."""

import shutil

import pytest

HELP = "--as-pid-1 --perms --argv0 --ro-bind-fd"


def system_bwrap(sbx, folder, version="0.12.0", options=HELP, runs=None):
    """A stand-in first on PATH. It logs each call, and leaves real work to the bundled bwrap."""
    sbx.hide_system_bwrap()
    log = sbx.root / "calls"
    script = f"""#!/bin/sh
        echo "$*" >> {log}
        case $1 in
            --version) echo bubblewrap {version};;
            --help) echo {options};;
            *) exec {runs or sbx.install.bwrap} "$@";;
        esac
    """
    sbx.write(folder / "bwrap", script).chmod(0o755)
    sbx.env["PATH"] = f"{folder}:{sbx.env['PATH']}"
    return lambda: [line.split() for line in log.read_text().splitlines()] if log.exists() else []


def first_words(calls):
    return [call[0] for call in calls()]


def test_a_system_bwrap_comes_first_and_is_probed_once(sbx):
    calls = system_bwrap(sbx, sbx.outside)
    sbx.api("for _ in range(2): pysbx.run('true', 'workspace', check=True)")
    assert first_words(calls) == ["--version", "--help", "--new-session", "--new-session"]


def test_bundled_can_be_asked_for(user_sbx):
    calls = system_bwrap(user_sbx, user_sbx.outside)
    user_sbx.run("--bwrap", "bundled", "true", check=True)
    assert not calls()


@pytest.mark.parametrize("place", ["current folder", "writable", "relative", "planted link"])
def test_one_that_a_command_could_have_planted_never_runs(sbx, place):
    in_workspace = place in ("current folder", "relative")
    calls = system_bwrap(sbx, sbx.workspace / "bin" if in_workspace else sbx.outside)
    options = ["-p", "read-only"] if in_workspace else ["-w", sbx.outside]
    if place == "relative":
        sbx.env["PATH"] = sbx.env["PATH"].removeprefix(f"{sbx.workspace}/")
    if place == "planted link":
        (sbx.home / "bwrap").symlink_to(sbx.outside / "bwrap")
        sbx.env["PATH"] = sbx.env["PATH"].replace(str(sbx.outside), str(sbx.home))
        options = ["-w", sbx.home]
    sbx.run(*options, "true", check=True)
    refused = sbx.run(*options, "--bwrap", "system", "true")
    assert (refused.returncode, "no bwrap to use" in refused.stderr) == (125, True)
    assert not calls()


@pytest.mark.parametrize("unfit", [{"version": "0.11.1"}, {"options": "--as-pid-1"}])
def test_an_old_or_incapable_one_gives_way_to_the_bundled(user_sbx, unfit):
    calls = system_bwrap(user_sbx, user_sbx.outside, **unfit)
    assert user_sbx.report("true")["layers"]["view"]["complete"]
    assert "--version" in first_words(calls)
    assert "--new-session" not in first_words(calls)


def test_one_without_descriptor_binds_still_builds_the_view(sbx):
    calls = system_bwrap(sbx, sbx.outside, options="--as-pid-1 --perms")
    sbx.git("init", "-q")
    assert sbx.attempt(["open('new', 'w')", "open('.git/new', 'w')"]) == ["ok", "EROFS"]
    assert "--ro-bind" in calls()[-1]
    assert "--ro-bind-fd" not in calls()[-1]


def test_when_bwrap_fails_nothing_weaker_runs(sbx):
    system_bwrap(sbx, sbx.outside, runs="/bin/false")
    assert sbx.sh("touch ran", "--bwrap", "system").returncode == 125
    assert not list(sbx.workspace.iterdir())


def test_a_process_remembers_which_one_cannot_start(sbx):
    calls = system_bwrap(sbx, sbx.outside, runs="/bin/false")
    sbx.api("pysbx.run('true', 'workspace', check=True)")
    once = len(calls())
    sbx.api(
        "for _ in range(3): pysbx.run('true', 'workspace', check=True)\n"
        "pysbx.Sandbox('workspace').describe()"
    )
    assert len(calls()) == 2 * once


def test_a_refusal_is_not_remembered_past_its_fix(sbx):
    system_bwrap(sbx, sbx.outside, runs=sbx.home / "real")
    done = sbx.api(f"""
        import os
        box = pysbx.Sandbox("workspace", bwrap="system")
        try:
            box.run("true")
        except pysbx.SandboxError as error:
            print(error.kind)
        os.symlink("{sbx.install.bwrap}", "{sbx.home}/real")
        print(box.run("true").returncode)
    """)
    assert done.stdout == "host\n0\n"


def test_stage_two_notices_a_mount_that_is_not_the_one_asked_for(sbx):
    careless = sbx.write(
        sbx.home / "careless",
        "#!/bin/bash\n" + f'exec {sbx.install.bwrap} "${{@/#--ro-bind-fd/--bind-fd}}"\n',
    )
    careless.chmod(0o755)
    system_bwrap(sbx, sbx.outside, runs=careless)
    done = sbx.sh("touch ran", "--bwrap", "system")
    assert (done.returncode, "verify the mount" in done.stderr) == (125, True)
    assert not (sbx.workspace / "ran").exists()


@pytest.fixture
def own_bwrap(sbx):
    """The bundled bwrap of a copy of the package that this test may damage."""
    sbx.hide_system_bwrap()
    shutil.copytree(sbx.install.package, sbx.outside / "pysbx")
    sbx.use_python_m()
    sbx.env["PYTHONPATH"] = str(sbx.outside)
    return sbx.outside / "pysbx/_native/bwrap"


def test_a_changed_bundled_bwrap_exits_8(sbx, own_bwrap):
    sbx.run("true", check=True)
    with own_bwrap.open("ab") as file:
        file.write(b"\0")
    done = sbx.sh("touch ran", "--backend", "auto", "--no-protect-metadata")
    assert (done.returncode, str(own_bwrap) in done.stderr) == (8, True)
    assert not list(sbx.workspace.iterdir())


def test_a_long_lived_process_notices_the_change_too(sbx, own_bwrap):
    code = f"""if 1:
        import os, pysbx
        pysbx.run("true", "workspace", check=True)
        before = os.stat("{own_bwrap}")
        with open("{own_bwrap}", "r+b") as file:
            file.seek(-1, 2)
            file.write(b"\\xff")
        os.utime("{own_bwrap}", ns=(before.st_atime_ns, before.st_mtime_ns))
        pysbx.run("true", "workspace")
    """
    assert "but the build recorded" in sbx.host(sbx.install.python, "-c", code).stderr
