"""As much of a classic BPF interpreter as seccomp filters need."""

import struct

ALLOW, KILL, NOTIFY, ERRNO = 0x7FFF0000, 0x80000000, 0x7FC00000, 0x00050000
X86_64, AARCH64, I386, ARM = 0xC000003E, 0xC00000B7, 0x40000003, 0x40000028

_LOAD, _AND, _GOTO, _RETURN = 0x20, 0x54, 0x05, 0x06
_CONDITIONS = {
    0x15: lambda value, constant: value == constant,
    0x25: lambda value, constant: value > constant,
    0x35: lambda value, constant: value >= constant,
    0x45: lambda value, constant: value & constant,
}


class Filter:
    def __init__(self, program):
        self.instructions = list(struct.iter_unpack("<HBBI", program))

    def verdict(self, architecture, number, *arguments):
        call = struct.pack("<IIQ6Q", number, architecture, 0, *(*arguments, *[0] * 6)[:6])
        value = position = 0
        while True:
            code, if_true, if_false, constant = self.instructions[position]
            position += 1
            if code == _RETURN:
                return constant
            if code == _LOAD:
                value = struct.unpack_from("<I", call, constant)[0]
            elif code == _AND:
                value &= constant
            elif code == _GOTO:
                position += constant
            else:
                position += if_true if _CONDITIONS[code](value, constant) else if_false
