"""The sandbox that an adapter makes when it is given none. It needs no framework."""

import os
from pathlib import Path

import pytest

from pysbx.integrations._support import needs_extra
from pysbx.store import tree


def test_a_missing_framework_names_the_extra():
    message = r"No module named 'no_such_framework'.*pip install 'pysbx\[some-extra\]'"
    with pytest.raises(ModuleNotFoundError, match=message), needs_extra("some-extra"):
        import no_such_framework  # noqa: F401


def test_it_shows_nothing_of_the_host_or_of_another(sbx):
    sbx.write(sbx.home / "key", "secret")
    code = """
        import os, socket
        from pysbx.integrations._support import Scratch

        server = socket.create_server(("127.0.0.1", 0))
        one, other = Scratch(), Scratch()
        probes = [
            "cat $0/key",
            "env | grep HOST_VALUE",
            f"exec 3<>/dev/tcp/127.0.0.1/{server.getsockname()[1]}",
            f"cat {one.workspace}/note",
            f"cat {one.home}/note",
            *(["head -c0 /etc/shadow"] if os.getuid() == 0 else []),
        ]

        def passing(box):
            words = lambda probe: ["bash", "-c", probe, os.environ["HOME"]]
            return [box.run(words(probe), capture_output=True).returncode == 0 for probe in probes]

        with one.sandbox().start() as first, other.sandbox().start() as second:
            first.run("git init -q && touch note ~/note /tmp/note", shell=True, check=True)
            assert "note" not in second.files.listdir("/tmp")
            assert not any(passing(second))
            assert all(passing(pysbx.Sandbox("full-access")))
    """
    sbx.api(code, env={"HOST_VALUE": "1", "TMPDIR": sbx.outside})
    assert list(sbx.outside.iterdir()) == []


def test_it_is_removed_whatever_happens_and_never_too_early(user_sbx):
    code = """
        import os, subprocess, sys
        from pysbx.integrations._support import Scratch

        make = "from pysbx.integrations._support import Scratch; Scratch()"
        count = lambda: len(os.listdir(os.environ["TMPDIR"]))
        mine = Scratch()
        mine.sandbox().run("mkdir -p a/b; chmod 0 a/b a .", shell=True)
        if not os.fork():
            sys.exit()
        os.wait()
        subprocess.run([sys.executable, "-c", make + "; import os; os._exit(0)"], check=True)
        assert count() == 2
        subprocess.run([sys.executable, "-c", make], check=True)
        assert count() == 1 and os.path.exists(mine.workspace)
        mine.remove()
        assert count() == 0
    """
    user_sbx.api(code, env={"TMPDIR": user_sbx.outside})


def test_a_folder_that_moves_during_the_removal_does_not_lead_outside(tmp_path, monkeypatch):
    for folder in ("scratch/a/one", "scratch/a/two", "scratch/b"):
        (tmp_path / folder).mkdir(parents=True)
    unlink_files = tree._unlink_files

    def move_up(fd):
        here = Path(os.readlink(f"/proc/self/fd/{fd}"))
        if here.parent.name == "a":
            here.rename(tmp_path / "scratch" / here.name)
        return unlink_files(fd)

    monkeypatch.setattr(tree, "_unlink_files", move_up)
    with pytest.raises(OSError, match="busy"):
        tree.remove_tree(str(tmp_path / "scratch"))
