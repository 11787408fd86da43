"""usage: refusing.py NUMBER PROGRAM...  Runs a program for which that system call gives EPERM."""

import ctypes
import os
import struct
import sys

steps = [(0x20, 0, 0, 0), (0x15, 0, 1, int(sys.argv[1])), (6, 0, 0, 0x50001), (6, 0, 0, 0x7FFF0000)]
program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
prctl = ctypes.CDLL(None).prctl
assert prctl(38, *map(ctypes.c_long, (1, 0, 0, 0))) == 0
assert prctl(22, ctypes.c_long(2), struct.pack("HP", len(steps), ctypes.addressof(program))) == 0
os.execv(sys.argv[2], sys.argv[2:])
