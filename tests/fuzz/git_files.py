"""git's configuration and index. Any bytes parse, and give only paths that the kernel can take."""

import os
import sys

import atheris

with atheris.instrument_imports(include=["pysbx.git"]):
    from pysbx.git.config import parse_config
    from pysbx.git.index import gitlinks
    from pysbx.git.programs import programs_in
    from pysbx.git.sources import expand_path


def check_config(data):
    for setting in parse_config(data):
        for path in (expand_path(setting.value), *(each.path for each in programs_in(setting))):
            assert b"\0" not in os.fsencode(path)
        value = os.fsencode(setting.value)
        for plain, escaped in ((b"\\", b"\\\\"), (b'"', b'\\"'), (b"\n", b"\\n")):
            value = value.replace(plain, escaped)
        assert [each.value for each in parse_config(b'[a]b = "%s"' % value)] == [setting.value]


def check_index(data):
    index, _, shared = data.partition(b"~~")
    for hash_size in (20, 32):
        paths = list(gitlinks(index, hash_size, shared))
        assert len(paths) <= len(data) // 8
        assert all(path and b"\0" not in os.fsencode(path) for path in paths)


def test_one_input(data):
    (check_index if data.startswith(b"DIRC") else check_config)(data)


atheris.Setup(sys.argv, test_one_input)
atheris.Fuzz()
