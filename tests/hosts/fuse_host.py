"""Runs a command beside an empty FUSE mount: fuse_host.py (hung | healthy) FOLDER UID GID WORD...

Start it as root in a mount namespace of its own. The hung server reads each request and never
answers, as sshfs does when its link is down. Whoever waits for that cannot even be killed.
"""

import ctypes
import errno
import os
import stat
import struct
import subprocess
import sys
import threading

LOOKUP, GETATTR, STATFS, INIT, OPENDIR, READDIR = 1, 3, 17, 26, 27, 28
UNANSWERED = (2, 36, 42)  # FORGET, INTERRUPT and BATCH_FORGET


def serve(device, is_hung):
    folder = struct.pack("<6Q10I", 1, 0, 0, 0, 0, 0, 0, 0, 0, stat.S_IFDIR | 0o755, 2, *[0] * 5)
    answers = {
        INIT: struct.pack("<4I2HI", 7, 22, 0, 0, 0, 0, 4096),
        GETATTR: bytes(16) + folder,
        STATFS: bytes(80),
        OPENDIR: bytes(16),
        READDIR: b"",
    }
    while True:
        _, opcode, unique = struct.unpack_from("<IIQ", os.read(device, 2**17))
        if opcode == INIT or not (is_hung or opcode in UNANSWERED):
            body = answers.get(opcode, b"")
            error = 0 if opcode in answers else errno.ENOENT if opcode == LOOKUP else errno.ENOSYS
            os.write(device, struct.pack("<IiQ", 16 + len(body), -error, unique) + body)


def main(state, folder, uid, gid, *command):
    device = os.open("/dev/fuse", os.O_RDWR)
    options = f"fd={device},rootmode=40000,user_id=0,group_id=0,allow_other".encode()
    assert ctypes.CDLL(None).mount(b"test", os.fsencode(folder), b"fuse.test", 0, options) == 0
    threading.Thread(target=serve, args=(device, state == "hung"), daemon=True).start()
    os._exit(subprocess.call(command, user=int(uid), group=int(gid), extra_groups=[]))


main(*sys.argv[1:])
