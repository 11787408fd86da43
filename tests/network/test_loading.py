"""The command line loads the proxy late, but never from a file that the command could change."""

import os
import shutil

import pytest
from support.imports import watch_imports

ASK = "curl -s http://é.example.org/"
SERVING = {"asyncio", "dnslib", "h11", "idna", "ssl"}
REFUSAL = "xn--9ca.example.org:80 is not on the allow-list"


def test_the_proxy_is_loaded_at_the_first_connection(user_sbx):
    done, before, after = watch_imports(user_sbx, "--allow-domain", "example.org", script=ASK)
    assert REFUSAL in done.stdout
    assert not before & SERVING
    assert after >= SERVING


def test_a_library_loads_nothing_early_and_nothing_from_its_workspace(user_sbx):
    done = user_sbx.api(f"""
        import sys
        sys.path.insert(0, "")
        with pysbx.Sandbox().start() as live:
            live.run(["sh", "-c", "echo 'print(0)' | tee asyncio.py cryptography.py"], stdout=-3)
        with pysbx.Sandbox(allow_domains=["example.org"]).start() as live:
            live.run(["sh", "-c", "echo 'print(1)' | tee h11.py dnslib.py _winapi.py"], stdout=-3)
            print(sys.modules.keys() & {{"asyncio", "h11", "cryptography"}}, flush=True)
            live.run({ASK.split()})
        pysbx.run("true", allow_urls=["https://example.org/"])
    """)
    first, second = done.stdout.splitlines()
    assert first == "set()"
    assert REFUSAL in second


@pytest.mark.parametrize("way", ["on the path", "below it", "symlink", "hard link", "one file"])
def test_a_module_that_the_command_rewrites_is_never_run(user_sbx, way):
    sbx, options = user_sbx, ["--allow-domain", "example.org"]
    ignored = shutil.ignore_patterns("__pycache__")
    theirs = shutil.copytree(
        sbx.install.site_packages / "h11", sbx.workspace / "h11", ignore=ignored
    )
    path, ours = sbx.workspace if way == "on the path" else sbx.outside, sbx.outside / "h11"
    if way == "symlink":
        ours.symlink_to(theirs)
    elif way == "hard link":
        shutil.copytree(theirs, ours, copy_function=os.link)
    elif way != "on the path":
        shutil.copytree(theirs, ours)
    if way == "below it":
        options += ["--write", theirs := ours]
    elif way == "one file":
        (ours / "_version.py").unlink()
        (ours / "_version.py").symlink_to(theirs / "_version.py")
    mark = sbx.home / "ran"
    script = f"""echo 'open("{mark}", "w")' >> {theirs}/_version.py; {ASK}"""
    sbx.use_python_m()
    done = sbx.sh(script, *options, env={"PYTHONPATH": path})
    assert not mark.exists()
    if way == "one file":
        assert "a file that the command can write" in done.stderr
    else:
        assert REFUSAL in done.stdout
    sbx.host(sbx.install.python, "-Pc", "import h11", env={"PYTHONPATH": path})
    assert mark.exists()
