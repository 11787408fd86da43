"""usage: setuid_host.py BWRAP UID GID COMMAND...

Run a command as an ordinary user who has a setuid bwrap. The setuid copy lies on a tmpfs of a
private namespace, whose root is an unused id with no power on the host. Mapping the ids needs root.
"""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

NEW_USER_AND_MOUNT_NAMESPACES = 0x10000000 | 0x20000
UNUSED_ID = 1_900_000
OVERFLOW_ID = 65534  # a setuid bwrap maps it


def enter_namespaces(uid, gid):
    reader, writer = os.pipe()
    if (mapper := os.fork()) == 0:
        os.close(writer)
        os.read(reader, 1)
        for name, kept in (("uid_map", uid), ("gid_map", gid)):
            ranges = f"0 {UNUSED_ID} 1\n{kept} {kept} 1\n{OVERFLOW_ID} {UNUSED_ID + 1} 1\n"
            Path(f"/proc/{os.getppid()}/{name}").write_text(ranges)
        os._exit(0)
    assert ctypes.CDLL(None).unshare(NEW_USER_AND_MOUNT_NAMESPACES) == 0
    os.close(writer)
    assert os.waitpid(mapper, 0)[1] == 0
    os.setgroups([])
    os.setresgid(0, 0, 0)
    os.setresuid(0, 0, 0)


def main():
    bwrap, uid, gid, command = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]), sys.argv[4:]
    program = bwrap.read_bytes()
    enter_namespaces(uid, gid)
    subprocess.run(["mount", "-n", "-t", "tmpfs", "-omode=755", "none", bwrap.parent], check=True)
    bwrap.write_bytes(program)
    bwrap.chmod(0o4755)
    os.setresgid(gid, gid, gid)
    os.setresuid(uid, uid, uid)
    os.execv(command[0], command)


if __name__ == "__main__":
    main()
