"""Ordinary tools work inside."""

import pytest
from support.driver import SYSTEM_PYTHON


def test_success_prints_nothing_of_its_own(sbx):
    done = sbx.sh("echo out; echo err >&2")
    assert (done.returncode, done.stdout, done.stderr) == (0, "out\n", "err\n")


def test_git_status(sbx):
    sbx.git("init", "-q")
    sbx.write("new.txt")
    assert sbx.sh("git status --porcelain", check=True).stdout == "?? new.txt\n"


@pytest.mark.parametrize("profile", ["workspace", "minimal"])
def test_gcc_build(sbx, profile):
    sbx.write("main.c", "int main(void) { return 42; }\n")
    assert sbx.sh("gcc main.c -o main && ./main", "-p", profile).returncode == 42


def test_venv(sbx):
    script = f"{SYSTEM_PYTHON} -m venv env && env/bin/python -c 'import pip; print(pip.__file__)'"
    assert sbx.sh(script, check=True).stdout.startswith(str(sbx.workspace))


def test_pytest(sbx):
    sbx.write("test_it.py", "def test_it(tmp_path):\n    (tmp_path / 'a').write_text('a')\n")
    done = sbx.run("--private-tmp", "--", sbx.install.python, "-m", "pytest", "-q", check=True)
    assert "1 passed" in done.stdout
