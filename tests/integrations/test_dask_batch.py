"""examples/dask_batch.py"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import pysbx

EXAMPLE = Path(__file__).parents[2] / "examples/dask_batch.py"


@pytest.fixture(autouse=True)
def _own_store_and_a_wide_table(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("COLUMNS", "300")


def batch(lines, *options):
    Path("../tasks.jsonl").write_text("\r\n".join(lines), "utf-8-sig")
    words = [sys.executable, EXAMPLE, "../tasks.jsonl", "--workers", "2", *options]
    return subprocess.run(words, capture_output=True, text=True)


def as_lines(commands):
    return [json.dumps({"name": name, "command": command}) for name, command in commands.items()]


def rows(done):
    cells = (re.split(r"\s{2,}", line.strip()) for line in done.stdout.splitlines()[1:-1])
    return {name: [verdict, *rest] for name, verdict, _, *rest in cells}


def drafts():
    return json.loads(subprocess.check_output(["pysbx", "draft", "list", "--json"]))["drafts"]


def test_many_tasks_in_drafts_of_one_repository(tmp_path):
    Path("log").write_text("base\n")
    commands = {
        f"t{n}": f"echo {n} >>log; touch file-{n} /tmp/{n}; echo $(cat log) file-* $(ls /tmp)"
        for n in range(30)
    }
    expected = {f"t{n}": ["passed", "2", f"base {n} file-{n} {n}"] for n in range(30)}
    for name, command, *row in [
        ("wrong", "rm log; echo no >&2; exit 3", "failed", "1", "no"),
        ("slow", "echo waiting; sleep 99", "timed out", "0", "waiting"),
        ("outside", f"touch {tmp_path}/a", "blocked", "0", f"write {tmp_path}/a"),
        ("[/odd]", r"printf '[red]\033[2J'", "passed", "0", r"[red]\x1b[2J"),
        ("nonsense", "a\0b", "error", "0", "embedded null byte"),
    ]:
        commands[name], expected[name] = command, row
    done = batch(as_lines(commands), "--timeout", "2")
    assert rows(done) == expected, done.stderr
    assert done.stdout.endswith("\n31 passed, 1 failed, 1 timed out, 1 blocked, 1 error\n")
    assert "35/35" in done.stderr
    assert done.returncode == 1
    assert (os.listdir(), Path("log").read_text(), drafts()) == (["log"], "base\n", [])


def test_drafts_of_an_image_can_be_kept(tmp_path):
    image = tmp_path / "image"
    libraries = re.findall(r"/\S+", subprocess.check_output(["ldd", "/bin/sh"], text=True))
    for path in ("/bin/sh", *libraries):
        (image / path[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, image / path[1:])
    commands = {name: f": >/bin/{name}; echo {name} >answer; echo $PWD /bin/*" for name in "ab"}
    done = batch(as_lines(commands), "--rootfs", "../image", "--keep")
    assert done.returncode == 0, done.stdout + done.stderr
    assert [row[2] for row in rows(done).values()] == [f"/workspace /bin/{n} /bin/sh" for n in "ab"]
    assert (os.listdir(image / "bin"), len(drafts())) == (["sh"], 2)
    pysbx.Draft(rows(done)["b"][3]).apply()
    assert Path("answer").read_text() == "b\n"


def test_a_bad_line_is_named_before_anything_runs():
    done = batch([*as_lines({"good": "true"}), "", '{"name": "no command"}'])
    assert done.returncode == 2
    assert "line 3 is no JSON object" in done.stderr


def test_the_manuals_example(examples):
    shutil.copy(EXAMPLE, ".")
    (script,), (shown,) = (examples("A batch on Dask", kind) for kind in ("sh", "text"))
    printed = subprocess.check_output(["sh", "-ec", script], text=True)
    assert re.sub(r"\d\.\d\d", "0.01", printed).split() == shown.split()
