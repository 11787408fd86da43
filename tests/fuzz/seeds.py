"""Where each fuzzer starts, and words for it to splice in."""

import json
import marshal

from pysbx.policy.model import Network, Rule
from pysbx.policy.options import BY_KEY
from pysbx.server.pickling import freeze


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

_SMALL_FILES = (b"about", b"started", b"applying", b"files.modes", b"real.modes", b"stack")
_REQUESTS = (("attach",), ("denials",), ("signal", 18), ("allow_domain", "a.test"), ("publish", 80))
_ANSWERS = ((None, {"pid": 1}), (("profile", "cause", "fix", ("more",)), None))
_CODEX_CONFIGS = b"""
default_permissions = "a"
features.network_proxy = true
[permissions.a]
extends = "b"
filesystem = {":workspace_roots" = {"**/*.env" = "deny"}, "~/a" = "write", ":tmpdir" = "read"}
[permissions.b]
extends = ":workspace"
workspace_roots = {"a" = true}
---
default_permissions = "a"
[permissions.a.network]
enabled = true
mode = "full"
domains = {"a.test:1" = "deny"}
unix_sockets = {"/a" = "allow"}
---
sandbox_mode = "workspace-write"
sandbox_workspace_write.writable_roots = ["~/a"]
shell_environment_policy = {exclude = ["a*"], include_only = ["B?"], set = {"B1" = "c"}}
---
projects."/a".trust_level = "trusted"
"""
_LISTS = {"allowWrite": [".", "a/b"], "denyWrite": ["a", "d*"], "denyRead": ["docs", "**.key"]}
_CLAUDE_RULES = ["Read(.env)", "Edit(/a/**)", "Read(//a/b)", "WebFetch(domain:*.a.test)", "Bash"]
INPUTS = {
    "foreign": [
        *_CODEX_CONFIGS.split(b"---"),
        *(
            json.dumps(settings).encode()
            for settings in (
                {"filesystem": {**_LISTS, "allowRead": ["docs/page"]}, "network": {}},
                {"network": {"deniedDomains": ["*:22"], "deniedResolvedAddresses": ["10.0.0.0/8"],
                             "allowedDomains": ["a.test"], "allowUnixSockets": ["/a"]},
                 "credentials": {"files": [{"path": "~/a", "mode": "mask"}],
                                 "envVars": [{"name": "A", "mode": "deny"}]}},
                {"sandbox": {"enabled": True, "filesystem": _LISTS},
                 "permissions": {"allow": _CLAUDE_RULES, "deny": _CLAUDE_RULES,
                                 "additionalDirectories": ["../a"]}},
            )
        ),
    ],
    "drafts": [
        b"f\tfile\tone|three\nf\tnew/a\tx\nm\tnew\t500\nw\tfolder/inner\nl\tlink\t1\nF\ta/b\tc",
        b"o\tfolder\nw\tdenied\nl\tread\nf\t.git/hooks/x\np\tpipe\ns\t.aws\nd\tfile\nW\tfile",
        b"f\tnew\n!\tstarted\t1\0\n!\tabout\t/a\0001\0\n!\tbaseline\tnew\0folder 755\0new/\0x\0",
        b"d\tnew\n!\tfiles.modes\tnew\000755\000500\0\n!\treal.modes\tfile\000644\000600\0",
        # What a power cut leaves of a file, and paths that lead out.
        b"F\ta\n" + b"".join(b"!\t%s\t\0\0\0\0\n" % name for name in _SMALL_FILES),
        b"!\tapplying\tfile\0../out\0\n!\treal.modes\t../out/file\000644\000600\0",
    ],
    "sessions": [
        *(b"\0" + marshal.dumps(request, 4) for request in _REQUESTS),
        *(b"\1" + marshal.dumps(answer, 4) for answer in _ANSWERS),
        b"\2" + freeze([Rule("/", "read", "a"), Network("proxy", on_connect=print)]),
        b"\2cpysbx.cli.main\nmain\n.",
    ],
    "git_files": [
        b'[core]\n\thooksPath = "a b"\\\n/c ; d\n[includeIf "gitdir:\\"x"] path=~/e\r\n[a.b]c',
        b"[alias]\nx = !env A=b sh -c './y \\\"$HOME/z\\\"' | python3 w.py\n[gpg]\nprogram=a/b",
        _index(2, *_ENTRIES),
        _index(4, *_ENTRIES),
        _index(2, (0o160000, b""), extension=_LINK) + b"~~" + _index(2, *_ENTRIES),
    ],
    "git_writes": [
        b"logs/HEAD\n%s %s a <a> 1 +0000\tx\n" % (b"1" * 40, b"2" * 40),
        b"packed-refs\n# pack-refs with: peeled\n%s refs/tags/v\n^%s\n" % (b"1" * 40, b"2" * 40),
        b"rebase-merge/git-rebase-todo\npick abcd x\nexec y\nmerge -C abcd a # b\nreset onto\n",
        b"FETCH_HEAD\n%s\t\tx\n" % (b"1" * 40),
        b'config\n[remote "o"]url=a:b\nfetch=refs/a:refs/remotes/o/a\n[branch "b"]remote=o',
        b"config\n[user]name=a",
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
    "foreign": [
        "**/",
        "/**",
        "../",
        "~",
        "//",
        ":root",
        ":tmpdir",
        "deny",
        "\\u0000",
        "\\ud800",
        "[",
    ],
    "drafts": [
        "\nf\t",
        "\nl\t",
        "\no\t",
        "\nw\t",
        "\nm\t",
        "folder/",
        ".git",
        "a.env",
        "../out",
        "\0",
    ],
    "sessions": ["stop", "alerts", "breaches", "describe", "pysbx.plan.spec", "pysbx.__main__"],
    "git_files": ["[pager]\n", "\\\n", "\r\n", "sh -c ", "$HOME/", "~", "link", "~~", "\ufeff"],
    "git_writes": ["refs/heads/", "exec ", "[alias]", "[include]", "url=", "../"],
    "globs": ["**/", "[!", "[a-z]", "{a,b}", "\\", "é", "\u0301", "😀", "../"],
    "profiles": [*BY_KEY, "\\u0000", "\\ud800", "\\n", "~", "é", "²", "inf", "1979-05-27", "null"],
    "proxy": ["CONNECT", "HEAD", "HTTP/1.0", "Upgrade: a\r\n", "Content-Length: 1\r\n", "101", "@"],
}
