"""A pty belongs to one command, so the commands of a warm sandbox can each have one, or none."""

import pytest


@pytest.mark.parametrize("backend", ["bwrap", "landlock"])
def test_each_command_has_its_own(sbx, backend):
    done = sbx.api(f"""
        import os
        from pysbx.launch.command.blocking import drive
        from pysbx.launch.command.instructions import NULL, TERMINAL, Command
        live = pysbx.Sandbox("workspace", backend="{backend}", protect_metadata=False).start()
        script = [b"sh", b"-c", b"tty >/dev/tty"]
        names = set()
        for _ in range(2):
            execution = live._pool.new_execution()
            master = execution.open_pty()
            execution.start(Command(script, {{0: TERMINAL, 1: NULL, 2: NULL}}))
            drive(execution)
            names.add(os.read(master, 100))
        print(len(names), all(b"/dev/pts/" in name for name in names))
        print(live.run(script, capture_output=True).returncode)
    """)
    assert done.stdout == "2 True\n2\n"
