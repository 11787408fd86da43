"""Where each fuzzer starts, and words for it to splice in."""

import json

from pysbx.profile.options import BY_KEY


def _codex(*paths):
    entries = [{"path": path, "access": access} for path, access in paths]
    files = {"type": "restricted", "entries": entries, "glob_scan_max_depth": 3}
    return json.dumps({"type": "managed", "network": "restricted", "file_system": files}).encode()


_OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\nConnection: x\r\n\r\nhi"
_CHUNKS = b"Transfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n"
_GET = b"GET http://a.example.org/x?y HTTP/1.1\r\nHost: a\r\n\r\n"
_CONNECT = b"CONNECT a.example.org:443 HTTP/1.1\r\nHost: a\r\n\r\nhello"
_SOCKS = b"\5\1\0\5\1\0\3\x0da.example.org\0\x50hello"


def _index(version, *entries, extension=b""):
    content = b"DIRC" + version.to_bytes(4) + len(entries).to_bytes(4)
    for mode, name in entries:
        entry = bytes(24) + mode.to_bytes(4) + bytes(12) + b"h" * 20 + len(name).to_bytes(2)
        entry += b"\0" + name + b"\0" if version == 4 else name + bytes(8 - (62 + len(name)) % 8)
        content += entry
    return content + extension


_FIRST_BIT = (1).to_bytes(4) + (2).to_bytes(4) + (1 << 33).to_bytes(8) + (1).to_bytes(8) + bytes(4)
_LINK = b"link" + (60).to_bytes(4) + b"s" * 20 + bytes(12) + _FIRST_BIT
_ENTRIES = ((0o100644, b"a/file"), (0o160000, b"a/sub"))

INPUTS = {
    "git_files": [
        b'[core]\n\thooksPath = "a b"\\\n/c ; d\n[includeIf "gitdir:\\"x"] path=~/e\r\n[a.b]c',
        b"[alias]\nx = !env A=b sh -c './y \\\"$HOME/z\\\"' | python3 w.py\n[gpg]\nprogram=a/b",
        _index(2, *_ENTRIES),
        _index(4, *_ENTRIES),
        _index(2, (0o160000, b""), extension=_LINK) + b"~~" + _index(2, *_ENTRIES),
    ],
    "records": [
        b"mask\0/a\0expect-bind\0/b\0001\00018446744073709551615\0000\0warm\0",
        b"filter\00006000000ff7f\0argument\0\0stream\0001\0000\0",
    ],
    "assembler": [
        bytes([1, 255, 7, 0, 1, 0, 0, 0, 4, 7, 1, 0, 8, 1, 0, 0, 0, 0, 1, 0, 8, 2, 0, 0]),
        bytes([0, 255, 0, 9, 2, 0, 0, 0, 6, 8, 2, 0, 3, 1, 0, 212, 0, 0, 2, 0, 8, 3, 0, 0]),
    ],
    "globs": [
        b"**/*.env\0x.env",
        b"*/?/[a-c]*[!x]\0bcd",
        b"**/{a,b/{c,d*},}\\*\0c*",
        "**/[à-é]?한\0e\u0301ü한".encode(),
    ],
    "profiles": [
        b'extends = "minimal"\nread = ["a", "~/b"]\nwrite = "/c"\ndeny = ["**/*.{a,b}", "[x]"]\n',
        b'allow_domains = ["*.example.org:443", "[::1]"]\ndeny_domains = "a.example.org"\n',
        b'network = "loopback"\nallow_ports = [80]\npublish_ports = "81"\nallow_sockets = "*"\n',
        b'max_file_size = "1.5G"\nunset_env = ["A*"]\nprivate_tmp = true\n[set_env]\n"B" = "c"\n',
        b'{"file_system": {"read": ["/a"], "write": ["/b"]}, "network": {"enabled": true}}',
        _codex(
            ({"type": "special", "value": {"kind": "project_roots", "subpath": "a"}}, "write"),
            ({"type": "glob_pattern", "pattern": "**/*.env"}, "deny"),
            ({"type": "path", "path": "/a"}, "read"),
        ),
    ],
    "proxy": [
        b"\0" + _GET + _GET.replace(b"/a.", b"/no.") + b"~~" + _OK,
        b"\0" + _GET.replace(b"/a.", b"/inner.") + b"~~" + _OK,
        b"\0POST http://192.0.2.1 HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\n" + _CHUNKS
        + b"~~HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\n" + _CHUNKS,
        b"\0HEAD http://[::1]:80/ HTTP/1.0\r\nUpgrade: x\r\n\r\n",
        b"\0" + _CONNECT + b"~~hi",
        b"\0" + _SOCKS + b"~~hi",
        b"\0\5\1\0\5\1\0\1\xc0\0\2\1\0\x50~~hi",
        b"\1" + _GET + b"~~" + _OK,
        b"\1" + _SOCKS + b"~~HTTP/1.1 200 OK\r\n\r\nhi",
        b"\2" + _CONNECT + b"~~\5\2\1\0\5\0\0\1\0\0\0\0\0\0hi",
    ],
}  # fmt: skip

WORDS = {
    "git_files": ["[pager]\n", "\\\n", "\r\n", "sh -c ", "$HOME/", "~", "link", "~~", "\ufeff"],
    "globs": ["**/", "[!", "[a-z]", "{a,b}", "\\", "é", "\u0301", "😀", "../"],
    "profiles": [*BY_KEY, "\\u0000", "\\ud800", "\\n", "~", "é", "²", "inf", "1979-05-27", "null"],
    "proxy": ["CONNECT", "HEAD", "HTTP/1.0", "Upgrade: a\r\n", "Content-Length: 1\r\n", "101", "@"],
}
